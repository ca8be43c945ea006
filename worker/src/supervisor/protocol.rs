//! What a worker and its supervisors say to each other: JSON, each frame after its length.

use std::{
    ffi::OsString,
    io::{self, Read, Write},
    path::PathBuf,
    time::Duration,
};

use hostq_shared::wire::{self, Bytes};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

#[derive(Serialize, Deserialize)]
pub(crate) enum Program {
    Argv(Vec<String>),
    Script {
        content: Bytes,
        args: Vec<String>,
        shell: String,
    },
    /// The process that copies or fetches files.
    Files,
}

/// The program with which a worker finds out whether it can start any.
impl Default for Program {
    fn default() -> Self {
        Self::Argv(vec!["true".into()])
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Launch {
    pub(crate) run: Uuid,
    pub(crate) program: Program,
    /// The submitter's variables, in place of the small standard environment.
    pub(crate) inherited_env: Option<Vec<(OsString, OsString)>>,
    pub(crate) env: Vec<(String, String)>,
    /// Where a relative `cwd` starts from, and the folder if there is none; by default the home.
    pub(crate) base_folder: Option<OsString>,
    pub(crate) cwd: Option<String>,
    pub(crate) user: Option<String>,
    pub(crate) stdin: Option<Bytes>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) grace: Duration,
    pub(crate) output: PathBuf,
    pub(crate) output_cap: u64,
    /// The file to remove if the disk is full.
    pub(crate) reserve: PathBuf,
    pub(crate) secrets: Vec<String>,
}

/// Stored in slot files, which a worker of a later version reads.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Exit {
    pub(crate) status: Status,
    pub(crate) stopped: Option<Stop>,
    pub(crate) at: Timestamp,
    /// Bytes of stdout and of stderr.
    pub(crate) printed: [u64; 2],
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Status {
    Code(i32),
    Signal(i32),
    /// It could not be started, through a fault of the task's, such as a program that is missing.
    NotStarted(String),
    /// It could not be started, through the worker's own shortage or damage. It may be tried again.
    WorkerFault(String),
    /// It outlasted SIGKILL.
    Unkillable,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Stop {
    Timeout,
    Cancel,
}

impl From<String> for Status {
    fn from(why: String) -> Self {
        Self::NotStarted(why)
    }
}

impl Exit {
    pub(crate) fn unstarted(mut status: Status) -> Self {
        // It must fit in a slot file.
        if let Status::NotStarted(why) | Status::WorkerFault(why) = &mut status {
            *why = hostq_shared::text::shortened(why, 600).into();
        }
        Self { status, stopped: None, at: wire::now(), printed: [0; 2] }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Reply {
    pub(crate) exit: Exit,
    pub(crate) is_retiring: bool,
}

/// The worker sends `Some(launch)` to start a run, and `None` to cancel it.
pub(crate) fn frame(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; 4];
    serde_json::to_writer(&mut frame, value)?;
    let length = u32::try_from(frame.len() - 4).map_err(io::Error::other)?;
    frame[..4].copy_from_slice(&length.to_be_bytes());
    Ok(frame)
}

pub(super) fn send(worker: &mut impl Write, reply: &Reply) -> io::Result<()> {
    worker.write_all(&frame(reply)?)
}

/// The next request, or `None` once the worker has gone, even in the middle of a frame.
pub(super) fn receive(worker: &mut impl Read) -> io::Result<Option<Option<Launch>>> {
    let mut length = [0; 4];
    if worker.read_exact(&mut length).is_err() {
        return Ok(None);
    }
    let mut body = vec![0; u32::from_be_bytes(length) as usize];
    match worker.read_exact(&mut body) {
        Ok(()) => Ok(Some(serde_json::from_slice(&body)?)),
        Err(_) => Ok(None),
    }
}
