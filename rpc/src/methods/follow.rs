//! Looking a job up, and following it.

use std::{collections::BTreeMap, mem::take};

use futures_util::FutureExt;
use hostq_producer::{Error, JobId, JobStatus, State, TaskId, TaskStatus, Watch};
use hostq_shared::{JobOrTask, WatchExt, spec::DurationText, wire::STATES};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::task::unconstrained;

use crate::{failure::Result, notifications::Tasks, request::Request};

/// A task's whole row; or if it succeeded and `full` is not set, only its result.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Outcome {
    Row(Box<TaskStatus>),
    Brief { task: u32, state: State, result: Option<Box<RawValue>> },
}

impl Outcome {
    pub fn of(row: TaskStatus, full: Option<bool>) -> Self {
        if row.state != State::Succeeded || full == Some(true) {
            return Self::Row(row.into());
        }
        let result = row.result_json().and_then(|json| RawValue::from_string(json).ok());
        Self::Brief { task: row.task, state: row.state, result }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StatusParams {
    pub id: JobOrTask,
}

pub async fn status(request: &Request, StatusParams { id }: StatusParams) -> Result<JobStatus> {
    request.is_about(id);
    let client = request.session.reader()?;
    match id.task {
        Some(task) => {
            request.unless_abandoned(client.task_status(TaskId { job: id.job, task })).await
        }
        None => request.unless_abandoned(client.status(id.job)).await,
    }
}

async fn look_up(request: &Request, id: JobOrTask) -> Result<Watch> {
    request.is_about(id);
    let client = request.session.reader()?;
    let watching = async {
        match id.task {
            Some(task) => client.watch_task(TaskId { job: id.job, task }).await,
            None => client.watch(id.job).await,
        }
    };
    // Boxed, so that a request does not keep the room for its look-up while it waits.
    request.unless_abandoned(Box::pin(watching)).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WaitParams {
    id: JobOrTask,
    /// How long to wait.
    timeout: Option<DurationText>,
}

pub async fn wait(request: &Request, params: WaitParams) -> Result<JobStatus> {
    request.wait(params.timeout, look_up(request, params.id).await?.finish()).await
}

/// Defines the parameters of a method that follows a job. serde cannot flatten a struct into one
/// that refuses unknown fields.
macro_rules! following_params {
    ($name:ident { $($own_fields:tt)* }) => {
        #[derive(serde::Deserialize, schemars::JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            /// How long to wait.
            timeout: Option<hostq_shared::spec::DurationText>,
            /// Whether to send the rows of tasks that have not ended, as they change.
            changes: Option<bool>,
            /// Whether a task that succeeded gets its whole row.
            full: Option<bool>,
            $($own_fields)*
        }

        impl $name {
            fn following(&self) -> $crate::methods::follow::Following {
                let Self { timeout, changes, full, .. } = *self;
                $crate::methods::follow::Following { timeout, changes, full }
            }
        }
    };
}
pub(super) use following_params;

following_params!(WatchParams { id: JobOrTask });

pub async fn watch(request: &Request, params: WatchParams) -> Result<Finished> {
    params.following().follow(request, look_up(request, params.id).await?).await
}

/// A job whose tasks have all been sent in `tasks` notifications.
#[derive(Serialize, JsonSchema)]
pub struct Finished {
    id: JobId,
    /// How many of its tasks are in each state.
    counts: BTreeMap<State, usize>,
}

/// How to follow a job.
pub struct Following {
    pub timeout: Option<DurationText>,
    pub changes: Option<bool>,
    pub full: Option<bool>,
}

impl Following {
    pub async fn follow(self, request: &Request, mut watch: Watch) -> Result<Finished> {
        self.follow_borrowed(request, &mut watch).await
    }

    pub async fn follow_borrowed(self, request: &Request, watch: &mut Watch) -> Result<Finished> {
        request.unless_abandoned(self.send_tasks(request, watch)).await?;
        let counts = STATES.into_iter().map(|state| (state, watch.count(state)));
        Ok(Finished { id: watch.id(), counts: counts.filter(|(_, count)| *count > 0).collect() })
    }

    /// Tasks that are ready together share a notification, and none is held back during a wait.
    async fn send_tasks(&self, request: &Request, watch: &mut Watch) -> Result<()> {
        let mut tasks = Tasks::default();
        loop {
            let ready = unconstrained(self.next(watch)).now_or_never();
            if tasks.is_full() || !(tasks.is_empty() || matches!(ready, Some(Ok(Some(_))))) {
                request.notify(take(&mut tasks)).await;
            }
            let next = match ready {
                Some(next) => next?,
                None => request.wait(self.timeout, self.next(watch)).await?,
            };
            let Some(row) = next else { return Ok(()) };
            if row.state.is_final() {
                watch.drop_output(row.task);
            }
            tasks.push(&Outcome::of(row, self.full));
        }
    }

    async fn next(&self, watch: &mut Watch) -> Result<Option<TaskStatus>, Error> {
        if self.changes == Some(true) { watch.next_change().await } else { watch.next().await }
    }
}
