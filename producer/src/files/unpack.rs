//! Writing what a host sends. A host is not trusted: nothing that it names may leave its folder.

use std::{
    ffi::OsStr,
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::{
        ffi::OsStrExt,
        fs::{PermissionsExt, symlink},
    },
    path::{Component, Path, PathBuf},
};

use hostq_shared::{
    files::{Hasher, Packed, stays_inside},
    text::quoted,
};
use tokio::task::spawn_blocking;

use super::download::{Download, Stop, unreadable};

fn shown(path: &Path) -> String {
    quoted(&path.to_string_lossy())
}

pub(super) fn cannot_write(path: &Path) -> impl Fn(io::Error) -> Stop {
    move |error| Stop::Failed(format!("cannot write {}: {error}", shown(path)))
}

/// Where `name` goes under `root`. Each folder on the way must be a real one, and not a link.
pub(super) fn place_of(root: &Path, name: &[u8]) -> Result<PathBuf, Stop> {
    let name = Path::new(OsStr::from_bytes(name));
    let is_real = |folder: &Path| {
        folder.as_os_str().is_empty()
            || fs::symlink_metadata(root.join(folder)).is_ok_and(|found| found.is_dir())
    };
    match stays_inside(name.as_os_str().as_bytes()) && name.ancestors().skip(1).all(is_real) {
        true => Ok(root.join(name)),
        false => {
            Err(format!("refused the name {}, which could leave {}", shown(name), shown(root))
                .into())
        }
    }
}

/// Says whether it is new. A link or a file in its place is an error.
pub(super) fn folder(path: &Path) -> Result<bool, Stop> {
    match fs::create_dir(path) {
        Ok(()) => Ok(true),
        Err(_) if fs::symlink_metadata(path).is_ok_and(|found| found.is_dir()) => Ok(false),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            Err(format!("cannot write to {}: it is a link or a file", shown(path)).into())
        }
        Err(error) => Err(cannot_write(path)(error)),
    }
}

/// Whether a link that is `depth` folders down points inside. `..` counts only at the start, since
/// after the name of another link it could lead anywhere.
fn points_inside(target: &Path, depth: usize) -> bool {
    let parts = || target.components().filter(|part| *part != Component::CurDir);
    let ups = parts().take_while(|part| *part == Component::ParentDir).count();
    ups <= depth && parts().skip(ups).all(|part| matches!(part, Component::Normal(_)))
}

/// Says whether anything changed. A link that points out of `root` is left out.
pub(super) fn link(root: &Path, name: &[u8], target: &[u8]) -> Result<bool, Stop> {
    let (path, target) = (place_of(root, name)?, Path::new(OsStr::from_bytes(target)));
    if !points_inside(target, name.iter().filter(|byte| **byte == b'/').count()) {
        tracing::warn!(
            "left out the link {}: it points outside, to {}",
            shown(&path),
            shown(target)
        );
        return Ok(false);
    } else if fs::read_link(&path).is_ok_and(|now| now == target) {
        return Ok(false);
    }
    let _ = fs::remove_file(&path);
    symlink(target, &path).map(|()| true).map_err(cannot_write(&path))
}

/// Reads one file's blocks, and renames it to `path` unless the same is there. Says whether it did.
/// A file that exists keeps its mode, and a new one gets `mode` less the umask.
pub(super) async fn file(
    download: &mut Download<'_>,
    path: &Path,
    mode: u32,
) -> Result<bool, Stop> {
    let folder = path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let old = fs::symlink_metadata(path).ok().filter(fs::Metadata::is_file);
    // No set-ID bit is taken from a host, and the owner can always read what was fetched.
    let first = Permissions::from_mode(if old.is_some() { 0o600 } else { (mode & 0o777) | 0o600 });
    let new = tempfile::Builder::new().prefix(".hostq-").permissions(first).tempfile_in(folder);
    let (mut new, mut hasher) = (new.map_err(cannot_write(path))?, Hasher::default());
    let digest = loop {
        let mut left = match download.line().await? {
            Packed::Block(size) => size as usize,
            Packed::Digest(digest) => break digest,
            _ => return Err(unreadable()),
        };
        while left > 0 {
            let bytes = download.read(left).await?;
            hasher.update(bytes);
            new.as_file_mut().write_all(bytes).map_err(cannot_write(path))?;
            left -= bytes.len();
        }
    };
    if hasher.finish() != digest {
        return Err(format!("{} arrived damaged, and was left as it was", shown(path)).into());
    }
    let dest = path.to_owned();
    let replacing = spawn_blocking(move || {
        if let Some(old) = old {
            let is_same = old.len() == new.as_file().metadata()?.len()
                && File::open(&dest).and_then(Hasher::of).is_ok_and(|found| found == digest);
            if is_same {
                return Ok(false);
            }
            new.as_file()
                .set_permissions(Permissions::from_mode(old.permissions().mode() & 0o777))?;
        }
        new.as_file().sync_data()?;
        new.persist(dest).map(|_| true).map_err(io::Error::from)
    });
    replacing.await.unwrap_or_else(|panic| Err(panic.into())).map_err(cannot_write(path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_leaves_the_folder_not_even_through_a_link() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        fs::create_dir(root.join("real")).unwrap();
        symlink("real", root.join("link")).unwrap();
        assert!(place_of(root, b"real/a").is_ok() && place_of(root, b"link").is_ok());
        for name in ["../a", "/etc/a", "real/../../a", "link/a", "missing/a"] {
            assert!(place_of(root, name.as_bytes()).is_err(), "{name}");
        }
        assert!(folder(&root.join("link")).is_err());
    }

    #[test]
    fn only_a_link_that_must_stay_inside_is_made() {
        for (target, depth, is_inside) in [
            ("a/b", 0, true),
            ("./../a", 1, true),
            ("../a", 0, false),
            ("/etc", 9, false),
            ("itself/..", 9, false),
        ] {
            assert_eq!(points_inside(Path::new(target), depth), is_inside, "{target}");
        }
    }
}
