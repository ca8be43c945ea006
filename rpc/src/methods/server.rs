//! Schedules, and the rollouts that the server drives.

use std::collections::BTreeMap;

use hostq_producer::{JobId, Schedule, ScheduleStatus};
use hostq_shared::{ScheduleExt, schedule::ScheduleSpec};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{NoParams, jobs::NewJob};
use crate::{
    failure::{Failure, Result},
    request::Request,
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RolloutParams {
    id: JobId,
}

pub async fn pause(request: &Request, RolloutParams { id }: RolloutParams) -> Result<()> {
    request.is_about(id);
    Box::pin(request.session.signer()?.pause(id)).await.map_err(Failure::of_change)
}

pub async fn approve(request: &Request, RolloutParams { id }: RolloutParams) -> Result<()> {
    request.is_about(id);
    Box::pin(request.session.signer()?.approve(id)).await.map_err(Failure::of_change)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HandOverParams {
    id: JobId,
    /// The values of the job's `secret_env`.
    secrets: Option<BTreeMap<String, String>>,
}

pub async fn hand_over(
    request: &Request,
    HandOverParams { id, secrets }: HandOverParams,
) -> Result<()> {
    request.is_about(id);
    let secret = |name: &str| secrets.as_ref()?.get(name).cloned();
    Box::pin(request.session.signer()?.hand_over(id, secret)).await.map_err(Failure::of_change)
}

pub async fn add_schedule(request: &Request, spec: ScheduleSpec) -> Result<ScheduleStatus> {
    let adding = request.session.signer()?.add_schedule(Schedule::from_spec(spec));
    Box::pin(adding).await.map_err(Failure::of_change)
}

pub async fn schedules(request: &Request, _: NoParams) -> Result<Vec<ScheduleStatus>> {
    request.unless_abandoned(Box::pin(request.session.reader()?.schedules())).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ScheduleParams {
    name: String,
}

pub async fn pause_schedule(request: &Request, params: ScheduleParams) -> Result<()> {
    request.session.signer()?.pause_schedule(&params.name).await.map_err(Failure::of_change)
}

pub async fn resume_schedule(request: &Request, params: ScheduleParams) -> Result<()> {
    request.session.signer()?.resume_schedule(&params.name).await.map_err(Failure::of_change)
}

pub async fn run_schedule(request: &Request, params: ScheduleParams) -> Result<NewJob> {
    let running = request.session.signer()?.run_schedule(&params.name).await;
    Ok(NewJob { id: running.map_err(Failure::of_change)? })
}

pub async fn remove_schedule(request: &Request, params: ScheduleParams) -> Result<()> {
    request.session.signer()?.remove_schedule(&params.name).await.map_err(Failure::of_change)
}
