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
use hostq_shared::{
    Entry, JobId,
    topology::{Stream, Topic},
};
use tokio::sync::mpsc;

use crate::background::Background;

/// A reader that nobody listens to leaves after this, since it is sent everyone's results.
const IDLE_LIMIT: Duration = Duration::from_secs(30);
/// A subscription with more than this unread is ended, and its watch catches up from the history.
const MOST_UNREAD_BYTES: usize = 32 << 20;
/// More than a message takes in memory besides its body.
const BYTES_AROUND_A_BODY: usize = 512;

type News = Arc<(Topic, Entry)>;
type Listeners = HashMap<JobId, Vec<Listener>>;

struct Listener {
    sender: mpsc::UnboundedSender<News>,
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

impl Listener {
    /// Says no if it has fallen too far behind.
    fn tell(&self, news: &News) -> bool {
        self.progress.missed_from.store(news.1.offset, Relaxed);
        self.progress.unread_bytes.fetch_add(size_of(&news.1), Relaxed) < MOST_UNREAD_BYTES
            && self.sender.send(news.clone()).is_ok()
    }
}

/// Holds `None` once its reader has ended.
#[derive(Clone)]
struct Audience(Arc<Mutex<Option<Listeners>>>);

impl Audience {
    fn lock(&self) -> MutexGuard<'_, Option<Listeners>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn join(&self, job: JobId) -> Option<Subscription> {
        let (sender, news) = mpsc::unbounded_channel();
        let progress = Arc::<Progress>::default();
        self.lock()
            .as_mut()?
            .entry(job)
            .or_default()
            .push(Listener { sender, progress: progress.clone() });
        Some(Subscription { job, news, progress, audience: self.clone() })
    }

    fn tell(&self, entry: Entry) {
        let (Some(topic), Some(listeners)) = (Topic::parse(&entry.key), &mut *self.lock()) else {
            return;
        };
        let (job, news) = (topic.job(), Arc::new((topic, entry)));
        let tell = |of_job: &mut Vec<Listener>| of_job.retain(|listener| listener.tell(&news));
        match job {
            Some(job) => listeners.get_mut(&job).into_iter().for_each(tell),
            None => listeners.values_mut().for_each(tell),
        }
    }

    fn end(&self, missed_from: u64) {
        for listener in self.lock().take().into_iter().flat_map(HashMap::into_values).flatten() {
            listener.progress.missed_from.store(missed_from, Relaxed);
        }
    }
}

#[derive(Default)]
pub(crate) struct Tail(tokio::sync::Mutex<Option<(Audience, Background<()>)>>);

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
                current.as_ref().and_then(|(audience, _)| audience.join(job))
            {
                return Ok(subscription);
            }
            let reader = link.read(Stream::History, Position::Next).await?;
            let audience = Audience(Arc::new(Mutex::new(Some(Listeners::new()))));
            *current = Some((audience.clone(), Background::spawn(relay(reader, audience))));
        }
    }
}

async fn relay(mut reader: StreamReader, audience: Audience) {
    let mut idle_check =
        tokio::time::interval_at(tokio::time::Instant::now() + IDLE_LIMIT, IDLE_LIMIT);
    let mut next_offset = 0;
    loop {
        tokio::select! {
            entry = reader.next() => match entry {
                Ok(entry) => {
                    next_offset = entry.offset + 1;
                    audience.tell(entry);
                }
                Err(error) => {
                    tracing::debug!("{error}");
                    return audience.end(next_offset);
                }
            },
            _ = idle_check.tick() => {
                if audience.lock().take_if(|listeners| listeners.is_empty()).is_some() {
                    return;
                }
            }
        }
    }
}

pub(crate) struct Subscription {
    job: JobId,
    news: mpsc::UnboundedReceiver<News>,
    progress: Arc<Progress>,
    audience: Audience,
}

impl Subscription {
    /// The error is the offset from which messages are missed, since the reader has failed or this
    /// subscription has fallen behind.
    pub(crate) async fn next(&mut self) -> Result<News, u64> {
        let news = self.news.recv().await.ok_or_else(|| self.progress.missed_from.load(Relaxed))?;
        self.progress.unread_bytes.fetch_sub(size_of(&news.1), Relaxed);
        Ok(news)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.news.close();
        if let Some(listeners) = self.audience.lock().as_mut()
            && let Some(of_job) = listeners.get_mut(&self.job)
        {
            of_job.retain(|listener| !listener.sender.is_closed());
            if of_job.is_empty() {
                listeners.remove(&self.job);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_subscription_that_is_not_read_ends_at_its_limit_and_says_where() {
        let (audience, job) =
            (Audience(Arc::new(Mutex::new(Some(Listeners::new())))), JobId::generate());
        let (mut unread, mut read) = (audience.join(job).unwrap(), audience.join(job).unwrap());
        for offset in 0..100 {
            audience.tell(Entry {
                offset,
                key: job.to_string(),
                body: vec![0; 1 << 20],
                seal: None,
                sent_at: None,
            });
            assert_eq!(read.next().await.unwrap().1.offset, offset);
        }
        for offset in 0..32 {
            assert_eq!(unread.next().await.unwrap().1.offset, offset);
        }
        assert_eq!(unread.next().await.err(), Some(32));
    }
}
