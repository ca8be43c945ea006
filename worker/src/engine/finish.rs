//! What happens when a step ends: the next step, or the end of the attempt.

use std::{sync::Arc, time::Duration};

use hostq_shared::{
    limits, text,
    wire::{Event, Json, State},
};

use super::{
    memory::Running,
    turn::{Scrub, Turn},
};
use crate::{
    journal::Result,
    metrics::Ended,
    output,
    steps::{self, CANCELLED, Ending, Next, Progress, Run, Step},
    task::Task,
};

const LONGEST_REASON: usize = 8 * limits::LABEL;

impl Turn<'_> {
    pub(super) fn step_ended(&mut self, row: i64, ending: Option<&Ending>) -> Result<()> {
        let Some(running) = self.memory.running.remove(&row) else { return Ok(()) };
        let Run { task, progress, cancel } = running.run.clone();
        let is_cancelled = running.cancel_requested || cancel.is_cancelled();
        let ending = match ending {
            Some(ending) => ending.clone(),
            None if progress.step == Step::Action => {
                if running.announce_at.is_none() {
                    self.report_interruption(&running.run, "it could not be started yet");
                }
                return self.wait_again(&task);
            }
            None if is_cancelled => {
                self.dated(task.event_because(State::Cancelled, CANCELLED)).into()
            }
            None => return self.next_step(running, progress.step.clone(), progress.action.clone()),
        };
        let (now, reboot_timeout) = (self.machine.now(), self.instance.settings.reboot_timeout);
        let mut ending = match steps::after(&task.spec.work, &progress, ending, now, reboot_timeout)
        {
            Next::Step(step, action) => return self.next_step(running, step, Some(action)),
            Next::End(ending) => ending,
        };
        let was_cut_short = ending.event.state == State::Lost
            || (ending.event.state == State::Cancelled && is_cancelled);
        if task.spec.in_pool
            && was_cut_short
            && !running.cancel_requested
            && self.restart_pool_task(&task, ending.is_blameless)?
        {
            self.report_interruption(&running.run, "its last start was cut short");
            return Ok(());
        }
        ending.event.started_at = Some(progress.started_at);
        let has_output = !ending.event.stdout.is_empty() || !ending.event.stderr.is_empty();
        if has_output
            && ending.event.state != State::Lost
            && !task.spec.work.confidential
            && output::is_whole_in(&ending.event)
        {
            self.decisions
                .redundant_outputs
                .push(self.instance.state_dir.outputs().join(task.output_name()));
        }
        self.end_attempt(&task, ending, running.cancel_requested)
    }

    /// Tells readers that a start is over with no result, and that the task waits again.
    fn report_interruption(&mut self, Run { task, progress, .. }: &Run, why: &str) {
        let started_at = Some(progress.started_at);
        self.report_task(
            task,
            self.dated(Event { started_at, ..task.event_because(State::Queued, why) }),
        );
    }

    fn next_step(&mut self, running: Running, step: Step, action: Option<Event>) -> Result<()> {
        let (slot, started_at) = (running.run.progress.slot, running.run.progress.started_at);
        let progress = Progress {
            step,
            run: self.machine.new_run_id(),
            slot,
            in_process: false,
            boot: self.boot_id(),
            started_at,
            action,
        };
        self.begin_step(Running {
            run: Run { progress: Arc::new(progress), ..running.run },
            ..running
        })
    }

    /// Returns a task that turns out never to have started to those that wait.
    pub(super) fn wait_again(&mut self, task: &Task) -> Result<()> {
        self.make_ready(task, self.is_owned(task)?)?;
        self.unlock(task)
    }

    /// Gives a task its final result.
    pub(super) fn end(&mut self, task: &Task, event: Event) -> Result<()> {
        if let Some(share) = self.take_unacked_share(task, &event) {
            self.after_confirm.push(share.ack());
        }
        self.report_and_end_row(task, event)
    }

    /// Reports an attempt as the last that this worker makes.
    pub(super) fn report_and_end_row(&mut self, task: &Task, event: Event) -> Result<()> {
        let outcome = self.report_attempt(task, event)?;
        self.journal.end(task.row, outcome.as_str())?;
        self.count_task_finished(task);
        Ok(())
    }

    pub(super) fn end_unstarted(&mut self, row: i64, state: State, why: &str) -> Result<()> {
        let Some(stored) = self.journal.unfinished(row)? else { return Ok(()) };
        let task = self.task(&stored)?;
        self.end(&task, self.dated(task.event_because(state, why)))
    }

    pub(super) fn count_task_finished(&mut self, task: &Task) {
        let spec = &task.spec;
        let for_secrets = Scrub::now_if(!spec.secrets.is_empty() || spec.work.confidential);
        let for_contents = spec.contents.as_ref().map_or(Scrub::Needless, |_| Scrub::Soon);
        self.count_finished(spec.row, 1, for_secrets.max(for_contents));
    }

    /// Logs, counts and reports the end of an attempt, and gives the event as encoded.
    pub(super) fn report_attempt(&mut self, task: &Task, event: Event) -> Result<Json> {
        let duration = event
            .started_at
            .and_then(|start| Duration::try_from(event.at.duration_since(start)).ok());
        self.decisions.ended.push(Ended::Attempt(task.spec.clone(), event.state, duration));
        let (job, attempt, state) = (task.spec.job, task.attempt, event.state.as_str());
        if event.state == State::Succeeded {
            tracing::debug!(%job, task = task.number, attempt, "{state}");
        } else {
            let reason = event
                .reason
                .as_deref()
                .filter(|_| !task.spec.work.confidential)
                .unwrap_or_default();
            tracing::info!(%job, task = task.number, attempt, "{state}: {}", text::shortened(reason, limits::LABEL));
        }
        self.unlock(task)?;
        Ok(self.report_task(task, event))
    }

    /// Reports an event of a task, less what must stay on the host.
    pub(super) fn report_task(&mut self, task: &Task, mut event: Event) -> Json {
        if task.spec.work.confidential {
            event.truncated |= !event.stdout.is_empty() || !event.stderr.is_empty();
            // Only a module's own words can quote what it was given.
            if event.state == State::Failed
                && (event.result.is_some() || event.exit_code.or(event.signal).is_none())
            {
                event.reason = Some("it failed; the details stay on the host".into());
            }
            event.drop_output();
        } else {
            event.item = task.item.as_deref().map(String::from);
        }
        if let Some(reason) = event.reason.as_mut().filter(|reason| reason.len() > LONGEST_REASON) {
            *reason = text::shortened(reason, LONGEST_REASON).into();
        }
        self.report(task.spec.job, task.spec.job_size, &event)
    }

    fn unlock(&mut self, task: &Task) -> Result<()> {
        task.spec
            .work
            .lock
            .as_deref()
            .map_or(Ok(()), |lock| self.journal.wake_first_waiting_for(lock))
    }
}
