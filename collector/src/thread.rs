//! A thread that owns something that blocks, so that the broker's heartbeats never wait for it.

use std::{sync::mpsc, time::Duration};

use hostq_store::{Location, StoreError};
use tokio::sync::oneshot;

use crate::Error;

/// How long a stop waits for unfinished work, such as lines for a reader that has stalled.
pub(crate) const STOP_LIMIT: Duration = Duration::from_secs(5);

type Task<T> = Box<dyn FnOnce(&mut T) + Send>;

/// Owns a `T`, and runs tasks on it one at a time.
pub struct Thread<T> {
    store: Location,
    tasks: mpsc::Sender<Task<T>>,
    ended: oneshot::Receiver<()>,
}

impl<T: Send + 'static> Thread<T> {
    /// Its errors name `store`.
    pub fn start(store: &Location, mut owned: T) -> Self {
        let (tasks, waiting) = mpsc::channel::<Task<T>>();
        let (end, ended) = oneshot::channel();
        std::thread::spawn(move || {
            waiting.into_iter().for_each(|task| task(&mut owned));
            drop((owned, end));
        });
        Self { store: store.clone(), tasks, ended }
    }

    /// Runs `task` after those before it. It runs to its end even if this future is dropped.
    pub async fn run<R: Send + 'static>(
        &self,
        task: impl FnOnce(&mut T) -> Result<R, StoreError> + Send + 'static,
    ) -> Result<R, Error> {
        let (answer, answered) = oneshot::channel();
        let _ = self.tasks.send(Box::new(|owned| drop(answer.send(task(owned)))));
        let ended = |_| Err(StoreError::Refused("its thread has ended".into()));
        let outcome = answered.await.unwrap_or_else(ended);
        outcome.map_err(|why| Error::Store { store: self.store.to_string(), why })
    }

    pub(crate) async fn stop(self, limit: Duration) {
        drop(self.tasks);
        let _ = tokio::time::timeout(limit, self.ended).await;
    }
}
