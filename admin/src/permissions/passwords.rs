//! Each user's password: kept in a private file, and given to the broker as a hash.

use std::{
    fs::{self, DirBuilder, File},
    io::{ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::error::{Error, Result};

/// RabbitMQ keeps four bytes of salt, and then the SHA-256 of the salt and the password.
pub fn account(folder: &Path, user: &str) -> Result<Value> {
    let file = folder.join(user);
    let password = kept_password(folder, &file)
        .map_err(|error| error.context(format!("cannot keep a password in {}", file.display())))?;
    let mut hash = Uuid::new_v4().as_bytes()[..4].to_vec();
    hash.extend(Sha256::new().chain_update(&hash).chain_update(password).finalize());
    Ok(json!({
        "name": user, "password_hash": BASE64_STANDARD.encode(hash),
        "hashing_algorithm": "rabbit_password_hashing_sha256", "tags": [],
    }))
}

fn kept_password(folder: &Path, file: &Path) -> Result<String> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    match File::options().write(true).create_new(true).mode(0o600).open(file) {
        Ok(mut new) => writeln!(new, "{}", Uuid::new_v4().simple())?,
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        Err(error) => return Err(error.into()),
    }
    let password = fs::read_to_string(file)?.trim_end_matches(['\r', '\n']).to_owned();
    if password.is_empty() {
        return Err(Error::invalid("it is empty; remove it to get a new one"));
    }
    Ok(password)
}
