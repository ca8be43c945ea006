//! A connection to PostgreSQL.

use std::{
    collections::HashMap, error::Error, io, iter::successors, pin::pin, sync::Arc, time::Duration,
};

use bytes::BytesMut;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::{runtime::Runtime, task::JoinHandle, time::timeout};
use tokio_postgres::{
    Client, Statement,
    binary_copy::BinaryCopyInWriter,
    error::SqlState,
    types::{FromSql, IsNull, ToSql, Type, to_sql_checked},
};

use super::{Address, Columns, Database, Db, Row, Value};
use crate::error::{Result, StoreError, refuse};

const CONNECT_LIMIT: Duration = Duration::from_secs(15);
/// How many statements are sent before the answer to the first is awaited.
const PIPELINE: usize = 256;
/// The first half of the advisory lock's key. The second is the schema's OID.
const LOCK: i32 = i32::from_be_bytes(*b"hqst");
/// The same for the lock of the server that leads.
const LEADERS_LOCK: i32 = i32::from_be_bytes(*b"hqsv");

/// Every query here has an index. Without these, a plan that was made while the tables were small
/// would go on scanning them. The keepalives free the lock of a collector whose machine has died.
const SETTINGS: &str = "SET enable_seqscan = off; SET enable_bitmapscan = off;
    SET enable_sort = off; SET enable_hashjoin = off; SET enable_mergejoin = off; SET jit = off;
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 2;
    SET tcp_user_timeout = 60000; SET statement_timeout = 0;
    SELECT set_config('synchronous_commit', 'local', false)
    WHERE current_setting('synchronous_commit') = 'off'";

pub(crate) struct Postgres {
    client: Arc<Client>,
    statements: HashMap<String, Statement>,
    /// The rows that the server is writing while the caller makes the next. Every call waits for
    /// them first, so their failure is known before the commit.
    writing: Option<JoinHandle<Result<()>>>,
    /// Its one thread drives the connection.
    runtime: Runtime,
}

impl Postgres {
    pub(crate) fn connect(address: &Address) -> Result<Self> {
        let tls =
            address.tls.connector().or_else(|why| refuse(format!("cannot use TLS: {why}")))?;
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let connecting = async {
            let (client, connection) = address.config.connect(tls).await?;
            tokio::spawn(connection);
            client.batch_execute(SETTINGS).await.map(|()| client)
        };
        let client = runtime.block_on(async { timeout(CONNECT_LIMIT, connecting).await });
        let silent = |_| StoreError::Away(format!("it did not answer within {CONNECT_LIMIT:?}"));
        let client = Arc::new(client.map_err(silent)??);
        Ok(Self { client, statements: HashMap::new(), writing: None, runtime })
    }

    /// Keeps other writers out for as long as this connection lasts. A writer that has lost the lock
    /// has lost its connection too, and so cannot write.
    pub(crate) fn lock(&mut self, wait: Duration) -> Result<()> {
        let sql = format!(
            "SET LOCAL lock_timeout = {}; SELECT pg_advisory_lock({LOCK}, oid::int)
             FROM pg_namespace WHERE nspname = current_schema()",
            wait.as_millis().max(1)
        );
        match self.runtime.block_on(self.client.batch_execute(&sql)) {
            Err(error) if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => {
                Err(StoreError::InUse)
            }
            locked => Ok(locked?),
        }
    }

    fn prepare(&mut self, sql: &str) -> Result<Statement> {
        if let Some(statement) = self.statements.get(sql) {
            return Ok(statement.clone());
        }
        self.finish_writing()?;
        let statement = self.runtime.block_on(self.client.prepare(sql))?;
        Ok(self.statements.entry(sql.into()).or_insert(statement).clone())
    }

    fn finish_writing(&mut self) -> Result<()> {
        let Some(writing) = self.writing.take() else { return Ok(()) };
        self.runtime.block_on(writing).map_err(io::Error::from)?
    }

    fn types(&mut self, Columns(table, columns): Columns) -> Result<Vec<Type>> {
        let described = self.prepare(&format!("SELECT {columns} FROM {table}"))?;
        Ok(described.columns().iter().map(|column| column.type_().clone()).collect())
    }

    /// Starts to copy rows in, after running `first` with arrays as its parameters.
    fn start_copy(
        &mut self,
        first: Option<(Statement, Vec<Vec<Value>>)>,
        into: Columns,
        rows: Vec<Vec<Value>>,
    ) -> Result<()> {
        let copy = self.prepare(&format!("COPY {} ({}) FROM STDIN BINARY", into.0, into.1))?;
        let (types, client) = (self.types(into)?, self.client.clone());
        self.finish_writing()?;
        self.writing = Some(self.runtime.spawn(async move {
            if let Some((statement, arrays)) = first {
                client.execute_raw(&statement, arrays).await?;
            }
            let mut writer = pin!(BinaryCopyInWriter::new(client.copy_in(&copy).await?, &types));
            for row in rows {
                writer.as_mut().write_raw(row).await?;
            }
            Ok(writer.finish().await.map(drop)?)
        }));
        Ok(())
    }
}

/// Each column of the rows, as one array.
fn arrays(width: usize, rows: impl IntoIterator<Item = Vec<Value>>) -> Vec<Vec<Value>> {
    let mut arrays = vec![Vec::new(); width];
    for row in rows {
        arrays.iter_mut().zip(row).for_each(|(array, value)| array.push(value));
    }
    arrays
}

impl Database for Postgres {
    fn script(&mut self, sql: &str) -> Result<()> {
        self.finish_writing()?;
        Ok(self.runtime.block_on(self.client.batch_execute(sql))?)
    }

    fn each(&mut self, sql: &str, parameters: Vec<Vec<Value>>) -> Result<Vec<Row>> {
        if parameters.is_empty() {
            return Ok(Vec::new());
        }
        self.finish_writing()?;
        let (statement, client) = (self.prepare(sql)?, &self.client);
        let read = |row: tokio_postgres::Row| {
            let values = (0..row.len()).map(|at| row.try_get(at));
            values.collect::<std::result::Result<Vec<_>, _>>().map(|values| Row(values.into_iter()))
        };
        let run = async |parameters: Vec<Value>| {
            let rows = client.query_raw(&statement, parameters).await?;
            rows.map(|row| row.and_then(read)).try_collect::<Vec<Row>>().await
        };
        Ok(self
            .runtime
            .block_on(stream::iter(parameters).map(run).buffered(PIPELINE).try_concat())?)
    }

    fn insert(&mut self, into: Columns, on_conflict: &str, rows: Vec<Vec<Value>>) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        if on_conflict.is_empty() {
            return self.start_copy(None, into, rows);
        }
        // COPY cannot update, so each column goes as one array.
        let (Columns(table, columns), types) = (into, self.types(into)?);
        let places: Vec<_> = (1..).zip(&types).map(|(at, of)| format!("${at}::{of}[]")).collect();
        let statement = self.prepare(&format!(
            "INSERT INTO {table} ({columns}) SELECT * FROM unnest({}) {on_conflict}",
            places.join(", ")
        ))?;
        self.finish_writing()?;
        let inserting = self.client.execute_raw(&statement, arrays(types.len(), rows));
        Ok(self.runtime.block_on(inserting).map(drop)?)
    }

    /// Deleting runs of tasks and copying them in takes the server half the time of updating them.
    fn replace_tasks(&mut self, into: Columns, rows: Vec<Vec<Value>>) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let delete = self.prepare(
            "DELETE FROM tasks USING unnest($1::text[], $2::int8[], $3::int8[]) AS run (job, low, high)
             WHERE tasks.job = run.job AND task BETWEEN low AND high",
        )?;
        let follows = |a: &Vec<Value>, b: &Vec<Value>| match (&a[1], &b[1]) {
            (Value::Integer(task), Value::Integer(next)) => a[0] == b[0] && task + 1 == *next,
            _ => false,
        };
        let ends = |run: &[Vec<Value>]| {
            vec![run[0][0].clone(), run[0][1].clone(), run[run.len() - 1][1].clone()]
        };
        self.start_copy(Some((delete, arrays(3, rows.chunk_by(follows).map(ends)))), into, rows)
    }

    fn begin(&mut self, writes: bool) -> Result<()> {
        self.script(if writes {
            "BEGIN"
        } else {
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
        })
    }

    fn try_to_lead(&mut self) -> Result<bool> {
        let sql = format!(
            "SELECT pg_try_advisory_lock({LEADERS_LOCK}, oid::int)::int
             FROM pg_namespace WHERE nspname = current_schema()"
        );
        Ok((self as &mut Db).one(&sql, Vec::new())?.number::<i64>()? == 1)
    }

    fn format(&mut self) -> Result<i64> {
        let db: &mut Db = self;
        let is_made = "SELECT count(*) FROM pg_attribute WHERE attname IN ('bookmark', 'format')
            AND attrelid = to_regclass(quote_ident(current_schema()) || '.store')";
        match db.one(is_made, Vec::new())?.number()? {
            2 => db.one("SELECT format FROM store", Vec::new())?.number(),
            _ => Ok(0),
        }
    }

    fn migrate(&mut self, _format: i64, schema: &str) -> Result<()> {
        let db: &mut Db = self;
        let encoding = db.one("SELECT current_setting('server_encoding')", Vec::new())?.text()?;
        // SQL_ASCII keeps whatever bytes it is given.
        if !["UTF8", "SQL_ASCII"].contains(&encoding.as_str()) {
            return refuse(format!(
                "its encoding is {encoding}, which cannot hold every output; make it with `createdb -E UTF8 -T template0`"
            ));
        }
        // With this collation, IDs and times sort as they do in SQLite.
        let schema = schema.replace(" TEXT", " TEXT COLLATE \"C\"");
        self.script(&schema.replace(" INTEGER", " BIGINT").replace(" WITHOUT ROWID", ""))
    }
}

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        let causes = || successors(Some(&error as &dyn Error), |cause| (*cause).source());
        let Some(refusal) = error.as_db_error() else {
            let why = causes().map(ToString::to_string).collect::<Vec<_>>().join(": ");
            // rustls reports a certificate that it does not accept as invalid data.
            let mut io_errors = causes().filter_map(|cause| cause.downcast_ref::<io::Error>());
            let is_away =
                error.is_closed() || io_errors.any(|e| e.kind() != io::ErrorKind::InvalidData);
            return if is_away { Self::Away(why) } else { Self::Refused(why) };
        };
        let (code, why) = (refusal.code(), refusal.message());
        // The classes of connections, rollbacks, resources, shutdowns and system errors.
        let passes =
            ["08", "40", "53", "57", "58"].iter().any(|class| code.code().starts_with(class));
        if passes
            || [SqlState::READ_ONLY_SQL_TRANSACTION, SqlState::LOCK_NOT_AVAILABLE].contains(code)
        {
            Self::Away(why.into())
        } else if *code == SqlState::DUPLICATE_TABLE {
            Self::Refused(format!(
                "it is not a hostq store ({why}), and was left as it is; name an empty database or schema"
            ))
        } else {
            Self::Refused(why.into())
        }
    }
}

type Converted<T> = std::result::Result<T, Box<dyn Error + Sync + Send>>;

impl ToSql for Value {
    fn to_sql(&self, of: &Type, to: &mut BytesMut) -> Converted<IsNull> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Integer(number) => number.to_sql_checked(of, to),
            // PostgreSQL's text cannot hold NUL. What must be exact is also kept as JSON.
            Self::Text(text) if text.contains('\0') => {
                text.replace('\0', "\u{fffd}").to_sql_checked(of, to)
            }
            Self::Text(text) => text.to_sql_checked(of, to),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl FromSql<'_> for Value {
    fn from_sql(of: &Type, raw: &[u8]) -> Converted<Self> {
        match *of {
            Type::INT8 => i64::from_sql(of, raw).map(Self::from),
            Type::INT4 => i32::from_sql(of, raw).map(Self::from),
            _ => String::from_sql(of, raw).map(Self::from),
        }
    }

    fn from_sql_null(_: &Type) -> Converted<Self> {
        Ok(Self::Null)
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}
