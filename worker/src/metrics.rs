//! What the worker tells Prometheus, and a health check.

use std::time::Duration;

use hostq_shared::State;
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

pub(crate) struct Metrics {
    attempts: Family<[(&'static str, &'static str); 1], Counter>,
    durations: Histogram,
    pub(crate) running: Gauge,
    pub(crate) backlog: Gauge,
    pub(crate) outbox_bytes: Gauge,
    pub(crate) link_up: Gauge,
    pub(crate) journal_up: Gauge,
    pub(crate) drained: Gauge,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            attempts: Family::default(),
            durations: Histogram::new(exponential_buckets(0.001, 4.0, 13)),
            running: Gauge::default(),
            backlog: Gauge::default(),
            outbox_bytes: Gauge::default(),
            link_up: Gauge::default(),
            journal_up: Gauge::default(),
            drained: Gauge::default(),
        }
    }
}

impl Metrics {
    pub(crate) fn count(&self, state: State, duration: Option<Duration>) {
        self.attempts.get_or_create(&[("state", state.as_str())]).inc();
        if let Some(duration) = duration {
            self.durations.observe(duration.as_secs_f64());
        }
    }

    pub(crate) fn registry(&self) -> Registry {
        let mut registry = Registry::with_prefix("hostq_worker");
        registry.register("tasks", "Attempts that ended, by state", self.attempts.clone());
        registry.register("task_duration_seconds", "How long attempts ran", self.durations.clone());
        for (name, help, gauge) in [
            ("running", "Tasks that are running", &self.running),
            ("backlog", "Tasks in the journal that wait to start", &self.backlog),
            ("outbox_bytes", "Results that the broker has not confirmed", &self.outbox_bytes),
            ("link_up", "Whether the worker is connected", &self.link_up),
            ("journal_up", "Whether the journal can be written", &self.journal_up),
            ("drained", "Whether the worker is drained", &self.drained),
        ] {
            registry.register(name, help, gauge.clone());
        }
        registry
    }
}
