//! Ed25519 keys in OpenSSH's formats, and the signatures that they make.

use std::{
    fmt,
    fs::{self, OpenOptions},
    io::{self, Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    str::FromStr,
    sync::Arc,
};

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use ssh_key::{
    Algorithm, HashAlg, LineEnding, PrivateKey, getrandom::SysRng, public::Ed25519PublicKey,
    rand_core::UnwrapErr,
};

use crate::{limits, text};

/// Signed ahead of every body, so that a key shared with SSH signs nothing that SSH would accept.
const CONTEXT: &[u8] = b"hostq-v1\0";
const LARGEST_KEY_FILE: u64 = 64 * 1024;

/// A submitter's private key. Workers run only what a key in their trust file has signed.
#[derive(Clone)]
pub struct Key {
    signing: Arc<SigningKey>,
    public_line: Arc<str>,
    comment: Option<Arc<str>>,
}

/// A key file that cannot be read or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum KeyError {
    /// The key is encrypted, and no passphrase was given.
    #[error("the key {} needs its passphrase", .0.display())]
    NeedsPassphrase(PathBuf),
    /// The passphrase does not open the key.
    #[error("that is not the passphrase of {}", .0.display())]
    WrongPassphrase(PathBuf),
    /// The file is missing, in the way, or not an OpenSSH Ed25519 private key.
    #[error("cannot use the key file {}: {}", .0.display(), .1)]
    File(PathBuf, String),
}

impl Key {
    /// Reads an unencrypted OpenSSH Ed25519 private key.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, KeyError> {
        let path = path.as_ref();
        Self::from_ssh(&read_ssh(path)?, path)
    }

    /// Reads an OpenSSH Ed25519 private key that a passphrase protects.
    pub fn read_with_passphrase(
        path: impl AsRef<Path>,
        passphrase: &str,
    ) -> Result<Self, KeyError> {
        let path = path.as_ref();
        let mut key = read_ssh(path)?;
        if key.is_encrypted() {
            key = key.decrypt(passphrase).map_err(|_| KeyError::WrongPassphrase(path.into()))?;
        }
        Self::from_ssh(&key, path)
    }

    /// Makes a key and writes it to `path`, private to its owner, with its public half in
    /// `path.pub`. Neither file may exist.
    pub fn create(path: impl AsRef<Path>, comment: &str) -> Result<Self, KeyError> {
        let path = path.as_ref();
        let public_path = path.with_added_extension("pub");
        if let Some(taken) = [path, &public_path].into_iter().find(|path| path.exists()) {
            return Err(unusable(taken, "it exists, and hostq never overwrites a key"));
        }
        let encode = || -> ssh_key::Result<_> {
            let mut key = PrivateKey::random(&mut UnwrapErr(SysRng), Algorithm::Ed25519)?;
            key.set_comment(comment.replace(char::is_control, " "));
            Ok((key.to_openssh(LineEnding::LF)?, key.public_key().to_openssh()? + "\n", key))
        };
        let (private, public, key) = encode().map_err(|error| unusable(path, error))?;
        write_new(path, &private, 0o600).map_err(|error| unusable(path, error))?;
        write_new(&public_path, &public, 0o644).map_err(|error| unusable(&public_path, error))?;
        Self::from_ssh(&key, path)
    }

    /// The line that makes a worker trust this key: `ssh-ed25519 AAAA…`.
    pub fn trust_line(&self) -> &str {
        &self.public_line
    }

    fn from_ssh(key: &PrivateKey, path: &Path) -> Result<Self, KeyError> {
        if key.algorithm() != Algorithm::Ed25519 {
            let found = key.algorithm();
            return Err(unusable(path, format!("it is {found}, and hostq needs Ed25519")));
        }
        let pair =
            key.key_data().ed25519().ok_or_else(|| KeyError::NeedsPassphrase(path.into()))?;
        let comment = text::shortened(key.comment().as_str_lossy(), limits::LABEL);
        let comment = (!comment.is_empty()).then(|| comment.into());
        Ok(Self { comment, ..Self::from_seed(&pair.private.to_bytes()) })
    }
}

/// What hostq's own crates do with a [`Key`]. The public crates do not export this trait.
pub trait Signing {
    /// The key with this Ed25519 seed.
    fn from_seed(seed: &[u8; 32]) -> Self;
    /// Its public half.
    fn public(&self) -> PublicKey;
    /// The comment in its file, which says whose key it is.
    fn comment(&self) -> Option<&str>;
    /// Signs a message's body.
    fn seal(&self, body: &[u8]) -> Seal;
    /// A secret that only its holder can work out, and that differs for each `purpose`.
    fn derive_secret(&self, purpose: &str) -> [u8; 32];
}

impl Signing for Key {
    fn from_seed(seed: &[u8; 32]) -> Self {
        let signing = SigningKey::from_bytes(seed);
        let public_line = PublicKey(signing.verifying_key().to_bytes()).to_string().into();
        Self { signing: Arc::new(signing), public_line, comment: None }
    }

    fn derive_secret(&self, purpose: &str) -> [u8; 32] {
        let hash =
            Sha256::new().chain_update("hostq secret\0").chain_update(self.signing.as_bytes());
        hash.chain_update(digest(purpose.as_bytes())).finalize().into()
    }

    fn comment(&self) -> Option<&str> {
        self.comment.as_deref()
    }

    fn public(&self) -> PublicKey {
        PublicKey(self.signing.verifying_key().to_bytes())
    }

    fn seal(&self, body: &[u8]) -> Seal {
        let signature = self.signing.sign(&[CONTEXT, body].concat());
        Seal { key: self.trust_line().into(), signature: BASE64.encode(signature.to_bytes()) }
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Key({})", self.public().fingerprint())
    }
}

fn unusable(path: &Path, why: impl ToString) -> KeyError {
    KeyError::File(path.into(), why.to_string())
}

fn read_ssh(path: &Path) -> Result<PrivateKey, KeyError> {
    let mut bytes = Vec::new();
    fs::File::open(path)
        .and_then(|file| file.take(LARGEST_KEY_FILE + 1).read_to_end(&mut bytes))
        .map_err(|error| unusable(path, error))?;
    let not_a_key = |why| unusable(path, format!("it is not an OpenSSH private key: {why}"));
    if bytes.len() as u64 > LARGEST_KEY_FILE {
        return Err(not_a_key(format!("it is past the limit of {} KiB", LARGEST_KEY_FILE >> 10)));
    }
    let text = crate::text::decode(&bytes).map_err(|error| not_a_key(error.to_string()))?;
    if text.starts_with("ssh-") {
        return Err(unusable(path, "it is a public key; name the file without .pub"));
    }
    PrivateKey::from_openssh(text.trim())
        .map_err(|_| unusable(path, "it is not an OpenSSH private key; `hostq keygen` makes one"))
}

fn write_new(path: &Path, text: &str, mode: u32) -> io::Result<()> {
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(path)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()
}

/// The public half of a key, written `ssh-ed25519 AAAA…`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct PublicKey([u8; 32]);

impl PublicKey {
    /// `SHA256:…`, as `ssh-keygen -l` prints it.
    pub fn fingerprint(&self) -> String {
        self.to_ssh().fingerprint(HashAlg::Sha256).to_string()
    }

    fn to_ssh(self) -> ssh_key::PublicKey {
        Ed25519PublicKey(self.0).into()
    }
}

impl FromStr for PublicKey {
    type Err = String;

    fn from_str(line: &str) -> Result<Self, String> {
        let key = ssh_key::PublicKey::from_openssh(line)
            .map_err(|error| format!("not an OpenSSH public key ({error})"))?;
        let bytes = key.key_data().ed25519().map(|key| key.0);
        bytes
            .map(Self)
            .ok_or_else(|| format!("the key is {}; hostq needs Ed25519", key.algorithm()))
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.to_ssh().to_openssh().map_err(|_| fmt::Error)?.trim_end())
    }
}

impl TryFrom<String> for PublicKey {
    type Error = String;

    fn try_from(line: String) -> Result<Self, String> {
        line.parse()
    }
}

impl From<PublicKey> for String {
    fn from(key: PublicKey) -> Self {
        key.to_string()
    }
}

/// A signature as it travels beside a body: a claim, until [`Seal::verify`] has checked it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Seal {
    /// The signer's public key, `ssh-ed25519 AAAA…`.
    pub key: String,
    /// The Ed25519 signature, in base64.
    pub signature: String,
}

impl Seal {
    /// The key that signed exactly `body`, if the signature is good.
    pub fn verify(&self, body: &[u8]) -> Option<PublicKey> {
        let key: PublicKey = self.key.parse().ok()?;
        let signature = Signature::from_slice(&BASE64.decode(&self.signature).ok()?).ok()?;
        let verifier = VerifyingKey::from_bytes(&key.0).ok()?;
        verifier.verify_strict(&[CONTEXT, body].concat(), &signature).ok().map(|()| key)
    }
}

/// SHA-256, in hex.
pub fn digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_signature_covers_the_exact_body_and_names_its_key() {
        let (key, other) = (Key::from_seed(&[1; 32]), Key::from_seed(&[2; 32]));
        let seal = key.seal(b"body");
        assert_eq!(seal.verify(b"body"), Some(key.public()));
        assert_eq!(seal.verify(b"body "), None);
        assert_eq!(Seal { key: other.trust_line().into(), ..seal }.verify(b"body"), None);
    }

    #[test]
    fn a_new_key_is_private_and_never_overwritten() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("ops.key");
        let key = Key::create(&path, "ops").unwrap();
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
        assert!(Key::create(&path, "ops").unwrap_err().to_string().contains("never overwrites"));
        assert_eq!(Key::read(&path).unwrap().public(), key.public());
        let public = folder.path().join("ops.key.pub");
        assert_eq!(fs::read_to_string(&public).unwrap(), format!("{} ops\n", key.trust_line()));
        assert!(Key::read(&public).unwrap_err().to_string().contains("it is a public key"));
    }
}
