//! What a copy sends, and the jobs that copy and fetch.

use std::{fmt, path, sync::Arc};

use hostq_shared::{
    JobExt,
    spec::JobSpec,
    wire::{Action, Placement, SourcePath},
};
use hostq_system::tree;

use crate::Job;

/// What [`Job::copy`] sends: bytes, a file or a folder. A path is read when the job is submitted.
#[derive(Clone, PartialEq, Eq, Hash)]
#[must_use]
pub struct Source {
    pub(crate) origin: Origin,
    pub(crate) exclude: Vec<String>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Origin {
    Memory { name: String, bytes: Arc<[u8]> },
    Path(SourcePath),
}

impl Source {
    /// A file with this content and no name, so that its destination cannot be a folder.
    pub fn bytes(bytes: impl Into<Arc<[u8]>>) -> Self {
        Self::named_bytes("", bytes)
    }

    /// A file with this content, which gets `name` if its destination is a folder.
    pub fn named_bytes(name: impl Into<String>, bytes: impl Into<Arc<[u8]>>) -> Self {
        let origin = Origin::Memory { name: name.into(), bytes: bytes.into() };
        Self { origin, exclude: Vec::new() }
    }

    /// A file or a folder of this machine. With `/` at its end, it stands for what is in the folder.
    pub fn path(path: impl Into<String>) -> Self {
        let mut path = path.into();
        // A retry may run in another folder. Making it absolute would drop the `.` of `a/.`.
        if let Some(absolute) = path::absolute(&path).ok().as_deref().and_then(|it| it.to_str()) {
            let slash = if tree::means_contents(&path) { "/" } else { "" };
            path = format!("{}{slash}", absolute.trim_end_matches('/'));
        }
        Self { origin: Origin::Path(SourcePath { path, follow_links: false }), exclude: Vec::new() }
    }

    /// Sends what the symbolic links in a folder point to. By default they are copied as links, and
    /// so are those that dangle or make a loop.
    pub fn follow_links(mut self, follow: bool) -> Self {
        if let Origin::Path(source) = &mut self.origin {
            source.follow_links = follow;
        }
        self
    }

    /// Leaves out of a folder whatever matches one of these globs, as rsync's `--exclude` does. A glob
    /// matches the end of a path, or with `/` first the whole. With `/` last it matches only folders.
    pub fn exclude(mut self, globs: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.exclude.extend(globs.into_iter().map(Into::into));
        self
    }

    /// The source that a copy's work names, if it names one.
    pub(crate) fn named_in(action: &Action) -> Option<Self> {
        let Action::Copy { source, exclude, .. } = action else { return None };
        Some(Self { origin: Origin::Path(source.clone()?), exclude: exclude.clone() })
    }
}

impl fmt::Debug for Source {
    // The content can be a secret.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.origin {
            Origin::Memory { bytes, .. } => write!(formatter, "Source({} bytes)", bytes.len()),
            Origin::Path(source) => write!(formatter, "Source({:?})", source.path),
        }
    }
}

impl Job {
    fn transfer(target: String, action: Action) -> Self {
        Self::from_spec(JobSpec { target, transfer: Some(action), ..JobSpec::default() })
    }

    /// Copies a file or a folder to each host. Each file arrives whole or not at all, and one that is
    /// there already is left alone. A task's result says whether anything `changed`.
    ///
    /// The content reaches no history or store. The submit returns once the broker has all of it.
    pub fn copy(target: impl Into<String>, source: Source, to: Placement) -> Self {
        let path = if let Origin::Path(path) = &source.origin { Some(path.clone()) } else { None };
        let action = Action::Copy { source: path, exclude: source.exclude.clone(), to: to.into() };
        let mut job = Self::transfer(target.into(), action);
        job.source = Some(source);
        job
    }

    /// Has each host set aside a file, or a folder with all that is in it, for
    /// [`Client::download`](crate::Client::download). The host expands `~` and `$VAR` in `path`.
    pub fn fetch(target: impl Into<String>, path: impl Into<String>) -> Self {
        Self::transfer(target.into(), Action::Fetch { path: path.into(), folders: true })
    }

    /// As [`Job::fetch`], for [`Client::download_file`](crate::Client::download_file). A task that
    /// finds a folder fails.
    pub fn fetch_file(target: impl Into<String>, path: impl Into<String>) -> Self {
        Self::transfer(target.into(), Action::Fetch { path: path.into(), folders: false })
    }
}
