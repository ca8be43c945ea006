//! The store's place in the history, and the stretches of it that the store missed.

use std::fmt;

use hostq_shared::{Entry, digest};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The last message read: where it was, and enough to recognise it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Bookmark {
    /// Its offset in the history.
    pub offset: u64,
    /// When it was published.
    pub sent_at: Option<Timestamp>,
    key: String,
    digest: String,
}

impl Bookmark {
    /// The bookmark of a store that has read up to `entry`.
    pub fn of(entry: &Entry) -> Self {
        let Entry { offset, sent_at, .. } = *entry;
        Self { offset, sent_at, key: entry.key.clone(), digest: digest(&entry.body) }
    }
}

/// Why messages are missing.
#[derive(Debug, Clone, Copy)]
pub enum GapCause {
    /// The history dropped this many messages before they were read.
    AgedOut(u64),
    /// The history is not the one that was read before.
    Replaced,
}

/// A stretch of the history that the store never read.
#[derive(Debug)]
pub struct Gap {
    pub(crate) cause: GapCause,
    pub(crate) since: Option<Timestamp>,
    pub(crate) until: Option<Timestamp>,
}

impl Gap {
    /// The gap between the `last` message stored and the `first` one that the history still has.
    pub fn before(first: &Entry, last: Option<&Bookmark>, cause: GapCause) -> Self {
        Self { cause, since: last.and_then(|last| last.sent_at), until: first.sent_at }
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a gap in the history")?;
        for (word, time) in [("after", self.since), ("before", self.until)] {
            if let Some(time) = time {
                write!(formatter, ", {word} {time}")?;
            }
        }
        match self.cause {
            GapCause::AgedOut(messages) => write!(
                formatter,
                ": {messages} messages aged out before they were collected, so the store may lack \
                 results; collect more often, or keep more history"
            ),
            GapCause::Replaced => formatter.write_str(
                ": the history was deleted, replaced or cut back, so the store may lack results; \
                 reading it again from its start",
            ),
        }
    }
}
