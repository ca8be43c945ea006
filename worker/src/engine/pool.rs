//! Pool tasks, which the broker goes on holding until their result is out.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use hostq_shared::wire::{self, Event, State, milliseconds};
use jiff::Timestamp;

use super::{pace::Pace, turn::Turn};
use crate::{
    journal::{Known, NewTask, Result, Stage, Waiting},
    pool_delivery::{Headers, PoolDelivery, Settlement},
    request::{Admission, Refusal, Request},
    task::Task,
};

/// A task that has been with this many workers as they died may be what killed them. A worker runs
/// one such suspect at a time, so that the tasks which were only beside it are not lost with it.
const SUSPECT_AT: u32 = 3;
const LOST_AT: u32 = 5;
/// A suspect starts this much later, so that the suspects that came with it have been seen.
const SUSPECT_DELAY: Duration = Duration::from_millis(100);
/// A task that cannot start within this goes back, for a worker that has room.
const HOARD_LIMIT: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub(super) struct Held {
    delivery: Arc<PoolDelivery>,
    since: Instant,
    is_acked: bool,
    /// When its next attempt is due, if it waits here for one.
    pub(super) retry_at: Option<Timestamp>,
}

#[derive(Clone, Default)]
pub(super) struct Pools {
    pub(super) held: HashMap<i64, Held>,
    /// Each with the outbox position that must be confirmed first.
    pub(super) unconfirmed: Vec<(i64, Settlement)>,
    /// The suspects that are being put back. Each is dropped once it has been acknowledged.
    leaving_suspects: Vec<Weak<PoolDelivery>>,
    pace: Pace,
    pub(super) appetite: u16,
}

impl Pools {
    pub(super) fn let_go(&mut self) {
        self.held.retain(|_, held| held.is_acked);
        self.unconfirmed.clear();
    }

    /// Hands back the tasks that have not started, with no change to the journal. Their rows are
    /// discarded when they next come up.
    pub(super) fn hand_back_waiting(
        &mut self,
        is_running: impl Fn(&i64) -> bool,
    ) -> Vec<Settlement> {
        let waiting = self.held.extract_if(|row, held| !held.is_acked && !is_running(row));
        waiting.map(|(_, held)| Settlement::hand_back(&held.delivery)).collect()
    }
}

impl Turn<'_> {
    pub(super) fn take_from_pool(
        &mut self,
        request: Option<&Request>,
        delivery: &Arc<PoolDelivery>,
    ) -> Result<()> {
        let Some(request) = request else {
            self.effects.settlements.push(Settlement::hand_back(delivery));
            return Ok(());
        };
        let Request::Admit(admission) = request else {
            let outcome = match request {
                Request::Refuse(refusal) => {
                    self.refuse_from_pool(refusal, delivery.headers.attempt)?
                }
                _ => None,
            };
            self.after_confirm.push(Settlement::after(delivery, outcome.as_ref()));
            return Ok(());
        };
        let order = &admission.order;
        match self.journal.known(order.job, order.tasks[0].task)? {
            Some(known) if known.stage != Stage::Ended => self.rejoin(&known, delivery),
            Some(known)
                if known.attempt >= delivery.headers.attempt
                    || known.outcome.as_ref().is_none_or(Event::is_result) =>
            {
                self.repeat(order.job, order.job_size, &known);
                self.after_confirm.push(Settlement::after(delivery, known.outcome.as_ref()));
            }
            earlier_attempt => self.admit_to_pool(admission, delivery, earlier_attempt)?,
        }
        Ok(())
    }

    /// Gives how this worker's last attempt at the task ended, since it may have promised another.
    fn refuse_from_pool(&mut self, refusal: &Refusal, attempt: u32) -> Result<Option<Event>> {
        let known = refusal.tasks.first().map(|task| self.journal.known(refusal.job, *task));
        let known = known.transpose()?.flatten();
        // A row that an earlier delivery left waiting will never run, and must not hide the rejection.
        if let Some(known) = known.as_ref().filter(|known| known.stage != Stage::Running)
            && let Some(waiting) = self.journal.unended(known.row)?
            && let task = self.task(&waiting)?
            && self.is_back_in_its_pool(&task, &waiting)
        {
            self.discard(&task)?;
        }
        self.refuse(refusal, attempt)?;
        Ok(known.and_then(|known| known.outcome))
    }

    /// A delivery of a task that is still here, as after a lost connection.
    fn rejoin(&mut self, known: &Known, delivery: &Arc<PoolDelivery>) {
        if known.attempt < delivery.headers.attempt {
            self.effects.settlements.push(Settlement::later(delivery, Some(in_a_second())));
        } else if known.owned || self.memory.pools.held.contains_key(&known.row) {
            self.effects.settlements.push(Settlement::Ack(delivery.clone()));
        } else if known.stage == Stage::Running && delivery.headers.deaths >= SUSPECT_AT {
            // The broker counted this worker's lost connections, yet the task runs on. Only a new
            // copy of the order can start that count afresh.
            let headers = Headers { deaths: 0, has_started: true, ..delivery.headers };
            self.effects.settlements.push(Settlement::Requeue(delivery.clone(), headers));
        } else {
            self.hold(known.row, delivery);
        }
    }

    fn admit_to_pool(
        &mut self,
        admission: &Admission,
        delivery: &Arc<PoolDelivery>,
        earlier: Option<Known>,
    ) -> Result<()> {
        let Admission { order, signer, work } = admission;
        let (job, assignment) = (order.job.to_string(), &order.tasks[0]);
        let cancelled = self
            .journal
            .cancelled_ahead(&job, *signer)?
            .iter()
            .any(|range| range.contains(&assignment.task));
        let is_suspect = |delivery: &PoolDelivery| delivery.headers.deaths >= SUSPECT_AT;
        let headers = delivery.headers;
        let must_stay_apart = is_suspect(delivery)
            && self
                .memory
                .pools
                .held
                .values()
                .any(|held| held.retry_at.is_none() && is_suspect(&held.delivery));
        let not_before = order
            .not_before
            .max(headers.not_before)
            .filter(|time| time.as_millisecond() > self.now);
        let wait_until = not_before.or(must_stay_apart.then(in_a_second));
        if !cancelled && (wait_until.is_some() || delivery.is_uncounted) {
            self.effects.settlements.push(Settlement::later(delivery, wait_until));
            let leaving = &mut self.memory.pools.leaving_suspects;
            leaving.retain(|delivery| delivery.strong_count() > 0);
            leaving.extend(must_stay_apart.then(|| Arc::downgrade(delivery)));
            return Ok(());
        } else if headers.attempt > work.retries.saturating_add(1) {
            self.effects.settlements.push(Settlement::Ack(delivery.clone()));
            return Ok(());
        }
        earlier.map_or(Ok(()), |known| self.journal.remove(known.row))?;
        // The headers are not signed, so even a task that has started once has a last moment.
        let mut deadline = order.deadline.as_millisecond();
        if headers.has_started || headers.attempt > 1 || headers.deaths > 0 {
            deadline = self.keep_until(deadline);
        }
        let (stage, due) = match is_suspect(delivery) {
            true => (Stage::Delayed, self.after_suspect_delay()),
            false => (Stage::Ready, deadline),
        };
        let new = NewTask {
            job: &job,
            number: assignment.task,
            order: self.journal.add_order(order, *signer, deadline)?,
            item: assignment.item.as_deref(),
            attempt: headers.attempt,
            stage,
            due: if cancelled { 0 } else { due },
            priority: -delivery.rank,
            lock: None,
            cancelled,
        };
        let Some(row) = self.journal.add_task(&new)? else { return Ok(()) };
        self.hold(row, delivery);
        if headers.deaths >= LOST_AT {
            self.end_unstarted(
                row,
                State::Lost,
                &format!("{LOST_AT} workers went away while they had it"),
            )?;
        }
        Ok(())
    }

    fn after_suspect_delay(&self) -> i64 {
        self.now.saturating_add_unsigned(milliseconds(SUSPECT_DELAY))
    }

    /// Delays a suspect again while the worker still holds others, which would die with it.
    pub(super) fn delay_suspect(&mut self, row: i64) -> Result<bool> {
        let Pools { held, leaving_suspects, .. } = &mut self.memory.pools;
        let has_company = leaving_suspects.iter().any(|delivery| delivery.strong_count() > 0);
        let Some(held) = held.get_mut(&row).filter(|held| has_company && !held.is_acked) else {
            return Ok(false);
        };
        held.since = Instant::now();
        self.journal.delay_until(row, self.after_suspect_delay()).map(|()| true)
    }

    fn hold(&mut self, row: i64, delivery: &Arc<PoolDelivery>) {
        self.memory.pools.held.insert(
            row,
            Held {
                delivery: delivery.clone(),
                since: Instant::now(),
                is_acked: false,
                retry_at: None,
            },
        );
    }

    /// Whether a waiting task's delivery has gone, so that it is another worker's to run.
    pub(super) fn is_back_in_its_pool(&self, task: &Task, waiting: &Waiting) -> bool {
        task.spec.in_pool && waiting.owned == 0 && !self.memory.pools.held.contains_key(&task.row)
    }

    pub(super) fn discard(&mut self, task: &Task) -> Result<()> {
        self.release_task(task);
        self.journal.remove(task.row)
    }

    pub(super) fn settle_with(&mut self, row: i64, outcome: &Event) {
        let pools = &mut self.memory.pools;
        if let Some(held) = pools.held.remove(&row).filter(|held| !held.is_acked) {
            pools.pace.note_outcome(outcome, held.delivery.body.is_large());
            self.after_confirm.push(Settlement::after(&held.delivery, Some(outcome)));
        }
    }

    /// Arranges another run of a task that was cut short. Says no if it has had too many.
    pub(super) fn run_again_in_pool(&mut self, task: &Task) -> Result<bool> {
        let owned = self.journal.unended(task.row)?.map_or(0, |waiting| waiting.owned);
        let is_leaving = self.is_leaving();
        if owned > 0 && !is_leaving {
            return if owned < LOST_AT {
                self.journal.own(task.row).and_then(|()| self.put_back(task)).map(|()| true)
            } else {
                Ok(false)
            };
        }
        if let Some(Held { delivery, .. }) = self.memory.pools.held.remove(&task.row) {
            let deaths = delivery.headers.deaths + u32::from(!is_leaving);
            let headers =
                Headers { attempt: task.attempt, not_before: None, deaths, has_started: true };
            self.effects.settlements.push(Settlement::Requeue(delivery, headers));
        }
        self.discard(task).map(|()| true)
    }

    /// Whether the worker is about to go, and its journal with it.
    fn is_leaving(&self) -> bool {
        self.conditions.is_stopping && self.site.is_ephemeral()
    }

    /// Gives back what cannot start, acknowledges what has run long, and sets the appetite.
    pub(super) fn tend_pools(&mut self) -> Result<()> {
        if self.site.pools.is_empty() && self.memory.pools.held.is_empty() {
            return Ok(());
        }
        let (may_start, is_leaving, running) =
            (self.may_start(), self.is_leaving(), &self.memory.running);
        let (mut hoarded, pools) = (Vec::new(), &mut self.memory.pools);
        for (row, held) in pools.held.iter_mut().filter(|(_, held)| !held.is_acked) {
            match running.get(row) {
                Some(running) if running.since.elapsed() >= self.conditions.pool_hold => {
                    self.journal.own(*row)?;
                    (held.is_acked, self.effects.must_sync) = (true, true);
                    self.effects.settlements.push(Settlement::Ack(held.delivery.clone()));
                }
                None if !may_start || held.since.elapsed() >= HOARD_LIMIT => hoarded.push(*row),
                _ => {}
            }
        }
        if is_leaving {
            let waiting =
                pools.held.iter().filter(|(row, held)| held.is_acked && !running.contains_key(row));
            hoarded.extend(waiting.map(|(row, _)| *row));
        }
        pools.pace.note_turn(!hoarded.is_empty(), running.is_empty());
        for row in hoarded {
            if let Some((held, waiting)) =
                self.memory.pools.held.remove(&row).zip(self.journal.unended(row)?)
            {
                let headers = Headers {
                    attempt: waiting.attempt,
                    not_before: held.retry_at,
                    deaths: held.delivery.headers.deaths,
                    has_started: held.delivery.headers.has_started || waiting.owned > 0,
                };
                self.effects.settlements.push(Settlement::Requeue(held.delivery, headers));
                let task = self.task(&waiting)?;
                self.discard(&task)?;
            }
        }
        let appetite =
            self.memory.pools.pace.appetite(self.site.tuning.concurrency, self.free_slots());
        self.memory.pools.appetite = if may_start { appetite } else { 0 };
        Ok(())
    }
}

fn in_a_second() -> Timestamp {
    wire::later(wire::now(), Duration::from_secs(1))
}
