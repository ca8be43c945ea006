//! Sending a job again from its record: resume and retry.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use hostq_shared::{
    HostName, JobExt, JobId, PublicKey, Signing,
    fold::JobFold,
    held::requester,
    spec::{Amount, DurationText, JobSpec, Serial},
    target::Announced,
    text,
    wire::{Action, Json, Record, Work},
};

use crate::{
    Client, Error, Job, Selection, Source, Watch,
    each_args::{self, EachArgs},
    gone::Enqueued,
    job::Retry,
    orders::Payload,
    rollout,
    send::unconfirmed,
};

type Secrets = BTreeMap<String, String>;

impl Client {
    /// Sends again whatever has no final result, and goes on driving a rollout for as long as the
    /// watch lives. One that a server drives is only taken out of its pause. No host runs a task
    /// twice, and no deadline moves.
    ///
    /// `secret` gives the value of each secret variable, since no record keeps those.
    pub async fn resume(
        &self,
        id: JobId,
        secret: impl Fn(&str) -> Option<String>,
    ) -> Result<Watch, Error> {
        let live = self.inner.tail.subscribe(self.link(), id).await?;
        let fold = self.read_whole(id).await?;
        if fold.is_finished() || Box::pin(self.resume_on_server(&fold, &secret)).await? {
            return Ok(Watch::new(self.clone(), fold, live, None));
        }
        let payload = self.recorded_payload(&fold, secret).await?;
        let driver = if fold.record().is_some_and(|record| record.rollout.is_some()) {
            Some(rollout::drive(
                self.clone(),
                id,
                payload,
                self.acquire_driver_lock(id).await?,
                None,
            ))
        } else {
            self.send_what_may_be_missing(&fold, &payload, Enqueued::is_missing_from)
                .await
                .map_err(unconfirmed(id))?;
            None
        };
        Ok(Watch::new(self.clone(), fold, live, driver))
    }

    pub(crate) async fn recorded_payload(
        &self,
        fold: &JobFold,
        secret: impl Fn(&str) -> Option<String>,
    ) -> Result<Payload, Error> {
        // A server may resume only its own jobs, since a resume cannot name another key in their work.
        self.require_own_if_server(fold)?;
        let (record, work, parsed, mut secrets) = self.recorded_work(fold, secret)?;
        self.add_contents(&mut secrets, Source::named_in(&parsed.action), None).await?;
        let mut each_args = parsed.each_args.then(|| EachArgs::new(parsed, Vec::new()));
        if let Some(each) = &mut each_args {
            each.find_able_hosts(self, record).await?;
        }
        Ok(Payload { work, secrets, hidden_items: None, traceparent: None, each_args })
    }

    fn require_own_if_server(&self, fold: &JobFold) -> Result<(), Error> {
        match self.identity.is_server && fold.signer() != Some(self.key()?.public()) {
            false => Ok(()),
            true => Err(Error::Invalid(format!(
                "job {0} is not the server's own; its submitter's `hostq resume -d {0}` hands it over",
                fold.id()
            ))),
        }
    }

    /// For a server: the key in whose name it signs `work` again, once that key's limits allow it.
    fn requester_of(&self, fold: &JobFold, work: &Work) -> Result<Option<PublicKey>, Error> {
        let (own, untrusted) = (self.key()?.public(), Error::Untrusted(fold.id()));
        let Some(signer) = fold.signer() else { return Err(untrusted) };
        let Some(key) = requester(own, signer, work) else { return Ok(None) };
        let allowed = self.identity.trust.grant(&key).ok_or(untrusted)?.check_for_server(work);
        allowed
            .map(|()| Some(key))
            .map_err(|why| Error::Invalid(format!("job {} cannot be sent again: {why}", fold.id())))
    }

    /// A new job, yet to be submitted, of the tasks of a finished one that did not succeed.
    /// Hosts that have since been forgotten are left out.
    ///
    /// `secret` gives the value of each secret variable, since no record keeps those.
    pub async fn retry(
        &self,
        id: JobId,
        secret: impl Fn(&str) -> Option<String>,
    ) -> Result<Job, Error> {
        self.retry_selected(id, Selection::all(), secret).await
    }

    /// As [`Client::retry`], for some of the job's tasks. The others need not be final.
    pub async fn retry_selected(
        &self,
        id: JobId,
        selection: Selection,
        secret: impl Fn(&str) -> Option<String>,
    ) -> Result<Job, Error> {
        let fold = self.read_with_retries(id.into()).await?.up_to_date()?;
        let tasks = selection.of(&fold)?;
        if !tasks.iter().all(|task| fold.state(*task).is_final()) {
            return Err(Error::NotFinished(id));
        }
        self.retry_of(&fold, tasks, secret).await
    }

    /// As [`Client::retry`], for a job that need not be finished. Tasks that are not final are
    /// left out, and go on in the old job.
    pub async fn retry_finished(
        &self,
        id: JobId,
        secret: impl Fn(&str) -> Option<String>,
    ) -> Result<Job, Error> {
        let fold = self.read_with_retries(id.into()).await?.up_to_date()?;
        self.retry_of(&fold, fold.task_numbers().collect(), secret).await
    }

    async fn retry_of(
        &self,
        fold: &JobFold,
        mut failed: Vec<u32>,
        secret: impl Fn(&str) -> Option<String>,
    ) -> Result<Job, Error> {
        failed.retain(|task| fold.state(*task).is_unsuccessful());
        if failed.is_empty() {
            return Err(Error::NothingToRetry(fold.id()));
        }
        let (record, _, work, secrets) = self.recorded_work(fold, secret)?;
        if let Action::Fetch { .. } = work.action {
            let why = "it is a fetch, and a retry would download nothing; fetch again";
            return Err(Error::Invalid(format!("job {} cannot be retried: {why}", fold.id())));
        }
        self.drop_forgotten_hosts(record, &mut failed).await?;
        let retries: Vec<_> =
            failed.iter().filter_map(|task| fold.facts(*task).retried_by()).collect();
        if let Some(last) = retries.iter().max() {
            tracing::warn!(
                "job {} has already retried {}; this retry repeats that",
                last.job,
                text::counted(retries.len(), "task")
            );
        }
        if work.waits.as_ref().is_some_and(|waits| waits.parents().next().is_some()) {
            tracing::warn!(
                "job {} waited for others; its retry does not, and gets no results of theirs",
                fold.id()
            );
        }
        let is_rollout = work.waits.as_ref().is_none_or(|waits| !waits.all_at_once);
        let (rollout, has_each_args) = (record.rollout.filter(|_| is_rollout), work.each_args);
        let base = JobSpec::from_work(record.target.clone(), work);
        let window = rollout.map(|rollout| Serial::Window(Amount::Tasks(rollout.window)));
        let mut job = Job::from_spec(JobSpec {
            name: record.name.clone(),
            tags: record.tags.clone(),
            secret_env: secrets,
            start_within: Some(DurationText(Duration::from_millis(record.start_within_ms))),
            serial: base.serial.clone().or(window),
            max_failures: rollout.map(|rollout| Amount::Tasks(rollout.max_failures)),
            skip_offline: record.rollout.is_some_and(|rollout| rollout.skip_offline),
            ..base
        });
        narrow(&mut job, record, &failed);
        if has_each_args {
            let items = job.spec.each.take().into_iter().flatten();
            job.spec.each_args = items.map(|item| each_args::of_item(&item)).collect();
        }
        Ok(job)
    }

    /// So that one host which is gone for good does not keep the others from their retry.
    async fn drop_forgotten_hosts(
        &self,
        record: &Record,
        tasks: &mut Vec<u32>,
    ) -> Result<(), Error> {
        let host = |task: &u32| record.place(*task).host.map(|host| &host.name);
        let mut hosts: BTreeSet<&HostName> = tasks.iter().filter_map(host).collect();
        hosts.remove(&HostName::localhost());
        if hosts.is_empty() {
            return Ok(());
        }
        let absent = |roster: &Announced| {
            Ok(hosts.iter().copied().filter(|name| !roster.contains_key(name)).collect())
        };
        let gone: BTreeSet<&HostName> = self.inner.roster.ask_afresh(self.link(), absent).await?;
        let stays = |task: &u32| host(task).is_none_or(|name| !gone.contains(name));
        // With no host left, the submit says why.
        if tasks.iter().any(stays) {
            gone.iter().for_each(|name| tracing::warn!("left out {name}: it is off the roster"));
            tasks.retain(stays);
        }
        Ok(())
    }

    fn recorded_work<'a>(
        &self,
        fold: &'a JobFold,
        secret: impl Fn(&str) -> Option<String>,
    ) -> Result<(&'a Record, Json, Work, Secrets), Error> {
        let id = fold.id();
        let cannot = |why: &str| Error::Invalid(format!("job {id} cannot be sent again: {why}"));
        let record = fold.record().ok_or_else(|| cannot("it has no record of its work"))?;
        if record.playbook.is_some() {
            return Err(crate::play::cannot_send_again(fold));
        }
        if !self.identity.is_server {
            self.require_trusted_signer(id, fold.signer())?;
        }
        let encoded =
            record.work.clone().ok_or_else(|| cannot("its work was kept out of the history"))?;
        let mut work: Work = encoded.parse().map_err(|_| cannot("its work needs a later hostq"))?;
        if self.identity.is_server {
            work.requested_by = self.requester_of(fold, &work)?;
        }
        match work.action {
            // It would read its own machine's file at that path.
            Action::Copy { .. } if self.identity.is_server => {
                return Err(cannot("the server does not have its source; use `hostq retry`"));
            }
            Action::Copy { source: None, .. } => {
                return Err(cannot(
                    "its content came from a program or a play, and no record keeps it",
                ));
            }
            _ => {}
        }
        let are_args =
            |all: &Vec<String>| all.iter().all(|item| each_args::of_item(item).is_some());
        if work.each_args && !record.items.as_ref().is_some_and(are_args) {
            return Err(cannot("its record does not give each task's arguments as JSON"));
        }
        let value = |name: &String| {
            Ok((name.clone(), secret(name).ok_or_else(|| Error::MissingSecret(name.clone()))?))
        };
        let secrets = work.secret_env.iter().map(value).collect::<Result<_, Error>>()?;
        Ok((record, encoded, work, secrets))
    }
}

/// Gives `job` the hosts and items of the `failed` tasks, and picks those pairs among them.
fn narrow(job: &mut Job, record: &Record, failed: &[u32]) {
    let width = record.items.as_ref().map_or(1, Vec::len);
    let pairs: Vec<usize> = failed.iter().map(|task| record.pair(*task) as usize).collect();
    let distinct = |index: &dyn Fn(usize) -> usize| -> Vec<usize> {
        pairs.iter().map(|pair| index(*pair)).collect::<BTreeSet<_>>().into_iter().collect()
    };
    let (rows, columns) = (distinct(&|pair| pair / width), distinct(&|pair| pair % width));
    let rank = |among: &[usize], index| among.partition_point(|other| *other < index);
    let pick = |pair: &usize| {
        (rank(&rows, pair / width) * columns.len() + rank(&columns, pair % width)) as u32
    };
    let hosts: Vec<_> =
        rows.iter().filter_map(|row| Some(record.hosts.get(*row)?.name.clone())).collect();
    job.spec.each = record
        .items
        .as_ref()
        .map(|items| columns.iter().map(|column| items[*column].clone()).collect());
    let (items, picks) = (job.spec.each.as_ref().map(Vec::len), pairs.iter().map(pick).collect());
    job.retry = Some(Retry {
        of: record.job,
        tasks: failed.iter().copied().collect(),
        hosts,
        items,
        picks,
    });
}
