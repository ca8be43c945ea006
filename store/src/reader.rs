//! Reading a store beside its writer.

use hostq_shared::{
    JobId, Namespace, State,
    listing::{Backlogs, Filter},
    wire::{self, Found, Listed, Listing, Lookup, Query},
};
use serde::{Serialize, de::DeserializeOwned};
use uuid::Uuid;

use crate::{
    activity::{self, Activity},
    backlog,
    connection::{Access, Connection},
    database::Db,
    error::Result,
    feed::{Feed, FeedPage},
    job_detail::{self, BriefTask, JobDetail},
    listing::{self, Page, PageStart},
    location::Location,
    lookup,
    position::{Position, tally},
};

/// It never waits for the writer. It connects at its first use, and again after a failure.
pub struct Reader {
    pub(crate) connection: Connection,
    /// Begins the name of each page. It is random, so that only this reader answers for later pages.
    owner: String,
}

/// How far a store has got.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Version {
    /// The offset of the last message read from the history.
    pub offset: Option<u64>,
    /// The cursor of the last result.
    pub cursor: u64,
    /// The ID of the last message kept, which changes whenever a job does.
    pub message: u64,
}

impl Reader {
    /// A reader of the store at `location`, which must be of `namespace`.
    pub fn new(location: Location, namespace: Namespace) -> Self {
        Self::on(Connection::new(location, namespace, Access::Read))
    }

    pub(crate) fn on(connection: Connection) -> Self {
        Self { connection, owner: format!("{}:", Uuid::new_v4().simple()) }
    }

    /// The answer to a look-up, or `None` if it asks for another reader's page.
    pub fn look_up(&mut self, lookup: &Lookup) -> Result<Option<Found>> {
        let Some(from) = self.start_of(&lookup.page) else { return Ok(None) };
        let (found, next) = self.snapshot(|db| lookup::read(db, lookup, from.unwrap_or(0)))?;
        Ok(Some(Found { next: self.name_of(next)?, ..found }))
    }

    /// The answer to a query, or `None` if it asks for another reader's page.
    pub fn list(&mut self, query: &Query) -> Result<Option<Listing>> {
        if query.of == Listed::Pools {
            let (offset, pools) = (self.offset()?, self.backlogs()?);
            return Ok(Some(Listing {
                page: None,
                jobs: Vec::new(),
                pools,
                next: None,
                offset,
                keeps_since: None,
            }));
        }
        let Some(start) = self.start_of::<PageStart>(&query.page) else { return Ok(None) };
        let read = |db: &mut Db| Ok((Position::load(db)?, listing::read(db, query, start)?));
        let (position, (jobs, next)) = self.snapshot(read)?;
        let (offset, keeps_since) = (position.offset(), Some(position.keeps_since));
        let (page, next) = (query.page.clone(), self.name_of(next)?);
        Ok(Some(Listing { page, jobs, pools: Backlogs::new(), next, offset, keeps_since }))
    }

    /// Up to `limit` jobs or tasks that pass `filter`, from `start` on.
    pub fn page(
        &mut self,
        of: Listed,
        filter: &Filter,
        limit: usize,
        start: Option<PageStart>,
    ) -> Result<Page> {
        self.snapshot(|db| listing::page(db, of, filter, limit, start))
    }

    /// One job, if the store has it.
    pub fn job(&mut self, job: JobId) -> Result<Option<JobDetail>> {
        self.snapshot(|db| job_detail::read(db, job))
    }

    /// A job's first `limit` tasks, and as many more that are neither queued nor succeeded.
    pub fn brief_tasks(&mut self, job: JobId, limit: usize) -> Result<Vec<BriefTask>> {
        self.snapshot(|db| job_detail::brief_tasks(db, job, limit))
    }

    /// The size of a job's messages.
    pub fn message_bytes(&mut self, job: JobId) -> Result<u64> {
        self.snapshot(|db| job_detail::message_bytes(db, job))
    }

    /// The number of tasks in each state that a task has been in.
    pub fn tally(&mut self) -> Result<Vec<(State, i64)>> {
        self.snapshot(tally)
    }

    /// What ended in each of the last `steps` stretches of `minutes`, oldest first.
    pub fn activity(&mut self, steps: usize, minutes: usize) -> Result<Vec<Activity>> {
        self.snapshot(|db| activity::read(db, wire::now(), steps, minutes))
    }

    /// How far the store has got.
    pub fn version(&mut self) -> Result<Version> {
        self.snapshot(|db| {
            let (position, last) =
                (Position::load(db)?, "SELECT coalesce(max(id), 0) FROM messages");
            let message = db.one(last, Vec::new())?.number()?;
            Ok(Version { offset: position.offset(), cursor: position.last_cursor, message })
        })
    }

    /// How many tasks of each pool have not ended.
    pub fn backlogs(&mut self) -> Result<Backlogs> {
        self.snapshot(backlog::read)
    }

    /// The results after `place`, or `None` if there are none yet.
    pub fn feed(&mut self, place: Feed) -> Result<Option<FeedPage>> {
        self.snapshot(|db| place.read(db))
    }

    /// The offset of the last message stored.
    pub fn offset(&mut self) -> Result<Option<u64>> {
        self.snapshot(|db| Ok(Position::load(db)?.offset()))
    }

    /// Whether the store has missed any of the history.
    pub fn has_gaps(&mut self) -> Result<bool> {
        self.snapshot(|db| Ok(!db.query("SELECT 1 FROM gaps LIMIT 1", Vec::new())?.is_empty()))
    }

    /// Gives `Some(None)` for the first page, and `None` for a page that is not this reader's.
    fn start_of<T: DeserializeOwned>(&self, page: &Option<String>) -> Option<Option<T>> {
        let Some(page) = page else { return Some(None) };
        serde_json::from_str(page.strip_prefix(&self.owner)?).ok().map(Some)
    }

    fn name_of(&self, start: Option<impl Serialize>) -> Result<Option<String>> {
        let start = start.as_ref().map(serde_json::to_string).transpose()?;
        Ok(start.map(|start| format!("{}{start}", self.owner)))
    }

    fn snapshot<T>(&mut self, read: impl Fn(&mut Db) -> Result<T>) -> Result<T> {
        self.connection.transaction(false, read)
    }
}
