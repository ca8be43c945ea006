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
    let (key, name) = match settings.key() {
        Ok(key) => (key, path.display()),
        Err(error) => return (None, Finding::failure("key", error, NEW_KEY)),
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

pub fn trust_file(settings: &Settings) -> Option<Finding> {
    let path = settings.worker.trust.as_deref()?;
    let name = path.display();
    Some(match Trust::read(path) {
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
            format!("{name} holds no key, so the worker rejects every task"),
            "add the line from a submitter's .pub file",
        ),
        Ok(_) => Finding::ok("trust", format!("{name} is sound")),
    })
}
