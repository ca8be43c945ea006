//! Durations, sizes, times and pairs, as flags and the config file spell them.

use std::time::Duration;

use hostq_shared::text::quoted;
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};

/// Far from where adding it to the clock would overflow.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// `90s`, `1h30m` or `500ms`. A bare number is seconds.
pub fn duration(typed: &str) -> Result<Duration, String> {
    let parsed = match typed.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        // To humantime `5M` is five months, which nobody means.
        Err(_) if typed.contains('M') => None,
        Err(_) => humantime::parse_duration(typed).ok(),
    };
    match parsed {
        Some(duration) if duration <= LONGEST => Ok(duration),
        Some(_) => Err(format!("{} is past the limit of 100 years", quoted(typed))),
        None => Err(format!("{} is not a duration like 30s, 5m, 2h or 7d", quoted(typed))),
    }
}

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
    fn a_bare_number_is_seconds_and_a_doubtful_duration_is_refused() {
        for (typed, milliseconds) in [("90", 90_000), ("0.5", 500), ("1m30s", 90_000), ("0", 0)] {
            assert_eq!(duration(typed), Ok(Duration::from_millis(milliseconds)));
        }
        for bad in ["", "-1", "nan", "inf", "1e19", "5M", "soon", "16:10", "999999999999d"] {
            assert!(duration(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn sizes_tell_binary_units_from_decimal_ones() {
        assert_eq!([size("1GiB"), size("1 kB"), size("12")], [Ok(1 << 30), Ok(1000), Ok(12)]);
        assert!(size("-1").is_err() && size("big").is_err());
    }
}
