//! Finding a job: in a collector's store, in the history, and as it happens.

mod lookup;
mod scan;
mod tail;

use std::{
    ops::ControlFlow,
    time::{Duration, Instant},
};

use hostq_link::{BrokerError, Position};
use hostq_shared::{
    Entry, JobId, JobOrTask,
    fold::JobFold,
    target::no_such_task,
    topology::{Stream, Topic},
    wire,
};
use jiff::Timestamp;

use crate::{Client, Error};

pub(crate) use scan::{Reading, Scanner, read_to_the_end};
pub(crate) use tail::{Subscription, Tail};

/// A job this young is found sooner by a scan than by asking.
const RECENT_JOB_AGE: Duration = Duration::from_secs(3);
/// How far before the time in its ID to look for a job, since clocks differ.
pub(crate) const LOOK_BACK_SECONDS: &[u64] = &[120, 3600];
/// A submit looks back less far: its ID is usually new, so every search runs to the end.
const SUBMIT_LOOK_BACK_SECONDS: &[u64] = &[120];

/// No collector can have a job under an ID this new that the others lack, so any may say "unknown".
const NEW_ID_AGE: Duration = Duration::from_secs(3600);
/// How long a reader that has a job's results goes on looking for its retries.
const RETRY_SEARCH_LIMIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Reading,
    Submit,
}

impl Client {
    /// All that can be found of a job or task, which may be nothing.
    pub(crate) async fn search(
        &self,
        wanted: impl Into<JobOrTask>,
    ) -> Result<Reading, BrokerError> {
        self.search_back(wanted.into(), Purpose::Reading).await
    }

    async fn search_back(
        &self,
        wanted: JobOrTask,
        purpose: Purpose,
    ) -> Result<Reading, BrokerError> {
        let (made_at, is_for_submit) = (wanted.job.time(), purpose == Purpose::Submit);
        let is_within = |age| wire::later(made_at, age) > wire::now();
        let before = |seconds: u64| made_at.checked_sub(Duration::from_secs(seconds));
        let look_back = if is_for_submit { SUBMIT_LOOK_BACK_SECONDS } else { LOOK_BACK_SECONDS };
        let earliest = before(look_back[look_back.len() - 1]).unwrap_or(Timestamp::MIN);
        let at_once = is_for_submit && is_within(NEW_ID_AGE);
        if (is_for_submit || !is_within(RECENT_JOB_AGE))
            && let Some((fold, offset)) =
                lookup::ask_collectors(self.link(), wanted, earliest, at_once).await
        {
            let next = offset.map_or(0, |offset| offset.saturating_add(1));
            if fold.is_definitive() {
                return Ok(Reading {
                    fold,
                    marker_error: None,
                    from_the_start: false,
                    unread_from: Some(next),
                });
            }
            return self.inner.scanner.scan(fold, Position::Offset(next)).await;
        }
        let scan = |seconds| {
            self.inner
                .scanner
                .scan(JobFold::of(wanted), before(seconds).map_or(Position::First, Position::Time))
        };
        let mut reading = scan(0).await?;
        for seconds in look_back {
            if reading.fold.has_beginning() || reading.from_the_start {
                break;
            }
            reading = scan(*seconds).await?;
        }
        Ok(reading)
    }

    /// As [`Client::search`], but a missing job is an error that gives the cause.
    pub(crate) async fn read(&self, wanted: impl Into<JobOrTask>) -> Result<Reading, Error> {
        self.unless_missing(self.search(wanted).await?).await
    }

    /// As [`Client::read`], but it also learns of retries, which come after a job's last result.
    /// If the history is too long for that, the reading's `unread_from` stays set.
    pub(crate) async fn read_with_retries(&self, wanted: JobOrTask) -> Result<Reading, Error> {
        let mut reading = self.read(wanted).await?;
        let Reading { fold, unread_from, .. } = &mut reading;
        let has_failures = fold.task_numbers().any(|task| fold.state(task).is_unsuccessful());
        if let Some(from) = unread_from.take().filter(|_| has_failures) {
            let began = Instant::now();
            let visit = |entry: &Entry| {
                if entry.topic() == Some(Topic::Submitter(wanted.job)) {
                    fold.read(entry);
                }
                *unread_from = (began.elapsed() > RETRY_SEARCH_LIMIT).then_some(entry.offset + 1);
                if unread_from.is_some() {
                    ControlFlow::Break(())
                } else {
                    ControlFlow::Continue(())
                }
            };
            read_to_the_end(self.link(), Position::Offset(from), visit).await?;
        }
        Ok(reading)
    }

    async fn unless_missing(&self, reading: Reading) -> Result<Reading, Error> {
        let (fold, id) = (&reading.fold, reading.fold.id());
        let lacks_tasks =
            fold.size_of_missing_record().is_some_and(|size| fold.size() < size as usize);
        if reading.marker_error.is_some() || (fold.is_known() && !lacks_tasks) {
            Ok(reading)
        } else if fold.record().is_some() {
            Err(Error::NoMatch(no_such_task(id, fold.subject().task, None)))
        } else if !fold.notes().is_empty() {
            Err(Error::Invalid(format!(
                "{id} is a play with no record; `hostq jobs --tag play={id}` lists its jobs, and \
                 `hostq play FILE --resume {id}` goes on with it"
            )))
        } else if self.has_aged_out(id).await? {
            Err(Error::AgedOut(id))
        } else if fold.is_known() {
            Ok(reading)
        } else {
            Err(Error::UnknownJob(id))
        }
    }

    /// As [`Client::read`], but fails unless the reading is known to be up to date.
    pub(crate) async fn read_whole(&self, id: JobId) -> Result<JobFold, Error> {
        Ok(self.read(id).await?.up_to_date()?)
    }

    /// As [`Client::read_whole`], for a submit under an ID that may well be new.
    pub(crate) async fn read_if_known(&self, id: JobId) -> Result<Option<JobFold>, Error> {
        match self.unless_missing(self.search_back(id.into(), Purpose::Submit).await?).await {
            Err(Error::UnknownJob(_)) => Ok(None),
            reading => Ok(Some(reading?.up_to_date()?)),
        }
    }

    /// Whether the history has dropped messages from `offset` on, which `found` may then lack.
    pub(crate) async fn has_gap(&self, found: &JobFold, offset: u64) -> Result<bool, BrokerError> {
        if found.has_beginning() {
            return Ok(false);
        }
        Ok(self.link().read(Stream::History, Position::First).await?.next_due().await?.offset
            > offset)
    }

    pub(crate) async fn has_aged_out(&self, id: JobId) -> Result<bool, BrokerError> {
        let mut reader = self.link().read(Stream::History, Position::First).await?;
        // A plain client may leave the time out, but the scan's own marker has one.
        loop {
            let oldest = reader.next_due().await?;
            if oldest.offset == 0 {
                return Ok(false);
            } else if let Some(second) = oldest.sent_at {
                return Ok(id.time().as_second() <= second.as_second());
            }
        }
    }
}
