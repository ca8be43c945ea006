//! What the server needs of a client: acting for others, and sending the jobs that it holds.

use std::{collections::HashSet, sync::Arc};

use hostq_link::Outgoing;
use hostq_shared::{
    JobExt, JobId, ServerExt, Signing, State,
    fold::JobFold,
    held::{HeldJob, requester},
    spec::JobSpec,
    topology::Exchange,
    trust::Trust,
    wire::{self, Gate, Handover, Json, Note, Parent, Work},
};

use crate::{
    Client, Error, Job, JobStatus,
    client::Identity,
    each_args::EachArgs,
    orders::{Payload, Sending, about_job, decision, release},
    rollout::{self, Allowance, Served},
    send::skips,
};

impl ServerExt for Client {
    type Status = JobStatus;
    type Error = Error;

    fn acting_for(&self, submitter: String, trust: Trust) -> Self {
        Self {
            inner: self.inner.clone(),
            identity: Arc::new(Identity { submitter, trust, is_server: true }),
        }
    }

    fn status_from(fold: &JobFold) -> JobStatus {
        JobStatus::of(fold)
    }

    async fn prepare_held(&self, id: JobId, spec: JobSpec) -> Result<Handover, Error> {
        let job = Job::from_spec(JobSpec { held: true, ..spec }).fresh_id(id);
        let prepared = Box::pin(self.prepare(id, job)).await?;
        self.handover(&prepared.fold, &prepared.payload)
    }

    async fn announce(&self, jobs: &[&HeldJob]) -> Result<(), Error> {
        let messages: Vec<_> = jobs.iter().flat_map(|job| self.announcement(job)).collect();
        Ok(self.link().publish_declaring(&messages).await?)
    }

    async fn skip(&self, job: &HeldJob, reason: String) -> Result<(), Error> {
        let id = job.record.job;
        self.announce(&[job]).await?;
        let fold = self.read_whole(id).await?;
        let held = fold.task_numbers().filter(|task| fold.state(*task) == State::Held);
        let skipped = decision(id, held, State::Skipped, reason);
        Ok(self.link().publish([skipped]).await?)
    }

    async fn release(&self, job: &HeldJob, parents: Vec<Parent>) -> Result<(), Error> {
        let (record, payload, now) =
            (&job.record, self.payload_of(job, parents).await?, wire::now());
        let skipped = job.kept.skipped.iter().flat_map(|(tasks, _)| tasks.below(record.size()));
        let skipped: HashSet<u32> = skipped.collect();
        let tasks = (0..record.size()).filter(|task| !skipped.contains(task));
        let skips_offline = record.rollout.is_some_and(|rollout| rollout.skip_offline);
        let routes = tasks.clone().filter(|_| skips_offline).filter_map(|task| record.route(task));
        let queues = self.queues_for(record, routes.collect()).await?;
        let why_skipped = |task: u32| {
            let route = (!queues.is_empty()).then(|| record.route(task))??;
            queues.get(&route)?.unavailable.as_ref()
        };
        let mut notes = self.announcement(job);
        notes
            .extend(skips(record.job, tasks.clone().filter_map(|it| Some((it, why_skipped(it)?)))));
        let tasks: Vec<u32> = tasks.filter(|task| why_skipped(*task).is_none()).collect();
        notes.push(release(record.job, tasks.iter().copied(), now, self.inner.key.as_ref()));
        // The release is recorded first, so that whoever takes over knows that orders may be out.
        self.link().publish_declaring(&notes).await?;
        let sending =
            tasks.into_iter().map(|task| Sending { task, released_at: now, again: false });
        Ok(self.link().publish(self.orders(record, &payload).messages(sending)).await?)
    }

    async fn drive(&self, job: &HeldJob, parents: Vec<Parent>) -> Result<(), Error> {
        let (id, gate) = (job.record.job, &job.kept.gate);
        let allowance = match gate {
            Gate { paused_by: Some(_), .. } => Allowance::Nothing,
            Gate { approved_by: None, .. } if job.waits.approval => Allowance::FirstWave,
            _ => Allowance::All,
        };
        let (payload, lock) =
            (self.payload_of(job, parents).await?, self.acquire_driver_lock(id).await?);
        self.announce(&[job]).await?;
        let served = Served { record: job.record.clone(), allowance };
        rollout::drive(self.clone(), id, payload, lock, Some(served)).output().await.map(drop)
    }
}

impl Client {
    /// The job's record as its submitter signed it, and what the server has to add.
    fn announcement(&self, HeldJob { kept, record, waits, .. }: &HeldJob) -> Vec<Outgoing> {
        let job = record.job;
        let parts = kept.handover.record.iter().cloned();
        // The key is not the request's, so that the server publishes under no other job's ID.
        let parts = parts.map(|part| Outgoing::raw(Exchange::Results, job, part.body, part.seal));
        let skipped = kept.skipped.iter().map(|(tasks, why)| {
            decision(job, tasks.below(record.size()), State::Skipped, why.clone())
        });
        let gate = (!waits.all_at_once).then(|| {
            let note = Note { job, key: Gate::NOTE.into(), value: Json::of(&kept.gate) };
            about_job(job, &note.into(), self.inner.key.as_ref())
        });
        parts.chain(skipped).chain(gate.into_iter().flatten()).collect()
    }

    async fn payload_of(&self, job: &HeldJob, parents: Vec<Parent>) -> Result<Payload, Error> {
        let requested_by = requester(self.key()?.public(), job.signer, &job.work);
        let work = Work { requested_by, parents, waves: Vec::new(), ..job.work.clone() };
        let mut each_args = work.each_args.then(|| EachArgs::new(work.clone(), Vec::new()));
        if let Some(each) = &mut each_args {
            each.find_able_hosts(self, &job.record).await?;
        }
        let Handover { secrets, traceparent, .. } = &job.kept.handover;
        let (secrets, traceparent) = (secrets.clone(), traceparent.clone());
        Ok(Payload { work: Json::of(&work), secrets, hidden_items: None, traceparent, each_args })
    }
}
