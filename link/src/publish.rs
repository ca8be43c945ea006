//! Confirmed, mandatory publishing.

use std::collections::VecDeque;

use deadpool::managed::PoolError;
use futures_util::future::join_all;
use lapin::{Channel, Confirmation, PublisherConfirm, options::BasicPublishOptions};

use crate::{
    Link, Outgoing, broker_error,
    channels::{blocked_error, unless_blocked},
    error::{BrokerError, BrokerErrorKind, call},
};

// With the size of the pool, these bound what one link has unconfirmed.
const WINDOW_MESSAGES: usize = 1024;
const WINDOW_BYTES: usize = 8 << 20;
const BURST_MESSAGES: usize = 30;
const BURST_BYTES: usize = 32 * 1024;

impl Link {
    /// Publishes in order, and returns once the broker has confirmed and routed every message.
    /// After an error, any of them may still have gone out.
    pub async fn publish(
        &self,
        messages: impl IntoIterator<Item = Outgoing>,
    ) -> Result<(), BrokerError> {
        let mut channel = self.channels.get().await.map_err(|error| match error {
            PoolError::Backend(error) => error,
            other => broker_error(BrokerErrorKind::Unreachable, other.to_string()),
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
            [first, ..] => Err(broker_error(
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
        _ => Err(broker_error(
            BrokerErrorKind::Full,
            format!(
                "cannot {doing}: its queue is full, or has just gone down; let the queue's worker \
                 catch up, or raise the limit in the queue's policy"
            ),
        )),
    }
}
