//! Reading the files that facts come from.

use std::{fs, path::Path};

/// Empty if the file cannot be read, since each machine has only some of them.
pub(super) fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap_or_default().trim().into()
}
