//! A file that is written beside its destination, and leaves no trace unless it takes its place.

use std::{
    ffi::{CString, OsString, c_char},
    fs::{self, File, OpenOptions},
    io::{self, Write},
    os::{
        fd::AsRawFd,
        unix::{ffi::OsStrExt, fs::OpenOptionsExt},
    },
    path::{Path, PathBuf},
    ptr,
    sync::atomic::{AtomicPtr, Ordering},
};

use nix::sys::signal::{SigHandler, Signal, signal};
use rustix::{
    fs::{AtFlags, CWD, FallocateFlags, fallocate, linkat},
    io::Errno,
};
use uuid::Uuid;

/// Writing to the disk starts after each such stretch, so that the sync at the end has little to do.
const WRITE_BACK_BYTES: u64 = 8 << 20;
const LONGEST_EXTENSION: usize = 64;

/// The name to remove if a cancel or a time limit ends the process.
static TO_REMOVE: AtomicPtr<c_char> = AtomicPtr::new(ptr::null_mut());

extern "C" fn remove_and_exit(number: libc::c_int) {
    // SAFETY: both calls are async-signal-safe. `unlink` fails harmlessly on a null, and the name is
    // taken out of `TO_REMOVE` before it is freed.
    unsafe {
        libc::unlink(TO_REMOVE.load(Ordering::Relaxed));
        libc::_exit(128 + number);
    }
}

/// A hidden name beside `dest`. It keeps the extension, which some validators go by.
pub(super) fn name_beside(dest: &Path) -> PathBuf {
    let mut name = OsString::from(format!(".hostq-{}", Uuid::new_v4().simple()));
    if let Some(extension) = dest.extension().filter(|it| it.len() <= LONGEST_EXTENSION) {
        name.extend([".".as_ref(), extension]);
    }
    dest.with_file_name(name)
}

/// There is only one at a time.
pub(super) struct NewFile {
    pub(super) file: File,
    path: PathBuf,
    /// Set while the file is at `path`. Until then it has no name, so not even a power cut leaves it behind.
    name: Option<CString>,
    written: u64,
}

impl NewFile {
    /// A private, empty file in the folder of `dest`. It fails at once if `size` bytes will not fit.
    pub(super) fn beside(dest: &Path, size: u64) -> io::Result<Self> {
        let (path, mut options) = (name_beside(dest), OpenOptions::new());
        options.write(true).mode(0o600);
        let folder = path.parent().unwrap_or(Path::new("."));
        let nameless = options.clone().custom_flags(libc::O_TMPFILE).open(folder);
        let new = match nameless {
            Ok(file) => Self { file, path, name: None, written: 0 },
            // Some filesystems, such as NFS, have no files without names.
            Err(_) => {
                let file = options.create_new(true).open(&path)?;
                let mut new = Self { file, path, name: None, written: 0 };
                new.note_name()?;
                new
            }
        };
        if size > WRITE_BACK_BYTES
            && let Err(error @ (Errno::NOSPC | Errno::DQUOT | Errno::FBIG)) =
                fallocate(&new.file, FallocateFlags::KEEP_SIZE, 0, size)
        {
            return Err(error.into());
        }
        Ok(new)
    }

    fn note_name(&mut self) -> io::Result<()> {
        let name = self.name.insert(CString::new(self.path.as_os_str().as_bytes())?);
        TO_REMOVE.store(name.as_ptr().cast_mut(), Ordering::Relaxed);
        // SAFETY: the handler makes only async-signal-safe calls.
        unsafe { signal(Signal::SIGTERM, SigHandler::Handler(remove_and_exit)) }?;
        Ok(())
    }

    pub(super) fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes)?;
        let stretches = self.written / WRITE_BACK_BYTES;
        self.written += bytes.len() as u64;
        if self.written / WRITE_BACK_BYTES > stretches {
            // SAFETY: a system call that takes only numbers.
            unsafe {
                libc::sync_file_range(self.file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE)
            };
        }
        Ok(())
    }

    /// Gives it its hidden name, if it has none yet.
    pub(super) fn path(&mut self) -> io::Result<&Path> {
        if self.name.is_none() {
            let own = format!("/proc/self/fd/{}", self.file.as_raw_fd());
            linkat(CWD, own, CWD, &self.path, AtFlags::SYMLINK_FOLLOW)?;
            self.note_name()?;
        }
        Ok(&self.path)
    }

    /// Syncs it, and lets go of the right to write. Until then, Linux would not let a validator run it.
    pub(super) fn finish(&mut self) -> io::Result<()> {
        self.file.sync_data()?;
        self.file = File::open(format!("/proc/self/fd/{}", self.file.as_raw_fd()))?;
        Ok(())
    }

    pub(super) fn replace(mut self, dest: &Path) -> io::Result<()> {
        fs::rename(self.path()?, dest)
    }
}

impl Drop for NewFile {
    fn drop(&mut self) {
        if self.name.is_some() {
            let _ = fs::remove_file(&self.path);
            TO_REMOVE.store(ptr::null_mut(), Ordering::Relaxed);
        }
    }
}
