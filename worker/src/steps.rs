//! What follows each step of an attempt: the action, a reboot, the checks, a retry.

use std::time::Duration;

use hostq_shared::wire::{self, Event, State, Work};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

const FIRST_RETRY_DELAY: Duration = Duration::from_secs(1);
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(3600);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Step {
    Action,
    RebootCheck,
    Reboot,
    /// Waits for a boot ID other than `from`. `failure` is the reboot command's.
    AwaitBoot {
        from: String,
        until: Timestamp,
        failure: Option<String>,
    },
    /// The try of this number, from 1.
    Check(u32),
}

/// How far a running attempt has come. It is in the journal before the step begins.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub(crate) step: Step,
    /// Names this run of the step in its slot's file.
    pub(crate) run: Uuid,
    pub(crate) slot: usize,
    /// Whether the step runs inside the worker, and so dies with it.
    pub(crate) in_process: bool,
    pub(crate) boot: String,
    pub(crate) started_at: Timestamp,
    /// How the action ended, once it has.
    pub(crate) action: Option<Event>,
}

/// How one step ended.
#[derive(Debug, Clone)]
pub(crate) struct Ending {
    pub(crate) event: Event,
    pub(crate) is_permanent: bool,
}

impl From<Event> for Ending {
    fn from(event: Event) -> Self {
        Self { event, is_permanent: false }
    }
}

#[derive(Debug)]
pub(crate) enum Next {
    Step(Step, Event),
    End(Ending),
}

impl Step {
    /// What a reader is told that the task waits for.
    pub(crate) fn waiting_for(&self, work: &Work) -> Option<String> {
        match self {
            Self::Action => None,
            Self::RebootCheck => Some("checking whether to reboot".into()),
            Self::Reboot | Self::AwaitBoot { .. } => Some(Event::REBOOTING.into()),
            Self::Check(number) => Some(format!(
                "waiting for the check (try {number} of {})",
                work.until.as_ref()?.tries
            )),
        }
    }

    pub(crate) fn is_going_down(&self) -> bool {
        matches!(self, Self::Reboot | Self::AwaitBoot { .. })
    }
}

pub(crate) fn after(
    work: &Work,
    progress: &Progress,
    ending: Ending,
    reboot_timeout: Duration,
) -> Next {
    let (event, now) = (&ending.event, wire::now());
    let action = progress.action.clone().unwrap_or_else(|| event.clone());
    let why = event.reason.as_deref().unwrap_or_default();
    // What goes wrong after the action is never a reason to run the action again.
    let end = |state, reason, action| {
        Next::End(Ending {
            event: Event { state, reason, at: event.at, ..action },
            is_permanent: true,
        })
    };
    let checks = |action| match work.until {
        Some(_) => Next::Step(Step::Check(1), action),
        None => end(State::Succeeded, None, action),
    };
    match (&progress.step, event.state) {
        (Step::Action, State::Succeeded) => match &work.reboot {
            Some(reboot) if reboot.only_if.is_some() => Next::Step(Step::RebootCheck, action),
            Some(_) => Next::Step(Step::Reboot, action),
            None => checks(action),
        },
        (Step::Action, _) => Next::End(ending),
        (_, State::Cancelled) => end(State::Cancelled, event.reason.clone(), action),
        (check @ (Step::RebootCheck | Step::Check(_)), State::Lost) => {
            Next::Step(check.clone(), action)
        }

        (Step::RebootCheck, State::Succeeded) => Next::Step(Step::Reboot, action),
        (Step::RebootCheck, State::Failed) if event.exit_code.is_some() => checks(action),
        (Step::RebootCheck, _) => {
            end(State::Failed, Some(format!("the reboot check broke: {why}")), action)
        }

        // A command that a signal ended was most likely ended by the reboot itself.
        (Step::Reboot, state) => {
            let failure = (state == State::Failed && event.signal.is_none()).then(|| {
                format!("the reboot command failed: {why} {}", event.stderr).trim_end().to_owned()
            });
            let patience = work.timeout_ms.map_or(reboot_timeout, Duration::from_millis);
            let until = if failure.is_some() { now } else { wire::later(now, patience) };
            Next::Step(Step::AwaitBoot { from: progress.boot.clone(), until, failure }, action)
        }
        (Step::AwaitBoot { .. }, State::Succeeded) => checks(action),
        (Step::AwaitBoot { .. }, state) => end(state, event.reason.clone(), action),

        (Step::Check(_), State::Succeeded) => end(State::Succeeded, None, action),
        (Step::Check(number), _)
            if work.until.as_ref().is_some_and(|check| *number < check.tries) =>
        {
            Next::Step(Step::Check(number + 1), action)
        }
        (Step::Check(tries), _) => {
            let check_output = Some([event.stdout.as_str(), &event.stderr].concat());
            let reason = format!("the check had not passed after try {tries}: {why}");
            end(State::Failed, Some(reason), Event { check_output, ..action })
        }
    }
}

/// The wait before the next attempt, if one follows. `jitter` is from 0 to 1.
pub(crate) fn retry_delay(work: &Work, ending: &Ending, jitter: f64) -> Option<Duration> {
    let Event { state, attempt, .. } = ending.event;
    if ending.is_permanent
        || attempt > work.retries
        || !matches!(state, State::Failed | State::TimedOut)
    {
        return None;
    }
    let first = work.retry_delay_ms.map_or(FIRST_RETRY_DELAY, Duration::from_millis);
    let doubled = first.saturating_mul(2_u32.saturating_pow(attempt.saturating_sub(1)));
    let delay = doubled.min(LONGEST_RETRY_DELAY.max(first));
    Some(delay.saturating_add(delay.mul_f64(jitter / 4.0)))
}

#[cfg(test)]
mod tests {
    use hostq_shared::wire::Action;

    use super::*;

    #[test]
    fn retries_back_off_to_an_hour_and_stop() {
        let work = Work { retries: 100, ..Work::new(Action::Shell("false".into())) };
        let delay = |attempt, state, jitter| {
            retry_delay(&work, &Event::new(0, attempt, state).into(), jitter)
        };
        let seconds = |attempt| delay(attempt, State::Failed, 0.0).map(|delay| delay.as_secs());
        assert_eq!([1, 2, 3, 100, 101].map(seconds), [Some(1), Some(2), Some(4), Some(3600), None]);
        assert_eq!(delay(3, State::TimedOut, 1.0), Some(Duration::from_secs(5)));
        assert_eq!([State::Lost, State::Cancelled].map(|state| delay(1, state, 0.0)), [None, None]);
    }
}
