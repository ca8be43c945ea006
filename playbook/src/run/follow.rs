//! Following a job past the workers that go away.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use futures_util::FutureExt;
use hostq_producer::{JobId, Selection, State, TaskStatus, Unavailable, Watch};
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::Run;
use super::journal::patiently;
use super::plan::{Address, Request};
use super::presence::LOOK_EVERY;
use crate::{Error, Event};

const SAY_SLOW_AFTER: Duration = Duration::from_secs(10);
/// A task that has started outlives its worker, so it gets longer for the worker to come back.
const PATIENCE_WHILE_RUNNING: u32 = 3;

/// Reasons for giving up, by worker.
pub(super) type Absences = BTreeMap<String, String>;

/// A job, with each worker's latest row.
pub(super) struct Followed {
    pub watch: Watch,
    pub rows: HashMap<String, TaskStatus>,
}

pub(super) fn worker_of(row: &TaskStatus) -> String {
    row.host.as_ref().map(|host| host.as_str().to_lowercase()).unwrap_or_default()
}

impl Followed {
    pub fn new(watch: Watch) -> Self {
        let rows = watch.snapshot().tasks.into_iter().map(|row| (worker_of(&row), row)).collect();
        Self { watch, rows }
    }

    /// Waits for one change. It is false when there can be no more.
    pub async fn advance(&mut self) -> Result<bool, Error> {
        let row = self.watch.next_change().await?;
        Ok(row.map(|row| self.rows.insert(worker_of(&row), row)).is_some())
    }

    /// Takes in what has arrived, without waiting.
    pub fn catch_up(&mut self) -> Result<(), Error> {
        while tokio::task::unconstrained(self.advance()).now_or_never().transpose()? == Some(true) {
        }
        Ok(())
    }

    pub fn row_at(&self, address: &Address) -> Option<&TaskStatus> {
        address.0.iter().find_map(|worker| self.rows.get(worker))
    }
}

impl Run<'_> {
    /// Waits until each row is final, or with `poll: 0` until its worker is there to take it. Adds the
    /// workers that it gives up on to `lost`.
    pub(super) async fn follow(
        &self,
        job: &mut Followed,
        request: &Request,
        lost: &mut Absences,
    ) -> Result<(), Error> {
        let began = Instant::now();
        let mut looks =
            interval_at(if request.detaches { began } else { began + LOOK_EVERY }, LOOK_EVERY);
        looks.set_missed_tick_behavior(MissedTickBehavior::Delay);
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
                self.console.show(&Event::Waiting {
                    hosts,
                    reason: format!("still at work on job {}", job.watch.id()),
                });
            }
            tokio::select! {
                biased;
                more = job.advance() => if more? { continue } else { return Ok(()) },
                _ = looks.tick() => {}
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
                if since.elapsed() < self.patience(request, &row) {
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

    fn patience(&self, request: &Request, row: &TaskStatus) -> Duration {
        let usual = self.playbook.options.offline_after;
        let is_reboot = matches!(request.form, super::outcome::Form::Reboot);
        match request.patience {
            // A reboot may take the host down before word of its start is out.
            Some(patience) if is_reboot || row.state == State::Queued => patience,
            _ if row.state == State::Queued => usual,
            _ => (usual * PATIENCE_WHILE_RUNNING)
                .max(request.work.timeout.filter(|_| request.is_async).unwrap_or_default()),
        }
    }

    /// Cancels what has not started on the host, so that it does not run hours later with nothing
    /// after it. What has started is left to finish.
    async fn give_up(&self, job: JobId, row: &TaskStatus, why: &str) -> Result<String, Error> {
        let mut waiting = self.waiting_detached(&worker_of(row));
        waiting.extend((row.state == State::Queued).then_some((job, row.task)));
        for (job, task) in waiting {
            patiently(async |_| self.client.cancel(job, Selection::all().task(task)).await).await?;
        }
        Ok(match row.state {
            State::Queued => format!("{why}; its task had not started, and is cancelled"),
            _ => format!(
                "{why}; its task had started, and `hostq status {job}` will tell how it ended"
            ),
        })
    }
}
