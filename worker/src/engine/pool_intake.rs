//! Deciding what to do with a delivery from a pool.

use std::{
    ops::RangeInclusive,
    sync::Arc,
    time::{Duration, Instant},
};

use hostq_shared::wire::{self, Assignment, Event, State, milliseconds};
use jiff::Timestamp;

use super::{
    memory::{Pools, TaskDelivery},
    turn::{Scrub, Turn},
};
use crate::{
    journal::{KnownTask, NewTask, Result, Stage},
    pool_delivery::{Headers, LOST_AT, PoolDelivery, SUSPECT_AT},
    request::{Admission, Refusal, Request},
    settlement::Share,
};

/// A suspect starts this much later, so that the suspects that came with it have been seen.
const SUSPECT_DELAY: Duration = Duration::from_millis(100);

/// What the tasks of one delivery have in common while they are taken in.
struct Intake<'a> {
    admission: &'a Admission,
    delivery: &'a Arc<PoolDelivery>,
    job: String,
    cancelled: Vec<RangeInclusive<u32>>,
    /// The order's row, once a task has needed it.
    order_row: Option<i64>,
    admitted: usize,
}

impl Turn<'_> {
    pub(super) fn take_from_pool(
        &mut self,
        request: Option<&Request>,
        delivery: &Arc<PoolDelivery>,
    ) -> Result<()> {
        if delivery.batch.is_some() {
            self.memory.pools.batch_policy.note_delivery(delivery, self.machine.instant());
        }
        match request {
            None => self.decisions.settlements.push(Share::whole(delivery).hand_back()),
            Some(Request::Admit(admission)) if !admission.order.tasks.is_empty() => {
                self.take_tasks(admission, delivery)?
            }
            Some(Request::Refuse(refusal)) if !refusal.tasks.is_empty() => {
                self.refuse_from_pool(refusal, delivery)?
            }
            Some(_) => self.after_confirm.push(Share::whole(delivery).ack()),
        }
        Ok(())
    }

    fn take_tasks(&mut self, admission: &Admission, delivery: &Arc<PoolDelivery>) -> Result<()> {
        let Admission { order, signer, work } = admission;
        let job = order.job.to_string();
        let cancelled =
            self.journal.cancelled_before_arrival(&job, [*signer, work.requested_by])?;
        let any_is_known = self.journal.knows_any(&job, order)?;
        let mut intake =
            Intake { admission, delivery, job, cancelled, order_row: None, admitted: 0 };
        for assignment in &order.tasks {
            let share = Share::of(delivery, assignment.task);
            let known = any_is_known.then(|| self.journal.known(order.job, assignment.task));
            match known.transpose()?.flatten() {
                Some(known) if known.stage != Stage::Ended => self.take_redelivery(&known, share),
                // This attempt has ended here. If it failed with retries left, this requeues the next.
                Some(known)
                    if known.attempt >= delivery.headers.attempt
                        || known.outcome.as_ref().is_none_or(Event::is_result) =>
                {
                    self.repeat(order.job, order.job_size, &known);
                    self.after_confirm.push(share.next_attempt_or_ack(known.outcome.as_ref()));
                }
                earlier => self.admit_to_pool(&mut intake, assignment, share, earlier)?,
            }
        }
        let not_taken = (order.tasks.len() - intake.admitted) as u32;
        if let Some(row) = intake.order_row.filter(|_| not_taken > 0) {
            let scrub = Scrub::now_if(!order.secrets.is_empty() || work.confidential);
            self.count_finished(row, not_taken, scrub);
        }
        Ok(())
    }

    /// A task whose last outcome here announced a retry is still requeued for it.
    fn refuse_from_pool(&mut self, refusal: &Refusal, delivery: &Arc<PoolDelivery>) -> Result<()> {
        let settled = if delivery.batch.is_some() { refusal.tasks.len() } else { 1 };
        for &number in refusal.tasks.iter().take(settled) {
            let known = self.journal.known(refusal.job, number)?;
            // A row that an earlier delivery left waiting will never run, and must not hide the rejection.
            if let Some(known) = known.as_ref().filter(|known| known.stage != Stage::Running)
                && let Some(stored) = self.journal.unfinished(known.row)?
                && let task = self.task(&stored)?
                && self.is_back_with_broker(&task, &stored)
            {
                self.remove_row(&task)?;
            }
            let outcome = known.and_then(|known| known.outcome);
            self.after_confirm
                .push(Share::of(delivery, number).next_attempt_or_ack(outcome.as_ref()));
        }
        self.refuse(refusal, Some(delivery))
    }

    /// A delivery of a task that is still here, as after a lost connection.
    fn take_redelivery(&mut self, known: &KnownTask, share: Share) {
        let headers = share.delivery.headers;
        let kept = self.memory.pools.deliveries.get(&known.row);
        let kept_batch = kept.and_then(|kept| kept.share.delivery.batch.as_ref());
        let settlement = if known.attempt < headers.attempt {
            // Another worker has gone on to a later attempt, which must wait for this one to end.
            share.later(Some(self.in_a_second()))
        } else if !known.owned && kept_batch.is_some_and(|batch| batch.is_redelivered) {
            // A remainder that this worker missed may say that the task has moved to this very copy.
            share.later(Some(self.in_a_second()))
        } else if known.owned || kept.is_some() {
            // The worker owns the task, or has another delivery of it, so this one is not needed.
            share.ack()
        } else if known.stage == Stage::Running && share.delivery.is_suspect() {
            // The broker counted this worker's lost connections, yet the task runs on. Only a new
            // copy of the order can start that count afresh.
            share.requeue(Headers { deaths: 0, has_started: true, ..headers })
        } else {
            return self.keep_share(known.row, share, self.machine.instant());
        };
        self.decisions.settlements.push(settlement);
    }

    fn admit_to_pool(
        &mut self,
        intake: &mut Intake,
        assignment: &Assignment,
        share: Share,
        earlier: Option<KnownTask>,
    ) -> Result<()> {
        let (Admission { order, signer, work }, delivery) = (intake.admission, intake.delivery);
        let cancelled = intake.cancelled.iter().any(|range| range.contains(&assignment.task));
        let headers = delivery.headers;
        let is_suspect =
            |kept: &TaskDelivery| kept.retry_at.is_none() && kept.share.delivery.is_suspect();
        let must_stay_apart =
            delivery.is_suspect() && self.memory.pools.deliveries.values().any(is_suspect);
        let not_before = order
            .not_before
            .max(headers.not_before)
            .filter(|time| time.as_millisecond() > self.now);
        let wait_until = not_before.or(must_stay_apart.then(|| self.in_a_second()));
        if !cancelled && (wait_until.is_some() || delivery.is_uncounted || delivery.must_split()) {
            // An innocent suspect of a batch is often on its way here when another one kills the
            // worker. So its count goes back to `SUSPECT_AT` each time that it waits for another.
            let is_forgiven =
                must_stay_apart && delivery.batch.is_some() && headers.deaths < LOST_AT;
            let deaths = if is_forgiven { SUSPECT_AT } else { headers.deaths };
            let headers = Headers { not_before: wait_until, deaths, ..headers };
            self.decisions.settlements.push(share.requeue(headers));
            self.conditions.is_splitting |= delivery.must_split();
            if must_stay_apart {
                let leaving = &mut self.memory.pools.leaving_suspects;
                leaving.retain(|delivery| delivery.strong_count() > 0);
                leaving.push(Arc::downgrade(delivery));
            }
            return Ok(());
        } else if headers.attempt > work.retries.saturating_add(1) {
            self.decisions.settlements.push(share.ack());
            return Ok(());
        }
        let (now, limit) = (self.machine.instant(), &mut self.memory.pools.limits[delivery.rank]);
        let Some(start) = (if cancelled { Some(now) } else { limit.book_start(now) }) else {
            self.decisions.settlements.push(share.hand_back());
            return Ok(());
        };
        earlier.map_or(Ok(()), |known| self.journal.remove(known.row))?;
        // A task that has started has met its deadline. But anyone could forge the headers
        // that say so, and so its deadline is extended, not removed.
        let mut deadline = order.deadline.as_millisecond();
        if headers.has_started || headers.attempt > 1 || headers.deaths > 0 {
            deadline = self.keep_until(deadline);
        }
        let suspect_delay = if delivery.is_suspect() { SUSPECT_DELAY } else { Duration::ZERO };
        let (stage, due) = match milliseconds(suspect_delay.max(start - now)) {
            0 => (Stage::Ready, deadline),
            delay => (Stage::Delayed, self.now.saturating_add_unsigned(delay)),
        };
        let order_row = match intake.order_row {
            Some(row) => row,
            None => *intake.order_row.insert(self.journal.add_order(order, *signer, deadline)?),
        };
        let new = NewTask {
            job: &intake.job,
            number: assignment.task,
            order: order_row,
            item: assignment.item.as_deref(),
            args: assignment.args.as_ref(),
            traceparent: assignment.traceparent.as_deref(),
            attempt: headers.attempt,
            stage,
            due: if cancelled { 0 } else { due },
            priority: -(delivery.rank as i32),
            lock: None,
            cancelled,
            even_if_drained: false,
        };
        let Some(row) = self.journal.add_task(&new)? else { return Ok(()) };
        intake.admitted += 1;
        self.keep_share(row, share, start);
        if headers.deaths >= LOST_AT {
            self.end_unstarted(
                row,
                State::Lost,
                &format!("{LOST_AT} workers went away while they had it"),
            )?;
        }
        Ok(())
    }

    /// Delays a suspect again while others are still being requeued, since its crash would count
    /// against them too. Says whether it did.
    pub(super) fn delay_suspect(&mut self, row: i64) -> Result<bool> {
        let Pools { deliveries, leaving_suspects, .. } = &mut self.memory.pools;
        // The last one to leave counts once more, since its place lets the broker send another.
        let are_leaving = !leaving_suspects.is_empty();
        leaving_suspects.retain(|delivery| delivery.strong_count() > 0);
        let Some(kept) = deliveries.get_mut(&row).filter(|kept| are_leaving && !kept.is_acked)
        else {
            return Ok(false);
        };
        kept.since = self.machine.instant();
        self.journal
            .delay_until(row, self.now.saturating_add_unsigned(milliseconds(SUSPECT_DELAY)))
            .map(|()| true)
    }

    fn keep_share(&mut self, row: i64, share: Share, since: Instant) {
        let kept = TaskDelivery { share, since, is_acked: false, retry_at: None };
        self.memory.pools.deliveries.insert(row, kept);
    }

    fn in_a_second(&self) -> Timestamp {
        wire::later(self.machine.now(), Duration::from_secs(1))
    }
}
