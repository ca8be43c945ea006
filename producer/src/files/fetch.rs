//! Bringing home what a fetch has set aside on a host.

use std::{fs, path::Path, sync::atomic::AtomicU64};

use hostq_shared::{
    DownloadExt, State,
    files::{PACKED_VERSION, Packed},
    fold::TaskStatus,
    wire::OutputStream,
};
use serde_json::Value;

use super::{
    download::{Download, Stop, unreadable},
    unpack::{self, cannot_write},
};
use crate::{Client, Error, JobStatus};

/// What came of downloading one task's files.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fetched {
    /// Something was written.
    Changed,
    /// All of it was here already.
    Unchanged,
    /// The host has nothing at that path.
    Missing,
    /// The host has a folder where a file was asked for.
    IsFolder,
    /// The task or the download failed for this reason. No file is half written.
    Failed(String),
}

impl Client {
    /// Writes what a finished task of [`Job::fetch`](crate::Job::fetch) has set aside under
    /// `folder/HOST/`, whatever names the host sends. The host must be online.
    pub async fn download(
        &self,
        job: &JobStatus,
        task: u32,
        folder: impl AsRef<Path>,
    ) -> Result<Fetched, Error> {
        self.download_counting(job, task, folder.as_ref(), &AtomicU64::new(0)).await
    }

    /// Writes the file of a finished task of [`Job::fetch_file`](crate::Job::fetch_file) to exactly
    /// `path`, and makes its missing parents. The host must be online.
    pub async fn download_file(
        &self,
        job: &JobStatus,
        task: u32,
        path: impl AsRef<Path>,
    ) -> Result<Fetched, Error> {
        let path = path.as_ref();
        settle(Box::pin(self.download_one(job, task, path)).await)
    }

    async fn download_tree(
        &self,
        job: &JobStatus,
        task: u32,
        to: &Path,
        counter: &AtomicU64,
    ) -> Result<Fetched, Stop> {
        let (mut download, row) = match self.begin_download(job, task, counter).await? {
            Ok(begun) => begun,
            Err(nothing) => return Ok(nothing),
        };
        fs::create_dir_all(to).map_err(cannot_write(to))?;
        // Even a host's own name can be `..`.
        let root =
            unpack::place_of(to, row.host.as_ref().ok_or_else(unreadable)?.as_str().as_bytes())?;
        let mut changed = unpack::folder(&root)?;
        loop {
            changed |= match download.line().await? {
                Packed::Folder { path } => unpack::folder(&unpack::place_of(&root, &path.0)?)?,
                Packed::Link { path, target } if !path.0.is_empty() => {
                    unpack::link(&root, &path.0, &target.0)?
                }
                Packed::File { path, mode } if !path.0.is_empty() => {
                    unpack::file(&mut download, &unpack::place_of(&root, &path.0)?, mode).await?
                }
                Packed::End => return Ok(Fetched::of(changed)),
                _ => return Err(unreadable()),
            };
        }
    }

    async fn download_one(&self, job: &JobStatus, task: u32, to: &Path) -> Result<Fetched, Stop> {
        let counter = AtomicU64::new(0);
        let mut download = match self.begin_download(job, task, &counter).await? {
            Ok((download, _)) => download,
            Err(nothing) => return Ok(nothing),
        };
        match download.line().await? {
            Packed::File { .. } => {}
            Packed::Folder { .. } => return Ok(Fetched::IsFolder),
            _ => return Err(unreadable()),
        }
        to.parent().map_or(Ok(()), fs::create_dir_all).map_err(cannot_write(to))?;
        // The caller chose this path, so a link there is theirs, and is followed.
        let to = fs::canonicalize(to).unwrap_or_else(|_| to.into());
        unpack::file(&mut download, &to, 0o666).await.map(Fetched::of)
    }

    /// The inner error says why the task has no files.
    async fn begin_download<'a>(
        &self,
        job: &'a JobStatus,
        task: u32,
        counter: &'a AtomicU64,
    ) -> Result<Result<(Download<'a>, &'a TaskStatus), Fetched>, Stop> {
        let open = |stream| {
            let logs = self.logs(job, task, stream).map_err(Stop::Client)?;
            Ok::<_, Stop>(Download::new(self.clone(), logs, counter))
        };
        let mut download = open(OutputStream::Stdout)?;
        let row = job.tasks.iter().find(|row| row.task == task && row.state.is_final());
        let row = row.ok_or(Stop::Client(Error::NotFinished(job.job)))?;
        if row.state == State::Succeeded {
            return match download.line().await? {
                Packed::Begin { v: PACKED_VERSION } => Ok(Ok((download, row))),
                _ => Err(unreadable()),
            };
        }
        let result: Value = match &row.result {
            // A confidential task's result stays on its host.
            None if row.truncated => {
                let line = open(OutputStream::Stderr)?.text_line().await?;
                serde_json::from_slice(&line).unwrap_or_default()
            }
            result => result.clone().unwrap_or_default(),
        };
        let why = result["msg"].as_str().or(row.reason.as_deref()).unwrap_or(row.state.as_str());
        Ok(Err(match () {
            () if result["missing"] == true => Fetched::Missing,
            () if result["is_folder"] == true => Fetched::IsFolder,
            () => Fetched::Failed(why.into()),
        }))
    }
}

impl DownloadExt for Client {
    type Status = JobStatus;
    type Outcome = Result<Fetched, Error>;

    async fn download_counting(
        &self,
        job: &JobStatus,
        task: u32,
        folder: &Path,
        received: &AtomicU64,
    ) -> Self::Outcome {
        settle(Box::pin(self.download_tree(job, task, folder, received)).await)
    }
}

impl Fetched {
    fn of(changed: bool) -> Self {
        if changed { Self::Changed } else { Self::Unchanged }
    }
}

fn settle(outcome: Result<Fetched, Stop>) -> Result<Fetched, Error> {
    outcome.or_else(|stop| match stop {
        Stop::Failed(why) => Ok(Fetched::Failed(why)),
        Stop::Client(error) => Err(error),
    })
}
