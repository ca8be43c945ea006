//! Copying and fetching files.
//!
//! The work on the files is a process like any task's: it runs as the task's user, under a
//! supervisor, and outlives its worker. It is a fork of the supervisor, or for another user the
//! worker's own program run again. It has no credentials, so the worker relays the chunks of a large
//! copy to it.

mod attributes;
mod data;
mod expand;
mod new_file;
mod pack;
mod place;
mod place_file;
mod relay;
mod report;
mod step;
mod validate;

use std::io::{self, Read, Write};

use hostq_shared::wire::Action;
use serde::{Deserialize, Serialize};

use self::report::{Failure, Report};
pub(crate) use self::{
    relay::Relay,
    step::{conclude, configure, is_transfer},
};

/// The value of the supervisor's mode variable that makes the program this process instead.
pub(crate) const MODE: &str = "files";

/// What the process reads from its stdin.
#[derive(Serialize, Deserialize)]
struct Instructions {
    action: Action,
    /// The secret of a copy's order.
    contents: Option<String>,
    /// The name of the socket on which the worker relays chunks.
    relay: String,
    /// The most bytes that a fetch may print.
    room: u64,
}

/// The process's `main`. It prints a result as a module does, and gives the exit code.
pub(crate) fn run() -> i32 {
    let mut input = Vec::new();
    let read = io::stdin().read_to_end(&mut input);
    let Some(Instructions { action, contents, relay, room }) =
        read.ok().and_then(|_| serde_json::from_slice(&input).ok())
    else {
        return 2;
    };
    drop(input);
    match action {
        Action::Copy { exclude, to, .. } => {
            print(io::stdout(), place::copy(&contents.unwrap_or_default(), &exclude, &to, relay))
        }
        // Its stdout is taken by the files.
        Action::Fetch { path, folders } => print(io::stderr(), pack::fetch(&path, folders, room)),
        _ => 2,
    }
}

fn print(mut to: impl Write, outcome: Result<Report, Failure>) -> i32 {
    let has_failed = outcome.is_err();
    let line = format!("{}\n", outcome.unwrap_or_else(Failure::into_report).into_json());
    (to.write_all(line.as_bytes()).and_then(|()| to.flush()).is_err() || has_failed).into()
}
