//! Whether the worker of a queue would start a task now, and if not, why.

use std::collections::{HashMap, HashSet};

use futures_util::{StreamExt, TryStreamExt, stream};
use hostq_link::{BatchQueues, BrokerError, QueueState};
use hostq_shared::{fold::Unavailable, topology::Route, wire::Record};
use jiff::Timestamp;
use serde::Deserialize;

use crate::{Client, roster::Contents};

const INSPECTIONS_AT_ONCE: usize = 8;

type Inspected = (Route, Option<QueueState>, BatchQueues);

pub(crate) fn why_unavailable(
    problem: Option<&str>,
    drained: bool,
    online: bool,
) -> Option<Unavailable> {
    match problem {
        Some(problem) => Some(Unavailable::Problem(problem.into())),
        None if drained => Some(Unavailable::Drained),
        None => (!online).then_some(Unavailable::Offline),
    }
}

/// The reason given to a task that was skipped because its host took no work.
pub(crate) fn skip_reason(why: &Unavailable) -> String {
    match why {
        Unavailable::Offline => "the host was offline".into(),
        Unavailable::Drained => "the host was drained".into(),
        Unavailable::Problem(problem) => format!("the host took no work: {problem}"),
        other => other.to_string(),
    }
}

/// What the broker and the roster say of one task queue.
pub(crate) struct Queue {
    /// `None` if it does not exist.
    pub(crate) state: Option<QueueState>,
    /// When it was last created, which tells whether it was deleted after a task was sent.
    pub(crate) made_at: Option<Timestamp>,
    pub(crate) unavailable: Option<Unavailable>,
    /// A pool's queues for batches, and when one of them was last created.
    pub(crate) batches: BatchQueues,
    pub(crate) batches_made_at: Option<Timestamp>,
}

impl Queue {
    pub(crate) fn is_online(&self) -> bool {
        has_worker(self.state, self.batches)
    }

    pub(crate) fn has_stranded_batches(&self) -> bool {
        self.batches.are_stranded(self.state.map_or(0, |state| state.consumers))
    }

    /// The broker does not count the messages that a worker holds unacknowledged.
    pub(crate) fn is_empty(&self) -> bool {
        self.state.is_none_or(|state| state.messages == 0)
    }
}

/// A pool's worker whose slots are full may consume no queue that holds tasks.
fn has_worker(state: Option<QueueState>, batches: BatchQueues) -> bool {
    state.is_some_and(|state| state.consumers > 0) || batches.workers > 0
}

/// Whether a drain holds back none of the job's tasks.
fn runs_even_if_drained(record: &Record) -> bool {
    // Only this field, since the whole work can be megabytes.
    #[derive(Deserialize)]
    struct Outline {
        even_if_drained: bool,
    }
    record
        .work
        .as_ref()
        .is_some_and(|work| work.parse().is_ok_and(|work: Outline| work.even_if_drained))
}

impl Client {
    /// As [`Client::queues`], for the tasks of one job, to which a drain may not apply.
    pub(crate) async fn queues_for(
        &self,
        record: &Record,
        routes: HashSet<Route>,
    ) -> Result<HashMap<Route, Queue>, BrokerError> {
        let mut queues = self.queues(routes).await?;
        let is_drained = |queue: &Queue| queue.unavailable == Some(Unavailable::Drained);
        if queues.values().any(is_drained) && runs_even_if_drained(record) {
            for queue in queues.values_mut().filter(|queue| is_drained(queue)) {
                queue.unavailable = why_unavailable(None, false, queue.is_online());
            }
        }
        Ok(queues)
    }

    pub(crate) async fn queues(
        &self,
        routes: HashSet<Route>,
    ) -> Result<HashMap<Route, Queue>, BrokerError> {
        if routes.is_empty() {
            return Ok(HashMap::new());
        }
        let states = self.inspect(routes).await?;
        let describe = |roster: &Contents| {
            let queue = |(route, state, batches): &Inspected| {
                let host = route.host().and_then(|name| roster.hosts.get(&name));
                let (problem, drained) =
                    host.map_or((None, false), |host| (host.problem.as_deref(), host.drained));
                let unavailable = why_unavailable(problem, drained, has_worker(*state, *batches));
                let batches_made_at = match route {
                    Route::Pool(pool) => roster.new_batch_queues.get(pool).copied(),
                    _ => None,
                };
                (
                    route.clone(),
                    Queue {
                        state: *state,
                        made_at: roster.new_queues.get(route).copied(),
                        unavailable,
                        batches: *batches,
                        batches_made_at,
                    },
                )
            };
            Ok(states.iter().map(queue).collect())
        };
        self.inner.roster.look_up(self.link(), describe).await
    }

    /// Those of `routes` that have no worker.
    pub(crate) async fn offline(
        &self,
        routes: HashSet<Route>,
    ) -> Result<HashSet<Route>, BrokerError> {
        let states = self.inspect(routes).await?.into_iter();
        let offline = states.filter(|(_, state, batches)| !has_worker(*state, *batches));
        Ok(offline.map(|(route, ..)| route).collect())
    }

    async fn inspect(&self, routes: HashSet<Route>) -> Result<Vec<Inspected>, BrokerError> {
        let link = self.link();
        let inspect = |route: Route| async move {
            let state = link.inspect(&route.queue(link.namespace())).await?;
            let batches = match &route {
                Route::Pool(pool) => Box::pin(link.inspect_batch_queues(pool)).await?,
                _ => BatchQueues::default(),
            };
            Ok((route, state, batches))
        };
        stream::iter(routes).map(inspect).buffer_unordered(INSPECTIONS_AT_ONCE).try_collect().await
    }
}
