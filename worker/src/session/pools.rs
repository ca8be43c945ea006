//! Taking tasks from pools, and hearing of their cancels.

use std::{sync::Arc, time::Duration};

use futures_util::future::select_all;
use hostq_shared::{
    link::{BrokerError, Delivery, Entry, Inbox, Link, StreamReader},
    topology::{Route, Stream},
    wire::Message,
};
use jiff::Timestamp;
use tokio::time::interval;

use super::{
    Failure, Sessions, intake,
    settle::{ATTEMPT_HEADER, DEATHS_HEADER, NOT_BEFORE_HEADER},
};
use crate::{
    engine::{Input, PoolDelivery, Work},
    request,
};

const CHECK_PREFERENCE_EVERY: Duration = Duration::from_millis(250);

/// The broker's `consumer_timeout`, if that is what ended the session.
pub(super) fn ack_timeout_in(error: &BrokerError) -> Option<Duration> {
    let message = error.to_string();
    let milliseconds = message.split_once("Timeout value used: ")?.1.split_once(" ms")?.0;
    milliseconds.parse().ok().map(Duration::from_millis)
}

impl Sessions {
    /// Reads the cancels so far, before any pool task is taken.
    pub(super) async fn catch_up_on_cancels(
        &self,
        link: &Link,
    ) -> Result<Option<StreamReader>, BrokerError> {
        if self.site.pools.is_empty() {
            return Ok(None);
        }
        link.read_so_far(Stream::Cancels, |entry| self.pass_on_cancel(entry)).await.map(Some)
    }

    fn pass_on_cancel(&self, entry: &Entry) {
        let serves =
            |target: &Route| matches!(target, Route::Pool(pool) if self.site.pools.contains(pool));
        if matches!(Message::decode_delivery(&entry.body), Ok(Message::Cancel(cancel)) if serves(&cancel.target))
        {
            let signer = entry.seal.as_ref().and_then(|seal| seal.verify(&entry.body));
            let request = request::judge(&self.site, &entry.body, signer, serves);
            self.engine.send(Input::Work(Work::Request {
                request,
                redelivered: false,
                receipt: None,
            }));
        }
    }

    pub(super) async fn serve_pools(&self, link: &Link, cancels: Option<StreamReader>) -> Failure {
        let Some(mut cancels) = cancels else { return std::future::pending().await };
        let mut appetite = self.engine.appetite.clone();
        let mut consumers: Vec<Option<(u16, Inbox)>> =
            self.site.pools.iter().map(|_| None).collect();
        let mut preference_check = interval(CHECK_PREFERENCE_EVERY);
        loop {
            let prefetch = *appetite.borrow_and_update();
            self.adjust_consumers(link, &mut consumers, prefetch).await?;
            loop {
                tokio::select! {
                    biased;
                    entry = cancels.next() => self.pass_on_cancel(&entry?),
                    Ok(()) = appetite.changed() => break,
                    _ = preference_check.tick(), if self.site.pools.len() > 1 => break,
                    (rank, delivery) = next_of_any(&mut consumers) => self.pass_on_task(rank, delivery?).await,
                }
            }
        }
    }

    /// A pool is consumed only while those that the worker prefers have nothing waiting. A live
    /// consumer's prefetch cannot be changed, so it is replaced.
    async fn adjust_consumers(
        &self,
        link: &Link,
        consumers: &mut [Option<(u16, Inbox)>],
        mut prefetch: u16,
    ) -> Result<(), BrokerError> {
        for (rank, (pool, consumer)) in self.site.pools.iter().zip(consumers).enumerate() {
            let queue = Route::Pool(pool.clone()).queue(link.namespace());
            let is_last = rank + 1 == self.site.pools.len();
            let has_backlog = !is_last
                && prefetch > 0
                && link.inspect(&queue).await?.is_some_and(|state| state.messages > 0);
            if let Some((_, inbox)) = consumer.take_if(|(current, _)| *current != prefetch) {
                for delivery in inbox.stop().await? {
                    self.pass_on_task(rank, delivery).await;
                }
            }
            if consumer.is_none() && prefetch > 0 {
                *consumer = Some((prefetch, link.consume(&queue, prefetch).await?));
            }
            if has_backlog {
                prefetch = 0;
            }
        }
        Ok(())
    }

    async fn pass_on_task(&self, rank: usize, delivery: Delivery) {
        let pool = self.site.pools[rank].clone();
        let request = intake::judge(&self.site, &delivery, &Route::Pool(pool.clone())).await;
        let count = |header| delivery.number(header).map(|count| count.clamp(0, 1 << 20) as u32);
        // Classic queues count nothing, and only say that it has been delivered before.
        let returns = count("x-delivery-count").unwrap_or(0).max(delivery.redelivered.into());
        let held = PoolDelivery {
            pool,
            rank: rank as i32,
            attempt: count(ATTEMPT_HEADER).unwrap_or(1).max(1),
            deaths: count(DEATHS_HEADER).unwrap_or(0) + returns,
            not_before: delivery
                .number(NOT_BEFORE_HEADER)
                .and_then(|time| Timestamp::from_millisecond(time).ok()),
            is_uncounted: delivery.redelivered && count("x-delivery-count").is_none(),
            body: delivery.body,
            seal: delivery.seal,
            receipt: delivery.receipt,
        };
        self.engine.send(Input::Work(Work::PoolTask(request, Arc::new(held))));
    }
}

async fn next_of_any(
    consumers: &mut [Option<(u16, Inbox)>],
) -> (usize, Result<Delivery, BrokerError>) {
    let open = consumers
        .iter_mut()
        .enumerate()
        .filter_map(|(rank, consumer)| Some((rank, &mut consumer.as_mut()?.1)));
    let waiting: Vec<_> =
        open.map(|(rank, inbox)| Box::pin(async move { (rank, inbox.next().await) })).collect();
    if waiting.is_empty() { std::future::pending().await } else { select_all(waiting).await.0 }
}
