//! Taking tasks from pools, and hearing of their cancels.

use std::{sync::Arc, time::Duration};

use futures_util::future::select_all;
use hostq_link::{BrokerError, BrokerErrorKind, Delivery, Inbox, Link, StreamReader, broker_error};
use hostq_shared::{
    Entry,
    topology::{Route, Stream},
    wire::{self, Message},
};
use tokio::{
    sync::{OwnedSemaphorePermit, mpsc},
    time::interval,
};

use super::{
    check,
    client::{BrokerClient, ORDER_MEMORY, UntilError},
};
use crate::{
    engine::{Input, TurnInput},
    pool_delivery::PoolDelivery,
    request::Request,
};

const CHECK_PREFERENCE_EVERY: Duration = Duration::from_millis(250);
/// An acknowledgement is due after `pool_hold`, but can wait for a full disk or a broker's alarm.
const ACK_MARGIN: Duration = Duration::from_secs(30 * 60);

/// The broker's `consumer_timeout`, if that is what ended the session.
pub(super) fn ack_timeout_in(error: &BrokerError) -> Option<Duration> {
    let message = error.to_string();
    let milliseconds = message.split_once("Timeout value used: ")?.1.split_once(" ms")?.0;
    milliseconds.parse().ok().map(Duration::from_millis)
}

impl BrokerClient {
    /// Reads the cancels so far, before any pool task is taken.
    pub(super) async fn catch_up_on_cancels(
        &self,
        link: &Link,
    ) -> Result<Option<StreamReader>, BrokerError> {
        if self.instance.pools.is_empty() {
            return Ok(None);
        }
        let mut cancels = Vec::new();
        let keep = |entry: &Entry| {
            cancels.extend(self.cancelled_pool(entry).map(|pool| (entry.clone(), pool)))
        };
        let reader = link.read_so_far(Stream::Cancels, keep).await?;
        for (entry, pool) in cancels {
            self.pass_on_cancel(&entry, &pool).await;
        }
        Ok(Some(reader))
    }

    /// The pool that an entry is a cancel for, if this worker serves it.
    fn cancelled_pool(&self, entry: &Entry) -> Option<Route> {
        let Ok(Message::Cancel(cancel)) = Message::decode_delivery(&entry.body) else {
            return None;
        };
        Some(cancel.target).filter(
            |target| matches!(target, Route::Pool(pool) if self.instance.pools.contains(pool)),
        )
    }

    async fn pass_on_cancel(&self, entry: &Entry, pool: &Route) {
        let request = check::delivery(&self.instance, &entry.body, entry.seal.as_ref(), pool).await;
        self.engine.send(Input::Turn(TurnInput::Request {
            request,
            redelivered: false,
            tag: None,
        }));
    }

    pub(super) async fn serve_pools(
        &self,
        link: &Link,
        cancels: Option<StreamReader>,
    ) -> UntilError {
        let Some(mut cancels) = cancels else { return std::future::pending().await };
        let cancelling = async {
            loop {
                let entry = cancels.next().await?;
                if let Some(pool) = self.cancelled_pool(&entry) {
                    self.pass_on_cancel(&entry, &pool).await;
                }
            }
        };
        // Receiving never waits for checking, or large orders would pile up in memory meanwhile.
        let (received, mut to_check) = mpsc::unbounded_channel();
        let checking = async {
            while let Some(delivery) = to_check.recv().await {
                self.pass_on_task(link, delivery).await?;
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            failure = cancelling => failure,
            failure = self.receive(link, &received) => failure,
            failure = checking => failure,
            failure = self.broker_clock.keep_checking(link, &self.instance.problems) => failure,
        }
    }

    async fn receive(
        &self,
        link: &Link,
        received: &mpsc::UnboundedSender<PoolDelivery>,
    ) -> UntilError {
        let take = |rank: usize, delivery: Delivery| {
            let (pool, folder) =
                (self.instance.pools[rank].clone(), self.instance.state_dir.path());
            let mut receipts = self.receipts.borrow_mut();
            receipts.last_pool_tag += 1;
            let tag = receipts.last_pool_tag;
            receipts.of_pools.insert(tag, delivery.receipt.clone());
            let _ = received.send(PoolDelivery::new(pool, rank, tag, delivery, folder));
        };
        let mut prefetch = self.engine.prefetch.clone();
        let mut consumers: Vec<Option<(u16, Inbox)>> =
            self.instance.pools.iter().map(|_| None).collect();
        let mut preference_check = interval(CHECK_PREFERENCE_EVERY);
        loop {
            let wanted = *prefetch.borrow_and_update();
            self.adjust_consumers(link, &mut consumers, wanted, &take).await?;
            loop {
                tokio::select! {
                    biased;
                    Ok(()) = prefetch.changed() => break,
                    _ = preference_check.tick(), if self.instance.pools.len() > 1 => break,
                    (rank, delivery) = next_of_any(&mut consumers) => take(rank, delivery?),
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
        take: &impl Fn(usize, Delivery),
    ) -> Result<(), BrokerError> {
        for (rank, (pool, consumer)) in self.instance.pools.iter().zip(consumers).enumerate() {
            let queue = Route::Pool(pool.clone()).queue(link.namespace());
            let is_last = rank + 1 == self.instance.pools.len();
            let has_backlog = !is_last
                && prefetch > 0
                && link.inspect(&queue).await?.is_some_and(|state| state.messages > 0);
            if let Some((_, inbox)) = consumer.take_if(|(current, _)| *current != prefetch) {
                inbox.stop(|delivery| take(rank, delivery)).await?;
            }
            if consumer.is_none() && prefetch > 0 {
                let ack_timeout = self.instance.settings.pool_hold.saturating_add(ACK_MARGIN);
                let inbox = link.consume_with_ack_timeout(&queue, prefetch, ack_timeout).await?;
                *consumer = Some((prefetch, inbox));
            }
            if has_backlog {
                prefetch = 0;
            }
        }
        Ok(())
    }

    async fn pass_on_task(&self, link: &Link, delivery: PoolDelivery) -> Result<(), BrokerError> {
        let (body, memory) = self.read_order(&delivery).await?;
        let mut request = match check::signer(&body, delivery.seal.as_ref()) {
            Ok(signer) => {
                check::now(&self.instance, &body, signer, &Route::Pool(delivery.pool.clone())).await
            }
            Err(ignored) => Some(ignored),
        };
        if let Some(Request::Admit(admission)) = &request
            && let deadline = admission.order.deadline
            && deadline < wire::now()
            && !self.broker_clock.confirms(link, &self.instance.problems, deadline).await?
        {
            request = None;
        }
        let delivery = Arc::new(delivery);
        self.engine.send(Input::Turn(TurnInput::PoolTask { request, delivery, _memory: memory }));
        Ok(())
    }

    /// Waits until there is memory for an order's body, and reads it.
    pub(super) async fn read_order(
        &self,
        delivery: &PoolDelivery,
    ) -> Result<(Vec<u8>, OwnedSemaphorePermit), BrokerError> {
        let bytes = delivery.body.size().min(ORDER_MEMORY) as u32;
        let memory = self.order_memory.clone().acquire_many_owned(bytes).await;
        // Ending the session returns the order to its pool.
        let body = delivery.body.read().map_err(|error| {
            let why = format!("cannot read an order back from the disk: {error}");
            broker_error(BrokerErrorKind::Unreachable, why)
        })?;
        Ok((body, memory.expect("the semaphore is never closed")))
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
