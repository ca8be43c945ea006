//! Lists of jobs and tasks: their rows, and the one filter that a store and a scan both apply.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    HostName, JobId, PoolName, State, TaskId,
    fold::{JobFold, TaskStatus},
    wire::{self, Json, Record, is_default},
};

/// Of a job's name, and of its work. Each is a row in a store's index.
const MOST_WORDS: usize = 32;

/// Every condition that is set must hold. A collector does not answer a condition that it does not
/// know, since it would list too much.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    /// A task is in one of these states. In a list of jobs, `succeeded` means that every task is.
    #[serde(skip_serializing_if = "is_default")]
    pub states: Vec<State>,
    /// A task is on this host. `states` then applies to that host's tasks.
    #[serde(skip_serializing_if = "is_default")]
    pub host: Option<HostName>,
    /// The job is for this pool.
    #[serde(skip_serializing_if = "is_default")]
    pub pool: Option<PoolName>,
    /// The job runs this module.
    #[serde(skip_serializing_if = "is_default")]
    pub module: Option<String>,
    /// The job has this name.
    #[serde(skip_serializing_if = "is_default")]
    pub name: Option<String>,
    /// The job has all these tags, each a key and a value.
    #[serde(skip_serializing_if = "is_default")]
    pub tags: Vec<(String, String)>,
    /// The job was submitted at or after this time.
    #[serde(skip_serializing_if = "is_default")]
    pub since: Option<Timestamp>,
    /// The job was submitted at or before this time.
    #[serde(skip_serializing_if = "is_default")]
    pub until: Option<Timestamp>,
    /// The job is not a step of a play.
    #[serde(skip_serializing_if = "is_default")]
    pub without_steps: bool,
    /// The job is a step of one of these plays.
    #[serde(skip_serializing_if = "is_default")]
    pub steps_of: Vec<JobId>,
    /// It is this job. Only the server sets this and `words`, and it asks its store directly.
    #[serde(skip)]
    pub job: Option<JobId>,
    /// The job's name and work have all these [`words`] between them.
    #[serde(skip)]
    pub words: BTreeSet<String>,
}

/// The words that a search compares: runs of letters and digits, in lower case.
pub fn words(text: &str) -> impl Iterator<Item = String> {
    text.split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
}

/// The words that a job is found by. A store's index depends on how they are made.
pub fn words_of(job: &JobSummary) -> BTreeSet<String> {
    let texts = [job.name.as_ref(), job.module.as_ref().or(job.work.as_ref())];
    texts.into_iter().flatten().flat_map(|text| words(text).take(MOST_WORDS)).collect()
}

/// For `JobFilter`, whose crate does not export this trait.
pub trait FromFilter {
    /// The newest `limit` rows that pass `filter`.
    fn from_filter(filter: Filter, limit: Option<usize>) -> Self;
}

impl Filter {
    /// Whether `job` meets the conditions that are not about its tasks.
    pub fn admits_job(&self, job: &JobSummary) -> bool {
        (self.name.is_none() || self.name == job.name)
            && (self.pool.is_none() || self.pool == job.pool)
            && (self.module.is_none() || self.module == job.module)
            && self.tags.iter().all(|(key, value)| job.tags.get(key) == Some(value))
            && self.since.is_none_or(|since| job.submitted_at >= since)
            && self.until.is_none_or(|until| job.submitted_at <= until)
            && self.job.is_none_or(|only| only == job.job)
            && (self.words.is_empty() || self.words.is_subset(&words_of(job)))
            && !(self.without_steps && job.step_of.is_some())
            && (self.steps_of.is_empty()
                || job.step_of.is_some_and(|play| self.steps_of.contains(&play)))
    }

    /// Whether a job is listed whose tasks, or whose tasks on `host`, are in just these states.
    pub fn admits_states(&self, present: &[State]) -> bool {
        let holds = |wanted: &State| match wanted {
            State::Succeeded => present == [State::Succeeded],
            _ => present.contains(wanted),
        };
        !present.is_empty() && (self.states.is_empty() || self.states.iter().any(holds))
    }

    /// Whether a task in `state` can be listed.
    pub fn admits_state(&self, state: State) -> bool {
        self.states.is_empty() || self.states.contains(&state)
    }
}

/// One job in a listing. It serializes as the lines of `hostq jobs --json`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct JobSummary {
    /// Its ID.
    pub job: JobId,
    /// Whether every task is final.
    pub finished: bool,
    /// Its name.
    pub name: Option<String>,
    /// Its tags.
    pub tags: BTreeMap<String, String>,
    /// When it was submitted.
    #[serde(serialize_with = "wire::sortable_time")]
    pub submitted_at: Timestamp,
    /// Who submitted it, by their own account.
    pub submitted_by: Option<String>,
    /// Its target, as it was written.
    pub target: Option<String>,
    /// One line about its work, for people to read.
    pub work: Option<String>,
    /// The job that it is a retry of.
    pub retry_of: Option<JobId>,
    /// How many of its tasks are in each state.
    pub counts: BTreeMap<State, usize>,
    /// The module that it runs.
    pub module: Option<String>,
    /// The pool that it is for.
    pub pool: Option<PoolName>,
    /// If it is a play, the playbook's file.
    pub playbook: Option<String>,
    /// The play that it is a step of.
    pub step_of: Option<JobId>,
}

/// What a job's record says of it, with no tasks counted.
pub fn summary_of_record(job: JobId, record: Option<&Record>) -> JobSummary {
    JobSummary {
        job,
        finished: false,
        name: record.and_then(|record| record.name.clone()),
        tags: record.map(|record| record.tags.clone()).unwrap_or_default(),
        submitted_at: record.map_or(job.time(), |record| record.at),
        submitted_by: record.map(|record| record.by.clone()),
        target: record.map(|record| record.target.clone()),
        work: record.map(Record::summary),
        retry_of: record.and_then(|record| record.retry_of),
        counts: BTreeMap::new(),
        module: record.and_then(Record::module),
        pool: record.and_then(|record| record.pool.clone()),
        playbook: record.and_then(|record| record.playbook.clone()),
        step_of: record.and_then(|record| record.step_of),
    }
}

/// The summary of a job that has been folded in memory.
pub fn summary_of(fold: &JobFold) -> JobSummary {
    let mut summary = summary_of_record(fold.id(), fold.record());
    summary.finished = fold.is_finished();
    fold.task_numbers().for_each(|task| *summary.counts.entry(fold.state(task)).or_default() += 1);
    summary
}

/// How many of a pool's tasks have not ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Backlog {
    /// Those that are due, and wait for a worker.
    pub ready: u64,
    /// Those that wait for their delay to end, or for their next attempt.
    pub delayed: u64,
    /// Those that a worker has said it runs.
    pub running: u64,
}

/// The backlog of each pool that has one.
pub type Backlogs = BTreeMap<PoolName, Backlog>;

impl Backlog {
    /// Counts tasks that are in `state`, and may not start before `due`.
    pub fn add(&mut self, tasks: u64, state: State, due: Option<Timestamp>) {
        match state {
            State::Running => self.running += tasks,
            State::Queued if due.is_some_and(|due| due > wire::now()) => self.delayed += tasks,
            State::Queued => self.ready += tasks,
            _ => {}
        }
    }
}

/// A module and its input.
#[derive(Deserialize)]
pub struct Module {
    /// Its name.
    pub name: String,
    /// Its input.
    #[serde(default)]
    pub args: Json,
    /// Whether each task's input is its item instead.
    #[serde(skip)]
    pub each_args: bool,
}

/// The module that encoded work runs. Unlike `Work`, this also reads the work of a later hostq.
pub fn module_of(work: &str) -> Option<Module> {
    #[derive(Deserialize)]
    struct Work {
        action: Action,
        #[serde(default)]
        each_args: bool,
    }
    #[derive(Deserialize)]
    struct Action {
        module: Module,
    }
    let Work { action, each_args } = serde_json::from_str(work).ok()?;
    Some(Module { each_args, ..action.module })
}

/// One task in a listing. It serializes as the lines of `hostq tasks --json`.
#[derive(Debug, Clone, PartialEq, JsonSchema)]
#[schemars(with = "Line<'static>")]
#[non_exhaustive]
pub struct TaskRow {
    /// Its job.
    pub job: Arc<JobSummary>,
    /// Where it stands. `online` is not looked up.
    pub status: TaskStatus,
}

/// A row of a list of tasks.
pub fn task_row(job: Arc<JobSummary>, status: TaskStatus) -> TaskRow {
    TaskRow { job, status }
}

impl TaskRow {
    /// Its ID, which `status`, `cancel` and `retry` take.
    pub fn id(&self) -> TaskId {
        TaskId { job: self.job.job, task: self.status.task }
    }
}

/// Why a retry of all the tasks in `states` passes over this one, if it does.
pub fn why_not_retried(
    TaskRow { job, status }: &TaskRow,
    states: &[State],
    roster: &HashSet<HostName>,
) -> Option<&'static str> {
    let host = status.host.as_ref().filter(|_| job.pool.is_none());
    // The steps of release 1 name their play only in a tag.
    let is_step = job.tags.get("play").is_some_and(|play| play.parse::<JobId>().is_ok());
    let begins = |start| status.reason.as_ref().is_some_and(|why| why.starts_with(start));
    let is_unwanted =
        [crate::wire::SKIPPED_FOR_PARENT, crate::wire::SKIPPED_FOR_OVERLAP].into_iter().any(begins);
    if status.retried_by.is_some() {
        Some("retried already")
    } else if job.playbook.is_some() || is_step {
        Some("part of a play, which `hostq play --limit` runs again")
    } else if status.state == State::Skipped && is_unwanted {
        Some("skipped for a parent's outcome or an overlap; `hostq retry JOB` runs it all the same")
    } else if status.state == State::Cancelled && !states.contains(&State::Cancelled) {
        Some("cancelled on purpose; filtering by the state `cancelled` picks such tasks")
    } else if host.is_some_and(|host| host.as_str() == "localhost") {
        Some("ran on its submitter's own machine; `hostq retry JOB` runs it on this one")
    } else if host.is_some_and(|host| !roster.contains(host)) {
        Some("its host is no longer on the roster")
    } else {
        None
    }
}

/// One task in a listing, with some fields of its job.
#[derive(Serialize, JsonSchema)]
struct Line<'a> {
    id: TaskId,
    job: JobId,
    name: &'a Option<String>,
    tags: &'a BTreeMap<String, String>,
    module: &'a Option<String>,
    pool: &'a Option<PoolName>,
    #[serde(serialize_with = "wire::sortable_time")]
    submitted_at: Timestamp,
    retry_of: Option<JobId>,
    step_of: Option<JobId>,
    #[serde(flatten)]
    status: &'a TaskStatus,
}

impl Serialize for TaskRow {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let JobSummary { job, ref name, ref tags, ref module, ref pool, .. } = *self.job;
        let JobSummary { submitted_at, retry_of, step_of, .. } = *self.job;
        let (id, status) = (self.id(), &self.status);
        Line { id, job, name, tags, module, pool, submitted_at, retry_of, step_of, status }
            .serialize(to)
    }
}
