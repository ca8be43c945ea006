//! Ansible's vault: its passwords, and decrypting its formats 1.1 and 1.2.

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;

use ctr::cipher::{KeyIvInit, StreamCipher};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::Mistake;
use crate::source::{self, lock};

pub(crate) const HEADER: &str = "$ANSIBLE_VAULT";
const ROUNDS: u32 = 10_000;

#[derive(Default)]
pub(crate) struct Vault {
    passwords: Vec<Vec<u8>>,
    /// By their encrypted text. Deriving a key is slow, and each host may read the same file.
    opened: Mutex<HashMap<Vec<u8>, Vec<u8>>>,
}

/// The password in a file, or the one that it prints if it is a program.
pub(crate) fn password_in(path: &Path) -> Result<Vec<u8>, Mistake> {
    let password = if source::is_program(path) {
        source::output_of(Command::new(Path::new(".").join(path)))?
    } else {
        let bytes = source::read_bounded(path)?;
        hostq_shared::text::decode(&bytes).map_or(bytes, String::into_bytes)
    };
    match password.trim_ascii() {
        [] => Err(Mistake::new(format!("{} gives an empty vault password", path.display()))),
        password => Ok(password.into()),
    }
}

impl Vault {
    pub fn new(passwords: Vec<Vec<u8>>) -> Self {
        Self { passwords, opened: Mutex::default() }
    }

    pub fn decrypt(&self, text: &[u8]) -> Result<Vec<u8>, Mistake> {
        if let Some(plain) = lock(&self.opened).get(text) {
            return Ok(plain.clone());
        }
        let [salt, tag, encrypted] = parts(text).ok_or_else(|| {
            Mistake::new("this vault is damaged, or not of format 1.1 or 1.2 with AES256")
        })?;
        let open = |password: &Vec<u8>| {
            let mut keys = [0; 80];
            pbkdf2::pbkdf2_hmac::<Sha256>(password, &salt, ROUNDS, &mut keys);
            let mac = Hmac::<Sha256>::new_from_slice(&keys[32..64]).ok()?;
            mac.chain_update(&encrypted).verify_slice(&tag).ok()?;
            let mut plain = encrypted.clone();
            let cipher = ctr::Ctr128BE::<aes::Aes256>::new_from_slices(&keys[..32], &keys[64..]);
            cipher.ok()?.apply_keystream(&mut plain);
            plain.truncate(plain.len().checked_sub(usize::from(*plain.last()?))?);
            Some(plain)
        };
        let plain =
            self.passwords.iter().find_map(open).ok_or_else(|| match self.passwords.len() {
                0 => Mistake::new("this vault needs a password")
                    .fix("give it with --vault-password-file FILE or --ask-vault-pass"),
                _ => Mistake::new("no password that was given opens this vault"),
            })?;
        lock(&self.opened).insert(text.into(), plain.clone());
        Ok(plain)
    }
}

/// The salt, the HMAC and the ciphertext.
fn parts(text: &[u8]) -> Option<[Vec<u8>; 3]> {
    let (header, body) = str::from_utf8(text).ok()?.trim_start().split_once(char::is_whitespace)?;
    let [HEADER, "1.1" | "1.2", "AES256", ..] = Vec::from_iter(header.split(';'))[..] else {
        return None;
    };
    let lines = hex::decode(body.split_whitespace().collect::<String>()).ok()?;
    let parts = lines.split(|byte| *byte == b'\n').map(|line| hex::decode(line).ok());
    parts.collect::<Option<Vec<_>>>()?.try_into().ok()
}
