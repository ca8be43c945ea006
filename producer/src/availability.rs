//! Whether the worker of a queue would start a task now, and if not, why.

use std::{
    collections::{HashMap, HashSet},
    fmt,
};

use futures_util::{StreamExt, TryStreamExt, stream};
use hostq_link::{BrokerError, QueueState};
use hostq_shared::topology::Route;
use jiff::Timestamp;

use crate::{Client, roster::Contents};

/// The reason of a task that waits for an offline host.
#[doc(hidden)]
pub const HOST_IS_OFFLINE: &str = "the host is offline";
const INSPECTIONS_AT_ONCE: usize = 8;

/// Why a host starts no task.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Unavailable {
    Offline,
    Drained,
    Problem(String),
}

impl Unavailable {
    pub(crate) fn of(problem: Option<&str>, drained: bool, online: bool) -> Option<Self> {
        match problem {
            Some(problem) => Some(Self::Problem(problem.into())),
            None if drained => Some(Self::Drained),
            None => (!online).then_some(Self::Offline),
        }
    }

    /// The reason of a task that was skipped for it.
    pub(crate) fn in_the_past(&self) -> String {
        match self {
            Self::Offline => "the host was offline".into(),
            Self::Drained => "the host was drained".into(),
            Self::Problem(problem) => format!("the host took no work: {problem}"),
        }
    }
}

impl fmt::Display for Unavailable {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Offline => formatter.write_str(HOST_IS_OFFLINE),
            Self::Drained => formatter.write_str("the host is drained"),
            Self::Problem(problem) => write!(formatter, "the host takes no work: {problem}"),
        }
    }
}

/// What the broker and the roster say of one task queue.
pub(crate) struct Queue {
    /// `None` if it does not exist.
    pub(crate) state: Option<QueueState>,
    /// When it was last made anew.
    pub(crate) made_at: Option<Timestamp>,
    pub(crate) unavailable: Option<Unavailable>,
}

impl Queue {
    pub(crate) fn is_online(&self) -> bool {
        has_consumer(self.state)
    }
}

fn has_consumer(state: Option<QueueState>) -> bool {
    state.is_some_and(|state| state.consumers > 0)
}

impl Client {
    pub(crate) async fn queues(
        &self,
        routes: HashSet<Route>,
    ) -> Result<HashMap<Route, Queue>, BrokerError> {
        if routes.is_empty() {
            return Ok(HashMap::new());
        }
        let states = self.inspect(routes).await?;
        let describe = |roster: &Contents| {
            let queue = |(route, state): &(Route, Option<QueueState>)| {
                let host = route.host().and_then(|name| roster.hosts.get(&name));
                let (problem, drained) =
                    host.map_or((None, false), |host| (host.problem.as_deref(), host.drained));
                let unavailable = Unavailable::of(problem, drained, has_consumer(*state));
                (
                    route.clone(),
                    Queue {
                        state: *state,
                        made_at: roster.new_queues.get(route).copied(),
                        unavailable,
                    },
                )
            };
            Ok(states.iter().map(queue).collect())
        };
        self.0.roster.look_up(self.link(), describe).await
    }

    /// Those of `routes` whose queue has no consumer.
    pub(crate) async fn offline(
        &self,
        routes: HashSet<Route>,
    ) -> Result<HashSet<Route>, BrokerError> {
        let states = self.inspect(routes).await?.into_iter();
        Ok(states.filter(|(_, state)| !has_consumer(*state)).map(|(route, _)| route).collect())
    }

    async fn inspect(
        &self,
        routes: HashSet<Route>,
    ) -> Result<Vec<(Route, Option<QueueState>)>, BrokerError> {
        let link = self.link();
        let inspect = |route: Route| async move {
            link.inspect(&route.queue(link.namespace())).await.map(|state| (route, state))
        };
        stream::iter(routes).map(inspect).buffer_unordered(INSPECTIONS_AT_ONCE).try_collect().await
    }
}
