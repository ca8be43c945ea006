//! Encrypting what waits in the store, so that a reader of the store learns no secret, and a writer
//! can make the server sign nothing.

use base64::{Engine, prelude::BASE64_STANDARD};
use chacha20poly1305::{
    KeyInit, XChaCha20Poly1305,
    aead::{Aead, Payload},
};
use hostq_producer::Key;
use hostq_shared::Signing;
use serde::{Serialize, de::DeserializeOwned};

use super::{Result, Setback};

/// Begins every sealed text, as the version of its format.
const VERSION: &str = "1:";
const NONCE_BYTES: usize = 24;

pub(super) struct Cipher(XChaCha20Poly1305);

impl Cipher {
    pub(super) fn of(key: &Key) -> Self {
        Self(XChaCha20Poly1305::new(&key.derive_secret("store").into()))
    }

    /// `row` names where it is kept, so that it opens nowhere else.
    pub(super) fn seal(&self, row: &str, value: &impl Serialize) -> Result<String> {
        let failed = |why: &dyn std::fmt::Display| Setback::Other(format!("cannot encrypt: {why}"));
        let mut nonce = [0; NONCE_BYTES];
        getrandom::fill(&mut nonce).map_err(|why| failed(&why))?;
        let plain = serde_json::to_vec(value).map_err(|why| failed(&why))?;
        let sealed = self.0.encrypt(&nonce.into(), Payload { msg: &plain, aad: row.as_bytes() });
        let sealed = [&nonce[..], &sealed.map_err(|why| failed(&why))?].concat();
        Ok(format!("{VERSION}{}", BASE64_STANDARD.encode(sealed)))
    }

    pub(super) fn open<T: DeserializeOwned>(&self, row: &str, sealed: &str) -> Option<T> {
        let bytes = BASE64_STANDARD.decode(sealed.strip_prefix(VERSION)?).ok()?;
        let (nonce, msg) = bytes.split_first_chunk::<NONCE_BYTES>()?;
        let plain = self.0.decrypt(nonce.into(), Payload { msg, aad: row.as_bytes() }).ok()?;
        serde_json::from_slice(&plain).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sealed_value_opens_only_in_its_row_and_with_its_key() {
        let [own, other] = [1, 2].map(|seed| Cipher::of(&Key::from_seed(&[seed; 32])));
        let sealed = own.seal("job a", &"hunter2").unwrap();
        assert_eq!(own.open::<String>("job a", &sealed).unwrap(), "hunter2");
        assert_eq!(own.open::<String>("job b", &sealed), None);
        assert_eq!(other.open::<String>("job a", &sealed), None);
        assert_eq!(own.open::<String>("job a", &sealed[..sealed.len() - 4]), None);
    }
}
