//! Releasing the jobs whose turn has come, and keeping a driver on each rollout.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use hostq_producer::{Client, JobId, State};
use hostq_shared::{ServerExt, held::HeldJob, trust::Trust, wire};
use hostq_store::{Driven, Looked};
use tokio::{
    sync::mpsc,
    task::{AbortHandle, JoinSet},
    time::{Instant, sleep, sleep_until},
};

use super::{
    Driver, Result,
    conditions::{Verdict, judge},
    parents,
};
use crate::app::App;

pub(super) const AT_ONCE: usize = 64;
/// How often to look at the trust file, and to delete the jobs that have gone out.
const UPKEEP_EVERY: Duration = Duration::from_secs(1);
const TRY_AGAIN: Duration = Duration::from_secs(2);

enum Action {
    /// Send all its tasks, none of which has been sent before.
    Release,
    /// Read from the history what has been sent, and go on from there until the job ends.
    Drive,
    Skip(String),
}

#[derive(Default)]
struct Jobs {
    to_look_at: BTreeSet<JobId>,
    /// Each gives its job, and whether the server is done with it.
    tasks: JoinSet<(JobId, bool)>,
    /// The jobs that have a task, and whether that is a driver, which lasts.
    active: HashMap<JobId, (AbortHandle, bool)>,
    /// Those for which something may have been published that the store does not show yet.
    touched: HashSet<JobId>,
    done: HashSet<JobId>,
}

impl Jobs {
    /// A driver starts over with its new gate or trust. A release is brief, and is left to finish.
    fn reconsider(&mut self, job: JobId) {
        if let Some((task, true)) = self.active.get(&job) {
            task.abort();
            self.active.remove(&job);
        }
        self.to_look_at.insert(job);
    }

    fn has_room(&self) -> bool {
        self.active.values().filter(|(_, lasts)| !lasts).count() < 2 * AT_ONCE
    }
}

impl Driver<'_> {
    pub(super) async fn release_jobs(
        &self,
        mut changes: mpsc::UnboundedReceiver<JobId>,
    ) -> Result<Infallible> {
        let (mut jobs, mut looked, mut trust) = (Jobs::default(), Looked::default(), self.trust()?);
        let (mut version, mut upkeep_at) = (self.app.condition.version.subscribe(), Instant::now());
        loop {
            if upkeep_at <= Instant::now() {
                self.keep_up(&mut jobs, &mut trust).await?;
                upkeep_at = Instant::now() + UPKEEP_EVERY;
            }
            let cursor = version.borrow_and_update().cursor;
            let found;
            (found, looked) =
                self.store.run(move |store| store.to_look_at(looked, wire::now())).await?;
            jobs.to_look_at.extend(found);
            let next_due = looked
                .next_due
                .map(|due| due.duration_since(wire::now()).try_into().unwrap_or_default());
            let wake_at =
                upkeep_at.min(Instant::now() + next_due.unwrap_or(UPKEEP_EVERY).min(UPKEEP_EVERY));
            loop {
                while let Ok(job) = changes.try_recv() {
                    jobs.reconsider(job);
                }
                let may_look = !jobs.to_look_at.is_empty() && jobs.has_room();
                if may_look {
                    self.look_at_some(&mut jobs).await?;
                }
                let has_results =
                    async { version.wait_for(|now| now.cursor != cursor).await.is_ok() };
                tokio::select! {
                    biased;
                    Some(job) = changes.recv() => jobs.reconsider(job),
                    Some(ended) = jobs.tasks.join_next_with_id() => {
                        if let Ok((task, (job, is_done))) = ended
                            && jobs.active.get(&job).is_some_and(|(active, _)| active.id() == task)
                        {
                            jobs.active.remove(&job);
                            _ = if is_done { jobs.done.insert(job) } else { jobs.to_look_at.insert(job) };
                        }
                    }
                    () = sleep_until(wake_at) => break,
                    true = has_results => break,
                    () = async {}, if may_look => {}
                }
                if wake_at <= Instant::now() {
                    break;
                }
            }
        }
    }

    async fn keep_up(&self, jobs: &mut Jobs, trust: &mut Trust) -> Result<()> {
        let done = Vec::from_iter(jobs.done.drain());
        if !done.is_empty() {
            done.iter().for_each(|job| _ = jobs.touched.remove(job));
            self.store.run(move |store| store.remove_driven(&done)).await?;
        }
        if std::mem::replace(trust, self.trust()?) != *trust {
            Vec::from_iter(jobs.active.keys().copied())
                .into_iter()
                .for_each(|job| jobs.reconsider(job));
        }
        Ok(())
    }

    async fn look_at_some(&self, jobs: &mut Jobs) -> Result<()> {
        // The newest go first, so that a due run never waits behind the children of one parent.
        let ids = std::iter::from_fn(|| jobs.to_look_at.pop_last());
        let ids = ids.filter(|job| !jobs.active.contains_key(job) && !jobs.done.contains(job));
        let (ids, trust) = (Vec::from_iter(ids.take(AT_ONCE)), self.trust()?);
        for driven in self.store.run(move |store| store.driven(&ids)).await? {
            let id = driven.job;
            if driven.summary.as_ref().is_some_and(|summary| summary.finished) {
                jobs.done.insert(id);
            } else if let Some(job) = self.open(id, &driven.sealed)
                && let Some(action) =
                    self.action_for(&job, driven, jobs.touched.contains(&id), &trust)
            {
                let lasts = matches!(action, Action::Drive);
                let task =
                    jobs.tasks.spawn(act(self.app.clone(), self.client.clone(), job, action));
                jobs.active.insert(id, (task, lasts));
                jobs.touched.insert(id);
            }
        }
        Ok(())
    }

    fn action_for(
        &self,
        job: &HeldJob,
        driven: Driven,
        is_touched: bool,
        trust: &Trust,
    ) -> Option<Action> {
        let mut states = driven.summary.iter().flat_map(|summary| summary.counts.keys());
        let has_begun =
            states.clone().any(|it| !matches!(it, State::Held | State::Skipped | State::Cancelled));
        let is_fresh = !is_touched && states.all(|state| *state == State::Held);
        let (ended, now) = (driven.ended.into_iter().collect(), wire::now());
        match judge(job.waits.parents(), &ended, job.due_at(), now) {
            // A parent's result may have been corrected since.
            _ if has_begun => {}
            Verdict::Wait => return None,
            Verdict::Skip(why) => return Some(Action::Skip(why)),
            Verdict::Release if job.kept.expires.is_some_and(|limit| limit < now) => {
                return Some(Action::Skip(
                    "the server could not release it before the next run was due".into(),
                ));
            }
            Verdict::Release => {}
        }
        Some(match self.permit(trust, self.requester(job), &job.work) {
            Err(why) => Action::Skip(why),
            Ok(()) if is_fresh && job.waits.all_at_once => Action::Release,
            Ok(()) => Action::Drive,
        })
    }
}

async fn act(app: Arc<App>, client: Client, job: HeldJob, action: Action) -> (JobId, bool) {
    let attempt = async {
        let (action, parents) = match action {
            Action::Skip(_) => (action, Vec::new()),
            _ => parents::results(&app, &job)
                .await?
                .map_or_else(|why| (Action::Skip(why), Vec::new()), |all| (action, all)),
        };
        Result::<()>::Ok(match action {
            Action::Release => client.release(&job, parents).await,
            Action::Drive => client.drive(&job, parents).await,
            Action::Skip(why) => client.skip(&job, why).await,
        }?)
    };
    let outcome = Box::pin(attempt).await;
    if let Err(setback) = &outcome {
        tracing::warn!("job {} will be tried again: {setback}", job.record.job);
        sleep(TRY_AGAIN).await;
    }
    (job.record.job, outcome.is_ok())
}
