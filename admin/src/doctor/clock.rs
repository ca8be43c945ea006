//! This machine's clock against the broker's.

use hostq_link::{BrokerError, CLOCK_TOLERANCE as TOLERANCE, Link};
use hostq_shared::wire;

use super::{access::Access, finding::Finding};

pub const FIX: &str = "set the clocks by NTP; `timedatectl` shows whether that is on";

pub async fn check(link: &Link, access: &Access) -> Result<Finding, BrokerError> {
    let Some(stream) = access.stream else {
        return Ok(Finding::skipped("clock", "this user may read no stream to tell the time by"));
    };
    let earliest = wire::now().checked_sub(TOLERANCE).unwrap_or_default();
    let latest = wire::later(wire::now(), TOLERANCE);
    let side = if !link.clock_has_reached(stream, earliest).await? {
        "ahead of"
    } else if link.clock_has_reached(stream, latest).await? {
        "behind"
    } else {
        return Ok(Finding::ok("clock", format!("within {TOLERANCE:?} of the broker's")));
    };
    let detail = format!("this machine's clock is more than {TOLERANCE:?} {side} the broker's");
    Ok(Finding::failure("clock", detail, FIX))
}
