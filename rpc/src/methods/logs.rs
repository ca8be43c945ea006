//! A task's whole output.

use hostq_producer::{LogPiece, OutputStream, TaskId};
use hostq_shared::{JobOrTask, wire::Bytes};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::follow::{StatusParams, status};
use crate::{
    failure::{Failure, Result},
    notifications::Log,
    request::Request,
};

/// Each followed log has a channel, and polls its host. At this cost, about 500 can wait.
const FOLLOWED_BYTES: usize = 2 << 20;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LogsParams {
    id: TaskId,
    /// Stdout by default.
    stream: Option<OutputStream>,
    /// Whether to go on until the task has ended.
    follow: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
pub struct LogsEnd {
    /// Why some of the output cannot be had.
    incomplete: Option<String>,
}

pub async fn logs(request: &Request, params: LogsParams) -> Result<LogsEnd> {
    let id: JobOrTask = params.id.into();
    request.is_about(id);
    let job = match request.session.ended_job(id.job) {
        Some(job) => job,
        None => Box::pin(status(request, StatusParams { id })).await?,
    };
    let stream = params.stream.unwrap_or(OutputStream::Stdout);
    let mut logs = request.session.reader()?.logs(&job, params.id.task, stream)?;
    let follows = params.follow == Some(true) && !job.finished;
    if follows {
        request.costs_more(FOLLOWED_BYTES);
        logs = logs.follow();
    }
    let sending = async {
        let mut incomplete = None;
        loop {
            let next = logs.next();
            let piece = if follows { request.wait(None, next).await? } else { next.await? };
            match piece {
                Some(LogPiece::Bytes(bytes)) => {
                    request.notify(Log::Bytes { base64: Bytes(bytes) }).await;
                }
                Some(LogPiece::Gap(gap)) => request.notify(Log::Gap { gap }).await,
                Some(LogPiece::Attempt(attempt)) => request.notify(Log::Attempt { attempt }).await,
                Some(LogPiece::Incomplete(why)) => incomplete = Some(why),
                Some(_) => {}
                None => return Ok::<_, Failure>(LogsEnd { incomplete }),
            }
        }
    };
    request.unless_abandoned(sending).await
}
