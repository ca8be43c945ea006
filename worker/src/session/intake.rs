//! Reading the host's own queue.

use std::{sync::Arc, time::Duration};

use hostq_shared::{
    limits,
    link::{BrokerError, Delivery, Inbox, Link, Outgoing, Receipt},
    topology::{Exchange, ROLL_CALL_KEY, Route},
    wire::Marker,
};
use tokio::{sync::watch, task::spawn_blocking, time::timeout};

use super::{Failure, Sessions, logs, publish_patiently};
use crate::{
    engine::{Input, Work},
    request::{self, Request},
    site::Site,
};

/// With the size of an order or a part, this bounds the worker's memory.
const PREFETCH: u16 = 64;
/// An ack costs the broker an fsync, so it waits for others, and lets a quick result go first.
const ACK_WITHIN: Duration = Duration::from_millis(50);

pub(super) async fn judge(site: &Arc<Site>, delivery: &Delivery, route: &Route) -> Request {
    if delivery.body.len() > limits::MESSAGE {
        tracing::warn!(
            "ignored a message of {} bytes: the limit is {}",
            delivery.body.len(),
            limits::MESSAGE
        );
        return Request::Nothing;
    }
    let signer = delivery.seal.as_ref().and_then(|seal| seal.verify(&delivery.body));
    let request = request::judge(site, &delivery.body, signer, |target| target == route);
    let Request::FindModule(admission) = request else { return request };
    // Python takes its time, and this thread carries the heartbeats.
    let (site, body) = (site.clone(), delivery.body.clone());
    let finding = spawn_blocking(move || request::find_module(&site, admission, &body));
    // Going on would acknowledge the order with nothing done about it.
    finding.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

impl Sessions {
    pub(super) async fn open_host_queue(&self, link: &Link) -> Result<Option<Inbox>, BrokerError> {
        let Some(route) = &self.site.route else { return Ok(None) };
        link.consume(&route.queue(link.namespace()), PREFETCH).await.map(Some)
    }

    /// The worker sends a marker through its own queue. When that comes back it has taken in the
    /// backlog, and with it every cancel that was sent while it was away.
    pub(super) async fn take_in(&self, link: &Link, inbox: Option<Inbox>) -> Failure {
        let Some((mut inbox, route)) = inbox.zip(self.site.route.as_ref()) else {
            self.engine.send(Input::Work(Work::CaughtUp));
            return std::future::pending().await;
        };
        let (caught_up, flushed) = (Marker::fresh(), Marker::fresh());
        let marking = async {
            let mark = |marker: &Marker| [Outgoing::new(Exchange::Tasks, route, marker.clone())];
            publish_patiently(link, &mark(&caught_up)).await?;
            let _ = self.flush_wanted.subscribe().wait_for(|wanted| *wanted).await;
            publish_patiently(link, &mark(&flushed)).await?;
            std::future::pending().await
        };
        let reading = async {
            loop {
                let delivery = inbox.next().await?;
                let request = match judge(&self.site, &delivery, route).await {
                    Request::Marker(marker) => {
                        if *marker == caught_up {
                            self.engine.send(Input::Work(Work::CaughtUp));
                        } else if *marker == flushed {
                            self.flushed.notify_one();
                        } else if delivery.key == ROLL_CALL_KEY {
                            self.roll_call.notify_one();
                        }
                        Request::Nothing
                    }
                    Request::Logs(request, reach) => {
                        // One at a time, which bounds the memory that chunks take.
                        logs::answer(&self.site, &self.engine, link, &request, reach).await;
                        Request::Nothing
                    }
                    request => request,
                };
                let (redelivered, receipt) =
                    (delivery.redelivered, Some(Box::new(delivery.receipt)));
                self.engine.send(Input::Work(Work::Request { request, redelivered, receipt }));
            }
        };
        tokio::select! {
            failure = marking => failure,
            failure = reading => failure,
        }
    }
}

/// One ack covers all that the engine has journaled since the last.
pub(super) async fn acknowledge(
    site: &Site,
    mut receipts: watch::Receiver<Option<Receipt>>,
) -> Failure {
    // A temporary worker leaves the moment that its last result is out.
    let patience = if site.is_local() { Duration::ZERO } else { ACK_WITHIN };
    let mut acknowledged = 0;
    while receipts.changed().await.is_ok() {
        let enough = acknowledged + u64::from(PREFETCH / 4);
        let is_enough = |last: &Option<Receipt>| last.as_ref().is_some_and(|r| r.number >= enough);
        let _ = timeout(patience, receipts.wait_for(is_enough)).await;
        let receipt = receipts.borrow_and_update().clone();
        if let Some(receipt) = receipt {
            acknowledged = receipt.number;
            receipt.ack_through().await;
        }
    }
    std::future::pending().await
}
