//! Pool tasks that were released, but whose orders may never have reached the broker.
//!
//! A pool would run a second copy too. So such a task is sent again only once the pool's queue has
//! stayed empty with no word of it.

use std::{collections::HashSet, time::Duration};

use hostq_link::BrokerError;
use hostq_shared::{State, fold::JobFold};
use tokio::time::Instant;

use crate::{Client, gone::Enqueued};

/// How long the queue must stay empty. A worker starts a task, or hands it back, much sooner.
const EMPTY_FOR: Duration = Duration::from_secs(3);

pub(super) struct Unconfirmed {
    tasks: HashSet<u32>,
    empty_since: Option<Instant>,
}

impl Unconfirmed {
    pub(super) fn of(fold: &JobFold, confirmed: &HashSet<u32>) -> Self {
        let is_for_pool = fold.record().is_some_and(|record| record.pool.is_some());
        let is_unconfirmed =
            |task: &u32| is_for_pool && !confirmed.contains(task) && is_unheard_of(fold, *task);
        Self { tasks: fold.task_numbers().filter(is_unconfirmed).collect(), empty_since: None }
    }

    /// The tasks to send again now.
    pub(super) async fn take_lacking(
        &mut self,
        client: &Client,
        fold: &JobFold,
    ) -> Result<HashSet<u32>, BrokerError> {
        self.tasks.retain(|task| is_unheard_of(fold, *task));
        // A task that is not due yet may be waiting in another queue.
        let due = self.tasks.iter().find(|task| Enqueued::of(fold, **task).is_some());
        let Some(pool) = due.and_then(|task| fold.record()?.route(*task)) else {
            return Ok(HashSet::new());
        };
        let state = client.link().inspect(&pool.queue(client.link().namespace())).await?;
        let is_empty = state.is_none_or(|state| state.messages == 0);
        self.empty_since = is_empty.then(|| self.empty_since.unwrap_or_else(Instant::now));
        let is_lacking = self.empty_since.is_some_and(|since| since.elapsed() > EMPTY_FOR);
        Ok(if is_lacking { std::mem::take(&mut self.tasks) } else { HashSet::new() })
    }
}

fn is_unheard_of(fold: &JobFold, task: u32) -> bool {
    fold.state(task) == State::Queued && fold.report(task).is_none()
}
