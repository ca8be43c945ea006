//! The promises, as checks on what really happened and on what a reader is told.

use hostq_shared::wire::State;

use super::{broker::Broker, jobs::Job};
use crate::{pool_delivery::LOST_AT, steps::Run};

/// Before the process of a task's action starts.
pub(super) fn at_start(job: &Job, run: &Run) {
    let (task, attempt) = (&job.tasks[run.task.number as usize], run.task.attempt);
    assert!(
        job.is_in_pool() || !task.starts.contains(&attempt),
        "promise 2: a second start of {task:?}"
    );
    assert!(attempt <= job.work.retries + 1, "promise 2: an attempt too many of {task:?}");
}

/// Before the runner signals a process.
pub(super) fn at_signal(job: &Job, is_ephemeral: bool) {
    assert!(job.is_cancelled || is_ephemeral, "promise 3: a process was ended with no cancel");
}

/// Once nothing more can happen.
pub(super) fn at_end(job: &Job, broker: &Broker) {
    for (number, task) in (0..).zip(&job.tasks) {
        let (state, report) = (job.fold.state(number), job.fold.report(number));
        let attempt = report.map_or(0, |report| report.event.attempt);
        let is_true = task.exits.contains(&(attempt, state));
        let deaths = broker.returns.get(&task.order).unwrap_or(&0) + task.power_cuts;
        assert!(
            deaths > 0 || task.may_repeat || task.starts.is_sorted_by(|a, b| a < b),
            "promise 2: no fault explains the starts of {task:?}"
        );
        // A check can be cancelled after its action, and a pool's second run after its first.
        let hides_success = !job.is_in_pool()
            && job.work.until.is_none()
            && task.exits.iter().any(|(_, state)| *state == State::Succeeded);
        let (promise, is_kept) = match state {
            State::Succeeded => (3, is_true),
            State::Failed => (7, is_true && (job.is_cancelled || attempt > job.work.retries)),
            State::Cancelled => (3, job.is_cancelled && !hides_success),
            // A pool task that was cut short runs again, unless it had been cancelled by then.
            State::Lost if job.is_in_pool() => {
                (3, deaths >= LOST_AT || (job.is_cancelled && task.power_cuts > 0))
            }
            State::Lost => (3, task.power_cuts > 0),
            state if state.is_final() => (7, false),
            _ => (1, false),
        };
        assert!(
            is_kept,
            "promise {promise}: {}/{number} is {state:?}, by {report:?}; in truth {task:?}",
            job.id
        );
    }
}
