//! Listing the jobs in the history.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    ops::ControlFlow,
    time::Duration,
};

use hostq_link::Position;
use hostq_shared::{
    Content, Entry, HostName, JobId, State,
    fold::JobFold,
    topology::Topic,
    wire::{self, Message},
};
use jiff::Timestamp;
use serde::Serialize;

use crate::{Client, Error, history::read_to_the_end};

/// Most listings want recent jobs, so the search widens only until it has enough.
const LOOK_BACK_SECONDS: [u64; 3] = [60, 3600, 24 * 3600];

/// Which jobs to list. Every condition that is set must hold.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct JobFilter {
    state: Option<State>,
    host: Option<HostName>,
    name: Option<String>,
    tags: Vec<(String, String)>,
    since: Option<Timestamp>,
    until: Option<Timestamp>,
    limit: Option<usize>,
}

impl JobFilter {
    /// Every job in the history.
    pub fn all() -> Self {
        Self::default()
    }

    /// Jobs with a task in this state; for `Succeeded`, with every task in it.
    pub fn state(mut self, state: State) -> Self {
        self.state = Some(state);
        self
    }

    /// Jobs with a task on this host. A state then applies to that host's tasks.
    pub fn host(mut self, host: HostName) -> Self {
        self.host = Some(host);
        self
    }

    /// Jobs of this name.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Jobs with this tag.
    pub fn tag(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.tags.push((key.into(), value.into()));
        self
    }

    /// Jobs submitted at or after this time.
    pub fn since(mut self, time: Timestamp) -> Self {
        self.since = Some(time);
        self
    }

    /// Jobs submitted at or before this time.
    pub fn until(mut self, time: Timestamp) -> Self {
        self.until = Some(time);
        self
    }

    /// Only this many, the newest.
    pub fn limit(mut self, jobs: usize) -> Self {
        self.limit = Some(jobs);
        self
    }

    fn matches(&self, job: &JobSummary, fold: &JobFold) -> bool {
        let is_concerned = |task: &u32| self.host.is_none() || fold.status(*task).host == self.host;
        let mut states =
            fold.task_numbers().filter(is_concerned).map(|task| fold.state(task)).peekable();
        (self.name.is_none() || self.name == job.name)
            && self.tags.iter().all(|(key, value)| job.tags.get(key) == Some(value))
            && self.since.is_none_or(|since| job.submitted_at >= since)
            && self.until.is_none_or(|until| job.submitted_at <= until)
            && states.peek().is_some()
            && match self.state {
                Some(State::Succeeded) => states.all(|state| state == State::Succeeded),
                Some(wanted) => states.any(|state| state == wanted),
                None => true,
            }
    }
}

/// One job in a listing. It serializes as the lines of `hostq jobs --json`.
#[derive(Debug, Clone, PartialEq, Serialize)]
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
    #[serde(serialize_with = "hostq_shared::wire::sortable_time")]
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
}

impl JobSummary {
    fn of(fold: &JobFold) -> Self {
        let record = fold.record();
        let mut counts = BTreeMap::new();
        fold.task_numbers().for_each(|task| *counts.entry(fold.state(task)).or_default() += 1);
        Self {
            job: fold.id(),
            finished: fold.is_finished(),
            name: record.and_then(|record| record.name.clone()),
            tags: record.map(|record| record.tags.clone()).unwrap_or_default(),
            submitted_at: record.map_or(fold.id().time(), |record| record.at),
            submitted_by: record.map(|record| record.by.clone()),
            target: record.map(|record| record.target.clone()),
            work: record.map(|record| record.summary()),
            retry_of: record.and_then(|record| record.retry_of),
            counts,
        }
    }
}

impl Client {
    /// The jobs in the history that pass `filter`, newest first.
    pub async fn jobs(&self, filter: JobFilter) -> Result<Vec<JobSummary>, Error> {
        let limit = filter.limit.unwrap_or(usize::MAX);
        let ago = |time: Timestamp, seconds| time.checked_sub(Duration::from_secs(seconds)).ok();
        // A submitter's clock may be ahead of the broker's.
        let earliest = filter.since.and_then(|since| ago(since, 120));
        let recent = LOOK_BACK_SECONDS.map(|seconds| ago(wire::now(), seconds));
        let recent = recent.into_iter().filter(|start| *start > earliest && filter.limit.is_some());
        let mut found = BTreeMap::new();
        for start in recent.chain([earliest]).collect::<Vec<_>>() {
            let mut keep = |fold: &JobFold| {
                let summary = JobSummary::of(fold);
                if fold.size_of_missing_record().is_none() && filter.matches(&summary, fold) {
                    found.insert((summary.submitted_at, summary.job), summary);
                }
                if found.len() > limit {
                    found.pop_first();
                }
            };
            let from = start.map_or(Position::First, Position::Time);
            self.fold_all(from, &mut keep).await?.iter().for_each(keep);
            if found.len() >= limit {
                break;
            }
        }
        Ok(found.into_values().rev().collect())
    }

    pub(crate) async fn open_jobs(&self) -> Result<Vec<JobFold>, Error> {
        self.fold_all(Position::First, |_| {}).await
    }

    /// Folds every job, without its output. A job that no later message can change goes to
    /// `on_definitive` and is dropped, to save memory. The other jobs are returned.
    async fn fold_all(
        &self,
        from: Position,
        mut on_definitive: impl FnMut(&JobFold),
    ) -> Result<Vec<JobFold>, Error> {
        let (mut open, mut done) = (HashMap::<JobId, JobFold>::new(), HashSet::new());
        let visit = |entry: &Entry| {
            let is_wanted = |topic: Topic| topic.job().is_none_or(|job| !done.contains(&job));
            let wanted = entry.topic().is_some_and(is_wanted).then_some(entry);
            let Some(mut message) = wanted.and_then(Entry::decode) else {
                return ControlFlow::Continue(());
            };
            if let Content::Message(Message::Events(events)) = &mut message.content {
                events.events.iter_mut().for_each(wire::Event::drop_output);
            }
            let Some(job) = message.topic.job() else {
                open.values_mut().for_each(|fold| fold.apply(message.clone()));
                return ControlFlow::Continue(());
            };
            let fold = open.entry(job).or_insert_with(|| JobFold::new(job));
            fold.apply(message);
            if fold.is_definitive() {
                on_definitive(fold);
                open.remove(&job);
                done.insert(job);
            }
            ControlFlow::Continue(())
        };
        if let Some(error) = read_to_the_end(self.link(), from, visit).await? {
            tracing::warn!("this may not be the latest: {error}");
        }
        Ok(open.into_values().collect())
    }
}
