//! Calling a handler.

use std::{any::Any, time::Duration};

use hostq_shared::{
    limits,
    wire::{Action, Event, Json, State},
};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span};

use super::{CANCELLED, Run, Runner, timed_out};
use crate::{
    Context, Failure,
    handler::Handler,
    modules::{facts, ping},
    steps::Ending,
    supervisor::{mask_json, mask_text},
    task::Task,
};

impl Runner {
    pub(super) async fn call_handler(&self, run: &Run, handler: Handler) -> Ending {
        let (task, spec) = (&run.task, run.task.spec.clone());
        let (ending, abandoned) = (CancellationToken::new(), CancellationToken::new());
        let _abandon_on_return = abandoned.clone().drop_guard();
        let context = Context {
            job: spec.job,
            task: task.number,
            attempt: task.attempt,
            host: self.site.name.clone(),
            item: task.item.as_deref().map(String::from),
            env: spec.work.env.clone().into_iter().chain(spec.secrets.clone()).collect(),
            traceparent: spec.traceparent.clone(),
            ending: ending.clone(),
        };
        let (runtime, span) = (self.handlers.clone(), Span::current());
        // On the worker's threads: the caller's are few, and its runtime could not end under one.
        let mut call = tokio::task::spawn_blocking(move || {
            let Action::Module { args, .. } = &spec.work.action else { return None };
            runtime.block_on(
                abandoned
                    .run_until_cancelled(async { handler(context, args).await })
                    .instrument(span),
            )
        });
        let (state, why) = tokio::select! {
            outcome = &mut call => match outcome.map_err(|error| error.try_into_panic()) {
                Ok(Some(outcome)) => return returned(task, outcome),
                Err(Ok(panic)) => return returned(task, Err(Failure::retryable(describe(&*panic)))),
                _ => return task.event_because(State::Lost, "the handler's runtime shut down").into(),
            },
            cut_short = cut_short(run) => cut_short,
        };
        ending.cancel();
        if timeout(self.site.tuning.kill_grace, call).await.is_err() {
            tracing::warn!("the handler did not heed its cancellation, and is abandoned");
        }
        task.event_because(state, why).into()
    }

    /// A thread that a dead mount holds is left behind, so that the slot is not.
    pub(super) async fn gather_facts(&self, run: &Run, args: Json) -> Ending {
        let (spec, inherits) = (run.task.spec.clone(), self.site.is_local());
        let gathering = tokio::task::spawn_blocking(move || {
            let args = args.parse().map_err(|error| error.to_string())?;
            facts::answer(&args, &spec.work, inherits).map(|facts| Json::of(&facts))
        });
        tokio::select! {
            facts = gathering => {
                let facts = facts.unwrap_or_else(|panic| Err(panic.to_string()));
                returned(&run.task, facts.map_err(Failure::permanent))
            }
            (state, why) = cut_short(run) => run.task.event_because(state, why).into(),
        }
    }
}

/// Waits for a cancel or the time limit.
async fn cut_short(run: &Run) -> (State, String) {
    let limit = run.task.spec.work.timeout_ms.map_or(Duration::MAX, Duration::from_millis);
    tokio::select! {
        () = run.cancel.cancelled() => (State::Cancelled, CANCELLED.into()),
        () = sleep(limit) => (State::TimedOut, timed_out(&run.task)),
    }
}

pub(crate) fn pinged(task: &Task, args: &Json) -> Ending {
    returned(task, ping::answer(args).map_err(Failure::permanent))
}

fn describe(panic: &(dyn Any + Send)) -> String {
    let message = panic
        .downcast_ref::<String>()
        .map(String::as_str)
        .or(panic.downcast_ref::<&str>().copied());
    format!("the handler panicked: {}", message.unwrap_or("no message"))
}

/// The ending of something that ran inside the worker.
fn returned(task: &Task, outcome: Result<Json, Failure>) -> Ending {
    let secrets = task.spec.secrets.values();
    let outcome = outcome.and_then(|mut result| {
        if secrets.len() > 0 {
            result = mask_json(result.as_str(), secrets.clone()).map_err(Failure::permanent)?;
        }
        match result.as_str().len() {
            ..=limits::RESULT => Ok(result),
            size => Err(Failure::permanent(format!(
                "the result has {size} bytes, and the limit is {}",
                limits::RESULT
            ))),
        }
    });
    match outcome {
        Ok(result) => Event { result: Some(result), ..task.event(State::Succeeded) }.into(),
        Err(failure) => Ending {
            event: task.event_because(State::Failed, mask_text(&failure.to_string(), secrets)),
            is_permanent: failure.is_permanent(),
        },
    }
}
