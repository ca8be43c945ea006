//! The floor for a round trip: bare lapin over the same kinds of queue, with one signature and
//! one fsync, and nothing else.

use std::{env, fs::File, os::unix::fs::FileExt, time::Instant};

use anyhow::{Context, Result, ensure};
use futures_util::StreamExt;
use hostq_shared::{Key, Seal, Signing};
use lapin::{
    BasicProperties, Channel, Connection, Consumer, ExchangeKind,
    options::{BasicPublishOptions, ExchangeDeclareOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable},
};

use crate::rig::Rig;

pub const VERB: &str = "--serve-relay";
const BODY_BYTES: usize = 364;

/// One direction: a topic exchange and a queue, both of this name.
struct Way(String);

impl Way {
    fn both(namespace: &str) -> [Self; 2] {
        ["out", "back"].map(|way| Self(format!("{namespace}.relay.{way}")))
    }

    async fn declare(&self, channel: &Channel, queue_type: &str) -> Result<()> {
        let name = || self.0.as_str().into();
        let durable = ExchangeDeclareOptions { durable: true, ..Default::default() };
        channel
            .exchange_declare(name(), ExchangeKind::Topic, durable, FieldTable::default())
            .await?;
        let durable = QueueDeclareOptions { durable: true, ..Default::default() };
        channel.queue_declare(name(), durable, argument("x-queue-type", queue_type)).await?;
        Ok(channel
            .queue_bind(name(), name(), "#".into(), Default::default(), FieldTable::default())
            .await?)
    }

    async fn consume(&self, channel: &Channel, arguments: FieldTable) -> Result<Consumer> {
        channel.basic_qos(64, Default::default()).await?;
        Ok(channel
            .basic_consume(self.0.as_str().into(), "".into(), Default::default(), arguments)
            .await?)
    }

    async fn publish(&self, channel: &Channel, body: &[u8]) -> Result<()> {
        let options = BasicPublishOptions { mandatory: true, immediate: false };
        let persistent = BasicProperties::default().with_delivery_mode(2);
        let confirm = channel
            .basic_publish(self.0.as_str().into(), "key".into(), options, body, persistent)
            .await?;
        ensure!(confirm.await?.is_ack(), "the broker refused a message");
        Ok(())
    }
}

fn argument(name: &str, value: &str) -> FieldTable {
    let mut table = FieldTable::default();
    table.insert(name.into(), AMQPValue::LongString(value.into()));
    table
}

/// A channel to consume on and one to publish on, each on its own connection as in hostq.
async fn channels(url: &str) -> Result<(Channel, Channel)> {
    let open = async || Connection::connect(url, Default::default()).await?.create_channel().await;
    let (consuming, publishing) = (open().await?, open().await?);
    publishing.confirm_select(Default::default()).await?;
    Ok((consuming, publishing))
}

#[tokio::main(flavor = "current_thread")]
pub async fn serve() -> Result<()> {
    let [out, back] = Way::both(&env::var("HOSTQ_NAMESPACE")?);
    let (consuming, publishing) = channels(&env::var("HOSTQ_URL")?).await?;
    let mut tasks = out.consume(&consuming, FieldTable::default()).await?;
    // Written in full first, so that each fsync is the cheap kind, with no new blocks to note.
    let journal = File::create("relay-journal")?;
    journal.write_all_at(&[0; 4096], 0).and_then(|()| journal.sync_all())?;
    while let Some(task) = tasks.next().await.transpose()? {
        let (body, seal) = task.data.split_at(BODY_BYTES);
        serde_json::from_slice::<Seal>(seal)?.verify(body).context("a bad signature")?;
        journal.write_all_at(body, 0).and_then(|()| journal.sync_data())?;
        let (replied, acked) =
            tokio::join!(back.publish(&publishing, body), task.ack(Default::default()));
        replied.and(acked.map_err(Into::into))?;
    }
    Ok(())
}

pub struct Caller {
    out: Way,
    key: Key,
    publishing: Channel,
    results: Consumer,
}

impl Caller {
    pub async fn connect(rig: &Rig) -> Result<Self> {
        let [out, back] = Way::both(rig.namespace());
        let (consuming, publishing) = channels(&rig.url()).await?;
        out.declare(&consuming, "quorum").await?;
        back.declare(&consuming, "stream").await?;
        let results = back.consume(&consuming, argument("x-stream-offset", "next")).await?;
        Ok(Self { out, key: Key::read(rig.key())?, publishing, results })
    }

    /// In milliseconds.
    pub async fn round_trip(&mut self) -> Result<f64> {
        let (started, body) = (Instant::now(), [b'x'; BODY_BYTES]);
        let message = [&body[..], &serde_json::to_vec(&self.key.seal(&body))?].concat();
        self.out.publish(&self.publishing, &message).await?;
        let result = self.results.next().await.context("the stream has ended")??;
        let elapsed = started.elapsed();
        ensure!(result.data == body, "the relay changed the message");
        result.ack(Default::default()).await?;
        Ok(elapsed.as_secs_f64() * 1000.0)
    }
}
