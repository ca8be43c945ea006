//! Running what needs no process: a handler, or the gathering of facts.

use std::{any::Any, time::Duration};

use hostq_shared::wire::{Action, Json, State};
use tokio::{
    runtime,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span};

use super::HandlerThreads;
use crate::{
    Context, Failure,
    handler::Handler,
    instance::Instance,
    modules::facts,
    steps::{CANCELLED, Ending, Run},
};

/// `runtime` is that of the program which embeds the worker.
pub(super) async fn call_handler(
    instance: &Instance,
    runtime: runtime::Handle,
    threads: &HandlerThreads,
    run: &Run,
    handler: Handler,
) -> Ending {
    let (task, spec) = (&run.task, run.task.spec.clone());
    let (ending, abandoned) = (CancellationToken::new(), CancellationToken::new());
    let _abandon_on_return = abandoned.clone().drop_guard();
    let context = Context {
        job: spec.job,
        task: task.number,
        attempt: task.attempt,
        host: instance.name.clone(),
        item: task.item.as_deref().map(String::from),
        env: spec.work.env.clone().into_iter().chain(spec.secrets.clone()).collect(),
        traceparent: task.traceparent().map(String::from),
        parents: spec.work.parents.clone(),
        ending: ending.clone(),
        reporter: instance.progress.reporter(run),
    };
    let (span, called) = (Span::current(), task.clone());
    // The handler may block, so it gets a thread of the worker's. On one of the program's own, a
    // stuck handler would keep that program's runtime from shutting down.
    let mut call = threads.run(move || {
        let Action::Module { args, .. } = &spec.work.action else { return None };
        let args = called.args_or(args);
        runtime.block_on(
            abandoned.run_until_cancelled(async { handler(context, args).await }).instrument(span),
        )
    });
    let (state, why) = tokio::select! {
        biased;
        outcome = &mut call => match outcome {
            Ok(Ok(Some(outcome))) => return Ending::returned(task, outcome),
            Ok(Err(panic)) => return Ending::returned(task, Err(Failure::retryable(describe(&*panic)))),
            _ => return task.event_because(State::Lost, "the handler's runtime shut down").into(),
        },
        cut_short = cut_short(run) => cut_short,
    };
    ending.cancel();
    if timeout(instance.settings.kill_grace, call).await.is_err() {
        tracing::warn!("the handler did not heed its cancellation, and is abandoned");
    }
    task.event_because(state, why).into()
}

/// A dead mount can block the thread for ever. A cancel or time limit then frees the slot without it.
pub(super) async fn gather_facts(instance: &Instance, run: &Run, args: Json) -> Ending {
    let (spec, inherits) = (run.task.spec.clone(), instance.is_local());
    let gathering = tokio::task::spawn_blocking(move || {
        let args = args.parse().map_err(|error| error.to_string())?;
        facts::answer(&args, &spec.work, inherits).map(|facts| Json::of(&facts))
    });
    tokio::select! {
        facts = gathering => {
            let facts = facts.unwrap_or_else(|panic| Err(panic.to_string()));
            Ending::returned(&run.task, facts.map_err(Failure::permanent))
        }
        (state, why) = cut_short(run) => run.task.event_because(state, why).into(),
    }
}

/// Waits for a cancel or the time limit.
async fn cut_short(run: &Run) -> (State, String) {
    let limit = async {
        match run.task.spec.work.timeout_ms {
            Some(limit) => sleep(Duration::from_millis(limit)).await,
            None => std::future::pending().await,
        }
    };
    tokio::select! {
        () = run.cancel.cancelled() => (State::Cancelled, CANCELLED.into()),
        () = limit => (State::TimedOut, run.task.timeout_reason()),
    }
}

fn describe(panic: &(dyn Any + Send)) -> String {
    let message = panic
        .downcast_ref::<String>()
        .map(String::as_str)
        .or(panic.downcast_ref::<&str>().copied());
    format!("the handler panicked: {}", message.unwrap_or("no message"))
}
