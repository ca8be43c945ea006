//! Deciding what starts next, and what never will.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use hostq_shared::{
    trust::Trust,
    wire::{self, Action, Event, Rejection, State},
};
use jiff::Timestamp;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::turn::{Running, Turn};
use crate::{
    journal::{Result, Stage, Waiting},
    modules::Module,
    permission,
    problems::Cause,
    runner::{self, Run},
    steps::{Progress, Step},
    task::Task,
};

/// Keeps a turn short, so that a million tasks do not keep a cancel waiting.
const TASKS_PER_TURN: usize = 1000;
const ANNOUNCE_AFTER: Duration = Duration::from_millis(25);

impl Turn<'_> {
    pub(super) fn schedule(&mut self) -> Result<()> {
        let mut budget = TASKS_PER_TURN;
        // Nothing starts until all that is due has been seen to, so nothing cancelled or expired does.
        while let due @ [_, ..] = self.journal.due(self.now, budget)?.as_slice() {
            due.iter().try_for_each(|waiting| self.come_due(waiting))?;
            budget -= due.len();
        }
        let (mut trust, mut batch) = (None, 1);
        while budget > 0 && self.may_start() {
            let ready = self.journal.ready(batch.max(self.free_slots()).min(budget))?;
            if ready.is_empty() {
                break;
            }
            (budget, batch) = (budget - ready.len(), (batch * 8).min(TASKS_PER_TURN));
            for waiting in &ready {
                if self.free_slots() == 0 || !self.may_start() {
                    self.effects.is_saturated = true;
                    return Ok(());
                }
                match trust.get_or_insert_with(|| self.site.trust.current()) {
                    Ok(trust) => self.try_to_start(waiting, trust)?,
                    Err(problem) => {
                        self.site.problems.set(Cause::Files, Some(problem.clone()));
                        return Ok(());
                    }
                }
            }
            if self.free_slots() == 0 {
                batch = 1;
            }
        }
        self.effects.has_more |= budget == 0;
        Ok(())
    }

    pub(super) fn may_start(&self) -> bool {
        let is_going_down =
            self.memory.running.values().any(|running| running.run.progress.step.is_going_down());
        self.conditions.may_start && !self.memory.drained && !is_going_down
    }

    pub(super) fn free_slots(&self) -> usize {
        self.site.tuning.concurrency.saturating_sub(self.memory.running.len())
    }

    fn come_due(&mut self, waiting: &Waiting) -> Result<()> {
        let task = self.task(waiting)?;
        if self.is_back_in_its_pool(&task, waiting) {
            self.discard(&task)
        } else if waiting.cancelled {
            self.end(&task, task.event_because(State::Cancelled, "cancelled before it started"))
        } else if waiting.stage == Stage::Delayed {
            if self.delay_suspect(task.row)? {
                Ok(())
            } else {
                self.make_ready(&task, waiting.owned)
            }
        } else {
            let deadline = Timestamp::from_millisecond(task.spec.deadline).unwrap_or_default();
            let why = format!(
                "it was to start by {deadline:.0}, and the host's clock says {:.0}",
                wire::now()
            );
            self.end(&task, task.event_because(State::Expired, why))
        }
    }

    /// The deadline is for the first start alone.
    pub(super) fn make_ready(&mut self, task: &Task, owned: u32) -> Result<()> {
        self.journal.make_ready(
            task.row,
            if task.attempt == 1 && owned == 0 { task.spec.deadline } else { i64::MAX },
        )
    }

    fn try_to_start(&mut self, waiting: &Waiting, trust: &Trust) -> Result<()> {
        let task = self.task(waiting)?;
        let (spec, work) = (&task.spec, &task.spec.work);
        let holds_its_lock = |running: &Running| running.run.task.spec.work.lock == work.lock;
        if self.is_back_in_its_pool(&task, waiting) {
            return self.discard(&task);
        } else if work.lock.is_some() && self.memory.running.values().any(holds_its_lock) {
            return self.journal.put_behind_lock(task.row);
        } else if let Err(why) = permission::check(trust, spec.signer, work, &self.site.modules) {
            // Its key has been revoked or limited while it waited. The body is no longer at hand.
            let rejection = Some(Box::new(Rejection { signer: spec.signer, digest: None }));
            return self
                .end(&task, Event { rejection, ..task.event_because(State::Rejected, why) });
        }
        let module = match &work.action {
            Action::Module { name, args } => Some((self.site.modules.find(name), args)),
            _ => None,
        };
        if let Some((Module::Ping, args)) =
            module.as_ref().filter(|_| work.until.is_none() && work.reboot.is_none())
        {
            // It has no effect and takes no time, so it needs no record of a start.
            let mut ending = runner::pinged(&task, args);
            ending.event.started_at = Some(ending.event.at);
            return self.end_attempt(&task, ending, false);
        }
        let progress = Progress {
            step: Step::Action,
            run: Uuid::new_v4(),
            slot: self.lowest_free_slot(),
            in_process: module.is_some_and(|(module, _)| module.is_in_process()),
            boot: self.boot_id(),
            started_at: wire::now(),
            action: None,
        };
        let run = Run { task, progress: Arc::new(progress), cancel: CancellationToken::new() };
        self.begin_step(Running {
            run,
            since: Instant::now(),
            announce_at: None,
            cancel_requested: false,
        })
    }

    fn lowest_free_slot(&self) -> usize {
        let mut taken: Vec<usize> =
            self.memory.running.values().map(|running| running.run.progress.slot).collect();
        taken.sort_unstable();
        taken.iter().enumerate().position(|(slot, taken)| slot != *taken).unwrap_or(taken.len())
    }

    pub(super) fn boot_id(&mut self) -> String {
        self.boot_id.get_or_insert_with(|| self.site.boot_id()).clone()
    }

    pub(super) fn begin_step(&mut self, running: Running) -> Result<()> {
        let Run { task, progress, .. } = &running.run;
        self.journal.note_progress(task.row, progress)?;
        // A pool task may run twice, and the broker still holds it.
        self.effects.must_sync |= !task.spec.in_pool;
        self.effects.starts.push(running.run.clone());
        let announce_at = match progress.step.is_going_down() {
            // Word of a reboot must be out before the machine is down.
            true => Some(Instant::now()),
            false => running.announce_at.or(Some(Instant::now() + ANNOUNCE_AFTER)),
        };
        self.memory.running.insert(task.row, Running { announce_at, ..running });
        Ok(())
    }

    pub(super) fn announce_running(&mut self) {
        let now = Instant::now();
        let is_due = |running: &mut Running| {
            running.announce_at.take_if(|at| *at <= now).map(|_| running.run.clone())
        };
        for Run { task, progress, .. } in
            self.memory.running.values_mut().filter_map(is_due).collect::<Vec<_>>()
        {
            let (started_at, reason) =
                (Some(progress.started_at), progress.step.waiting_for(&task.spec.work));
            self.tell(&task, Event { started_at, reason, ..task.event(State::Running) });
        }
    }
}
