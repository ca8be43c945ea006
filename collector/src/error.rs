//! Why a collector stops.

use std::{io, net::SocketAddr};

use hostq_link::BrokerError;
use hostq_store::StoreError;

/// Why a collector cannot start or go on. What it had stored stays stored.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The store is not this collector's to use, or cannot be read or written.
    #[error("cannot use the store {store}: {why}")]
    Store {
        /// Its path, or its URL without the password.
        store: String,
        /// The cause.
        why: StoreError,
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
    /// Whether it is that a consumer has missed results for good.
    pub fn is_pruned(&self) -> bool {
        matches!(self, Self::Store { why: StoreError::Pruned(_), .. })
    }
}
