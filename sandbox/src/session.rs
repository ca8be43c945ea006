use std::env;
use std::ffi::OsString;
use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::sys::prctl::set_child_subreaper;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::broker::Broker;
use crate::descendants;
use crate::error::{Context, Error};
use crate::folder::Folder;
use crate::signals::{self, Catcher};
use crate::workers::Workers;

/// How long the command has to end, once the sandbox has been told to.
const GRACE: Duration = Duration::from_secs(3);

/// What [`run`] starts.
#[derive(Debug, Clone)]
pub struct Options {
    /// The absolute path of the hostq binary.
    pub exe: PathBuf,
    /// The number of workers, named `host1` and up. All serve the pool `default`.
    pub hosts: usize,
    /// The program to run and its arguments. If empty, `$SHELL`.
    pub command: Vec<OsString>,
}

/// A stage that [`run`] has reached. It displays as a line for stderr.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress {
    /// RabbitMQ is starting, which takes a few seconds.
    StartingBroker,
    /// Every worker is online, and the command is about to run.
    Ready {
        /// The number of workers.
        hosts: usize,
        /// Holds the key, and each worker's state and log.
        folder: PathBuf,
        /// Opens the server's pages, logged in.
        link: String,
        /// Whether the command is the user's shell.
        shell: bool,
    },
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::StartingBroker => write!(f, "starting a private RabbitMQ"),
            Self::Ready { hosts, folder, link, shell } => {
                match hosts {
                    0 => write!(f, "no workers started")?,
                    1 => write!(f, "host1 is online")?,
                    _ => write!(f, "host1 to host{hosts} are online")?,
                }
                write!(f, "; the key and logs are in {}", folder.display())?;
                write!(f, "\nthe pages are at {link}")?;
                if *shell {
                    write!(f, "\ntry `hostq run all -- uptime`; `exit` removes the sandbox")?;
                }
                Ok(())
            }
        }
    }
}

/// Starts a broker and workers, runs the command among them, and removes everything.
///
/// Gives the command's exit code, or 128 plus the number of the signal that ended it or the set-up.
///
/// Ctrl-C ends the set-up. Later it belongs to the command, which gets it from the terminal. A
/// signal sent to the sandbox itself is passed on, and the command then has three seconds to end.
///
/// This takes over the process: it catches signals, reaps every child, and at the end kills every
/// descendant.
pub fn run(options: &Options, mut progress: impl FnMut(Progress)) -> Result<u8, Error> {
    let _catcher = Catcher::install()?;
    set_child_subreaper(true).trying_to("become a subreaper")?;
    match set_up_and_run(options, &mut progress) {
        Err(error) => match signals::check() {
            Err(interruption) => Ok(interruption.exit_code()),
            Ok(()) => Err(error),
        },
        code => code,
    }
}

fn set_up_and_run(options: &Options, progress: &mut impl FnMut(Progress)) -> Result<u8, Error> {
    let folder = Arc::new(Folder::new("hostq-sandbox-")?);
    progress(Progress::StartingBroker);
    let broker = Broker::builder().start_in(folder.clone())?;
    let mut workers = Workers::start(&options.exe, &folder, broker.url(), options.hosts)?;
    workers.await_online()?;

    let (link, shell) = (workers.await_server()?, options.command.is_empty());
    progress(Progress::Ready {
        hosts: options.hosts,
        folder: folder.path().to_owned(),
        link,
        shell,
    });
    let users_shell = || {
        env::var_os("SHELL").filter(|shell| !shell.is_empty()).unwrap_or_else(|| "/bin/sh".into())
    };
    let program = options.command.first().cloned().unwrap_or_else(users_shell);
    let mut command = Command::new(&program);
    workers.enter(command.args(options.command.iter().skip(1)));
    signals::check()?;
    let child = command.spawn().map_err(|cause| Error::Command { program, cause })?.id();

    let code = await_command(Pid::from_raw(child.cast_signed()), shell);
    descendants::end_all_but(folder.cleaner_pid());
    Ok(code)
}

fn await_command(command: Pid, shell: bool) -> u8 {
    let mut told_to_end: Option<(Signal, Instant)> = None;
    loop {
        if let Some(status) = reap_until(command) {
            return status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)) as u8;
        }
        match signals::take_sent() {
            Some(Signal::SIGINT | Signal::SIGQUIT) if shell => {}
            Some(signal) => {
                // An interactive shell ignores SIGTERM.
                let _ = kill(command, if shell { Signal::SIGHUP } else { signal });
                told_to_end.get_or_insert((signal, Instant::now()));
            }
            None => {}
        }
        if let Some((signal, _)) = told_to_end.filter(|(_, when)| when.elapsed() > GRACE) {
            return 128 + signal as u8;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Reaps the children that have ended, adopted orphans among them, and stops at `command`.
fn reap_until(command: Pid) -> Option<ExitStatus> {
    loop {
        let mut status = 0;
        // Not nix's waitpid, which loses the status of a child killed by a real-time signal.
        // SAFETY: `status` is valid for the write.
        match unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) } {
            pid if pid == command.as_raw() => return Some(ExitStatus::from_raw(status)),
            pid if pid > 0 => {}
            _ => return None,
        }
    }
}
