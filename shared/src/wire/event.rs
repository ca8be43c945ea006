//! What hosts say about their tasks.

use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use uuid::Uuid;

use super::{Json, TaskProgress, is_default};
use crate::{JobId, PublicKey};

/// Where a task stands.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum State {
    /// A rollout has not released it yet.
    Held,
    /// It waits for its host, a slot, a lock, a delay or a retry.
    Queued,
    /// It has started, and has not been seen to end.
    Running,
    /// It ended well.
    Succeeded,
    /// It ended badly, or its check never passed.
    Failed,
    /// It was ended at its time limit.
    TimedOut,
    /// It was ended, or kept from starting, on request.
    Cancelled,
    /// How it ended cannot be known, as after a reboot.
    Lost,
    /// Its start deadline passed, and it never started.
    Expired,
    /// The worker refused it, and it never started.
    Rejected,
    /// A rollout passed it over, and it never started.
    Skipped,
}

/// Every state.
pub const STATES: [State; 11] = [
    State::Held,
    State::Queued,
    State::Running,
    State::Succeeded,
    State::Failed,
    State::TimedOut,
    State::Cancelled,
    State::Lost,
    State::Expired,
    State::Rejected,
    State::Skipped,
];

/// Whether a task went wrong. One that was cancelled or skipped did not.
pub fn is_failure(state: State) -> bool {
    state.is_unsuccessful() && !matches!(state, State::Cancelled | State::Skipped)
}

impl State {
    /// Whether the task is over.
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Held | Self::Queued | Self::Running)
    }

    /// Whether the task is over and did not succeed, so that a retry would run it again.
    pub fn is_unsuccessful(self) -> bool {
        self.is_final() && self != Self::Succeeded
    }

    /// The name that JSON and the command line use, such as `timed_out`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Held => "held",
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::TimedOut => "timed_out",
            Self::Cancelled => "cancelled",
            Self::Lost => "lost",
            Self::Expired => "expired",
            Self::Rejected => "rejected",
            Self::Skipped => "skipped",
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.as_str())
    }
}

/// News of one host's tasks in one job. It can arrive more than once.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Events {
    /// The job.
    pub job: JobId,
    /// The identity of the journal that speaks.
    #[serde(default, skip_serializing_if = "is_default")]
    pub journal: Option<Uuid>,
    /// The order's `job_size`, by which a reader knows that a record is missing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub job_size: Option<u32>,
    /// The events. Readers pass over those that they cannot read.
    #[serde(deserialize_with = "known_events")]
    #[schemars(with = "Vec<Event>")]
    pub events: Vec<Event>,
}

fn known_events<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Event>, D::Error> {
    let events = Vec::<&RawValue>::deserialize(deserializer)?;
    Ok(events.into_iter().filter_map(|event| serde_json::from_str(event.get()).ok()).collect())
}

/// One task reaching a state. A final state with no `retry_at` is the task's result.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    /// The task's number.
    pub task: u32,
    /// The attempt, from 1.
    pub attempt: u32,
    /// The state reached.
    pub state: State,
    /// When, by the host's clock.
    pub at: Timestamp,
    /// When the attempt started, if it did.
    #[serde(default, skip_serializing_if = "is_default")]
    pub started_at: Option<Timestamp>,
    /// When another attempt follows, if one does.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retry_at: Option<Timestamp>,
    /// The task's item.
    #[serde(default, skip_serializing_if = "is_default")]
    pub item: Option<String>,
    /// Why it did not succeed, or what it waits for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: Option<String>,
    /// The process's exit code.
    #[serde(default, skip_serializing_if = "is_default")]
    pub exit_code: Option<i32>,
    /// The signal that ended the process.
    #[serde(default, skip_serializing_if = "is_default")]
    pub signal: Option<i32>,
    /// The head and tail of standard output.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stdout: String,
    /// The head and tail of standard error.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stderr: String,
    /// Whether the task printed more than `stdout` and `stderr` hold.
    #[serde(default, skip_serializing_if = "is_default")]
    pub truncated: bool,
    /// What a module or handler returned.
    #[serde(default, skip_serializing_if = "is_default")]
    pub result: Option<Json>,
    /// What the last try of a failed check printed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub check_output: Option<String>,
    /// Which message was rejected.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rejection: Option<Box<Rejection>>,
    /// How far a running task has said that it is.
    #[serde(default, skip_serializing_if = "is_default")]
    pub progress: Option<Box<TaskProgress>>,
}

impl Event {
    /// The reason of a running task whose host is rebooting, and so is expected to be offline.
    pub const REBOOTING: &str = "rebooting";

    /// A bare event, of now.
    pub fn new(task: u32, attempt: u32, state: State) -> Self {
        Self {
            task,
            attempt,
            state,
            at: super::now(),
            started_at: None,
            retry_at: None,
            item: None,
            reason: None,
            exit_code: None,
            signal: None,
            stdout: String::new(),
            stderr: String::new(),
            truncated: false,
            result: None,
            check_output: None,
            rejection: None,
            progress: None,
        }
    }

    /// Keeps only what decides the task's state.
    pub fn drop_output(&mut self) {
        (self.stdout, self.stderr) = Default::default();
        (self.result, self.check_output) = (None, None);
    }

    /// Whether it is the task's last word.
    pub fn is_result(&self) -> bool {
        self.state.is_final() && self.retry_at.is_none()
    }
}

/// Names a rejected message, so that a forged one cannot end a real task.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Rejection {
    /// The key that really signed it; null if none did.
    #[schemars(with = "Option<String>")]
    pub signer: Option<PublicKey>,
    /// The SHA-256 of its body, in hex; null if its key lost the right to it while it waited.
    pub digest: Option<String>,
}

/// A host has a new journal, which has taken in the host's backlog. Whatever an earlier journal
/// held and never finished is lost.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NewJournal {
    /// The new journal's identity.
    pub journal: Uuid,
}
