//! One task on its way to a handler process, and inside it.

use std::time::{Duration, Instant};

use hostq_shared::wire::{Action, State};
use tokio::sync::oneshot;

use super::{output::TaskOutput, protocol::FromWorker, socket::Socket};
use crate::{
    instance::Instance,
    steps::{CANCELLED, Ending, Run},
};

/// A task that no process has seen.
pub(super) struct Call {
    pub(super) run: Run,
    /// Gets `None` if the task never began.
    pub(super) answer: oneshot::Sender<Option<Ending>>,
}

/// An answer that is ready to go to the engine.
pub(super) type Answer = (oneshot::Sender<Option<Ending>>, Option<Ending>);

/// A task that was sent to a process.
pub(super) struct SentCall {
    pub(super) call: Call,
    /// The offset of its line on the socket.
    pub(super) offset: u64,
    pub(super) since: Instant,
    /// How it is to end and since when, once the process has been asked to end it.
    pub(super) stop: Option<(State, Instant)>,
    pub(super) output: Option<Box<TaskOutput>>,
}

impl Call {
    pub(super) fn send(
        self,
        id: u64,
        socket: &mut Socket,
        of: &Instance,
        now: Instant,
    ) -> SentCall {
        let (task, spec) = (&self.run.task, &self.run.task.spec);
        let Action::Module { name, args } = &spec.work.action else {
            unreachable!("only a module's name leads to a handler")
        };
        let env = spec.work.env.iter().chain(&spec.secrets);
        let offset = socket.send(&FromWorker::Run {
            id,
            module: name,
            args: task.args_or(args),
            job: spec.job,
            task: task.number,
            attempt: task.attempt,
            host: &of.name,
            item: task.item.as_deref(),
            env: env.map(|(name, value)| (name.as_str(), value.as_str())).collect(),
            traceparent: task.traceparent(),
            parents: &spec.work.parents,
        });
        SentCall { call: self, offset, since: now, stop: None, output: None }
    }

    pub(super) fn never_began(self) -> Answer {
        (self.answer, None)
    }
}

impl SentCall {
    /// Notes a cancel or the time limit, and says whether it is new.
    pub(super) fn notice_stop(&mut self, now: Instant) -> bool {
        let Run { task, cancel, .. } = &self.call.run;
        let limit = task.spec.work.timeout_ms.map(Duration::from_millis);
        let state = match () {
            () if self.stop.is_some() => return false,
            () if cancel.is_cancelled() => State::Cancelled,
            () if limit.is_some_and(|limit| now - self.since >= limit) => State::TimedOut,
            () => return false,
        };
        self.stop = Some((state, now));
        true
    }

    /// A task that was asked to end is cancelled or timed out, whatever `ending` says.
    pub(super) fn end(self, ending: Ending) -> Answer {
        let task = &self.call.run.task;
        let mut ending = match self.stop {
            Some((state @ State::Cancelled, _)) => task.event_because(state, CANCELLED).into(),
            Some((state, _)) => task.event_because(state, task.timeout_reason()).into(),
            None => ending,
        };
        if let Some(output) = self.output {
            output.finish(&mut ending.event);
        }
        (self.call.answer, Some(ending))
    }
}
