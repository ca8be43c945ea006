//! One run of a collector, from opening the store to closing it.

use std::{
    convert::Infallible,
    future::pending,
    io::Write,
    net::SocketAddr,
    path::{Path, PathBuf},
    pin::pin,
    time::Duration,
};

use hostq_link::{BrokerSettings, Link, Outage};
use hostq_shared::{Entry, topology::LOOKUP_KEY, wire};
use hostq_store::{Gap, Pages, Store, StoreError};
use hostq_system::monitor;
use tokio::{sync::mpsc, task::JoinSet, time::timeout};

use crate::{
    Broker, Error, answer,
    history::History,
    lines::Printer,
    metrics::{Metrics, Summary},
    thread::{STOP_LIMIT, Thread},
};

const PRUNE_AT_LEAST_EVERY: Duration = Duration::from_secs(60);

/// Copies the history into one store. Stopping it at any moment, in any way, loses nothing.
pub struct Collector {
    broker: Broker,
    path: PathBuf,
    store: Store,
    keep: Option<Duration>,
    lines: Option<Box<dyn Write + Send>>,
    metrics: Option<SocketAddr>,
}

impl Collector {
    /// Opens the store, or makes it. A file that is in use, or is not a store of this format and
    /// namespace, is refused and left as it is.
    pub fn open(broker: Broker, store: impl AsRef<Path>) -> Result<Self, Error> {
        let path = store.as_ref().to_owned();
        let store = Store::open(&path, broker.names()).map_err(|e| Error::store(&path, e))?;
        Ok(Self { broker, path, store, keep: None, lines: None, metrics: None })
    }

    /// Deletes finished jobs that have not changed for `age`. By default nothing is deleted.
    pub fn keep(mut self, age: Duration) -> Self {
        self.keep = Some(age);
        self
    }

    /// Writes a JSON line for each task that becomes final, at least once. While `to` blocks,
    /// the lines wait in the store, and storing goes on.
    pub fn jsonl(mut self, to: impl Write + Send + 'static) -> Self {
        self.lines = Some(Box::new(to));
        self
    }

    /// Serves `/metrics` and `/health` over HTTP, to anyone who can reach `address`.
    pub fn metrics(mut self, address: SocketAddr) -> Self {
        self.metrics = Some(address);
        self
    }

    /// Stores what the history holds now, and returns.
    pub async fn drain(self) -> Result<Summary, Error> {
        let (run, printer) = self.start().await?;
        let outcome = run.print_during(run.drain(), printer, Duration::MAX).await;
        run.finish(outcome).await
    }

    /// Stores results as they come and answers look-ups, through any outage, until `stop` ends.
    pub async fn follow(self, stop: impl Future<Output = ()>) -> Result<Summary, Error> {
        let pages = self.store.pages().map_err(|e| Error::store(&self.path, e))?;
        let pages = Thread::start(self.path.clone(), pages);
        let (run, printer) = self.start().await?;
        let following = async {
            tokio::select! {
                () = stop => Ok(()),
                Err(error) = run.follow(&pages) => Err(error),
                Err(error) = run.keep_pruning() => Err(error),
            }
        };
        let outcome = run.print_during(following, printer, STOP_LIMIT).await;
        // The writer closes last, so that it can leave the store as a single file.
        pages.stop().await;
        run.finish(outcome).await
    }

    async fn start(self) -> Result<(Run, Option<Printer>), Error> {
        let link = Link::new(self.broker, "hostq collect");
        let (metrics, mut background) = (Metrics::default(), JoinSet::new());
        if let Some(address) = self.metrics {
            let monitor = monitor::bind(address).await.map_err(|e| Error::Metrics(address, e))?;
            tracing::info!("metrics are on {}", monitor.address().unwrap_or(address));
            background.spawn(metrics.clone().serve(monitor, link.clone()));
        }
        let (wake, printer) = self.lines.map(|to| Printer::start(self.path.clone(), to)).unzip();
        let writer = Writer { store: self.store, wake_printer: wake, metrics: metrics.clone() };
        let writer = Thread::start(self.path, writer);
        writer.run(Writer::report).await?;
        Ok((Run { link, writer, keep: self.keep, metrics, _background: background }, printer))
    }
}

/// What the store's thread owns.
struct Writer {
    store: Store,
    wake_printer: Option<mpsc::Sender<()>>,
    metrics: Metrics,
}

impl Writer {
    fn write(&mut self, entries: &[Entry], gap: Option<Gap>) -> Result<(), StoreError> {
        let written = self.store.write(entries, gap.as_ref(), self.wake_printer.is_some())?;
        if let Some(wake) = &self.wake_printer {
            // A full channel means that the printer will look again anyway.
            let _ = wake.try_send(());
        }
        self.metrics.count(entries.len() as u64, written, gap.is_some());
        if let Some(gap) = gap {
            tracing::warn!("{gap}");
        }
        self.report()
    }

    fn report(&mut self) -> Result<(), StoreError> {
        self.metrics.set_stored(&self.store.tally()?, self.store.bookmark()?.as_ref());
        Ok(())
    }
}

struct Run {
    link: Link,
    writer: Thread<Writer>,
    keep: Option<Duration>,
    metrics: Metrics,
    _background: JoinSet<()>,
}

impl Run {
    /// Prints lines beside `storing`, and then for at most `limit`. The rest stay in the store.
    async fn print_during(
        &self,
        storing: impl Future<Output = Result<(), Error>>,
        printer: Option<Printer>,
        limit: Duration,
    ) -> Result<(), Error> {
        let Some(printer) = printer else { return storing.await };
        let mut printing = pin!(self.print(printer));
        let stored = tokio::select! {
            stored = storing => stored,
            failed = &mut printing => return failed,
        };
        let last_lines = async {
            self.writer.run(|writer| Ok(writer.wake_printer.take())).await?;
            printing.await
        };
        stored.and(timeout(limit, last_lines).await.unwrap_or_else(|_| {
            tracing::warn!(
                "the lines that stdout has not taken stay in the store for the next run"
            );
            Ok(())
        }))
    }

    async fn print(&self, mut printer: Printer) -> Result<(), Error> {
        loop {
            while let Some((lines, last)) = self.writer.run(|w| w.store.unprinted()).await? {
                printer.print(lines).await?;
                self.writer.run(move |writer| writer.store.printed(last)).await?;
            }
            if !printer.await_more().await {
                return Ok(());
            }
        }
    }

    async fn drain(&self) -> Result<(), Error> {
        let mut history = self.resume().await?;
        self.metrics.set_link(Ok(()));
        while !history.has_reached_the_present() {
            self.store_next(&mut history).await?;
        }
        self.prune().await
    }

    async fn follow(&self, pages: &Thread<Pages>) -> Result<Infallible, Error> {
        let mut outage = Outage::default();
        loop {
            let Err(error) = self.follow_while_linked(pages, &mut outage).await;
            let Error::Broker(error) = error else { return Err(error) };
            self.metrics.set_link(Err(&error));
            outage.wait(&error).await;
        }
    }

    async fn follow_while_linked(
        &self,
        pages: &Thread<Pages>,
        outage: &mut Outage,
    ) -> Result<Infallible, Error> {
        // Resume before answering: an answer names an offset, and the history may have been replaced.
        let mut history = self.resume().await?;
        let lookups = self.link.listen(LOOKUP_KEY).await?;
        outage.over();
        self.metrics.set_link(Ok(()));
        let storing = async {
            loop {
                self.store_next(&mut history).await?;
            }
        };
        tokio::select! {
            failed = storing => failed,
            failed = answer::lookups(&self.link, lookups, pages) => failed,
        }
    }

    async fn resume(&self) -> Result<History, Error> {
        let bookmark = self.writer.run(|writer| writer.store.bookmark()).await?;
        let (history, first, gap) = History::resume(&self.link, bookmark).await?;
        if let Some(first) = first {
            self.writer.run(move |writer| writer.write(&[first], gap)).await?;
        }
        Ok(history)
    }

    async fn store_next(&self, history: &mut History) -> Result<(), Error> {
        match history.next_batch().await? {
            Some(entries) => self.writer.run(move |writer| writer.write(&entries, None)).await,
            None => self.resume().await.map(|resumed| *history = resumed),
        }
    }

    async fn keep_pruning(&self) -> Result<Infallible, Error> {
        let Some(keep) = self.keep else { return pending().await };
        loop {
            self.prune().await?;
            tokio::time::sleep(keep.clamp(Duration::from_secs(1), PRUNE_AT_LEAST_EVERY)).await;
        }
    }

    /// Prunes in small transactions, so that new results never wait for long.
    async fn prune(&self) -> Result<(), Error> {
        let Some(keep) = self.keep else { return Ok(()) };
        let (now, grace) = (wire::now(), self.link.broker().retention());
        while self.writer.run(move |writer| writer.store.prune(now, keep, grace)).await? > 0 {}
        self.writer.run(Writer::report).await
    }

    async fn finish(self, outcome: Result<(), Error>) -> Result<Summary, Error> {
        tokio::join!(self.writer.stop(), self.link.close());
        outcome.map(|()| self.metrics.summary())
    }
}
