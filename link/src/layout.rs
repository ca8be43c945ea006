//! The arguments and bindings of every lasting queue, for whoever declares or checks them.

use hostq_shared::{
    PoolName,
    topology::{self, Exchange, PoolQueue, Route, Stream},
};
use serde_json::Value;

use crate::Broker;

/// The seconds that a pool's task can wait on the broker in one go. Each queue has a single delay,
/// so no task waits behind a longer one.
pub const WAITS: [u32; 5] = [256, 64, 16, 4, 1];

/// The argument that says what a full queue does with one more message.
pub const OVERFLOW: &str = "x-overflow";

const DAY_SECONDS: u64 = 24 * 3600;
/// Hosts announce themselves every week, so only one that has been away this long drops off.
const ROSTER_DAYS: u64 = 90;
const SMALL_STREAM_BYTES: u64 = 256 << 20;
/// A worker reads all the controls when it starts, and all the remainders when it takes over a batch.
const TINY_STREAM_BYTES: u64 = 16 << 20;
const LARGEST_SEGMENT: u64 = 32 << 20;

/// A durable queue as hostq would make it.
#[derive(Debug, Clone)]
pub struct Layout {
    /// Its name on the broker.
    pub name: String,
    /// Its arguments: texts, whole numbers and flags.
    pub arguments: Vec<(&'static str, Value)>,
    /// The exchange that feeds it.
    pub exchange: Exchange,
    /// Its binding keys there.
    pub keys: Vec<String>,
}

impl Layout {
    /// One of the streams.
    pub fn of_stream(broker: &Broker, stream: Stream) -> Self {
        let retention = broker.retention.as_secs();
        let (seconds, bytes, segment) = match stream {
            Stream::History | Stream::Files => {
                let bytes = broker.history_bytes;
                (retention, bytes, (bytes / 16).clamp(1, LARGEST_SEGMENT))
            }
            Stream::Roster => (ROSTER_DAYS * DAY_SECONDS, SMALL_STREAM_BYTES, 1 << 20),
            Stream::Cancels => (retention + DAY_SECONDS, SMALL_STREAM_BYTES, 1 << 20),
            Stream::Remainders | Stream::Controls => (retention, TINY_STREAM_BYTES, 1 << 20),
        };
        let mut arguments = vec![
            ("x-queue-type", "stream".into()),
            ("x-max-age", format!("{seconds}s").into()),
            ("x-max-length-bytes", bytes.into()),
            ("x-stream-max-segment-size-bytes", segment.into()),
        ];
        arguments.retain(|(name, _)| stream != Stream::Controls || *name != "x-max-age");
        let (exchange, key) = stream.source();
        Self { name: stream.name(&broker.namespace), arguments, exchange, keys: vec![key.into()] }
    }

    /// A task queue.
    pub fn of_route(broker: &Broker, route: &Route) -> Self {
        let mut arguments = match route {
            Route::Local(_) => {
                vec![("x-queue-type", "classic".into()), ("x-expires", (DAY_SECONDS * 1000).into())]
            }
            _ if broker.classic_queues => vec![("x-queue-type", "classic".into())],
            // RabbitMQ 4 would otherwise drop a task after 20 deliveries; 3.10 refuses "-1".
            _ => {
                vec![("x-queue-type", "quorum".into()), ("x-delivery-limit", 1_000_000_000.into())]
            }
        };
        // Under a policy that limits its length, a queue would otherwise drop its oldest tasks.
        arguments.push((OVERFLOW, "reject-publish".into()));
        let mut keys = vec![route.to_string()];
        keys.extend(matches!(route, Route::Host(_)).then(|| topology::ROLL_CALL_KEY.into()));
        Self { name: route.queue(&broker.namespace), arguments, exchange: Exchange::Tasks, keys }
    }

    /// One of a pool's queues.
    pub fn of_pool(broker: &Broker, pool: &PoolName, queue: PoolQueue) -> Self {
        let mut layout = Self::of_route(broker, &Route::Pool(pool.clone()));
        if queue == PoolQueue::Lease {
            layout.arguments.push(("x-single-active-consumer", true.into()));
        }
        Self {
            name: queue.name(&broker.namespace, pool),
            keys: (queue != PoolQueue::Workers).then(|| queue.key(pool)).into_iter().collect(),
            ..layout
        }
    }

    /// The queue from which tasks return to the queue `to` of `pool` after `seconds`.
    pub fn of_wait(broker: &Broker, pool: &PoolName, to: PoolQueue, seconds: u32) -> Self {
        let key = to.wait_key(pool, seconds);
        let arguments = vec![
            ("x-queue-type", "quorum".into()),
            ("x-message-ttl", (u64::from(seconds) * 1000).into()),
            ("x-dead-letter-exchange", Exchange::Tasks.name(&broker.namespace).into()),
            ("x-dead-letter-routing-key", to.key(pool).into()),
            ("x-dead-letter-strategy", "at-least-once".into()),
            (OVERFLOW, "reject-publish".into()),
        ];
        let name = format!("{}.{key}", broker.namespace);
        Self { name, arguments, exchange: Exchange::Tasks, keys: vec![key] }
    }
}
