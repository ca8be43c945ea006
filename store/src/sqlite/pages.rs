//! A job's messages, a page at a time.

use hostq_shared::{
    JobId, Seal,
    wire::{Found, StoredMessage},
};
use rusqlite::Connection;
use uuid::Uuid;

use super::position::load_bookmark;
use crate::error::Result;

const PAGE_BYTES: usize = 1000 * 1000;
/// More than a message's key, seal and field names take.
const BYTES_AROUND_A_BODY: usize = 512;

/// Reads the messages that answer look-ups.
pub struct Pages {
    db: Connection,
    /// The prefix of this reader's cursors. It is random, so even a copy of the store has another.
    owner: String,
}

impl Pages {
    pub(super) fn new(db: Connection) -> Self {
        Self { db, owner: format!("{}:", Uuid::new_v4().simple()) }
    }

    /// The page of `job` that the cursor `page` names, or `None` if another store gave that cursor.
    pub fn read(&mut self, job: JobId, page: Option<String>) -> Result<Option<Found>> {
        let from = match &page {
            None => Some(0),
            Some(cursor) => cursor.strip_prefix(&self.owner).and_then(|id| id.parse::<i64>().ok()),
        };
        let Some(from) = from else { return Ok(None) };
        // One snapshot, so that the last page has every message up to its offset.
        let db = self.db.transaction()?;
        let offset = load_bookmark(&db)?.map(|bookmark| bookmark.offset);
        let mut found = Found { job, page, messages: Vec::new(), next: None, offset };
        let mut select = db.prepare_cached(
            "SELECT id, key, body, signer, signature FROM messages WHERE job = ? AND id >= ?
             ORDER BY id",
        )?;
        let (mut rows, mut bytes) = (select.query((job.to_string(), from))?, 0);
        while let Some(row) = rows.next()? {
            let body: String = row.get(2)?;
            let escapes = body.bytes().filter(|byte| matches!(byte, b'"' | b'\\' | ..b' ')).count();
            bytes += BYTES_AROUND_A_BODY + body.len() + escapes;
            if bytes > PAGE_BYTES && !found.messages.is_empty() {
                found.next = Some(format!("{}{}", self.owner, row.get::<_, i64>(0)?));
                break;
            }
            let seal = Option::zip(row.get(3)?, row.get(4)?);
            let seal = seal.map(|(key, signature)| Seal { key, signature });
            found.messages.push(StoredMessage { key: row.get(1)?, body, seal });
        }
        Ok(Some(found))
    }
}
