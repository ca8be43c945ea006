//! Why the server cannot start or go on.

/// Why the server, or a command about its tokens, has failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A setting or an argument cannot be used.
    #[error("{0}")]
    Invalid(String),
    /// The store cannot be used.
    #[error(transparent)]
    Collector(#[from] hostq_collector::Error),
}

impl Error {
    pub(crate) fn invalid(why: impl ToString) -> Self {
        Self::Invalid(why.to_string())
    }
}
