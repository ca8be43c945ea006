//! A thread that owns something that blocks, so that the broker's heartbeats never wait for it.

use std::{path::PathBuf, sync::mpsc, time::Duration};

use hostq_store::StoreError;
use tokio::sync::oneshot;

use crate::Error;

/// How long a stop waits for unfinished work, such as lines for a reader that has stalled.
pub(crate) const STOP_LIMIT: Duration = Duration::from_secs(5);

type Task<T> = Box<dyn FnOnce(&mut T) + Send>;

pub(crate) struct Thread<T> {
    store: PathBuf,
    tasks: mpsc::Sender<Task<T>>,
    ended: oneshot::Receiver<()>,
}

impl<T: Send + 'static> Thread<T> {
    pub(crate) fn start(store: PathBuf, mut owned: T) -> Self {
        let (tasks, waiting) = mpsc::channel::<Task<T>>();
        let (end, ended) = oneshot::channel();
        std::thread::spawn(move || {
            waiting.into_iter().for_each(|task| task(&mut owned));
            drop((owned, end));
        });
        Self { store, tasks, ended }
    }

    /// Runs `task` after those before it. It runs to its end even if this future is dropped.
    pub(crate) async fn run<R: Send + 'static>(
        &self,
        task: impl FnOnce(&mut T) -> Result<R, StoreError> + Send + 'static,
    ) -> Result<R, Error> {
        let (answer, answered) = oneshot::channel();
        let _ = self.tasks.send(Box::new(|owned| drop(answer.send(task(owned)))));
        let outcome = answered.await.map_err(|_| Error::store(&self.store, "its thread has ended"));
        outcome?.map_err(|error| Error::store(&self.store, error))
    }

    pub(crate) async fn stop(self) {
        drop(self.tasks);
        let _ = tokio::time::timeout(STOP_LIMIT, self.ended).await;
    }
}
