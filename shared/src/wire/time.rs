//! Times, as the wire and `--json` carry them.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serializer;

/// The present, to the millisecond, which is all that the wire carries.
pub fn now() -> Timestamp {
    let now = Timestamp::now();
    Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now)
}

/// `time + span`, or the end of time.
pub fn later(time: Timestamp, span: Duration) -> Timestamp {
    time.checked_add(span).unwrap_or(Timestamp::MAX)
}

/// A duration as the wire carries it, rounded up so that a limit never becomes zero.
pub fn milliseconds(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}

/// Always three decimals, so that times sort as text.
pub fn sortable_time<S: Serializer>(time: &Timestamp, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(&format_args!("{time:.3}"))
}

/// The same, or null.
pub fn sortable_time_if_any<S: Serializer>(
    time: &Option<Timestamp>,
    to: S,
) -> Result<S::Ok, S::Error> {
    match time {
        Some(time) => sortable_time(time, to),
        None => to.serialize_none(),
    }
}
