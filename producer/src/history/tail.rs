//! The one reader of new results, which every watch of a client shares.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use hostq_link::{BrokerError, Link, Position, StreamReader};
use hostq_shared::{Entry, JobId, topology::Stream};
use tokio::sync::mpsc;

use crate::background::Background;

/// A reader with no subscribers closes after this long, because the broker sends it every result.
const IDLE_LIMIT: Duration = Duration::from_secs(30);
/// A subscription with more than this unread is ended, and its watch catches up from the history.
const MOST_UNREAD_BYTES: usize = 32 << 20;
/// More than a message takes in memory besides its body.
const BYTES_AROUND_A_BODY: usize = 512;

type ByJob = HashMap<JobId, Vec<Subscriber>>;

struct Subscriber {
    sender: mpsc::UnboundedSender<Arc<Entry>>,
    progress: Arc<Progress>,
}

#[derive(Default)]
struct Progress {
    unread_bytes: AtomicUsize,
    /// Once the subscription has ended, the offset of the first message that it may have missed.
    missed_from: AtomicU64,
}

fn size_of(entry: &Entry) -> usize {
    entry.body.len() + BYTES_AROUND_A_BODY
}

impl Subscriber {
    /// Returns false if the subscriber has gone, or has fallen too far behind.
    fn send(&self, entry: &Arc<Entry>) -> bool {
        self.progress.missed_from.store(entry.offset, Relaxed);
        self.progress.unread_bytes.fetch_add(size_of(entry), Relaxed) < MOST_UNREAD_BYTES
            && self.sender.send(entry.clone()).is_ok()
    }
}

/// The subscribers of one reader, by job. It holds `None` once the reader has ended.
#[derive(Clone)]
struct Subscribers(Arc<Mutex<Option<ByJob>>>);

impl Subscribers {
    fn lock(&self) -> MutexGuard<'_, Option<ByJob>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn subscribe(&self, job: JobId) -> Option<Subscription> {
        let (sender, receiver) = mpsc::unbounded_channel();
        let progress = Arc::<Progress>::default();
        self.lock()
            .as_mut()?
            .entry(job)
            .or_default()
            .push(Subscriber { sender, progress: progress.clone() });
        Some(Subscription { job, receiver, progress, subscribers: self.clone() })
    }

    fn send(&self, entry: Entry) {
        let (Some(topic), Some(by_job)) = (entry.topic(), &mut *self.lock()) else {
            return;
        };
        let (job, entry) = (topic.job(), Arc::new(entry));
        let send =
            |of_job: &mut Vec<Subscriber>| of_job.retain(|subscriber| subscriber.send(&entry));
        match job {
            Some(job) => by_job.get_mut(&job).into_iter().for_each(send),
            None => by_job.values_mut().for_each(send),
        }
    }

    fn end(&self, missed_from: u64) {
        for subscriber in self.lock().take().into_iter().flat_map(HashMap::into_values).flatten() {
            subscriber.progress.missed_from.store(missed_from, Relaxed);
        }
    }
}

#[derive(Default)]
pub(crate) struct Tail(tokio::sync::Mutex<Option<(Subscribers, Background<()>)>>);

impl Tail {
    /// Everything about `job` that is published after this returns, until the reader fails.
    pub(crate) async fn subscribe(
        &self,
        link: &Link,
        job: JobId,
    ) -> Result<Subscription, BrokerError> {
        // Outside the lock, so that in an outage all who wait share one failure.
        link.connect().await?;
        let mut current = self.0.lock().await;
        loop {
            if let Some(subscription) =
                current.as_ref().and_then(|(subscribers, _)| subscribers.subscribe(job))
            {
                return Ok(subscription);
            }
            let reader = link.read(Stream::History, Position::Next).await?;
            let subscribers = Subscribers(Arc::new(Mutex::new(Some(ByJob::new()))));
            *current = Some((subscribers.clone(), Background::spawn(relay(reader, subscribers))));
        }
    }
}

async fn relay(mut reader: StreamReader, subscribers: Subscribers) {
    let mut idle_check =
        tokio::time::interval_at(tokio::time::Instant::now() + IDLE_LIMIT, IDLE_LIMIT);
    let mut next_offset = 0;
    loop {
        tokio::select! {
            entry = reader.next() => match entry {
                Ok(entry) => {
                    next_offset = entry.offset + 1;
                    subscribers.send(entry);
                }
                Err(error) => {
                    tracing::debug!("{error}");
                    return subscribers.end(next_offset);
                }
            },
            _ = idle_check.tick() => {
                if subscribers.lock().take_if(|by_job| by_job.is_empty()).is_some() {
                    return;
                }
            }
        }
    }
}

pub(crate) struct Subscription {
    job: JobId,
    receiver: mpsc::UnboundedReceiver<Arc<Entry>>,
    progress: Arc<Progress>,
    subscribers: Subscribers,
}

impl Subscription {
    /// The error is the offset from which messages are missed, since the reader has failed or this
    /// subscription has fallen behind.
    pub(crate) async fn next(&mut self) -> Result<Arc<Entry>, u64> {
        let entry =
            self.receiver.recv().await.ok_or_else(|| self.progress.missed_from.load(Relaxed))?;
        self.progress.unread_bytes.fetch_sub(size_of(&entry), Relaxed);
        Ok(entry)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.receiver.close();
        if let Some(by_job) = self.subscribers.lock().as_mut()
            && let Some(of_job) = by_job.get_mut(&self.job)
        {
            of_job.retain(|subscriber| !subscriber.sender.is_closed());
            if of_job.is_empty() {
                by_job.remove(&self.job);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_subscription_that_is_not_read_ends_at_its_limit_and_says_where() {
        let (subscribers, job) =
            (Subscribers(Arc::new(Mutex::new(Some(ByJob::new())))), JobId::generate());
        let (mut unread, mut read) =
            (subscribers.subscribe(job).unwrap(), subscribers.subscribe(job).unwrap());
        for offset in 0..100 {
            subscribers.send(Entry {
                offset,
                key: job.to_string(),
                body: vec![0; 1 << 20],
                seal: None,
                sent_at: None,
            });
            assert_eq!(read.next().await.unwrap().offset, offset);
        }
        for offset in 0..32 {
            assert_eq!(unread.next().await.unwrap().offset, offset);
        }
        assert_eq!(unread.next().await.err(), Some(32));
    }
}
