//! The rows of a batch that wait to be written together.

use std::{collections::BTreeMap, mem::take};

use hostq_shared::{Entry, State};

use crate::{
    activity::NewActivity,
    database::{Columns, Db, Value, values},
    error::Result,
    feed::NewResults,
    task_row::{BARE, WHOLE},
};

const MESSAGES: Columns =
    Columns("messages", "id, job, key, signer, signature, body, first_task, last_task");
const SPANS: Columns = Columns("spans", "job, host, first, last, journal");
/// Tasks are written, and dropped from memory, once they take about this much.
const CACHE_BYTES: usize = 24 << 20;
const MOST_TASK_ROWS: usize = 2048;

pub(super) struct Pending<'a> {
    pub(super) db: &'a mut Db,
    pub(super) results: NewResults,
    pub(super) activity: NewActivity,
    pub(super) unreadable: u64,
    /// How the number of tasks in each state has changed.
    pub(super) tally: BTreeMap<State, i64>,
    /// About how much memory the tasks of all open jobs take.
    pub(super) cached_bytes: usize,
    pub(super) new_bare_tasks: Vec<Vec<Value>>,
    pub(super) new_tasks: Vec<Vec<Value>>,
    pub(super) changed_tasks: Vec<Vec<Value>>,
    pub(super) spans: Vec<Vec<Value>>,
    messages: Vec<Vec<Value>>,
    last_message: i64,
}

impl<'a> Pending<'a> {
    pub(super) fn new(db: &'a mut Db, results: NewResults) -> Result<Self> {
        Ok(Self {
            last_message: db
                .one("SELECT coalesce(max(id), 0) FROM messages", Vec::new())?
                .number()?,
            db,
            results,
            activity: NewActivity::default(),
            unreadable: 0,
            tally: BTreeMap::new(),
            cached_bytes: 0,
            new_bare_tasks: Vec::new(),
            new_tasks: Vec::new(),
            changed_tasks: Vec::new(),
            spans: Vec::new(),
            messages: Vec::new(),
        })
    }

    pub(super) fn is_cache_full(&self) -> bool {
        self.cached_bytes > CACHE_BYTES
    }

    /// Keeps a message for look-ups, and returns its ID. `tasks` are the first and last that it is about.
    pub(super) fn keep(&mut self, job: &str, entry: &Entry, tasks: Option<(u32, u32)>) -> i64 {
        let (signer, signature) =
            entry.seal.as_ref().map(|seal| (&*seal.key, &*seal.signature)).unzip();
        let (body, (first, last)) =
            (String::from_utf8_lossy(&entry.body).into_owned(), tasks.unzip());
        self.last_message += 1;
        self.messages.push(values![
            self.last_message,
            job,
            &*entry.key,
            signer,
            signature,
            body,
            first,
            last
        ]);
        self.last_message
    }

    pub(super) fn flush_if_long(&mut self) -> Result<()> {
        let rows = self.new_bare_tasks.len() + self.new_tasks.len() + self.changed_tasks.len();
        if rows < MOST_TASK_ROWS { Ok(()) } else { self.with_tasks_flushed().map(drop) }
    }

    /// The database, for a query of `tasks`.
    pub(super) fn with_tasks_flushed(&mut self) -> Result<&mut Db> {
        self.db.insert(BARE, "", take(&mut self.new_bare_tasks))?;
        self.db.insert(WHOLE, "", take(&mut self.new_tasks))?;
        self.db.replace_tasks(WHOLE, take(&mut self.changed_tasks))?;
        Ok(self.db)
    }

    /// The database, with every waiting row in it.
    pub(super) fn flushed(&mut self) -> Result<&mut Db> {
        self.db.insert(MESSAGES, "", take(&mut self.messages))?;
        self.db.insert(SPANS, "", take(&mut self.spans))?;
        self.results.write(self.db)?;
        self.with_tasks_flushed()
    }

    pub(super) fn finish(mut self) -> Result<()> {
        let changes = take(&mut self.tally).into_iter().filter(|(_, change)| *change != 0);
        let rows = changes.map(|(state, change)| values![state.as_str(), change]).collect();
        let add = "ON CONFLICT (state) DO UPDATE SET tasks = tally.tasks + excluded.tasks";
        take(&mut self.activity).write(self.flushed()?)?;
        self.db.insert(Columns("tally", "state, tasks"), add, rows)
    }
}
