//! The trust file, read again whenever it has changed.

use std::{
    fs,
    io::{ErrorKind, Read},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
    thread,
    time::Duration,
};

use hostq_shared::{PublicKey, trust::Trust};

use crate::Error;

/// A file that is rewritten in place is empty for a moment, which must not reject anyone's task.
const REWRITE_PAUSE: Duration = Duration::from_millis(20);

type Stamp = Option<(u64, u64, i64, i64)>;

pub(crate) struct TrustFile {
    path: Option<PathBuf>,
    known: Mutex<(Stamp, Arc<Trust>)>,
}

fn stamp(path: &Path) -> Stamp {
    fs::metadata(path).ok().map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
}

impl TrustFile {
    pub(crate) fn open(path: PathBuf) -> Result<Self, Error> {
        // A service that embeds the worker may change its folder.
        let path = std::path::absolute(&path).unwrap_or(path);
        let known = (stamp(&path), Arc::new(Trust::read(&path).map_err(Error::settings)?));
        Ok(Self { path: Some(path), known: Mutex::new(known) })
    }

    pub(crate) fn only(key: PublicKey) -> Self {
        Self { path: None, known: Mutex::new((None, Arc::new(Trust::only(key)))) }
    }

    /// Removing the file revokes every key. A file that cannot be read is an error, and revokes none.
    pub(crate) fn current(&self) -> Result<Arc<Trust>, String> {
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(path) = self.path.as_deref().filter(|path| stamp(path) != known.0) {
            thread::sleep(REWRITE_PAUSE);
            match fs::File::open(path).and_then(|mut file| file.read(&mut [0])) {
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    return Err(format!(
                        "it cannot read its trust file {}: {error}",
                        path.display()
                    ));
                }
                _ => {}
            }
            let (seen, (trust, fault)) = (stamp(path), Trust::read_good_lines(path));
            match fault {
                Some(fault) => tracing::error!("{fault}; trusting only the lines that are good"),
                None => tracing::info!("read the trust file {} again", path.display()),
            }
            *known = (seen, Arc::new(trust));
        }
        Ok(known.1.clone())
    }
}
