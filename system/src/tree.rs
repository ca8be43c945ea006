//! Listing a file, or a folder with all that is in it, in the order in which it travels.

use std::{
    fs::{self, File, OpenOptions},
    io,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use hostq_shared::{
    files::{Excludes, mode::PERMISSIONS},
    text::quoted,
};
use nix::fcntl::OFlag;
use walkdir::{DirEntry, WalkDir};

/// One thing that [`walk`] has found.
pub struct Found {
    /// Where it is.
    pub path: PathBuf,
    /// The path that it travels under.
    pub relative: PathBuf,
    /// Its permission bits.
    pub mode: u32,
    /// What it is.
    pub kind: Kind,
}

/// What a [`Found`] is.
pub enum Kind {
    /// A regular file of this size.
    File(u64),
    /// A folder.
    Folder,
    /// A symbolic link to this target.
    Link(PathBuf),
    /// A device, a socket or a named pipe, which has no content to send.
    Special,
}

impl Found {
    /// Opens a file. It does not wait if a named pipe has taken the file's place meanwhile.
    pub fn open(&self) -> io::Result<File> {
        OpenOptions::new().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(&self.path)
    }
}

/// A message for the user.
pub fn cannot_read(path: &Path, why: impl std::fmt::Display) -> String {
    format!("cannot read {}: {why}", quoted(&path.to_string_lossy()))
}

/// Whether `top` stands for what is in a folder, and not for the folder, as `a/` and `.` do.
pub fn means_contents(top: &str) -> bool {
    matches!(top.rsplit('/').next(), Some("" | "." | ".."))
}

/// Gives `top`, even if it is a link, and then what is in it, each folder before its own items and
/// those by name. With `follow_links`, only a link that dangles or makes a loop is given as a link.
pub fn walk<'a>(
    top: &'a str,
    follow_links: bool,
    excludes: &'a Excludes,
) -> impl Iterator<Item = Result<Found, String>> + 'a {
    let name = Path::new(top).file_name().filter(|_| !means_contents(top)).unwrap_or_default();
    let relative = move |path: &Path| -> PathBuf {
        Path::new(name).iter().chain(path.strip_prefix(top).unwrap_or(path)).collect()
    };
    let is_wanted = move |entry: &DirEntry| {
        entry.depth() == 0 || !excludes.cover(&relative(entry.path()), entry.file_type().is_dir())
    };
    let entries = WalkDir::new(top).follow_links(follow_links).sort_by_file_name().into_iter();
    entries.filter_entry(is_wanted).filter_map(move |entry| {
        let (path, follows) = match entry {
            Ok(entry) => (entry.path().to_owned(), follow_links || entry.depth() == 0),
            Err(error) => match error.path().unwrap_or(Path::new(top)) {
                path if error.depth() == 0 || !path.is_symlink() => {
                    let why = error.io_error().map_or(error.to_string(), io::Error::to_string);
                    return Some(Err(cannot_read(path, why)));
                }
                path if excludes.cover(&relative(path), false) => return None,
                path => (path.to_owned(), false),
            },
        };
        Some(describe(&path, relative(&path), follows).map_err(|why| cannot_read(&path, why)))
    })
}

fn describe(path: &Path, relative: PathBuf, follows: bool) -> io::Result<Found> {
    let found = if follows { fs::metadata(path) } else { fs::symlink_metadata(path) }?;
    let kind = match found.file_type() {
        kind if kind.is_file() => Kind::File(found.len()),
        kind if kind.is_dir() => Kind::Folder,
        kind if kind.is_symlink() => Kind::Link(fs::read_link(path)?),
        _ => Kind::Special,
    };
    Ok(Found { path: path.into(), relative, mode: found.mode() & PERMISSIONS, kind })
}
