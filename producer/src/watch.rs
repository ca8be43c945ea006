//! Following a job as it happens.

use std::collections::{HashMap, VecDeque};

use futures_util::Stream;
use hostq_shared::{
    HostName, JobId, State,
    fold::{JobFold, TaskStatus},
    link::BrokerError,
};

use crate::{Client, Error, JobStatus, background::Background, history::Subscription};

/// A job being followed. It rides out a broker that goes away, for as long as that takes.
///
/// Dropping it leaves the job running. A rollout then pauses, until [`Client::resume`].
/// It is safe to drop the futures of [`Watch::next`] and [`Watch::next_change`].
pub struct Watch {
    client: Client,
    pub(crate) fold: JobFold,
    feed: Feed,
    driver: Option<Background<Result<(), Error>>>,
    /// The state of each task that has left the one it began in, and whether it has been shown.
    states: HashMap<u32, (State, bool)>,
    counts: HashMap<State, usize>,
    unshown: VecDeque<u32>,
}

enum Feed {
    Live(Subscription),
    CatchingUp(Background<Result<(Subscription, JobFold), BrokerError>>),
}

impl Client {
    /// Follows a job, beginning with what has already happened.
    pub async fn watch(&self, job: JobId) -> Result<Watch, Error> {
        let live = self.0.tail.subscribe(self.link(), job).await?;
        let reading = self.read(job).await?;
        match reading.doubt {
            Some(doubt) if !reading.fold.is_known() => Err(doubt.into()),
            _ => Ok(Watch::new(self.clone(), reading.fold, live, None)),
        }
    }

    /// Waits until every task of a job is final, however long its hosts are away. Put it in
    /// [`tokio::time::timeout`] to wait less.
    pub async fn wait(&self, job: JobId) -> Result<JobStatus, Error> {
        self.watch(job).await?.finish().await
    }

    async fn catch_up(self, job: JobId) -> Result<(Subscription, JobFold), BrokerError> {
        loop {
            let attempt = async {
                let live = self.0.tail.subscribe(self.link(), job).await?;
                Ok::<_, BrokerError>((live, self.search(job).await?.fold))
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
        driver: Option<Background<Result<(), Error>>>,
    ) -> Self {
        let (states, counts, unshown) = Default::default();
        let mut watch =
            Self { client, fold, feed: Feed::Live(live), driver, states, counts, unshown };
        watch.take_stock();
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

    #[doc(hidden)]
    pub fn has_record(&self) -> bool {
        self.fold.record().is_some()
    }

    #[doc(hidden)]
    pub fn name(&self) -> Option<&str> {
        self.fold.record()?.name.as_deref()
    }

    #[doc(hidden)]
    pub fn is_rollout(&self) -> bool {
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

    /// As [`Watch::status`], with no question to the broker.
    #[doc(hidden)]
    pub fn snapshot(&self) -> JobStatus {
        JobStatus::of(&self.fold)
    }

    /// The offline hosts, if all that is left of the job is tasks that have not started there.
    #[doc(hidden)]
    pub async fn only_offline_left(&self) -> Result<Option<Vec<HostName>>, Error> {
        let Some(record) = self.fold.record().filter(|_| self.count(State::Running) == 0) else {
            return Ok(None);
        };
        let offline = self.client.offline_hosts(&self.fold).await?;
        let is_stranded = |task| {
            record.place(task).host.is_some_and(|host| offline.contains(&host.name))
                && self.fold.status(task).attempts == 0
        };
        let mut unfinished =
            self.fold.task_numbers().filter(|task| !self.fold.state(*task).is_final());
        let all_stranded = !offline.is_empty() && unfinished.all(is_stranded);
        let hosts =
            record.hosts.iter().map(|host| &host.name).filter(|host| offline.contains(host));
        Ok(all_stranded.then(|| hosts.cloned().collect()))
    }

    pub(crate) async fn next_changed(&mut self) -> Result<Option<u32>, Error> {
        loop {
            if let Some(task) = self.unshown.pop_front() {
                self.states.entry(task).and_modify(|(_, shown)| *shown = true);
                return Ok(Some(task));
            } else if self.fold.is_finished() {
                return Ok(None);
            }
            self.take_news().await?;
        }
    }

    /// Passes over the changes that have not been shown.
    pub(crate) fn skip_to_present(&mut self) {
        for task in self.unshown.drain(..) {
            self.states.entry(task).and_modify(|(_, shown)| *shown = true);
        }
    }

    /// Waits for one message about the job, or for the end of an outage.
    async fn take_news(&mut self) -> Result<(), Error> {
        let (feed, fold, client) = (&mut self.feed, &mut self.fold, &self.client);
        let start_over = |job| Feed::CatchingUp(Background::spawn(client.clone().catch_up(job)));
        let feeding = async {
            match feed {
                Feed::Live(live) => match live.next().await.as_deref() {
                    Some((topic, entry)) => fold.read(topic, &entry.body, entry.seal.as_ref()),
                    None => *feed = start_over(fold.id()),
                },
                Feed::CatchingUp(search) => {
                    let (live, found) =
                        search.output().await.inspect_err(|_| *feed = start_over(fold.id()))?;
                    fold.absorb(found);
                    *feed = Feed::Live(live);
                }
            }
            Ok::<_, BrokerError>(())
        };
        let driving = async {
            let output = self.driver.as_mut()?.output().await;
            self.driver = None;
            Some(output)
        };
        tokio::select! {
            fed = feeding => fed?,
            Some(driven) = driving => driven?,
        }
        self.take_stock();
        Ok(())
    }

    fn take_stock(&mut self) {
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

impl std::fmt::Debug for Watch {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Watch({})", self.id())
    }
}
