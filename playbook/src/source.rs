//! The files that a play reads.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hostq_shared::{digest, text};

use crate::place::{Place, Source};
use crate::{Mistake, node::Node, template::Ansible};

pub(crate) const LARGEST_INPUT: u64 = 16 << 20;

/// Reads files, and remembers a digest of each so that a resumed play can tell what changed.
#[derive(Default)]
pub(crate) struct Inputs {
    /// The playbook's folder. Inputs are named from here, so a play can resume in another checkout.
    folder: PathBuf,
    digests: Mutex<BTreeMap<String, Input>>,
    warnings: Mutex<Vec<Mistake>>,
    /// The latest parse of each YAML file.
    pub parsed: Mutex<BTreeMap<PathBuf, Node>>,
    pub ansible: Ansible,
}

#[derive(Clone)]
pub(crate) struct Input {
    pub digest: String,
    pub may_be_secret: bool,
}

impl Inputs {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, ..Self::default() }
    }

    pub fn bytes(&self, path: &Path) -> Result<Vec<u8>, Mistake> {
        let bytes = read_bounded(path)?;
        self.remember(self.name_of(path), &bytes);
        Ok(bytes)
    }

    pub fn text(&self, path: &Path) -> Result<Arc<Source>, Mistake> {
        self.decoded(path, text::decode)
    }

    /// As [`Inputs::text`], for a file of plays or tasks. Jobs' IDs follow from these files, so
    /// whoever resumes the play must be able to check each one by itself.
    pub fn playbook_text(&self, path: &Path) -> Result<Arc<Source>, Mistake> {
        let source = Self::default().text(path)?;
        self.remember_public(self.name_of(path), source.text.as_bytes());
        Ok(source)
    }

    /// As [`Inputs::text`], with its line ends as they are.
    pub fn exact_text(&self, path: &Path) -> Result<Arc<Source>, Mistake> {
        self.decoded(path, decode_exactly)
    }

    fn decoded(
        &self,
        path: &Path,
        decode: fn(&[u8]) -> Result<String, text::NotText>,
    ) -> Result<Arc<Source>, Mistake> {
        let text = decode(&read_bounded(path)?)
            .map_err(|cause| Mistake::new(format!("cannot read {}: {cause}", path.display())))?;
        self.remember(self.name_of(path), text.as_bytes());
        let source = Arc::new(Source { path: path.into(), text, is_secret: false });
        if source.text.starts_with("$ANSIBLE_VAULT") {
            return Err(vault(&Place::line_of(&source, 1)));
        }
        Ok(source)
    }

    fn name_of(&self, path: &Path) -> String {
        let full = path.canonicalize().unwrap_or_else(|_| path.into());
        let shared = full.components().zip(self.folder.components()).take_while(|(a, b)| a == b);
        let shared = shared.count();
        let mut name: PathBuf = self.folder.components().skip(shared).map(|_| "..").collect();
        name.extend(full.components().skip(shared));
        name.display().to_string()
    }

    /// Keeps a digest of an input that may be secret. If it is read again, the first digest stays.
    pub fn remember(&self, name: String, content: &[u8]) {
        let input = || Input { digest: digest(content), may_be_secret: true };
        lock(&self.digests).entry(name).or_insert_with(input);
    }

    /// As [`Inputs::remember`], for an input that is not secret.
    pub fn remember_public(&self, name: String, content: &[u8]) {
        let input = || Input { digest: digest(content), may_be_secret: false };
        lock(&self.digests).entry(name).or_insert_with(input);
    }

    pub fn digests(&self) -> BTreeMap<String, Input> {
        lock(&self.digests).clone()
    }

    pub fn count(&self) -> usize {
        lock(&self.digests).len()
    }

    pub fn warn(&self, warning: Mistake) {
        let mut warnings = lock(&self.warnings);
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    pub fn take_warnings(&self) -> Vec<Mistake> {
        std::mem::take(&mut lock(&self.warnings))
    }
}

/// UTF-8 as it is, and UTF-16 decoded.
pub(crate) fn decode_exactly(bytes: &[u8]) -> Result<String, text::NotText> {
    str::from_utf8(bytes).map(String::from).or_else(|_| text::decode(bytes))
}

pub(crate) fn vault(at: &Place) -> Mistake {
    at.mistake("vault is not supported")
        .fix("decrypt it first, and pass it in: -e @<(ansible-vault view FILE)")
}

pub(crate) fn read_bounded(path: &Path) -> Result<Vec<u8>, Mistake> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(LARGEST_INPUT + 1).read_to_end(&mut bytes))
        .map_err(|cause| Mistake::new(format!("cannot read {}: {cause}", path.display())))?;
    if bytes.len() as u64 > LARGEST_INPUT {
        return Err(Mistake::new(format!("{} is larger than 16 MiB", path.display())));
    }
    Ok(bytes)
}

/// Looks for `name` beside the file that mentions it, then beside the playbook, each with and
/// without the conventional subfolder (`files`, `vars`, `tasks`).
pub(crate) fn find(name: &str, subfolder: &str, folders: &[&Path]) -> Result<PathBuf, Mistake> {
    if let (Some(rest), Some(home)) = (name.strip_prefix("~/"), std::env::home_dir()) {
        return Ok(home.join(rest));
    }
    let candidates = folders.iter().flat_map(|f| [f.join(subfolder).join(name), f.join(name)]);
    candidates.into_iter().find(|path| path.exists()).ok_or_else(|| {
        let expected = folders.first().unwrap_or(&Path::new("")).join(name);
        let siblings = entries(expected.parent().unwrap_or(Path::new(".")));
        let names: Vec<&str> = siblings.iter().filter_map(|p| p.file_name()?.to_str()).collect();
        let wanted = name.rsplit('/').next().unwrap_or(name);
        Mistake::new(format!("there is no file {}", expected.display()))
            .fix("a relative path starts from the folder of the file that names it")
            .suggest(wanted, names)
    })
}

/// A folder's entries in name order, without hidden files and editors' backups.
pub(crate) fn entries(folder: &Path) -> Vec<PathBuf> {
    entries_named(folder, |name| !name.starts_with('.') && !name.ends_with('~'))
}

pub(crate) fn entries_named(folder: &Path, wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let listing = std::fs::read_dir(Path::new(".").join(folder)).into_iter().flatten().flatten();
    let names = listing.filter_map(|entry| entry.file_name().into_string().ok());
    let mut paths: Vec<PathBuf> =
        names.filter(|name| wanted(name)).map(|name| folder.join(name)).collect();
    paths.sort();
    paths
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
