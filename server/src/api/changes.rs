//! The operations that change something.

use std::{collections::BTreeMap, time::Duration};

use axum::http::StatusCode;
use hostq_producer::{HostName, JobId, Selection};
use hostq_shared::{
    JobOrTask, digest,
    spec::JobSpec,
    trust::Trust,
    wire::{self, Json},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Nothing, Subject,
    operations::{Answer, Call, IDEMPOTENCY_KEY, LONGEST_KEY},
};
use crate::{
    app::App,
    problem::{Problem, Result},
    submit::{Retried, job_of},
};

const KEY_LASTS: Duration = Duration::from_secs(24 * 3600);

#[derive(Serialize, JsonSchema)]
pub(super) struct Submitted {
    /// The job's ID.
    job: JobId,
}

impl Answer for Submitted {
    const STATUSES: &[StatusCode] = &[StatusCode::CREATED];
    const IS_REPEATABLE: bool = true;

    fn created(&self) -> Option<String> {
        Some(format!("api/jobs/{}", self.job))
    }
}

pub(super) async fn submit(call: Call, _: Nothing, mut spec: JobSpec) -> Result<Submitted> {
    if let Some(key) = key_of(&call)? {
        let sought = key.clone();
        if call.app.stores.run(move |store| store.has_outcome(&sought)).await? {
            spec.check().map_err(Problem::unprocessable)?;
        } else {
            // A mistake, such as a target that matches nothing, must not use the key up.
            Box::pin(call.app.reader.dry_run(job_of(spec.clone())?))
                .await
                .map_err(Problem::of_submit)?;
        }
        // Even a digest of a secret would let a reader of the store guess at it.
        let names = spec.secret_env.keys().map(|name| (name.clone(), String::new())).collect();
        let gist = JobSpec { secret_env: names, traceparent: None, ..spec.clone() };
        spec.id = Some(id_for_key(&call.app, key, &gist, spec.id).await?);
    }
    spec.traceparent = spec.traceparent.or_else(|| {
        call.headers.get("traceparent").and_then(|value| value.to_str().ok()).map(String::from)
    });
    Ok(Submitted { job: call.app.submit(&call.token, spec).await? })
}

/// The name under which the store has the request's idempotency key.
fn key_of(Call { token, headers, .. }: &Call) -> Result<Option<String>> {
    let Some(key) = headers.get(IDEMPOTENCY_KEY) else { return Ok(None) };
    if !(1..=LONGEST_KEY).contains(&key.len()) {
        return Err(Problem::bad_request(format!(
            "{IDEMPOTENCY_KEY} has 1 to {LONGEST_KEY} bytes"
        )));
    }
    Ok(Some(format!("key {} {}", token.name, digest(key.as_bytes()))))
}

/// The job ID that the request's idempotency key stands for. Submitting again under one ID runs
/// nothing twice, and also completes a submit that broke off.
async fn id_for_key(
    app: &App,
    key: String,
    request: &impl Serialize,
    chosen: Option<JobId>,
) -> Result<JobId> {
    let request = digest(Json::of(request).as_str().as_bytes());
    let outcome = format!("{request}{}", chosen.unwrap_or_else(JobId::generate));
    let until = wire::later(wire::now(), KEY_LASTS);
    let first = app.stores.run(move |store| store.first_outcome(&key, &outcome, until)).await?;
    let id = first.strip_prefix(&request).and_then(|id| id.parse().ok());
    let why = "this Idempotency-Key was used for another request; use a new one for each";
    id.ok_or_else(|| Problem::unprocessable(why))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct CancelRequest {
    /// Only the tasks on this host.
    host: Option<HostName>,
    /// Only the tasks with these numbers.
    tasks: Option<Vec<u32>>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Cancelled {
    /// How many tasks were unfinished, and were asked to end.
    asked: usize,
}

impl Answer for Cancelled {}

fn select(id: JobOrTask, host: Option<HostName>, tasks: Option<Vec<u32>>) -> Result<Selection> {
    if id.task.is_some() && tasks.is_some() {
        return Err(Problem::unprocessable(format!(
            "{id} names its task already; leave out tasks"
        )));
    }
    if tasks.as_ref().is_some_and(Vec::is_empty) {
        return Err(Problem::unprocessable("tasks is empty; leave it out to mean all"));
    }
    let selection = host.into_iter().fold(Selection::all(), Selection::host);
    Ok(tasks.or(id.task.map(|task| vec![task])).into_iter().fold(selection, Selection::tasks))
}

pub(super) async fn cancel(call: Call, subject: Subject, body: CancelRequest) -> Result<Cancelled> {
    let (id, client) = (subject.id(), call.app.client_for(&call.token, Trust::default())?);
    Ok(Cancelled {
        asked: Box::pin(client.cancel(id.job, select(id, body.host, body.tasks)?)).await?,
    })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct RetryRequest {
    /// Only the tasks on this host.
    host: Option<HostName>,
    /// Only the tasks with these numbers.
    tasks: Option<Vec<u32>>,
    /// Retry all the tasks that have ended, though others have not.
    #[serde(default)]
    finished: bool,
    /// The values of the job's secret variables, which no record keeps.
    #[serde(default)]
    secret_env: BTreeMap<String, String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Retry {
    /// The new job's ID; null if those tasks have all succeeded.
    job: Option<JobId>,
}

impl Answer for Retry {
    const STATUSES: &[StatusCode] = &[StatusCode::CREATED, StatusCode::OK];
    const IS_REPEATABLE: bool = true;

    fn created(&self) -> Option<String> {
        Submitted { job: self.job? }.created()
    }
}

pub(super) async fn retry(call: Call, subject: Subject, body: RetryRequest) -> Result<Retry> {
    let (id, RetryRequest { host, tasks, finished, secret_env }) = (subject.id(), body);
    if finished && (host.is_some() || tasks.is_some() || id.task.is_some()) {
        return Err(Problem::unprocessable("finished is for a whole job; name no host or task"));
    }
    // Checked first, so that a mistake does not use the key up.
    let selection = select(id, host.clone(), tasks.clone())?;
    let new_id = match key_of(&call)? {
        Some(key) => Some(id_for_key(&call.app, key, &(id, host, tasks, finished), None).await?),
        None => None,
    };
    let tasks = if finished { Retried::Finished } else { Retried::Selected(selection) };
    Ok(Retry { job: call.app.retry(&call.token, (id.job, tasks), &secret_env, new_id).await? })
}
