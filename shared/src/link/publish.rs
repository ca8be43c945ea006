//! Confirmed, mandatory publishing over a pool of channels.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use deadpool::managed::{self, Metrics, Pool, PoolError, RecycleError, RecycleResult};
use futures_util::future::join_all;
use lapin::{
    BasicProperties, Channel, Confirmation, PublisherConfirm,
    options::{BasicPublishOptions, ConfirmSelectOptions},
    types::{AMQPValue, FieldTable},
};
use tokio::{sync::watch, time::timeout};

use super::{
    Link,
    connection::Line,
    error::{BrokerError, BrokerErrorKind, call},
};
use crate::{Key, Seal, topology::Exchange, wire::Message};

pub(super) const KEY_HEADER: &str = "x-hostq-key";
pub(super) const SIGNATURE_HEADER: &str = "x-hostq-signature";

// Together these bound what one link has unconfirmed.
const CHANNELS: usize = 64;
const WINDOW_MESSAGES: usize = 1024;
const WINDOW_BYTES: usize = 8 << 20;
const BURST_MESSAGES: usize = 30;
const BURST_BYTES: usize = 32 * 1024;
/// How long a publish waits for an alarm to clear.
const ALARM_PATIENCE: Duration = Duration::from_secs(2);

/// A message on its way out.
#[derive(Clone)]
pub struct Outgoing {
    exchange: Exchange,
    key: String,
    body: Arc<Vec<u8>>,
    seal: Option<Seal>,
    numbers: Vec<(&'static str, i64)>,
    lifetime: Option<Duration>,
}

impl Outgoing {
    /// An unsigned message.
    pub fn new(exchange: Exchange, key: impl ToString, message: impl Into<Message>) -> Self {
        Self::raw(exchange, key, message.into().encode(), None)
    }

    /// A body that is already encoded, and perhaps signed.
    pub fn raw(
        exchange: Exchange,
        key: impl ToString,
        body: impl Into<Vec<u8>>,
        seal: Option<Seal>,
    ) -> Self {
        let (key, body) = (key.to_string(), Arc::new(body.into()));
        Self { exchange, key, body, seal, numbers: Vec::new(), lifetime: None }
    }

    /// Signs it, if there is a key.
    pub fn signed(mut self, key: Option<&Key>) -> Self {
        self.seal = key.map(|key| key.seal(&self.body));
        self
    }

    /// Adds a header, which the signature does not cover.
    pub fn with_number(mut self, header: &'static str, value: i64) -> Self {
        self.numbers.push((header, value));
        self
    }

    /// Lets the broker drop it if it is not delivered in time.
    pub fn expiring_after(mut self, lifetime: Duration) -> Self {
        self.lifetime = Some(lifetime);
        self
    }

    fn properties(&self) -> BasicProperties {
        let mut headers = FieldTable::default();
        if let Some(seal) = &self.seal {
            for (name, value) in [(KEY_HEADER, &seal.key), (SIGNATURE_HEADER, &seal.signature)] {
                headers.insert(name.into(), AMQPValue::LongString(value.as_str().into()));
            }
        }
        for (name, value) in &self.numbers {
            headers.insert((*name).into(), AMQPValue::LongLongInt(*value));
        }
        let mut properties = BasicProperties::default()
            .with_content_type("application/json".into())
            .with_delivery_mode(if self.exchange == Exchange::Replies { 1 } else { 2 })
            .with_timestamp(jiff::Timestamp::now().as_second().unsigned_abs());
        if !headers.inner().is_empty() {
            properties = properties.with_headers(headers);
        }
        match self.lifetime {
            Some(lifetime) => properties.with_expiration(lifetime.as_millis().to_string().into()),
            None => properties,
        }
    }
}

pub(super) struct ConfirmChannel {
    amqp: Channel,
    blocked: watch::Receiver<Option<String>>,
    /// lapin hands a returned message to whichever confirm comes next, so a channel is only lent
    /// again once all its confirms are in.
    awaits_confirms: bool,
}

pub(super) struct ChannelManager(Arc<Line>);

pub(super) type ChannelPool = Pool<ChannelManager>;

pub(super) fn channel_pool(line: Arc<Line>) -> ChannelPool {
    let pool = Pool::builder(ChannelManager(line)).max_size(CHANNELS);
    pool.queue_mode(managed::QueueMode::Lifo).build().expect("only timeouts need a runtime")
}

impl managed::Manager for ChannelManager {
    type Type = ConfirmChannel;
    type Error = BrokerError;

    async fn create(&self) -> Result<ConfirmChannel, BrokerError> {
        let connection = self.0.get().await?;
        if let Some(why) = connection.blocked.borrow().as_deref() {
            return Err(blocked_error(why));
        }
        let opening = async {
            let amqp = connection.channel().await?;
            call("turn on confirms", amqp.confirm_select(ConfirmSelectOptions::default())).await?;
            Ok(ConfirmChannel { amqp, blocked: connection.blocked.clone(), awaits_confirms: false })
        };
        unless_blocked(connection.blocked.clone(), opening).await
    }

    async fn recycle(
        &self,
        channel: &mut ConfirmChannel,
        _: &Metrics,
    ) -> RecycleResult<BrokerError> {
        if channel.amqp.status().connected() && !channel.awaits_confirms {
            Ok(())
        } else {
            Err(RecycleError::message("closed, or still owed confirms"))
        }
    }
}

impl Link {
    /// Publishes in order, and returns once the broker has confirmed and routed every message.
    /// After an error, any of them may still have gone out.
    pub async fn publish(
        &self,
        messages: impl IntoIterator<Item = Outgoing>,
    ) -> Result<(), BrokerError> {
        let mut channel = self.channels.get().await.map_err(|error| match error {
            PoolError::Backend(error) => error,
            other => BrokerError::new(BrokerErrorKind::Unreachable, other.to_string()),
        })?;
        if let Some(why) = channel.blocked.borrow().as_deref() {
            return Err(blocked_error(why));
        }
        channel.awaits_confirms = true;
        let sending = self.send(&channel.amqp, messages.into_iter());
        let unrouted = unless_blocked(channel.blocked.clone(), sending).await?;
        channel.awaits_confirms = false;
        match unrouted.as_slice() {
            [] => Ok(()),
            [first, ..] => Err(BrokerError::new(
                BrokerErrorKind::Missing,
                format!("the broker has no queue for {first}"),
            )),
        }
    }

    /// Publishes, and declares the exchanges and streams first if that fails for want of them.
    pub async fn publish_declaring(&self, messages: &[Outgoing]) -> Result<(), BrokerError> {
        self.declaring(|| self.publish(messages.to_vec())).await
    }

    /// Returns the routing keys that no queue took.
    async fn send(
        &self,
        channel: &Channel,
        mut messages: impl Iterator<Item = Outgoing>,
    ) -> Result<Vec<String>, BrokerError> {
        let (mut unconfirmed, mut bytes, mut unrouted) = (VecDeque::new(), 0, Vec::new());
        while let burst @ [_, ..] = next_burst(&mut messages).as_slice() {
            // lapin queues a message when its future is first polled, so these keep their order
            // and share a write.
            let writes: Vec<_> = burst.iter().map(|message| self.write(channel, message)).collect();
            for (written, message) in join_all(writes).await.into_iter().zip(burst) {
                let (confirm, doing) = match written {
                    Ok(written) => written,
                    // If the broker closed the channel, an earlier message's confirm says why.
                    Err(error) => {
                        for (confirm, doing, _) in unconfirmed {
                            confirmed(confirm, doing).await?;
                        }
                        return Err(error);
                    }
                };
                bytes += message.body.len();
                unconfirmed.push_back((confirm, doing, message.body.len()));
            }
            while unconfirmed.len() >= WINDOW_MESSAGES || bytes > WINDOW_BYTES {
                let Some((confirm, doing, size)) = unconfirmed.pop_front() else { break };
                bytes -= size;
                unrouted.extend(confirmed(confirm, doing).await?);
            }
        }
        for (confirm, doing, _) in unconfirmed {
            unrouted.extend(confirmed(confirm, doing).await?);
        }
        Ok(unrouted)
    }

    /// Gives the confirm to wait for, and the words for its failure.
    async fn write(
        &self,
        channel: &Channel,
        message: &Outgoing,
    ) -> Result<(PublisherConfirm, String), BrokerError> {
        let options = BasicPublishOptions { mandatory: true, immediate: false };
        let exchange = message.exchange.name(self.namespace());
        let doing = format!("publish {} to {exchange}", message.key);
        let (key, properties) = (message.key.as_str().into(), message.properties());
        let publish =
            channel.basic_publish(exchange.into(), key, options, &message.body, properties);
        Ok((call(&doing, publish).await?, doing))
    }
}

fn next_burst(messages: &mut impl Iterator<Item = Outgoing>) -> Vec<Outgoing> {
    let (mut burst, mut bytes) = (Vec::new(), 0);
    while burst.len() < BURST_MESSAGES
        && bytes < BURST_BYTES
        && let Some(message) = messages.next()
    {
        bytes += message.body.len();
        burst.push(message);
    }
    burst
}

/// Waits for one confirm, and gives the routing key of a message that came back with it.
async fn confirmed(
    confirm: PublisherConfirm,
    doing: String,
) -> Result<Option<String>, BrokerError> {
    match call(&doing, confirm).await? {
        Confirmation::Ack(returned) => {
            Ok(returned.map(|back| back.delivery.routing_key.to_string()))
        }
        _ => Err(BrokerError::new(
            BrokerErrorKind::Unreachable,
            format!("cannot {doing}: the broker would not store it; is the queue full or down?"),
        )),
    }
}

async fn unless_blocked<T>(
    mut blocked: watch::Receiver<Option<String>>,
    work: impl Future<Output = Result<T, BrokerError>>,
) -> Result<T, BrokerError> {
    let lasting_block = async {
        loop {
            let Ok(why) = blocked.wait_for(Option::is_some).await.map(|why| why.clone()) else {
                return std::future::pending().await;
            };
            if timeout(ALARM_PATIENCE, blocked.wait_for(Option::is_none)).await.is_err() {
                return blocked_error(&why.unwrap_or_default());
            }
        }
    };
    tokio::select! {
        biased;
        outcome = work => outcome,
        error = lasting_block => Err(error),
    }
}

fn blocked_error(why: &str) -> BrokerError {
    let message =
        format!("the broker is blocked by an alarm ({why}) and takes no messages until it clears");
    BrokerError::new(BrokerErrorKind::Blocked, message)
}
