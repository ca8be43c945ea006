//! A collector's metrics, its health and the summary of a run.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use hostq_link::{BrokerError, Link};
use hostq_shared::{
    State,
    topology::Stream,
    wire::{self, STATES},
};
use hostq_store::{Bookmark, Written};
use hostq_system::monitor::Monitor;
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

const MEASURE_LAG_EVERY: Duration = Duration::from_secs(5);

/// What one run did.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// Tasks that became final, or changed from one final state to another.
    pub results: u64,
    /// Tasks in the store that are not final.
    pub unfinished: u64,
    /// Gaps found in the history. Each is logged, and is a row of the table `gaps`.
    pub gaps: u64,
    /// Messages of a newer hostq, which are kept for look-ups but change no row.
    pub unreadable: u64,
}

#[derive(Clone, Default)]
pub(crate) struct Metrics {
    tasks: Family<[(&'static str, &'static str); 1], Gauge>,
    messages: Counter,
    results: Counter,
    gaps: Counter,
    unreadable: Counter,
    link_up: Gauge,
    lag_messages: Gauge,
    lag_seconds: Gauge,
    latest: Arc<Mutex<Latest>>,
}

#[derive(Default)]
struct Latest {
    bookmark: Option<Bookmark>,
    outage: Option<String>,
}

impl Metrics {
    pub(crate) fn count(&self, messages: u64, written: Written, gap: bool) {
        self.messages.inc_by(messages);
        self.results.inc_by(written.results);
        self.unreadable.inc_by(written.unreadable);
        self.gaps.inc_by(gap.into());
    }

    pub(crate) fn set_stored(&self, tally: &[(State, i64)], bookmark: Option<&Bookmark>) {
        for (state, tasks) in tally {
            self.tasks_in(*state).set(*tasks);
        }
        self.latest().bookmark = bookmark.cloned();
    }

    pub(crate) fn set_link(&self, state: Result<(), &BrokerError>) {
        self.latest().outage = state.err().map(BrokerError::to_string);
        self.link_up.set(state.is_ok().into());
    }

    pub(crate) fn summary(&self) -> Summary {
        let open = STATES.into_iter().filter(|state| !state.is_final());
        let unfinished = open.map(|state| self.tasks_in(state).get().unsigned_abs()).sum();
        let (gaps, unreadable) = (self.gaps.get(), self.unreadable.get());
        Summary { results: self.results.get(), unfinished, gaps, unreadable }
    }

    pub(crate) async fn serve(self, monitor: Monitor, link: Link) {
        let metrics = self.clone();
        let health = move || match metrics.link_up.get() {
            0 => Err(metrics.latest().outage.clone().unwrap_or("not connected yet".into())),
            _ => Ok(()),
        };
        tokio::join!(monitor.serve(self.registry(), health), self.keep_measuring_lag(&link));
    }

    async fn keep_measuring_lag(&self, link: &Link) {
        loop {
            if let Ok(end) = link.last_offset(Stream::History).await {
                let bookmark = self.latest().bookmark.clone();
                let behind = bookmark.as_ref().map_or(end + 1, |at| end.saturating_sub(at.offset));
                let since = bookmark.and_then(|at| at.sent_at).filter(|_| behind > 0);
                let age = since.map_or(0, |since| wire::now().as_second() - since.as_second());
                self.lag_messages.set(behind.cast_signed());
                self.lag_seconds.set(age.max(0));
            }
            tokio::time::sleep(MEASURE_LAG_EVERY).await;
        }
    }

    fn registry(&self) -> Registry {
        let mut registry = Registry::with_prefix("hostq_collector");
        registry.register("tasks", "Tasks in the store, by state", self.tasks.clone());
        for (name, help, counter) in [
            ("messages", "Messages read from the history", &self.messages),
            ("results", "Tasks that became final", &self.results),
            ("gaps", "Gaps found in the history", &self.gaps),
            ("unreadable", "Messages of a newer hostq that were kept unread", &self.unreadable),
        ] {
            registry.register(name, help, counter.clone());
        }
        for (name, help, gauge) in [
            ("link_up", "Whether the history is being read", &self.link_up),
            ("lag_messages", "Messages in the history that are not stored yet", &self.lag_messages),
            ("lag_seconds", "Age of the last message stored, while more wait", &self.lag_seconds),
        ] {
            registry.register(name, help, gauge.clone());
        }
        registry
    }

    fn tasks_in(&self, state: State) -> Gauge {
        self.tasks.get_or_create(&[("state", state.as_str())]).clone()
    }

    fn latest(&self) -> MutexGuard<'_, Latest> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
