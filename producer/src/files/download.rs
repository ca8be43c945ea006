//! Reading what a fetch has printed, from its host, as lines and blocks.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use hostq_shared::files::Packed;
use tokio::time::{Instant, sleep};

use crate::{Client, Error, Logs, logs::HostAnswer};

/// How long a download that has begun waits for its host or the broker to come back.
const OUTAGE_LIMIT: Duration = Duration::from_secs(120);
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(500);
/// A line holds two paths at most.
const LONGEST_LINE: usize = 64 * 1024;

/// Why a download has stopped.
pub(super) enum Stop {
    /// The fault of this one host or file.
    Failed(String),
    Client(Error),
}

impl From<String> for Stop {
    fn from(why: String) -> Self {
        Self::Failed(why)
    }
}

pub(super) fn unreadable() -> Stop {
    Stop::Failed("the host sent something that this hostq cannot read".into())
}

pub(super) struct Download<'a> {
    client: Client,
    logs: Logs,
    /// The last answer, and how much of it has been used.
    bytes: Vec<u8>,
    used: usize,
    received: u64,
    /// Counts the bytes of this download and perhaps of others, for a display.
    counter: &'a AtomicU64,
}

impl<'a> Download<'a> {
    pub(super) fn new(client: Client, logs: Logs, counter: &'a AtomicU64) -> Self {
        Self { client, logs, bytes: Vec::new(), used: 0, received: 0, counter }
    }

    /// The next bytes, of which there are 1 to `most`.
    pub(super) async fn read(&mut self, most: usize) -> Result<&[u8], Stop> {
        self.fill().await?;
        let start = self.used;
        self.used = self.bytes.len().min(start.saturating_add(most));
        Ok(&self.bytes[start..self.used])
    }

    pub(super) async fn text_line(&mut self) -> Result<Vec<u8>, Stop> {
        let mut line = Vec::new();
        while !line.ends_with(b"\n") {
            self.fill().await?;
            let end = self.bytes[self.used..].iter().position(|byte| *byte == b'\n');
            line.extend(self.read(end.map_or(usize::MAX, |end| end + 1)).await?);
            if line.len() > LONGEST_LINE {
                return Err(unreadable());
            }
        }
        Ok(line)
    }

    pub(super) async fn line(&mut self) -> Result<Packed, Stop> {
        serde_json::from_slice(&self.text_line().await?).map_err(|_| unreadable())
    }

    /// After a cut, it goes on from the same byte.
    async fn fill(&mut self) -> Result<(), Stop> {
        let began = Instant::now();
        while self.used == self.bytes.len() {
            let may_wait = || self.received > 0 && began.elapsed() < OUTAGE_LIMIT;
            match self.logs.read_on_host(self.received).await {
                Ok(HostAnswer::Bytes(bytes)) if !bytes.is_empty() => {
                    self.received += bytes.len() as u64;
                    self.counter.fetch_add(bytes.len() as u64, Ordering::Relaxed);
                    (self.bytes, self.used) = (bytes, 0);
                }
                Ok(HostAnswer::Bytes(_)) => {
                    let why = "the host no longer has the files, which it dropped for space or age";
                    return Err(Stop::Failed(why.into()));
                }
                Ok(HostAnswer::None(_)) if may_wait() => sleep(ASK_AGAIN_AFTER).await,
                Ok(HostAnswer::None(why) | HostAnswer::Refusal(why)) => return Err(why.into()),
                Err(Error::Broker(error)) if error.is_transient() && may_wait() => {
                    self.client.back_off(&error).await;
                }
                Err(error) => return Err(Stop::Client(error)),
            }
        }
        Ok(())
    }
}
