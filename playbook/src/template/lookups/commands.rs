//! The lookups `pipe` and `lines`, which run a command on the submitter.

use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};

use minijinja::Error;

use crate::source::{self, LARGEST_INPUT};
use crate::template::Origin;
use crate::template::value::invalid;

/// What the command prints. A resumed play gets the same, or stops.
pub(super) fn output(origin: &Origin, command: &str) -> Result<String, Error> {
    let run = || shell(command, origin.playbook_folder());
    let printed = if origin.is_confidential() {
        origin.replay.verify(&origin.host, command, run)
    } else {
        origin.replay.memoize(&origin.host, command, run)
    };
    printed.map_err(invalid)
}

fn shell(command: &str, folder: &Path) -> Result<String, String> {
    let failed = |why: &dyn std::fmt::Display| {
        format!("`{}` failed on the submitter: {why}", command.trim())
    };
    let mut child = Command::new("/bin/sh")
        .args(["-c", command])
        .current_dir(folder)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()
        .map_err(|cause| failed(&cause))?;
    let mut output = Vec::new();
    if let Some(stdout) = child.stdout.take() {
        stdout.take(LARGEST_INPUT + 1).read_to_end(&mut output).map_err(|cause| failed(&cause))?;
    }
    if output.len() as u64 > LARGEST_INPUT {
        let _ = child.kill().and_then(|()| child.wait());
        return Err(failed(&"it printed more than 16 MiB"));
    }
    match child.wait().map_err(|cause| failed(&cause))? {
        status if status.success() => {
            source::decode_exactly(&output).map_err(|cause| failed(&cause))
        }
        status => Err(failed(&status)),
    }
}
