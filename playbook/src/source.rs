//! The files that a play reads.

use std::collections::{BTreeMap, HashSet};
use std::io::{ErrorKind, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hostq_shared::{digest, text};

use crate::installed::Installed;
use crate::place::{Place, Source};
use crate::vault::{self, Vault};
use crate::{Mistake, node::Node, template::Ansible};

pub(crate) const LARGEST_INPUT: u64 = 16 << 20;

/// Reads files, and remembers a digest of each so that a resumed play can tell what changed.
#[derive(Default)]
pub(crate) struct Inputs {
    /// The playbook's folder. Inputs are named from here, so a play can resume in another checkout.
    folder: PathBuf,
    digests: Mutex<BTreeMap<String, Input>>,
    /// The warnings to show, and the text of all so far, so that none is shown twice.
    warnings: Mutex<(Vec<Mistake>, HashSet<String>)>,
    /// The latest parse of each YAML file.
    pub parsed: Mutex<BTreeMap<PathBuf, Node>>,
    pub ansible: Ansible,
    pub installed: Installed,
    pub vault: Vault,
    /// The playbooks' and roles' folders so far, any of which may have a `library`.
    plugin_folders: Mutex<Vec<PathBuf>>,
}

#[derive(Clone)]
pub(crate) struct Input {
    pub digest: String,
    pub may_be_secret: bool,
}

impl Inputs {
    pub fn new(folder: PathBuf, installed: Installed, vault: Vault) -> Self {
        Self { folder, installed, vault, ..Self::default() }
    }

    pub fn add_plugin_folder(&self, folder: &Path, is_playbooks: bool) {
        let mut folders = lock(&self.plugin_folders);
        if !folders.iter().any(|known| known == folder) {
            folders.push(folder.into());
            if is_playbooks {
                self.ansible.add_playbook_folder(folder)
            } else {
                self.ansible.add_role_folder(folder)
            }
        }
    }

    pub fn plugin_folders(&self) -> Vec<PathBuf> {
        lock(&self.plugin_folders).clone()
    }

    pub fn bytes(&self, path: &Path) -> Result<Vec<u8>, Mistake> {
        let bytes = read_bounded(path)?;
        self.remember(self.name_of(path), &bytes);
        Ok(bytes)
    }

    pub fn text(&self, path: &Path) -> Result<Arc<Source>, Mistake> {
        self.decoded(path, text::decode, Self::remember)
    }

    /// As [`Inputs::text`], for a file of plays or tasks. Jobs' IDs follow from these files, so
    /// whoever resumes the play must be able to check each one by itself.
    pub fn playbook_text(&self, path: &Path) -> Result<Arc<Source>, Mistake> {
        self.decoded(path, text::decode, Self::remember_public)
    }

    /// As [`Inputs::text`], and keeps no digest.
    pub fn unnamed_text(&self, path: &Path) -> Result<Arc<Source>, Mistake> {
        self.decoded(path, text::decode, |_, _, _| {})
    }

    /// As [`Inputs::text`], with its line ends as they are.
    pub fn exact_text(&self, path: &Path) -> Result<Arc<Source>, Mistake> {
        self.decoded(path, decode_exactly, Self::remember)
    }

    fn decoded(
        &self,
        path: &Path,
        decode: fn(&[u8]) -> Result<String, text::NotText>,
        remember: fn(&Self, String, &[u8]),
    ) -> Result<Arc<Source>, Mistake> {
        let decode = |bytes: &[u8]| {
            decode(bytes)
                .map_err(|cause| Mistake::new(format!("cannot read {}: {cause}", path.display())))
        };
        let text = decode(&read_bounded(path)?)?;
        // The digest of a vault is of its encrypted text, which tells a reader nothing.
        remember(self, self.name_of(path), text.as_bytes());
        let source = Arc::new(Source { path: path.into(), text, is_secret: false });
        let text = source.text.trim_start_matches('\u{feff}');
        if !text.starts_with(vault::HEADER) {
            return Ok(source);
        }
        let plain =
            self.vault.decrypt(text.as_bytes()).map_err(|m| m.at(&Place::line_of(&source, 1)))?;
        Ok(Source { path: path.into(), text: decode(&plain)?, is_secret: true }.into())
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
        let (new, all) = &mut *lock(&self.warnings);
        new.extend(all.insert(warning.to_string()).then_some(warning));
    }

    pub fn take_warnings(&self) -> Vec<Mistake> {
        std::mem::take(&mut lock(&self.warnings).0)
    }
}

/// UTF-8 as it is, and UTF-16 decoded.
pub(crate) fn decode_exactly(bytes: &[u8]) -> Result<String, text::NotText> {
    str::from_utf8(bytes).map(String::from).or_else(|_| text::decode(bytes))
}

/// Whether a file can be run. Its mode alone does not say, since some file systems mark every file so.
pub(crate) fn is_program(path: &Path) -> bool {
    let is_marked =
        path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0);
    is_marked && [&b"#!"[..], b"\x7fELF"].iter().any(|magic| starts_with(path, magic))
}

pub(crate) fn starts_with(path: &Path, magic: &[u8]) -> bool {
    let mut start = vec![0; magic.len()];
    std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == magic
}

/// What a program prints. It shares the terminal, since it may ask for a password.
pub(crate) fn output_of(mut command: Command) -> Result<Vec<u8>, Mistake> {
    let mut output = Vec::new();
    let status = command.stdout(Stdio::piped()).spawn().and_then(|mut child| {
        child
            .stdout
            .take()
            .map(|pipe| pipe.take(LARGEST_INPUT + 1).read_to_end(&mut output))
            .transpose()?;
        child.wait()
    });
    let why = match status {
        _ if output.len() as u64 > LARGEST_INPUT => "it prints more than 16 MiB".into(),
        Ok(status) if status.success() => return Ok(output),
        Ok(status) => status.to_string(),
        Err(cause)
            if cause.kind() == ErrorKind::NotFound
                && Path::new(command.get_program()).is_file() =>
        {
            "its #! line names no program; has it Windows line ends?".into()
        }
        Err(cause) => cause.to_string(),
    };
    Err(Mistake::new(format!("{} has failed: {why}", command.get_program().display())))
}

pub(crate) fn expand_home(path: &str) -> PathBuf {
    match (path.strip_prefix("~/").or(path.strip_prefix("$HOME/")), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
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

/// Looks for `name` in each folder, with and without the conventional subfolder (`files`, `vars`, `tasks`).
pub(crate) fn find(name: &str, subfolder: &str, folders: &[&Path]) -> Result<PathBuf, Mistake> {
    if name.starts_with("~/") {
        return Ok(expand_home(name));
    }
    let candidates = folders.iter().flat_map(|f| [f.join(subfolder).join(name), f.join(name)]);
    candidates.into_iter().find(|path| path.exists()).ok_or_else(|| {
        let first = folders.first().copied().unwrap_or(Path::new(""));
        let expected =
            Some(first.join(subfolder)).filter(|it| it.is_dir()).unwrap_or(first.into()).join(name);
        let siblings = entries(expected.parent().unwrap_or(Path::new(".")));
        let names: Vec<&str> = siblings.iter().filter_map(|p| p.file_name()?.to_str()).collect();
        let wanted = name.rsplit('/').next().unwrap_or(name);
        Mistake::new(format!("there is no file {}", expected.display()))
            .fix(format!("a relative path starts from the folder of the file that names it, or from `{subfolder}/` there"))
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
