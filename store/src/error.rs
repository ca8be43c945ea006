//! Why a store cannot be used.

pub(crate) type Result<T> = std::result::Result<T, StoreError>;

/// Why a store cannot be opened, read or written. The caller adds which store it is.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// It is in use, or is not a store of this format and namespace.
    #[error("{0}")]
    Refused(String),
    /// The file system failed.
    #[error(transparent)]
    File(#[from] std::io::Error),
    /// SQLite failed.
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    /// A column does not parse.
    #[error("a row is not as hostq wrote it ({0})")]
    Damaged(#[from] serde_json::Error),
}
