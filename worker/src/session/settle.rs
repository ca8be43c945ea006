//! Settling a pool's deliveries: acknowledging each, after publishing a copy if it is to come again.

use std::{cell::RefCell, collections::HashSet, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use hostq_link::{BrokerError, BrokerErrorKind, Link, Outgoing, layout::WAITS};
use hostq_shared::{
    PoolName,
    topology::{Exchange, Route, wait_key},
    wire,
};
use jiff::Timestamp;
use tokio::sync::mpsc;

use super::client::{BrokerClient, UntilError, publish_until_taken};
use crate::{
    engine::Input,
    pool_delivery::{Headers, PoolDelivery, Settlement},
};

const SETTLEMENTS_AT_ONCE: usize = 32;

impl BrokerClient {
    pub(super) async fn settle(
        &self,
        link: &Link,
        mut settlements: mpsc::UnboundedReceiver<Settlement>,
    ) -> UntilError {
        let declared = RefCell::new(HashSet::new());
        let carry_out = |settlement| async {
            let delivery = match settlement {
                Settlement::Ack(delivery) => delivery,
                Settlement::Requeue(delivery, headers) => {
                    self.publish_copy(link, &declared, &delivery, headers).await?;
                    delivery
                }
            };
            // There is no receipt if the task was owned, and so acknowledged long ago.
            let receipt = self.receipts.borrow_mut().of_pools.remove(&delivery.tag);
            if let Some(receipt) = receipt {
                receipt.ack().await;
            }
            self.engine.send(Input::Settled);
            Ok::<_, BrokerError>(())
        };
        let settlements = stream::poll_fn(|context| settlements.poll_recv(context));
        settlements.map(Ok).try_for_each_concurrent(SETTLEMENTS_AT_ONCE, carry_out).await?;
        std::future::pending().await
    }

    /// Publishes the order again with new headers, and waits for the broker's confirm.
    async fn publish_copy(
        &self,
        link: &Link,
        declared: &RefCell<HashSet<String>>,
        delivery: &PoolDelivery,
        headers: Headers,
    ) -> Result<(), BrokerError> {
        let key = requeue_key(link, declared, &delivery.pool, headers.not_before).await?;
        let (body, _memory) = self.read_order(delivery).await?;
        let copy = |key| {
            let seal = delivery.seal.clone();
            [headers.add_to(Outgoing::raw(Exchange::Tasks, key, body.as_slice(), seal))]
        };
        match link.publish(copy(key.clone())).await {
            // Only workers make room in a full pool, so this one must not wait for room. The copy
            // goes to a wait queue instead.
            Err(error) if error.kind() == BrokerErrorKind::Full => {
                let soon = Some(wire::later(wire::now(), Duration::from_secs(1)));
                let due = soon.max(headers.not_before);
                let key = requeue_key(link, declared, &delivery.pool, due).await?;
                publish_until_taken(link, &copy(key)).await
            }
            Err(error) if error.kind() == BrokerErrorKind::Blocked => {
                publish_until_taken(link, &copy(key)).await
            }
            outcome => outcome,
        }
    }
}

/// The routing key for a task that is due at `at`: its pool's if it is due now, and otherwise that
/// of the longest wait queue that ends in time. A task that comes back early is requeued again.
async fn requeue_key(
    link: &Link,
    declared: &RefCell<HashSet<String>>,
    pool: &PoolName,
    at: Option<Timestamp>,
) -> Result<String, BrokerError> {
    let Some(left) = at.map(|at| at.duration_since(wire::now())).filter(|left| left.is_positive())
    else {
        return Ok(Route::Pool(pool.clone()).to_string());
    };
    let seconds =
        WAITS.into_iter().find(|seconds| i64::from(*seconds) <= left.as_secs()).unwrap_or(1);
    let key = wait_key(pool, seconds);
    if !declared.borrow().contains(&key) {
        link.declare_wait(pool, seconds).await?;
        declared.borrow_mut().insert(key.clone());
    }
    Ok(key)
}
