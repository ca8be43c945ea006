//! The changes that pages and the API both make for a token.

use std::collections::BTreeMap;

use hostq_producer::{Error, Job, JobId, Selection};
use hostq_shared::{
    JobExt,
    spec::JobSpec,
    trust::Trust,
    wire::{RolloutChange, ScheduleChange},
};
use hostq_store::Token;

use crate::{
    app::App,
    problem::{Problem, Result},
};

/// Which of a job's tasks to run again.
pub(crate) enum Retried {
    /// These, which must be final.
    Selected(Selection),
    /// Those that are final.
    Finished,
}

pub(crate) fn job_of(spec: JobSpec) -> Result<Job> {
    if spec.targets_localhost() {
        return Err(Problem::unprocessable("the server runs nothing on localhost; name a host"));
    }
    Ok(Job::from_spec(spec))
}

impl App {
    pub(crate) async fn submit(&self, token: &Token, spec: JobSpec) -> Result<JobId> {
        let client = self.client_for(token, Trust::default())?;
        client.submit(job_of(spec)?).await.map_err(Problem::of_submit)
    }

    /// Makes a new job, under `id` if there is one, from the signed record of `job`. It gives none
    /// if those tasks have all succeeded.
    pub(crate) async fn retry(
        &self,
        token: &Token,
        (job, tasks): (JobId, Retried),
        secrets: &BTreeMap<String, String>,
        id: Option<JobId>,
    ) -> Result<Option<JobId>> {
        let client = self.client_for(token, self.trust())?;
        let secret = |name: &str| secrets.get(name).cloned();
        let retry = match tasks {
            Retried::Selected(tasks) => Box::pin(client.retry_selected(job, tasks, secret)).await,
            Retried::Finished => Box::pin(client.retry_finished(job, secret)).await,
        };
        let retry = match retry {
            Err(Error::NothingToRetry(_)) => return Ok(None),
            retry => id.into_iter().fold(retry?, Job::id),
        };
        match client.submit(retry).await {
            // More tasks have failed since this ID was used, and a repeat must not run any twice.
            Err(Error::Conflict(earlier)) => Ok(Some(earlier)),
            submitted => submitted.map(Some).map_err(Problem::of_submit),
        }
    }

    pub(crate) async fn steer(
        &self,
        token: &Token,
        job: JobId,
        change: RolloutChange,
    ) -> Result<()> {
        let client = self.client_for(token, Trust::default())?;
        Ok(match change {
            RolloutChange::Pause => Box::pin(client.pause(job)).await,
            RolloutChange::Approve => Box::pin(client.approve(job)).await,
            RolloutChange::Resume => Box::pin(client.hand_over(job, |_| None)).await,
        }?)
    }

    /// Gives the job of a run.
    pub(crate) async fn change_schedule(
        &self,
        token: &Token,
        name: &str,
        change: ScheduleChange,
    ) -> Result<Option<JobId>> {
        let client = self.client_for(token, Trust::default())?;
        match change {
            ScheduleChange::Run => return Ok(Some(client.run_schedule(name).await?)),
            ScheduleChange::Pause => client.pause_schedule(name).await?,
            ScheduleChange::Resume => client.resume_schedule(name).await?,
            ScheduleChange::Remove => client.remove_schedule(name).await?,
        }
        Ok(None)
    }
}
