//! A job's messages, a page at a time.

use hostq_shared::{
    JobId, Seal,
    wire::{Found, StoredMessage},
};
use rusqlite::Connection;
use uuid::Uuid;

use super::Bookmark;
use crate::error::Fault;

const PAGE_BYTES: usize = 1000 * 1000;
/// More than a message's key, seal and field names take.
const BYTES_AROUND_A_BODY: usize = 512;

pub(crate) struct Pages {
    db: Connection,
    /// Begins each cursor. It is not kept in the file, so that a copy of the store has another.
    owner: String,
}

impl Pages {
    pub(super) fn new(db: Connection) -> Self {
        Self { db, owner: format!("{}:", Uuid::new_v4().simple()) }
    }

    /// `None` if the cursor is another store's.
    pub(crate) fn read(
        &mut self,
        job: JobId,
        page: Option<String>,
    ) -> Result<Option<Found>, Fault> {
        let from = match &page {
            None => Some(0),
            Some(cursor) => cursor.strip_prefix(&self.owner).and_then(|id| id.parse::<i64>().ok()),
        };
        let Some(from) = from else { return Ok(None) };
        // One snapshot, so that the last page has every message up to its offset.
        let db = self.db.transaction()?;
        let offset = Bookmark::load(&db)?.map(|bookmark| bookmark.offset);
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
