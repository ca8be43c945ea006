//! Waits for a job, and gives up on workers that stay offline.

use std::collections::{BTreeMap, HashMap};
use std::{cell::RefCell, rc::Rc, time::Duration};

use futures_util::FutureExt;
use hostq_producer::{JobId, Selection, State, TaskStatus, Unavailable, Watch};
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::checkpoint::retry_through_outage;
use super::outcome::ResultForm;
use super::request::{Address, Request};
use crate::{Console, Error, Event};

pub(super) const POLL_EVERY: Duration = Duration::from_secs(1);
const SAY_SLOW_AFTER: Duration = Duration::from_secs(10);
/// A task that has started outlives its worker, so it gets longer for the worker to come back.
const OFFLINE_FACTOR_WHILE_RUNNING: u32 = 3;

/// Why the play gave up on each worker.
pub(super) type Absences = BTreeMap<String, String>;

/// A job, with each worker's latest row.
pub(super) struct FollowedJob {
    pub watch: Watch,
    pub rows: HashMap<String, TaskStatus>,
}

pub(super) fn worker_of(row: &TaskStatus) -> String {
    row.host.as_ref().map(|host| host.as_str().to_lowercase()).unwrap_or_default()
}

impl FollowedJob {
    pub fn new(watch: Watch) -> Self {
        let rows = watch.snapshot().tasks.into_iter().map(|row| (worker_of(&row), row)).collect();
        Self { watch, rows }
    }

    /// Waits for one row to change, and gives it. It gives none when no more changes can come.
    pub async fn advance(&mut self) -> Result<Option<&TaskStatus>, Error> {
        let row = self.watch.next_change().await?;
        Ok(row.map(|row| &*self.rows.entry(worker_of(&row)).insert_entry(row).into_mut()))
    }

    /// Takes in what has arrived, without waiting.
    pub fn catch_up(&mut self) -> Result<(), Error> {
        while tokio::task::unconstrained(self.advance())
            .now_or_never()
            .transpose()?
            .flatten()
            .is_some()
        {}
        Ok(())
    }

    pub fn row_at(&self, address: &Address) -> Option<&TaskStatus> {
        address.0.iter().find_map(|worker| self.rows.get(worker))
    }
}

/// Knows which workers can take tasks, and which jobs the play has left running.
pub(super) struct Follower<'a> {
    pub client: &'a hostq_producer::Client,
    pub console: &'a dyn Console,
    pub offline_after: Duration,
    /// Why each worker on the roster can take no work, if it cannot.
    pub workers: RefCell<HashMap<String, Option<String>>>,
    pub detached: RefCell<HashMap<JobId, Rc<Detached>>>,
}

/// A job that was started with `poll: 0`.
pub(super) struct Detached {
    pub job: tokio::sync::Mutex<FollowedJob>,
    /// `None` if another run started the job.
    pub form: Option<ResultForm>,
    pub confidential: bool,
}

impl Follower<'_> {
    pub(super) fn keep_detached(&self, job: FollowedJob, request: &Request) {
        let (id, form, confidential) =
            (job.watch.id(), Some(request.form.clone()), request.payload.confidential);
        self.detached
            .borrow_mut()
            .insert(id, Detached { job: job.into(), form, confidential }.into());
    }

    /// This run's detached tasks that have not started on `worker`.
    fn waiting_detached(&self, worker: &str) -> Vec<(JobId, u32)> {
        let waiting = |(id, detached): (&JobId, &Rc<Detached>)| {
            let mut job = detached.job.try_lock().ok().filter(|_| detached.form.is_some())?;
            job.catch_up().ok()?;
            job.rows.get(worker).filter(|row| row.state == State::Queued).map(|row| (*id, row.task))
        };
        self.detached.borrow().iter().filter_map(waiting).collect()
    }

    /// Waits until each row is final, or with `poll: 0` until its worker is there to take it. Adds the
    /// workers that it gives up on to `lost`.
    pub(super) async fn follow(
        &self,
        job: &mut FollowedJob,
        request: &Request,
        lost: &mut Absences,
        on_change: &dyn Fn(&TaskStatus),
    ) -> Result<(), Error> {
        let began = Instant::now();
        let mut polls =
            interval_at(if request.detaches { began } else { began + POLL_EVERY }, POLL_EVERY);
        polls.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut away_since: HashMap<String, Instant> = HashMap::new();
        let mut said_slow = false;
        loop {
            let is_open = |(worker, row): &(&String, &TaskStatus)| {
                !row.state.is_final() && !lost.contains_key(*worker)
            };
            if !job.rows.iter().any(|row| is_open(&row)) {
                return Ok(());
            }
            if !said_slow && began.elapsed() > SAY_SLOW_AFTER && away_since.is_empty() {
                said_slow = true;
                let mut hosts: Vec<String> =
                    job.rows.iter().filter(is_open).map(|(worker, _)| worker.clone()).collect();
                hosts.sort();
                let reason = format!("still at work on job {}", job.watch.id());
                self.console.show(&Event::Waiting { hosts, reason });
            }
            tokio::select! {
                biased;
                changed = job.advance() => {
                    let Some(row) = changed? else { return Ok(()) };
                    // A resumed play would go by the note that this worker was given up on.
                    Some(row).filter(|row| !lost.contains_key(&worker_of(row))).inspect(|row| on_change(row));
                    continue;
                }
                _ = polls.tick() => {}
            }
            let mut away = HashMap::new();
            for row in
                job.watch.status().await.tasks.into_iter().filter(|row| !row.state.is_final())
            {
                let worker = worker_of(&row);
                let offline = (row.online == Some(false)).then_some(Unavailable::Offline);
                let why = row.unavailable.clone().or(offline).map(|why| why.to_string());
                let Some(why) = why.as_deref().filter(|_| !lost.contains_key(&worker)) else {
                    continue;
                };
                let since = away_since.get(&worker).copied().unwrap_or_else(|| {
                    self.console
                        .show(&Event::Waiting { hosts: vec![worker.clone()], reason: why.into() });
                    Instant::now()
                });
                if since.elapsed() < self.offline_limit(request, &row) {
                    away.insert(worker, since);
                } else {
                    lost.insert(worker.clone(), self.give_up(job.watch.id(), &row, why).await?);
                    self.workers.borrow_mut().insert(worker, Some(why.into()));
                }
            }
            away_since = away;
            if request.detaches && away_since.is_empty() {
                return Ok(());
            }
        }
    }

    fn offline_limit(&self, request: &Request, row: &TaskStatus) -> Duration {
        let usual = self.offline_after;
        let is_reboot = matches!(request.form, ResultForm::Reboot);
        match request.offline_limit {
            // A rebooting host may go down before it reports the start, so its state is no guide.
            Some(offline_limit) if is_reboot || row.state == State::Queued => offline_limit,
            _ if row.state == State::Queued => usual,
            _ => (usual * OFFLINE_FACTOR_WHILE_RUNNING)
                .max(request.payload.timeout.filter(|_| request.is_async).unwrap_or_default()),
        }
    }

    /// Cancels what has not started on the host, so that it does not run hours later with nothing
    /// after it. What has started is left to finish.
    async fn give_up(&self, job: JobId, row: &TaskStatus, why: &str) -> Result<String, Error> {
        let mut waiting = self.waiting_detached(&worker_of(row));
        waiting.extend((row.state == State::Queued).then_some((job, row.task)));
        for (job, task) in waiting {
            retry_through_outage(async |_| {
                self.client.cancel(job, Selection::all().task(task)).await
            })
            .await?;
        }
        Ok(match row.state {
            State::Queued => format!("{why}; its task had not started, and is cancelled"),
            _ => format!(
                "{why}; its task had started, and `hostq status {job}` will tell how it ended"
            ),
        })
    }
}
