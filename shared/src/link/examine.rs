//! Questions about the broker itself, for `hostq doctor`.

use std::io::{self, Read, Write};

use lapin::{
    options::QueueDeclareOptions,
    tcp::{AMQPUriTcpExt, OwnedTLSConfig},
    uri::AMQPUri,
};
use tokio::{task::spawn_blocking, time::timeout};

use super::{BrokerError, Link, declare::arguments_of, error::CALL_LIMIT};
use crate::layout::Layout;

const LARGEST_GREETING: u32 = 8192;

impl Link {
    /// The version that the broker gives in its greeting, from the first address that answers.
    pub async fn broker_version(&self) -> Option<String> {
        for uri in self.broker.addresses.clone() {
            let tls = self.broker.tls.clone();
            let asking = timeout(CALL_LIMIT, spawn_blocking(move || greeting(&uri, &tls)));
            if let Ok(Ok(Ok(greeting))) = asking.await {
                return version_in(&greeting);
            }
        }
        None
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
fn greeting(uri: &AMQPUri, tls: &OwnedTLSConfig) -> io::Result<Vec<u8>> {
    let mut stream = uri.connect_with_config(tls.as_ref()).map_err(io::Error::other)?;
    stream.set_nonblocking(false)?;
    stream.set_read_timeout(Some(CALL_LIMIT))?;
    stream.write_all(b"AMQP\0\0\x09\x01")?;
    stream.flush()?;
    let mut header = [0; 7];
    stream.read_exact(&mut header)?;
    let [_kind, _, _, size @ ..] = header;
    let mut frame = vec![0; u32::from_be_bytes(size).min(LARGEST_GREETING) as usize];
    stream.read_exact(&mut frame).map(|()| frame)
}

/// Finds the table entry `version`: its name, `S` for a long string, a length and the text.
fn version_in(greeting: &[u8]) -> Option<String> {
    const ENTRY: &[u8] = b"\x07versionS";
    let start = greeting.windows(ENTRY.len()).position(|bytes| bytes == ENTRY)? + ENTRY.len();
    let (length, rest) = greeting[start..].split_first_chunk()?;
    String::from_utf8(rest.get(..u32::from_be_bytes(*length) as usize)?.into()).ok()
}
