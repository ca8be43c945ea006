//! A whole job, as it stands.

use std::collections::{BTreeMap, HashSet};

use hostq_shared::{
    HostName, JobId, State,
    fold::{JobFold, TaskStatus},
    link::BrokerError,
    topology::Route,
};
use jiff::Timestamp;
use serde::Serialize;

use crate::{Client, Error, hosts::hindrance, target::Announced};

/// Where a job stands, with a row for every task. It serializes as the lines of `--json`.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct JobStatus {
    /// Its ID.
    pub job: JobId,
    /// Whether every task is final.
    pub finished: bool,
    /// Its name.
    pub name: Option<String>,
    /// Its tags.
    pub tags: BTreeMap<String, String>,
    /// When it was submitted; none for a job with no record.
    #[serde(serialize_with = "hostq_shared::wire::sortable_time_if_any")]
    pub submitted_at: Option<Timestamp>,
    /// The job that it is a retry of.
    pub retry_of: Option<JobId>,
    /// What a reader should know besides, such as that this reading may be incomplete.
    pub note: Option<String>,
    /// Its tasks, by number.
    pub tasks: Vec<TaskStatus>,
    #[doc(hidden)]
    #[serde(skip)]
    pub local_scope: Option<JobId>,
}

impl JobStatus {
    /// Whether the job is finished and every task succeeded.
    pub fn succeeded(&self) -> bool {
        self.finished && self.tasks.iter().all(|task| task.state == State::Succeeded)
    }

    pub(crate) fn of(fold: &JobFold) -> Self {
        let record = fold.record();
        let unheard = fold
            .size_of_missing_record()
            .map_or(0, |size| (size as usize).saturating_sub(fold.size()));
        let finished = fold.is_finished() && unheard == 0;
        let unconfirmed =
            record.is_some_and(|r| r.rollout.is_none() && r.size() > 1) && !fold.is_submitted();
        let note = if unheard > 0 {
            Some(format!(
                "the job's record is gone from the history, and so are {unheard} of its tasks"
            ))
        } else if unconfirmed && !finished {
            Some(format!(
                "the submit is still going on, or broke off; `hostq resume {}` completes it",
                fold.id()
            ))
        } else {
            None
        };
        Self {
            job: fold.id(),
            finished,
            name: record.and_then(|record| record.name.clone()),
            tags: record.map(|record| record.tags.clone()).unwrap_or_default(),
            submitted_at: record.map(|record| record.at),
            retry_of: record.and_then(|record| record.retry_of),
            note,
            tasks: fold.task_numbers().map(|task| fold.status(task)).collect(),
            local_scope: record.and_then(|record| record.local_scope),
        }
    }
}

impl Client {
    /// Where a job stands now. Reading consumes nothing, and needs nothing but the ID.
    pub async fn status(&self, job: JobId) -> Result<JobStatus, Error> {
        let reading = self.read(job).await?;
        let mut status = self.status_with_hosts(&reading.fold).await;
        if let Some(doubt) = reading.doubt {
            status.note = Some(format!("this may not be the latest: {doubt}"));
        }
        Ok(status)
    }

    /// The status, with what the broker can tell of why unfinished tasks wait.
    pub(crate) async fn status_with_hosts(&self, fold: &JobFold) -> JobStatus {
        let mut status = JobStatus::of(fold);
        let waits = |task: &TaskStatus| task.state == State::Queued && task.reason.is_none();
        let Ok(offline) = self.offline_hosts(fold).await else { return status };
        let mut hindrances = BTreeMap::new();
        if status.tasks.iter().any(|task| waits(task) && task.host.is_some()) {
            hindrances = self
                .0
                .roster
                .ask(self.link(), |roster| Ok(hindered(roster)))
                .await
                .unwrap_or_default();
        }
        let on_hosts = fold.record().is_some_and(|record| record.pool.is_none());
        for task in status.tasks.iter_mut().filter(|task| on_hosts && !task.state.is_final()) {
            let Some(host) = &task.host else { continue };
            task.online = Some(!offline.contains(host));
            if waits(task) {
                let (problem, drained) = hindrances.get(host).cloned().unwrap_or_default();
                task.reason = hindrance(problem.as_deref(), drained, !offline.contains(host));
                task.waits_for_host = task.reason.is_some();
            }
        }
        status
    }

    /// The hosts that have unfinished tasks in the job and are offline.
    pub(crate) async fn offline_hosts(
        &self,
        fold: &JobFold,
    ) -> Result<HashSet<HostName>, BrokerError> {
        let Some(record) = fold.record().filter(|_| !fold.is_finished()) else {
            return Ok(HashSet::new());
        };
        let unfinished = fold.task_numbers().filter(|task| !fold.state(*task).is_final());
        let hosts: HashSet<&HostName> =
            unfinished.filter_map(|task| Some(&record.place(task).host?.name)).collect();
        let offline: HashSet<Route> =
            self.offline(hosts.iter().map(|host| record.route_to(host)).collect()).await?;
        Ok(hosts
            .into_iter()
            .filter(|host| offline.contains(&record.route_to(host)))
            .cloned()
            .collect())
    }
}

/// The problem of each host that has one or is drained, and whether it is drained.
fn hindered(roster: &Announced) -> BTreeMap<HostName, (Option<String>, bool)> {
    let hindered = roster.iter().filter(|(_, host)| host.drained || host.problem.is_some());
    hindered.map(|(name, host)| (name.clone(), (host.problem.clone(), host.drained))).collect()
}
