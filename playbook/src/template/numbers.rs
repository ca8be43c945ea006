//! Filters on numbers, sizes, chance and time.

use std::sync::Arc;

use jiff::tz::TimeZone;
use jiff::{Timestamp, Zoned};
use minijinja::value::{Object, ObjectRepr};
use minijinja::{Error, ErrorKind, State, Value};

use super::call::{Answer, Entry, FilterCall, number};
use super::scope::scope_of;
use super::value::{invalid, items};
use crate::replay::seed_from;

const UNITS: [&str; 7] = ["Bytes", "KB", "MB", "GB", "TB", "PB", "EB"];

pub(super) const FILTERS: &[Entry] = &[
    ("int", "default base", |input, call| {
        let base = if input.as_str().is_some() { call.number("base", 10.0)? } else { 10.0 };
        let whole = whole(input, (base as u32).clamp(2, 36)).or(float(input).map(|n| n as i128));
        let small = whole.map(|n| i64::try_from(n).map_or(n.into(), Value::from));
        Ok(small.or_else(|| call.given("default").cloned()).unwrap_or(0.into()))
    }),
    ("float", "default", |input, call| {
        let number = float(input).map(Value::from);
        Ok(number.or_else(|| call.given("default").cloned()).unwrap_or(0.0.into()))
    }),
    ("pow", "y", |input, call| Ok(number(input)?.powf(number(call.need("y")?)?).into())),
    ("root", "base", |input, call| {
        Ok(number(input)?.powf(call.number("base", 2.0)?.recip()).into())
    }),
    ("log", "base", |input, call| {
        let (x, base) = (number(input)?, call.number("base", std::f64::consts::E)?);
        Ok(Value::from(if base == 10.0 { x.log10() } else { x.log(base) }))
    }),
    ("human_readable", "isbits unit", |input, call| {
        let size = number(input)?;
        let fits = |power: &usize| match call.get("unit") {
            Some(unit) => UNITS[*power].starts_with(&unit.to_string().to_uppercase()),
            None => size >= 1024_f64.powi(*power as i32),
        };
        let power = (0..UNITS.len()).rev().find(fits).unwrap_or(0);
        let mut unit = UNITS[power].to_owned();
        if call.flag("isbits", false) {
            unit = unit.replace("Bytes", "bits").replace('B', "b");
        }
        Ok(format!("{:.2} {unit}", size / 1024_f64.powi(power as i32)).into())
    }),
    ("human_to_bytes", "default_unit isbits", |input, call| {
        let text = input.to_string();
        let (amount, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let unit = if unit.is_empty() { call.text("default_unit", "B") } else { unit.into() };
        let initial = unit.chars().next().unwrap_or('B').to_ascii_uppercase();
        let power = UNITS.iter().position(|unit| unit.starts_with(initial));
        let power = power.ok_or_else(|| invalid(format!("`{unit}` is not a unit of size")))?;
        Ok(((number(&amount.into())? * 1024_f64.powi(power as i32)).round() as i64).into())
    }),
    ("random", "start step seed", |input, call| {
        let mut rng = rng(call)?;
        if !input.is_integer() {
            return rng
                .choice(items(input)?)
                .ok_or_else(|| invalid("there is nothing to choose from"));
        }
        let (start, step) = (call.number("start", 0.0)?, call.number("step", 1.0)?.max(1.0));
        match ((number(input)? - start) / step).ceil() as u64 {
            0 => Err(invalid("there is nothing to choose from")),
            choices => Ok(((start + step * rng.u64(..choices) as f64) as i64).into()),
        }
    }),
    ("shuffle", "seed", |input, call| {
        let mut items = items(input)?;
        rng(call)?.shuffle(&mut items);
        Ok(items.into())
    }),
    ("strftime", "second utc", |input, call| {
        let time = match call.get("second") {
            Some(second) => Timestamp::from_second(number(second)? as i64).map_err(invalid)?,
            None => clock(call.state)?,
        };
        strftime(&zoned(time, call.flag("utc", false)), &input.to_string())
    }),
];

fn whole(input: &Value, base: u32) -> Option<i128> {
    let text = input.to_string().trim().replace('_', "").to_lowercase();
    let prefix = [(16, "0x"), (8, "0o"), (2, "0b")].into_iter().find(|(own, _)| *own == base);
    let digits = prefix.and_then(|(_, prefix)| text.strip_prefix(prefix));
    i128::from_str_radix(digits.unwrap_or(&text), base).ok()
}

fn float(input: &Value) -> Option<f64> {
    let is_flag = input.kind() == minijinja::value::ValueKind::Bool;
    if is_flag { Some(input.is_true().into()) } else { super::value::number(input) }
}

fn rng(call: &FilterCall) -> Result<fastrand::Rng, Error> {
    let origin = &scope_of(call.state)?.origin;
    let given = call.get("seed").map(|seed| seed_from(&seed.to_string()));
    Ok(fastrand::Rng::with_seed(given.unwrap_or_else(|| origin.replay.seed(&origin.host))))
}

fn clock(state: &State) -> Result<Timestamp, Error> {
    let origin = &scope_of(state)?.origin;
    let now = origin.replay.memoize(&origin.host, "the time", || Ok(Timestamp::now().to_string()));
    now.map_err(invalid)?.parse().map_err(invalid)
}

fn zoned(time: Timestamp, utc: bool) -> Zoned {
    time.to_zoned(if utc { TimeZone::UTC } else { TimeZone::system() })
}

fn strftime(time: &Zoned, format: &str) -> Answer {
    jiff::fmt::strtime::format(format.replace("%f", "%6f"), time).map(Value::from).map_err(invalid)
}

pub(super) fn now(call: &FilterCall) -> Answer {
    let time = zoned(clock(call.state)?, call.flag("utc", false));
    match call.get("fmt") {
        Some(format) => strftime(&time, &format.to_string()),
        None => Ok(Value::from_object(DateTime(time))),
    }
}

/// As much of Python's `datetime` as playbooks use on `now()`.
#[derive(Debug)]
struct DateTime(Zoned);

impl Object for DateTime {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        Some(match key.as_str()? {
            "year" => self.0.year().into(),
            "month" => self.0.month().into(),
            "day" => self.0.day().into(),
            "hour" => self.0.hour().into(),
            "minute" => self.0.minute().into(),
            "second" => self.0.second().into(),
            _ => return None,
        })
    }

    fn call_method(self: &Arc<Self>, _: &mut State, method: &str, args: &[Value]) -> Answer {
        match (method, args) {
            ("strftime", [format]) => strftime(&self.0, &format.to_string()),
            ("isoformat", []) => strftime(&self.0, "%Y-%m-%dT%H:%M:%S.%f"),
            ("timestamp", []) => Ok(self.0.timestamp().as_duration().as_secs_f64().into()),
            ("weekday", []) => Ok(self.0.weekday().to_monday_zero_offset().into()),
            _ => Err(ErrorKind::UnknownMethod.into()),
        }
    }

    fn render(self: &Arc<Self>, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.0.strftime("%Y-%m-%d %H:%M:%S.%6f"))
    }
}
