//! A result in the shape of those of Ansible's `copy`, and reports of progress.

use std::{
    fmt::Display,
    fs,
    io::{self, Write},
    os::unix::fs::MetadataExt,
    path::Path,
    time::{Duration, Instant},
};

use hostq_shared::files::mode::PERMISSIONS;
use nix::unistd::{Group, User};
use serde_json::{Map, Value};

const PROGRESS_EVERY: Duration = Duration::from_millis(200);

pub(super) type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Default)]
pub(super) struct Report(Map<String, Value>);

/// A path as text, for a result.
pub(super) fn shown(path: &Path) -> String {
    path.to_string_lossy().into()
}

/// A mode as Ansible writes it.
pub(super) fn octal(mode: u32) -> String {
    format!("0{:03o}", mode & PERMISSIONS)
}

impl Report {
    pub(super) fn changed(changed: bool) -> Self {
        Self::default().with("changed", changed)
    }

    pub(super) fn with(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.0.insert(field.into(), value.into());
        self
    }

    /// Adds the owner, mode and size of what is at `path`, if anything is.
    pub(super) fn with_facts_of(self, path: &Path) -> Self {
        let Ok(found) = fs::symlink_metadata(path) else { return self };
        let (uid, gid) = (found.uid(), found.gid());
        let owner = User::from_uid(uid.into()).ok().flatten().map(|user| user.name);
        let group = Group::from_gid(gid.into()).ok().flatten().map(|group| group.name);
        let state = match () {
            () if found.is_symlink() => "link",
            () if found.is_dir() => "directory",
            () if found.nlink() > 1 => "hard",
            () => "file",
        };
        self.with("uid", uid)
            .with("gid", gid)
            .with("owner", owner.unwrap_or_else(|| uid.to_string()))
            .with("group", group.unwrap_or_else(|| gid.to_string()))
            .with("mode", octal(found.mode()))
            .with("state", state)
            .with("size", found.len())
    }

    pub(super) fn into_json(self) -> Value {
        self.0.into()
    }
}

/// Why the task fails, as its result.
pub(super) struct Failure(Report);

impl Failure {
    pub(super) fn new(message: impl Into<String>) -> Self {
        Self(Report::changed(false).with("failed", true).with("msg", message.into()))
    }

    /// For `map_err`: `cannot write /etc/motd: No space left on device`.
    pub(super) fn cannot<E: Display>(doing: &str, path: &Path) -> impl FnOnce(E) -> Self {
        move |error| Self::new(format!("cannot {doing} {}: {error}", path.display()))
    }

    pub(super) fn with(self, field: &str, value: impl Into<Value>) -> Self {
        Self(self.0.with(field, value))
    }

    pub(super) fn into_report(self) -> Report {
        self.0
    }
}

/// Tells the supervisor how many bytes are done. A quick task says nothing.
pub(super) struct Progress {
    total: u64,
    last: Instant,
}

impl Progress {
    pub(super) fn new(total: u64) -> Self {
        Self { total, last: Instant::now() }
    }

    pub(super) fn reach(&mut self, done: u64) {
        if self.last.elapsed() >= PROGRESS_EVERY {
            self.last = Instant::now();
            let line = format!("hostq-progress {done} {} bytes\n", self.total);
            let _ = io::stderr().write_all(line.as_bytes());
        }
    }
}
