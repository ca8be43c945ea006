//! Retrying all the tasks that pass filters, as one new job for each old one.

use std::time::Duration;

use anyhow::Result;
use futures_util::{FutureExt, StreamExt, stream};
use hostq_producer::{Client, Job, JobId, Selection, State, TaskRow, Watch};
use hostq_shared::{JobExt, listing::why_not_retried};
use tokio::time::Instant;

use crate::{
    exit::Exit,
    interrupt::Interrupt,
    lookup,
    picking::Picking,
    show,
    submit::{self, AfterSubmit},
};

const JOBS_AT_ONCE: usize = 16;

enum Retry {
    Sent(Box<Watch>),
    /// It starts only when it is followed, so that two rollouts never run at the same time.
    Rollout(Box<Job>),
}

/// Submits every retry except rollouts before it follows any. One that cannot be sent does not stop
/// the others.
pub async fn run(client: &Client, picking: &Picking, after_submit: AfterSubmit) -> Result<Exit> {
    let roster = client.hosts().await?.into_iter().map(|host| host.name).collect();
    let states = picking.filters.conditions().states;
    let objection = |row: &TaskRow| why_not_retried(row, &states, &roster);
    let picked = picking.pick(client, "retry", State::is_unsuccessful, objection).await?;
    if picked.is_empty() {
        show::note("nothing to retry");
        return Ok(Exit::SUCCESS);
    }
    let report = |job: JobId, error: anyhow::Error| {
        let error = error.context(format!("cannot retry {job}"));
        lookup::report_failure(&job.to_string(), &error, after_submit.json)
    };
    let prepare = async |(job, tasks)| (job, prepare(client, job, tasks, after_submit).await);
    let mut outcomes = stream::iter(picked).map(prepare).buffered(JOBS_AT_ONCE);
    let (mut retries, mut exit) = (Vec::new(), Exit::SUCCESS);
    while let Some((job, outcome)) = outcomes.next().await {
        exit = exit.max(match outcome {
            Ok(Retry::Sent(watch)) if after_submit.detach => {
                submit::print_detached(watch.id(), after_submit.json.then_some(*watch))?
            }
            Ok(retry) => {
                retries.push((job, retry));
                continue;
            }
            Err(error) => report(job, error)?,
        });
    }
    let (mut interrupt, sent_at) = (Interrupt::catch()?, Instant::now());
    let leaves_skipped = !states.is_empty() && !states.contains(&State::Skipped);
    for (job, retry) in retries {
        let (watch, waited) = match retry {
            Retry::Sent(watch) => (Ok(*watch), sent_at.elapsed()),
            Retry::Rollout(_) if interrupt.comes().now_or_never().is_some() => {
                show::note(format_args!("the rollout {job} was not retried"));
                exit = exit.max(Exit::UNFINISHED);
                continue;
            }
            Retry::Rollout(rollout) => {
                if leaves_skipped {
                    show::note(format_args!(
                        "{job} is a rollout; its skipped tasks are retried only with `--state skipped`"
                    ));
                }
                (client.start(*rollout).await, Duration::ZERO)
            }
        };
        exit = exit.max(match watch {
            Ok(mut watch) => {
                submit::follow_submitted(&mut watch, waited, after_submit.json, &mut interrupt)
                    .await?
            }
            Err(error) => report(job, error.into())?,
        });
    }
    Ok(exit)
}

async fn prepare(
    client: &Client,
    job: JobId,
    tasks: Vec<u32>,
    after_submit: AfterSubmit,
) -> Result<Retry> {
    let retry = client.retry_selected(job, Selection::all().tasks(tasks), submit::secret).await?;
    submit::check(&retry, after_submit)?;
    let retry = submit::with_traceparent(retry);
    Ok(match retry.spec().serial {
        Some(_) if after_submit.detach => {
            Retry::Sent(client.watch(client.submit(retry).await?).await?.into())
        }
        Some(_) => Retry::Rollout(retry.into()),
        None => Retry::Sent(client.start(retry).await?.into()),
    })
}
