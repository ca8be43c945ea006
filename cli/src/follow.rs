//! Following a job to its end, or until there is a reason to leave it.

use std::{future::pending, time::Duration};

use anyhow::Result;
use futures_util::FutureExt;
use hostq_producer::{Error, HostName, TaskStatus, Watch};
use hostq_shared::WatchExt;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep_until, timeout_at};

use crate::{
    exit::Exit,
    interrupt::Interrupt,
    lookup,
    show::{self, JobView, StdoutError},
    waits::{HOST_CHECK_TIMEOUT, Waits},
};

const FRAME: Duration = Duration::from_millis(100);

/// Who is following, which decides when they leave.
#[derive(Clone, Copy)]
pub enum Role {
    /// Drives a rollout, and does not stay for hosts that take no work.
    Submitter {
        /// How long ago the job was sent, if others were followed first.
        waited: Duration,
    },
    /// Stays for every task, or until this time.
    Reader(Option<Instant>),
}

impl Role {
    fn is_submitter(self) -> bool {
        matches!(self, Self::Submitter { .. })
    }
}

enum Ending {
    Finished,
    Interrupted,
    OutOfTime,
    OnlyUnavailable(Vec<HostName>),
    TasksGone,
}

/// Shows the job as it happens, and then its report. `backlog` has the changes that have already
/// been taken from the watch.
pub async fn follow(
    watch: &mut Watch,
    backlog: Vec<TaskStatus>,
    role: Role,
    json: bool,
    interrupt: &mut Interrupt,
) -> Result<Exit> {
    let mut view = JobView::new(json);
    backlog.into_iter().try_for_each(|task| view.change(&task))?;
    let deadline = if let Role::Reader(deadline) = role { deadline } else { None };
    let ending = tokio::select! {
        biased;
        ending = relay(watch, &mut view, role) => ending,
        () = interrupt.comes() => Ok(Ending::Interrupted),
        () = until(deadline) => Ok(Ending::OutOfTime),
    };
    let drives = watch.drives();
    let how_to_continue = match watch.id() {
        job if drives => format!(
            "the rollout is paused; `hostq resume {job}` goes on with it here, and \
             `hostq resume -d {job}` hands it to the server"
        ),
        job => format!("the job goes on; `hostq wait {job}` comes back to it"),
    };
    let ending = match ending {
        Ok(ending) => ending,
        Err(mut error) => {
            if drives {
                // Not even a closed pipe may pause a rollout in silence.
                show::note(how_to_continue);
            } else {
                error = error.context(format!("stopped following job {}", watch.id()));
            }
            if error.is::<StdoutError>() {
                return Err(error);
            }
            drop(view);
            return lookup::report_failure(&watch.id().to_string(), &error, json);
        }
    };
    let why = match ending {
        Ending::Finished => return Ok(view.finish(watch)?),
        Ending::Interrupted => format!("detached, and {how_to_continue}"),
        Ending::OutOfTime => format!("the time is up, and {how_to_continue}"),
        Ending::OnlyUnavailable(hosts) => {
            format!("the tasks of {} stay queued, and {how_to_continue}", show::ranges(&hosts))
        }
        Ending::TasksGone => Error::TasksGone(watch.id()).to_string(),
    };
    let limit = deadline.unwrap_or(Instant::now()).min(Instant::now()) + HOST_CHECK_TIMEOUT;
    let status = timeout_at(limit, watch.status()).await.unwrap_or_else(|_| watch.snapshot());
    let exit = view.report(&status);
    if !status.finished {
        show::note(why);
    }
    Ok(exit?)
}

/// Returns at the deadline, if there is one.
pub async fn until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => pending().await,
    }
}

/// Passes changes to the view. It can be dropped at any point.
async fn relay(watch: &mut Watch, view: &mut JobView, role: Role) -> Result<Ending> {
    let mut frames = interval_at(Instant::now() + FRAME, FRAME);
    frames.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut waits =
        Waits::new(if let Role::Submitter { waited } = role { waited } else { Duration::ZERO });
    loop {
        let change = match watch.next_change().now_or_never() {
            Some(change) => change,
            None => {
                view.flush()?;
                tokio::select! {
                    biased;
                    _ = frames.tick() => {
                        view.draw(watch);
                        waits.explain(watch, view, role.is_submitter()).await;
                        if role.is_submitter()
                            && let Some(hosts) = waits.given_up_on(watch).await
                        {
                            return Ok(Ending::OnlyUnavailable(hosts));
                        }
                        continue;
                    }
                    change = watch.next_change() => change,
                }
            }
        };
        if let Err(Error::TasksGone(_)) = change {
            return Ok(Ending::TasksGone);
        }
        let Some(task) = change? else { return Ok(Ending::Finished) };
        waits.has_changed = true;
        view.change(&task)?;
    }
}
