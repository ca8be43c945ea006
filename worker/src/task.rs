//! A task, as the worker holds it while it runs.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use hostq_shared::{
    JobId, PoolName, PublicKey,
    wire::{Event, Json, State, Work},
};

/// What the tasks of one order share.
pub(crate) struct OrderSpec {
    /// The order's row in the journal.
    pub(crate) row: i64,
    pub(crate) job: JobId,
    pub(crate) job_size: Option<u32>,
    pub(crate) signer: Option<PublicKey>,
    pub(crate) work: Work,
    pub(crate) secrets: BTreeMap<String, String>,
    /// The files of a copy. The order has them among its secrets, though they are no variable.
    pub(crate) contents: Option<String>,
    pub(crate) traceparent: Option<String>,
    /// In milliseconds since the epoch, as all the journal's times are.
    pub(crate) deadline: i64,
    pub(crate) in_pool: bool,
    /// Only for the metrics, since an order that the first release journaled lacks it.
    pub(crate) pool: Option<PoolName>,
}

#[derive(Clone)]
pub(crate) struct Task {
    /// Its row in the journal.
    pub(crate) row: i64,
    pub(crate) spec: Arc<OrderSpec>,
    pub(crate) number: u32,
    pub(crate) item: Option<Arc<str>>,
    pub(crate) own_args: Option<Json>,
    pub(crate) own_traceparent: Option<Arc<str>>,
    pub(crate) attempt: u32,
}

impl Task {
    /// The module's arguments: the task's own, or else those of its work.
    pub(crate) fn args_or<'a>(&'a self, of_work: &'a Json) -> &'a Json {
        self.own_args.as_ref().unwrap_or(of_work)
    }

    pub(crate) fn traceparent(&self) -> Option<&str> {
        self.own_traceparent.as_deref().or(self.spec.traceparent.as_deref())
    }

    pub(crate) fn event(&self, state: State) -> Event {
        Event::new(self.number, self.attempt, state)
    }

    pub(crate) fn event_because(&self, state: State, reason: impl Into<String>) -> Event {
        Event { reason: Some(reason.into()), ..self.event(state) }
    }

    pub(crate) fn timeout_reason(&self) -> String {
        let limit = Duration::from_millis(self.spec.work.timeout_ms.unwrap_or(0));
        format!("it passed its time limit of {limit:?}")
    }

    pub(crate) fn output_name(&self) -> String {
        output_name(self.spec.job, self.number, self.attempt)
    }
}

/// The name of the folder that holds one attempt's output.
pub(crate) fn output_name(job: JobId, task: u32, attempt: u32) -> String {
    format!("{job}.{task}.{attempt}")
}
