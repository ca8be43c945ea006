//! Reading a stream, which consumes nothing.

use std::time::Duration;

use futures_util::{FutureExt, future::BoxFuture};
use hostq_shared::{Entry, topology::Stream, wire::Marker};
use jiff::Timestamp;
use lapin::types::AMQPValue;
use tokio::{
    sync::watch,
    time::{Instant, timeout, timeout_at},
};

use crate::{
    BrokerError, BrokerErrorKind, Delivery, Inbox, Link, Outgoing, Receipt, broker_error,
    error::{CALL_LIMIT, within},
    replica,
};

const PREFETCH: u16 = 256;
/// Each message of the stream of files has half a mebibyte.
const FILES_PREFETCH: u16 = 8;
/// The broker's `consumer_timeout` cuts off a stream's reader too, however quiet the stream.
const ACK_WITHIN: Duration = Duration::from_millis(250);
/// A stream that has said nothing for this long is taken to be empty.
const SILENCE: Duration = Duration::from_millis(300);

/// Where to start reading. The broker silently clamps a position that is out of range.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Position {
    /// The oldest message kept.
    First,
    /// What is published from now on.
    Next,
    /// One offset.
    Offset(u64),
    /// The start of the second that holds this time, by the broker's clock.
    Time(Timestamp),
}

impl From<Delivery> for Entry {
    fn from(delivery: Delivery) -> Self {
        let seconds = delivery.sent_at.and_then(|seconds| seconds.try_into().ok());
        Self {
            offset: delivery.number("x-stream-offset").unwrap_or(0).unsigned_abs(),
            sent_at: seconds.and_then(|seconds| Timestamp::from_second(seconds).ok()),
            key: delivery.key,
            body: delivery.body,
            seal: delivery.seal,
        }
    }
}

/// A reader at some place in a stream.
pub struct StreamReader {
    name: String,
    inbox: Inbox,
    ack_every: u16,
    unacknowledged: Option<Unacknowledged>,
    acks: watch::Sender<Option<Receipt>>,
    replica_lost: BoxFuture<'static, BrokerError>,
}

struct Unacknowledged {
    count: u16,
    last: Receipt,
    due: Instant,
}

impl StreamReader {
    fn new(
        name: String,
        inbox: Inbox,
        prefetch: u16,
        replica_lost: BoxFuture<'static, BrokerError>,
    ) -> Self {
        let (acks, mut due) = watch::channel(None::<Receipt>);
        // One task sends them all: the broker closes the channel if an ack passes an earlier one.
        tokio::spawn(async move {
            while due.changed().await.is_ok() {
                let last = due.borrow_and_update().clone();
                if let Some(last) = last {
                    last.ack_through().await;
                }
            }
        });
        let ack_every = prefetch.min(PREFETCH) / 4;
        Self { name, inbox, ack_every, unacknowledged: None, acks, replica_lost }
    }

    /// The next message, however long that takes. It is safe to drop this future.
    pub async fn next(&mut self) -> Result<Entry, BrokerError> {
        if let Some(Unacknowledged { due, .. }) = self.unacknowledged {
            match timeout_at(due, self.inbox.next()).await {
                Ok(delivery) => return Ok(self.count(delivery?)),
                Err(_) => self.acknowledge(),
            }
        }
        let delivery = tokio::select! {
            biased;
            delivery = self.inbox.next() => delivery?,
            error = &mut self.replica_lost => return Err(error),
        };
        Ok(self.count(delivery))
    }

    /// The next message, where one is known to exist.
    pub async fn next_due(&mut self) -> Result<Entry, BrokerError> {
        within(CALL_LIMIT, self.next()).await.unwrap_or_else(|| {
            let message = format!("cannot read {}: it gave nothing for {CALL_LIMIT:?}", self.name);
            Err(broker_error(BrokerErrorKind::Unreachable, message))
        })
    }

    /// A message that has already arrived.
    pub fn next_ready(&mut self) -> Result<Option<Entry>, BrokerError> {
        Ok(self.inbox.next_ready()?.map(|delivery| self.count(delivery)))
    }

    /// On a stream, an acknowledgement only asks for more.
    fn count(&mut self, delivery: Delivery) -> Entry {
        let (now, earlier) = (Instant::now(), self.unacknowledged.take());
        let (count, due) = earlier.map_or((1, now + ACK_WITHIN), |run| (run.count + 1, run.due));
        self.unacknowledged = Some(Unacknowledged { count, last: delivery.receipt.clone(), due });
        if count == self.ack_every || now >= due {
            self.acknowledge();
        }
        delivery.into()
    }

    fn acknowledge(&mut self) {
        if let Some(Unacknowledged { last, .. }) = self.unacknowledged.take() {
            self.acks.send_replace(Some(last));
        }
    }
}

impl Link {
    /// Starts reading `stream`, which is declared if it does not exist.
    pub async fn read(&self, stream: Stream, from: Position) -> Result<StreamReader, BrokerError> {
        let offset = match from {
            Position::First => AMQPValue::LongString("first".into()),
            Position::Next => AMQPValue::LongString("next".into()),
            Position::Offset(offset) => {
                AMQPValue::LongLongInt(offset.try_into().unwrap_or(i64::MAX))
            }
            Position::Time(time) => AMQPValue::Timestamp(time.as_second().try_into().unwrap_or(0)),
        };
        let prefetch = if stream == Stream::Files { FILES_PREFETCH } else { PREFETCH };
        self.attach(stream, offset, prefetch).await
    }

    /// Passes on all that `stream` holds now, and gives the reader for what comes after.
    pub async fn read_so_far(
        &self,
        stream: Stream,
        mut take: impl FnMut(&Entry),
    ) -> Result<StreamReader, BrokerError> {
        // A marker would do as well, but every reading would then make the stream longer.
        let (last, mut reader) =
            tokio::try_join!(self.last_offset(stream), self.read(stream, Position::First))?;
        loop {
            let entry = reader.next_due().await?;
            take(&entry);
            if entry.offset >= last {
                return Ok(reader);
            }
        }
    }

    /// As [`Link::read_so_far`], but gives `None` to a broker user that may not read `stream`.
    pub async fn read_so_far_if_allowed(
        &self,
        stream: Stream,
        take: impl FnMut(&Entry),
    ) -> Result<Option<StreamReader>, BrokerError> {
        // `read_so_far` opens two channels at once, and a refusal of both can end the connection.
        match self.read(stream, Position::Next).await {
            Err(error) if error.kind() == BrokerErrorKind::Refused => Ok(None),
            Err(error) => Err(error),
            Ok(_) => self.read_so_far(stream, take).await.map(Some),
        }
    }

    /// The offset of the stream's last message. This adds nothing to a stream that has one.
    pub async fn last_offset(&self, stream: Stream) -> Result<u64, BrokerError> {
        // "last" is the last chunk of messages, which the broker sends in one go, so the answer to
        // a cancel that is sent after the first of them comes after all of them.
        let mut reader =
            self.attach(stream, AMQPValue::LongString("last".into()), u16::MAX).await?;
        let mut last = match timeout(SILENCE, reader.next()).await {
            Ok(entry) => entry?,
            Err(_) => tokio::select! {
                entry = reader.next_due() => entry?,
                Err(error) = self.mark(stream, Marker::fresh()) => return Err(error),
            },
        };
        reader.inbox.stop(|delivery| last = delivery.into()).await?;
        Ok(last.offset)
    }

    /// Appends a marker to `stream`.
    pub async fn mark(&self, stream: Stream, marker: Marker) -> Result<(), BrokerError> {
        self.publish_declaring(&[Outgoing::new(stream.source().0, stream.marker_key(), marker)])
            .await
    }

    async fn attach(
        &self,
        stream: Stream,
        offset: AMQPValue,
        prefetch: u16,
    ) -> Result<StreamReader, BrokerError> {
        let name = stream.name(self.namespace());
        let (connection, inbox) = self.consume_replica(&name, offset, prefetch).await?;
        let lost = replica::lost(connection, stream, name.clone()).fuse().boxed();
        Ok(StreamReader::new(name, inbox, prefetch, lost))
    }
}
