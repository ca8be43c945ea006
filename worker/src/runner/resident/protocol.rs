//! The lines between a worker and a handler process. `docs/handlers.md` describes them.

use std::{borrow::Cow, collections::BTreeMap};

use hostq_shared::{
    HostName, JobId,
    wire::{Json, OutputStream, Parent},
};
use serde::{Deserialize, Serialize};

pub(super) const VERSION: u32 = 1;
/// Room for a result of the largest size in which every character is escaped.
pub(super) const LONGEST_LINE: usize = 16 << 20;

/// A line from the worker. A handler ignores kinds and fields that it does not know.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub(super) enum FromWorker<'a> {
    /// Start this task now, and answer with `done` or `failed`.
    Run {
        /// Names the task in every later line. It is never used twice on one socket.
        id: u64,
        /// One of the names in `ready`.
        module: &'a str,
        /// The task's arguments. No arguments are `null` or `{}`.
        args: &'a Json,
        /// The job's ID.
        job: JobId,
        /// The task's number in the job, from 0.
        task: u32,
        /// The attempt, from 1.
        attempt: u32,
        /// The worker's name.
        host: &'a HostName,
        /// The task's item, in a job that has items.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        item: Option<&'a str>,
        /// The variables that the job set, secret or not.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        env: BTreeMap<&'a str, &'a str>,
        /// The submitter's W3C trace context.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        traceparent: Option<&'a str>,
        /// The tasks that the job has waited for.
        #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
        parents: &'a [Parent],
    },
    /// The task was cancelled or is out of time. End it and answer, or the process is killed.
    Cancel {
        /// The task, which may have been answered already.
        id: u64,
    },
    /// Needs no answer. By it the worker sees that the process reads again.
    Noop {},
}

/// A line from a handler process. The worker ignores fields that it does not know.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub(super) enum FromHandler<'a> {
    /// The first line: the process can run tasks.
    Ready(Ready),
    /// The task succeeded.
    Done {
        /// The task.
        id: u64,
        /// Up to 1 MiB of JSON; `null` if it is left out.
        #[serde(default)]
        result: Json,
    },
    /// The task failed.
    Failed {
        /// The task.
        id: u64,
        /// Why.
        reason: String,
        /// Whether to make no further attempt, whatever retries are left.
        #[serde(default)]
        permanent: bool,
    },
    /// How far the task is.
    Progress {
        /// The task.
        id: u64,
        /// How much is done.
        done: u64,
        /// How much there is in all; 0 if that is not known.
        total: u64,
        /// What it is doing.
        #[serde(default, borrow)]
        message: Cow<'a, str>,
    },
    /// The task printed something.
    Output {
        /// The task.
        id: u64,
        /// Which of its outputs.
        stream: OutputStream,
        /// The text, with its own line ends.
        #[serde(borrow)]
        text: Cow<'a, str>,
    },
}

/// What a process offers.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct Ready {
    /// The version of this protocol, which is 1.
    pub(super) v: u32,
    /// The names of its modules.
    pub(super) modules: Vec<String>,
    /// The most tasks that it can run at once. Left out, it takes as many as it is sent.
    pub(super) concurrency: Option<std::num::NonZeroUsize>,
}

/// The task that an unreadable line is about, and whether the line was meant as its answer.
pub(super) fn subject_of(line: &[u8]) -> Option<(u64, bool)> {
    #[derive(Deserialize)]
    #[serde(rename_all = "snake_case")]
    enum Subject {
        Done { id: u64 },
        Failed { id: u64 },
        Progress { id: u64 },
        Output { id: u64 },
    }
    Some(match serde_json::from_str(&String::from_utf8_lossy(line)).ok()? {
        Subject::Done { id } | Subject::Failed { id } => (id, true),
        Subject::Progress { id } | Subject::Output { id } => (id, false),
    })
}

#[cfg(test)]
mod tests {
    use std::{env, fs};

    use super::*;

    /// One line between a hostq worker and a handler process, in version 1 of the protocol.
    #[derive(schemars::JsonSchema)]
    #[serde(untagged)]
    #[expect(dead_code, reason = "only its schema is used")]
    enum HandlerLine<'a> {
        FromWorker(FromWorker<'a>),
        FromHandler(FromHandler<'a>),
    }

    #[test]
    fn the_published_schema_of_handlers_is_that_of_the_types() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/protocol/handlers.schema.json");
        let fresh = format!("{:#}\n", schemars::schema_for!(HandlerLine<'_>).to_value());
        if env::var_os("HOSTQ_WRITE_SCHEMA").is_some() {
            fs::write(path, &fresh).unwrap();
        }
        let is_fresh = fs::read_to_string(path).unwrap() == fresh;
        assert!(is_fresh, "it is stale; run: HOSTQ_WRITE_SCHEMA=1 scripts/test published_schema");
    }
}
