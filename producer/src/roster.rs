//! The client's copy of the roster, kept current by leaving its reader attached.

use hostq_shared::{
    link::{BrokerError, Entry, Link, Position, StreamReader},
    topology::Stream,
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
        // A marker would do as well, but every submit would then make the roster longer.
        let (last, reader) = tokio::try_join!(
            link.last_offset(Stream::Roster),
            link.read(Stream::Roster, Position::First)
        )?;
        let mut copy = Self { hosts: Announced::new(), reader };
        loop {
            let entry = copy.reader.next_due().await?;
            copy.apply(&entry);
            if entry.offset >= last {
                return Ok(copy);
            }
        }
    }

    /// Takes in what has arrived, and says whether the copy can still be relied on.
    fn keep_up(&mut self) -> bool {
        for _ in 0..MOST_WAITING {
            match self.reader.next_ready() {
                Ok(Some(entry)) => self.apply(&entry),
                Ok(None) => return true,
                Err(_) => break,
            }
        }
        false
    }

    fn apply(&mut self, entry: &Entry) {
        let Some((verb, Ok(name))) =
            entry.key.split_once('.').map(|(verb, name)| (verb, name.parse()))
        else {
            return;
        };
        match (verb, Message::decode_delivery(&entry.body)) {
            ("host", Ok(Message::Announcement(announcement))) => {
                self.hosts.insert(name, *announcement)
            }
            ("forget", Ok(Message::Forget(_))) => self.hosts.remove(&name),
            _ => None,
        };
    }
}
