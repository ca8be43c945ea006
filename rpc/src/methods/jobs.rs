//! Submitting, cancelling and sending again.
//!
//! Each submit is boxed, so that a request does not keep the room for it while it waits.

use std::collections::BTreeMap;

use hostq_producer::{DryRun, HostName, Job, JobId, JobStatus, Selection, Watch};
use hostq_shared::{
    JobExt, JobOrTask,
    spec::{DurationText, JobSpec},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::follow::{Finished, following_params};
use crate::{
    failure::{Failure, Kind, Result},
    request::Request,
};

pub fn job_of(spec: JobSpec) -> Result<Job> {
    if spec.targets_localhost() {
        return Err(Kind::Invalid.because("localhost is a target for `hostq run` and `hostq play`"));
    }
    Ok(Job::from_spec(spec))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SpecParams {
    pub spec: JobSpec,
}

#[derive(Serialize, JsonSchema)]
pub struct NewJob {
    pub id: JobId,
}

pub async fn submit(request: &Request, params: SpecParams) -> Result<NewJob> {
    Ok(NewJob { id: request.session.signer()?.submit(job_of(params.spec)?).await? })
}

pub async fn dry_run(request: &Request, params: SpecParams) -> Result<DryRun> {
    request.unless_abandoned(request.session.reader()?.dry_run(job_of(params.spec)?)).await
}

async fn started(request: &Request, job: Job) -> Result<Watch> {
    let watch = Box::pin(request.session.signer()?.start(job)).await?;
    request.announce(watch.id().into(), watch.total()).await;
    Ok(watch)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunParams {
    spec: JobSpec,
    /// How long to wait.
    timeout: Option<DurationText>,
}

pub async fn run(request: &Request, params: RunParams) -> Result<JobStatus> {
    request.wait(params.timeout, started(request, job_of(params.spec)?).await?.finish()).await
}

following_params!(StartParams {
    spec: JobSpec,
    /// Keeps the work out of the history, and the output on the host, where `logs` can fetch it.
    confidential: Option<bool>,
});

pub async fn start(request: &Request, params: StartParams) -> Result<Finished> {
    let following = params.following();
    let spec = JobSpec { confidential: params.confidential == Some(true), ..params.spec };
    let is_confidential = spec.confidential;
    if is_confidential && spec.needs_server() {
        return Err(Kind::Invalid.because("the server cannot hold a confidential job"));
    }
    let mut watch = started(request, job_of(spec)?).await?;
    let finished = following.follow_borrowed(request, &mut watch).await?;
    if is_confidential && watch.total() == 1 {
        // Such a task is `truncated` once its host has reported that it has output.
        let job = watch.snapshot();
        if job.tasks.iter().all(|task| task.truncated) {
            request.session.remember_ended(job);
        }
    }
    Ok(finished)
}

fn select(id: JobOrTask, host: Option<HostName>, tasks: Option<Vec<u32>>) -> Result<Selection> {
    let selection = host.into_iter().fold(Selection::all(), Selection::host);
    match (id.task, tasks) {
        (None, None) => Ok(selection),
        (None, Some(tasks)) => Ok(selection.tasks(tasks)),
        (Some(task), None) => Ok(selection.task(task)),
        (Some(_), Some(_)) => {
            Err(Kind::InvalidParams
                .because(format!("{id} names its task already; leave out tasks")))
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CancelParams {
    id: JobOrTask,
    /// Only the tasks on this host.
    host: Option<HostName>,
    /// Only the tasks with these numbers.
    tasks: Option<Vec<u32>>,
}

#[derive(Serialize, JsonSchema)]
pub struct Cancelled {
    /// How many tasks were unfinished, and were asked to end.
    asked: usize,
}

pub async fn cancel(request: &Request, params: CancelParams) -> Result<Cancelled> {
    let CancelParams { id, host, tasks } = params;
    request.is_about(id);
    let cancelling = request.session.signer()?.cancel(id.job, select(id, host, tasks)?);
    Ok(Cancelled { asked: cancelling.await.map_err(Failure::of_change)? })
}

following_params!(RetryParams {
    id: JobOrTask,
    /// Only the tasks on this host.
    host: Option<HostName>,
    /// Only the tasks with these numbers.
    tasks: Option<Vec<u32>>,
    /// Retries the tasks that have ended, in a job that has not.
    finished: Option<bool>,
    /// The values of the job's `secret_env`.
    secrets: Option<BTreeMap<String, String>>,
    /// The new job's ID.
    new_id: Option<JobId>,
    /// Whether to follow the new job, as `start` does.
    watch: Option<bool>,
});

/// The new job, with its `counts` if it was watched.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Retried {
    Watched(Finished),
    Submitted(NewJob),
}

pub async fn retry(request: &Request, params: RetryParams) -> Result<Retried> {
    let following = params.following();
    let RetryParams { id, host, tasks, finished, secrets, new_id, watch, .. } = params;
    request.is_about(id);
    let client = request.session.signer()?;
    let secret = |name: &str| secrets.as_ref()?.get(name).cloned();
    let job = if finished != Some(true) {
        Box::pin(client.retry_selected(id.job, select(id, host, tasks)?, secret)).await?
    } else if id.task.is_none() && host.is_none() && tasks.is_none() {
        Box::pin(client.retry_finished(id.job, secret)).await?
    } else {
        return Err(
            Kind::InvalidParams.because("finished is for a whole job, with no host or tasks")
        );
    };
    let job = new_id.into_iter().fold(job, Job::id);
    if watch == Some(true) {
        following.follow(request, started(request, job).await?).await.map(Retried::Watched)
    } else {
        Ok(Retried::Submitted(NewJob { id: Box::pin(client.submit(job)).await? }))
    }
}

following_params!(ResumeParams {
    id: JobId,
    /// The values of the job's `secret_env`.
    secrets: Option<BTreeMap<String, String>>,
});

pub async fn resume(request: &Request, params: ResumeParams) -> Result<Finished> {
    request.is_about(params.id);
    let secret = |name: &str| params.secrets.as_ref()?.get(name).cloned();
    let watch = Box::pin(request.session.signer()?.resume(params.id, secret)).await?;
    request.announce(watch.id().into(), watch.total()).await;
    params.following().follow(request, watch).await
}
