//! Taking requests into the journal.

use hostq_link::BrokerSettings;
use hostq_shared::{
    JobId, PublicKey, author, limits, text,
    wire::{Cancel, Drain, DrainRecord, Event, Message, NewJournal, Part, State, milliseconds},
};

use super::{
    input::JoinedBodySender,
    turn::{Scrub, Turn},
};
use crate::{
    journal::{KnownTask, NewTask, Result, Stage},
    metrics::Ended,
    pool_delivery::PoolDelivery,
    request::{Admission, Refusal, Request},
};

impl Turn<'_> {
    pub(super) fn apply_request(&mut self, request: &Request, redelivered: bool) -> Result<()> {
        match request {
            Request::Admit(admission) => self.admit(admission, redelivered)?,
            Request::Refuse(refusal) => return self.refuse(refusal, None),
            Request::Cancel(cancel, only_of) => self.cancel(cancel, *only_of)?,
            Request::Joined(whole, signer, digest) => {
                self.apply_request(whole, redelivered)?;
                self.journal.remove_parts(*signer, digest, self.keep_until(self.now))?;
                // The parts may hold secrets, even if the whole is rejected.
                self.decisions.scrub = Scrub::Now;
            }
            Request::Drain(drain, signer) => self.drain(drain, *signer)?,
            Request::Control(control, Ok(())) => {
                let rank = self.instance.pools.iter().position(|pool| *pool == control.pool);
                if let Some(limit) = rank.and_then(|rank| self.memory.pools.limits.get_mut(rank)) {
                    limit.apply(control, self.machine.instant());
                }
                return Ok(());
            }
            // These never touch the journal, or come as inputs of their own.
            Request::Part(..)
            | Request::Control(_, Err(_))
            | Request::Logs(..)
            | Request::Marker(_)
            | Request::FindModule(_)
            | Request::Later(_)
            | Request::Nothing => {
                return Ok(());
            }
        }
        self.decisions.must_sync = true;
        Ok(())
    }

    pub(super) fn keep_part(
        &mut self,
        signer: PublicKey,
        part: &Part,
        answer: &JoinedBodySender,
    ) -> Result<()> {
        let joined = self.journal.add_part(signer, part, self.keep_until(self.now))?;
        self.decisions.joined.push((answer.clone(), joined));
        self.decisions.must_sync = true;
        self.memory.upkeep.without_parts_since = None;
        Ok(())
    }

    /// Tells readers which tasks are safe here, since the others went with the host's queue.
    pub(super) fn report_unstarted(&mut self) -> Result<()> {
        self.journal.unstarted(|job, job_size, task| {
            self.report(job, job_size, &self.dated(Event::new(task, 1, State::Queued)));
        })
    }

    /// The end of the retention period that begins at `time`.
    pub(super) fn keep_until(&self, time: i64) -> i64 {
        time.saturating_add_unsigned(milliseconds(self.instance.broker.retention()))
    }

    fn admit(
        &mut self,
        Admission { order, work, signer }: &Admission,
        redelivered: bool,
    ) -> Result<()> {
        let order_row = self.journal.add_order(order, *signer, order.deadline.as_millisecond())?;
        let job = order.job.to_string();
        let cancelled =
            self.journal.cancelled_before_arrival(&job, [*signer, work.requested_by])?;
        let was_for_another = order.journal.is_some_and(|journal| journal != self.journal.identity);
        let may_have_run = if order.journal.is_some() {
            was_for_another && (order.again || redelivered)
        } else {
            // A temporary worker has no identity on the roster, and may not be the first.
            order.again || (redelivered && self.instance.is_local() && !self.memory.has_caught_up)
        };
        let (stage, due) = match order.not_before.map(|time| time.as_millisecond()) {
            Some(time) if time > self.now => (Stage::Delayed, time),
            _ => (Stage::Ready, order.deadline.as_millisecond()),
        };
        let mut not_taken = 0;
        for assignment in &order.tasks {
            let (number, cancelled) =
                (assignment.task, cancelled.iter().any(|range| range.contains(&assignment.task)));
            let (item, lock, priority) =
                (assignment.item.as_deref(), work.lock.as_deref(), work.priority);
            let due = if cancelled { 0 } else { due };
            let new = NewTask {
                job: &job,
                number,
                order: order_row,
                item,
                args: assignment.args.as_ref(),
                traceparent: assignment.traceparent.as_deref(),
                attempt: 1,
                stage,
                due,
                priority,
                lock,
                cancelled,
                even_if_drained: work.even_if_drained,
            };
            match self.journal.add_task(&new)? {
                None => {
                    not_taken += 1;
                    if let Some(known) = self.journal.known(order.job, number)? {
                        self.repeat(order.job, order.job_size, &known);
                    }
                }
                Some(row) if may_have_run => {
                    let why = "it may have started under an earlier journal of this host, so it is not run again";
                    self.end_unstarted(row, State::Lost, why)?;
                }
                // Readers would otherwise take the task to have gone with an old journal or queue.
                Some(_) if was_for_another || order.again => drop(self.report(
                    order.job,
                    order.job_size,
                    &self.dated(Event::new(number, 1, State::Queued)),
                )),
                Some(_) => {}
            }
        }
        if not_taken > 0 || order.tasks.is_empty() {
            self.count_finished(
                order_row,
                not_taken,
                Scrub::now_if(!order.secrets.is_empty() || work.confidential),
            );
        }
        Ok(())
    }

    /// A duplicate starts nothing, and has the worker say again what it knows.
    pub(super) fn repeat(&mut self, job: JobId, job_size: Option<u32>, known: &KnownTask) {
        if let Some(outcome) = &known.outcome {
            self.report(job, job_size, outcome);
        }
        if let Some(running) = self.memory.running.get_mut(&known.row) {
            running.announce_at.get_or_insert(self.machine.instant());
        }
    }

    /// A rejected task gets no row. If this attempt has one already, the rejected order was a bad
    /// copy of a good one, and nothing is reported.
    pub(super) fn refuse(&mut self, refusal: &Refusal, from: Option<&PoolDelivery>) -> Result<()> {
        let attempt = from.map_or(1, |from| from.headers.attempt);
        let task = refusal.tasks.first().filter(|_| refusal.tasks.len() == 1);
        tracing::warn!(job = %refusal.job, task, "rejected: {}", refusal.reason);
        let is_earlier = |known: KnownTask| known.stage == Stage::Ended && known.attempt < attempt;
        for &task in &refusal.tasks {
            if self.journal.known(refusal.job, task)?.is_none_or(is_earlier) {
                let reason = Some(text::shortened(&refusal.reason, 2 * limits::LABEL).into());
                let rejection = Some(Box::new(refusal.rejection.clone()));
                self.report(
                    refusal.job,
                    refusal.job_size,
                    &self.dated(Event {
                        reason,
                        rejection,
                        ..Event::new(task, attempt, State::Rejected)
                    }),
                );
                self.decisions.ended.push(Ended::Refused(from.map(|from| from.pool.clone())));
            }
        }
        Ok(())
    }

    fn cancel(&mut self, cancel: &Cancel, only_of: Option<PublicKey>) -> Result<()> {
        for range in cancel.tasks.ranges() {
            for row in self.journal.cancel(cancel.job, range, only_of, self.keep_until(self.now))? {
                if let Some(running) = self.memory.running.get_mut(&row) {
                    running.cancel_requested = true;
                    self.decisions.cancels.push(running.run.cancel.clone());
                }
            }
        }
        Ok(())
    }

    fn drain(&mut self, drain: &Drain, signer: Option<PublicKey>) -> Result<()> {
        if self.journal.use_nonce(&drain.nonce.to_string(), drain.expires.as_millisecond())? {
            let record = drain.drained.then(|| DrainRecord {
                by: author(&drain.by, drain.key_comment.as_deref(), signer),
                at: drain.at.unwrap_or_else(|| self.machine.now()),
            });
            self.journal.set_drain(record.as_ref())?;
            (self.memory.drained, self.memory.drain) = (drain.drained, record);
        }
        Ok(())
    }

    pub(super) fn introduce_journal(&mut self) -> Result<()> {
        if self.instance.route.is_some() && !self.instance.is_local() && self.journal.introduce()? {
            self.report_of_host(
                Message::from(NewJournal { journal: self.journal.identity }).encode(),
            );
        }
        Ok(())
    }
}
