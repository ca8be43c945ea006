//! Reading the bytes of a copy's files: from its order, or from the chunks that the worker relays.

use std::{
    io::{self, Read, Write},
    ops::Range,
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixStream},
    },
    thread,
    time::{Duration, Instant},
};

use hostq_shared::files::{CHUNK_BYTES, Cipher, Data, chunk_index};
use uuid::Uuid;

use super::report::{Failure, Progress, Result};

/// To skip fewer chunks than this, reading past them is quicker than asking again.
const READ_PAST: u64 = 16;
const TRY_WORKER_EVERY: Duration = Duration::from_millis(100);
/// A worker that has been gone for this long is not just restarting.
const WORKER_TIMEOUT: Duration = Duration::from_secs(3600);

pub(super) enum DataReader {
    Inline(Vec<u8>),
    Stream(Box<Chunks>),
}

pub(super) struct Chunks {
    id: Uuid,
    cipher: Cipher,
    relay: String,
    /// The connection to the worker, and the index of the chunk that it will give next.
    worker: Option<(UnixStream, u64)>,
    body: Vec<u8>,
    /// The index of the chunk in `body`, and where its data is there.
    held: Option<(u64, Range<usize>)>,
    progress: Progress,
}

pub(super) fn damaged(why: &str) -> Failure {
    Failure::new(format!("the content arrived damaged ({why}), and the file was left as it was"))
}

impl DataReader {
    /// Nothing is asked of the worker until something is read.
    pub(super) fn new(data: Data, total: u64, relay: String) -> Result<Self> {
        Ok(match data {
            Data::Inline(bytes) => Self::Inline(bytes.0),
            Data::Stream(upload) => Self::Stream(Box::new(Chunks {
                id: upload.id,
                cipher: upload.cipher().ok_or_else(|| damaged("its key is unusable"))?,
                relay,
                worker: None,
                body: Vec::new(),
                held: None,
                progress: Progress::new(total),
            })),
        })
    }

    /// The next bytes of `range`, which must not be empty. It gives at least one.
    pub(super) fn read(&mut self, range: Range<u64>) -> Result<&[u8]> {
        let (bytes, skip) = match self {
            Self::Inline(bytes) => (&bytes[..], range.start),
            Self::Stream(chunks) => {
                chunks.progress.reach(range.start);
                let size = CHUNK_BYTES as u64;
                (chunks.data_of(range.start / size)?, range.start % size)
            }
        };
        let end = (skip + (range.end - range.start)).min(bytes.len() as u64);
        (skip < end)
            .then(|| &bytes[skip as usize..end as usize])
            .ok_or_else(|| damaged("it is short"))
    }
}

impl Chunks {
    fn data_of(&mut self, index: u64) -> Result<&[u8]> {
        let data = match self.held.take() {
            Some((held, data)) if held == index => data,
            _ => {
                self.receive(index)?;
                let data = self.cipher.open(index, &mut self.body);
                data.ok_or_else(|| damaged("a chunk does not fit its key"))?
            }
        };
        self.held = Some((index, data.clone()));
        Ok(&self.body[data])
    }

    /// Goes on from the same chunk after the worker has restarted.
    fn receive(&mut self, index: u64) -> Result<()> {
        let began = Instant::now();
        while let Err(error) = self.receive_once(index) {
            if began.elapsed() > WORKER_TIMEOUT {
                let why = format!("the worker stopped in the middle of the copy: {error}");
                return Err(Failure::new(why));
            }
            thread::sleep(TRY_WORKER_EVERY);
        }
        match chunk_index(&self.body, self.id) {
            Some(_) => Ok(()),
            None => Err(Failure::new(String::from_utf8_lossy(&self.body))),
        }
    }

    /// Leaves in `body` the chunk, or else the worker's reason for having none.
    fn receive_once(&mut self, index: u64) -> io::Result<()> {
        let is_near = |(_, next): &(_, u64)| (*next..next + READ_PAST).contains(&index);
        let mut worker = match self.worker.take().filter(is_near) {
            Some((worker, _)) => worker,
            None => {
                let address = SocketAddr::from_abstract_name(&self.relay)?;
                let mut worker = UnixStream::connect_addr(&address)?;
                worker.write_all(&[&self.id.as_bytes()[..], &index.to_be_bytes()].concat())?;
                worker
            }
        };
        loop {
            let mut length = [0; 4];
            worker.read_exact(&mut length)?;
            match u32::from_be_bytes(length) as usize {
                length if length <= 2 * CHUNK_BYTES => self.body.resize(length, 0),
                _ => return Err(io::ErrorKind::InvalidData.into()),
            }
            worker.read_exact(&mut self.body)?;
            if chunk_index(&self.body, self.id).is_none_or(|found| found >= index) {
                self.worker = Some((worker, index + 1));
                return Ok(());
            }
        }
    }
}
