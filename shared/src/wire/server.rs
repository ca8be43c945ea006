//! Requests to the server, and its answers.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Json, StoredMessage, is_default};
use crate::{
    JobId, Namespace,
    schedule::{ScheduleSpec, ScheduleStatus},
};

/// Signed, unless it only reads. Goes to the server that leads, under the key `server`.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServerRequest {
    /// The namespace that it is meant for.
    pub namespace: Namespace,
    /// The answer's routing key is `reply.<this>`.
    pub reply: Uuid,
    /// A random value. The server acts on each once, and gives a repeat the first answer.
    pub nonce: Uuid,
    /// When the request lapses.
    pub expires: Timestamp,
    /// Who asks, by their own account.
    #[serde(default, skip_serializing_if = "is_default")]
    pub by: String,
    /// The comment of the signer's key, by their own account.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key_comment: Option<String>,
    /// What is asked.
    #[schemars(with = "Ask")]
    pub ask: Json,
}

impl fmt::Debug for ServerRequest {
    // It can hold secrets.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "ServerRequest({})", self.nonce)
    }
}

/// What a request asks of the server. It refuses one with a field that it does not know.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Ask {
    /// Keep this job, and release its tasks as its record says.
    Drive(Box<Handover>),
    /// Change a rollout that the server drives.
    Steer {
        /// The rollout.
        job: JobId,
        /// What to do.
        change: RolloutChange,
    },
    /// Add a schedule, or replace the one of that name.
    AddSchedule(Box<ScheduleSpec>),
    /// Change a schedule.
    ChangeSchedule {
        /// Its name.
        name: String,
        /// What to do.
        change: ScheduleChange,
    },
    /// Give a page of the schedules, by name. An empty one is the last.
    ListSchedules {
        /// The last name of the page before.
        after: String,
    },
}

/// All that it takes to send a job's tasks.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Handover {
    /// The job.
    pub job: JobId,
    /// Its record, or the record's parts, signed by the key that asks. The server publishes them.
    pub record: Vec<StoredMessage>,
    /// The values of the work's secret variables.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secrets: BTreeMap<String, String>,
    /// The submitter's W3C trace context.
    #[serde(default, skip_serializing_if = "is_default")]
    pub traceparent: Option<String>,
}

/// What can be done to a rollout.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RolloutChange {
    /// Release no more tasks.
    Pause,
    /// Undo a pause.
    Resume,
    /// Let it go past its first wave.
    Approve,
}

/// What can be done to a schedule.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ScheduleChange {
    /// Make no runs.
    Pause,
    /// Undo a pause. Nothing is made up for.
    Resume,
    /// Make a run now.
    Run,
    /// Remove it. Its runs go on.
    Remove,
}

/// The server's answer to a request.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServerAnswer {
    /// The request's.
    pub nonce: Uuid,
    /// What came of it.
    pub outcome: Outcome,
}

/// What came of a request.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// It is done.
    Done,
    /// The server has this job. For a unique key that is taken, it is the job that has the key.
    Job(JobId),
    /// These schedules.
    Schedules(Vec<ScheduleStatus>),
    /// The request is malformed, or its signer may not ask it, for this reason.
    Refused(String),
    /// There is no such parent or schedule, as this says.
    NotFound(String),
    /// The server does not drive that job.
    NotDriven,
    /// That job's ID belongs to other work.
    Conflict(JobId),
    /// The server cannot tell just now, for this reason, and has done nothing.
    Unavailable(String),
}
