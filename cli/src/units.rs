//! Durations, sizes, times and pairs, as flags and the config file spell them.

pub use hostq_shared::spec::parse_duration as duration;
use hostq_shared::text::quoted;
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};

/// `64KiB` or `1.5GB`. A bare number is bytes.
pub fn size(typed: &str) -> Result<u64, String> {
    let parsed = typed.parse::<bytesize::ByteSize>().map(|size| size.0);
    parsed.map_err(|_| format!("{} is not a size like 64KiB or 1GiB", quoted(typed)))
}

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_tell_binary_units_from_decimal_ones() {
        assert_eq!([size("1GiB"), size("1 kB"), size("12")], [Ok(1 << 30), Ok(1000), Ok(12)]);
        assert!(size("-1").is_err() && size("big").is_err());
    }
}
