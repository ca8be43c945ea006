//! Comparing a time with the broker's clock.

use std::time::Duration;

use hostq_shared::{topology::Stream, wire::Marker};
use jiff::Timestamp;

use crate::{BrokerError, Link, Position};

/// Clocks that are further apart than this make requests lapse and deadlines pass early.
pub const CLOCK_TOLERANCE: Duration = Duration::from_secs(30);

impl Link {
    /// Whether the broker's clock has reached `time`, to the second. It adds two markers to `stream`.
    ///
    /// AMQP cannot ask the time. But a stream stamps what it stores, so a reader that starts at
    /// `time` gets a marker that was stored just now only if that time has come.
    pub async fn clock_has_reached(
        &self,
        stream: Stream,
        time: Timestamp,
    ) -> Result<bool, BrokerError> {
        self.mark(stream, Marker::fresh()).await?;
        let marked = self.last_offset(stream).await?;
        let mut reader = self.read(stream, Position::Time(time)).await?;
        // A reader that starts in the future would otherwise get nothing.
        self.mark(stream, Marker::fresh()).await?;
        Ok(reader.next_due().await?.offset <= marked)
    }
}
