//! Taking jobs in, and changing the gates of rollouts.

use std::sync::Arc;

use hostq_producer::JobId;
use hostq_shared::{
    ServerExt, digest,
    held::{HeldJob, KeptJob},
    target::no_such_task,
    trust::Trust,
    wire::{self, Handover, Json, Outcome, RolloutChange},
};
use hostq_store::{Intake, NewDriven, StoreError};

use super::{Driver, Result, requests::Asker};

/// A job that its signer may ask for.
struct Offer {
    row: NewDriven,
    /// Equal for two submits of the same work.
    gist: String,
}

/// How current the store is known to be.
#[derive(Clone, Copy, PartialEq)]
enum Currency {
    Unchecked,
    Current,
    Behind,
}

impl Driver<'_> {
    /// Stores jobs and publishes their records. It gives an outcome for each.
    pub(super) async fn take_jobs(
        &self,
        trust: &Trust,
        asked: Vec<(Asker, Handover)>,
    ) -> Result<Vec<Outcome>> {
        if asked.is_empty() {
            return Ok(Vec::new());
        }
        let (mut jobs, mut offers) = (Vec::new(), Vec::new());
        for (asker, handover) in asked {
            let job = self.checked(trust, &asker, handover);
            let offer = match &job {
                Ok(job @ HeldJob { record, .. }) => {
                    let gist =
                        Json::of(&(record.target.to_lowercase(), &record.work, &record.items));
                    Ok(Offer { row: self.row_of(job)?, gist: digest(gist.as_str().as_bytes()) })
                }
                Err(why) => Err(why.clone()),
            };
            jobs.push(job.ok());
            offers.push((asker, offer));
        }
        let (offers, mut currency) = (Arc::new(offers), Currency::Unchecked);
        let mut outcomes: Vec<Option<(Outcome, bool)>> = vec![None; offers.len()];
        while outcomes.contains(&None) {
            let (offers, earlier) = (offers.clone(), outcomes);
            let take_all = move |intake: &mut Intake<'_>| {
                let mut outcomes = earlier.clone();
                for ((asker, offer), outcome) in offers.iter().zip(&mut outcomes) {
                    if outcome.is_none() {
                        *outcome = take_once(intake, asker, offer, currency)?;
                    }
                }
                Ok(outcomes)
            };
            outcomes = self.store.run(move |store| store.intake(take_all)).await?;
            if outcomes.contains(&None) {
                currency =
                    if self.app.catch_up().await { Currency::Current } else { Currency::Behind };
            }
        }
        let (outcomes, are_new): (Vec<_>, Vec<bool>) = outcomes.into_iter().flatten().unzip();
        let new: Vec<_> = jobs
            .iter()
            .zip(are_new)
            .filter_map(|(job, is_new)| job.as_ref().filter(|_| is_new))
            .collect();
        self.client.announce(&new).await?;
        new.iter().for_each(|job| _ = self.changed_jobs.send(job.record.job));
        Ok(outcomes)
    }

    fn checked(&self, trust: &Trust, asker: &Asker, handover: Handover) -> Result<HeldJob, String> {
        let job = KeptJob::from(handover)
            .open()
            .map_err(|why| format!("the server cannot take the job: {why}"))?;
        if job.signer != asker.key {
            return Err("the job's record is not signed by the key that asks".into());
        }
        self.permit(trust, self.requester(&job), &job.work).map(|()| job)
    }

    pub(super) async fn steer(
        &self,
        asker: &Asker,
        id: JobId,
        change: RolloutChange,
    ) -> Result<Outcome> {
        let driven = self.store.run(move |store| store.driven(&[id])).await?.pop();
        let Some(mut job) = driven.and_then(|it| self.open(id, &it.sealed)) else {
            return Ok(Outcome::NotDriven);
        };
        let refuse = |why: &str| Ok(Outcome::Refused(why.into()));
        let (may_change, gate) = (asker.may_change(self.requester(&job)), &mut job.kept.gate);
        match change {
            _ if !may_change => return refuse("a key with limits may change only its own jobs"),
            RolloutChange::Resume if gate.paused_by.is_none() => return Ok(Outcome::Done),
            _ if job.waits.all_at_once => {
                return refuse("the job is not a rollout; `hostq cancel` ends it");
            }
            RolloutChange::Approve if !job.waits.approval => {
                return refuse("the rollout needs no approval");
            }
            RolloutChange::Approve if gate.approved_by.is_some() => return Ok(Outcome::Done),
            RolloutChange::Approve => {
                (gate.approved_by, gate.approved_at) =
                    (Some(asker.author.clone()), Some(wire::now()));
            }
            RolloutChange::Pause => gate.paused_by = Some(asker.author.clone()),
            RolloutChange::Resume => gate.paused_by = None,
        }
        gate.revision = (gate.revision + 1).max(wire::now().as_millisecond().unsigned_abs());
        let row = NewDriven { unique: None, ..self.row_of(&job)? };
        let outcome = self.conclude(asker, Outcome::Done, move |intake| intake.add(&row)).await?;
        // This stops the rollout's driver well before the answer, which waits for the broker below.
        let _ = self.changed_jobs.send(id);
        self.client.announce(&[&job]).await?;
        Ok(outcome)
    }
}

/// The outcome, and whether the job is new. It is `None` if only a current store can tell.
fn take_once(
    intake: &mut Intake<'_>,
    asker: &Asker,
    offer: &Result<Offer, String>,
    currency: Currency,
) -> Result<Option<(Outcome, bool)>, StoreError> {
    if let Some(outcome) = asker.earlier(intake)? {
        return Ok(Some((outcome, false)));
    }
    let taken = match offer {
        Ok(offer) => take(intake, asker, offer, currency)?,
        Err(why) => Some((Outcome::Refused(why.clone()), false)),
    };
    taken.as_ref().map_or(Ok(()), |(outcome, _)| asker.remember(intake, outcome)).map(|()| taken)
}

fn take(
    intake: &mut Intake<'_>,
    asker: &Asker,
    Offer { row, gist }: &Offer,
    currency: Currency,
) -> Result<Option<(Outcome, bool)>, StoreError> {
    let if_current = |outcome| match currency {
        Currency::Unchecked => None,
        Currency::Current => Some((outcome, false)),
        Currency::Behind => {
            Some((Outcome::Unavailable("the server's store is behind; try again".into()), false))
        }
    };
    // Two submits under one ID can each find no record, and the first be released before the second comes.
    let id = format!("job {}", row.job);
    let earlier = intake.outcome_of(&id)?;
    if earlier.as_ref().is_some_and(|earlier| earlier != gist) {
        return Ok(Some((Outcome::Conflict(row.job), false)));
    } else if intake.sealed(row.job)?.is_some()
        || (earlier.is_some() && intake.size_of(row.job)?.is_none())
    {
        return Ok(Some((Outcome::Job(row.job), false)));
    }
    for (parent, _) in &row.parents {
        let why = match intake.size_of(parent.job)? {
            Some(size) if parent.task.is_none_or(|task| task < size) => continue,
            Some(_) => no_such_task(parent.job, parent.task, None),
            None => format!("there is no job {} to wait for, or it has been pruned", parent.job),
        };
        return Ok(if_current(Outcome::NotFound(why)));
    }
    let holder = row.unique.as_deref().map(|key| intake.holder_of(key)).transpose()?.flatten();
    if let Some(holder) = holder.filter(|holder| *holder != row.job) {
        return Ok(if_current(Outcome::Job(holder)));
    }
    intake.add(row)?;
    intake.remember(&id, gist, asker.remember_until)?;
    Ok(Some((Outcome::Job(row.job), true)))
}
