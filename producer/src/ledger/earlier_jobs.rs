//! The jobs that a resumed play's earlier runs submitted.
//!
//! One pass over the history finds where each job begins. The jobs are then read in batches as the
//! play reaches them, so that neither time nor memory grows faster than the play.

use std::{
    collections::{BTreeMap, HashMap},
    ops::ControlFlow,
    time::Duration,
};

use futures_util::future::try_join_all;
use hostq_link::Position;
use hostq_shared::{Entry, JobId, fold::JobFold};

use crate::{
    Client, Error,
    history::{LOOK_BACK_SECONDS, Subscription, read_to_the_end},
};

const BATCH_JOBS: usize = 1000;
const BATCH_BYTES: usize = 16 << 20;

#[derive(Default)]
pub(super) struct EarlierJobs {
    /// The offset of each job's first message.
    offsets: HashMap<JobId, u64>,
    /// By that offset: each job that no batch has read, and the size of its messages.
    unread: BTreeMap<u64, (JobId, usize)>,
    /// Each subscription is older than its fold, so that no message falls between the two.
    read: HashMap<JobId, (Subscription, JobFold)>,
}

impl EarlierJobs {
    /// Gives `None` if the history has lost the play's beginning, and so perhaps some of its jobs.
    pub(super) async fn find(client: &Client, play: JobId) -> Result<Option<Self>, Error> {
        for seconds in [0].iter().chain(LOOK_BACK_SECONDS) {
            let from = play.time().checked_sub(Duration::from_secs(*seconds));
            let (mut jobs, mut notes) = (Self::default(), JobFold::new(play));
            let mut has_beginning = false;
            let visit = |entry: &Entry| {
                match entry.topic().and_then(|topic| topic.job()) {
                    Some(job) if job == play && !has_beginning => {
                        notes.read(entry);
                        has_beginning = notes.notes().last().is_some_and(|(signer, key, _)| {
                            key.is_empty() && client.require_trusted_signer(play, *signer).is_ok()
                        });
                    }
                    // The IDs of a play's jobs have the time of the play's own.
                    Some(job) if job != play && job.time() == play.time() => jobs.add(job, entry),
                    _ => {}
                }
                ControlFlow::Continue(())
            };
            let from = from.map_or(Position::First, Position::Time);
            if let Some(error) = read_to_the_end(client.link(), from, visit).await? {
                return Err(error.into());
            } else if has_beginning {
                return Ok(Some(jobs));
            }
        }
        Ok(None)
    }

    fn add(&mut self, job: JobId, entry: &Entry) {
        let first = *self.offsets.entry(job).or_insert(entry.offset);
        self.unread.entry(first).or_insert((job, 0)).1 += entry.body.len();
    }

    pub(super) fn contains(&self, job: JobId) -> bool {
        self.offsets.contains_key(&job)
    }

    /// What the history holds of `job`, and its later messages. Each job is given only once.
    pub(super) async fn take(
        &mut self,
        client: &Client,
        job: JobId,
    ) -> Result<Option<(Subscription, JobFold)>, Error> {
        if let Some(offset) = self.offsets.get(&job).filter(|at| self.unread.contains_key(at)) {
            self.read_batch(client, *offset).await?;
        }
        Ok(self.read.remove(&job))
    }

    async fn read_batch(&mut self, client: &Client, from: u64) -> Result<(), Error> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        for (offset, (job, size)) in self.unread.range(from..).take(BATCH_JOBS) {
            batch.push((*offset, *job, client.inner.tail.subscribe(client.link(), *job).await?));
            bytes += size;
            if bytes >= BATCH_BYTES {
                break;
            }
        }
        // The scanner serves requests that arrive together with one scan.
        let scans = batch.iter().map(|(offset, job, _)| {
            client.inner.scanner.scan(JobFold::new(*job), Position::Offset(*offset))
        });
        let readings = try_join_all(scans).await?;
        for ((offset, job, live), reading) in batch.into_iter().zip(readings) {
            self.unread.remove(&offset);
            if reading.marker_error.is_none() && reading.fold.record().is_some() {
                self.read.insert(job, (live, reading.fold));
            }
        }
        Ok(())
    }
}
