//! What a play tells its caller.

use std::collections::BTreeMap;
use std::path::Path;

use futures_util::future::LocalBoxFuture;
use hostq_producer::{JobId, State};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The caller's side of a play.
pub trait Console {
    /// Something has happened.
    fn show(&self, event: &Event);

    /// Asks the operator for a line, if there is a terminal to ask on.
    fn ask<'a>(&'a self, prompt: &'a str, echo: bool) -> LocalBoxFuture<'a, Option<String>>;

    /// Starts the temporary worker for `localhost`. This is called at most once.
    fn start_localhost<'a>(
        &'a self,
        play: JobId,
        folder: &'a Path,
    ) -> LocalBoxFuture<'a, Result<(), String>>;
}

/// One line of `hostq play --json`.
#[derive(Debug, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
#[allow(missing_docs, reason = "the fields' names say it")]
pub enum Event {
    /// The run can be resumed from here on.
    Start { play: JobId, resumed: bool },
    /// A play begins, or its next batch does.
    Play { name: String, hosts: Vec<String> },
    /// A task or a handler begins.
    Task { name: String, handler: bool },
    /// A task, or one item of it, has ended on a host.
    Result(Report),
    /// A task's `until` is not true yet.
    Retry { host: String, task: String, retries_left: u64 },
    /// An include brings in a file, or a role of this name.
    Include {
        file: String,
        hosts: Vec<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        item: Option<Value>,
    },
    /// The play is held up.
    Waiting { hosts: Vec<String>, reason: String },
    /// Something is doubtful, and the play goes on.
    Warning { message: String },
    /// A handler was notified, and the play ended first.
    HandlerNotRun { handler: String, hosts: Vec<String> },
    /// The remaining batches and plays will not run.
    Stop { reason: String },
    /// The run is over.
    Recap(Recap),
}

/// How a task ended on one host.
#[derive(Debug, Serialize)]
pub struct Report {
    /// The host, by its name in the inventory.
    pub host: String,
    /// The task's name.
    pub task: String,
    /// The action's short name, or what else failed, such as `vars_files`.
    pub action: String,
    /// The outcome.
    pub status: Status,
    /// Whether a failure was ignored.
    pub ignored: bool,
    /// The item or its label, if this is about one item of a loop.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub item: Option<Value>,
    /// The host that did the work, if it was another.
    pub delegate: Option<String>,
    /// The job that did the work, for `hostq status` and `hostq logs`.
    pub job: Option<JobId>,
    /// What `register` would hold. A loop's `results` are left out: each had its own report.
    pub result: Map<String, Value>,
    /// Whether the result is the point of the task, as with `debug`.
    #[serde(skip)]
    pub speaks: bool,
    /// Under `--diff`, how something has changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
    /// Whether its retries were used up before its `until` was true.
    pub out_of_retries: bool,
    /// Whether this sums up a loop.
    pub summary: bool,
}

/// A task's outcome.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "these are Ansible's words")]
pub enum Status {
    Ok,
    Changed,
    Skipped,
    Failed,
    Unreachable,
}

/// The count of each outcome on a host. `ok` includes `changed` and `ignored`.
#[derive(Debug, Clone, Copy, Default, Serialize)]
#[allow(missing_docs, reason = "these are Ansible's words")]
pub struct Tally {
    pub ok: u64,
    pub changed: u64,
    pub unreachable: u64,
    pub failed: u64,
    pub skipped: u64,
    pub rescued: u64,
    pub ignored: u64,
}

/// The hosts that failed at one step.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Failure {
    /// The task's name.
    pub step: String,
    /// The hosts, by their names in the inventory.
    pub hosts: Vec<String>,
}

/// How a whole run ended.
#[derive(Debug, Clone, Serialize)]
pub struct Recap {
    /// The run's ID.
    pub play: JobId,
    /// Whether it ran to its end, and no host was left failed or unreachable.
    pub succeeded: bool,
    /// `succeeded`, `failed` or `cancelled`.
    pub state: State,
    /// Why it did not succeed.
    pub reason: Option<String>,
    /// The hosts that were left failed or unreachable.
    pub failures: Vec<Failure>,
    /// The `--limit` that picks those hosts. A shell takes it as one word, with no quotes.
    pub limit: Option<String>,
    /// Every host that a task reached.
    pub hosts: BTreeMap<String, Tally>,
    /// What `set_stats` was given, by host; `_run` is for the whole run.
    pub stats: BTreeMap<String, Map<String, Value>>,
}
