//! Sending a job's tasks, for the first time or again.

use std::collections::BTreeMap;

use hostq_link::{BrokerError, BrokerErrorKind, Outgoing, broker_error};
use hostq_shared::{
    JobId, Signing, State,
    fold::{JobFold, Unavailable},
    topology::{Exchange, Route, Topic},
    wire::{self, Record, Submitted},
};

use crate::{
    Client, Error,
    availability::{Queue, skip_reason},
    gone::Enqueued,
    orders::{Orders, Payload, Sending, decision, release},
    prepare::Prepared,
};

impl Client {
    pub(crate) async fn send(&self, prepared: &Prepared) -> Result<(), Error> {
        let Prepared { fold, payload, .. } = prepared;
        let sent = match (&prepared.record, fold.record()) {
            (Some(messages), Some(record)) => self.send_new(messages, record, prepared).await,
            // If the first submit was confirmed, a pool has all its tasks.
            _ => self.send_what_may_be_missing(fold, payload, |_, _| false).await,
        };
        sent.map_err(unconfirmed(fold.id()))
    }

    async fn send_new(
        &self,
        record_messages: &[Outgoing],
        record: &Record,
        prepared: &Prepared,
    ) -> Result<(), BrokerError> {
        let Prepared { ref payload, skip_offline, may_repeat, is_of_calls, .. } = *prepared;
        let (link, all) = (self.link(), 0..record.size());
        let routes = all.clone().filter(|_| skip_offline).filter_map(|task| record.route(task));
        let mut queues = self.queues_for(record, routes.collect()).await?;
        queues.retain(|_, queue| queue.unavailable.is_some());
        let why_skipped = |task: u32| {
            let route = (!queues.is_empty()).then(|| record.route(task))??;
            queues.get(&route)?.unavailable.as_ref()
        };
        let orders = self.orders(record, payload);
        let sending = |task| Sending { task, released_at: record.at, again: false };

        // A job of one task is published in one batch with its record, and with no `Submitted`.
        // A pool job that may be repeated does need `Submitted`: a pool would run a duplicate.
        // The record goes first, so that a repeat after a lost connection finds the job.
        // A caller's job goes in one batch too, and the caller sends its `Submitted` later.
        if (record.size() == 1 || is_of_calls)
            && queues.is_empty()
            && !(may_repeat && record.pool.is_some())
            && let Some(route) = record.route(0)
        {
            let mut both = record_messages.to_vec();
            both.extend(orders.messages(all.map(sending)));
            if is_of_calls {
                return link.publish_declaring(&both).await;
            }
            return self.inner.batcher.publish(link, route, both).await;
        }
        link.publish_declaring(record_messages).await?;
        if !queues.is_empty() {
            let skipped = all.clone().filter_map(|task| Some((task, why_skipped(task)?)));
            link.publish(skips(record.job, skipped)).await?;
        }
        link.publish(orders.messages(all.filter(|task| why_skipped(*task).is_none()).map(sending)))
            .await?;
        self.mark_submitted(record.job).await
    }

    /// Sends a pool the tasks of an unconfirmed submit, and those that `is_missing` picks.
    pub(crate) async fn send_what_may_be_missing(
        &self,
        fold: &JobFold,
        payload: &Payload,
        is_missing: fn(Enqueued, &Queue) -> bool,
    ) -> Result<(), BrokerError> {
        let pool = fold.record().and_then(|record| record.pool.clone()).map(Route::Pool);
        let Some(queue) = self.queues(pool.into_iter().collect()).await?.into_values().next()
        else {
            return self.send_again(fold, payload, |_| false).await;
        };
        let is_unconfirmed = |task| !fold.is_submitted() && fold.report(task).is_none();
        // A job of one task has no `Submitted` even when the broker confirmed it, so only an empty
        // queue suggests that its submit failed.
        let may_lack = |task| {
            let enqueued = Enqueued::of(fold, task);
            let may_be_there = fold.size() == 1 && (enqueued.is_none() || !queue.is_empty());
            enqueued.is_some_and(|task| is_missing(task, &queue))
                || (is_unconfirmed(task) && !may_be_there)
        };
        if fold.state(0) == State::Queued && is_unconfirmed(0) && !may_lack(0) {
            tracing::warn!(
                "the pool may have the task already, so it was not sent again; if its submit failed, `hostq resume {}` sends it once it is due and the pool's queue is empty",
                fold.id()
            );
        }
        self.send_again(fold, payload, may_lack).await
    }

    /// Sends the released tasks that have no result. A pool cannot tell a duplicate, so it gets
    /// only those that it `may_lack`.
    pub(crate) async fn send_again(
        &self,
        fold: &JobFold,
        payload: &Payload,
        may_lack: impl Fn(u32) -> bool,
    ) -> Result<(), BrokerError> {
        let Some(record) = fold.record() else { return Ok(()) };
        let now = wire::now();
        let sending = |task| {
            let state = fold.state(task);
            if !matches!(state, State::Queued | State::Running) {
                return None;
            }
            let again = match record.route(task)? {
                Route::Pool(_) if !may_lack(task) => return None,
                // A temporary worker's journal has no identity on the roster to compare with.
                Route::Local(_) => fold.status(task).attempts > 0,
                _ => true,
            };
            let released_at = fold.facts(task).released_at().map_or(record.at, |at| at.min(now));
            Some(Sending { task, released_at, again })
        };
        let tasks: Vec<Sending> = fold.task_numbers().filter_map(sending).collect();
        if tasks.is_empty() {
            return Ok(());
        }
        let key = self.inner.key.as_ref();
        let release_at =
            |at| release(record.job, tasks.iter().map(|sending| sending.task), at, key);
        // The earliest release sets the deadline, so that one is recorded before any later one.
        let first = if record.rollout.is_some() { now } else { record.at };
        let (first, latest) = (release_at(first), release_at(now.max(record.at)));
        if record.rollout.is_none() || key.map(|key| key.public()) != fold.signer() {
            // Readers ignore a worker's rejection of a key that never released the task, so this key
            // releases it too.
            self.link().publish([first]).await?;
        }
        // A cancel that found no queue was lost with it, and must get there first.
        let cancelled = tasks.iter().map(|sending| sending.task).filter(|task| {
            fold.state(*task) == State::Queued && fold.facts(*task).cancel_requested_at().is_some()
        });
        let cancels = self.cancel_requests(fold, cancelled);
        // Readers look for the tasks where the record says, so a job of single orders stays one.
        let in_batches = record.batched && self.sends_batches(record, payload).await?;
        let orders = Orders { in_batches, ..self.orders(record, payload) };
        self.link().publish(cancels.into_iter().chain(orders.messages(tasks.into_iter()))).await?;
        // This tells the next resume that the tasks are in the queue as it is now.
        self.link().publish([latest]).await?;
        self.mark_submitted(record.job).await
    }

    pub(crate) async fn mark_submitted(&self, job: JobId) -> Result<(), BrokerError> {
        self.link()
            .publish([Outgoing::new(Exchange::Results, Topic::Submitter(job), Submitted {})])
            .await
    }

    pub(crate) fn orders<'a>(&'a self, record: &'a Record, payload: &'a Payload) -> Orders<'a> {
        let (namespace, key) = (self.link().namespace(), self.inner.key.as_ref());
        Orders { namespace, key, record, payload, in_batches: record.batched }
    }
}

/// The decisions that skip these tasks, one for each reason.
pub(crate) fn skips<'a>(
    job: JobId,
    tasks: impl Iterator<Item = (u32, &'a Unavailable)>,
) -> Vec<Outgoing> {
    let mut by_reason = BTreeMap::<_, Vec<u32>>::new();
    tasks.for_each(|(task, why)| by_reason.entry(why).or_default().push(task));
    by_reason
        .into_iter()
        .map(|(why, tasks)| decision(job, tasks, State::Skipped, skip_reason(why)))
        .collect()
}

pub(crate) fn unconfirmed(job: JobId) -> impl Fn(BrokerError) -> Error {
    move |cause| {
        let cause = match cause.kind() {
            BrokerErrorKind::Missing => broker_error(
                cause.kind(),
                format!("{cause}; its worker makes it again when it connects"),
            ),
            _ => cause,
        };
        Error::Unconfirmed { job, task: None, cause }
    }
}
