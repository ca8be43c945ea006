//! Waiting out an outage: backing off with jitter, and logging it once.

use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use crate::{BrokerError, BrokerErrorKind};

/// The state of one retry loop.
#[derive(Debug, Default)]
pub struct Outage(Option<Ongoing>);

#[derive(Debug)]
struct Ongoing {
    since: Instant,
    backoff: ExponentialBackoff,
    causes_logged: Vec<BrokerErrorKind>,
}

impl Outage {
    /// Notes a failure, logs it if its kind is new in this outage, and waits for the next try.
    pub async fn wait(&mut self, error: &BrokerError) {
        let ongoing = self.0.get_or_insert_with(|| Ongoing {
            since: Instant::now(),
            backoff: ExponentialBuilder::new()
                .with_min_delay(Duration::from_millis(50))
                .with_max_delay(Duration::from_secs(2))
                .with_jitter()
                .without_max_times()
                .build(),
            causes_logged: Vec::new(),
        });
        if ongoing.causes_logged.contains(&error.kind()) {
            tracing::debug!("{error}");
        } else {
            ongoing.causes_logged.push(error.kind());
            tracing::warn!("{error}; retrying until it works");
        }
        tokio::time::sleep(ongoing.backoff.next().unwrap_or_default()).await;
    }

    /// Notes a success, and logs how long the outage lasted if there was one.
    pub fn over(&mut self) {
        if let Some(ongoing) = self.0.take() {
            tracing::info!("the broker is back, after {:.1?}", ongoing.since.elapsed());
        }
    }
}
