//! One task's row, as readers show it.

use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};

use super::{Context, TaskFacts};
use crate::{
    HostName,
    wire::{self, State},
};

/// Where one task stands. It serializes as the rows of `--json`.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct TaskStatus {
    /// Its number in the job, from 0.
    pub task: u32,
    /// Its host; none for a pool task that nobody has taken.
    pub host: Option<HostName>,
    /// Its item, in a job that has items.
    pub item: Option<String>,
    /// Its state.
    pub state: State,
    /// Why it did not succeed, or what it waits for.
    pub reason: Option<String>,
    /// The process's exit code.
    pub exit_code: Option<i32>,
    /// The signal that ended the process.
    pub signal: Option<i32>,
    /// The head and tail of standard output, with U+FFFD for bytes that are not UTF-8.
    pub stdout: String,
    /// The same of standard error.
    pub stderr: String,
    /// Whether the task printed more than `stdout` and `stderr` hold.
    pub truncated: bool,
    /// What a module or handler returned.
    pub result: Option<serde_json::Value>,
    /// How many attempts have started.
    pub attempts: u32,
    /// When the last attempt started, by the host's clock.
    #[serde(serialize_with = "wire::sortable_time_if_any")]
    pub started_at: Option<Timestamp>,
    /// When the task became final.
    #[serde(serialize_with = "wire::sortable_time_if_any")]
    pub finished_at: Option<Timestamp>,
    /// Every attempt that did not succeed, oldest first.
    pub errors: Vec<AttemptError>,
    /// What the last try of a failed check printed.
    pub check_output: Option<String>,
    /// Whether the host of an unfinished task is online; none if that was not looked up.
    pub online: Option<bool>,
    /// Whether its start deadline has passed with no word from the host.
    pub overdue: bool,
    /// Whether `reason` says that its host is offline, drained or in trouble.
    #[doc(hidden)]
    #[serde(skip)]
    pub waits_for_host: bool,
}

/// One attempt that did not succeed.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct AttemptError {
    /// Which attempt, from 1.
    pub attempt: u32,
    /// Where it ran.
    pub host: HostName,
    /// How it ended.
    pub state: State,
    /// Why.
    pub reason: String,
    /// The head and tail of its standard error.
    pub stderr: String,
    /// When it ended.
    #[serde(serialize_with = "wire::sortable_time")]
    pub finished_at: Timestamp,
}

impl TaskStatus {
    /// The module's or handler's result as a `T`; no result reads as JSON's `null`. For a task that
    /// has not succeeded it is an error, which gives the state and the reason.
    pub fn result_as<T: DeserializeOwned>(&self) -> Result<T, serde_json::Error> {
        if self.state != State::Succeeded {
            let Self { task, state, .. } = self;
            let why = self.reason.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
            return Err(serde::de::Error::custom(format!(
                "task {task} has no result ({state}){why}"
            )));
        }
        T::deserialize(self.result.as_ref().unwrap_or(&serde_json::Value::Null))
    }
}

impl TaskFacts {
    /// The task's row. `item` is the record's; without a record, the host's word is taken.
    pub fn status(&self, task: u32, context: Context<'_>, item: Option<&str>) -> TaskStatus {
        let verdict = self.verdict(context);
        let event = verdict.report.map(|report| &report.event);
        let own = event.filter(|_| verdict.decision.is_none());
        let reason = match (verdict.decision, own) {
            (Some((reason, _)), _) => Some(reason.to_owned()),
            (_, Some(event)) if verdict.state.is_final() => event.reason.clone(),
            _ if self.cancel_requested_at().is_some() => Some("cancel requested".into()),
            (_, Some(event)) => match (event.retry_at, &event.reason) {
                (Some(at), Some(why)) => {
                    Some(format!("attempt {}: {why}; the next is due at {at:.0}", event.attempt))
                }
                (_, reason) => reason.clone(),
            },
            _ => None,
        };
        let started = self.reports(context).filter(|report| report.event.started_at.is_some());
        let mut failed: Vec<_> = started
            .clone()
            .filter(|report| {
                report.event.state.is_final() && report.event.state != State::Succeeded
            })
            .collect();
        failed.sort();
        let errors = failed.into_iter().map(|report| AttemptError {
            attempt: report.event.attempt,
            host: report.host.clone(),
            state: report.event.state,
            reason: report.event.reason.clone().unwrap_or_default(),
            stderr: report.event.stderr.clone(),
            finished_at: report.event.at,
        });
        let speaker = verdict.report.map(|report| &report.host);
        TaskStatus {
            task,
            host: context.host.map(|host| &host.name).or(speaker).cloned(),
            item: item.map(String::from).or_else(|| event?.item.clone()),
            state: verdict.state,
            reason,
            exit_code: own.and_then(|event| event.exit_code),
            signal: own.and_then(|event| event.signal),
            stdout: own.map(|event| event.stdout.clone()).unwrap_or_default(),
            stderr: own.map(|event| event.stderr.clone()).unwrap_or_default(),
            truncated: own.is_some_and(|event| event.truncated),
            result: own.and_then(|event| event.result.as_ref()?.parse().ok()),
            attempts: started.map(|report| report.event.attempt).max().unwrap_or(0),
            started_at: event.and_then(|event| event.started_at),
            finished_at: match verdict.decision {
                Some((_, at)) => at,
                None => own.filter(|event| event.is_result()).map(|event| event.at),
            },
            errors: errors.collect(),
            check_output: own.and_then(|event| event.check_output.clone()),
            online: None,
            overdue: false,
            waits_for_host: false,
        }
    }
}
