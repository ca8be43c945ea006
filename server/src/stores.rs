//! The connections on which requests use the store.

use std::{sync::Arc, time::Duration};

use hostq_collector::{Error, Thread};
use hostq_shared::Namespace;
use hostq_store::{Location, Reader, ServerStore, StoreError};
use tokio::time::{sleep, timeout};

const CONNECTIONS: usize = 4;
const ANSWER_LIMIT: Duration = Duration::from_secs(10);
const TRY_AGAIN: Duration = Duration::from_millis(500);

pub(crate) struct Stores {
    pub(crate) location: Location,
    namespace: Namespace,
    /// Each request that uses a thread holds a clone of it.
    threads: Vec<Arc<Thread<ServerStore>>>,
}

impl Stores {
    pub(crate) fn new(location: &Location, namespace: &Namespace) -> Self {
        let (location, namespace) = (location.clone(), namespace.clone());
        let mut stores = Self { location, namespace, threads: Vec::new() };
        stores.threads = (0..CONNECTIONS).map(|_| stores.another().into()).collect();
        stores
    }

    /// A connection that is not shared.
    pub(crate) fn another(&self) -> Thread<ServerStore> {
        let store = ServerStore::new(self.location.clone(), self.namespace.clone());
        Thread::start(&self.location, store)
    }

    /// Makes or migrates the store. If it `waits`, it does so for a database that is away.
    pub(crate) async fn prepare(&self, waits: bool) -> Result<(), Error> {
        let mut has_warned = false;
        loop {
            let (store, namespace) = (self.location.clone(), self.namespace.clone());
            let prepare = move |_: &mut _| {
                let say = || tracing::warn!("migrating the store {store} to this hostq's format");
                ServerStore::prepare(&store, &namespace, say)
            };
            match self.threads[0].run(prepare).await {
                Err(error @ Error::Store { why: StoreError::Away(_), .. }) if waits => {
                    if !std::mem::replace(&mut has_warned, true) {
                        tracing::warn!("{error}; waiting for it");
                    }
                    sleep(TRY_AGAIN).await;
                }
                outcome => return outcome,
            }
        }
    }

    /// Runs `task` on the connection that is least busy.
    pub(crate) async fn run<R: Send + 'static>(
        &self,
        task: impl FnOnce(&mut ServerStore) -> Result<R, StoreError> + Send + 'static,
    ) -> Result<R, Error> {
        let least_busy = self.threads.iter().min_by_key(|thread| Arc::strong_count(thread));
        let thread = least_busy.unwrap_or(&self.threads[0]).clone();
        timeout(ANSWER_LIMIT, thread.run(task)).await.unwrap_or_else(|_| {
            let why = StoreError::Away(format!("it did not answer within {ANSWER_LIMIT:?}"));
            Err(Error::Store { store: self.location.to_string(), why })
        })
    }

    pub(crate) async fn read<R: Send + 'static>(
        &self,
        task: impl FnOnce(&mut Reader) -> Result<R, StoreError> + Send + 'static,
    ) -> Result<R, Error> {
        self.run(|store| task(&mut store.reader)).await
    }
}
