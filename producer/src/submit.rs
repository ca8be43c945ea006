//! Submitting a job.

use std::{collections::HashSet, sync::PoisonError};

use hostq_shared::{
    HostName, JobId, PoolName, State,
    fold::JobFold,
    link::{BrokerError, BrokerErrorKind, Outgoing},
    text::{quoted, suggestion},
    topology::{Exchange, Route, Topic},
    wire::{Message, Record, RecordedHost, Submitted},
};

use crate::{
    Client, Error, Job, JobStatus, Watch,
    orders::{Orders, Payload, Sending, about_job, decision},
    rollout,
    target::{Announced, Target},
};

pub(crate) const SKIPPED_AS_OFFLINE: &str = "the host was offline";

/// A job that is ready to go: what is known of it, with its record, and its payload.
struct Prepared {
    fold: JobFold,
    payload: Payload,
    /// The messages of its record, unless the history has it already.
    record: Option<Vec<Outgoing>>,
    skip_offline: bool,
    /// Whether the caller chose the ID, and so may submit it again.
    may_repeat: bool,
}

impl Client {
    /// Submits a job, and returns its ID once the broker has confirmed every task. The job then
    /// needs nothing more from this process. A rollout does, and is refused here.
    pub async fn submit(&self, job: Job) -> Result<JobId, Error> {
        if job.serial.is_some() {
            return Err(Error::Invalid(
                "a rollout needs its submitter to stay; use `start` or `run`".into(),
            ));
        }
        let id = job.id.unwrap_or_else(JobId::generate);
        self.send(&self.prepare(id, job).await?).await.map(|()| id)
    }

    /// Submits a job, and follows it from its first moment, with no search of the history.
    pub async fn start(&self, job: Job) -> Result<Watch, Error> {
        let id = job.id.unwrap_or_else(JobId::generate);
        let subscribing = async { Ok(self.0.tail.subscribe(self.link(), id).await?) };
        let (live, prepared) = if job.may_exist {
            // What is published while the history is being searched must not be missed.
            (subscribing.await?, self.prepare(id, job).await?)
        } else {
            let (prepared, live) = tokio::try_join!(biased; self.prepare(id, job), subscribing)?;
            (live, prepared)
        };
        if prepared.fold.record().is_some_and(|record| record.rollout.is_some()) {
            let lock = self.take_the_wheel(id).await?;
            if let Some(record) = &prepared.record {
                self.link().publish_declaring(record).await.map_err(unconfirmed(id))?;
            }
            let driver = rollout::drive(self.clone(), id, prepared.payload, lock);
            return Ok(Watch::new(self.clone(), prepared.fold, live, Some(driver)));
        }
        self.send(&prepared).await?;
        Ok(Watch::new(self.clone(), prepared.fold, live, None))
    }

    /// Submits a job and waits until every task is final.
    pub async fn run(&self, job: Job) -> Result<JobStatus, Error> {
        self.start(job).await?.finish().await
    }

    /// Makes a pool's queue, if it is not there, so that jobs can wait in it for the pool's first
    /// worker. Until this call or that worker, a job for the pool is [`Error::NoMatch`].
    pub async fn create_pool(&self, name: &str) -> Result<(), Error> {
        let pool = name.parse::<PoolName>().map_err(|error| Error::Invalid(error.to_string()))?;
        match self.link().declare_route(&Route::Pool(pool.clone())).await {
            // A submitter's own broker user may bind no pool, and has them made for it.
            Err(error) if error.kind() == BrokerErrorKind::Refused => {
                self.existing_pool(pool).await.map(drop).map_err(|_| error.into())
            }
            declared => Ok(declared?),
        }
    }

    async fn prepare(&self, id: JobId, job: Job) -> Result<Prepared, Error> {
        let (target, work) = job.checked()?;
        let (skip_offline, may_repeat) = (job.skip_offline, job.may_exist);
        if job.may_exist
            && let Some(fold) = self.read_if_known(id).await?
        {
            let earlier = fold.record().ok_or(Error::Conflict(id))?;
            let (record, payload) =
                job.into_record(self, id, work, (earlier.hosts.clone(), earlier.pool.clone()))?;
            if !is_same_work(earlier, &record) {
                return Err(Error::Conflict(id));
            }
            return Ok(Prepared { fold, payload, record: None, skip_offline, may_repeat });
        }
        let places = match target {
            Target::Pool(pool) => (Vec::new(), Some(self.existing_pool(pool).await?)),
            Target::Hosts(_) => (self.resolve(&job, &target).await?, None),
        };
        let (record, payload) = job.into_record(self, id, work, places)?;
        let (message, key) = (Message::from(record), self.0.key.as_ref());
        let record = Some(about_job(id, &message, key));
        let mut fold = JobFold::new(id);
        fold.apply_signed(&Topic::Submitter(id), message, key.map(|key| key.public()));
        Ok(Prepared { fold, payload, record, skip_offline, may_repeat })
    }

    async fn resolve(&self, job: &Job, target: &Target) -> Result<Vec<RecordedHost>, Error> {
        if target.names_localhost() && job.local_scope.is_none() {
            return Err(Error::Invalid("localhost is a target for the hostq command alone".into()));
        }
        let recorded = |roster: &Announced| {
            let names = match &job.retry {
                Some(retry) => retry.hosts.clone(),
                None => target.select(roster)?,
            };
            let record = |name: HostName| match roster.get(&name) {
                _ if name == HostName::localhost() => Ok(RecordedHost { name, journal: None }),
                Some(host) => Ok(RecordedHost { name, journal: Some(host.journal) }),
                None => Err(Error::NoMatch(format!("{name} is no longer on the roster"))),
            };
            names.into_iter().map(record).collect()
        };
        self.0.roster.ask(self.link(), recorded).await
    }

    async fn existing_pool(&self, pool: PoolName) -> Result<PoolName, Error> {
        let known = || self.0.known_pools.lock().unwrap_or_else(PoisonError::into_inner);
        let queue = Route::Pool(pool.clone()).queue(self.link().namespace());
        if known().contains(&pool) || self.link().inspect(&queue).await?.is_some() {
            known().insert(pool.clone());
            return Ok(pool);
        }
        let near = |roster: &Announced| {
            let served = roster.values().flat_map(|host| &host.pools);
            Ok(suggestion(pool.as_str(), served.map(PoolName::as_str)))
        };
        let hint = self.0.roster.ask(self.link(), near).await?;
        Err(Error::NoMatch(format!(
            "no worker has ever served the pool {}{hint}",
            quoted(pool.as_str())
        )))
    }

    async fn send(&self, prepared: &Prepared) -> Result<(), Error> {
        let Prepared { fold, payload, .. } = prepared;
        let sent = match (&prepared.record, fold.record()) {
            (Some(messages), Some(record)) => self.send_new(messages, record, prepared).await,
            _ => self.send_again(fold, payload, false).await,
        };
        sent.map_err(unconfirmed(fold.id()))
    }

    async fn send_new(
        &self,
        record_messages: &[Outgoing],
        record: &Record,
        prepared: &Prepared,
    ) -> Result<(), BrokerError> {
        let Prepared { ref payload, skip_offline, may_repeat, .. } = *prepared;
        let (link, all) = (self.link(), 0..record.size());
        let routes = all.clone().filter(|_| skip_offline).filter_map(|task| record.route(task));
        let offline: HashSet<Route> = self.offline(routes.collect()).await?;
        let is_skipped = |task: u32| {
            !offline.is_empty() && record.route(task).is_some_and(|r| offline.contains(&r))
        };
        let orders = self.orders(record, payload);
        let sending = |task| Sending { task, released_at: record.at, again: false };

        // One task goes out in one breath with its record, and needs no word that both did,
        // unless a repeat must know: a pool cannot tell a duplicate.
        if record.size() == 1
            && offline.is_empty()
            && !(may_repeat && record.pool.is_some())
            && let Some(route) = record.route(0)
        {
            let mut both = record_messages.to_vec();
            both.extend(orders.messages([sending(0)].into_iter()));
            return self.0.lanes.publish(link, route, both).await;
        }
        link.publish_declaring(record_messages).await?;
        if !offline.is_empty() {
            let skipped = all.clone().filter(|task| is_skipped(*task));
            link.publish([decision(
                record.job,
                skipped,
                State::Skipped,
                SKIPPED_AS_OFFLINE.into(),
            )])
            .await?;
        }
        link.publish(orders.messages(all.filter(|task| !is_skipped(*task)).map(sending))).await?;
        self.mark_submitted(record.job).await
    }

    pub(crate) async fn mark_submitted(&self, job: JobId) -> Result<(), BrokerError> {
        self.link()
            .publish([Outgoing::new(Exchange::Results, Topic::Submitter(job), Submitted {})])
            .await
    }

    pub(crate) fn orders<'a>(&'a self, record: &'a Record, payload: &'a Payload) -> Orders<'a> {
        Orders { namespace: self.link().namespace(), key: self.0.key.as_ref(), record, payload }
    }

    async fn read_if_known(&self, id: JobId) -> Result<Option<JobFold>, Error> {
        match self.read_whole(id).await {
            Err(Error::UnknownJob(_)) => Ok(None),
            reading => reading.map(Some),
        }
    }
}

fn is_same_work(a: &Record, b: &Record) -> bool {
    a.target.eq_ignore_ascii_case(&b.target)
        && (&a.work, &a.items, &a.picks, a.rollout) == (&b.work, &b.items, &b.picks, b.rollout)
}

pub(crate) fn unconfirmed(job: JobId) -> impl Fn(BrokerError) -> Error {
    move |cause| {
        let cause = match cause.kind() {
            BrokerErrorKind::Missing => BrokerError::new(
                cause.kind(),
                format!("{cause}; its worker makes it again when it connects"),
            ),
            _ => cause,
        };
        Error::Unconfirmed { job, cause }
    }
}
