//! What a job that the server holds waits for.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Json, Record, State, Work, is_default, now};
use crate::{Author, HostName, JobOrTask, PublicKey, TaskId, text::some_of};

/// How the reason begins for a task that is skipped because of how a parent has ended.
pub const SKIPPED_FOR_PARENT: &str = "it waited for";
/// The same for a task of a schedule's run, whose host is still at an earlier one.
pub const SKIPPED_FOR_OVERLAP: &str = "the host has not finished the earlier run";
/// The reason of a task that is held for want of an approval.
pub const HELD_FOR_APPROVAL: &str = "it waits for an approval";

/// How a parent must end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    /// All its tasks succeed.
    Success,
    /// One of its tasks fails, in any way but a cancel or a skip.
    Failure,
    /// In any way.
    Any,
}

impl Condition {
    /// Its name in JSON.
    pub fn as_str(self) -> &'static str {
        ["success", "failure", "any"][self as usize]
    }

    /// What the parent is waited for to do.
    pub fn verb(self) -> &'static str {
        ["succeed", "fail", "end"][self as usize]
    }
}

/// The conditions on which the server releases a job's tasks. All must hold.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Waits {
    /// These have succeeded.
    #[serde(skip_serializing_if = "is_default")]
    pub after: Vec<JobOrTask>,
    /// These have failed.
    #[serde(skip_serializing_if = "is_default")]
    pub after_failure: Vec<JobOrTask>,
    /// These have ended.
    #[serde(skip_serializing_if = "is_default")]
    pub after_any: Vec<JobOrTask>,
    /// This time has come.
    #[serde(skip_serializing_if = "is_default")]
    pub start_at: Option<Timestamp>,
    /// The server takes the job only if no unfinished one has this key.
    #[serde(skip_serializing_if = "is_default")]
    pub unique: Option<String>,
    /// Past its first wave, the rollout has been approved.
    #[serde(skip_serializing_if = "is_default")]
    pub approval: bool,
    /// The job is no rollout. Its record has a `rollout` only so that every reader shows it as `held`.
    #[serde(skip_serializing_if = "is_default")]
    pub all_at_once: bool,
}

impl Waits {
    /// Those in a job's record, if the server holds the job.
    pub fn of(record: &Record) -> Option<Self> {
        record.rollout.and(record.work.as_ref())?.parse::<Work>().ok()?.waits
    }

    /// Each parent, with its condition.
    pub fn parents(&self) -> impl Iterator<Item = (JobOrTask, Condition)> {
        let lists = [
            (&self.after, Condition::Success),
            (&self.after_failure, Condition::Failure),
            (&self.after_any, Condition::Any),
        ];
        lists.into_iter().flat_map(|(ids, condition)| ids.iter().map(move |id| (*id, condition)))
    }
}

/// What has been said to the server about a rollout that it drives. It is the value of the note `gate`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Gate {
    /// The latest note has the highest.
    pub revision: u64,
    /// Who paused it, while it is paused.
    pub paused_by: Option<Author>,
    /// Who approved it.
    pub approved_by: Option<Author>,
    /// When they did.
    pub approved_at: Option<Timestamp>,
    /// Who signed the note. The fold sets this.
    pub signer: Option<PublicKey>,
}

impl Gate {
    /// The key of its note.
    pub const NOTE: &str = "gate";
}

/// Why a job's `held` tasks wait, unless it is only for their turn. `states` are those that its tasks
/// are in, and `not_before` is the end of its delay.
pub fn why_held(
    waits: Option<&Waits>,
    gate: Option<&Gate>,
    not_before: Option<Timestamp>,
    states: &[State],
) -> Option<String> {
    if let Some(who) = gate.and_then(|gate| gate.paused_by.as_ref()) {
        return Some(format!("the rollout is paused, by {who}"));
    }
    let waits = waits?;
    let is_unreleased =
        |state: &State| matches!(state, State::Held | State::Skipped | State::Cancelled);
    let lacks_approval = waits.approval && gate.is_none_or(|gate| gate.approved_by.is_none());
    // A task that was cancelled is most likely the canary, which has been released.
    if !states.iter().all(is_unreleased) || (lacks_approval && states.contains(&State::Cancelled)) {
        let is_idle = states.iter().all(|state| state.is_final() || *state == State::Held);
        return (is_idle && lacks_approval).then(|| HELD_FOR_APPROVAL.into());
    }
    let parents: Vec<_> =
        waits.parents().map(|(id, it)| format!("{id} to {}", it.verb())).collect();
    let parents = (!parents.is_empty()).then(|| format!("for {}", some_of(&parents)));
    let time =
        waits.start_at.max(not_before).filter(|at| *at > now()).map(|at| format!("until {at:.0}"));
    let all = Vec::from_iter(parents.into_iter().chain(time));
    Some(format!(
        "it waits {}",
        if all.is_empty() { "for the server".into() } else { all.join(", and ") }
    ))
}

/// A task that a job has waited for, as that job's handler is told of it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Parent {
    /// Its ID.
    pub id: TaskId,
    /// Its job's name.
    pub name: Option<String>,
    /// Its host.
    pub host: Option<HostName>,
    /// How it ended.
    pub state: State,
    /// Why it did not succeed.
    pub reason: Option<String>,
    /// The head and tail of its standard output.
    pub stdout: String,
    /// What its module or handler returned.
    result: Option<Json>,
}

impl Parent {
    /// What its module or handler returned, as a `T`. No result reads as JSON's `null`.
    pub fn result_as<T: serde::de::DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(self.result.as_ref().map_or("null", Json::as_str))
    }
}

/// A parent that has ended, from its row in a list.
pub fn parent_of(row: crate::listing::TaskRow) -> Parent {
    let result = row.status.result_json().and_then(|text| serde_json::from_str(&text).ok());
    let (id, name, task) = (row.id(), row.job.name.clone(), row.status);
    Parent {
        id,
        name,
        host: task.host,
        state: task.state,
        reason: task.reason,
        stdout: task.stdout,
        result,
    }
}
