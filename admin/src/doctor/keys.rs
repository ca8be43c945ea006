//! The signing key, and a worker's trust file.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use hostq_producer::Key;
use hostq_shared::{Signing, trust::Trust};

use super::finding::Finding;
use crate::settings::Settings;

const NEW_KEY: &str = "make one with `hostq keygen PATH`, and set HOSTQ_KEY to PATH";

fn has_any_of(path: &Path, mode: u32) -> bool {
    fs::metadata(path).is_ok_and(|file| file.mode() & mode != 0)
}

pub fn signing_key(settings: &Settings) -> (Option<Key>, Finding) {
    let Some(path) = settings.key_file() else {
        return (None, Finding::skipped("key", "none is set; only what submits needs one"));
    };
    opened(settings.key(), path, NEW_KEY)
}

/// `fix` is for a key that could not be opened.
pub fn opened(key: crate::error::Result<Key>, path: &Path, fix: &str) -> (Option<Key>, Finding) {
    let (key, name) = match key {
        Ok(key) => (key, path.display()),
        Err(error) => return (None, Finding::failure("key", error, fix)),
    };
    let finding = if has_any_of(path, 0o077) {
        Finding::warning(
            "key",
            format!("{name} is open to other users"),
            format!("chmod 600 {name}"),
        )
    } else {
        Finding::ok("key", format!("{name} is {}", key.public().fingerprint()))
    };
    (Some(key), finding)
}

/// `if_empty` says what follows from a file with no key.
pub fn trust_file(path: &Path, if_empty: &str) -> Finding {
    let name = path.display();
    match Trust::read(path) {
        Err(error) => {
            Finding::failure("trust", error, "give it one line for each key, from its .pub file")
        }
        Ok(_) if has_any_of(path, 0o022) => Finding::warning(
            "trust",
            format!("other users can add keys to {name}"),
            format!("chmod go-w {name}"),
        ),
        Ok(trust) if trust == Trust::default() => Finding::warning(
            "trust",
            format!("{name} holds no key, so {if_empty}"),
            "add the line from a submitter's .pub file",
        ),
        Ok(_) => Finding::ok("trust", format!("{name} is sound")),
    }
}
