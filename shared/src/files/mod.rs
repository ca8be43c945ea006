//! The formats in which files travel, and the rules that both ends apply to them.

mod chunks;
mod contents;
mod exclude;
pub mod mode;
mod packed;

use std::io;

use sha2::{Digest, Sha256};

pub use chunks::{CHUNK_BYTES, Cipher, Upload, chunk_index};
pub use contents::{CONTENTS_SECRET, Contents, Data, Item, ItemKind};
pub use exclude::Excludes;
pub use packed::{PACKED_VERSION, Packed};

/// The most bytes that either side of a diff may have, as in Ansible.
pub const LARGEST_DIFF: u64 = 104_448;

/// Makes a file's digest, which is its SHA-256 in hex, a piece at a time.
#[derive(Default)]
pub struct Hasher(Sha256);

impl Hasher {
    /// Adds the next bytes.
    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    /// The digest.
    pub fn finish(self) -> String {
        hex::encode(self.0.finalize())
    }

    /// The digest of all that `reader` gives.
    pub fn of(mut reader: impl io::Read) -> io::Result<String> {
        let (mut hasher, mut buffer) = (Self::default(), vec![0; 64 * 1024]);
        loop {
            match reader.read(&mut buffer) {
                Ok(0) => return Ok(hasher.finish()),
                Ok(read) => hasher.update(&buffer[..read]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }
}

/// Whether `path` can only name something under the folder that it is joined to. The empty path is
/// that folder itself.
pub fn stays_inside(path: &[u8]) -> bool {
    let is_name = |part: &[u8]| !matches!(part, b"" | b"." | b"..") && !part.contains(&0);
    path.is_empty() || path.split(|byte| *byte == b'/').all(is_name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_names_stay_inside() {
        for inside in ["", "a", "a/b c/..d", "..."] {
            assert!(stays_inside(inside.as_bytes()), "{inside}");
        }
        for outside in ["/a", "..", "a/../..", "a//b", "a/", ".", "a\0b"] {
            assert!(!stays_inside(outside.as_bytes()), "{outside}");
        }
    }
}
