//! The messages that are kept as they were published, and the parts that wait among them.

use hostq_shared::{
    Entry, PublicKey, limits,
    wire::{Assembler, Message, Part},
};
use rusqlite::Connection;

use super::{all, execute};
use crate::error::Fault;

/// A message that has come together, and the kept messages that are its parts.
pub(super) struct Whole {
    pub(super) message: Option<Message>,
    pub(super) parts: Vec<i64>,
}

pub(super) fn keep(db: &Connection, job: &str, entry: &Entry) -> Result<(), Fault> {
    let (signer, signature) = entry.seal.as_ref().map(|seal| (&seal.key, &seal.signature)).unzip();
    let insert = "INSERT INTO messages (job, key, signer, signature, body) VALUES (?, ?, ?, ?, ?)";
    let row = (job, &entry.key, signer, signature, String::from_utf8_lossy(&entry.body));
    execute(db, insert, row).map(drop)
}

pub(super) fn forget(db: &Connection, id: i64) -> Result<(), Fault> {
    execute(db, "DELETE FROM messages WHERE id = ?", [id]).map(drop)
}

/// Notes the last word on `subject`, and says whether it differs from the one before.
pub(super) fn hear(db: &Connection, job: &str, subject: &str, digest: &str) -> Result<bool, Fault> {
    let upsert = "INSERT INTO heard VALUES (?1, ?2, ?3)
        ON CONFLICT DO UPDATE SET digest = ?3 WHERE digest != ?3";
    Ok(execute(db, upsert, (job, subject, digest))? > 0)
}

/// Keeps a part, and says whether it is news. It waits on disk, so that a restart loses none.
pub(super) fn keep_part(
    db: &Connection,
    job: &str,
    entry: &Entry,
    signer: PublicKey,
    part: &Part,
) -> Result<bool, Fault> {
    let whole = name_of_whole(signer, part);
    let select = "SELECT 1 FROM parts WHERE job = ? AND whole = ? AND part = ?";
    let is_known = db.prepare_cached(select)?.exists((job, &whole, part.index))?;
    if is_known || part.index >= part.count || part.count > limits::RECORD_PARTS {
        return Ok(false);
    }
    keep(db, job, entry)?;
    let row = (job, whole, part.index, db.last_insert_rowid());
    execute(db, "INSERT INTO parts VALUES (?, ?, ?, ?)", row).map(|_| true)
}

/// The message that `part` belongs to, if all its parts are kept.
pub(super) fn assemble(
    db: &Connection,
    job: &str,
    signer: PublicKey,
    part: &Part,
) -> Result<Option<Whole>, Fault> {
    let whole = name_of_whole(signer, part);
    let select = "SELECT message FROM parts WHERE job = ? AND whole = ? ORDER BY message";
    let parts: Vec<i64> = all(db, select, (job, &whole), |row| row.get(0))?;
    if parts.len() < part.count as usize {
        return Ok(None);
    }
    execute(db, "DELETE FROM parts WHERE job = ? AND whole = ?", (job, &whole))?;
    let (mut assembler, mut body) = (Assembler::default(), None);
    let mut select = db.prepare_cached("SELECT body FROM messages WHERE id = ?")?;
    for id in &parts {
        let kept: String = select.query_row([id], |row| row.get(0))?;
        if let Ok(Message::Part(part)) = Message::decode(kept.as_bytes()) {
            body = assembler.add(signer, *part);
        }
    }
    let message = body.and_then(|body| Message::decode(body.as_bytes()).ok());
    Ok(Some(Whole { message, parts }))
}

fn name_of_whole(signer: PublicKey, part: &Part) -> String {
    hostq_shared::digest(format!("{signer} {}", part.digest).as_bytes())
}
