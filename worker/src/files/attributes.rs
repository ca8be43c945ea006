//! Giving a file, folder or link its owner, group and mode.

use std::{
    fs::{self, File, Metadata, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt, fchown, lchown},
    path::Path,
};

use hostq_shared::{
    files::mode::{self, PERMISSIONS},
    wire::Placement,
};
use nix::unistd::{Group, User};
use rustix::fs::{XattrFlags, fsetxattr, getxattr, listxattr};
use serde_json::{Value, json};

use super::report::{Failure, Result, octal, shown};

/// The most that Linux allows for a list of extended attributes, and for one value.
const XATTR_BYTES: usize = 64 * 1024;

/// What was asked for. `None` leaves it as it is.
pub(super) struct Wanted<'a> {
    owner: Option<&'a str>,
    group: Option<&'a str>,
    mode: Option<String>,
}

/// What differs from that: each as it is, and as it should be.
pub(super) struct Changes {
    owner: Option<(u32, u32)>,
    group: Option<(u32, u32)>,
    mode: Option<(u32, u32)>,
    /// A change of owner clears the set-ID bits, so the mode is set afterwards even if it was right.
    wanted_mode: Option<u32>,
}

impl<'a> Wanted<'a> {
    /// `source_mode` is what `preserve` stands for.
    pub(super) fn new(to: &'a Placement, mode: Option<&str>, source_mode: Option<u32>) -> Self {
        let mode = match mode {
            Some(Placement::PRESERVE) => source_mode.map(octal),
            mode => mode.map(String::from),
        };
        Self { owner: to.owner.as_deref(), group: to.group.as_deref(), mode }
    }

    /// `path` is for messages.
    pub(super) fn compare(&self, found: &Metadata, path: &Path) -> Result<Changes> {
        let fail = |message: String| Failure::new(message).with("path", shown(path));
        let uid = self.owner.map(|name| {
            let uid = name.parse().ok().or_else(|| Some(User::from_name(name).ok()??.uid.into()));
            uid.ok_or_else(|| fail(format!("chown failed: failed to look up user {name}")))
        });
        let gid = self.group.map(|name| {
            let gid = name.parse().ok().or_else(|| Some(Group::from_name(name).ok()??.gid.into()));
            gid.ok_or_else(|| fail(format!("chgrp failed: failed to look up group {name}")))
        });
        let mode = self.mode.as_deref().map(|text| {
            mode::apply(text, found.mode(), found.is_dir()).ok_or_else(|| {
                fail("mode must be in octal or symbolic form".into())
                    .with("details", format!("bad symbolic permission for mode: {text}"))
            })
        });
        let (uid, gid, mode) = (uid.transpose()?, gid.transpose()?, mode.transpose()?);
        let change = |now, wanted: Option<u32>| Some((now, wanted.filter(|it| *it != now)?));
        Ok(Changes {
            owner: change(found.uid(), uid),
            group: change(found.gid(), gid),
            mode: change(found.mode() & PERMISSIONS, mode),
            wanted_mode: mode,
        })
    }

    /// Gives them to an open file or folder.
    pub(super) fn give(&self, file: &File, path: &Path) -> Result<()> {
        let found = file.metadata().map_err(Failure::cannot("look at", path))?;
        self.compare(&found, path)?.make(file, path)
    }
}

fn failed(call: &str, path: &Path) -> impl FnOnce(io::Error) -> Failure {
    move |error| Failure::new(format!("{call} failed: {error}")).with("path", shown(path))
}

impl Changes {
    pub(super) fn are_any(&self) -> bool {
        self.owner.or(self.group).or(self.mode).is_some()
    }

    /// It takes an open file, so that nobody can put a link in its place meanwhile.
    pub(super) fn make(&self, file: &File, path: &Path) -> Result<()> {
        if let Some((_, uid)) = self.owner {
            fchown(file, Some(uid), None).map_err(failed("chown", path))?;
        }
        if let Some((_, gid)) = self.group {
            fchown(file, None, Some(gid)).map_err(failed("chgrp", path))?;
        }
        match self.wanted_mode.filter(|_| self.are_any()) {
            Some(mode) => set_mode(file, mode).map_err(failed("chmod", path)),
            None => Ok(()),
        }
    }

    pub(super) fn make_on_link(&self, path: &Path) -> Result<()> {
        let new = |change: Option<(u32, u32)>| change.map(|(_, new)| new);
        lchown(path, new(self.owner), new(self.group)).map_err(failed("chown", path))
    }

    /// As Ansible's `file` module shows them.
    pub(super) fn diff(&self, path: &Path) -> Value {
        let side = |pick: fn((u32, u32)) -> u32| {
            let mut side = json!({"path": shown(path)});
            let fields = [
                ("owner", self.owner.map(pick).map(Value::from)),
                ("group", self.group.map(pick).map(Value::from)),
                ("mode", self.mode.map(pick).map(|mode| octal(mode).into())),
            ];
            for (name, value) in fields.into_iter().filter_map(|(name, it)| Some((name, it?))) {
                side[name] = value;
            }
            side
        };
        json!({"before": side(|(old, _)| old), "after": side(|(_, new)| new)})
    }
}

pub(super) fn set_mode(file: &File, mode: u32) -> io::Result<()> {
    file.set_permissions(Permissions::from_mode(mode & PERMISSIONS))
}

/// Gives `file` the mode of the file at `old`, and as far as this user may, its owner and its extended
/// attributes. Those hold its ACL and its SELinux label.
pub(super) fn take_over(file: &File, old: &Path) -> io::Result<()> {
    let found = fs::metadata(old)?;
    if fchown(file, Some(found.uid()), Some(found.gid())).is_err() {
        let _ = fchown(file, None, Some(found.gid()));
    }
    let (mut names, mut value) = (vec![0_u8; XATTR_BYTES], vec![0_u8; XATTR_BYTES]);
    let length = listxattr(old, &mut names[..]).unwrap_or(0);
    for name in names[..length].split(|byte| *byte == 0).filter(|name| !name.is_empty()) {
        if let Ok(length) = getxattr(old, name, &mut value[..]) {
            let _ = fsetxattr(file, name, &value[..length], XattrFlags::empty());
        }
    }
    set_mode(file, found.mode())
}
