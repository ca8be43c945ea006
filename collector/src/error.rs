//! Why a collector stops.

use std::{io, net::SocketAddr, path::PathBuf};

use hostq_link::BrokerError;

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

impl Error {
    pub(crate) fn store(path: impl Into<PathBuf>, why: impl ToString) -> Self {
        Self::Store { path: path.into(), why: why.to_string() }
    }
}
