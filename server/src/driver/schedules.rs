//! Adding, changing and listing schedules.

use hostq_shared::{
    PublicKey,
    schedule::{ScheduleSpec, ScheduleStatus, status_of},
    text::quoted,
    trust::Trust,
    wire::{self, Outcome, ScheduleChange, Work},
};
use hostq_store::KeptSchedule;
use serde::{Deserialize, Serialize};

use super::{Driver, Result, Timetable, requests::Asker};
use crate::{app::App, problem};

const TIMES_SHOWN: usize = 3;
const RUNS_SHOWN: usize = 5;

/// What is encrypted of a schedule. Its field names are part of the store's format.
#[derive(Serialize, Deserialize)]
pub(super) struct Sealed {
    pub(super) spec: ScheduleSpec,
    pub(super) signer: PublicKey,
}

pub(super) fn row_name(schedule: &str) -> String {
    format!("schedule {schedule}")
}

/// The schedules whose names come after `after`.
pub(crate) async fn list(
    app: &App,
    after: Option<String>,
    limit: usize,
) -> problem::Result<Vec<ScheduleStatus>> {
    // No name has a space, so this sorts between a name and the next.
    let from = after.map(|name| name + " ").unwrap_or_default();
    let mut page = app.stores.run(move |store| store.schedules(&from, limit, RUNS_SHOWN)).await?;
    page.iter_mut().for_each(Timetable::add_next_times);
    Ok(page)
}

impl Timetable {
    pub(crate) fn add_next_times(schedule: &mut ScheduleStatus) {
        if let (Some(&first), Ok(table)) =
            (schedule.next.first(), Self::new(&schedule.cron, Some(&schedule.tz)))
        {
            schedule.next.extend(table.after(first).take(TIMES_SHOWN - 1));
        }
    }
}

fn is_anothers(name: &str) -> Outcome {
    Outcome::Refused(format!(
        "another key added the schedule {name}, and a key with limits may change only its own"
    ))
}

impl Driver<'_> {
    async fn find_schedule(&self, name: &str) -> Result<Option<KeptSchedule>> {
        let name = name.to_owned();
        Ok(self.store.run(move |store| store.schedule(&name)).await?)
    }

    pub(super) async fn add_schedule(&self, asker: &Asker, spec: ScheduleSpec) -> Result<Outcome> {
        let check = || {
            let work: Work = spec.check()?.work.parse().map_err(|error| error.to_string())?;
            asker.grant.check_for_server(&work)?;
            Ok::<_, String>((Timetable::new(&spec.cron, spec.tz.as_deref())?, work.summary()))
        };
        let (table, work) = match check() {
            Ok(checked) => checked,
            Err(why) => return Ok(Outcome::Refused(why)),
        };
        let _lock = self.schedules_lock.lock().await;
        let mut shown = status_of(&spec, work, asker.author.clone());
        let next_due = match self.find_schedule(&spec.name).await? {
            Some(old) if !asker.may_change(old.signer) => return Ok(is_anothers(&spec.name)),
            // A deploy that repeats the command must not lose a run that is due just then.
            Some(old)
                if old.next_due.is_none()
                    || (&old.shown.cron, &old.shown.tz) == (&shown.cron, &shown.tz) =>
            {
                old.next_due
            }
            _ => table.after(wire::now()).next(),
        };
        let sealed =
            self.cipher.seal(&row_name(&shown.name), &Sealed { spec, signer: asker.key })?;
        let kept = KeptSchedule { shown: shown.clone(), signer: asker.key, next_due, sealed };
        (shown.paused, shown.next) = (next_due.is_none(), Vec::from_iter(next_due));
        Timetable::add_next_times(&mut shown);
        let outcome = self
            .conclude(asker, Outcome::Schedules(vec![shown]), move |it| it.put_schedule(&kept))
            .await;
        self.changed_schedules.notify_one();
        outcome
    }

    pub(super) async fn change_schedule(
        &self,
        trust: &Trust,
        asker: &Asker,
        name: String,
        change: ScheduleChange,
    ) -> Result<Outcome> {
        let _lock = self.schedules_lock.lock().await;
        let Some(kept) = self.find_schedule(&name).await? else {
            return Ok(Outcome::NotFound(format!("there is no schedule {}", quoted(&name))));
        };
        let next_due = match change {
            _ if !asker.may_change(kept.signer) => return Ok(is_anothers(&name)),
            ScheduleChange::Run => return self.run_now(trust, asker, &kept).await,
            ScheduleChange::Remove => {
                return self
                    .conclude(asker, Outcome::Done, move |it| it.remove_schedule(&name))
                    .await;
            }
            ScheduleChange::Pause => None,
            ScheduleChange::Resume => {
                match Timetable::new(&kept.shown.cron, Some(&kept.shown.tz)) {
                    Ok(table) => kept.next_due.or(table.after(wire::now()).next()),
                    Err(why) => return Ok(Outcome::Refused(why)),
                }
            }
        };
        let outcome =
            self.conclude(asker, Outcome::Done, move |it| it.set_next_due(&name, next_due)).await;
        self.changed_schedules.notify_one();
        outcome
    }
}
