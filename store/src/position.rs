//! The store as a whole: how far the history has been read, the feed's cursors, and the tally of tasks.

use hostq_shared::State;
use jiff::Timestamp;

use crate::{
    bookmark::Bookmark,
    database::{Db, values},
    error::Result,
};

pub(crate) struct Position {
    pub(crate) bookmark: Option<Bookmark>,
    pub(crate) last_cursor: u64,
    pub(crate) printed_cursor: u64,
    pub(crate) pruned_cursor: u64,
    /// No job that changed after this time has been pruned.
    pub(crate) keeps_since: Timestamp,
}

impl Position {
    pub(crate) fn load(db: &mut Db) -> Result<Self> {
        let select =
            "SELECT bookmark, last_cursor, printed_cursor, pruned_cursor, keeps_since FROM store";
        let mut row = db.one(select, Vec::new())?;
        Ok(Self {
            bookmark: row.json_or_null()?,
            last_cursor: row.number()?,
            printed_cursor: row.number()?,
            pruned_cursor: row.number()?,
            keeps_since: row.parsed_or_null()?.unwrap_or_default(),
        })
    }

    pub(crate) fn save(&self, db: &mut Db) -> Result<()> {
        let Self { last_cursor, printed_cursor, pruned_cursor, keeps_since, .. } = *self;
        let bookmark = self.bookmark.as_ref().map(serde_json::to_string).transpose()?;
        db.execute(
            "UPDATE store SET bookmark = $1, last_cursor = $2, printed_cursor = $3,
             pruned_cursor = $4, keeps_since = $5",
            values![bookmark, last_cursor, printed_cursor, pruned_cursor, keeps_since],
        )
    }

    pub(crate) fn offset(&self) -> Option<u64> {
        self.bookmark.as_ref().map(|bookmark| bookmark.offset)
    }
}

/// The number of tasks in each state that a task has been in.
pub(crate) fn tally(db: &mut Db) -> Result<Vec<(State, i64)>> {
    let rows = db.query("SELECT state, tasks FROM tally", Vec::new())?;
    rows.into_iter().map(|mut row| Ok((row.parsed()?, row.number()?))).collect()
}
