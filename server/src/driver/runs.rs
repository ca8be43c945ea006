//! Turning the times at which schedules are due into jobs.
//!
//! A run's job, its row among the runs and the schedule's next time are one transaction. The job is
//! then released as any other that the server holds.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use hostq_link::BrokerSettings;
use hostq_producer::{Error, JobId};
use hostq_shared::{
    ServerExt, Signing,
    held::{HeldJob, KeptJob},
    id_at,
    schedule::{Overlap, ScheduledRun, run_of},
    spec::{DurationText, JobSpec},
    trust::Trust,
    wire::{self, Outcome, Record, SKIPPED_FOR_OVERLAP},
};
use hostq_store::{Intake, KeptSchedule, NewDriven, OpenRun, StoreError};
use jiff::Timestamp;
use tokio::time::timeout;

use super::{
    Driver, Result, Timetable,
    requests::Asker,
    schedules::{Sealed, row_name},
    timetable::MOST_MISSES,
};

const AT_ONCE: usize = 64;
const DEFAULT_CATCH_UP: Duration = Duration::from_secs(3600);
/// The clock may be set while the server sleeps.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
/// A run always has this long to be released, however soon the next is due.
const TIME_TO_RELEASE: Duration = Duration::from_secs(5);

/// What is written for one schedule.
#[derive(Default)]
struct Turn {
    name: String,
    runs: Vec<ScheduledRun>,
    job: Option<NewDriven>,
    pruned: Vec<JobId>,
}

impl Turn {
    fn write(&self, intake: &mut Intake<'_>) -> Result<(), StoreError> {
        self.pruned.iter().try_for_each(|job| intake.close_run(&self.name, *job))?;
        self.runs.iter().try_for_each(|run| intake.add_run(&self.name, run))?;
        self.job.iter().try_for_each(|job| intake.add(job))
    }
}

impl Driver<'_> {
    pub(super) async fn run_schedules(&self) -> Result<Infallible> {
        loop {
            let lock = self.schedules_lock.lock().await;
            let (due, first) =
                self.store.run(|store| store.due_schedules(wire::now(), AT_ONCE)).await?;
            if due.is_empty() {
                drop(lock);
                let wait =
                    first.map(|due| due.duration_since(wire::now()).try_into().unwrap_or_default());
                let _ = timeout(
                    wait.unwrap_or(LONGEST_SLEEP).min(LONGEST_SLEEP),
                    self.changed_schedules.notified(),
                )
                .await;
                continue;
            }
            let (trust, mut is_current) = (self.trust()?, None);
            let (mut turns, mut jobs) = (Vec::new(), Vec::new());
            for kept in &due {
                let mut turn = Turn { name: kept.shown.name.clone(), ..Turn::default() };
                let (job, next) =
                    Box::pin(self.take_turn(&trust, kept, &mut turn, &mut is_current)).await?;
                jobs.extend(job);
                turns.push((turn, next));
            }
            let write = move |intake: &mut Intake<'_>| {
                turns.iter().try_for_each(|(turn, next)| {
                    turn.write(intake).and_then(|()| intake.set_next_due(&turn.name, *next))
                })
            };
            self.store.run(move |store| store.intake(write)).await?;
            self.start(&jobs).await?;
        }
    }

    async fn start(&self, jobs: &[HeldJob]) -> Result<()> {
        self.client.announce(&Vec::from_iter(jobs)).await?;
        jobs.iter().for_each(|job| _ = self.changed_jobs.send(job.record.job));
        Ok(())
    }

    /// Gives the run's job, and the schedule's next time.
    async fn take_turn(
        &self,
        trust: &Trust,
        kept: &KeptSchedule,
        turn: &mut Turn,
        is_current: &mut Option<bool>,
    ) -> Result<(Option<HeldJob>, Option<Timestamp>)> {
        let (now, sealed) =
            (wire::now(), self.cipher.open::<Sealed>(&row_name(&turn.name), &kept.sealed));
        let first = kept.next_due.unwrap_or(now);
        let table = match Timetable::new(&kept.shown.cron, Some(&kept.shown.tz)) {
            Ok(table) => table,
            Err(why) => {
                turn.runs.push(run_of(
                    first,
                    1,
                    Err(format!("{why}; so the schedule has been paused")),
                ));
                return Ok((None, None));
            }
        };
        let catch_up = sealed.as_ref().and_then(|sealed| sealed.spec.catch_up);
        let plan = table.plan(first, now, catch_up.map_or(DEFAULT_CATCH_UP, |age| age.0));
        if let Some((first, times)) = plan.missed {
            let more = if times == MOST_MISSES { "; later ones are not counted" } else { "" };
            let why = format!("missed, while the server, its store or the broker was away{more}");
            turn.runs.push(run_of(first, times, Err(why)));
        }
        let Some(due) = plan.run else { return Ok((None, plan.next)) };
        let job = self.make_run(trust, kept, (due, plan.next), turn, is_current).await?;
        Ok((job.ok(), plan.next))
    }

    pub(super) async fn run_now(
        &self,
        trust: &Trust,
        asker: &Asker,
        kept: &KeptSchedule,
    ) -> Result<Outcome> {
        // Due times are whole seconds, and this run must not take the place of one.
        let now = wire::now();
        let now = wire::later(now, Duration::from_millis((now.subsec_millisecond() == 0).into()));
        let mut turn = Turn { name: kept.shown.name.clone(), ..Turn::default() };
        let job =
            match Box::pin(self.make_run(trust, kept, (now, None), &mut turn, &mut None)).await? {
                Ok(job) => job,
                Err(why) => return Ok(Outcome::Refused(format!("the run was {why}"))),
            };
        let outcome =
            self.conclude(asker, Outcome::Job(job.record.job), move |it| turn.write(it)).await?;
        self.start(&[job]).await.map(|()| outcome)
    }

    /// Adds a run to `turn`, and gives its job or why it has none.
    async fn make_run(
        &self,
        trust: &Trust,
        kept: &KeptSchedule,
        (due, next): (Timestamp, Option<Timestamp>),
        turn: &mut Turn,
        is_current: &mut Option<bool>,
    ) -> Result<Result<HeldJob, String>> {
        let mut job = self.prepare_run(trust, kept, due, next).await?;
        if let Ok((held, Overlap::Skip)) = &mut job {
            let open = self.open_runs(turn, is_current).await?;
            let overlaps = overlaps(&held.record, &open);
            if overlaps.values().map(Vec::len).sum::<usize>() == held.record.size() as usize {
                let earlier = Vec::from_iter(overlaps.keys());
                job = Err(format!(
                    "its earlier run is not finished: {}",
                    hostq_shared::text::some_of(&earlier)
                ));
            } else {
                let skip = |(job, tasks): (JobId, Vec<u32>)| {
                    (tasks.into_iter().collect(), format!("{SKIPPED_FOR_OVERLAP} {job}"))
                };
                held.kept.skipped = overlaps.into_iter().map(skip).collect();
            }
        }
        let job = job.map(|(job, _)| job).map_err(|why| format!("skipped, since {why}"));
        turn.job = job.as_ref().ok().map(|job| self.row_of(job)).transpose()?;
        turn.runs.push(run_of(
            due,
            1,
            job.as_ref().map(|job| job.record.job).map_err(String::clone),
        ));
        Ok(job)
    }

    async fn prepare_run(
        &self,
        trust: &Trust,
        kept: &KeptSchedule,
        due: Timestamp,
        next: Option<Timestamp>,
    ) -> Result<Result<(HeldJob, Overlap), String>> {
        let name = &kept.shown.name;
        let (Some(Sealed { spec, signer }), Some(key)) =
            (self.cipher.open(&row_name(name), &kept.sealed), &self.app.key)
        else {
            return Ok(Err("it was stored under another key of the server's; add it again".into()));
        };
        let has_own_times = spec.job.start_within.is_some() || spec.job.start_after.is_some();
        let next = next.filter(|_| !has_own_times);
        let until_next = next.map(|next| {
            let left = Duration::try_from(next.duration_since(wire::now())).unwrap_or_default();
            DurationText(left.max(Duration::from_secs(1)).min(self.app.link.broker().retention()))
        });
        let job = JobSpec {
            name: Some(name.clone()),
            start_within: spec.job.start_within.or(until_next),
            requested_by: Some(signer).filter(|signer| *signer != self.own_key),
            ..spec.job
        };
        // Nobody without the server's key can know the ID beforehand, and take it first.
        let id = id_at(due, &key.derive_secret(&format!("run {name} {due}")));
        let by =
            format!("a schedule of {}", kept.shown.signer.user.as_deref().unwrap_or("someone"));
        let handover =
            match self.client.acting_for(by, Trust::default()).prepare_held(id, job).await {
                Err(error @ Error::Broker(_)) => return Err(error.into()),
                Err(error) => return Ok(Err(error.to_string())),
                Ok(handover) => handover,
            };
        let expires = next.map(|next| next.max(wire::later(wire::now(), TIME_TO_RELEASE)));
        let job = KeptJob { expires, ..handover.into() }.open().map_err(String::from);
        Ok(job.and_then(|job| self.permit(trust, signer, &job.work).map(|()| (job, spec.overlap))))
    }

    /// The earlier runs that are unfinished. It waits for the store only if there seem to be some.
    async fn open_runs(
        &self,
        turn: &mut Turn,
        is_current: &mut Option<bool>,
    ) -> Result<Vec<OpenRun>> {
        let read = |name: String| self.store.run(move |store| store.open_runs(&name));
        let mut open = read(turn.name.clone()).await?;
        if !open.is_empty() && is_current.is_none() {
            *is_current = Some(self.app.catch_up().await);
            open = read(turn.name.clone()).await?;
        }
        if *is_current == Some(true) {
            turn.pruned.extend(open.extract_if(.., |run| run.busy.is_none()).map(|run| run.job));
        }
        Ok(open)
    }
}

/// The tasks of a new run that each earlier one stands in the way of. A pool counts as one host.
fn overlaps(record: &Record, open: &[OpenRun]) -> BTreeMap<JobId, Vec<u32>> {
    let busy_hosts = open.iter().filter(|run| !run.is_for_pool);
    let busy_hosts: BTreeMap<_, _> =
        busy_hosts.flat_map(|run| run.busy.iter().flatten().map(|host| (host, run.job))).collect();
    let blocks_all =
        open.iter().find(|run| run.busy.is_none() || (run.is_for_pool && record.pool.is_some()));
    let mut overlaps = BTreeMap::<_, Vec<_>>::new();
    for task in 0..record.size() {
        let on_host = record.place(task).host.and_then(|host| busy_hosts.get(&host.name));
        if let Some(job) = blocks_all.map(|run| run.job).or(on_host.copied()) {
            overlaps.entry(job).or_default().push(task);
        }
    }
    overlaps
}
