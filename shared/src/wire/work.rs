//! What a task does.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Bytes, Json, Parent, Placement, SourcePath, Waits, is_default};
use crate::PublicKey;

/// The feature of passing on a module's numbers as they are written, however many digits they have.
pub const EXACT_NUMBERS: &str = "exact_numbers";
/// The feature of starting a task on a drained host, if its work says so.
pub const EVEN_IF_DRAINED: &str = "even_if_drained";
/// The feature of taking each task's arguments and trace context from its assignment.
pub const EACH_ARGS: &str = "each_args";

/// What every task of a job does. A worker rejects work with a field that it does not know.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Work {
    /// What to run.
    pub action: Action,
    /// The shell for shell text and checks, and for a script with no `#!`; `/bin/sh` by default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub executable: Option<String>,
    /// Variables to add to the environment.
    #[serde(default, skip_serializing_if = "is_default")]
    pub env: BTreeMap<String, String>,
    /// The names of secret variables. Their values are in the order alone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret_env: Vec<String>,
    /// The folder to start in; the user's home by default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cwd: Option<String>,
    /// The user to run as; the worker's by default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub user: Option<String>,
    /// Standard input; empty by default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stdin: Option<Bytes>,
    /// The time limit of each attempt, and of each try of a check.
    #[serde(default, skip_serializing_if = "is_default")]
    pub timeout_ms: Option<u64>,
    /// Further attempts after one that failed or timed out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retries: u32,
    /// The wait before the first retry, doubled for each later one; a second by default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retry_delay_ms: Option<u64>,
    /// Tasks with the same lock run one at a time on a host.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lock: Option<String>,
    /// Of the tasks waiting on a host, the highest priority starts first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub priority: i32,
    /// A reboot after the action has succeeded.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reboot: Option<Reboot>,
    /// A check that must pass before the task counts as succeeded.
    #[serde(default, skip_serializing_if = "is_default")]
    pub until: Option<Check>,
    /// Keeps the work and its items out of the history, and the output on the host.
    #[serde(default, skip_serializing_if = "is_default")]
    pub confidential: bool,
    /// Set when the module's arguments hold a number that 64 bits cannot. A worker that would round
    /// the number does not know this field, and so rejects the work.
    #[serde(default, skip_serializing_if = "is_default")]
    pub exact_numbers: bool,
    /// Starts the task on a drained host too. Not for pools, nor for a key with limits.
    #[serde(default, skip_serializing_if = "is_default")]
    pub even_if_drained: bool,
    /// Each task has the module's arguments of its own: in an order its `args`, and in a record its
    /// item, as JSON text. Whoever would use the action's instead does not know this field, and so
    /// refuses the work.
    #[serde(default, skip_serializing_if = "is_default")]
    pub each_args: bool,
    /// The number of tasks in each wave of a rollout; the last repeats. It takes the place of the
    /// rollout's `window`. Only a record has it, so that a driver which knows no waves refuses the
    /// job, while any worker can run its orders.
    #[serde(default, skip_serializing_if = "is_default")]
    pub waves: Vec<u32>,
    /// What the server waits for before it releases the tasks. Only a record has it, as with `waves`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub waits: Option<Waits>,
    /// The key for which the server has signed this. A worker applies the trust lines of both keys,
    /// and lets either cancel the tasks and read their output.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>")]
    pub requested_by: Option<PublicKey>,
    /// The tasks that the job has waited for, which a handler is given. Only an order has it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parents: Vec<Parent>,
}

/// What a task runs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Action {
    /// A program and its arguments, with no shell.
    Command(Vec<String>),
    /// Text for the shell.
    Shell(String),
    /// A file that travels with the task.
    Script {
        /// The file.
        content: Bytes,
        /// Its arguments.
        #[serde(default, skip_serializing_if = "is_default")]
        args: Vec<String>,
    },
    /// A built-in, a handler or an executable module.
    Module {
        /// Its name.
        name: String,
        /// Its input.
        #[serde(default)]
        args: Json,
    },
    /// Puts a file or a folder on the host. The order's `secrets` have it, as `=contents`.
    Copy {
        /// Where the submitter read it, unless it came from memory or is a step of a play.
        #[serde(default, skip_serializing_if = "is_default")]
        source: Option<SourcePath>,
        /// Globs of what was left out of a folder. The host deletes nothing that matches one.
        #[serde(default, skip_serializing_if = "is_default")]
        exclude: Vec<String>,
        /// Where it goes, and how.
        to: Box<Placement>,
    },
    /// Prints a file or a folder. That output stays on the host, until a `log_request` asks for it.
    Fetch {
        /// Its path, in which the host expands `~` and `$VAR`.
        path: String,
        /// Whether it may be a folder.
        #[serde(default, skip_serializing_if = "is_default")]
        folders: bool,
    },
}

impl Action {
    /// Whether it is a copy or a fetch, and so needs the feature [`FILES`](super::FILES).
    pub fn is_transfer(&self) -> bool {
        matches!(self, Self::Copy { .. } | Self::Fetch { .. })
    }
}

/// Shell text that is tried until it exits 0.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Check {
    /// The text.
    pub shell: String,
    /// How often to try in all.
    pub tries: u32,
    /// The wait between tries.
    pub every_ms: u64,
}

/// A reboot of the host.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Reboot {
    /// Shell text; the host reboots only if it exits 0.
    #[serde(default, skip_serializing_if = "is_default")]
    pub only_if: Option<String>,
}

impl Work {
    /// `action`, with every option at its default.
    pub fn new(action: Action) -> Self {
        Self {
            action,
            executable: None,
            env: BTreeMap::new(),
            secret_env: Vec::new(),
            cwd: None,
            user: None,
            stdin: None,
            timeout_ms: None,
            retries: 0,
            retry_delay_ms: None,
            lock: None,
            priority: 0,
            reboot: None,
            until: None,
            confidential: false,
            exact_numbers: false,
            even_if_drained: false,
            each_args: false,
            waves: Vec::new(),
            waits: None,
            requested_by: None,
            parents: Vec::new(),
        }
    }

    /// One line that tells people which job this is.
    pub fn summary(&self) -> String {
        let whole = match &self.action {
            Action::Command(argv) => argv.join(" "),
            Action::Shell(text) => text.trim().replace('\n', "; "),
            Action::Script { content, .. } => format!("a script of {} bytes", content.0.len()),
            Action::Module { name, .. } => format!("-m {name}"),
            Action::Copy { source, to, .. } => {
                let source = source.as_ref().map_or(String::new(), |it| format!(" {}", it.path));
                let dest = if to.temporary { "a temporary folder" } else { &to.dest };
                format!("copy{source} to {dest}")
            }
            Action::Fetch { path, .. } => format!("fetch {path}"),
        };
        crate::text::shortened(&whole, 200).into()
    }
}
