//! Finding out what a submit would do, without sending anything.

use std::collections::HashSet;

use hostq_shared::{
    HostName, JobId, PoolName,
    target::{Announced, in_order},
    wire::{Json, Record},
};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{Client, Error, Host, Job, availability::why_unavailable, waves};

/// What a job would do if it were submitted now. It serializes as `hostq run --dry-run --json`.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct DryRun {
    /// Its hosts, in the order of their tasks. For a pool, the hosts that serve it.
    pub hosts: Vec<HostName>,
    /// Those of `hosts` whose worker is not connected.
    pub offline: Vec<HostName>,
    /// Those that are drained.
    pub drained: Vec<HostName>,
    /// Those whose worker has a problem, and takes no work.
    pub stuck: Vec<HostName>,
    /// Its pool.
    pub pool: Option<PoolName>,
    /// The number of tasks.
    pub tasks: u32,
    /// How many of them [`Job::skip_offline`] would skip, as the hosts are now.
    pub skipped: u32,
    /// For a rollout with no waves, how many tasks may be under way at a time.
    pub window: Option<u32>,
    /// For a rollout in waves, the number of tasks in each, less those that would be skipped.
    pub waves: Option<Vec<u32>>,
    /// For a rollout, how many tasks may fail before the rest are skipped.
    pub max_failures: Option<u32>,
    /// Whether a job with this ID and this work exists, so that a submit would only complete it.
    pub already_submitted: bool,
    work: Json,
}

impl DryRun {
    /// What each task would do, as the protocol's `work`. It names secrets, and has no value of one.
    pub fn work_json(&self) -> &str {
        self.work.as_str()
    }
}

impl Client {
    /// Checks a job as a submit would, and says what it would do. It sends nothing and needs no key,
    /// and so cannot tell whether the hosts trust yours.
    pub async fn dry_run(&self, mut job: Job) -> Result<DryRun, Error> {
        self.needs_server(&mut job);
        // Reading a large source would put it on the broker.
        job.source = None;
        let is_rollout = job.spec.serial.is_some();
        let (id, checked) = (job.spec.id.unwrap_or_else(JobId::generate), job.checked()?);
        let even_if_drained = job.spec.even_if_drained;
        let prepared = self.prepare_checked(id, job, checked).await?;
        let record = prepared.fold.record().ok_or(Error::UnknownJob(id))?;
        let hosts = self.hosts_of(record).await?;
        let described = self.describe(&hosts).await?;
        let those = |is_one: &dyn Fn(&Host) -> bool| -> Vec<HostName> {
            described.iter().filter(|host| is_one(host)).map(|host| host.name.clone()).collect()
        };
        let is_skipped = |host: &Host| {
            let drained = host.drained && !even_if_drained;
            prepared.skip_offline
                && why_unavailable(host.problem.as_deref(), drained, host.online).is_some()
        };
        let skipped_hosts: HashSet<HostName> = those(&is_skipped).into_iter().collect();
        let skipped_spans = record.spans().filter(|span| skipped_hosts.contains(&span.host.name));
        let skipped = skipped_spans.map(|span| span.tasks.count() as u32).sum();
        let (sizes, rollout) = (waves::of(record), record.rollout.filter(|_| is_rollout));
        Ok(DryRun {
            offline: those(&|host| !host.online),
            drained: those(&|host| host.drained),
            stuck: those(&|host| host.problem.is_some()),
            hosts,
            pool: record.pool.clone(),
            tasks: record.size(),
            skipped,
            window: rollout.filter(|_| sizes.is_empty()).map(|rollout| rollout.window),
            waves: (!sizes.is_empty()).then(|| in_waves(record.size() - skipped, &sizes)),
            max_failures: rollout.map(|rollout| rollout.max_failures),
            already_submitted: prepared.record.is_none(),
            work: prepared.payload.work.clone(),
        })
    }

    async fn hosts_of(&self, record: &Record) -> Result<Vec<HostName>, Error> {
        let Some(pool) = &record.pool else {
            return Ok(record.hosts.iter().map(|host| host.name.clone()).collect());
        };
        let members =
            |roster: &Announced| Ok(in_order(roster, |_, host| host.pools.contains(pool)));
        self.inner.roster.ask(self.link(), members).await
    }
}

fn in_waves(mut tasks: u32, sizes: &[u32]) -> Vec<u32> {
    let mut all = Vec::new();
    while tasks > 0 {
        let wave = waves::size(sizes, all.len()).min(tasks);
        all.push(wave);
        tasks -= wave;
    }
    all
}
