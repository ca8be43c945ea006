//! The one reader of new results, which every watch of a client shares.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use hostq_shared::{
    JobId,
    link::{BrokerError, Entry, Link, Position, StreamReader},
    topology::{Stream, Topic},
};
use tokio::sync::mpsc;

use crate::background::Background;

/// A reader that nobody listens to leaves after this, since it is sent everyone's results.
const IDLE_LIMIT: Duration = Duration::from_secs(30);

type News = Arc<(Topic, Entry)>;
type Listeners = HashMap<JobId, Vec<mpsc::UnboundedSender<News>>>;

/// Holds `None` once its reader has ended.
#[derive(Clone)]
struct Audience(Arc<Mutex<Option<Listeners>>>);

impl Audience {
    fn lock(&self) -> MutexGuard<'_, Option<Listeners>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn join(&self, job: JobId) -> Option<Subscription> {
        let (sender, news) = mpsc::unbounded_channel();
        self.lock().as_mut()?.entry(job).or_default().push(sender);
        Some(Subscription { job, news, audience: self.clone() })
    }

    fn tell(&self, entry: Entry) {
        let (Some(topic), Some(listeners)) = (Topic::parse(&entry.key), &*self.lock()) else {
            return;
        };
        let (job, news) = (topic.job(), Arc::new((topic, entry)));
        let send = |listener: &mpsc::UnboundedSender<News>| drop(listener.send(news.clone()));
        match job {
            Some(job) => listeners.get(&job).into_iter().flatten().for_each(send),
            None => listeners.values().flatten().for_each(send),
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
    loop {
        tokio::select! {
            entry = reader.next() => match entry {
                Ok(entry) => audience.tell(entry),
                Err(error) => {
                    tracing::debug!("{error}");
                    return drop(audience.lock().take());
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
    audience: Audience,
}

impl Subscription {
    /// `None` means that the reader has failed, and that messages may be missed from here on.
    pub(crate) async fn next(&mut self) -> Option<News> {
        self.news.recv().await
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.news.close();
        if let Some(listeners) = self.audience.lock().as_mut()
            && let Some(of_job) = listeners.get_mut(&self.job)
        {
            of_job.retain(|listener| !listener.is_closed());
            if of_job.is_empty() {
                listeners.remove(&self.job);
            }
        }
    }
}
