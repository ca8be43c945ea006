//! Keeps a hostq fleet's results in a database. The fold in `hostq-shared` decides what they are.
//!
//! This crate is the inside of hostq, and changes with it: it is not a stable API. The schema is.

mod batch;
mod bookmark;
mod error;
mod rows;
mod sqlite;

pub use batch::Written;
pub use bookmark::{Bookmark, Gap, GapCause};
pub use error::StoreError;
pub use sqlite::{Pages, Store};
