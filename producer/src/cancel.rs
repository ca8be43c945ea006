//! Cancelling tasks.

use std::collections::{BTreeSet, HashMap, HashSet};

use hostq_link::{BrokerErrorKind, CLOCK_TOLERANCE, Outgoing};
use hostq_shared::{
    HostName, JobId, Signing, State,
    fold::JobFold,
    target::{Announced, in_order, no_such_task},
    topology::{CANCELS_KEY, Exchange, Route, Topic},
    wire::{self, Cancel, CancelRequested, Work},
};

use crate::{
    Client, Error, TaskStatus,
    gone::{Enqueued, due_at},
    obedience::{Answers, Request},
    orders::decision,
};

/// Some or all of a job's tasks.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Selection {
    host: Option<HostName>,
    tasks: Option<BTreeSet<u32>>,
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
    pub fn task(self, task: u32) -> Self {
        self.tasks([task])
    }

    /// Only those with these numbers.
    pub fn tasks(mut self, tasks: impl IntoIterator<Item = u32>) -> Self {
        self.tasks = Some(tasks.into_iter().collect());
        self
    }

    /// Whether it takes in `task`.
    pub fn contains(&self, task: &TaskStatus) -> bool {
        self.tasks.as_ref().is_none_or(|numbers| numbers.contains(&task.task))
            && (self.host.is_none() || self.host == task.host)
    }

    /// The numbers of the job's tasks that it takes in. There is at least one.
    pub(crate) fn of(&self, fold: &JobFold) -> Result<Vec<u32>, Error> {
        let is_numbered = |task: &u32| self.tasks.as_ref().is_none_or(|tasks| tasks.contains(task));
        let is_on_host = |task: &u32| self.host.is_none() || self.host == fold.status(*task).host;
        let tasks: Vec<u32> = fold.task_numbers().filter(is_numbered).filter(is_on_host).collect();
        if tasks.is_empty() { Err(self.matches_nothing(fold.id())) } else { Ok(tasks) }
    }

    /// The error for a job that has no such task.
    pub(crate) fn matches_nothing(&self, job: JobId) -> Error {
        Error::NoMatch(no_such_task(
            job,
            self.tasks.iter().flatten().next().copied(),
            self.host.as_ref(),
        ))
    }
}

impl Client {
    /// Asks for tasks to be ended, or kept from starting, and says how many were unfinished.
    ///
    /// The request waits for an offline host, and wins over a task that waits there too. Each task
    /// becomes `cancelled` when its worker has obeyed, unless it ends by itself first. If an
    /// online worker will not obey this client's key, that is [`Error::NotObeyed`].
    pub async fn cancel(&self, job: JobId, selection: Selection) -> Result<usize, Error> {
        let key = self.key()?;
        let fold = self.read_whole(job).await?;
        if fold.record().is_some_and(|record| record.playbook.is_some()) {
            return self.cancel_play(&fold, &selection).await;
        }
        let mut open = selection.of(&fold)?;
        open.retain(|task| !fold.state(*task).is_final());
        if open.is_empty() {
            return Ok(0);
        }
        // Tell the workers before the history: a rollout that reads of the cancel there assumes
        // that the workers have been sent it.
        let requests = self.cancel_requests(&fold, open.iter().copied());
        if fold.record().is_some_and(|record| record.pool.is_some()) {
            self.link().publish_declaring(&requests).await?;
        } else {
            match self.link().publish(requests).await {
                // The queue was deleted with the tasks that waited in it, which are ended below.
                Err(error) if error.kind() == BrokerErrorKind::Missing => tracing::warn!("{error}"),
                sent => sent?,
            }
        }
        let requester = || fold.record()?.work.as_ref()?.parse::<Work>().ok()?.requested_by;
        let request = if fold.signer() == Some(key.public()) || requester() == Some(key.public()) {
            Request::CancelOwn
        } else {
            Request::CancelOthers
        };
        let answers = self.ask_workers_of(&fold, &open, request).await?;
        // One refusal suggests that the workers which gave no answer will refuse too.
        let silent_ones_obey = request == Request::CancelOwn || answers.refusals.is_empty();
        let is_obeyed = |task: &u32| match worker_of(&fold, *task).and_then(|route| route.host()) {
            Some(worker) if !answers.silent.contains(&worker) => answers.obeying.contains(&worker),
            _ => silent_ones_obey,
        };
        let obeyed: Vec<u32> = open.iter().copied().filter(is_obeyed).collect();
        if !obeyed.is_empty() {
            self.note_cancel(&fold, obeyed, request, &answers).await?;
        }
        answers.conclude("cancel").map(|()| open.len())
    }

    async fn ask_workers_of(
        &self,
        fold: &JobFold,
        tasks: &[u32],
        request: Request,
    ) -> Result<Answers, Error> {
        let mut hosts: HashSet<Route> =
            tasks.iter().filter_map(|task| worker_of(fold, *task)).collect();
        let pool = fold.record().and_then(|record| record.pool.clone());
        if let Some(pool) = pool.as_ref().filter(|_| request == Request::CancelOthers) {
            let members =
                |roster: &Announced| Ok(in_order(roster, |_, host| host.pools.contains(pool)));
            hosts.extend(
                self.inner.roster.ask(self.link(), members).await?.into_iter().map(Route::Host),
            );
        }
        self.ask_whether_obeyed(request, hosts, pool.map(Route::Pool)).await
    }

    /// Tells the history, and ends the tasks that no worker will see soon.
    async fn note_cancel(
        &self,
        fold: &JobFold,
        tasks: Vec<u32>,
        request: Request,
        answers: &Answers,
    ) -> Result<(), Error> {
        let (job, soon) = (fold.id(), wire::later(wire::now(), CLOCK_TOLERANCE));
        let mut notes = vec![self.cancel_requested(job, tasks.iter().copied())];
        let mut end = |state, why: &str, is_ended: &dyn Fn(u32) -> bool| {
            let ended: Vec<u32> = tasks.iter().copied().filter(|task| is_ended(*task)).collect();
            notes.extend((!ended.is_empty()).then(|| decision(job, ended, state, why.into())));
        };
        let enqueued = |task| Some((Enqueued::of(fold, task)?, fold.record()?.route(task)?));
        let routes = tasks.iter().filter_map(|task| Some(enqueued(*task)?.1));
        let queues = self.queues(routes.collect()).await?;
        end(State::Cancelled, "cancelled while it was missing from its queue", &|task| {
            enqueued(task).is_some_and(|(task, route)| {
                queues.get(&route).is_some_and(|queue| task.is_missing_from(queue))
            })
        });
        match fold.record().and_then(|record| record.pool.clone()) {
            // A worker reads the cancels before it takes a task, and runs none of a key that it
            // would not obey. So these tasks will never start.
            Some(pool) if request == Request::CancelOwn => {
                let route = Route::Pool(pool.clone());
                let has_no_worker = !self.offline([route.clone()].into()).await?.is_empty();
                let is_unread = queues
                    .get(&route)
                    .is_some_and(|queue| queue.state.is_some_and(|state| state.consumers == 0));
                let starts_none = has_no_worker
                    || (is_unread && Box::pin(self.read_controls()).await?.of(&pool).is_paused());
                end(State::Cancelled, "cancelled while it waited", &|task| {
                    fold.state(task) == State::Queued
                        && (starts_none || due_at(fold, task).is_some_and(|due| due > soon))
                });
                // The worker may be dead or only cut off. Its result still counts if it comes.
                let given_up = "given up on after a cancel, while the pool had no worker";
                end(State::Lost, given_up, &|task| {
                    let worker = worker_of(fold, task).and_then(|route| route.host());
                    has_no_worker && worker.is_some_and(|worker| answers.silent.contains(&worker))
                });
            }
            Some(pool) if answers.obeying.is_empty() => tracing::warn!(
                "no worker of the pool {pool} could be asked; starting any that trusts this key ends the tasks"
            ),
            _ => {}
        }
        Ok(self.link().publish(notes).await?)
    }

    /// The message that tells the history who has asked to cancel `tasks`.
    pub(crate) fn cancel_requested(
        &self,
        job: JobId,
        tasks: impl Iterator<Item = u32>,
    ) -> Outgoing {
        let (by, key_comment) = (self.identity.submitter.clone(), self.key_comment());
        let requested =
            CancelRequested { tasks: tasks.collect(), at: wire::now(), by, key_comment };
        Outgoing::new(Exchange::Results, Topic::Submitter(job), requested)
            .signed(self.inner.key.as_ref())
    }

    /// The cancel messages: one for each queue that has any of `tasks`.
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
            Outgoing::new(Exchange::Tasks, routing_key, cancel).signed(self.inner.key.as_ref())
        };
        by_route.into_iter().map(request).collect()
    }
}

/// The queue of the one worker that must obey a task's cancel; none for a task that waits in a pool.
fn worker_of(fold: &JobFold, task: u32) -> Option<Route> {
    let speaker = || fold.report(task).map(|report| Route::Host(report.host.clone()));
    match fold.record().and_then(|record| record.route(task)) {
        Some(Route::Pool(_)) => speaker().filter(|_| fold.state(task) == State::Running),
        recorded => recorded.or_else(speaker),
    }
}
