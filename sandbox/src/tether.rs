use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::prctl::set_child_subreaper;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, setsid};

use crate::error::{Context, Error};
use crate::folder::Folder;

const KEEPER: &str = include_str!("keeper.sh");
const OWNER_SOCKET_FD: i32 = 8;
const FOLDER_FD: i32 = 9;

/// A process whose whole family is killed when this value is dropped, or its owner dies.
///
/// The family includes orphans and processes in other sessions, and lives on until then even if the
/// process itself has ended. A small shell, the keeper, sees to that: unlike `PR_SET_PDEATHSIG` it
/// reaches grandchildren, and does not depend on the thread that spawned it.
#[derive(Debug)]
pub struct Tethered {
    keeper: Child,
    socket: BufReader<UnixStream>,
    pid: u32,
    exit_code: Option<i32>,
}

impl Tethered {
    /// Begins the command for [`spawn`](Self::spawn). Add arguments and the rest as usual.
    pub fn command(program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("/bin/sh");
        // The script itself comes over the socket, so that `ps` stays readable.
        command
            .args(["-c", r#"read -r n <&8; eval "$(command -p head -c "$n" <&8)""#, "hostq-keeper"])
            .arg(program);
        command
    }

    /// Starts a [`command`](Self::command), away from the terminal and its signals. `folder` is not
    /// removed under it.
    pub fn spawn(command: Command, folder: &Folder) -> Result<Self, Error> {
        Self::try_spawn(command, folder).trying_to("start a process through /bin/sh")
    }

    fn try_spawn(mut command: Command, folder: &Folder) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        (&ours).write_all(format!("{}\n{KEEPER}", KEEPER.len()).as_bytes())?;
        let inherited = [
            (above_targets(theirs.as_fd())?, OWNER_SOCKET_FD),
            (above_targets(folder.hold())?, FOLDER_FD),
        ];
        drop(theirs);
        // SAFETY: the closure makes only async-signal-safe system calls, and does not allocate.
        unsafe {
            command.pre_exec(move || {
                setsid()?;
                set_child_subreaper(true)?;
                // An owner that a shell started in the background has these ignored.
                for ignored in [libc::SIGINT, libc::SIGQUIT] {
                    libc::signal(ignored, libc::SIG_DFL);
                }
                for (descriptor, target) in &inherited {
                    Errno::result(libc::dup2(descriptor.as_raw_fd(), *target))?;
                }
                Ok(())
            });
        }
        let keeper = command.spawn()?;
        drop(command);
        let mut tethered = Self { keeper, socket: BufReader::new(ours), pid: 0, exit_code: None };
        tethered.pid = tethered.read_number()?.unsigned_abs();
        Ok(tethered)
    }

    /// The process's ID.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Sends a signal to the process alone, unless it has ended.
    pub fn signal(&mut self, signal: Signal) {
        if self.wait(Duration::ZERO).is_none() {
            let _ = kill(Pid::from_raw(self.pid.cast_signed()), signal);
        }
    }

    /// Waits up to `limit` for the process to end. Gives its exit code as a shell would: 128 plus
    /// the signal's number if one killed it.
    pub fn wait(&mut self, limit: Duration) -> Option<i32> {
        if self.exit_code.is_none() {
            let socket = self.socket.get_ref();
            let _ = socket.set_nonblocking(limit.is_zero());
            let _ = socket.set_read_timeout(Some(limit).filter(|limit| !limit.is_zero()));
            self.exit_code = match self.read_number() {
                Ok(code) => Some(code),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => None,
                // A keeper that reports no exit code was itself ended by SIGKILL.
                Err(_) => Some(128 + libc::SIGKILL),
            };
        }
        self.exit_code
    }

    fn read_number(&mut self) -> io::Result<i32> {
        let mut line = String::new();
        self.socket.read_line(&mut line)?;
        line.trim().parse().map_err(|_| io::Error::other("the shell ended early"))
    }
}

impl Drop for Tethered {
    fn drop(&mut self) {
        let _ = self.socket.get_ref().shutdown(Shutdown::Write);
        let _ = self.keeper.wait();
    }
}

/// Copies a descriptor to a number that neither `dup2` can overwrite.
fn above_targets(descriptor: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    let copy = fcntl(descriptor, FcntlArg::F_DUPFD_CLOEXEC(FOLDER_FD + 1))?;
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(copy) })
}
