//! The queue in front of stdout and stderr. A thread of its own does the writing, so a reader that
//! stalls blocks only that thread.

use std::{
    io::{self, ErrorKind, Write},
    mem,
    os::fd::AsFd,
    sync::{Condvar, LazyLock, Mutex, MutexGuard, OnceLock, PoisonError},
    thread,
    time::Duration,
};

use nix::sys::stat::fstat;

/// Where a wait is limited, a reader that takes nothing for this long is given up on.
const STALL_TIMEOUT: Duration = Duration::from_secs(1);
/// Long texts are written in pieces, so that a slow reader can be told from a stalled one.
const PIECE: usize = 16 << 10;
/// Log lines are dropped from when stderr's backlog is this many bytes until it is half of that.
const LOG_BACKLOG: usize = 1 << 20;
/// Other messages have more room, so that a command's final error is printed even if its log is full.
const NOTE_BACKLOG: usize = 2 * LOG_BACKLOG;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stream {
    Stdout,
    Stderr,
}

/// What is written to stderr, which decides how soon it is dropped.
#[derive(Clone, Copy)]
pub(super) enum Line {
    Log,
    Note,
}

#[derive(Default)]
struct Queue {
    state: Mutex<State>,
    filled: Condvar,
    written: Condvar,
    has_thread: OnceLock<bool>,
}

#[derive(Default)]
struct State {
    waiting: Vec<(Stream, Vec<u8>)>,
    /// By stream, the bytes that have been queued and not yet written.
    backlog: [usize; 2],
    pieces_written: u64,
    /// Lines for stderr that were dropped, and have not been reported.
    dropped: u64,
    /// Why stdout takes nothing more.
    failure: Option<io::Error>,
    is_interrupted: bool,
}

impl Stream {
    /// Streams that lead to one terminal, pipe or file share a queue, which keeps their order.
    fn queue(self) -> &'static Queue {
        static QUEUES: LazyLock<[Queue; 2]> = LazyLock::new(Default::default);
        static IS_SHARED: LazyLock<bool> = LazyLock::new(|| {
            let identity = |file| fstat(file).map(|stat| (stat.st_dev, stat.st_ino));
            let (stdout, stderr) = (io::stdout(), io::stderr());
            identity(stdout.as_fd()) == identity(stderr.as_fd())
        });
        &QUEUES[if *IS_SHARED { 0 } else { self as usize }]
    }

    fn write(self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Stdout => io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()),
            // A failure here has nowhere to be reported.
            Self::Stderr => io::stderr().write_all(bytes).or(Ok(())),
        }
    }

    /// The bytes that have been queued and not yet written.
    pub(super) fn backlog(self) -> usize {
        self.queue().lock().backlog[self as usize]
    }

    /// Queues `bytes`, and never waits. The caller keeps the backlog within a bound.
    pub(super) fn push(self, bytes: Vec<u8>) {
        let queue = self.queue();
        let mut state = queue.lock();
        state.backlog[self as usize] += bytes.len();
        state.waiting.push((self, bytes));
        drop(state);
        let start = || thread::Builder::new().spawn(|| queue.keep_writing()).is_ok();
        if *queue.has_thread.get_or_init(start) {
            queue.filled.notify_one();
        } else {
            // A process that is out of threads must still be able to say so.
            queue.write_waiting();
        }
    }
}

/// Waits until stdout's backlog is at most `bytes`: as long as that takes, or until Ctrl-C.
pub(super) fn await_stdout(bytes: usize) -> io::Result<()> {
    let queue = Stream::Stdout.queue();
    let mut state = queue.lock();
    while state.failure.is_none() && state.backlog[Stream::Stdout as usize] > bytes {
        let (was_interrupted, has_stalled) = (state.is_interrupted, queue.await_piece(state));
        state = queue.lock();
        if was_interrupted && has_stalled {
            let why = "it was not being read at Ctrl-C, so the output is cut short";
            state.failure = Some(io::Error::new(ErrorKind::TimedOut, why));
        }
    }
    let copy = |error: &io::Error| io::Error::new(error.kind(), error.to_string());
    state.failure.as_ref().map(copy).map_or(Ok(()), Err)
}

/// Whether stderr's backlog has room for a line. If not, the line is counted as dropped.
pub(super) fn admit(line: Line) -> bool {
    let mut state = Stream::Stderr.queue().lock();
    let backlog = state.backlog[Stream::Stderr as usize];
    let has_room = match line {
        Line::Log => backlog < LOG_BACKLOG && state.dropped == 0,
        Line::Note => backlog < NOTE_BACKLOG,
    };
    state.dropped += u64::from(!has_room);
    has_room
}

/// Waits until stderr has taken what was queued for it, unless its reader has stalled.
pub fn flush_stderr() {
    let queue = Stream::Stderr.queue();
    loop {
        let state = queue.lock();
        if state.backlog == [0, 0] || queue.await_piece(state) {
            return;
        }
    }
}

/// From now on, a stalled reader of stdout is an error, and is no longer waited for.
pub fn stop_waiting_for_stdout() {
    Stream::Stdout.queue().lock().is_interrupted = true;
}

impl Queue {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for the next piece to be written. True means that none was, within [`STALL_TIMEOUT`].
    fn await_piece(&self, state: MutexGuard<'_, State>) -> bool {
        let before = state.pieces_written;
        let waited = self
            .written
            .wait_timeout_while(state, STALL_TIMEOUT, |now| now.pieces_written == before);
        waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }

    fn keep_writing(&self) {
        loop {
            drop(self.filled.wait_while(self.lock(), |state| state.waiting.is_empty()));
            self.write_waiting();
        }
    }

    fn write_waiting(&self) {
        let waiting = mem::take(&mut self.lock().waiting);
        for (stream, bytes) in waiting {
            bytes.chunks(PIECE).for_each(|piece| self.write_piece(stream, piece));
        }
    }

    fn write_piece(&self, stream: Stream, piece: &[u8]) {
        // After a failure, more output would leave a hole in the middle of the results.
        let has_failed = stream == Stream::Stdout && self.lock().failure.is_some();
        let outcome = if has_failed { Ok(()) } else { stream.write(piece) };
        // Before the backlog shrinks, so that an exit waits for the report too.
        self.report_dropped();
        let mut state = self.lock();
        state.failure = state.failure.take().or(outcome.err());
        state.backlog[stream as usize] -= piece.len();
        state.pieces_written += 1;
        drop(state);
        self.written.notify_all();
    }

    fn report_dropped(&self) {
        let mut state = self.lock();
        if state.dropped > 0 && state.backlog[Stream::Stderr as usize] < LOG_BACKLOG / 2 {
            let dropped = mem::take(&mut state.dropped);
            drop(state);
            tracing::warn!("{dropped} lines were dropped here, because stderr was not being read");
        }
    }
}
