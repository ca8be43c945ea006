//! The worker's end of its supervisors: starting them, reusing them, and adopting their runs.

use std::{
    collections::HashMap,
    io,
    os::{
        fd::OwnedFd,
        unix::{fs::MetadataExt, net::UnixStream as BlockingStream},
    },
    path::Path,
    process::Stdio,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
    process::Command,
    time::sleep,
};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::supervisor::{self, Exit, Launch, Reply, SlotFile, Status, frame};

/// A lone task always takes the first slot, whose supervisor waits longer for the next.
const FIRST_IDLE_LIMIT: Duration = Duration::from_secs(10);
/// Each idle supervisor holds a megabyte, and a new one takes a millisecond or two.
const IDLE_LIMIT: Duration = Duration::from_secs(1);
const LOOK_FOR_EXIT_EVERY: Duration = Duration::from_millis(50);
const LOOK_FOR_LOCK_EVERY: Duration = Duration::from_millis(2);

/// What became of a run, by its slot's account.
pub(super) enum RunOutcome {
    Exited(Exit),
    /// It was about to be spawned, or had been, and its supervisor is gone.
    Unknown,
    /// No supervisor had come to it, unless a power cut took the record.
    NotBegun,
}

struct Supervisor {
    socket: UnixStream,
    /// The inode of the slot file in which it notes its runs.
    slot_file: u64,
}

#[derive(Default)]
pub(super) struct Slots(Mutex<HashMap<usize, (Supervisor, Instant)>>);

impl Slots {
    fn idle(&self) -> MutexGuard<'_, HashMap<usize, (Supervisor, Instant)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// An idle supervisor exits when its socket closes.
    pub(super) fn retire_idle(&self) {
        let limit = |slot| if slot == 0 { FIRST_IDLE_LIMIT } else { IDLE_LIMIT };
        self.idle().retain(|slot, (_, since)| since.elapsed() < limit(*slot));
    }

    pub(super) async fn run(
        &self,
        slot: usize,
        path: &Path,
        launch: Launch,
        cancel: &CancellationToken,
    ) -> RunOutcome {
        let failed = |error| {
            let why = format!("cannot start a supervisor for {}: {error}", path.display());
            RunOutcome::Exited(Exit::unstarted(Status::WorkerFault(why)))
        };
        let (run, request) = (launch.run, frame(&Some(launch)));
        // A run that was noted in a removed file would look to the next worker as if it never began.
        let is_in_place = |(idle, _): &(Supervisor, _)| inode(path).ok() == Some(idle.slot_file);
        let idle = self.idle().remove(&slot).filter(is_in_place);
        let is_fresh = idle.is_none();
        let supervisor = match idle {
            Some((supervisor, _)) => Ok(supervisor),
            None => spawn(path).await,
        };
        let (mut supervisor, request) = match (supervisor, request) {
            (Ok(supervisor), Ok(request)) => (supervisor, request),
            (Err(error), _) | (_, Err(error)) => return failed(error),
        };
        match send_and_wait(&mut supervisor.socket, request, cancel).await {
            Ok(reply) => {
                if !reply.is_retiring {
                    self.idle().insert(slot, (supervisor, Instant::now()));
                }
                RunOutcome::Exited(reply.exit)
            }
            Err(error) => {
                drop(supervisor);
                match adopt(path, run, cancel).await {
                    // A supervisor that dies before its first run would die again.
                    RunOutcome::NotBegun if is_fresh => failed(error),
                    outcome => outcome,
                }
            }
        }
    }
}

fn inode(path: &Path) -> io::Result<u64> {
    Ok(path.metadata()?.ino())
}

/// The lock is taken here and inherited, so there is no moment at which a supervisor lives
/// and its slot looks free.
async fn spawn(path: &Path) -> io::Result<Supervisor> {
    let (slot, slot_file) = (SlotFile::open(path)?, inode(path)?);
    while !slot.try_lock()? {
        sleep(LOOK_FOR_LOCK_EVERY).await;
    }
    supervisor::check_program()?;
    let (ours, theirs) = BlockingStream::pair()?;
    // This path still leads to the running program after an upgrade has replaced its file.
    let mut command = Command::new("/proc/self/exe");
    command
        .arg0("hostq-supervisor")
        .env_clear()
        .env(supervisor::MODE_VARIABLE, "1")
        .current_dir("/");
    command.envs(std::env::var_os("LD_LIBRARY_PATH").map(|paths| ("LD_LIBRARY_PATH", paths)));
    command.stdin(OwnedFd::from(theirs)).stdout(slot).stderr(Stdio::null());
    let mut process = command.spawn()?;
    tokio::spawn(async move { process.wait().await });
    ours.set_nonblocking(true)?;
    Ok(Supervisor { socket: UnixStream::from_std(ours)?, slot_file })
}

async fn send_and_wait(
    supervisor: &mut UnixStream,
    request: Vec<u8>,
    cancel: &CancellationToken,
) -> io::Result<Reply> {
    supervisor.write_all(&request).await?;
    drop(request);
    let mut length = [0; 4];
    match cancel.run_until_cancelled(supervisor.read(&mut length[..1])).await {
        Some(read) => drop(read?),
        None => {
            supervisor.write_all(&frame(&None::<Launch>)?).await?;
            supervisor.read_exact(&mut length[..1]).await?;
        }
    }
    supervisor.read_exact(&mut length[1..]).await?;
    let mut body = vec![0; u32::from_be_bytes(length) as usize];
    supervisor.read_exact(&mut body).await?;
    Ok(serde_json::from_slice(&body)?)
}

/// Waits for a supervisor that has no worker to exit, which it does once its run is over.
pub(super) async fn adopt(path: &Path, run: Uuid, cancel: &CancellationToken) -> RunOutcome {
    let record = async {
        let slot = SlotFile::open(path)?;
        while !slot.try_lock()? {
            if cancel.is_cancelled() {
                slot.request_cancel(run)?;
            }
            sleep(LOOK_FOR_EXIT_EVERY).await;
        }
        slot.read()
    };
    match record.await {
        Ok(Some(record)) if record.run == run => {
            record.exit.map_or(RunOutcome::Unknown, RunOutcome::Exited)
        }
        Ok(_) => RunOutcome::NotBegun,
        Err(error) => {
            tracing::error!("cannot read {}: {error}", path.display());
            RunOutcome::Unknown
        }
    }
}
