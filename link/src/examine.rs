//! Questions about the broker itself, for `hostq doctor`.

use async_compat::Compat;
use lapin::{options::QueueDeclareOptions, uri::AMQPUri};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::timeout,
};

use crate::{
    BrokerError, Link,
    broker::Tls,
    declare::{arguments_of, table, text},
    error::CALL_LIMIT,
    layout::Layout,
    transport,
};

const LARGEST_GREETING: u32 = 8192;

impl Link {
    /// The version that the broker gives in its greeting, from the first address that answers.
    pub async fn broker_version(&self) -> Option<String> {
        for uri in &self.broker.addresses {
            if let Ok(Some(greeting)) = timeout(CALL_LIMIT, greeting(uri, &self.broker.tls)).await {
                return version_in(&greeting);
            }
        }
        None
    }

    /// Whether the broker has streams. It takes the permission to make a queue for replies.
    ///
    /// This asks for an exclusive stream, so that nothing lasting is made. A broker with streams
    /// objects that one cannot be exclusive. Any other objects to the type, or ignores it.
    pub async fn has_streams(&self) -> Result<bool, BrokerError> {
        let (name, arguments) = (self.reply_queue(), table([("x-queue-type", text("stream"))]));
        let options = QueueDeclareOptions { durable: true, exclusive: true, ..Default::default() };
        let declare = |channel: lapin::Channel| async move {
            channel.queue_declare(name.into(), options, arguments).await
        };
        match self.consuming.get().await?.ask("declare a stream", declare).await {
            Ok(_) => Ok(false),
            Err(error) if error.mentions("invalid property") => Ok(true),
            Err(error) if error.mentions("feature flag") || error.mentions("queue type") => {
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    /// How an existing queue's arguments differ from `layout`, in the broker's words. It takes the
    /// permission to configure the queue, and makes one that does not exist.
    pub async fn difference_from(&self, layout: &Layout) -> Result<Option<String>, BrokerError> {
        let (name, arguments) = (layout.name.as_str(), arguments_of(layout));
        let declare = |channel: lapin::Channel| async move {
            channel.queue_declare(name.into(), QueueDeclareOptions::durable(), arguments).await
        };
        match self.consuming.get().await?.ask(&format!("declare {name}"), declare).await {
            Ok(_) => Ok(None),
            Err(error) => match error.to_string().split_once("PRECONDITION_FAILED - ") {
                Some((_, difference)) => Ok(Some(difference.to_owned())),
                None => Err(error),
            },
        }
    }
}

/// lapin drops the greeting's properties, so this asks for one of its own.
async fn greeting(uri: &AMQPUri, tls: &Tls) -> Option<Vec<u8>> {
    let mut socket = Compat::new(transport::connect(uri, tls).await.ok()?);
    socket.write_all(b"AMQP\0\0\x09\x01").await.ok()?;
    socket.flush().await.ok()?;
    let mut header = [0; 7];
    socket.read_exact(&mut header).await.ok()?;
    let [_kind, _, _, size @ ..] = header;
    let mut frame = vec![0; u32::from_be_bytes(size).min(LARGEST_GREETING) as usize];
    socket.read_exact(&mut frame).await.ok().map(|_| frame)
}

/// Finds the table entry `version`: its name, `S` for a long string, a length and the text.
fn version_in(greeting: &[u8]) -> Option<String> {
    const ENTRY: &[u8] = b"\x07versionS";
    let start = greeting.windows(ENTRY.len()).position(|bytes| bytes == ENTRY)? + ENTRY.len();
    let (length, rest) = greeting[start..].split_first_chunk()?;
    String::from_utf8(rest.get(..u32::from_be_bytes(*length) as usize)?.into()).ok()
}
