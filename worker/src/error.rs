//! Why a worker cannot start, or cannot go on.

use std::path::PathBuf;

/// Why a worker stopped. Trouble with the broker is never a reason: the worker waits that out.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting, or the trust file, cannot be used.
    #[error("{0}")]
    Settings(String),
    /// Another worker has this name or this state directory.
    #[error("{0}")]
    InUse(String),
    /// The journal is damaged, or is not this worker's. It has been left as it is.
    #[error("cannot use the journal {}: {why}", path.display())]
    #[non_exhaustive]
    Journal {
        /// The journal's file.
        path: PathBuf,
        /// What is wrong, and what to do.
        why: String,
    },
    /// The operating system refused something that the worker needs.
    #[error("cannot {doing}: {error}")]
    #[non_exhaustive]
    System {
        /// What the worker was doing.
        doing: String,
        /// The refusal.
        error: std::io::Error,
    },
}

impl Error {
    pub(crate) fn system(doing: impl Into<String>) -> impl FnOnce(std::io::Error) -> Self {
        |error| Self::System { doing: doing.into(), error }
    }

    pub(crate) fn settings(error: impl ToString) -> Self {
        Self::Settings(error.to_string())
    }
}
