//! The engine's thread: gathering input, taking turns, and carrying out their effects.

use std::{
    fs,
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use hostq_shared::wire;
use rusqlite::ErrorCode;
use tokio::{runtime, sync::oneshot};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{
    Input, Outlets, Work,
    outbox::Sending,
    repair::{self, Repair},
    standing::Bulletin,
    stopping::Stopping,
    turn::{Conditions, Effects, Memory, Running, Turn},
};
use crate::{
    Error, disk,
    journal::{self, Journal},
    pool_delivery::Settlement,
    problems::Cause,
    runner::{Run, Runner},
    site::Site,
};

/// With no broker for this long, the worker stops waiting for the cancels that it may have missed.
const CATCH_UP_PATIENCE: Duration = Duration::from_secs(30);
/// While tasks queue for a slot, results wait this long for company. A lone task's never does.
const LINGER: Duration = Duration::from_millis(20);
const BUSY_TICK: Duration = Duration::from_millis(100);
const SLOW_TICK: Duration = Duration::from_secs(1);
const IDLE_TICK: Duration = Duration::from_secs(30);

pub(super) struct Engine {
    site: Arc<Site>,
    journal: Journal,
    runner: Arc<Runner>,
    runtime: runtime::Handle,
    inputs: mpsc::Sender<Input>,
    memory: Memory,
    pending: Vec<Work>,
    outlets: Option<Outlets>,
    sending: Sending,
    /// How far the outbox has been confirmed, on this connection or an earlier one.
    ever_confirmed: i64,
    unsettled: usize,
    /// While the worker has yet to take in its backlog: since when it has been waiting to.
    catching_up: Option<Instant>,
    stopping: Option<Stopping>,
    pool_hold: Duration,
    idle_waiter: Option<oneshot::Sender<()>>,
    repair: Repair,
    pub(super) bulletin: Bulletin,
}

impl Engine {
    pub(super) fn new(
        site: Arc<Site>,
        journal: Journal,
        runner: Arc<Runner>,
        inputs: mpsc::Sender<Input>,
    ) -> Result<Self, Error> {
        let mut engine = Self {
            pool_hold: site.tuning.pool_hold,
            site,
            journal,
            runner,
            runtime: runtime::Handle::current(),
            inputs,
            memory: Memory::default(),
            pending: Vec::new(),
            outlets: None,
            sending: Sending::default(),
            ever_confirmed: 0,
            unsettled: 0,
            catching_up: Some(Instant::now()),
            stopping: None,
            idle_waiter: None,
            repair: Repair::default(),
            bulletin: Bulletin::default(),
        };
        let path = engine.site.state_dir.journal();
        engine
            .recover()
            .map_err(|error| Error::Journal { path, why: format!("it is damaged ({error})") })?;
        repair::prepare_slots(&engine.site, &engine.memory)?;
        engine.memory.running.values().for_each(|running| engine.spawn(running.run.clone(), true));
        engine.publish_standing();
        Ok(engine)
    }

    /// Reads what the last worker left running.
    fn recover(&mut self) -> journal::Result<()> {
        (self.memory.drained, self.memory.outbox_end) =
            (self.journal.is_drained()?, self.journal.outbox_end()?);
        self.ever_confirmed = self.journal.outbox_start()?;
        let conditions = self.conditions();
        for (waiting, progress) in self.journal.left_running()? {
            let task = Turn::new(&self.site, &self.journal, Memory::default(), conditions)
                .task(&waiting)?;
            let run = Run { task, progress: Arc::new(progress), cancel: CancellationToken::new() };
            if waiting.cancelled {
                run.cancel.cancel();
            }
            let (since, cancel_requested) = (Instant::now(), waiting.cancelled);
            let running =
                Running { run, since, announce_at: Some(since + BUSY_TICK), cancel_requested };
            self.memory.running.insert(waiting.row, running);
        }
        Ok(())
    }

    pub(super) fn run(mut self, inbox: &mpsc::Receiver<Input>) -> Result<(), Error> {
        let mut pause = Duration::ZERO;
        loop {
            // The prefetch and the slots bound how much can have piled up.
            for input in inbox.recv_timeout(pause).into_iter().chain(inbox.try_iter()) {
                self.receive(input);
            }
            pause = self.work()?;
            let is_sending = self.outlets.is_some() && !self.is_all_out();
            if let Some(stopping) = &mut self.stopping
                && stopping.advance(&self.site, &self.memory, is_sending)
            {
                return Ok(());
            }
        }
    }

    /// Takes a turn if it can, and gives how long the engine may then wait for input.
    fn work(&mut self) -> Result<Duration, Error> {
        let problem = match self.repair.check(&self.site, &mut self.journal, &self.memory) {
            Some(problem) => problem,
            None => match self.take_turn() {
                Ok(effects) => return self.carry_out(effects),
                Err(error) => {
                    if let Some(failure) = journal::lasting_failure(&self.site, &error) {
                        return Err(failure);
                    }
                    let is_full = error.sqlite_error_code() == Some(ErrorCode::DiskFull)
                        || disk::is_full(&self.site.state_dir);
                    if is_full && disk::spend_reserve(&self.site.state_dir) {
                        return Ok(Duration::ZERO);
                    }
                    format!("it cannot write its journal: {error}")
                }
            },
        };
        self.site.problems.set(Cause::Journal, Some(problem));
        self.publish_standing();
        self.send_results(false)?;
        self.hand_back_pool_tasks();
        Ok(SLOW_TICK)
    }

    /// Other workers can run the pool tasks that this one cannot take in or start.
    fn hand_back_pool_tasks(&mut self) {
        let Memory { pools, running, .. } = &mut self.memory;
        let mut settlements = pools.hand_back_waiting(|row| running.contains_key(row));
        self.pending.retain(|work| match work {
            Work::PoolTask { delivery, .. } => {
                settlements.push(Settlement::hand_back(delivery));
                false
            }
            _ => true,
        });
        self.settle(settlements);
    }

    fn receive(&mut self, input: Input) {
        match input {
            Input::Work(work) => {
                if let Work::CaughtUp = work {
                    self.catching_up = None;
                }
                self.pending.push(work);
            }
            Input::Connected(outlets) => {
                (self.outlets, self.sending) = (Some(outlets), Sending::default());
                self.catching_up = Some(Instant::now());
            }
            Input::Disconnected => {
                (self.outlets, self.sending, self.unsettled) = (None, Sending::default(), 0);
                // Deliveries come again. A cancel is good whenever it comes.
                self.pending.retain(|work| !matches!(work, Work::PoolTask { .. }));
                if self.site.problems.has(Cause::Journal) {
                    self.pending.retain(|work| {
                        matches!(work, Work::Stepped { .. } | Work::QueueWasDeleted)
                    });
                }
                self.memory.pools.let_go();
            }
            Input::Confirmed(position) => {
                self.sending.confirm(position);
                self.ever_confirmed = self.ever_confirmed.max(position);
            }
            Input::Settled => self.unsettled = self.unsettled.saturating_sub(1),
            Input::Resend => self.sending.resend(),
            Input::AckTimeout(timeout) => self.pool_hold = self.pool_hold.min(timeout / 2),
            Input::Ask(job, task, answer) => {
                drop(answer.send(self.journal.known(job, task).ok().flatten()))
            }
            Input::WhenIdle(waiter) => self.idle_waiter = Some(waiter),
            Input::Wake => {}
            Input::Stop => _ = self.stopping.get_or_insert_with(Stopping::begin),
        }
    }

    fn conditions(&mut self) -> Conditions {
        self.catching_up
            .take_if(|since| self.outlets.is_none() && since.elapsed() > CATCH_UP_PATIENCE);
        // Only a turn can show that the journal works again, so its problem holds no turn back.
        let is_ready =
            self.catching_up.is_none() && !self.site.problems.has_any_but(Cause::Journal);
        Conditions {
            may_start: is_ready && self.stopping.is_none(),
            is_taking_in: is_ready && self.outlets.is_some(),
            is_stopping: self.stopping.is_some(),
            pool_hold: self.pool_hold,
            safely_out: self.sending.safely_out(),
        }
    }

    fn take_turn(&mut self) -> journal::Result<Effects> {
        let conditions = self.conditions();
        let turn = Turn::new(&self.site, &self.journal, self.memory.clone(), conditions);
        let (memory, effects) =
            turn.take(&self.pending).inspect_err(|_| self.journal.roll_back())?;
        self.memory = memory;
        self.pending.clear();
        Ok(effects)
    }

    /// Gives how long the engine may then wait for input.
    fn carry_out(&mut self, effects: Effects) -> Result<Duration, Error> {
        if effects.must_sync {
            // After a failed fsync nobody knows what is on the disk, so there is no going on.
            self.journal.sync().map_err(Error::system("sync the journal"))?;
        }
        if effects.must_scrub
            && let Err(error) = self.journal.scrub()
        {
            tracing::warn!("cannot clear ended tasks' secrets from the journal's log: {error}");
        }
        effects.joined.into_iter().for_each(|(answer, body)| drop(answer.send(body)));
        effects.cancels.iter().for_each(CancellationToken::cancel);
        effects.starts.into_iter().for_each(|run| self.spawn(run, false));
        let linger =
            self.send_results(effects.is_saturated && self.memory.pools.unconfirmed.is_empty())?;
        if let Some(outlets) = self.outlets.as_ref().filter(|_| effects.ack_through.is_some()) {
            outlets.journaled.send_replace(effects.ack_through);
        }
        self.settle(effects.settlements);
        for folder in effects.spent_outputs {
            let _ = fs::remove_dir_all(folder);
        }
        effects
            .ended
            .into_iter()
            .for_each(|(state, duration)| self.site.metrics.count(state, duration));
        // A turn with nothing to write succeeds even on a full disk.
        if self.site.problems.has(Cause::Journal) && !disk::is_full(&self.site.state_dir) {
            self.site.problems.set(Cause::Journal, None);
        }
        self.publish_standing();

        let next_due = self.journal.next_due().ok().flatten();
        if next_due.is_none() && self.memory.running.is_empty() && self.is_all_out() {
            self.idle_waiter.take().map(|waiter| waiter.send(()));
        }
        Ok(if effects.has_more {
            Duration::ZERO
        } else {
            self.pause(next_due).min(linger.unwrap_or(IDLE_TICK))
        })
    }

    /// Passes on these settlements, and those whose results the broker has confirmed.
    fn settle(&mut self, settlements: Vec<Settlement>) {
        let Some(outlets) = &self.outlets else { return };
        let unconfirmed = &mut self.memory.pools.unconfirmed;
        let confirmed =
            unconfirmed.extract_if(.., |(position, _)| *position <= self.sending.confirmed);
        for settlement in settlements.into_iter().chain(confirmed.map(|(_, settlement)| settlement))
        {
            self.unsettled += usize::from(outlets.settlements.send(settlement).is_ok());
        }
    }

    fn spawn(&self, run: Run, is_adopted: bool) {
        let (runner, inputs, task) = (self.runner.clone(), self.inputs.clone(), &run.task);
        let (job, traceparent) = (task.spec.job, task.spec.traceparent.as_deref());
        let span = tracing::info_span!("task", %job, task = task.number, attempt = task.attempt, traceparent);
        let step = async move {
            let ending =
                if is_adopted { runner.adopt(&run).await } else { runner.start(&run).await };
            let _ = inputs.send(Input::Work(Work::Stepped {
                row: run.task.row,
                ending: ending.map(Box::new),
            }));
        };
        self.runtime.spawn(step.instrument(span));
    }

    /// Sends the next batch, or says how much longer it lingers.
    fn send_results(&mut self, may_linger: bool) -> Result<Option<Duration>, Error> {
        let has_unsent = self.sending.has_unsent(self.memory.outbox_end);
        let Some(outlets) = self.outlets.as_ref().filter(|_| has_unsent) else { return Ok(None) };
        let lingers = self
            .sending
            .last_batch
            .and_then(|at| LINGER.checked_sub(at.elapsed()))
            .filter(|_| may_linger);
        if lingers.is_none() {
            match self.sending.next_batch(&self.site, &self.journal, self.memory.outbox_end) {
                Ok(batch) => drop(outlets.results.send(batch)),
                Err(error) => match journal::lasting_failure(&self.site, &error) {
                    Some(failure) => return Err(failure),
                    None => tracing::error!("cannot read the outbox: {error}"),
                },
            }
        }
        Ok(lingers)
    }

    fn pause(&self, next_due: Option<i64>) -> Duration {
        let tick = match () {
            () if !self.memory.pools.held.is_empty() || self.stopping.is_some() => BUSY_TICK,
            () if self.site.problems.has(Cause::Journal) => SLOW_TICK,
            () if self.catching_up.is_some() || self.site.tuning.metrics.is_some() => SLOW_TICK,
            () => IDLE_TICK,
        };
        let due = next_due
            .map(|due| due.saturating_sub(wire::now().as_millisecond()).max(1).unsigned_abs());
        let announcements = self.memory.running.values().filter_map(|running| running.announce_at);
        let announcement =
            announcements.min().map(|at| at.saturating_duration_since(Instant::now()));
        due.map(Duration::from_millis).into_iter().chain(announcement).fold(tick, Duration::min)
    }

    fn publish_standing(&self) {
        self.site.metrics.outbox_bytes.set(self.memory.outbox_end - self.ever_confirmed);
        self.bulletin.post(&self.site, &self.memory);
    }

    fn is_all_out(&self) -> bool {
        self.sending.confirmed >= self.memory.outbox_end
            && self.memory.pools.unconfirmed.is_empty()
            && self.unsettled == 0
    }
}
