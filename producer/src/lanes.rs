//! Sharing the wait for confirms among callers who submit small jobs at the same time.
//!
//! A lane has one batch in flight, and whatever piles up meanwhile goes in the next. There is a
//! lane for each queue, so one that is missing or refused fails no other queue's jobs.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use hostq_link::{BrokerError, BrokerErrorKind, Link, Outgoing, broker_error};
use hostq_shared::topology::Route;
use tokio::sync::oneshot;

struct Parcel {
    messages: Vec<Outgoing>,
    outcome: oneshot::Sender<Result<(), BrokerError>>,
}

/// A lane is in the map for as long as it has a batch in flight.
#[derive(Clone, Default)]
pub(crate) struct Lanes(Arc<Mutex<HashMap<Route, Vec<Parcel>>>>);

impl Lanes {
    /// As [`Link::publish_declaring`], for a job whose one task goes to `route`.
    pub(crate) async fn publish(
        &self,
        link: &Link,
        route: Route,
        messages: Vec<Outgoing>,
    ) -> Result<(), BrokerError> {
        let (outcome, confirmed) = oneshot::channel();
        let parcel = Parcel { messages, outcome };
        let opened = match self.lock().entry(route) {
            Entry::Occupied(mut lane) => {
                lane.get_mut().push(parcel);
                None
            }
            Entry::Vacant(lane) => Some(lane.insert_entry(vec![parcel]).key().clone()),
        };
        if let Some(route) = opened {
            // A task of its own, so that a caller who gives up takes nobody along.
            tokio::spawn(OpenLane { lanes: self.clone(), route: Some(route) }.drain(link.clone()));
        }
        confirmed.await.unwrap_or_else(|_| {
            let why = "cannot publish: the runtime that was sending it has shut down";
            Err(broker_error(BrokerErrorKind::Unreachable, why.into()))
        })
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Route, Vec<Parcel>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct OpenLane {
    lanes: Lanes,
    /// Gone once the lane is closed.
    route: Option<Route>,
}

impl OpenLane {
    async fn drain(mut self, link: Link) {
        while let Some(mut batch) = self.next_batch() {
            let messages: Vec<_> =
                batch.iter_mut().flat_map(|parcel| parcel.messages.drain(..)).collect();
            let outcome = link.publish_declaring(&messages).await;
            batch.into_iter().for_each(|parcel| drop(parcel.outcome.send(outcome.clone())));
        }
    }

    fn next_batch(&mut self) -> Option<Vec<Parcel>> {
        let mut lanes = self.lanes.lock();
        let mut batch = std::mem::take(lanes.get_mut(self.route.as_ref()?)?);
        batch.retain(|parcel| !parcel.outcome.is_closed());
        if batch.is_empty() {
            lanes.remove(&self.route.take()?);
            return None;
        }
        Some(batch)
    }
}

impl Drop for OpenLane {
    fn drop(&mut self) {
        if let Some(route) = &self.route {
            self.lanes.lock().remove(route);
        }
    }
}
