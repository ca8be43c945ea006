//! What a copy's orders carry, and no reader of the history gets.

use serde::{Deserialize, Serialize};

use super::Upload;
use crate::wire::Bytes;

/// The name under which an order's `secrets` hold the [`Contents`], as JSON text. No variable can
/// have this name.
pub const CONTENTS_SECRET: &str = "=contents";

/// The files of a copy.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Contents {
    /// The version of this format.
    pub v: u32,
    /// The source itself, and then what is in it, with each folder before its own items.
    pub items: Vec<Item>,
    /// The bytes of all the files, one after another.
    pub data: Data,
}

impl Contents {
    /// The version that this hostq writes and reads.
    pub const VERSION: u32 = 1;
}

/// One file, folder or symbolic link.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Item {
    /// Its path under the destination. It is empty for a source that has no name.
    pub path: Bytes,
    /// Its permission bits at the source.
    pub mode: u32,
    /// What it is.
    pub kind: ItemKind,
}

/// What an [`Item`] is.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum ItemKind {
    /// A regular file.
    File {
        /// Its length.
        size: u64,
        /// Its SHA-256, in hex.
        digest: String,
    },
    /// A folder.
    Folder,
    /// A symbolic link to this target.
    Link(Bytes),
}

/// Where the bytes of a copy's files are.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Data {
    /// Here, since they are few.
    Inline(Bytes),
    /// On the stream of files.
    Stream(Upload),
}
