use std::fs::{self, File, Permissions};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use crate::error::{Context, Error};

/// A script that waits for its stdin to close, then removes the folder, read-only parts included.
const CLEANUP_SCRIPT: &str = r#"trap '' HUP INT QUIT TERM
read -r _
command -p rm -rf -- "$1" || { command -p chmod -R u+rwx -- "$1"; command -p rm -rf -- "$1"; }"#;

/// A private temporary folder, removed on drop.
///
/// If its owner is killed, it is removed once the processes [`Tethered`](crate::Tethered) to it
/// have ended.
#[derive(Debug)]
pub struct Folder {
    path: PathBuf,
    cleaner: Child,
    hold: UnixStream,
}

impl Folder {
    /// Creates a folder under `$TMPDIR` whose name starts with `prefix`.
    pub fn new(prefix: &str) -> Result<Self, Error> {
        let parent = std::env::temp_dir();
        let create = || {
            let folder = tempfile::Builder::new()
                .prefix(prefix)
                .permissions(Permissions::from_mode(0o700))
                .tempdir_in(parent.canonicalize()?)?;
            let (hold, watched) = UnixStream::pair()?;
            let cleaner = Command::new("/bin/sh")
                .args(["-c", CLEANUP_SCRIPT, "hostq-cleaner"])
                .arg(folder.path())
                .current_dir("/")
                .stdin(OwnedFd::from(watched))
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .process_group(0)
                .spawn()?;
            Ok::<_, std::io::Error>(Self { path: folder.keep(), cleaner, hold })
        };
        create().trying_to(format!("create a folder in {parent:?} (TMPDIR chooses another place)"))
    }

    /// The folder's absolute path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The folder outlives a killed owner while any process has this descriptor.
    pub(crate) fn hold(&self) -> BorrowedFd<'_> {
        self.hold.as_fd()
    }

    pub(crate) fn cleaner_pid(&self) -> u32 {
        self.cleaner.id()
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = self.hold.shutdown(Shutdown::Both);
        let _ = self.cleaner.wait();
        // The cleaner itself may have been killed.
        let _ = fs::remove_dir_all(&self.path);
    }
}

pub(crate) fn write(path: &Path, text: &str) -> Result<(), Error> {
    fs::write(path, text).trying_to(format!("write {path:?}"))
}

/// Sends both outputs of `command` to the end of `log`, and gives it no input.
pub(crate) fn log_to(command: &mut Command, log: &Path) -> Result<(), Error> {
    let open =
        || File::options().create(true).append(true).open(log).trying_to(format!("open {log:?}"));
    command.stdin(Stdio::null()).stdout(open()?).stderr(open()?);
    Ok(())
}
