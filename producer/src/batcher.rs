//! Sharing the wait for confirms among callers who submit small jobs at the same time.
//!
//! Each queue has one batch in flight, and whatever piles up meanwhile goes in its next. No batch
//! mixes queues, so one that is missing or refused fails no other queue's jobs.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use hostq_link::{BrokerError, BrokerErrorKind, Link, Outgoing, broker_error};
use hostq_shared::topology::Route;
use tokio::sync::oneshot;

struct PendingJob {
    messages: Vec<Outgoing>,
    outcome: oneshot::Sender<Result<(), BrokerError>>,
}

/// The jobs that wait for each queue's next batch. A queue is in the map while it has a sender.
#[derive(Clone, Default)]
pub(crate) struct Batcher(Arc<Mutex<HashMap<Route, Vec<PendingJob>>>>);

impl Batcher {
    /// As [`Link::publish_declaring`], for a job whose one task goes to `route`.
    pub(crate) async fn publish(
        &self,
        link: &Link,
        route: Route,
        messages: Vec<Outgoing>,
    ) -> Result<(), BrokerError> {
        let (outcome, confirmed) = oneshot::channel();
        let job = PendingJob { messages, outcome };
        let opened = match self.lock().entry(route) {
            Entry::Occupied(mut entry) => {
                entry.get_mut().push(job);
                None
            }
            Entry::Vacant(entry) => Some(entry.insert_entry(vec![job]).key().clone()),
        };
        if let Some(route) = opened {
            // A task of its own, so that a caller who drops its future stops no other caller's job.
            tokio::spawn(
                BatchSender { batcher: self.clone(), route: Some(route) }.drain(link.clone()),
            );
        }
        confirmed.await.unwrap_or_else(|_| {
            let why = "cannot publish: the runtime that was sending it has shut down";
            Err(broker_error(BrokerErrorKind::Unreachable, why.into()))
        })
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Route, Vec<PendingJob>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct BatchSender {
    batcher: Batcher,
    /// `None` once the queue has been taken out of the map.
    route: Option<Route>,
}

impl BatchSender {
    async fn drain(mut self, link: Link) {
        while let Some(mut batch) = self.next_batch() {
            let messages: Vec<_> =
                batch.iter_mut().flat_map(|job| job.messages.drain(..)).collect();
            let outcome = link.publish_declaring(&messages).await;
            batch.into_iter().for_each(|job| drop(job.outcome.send(outcome.clone())));
        }
    }

    fn next_batch(&mut self) -> Option<Vec<PendingJob>> {
        let mut waiting = self.batcher.lock();
        let mut batch = std::mem::take(waiting.get_mut(self.route.as_ref()?)?);
        batch.retain(|job| !job.outcome.is_closed());
        if batch.is_empty() {
            waiting.remove(&self.route.take()?);
            return None;
        }
        Some(batch)
    }
}

impl Drop for BatchSender {
    fn drop(&mut self) {
        if let Some(route) = &self.route {
            self.batcher.lock().remove(route);
        }
    }
}
