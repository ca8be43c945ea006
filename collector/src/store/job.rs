//! A row of `jobs`.

use hostq_shared::{
    JobId, PublicKey, State,
    fold::Context,
    wire::{Json, Record, RecordedHost},
};
use jiff::Timestamp;
use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};

use super::{all, execute, time_text};
use crate::error::Fault;

/// What folding needs of a record, besides each task's own row. A million items stay on disk.
#[derive(Serialize, Deserialize)]
pub(super) struct Plan {
    pub(super) size: u32,
    signer: Option<PublicKey>,
    in_rollout: bool,
    /// Whether the rows' hosts are the record's, and not just whoever reported.
    pub(super) names_hosts: bool,
    /// The same of their items.
    pub(super) names_items: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Fold {
    pub(super) plan: Option<Plan>,
    pub(super) is_submitted: bool,
    /// The job's size by its hosts' account.
    pub(super) reported_size: Option<u32>,
}

pub(super) struct Job {
    pub(super) id: JobId,
    /// The ID as the tables have it.
    pub(super) key: String,
    pub(super) name: Option<String>,
    pub(super) tags: Json,
    pub(super) fold: Fold,
    pub(super) tasks: i64,
    unfinished: i64,
    /// When its latest news was sent, if there was any since the row was read.
    pub(super) news_at: Option<Timestamp>,
}

impl Job {
    /// The job's row, or a blank one.
    pub(super) fn load(db: &Connection, id: JobId) -> Result<Self, Fault> {
        let key = id.to_string();
        let select = "SELECT name, tags, fold, tasks, unfinished FROM jobs WHERE job = ?";
        let row = all(db, select, [&key], |row| row.try_into())?.pop();
        let (name, tags, fold, tasks, unfinished): (_, String, Option<String>, _, _) =
            row.unwrap_or((None, "{}".into(), None, 0, 0));
        let fold = fold.as_deref().map(serde_json::from_str).transpose()?.unwrap_or_default();
        let tags = serde_json::from_str(&tags)?;
        Ok(Self { id, key, name, tags, fold, tasks, unfinished, news_at: None })
    }

    pub(super) fn context<'a>(&'a self, host: Option<&'a RecordedHost>) -> Context<'a> {
        self.fold.plan.as_ref().map_or_else(Context::default, |plan| Context {
            host,
            signer: plan.signer.as_ref(),
            in_rollout: plan.in_rollout,
        })
    }

    /// Counts `change` more tasks in `state`.
    pub(super) fn count(&mut self, state: State, change: i64) {
        self.tasks += change;
        self.unfinished += if state.is_final() { 0 } else { change };
    }

    pub(super) fn describe(
        &mut self,
        db: &Connection,
        record: &Record,
        signer: Option<PublicKey>,
    ) -> Result<(), Fault> {
        (self.name, self.tags) = (record.name.clone(), Json::of(&record.tags));
        self.fold.plan = Some(Plan {
            size: record.size(),
            signer,
            in_rollout: record.rollout.is_some(),
            names_hosts: record.pool.is_none(),
            names_items: record.work.is_some() && record.items.is_some(),
        });
        let start_by = record.rollout.is_none().then(|| record.start_window(record.at).1);
        let insert = "INSERT OR REPLACE INTO jobs (job, name, tags, summary, work, target, pool,
            submitted_at, submitted_by, signer, start_by, retry_of)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
        let row = params![
            self.key,
            self.name,
            self.tags.as_str(),
            record.summary(),
            record.work.as_ref().map(Json::as_str),
            record.target,
            record.pool.as_ref().map(|pool| pool.as_str()),
            time_text(record.at),
            record.by,
            signer.map(|signer| signer.fingerprint()),
            start_by.map(time_text),
            record.retry_of.map(|job| job.to_string()),
        ];
        execute(db, insert, row).map(drop)
    }

    /// Writes the row, if there was news.
    pub(super) fn save(&self, db: &Connection) -> Result<(), Fault> {
        let Some(news_at) = self.news_at else { return Ok(()) };
        let expected = self.fold.reported_size.filter(|_| self.fold.plan.is_none()).unwrap_or(0);
        let finished = self.unfinished == 0 && self.tasks >= i64::from(expected.max(1));
        let upsert = "INSERT INTO jobs (job, tasks, unfinished, finished, updated_at, fold)
            VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT DO UPDATE SET tasks = ?2, unfinished = ?3,
            finished = ?4, updated_at = max(?5, ifnull(updated_at, '')), fold = ?6";
        let fold = serde_json::to_string(&self.fold)?;
        let row = (&self.key, self.tasks, self.unfinished, finished, time_text(news_at), fold);
        execute(db, upsert, row).map(drop)
    }
}
