//! Following a job to its end, or until there is a reason to leave it.

use std::{future::pending, time::Duration};

use anyhow::Result;
use futures_util::FutureExt;
use hostq_producer::{HostName, State, TaskStatus, Watch};
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep_until, timeout, timeout_at};

use crate::{
    exit::Exit,
    interrupt::Interrupt,
    lookup,
    show::{self, JobView, StdoutError},
};

const FRAME: Duration = Duration::from_millis(100);
/// How long a submitter stays when only offline hosts are left.
const OFFLINE_PATIENCE: Duration = Duration::from_secs(10);
/// No message says that a host is offline, so the broker is asked when the job has gone quiet.
const QUIET: Duration = Duration::from_secs(1);
const SURVEY_EVERY: Duration = Duration::from_secs(5);
/// A survey of why tasks wait copies every row.
const LARGEST_SURVEY: usize = 50_000;
/// The most that a question about hosts may hold up results, or the way out.
const QUESTION_LIMIT: Duration = Duration::from_millis(700);

/// Who is following, which decides when they leave.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// Drives a rollout, and does not stay for offline hosts.
    Submitter,
    /// Stays for every task, or until this time.
    Reader(Option<Instant>),
}

enum Ending {
    Finished,
    Interrupted,
    OutOfTime,
    OnlyOffline(Vec<HostName>),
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
    let drives = role == Role::Submitter && watch.is_rollout();
    let way_back = match watch.id() {
        job if drives => format!("the rollout is paused; `hostq resume {job}` goes on with it"),
        job => format!("the job goes on; `hostq wait {job}` comes back to it"),
    };
    let ending = match ending {
        Ok(ending) => ending,
        Err(mut error) => {
            if drives {
                // Not even a closed pipe may pause a rollout in silence.
                show::note(way_back);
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
        Ending::Interrupted => "detached".into(),
        Ending::OutOfTime => "the time is up".into(),
        Ending::OnlyOffline(hosts) => format!("the tasks of {} stay queued", show::ranges(&hosts)),
    };
    let limit = deadline.unwrap_or(Instant::now()).min(Instant::now()) + QUESTION_LIMIT;
    let status = timeout_at(limit, watch.status()).await.unwrap_or_else(|_| watch.snapshot());
    let exit = view.report(&status);
    if !status.finished {
        show::note(format_args!("{why}, and {way_back}"));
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
    let mut lookout = Lookout::new();
    loop {
        let change = match watch.next_change().now_or_never() {
            Some(change) => change,
            None => {
                view.flush()?;
                tokio::select! {
                    biased;
                    _ = frames.tick() => {
                        view.draw(watch);
                        lookout.survey(watch, view, role).await;
                        if role == Role::Submitter
                            && let Some(hosts) = lookout.given_up_on(watch).await
                        {
                            return Ok(Ending::OnlyOffline(hosts));
                        }
                        continue;
                    }
                    change = watch.next_change() => change,
                }
            }
        };
        let Some(task) = change? else { return Ok(Ending::Finished) };
        lookout.has_news = true;
        view.change(&task)?;
    }
}

/// Finds out what the job is waiting for.
struct Lookout {
    has_news: bool,
    /// Since when nothing is known to have stood between the job and its offline hosts.
    quiet_since: Instant,
    next_question: Instant,
    next_survey: Instant,
    has_warned: bool,
    has_advised: bool,
}

impl Lookout {
    fn new() -> Self {
        let now = Instant::now();
        Self {
            has_news: false,
            quiet_since: now,
            next_question: now + QUIET,
            next_survey: now + QUIET,
            has_warned: false,
            has_advised: false,
        }
    }

    async fn survey(&mut self, watch: &Watch, view: &mut JobView, role: Role) {
        if Instant::now() < self.next_survey || watch.total() > LARGEST_SURVEY {
            return;
        }
        let status = timeout(QUESTION_LIMIT, watch.status()).await;
        self.next_survey = Instant::now() + SURVEY_EVERY;
        let Ok(status) = status else { return };
        view.waits(&status);
        if self.has_advised || watch.count(State::Held) == 0 {
            return;
        }
        let job = watch.id();
        let in_the_way = status
            .tasks
            .iter()
            .find(|task| task.state != State::Held && task.online == Some(false));
        let advice = match in_the_way.and_then(|task| task.host.as_ref()) {
            Some(host) => {
                format!(
                    "{host} is offline and keeps its slot; `hostq cancel {job} --host {host}` frees it"
                )
            }
            None if role != Role::Submitter
                && watch.count(State::Running) + watch.count(State::Queued) == 0 =>
            {
                format!("the rollout seems to be paused; `hostq resume {job}` goes on with it")
            }
            None => return,
        };
        show::note(advice);
        self.has_advised = true;
    }

    /// The offline hosts, once they have been all that is left for [`OFFLINE_PATIENCE`].
    async fn given_up_on(&mut self, watch: &Watch) -> Option<Vec<HostName>> {
        let now = Instant::now();
        if std::mem::take(&mut self.has_news) {
            (self.quiet_since, self.next_question) = (now, now + QUIET);
        }
        if now < self.next_question {
            return None;
        }
        // A big fleet takes a while to ask about, and nothing else is happening.
        let answer = timeout(OFFLINE_PATIENCE, watch.only_offline_left()).await;
        self.next_question = Instant::now() + QUIET;
        let Ok(Ok(Some(hosts))) = answer else {
            self.quiet_since = Instant::now();
            return None;
        };
        let give_up = self.quiet_since + OFFLINE_PATIENCE;
        self.next_question = self.next_question.min(give_up);
        if !std::mem::replace(&mut self.has_warned, true) {
            let hosts = show::ranges(&hosts);
            show::note(format_args!(
                "only offline hosts are left ({hosts}); giving them {OFFLINE_PATIENCE:?}"
            ));
        }
        (now >= give_up).then_some(hosts)
    }
}
