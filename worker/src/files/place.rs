//! Putting a copy in its place: finding the paths, and the folders and links of a tree.

use std::{
    collections::HashSet,
    ffi::OsStr,
    fs::{self, DirBuilder, File, Permissions},
    os::unix::{
        ffi::OsStrExt,
        fs::{DirBuilderExt, PermissionsExt, symlink},
    },
    path::{Path, PathBuf},
};

use hostq_shared::{
    files::{Contents, Excludes, Item, ItemKind, stays_inside},
    wire::Placement,
};
use serde_json::{Value, json};

use super::{
    attributes::Wanted,
    data::{DataReader, damaged},
    expand::expand,
    new_file::name_beside,
    place_file::Incoming,
    report::{Failure, Report, Result, shown},
};

/// With the rest of the result, the diffs must stay within a module's limit.
const DIFF_BYTES: usize = 900 * 1024;

/// One copy under way.
pub(super) struct Placer<'a> {
    pub(super) to: &'a Placement,
    pub(super) data: DataReader,
    /// Whether to change nothing.
    pub(super) is_check: bool,
    /// How many files, folders and links have changed, or would.
    changes: u64,
    diffs: Vec<Value>,
    diff_room: usize,
}

fn path_of(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}

fn size_of(item: &Item) -> u64 {
    if let ItemKind::File { size, .. } = item.kind { size } else { 0 }
}

pub(super) fn copy(
    contents: &str,
    exclude: &[String],
    to: &Placement,
    relay: String,
) -> Result<Report> {
    // serde's message could quote the content.
    let contents = serde_json::from_str(contents).ok();
    let Some(Contents { v: Contents::VERSION, items, data }) = contents else {
        return Err(damaged("its list of files cannot be read"));
    };
    let total = items.iter().map(size_of).try_fold(0_u64, u64::checked_add);
    let total = total.filter(|_| items.iter().all(|item| stays_inside(&item.path.0)));
    let total = total.ok_or_else(|| damaged("its list of files is unsound"))?;
    let mut placer = Placer {
        to,
        data: DataReader::new(data, total, relay)?,
        is_check: to.check && !to.temporary,
        changes: 0,
        diffs: Vec::new(),
        diff_room: DIFF_BYTES,
    };
    let temporary = to.temporary.then(|| {
        let private = Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("hostq-copy-").permissions(private).tempdir();
        folder.map_err(|error| Failure::new(format!("cannot make a temporary folder: {error}")))
    });
    let temporary = temporary.transpose()?;
    let dest = match &temporary {
        Some(folder) if items.len() == 1 && items[0].path.0.is_empty() => {
            shown(&folder.path().join("source"))
        }
        Some(folder) => shown(folder.path()),
        None => expand(&to.dest),
    };
    let mut report = match items.as_slice() {
        [item @ Item { kind: ItemKind::File { size, digest }, .. }] => {
            placer.single(&dest, &Incoming { item, bytes: 0..*size, digest })?
        }
        [Item { kind: ItemKind::Folder, .. }, ..] => {
            placer.tree(&dest, &items, &Excludes::new(exclude).map_err(Failure::new)?)?
        }
        _ => return Err(damaged("it is neither a file nor a folder")),
    };
    if let Some(folder) = temporary {
        report = report.with("folder", shown(&folder.keep()));
    }
    Ok(if placer.diffs.is_empty() { report } else { report.with("diff", placer.diffs) })
}

impl Placer<'_> {
    /// Counts a change. Once the result has no room for more, diffs are left out.
    pub(super) fn note(&mut self, diff: impl FnOnce() -> Value) {
        self.changes += 1;
        if self.to.diff && self.diff_room > 0 {
            let diff = diff();
            self.diff_room = self.diff_room.saturating_sub(diff.to_string().len());
            self.diffs.push(if self.diff_room > 0 { diff } else { json!({"incomplete": true}) });
        }
    }

    fn single(&mut self, dest: &str, file: &Incoming) -> Result<Report> {
        let name = path_of(&file.item.path.0);
        let under = |folder: &Path| match name.as_os_str().is_empty() {
            true => Err(Failure::new("can not use content with a dir as dest")),
            false => Ok(folder.join(name)),
        };
        let mut path = if dest.contains('/') { dest.into() } else { Path::new(".").join(dest) };
        if dest.ends_with('/') {
            path = under(&path)?;
            self.make_folders(Path::new(dest))?;
        }
        if path.is_dir() {
            path = under(&path)?;
        }
        let report = self.file(&path, file, self.to.follow)?;
        Ok(report.unwrap_or_else(|| Report::changed(false).with("dest", dest)))
    }

    fn tree(&mut self, dest: &str, items: &[Item], excludes: &Excludes) -> Result<Report> {
        let (root, inner) = (Path::new(dest).join(""), &items[1..]);
        // Ansible follows links at the destination only in a tree that has no folders in it.
        let is_flat = inner.iter().all(|item| !matches!(item.kind, ItemKind::Folder));
        let (mut offset, mut last_file, mut existed) = (0, None, Vec::new());
        let is_new = !root.exists();
        self.make_folders(&root)?;
        for (index, item) in items.iter().enumerate() {
            let path = root.join(path_of(&item.path.0));
            match &item.kind {
                ItemKind::Folder => {
                    let is_there = self.folder(&path, item, index == 0)?;
                    existed.push(is_there && !(is_new && item.path.0.is_empty()));
                }
                ItemKind::Link(target) => self.link(&path, path_of(&target.0))?,
                ItemKind::File { size, digest } => {
                    self.clear_folder_from(&path)?;
                    let file = Incoming { item, bytes: offset..offset + size, digest };
                    last_file = self.file(&path, &file, self.to.follow && is_flat)?;
                    offset += size;
                }
            }
        }
        let paths: HashSet<&Path> = items.iter().map(|item| path_of(&item.path.0)).collect();
        let folders =
            items.iter().enumerate().filter(|(_, it)| matches!(it.kind, ItemKind::Folder));
        // The deepest first, and after their files, since a folder's mode may forbid writing.
        for ((index, item), existed) in Vec::from_iter(folders).into_iter().zip(existed).rev() {
            let (relative, mode) = (path_of(&item.path.0), self.to.directory_mode.as_deref());
            if existed && self.to.delete {
                self.delete_others(&root, relative, &paths, excludes)?;
            }
            // Ansible leaves the top folder as it is, if that exists.
            if index > 0 || !existed || mode == Some(Placement::PRESERVE) {
                self.adjust_folder(&root.join(relative), Some(item.mode), existed)?;
            }
        }
        let report = last_file.filter(|_| inner.len() == 1);
        let report = report.unwrap_or_else(|| Report::default().with("dest", shown(&root)));
        Ok(report.with("changed", self.changes > 0).with("changes", self.changes))
    }

    /// Makes whichever of `path` and its parents are missing.
    fn make_folders(&mut self, path: &Path) -> Result<()> {
        let is_missing = |folder: &&Path| !folder.as_os_str().is_empty() && !folder.exists();
        let missing: Vec<&Path> = path.ancestors().take_while(is_missing).collect();
        for folder in missing.iter().rev() {
            self.make_folder(folder, 0o777)?;
        }
        missing.iter().try_for_each(|folder| self.adjust_folder(folder, None, false))
    }

    fn make_folder(&mut self, path: &Path, mode: u32) -> Result<()> {
        self.note(|| change_of_state(path, "absent", "directory"));
        if self.is_check {
            return Ok(());
        }
        match DirBuilder::new().mode(mode).create(path) {
            // Another task has made it meanwhile.
            Err(_) if path.is_dir() => Ok(()),
            made => made.map_err(Failure::cannot("make the folder", path)),
        }
    }

    /// Says whether the folder was there already.
    fn folder(&mut self, path: &Path, item: &Item, is_top: bool) -> Result<bool> {
        // Deleting through a link could reach far outside the destination.
        let is_in_the_way = self.to.delete && !is_top && path.is_symlink();
        if item.path.0.is_empty() || (path.is_dir() && !is_in_the_way) {
            return Ok(true);
        } else if self.to.delete && fs::symlink_metadata(path).is_ok() {
            self.remove(path)?;
        }
        // Its owner must be able to fill it.
        let mode = if self.to.inherit_mode { (item.mode & 0o777) | 0o700 } else { 0o777 };
        self.make_folder(path, mode).map(|()| false)
    }

    fn adjust_folder(
        &mut self,
        path: &Path,
        source_mode: Option<u32>,
        existed: bool,
    ) -> Result<()> {
        if self.is_check && !existed {
            return Ok(());
        }
        let wanted = Wanted::new(self.to, self.to.directory_mode.as_deref(), source_mode);
        let found = fs::metadata(path).map_err(Failure::cannot("look at", path))?;
        let changes = wanted.compare(&found, path)?;
        if changes.are_any() && existed {
            self.note(|| changes.diff(path));
        }
        if changes.are_any() && !self.is_check {
            // With the slash, nothing but a folder opens.
            let folder = File::open(path.join("")).map_err(Failure::cannot("open", path))?;
            changes.make(&folder, path)?;
        }
        Ok(())
    }

    fn link(&mut self, path: &Path, target: &Path) -> Result<()> {
        let is_right = fs::read_link(path).is_ok_and(|now| now.as_os_str() == target.as_os_str());
        if !is_right {
            self.clear_folder_from(path)?;
            self.note(|| change_of_state(path, "absent", "link"));
            if self.is_check {
                return Ok(());
            }
            let new = name_beside(path);
            let made = symlink(target, &new).and_then(|()| fs::rename(&new, path));
            made.inspect_err(|_| _ = fs::remove_file(&new))
                .map_err(Failure::cannot("make the link", path))?;
        }
        let found = fs::symlink_metadata(path).map_err(Failure::cannot("look at", path))?;
        let changes = Wanted::new(self.to, None, None).compare(&found, path)?;
        if changes.are_any() && is_right {
            self.note(|| changes.diff(path));
        }
        if changes.are_any() && !self.is_check { changes.make_on_link(path) } else { Ok(()) }
    }

    /// Deals with a folder that is where a file or a link belongs.
    fn clear_folder_from(&mut self, path: &Path) -> Result<()> {
        match fs::symlink_metadata(path).is_ok_and(|found| found.is_dir()) {
            true if self.to.delete => self.remove(path),
            true => Err(Failure::cannot("replace", path)("it is a folder")),
            false => Ok(()),
        }
    }

    /// Removes from a folder what is neither in `keep` nor excluded. Says whether anything stays.
    fn delete_others(
        &mut self,
        root: &Path,
        folder: &Path,
        keep: &HashSet<&Path>,
        excludes: &Excludes,
    ) -> Result<bool> {
        let path = root.join(folder);
        if self.is_check && !path.exists() {
            return Ok(false);
        }
        let listing = fs::read_dir(&path).and_then(|entries| {
            let described = |entry: fs::DirEntry| Ok((entry.file_name(), entry.file_type()?));
            entries.map(|entry| entry.and_then(described)).collect::<Result<Vec<_>, _>>()
        });
        let mut has_more = false;
        for (name, kind) in listing.map_err(Failure::cannot("list", &path))? {
            let relative: PathBuf = folder.join(name);
            if keep.contains(&*relative)
                || excludes.cover(&relative, kind.is_dir())
                || (kind.is_dir() && self.delete_others(root, &relative, keep, excludes)?)
            {
                has_more = true;
            } else {
                self.remove(&root.join(relative))?;
            }
        }
        Ok(has_more)
    }

    fn remove(&mut self, path: &Path) -> Result<()> {
        let is_folder = fs::symlink_metadata(path).is_ok_and(|found| found.is_dir());
        self.note(|| change_of_state(path, if is_folder { "directory" } else { "file" }, "absent"));
        let removed = match () {
            () if self.is_check => Ok(()),
            () if is_folder => fs::remove_dir_all(path),
            () => fs::remove_file(path),
        };
        removed.map_err(Failure::cannot("remove", path))
    }
}

fn change_of_state(path: &Path, before: &str, after: &str) -> Value {
    let path = shown(path);
    json!({"before": {"path": path, "state": before}, "after": {"path": path, "state": after}})
}
