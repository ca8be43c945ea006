//! The client's copy of the roster, kept current by leaving its reader attached.

use hostq_shared::{
    link::{BrokerError, Entry, Link, StreamReader},
    topology::{RosterKey, Stream},
    wire::Message,
};
use tokio::sync::Mutex;

use crate::{Error, target::Announced};

/// With this many announcements waiting, the broker may be holding back more.
const MOST_WAITING: usize = 128;

#[derive(Default)]
pub(crate) struct Roster(Mutex<Option<Copy>>);

struct Copy {
    hosts: Announced,
    reader: StreamReader,
}

impl Roster {
    /// Answers from the copy. A question that fails there is asked again of a fresh reading.
    pub(crate) async fn ask<T>(
        &self,
        link: &Link,
        question: impl Fn(&Announced) -> Result<T, Error>,
    ) -> Result<T, Error> {
        // Outside the lock, so that in an outage all who wait share one failure.
        link.connect().await?;
        let mut copy = self.0.lock().await;
        if let Some(Ok(answer)) =
            copy.as_mut().and_then(|copy| copy.keep_up().then(|| question(&copy.hosts)))
        {
            return Ok(answer);
        }
        *copy = None;
        question(&copy.insert(Copy::read(link).await?).hosts)
    }

    /// Answers from a fresh reading.
    pub(crate) async fn ask_afresh<T>(
        &self,
        link: &Link,
        question: impl Fn(&Announced) -> Result<T, Error>,
    ) -> Result<T, Error> {
        *self.0.lock().await = None;
        self.ask(link, question).await
    }
}

impl Copy {
    async fn read(link: &Link) -> Result<Self, BrokerError> {
        let mut hosts = Announced::new();
        let reader = link.read_so_far(Stream::Roster, |entry| apply(&mut hosts, entry)).await?;
        Ok(Self { hosts, reader })
    }

    /// Takes in what has arrived, and says whether the copy can still be relied on.
    fn keep_up(&mut self) -> bool {
        for _ in 0..MOST_WAITING {
            match self.reader.next_ready() {
                Ok(Some(entry)) => apply(&mut self.hosts, &entry),
                Ok(None) => return true,
                Err(_) => break,
            }
        }
        false
    }
}

fn apply(hosts: &mut Announced, entry: &Entry) {
    match (RosterKey::parse(&entry.key), Message::decode_delivery(&entry.body)) {
        (Some(RosterKey::Host(name)), Ok(Message::Announcement(announcement))) => {
            hosts.insert(name, *announcement)
        }
        (Some(RosterKey::Forget(name)), Ok(Message::Forget(_))) => hosts.remove(&name),
        _ => None,
    };
}
