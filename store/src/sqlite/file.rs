//! Making a store, and telling one from a file that must be left alone.

use std::{
    fs::{File, OpenOptions, Permissions, TryLockError},
    os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt},
    path::Path,
    time::Duration,
};

use hostq_shared::{Namespace, text};
use rusqlite::{Connection, OpenFlags, config::DbConfig};

use crate::error::{Result, StoreError};

const FORMAT: i32 = 1;
const APPLICATION_ID: [u8; 4] = *b"hqst";
/// Where SQLite's header keeps the application ID.
const APPLICATION_ID_AT: u64 = 68;
/// How long to wait for another program that is writing to the store.
const BUSY_LIMIT: Duration = Duration::from_secs(60);

/// Opens or makes the file, and keeps other collectors out for as long as it stays open.
pub(super) fn lock(path: &Path) -> Result<File> {
    let mut options = OpenOptions::new();
    let file = options.read(true).write(true).create(true).mode(0o600).open(path)?;
    if !file.metadata()?.is_file() {
        return refuse("it is not a regular file");
    }
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => {
            return refuse("another collector is using it; stop that one, or name another file");
        }
        Err(TryLockError::Error(error)) => return Err(error.into()),
        Ok(()) => {}
    }
    // Read by hand, since SQLite may write to a database just for having opened it.
    let mut id = [0; 4];
    if file.metadata()?.len() == 0 {
        file.set_permissions(Permissions::from_mode(0o600))?;
    } else if file.read_exact_at(&mut id, APPLICATION_ID_AT).is_err() || id != APPLICATION_ID {
        return refuse("it is not a hostq store, and was left as it is; name another file");
    }
    Ok(file)
}

pub(super) fn connect(path: &Path, access: OpenFlags) -> Result<Connection> {
    let db = Connection::open_with_flags(path, access | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    db.busy_timeout(BUSY_LIMIT)?;
    db.set_prepared_statement_cache_capacity(64);
    Ok(db)
}

/// Checks the format and the namespace, and gives an empty file its tables.
pub(super) fn prepare(db: &mut Connection, namespace: &Namespace) -> Result<()> {
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    match db.pragma_query_value(None, "user_version", |row| row.get(0))? {
        0 => create(db, namespace)?,
        FORMAT => {}
        other => {
            return refuse(format!(
                "it has format {other}, and this hostq knows format {FORMAT}; it was left as it \
                 is, for a newer hostq"
            ));
        }
    }
    let own: String = db.query_row("SELECT namespace FROM store", [], |row| row.get(0))?;
    if own != namespace.as_str() {
        return refuse(format!(
            "it holds the results of the namespace {}, not of \"{namespace}\"; name another file",
            text::quoted(&own)
        ));
    }
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
    // No fsync for each commit: a power cut takes back the bookmark along with the results.
    Ok(db.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -16384;
         PRAGMA wal_autocheckpoint = 4096; PRAGMA journal_size_limit = 67108864;",
    )?)
}

fn create(db: &mut Connection, namespace: &Namespace) -> Result<()> {
    let transaction = db.transaction()?;
    transaction.pragma_update(None, "application_id", i32::from_be_bytes(APPLICATION_ID))?;
    transaction.pragma_update(None, "user_version", FORMAT)?;
    transaction.execute_batch(include_str!("schema.sql"))?;
    transaction.execute("INSERT INTO store (namespace) VALUES (?)", [namespace.as_str()])?;
    Ok(transaction.commit()?)
}

fn refuse<T>(why: impl Into<String>) -> Result<T> {
    Err(StoreError::Refused(why.into()))
}
