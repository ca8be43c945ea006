//! The engine owns the journal and makes every decision. It has no broker, runner or clock of its
//! own: it is given [`Input`]s, and acts through a [`Machine`].
//!
//! It works in turns. A turn takes all the input that has piled up, changes the journal in one
//! transaction, and only after the commit lets anything happen outside: an ack, a spawn, a result.
//! So a burst costs one fsync, and a lone task waits for no timer.

mod admit;
mod batch_window;
mod finish;
mod input;
mod machine;
mod memory;
mod outbox;
mod pool_deliveries;
mod pool_intake;
mod pool_limit;
mod prefetch;
mod progress;
mod retry;
mod schedule;
mod settling;
mod status;
mod stopping;
mod turn;
mod upkeep;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use hostq_shared::wire::Chunk;
use rusqlite::ErrorCode;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub(crate) use self::{
    batch_window::Window,
    input::{Input, TurnInput},
    machine::{Effect, Machine, OutboxBatch},
    pool_limit::Allowance,
    prefetch::Prefetch,
    status::WorkerStatus,
};
use self::{
    memory::{Memory, Running},
    outbox::Sending,
    pool_limit::PoolLimit,
    settling::Settling,
    status::StatusSenders,
    stopping::Stopping,
    turn::{Conditions, Decisions, Scrub, Turn},
};
use crate::{
    Error, disk,
    instance::Instance,
    journal::{self, Journal},
    problems::Cause,
    settlement::{Settlement, Share},
    steps::Run,
};

/// With no broker for this long, the worker stops waiting for the cancels that it may have missed.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(30);
/// While tasks queue for a slot, results wait this long, so that more of them share a message.
const LINGER: Duration = Duration::from_millis(20);
/// How long a finished copy's content may stay in the journal's log.
const SCRUB_WITHIN: Duration = Duration::from_secs(1);
const BUSY_TICK: Duration = Duration::from_millis(100);
const SLOW_TICK: Duration = Duration::from_secs(1);
const IDLE_TICK: Duration = Duration::from_secs(30);

pub(crate) struct Engine<M> {
    pub(crate) journal: Journal,
    pub(crate) machine: M,
    instance: Arc<Instance>,
    memory: Memory,
    pending: Vec<TurnInput>,
    is_connected: bool,
    sending: Sending,
    /// How far the outbox has been confirmed, on this connection or an earlier one.
    ever_confirmed: i64,
    settling: Settling,
    /// Since when the worker has been waiting to read its queue to the end, if it still is.
    catching_up: Option<Instant>,
    stopping: Option<Stopping>,
    /// When the journal's log is next to be cleared, if it holds anything that must go.
    scrub_at: Option<Instant>,
    pool_hold: Duration,
    senders: StatusSenders,
}

impl<M: Machine> Engine<M> {
    /// Reads what the last worker left running. [`Engine::adopt_running`] comes next.
    pub(crate) fn recover(
        instance: Arc<Instance>,
        journal: Journal,
        machine: M,
    ) -> journal::Result<Self> {
        let ((drained, drain), outbox_end) = (journal.drain()?, journal.outbox_end()?);
        let (mut memory, since) =
            (Memory { drained, drain, outbox_end, ..Memory::default() }, machine.instant());
        memory.pools.limits.resize_with(instance.pools.len(), Default::default);
        for (stored, progress) in journal.running()? {
            let task = memory.task(&journal, &stored)?;
            let run = Run { task, progress: Arc::new(progress), cancel: CancellationToken::new() };
            if stored.cancelled {
                run.cancel.cancel();
            }
            let (announce_at, cancel_requested) = (Some(since + BUSY_TICK), stored.cancelled);
            memory
                .running
                .insert(stored.row, Running { run, since, announce_at, cancel_requested });
        }
        let engine = Self {
            pool_hold: instance.settings.pool_hold,
            ever_confirmed: journal.outbox_start()?,
            instance,
            journal,
            machine,
            memory,
            pending: Vec::new(),
            is_connected: false,
            sending: Sending::default(),
            settling: Settling::default(),
            catching_up: Some(since),
            stopping: None,
            // The last worker may have died between a deletion and its scrub.
            scrub_at: Some(since + SCRUB_WITHIN),
            senders: StatusSenders::default(),
        };
        engine.update_status();
        Ok(engine)
    }

    pub(crate) fn adopt_running(&mut self) -> Result<(), Error> {
        // The last worker may have died between a commit and its fsync. This one is about to act on
        // that commit, such as by acknowledging a pool task that the journal says it owns.
        self.machine.sync(&mut self.journal).map_err(Error::system("sync the journal"))?;
        for running in self.memory.running.values() {
            self.machine.carry_out(Effect::Adopt(running.run.clone()));
        }
        Ok(())
    }

    pub(crate) fn running(&self) -> impl Iterator<Item = &Run> {
        self.memory.running.values().map(|running| &running.run)
    }

    pub(crate) fn status(&self) -> watch::Receiver<WorkerStatus> {
        self.senders.status.subscribe()
    }

    /// How many deliveries to take from each pool.
    pub(crate) fn prefetch(&self) -> watch::Receiver<Prefetch> {
        self.senders.prefetch.subscribe()
    }

    /// What each pool's pause and rate allow, in the order of the worker's pools.
    pub(crate) fn allowances(&self) -> watch::Receiver<Vec<Allowance>> {
        self.senders.allowances.subscribe()
    }

    pub(crate) fn receive(&mut self, input: Input) {
        match input {
            Input::Turn(input) => {
                if let TurnInput::CaughtUp = input {
                    self.catching_up = None;
                }
                self.pending.push(input);
            }
            Input::Connected => {
                (self.is_connected, self.sending) = (true, Sending::default());
                self.catching_up = Some(self.machine.instant());
            }
            Input::Disconnected => self.forget_connection(),
            Input::Confirmed(position) => {
                self.sending.confirm(position, self.machine.instant());
                self.ever_confirmed = self.ever_confirmed.max(position);
            }
            Input::Replied(tag) => self.settling.replied(tag),
            Input::Lease { rank, number } => {
                self.memory.pools.limits[rank].grant(number, self.machine.instant())
            }
            Input::Resend => self.sending.resend(),
            Input::AckTimeout(timeout) => self.pool_hold = self.pool_hold.min(timeout / 2),
            Input::Wake => {}
            Input::Progress => self.begin_progress_round(),
            Input::Stop => _ = self.stopping.get_or_insert(Stopping::begin(self.machine.instant())),
        }
    }

    /// The broker will deliver again all that was not acknowledged, under new tags.
    fn forget_connection(&mut self) {
        (self.is_connected, self.sending, self.settling) = Default::default();
        // Requests are kept so that a cancel takes effect at once. But while no turn can commit,
        // each new connection would add another copy of them.
        let can_commit = !self.instance.problems.has(Cause::Journal);
        self.pending.retain_mut(|input| match input {
            TurnInput::StepEnded { .. } | TurnInput::QueueWasDeleted => true,
            TurnInput::PoolTask { .. } => false,
            TurnInput::Request { tag, .. } => {
                *tag = None;
                can_commit
            }
            TurnInput::Part(..) | TurnInput::CaughtUp => can_commit,
        });
        self.memory.pools.deliveries.retain(|_, kept| kept.is_acked);
        self.memory.pools.unconfirmed.clear();
        self.memory.pools.limits.iter_mut().for_each(PoolLimit::end_lease);
    }

    /// Takes a turn, and gives how long the engine may then wait for input.
    pub(crate) fn take_turn(&mut self) -> Result<Duration, Error> {
        let (conditions, memory) = (self.conditions(), self.memory.clone());
        let turn = Turn::new(&self.instance, &self.journal, &self.machine, memory, conditions);
        let decided = turn.decide(&self.pending);
        let error = match decided.and_then(|all| self.machine.commit(&self.journal).map(|()| all)) {
            Ok((memory, decisions)) => {
                self.memory = memory;
                self.pending.clear();
                return self.carry_out(decisions);
            }
            Err(error) => error,
        };
        self.journal.roll_back();
        if let Some(failure) = journal::lasting_failure(&self.instance, &error) {
            return Err(failure);
        }
        let is_full =
            error.sqlite_error_code() == Some(ErrorCode::DiskFull) || self.machine.is_disk_full();
        if is_full && disk::free_reserve(&self.instance.state_dir) {
            return Ok(Duration::ZERO);
        }
        self.skip_turn(format!("it cannot write its journal: {error}"))
    }

    /// Does what can be done without writing the journal, and gives how long to wait then.
    pub(crate) fn skip_turn(&mut self, problem: String) -> Result<Duration, Error> {
        self.instance.problems.set(Cause::Journal, Some(problem));
        self.memory.pools.limits.iter_mut().for_each(PoolLimit::end_lease);
        self.update_status();
        self.send_results(false)?;
        // Other workers can run the pool tasks that have not started. A later turn discards their rows.
        let Memory { pools, running, .. } = &mut self.memory;
        let unstarted = pools
            .deliveries
            .extract_if(.., |row, kept| !kept.is_acked && !running.contains_key(row));
        let mut settlements: Vec<_> = unstarted.map(|(_, kept)| kept.share.hand_back()).collect();
        self.pending.retain(|input| match input {
            TurnInput::PoolTask { delivery, .. } => {
                settlements.push(Share::whole(delivery).hand_back());
                false
            }
            _ => true,
        });
        self.settle(settlements);
        Ok(SLOW_TICK)
    }

    /// Goes on with a stop that was asked for, and says whether the worker may now exit.
    pub(crate) fn advance_stop(&mut self) -> bool {
        let (is_sending, now) = (self.is_connected && !self.is_all_out(), self.machine.instant());
        let advance =
            |stop: &mut Stopping| stop.advance(&self.instance, &self.memory, is_sending, now);
        self.stopping.as_mut().is_some_and(advance)
    }

    /// Whether no task is unfinished, and every result is out.
    pub(crate) fn is_idle(&self) -> bool {
        let has_tasks = !self.pending.is_empty() || !self.memory.running.is_empty();
        !has_tasks && self.is_all_out() && matches!(self.journal.next_due(), Ok(None))
    }

    /// How far the host is with a drain, in the words of [`Chunk::drain`].
    pub(crate) fn drain_progress(&self) -> &'static str {
        match () {
            // The drain itself may be among what no turn could commit yet.
            () if !self.pending.is_empty() => Chunk::BUSY,
            () if !self.memory.drained => Chunk::ENABLED,
            () if self.memory.running.is_empty() && self.is_all_out() => Chunk::IDLE,
            () => Chunk::BUSY,
        }
    }

    fn conditions(&mut self) -> Conditions {
        let now = self.machine.instant();
        self.catching_up.take_if(|since| !self.is_connected && now - *since > CATCH_UP_TIMEOUT);
        // Only a turn can show that the journal works again, so its problem stops no turn.
        let is_ready =
            self.catching_up.is_none() && !self.instance.problems.has_any_but(Cause::Journal);
        Conditions {
            may_start: is_ready && self.stopping.is_none(),
            is_taking_in: is_ready && self.is_connected,
            is_stopping: self.stopping.is_some(),
            is_splitting: self.settling.is_splitting(),
            pool_hold: self.pool_hold,
            safely_out: self.sending.safely_out(now),
        }
    }

    /// Gives how long the engine may then wait for input.
    fn carry_out(&mut self, decisions: Decisions) -> Result<Duration, Error> {
        if decisions.must_sync {
            // After a failed fsync nobody knows what is on the disk, so there is no going on.
            self.machine.sync(&mut self.journal).map_err(Error::system("sync the journal"))?;
        }
        self.scrub_if_due(decisions.scrub);
        decisions.joined.into_iter().for_each(|(answer, body)| drop(answer.send(body)));
        decisions.cancels.iter().for_each(CancellationToken::cancel);
        for run in decisions.starts {
            self.machine.carry_out(Effect::Start(run));
        }
        let may_linger = decisions.is_saturated && self.memory.pools.unconfirmed.is_empty();
        let linger = self.send_results(may_linger)?;
        if let Some(tag) = decisions.ack_through {
            self.machine.carry_out(Effect::AckThrough(tag));
        }
        // Before the replies, so that the worker does not get again what it hands back.
        self.update_status();
        self.settle(decisions.settlements);
        for folder in decisions.redundant_outputs {
            self.machine.carry_out(Effect::RemoveOutput(folder));
        }
        for ended in &decisions.ended {
            self.instance.metrics.count(&self.instance, ended);
        }
        // A turn with nothing to write succeeds even on a full disk.
        if self.instance.problems.has(Cause::Journal) && !self.machine.is_disk_full() {
            self.instance.problems.set(Cause::Journal, None);
            self.update_status();
        }
        Ok(if decisions.has_more {
            Duration::ZERO
        } else {
            self.pause().min(linger.unwrap_or(IDLE_TICK))
        })
    }

    fn scrub_if_due(&mut self, wanted: Scrub) {
        let now = self.machine.instant();
        match wanted {
            Scrub::Needless => {}
            Scrub::Soon => _ = self.scrub_at.get_or_insert(now + SCRUB_WITHIN),
            Scrub::Now => self.scrub_at = Some(now),
        }
        // A worker that is stopping may have no later turn.
        if self.scrub_at.take_if(|at| *at <= now || self.stopping.is_some()).is_some()
            && let Err(error) = self.journal.scrub()
        {
            tracing::warn!("cannot clear ended tasks' secrets from the journal's log: {error}");
        }
    }

    /// Passes on these settlements, and those whose results the broker has confirmed.
    fn settle(&mut self, settlements: Vec<Settlement>) {
        if !self.is_connected {
            return;
        }
        let unconfirmed = &mut self.memory.pools.unconfirmed;
        let confirmed =
            unconfirmed.extract_if(.., |(position, _)| *position <= self.sending.confirmed);
        for settlement in settlements.into_iter().chain(confirmed.map(|(_, settlement)| settlement))
        {
            self.settling.add(settlement);
        }
        for reply in self.settling.replies(self.machine.instant(), self.stopping.is_some()) {
            self.machine.carry_out(Effect::Reply(reply));
        }
    }

    /// Sends the next batch, or says how much longer it lingers.
    fn send_results(&mut self, may_linger: bool) -> Result<Option<Duration>, Error> {
        let (now, end) = (self.machine.instant(), self.memory.outbox_end);
        if !self.is_connected || !self.sending.has_unsent(end) {
            return Ok(None);
        }
        let last_batch = self.sending.last_batch.filter(|_| may_linger);
        let lingers = last_batch.and_then(|at| LINGER.checked_sub(now - at));
        if lingers.is_none() {
            match self.sending.next_batch(&self.instance, &self.journal, end, now) {
                Ok(batch) => self.machine.carry_out(Effect::Publish(batch)),
                Err(error) => match journal::lasting_failure(&self.instance, &error) {
                    Some(failure) => return Err(failure),
                    None => tracing::error!("cannot read the outbox: {error}"),
                },
            }
        }
        Ok(lingers)
    }

    /// The time until the next turn that is due with no input.
    fn pause(&self) -> Duration {
        let tick = match () {
            () if !self.memory.pools.deliveries.is_empty() || self.stopping.is_some() => BUSY_TICK,
            () if self.instance.problems.has(Cause::Journal) => SLOW_TICK,
            () if self.catching_up.is_some() || self.instance.settings.metrics.is_some() => {
                SLOW_TICK
            }
            () => IDLE_TICK,
        };
        let (now, next_due) = (self.machine.now().as_millisecond(), self.journal.next_due());
        let due = next_due.ok().flatten().map(|due| due.saturating_sub(now).max(1).unsigned_abs());
        let announcements = self.memory.running.values().filter_map(|running| running.announce_at);
        let reviews = self.memory.pools.limits.iter().filter_map(PoolLimit::next_review);
        let timer = announcements.chain(reviews).chain(self.scrub_at).min();
        let timer = timer.map(|at| at - self.machine.instant());
        due.map(Duration::from_millis).into_iter().chain(timer).fold(tick, Duration::min)
    }

    fn update_status(&self) {
        self.instance.metrics.outbox_bytes.set(self.memory.outbox_end - self.ever_confirmed);
        self.senders.update(&self.instance, &self.memory);
    }

    fn is_all_out(&self) -> bool {
        self.sending.confirmed >= self.memory.outbox_end
            && self.memory.pools.unconfirmed.is_empty()
            && self.settling.is_all_out()
    }
}
