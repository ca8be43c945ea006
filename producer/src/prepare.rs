//! Making a job ready to go: checking it, and finding its hosts or its earlier submit.

use hostq_link::Outgoing;
use hostq_shared::{
    HostName, JobId, PoolName, Signing,
    fold::JobFold,
    limits,
    spec::Checked,
    target::{Announced, Target},
    text::some_of,
    topology::Topic,
    wire::{
        self, Announcement, EVEN_IF_DRAINED, EXACT_NUMBERS, FILES, Json, Message, Record,
        RecordedHost, Retried,
    },
};

use crate::{
    Client, Error, Job,
    orders::{Payload, about_job},
    roster::Contents,
};

/// A job that is ready to go: what is known of it, with its record, and its payload.
pub(crate) struct Prepared {
    pub(crate) fold: JobFold,
    pub(crate) payload: Payload,
    /// The messages of its record, unless the history has it already.
    pub(crate) record: Option<Vec<Outgoing>>,
    /// Those among them that mark the tasks which it retries.
    pub(crate) retried: Vec<Outgoing>,
    pub(crate) skip_offline: bool,
    /// Whether the caller chose the ID, and so may submit it again.
    pub(crate) may_repeat: bool,
    /// Whether its tasks are a caller's calls.
    pub(crate) is_of_calls: bool,
}

impl Client {
    pub(crate) async fn prepare(&self, id: JobId, job: Job) -> Result<Prepared, Error> {
        let checked = job.checked()?;
        if self.inner.key.is_none()
            && checked.work.as_str().len() > limits::MESSAGE - limits::RESULT
        {
            let limit = limits::MESSAGE - limits::RESULT;
            return Err(Error::Invalid(format!(
                "unsigned work is past the limit of {limit} bytes"
            )));
        }
        self.prepare_checked(id, job, checked).await
    }

    /// All the checks that need the broker. It sends nothing but the chunks of a large copy.
    pub(crate) async fn prepare_checked(
        &self,
        id: JobId,
        mut job: Job,
        Checked { target, work, exact_numbers }: Checked,
    ) -> Result<Prepared, Error> {
        let (skip_offline, may_repeat) = (job.spec.skip_offline, job.may_exist);
        if job.may_exist
            && let Some(fold) = self.read_if_known(id).await?
        {
            return self.with_hosts_features(self.prepare_again(job, work, fold).await?).await;
        }
        let places = match target {
            Target::Pool(pool) => (Vec::new(), Some(self.existing_pool(pool).await?)),
            Target::Hosts(_) => (self.resolve(&job, &target).await?, None),
        };
        let is_of_calls = job.calls.is_some();
        if is_of_calls && places.0.len() > 1 {
            return Err(Error::Invalid(format!(
                "a call is one task, for a pool or one host, and the target matches {} hosts",
                places.0.len()
            )));
        }
        let needs = [
            (exact_numbers, LARGE_NUMBER),
            (job.spec.even_if_drained, DRAINED_HOST),
            (job.spec.transfer.is_some(), TRANSFER),
        ];
        for (_, need) in needs.iter().filter(|(is_needed, _)| *is_needed) {
            self.inner.roster.look_up(self.link(), |roster| need.require(roster, &places)).await?;
        }
        // Before the record is dated, so that a long upload uses up none of the time to start.
        self.add_contents(&mut job.spec.secret_env, job.source.take(), job.on_upload.take())
            .await?;
        let retried = job.retry.as_ref().map(|retry| (retry.of, retry.tasks.clone()));
        let (mut record, payload) = job.into_record(self, id, work, places)?;
        record.batched = self.sends_batches(&record, &payload).await?;
        let (message, key) = (Message::from(record), self.inner.key.as_ref());
        // It goes out before any order, so that no task runs again without being marked.
        let mark = |(earlier, tasks)| {
            about_job(earlier, &Retried { tasks, retry: id, at: wire::now() }.into(), key)
        };
        let retried = retried.map(mark).unwrap_or_default();
        let record = Some([about_job(id, &message, key), retried.clone()].concat());
        let mut fold = JobFold::new(id);
        fold.apply_signed(&Topic::Submitter(id), message, key.map(|key| key.public()));
        let prepared =
            Prepared { fold, payload, record, retried, skip_offline, may_repeat, is_of_calls };
        self.with_hosts_features(prepared).await
    }

    async fn with_hosts_features(&self, mut prepared: Prepared) -> Result<Prepared, Error> {
        if let (Some(each), Some(record)) =
            (&mut prepared.payload.each_args, prepared.fold.record())
        {
            each.find_able_hosts(self, record).await?;
        }
        Ok(prepared)
    }

    /// Prepares a job whose ID was submitted before. `fold` is what the history holds of it.
    pub(crate) async fn prepare_again(
        &self,
        mut job: Job,
        work: Json,
        fold: JobFold,
    ) -> Result<Prepared, Error> {
        let (id, skip_offline, may_repeat) = (fold.id(), job.spec.skip_offline, job.may_exist);
        let earlier = fold.record().ok_or(Error::Conflict(id))?;
        if job.retry.as_ref().is_some_and(|retry| Some(&retry.picks) != earlier.picks.as_ref()) {
            return Err(Error::Conflict(id));
        }
        let (source, on_upload) = (job.source.take(), job.on_upload.take());
        let (record, mut payload) =
            job.into_record(self, id, work, (earlier.hosts.clone(), earlier.pool.clone()))?;
        if !is_same_work(earlier, &record) {
            return Err(Error::Conflict(id));
        } else if !fold.is_finished() {
            self.require_trusted_record(&fold)?;
            self.add_contents(&mut payload.secrets, source, on_upload).await?;
        }
        Ok(Prepared {
            fold,
            payload,
            record: None,
            retried: Vec::new(),
            skip_offline,
            may_repeat,
            is_of_calls: false,
        })
    }

    async fn resolve(&self, job: &Job, target: &Target) -> Result<Vec<RecordedHost>, Error> {
        if target.names_localhost() && job.local_scope.is_none() {
            return Err(Error::Invalid("localhost is a target for the hostq command alone".into()));
        }
        let names = match &job.retry {
            Some(retry) => retry.hosts.clone(),
            None => self.inner.roster.select(self.link(), target).await?,
        };
        let recorded = |roster: &Announced| {
            let record = |name: HostName| match roster.get(&name) {
                _ if name == HostName::localhost() => Ok(RecordedHost { name, journal: None }),
                Some(host) => Ok(RecordedHost { name, journal: Some(host.journal) }),
                None => Err(Error::NoMatch(format!("{name} is no longer on the roster"))),
            };
            names.iter().cloned().map(record).collect()
        };
        self.inner.roster.ask(self.link(), recorded).await
    }
}

type Places = (Vec<RecordedHost>, Option<PoolName>);

/// A feature that some work needs of its workers, and the words for one that lacks it.
struct Need {
    feature: &'static str,
    because: &'static str,
    way_out: &'static str,
}

const LARGE_NUMBER: Need = Need {
    feature: EXACT_NUMBERS,
    because: "the module's arguments hold a number that does not fit in 64 bits",
    way_out: "pass the number as a string",
};
const DRAINED_HOST: Need = Need {
    feature: EVEN_IF_DRAINED,
    because: "the job is to run even on drained hosts",
    way_out: "leave those hosts out of the target",
};
const TRANSFER: Need = Need {
    feature: FILES,
    because: "the job copies or fetches files",
    way_out: "leave those hosts out of the target",
};

impl Need {
    fn require(&self, roster: &Contents, places: &Places) -> Result<(), Error> {
        let Self { feature, because, way_out } = self;
        match workers_without(feature, roster, places).as_slice() {
            [] => Ok(()),
            workers => Err(Error::Invalid(format!(
                "{because}, and the feature {feature} is missing on {}; upgrade hostq there (or \
                 `hostq hosts forget` a host that is gone), or {way_out}",
                some_of(workers)
            ))),
        }
    }
}

/// The workers that could get one of the job's tasks, and have not announced `feature`.
fn workers_without(feature: &str, roster: &Contents, (hosts, pool): &Places) -> Vec<String> {
    let lacks = |worker: &Announcement| !worker.features.iter().any(|has| has == feature);
    let Some(pool) = pool else {
        let lacking = hosts.iter().filter(|host| roster.hosts.get(&host.name).is_some_and(lacks));
        return lacking.map(|host| host.name.to_string()).collect();
    };
    let hosts = roster.hosts.iter().filter(|(_, host)| host.pools.contains(pool) && lacks(host));
    let ephemeral = roster.ephemeral.get(pool).filter(|worker| {
        lacks(worker) && wire::later(worker.at, limits::EPHEMERAL_ANNOUNCEMENT) > wire::now()
    });
    let ephemeral = ephemeral.map(|_| format!("the ephemeral workers of pool:{pool}"));
    hosts.map(|(name, _)| name.to_string()).chain(ephemeral).collect()
}

fn is_same_work(a: &Record, b: &Record) -> bool {
    a.target.eq_ignore_ascii_case(&b.target)
        && (&a.work, &a.items, &a.picks, a.rollout) == (&b.work, &b.items, &b.picks, b.rollout)
}
