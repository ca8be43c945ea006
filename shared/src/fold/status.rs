//! One task's row, as readers show it.

use std::{fmt, time::Duration};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer, de::DeserializeOwned, ser::SerializeStruct};
use serde_json::Value;

use super::facts::{Report, TaskContext, TaskFacts};
use crate::{
    Author, HostName, TaskId,
    wire::{self, Json, State, TaskProgress},
};

/// Where one task stands. It serializes as the rows of `--json`.
#[derive(Debug, Clone, PartialEq, JsonSchema)]
#[non_exhaustive]
pub struct TaskStatus {
    /// Its number in the job, from 0.
    pub task: u32,
    /// Its host; none for a pool task that nobody has taken.
    pub host: Option<HostName>,
    /// Its item, in a job that has items. If it has arguments of its own, their JSON text.
    pub item: Option<String>,
    /// Its state.
    pub state: State,
    /// Why it did not succeed, or what it waits for.
    pub reason: Option<String>,
    /// How far it last said that it was. Only a running task has this.
    pub progress: Option<Box<TaskProgress>>,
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
    /// What a module or handler returned. A `Value` rounds numbers past 64 bits, which
    /// [`TaskStatus::result_as`] and [`TaskStatus::result_json`] do not.
    pub result: Option<Value>,
    /// The host's text of the result, where `result` does not give it back exactly.
    #[schemars(skip)]
    exact_result: Option<Json>,
    /// How many times it has started: once for each attempt, and again for each takeover in a pool.
    pub attempts: u32,
    /// Each start that a worker has reported, oldest first.
    pub starts: Vec<Start>,
    /// When the last attempt started, by the host's clock.
    pub started_at: Option<Timestamp>,
    /// When the task became final.
    pub finished_at: Option<Timestamp>,
    /// Every attempt that did not succeed, oldest first.
    pub errors: Vec<AttemptError>,
    /// What the last try of a failed check printed.
    pub check_output: Option<String>,
    /// Whether the host of an unfinished task is online; none if that was not looked up.
    pub online: Option<bool>,
    /// Whether its start deadline has passed with no word from the host.
    pub overdue: bool,
    /// Who first asked to cancel it, whether or not that came in time.
    pub cancelled_by: Option<Box<Author>>,
    /// The latest task of a retry that runs it again.
    pub retried_by: Option<TaskId>,
    /// Why its host takes no work, if that is what the task waits for. `reason` then says the same
    /// in words. It is not serialized.
    #[schemars(skip)]
    pub unavailable: Option<Unavailable>,
}

/// Why a host takes no work.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Unavailable {
    /// Its worker is not connected.
    Offline,
    /// It starts nothing until it is enabled.
    Drained,
    /// Its worker cannot run tasks, and gives this reason.
    Problem(String),
}

impl fmt::Display for Unavailable {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Offline => formatter.write_str("the host is offline"),
            Self::Drained => formatter.write_str("the host is drained"),
            Self::Problem(problem) => write!(formatter, "the host takes no work: {problem}"),
        }
    }
}

/// One start of a task.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Start {
    /// The attempt, from 1. A pool task that another worker takes over keeps its attempt.
    pub attempt: u32,
    /// When, by the worker's clock.
    #[serde(serialize_with = "wire::sortable_time")]
    pub started_at: Timestamp,
    /// The worker.
    pub host: HostName,
}

/// One attempt that did not succeed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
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
        match self.exact_result() {
            Some(exact) => exact.parse(),
            None => T::deserialize(self.result.as_ref().unwrap_or(&Value::Null)),
        }
    }

    /// The result as one line of JSON, with every number as its host wrote it.
    pub fn result_json(&self) -> Option<String> {
        let exact = self.exact_result().map(|exact| exact.as_str().into());
        exact.or_else(|| self.result.as_ref().map(Value::to_string))
    }

    /// A caller may have changed `result`, and then that counts.
    fn exact_result(&self) -> Option<&Json> {
        self.exact_result.as_ref().filter(|exact| exact.parse().ok() == self.result)
    }
}

impl Serialize for TaskStatus {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let exact = self.exact_result().filter(|_| to.is_human_readable());
        let time = |time: Option<Timestamp>| time.map(|time| format!("{time:.3}"));
        let mut row = to.serialize_struct("TaskStatus", 22)?;
        macro_rules! fields {
            ($($name:ident),*) => { $(row.serialize_field(stringify!($name), &self.$name)?;)* };
        }
        fields!(task, host, item, state, reason, exit_code, signal, stdout, stderr, truncated);
        match exact {
            Some(exact) => row.serialize_field("result", exact)?,
            None => row.serialize_field("result", &self.result)?,
        }
        fields!(attempts);
        row.serialize_field("started_at", &time(self.started_at))?;
        row.serialize_field("finished_at", &time(self.finished_at))?;
        fields!(errors, check_output, online, overdue, starts, cancelled_by, retried_by);
        fields!(progress);
        row.end()
    }
}

/// How long a task's last attempt ran, by its host's clock.
pub fn took(task: &TaskStatus) -> Option<Duration> {
    task.finished_at?.duration_since(task.started_at?).try_into().ok()
}

/// A result as a `Value`, and also as text if the `Value` does not give that back.
fn read_result(text: Option<&Json>) -> (Option<Value>, Option<Json>) {
    let result: Option<Value> = text.and_then(|text| text.parse().ok());
    let exact = text.filter(|text| Json::of(&result) != **text);
    (result, exact.and_then(|text| Json::encode(text).ok()))
}

/// Reads a row that was serialized, as in a collector's answer.
pub fn parse_status(json: &str) -> serde_json::Result<TaskStatus> {
    macro_rules! read {
        ($($name:ident: $type:ty,)*) => {{
            #[derive(Deserialize)]
            struct Row { result: Option<Json>, $($name: $type,)* }
            let row: Row = serde_json::from_str(json)?;
            let (result, exact_result) = read_result(row.result.as_ref());
            Ok(TaskStatus { result, exact_result, unavailable: None, $($name: row.$name,)* })
        }};
    }
    read! {
        task: u32,
        host: Option<HostName>,
        item: Option<String>,
        state: State,
        reason: Option<String>,
        progress: Option<Box<TaskProgress>>,
        exit_code: Option<i32>,
        signal: Option<i32>,
        stdout: String,
        stderr: String,
        truncated: bool,
        attempts: u32,
        starts: Vec<Start>,
        started_at: Option<Timestamp>,
        finished_at: Option<Timestamp>,
        errors: Vec<AttemptError>,
        check_output: Option<String>,
        online: Option<bool>,
        overdue: bool,
        cancelled_by: Option<Box<Author>>,
        retried_by: Option<TaskId>,
    }
}

impl TaskFacts {
    /// The task's row. `item` is the record's; without a record, the host's word is taken.
    pub fn status(&self, task: u32, context: TaskContext<'_>, item: Option<&str>) -> TaskStatus {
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
        let mut failed: Vec<_> = self
            .reports(context)
            .filter(|report| report.event.started_at.is_some())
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
        let starts = self.starts(context);
        let (result, exact_result) = read_result(own.and_then(|event| event.result.as_ref()));
        let speaker = verdict.report.map(|report| &report.host);
        TaskStatus {
            task,
            host: context.host.map(|host| &host.name).or(speaker).cloned(),
            item: item.map(String::from).or_else(|| event?.item.clone()),
            state: verdict.state,
            reason,
            progress: own
                .filter(|_| verdict.state == State::Running)
                .and_then(|event| event.progress.clone()),
            exit_code: own.and_then(|event| event.exit_code),
            signal: own.and_then(|event| event.signal),
            stdout: own.map(|event| event.stdout.clone()).unwrap_or_default(),
            stderr: own.map(|event| event.stderr.clone()).unwrap_or_default(),
            truncated: own.is_some_and(|event| event.truncated),
            result,
            exact_result,
            attempts: starts.last().map_or(0, |last| last.attempt).max(starts.len() as u32),
            starts,
            started_at: event.and_then(|event| event.started_at),
            finished_at: match verdict.decision {
                Some((_, at)) => at,
                None => own.filter(|event| event.is_result()).map(|event| event.at),
            },
            errors: errors.collect(),
            check_output: own.and_then(|event| event.check_output.clone()),
            online: None,
            overdue: false,
            cancelled_by: self.first_cancel().and_then(|(_, by)| by.cloned().map(Box::new)),
            retried_by: self.retried_by(),
            unavailable: None,
        }
    }

    fn starts(&self, context: TaskContext<'_>) -> Vec<Start> {
        let start = |Report { event, host, .. }: &Report| {
            Some(Start {
                attempt: event.attempt,
                started_at: event.started_at?,
                host: host.clone(),
            })
        };
        let mut starts: Vec<Start> = self.reports(context).filter_map(start).collect();
        starts.sort_by(|a, b| b.cmp(a));
        // A host starts an attempt once. Any earlier start of it turned out not to have begun.
        starts.dedup_by(|a, b| a == b || (context.host.is_some() && a.attempt == b.attempt));
        starts.reverse();
        starts.shrink_to_fit();
        starts
    }
}
