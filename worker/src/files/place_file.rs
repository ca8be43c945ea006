//! Putting one file in its place, whole or not at all, as Ansible's `copy` would.

use std::{
    fs::{self, File, FileTimes, Metadata},
    io::{self, Read},
    ops::Range,
    path::{Path, PathBuf},
    process,
};

use hostq_shared::files::{Hasher, Item, LARGEST_DIFF, mode::UMASK};
use nix::unistd::{AccessFlags, access};
use serde_json::{Value, json};

use super::{
    attributes::{self, Wanted},
    data::damaged,
    new_file::NewFile,
    place::Placer,
    report::{Failure, Report, Result, shown},
    validate::validate,
};
use crate::private_files::private_file;

/// Ansible calls a file binary if it has a NUL byte this early.
const TEXT_PROBE: usize = 8192;

/// A file of the copy.
pub(super) struct Incoming<'a> {
    pub(super) item: &'a Item,
    /// Where its bytes are in the copy's data.
    pub(super) bytes: Range<u64>,
    pub(super) digest: &'a str,
}

impl Incoming<'_> {
    fn size(&self) -> u64 {
        self.bytes.end - self.bytes.start
    }

    /// The file at `path`, if it has this content already.
    fn found_at(&self, path: &Path, found: &Metadata) -> Option<File> {
        let file =
            (found.is_file() && found.len() == self.size()).then(|| File::open(path))?.ok()?;
        (Hasher::of(&file).ok()? == self.digest).then_some(file)
    }
}

impl Placer<'_> {
    /// Gives `None` if a file is there and may not be changed.
    pub(super) fn file(
        &mut self,
        path: &Path,
        new: &Incoming,
        follow: bool,
    ) -> Result<Option<Report>> {
        let target = (follow && path.is_symlink()).then(|| fs::canonicalize(path).ok()).flatten();
        let path = target.as_deref().unwrap_or(path);
        let found = fs::symlink_metadata(path).ok();
        if found.is_some() && !self.to.force {
            return Ok(None);
        }
        let wanted = Wanted::new(self.to, self.to.mode.as_deref(), Some(new.item.mode));
        if let Some((file, found)) =
            found.as_ref().and_then(|it| Some((new.found_at(path, it)?, it)))
        {
            let changes = wanted.compare(found, path)?;
            if changes.are_any() {
                self.note(|| changes.diff(path));
            }
            if !self.is_check {
                changes.make(&file, path)?;
            }
            let report = Report::changed(changes.are_any()).with("dest", shown(path));
            return Ok(Some(report.with("path", shown(path)).with_facts_of(path)));
        }
        self.note(|| old_text(path, new.item));
        let mut report = Report::changed(true).with("dest", shown(path));
        if self.is_check {
            return Ok(Some(report));
        }
        require_writable_folder(path)?;
        let mut file = self.receive(path, new)?;
        let first_mode = if self.to.inherit_mode { new.item.mode & 0o777 } else { 0o666 };
        match found {
            Some(found) if found.is_file() => attributes::take_over(&file.file, path),
            _ => attributes::set_mode(&file.file, first_mode & !UMASK),
        }
        .map_err(Failure::cannot("set the mode of", path))?;
        // Linux lets a user name only a file that is still theirs.
        let hidden = file.path().map_err(Failure::cannot("write", path))?.to_owned();
        wanted.give(&file.file, path)?;
        if let Some(command) = self.to.validate.as_ref().filter(|command| !command.is_empty()) {
            validate(command, &hidden)?;
        }
        if self.to.backup && path.is_file() {
            let backup = back_up(path).map_err(Failure::cannot("make a backup of", path))?;
            report = report.with("backup_file", shown(&backup));
        }
        file.replace(path).map_err(Failure::cannot("replace", path))?;
        Ok(Some(report.with_facts_of(path)))
    }

    /// Writes the content beside `path`, and checks its digest.
    fn receive(&mut self, path: &Path, new: &Incoming) -> Result<NewFile> {
        let cannot_write = || Failure::cannot("write", path);
        let mut file = NewFile::beside(path, new.size()).map_err(cannot_write())?;
        let (mut rest, mut hasher) = (new.bytes.clone(), Hasher::default());
        while !rest.is_empty() {
            let bytes = self.data.read(rest.clone())?;
            hasher.update(bytes);
            file.write(bytes).map_err(cannot_write())?;
            rest.start += bytes.len() as u64;
        }
        if hasher.finish() != new.digest {
            return Err(damaged("its digest is wrong"));
        }
        file.finish().map_err(cannot_write())?;
        Ok(file)
    }
}

/// The words are Ansible's, since playbooks test for them.
fn require_writable_folder(path: &Path) -> Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    let name = folder.display();
    Err(Failure::new(match fs::metadata(folder) {
        Ok(_) if access(folder, AccessFlags::W_OK).is_ok() => return Ok(()),
        Ok(_) => format!("Destination {name} not writable"),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            format!("Destination directory {name} is not accessible")
        }
        Err(_) => format!("Destination directory {name} does not exist"),
    }))
}

/// The host's half of a diff, in Ansible's fields. `source` tells the submitter which file is the other.
fn old_text(path: &Path, item: &Item) -> Value {
    let mut diff = json!({"dest": shown(path), "source": String::from_utf8_lossy(&item.path.0)});
    let mut old = Vec::new();
    let file = path.is_file().then(|| File::open(path).ok()).flatten();
    if file.is_none_or(|file| file.take(LARGEST_DIFF + 1).read_to_end(&mut old).is_err()) {
        diff["before"] = "".into();
    } else if old[..old.len().min(TEXT_PROBE)].contains(&0) {
        diff["dst_binary"] = 1.into();
    } else if old.len() as u64 > LARGEST_DIFF {
        diff["dst_larger"] = LARGEST_DIFF.into();
    } else {
        diff["before_header"] = shown(path).into();
        diff["before"] = String::from_utf8_lossy(&old).into();
    }
    diff
}

fn back_up(path: &Path) -> io::Result<PathBuf> {
    let mut name = path.as_os_str().to_owned();
    name.push(format!(".{}.{}~", process::id(), jiff::Zoned::now().strftime("%F@%T")));
    let (mut old, mut backup) = (File::open(path)?, private_file().create_new(true).open(&name)?);
    let found = old.metadata()?;
    let times = FileTimes::new().set_accessed(found.accessed()?).set_modified(found.modified()?);
    io::copy(&mut old, &mut backup)
        .and_then(|_| backup.set_times(times))
        .and_then(|()| attributes::take_over(&backup, path))
        .inspect_err(|_| _ = fs::remove_file(&name))?;
    Ok(name.into())
}
