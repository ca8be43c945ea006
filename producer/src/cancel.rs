//! Cancelling tasks.

use std::{collections::HashMap, time::Duration};

use hostq_shared::{
    HostName, JobId, State,
    fold::{Context, JobFold},
    link::{BrokerErrorKind, Outgoing},
    topology::{CANCELS_KEY, Exchange, Route, Topic},
    wire::{self, Cancel, CancelRequested},
};

use crate::{Client, Error, TaskStatus, orders::decision};

/// A task that is due later than this has not started by any worker's clock.
const CLOCK_MARGIN: Duration = Duration::from_secs(30);

/// Some or all of a job's tasks.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Selection {
    host: Option<HostName>,
    task: Option<u32>,
}

impl Selection {
    /// Every task.
    pub fn all() -> Self {
        Self::default()
    }

    /// Only those on this host.
    pub fn host(mut self, host: HostName) -> Self {
        self.host = Some(host);
        self
    }

    /// Only the one with this number.
    pub fn task(mut self, task: u32) -> Self {
        self.task = Some(task);
        self
    }

    /// Whether it takes in `task`.
    pub fn contains(&self, task: &TaskStatus) -> bool {
        self.task.is_none_or(|number| number == task.task)
            && (self.host.is_none() || self.host == task.host)
    }

    /// The error for a job that has no such task.
    #[doc(hidden)]
    pub fn matches_nothing(&self, job: JobId) -> Error {
        let number = self.task.map(|task| format!(" {task}")).unwrap_or_default();
        let place = self.host.as_ref().map(|host| format!(" on {host}")).unwrap_or_default();
        Error::NoMatch(format!("job {job} has no task{number}{place}"))
    }
}

impl Client {
    /// Asks for tasks to be ended, or kept from starting, and says how many were unfinished.
    ///
    /// The request waits for an offline host, and wins over a task that waits there too. Each task
    /// becomes `cancelled` when its worker has obeyed, unless it ends by itself first.
    pub async fn cancel(&self, job: JobId, selection: Selection) -> Result<usize, Error> {
        let key = self.key()?;
        let fold = self.read_whole(job).await?;
        let mut selected = fold
            .task_numbers()
            .map(|task| fold.status(task))
            .filter(|t| selection.contains(t))
            .peekable();
        selected.peek().ok_or_else(|| selection.matches_nothing(job))?;

        let open: Vec<u32> =
            selected.filter(|task| !task.state.is_final()).map(|task| task.task).collect();
        if open.is_empty() {
            return Ok(0);
        }
        // The workers first: a rollout takes the note in the history to mean that they will hear.
        let requests = self.cancel_requests(&fold, open.iter().copied());
        if fold.record().is_some_and(|record| record.pool.is_some()) {
            self.link().publish_declaring(&requests).await?;
        } else {
            match self.link().publish(requests).await {
                // Its tasks went with the queue, and a resume sends the cancel ahead of them.
                Err(error) if error.kind() == BrokerErrorKind::Missing => tracing::warn!("{error}"),
                sent => sent?,
            }
        }
        let requested = CancelRequested { tasks: open.iter().copied().collect(), at: wire::now() };
        let mut notes = vec![Outgoing::new(Exchange::Results, Topic::Submitter(job), requested)];
        // No worker will see these for minutes, and any that obeys their key obeys this cancel.
        let is_ours = fold.signer() == Some(key.public());
        let parked: Vec<u32> =
            open.iter().copied().filter(|task| is_ours && is_parked(&fold, *task)).collect();
        if !parked.is_empty() {
            notes.push(decision(job, parked, State::Cancelled, "cancelled while it waited".into()));
        }
        self.link().publish(notes).await?;
        Ok(open.len())
    }

    /// One for each queue that has any of `tasks`.
    pub(crate) fn cancel_requests(
        &self,
        fold: &JobFold,
        tasks: impl Iterator<Item = u32>,
    ) -> Vec<Outgoing> {
        let mut by_route = HashMap::<Route, Vec<u32>>::new();
        for task in tasks {
            let recorded = fold.record().and_then(|record| record.route(task));
            if let Some(route) = recorded.or_else(|| fold.status(task).host.map(Route::Host)) {
                by_route.entry(route).or_default().push(task);
            }
        }
        let request = |(target, tasks): (Route, Vec<u32>)| {
            let routing_key =
                if let Route::Pool(_) = target { CANCELS_KEY.into() } else { target.to_string() };
            let (namespace, job) = (self.link().namespace().clone(), fold.id());
            let cancel = Cancel { namespace, target, job, tasks: tasks.into_iter().collect() };
            Outgoing::new(Exchange::Tasks, routing_key, cancel).signed(self.0.key.as_ref())
        };
        by_route.into_iter().map(request).collect()
    }
}

/// Whether it is a pool task that waits on the broker, for a delay or a retry.
fn is_parked(fold: &JobFold, task: u32) -> bool {
    let Some(record) = fold.record().filter(|record| record.pool.is_some()) else { return false };
    let facts = fold.facts(task);
    let due = match facts.verdict(Context::of(record, None, task)).report {
        Some(report) => report.event.retry_at,
        None => record.start_window(facts.released_at().unwrap_or(record.at)).0,
    };
    due.is_some_and(|due| due > wire::later(wire::now(), CLOCK_MARGIN))
}
