//! Orders and tasks. Each change of state is guarded by the state that it starts from.

use std::collections::BTreeMap;

use hostq_shared::{
    JobId, PublicKey,
    files::CONTENTS_SECRET,
    topology::Route,
    wire::{Event, Json, Order},
};
use rusqlite::{Row, params};

use super::{Journal, Result, json, parsed, required, text};
use crate::{steps::Progress, task::OrderSpec};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    Ready = 0,
    Locked = 1,
    Delayed = 2,
    Running = 3,
    Ended = 4,
}

pub(crate) struct NewTask<'a> {
    pub(crate) job: &'a str,
    pub(crate) number: u32,
    pub(crate) order: i64,
    pub(crate) item: Option<&'a str>,
    pub(crate) args: Option<&'a Json>,
    pub(crate) traceparent: Option<&'a str>,
    pub(crate) attempt: u32,
    pub(crate) stage: Stage,
    pub(crate) due: i64,
    pub(crate) priority: i32,
    pub(crate) lock: Option<&'a str>,
    pub(crate) cancelled: bool,
    pub(crate) even_if_drained: bool,
}

/// A task that has not ended.
pub(crate) struct TaskRow {
    pub(crate) row: i64,
    pub(crate) order: i64,
    pub(crate) number: u32,
    pub(crate) item: Option<std::sync::Arc<str>>,
    pub(crate) args: Option<Json>,
    pub(crate) traceparent: Option<std::sync::Arc<str>>,
    pub(crate) attempt: u32,
    pub(crate) stage: Stage,
    pub(crate) cancelled: bool,
    pub(crate) owned: bool,
}

/// What the journal knows of a task that it is asked about.
pub(crate) struct KnownTask {
    pub(crate) row: i64,
    pub(crate) stage: Stage,
    pub(crate) attempt: u32,
    pub(crate) owned: bool,
    pub(crate) signer: Option<PublicKey>,
    pub(crate) outcome: Option<Event>,
}

macro_rules! waiting {
    ($rest:literal) => {
        concat!("SELECT id, order_id, task, item, attempt, state, cancelled, owned, progress, args, traceparent FROM tasks ", $rest)
    };
}

fn stage(row: &Row, column: usize) -> Result<Stage> {
    let stages = [Stage::Ready, Stage::Locked, Stage::Delayed, Stage::Running, Stage::Ended];
    required(Ok(stages.get(row.get::<_, u8>(column)? as usize).copied()))
}

fn waiting(row: &Row) -> Result<TaskRow> {
    Ok(TaskRow {
        row: row.get(0)?,
        order: row.get(1)?,
        number: row.get(2)?,
        item: text(row, 3)?.map(Into::into),
        args: json(row, 9)?,
        traceparent: text(row, 10)?.map(Into::into),
        attempt: row.get(4)?,
        stage: stage(row, 5)?,
        cancelled: row.get(6)?,
        owned: row.get(7)?,
    })
}

impl Journal {
    /// Its tasks count as unfinished until [`Journal::count_finished`] says otherwise.
    pub(crate) fn add_order(
        &self,
        order: &Order,
        signer: Option<PublicKey>,
        deadline: i64,
    ) -> Result<i64> {
        let numbers = || order.tasks.iter().map(|assignment| assignment.task);
        let secrets = (!order.secrets.is_empty()).then(|| Json::of(&order.secrets));
        self.execute(
            "INSERT INTO orders (job, job_size, signer, work, secrets, traceparent, deadline, in_pool,
                first_task, last_task, unfinished, pool) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![
                order.job.to_string(),
                order.job_size,
                signer.map(|signer| signer.to_string()),
                order.work.as_str(),
                secrets.as_ref().map(Json::as_str),
                order.traceparent,
                deadline,
                matches!(order.target, Route::Pool(_)),
                numbers().min().unwrap_or(0),
                numbers().max().unwrap_or(0),
                order.tasks.len() as i64,
                if let Route::Pool(pool) = &order.target { Some(pool.as_str()) } else { None },
            ],
        )?;
        Ok(self.db.last_insert_rowid())
    }

    pub(crate) fn spec(&self, order: i64) -> Result<OrderSpec> {
        let sql = "SELECT job, job_size, signer, work, secrets, traceparent, deadline, in_pool, pool FROM orders WHERE id = ?";
        required(self.first(sql, [order], |row| {
            let mut secrets: BTreeMap<String, String> = json(row, 4)?.unwrap_or_default();
            Ok(OrderSpec {
                row: order,
                job: required(parsed(row, 0))?,
                job_size: row.get(1)?,
                signer: parsed(row, 2)?,
                work: required(json(row, 3))?,
                contents: secrets.remove(CONTENTS_SECRET),
                secrets,
                traceparent: row.get(5)?,
                deadline: row.get(6)?,
                in_pool: row.get(7)?,
                pool: parsed(row, 8)?,
            })
        }))
    }

    /// With its last task an order loses its work and secrets. Says whether this was that.
    pub(crate) fn count_finished(&self, order: i64, tasks: u32) -> Result<bool> {
        let last = "UPDATE orders SET unfinished = 0, work = NULL, secrets = NULL WHERE id = ?1 AND unfinished <= ?2";
        if self.execute(last, params![order, tasks])? > 0 {
            return Ok(true);
        }
        self.execute(
            "UPDATE orders SET unfinished = unfinished - ?2 WHERE id = ?1",
            params![order, tasks],
        )
        .map(|_| false)
    }

    /// The new row, unless the task is known already.
    pub(crate) fn add_task(&self, task: &NewTask) -> Result<Option<i64>> {
        let NewTask {
            job,
            number,
            order,
            item,
            args,
            traceparent,
            attempt,
            stage,
            due,
            priority,
            lock,
            cancelled,
            even_if_drained,
        } = *task;
        let added = self.execute(
            "INSERT OR IGNORE INTO tasks (job, task, order_id, item, attempt, state, due, priority, lock, cancelled,
                even_if_drained, args, traceparent) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![job, number, order, item, attempt, stage as u8, due, priority, lock, cancelled, even_if_drained,
                args.map(Json::as_str), traceparent],
        )?;
        Ok((added > 0).then(|| self.db.last_insert_rowid()))
    }

    /// False if no task of the order has a row, which saves asking about each.
    pub(crate) fn knows_any(&self, job: &str, order: &Order) -> Result<bool> {
        let numbers = || order.tasks.iter().map(|assignment| assignment.task);
        let sql = "SELECT 1 FROM tasks WHERE job = ? AND task BETWEEN ? AND ?";
        Ok(self.first(sql, params![job, numbers().min(), numbers().max()], |_| Ok(()))?.is_some())
    }

    pub(crate) fn known(&self, job: JobId, task: u32) -> Result<Option<KnownTask>> {
        let sql = "SELECT tasks.id, state, attempt, owned > 0, signer, outcome FROM tasks
                   JOIN orders ON orders.id = order_id WHERE tasks.job = ? AND task = ?";
        self.first(sql, params![job.to_string(), task], |row| {
            let (signer, outcome) = (parsed(row, 4)?, json(row, 5)?);
            Ok(KnownTask {
                row: row.get(0)?,
                stage: stage(row, 1)?,
                attempt: row.get(2)?,
                owned: row.get(3)?,
                signer,
                outcome,
            })
        })
    }

    pub(crate) fn unfinished(&self, row: i64) -> Result<Option<TaskRow>> {
        self.first(waiting!("WHERE id = ? AND state < 4"), [row], waiting)
    }

    /// Every task that an earlier worker left running.
    pub(crate) fn running(&self) -> Result<Vec<(TaskRow, Progress)>> {
        self.all(waiting!("WHERE state = 3"), [], |row| {
            Ok((waiting(row)?, required(json(row, 8))?))
        })
    }

    /// Shows `visit` the job, job size and number of each host task that has yet to start.
    pub(crate) fn unstarted(&self, mut visit: impl FnMut(JobId, Option<u32>, u32)) -> Result<()> {
        let sql = "SELECT tasks.job, job_size, task FROM tasks JOIN orders ON orders.id = order_id
                   WHERE state < 3 AND attempt = 1 AND NOT in_pool";
        self.all(sql, [], |row| {
            visit(required(parsed(row, 0))?, row.get(1)?, row.get(2)?);
            Ok(())
        })
        .map(drop)
    }

    /// The next tasks to start, in order.
    pub(crate) fn ready(&self, most: usize, is_drained: bool) -> Result<Vec<TaskRow>> {
        let sql = if is_drained {
            waiting!(
                "INDEXED BY tasks_even_if_drained WHERE even_if_drained AND state = 0
                 ORDER BY priority DESC, id LIMIT ?"
            )
        } else {
            waiting!("INDEXED BY tasks_ready WHERE state = 0 ORDER BY priority DESC, id LIMIT ?")
        };
        self.all(sql, [most as i64], waiting)
    }

    /// Tasks that were cancelled, or whose delay or deadline is over.
    pub(crate) fn due(&self, now: i64, most: usize) -> Result<Vec<TaskRow>> {
        let sql = waiting!("INDEXED BY tasks_due WHERE state < 3 AND due <= ? LIMIT ?");
        self.all(sql, [now, most as i64], waiting)
    }

    pub(crate) fn next_due(&self) -> Result<Option<i64>> {
        self.first(
            "SELECT due FROM tasks INDEXED BY tasks_due WHERE state < 3 ORDER BY due LIMIT 1",
            [],
            |row| row.get(0),
        )
    }

    pub(crate) fn make_ready(&self, row: i64, due: i64) -> Result<()> {
        let sql = "UPDATE tasks SET state = 0, progress = NULL, due = iif(cancelled, 0, ?2) WHERE id = ?1 AND state < 4";
        self.execute(sql, [row, due]).map(drop)
    }

    pub(crate) fn delay_until(&self, row: i64, due: i64) -> Result<()> {
        self.execute("UPDATE tasks SET due = ?2 WHERE id = ?1 AND state = 2", [row, due]).map(drop)
    }

    pub(crate) fn wait_for_lock(&self, row: i64) -> Result<()> {
        self.execute("UPDATE tasks SET state = 1 WHERE id = ? AND state = 0", [row]).map(drop)
    }

    /// Makes the first task behind `lock` ready. It goes back if the lock is not free after all.
    pub(crate) fn wake_first_waiting_for(&self, lock: &str) -> Result<()> {
        let sql =
            "UPDATE tasks SET state = 0 WHERE id = (SELECT id FROM tasks INDEXED BY tasks_locked
                   WHERE state = 1 AND lock = ? ORDER BY priority DESC, id LIMIT 1)";
        self.execute(sql, [lock])?;
        // On a drained host that task may not start, and would then never wake one that may.
        let sql =
            "UPDATE tasks SET state = 0 WHERE id = (SELECT id FROM tasks INDEXED BY tasks_even_if_drained
                   WHERE even_if_drained AND state = 1 AND lock = ? ORDER BY priority DESC, id LIMIT 1)";
        self.execute(sql, [lock]).map(drop)
    }

    pub(crate) fn note_progress(&self, row: i64, progress: &Progress) -> Result<()> {
        let sql = "UPDATE tasks SET state = 3, progress = ?2 WHERE id = ?1 AND state IN (0, 3)";
        // Only a later worker reads it.
        let progress = (!self.is_temporary()).then(|| Json::of(progress));
        self.execute(sql, params![row, progress.as_ref().map(Json::as_str)]).map(drop)
    }

    pub(crate) fn delay_for_retry(&self, row: i64, outcome: &str, until: i64) -> Result<()> {
        let sql = "UPDATE tasks SET state = 2, attempt = attempt + 1, progress = NULL, outcome = ?2, due = ?3
                   WHERE id = ?1 AND state < 4";
        self.execute(sql, params![row, outcome, until]).map(drop)
    }

    pub(crate) fn end(&self, row: i64, outcome: &str) -> Result<()> {
        let sql = "UPDATE tasks SET state = 4, item = NULL, args = NULL, traceparent = NULL, progress = NULL,
                   outcome = ?2 WHERE id = ?1 AND state < 4";
        self.execute(sql, params![row, outcome]).map(drop)
    }

    pub(crate) fn own(&self, row: i64) -> Result<()> {
        self.execute("UPDATE tasks SET owned = owned + 1 WHERE id = ?", [row]).map(drop)
    }

    /// Notes that a task which this worker owns was cut short, and gives how often it has been.
    pub(crate) fn count_interruption(&self, row: i64) -> Result<u32> {
        let sql = "UPDATE tasks SET owned = owned + 1 WHERE id = ? RETURNING owned - 1";
        required(self.first(sql, [row], |row| row.get(0)))
    }

    /// For pool tasks alone, which the broker can deliver again.
    pub(crate) fn remove(&self, row: i64) -> Result<()> {
        self.execute("DELETE FROM tasks WHERE id = ?", [row]).map(drop)
    }

    pub(crate) fn backlog(&self) -> Result<i64> {
        required(self.first(
            "SELECT count(*) FROM tasks INDEXED BY tasks_due WHERE state < 3",
            [],
            |row| row.get(0),
        ))
    }
}
