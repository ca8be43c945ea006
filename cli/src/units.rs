//! Durations, times and pairs, as flags spell them.

pub use hostq_shared::spec::parse_duration as duration;
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};

/// A time, which is local unless it has an offset, or a duration before now.
pub fn moment(typed: &str) -> Result<Timestamp, String> {
    let local = || typed.parse::<DateTime>().ok()?.to_zoned(TimeZone::system()).ok();
    let ago = || Timestamp::now().checked_sub(duration(typed).ok()?).ok();
    let parsed = typed.parse().ok().or_else(|| Some(local()?.timestamp())).or_else(ago);
    parsed
        .ok_or_else(|| "write an age like 2h, or a time like 2026-12-25 or 2026-12-25T16:10".into())
}

/// `KEY=VALUE`, split at the first `=`.
pub fn pair(typed: &str) -> Result<(String, String), String> {
    match typed.split_once('=') {
        Some((key, value)) if !key.is_empty() => Ok((key.into(), value.into())),
        _ => Err("write it as KEY=VALUE".into()),
    }
}
