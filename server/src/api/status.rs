//! One job, as `hostq status --json` gives it.

use std::time::{Duration, Instant};

use hostq_producer::{Client, JobStatus, TaskId, Watch};
use hostq_shared::{JobOrTask, ServerExt, fold::JobFold, spec::DurationText, wire::Lookup};
use hostq_store::{Reader, StoreError};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::timeout;

use super::{
    Subject,
    operations::{Answer, Call},
};
use crate::{
    app::App,
    problem::{Problem, Result},
};

const LONGEST_WAIT: Duration = Duration::from_secs(300);
const MOST_TASKS: usize = 100_000;
const MOST_BYTES: u64 = 64 << 20;

impl Answer for JobStatus {}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct StatusQuery {
    /// Answer once every task is final, or after this long, such as `30s`.
    wait: Option<DurationText>,
}

pub(super) fn wait_limit(asked: Option<DurationText>) -> Result<Option<Duration>> {
    match asked.map(|wait| wait.0) {
        Some(wait) if wait > LONGEST_WAIT => Err(Problem::bad_request("wait: the limit is 5m")),
        wait => Ok(wait.filter(|wait| !wait.is_zero())),
    }
}

pub(super) async fn get(call: Call, subject: Subject, query: StatusQuery) -> Result<JobStatus> {
    let (app, id, wait) = (&call.app, subject.id(), wait_limit(query.wait)?);
    if id.task.is_none() {
        refuse_if_large(app, id).await?;
    }
    let (_place, began) = (wait.map(|_| app.live.take_place()).transpose()?, Instant::now());
    if let Err(away) = app.condition.require_broker() {
        let fold = app.stores.read(move |reader| stored(reader, id)).await?;
        let mut status = fold.is_known().then(|| Client::status_from(&fold)).ok_or(away.clone())?;
        status.note = Some(format!("this may not be the latest: {}", away.detail));
        let patience = wait.filter(|_| !status.finished).unwrap_or_default();
        if timeout(patience, app.condition.until_broker_is_back()).await.is_err() {
            return Ok(status);
        }
    }
    let (client, task) = (&app.reader, id.task.map(|task| TaskId { job: id.job, task }));
    let Some(wait) = wait else {
        return Ok(match task {
            Some(task) => Box::pin(client.task_status(task)).await?,
            None => Box::pin(client.status(id.job)).await?,
        });
    };
    let mut watch = match task {
        Some(task) => Box::pin(client.watch_task(task)).await?,
        None => Box::pin(client.watch(id.job)).await?,
    };
    // Whatever ends the wait early, the status says where the job stands.
    let _ = timeout(wait.saturating_sub(began.elapsed()), to_the_end(&mut watch)).await;
    Ok(Box::pin(watch.status()).await)
}

async fn to_the_end(watch: &mut Watch) {
    while let Ok(Some(_)) = watch.next().await {}
}

async fn refuse_if_large(app: &App, JobOrTask { job, .. }: JobOrTask) -> Result<()> {
    let is_large = move |reader: &mut Reader| {
        let tasks = reader.job(job)?.map_or(0, |job| job.summary.counts.values().sum());
        Ok(tasks > MOST_TASKS || reader.message_bytes(job)? > MOST_BYTES)
    };
    match app.stores.read(is_large).await? {
        false => Ok(()),
        true => Err(Problem::unprocessable(format!(
            "the job is past the limit of {MOST_TASKS} tasks or 64 MiB for one answer; \
             /api/jobs?job={job} counts its tasks, and /api/tasks?job={job} lists them"
        ))),
    }
}

fn stored(reader: &mut Reader, id: JobOrTask) -> Result<JobFold, StoreError> {
    let (mut fold, JobOrTask { job, task }) = (JobFold::of(id), id);
    let mut lookup = Lookup { job, task, reply: Default::default(), page: None, at_once: true };
    while let Some(found) = reader.look_up(&lookup)? {
        found.messages.into_iter().for_each(|message| fold.read(&message.into()));
        lookup.page = found.next;
        if lookup.page.is_none() {
            break;
        }
    }
    Ok(fold)
}
