//! Schedules, and the rollouts that the server drives.

use hostq_producer::{JobId, Schedule, ScheduleStatus};
use hostq_shared::{
    ScheduleExt,
    schedule::ScheduleSpec,
    trust::Trust,
    wire::{RolloutChange, ScheduleChange},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Nothing,
    operations::{Answer, Call},
};
use crate::{
    driver::list_schedules,
    filters::{MOST_ROWS, rows},
    problem::Result,
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ScheduleQuery {
    /// The `next` of the page before.
    after: Option<String>,
    /// The most rows on the page; 1000 by default.
    #[schemars(range(min = 1, max = MOST_ROWS))]
    limit: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct ScheduleList {
    schedules: Vec<ScheduleStatus>,
    /// The `after` of the next page; null on the last.
    next: Option<String>,
}

/// The change has been stored.
#[derive(Serialize, JsonSchema)]
pub(super) struct Changed {
    /// The job that was changed or made, if there is one.
    job: Option<JobId>,
}

impl Answer for ScheduleList {}
impl Answer for ScheduleStatus {}
impl Answer for Changed {}

pub(super) async fn schedules(
    call: Call,
    _: Nothing,
    query: ScheduleQuery,
) -> Result<ScheduleList> {
    let limit = rows(query.limit.or(Some(MOST_ROWS)))?;
    let mut schedules = list_schedules(&call.app, query.after, limit + 1).await?;
    let has_more = schedules.len() > limit;
    schedules.truncate(limit);
    Ok(ScheduleList {
        next: schedules.last().filter(|_| has_more).map(|last| last.name.clone()),
        schedules,
    })
}

pub(super) async fn add_schedule(
    call: Call,
    _: Nothing,
    spec: ScheduleSpec,
) -> Result<ScheduleStatus> {
    let client = call.app.client_for(&call.token, Trust::default())?;
    Ok(Box::pin(client.add_schedule(Schedule::from_spec(spec))).await?)
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct ScheduleAction {
    /// The schedule's name.
    name: String,
    change: ScheduleChange,
}

pub(super) async fn change_schedule(
    call: Call,
    path: ScheduleAction,
    _: Nothing,
) -> Result<Changed> {
    Ok(Changed { job: call.app.change_schedule(&call.token, &path.name, path.change).await? })
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Rollout {
    /// The job's ID.
    job: JobId,
}

async fn steer(call: Call, Rollout { job }: Rollout, change: RolloutChange) -> Result<Changed> {
    call.app.steer(&call.token, job, change).await.map(|()| Changed { job: Some(job) })
}

pub(super) async fn pause(call: Call, rollout: Rollout, _: Nothing) -> Result<Changed> {
    steer(call, rollout, RolloutChange::Pause).await
}

pub(super) async fn resume(call: Call, rollout: Rollout, _: Nothing) -> Result<Changed> {
    steer(call, rollout, RolloutChange::Resume).await
}

pub(super) async fn approve(call: Call, rollout: Rollout, _: Nothing) -> Result<Changed> {
    steer(call, rollout, RolloutChange::Approve).await
}
