//! A collector's settings, and its start and stop.

use std::{io::Write, net::SocketAddr, path::Path, time::Duration};

use hostq_link::{BrokerSettings, Link};
use hostq_store::{Location, Reader};
use hostq_system::monitor;
use prometheus_client::registry::Registry;
use tokio::{sync::watch, task::JoinSet, time::timeout};

use crate::{
    Broker, Error,
    lines::Printer,
    metrics::{Metrics, Summary},
    pool_metrics::PoolMetrics,
    run::Run,
    thread::{STOP_LIMIT, Thread},
};

/// Copies the history into one store. Stopping it at any moment, in any way, loses nothing.
pub struct Collector {
    broker: Broker,
    store: Location,
    keep: Option<Duration>,
    lines: Option<(Box<dyn Write + Send>, Option<u64>)>,
    metrics: Option<SocketAddr>,
    stored: watch::Sender<Option<u64>>,
}

impl Collector {
    /// `store` is a SQLite file's path, or a `postgres://` URL. Nothing is opened yet.
    pub fn new(broker: Broker, store: &Path) -> Result<Self, Error> {
        let store = Location::parse(store)
            .map_err(|why| Error::Store { store: "that was named".into(), why })?;
        let stored = watch::Sender::new(None);
        Ok(Self { broker, store, keep: None, lines: None, metrics: None, stored })
    }

    /// The store.
    pub fn store(&self) -> &Location {
        &self.store
    }

    /// Changes once this collector has the store's lock, and then whenever it has stored a batch.
    pub fn progress(&self) -> watch::Receiver<Option<u64>> {
        self.stored.subscribe()
    }

    /// Deletes finished jobs that have not changed for `age`. By default nothing is deleted.
    pub fn keep(mut self, age: Duration) -> Self {
        self.keep = Some(age);
        self
    }

    /// Writes a JSON line for each result after the cursor, or else for each that is not printed
    /// yet. While `to` blocks, storing goes on. With a cursor, a store that another collector writes
    /// to is only read.
    pub fn jsonl(mut self, to: impl Write + Send + 'static, after_cursor: Option<u64>) -> Self {
        self.lines = Some((Box::new(to), after_cursor));
        self
    }

    /// Serves `/metrics` and `/health` over HTTP, to anyone who can reach `address`.
    pub fn metrics(mut self, address: SocketAddr) -> Self {
        self.metrics = Some(address);
        self
    }

    /// Stores what the history holds now, and returns.
    pub async fn drain(self) -> Result<Summary, Error> {
        let (run, _background) = self.start(false).await?;
        let outcome = run.through_outages().await;
        finish(run, outcome).await
    }

    /// Stores results as they come and answers readers, through any outage, until `stop` ends.
    pub async fn follow(self, stop: impl Future<Output = ()>) -> Result<Summary, Error> {
        let (run, _background) = self.start(true).await?;
        let outcome = tokio::select! {
            () = stop => None,
            outcome = run.through_outages() => Some(outcome),
        };
        let outcome = match outcome {
            Some(outcome) => outcome,
            None => timeout(STOP_LIMIT, run.print_last_lines()).await.unwrap_or_else(|_| {
                tracing::warn!(
                    "the lines that stdout has not taken stay in the store for the next run"
                );
                Ok(())
            }),
        };
        finish(run, outcome).await
    }

    async fn start(self, follows: bool) -> Result<(Run, JoinSet<()>), Error> {
        let Self { broker, store, keep, lines, .. } = self;
        let namespace = broker.names().clone();
        let reader = || Reader::new(store.clone(), namespace.clone());
        let (link, metrics, mut background) =
            (Link::new(broker.clone(), "hostq collect"), Metrics::default(), JoinSet::new());
        if let Some(address) = self.metrics {
            let monitor = monitor::bind(address).await.map_err(|e| Error::Metrics(address, e))?;
            tracing::info!("metrics are on {}", monitor.address().unwrap_or(address));
            let (pools, mut registry) = (PoolMetrics::default(), Registry::default());
            pools.register(registry.sub_registry_with_prefix("hostq_pool"));
            background.spawn(pools.keep_measuring(broker, Thread::start(&store, reader())));
            background.spawn(metrics.clone().serve(monitor, registry, link.clone()));
        }
        let run = Run {
            writer: Thread::start(&store, None),
            reader: Thread::start(&store, reader()),
            printer: lines.map(|(to, after)| Printer::start(&store, reader(), to, after)),
            stored: self.stored,
            store,
            link,
            follows,
            keep,
            metrics,
        };
        Ok((run, background))
    }
}

async fn finish(run: Run, outcome: Result<(), Error>) -> Result<Summary, Error> {
    let limit = if run.metrics.is_writing() { STOP_LIMIT } else { Duration::ZERO };
    let closing = async {
        run.reader.stop(limit).await;
        if let Some(printer) = run.printer {
            // By now it has printed all, or is blocked by its reader.
            printer.thread.stop(limit / 10).await;
        }
        // The writer closes last, so that it can leave a SQLite store as a single file.
        run.writer.stop(limit).await;
    };
    tokio::join!(closing, run.link.close());
    outcome.map(|()| run.metrics.summary())
}
