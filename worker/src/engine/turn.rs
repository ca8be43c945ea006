//! One turn: a transaction, and what is to happen once it has committed.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use hostq_link::Receipt;
use hostq_shared::{
    JobId,
    wire::{self, Event, Json, State},
};
use tokio_util::sync::CancellationToken;

use super::{Joining, Work, pool::Pools, upkeep::Upkeep};
use crate::{
    journal::{Journal, OutboxRow, Result, Waiting},
    pool_delivery::Settlement,
    runner::Run,
    site::Site,
    task::{Spec, Task},
};

/// The size past which a job's events go on in another row, and so in another message.
/// Readers of the history hold some hundreds of messages at a time.
pub(super) const MESSAGE_BYTES: usize = 64 * 1024;

#[derive(Clone)]
pub(super) struct Running {
    pub(super) run: Run,
    /// When this worker began or adopted the attempt.
    pub(super) since: Instant,
    /// When to say that it is running. One that ends before then saves a message.
    pub(super) announce_at: Option<Instant>,
    pub(super) cancel_requested: bool,
}

/// What the engine knows besides the journal. A turn works on a copy, so that one which fails
/// leaves no trace here either.
#[derive(Clone, Default)]
pub(super) struct Memory {
    pub(super) running: HashMap<i64, Running>,
    pub(super) pools: Pools,
    pub(super) drained: bool,
    /// Until it has, a redelivery was first delivered to some earlier worker.
    pub(super) has_caught_up: bool,
    pub(super) outbox_end: i64,
    pub(super) upkeep: Upkeep,
    /// The last few orders, parsed.
    pub(super) specs: Vec<Arc<Spec>>,
}

/// What a turn may count on.
#[derive(Clone, Copy)]
pub(super) struct Conditions {
    pub(super) may_start: bool,
    /// Whether it is connected, and keeps up with its queue.
    pub(super) is_taking_in: bool,
    pub(super) is_stopping: bool,
    pub(super) pool_hold: Duration,
    /// The outbox up to here need never be sent again.
    pub(super) safely_out: i64,
}

#[derive(Default)]
pub(super) struct Effects {
    pub(super) must_sync: bool,
    pub(super) must_scrub: bool,
    pub(super) ack_through: Option<Receipt>,
    pub(super) joined: Vec<(Joining, Option<String>)>,
    pub(super) starts: Vec<Run>,
    pub(super) cancels: Vec<CancellationToken>,
    pub(super) settlements: Vec<Settlement>,
    pub(super) spent_outputs: Vec<PathBuf>,
    pub(super) ended: Vec<(State, Option<Duration>)>,
    /// Another turn has work to do at once.
    pub(super) has_more: bool,
    /// Tasks wait for a slot.
    pub(super) is_saturated: bool,
}

pub(super) struct Turn<'a> {
    pub(super) site: &'a Site,
    pub(super) journal: &'a Journal,
    pub(super) conditions: Conditions,
    pub(super) memory: Memory,
    pub(super) effects: Effects,
    pub(super) now: i64,
    /// Read at most once a turn.
    pub(super) boot_id: Option<String>,
    /// Deliveries to settle once the broker has confirmed what this turn reports.
    pub(super) after_confirm: Vec<Settlement>,
    reports: Vec<OutboxRow>,
    finished: HashMap<i64, (u32, bool)>,
}

impl<'a> Turn<'a> {
    pub(super) fn new(
        site: &'a Site,
        journal: &'a Journal,
        memory: Memory,
        conditions: Conditions,
    ) -> Self {
        let (effects, after_confirm, reports, finished) = Default::default();
        let now = wire::now().as_millisecond();
        Self {
            site,
            journal,
            conditions,
            memory,
            effects,
            now,
            boot_id: None,
            after_confirm,
            reports,
            finished,
        }
    }

    pub(super) fn take(mut self, work: &[Work]) -> Result<(Memory, Effects)> {
        self.journal.begin()?;
        for work in work {
            match work {
                Work::Request { request, redelivered, receipt } => {
                    self.obey(request, *redelivered)?;
                    self.effects.ack_through =
                        receipt.as_deref().cloned().or(self.effects.ack_through.take());
                }
                Work::Part(signer, part, answer) => self.keep_part(*signer, part, answer)?,
                Work::PoolTask { request, delivery, .. } => {
                    self.take_from_pool(request.as_ref(), delivery)?
                }
                Work::QueueWasDeleted => self.report_unstarted()?,
                Work::CaughtUp => {
                    self.memory.has_caught_up = true;
                    self.introduce_journal()?
                }
                Work::Stepped { row, ending } => self.stepped(*row, ending.as_deref())?,
            }
        }
        self.schedule()?;
        self.tend_pools()?;
        self.announce_running();
        self.keep_up()?;
        self.write_up()?;
        self.journal.commit()?;
        Ok((self.memory, self.effects))
    }

    /// The task of a row, with its order's work.
    pub(super) fn task(&mut self, waiting: &Waiting) -> Result<Task> {
        const SPECS_KEPT: usize = 4;
        let specs = &mut self.memory.specs;
        let spec = match specs.iter().find(|spec| spec.row == waiting.order) {
            Some(spec) => spec.clone(),
            None => {
                specs.truncate(SPECS_KEPT - 1);
                specs.insert_mut(0, Arc::new(self.journal.spec(waiting.order)?)).clone()
            }
        };
        Ok(Task {
            row: waiting.row,
            spec,
            number: waiting.number,
            item: waiting.item.clone(),
            attempt: waiting.attempt,
        })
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

    /// Counts tasks of an order as no longer needing it.
    pub(super) fn release(&mut self, order: i64, tasks: u32, has_secrets: bool) {
        self.finished.entry(order).or_insert((0, has_secrets)).0 += tasks;
    }

    fn write_up(&mut self) -> Result<()> {
        for (order, (tasks, has_secrets)) in self.finished.drain() {
            if self.journal.count_finished(order, tasks)? {
                self.memory.specs.retain(|spec| spec.row != order);
                self.effects.must_scrub |= has_secrets;
            }
        }
        for mut row in self.reports.drain(..) {
            self.memory.outbox_end += row.body.len() as i64;
            row.position = self.memory.outbox_end;
            self.journal.post(&row)?;
        }
        let position = self.memory.outbox_end;
        self.memory
            .pools
            .unconfirmed
            .extend(self.after_confirm.drain(..).map(|settlement| (position, settlement)));
        Ok(())
    }
}
