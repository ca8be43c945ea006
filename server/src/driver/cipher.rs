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
    use hostq_shared::held::KeptJob;
    use hostq_store::{Location, Looked, ServerStore};

    use super::{super::schedules, *};

    #[test]
    fn the_schedule_and_the_waiting_jobs_of_a_store_of_format_4_open() {
        let folder = tempfile::TempDir::new().unwrap();
        let path = folder.path().join("server.db");
        std::fs::write(&path, include_bytes!("../../../store/fixtures/format-4.db")).unwrap();
        let location = Location::parse(&path).unwrap();
        ServerStore::prepare(&location, &Default::default(), || {}).unwrap();
        let mut store = ServerStore::new(location, Default::default());
        // The key of the server that wrote the fixture, which was made for nothing else.
        let seed = BASE64_STANDARD.decode("zYxjREErMWqr9Z+SkDLoiRiKgmKj86evaazFLz1YLpo=").unwrap();
        let cipher = Cipher::of(&Key::from_seed(&seed.try_into().unwrap()));

        let kept = store.schedule("backup").unwrap().unwrap();
        let opened: schedules::Sealed =
            cipher.open(&schedules::row_name("backup"), &kept.sealed).unwrap();
        assert_eq!((&*opened.spec.cron, opened.signer), ("30 2 * * *", kept.signer));
        assert_eq!(store.schedules("", 10, 10).unwrap()[0].runs.len(), 1);

        let (due, _) = store.to_look_at(Looked::default(), jiff::Timestamp::MAX).unwrap();
        let edges = store.edges_of(*due.first().unwrap(), 10).unwrap();
        let open = |it: &hostq_store::Driven| {
            cipher.open::<KeptJob>(&format!("job {}", it.job), &it.sealed).unwrap().open().unwrap()
        };
        let jobs = store.driven(&[*due.first().unwrap(), edges[0].job]).unwrap();
        let jobs: Vec<_> = jobs.iter().map(open).collect();
        assert_eq!(jobs[0].waits.unique.as_deref(), Some("later"));
        assert_eq!(Vec::from_iter(jobs[1].waits.parents()).len(), 1);
    }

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
