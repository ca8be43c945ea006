//! What the work of a copy says in public. Its content is a secret of its orders.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;

/// The feature of copying and fetching files.
pub const FILES: &str = "files";

/// Where a copy goes on each host, and how. The fields mean what those of Ansible's `copy` do.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Placement {
    /// The path on the host, which expands `~` and `$VAR` in it. If it is a folder or ends in `/`,
    /// or the source is a folder, the source goes under it, and missing folders are made.
    pub dest: String,
    /// The mode of files: octal, symbolic as in `u=rw,g+X`, or `preserve` for the source's. By
    /// default an existing file keeps its own, and a new one gets 0644.
    #[serde(skip_serializing_if = "is_default")]
    pub mode: Option<String>,
    /// As `mode`, for the folders that are made or copied; 0755 for a new one by default.
    #[serde(skip_serializing_if = "is_default")]
    pub directory_mode: Option<String>,
    /// Starts a new file or folder from its source's mode less the umask, as `cp` does.
    #[serde(skip_serializing_if = "is_default")]
    pub inherit_mode: bool,
    /// A user's name or number. By default an existing file keeps its owner.
    #[serde(skip_serializing_if = "is_default")]
    pub owner: Option<String>,
    /// A group's name or number. By default an existing file keeps its group.
    #[serde(skip_serializing_if = "is_default")]
    pub group: Option<String>,
    /// Whether a file that exists may be changed; true by default.
    #[serde(skip_serializing_if = "Clone::clone")]
    pub force: bool,
    /// If the destination is a symbolic link, writes to its target, and does not replace the link.
    #[serde(skip_serializing_if = "is_default")]
    pub follow: bool,
    /// Keeps a replaced file as `NAME.PID.DATE@TIME~`.
    #[serde(skip_serializing_if = "is_default")]
    pub backup: bool,
    /// A command, run with no shell, that must exit 0 before a file takes its place. `%s` in it
    /// stands for the new file.
    #[serde(skip_serializing_if = "is_default")]
    pub validate: Option<String>,
    /// Changes nothing, and reports whether something would change.
    #[serde(skip_serializing_if = "is_default")]
    pub check: bool,
    /// Adds `diff`, with the old text of each changed file, to the result that the task prints.
    /// The history does not get it: the task's whole output on the host has it.
    #[serde(skip_serializing_if = "is_default")]
    pub diff: bool,
    /// For a folder: removes what the source lacks, unless it is excluded.
    #[serde(skip_serializing_if = "is_default")]
    pub delete: bool,
    /// Ignores `dest` and `check`, and uses a new private folder, which the result names as
    /// `folder`. Nothing removes that folder for you.
    #[serde(skip_serializing_if = "is_default")]
    pub temporary: bool,
}

impl Placement {
    /// The mode that stands for the source's own.
    pub const PRESERVE: &str = "preserve";

    /// `dest`, with every option at its default.
    pub fn at(dest: impl Into<String>) -> Self {
        Self { dest: dest.into(), ..Self::default() }
    }
}

impl Default for Placement {
    fn default() -> Self {
        Self {
            dest: String::new(),
            mode: None,
            directory_mode: None,
            inherit_mode: false,
            owner: None,
            group: None,
            force: true,
            follow: false,
            backup: false,
            validate: None,
            check: false,
            diff: false,
            delete: false,
            temporary: false,
        }
    }
}

/// Where the submitter read a copy's content, so that a retry or a resume can read it again.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SourcePath {
    /// A file or a folder. With `/` at its end, it stands for what is in the folder.
    pub path: String,
    /// Whether symbolic links in the folder were followed, and not copied as links.
    #[serde(default, skip_serializing_if = "is_default")]
    pub follow_links: bool,
}
