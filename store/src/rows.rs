//! The rows that a batch reads and writes, and what a database must do with them.

use hostq_shared::{
    Entry, HostName, JobId, State,
    fold::{Fact, JobHeader, Report, TaskContext, TaskFacts, TaskStatus},
    wire::{Json, Place, Record, Span},
};
use jiff::Timestamp;

use crate::error::Result;

/// One transaction of a database. Each method reads or writes rows, and decides nothing.
/// `job` is a job's ID as text.
pub(crate) trait Tables {
    fn job(&mut self, id: JobId) -> Result<Option<JobRow>>;
    fn unfinished_jobs_on(&mut self, host: &HostName) -> Result<Vec<JobId>>;
    fn put_job(&mut self, job: &JobRow, updated_at: Timestamp) -> Result<()>;
    /// Writes the columns of `jobs` that come from the record, and the record's spans.
    fn put_record(&mut self, job: &JobRow, record: &Record) -> Result<()>;
    fn spans(&mut self, job: &str, host: &HostName) -> Result<Vec<Span>>;

    fn task(&mut self, job: &str, task: u32) -> Result<Option<TaskRow>>;
    /// Returns the new row's ID.
    fn insert_task(&mut self, job: &str, task: u32, place: Place<'_>, state: State) -> Result<i64>;
    fn update_task(&mut self, id: i64, status: &TaskStatus, facts: &PackedFacts) -> Result<()>;
    /// Returns the deleted tasks' states.
    fn delete_tasks_from(&mut self, job: &str, first: u32) -> Result<Vec<State>>;
    fn add_to_tally(&mut self, state: State, change: i64) -> Result<()>;
    fn queue_line(&mut self, line: &str) -> Result<()>;

    /// Keeps a message for look-ups, and returns its ID.
    fn insert_message(&mut self, job: &str, entry: &Entry) -> Result<i64>;
    fn message_body(&mut self, id: i64) -> Result<String>;
    fn delete_message(&mut self, id: i64) -> Result<()>;
    /// The index and message ID of each waiting part of `whole`, in index order.
    fn parts(&mut self, job: &str, whole: &str) -> Result<Vec<(u32, i64)>>;
    fn insert_part(&mut self, job: &str, whole: &str, index: u32, message: i64) -> Result<()>;
    fn delete_parts(&mut self, job: &str, whole: &str) -> Result<()>;
    /// Returns false if `subject` already had this value.
    fn remember(&mut self, job: &str, subject: &str, value: &str) -> Result<bool>;
    /// Returns false if this signer and body were already deferred.
    fn defer(&mut self, job: &str, signer: &str, body: &str) -> Result<bool>;
    fn take_deferred(&mut self, job: &str) -> Result<Vec<(String, String)>>;
}

pub(crate) struct JobRow {
    /// The job's ID as text.
    pub(crate) key: String,
    pub(crate) name: Option<String>,
    pub(crate) tags: Json,
    pub(crate) header: JobHeader,
    pub(crate) tasks: i64,
    pub(crate) unfinished: i64,
    /// When the batch's latest new message about the job was sent. With none, the row is unchanged.
    pub(crate) updated_at: Option<Timestamp>,
}

impl JobRow {
    pub(crate) fn new(id: JobId) -> Self {
        let (tags, header) = (Json::of(&serde_json::Map::new()), JobHeader::default());
        Self {
            key: id.to_string(),
            name: None,
            tags,
            header,
            tasks: 0,
            unfinished: 0,
            updated_at: None,
        }
    }
}

pub(crate) struct TaskRow {
    pub(crate) id: i64,
    pub(crate) state: State,
    pub(crate) host: Option<HostName>,
    pub(crate) item: Option<String>,
    pub(crate) facts: TaskFacts,
}

/// A task's facts, without the output that the row's public columns already hold.
pub(crate) struct PackedFacts {
    /// The column `fold`: the report that the row shows, less its output, and the other facts.
    pub(crate) fold: String,
    /// The column `result`: the host's own text, in which no number has been rounded.
    pub(crate) result: Option<Json>,
}

impl PackedFacts {
    pub(crate) fn new(mut facts: TaskFacts, context: TaskContext<'_>) -> Result<Self> {
        let mut shown = facts.take_shown(context);
        let result = shown.as_mut().and_then(|report| report.event.result.take());
        shown.iter_mut().for_each(|report| report.event.drop_output());
        Ok(Self { fold: serde_json::to_string(&(shown, facts))?, result })
    }

    /// `output` is the columns `stdout`, `stderr` and `check_output`.
    pub(crate) fn unpack(self, output: (String, String, Option<String>)) -> Result<TaskFacts> {
        let (shown, mut facts): (Option<Box<Report>>, TaskFacts) =
            serde_json::from_str(&self.fold)?;
        if let Some(mut report) = shown {
            let event = &mut report.event;
            ((event.stdout, event.stderr, event.check_output), event.result) =
                (output, self.result);
            facts.add(Fact::Reported(report));
        }
        Ok(facts)
    }
}
