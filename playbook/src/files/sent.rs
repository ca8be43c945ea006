//! The submitter's half of a copy's result: the host tells nothing of the new content.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hostq_shared::files::{LARGEST_DIFF, stays_inside};
use md5::Md5;
use serde_json::{Map, Value};
use sha1::{Digest, Sha1};

#[derive(Clone)]
pub(crate) struct Sent {
    /// The file or folder that it came from.
    pub path: Option<PathBuf>,
    /// The content, where that is not just what `path` holds.
    pub bytes: Option<Arc<[u8]>>,
}

impl Sent {
    /// For content in memory, of which the host cannot know the source's mode.
    pub(super) fn mode(&self) -> Option<String> {
        let found = self.path.as_ref().filter(|_| self.bytes.is_some())?.metadata().ok()?;
        Some(format!("{:04o}", found.permissions().mode() & 0o7777))
    }

    /// The content, or in a folder that of the file `name`.
    fn open(&self, name: &str) -> Option<Box<dyn Read + '_>> {
        let path = match (&self.bytes, &self.path) {
            (Some(bytes), _) => return Some(Box::new(&bytes[..])),
            (_, Some(folder)) if folder.is_dir() && folder.to_string_lossy().ends_with('/') => {
                folder.join(name)
            }
            (_, Some(folder)) if folder.is_dir() => {
                folder.join(Path::new(name).strip_prefix(folder.file_name()?).ok()?)
            }
            (_, file) => file.clone()?,
        };
        Some(Box::new(File::open(Some(path).filter(|path| path.is_file())?).ok()?))
    }

    /// SHA-1 and MD5.
    pub fn checksums(&self) -> Option<[String; 2]> {
        let (mut content, mut block) = (self.open("")?, vec![0; 1 << 16]);
        let (mut sha1, mut md5) = (Sha1::new(), Md5::new());
        loop {
            match content.read(&mut block) {
                Ok(0) => return Some([hex::encode(sha1.finalize()), hex::encode(md5.finalize())]),
                Ok(size) => _ = (sha1.update(&block[..size]), md5.update(&block[..size])),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(_) => return None,
            }
        }
    }

    /// Adds the new side to each of the host's `diff`s.
    pub fn complete_diffs(&self, result: &mut Map<String, Value>) {
        let diffs = result.get_mut("diff").and_then(Value::as_array_mut).into_iter().flatten();
        for diff in diffs.filter_map(Value::as_object_mut) {
            // A host names the file, so the name must not lead out of what was sent.
            let name = diff.shift_remove("source").and_then(|name| name.as_str().map(String::from));
            let name = name.filter(|name| stays_inside(name.as_bytes()));
            let Some(content) = name.and_then(|name| self.open(&name)) else { continue };
            let mut new = Vec::new();
            let _ = content.take(LARGEST_DIFF + 1).read_to_end(&mut new);
            let dest = diff.shift_remove("dest").unwrap_or_default();
            diff.extend(match new.len() as u64 {
                _ if new.contains(&0) => vec![("src_binary".into(), 1.into())],
                size if size > LARGEST_DIFF => vec![("src_larger".into(), LARGEST_DIFF.into())],
                _ => vec![
                    ("after_header".into(), dest),
                    ("after".into(), String::from_utf8_lossy(&new).into()),
                ],
            });
        }
    }
}
