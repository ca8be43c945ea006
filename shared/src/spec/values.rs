//! Durations, amounts and file contents, as people write them.

use std::{str::FromStr, time::Duration};

use jiff::{Timestamp, Zoned, civil::DateTime, tz::TimeZone};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use crate::{text::quoted, wire::Bytes};

/// Far from where adding it to the clock would overflow.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// A spec, or one of its values, is malformed or past a limit.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct SpecError(pub(super) String);

/// Reads `90s`, `1h30m` or `500ms`. A bare number is seconds.
pub fn parse_duration(typed: &str) -> Result<Duration, SpecError> {
    let parsed = match typed.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        // To humantime `5M` is five months, which nobody means.
        Err(_) if typed.contains('M') => None,
        Err(_) => humantime::parse_duration(typed).ok(),
    };
    let fault = match parsed {
        Some(duration) if duration <= LONGEST => return Ok(duration),
        Some(_) => "is past the limit of 100 years",
        None => "is not a duration like 30s, 5m, 2h or 7d",
    };
    Err(SpecError(format!("{} {fault}", quoted(typed))))
}

/// A time, which is local unless it has an offset.
pub fn parse_time(typed: &str) -> Result<Timestamp, String> {
    let local =
        || Some(typed.parse::<DateTime>().ok()?.to_zoned(TimeZone::system()).ok()?.timestamp());
    let in_zone = || Some(typed.parse::<Zoned>().ok()?.timestamp());
    let parsed = typed.parse().ok().or_else(in_zone).or_else(local);
    parsed
        .ok_or_else(|| "write a time like 2026-12-25, 2026-12-25T16:10 or 2026-12-25T16:10Z".into())
}

/// As [`parse_time`], or a duration before now.
pub fn parse_moment(typed: &str) -> Result<Timestamp, String> {
    let ago = || Timestamp::now().checked_sub(parse_duration(typed).ok()?).ok();
    let parsed = parse_time(typed).ok().or_else(ago);
    parsed
        .ok_or_else(|| "write an age like 2h, or a time like 2026-12-25 or 2026-12-25T16:10".into())
}

/// `KEY=VALUE`, split at the first `=`.
pub fn parse_pair(typed: &str) -> Result<(String, String), String> {
    match typed.split_once('=') {
        Some((key, value)) if !key.is_empty() => Ok((key.into(), value.into())),
        _ => Err("write it as KEY=VALUE".into()),
    }
}

/// A duration, written like `500ms`, `30s` or `1h30m`.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct DurationText(pub Duration);

impl TryFrom<String> for DurationText {
    type Error = SpecError;

    fn try_from(typed: String) -> Result<Self, SpecError> {
        parse_duration(&typed).map(Self)
    }
}

impl Serialize for DurationText {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(&humantime::format_duration(self.0))
    }
}

/// A number of tasks, like `3`, or a share of the job's, like `"25%"`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "WrittenAmount", into = "WrittenAmount")]
#[schemars(with = "WrittenAmount")]
pub enum Amount {
    /// This many.
    Tasks(u32),
    /// This share, rounded down.
    Percent(u32),
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a number like 3, or a share like \"25%\"")]
pub(super) enum WrittenAmount {
    Number(u32),
    Text(String),
}

impl Amount {
    /// How many tasks this is, in a job of `size`.
    pub fn of(self, size: u32) -> u32 {
        match self {
            Self::Tasks(count) => count,
            Self::Percent(share) => (u64::from(size) * u64::from(share.min(100)) / 100) as u32,
        }
    }
}

impl FromStr for Amount {
    type Err = SpecError;

    fn from_str(typed: &str) -> Result<Self, SpecError> {
        let amount = match typed.strip_suffix('%') {
            Some(share) => share.parse().ok().filter(|share| *share <= 100).map(Self::Percent),
            None => typed.parse().ok().map(Self::Tasks),
        };
        amount.ok_or_else(|| {
            SpecError(format!("{} is neither a number like 3 nor a share like 25%", quoted(typed)))
        })
    }
}

impl TryFrom<WrittenAmount> for Amount {
    type Error = SpecError;

    fn try_from(written: WrittenAmount) -> Result<Self, SpecError> {
        match written {
            WrittenAmount::Number(count) => Ok(Self::Tasks(count)),
            WrittenAmount::Text(typed) => typed.parse(),
        }
    }
}

impl From<Amount> for WrittenAmount {
    fn from(amount: Amount) -> Self {
        match amount {
            Amount::Tasks(count) => Self::Number(count),
            Amount::Percent(share) => Self::Text(format!("{}%", share.min(100))),
        }
    }
}

/// The content of a file: text, or `{"base64": "…"}` for any bytes.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields, expecting = "expected text, or {\"base64\": \"…\"}")]
pub enum Content {
    /// UTF-8 text.
    Text(String),
    /// Any bytes.
    Binary {
        /// The bytes.
        base64: Bytes,
    },
}

impl Content {
    pub(super) fn to_bytes(&self) -> Bytes {
        match self {
            Self::Text(text) => Bytes(text.as_bytes().into()),
            Self::Binary { base64 } => base64.clone(),
        }
    }
}

impl From<Vec<u8>> for Content {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Binary { base64: Bytes(bytes) }
    }
}
