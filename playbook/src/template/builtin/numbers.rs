//! Filters on numbers, sizes, chance and time.

use jiff::Timestamp;
use minijinja::{Error, Value};

use super::{Call, Entry};
use crate::template::python::objects::Omit;
use crate::template::python::random::Random;
use crate::template::python::strings::is_space;
use crate::template::python::time::{clock, strftime, zoned};
use crate::template::python::{self, Py, as_float, as_int, as_text, expected, int, is, view};
use crate::template::value::{Answer, invalid, is_map, items, unsupported};

/// The first letter of each unit of size, and the start of its name.
const UNITS: [(char, &str); 9] = [
    ('B', ""),
    ('K', "kilo"),
    ('M', "mega"),
    ('G', "giga"),
    ('T', "tera"),
    ('P', "peta"),
    ('E', "exa"),
    ('Z', "zetta"),
    ('Y', "yotta"),
];

pub(super) const FILTERS: &[Entry] = &[
    ("int", "default base", |input, call| {
        let exact = match view(input)? {
            Py::Text(text) => whole(text, call.int("base", 10)?)?,
            _ => as_int(input).ok(),
        };
        match (
            exact,
            float(input)?
                .filter(|number| number.is_finite() || input.is_number() && !number.is_nan()),
        ) {
            (Some(number), _) => Ok(int(number)),
            (_, Some(number)) => truncated(number),
            _ => Ok(call.get("default").cloned().unwrap_or(0.into())),
        }
    }),
    ("float", "default", |input, call| {
        Ok(float(input)?
            .map(Value::from)
            .or_else(|| call.get("default").cloned())
            .unwrap_or(0.0.into()))
    }),
    ("abs", "", |input, _| match view(input)? {
        Py::Float(number) => Ok(number.abs().into()),
        _ => as_int(input)?
            .checked_abs()
            .map(int)
            .ok_or_else(|| unsupported("a number of more than 127 bits")),
    }),
    ("round", "precision method", round),
    ("pow", "y", |input, call| finite(as_float(input)?.powf(as_float(call.need("y")?)?))),
    ("root", "base", |input, call| match call.get("base").map_or(Ok(2.0), as_float)? {
        2.0 => finite(as_float(input)?.sqrt()),
        0.0 => Err(invalid("division by zero")),
        base => finite(as_float(input)?.powf(base.recip())),
    }),
    ("log", "base", |input, call| {
        match call.get("base").map_or(Ok(std::f64::consts::E), as_float)? {
            10.0 => finite(as_float(input)?.log10()),
            base if base > 0.0 => finite(as_float(input)?.ln() / base.ln()),
            _ => Err(invalid("the base must be above 0")),
        }
    }),
    ("human_readable", "isbits unit", |input, call| {
        let (size, unit) = (as_float(input)?, call.some("unit").map(as_text).transpose()?);
        let fits = |power: &usize| match unit {
            Some(unit) => unit.to_uppercase() == UNITS[*power].0.to_string(),
            None => size >= 1024_f64.powi(*power as i32),
        };
        let power = (0..UNITS.len()).rev().find(fits).unwrap_or(0);
        let base = if call.flag("isbits", false) { "bits" } else { "Bytes" };
        let unit =
            if power == 0 { base.into() } else { format!("{}{}", UNITS[power].0, &base[..1]) };
        Ok(format!("{:.2} {unit}", as_float(&finite(size / 1024_f64.powi(power as i32))?)?).into())
    }),
    ("human_to_bytes", "default_unit isbits", human_to_bytes),
    ("random", "start step seed", random),
    ("shuffle", "seed", |input, call| {
        let mut items = items(input)?;
        match call.get("seed").filter(|seed| seed.is_true()).map(Random::new).transpose()? {
            Some(mut random) => (1..items.len())
                .rev()
                .for_each(|last| items.swap(last, random.below(last as u64 + 1) as usize)),
            None => replayed(call).shuffle(&mut items),
        }
        Ok(items.into())
    }),
    ("strftime", "second utc", |input, call| {
        let time = match call.some("second") {
            Some(second) => {
                let second = float(second)?
                    .filter(|second| second.is_finite())
                    .ok_or_else(|| expected("a number of seconds", second))?;
                Timestamp::from_second(second.floor() as i64).map_err(invalid)?
            }
            None => clock(&call.scope.origin)?,
        };
        let utc = call.flag("utc", false);
        strftime(
            &zoned(time, utc),
            as_text(input)?,
            if utc { |letter| (letter == 'Z').then_some("GMT") } else { |_| None },
        )
    }),
];

fn finite(number: f64) -> Answer {
    if number.is_finite() {
        Ok(number.into())
    } else {
        Err(invalid("the result is not a finite number"))
    }
}

fn truncated(number: f64) -> Answer {
    if number.abs() < 1e38 {
        Ok(int(number as i128))
    } else {
        Err(unsupported("a number of more than 127 bits"))
    }
}

/// The text of a number without white space and underscores, if each underscore is between digits.
fn digits(text: &str, is_digit: fn(&char) -> bool) -> Result<Option<String>, Error> {
    if text.contains(|c: char| !c.is_ascii() && c.is_numeric()) {
        return Err(unsupported("a number in digits other than 0 to 9"));
    }
    let text = text.trim_matches(is_space);
    let is_between = |(at, _)| {
        let sides = [text[..at].chars().next_back(), text[at + 1..].chars().next()];
        sides.iter().all(|side| side.as_ref().is_some_and(is_digit))
    };
    Ok(text.match_indices('_').all(is_between).then(|| text.replace('_', "").to_lowercase()))
}

fn whole(text: &str, base: i128) -> Result<Option<i128>, Error> {
    let Some(text) = digits(text, char::is_ascii_alphanumeric)? else { return Ok(None) };
    let (sign, rest) = text.split_at(usize::from(text.starts_with(['-', '+'])));
    let prefixes = [(16, "0x"), (8, "0o"), (2, "0b")];
    let prefixed = prefixes
        .into_iter()
        .find(|(own, prefix)| (base == *own || base == 0) && rest.starts_with(prefix));
    let (base, rest) =
        prefixed.map_or((if base == 0 { 10 } else { base }, rest), |(base, _)| (base, &rest[2..]));
    if !(2..=36).contains(&base)
        || rest.is_empty()
        || !rest.chars().all(|c| c.is_digit(base as u32))
    {
        return Ok(None);
    }
    i128::from_str_radix(&format!("{sign}{rest}"), base as u32)
        .map(Some)
        .map_err(|_| unsupported("a number of more than 127 bits"))
}

/// Python's `float`, or None where that fails.
fn float(input: &Value) -> Result<Option<f64>, Error> {
    match view(input)? {
        Py::Text(text) => {
            Ok(digits(text, char::is_ascii_digit)?.and_then(|text| text.parse().ok()))
        }
        Py::Other if !is::<Omit>(input) => Err(expected("a number", input)),
        _ => Ok(as_float(input).ok()),
    }
}

fn round(input: &Value, call: &Call) -> Answer {
    let places = i32::try_from(call.int("precision", 0)?).ok().filter(|places| places.abs() < 16);
    let places = places.ok_or_else(|| unsupported("rounding to this precision"))?;
    let (number, scale) = (as_float(input)?, 10_f64.powf(places.into()));
    let is_whole = !matches!(view(input)?, Py::Float(_));
    match call.text("method", "common")? {
        "common" if places < 0 && number.abs() < 1e15 => {
            let unit = 10_f64.powi(-places);
            let rounded = (number / unit).round_ties_even() * unit;
            if is_whole { truncated(rounded) } else { Ok(rounded.into()) }
        }
        "common" if places < 0 => Err(unsupported("rounding so large a number to tens")),
        "common" if is_whole => as_int(input).map(int),
        // Printing rounds the exact binary value, with ties to even, as Python does.
        "common" => format!("{number:.0$}", places as usize)
            .parse::<f64>()
            .map(Value::from)
            .map_err(invalid),
        "ceil" | "floor" if is_whole && places >= 0 => Ok(number.into()),
        // Adding 0 turns -0.0 into 0.0.
        "ceil" => finite((number * scale).ceil() / scale + 0.0),
        "floor" => finite((number * scale).floor() / scale + 0.0),
        _ => Err(invalid("the method of rounding is common, ceil or floor")),
    }
}

fn human_to_bytes(input: &Value, call: &Call) -> Answer {
    let text = python::text(input)?;
    let wrong = || invalid(format!("`{text}` is not a size, such as 10 MB"));
    let (amount, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let amount: f64 = amount.parse().ok().filter(|_| !amount.ends_with('.')).ok_or_else(wrong)?;
    let unit = match unit.trim() {
        "" => call.some("default_unit").map_or(Ok("B"), as_text)?,
        unit => unit,
    };
    let (letter, word) = if call.flag("isbits", false) { ('b', "bit") } else { ('B', "byte") };
    let power = UNITS.iter().position(|(initial, prefix)| {
        unit.eq_ignore_ascii_case(&initial.to_string())
            || unit.eq_ignore_ascii_case(&format!("{prefix}{word}"))
            || (*initial != 'B' && unit == format!("{initial}{letter}"))
    });
    truncated((amount * 1024_f64.powi(power.ok_or_else(wrong)? as i32)).round_ties_even())
}

/// A generator that gives the same numbers in a resumed play.
fn replayed(call: &Call) -> fastrand::Rng {
    let origin = &call.scope.origin;
    fastrand::Rng::with_seed(origin.replay.seed(&origin.host))
}

fn random(input: &Value, call: &Call) -> Answer {
    let seeded = call.some("seed").map(Random::new).transpose()?;
    let below = |bound| {
        seeded.map_or_else(|| replayed(call).u64(..bound), |mut random| random.below(bound))
    };
    let given = |name| call.get(name).filter(|value| value.is_true());
    let nothing = || invalid("there is nothing to choose from");
    let Ok(end) = as_int(input) else {
        if given("start").or(given("step")).is_some() {
            return Err(invalid("`start` and `step` go only with a whole number"));
        }
        let items =
            if is_map(input) { return Err(expected("a list", input)) } else { items(input)? };
        return if items.is_empty() {
            Err(nothing())
        } else {
            Ok(items[below(items.len() as u64) as usize].clone())
        };
    };
    let (start, step) =
        (given("start").map_or(Ok(0), as_int)?, given("step").map_or(Ok(1), as_int)?);
    if [start, end, step].iter().any(|number| i64::try_from(*number).is_err()) {
        return Err(unsupported("a choice among such large numbers"));
    }
    match u64::try_from((end - start + step - step.signum()) / step) {
        Ok(choices @ 1..) => Ok(int(start + step * i128::from(below(choices)))),
        _ => Err(nothing()),
    }
}
