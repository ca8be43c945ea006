//! One turn: a transaction, and what is to happen once it has committed.
//!
//! The files beside this one add the turn's decisions: `admit`, `schedule`, `finish`, `retry`,
//! `pool_intake`, `pool_deliveries` and `upkeep`.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use hostq_shared::{
    JobId,
    wire::{Event, Json},
};
use tokio_util::sync::CancellationToken;

use super::{
    input::{JoinedBodySender, TurnInput},
    machine::Machine,
    memory::Memory,
};
use crate::{
    instance::Instance,
    journal::{Journal, OutboxRow, Result, TaskRow},
    metrics::Ended,
    settlement::Settlement,
    steps::Run,
    task::Task,
};

/// The size past which a job's events go on in another row, and so in another message.
/// Readers of the history hold some hundreds of messages at a time.
pub(super) const MESSAGE_BYTES: usize = 64 * 1024;

/// The engine's circumstances as a turn begins.
#[derive(Clone, Copy)]
pub(super) struct Conditions {
    pub(super) may_start: bool,
    /// Whether it is connected, and keeps up with its queue.
    pub(super) is_taking_in: bool,
    pub(super) is_stopping: bool,
    /// Whether a batch is being split into single tasks, after a death.
    pub(super) is_splitting: bool,
    pub(super) pool_hold: Duration,
    /// The outbox up to here need never be sent again.
    pub(super) safely_out: i64,
}

/// When to clear what was deleted from SQLite's log too. Each time costs three fsyncs.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Scrub {
    #[default]
    Needless,
    /// For a copy's content, which the host was meant to keep anyway. Several copies then share the cost.
    Soon,
    /// For secrets: before the result goes out.
    Now,
}

impl Scrub {
    pub(super) fn now_if(has_secrets: bool) -> Self {
        if has_secrets { Self::Now } else { Self::Needless }
    }
}

/// What the engine is to do if the turn commits.
#[derive(Default)]
pub(super) struct Decisions {
    pub(super) must_sync: bool,
    pub(super) scrub: Scrub,
    pub(super) ack_through: Option<u64>,
    pub(super) joined: Vec<(JoinedBodySender, Option<String>)>,
    pub(super) starts: Vec<Run>,
    pub(super) cancels: Vec<CancellationToken>,
    pub(super) settlements: Vec<Settlement>,
    /// The folders of outputs that their results hold in full.
    pub(super) redundant_outputs: Vec<PathBuf>,
    pub(super) ended: Vec<Ended>,
    /// Another turn has work to do at once.
    pub(super) has_more: bool,
    /// Tasks wait for a slot.
    pub(super) is_saturated: bool,
}

pub(super) struct Turn<'a> {
    pub(super) instance: &'a Instance,
    pub(super) journal: &'a Journal,
    pub(super) machine: &'a dyn Machine,
    pub(super) conditions: Conditions,
    pub(super) memory: Memory,
    pub(super) decisions: Decisions,
    /// When the turn began, in milliseconds since the epoch.
    pub(super) now: i64,
    /// Read at most once a turn.
    pub(super) boot_id: Option<String>,
    /// Deliveries to settle once the broker has confirmed what this turn reports.
    pub(super) after_confirm: Vec<Settlement>,
    reports: Vec<OutboxRow>,
    /// For each order: how many of its tasks have finished, and what its deletion calls for.
    finished: BTreeMap<i64, (u32, Scrub)>,
}

impl<'a> Turn<'a> {
    pub(super) fn new(
        instance: &'a Instance,
        journal: &'a Journal,
        machine: &'a dyn Machine,
        memory: Memory,
        conditions: Conditions,
    ) -> Self {
        Self {
            instance,
            journal,
            machine,
            conditions,
            memory,
            decisions: Decisions::default(),
            now: machine.now().as_millisecond(),
            boot_id: None,
            after_confirm: Vec::new(),
            reports: Vec::new(),
            finished: BTreeMap::new(),
        }
    }

    /// Leaves the transaction open, for the caller to commit.
    pub(super) fn decide(mut self, inputs: &[TurnInput]) -> Result<(Memory, Decisions)> {
        self.journal.begin()?;
        for input in inputs {
            match input {
                TurnInput::Request { request, redelivered, tag } => {
                    self.apply_request(request, *redelivered)?;
                    self.decisions.ack_through = tag.or(self.decisions.ack_through);
                }
                TurnInput::Part(signer, part, answer) => self.keep_part(*signer, part, answer)?,
                TurnInput::PoolTask { request, delivery, .. } => {
                    self.take_from_pool(request.as_ref(), delivery)?
                }
                TurnInput::QueueWasDeleted => self.report_unstarted()?,
                TurnInput::CaughtUp => {
                    self.memory.has_caught_up = true;
                    self.introduce_journal()?
                }
                TurnInput::StepEnded { row, ending } => self.step_ended(*row, ending.as_deref())?,
            }
        }
        self.schedule()?;
        self.review_pool_deliveries()?;
        self.announce_running();
        self.do_upkeep()?;
        self.write_collected()?;
        Ok((self.memory, self.decisions))
    }

    pub(super) fn task(&mut self, stored: &TaskRow) -> Result<Task> {
        self.memory.task(self.journal, stored)
    }

    /// Gives an event the time of the engine's clock.
    pub(super) fn dated(&self, event: Event) -> Event {
        Event { at: self.machine.now(), ..event }
    }

    /// Puts an event in the outbox, and gives it as encoded.
    pub(super) fn report(&mut self, job: JobId, job_size: Option<u32>, event: &Event) -> Json {
        let (job, encoded) = (Some((job, job_size)), Json::of(event));
        match self.reports.last_mut().filter(|row| row.job == job && row.body.len() < MESSAGE_BYTES)
        {
            Some(row) => row.body.extend([",", encoded.as_str()]),
            None => {
                self.reports.push(OutboxRow { position: 0, job, body: encoded.as_str().into() })
            }
        }
        encoded
    }

    pub(super) fn report_of_host(&mut self, body: String) {
        self.reports.push(OutboxRow { position: 0, job: None, body });
    }

    /// An order's work and secrets are deleted once all its tasks have been counted here.
    pub(super) fn count_finished(&mut self, order: i64, tasks: u32, scrub: Scrub) {
        self.finished.entry(order).or_insert((0, scrub)).0 += tasks;
    }

    /// Writes what the turn has collected in memory, in few statements.
    fn write_collected(&mut self) -> Result<()> {
        for (order, (tasks, scrub)) in std::mem::take(&mut self.finished) {
            if self.journal.count_finished(order, tasks)? {
                self.memory.specs.retain(|spec| spec.row != order);
                self.decisions.scrub = self.decisions.scrub.max(scrub);
            }
        }
        for mut row in self.reports.drain(..) {
            self.memory.outbox_end += row.body.len() as i64;
            row.position = self.memory.outbox_end;
            self.journal.add_to_outbox(&row)?;
        }
        let position = self.memory.outbox_end;
        self.memory
            .pools
            .unconfirmed
            .extend(self.after_confirm.drain(..).map(|settlement| (position, settlement)));
        Ok(())
    }
}
