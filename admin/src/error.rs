//! Everything that this crate can fail with.

use std::{fmt::Display, io};

use hostq_producer::{BrokerError, KeyError, SettingsError};

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A setting, a file or a name cannot be used. The text says which, and why.
    #[error("{0}")]
    Invalid(String),
    /// The broker, its settings or the key failed.
    #[error(transparent)]
    Client(#[from] hostq_producer::Error),
    /// The worker for `localhost` failed.
    #[error(transparent)]
    Worker(#[from] hostq_worker::Error),
    /// A file or a pipe failed.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    pub(crate) fn invalid(why: impl ToString) -> Self {
        Self::Invalid(why.to_string())
    }

    /// Says what was being tried, ahead of the cause.
    pub(crate) fn context(self, what: impl Display) -> Self {
        Self::Invalid(format!("{what}: {self}"))
    }
}

impl From<BrokerError> for Error {
    fn from(error: BrokerError) -> Self {
        Self::Client(error.into())
    }
}

impl From<KeyError> for Error {
    fn from(error: KeyError) -> Self {
        Self::Client(error.into())
    }
}

impl From<SettingsError> for Error {
    fn from(error: SettingsError) -> Self {
        Self::Client(error.into())
    }
}
