//! The encrypted chunks in which a large copy waits on the stream of files.
//!
//! A chunk is `hqf1`, the upload's ID, the chunk's index as 8 big-endian bytes, and then its data
//! under AES-256-GCM. Each upload has a key of its own, so the index can serve as the nonce.

use ring::{
    aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    rand::{SystemRandom, generate},
};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::wire::Bytes;

/// The bytes of data in every chunk but an upload's last.
pub const CHUNK_BYTES: usize = 512 * 1024;

const FORMAT: &[u8; 4] = b"hqf1";
const HEADER_BYTES: usize = FORMAT.len() + 16 + 8;

/// What a host needs to find and read one copy's chunks.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Upload {
    /// Tells its chunks from those of other uploads, which may lie between them.
    pub id: Uuid,
    /// The key of its chunks.
    pub key: Bytes,
    /// No chunk of it has a lower offset in the stream.
    pub first_offset: u64,
    /// No chunk of it has a higher one.
    pub last_offset: u64,
}

impl Upload {
    /// An upload with a random ID and key, and no offsets yet. `None` if the system has no randomness.
    pub fn generate() -> Option<Self> {
        let key: [u8; 32] = generate(&SystemRandom::new()).ok()?.expose();
        Some(Self { id: Uuid::new_v4(), key: Bytes(key.into()), first_offset: 0, last_offset: 0 })
    }

    /// `None` if the key has the wrong length.
    pub fn cipher(&self) -> Option<Cipher> {
        let key = LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &self.key.0).ok()?);
        Some(Cipher { id: self.id, key })
    }
}

/// The index of a chunk of the upload `id`, or `None` for any other message.
pub fn chunk_index(body: &[u8], id: Uuid) -> Option<u64> {
    let index = body.strip_prefix(FORMAT)?.strip_prefix(id.as_bytes())?.first_chunk()?;
    Some(u64::from_be_bytes(*index))
}

/// Makes and opens the chunks of one upload.
pub struct Cipher {
    id: Uuid,
    key: LessSafeKey,
}

impl Cipher {
    /// The message for the chunk of this index. An index must never be used for other data.
    pub fn seal(&self, index: u64, data: &[u8]) -> Vec<u8> {
        let mut body = Vec::with_capacity(HEADER_BYTES + data.len() + AES_256_GCM.tag_len());
        for part in [&FORMAT[..], self.id.as_bytes(), &index.to_be_bytes(), data] {
            body.extend_from_slice(part);
        }
        let (header, data) = body.split_at_mut(HEADER_BYTES);
        let tag = self.key.seal_in_place_separate_tag(nonce(index), Aad::from(header), data);
        body.extend_from_slice(tag.expect("a chunk is far below the cipher's limit").as_ref());
        body
    }

    /// Decrypts `body` in place, and gives where its data is in it. `None` if it is not the chunk of
    /// this index, or has been changed.
    pub fn open(&self, index: u64, body: &mut [u8]) -> Option<std::ops::Range<usize>> {
        let (header, sealed) = body.split_at_mut_checked(HEADER_BYTES)?;
        let data = self.key.open_in_place(nonce(index), Aad::from(header), sealed).ok()?;
        Some(HEADER_BYTES..HEADER_BYTES + data.len())
    }
}

fn nonce(index: u64) -> Nonce {
    let mut nonce = [0; NONCE_LEN];
    nonce[NONCE_LEN - 8..].copy_from_slice(&index.to_be_bytes());
    Nonce::assume_unique_for_key(nonce)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chunk_opens_only_whole_in_its_place_and_with_its_key() {
        let [upload, other] = [(); 2].map(|()| Upload::generate().unwrap());
        let (cipher, wrong) = (upload.cipher().unwrap(), other.cipher().unwrap());
        let sealed = cipher.seal(7, b"hunter2");
        assert_eq!([upload.id, other.id].map(|id| chunk_index(&sealed, id)), [Some(7), None]);
        let mut body = sealed.clone();
        let data = cipher.open(7, &mut body).unwrap();
        assert_eq!(&body[data], b"hunter2");
        assert_eq!(cipher.open(8, &mut sealed.clone()), None);
        assert_eq!(wrong.open(7, &mut sealed.clone()), None);
        for at in 0..sealed.len() {
            let mut changed = sealed.clone();
            changed[at] ^= 1;
            assert_eq!(cipher.open(7, &mut changed), None);
            assert_eq!(cipher.open(7, &mut sealed.clone()[..at]), None);
        }
    }
}
