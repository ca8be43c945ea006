//! Following a job as it happens.

use std::{
    collections::{HashMap, VecDeque},
    time::Duration,
};

use futures_util::{FutureExt, Stream};
use hostq_link::BrokerError;
use hostq_shared::{
    HostName, JobId, JobOrTask, State, TaskId, WatchExt,
    fold::{JobFold, TaskStatus, Unavailable},
    wire::Record,
};
use tokio::{
    task::unconstrained,
    time::{Instant, sleep, sleep_until},
};

use crate::{Client, Error, JobStatus, background::Background, gone, history::Subscription};

/// No message says that a queue was deleted, so a job that is quiet for this long asks the broker.
const QUIET: Duration = Duration::from_secs(3);

/// A rollout's driver, which ends with all that it knows of the job.
pub(crate) type Driver = Background<Result<JobFold, Error>>;

/// A job being followed. It rides out a broker that goes away, for as long as that takes.
/// It fails with [`Error::AgedOut`] if the history dropped messages before it had read them, and
/// with [`Error::TasksGone`] if all that is left of the job went with a deleted queue.
///
/// Dropping it leaves the job running. A rollout then pauses, until [`Client::resume`].
/// It is safe to drop the futures of [`Watch::next`] and [`Watch::next_change`].
pub struct Watch {
    client: Client,
    pub(crate) fold: JobFold,
    feed: Feed,
    driver: Option<Driver>,
    quiet_since: Instant,
    /// Says whether the tasks that are left have gone with their queues.
    queue_check: Option<Background<bool>>,
    /// The state of each task that has left the one it began in, and whether it has been shown.
    states: HashMap<u32, (State, bool)>,
    counts: HashMap<State, usize>,
    unshown: VecDeque<u32>,
}

enum Feed {
    Live(Subscription),
    /// With the offset from which messages were missed.
    CatchingUp(u64, Background<Result<CaughtUp, BrokerError>>),
}

struct CaughtUp {
    live: Subscription,
    found: JobFold,
    has_gap: bool,
}

impl Feed {
    fn catching_up(client: &Client, job: JobOrTask, missed_from: u64) -> Self {
        Self::CatchingUp(missed_from, Background::spawn(client.clone().catch_up(job, missed_from)))
    }
}

impl Client {
    /// Follows a job, beginning with what has already happened.
    pub async fn watch(&self, job: JobId) -> Result<Watch, Error> {
        self.watch_of(job.into()).await
    }

    /// As [`Client::watch`], for the job as if it had only this task.
    pub async fn watch_task(&self, task: TaskId) -> Result<Watch, Error> {
        self.watch_of(task.into()).await
    }

    pub(crate) async fn watch_of(&self, wanted: JobOrTask) -> Result<Watch, Error> {
        let live = self.inner.tail.subscribe(self.link(), wanted.job).await?;
        let reading = self.read_with_retries(wanted).await?;
        match reading.marker_error {
            Some(error) if !reading.fold.is_known() => Err(error.into()),
            _ => Ok(Watch::new(self.clone(), reading.fold, live, None)),
        }
    }

    /// Waits until every task of a job is final, however long its hosts are away. Put it in
    /// [`tokio::time::timeout`] to wait less.
    pub async fn wait(&self, job: JobId) -> Result<JobStatus, Error> {
        self.watch(job).await?.finish().await
    }

    async fn catch_up(self, wanted: JobOrTask, missed_from: u64) -> Result<CaughtUp, BrokerError> {
        loop {
            let attempt = async {
                let live = self.inner.tail.subscribe(self.link(), wanted.job).await?;
                let found = self.search(wanted).await?.fold;
                let has_gap = self.has_gap(&found, missed_from).await?;
                Ok::<_, BrokerError>(CaughtUp { live, found, has_gap })
            };
            match attempt.await {
                Err(error) if error.is_transient() => self.back_off(&error).await,
                outcome => {
                    self.recovered().await;
                    return outcome;
                }
            }
        }
    }
}

impl Watch {
    pub(crate) fn new(
        client: Client,
        fold: JobFold,
        live: Subscription,
        driver: Option<Driver>,
    ) -> Self {
        let (states, counts, unshown) = Default::default();
        let mut watch = Self {
            client,
            fold,
            feed: Feed::Live(live),
            driver,
            quiet_since: Instant::now(),
            queue_check: None,
            states,
            counts,
            unshown,
        };
        watch.count_changes();
        watch
    }

    /// The job's ID.
    pub fn id(&self) -> JobId {
        self.fold.id()
    }

    /// The number of tasks in the job.
    pub fn total(&self) -> usize {
        self.fold.size()
    }

    fn is_rollout(&self) -> bool {
        self.fold.record().is_some_and(|record| record.rollout.is_some())
    }

    /// How many tasks are in `state`.
    pub fn count(&self, state: State) -> usize {
        let untouched = if state == if self.is_rollout() { State::Held } else { State::Queued } {
            self.total().saturating_sub(self.states.len())
        } else {
            0
        };
        untouched + self.counts.get(&state).unwrap_or(&0)
    }

    /// The next task to become final, or `None` when all have. A task comes a second time only if
    /// its state is corrected, as when a host that was given up for lost answers after all.
    pub async fn next(&mut self) -> Result<Option<TaskStatus>, Error> {
        while let Some(task) = self.next_changed().await? {
            if self.fold.state(task).is_final() {
                return Ok(Some(self.fold.status(task)));
            }
        }
        Ok(None)
    }

    /// As [`Watch::next`], and also tasks that were released, started, or wait for something new.
    pub async fn next_change(&mut self) -> Result<Option<TaskStatus>, Error> {
        Ok(self.next_changed().await?.map(|task| self.fold.status(task)))
    }

    /// [`Watch::next`] as a stream, which ends after an error.
    pub fn into_stream(
        self,
    ) -> impl Stream<Item = Result<TaskStatus, Error>> + Send + Unpin + use<> {
        let step =
            |mut watch: Self| async move { Ok(watch.next().await?.map(|task| (task, watch))) };
        Box::pin(futures_util::stream::try_unfold(self, step))
    }

    /// Waits until every task is final.
    pub async fn finish(mut self) -> Result<JobStatus, Error> {
        while self.next_changed().await?.is_some() {}
        Ok(JobStatus::of(&self.fold))
    }

    /// The job as far as it has been followed. For a job that is not finished, it also asks the
    /// broker which hosts are offline.
    pub async fn status(&self) -> JobStatus {
        self.client.status_with_hosts(&self.fold).await
    }

    /// The job as far as it has been followed, at once. Unlike [`Watch::status`] it asks the broker
    /// nothing, so it does not say which hosts are offline.
    pub fn snapshot(&self) -> JobStatus {
        JobStatus::of(&self.fold)
    }

    pub(crate) async fn next_changed(&mut self) -> Result<Option<u32>, Error> {
        loop {
            if let Some(task) = self.unshown.pop_front() {
                self.states.entry(task).and_modify(|(_, shown)| *shown = true);
                return Ok(Some(task));
            }
            // A cancel ends held tasks at once, and may overtake the release of one. Its driver must
            // still send that task's order, or the task would stay `queued`.
            let may_be_sending = self.driver.is_some() && self.count(State::Cancelled) > 0;
            if self.fold.is_finished() && !may_be_sending {
                return Ok(None);
            }
            self.receive().await?;
        }
    }

    /// Passes over the changes that have not been shown.
    pub(crate) fn skip_to_present(&mut self) {
        for task in self.unshown.drain(..) {
            self.states.entry(task).and_modify(|(_, shown)| *shown = true);
        }
    }

    /// Takes in all that the history holds now.
    pub(crate) async fn catch_up(&mut self) -> Result<(), Error> {
        // A subscription that has not ended has missed nothing.
        let missed_from = loop {
            match &mut self.feed {
                Feed::CatchingUp(missed_from, _) => break *missed_from,
                Feed::Live(live) => match unconstrained(live.next()).now_or_never() {
                    Some(Ok(news)) => self.fold.read(&news),
                    Some(Err(missed_from)) => break missed_from,
                    None => break u64::MAX,
                },
            }
        };
        self.feed = Feed::catching_up(&self.client, self.fold.subject(), missed_from);
        while let Feed::CatchingUp(..) = self.feed {
            self.receive().await?;
        }
        Ok(())
    }

    /// Waits for one message about the job, or for the end of an outage.
    async fn receive(&mut self) -> Result<(), Error> {
        // A driver sends again what is missing, so its watch waits whatever the broker has lost.
        let (job, is_driven) = (self.fold.subject(), self.driver.is_some());
        let may_check = !is_driven && matches!(self.feed, Feed::Live(_));
        let Self { feed, fold, client, driver, queue_check, quiet_since, .. } = self;
        let feeding = async {
            match feed {
                Feed::Live(live) => match live.next().await {
                    Ok(news) => fold.read(&news),
                    Err(missed_from) => *feed = Feed::catching_up(client, job, missed_from),
                },
                Feed::CatchingUp(missed_from, search) => {
                    let (missed_from, outcome) = (*missed_from, search.output().await);
                    let CaughtUp { live, found, has_gap } = outcome
                        .inspect_err(|_| *feed = Feed::catching_up(client, job, missed_from))?;
                    fold.absorb(found);
                    *feed = Feed::Live(live);
                    if has_gap && !is_driven && !fold.is_finished() {
                        return Err(Error::AgedOut(job.job));
                    }
                }
            }
            Ok(())
        };
        let driving = async {
            let output = driver.as_mut()?.output().await;
            *driver = None;
            Some(output)
        };
        let checking = async {
            match queue_check {
                Some(check) => Some(check.output().await),
                None => sleep_until(*quiet_since + QUIET).map(|()| None).await,
            }
        };
        let outcome = tokio::select! {
            biased;
            fed = feeding => fed,
            Some(driven) = driving => driven.map(|known| self.fold.absorb(known)),
            are_gone = checking, if may_check => match are_gone {
                Some(true) => Err(Error::TasksGone(job.job)),
                Some(false) => Ok(()),
                None => {
                    self.queue_check = Some(self.check_queues());
                    return Ok(());
                }
            },
        };
        (self.quiet_since, self.queue_check) = (Instant::now(), None);
        self.count_changes();
        outcome
    }

    /// Asks whether the unfinished tasks went with a deleted queue. It asks twice, since
    /// a worker takes a moment to say which tasks it has.
    fn check_queues(&self) -> Background<bool> {
        let (client, tasks) = (self.client.clone(), gone::all_enqueued(&self.fold));
        Background::spawn(async move {
            let Some(tasks) = tasks else { return false };
            let look = async || client.are_gone(&tasks).await.unwrap_or(false);
            look().await && sleep(QUIET).then(|()| look()).await
        })
    }

    fn count_changes(&mut self) {
        for task in self.fold.take_changed() {
            let state = self.fold.state(task);
            let before = self.states.get(&task).copied();
            if before.is_some_and(|(was, _)| was == state && state.is_final()) {
                continue;
            }
            self.states.insert(task, (state, false));
            *self.counts.entry(state).or_default() += 1;
            if let Some((was, _)) = before {
                self.counts.entry(was).and_modify(|count| *count -= 1);
            }
            if before.is_none_or(|(_, shown)| shown) {
                self.unshown.push_back(task);
            }
        }
    }
}

impl WatchExt for Watch {
    fn record(&self) -> Option<&Record> {
        self.fold.record()
    }

    fn drives(&self) -> bool {
        self.driver.is_some()
    }

    fn drop_output(&mut self, task: u32) {
        self.fold.drop_output(task);
    }

    async fn only_unavailable_left(&self) -> Option<Vec<(HostName, Unavailable)>> {
        let is_waiting = self.count(State::Running) == 0;
        let record = self.fold.record().filter(|record| is_waiting && record.pool.is_none())?;
        let queues = self.client.queues_of(&self.fold).await.ok()?;
        let is_unstarted =
            |task| self.fold.state(task).is_final() || self.fold.status(task).attempts == 0;
        if !queues.values().all(|queue| queue.unavailable.is_some())
            || !self.fold.task_numbers().all(is_unstarted)
        {
            return None;
        }
        let hosts = record.hosts.iter().filter_map(|host| {
            let why = queues.get(&record.route_to(&host.name))?.unavailable.as_ref()?;
            Some((host.name.clone(), why.clone()))
        });
        Some(hosts.collect())
    }
}

impl std::fmt::Debug for Watch {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Watch({})", self.id())
    }
}
