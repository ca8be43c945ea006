//! The simulated broker: queues that deliver again whatever was not acknowledged.

use std::collections::{BTreeMap, VecDeque};

use hostq_shared::topology::Route;

use crate::pool_delivery::Headers;

#[derive(Clone)]
pub(super) struct Queued {
    pub(super) body: String,
    pub(super) headers: Headers,
    /// How often it has come back from a connection that was lost.
    pub(super) returns: u32,
}

impl Queued {
    pub(super) fn new(body: String) -> Self {
        let headers = Headers { attempt: 1, not_before: None, deaths: 0, has_started: false };
        Self { body, headers, returns: 0 }
    }
}

#[derive(Default)]
pub(super) struct Broker {
    queues: BTreeMap<String, VecDeque<Queued>>,
    /// Pool tasks in the wait queues.
    pub(super) waiting: Vec<Queued>,
    /// The stream of cancels for the pool.
    pub(super) cancels: Vec<String>,
    /// A classic queue says that a message was delivered before, but not how often.
    pub(super) has_classic_queues: bool,
    pub(super) last_pool_tag: u64,
    /// How often each order has come back from a lost connection.
    pub(super) returns: BTreeMap<String, u32>,
}

impl Broker {
    pub(super) fn queue(&mut self, route: &Route) -> &mut VecDeque<Queued> {
        self.queues.entry(route.to_string()).or_default()
    }

    pub(super) fn take_back(&mut self, route: &Route, unacked: BTreeMap<u64, Queued>) {
        for message in unacked.into_values().rev() {
            *self.returns.entry(message.body.clone()).or_default() += 1;
            self.queue(route).push_front(Queued { returns: message.returns + 1, ..message });
        }
    }
}
