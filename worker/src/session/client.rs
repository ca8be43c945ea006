//! What the parts of a session share, and what is remembered from one session to the next.

use std::{
    cell::{Cell, RefCell},
    collections::{HashMap, VecDeque},
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use hostq_link::{BrokerError, BrokerErrorKind, Link, Outage, Outgoing, Receipt};
use tokio::sync::{Notify, Semaphore, watch};

use super::clock::BrokerClock;
use crate::{engine::WorkerStatus, engine_thread::EngineHandle, instance::Instance};

/// The bytes of pools' orders that may be on their way to the journal, or back to the broker.
pub(super) const ORDER_MEMORY: usize = 4 << 20;

/// What a part of a session gives, since each runs until the broker fails it.
pub(super) type UntilError = Result<Infallible, BrokerError>;

pub(crate) struct BrokerClient {
    pub(super) instance: Arc<Instance>,
    pub(super) engine: EngineHandle,
    pub(super) link: RefCell<Option<Link>>,
    /// Since when a different worker has had the name. It is never set once this one has had it.
    pub(super) name_taken_since: Cell<Option<Instant>>,
    pub(super) has_had_name: Cell<bool>,
    pub(super) expects_its_queue: Cell<bool>,
    pub(super) announced: RefCell<Option<Announced>>,
    pub(super) broker_clock: BrokerClock,
    pub(super) order_memory: Arc<Semaphore>,
    pub(super) receipts: RefCell<Receipts>,
    pub(super) roll_call: Notify,
    /// Whether a temporary worker wants to know when it has read its queue to the end.
    pub(super) flush_wanted: watch::Sender<bool>,
    pub(super) flushed: Notify,
}

/// The last announcement that the broker confirmed.
pub(super) struct Announced {
    pub(super) status: WorkerStatus,
    pub(super) at: Instant,
    /// How long after it a reconnect may repeat it.
    pub(super) pause: Duration,
}

/// The deliveries that have yet to be acknowledged. The engine knows them only by their tags.
#[derive(Default)]
pub(super) struct Receipts {
    /// Here the tag is the receipt's number.
    pub(super) of_host: VecDeque<Receipt>,
    pub(super) of_pools: HashMap<u64, Receipt>,
    /// It never starts again, since the engine can keep a delivery of an earlier session.
    pub(super) last_pool_tag: u64,
}

impl BrokerClient {
    pub(crate) fn new(
        instance: Arc<Instance>,
        engine: EngineHandle,
        has_served_before: bool,
    ) -> Self {
        Self {
            instance,
            engine,
            link: RefCell::default(),
            name_taken_since: Cell::default(),
            has_had_name: Cell::default(),
            expects_its_queue: has_served_before.into(),
            announced: RefCell::default(),
            broker_clock: BrokerClock::default(),
            order_memory: Semaphore::new(ORDER_MEMORY).into(),
            receipts: RefCell::default(),
            roll_call: Notify::new(),
            flush_wanted: watch::Sender::default(),
            flushed: Notify::new(),
        }
    }
}

/// Waits out an alarm on the same connection, since a new one would be blocked as well, and
/// leaving this one would hand back every pool task.
pub(super) async fn publish_until_taken(
    link: &Link,
    messages: &[Outgoing],
) -> Result<(), BrokerError> {
    let mut alarm = Outage::default();
    loop {
        match link.publish_declaring(messages).await {
            Err(error)
                if matches!(error.kind(), BrokerErrorKind::Blocked | BrokerErrorKind::Full) =>
            {
                alarm.wait(&error).await
            }
            outcome => return outcome.inspect(|()| alarm.over()),
        }
    }
}
