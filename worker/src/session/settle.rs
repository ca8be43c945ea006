//! Letting go of a pool's deliveries: for good, or so that they come back later.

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

use super::{Failure, Sessions, publish_patiently};
use crate::{engine::Input, pool_delivery::Settlement};

const SETTLEMENTS_AT_ONCE: usize = 32;

impl Sessions {
    pub(super) async fn settle(
        &self,
        link: &Link,
        mut settlements: mpsc::UnboundedReceiver<Settlement>,
    ) -> Failure {
        let declared = RefCell::new(HashSet::new());
        let carry_out = |settlement| async {
            let delivery = match settlement {
                Settlement::Ack(delivery) => delivery,
                Settlement::Requeue(delivery, headers) => {
                    let key = way_back(link, &declared, &delivery.pool, headers.not_before).await?;
                    let (body, _memory) = self.read_order(&delivery).await?;
                    let copy = |key| {
                        [headers.add_to(Outgoing::raw(
                            Exchange::Tasks,
                            key,
                            body.as_slice(),
                            delivery.seal.clone(),
                        ))]
                    };
                    match link.publish(copy(key.clone())).await {
                        Ok(()) => {}
                        // Waiting for room could take for ever, since this worker is what makes it.
                        Err(error) if error.kind() == BrokerErrorKind::Full => {
                            let soon = Some(wire::later(wire::now(), Duration::from_secs(1)));
                            let key = way_back(
                                link,
                                &declared,
                                &delivery.pool,
                                soon.max(headers.not_before),
                            )
                            .await?;
                            publish_patiently(link, &copy(key)).await?;
                        }
                        Err(error) if error.kind() == BrokerErrorKind::Blocked => {
                            publish_patiently(link, &copy(key)).await?
                        }
                        Err(error) => return Err(error),
                    }
                    delivery
                }
            };
            delivery.receipt.ack().await;
            self.engine.send(Input::Settled);
            Ok::<_, BrokerError>(())
        };
        let settlements = stream::poll_fn(|context| settlements.poll_recv(context));
        settlements.map(Ok).try_for_each_concurrent(SETTLEMENTS_AT_ONCE, carry_out).await?;
        std::future::pending().await
    }
}

/// The routing key by which a task returns to `pool` as near to `at` as one wait can bring it.
async fn way_back(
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
