//! The state directory: who has it, and what is where.

use std::{
    fs::{self, DirBuilder, File, OpenOptions, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{self, Path, PathBuf},
    thread,
    time::Duration,
};

use tempfile::TempDir;

use crate::{Error, supervisor::SlotFile};

/// A worker that was killed a moment ago may not have let go yet.
const LOCK_TRIES: usize = 10;
const LOCK_PAUSE: Duration = Duration::from_millis(30);

pub(crate) struct StateDir {
    path: PathBuf,
    _lock: File,
    _temporary: Option<TempDir>,
}

pub(crate) fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

pub(crate) fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).create(true).mode(0o600);
    options
}

impl StateDir {
    pub(crate) fn take(path: &Path) -> Result<Self, Error> {
        Self::take_within(path, LOCK_TRIES)
    }

    pub(crate) fn take_when_free(path: &Path) -> Result<Self, Error> {
        Self::take_within(path, usize::MAX)
    }

    pub(crate) fn temporary() -> Result<Self, Error> {
        let folder = TempDir::with_prefix("hostq-worker-")
            .map_err(Error::system("make a temporary folder"))?;
        let taken = Self::take(&folder.path().join("state"))?;
        Ok(Self { _temporary: Some(folder), ..taken })
    }

    fn take_within(path: &Path, tries: usize) -> Result<Self, Error> {
        let unusable = || Error::system(format!("use the state directory {}", path.display()));
        // Supervisors run in "/".
        let path = path::absolute(path).map_err(unusable())?;
        for _ in 0..tries {
            create_private_folder(&path).map_err(unusable())?;
            let lock = private_file().open(path.join("lock")).map_err(unusable())?;
            match lock.try_lock() {
                Ok(()) => return Ok(Self { path, _lock: lock, _temporary: None }),
                Err(TryLockError::WouldBlock) => thread::sleep(LOCK_PAUSE),
                Err(TryLockError::Error(error)) => return Err(unusable()(error)),
            }
        }
        Err(Error::InUse(format!(
            "the state directory {} is in use by another worker",
            path.display()
        )))
    }

    /// Made ahead of need, so that a task can still run on a full disk.
    pub(crate) fn prepare_slots(&self, slots: usize) -> io::Result<()> {
        create_private_folder(&self.outputs())?;
        create_private_folder(&self.slots())?;
        (0..slots).try_for_each(|slot| SlotFile::open(&self.slot(slot)).map(drop))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn journal(&self) -> PathBuf {
        self.path.join("journal.db")
    }

    pub(crate) fn reserve(&self) -> PathBuf {
        self.path.join("reserve")
    }

    pub(crate) fn outputs(&self) -> PathBuf {
        self.path.join("output")
    }

    pub(crate) fn slot(&self, slot: usize) -> PathBuf {
        self.slots().join(slot.to_string())
    }

    /// The supervisors of an earlier journal may still hold these, and are none of a new one's business.
    pub(crate) fn forget_slots(&self) {
        let _ = fs::remove_dir_all(self.slots());
    }

    fn slots(&self) -> PathBuf {
        self.path.join("slots")
    }
}
