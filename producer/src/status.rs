//! A whole job, as it stands.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use hostq_link::BrokerError;
use hostq_shared::{
    Author, JobId, JobOrTask, JobStatusExt, State, TaskId, author,
    fold::{JobFold, TaskStatus},
    topology::Route,
    wire::{Waits, why_held},
};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use crate::{Client, Error, availability::Queue, gone::Enqueued};

/// Where a job stands, with a row for every task. It serializes as the lines of `--json`.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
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
    /// One line about its work, for people to read.
    pub work: Option<String>,
    /// Its target, as it was written.
    pub target: Option<String>,
    /// Who submitted and signed it.
    pub signer: Option<Author>,
    /// If it is a play, the playbook's file.
    pub playbook: Option<String>,
    /// The play that it is a step of.
    pub step_of: Option<JobId>,
    /// The module that it runs.
    pub module: Option<String>,
    /// Who approved it, if it is a rollout that needed that.
    pub approved_by: Option<Author>,
    /// When they did.
    #[serde(serialize_with = "hostq_shared::wire::sortable_time_if_any")]
    pub approved_at: Option<Timestamp>,
    /// What a reader should know besides, such as that this reading may be incomplete.
    pub note: Option<String>,
    /// Its tasks, by number.
    pub tasks: Vec<TaskStatus>,
    #[serde(skip)]
    pub(crate) local_scope: Option<JobId>,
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
        let note = if let Some(why) = fold.unreadable() {
            Some(format!("a message of this job was skipped, because {why}; upgrade hostq"))
        } else if unheard > 0 {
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
            work: record.map(|record| record.summary()),
            target: record.map(|record| record.target.clone()),
            signer: record
                .map(|record| author(&record.by, record.key_comment.as_deref(), fold.signer())),
            playbook: record.and_then(|record| record.playbook.clone()),
            step_of: record.and_then(|record| record.step_of),
            module: record.and_then(|record| record.module()),
            approved_by: fold.gate().and_then(|gate| gate.approved_by.clone()),
            approved_at: fold.gate().and_then(|gate| gate.approved_at),
            note,
            tasks: tasks_of(fold),
            local_scope: record.and_then(|record| record.local_scope),
        }
    }
}

/// Every task's row. Those that a server holds say what they wait for.
fn tasks_of(fold: &JobFold) -> Vec<TaskStatus> {
    let mut tasks: Vec<_> = fold.task_numbers().map(|task| fold.status(task)).collect();
    let Some(record) = fold.record().filter(|it| it.rollout.is_some() && !fold.is_finished())
    else {
        return tasks;
    };
    let states = Vec::from_iter(BTreeSet::from_iter(tasks.iter().map(|task| task.state)));
    let why = why_held(
        Waits::of(record).as_ref(),
        fold.gate(),
        record.start_window(record.at).0,
        &states,
    );
    tasks
        .iter_mut()
        .filter(|task| task.state == State::Held)
        .for_each(|task| task.reason = why.clone());
    tasks
}

impl JobStatusExt for JobStatus {
    fn local_scope(&self) -> Option<JobId> {
        self.local_scope.filter(|_| !self.is_play())
    }
}

impl Client {
    /// Where a job stands now. Reading consumes nothing, and needs nothing but the ID.
    pub async fn status(&self, job: JobId) -> Result<JobStatus, Error> {
        self.status_of(job.into()).await
    }

    /// As [`Client::status`], for the job as if it had only this task. It reads no other's output.
    pub async fn task_status(&self, task: TaskId) -> Result<JobStatus, Error> {
        self.status_of(task.into()).await
    }

    async fn status_of(&self, wanted: JobOrTask) -> Result<JobStatus, Error> {
        let reading = self.read_with_retries(wanted).await?;
        let mut status = self.status_with_hosts(&reading.fold).await;
        if let Some(error) = reading.marker_error {
            status.note = Some(format!("this may not be the latest: {error}"));
        } else if reading.unread_from.is_some() {
            let why = "the history is too long to search for retries of this job; a collector would know them";
            status.note.get_or_insert(why.into());
        }
        Ok(status)
    }

    /// The status, with what the broker can tell of why unfinished tasks wait.
    pub(crate) async fn status_with_hosts(&self, fold: &JobFold) -> JobStatus {
        let mut status = JobStatus::of(fold);
        if fold.record().is_some_and(|record| record.playbook.is_some()) {
            return self.explain_play(status).await;
        }
        let (Some(record), Ok(queues)) = (fold.record(), self.queues_of(fold).await) else {
            return status;
        };
        // The workers of a paused pool consume nothing, which spares the others' readers the look.
        let is_consumed =
            queues.values().any(|queue| queue.state.is_some_and(|state| state.consumers > 0));
        let is_paused = match record.pool.as_ref().filter(|_| !is_consumed && !queues.is_empty()) {
            Some(pool) => {
                Box::pin(self.read_controls()).await.is_ok_and(|all| all.of(pool).is_paused())
            }
            None => false,
        };
        for task in status.tasks.iter_mut().filter(|task| !task.state.is_final()) {
            let Some(queue) = record.route(task.task).and_then(|route| queues.get(&route)) else {
                continue;
            };
            task.online = record.pool.is_none().then(|| queue.is_online());
            if task.state != State::Queued || task.reason.is_some() {
                continue;
            } else if let Some(gone) =
                Enqueued::of(fold, task.task).filter(|task| task.is_gone_from(queue))
            {
                let was = if gone.was_deleted_with(queue) { "was" } else { "may have been" };
                task.reason =
                    Some(format!("its queue {was} deleted; `hostq resume` sends it again"));
            } else if is_paused {
                task.reason = Some("its pool is paused".into());
            } else if record.batched && queue.has_stranded_batches() {
                task.reason =
                    Some("no worker of its pool takes batches; see `hostq doctor`".into());
            } else if let Some(why) = queue.unavailable.as_ref().filter(|_| record.pool.is_none()) {
                (task.reason, task.unavailable) = (Some(why.to_string()), Some(why.clone()));
            }
        }
        status
    }

    /// The queues of the job's unfinished tasks.
    pub(crate) async fn queues_of(
        &self,
        fold: &JobFold,
    ) -> Result<HashMap<Route, Queue>, BrokerError> {
        let Some(record) = fold.record().filter(|_| !fold.is_finished()) else {
            return Ok(HashMap::new());
        };
        let tasks = fold.task_numbers().filter(|task| !fold.state(*task).is_final());
        self.queues_for(record, tasks.filter_map(|task| record.route(task)).collect()).await
    }
}
