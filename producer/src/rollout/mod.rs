//! Driving a rollout: releasing its tasks as its window or its waves allow.

mod unconfirmed;
mod window;

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use hostq_link::{BrokerErrorKind, Lock};
use hostq_shared::{
    JobId, State,
    fold::JobFold,
    topology::Route,
    wire::{self, Record},
};
use tokio::time::timeout;

pub(crate) use self::window::Allowance;
use self::{
    unconfirmed::Unconfirmed,
    window::{Moves, Seen, Window},
};
use crate::{
    Client, Error, Watch,
    availability::Queue,
    background::Background,
    orders::{Payload, Sending, decision, release},
    send::{self, skips},
    watch, waves,
};

/// How often to ask the broker about hosts, since no message says that one has gone offline.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

/// What a server knows of a job that it drives for someone.
pub(crate) struct Served {
    /// The record that it has checked, which the history's must equal.
    pub(crate) record: Record,
    pub(crate) allowance: Allowance,
}

struct Driver {
    served: Option<Served>,
    client: Client,
    payload: Payload,
    /// The pool tasks whose orders the broker has confirmed to this driver.
    confirmed: HashSet<u32>,
}

/// Drives to the end. After trouble with the broker it takes the lock again and catches up, since
/// another driver may have gone on meanwhile. It keeps what it knew, which the history may not.
pub(crate) fn drive(
    client: Client,
    job: JobId,
    payload: Payload,
    lock: Lock,
    served: Option<Served>,
) -> watch::Driver {
    Background::spawn(async move {
        // A resume takes the work from the record, and older workers would reject its waves.
        let payload = Payload { work: waves::set(payload.work, Vec::new()), ..payload };
        let mut driver =
            Driver { served, client: client.clone(), payload, confirmed: HashSet::new() };
        let (mut lock, mut watch) = (Some(lock), None);
        loop {
            let driving = async {
                let mut lock = match lock.take() {
                    Some(lock) => lock,
                    None => client.reacquire_driver_lock(job).await?,
                };
                tokio::select! {
                    biased;
                    error = lock.lost() => Err(error.into()),
                    done = driver.drive(job, &mut watch) => done,
                }
            };
            match driving.await {
                // A queue that is gone stays gone until its worker is back, which may be never.
                Err(Error::Broker(error)) if error.kind() == BrokerErrorKind::Missing => {
                    return Err(send::unconfirmed(job)(error));
                }
                Err(Error::Broker(error)) if error.is_transient() => client.back_off(&error).await,
                done => return done.map(|()| watch.map_or(JobFold::new(job), |watch| watch.fold)),
            }
        }
    })
}

impl Driver {
    async fn drive(&mut self, job: JobId, watch: &mut Option<Watch>) -> Result<(), Error> {
        let (watch, mut news) = match watch {
            Some(watch) => {
                let caught_up = watch.catch_up().await;
                (watch, caught_up)
            }
            None => {
                let live = self.client.inner.tail.subscribe(self.client.link(), job).await?;
                let fold = self.client.read_whole(job).await?;
                match &self.served {
                    None => self.client.require_trusted_record(&fold)?,
                    Some(served) if fold.record() == Some(&served.record) => {}
                    Some(_) => return Err(Error::Conflict(job)),
                }
                (watch.insert(Watch::new(self.client.clone(), fold, live, None)), Ok(()))
            }
        };
        while !watch.fold.is_finished() {
            let (fold, are_gone) = (&watch.fold, matches!(news, Err(Error::TasksGone(_))));
            let is_for_hosts = fold.record().is_some_and(|record| record.pool.is_none());
            let is_under_way = watch.count(State::Queued) + watch.count(State::Running) > 0;
            match news {
                // A host that is sent a task again repeats its result. A pool would run it again.
                Err(Error::AgedOut(_)) if is_for_hosts || !is_under_way => {}
                Err(Error::TasksGone(_)) => {}
                news => news?,
            }
            let is_lacking = |task| are_gone && fold.state(task) == State::Queued;
            self.client.send_again(fold, &self.payload, is_lacking).await?;
            self.client.recovered().await;
            news = self.release_in_turn(watch).await;
        }
        Ok(())
    }

    async fn release_in_turn(&mut self, watch: &mut Watch) -> Result<(), Error> {
        let plan =
            |record: &Record| Some(Window::new(record.rollout?, waves::of(record), record.size()));
        let mut window = watch.fold.record().and_then(plan).ok_or(Error::UnknownJob(watch.id()))?;
        window.allowance = self.served.as_ref().map_or(Allowance::All, |served| served.allowance);
        let mut unconfirmed = Unconfirmed::of(&watch.fold, &self.confirmed);
        while let Some(record) = watch.fold.record().filter(|_| !watch.fold.is_finished()) {
            let fold = &watch.fold;
            let lacking = unconfirmed.take_lacking(&self.client, fold).await?;
            if !lacking.is_empty() {
                self.client.send_again(fold, &self.payload, |task| lacking.contains(&task)).await?;
                self.confirmed.extend(lacking);
            }
            self.advance(&mut window, fold, record).await?;
            if let Ok(change) = timeout(LOOK_AGAIN, watch.next_changed()).await {
                change?;
                watch.skip_to_present();
            }
        }
        Ok(())
    }

    /// Asks the broker only about the hosts that the next moves depend on.
    async fn advance(
        &mut self,
        window: &mut Window,
        fold: &JobFold,
        record: &Record,
    ) -> Result<(), Error> {
        let is_cancelled = |task| fold.facts(task).cancel_requested_at().is_some();
        let mut to_ask: Vec<u32> =
            window.open().iter().copied().filter(|task| is_cancelled(*task)).collect();
        let mut queues = HashMap::new();
        loop {
            let routes = to_ask.iter().filter_map(|task| record.route(*task));
            let of_hosts = routes.filter(|route| route.host().is_some()).collect();
            queues.extend(self.client.queues_for(record, of_hosts).await?);
            let queue_of = |task| {
                record
                    .route(task)
                    .filter(|_| !queues.is_empty())
                    .and_then(|route| queues.get(&route))
            };
            let mut moves = window.advance(|task| Seen {
                state: fold.state(task),
                was_released: fold.facts(task).released_at().is_some(),
                cancel_requested: is_cancelled(task),
                offline: queue_of(task).is_some_and(|queue| !queue.is_online()),
                is_available: queue_of(task).map(|queue| queue.unavailable.is_none()),
            });
            to_ask = std::mem::take(&mut moves.to_ask);
            self.apply(record, moves, &queues).await?;
            if to_ask.is_empty() {
                return Ok(());
            }
        }
    }

    async fn apply(
        &mut self,
        record: &Record,
        moves: Moves,
        queues: &HashMap<Route, Queue>,
    ) -> Result<(), Error> {
        let (client, job, now) = (&self.client, record.job, wire::now());
        let budget = record.rollout.map_or(0, |rollout| rollout.max_failures);
        let stopped = format!("the rollout stopped: more tasks failed than the {budget} allowed");
        let unstarted = "cancelled while the host was offline; it had reported no start";
        let started = "given up on after a cancel, while the host was offline";
        let endings = [
            (moves.over_budget, State::Skipped, stopped.as_str()),
            (moves.abandoned_queued, State::Cancelled, unstarted),
            (moves.abandoned_running, State::Lost, started),
        ];
        let endings = endings.into_iter().filter(|(tasks, ..)| !tasks.is_empty());
        let mut notes: Vec<_> =
            endings.map(|(tasks, state, why)| decision(job, tasks, state, why.into())).collect();
        let why = |task: u32| Some((task, queues.get(&record.route(task)?)?.unavailable.as_ref()?));
        notes.extend(skips(job, moves.unavailable.into_iter().filter_map(why)));
        if !moves.release.is_empty() {
            notes.push(release(job, moves.release.iter().copied(), now, client.inner.key.as_ref()));
        }
        if !notes.is_empty() {
            // Record the release first, so that a resume counts these tasks against the window.
            client.link().publish(notes).await?;
            let tasks =
                moves.release.iter().map(|&task| Sending { task, released_at: now, again: false });
            client.link().publish(client.orders(record, &self.payload).messages(tasks)).await?;
            self.confirmed.extend(moves.release.iter().filter(|_| record.pool.is_some()));
        }
        Ok(())
    }
}
