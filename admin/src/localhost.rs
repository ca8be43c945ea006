//! The temporary worker behind the target `localhost`.
//!
//! It is a process of its own, so that its tasks outlive the submitter. It works until its stdin
//! closes, then finishes what it has, sends the results and leaves.

use std::{
    env,
    fs::{self, DirBuilder, File},
    io::{self, BufRead, Read, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use hostq_link::Link;
use hostq_producer::JobId;
use hostq_shared::{LocalWorker, PublicKey, Signing, topology::Route};
use hostq_worker::Worker;
use nix::unistd::{geteuid, setsid};
use serde::{Deserialize, Serialize};

use crate::{
    error::{Error, Result},
    settings::{Overrides, Settings},
};

/// The hidden verb with which this program starts itself as the worker.
pub const VERB: &str = "localhost-worker";

/// A worker that takes longer to connect is waited for as any offline host is.
const START_TIMEOUT: Duration = Duration::from_secs(30);

/// What the worker is started with. It is sent on stdin, since the flags can hold the broker's password.
#[derive(Serialize, Deserialize)]
pub struct Startup {
    /// The submitter's flags.
    pub overrides: Overrides,
    scope: JobId,
    submitter: PublicKey,
    folder: PathBuf,
}

/// A running worker. Dropping it lets the worker exit once its tasks end, and keeps
/// its journal and queue for a resume.
pub struct Localhost(Child);

impl Localhost {
    /// Starts the worker of the job or play `scope`, whose tasks run in `folder`.
    pub async fn start(settings: &Settings, scope: JobId, folder: &Path) -> Result<Self> {
        let submitter = settings.key()?.public();
        let startup = Startup {
            overrides: settings.overrides.clone(),
            scope,
            submitter,
            folder: folder.into(),
        };
        let spawn = || -> Result<Child> {
            let log =
                File::options().create(true).append(true).open(state_dir(scope)?.join("log"))?;
            let mut command = Command::new(env::current_exe()?);
            command.arg(VERB).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(log);
            let mut child = command.spawn()?;
            writeln!(
                child.stdin.as_mut().ok_or_else(|| Error::invalid("it has no stdin"))?,
                "{}",
                serde_json::to_string(&startup).map_err(Error::invalid)?
            )?;
            Ok(child)
        };
        let route = Route::Local(scope);
        with_link(settings, async |link| {
            // Here, so that a refusal by the broker is told to the user.
            link.declare_route(&route).await?;
            let mut localhost = Self(
                spawn().map_err(|error| error.context("cannot start a worker for localhost"))?,
            );
            localhost.until_online(link, &route, scope).await.map(|()| localhost)
        })
        .await
    }

    /// Until the worker consumes its queue, every reader would take `localhost` to be offline.
    async fn until_online(&mut self, link: &Link, route: &Route, scope: JobId) -> Result<()> {
        let (began, queue) = (Instant::now(), route.queue(link.namespace()));
        while began.elapsed() < START_TIMEOUT
            && link.inspect(&queue).await?.is_none_or(|queue| queue.consumers == 0)
        {
            if self.0.try_wait()?.is_some() {
                let log = fs::read_to_string(state_dir(scope)?.join("log"))?;
                return Err(Error::Invalid(format!(
                    "the worker for localhost could not start: {}",
                    log.lines().last().unwrap_or("it said nothing")
                )));
            }
            tokio::time::sleep(began.elapsed() / 8 + Duration::from_millis(2)).await;
        }
        Ok(())
    }

    /// Tells the worker that nobody will resume, so that it deletes its journal and queue as it exits.
    pub fn clean_up(mut self) {
        let _ = self.0.stdin.as_mut().map(|stdin| stdin.write_all(b"\n"));
    }
}

/// The same for every worker of one scope, so that a resume here adopts what is still running.
fn state_dir(scope: JobId) -> Result<PathBuf> {
    let path = std::path::absolute(env::temp_dir())?
        .join(format!("hostq-localhost-{}-{scope}", geteuid()));
    DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
    let folder = fs::symlink_metadata(&path)?;
    let is_private =
        folder.is_dir() && folder.uid() == geteuid().as_raw() && folder.mode() & 0o077 == 0;
    if !is_private {
        return Err(Error::Invalid(format!("{} is not a private folder of yours", path.display())));
    }
    Ok(path)
}

async fn with_link<T>(
    settings: &Settings,
    change: impl AsyncFnOnce(&Link) -> Result<T>,
) -> Result<T> {
    let link = Link::new(settings.broker()?, "hostq localhost");
    let changed = change(&link).await;
    link.close().await;
    changed
}

/// The worker's side: leaves the submitter's terminal, and reads what it is to do.
pub fn read_startup() -> Result<Startup> {
    setsid().map_err(|error| Error::invalid(error).context("this verb is for hostq's own use"))?;
    let mut line = String::new();
    io::stdin().lock().read_line(&mut line)?;
    serde_json::from_str(&line).map_err(Error::invalid)
}

/// The worker's side: runs tasks until the submitter closes stdin, or writes to it.
pub async fn serve(startup: Startup, settings: &Settings) -> Result<()> {
    let state_dir = state_dir(startup.scope)?;
    let worker = Worker::local(
        settings.broker()?,
        startup.scope,
        state_dir.clone(),
        startup.submitter,
        startup.folder,
    );
    let mut should_clean_up = false;
    let submitter_leaves = async {
        let read = tokio::task::spawn_blocking(|| io::stdin().read(&mut [0]));
        should_clean_up = matches!(read.await, Ok(Ok(1)));
    };
    worker.run_until(submitter_leaves).await?;
    if should_clean_up {
        fs::remove_dir_all(state_dir)?;
        with_link(settings, async |link| {
            Ok(link.delete_route(&Route::Local(startup.scope)).await?)
        })
        .await?;
    }
    Ok(())
}
