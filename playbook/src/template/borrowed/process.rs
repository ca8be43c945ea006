//! The Python process that has Ansible loaded. Each message and each reply is one line of JSON.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use serde::Deserialize;
use serde_json::Value as Json;

const PROGRAM: &str = include_str!("plugins.py");
/// Takes the working folder off Python's path before anything is imported.
const BOOTSTRAP: &str = "import sys; sys.path[:] = filter(None, sys.path); exec(sys.argv.pop(1))";
const TIME_LIMIT: Duration = Duration::from_secs(120);
const LARGEST_REPLY: u64 = 64 << 20;

pub(super) enum Failure {
    NotInstalled,
    Broken(String),
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Reply {
    Value(Json),
    /// The attribute that was asked for can be called.
    Method,
    Undefined(String),
    Error(String),
    WantsNames,
    WantsVariable(String),
}

pub(super) struct Process {
    child: Child,
    socket: BufReader<UnixStream>,
    time_limit: Duration,
}

impl Process {
    pub fn start(setup: &Json) -> Result<Self, Failure> {
        for python in pythons() {
            let Ok(mut process) =
                Self::spawn(Command::new(python).args(["-c", BOOTSTRAP, PROGRAM]), TIME_LIMIT)
            else {
                continue;
            };
            match process.exchange(setup) {
                Ok(Reply::Value(Json::Bool(true))) => return Ok(process),
                Ok(Reply::Error(why)) => {
                    return Err(Failure::Broken(format!("Ansible does not start: {why}")));
                }
                // This Python has no Ansible, or is too old for the program.
                _ => {}
            }
        }
        Err(Failure::NotInstalled)
    }

    fn spawn(command: &mut Command, time_limit: Duration) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(time_limit))?;
        ours.set_write_timeout(Some(time_limit))?;
        // With a fixed seed, a set has the same order in a resumed play.
        command
            .env("PYTHONHASHSEED", "0")
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let child = command.spawn();
        // The command holds the other end, which would hide the death of the process.
        command.stdin(Stdio::null());
        Ok(Self { child: child?, socket: BufReader::new(ours), time_limit })
    }

    pub fn exchange(&mut self, message: &Json) -> Result<Reply, Failure> {
        let mut line = Vec::new();
        let sent = self.socket.get_mut().write_all(format!("{message}\n").as_bytes());
        let received = sent
            .and_then(|()| self.socket.by_ref().take(LARGEST_REPLY).read_until(b'\n', &mut line));
        let problem = match received {
            Ok(_) if line.ends_with(b"\n") => match serde_json::from_slice(&line) {
                Ok(reply) => return Ok(reply),
                Err(cause) => format!("gave an answer that cannot be read: {cause}"),
            },
            Ok(length) if length as u64 == LARGEST_REPLY => {
                "gave an answer of more than 64 MiB".into()
            }
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {
                format!("did not answer within {} s", self.time_limit.as_secs())
            }
            _ => match self.child.kill().and_then(|()| self.child.wait()) {
                Ok(status) => format!("ended without an answer ({status})"),
                Err(cause) => format!("ended without an answer ({cause})"),
            },
        };
        Err(Failure::Broken(format!("Ansible's process {problem}")))
    }
}

impl Drop for Process {
    /// Ansible removes its temporary folder when it ends by itself, so it gets a moment for that.
    fn drop(&mut self) {
        let socket = self.socket.get_mut();
        if socket
            .shutdown(std::net::Shutdown::Write)
            .and(socket.set_read_timeout(Some(Duration::from_secs(1))))
            .is_ok()
        {
            let _ = socket.read(&mut [0]);
        }
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// The interpreters that may have Ansible, likeliest first.
pub(in crate::template) fn pythons() -> Vec<PathBuf> {
    let folders: Vec<PathBuf> = env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .filter(|folder| folder.is_absolute())
        .collect();
    let in_reach =
        |name| folders.iter().map(|folder| folder.join(name)).find(|path| path.is_file());
    let command = in_reach("ansible").and_then(|command| command.canonicalize().ok());
    let theirs = command
        .iter()
        .flat_map(|command| [interpreter_of(command), Some(command.with_file_name("python3"))]);
    let mut pythons: Vec<PathBuf> = theirs.chain([in_reach("python3")]).flatten().collect();
    pythons.dedup();
    pythons
}

fn interpreter_of(script: &Path) -> Option<PathBuf> {
    let line = BufReader::new(fs::File::open(script).ok()?.take(4096)).lines().next()?.ok()?;
    let program = PathBuf::from(line.strip_prefix("#!")?.split_whitespace().next()?);
    program.file_name()?.to_str()?.contains("python").then_some(program)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_that_hangs_or_dies_gives_an_error_that_says_so() {
        for (script, expected) in [
            ("exec sleep 600", "did not answer within 1 s"),
            ("read line; exit 3", "ended without an answer"),
        ] {
            let mut process =
                Process::spawn(Command::new("sh").args(["-c", script]), Duration::from_secs(1))
                    .unwrap();
            let Err(Failure::Broken(why)) = process.exchange(&Json::Null) else {
                panic!("{script} answered")
            };
            assert!(why.contains(expected), "{why}");
        }
    }
}
