//! The SQL for the bookmark and the gaps.

use hostq_shared::wire;
use rusqlite::Connection;

use super::sql::{execute, time_text};
use crate::{
    bookmark::{Bookmark, Gap, GapCause},
    error::Result,
};

pub(super) fn load_bookmark(db: &Connection) -> Result<Option<Bookmark>> {
    let mut select = db.prepare_cached("SELECT bookmark FROM store")?;
    let text: Option<String> = select.query_row([], |row| row.get(0))?;
    Ok(text.as_deref().map(serde_json::from_str).transpose()?)
}

pub(super) fn save_bookmark(db: &Connection, bookmark: &Bookmark) -> Result<()> {
    execute(db, "UPDATE store SET bookmark = ?", [serde_json::to_string(bookmark)?]).map(drop)
}

pub(super) fn save_gap(db: &Connection, gap: &Gap) -> Result<()> {
    let (cause, messages) = match gap.cause {
        GapCause::AgedOut(messages) => ("aged_out", Some(messages.cast_signed())),
        GapCause::Replaced => ("replaced", None),
    };
    let (since, until) = (gap.since.map(time_text), gap.until.map(time_text));
    let row = (time_text(wire::now()), cause, messages, since, until);
    execute(db, "INSERT INTO gaps VALUES (?, ?, ?, ?, ?)", row).map(drop)
}
