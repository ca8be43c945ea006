//! Running the command that must accept a file before it takes its place.

use std::{
    io::{self, Read},
    os::unix::process::ExitStatusExt,
    path::Path,
    process::{Command, Stdio},
    thread,
};

use super::{
    expand::expand,
    report::{Failure, Result, shown},
};
use crate::supervisor::MODE_VARIABLE;

/// How much of each output the result keeps.
const OUTPUT_BYTES: u64 = 16 * 1024;

pub(super) fn validate(command: &str, file: &Path) -> Result<()> {
    if !command.contains("%s") {
        return Err(Failure::new(format!("validate must contain %s: {command}")));
    }
    let words = shlex::split(command)
        .ok_or_else(|| Failure::new(format!("validate has an unclosed quote: {command}")))?;
    // The name goes in last, so that no space or `$` in it means anything.
    let with_name = |word: &String| {
        let word = expand(word);
        let parts = word.split("%%").map(|part| part.replace("%s", &shown(file)));
        parts.collect::<Vec<_>>().join("%")
    };
    let mut argv = words.iter().map(with_name);
    let program = argv.next().unwrap_or_default();
    let cannot_run = |error: io::Error| {
        Failure::new(format!("cannot run {program} to validate: {error}"))
            .with("rc", error.raw_os_error())
    };
    let mut child = Command::new(&program)
        .args(argv)
        .env_remove(MODE_VARIABLE)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .map_err(cannot_run)?;
    let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
    let reading = thread::Builder::new().spawn(|| head_of(stderr)).map_err(cannot_run)?;
    let (stdout, stderr) = (head_of(stdout), reading.join().unwrap_or_default());
    match child.wait().map_err(cannot_run)? {
        status if status.success() => Ok(()),
        status => Err(Failure::new("failed to validate")
            .with("exit_status", status.code().or(status.signal().map(|signal| -signal)))
            .with("stdout", stdout)
            .with("stderr", stderr)),
    }
}

/// Reads to the end, so that the command is never blocked.
fn head_of(pipe: Option<impl Read>) -> String {
    let mut head = Vec::new();
    if let Some(mut pipe) = pipe {
        let _ = pipe.by_ref().take(OUTPUT_BYTES).read_to_end(&mut head);
        let _ = io::copy(&mut pipe, &mut io::sink());
    }
    String::from_utf8_lossy(&head).into()
}
