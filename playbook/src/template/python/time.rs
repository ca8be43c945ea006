//! As much of Python's `datetime` and `timedelta` as playbooks use on `now()`.

use std::cmp::Ordering;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, Zoned, civil};
use minijinja::{Error, Value};

use super::as_text;
use super::objects::plain_object;
use crate::template::Origin;
use crate::template::value::{Answer, invalid, unsupported};

pub(super) const METHODS: &str = "isoformat strftime timestamp total_seconds weekday";
const MICROS_A_DAY: i64 = 86_400_000_000;

/// A time with no zone, to the microsecond.
#[derive(Debug)]
pub(in crate::template) struct DateTime(pub civil::DateTime);
plain_object!(DateTime, |time| time.text(' '));

/// A number of microseconds.
#[derive(Debug)]
pub(in crate::template) struct TimeDelta(pub i64);
plain_object!(TimeDelta, |delta| delta.text(), is_true: delta.0 != 0);

impl DateTime {
    pub fn at(time: Timestamp, utc: bool) -> Self {
        let time = Timestamp::from_microsecond(time.as_microsecond()).unwrap_or(time);
        Self(zoned(time, utc).datetime())
    }

    pub fn text(&self, separator: char) -> String {
        let fraction = if self.0.subsec_nanosecond() == 0 { "" } else { ".%6f" };
        self.0.strftime(&format!("%Y-%m-%d{separator}%H:%M:%S{fraction}")).to_string()
    }

    fn local(&self) -> Result<Zoned, Error> {
        self.0.to_zoned(TimeZone::system()).map_err(invalid)
    }

    pub fn strftime(&self, format: &str) -> Answer {
        strftime(&self.local()?, format, |letter| match letter {
            'f' => Some("%6f"),
            'z' | 'Z' => Some(""),
            _ => None,
        })
    }
}

impl TimeDelta {
    fn text(&self) -> String {
        let days = match self.0.div_euclid(MICROS_A_DAY) {
            0 => String::new(),
            days @ (1 | -1) => format!("{days} day, "),
            days => format!("{days} days, "),
        };
        let (seconds, micros) =
            (self.0.rem_euclid(MICROS_A_DAY) / 1_000_000, self.0.rem_euclid(1_000_000));
        let fraction = if micros == 0 { String::new() } else { format!(".{micros:06}") };
        format!("{days}{}:{:02}:{:02}{fraction}", seconds / 3600, seconds / 60 % 60, seconds % 60)
    }
}

/// The time, which a resumed play sees again.
pub(in crate::template) fn clock(origin: &Origin) -> Result<Timestamp, Error> {
    let now = origin.replay.memoize(&origin.host, "the time", || Ok(Timestamp::now().to_string()));
    now.map_err(invalid)?.parse().map_err(invalid)
}

pub(in crate::template) fn zoned(time: Timestamp, utc: bool) -> Zoned {
    time.to_zoned(if utc { TimeZone::UTC } else { TimeZone::system() })
}

/// `special` gives jiff's format for a letter that Python's `time` and `datetime` read differently.
pub(in crate::template) fn strftime(
    time: &Zoned,
    format: &str,
    special: fn(char) -> Option<&'static str>,
) -> Answer {
    let (mut translated, mut chars) = (String::new(), format.chars().peekable());
    while let Some(c) = chars.next() {
        if c != '%' {
            translated.push(c);
            continue;
        }
        let flag = chars.next_if(|flag| "-_0^".contains(*flag));
        let letter = chars.next().unwrap_or(' ');
        match (special(letter), letter) {
            (Some(own), _) => translated += own,
            (_, 'c') => translated += "%a %b %e %H:%M:%S %Y",
            (_, 'x') => translated += "%m/%d/%y",
            (_, 'X') => translated += "%H:%M:%S",
            (_, 'r') => translated += "%I:%M:%S %p",
            _ if "%AaBbCDdeFGgHhIjklMmnPpRSsTtUuVWwYyZz".contains(letter) => {
                translated.extend(['%'].into_iter().chain(flag).chain([letter]));
            }
            _ => return Err(unsupported(format!("the time format `%{letter}`"))),
        }
    }
    jiff::fmt::strtime::format(translated, time).map(Value::from).map_err(invalid)
}

pub(super) fn attribute(value: &Value, name: &str) -> Option<Value> {
    if let Some(TimeDelta(micros)) = value.downcast_object_ref() {
        return match name {
            "days" => Some(micros.div_euclid(MICROS_A_DAY).into()),
            "seconds" => Some((micros.rem_euclid(MICROS_A_DAY) / 1_000_000).into()),
            _ => None,
        };
    }
    let DateTime(time) = value.downcast_object_ref()?;
    Some(match name {
        "year" => time.year().into(),
        "month" => time.month().into(),
        "day" => time.day().into(),
        "hour" => time.hour().into(),
        "minute" => time.minute().into(),
        "second" => time.second().into(),
        _ => return None,
    })
}

pub(super) fn call(value: &Value, method: &str, arguments: &[Value]) -> Option<Answer> {
    let seconds = |micros: i64| Value::from(micros as f64 / 1e6);
    if let (Some(TimeDelta(micros)), "total_seconds", []) =
        (value.downcast_object_ref(), method, arguments)
    {
        return Some(Ok(seconds(*micros)));
    }
    let time: &DateTime = value.downcast_object_ref()?;
    Some(match (method, arguments) {
        ("strftime", [format]) => as_text(format).and_then(|format| time.strftime(format)),
        ("isoformat", []) => Ok(time.text('T').into()),
        ("timestamp", []) => time.local().map(|time| seconds(time.timestamp().as_microsecond())),
        ("weekday", []) => Ok(time.0.weekday().to_monday_zero_offset().into()),
        _ => return None,
    })
}

pub(super) fn arithmetic(operator: &str, left: &Value, right: &Value) -> Option<Value> {
    let DateTime(time) = left.downcast_object_ref()?;
    if let (Some(DateTime(earlier)), "-") = (right.downcast_object_ref(), operator) {
        return Some(Value::from_object(TimeDelta(
            time.duration_since(*earlier).as_micros().try_into().ok()?,
        )));
    }
    let shift = SignedDuration::from_micros(right.downcast_object_ref::<TimeDelta>()?.0);
    let shifted = match operator {
        "+" => time.checked_add(shift),
        "-" => time.checked_sub(shift),
        _ => return None,
    };
    Some(Value::from_object(DateTime(shifted.ok()?)))
}

pub(super) fn compare(left: &Value, right: &Value) -> Option<Ordering> {
    let times = || {
        Some(
            left.downcast_object_ref::<DateTime>()?
                .0
                .cmp(&right.downcast_object_ref::<DateTime>()?.0),
        )
    };
    times().or_else(|| {
        Some(
            left.downcast_object_ref::<TimeDelta>()?
                .0
                .cmp(&right.downcast_object_ref::<TimeDelta>()?.0),
        )
    })
}
