//! Webhooks' places in the feed, and their deliveries.

use hostq_shared::wire;
use jiff::Timestamp;

use super::ServerStore;
use crate::{
    database::{Columns, Db, Row, values},
    error::Result,
    position::Position,
};

const DELIVERIES: Columns = Columns(
    "deliveries",
    "webhook, cursor, subject, body, created_at, attempts, delivered, answer, next_at",
);
/// How many of a webhook's deliveries are kept once they have ended.
const KEPT: usize = 200;

/// How far a webhook has got.
#[derive(Debug, Clone, Copy)]
pub struct WebhookPlace {
    /// Every result up to this cursor has its delivery, or needs none.
    pub cursor: u64,
    /// When the webhook was first configured.
    pub since: Timestamp,
    /// How many of its deliveries wait.
    pub waiting: usize,
    /// How many of those have not been tried yet.
    pub untried: usize,
}

/// One event for one webhook.
#[derive(Debug, Clone)]
pub struct Delivery {
    /// The cursor of the result that caused it.
    pub cursor: u64,
    /// The ID of its job or task. It is empty in the row that stands for results that were pruned.
    pub subject: String,
    /// What is posted. It is empty once the delivery has ended.
    pub body: String,
    /// When it was made.
    pub created_at: Timestamp,
    /// How often it has been tried.
    pub attempts: u32,
    /// Whether the endpoint has taken it.
    pub delivered: bool,
    /// What came of the last attempt.
    pub answer: Option<String>,
    /// When it is tried next; never, if it is delivered or given up.
    pub next_at: Option<Timestamp>,
}

fn delivery(mut row: Row) -> Result<Delivery> {
    Ok(Delivery {
        cursor: row.number()?,
        subject: row.text()?,
        body: row.text()?,
        created_at: row.parsed()?,
        attempts: row.number()?,
        delivered: row.number::<i64>()? == 1,
        answer: row.text_or_null()?,
        next_at: row.parsed_or_null()?,
    })
}

fn save(db: &mut Db, webhook: &str, deliveries: &[Delivery]) -> Result<()> {
    let row = |it: &Delivery| {
        let Delivery { cursor, created_at, attempts, delivered, next_at, .. } = *it;
        let (subject, body, answer) = (&*it.subject, &*it.body, it.answer.as_deref());
        values![webhook, cursor, subject, body, created_at, attempts, delivered, answer, next_at]
    };
    db.upsert(DELIVERIES, 2, deliveries.iter().map(row).collect())
}

impl ServerStore {
    /// Has a new webhook begin at the end of the feed. One that is known keeps its place.
    pub fn add_webhook(&mut self, name: &str) -> Result<()> {
        let insert = "INSERT INTO webhooks VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
        self.write(|db| {
            let cursor = Position::load(db)?.last_cursor;
            db.execute(insert, values![name, cursor, wire::now()])
        })
    }

    /// The place of a webhook that has been added.
    pub fn webhook_place(&mut self, name: &str) -> Result<WebhookPlace> {
        let select = "SELECT cursor, since,
            (SELECT count(*) FROM deliveries WHERE webhook = $1 AND next_at IS NOT NULL),
            (SELECT count(*) FROM deliveries WHERE webhook = $1 AND next_at IS NOT NULL AND attempts = 0)
            FROM webhooks WHERE name = $1";
        let mut row = self.read(|db| db.one(select, values![name]))?;
        Ok(WebhookPlace {
            cursor: row.number()?,
            since: row.parsed()?,
            waiting: row.number()?,
            untried: row.number()?,
        })
    }

    /// Adds deliveries and moves the webhook on to `cursor`, in one transaction.
    pub fn add_deliveries(&mut self, webhook: &str, new: &[Delivery], cursor: u64) -> Result<()> {
        self.write(|db| {
            save(db, webhook, new)?;
            db.execute("UPDATE webhooks SET cursor = $2 WHERE name = $1", values![webhook, cursor])
        })
    }

    /// Saves deliveries that have been tried, and deletes the oldest that have ended.
    pub fn update_deliveries(&mut self, webhook: &str, tried: &[Delivery]) -> Result<()> {
        let delete = "DELETE FROM deliveries WHERE webhook = $1 AND next_at IS NULL AND cursor <
            (SELECT cursor FROM deliveries WHERE webhook = $1 ORDER BY cursor DESC LIMIT 1 OFFSET $2)";
        self.write(|db| {
            save(db, webhook, tried)?;
            db.execute(delete, values![webhook, KEPT])
        })
    }

    /// The deliveries that have been due the longest.
    pub fn due_deliveries(&mut self, webhook: &str, limit: usize) -> Result<Vec<Delivery>> {
        let select =
            "SELECT cursor, subject, body, created_at, attempts, delivered, answer, next_at
            FROM deliveries WHERE webhook = $1 AND next_at IS NOT NULL AND next_at <= $2
            ORDER BY next_at, cursor LIMIT $3";
        let rows = self.read(|db| db.query(select, values![webhook, wire::now(), limit]))?;
        rows.into_iter().map(delivery).collect()
    }

    /// The newest deliveries, without their bodies.
    pub fn recent_deliveries(&mut self, webhook: &str, limit: usize) -> Result<Vec<Delivery>> {
        let select = "SELECT cursor, subject, '', created_at, attempts, delivered, answer, next_at
            FROM deliveries WHERE webhook = $1 ORDER BY cursor DESC LIMIT $2";
        self.read(|db| db.query(select, values![webhook, limit]))?
            .into_iter()
            .map(delivery)
            .collect()
    }
}
