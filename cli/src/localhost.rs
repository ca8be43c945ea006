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

use anyhow::{Context, Result, bail, ensure};
use hostq_link::Link;
use hostq_producer::JobId;
use hostq_shared::{LocalWorker, PublicKey, Signing, topology::Route};
use hostq_worker::Worker;
use nix::unistd::{geteuid, setsid};
use serde::{Deserialize, Serialize};

use crate::{
    exit::Exit,
    settings::{Flags, Settings},
};

/// A worker that takes longer to connect is waited for as any offline host is.
const START_PATIENCE: Duration = Duration::from_secs(30);

/// Sent on stdin, since the flags can hold the broker's password.
#[derive(Serialize, Deserialize)]
pub struct Brief {
    pub flags: Flags,
    scope: JobId,
    submitter: PublicKey,
    folder: PathBuf,
}

/// Dropping it lets the worker leave, and keeps its journal and queue for a resume.
pub struct Localhost(Child);

impl Localhost {
    /// Starts the worker of the job or play `scope`, whose tasks run in `folder`.
    pub async fn start(settings: &Settings, scope: JobId, folder: &Path) -> Result<Self> {
        let submitter = settings.key()?.public();
        let brief =
            Brief { flags: settings.flags.clone(), scope, submitter, folder: folder.into() };
        let spawn = || -> Result<Child> {
            let log =
                File::options().create(true).append(true).open(state_dir(scope)?.join("log"))?;
            let mut command = Command::new(env::current_exe()?);
            command.arg("localhost-worker").stdin(Stdio::piped()).stdout(Stdio::null()).stderr(log);
            let mut child = command.spawn()?;
            writeln!(
                child.stdin.as_mut().context("it has no stdin")?,
                "{}",
                serde_json::to_string(&brief)?
            )?;
            Ok(child)
        };
        let route = Route::Local(scope);
        on_queue(settings, async |link| {
            // Here, so that a refusal by the broker is told to the user.
            link.declare_route(&route).await?;
            let mut localhost = Self(spawn().context("cannot start a worker for localhost")?);
            localhost.until_online(link, &route, scope).await.map(|()| localhost)
        })
        .await
    }

    /// Until the worker consumes its queue, every reader would take `localhost` to be offline.
    async fn until_online(&mut self, link: &Link, route: &Route, scope: JobId) -> Result<()> {
        let (began, queue) = (Instant::now(), route.queue(link.namespace()));
        while began.elapsed() < START_PATIENCE
            && link.inspect(&queue).await?.is_none_or(|queue| queue.consumers == 0)
        {
            if self.0.try_wait()?.is_some() {
                let log = fs::read_to_string(state_dir(scope)?.join("log"))?;
                bail!(
                    "the worker for localhost could not start: {}",
                    log.lines().last().unwrap_or("it said nothing")
                );
            }
            tokio::time::sleep(began.elapsed() / 8 + Duration::from_millis(2)).await;
        }
        Ok(())
    }

    /// Says that nobody will resume, so that the worker leaves nothing behind.
    pub fn dismiss(mut self) {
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
    ensure!(is_private, "{} is not a private folder of yours", path.display());
    Ok(path)
}

async fn on_queue<T>(
    settings: &Settings,
    change: impl AsyncFnOnce(&Link) -> Result<T>,
) -> Result<T> {
    let link = Link::new(settings.broker()?, "hostq localhost");
    let changed = change(&link).await;
    link.close().await;
    changed
}

/// The worker's side: leaves the submitter's terminal, and reads what it is to do.
pub fn read_brief() -> Result<Brief> {
    setsid().context("this verb is for hostq's own use")?;
    let mut line = String::new();
    io::stdin().lock().read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

pub async fn serve(brief: Brief, settings: &Settings) -> Result<Exit> {
    let state_dir = state_dir(brief.scope)?;
    let worker = Worker::local(
        settings.broker()?,
        brief.scope,
        state_dir.clone(),
        brief.submitter,
        brief.folder,
    );
    let mut is_dismissed = false;
    let submitter_leaves = async {
        let last_word = tokio::task::spawn_blocking(|| io::stdin().read(&mut [0]));
        is_dismissed = matches!(last_word.await, Ok(Ok(1)));
    };
    worker.run_until(submitter_leaves).await?;
    if is_dismissed {
        fs::remove_dir_all(state_dir)?;
        on_queue(settings, async |link| Ok(link.delete_route(&Route::Local(brief.scope)).await?))
            .await?;
    }
    Ok(Exit::SUCCESS)
}
