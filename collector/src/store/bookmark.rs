//! The store's place in the history, and the stretches of it that the store missed.

use std::fmt;

use hostq_shared::{Entry, digest, wire};
use jiff::Timestamp;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::{execute, time_text};
use crate::error::Fault;

/// The last message read: where it was, and enough to know it again.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Bookmark {
    pub(crate) offset: u64,
    pub(crate) sent_at: Option<Timestamp>,
    key: String,
    digest: String,
}

impl Bookmark {
    pub(crate) fn of(entry: &Entry) -> Self {
        let Entry { offset, sent_at, .. } = *entry;
        Self { offset, sent_at, key: entry.key.clone(), digest: digest(&entry.body) }
    }

    pub(super) fn load(db: &Connection) -> Result<Option<Self>, Fault> {
        let mut select = db.prepare_cached("SELECT bookmark FROM store")?;
        let text: Option<String> = select.query_row([], |row| row.get(0))?;
        Ok(text.as_deref().map(serde_json::from_str).transpose()?)
    }

    pub(super) fn save(&self, db: &Connection) -> Result<(), Fault> {
        execute(db, "UPDATE store SET bookmark = ?", [serde_json::to_string(self)?]).map(drop)
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Cause {
    /// The history dropped this many messages before they were read.
    AgedOut(u64),
    /// The history is not the one that was read before.
    Replaced,
}

#[derive(Debug)]
pub(crate) struct Gap {
    cause: Cause,
    since: Option<Timestamp>,
    until: Option<Timestamp>,
}

impl Gap {
    pub(crate) fn before(first: &Entry, last: Option<&Bookmark>, cause: Cause) -> Self {
        Self { cause, since: last.and_then(|last| last.sent_at), until: first.sent_at }
    }

    pub(super) fn save(&self, db: &Connection) -> Result<(), Fault> {
        let (cause, messages) = match self.cause {
            Cause::AgedOut(messages) => ("aged_out", Some(messages.cast_signed())),
            Cause::Replaced => ("replaced", None),
        };
        let (since, until) = (self.since.map(time_text), self.until.map(time_text));
        let row = (time_text(wire::now()), cause, messages, since, until);
        execute(db, "INSERT INTO gaps VALUES (?, ?, ?, ?, ?)", row).map(drop)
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
            Cause::AgedOut(messages) => write!(
                formatter,
                ": {messages} messages aged out before they were collected, so the store may lack \
                 results; collect more often, or keep more history"
            ),
            Cause::Replaced => formatter.write_str(
                ": the history was deleted, replaced or cut back, so the store may lack results; \
                 reading it again from its start",
            ),
        }
    }
}
