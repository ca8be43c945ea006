//! A SQLite file: making it, locking it, and telling it from a file that must be left alone.

use std::{
    fs::{File, OpenOptions, Permissions, TryLockError},
    os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt},
    path::Path,
    thread::sleep,
    time::{Duration, Instant},
};

use rusqlite::{
    Connection, OpenFlags, ToSql,
    config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE,
    params_from_iter,
    types::{Assign, FromSql, FromSqlResult, Null, ValueRef},
};

use super::{Columns, Database, Db, Row, Value};
use crate::error::{Result, StoreError, refuse};

const APPLICATION_ID: [u8; 4] = *b"hqst";
/// Where SQLite's header keeps the application ID.
const APPLICATION_ID_AT: u64 = 68;
/// How long to wait for another program that is writing to the store.
const BUSY_LIMIT: Duration = Duration::from_secs(60);
const BUSY_PAUSE: Duration = Duration::from_micros(250);
const LOCK_AGAIN: Duration = Duration::from_millis(50);

pub(crate) struct Sqlite {
    db: Connection,
    /// Declared after `db`, since closing it sooner would also release SQLite's own locks.
    _lock: Option<File>,
}

impl Sqlite {
    /// Opens or makes the file, and keeps other writers out for as long as it stays open.
    /// It changes nothing until [`Sqlite::start_writing`].
    pub(crate) fn lock(path: &Path, wait: Duration) -> Result<Self> {
        let lock = lock(path, wait)?;
        let db = connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        db.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        Ok(Self { db, _lock: Some(lock) })
    }

    pub(crate) fn start_writing(&mut self) -> Result<()> {
        self.db.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
        // This must reach the file itself before there is a log, since `lock` reads it from there.
        if self.format()? == 0 {
            self.db.pragma_update(None, "application_id", i32::from_be_bytes(APPLICATION_ID))?;
        }
        // Each commit is synced, since a consumer may keep a cursor as soon as it can read it.
        self.script(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -16384;
             PRAGMA wal_autocheckpoint = 4096; PRAGMA journal_size_limit = 67108864;",
        )
    }

    /// A connection beside the one that has the lock.
    pub(crate) fn unlocked(path: &Path, writes: bool) -> Result<Self> {
        let access = match writes {
            true => OpenFlags::SQLITE_OPEN_READ_WRITE,
            false => OpenFlags::SQLITE_OPEN_READ_ONLY,
        };
        Ok(Self { db: connect(path, access)?, _lock: None })
    }
}

fn lock(path: &Path, wait: Duration) -> Result<File> {
    let (mut options, began) = (OpenOptions::new(), Instant::now());
    let file = options.read(true).write(true).create(true).mode(0o600).open(path)?;
    if !file.metadata()?.is_file() {
        return refuse("it is not a regular file");
    }
    while let Err(error) = file.try_lock() {
        match error {
            TryLockError::WouldBlock if began.elapsed() < wait => sleep(LOCK_AGAIN),
            TryLockError::WouldBlock => return Err(StoreError::InUse),
            TryLockError::Error(error) => return Err(error.into()),
        }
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

fn connect(path: &Path, access: OpenFlags) -> Result<Connection> {
    // SQLite gives meanings of its own to names such as ":memory:".
    let (path, flags) = (path.canonicalize()?, access | OpenFlags::SQLITE_OPEN_NO_MUTEX);
    let mut db = Connection::open_with_flags(path, flags)?;
    // SQLite's own wait backs off, and would miss the short gaps between a busy collector's batches.
    db.busy_handler(Some(|tries: i32| {
        sleep(BUSY_PAUSE);
        BUSY_PAUSE * tries.unsigned_abs() < BUSY_LIMIT
    }))?;
    db.set_prepared_statement_cache_capacity(64);
    Ok(db)
}

impl Database for Sqlite {
    fn script(&mut self, sql: &str) -> Result<()> {
        Ok(self.db.execute_batch(sql)?)
    }

    fn each(&mut self, sql: &str, parameters: Vec<Vec<Value>>) -> Result<Vec<Row>> {
        let mut all = Vec::new();
        if parameters.is_empty() {
            return Ok(all);
        }
        let mut statement = self.db.prepare_cached(&sql.replace('$', "?"))?;
        let width = statement.column_count();
        for parameters in parameters {
            let mut rows = statement.query(params_from_iter(parameters))?;
            while let Some(row) = rows.next()? {
                let values: rusqlite::Result<Vec<_>> = (0..width).map(|at| row.get(at)).collect();
                all.push(Row(values?.into_iter()));
            }
        }
        Ok(all)
    }

    fn insert(&mut self, into: Columns, on_conflict: &str, rows: Vec<Vec<Value>>) -> Result<()> {
        let (Columns(table, columns), places) = (into, vec!["?"; into.names().count()].join(", "));
        let sql = format!("INSERT INTO {table} ({columns}) VALUES ({places}) {on_conflict}");
        self.each(&sql, rows).map(drop)
    }

    fn replace_tasks(&mut self, into: Columns, rows: Vec<Vec<Value>>) -> Result<()> {
        (self as &mut Db).upsert(into, 2, rows)
    }

    fn begin(&mut self, writes: bool) -> Result<()> {
        self.script(if writes { "BEGIN IMMEDIATE" } else { "BEGIN" })
    }

    /// A file has only one server, since that is also its one collector.
    fn try_to_lead(&mut self) -> Result<bool> {
        Ok(true)
    }

    fn format(&mut self) -> Result<i64> {
        Ok(self.db.pragma_query_value(None, "user_version", |row| row.get(0))?)
    }

    fn migrate(&mut self, format: i64, schema: &str) -> Result<()> {
        self.script(schema)?;
        Ok(self.db.pragma_update(None, "user_version", format)?)
    }
}

impl ToSql for Value {
    fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Null => Null.to_sql(to),
            Self::Integer(number) => number.to_sql(to),
            Self::Text(text) => text.to_sql(to),
        }
    }
}

impl FromSql for Value {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        match value {
            ValueRef::Null => Ok(Self::Null),
            ValueRef::Integer(number) => Ok(Self::Integer(number)),
            other => other.as_str().map(Self::from),
        }
    }
}
