//! Pool tasks, which the broker goes on holding until their result is out.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use hostq_shared::{
    PoolName, Seal,
    link::Receipt,
    wire::{self, Event, State},
};
use jiff::Timestamp;

use super::{pace::Pace, turn::Turn};
use crate::{
    journal::{Known, NewTask, Result, Stage, Waiting},
    request::{Admission, Refusal, Request},
    task::Task,
};

/// A task that has been with this many workers as they died is kept apart from others like it, so
/// that one task which kills workers does not take those prefetched beside it along.
const SUSPECT_AT: u32 = 2;
const LOST_AT: u32 = 5;
/// A task that cannot start within this goes back, for a worker that has room.
const HOARD_LIMIT: Duration = Duration::from_millis(250);

pub(crate) struct PoolDelivery {
    pub(crate) pool: PoolName,
    /// Its pool's place in the worker's list, from 0.
    pub(crate) rank: i32,
    pub(crate) body: Vec<u8>,
    pub(crate) seal: Option<Seal>,
    pub(crate) receipt: Receipt,
    pub(crate) attempt: u32,
    pub(crate) not_before: Option<Timestamp>,
    /// How many workers have gone away while they held it.
    pub(crate) deaths: u32,
    /// Whether the broker would forget the last of those, unless the task is published again.
    pub(crate) is_uncounted: bool,
}

/// What to do with a delivery.
#[derive(Clone)]
pub(crate) enum Settlement {
    Ack(Arc<PoolDelivery>),
    /// Publishes it again, to come back no sooner than `at`, and then acknowledges it.
    Requeue {
        delivery: Arc<PoolDelivery>,
        attempt: u32,
        at: Option<Timestamp>,
        deaths: u32,
    },
}

impl Settlement {
    fn later(delivery: &Arc<PoolDelivery>, at: Option<Timestamp>) -> Self {
        Self::Requeue {
            delivery: delivery.clone(),
            attempt: delivery.attempt,
            at,
            deaths: delivery.deaths,
        }
    }

    fn after(delivery: &Arc<PoolDelivery>, outcome: Option<&Event>) -> Self {
        match outcome.filter(|event| event.retry_at.is_some() && event.attempt == delivery.attempt)
        {
            Some(event) => Self::Requeue {
                delivery: delivery.clone(),
                attempt: event.attempt + 1,
                at: event.retry_at,
                deaths: 0,
            },
            None => Self::Ack(delivery.clone()),
        }
    }
}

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
    pace: Pace,
    pub(super) appetite: u16,
}

impl Pools {
    pub(super) fn let_go(&mut self) {
        self.held.retain(|_, held| held.is_acked);
        self.unconfirmed.clear();
    }
}

impl Turn<'_> {
    pub(super) fn take_from_pool(
        &mut self,
        request: &Request,
        delivery: &Arc<PoolDelivery>,
    ) -> Result<()> {
        let Request::Admit(admission) = request else {
            let outcome = match request {
                Request::Refuse(refusal) => self.refuse_from_pool(refusal, delivery.attempt)?,
                _ => None,
            };
            self.after_confirm.push(Settlement::after(delivery, outcome.as_ref()));
            return Ok(());
        };
        let order = &admission.order;
        match self.journal.known(order.job, order.tasks[0].task)? {
            Some(known) if known.stage != Stage::Ended => self.rejoin(&known, delivery),
            Some(known)
                if known.attempt >= delivery.attempt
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
        if known.attempt < delivery.attempt {
            self.effects.settlements.push(Settlement::later(delivery, Some(in_a_second())));
        } else if known.owned || self.memory.pools.held.contains_key(&known.row) {
            self.effects.settlements.push(Settlement::Ack(delivery.clone()));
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
        let is_suspect = |delivery: &PoolDelivery| delivery.deaths >= SUSPECT_AT;
        let must_stay_apart = is_suspect(delivery)
            && self
                .memory
                .pools
                .held
                .values()
                .any(|held| held.retry_at.is_none() && is_suspect(&held.delivery));
        let not_before = order
            .not_before
            .max(delivery.not_before)
            .filter(|time| time.as_millisecond() > self.now);
        let wait_until = not_before.or(must_stay_apart.then(in_a_second));
        if !cancelled && (wait_until.is_some() || delivery.is_uncounted) {
            self.effects.settlements.push(Settlement::later(delivery, wait_until));
            return Ok(());
        } else if delivery.attempt > work.retries.saturating_add(1) {
            self.effects.settlements.push(Settlement::Ack(delivery.clone()));
            return Ok(());
        }
        earlier.map_or(Ok(()), |known| self.journal.remove(known.row))?;
        // The headers are not signed, so even a task that has started once has a last moment.
        let deadline = order.deadline.as_millisecond();
        let due = if delivery.attempt > 1 || delivery.deaths > 0 {
            self.keep_until(deadline)
        } else {
            deadline
        };
        let new = NewTask {
            job: &job,
            number: assignment.task,
            order: self.journal.add_order(order, *signer, true)?,
            item: assignment.item.as_deref(),
            attempt: delivery.attempt,
            stage: Stage::Ready,
            due: if cancelled { 0 } else { due },
            priority: -delivery.rank,
            lock: None,
            cancelled,
        };
        let Some(row) = self.journal.add_task(&new)? else { return Ok(()) };
        self.hold(row, delivery);
        if delivery.deaths >= LOST_AT {
            self.end_unstarted(
                row,
                State::Lost,
                &format!("{LOST_AT} workers went away while they had it"),
            )?;
        }
        Ok(())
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
            pools.pace.note_outcome(outcome);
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
            let (attempt, deaths) = (task.attempt, delivery.deaths + u32::from(!is_leaving));
            self.effects.settlements.push(Settlement::Requeue {
                delivery,
                attempt,
                at: None,
                deaths,
            });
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
                let (attempt, at, deaths) = (waiting.attempt, held.retry_at, held.delivery.deaths);
                let delivery = held.delivery;
                self.effects.settlements.push(Settlement::Requeue {
                    delivery,
                    attempt,
                    at,
                    deaths,
                });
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
