//! Why a collector stops.

use std::{io, net::SocketAddr, path::PathBuf};

use crate::BrokerError;

/// Why a collector cannot start or go on. What it had stored stays stored.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The store is not this collector's to use, or cannot be read or written.
    #[error("cannot use the store {}: {why}", path.display())]
    #[non_exhaustive]
    Store {
        /// The file.
        path: PathBuf,
        /// The cause.
        why: String,
    },
    /// The broker is unreachable or refuses. A collector that follows waits instead.
    #[error(transparent)]
    Broker(#[from] BrokerError),
    /// A JSON line could not be written. The next collector with lines writes it.
    #[error("cannot write the results: {0}")]
    Output(io::Error),
    /// The address for metrics cannot be listened on.
    #[error("cannot serve metrics on {0}: {1}")]
    Metrics(SocketAddr, io::Error),
}

/// A failure on the store's thread, before the path is put to it.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    File(#[from] io::Error),
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error("a row is not as hostq wrote it ({0})")]
    Damaged(#[from] serde_json::Error),
    #[error(transparent)]
    Output(io::Error),
}

impl Fault {
    pub(crate) fn at(self, path: impl Into<PathBuf>) -> Error {
        match self {
            Self::Output(error) => Error::Output(error),
            other => Error::Store { path: path.into(), why: other.to_string() },
        }
    }
}
