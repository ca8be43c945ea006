//! What a fetch prints, for its submitter to ask for as it asks for any output.

use serde::{Deserialize, Serialize};

use crate::wire::Bytes;

/// The version of the format that this hostq writes and reads.
pub const PACKED_VERSION: u32 = 1;

/// One line of JSON. A file comes in blocks, since one in `/proc` or a growing log has no known size.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Packed {
    /// The first line.
    Begin {
        /// The version of the format.
        v: u32,
    },
    /// A folder, which comes before what is in it.
    Folder {
        /// Its path, which begins with the name of what was fetched.
        path: Bytes,
    },
    /// A symbolic link.
    Link {
        /// As for a folder.
        path: Bytes,
        /// What it points to.
        target: Bytes,
    },
    /// A file, whose blocks and digest follow.
    File {
        /// As for a folder.
        path: Bytes,
        /// Its permission bits.
        mode: u32,
    },
    /// This many bytes of the file follow the line.
    Block(u32),
    /// The file's SHA-256 in hex, which ends it.
    Digest(String),
    /// The last line.
    End,
}
