//! This machine's clock against the broker's.

use std::time::Duration;

use hostq_shared::{
    link::{BrokerError, Link, Position},
    topology::Stream,
    wire::{self, Marker},
};
use jiff::Timestamp;

use super::{access::Access, finding::Finding};

/// Further apart than this, clocks make requests lapse and deadlines pass early.
pub const TOLERANCE: Duration = Duration::from_secs(30);
pub const FIX: &str = "set the clocks by NTP; `timedatectl` shows whether that is on";

/// AMQP cannot ask the time, but a stream stamps what it stores, and can be read from a time on.
pub async fn check(link: &Link, access: &Access) -> Result<Finding, BrokerError> {
    let Some(stream) = access.stream else {
        return Ok(Finding::skipped("clock", "this user may read no stream to tell the time by"));
    };
    let earliest = wire::now().checked_sub(TOLERANCE).unwrap_or_default();
    link.mark(stream, Marker::fresh()).await?;
    let offset = link.last_offset(stream).await?;
    let latest = wire::later(wire::now(), TOLERANCE);
    let side = if !is_stamped_from(link, stream, offset, earliest).await? {
        "ahead of"
    } else if is_stamped_from(link, stream, offset, latest).await? {
        "behind"
    } else {
        return Ok(Finding::ok("clock", format!("within {TOLERANCE:?} of the broker's")));
    };
    let detail = format!("this machine's clock is more than {TOLERANCE:?} {side} the broker's");
    Ok(Finding::failure("clock", detail, FIX))
}

/// Whether the broker stored the message at `offset` no earlier than `time`, by its own clock.
async fn is_stamped_from(
    link: &Link,
    stream: Stream,
    offset: u64,
    time: Timestamp,
) -> Result<bool, BrokerError> {
    let mut reader = link.read(stream, Position::Time(time)).await?;
    link.mark(stream, Marker::fresh()).await?;
    Ok(reader.next_due().await?.offset <= offset)
}
