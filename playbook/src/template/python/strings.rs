//! Python's methods on text.

use minijinja::{Error, Value};

use super::{Arguments, Py, as_count, as_int, as_text, text, tuple, view};
use crate::template::limits;
use crate::template::value::{Answer, invalid, items, unsupported};

pub(in crate::template) fn is_space(c: char) -> bool {
    c.is_whitespace() || ('\x1c'..='\x1f').contains(&c)
}

/// None if the method is not built in for these arguments.
pub(super) fn call(
    text: &str,
    method: &str,
    arguments: &Arguments,
) -> Result<Option<Value>, Error> {
    let all = |test: fn(char) -> bool| Value::from(!text.is_empty() && text.chars().all(test));
    // Rust and Python class letters alike, but not marks and the digits of other scripts.
    let is_simple = || text.chars().all(|c| c.is_ascii() || c.is_lowercase() || c.is_uppercase());
    let three = |parts: [&str; 3]| tuple(parts.map(Value::from));
    Ok(Some(match (method, arguments.positional.as_slice()) {
        ("split" | "rsplit", _) => {
            split(text, &arguments.bind(method, "sep maxsplit")?, method == "rsplit")?
        }
        ("splitlines", _) => {
            lines(text, arguments.bind(method, "keepends")?.flag("keepends", false))
                .into_iter()
                .collect()
        }
        _ if !arguments.named.is_empty() => return Ok(None),
        ("lower", []) => text.to_lowercase().into(),
        ("upper", []) => text.to_uppercase().into(),
        ("capitalize", []) => capitalize(text)?.into(),
        ("title", []) => {
            let words = text.split_inclusive(|c: char| !c.is_lowercase() && !c.is_uppercase());
            words.map(capitalize).collect::<Result<String, _>>()?.into()
        }
        ("strip" | "lstrip" | "rstrip", [] | [_]) => {
            strip(text, method, arguments.positional.first())?.into()
        }
        ("replace", [old, new, count @ ..]) if count.len() < 2 => {
            replace(text, as_text(old)?, as_text(new)?, count.first())?.into()
        }
        ("startswith" | "endswith", [ends]) => {
            let ends = if view(ends)? == Py::Tuple { items(ends)? } else { vec![ends.clone()] };
            let ends = ends.iter().map(as_text).collect::<Result<Vec<_>, _>>()?;
            let has = |end: &&str| {
                if method == "startswith" { text.starts_with(end) } else { text.ends_with(end) }
            };
            ends.iter().any(has).into()
        }
        ("find" | "rfind" | "index" | "rindex", [part]) => {
            let found = if method.starts_with('r') {
                text.rfind(as_text(part)?)
            } else {
                text.find(as_text(part)?)
            };
            match found {
                Some(at) => text[..at].chars().count().into(),
                None if method.ends_with("find") => Value::from(-1),
                None => return Err(invalid("the text is not there")),
            }
        }
        ("count", [part]) => text.matches(as_text(part)?).count().into(),
        ("join", [parts]) => {
            let parts = items(parts)?;
            join(parts.iter().map(|part| as_text(part).map(String::from)), text)?.into()
        }
        ("partition" | "rpartition", [separator]) => match as_text(separator)? {
            "" => return Err(invalid("the separator is empty")),
            by if method == "partition" => {
                three(text.split_once(by).map_or([text, "", ""], |(a, b)| [a, by, b]))
            }
            by => three(text.rsplit_once(by).map_or(["", "", text], |(a, b)| [a, by, b])),
        },
        ("removeprefix", [part]) => text.strip_prefix(as_text(part)?).unwrap_or(text).into(),
        ("removesuffix", [part]) => text.strip_suffix(as_text(part)?).unwrap_or(text).into(),
        ("zfill", [width]) => {
            let (sign, digits) = text.split_at(usize::from(text.starts_with(['-', '+'])));
            (sign.to_owned()
                + &pad(digits, "rjust", as_count(width)?.saturating_sub(sign.len()), "0")?)
                .into()
        }
        ("ljust" | "rjust" | "center", [width, fill @ ..]) if fill.len() < 2 => {
            pad(text, method, as_count(width)?, fill.first().map_or(Ok(" "), as_text)?)?.into()
        }
        ("isascii", []) => text.is_ascii().into(),
        ("isspace", []) => all(is_space),
        ("islower", []) => is_lower(text).into(),
        ("isupper", []) => is_upper(text).into(),
        ("isdigit" | "isdecimal" | "isnumeric", []) if is_simple() => all(|c| c.is_ascii_digit()),
        ("isalpha", []) if is_simple() => all(char::is_alphabetic),
        ("isalnum", []) if is_simple() => all(char::is_alphanumeric),
        _ => return Ok(None),
    }))
}

pub(in crate::template) fn is_lower(text: &str) -> bool {
    text.contains(char::is_lowercase) && !text.contains(char::is_uppercase)
}

pub(in crate::template) fn is_upper(text: &str) -> bool {
    text.contains(char::is_uppercase) && !text.contains(char::is_lowercase)
}

pub(in crate::template) fn capitalize(text: &str) -> Result<String, Error> {
    let Some(first) = text.chars().next() else { return Ok(String::new()) };
    // A letter that stands for two, such as `ß`, has a title case of its own, which Rust lacks.
    if first.to_uppercase().len() > 1 || matches!(first, 'Ǆ'..='ǌ' | 'Ǳ'..='ǳ' | 'ა'..='ჿ')
    {
        return Err(unsupported(format!("the title case of `{first}`")));
    }
    let lower = text.to_lowercase();
    Ok(first.to_uppercase().chain(lower.chars().skip(first.to_lowercase().len())).collect())
}

pub(in crate::template) fn strip<'a>(
    text: &'a str,
    method: &str,
    set: Option<&Value>,
) -> Result<&'a str, Error> {
    let set = set.filter(|set| !set.is_none()).map(as_text).transpose()?;
    let goes = |c: char| set.map_or_else(|| is_space(c), |set| set.contains(c));
    Ok(match method {
        "lstrip" => text.trim_start_matches(goes),
        "rstrip" => text.trim_end_matches(goes),
        _ => text.trim_matches(goes),
    })
}

pub(in crate::template) fn replace(
    text: &str,
    old: &str,
    new: &str,
    count: Option<&Value>,
) -> Result<String, Error> {
    let count = usize::try_from(count.map_or(Ok(-1), as_int)?).unwrap_or(usize::MAX);
    let times = text.matches(old).take(count).count();
    limits::allow_text(text.len() - times * old.len() + times.saturating_mul(new.len()))?;
    Ok(text.replacen(old, new, count))
}

pub(in crate::template) fn join(
    parts: impl IntoIterator<Item = Result<String, Error>>,
    separator: &str,
) -> Result<String, Error> {
    let mut joined = String::new();
    for (index, part) in parts.into_iter().enumerate() {
        joined.extend([if index > 0 { separator } else { "" }, &part?]);
        limits::check_length(joined.len())?;
    }
    limits::allow_text(joined.len()).map(|()| joined)
}

pub(in crate::template) fn pad(
    text: &str,
    method: &str,
    width: usize,
    fill: &str,
) -> Result<String, Error> {
    if fill.chars().count() != 1 {
        return Err(invalid("the filler must be one character"));
    }
    limits::allow_text(width)?;
    let missing = width.saturating_sub(text.chars().count());
    let before = match method {
        "ljust" => 0,
        "rjust" => missing,
        _ => missing / 2 + (missing & width & 1),
    };
    Ok([&fill.repeat(before), text, &fill.repeat(missing - before)].concat())
}

/// `arguments` has `sep` and `maxsplit`.
pub(in crate::template) fn split(text: &str, arguments: &Arguments, from_end: bool) -> Answer {
    let limit = usize::try_from(arguments.int("maxsplit", -1)?).unwrap_or(usize::MAX);
    let mut parts: Vec<&str> = match arguments.some("sep").map(as_text).transpose()? {
        Some("") => return Err(invalid("the separator is empty")),
        Some(by) if from_end => text.rsplitn(limit.saturating_add(1), by).collect(),
        Some(by) => text.splitn(limit.saturating_add(1), by).collect(),
        None => {
            let (mut parts, mut rest) = (Vec::new(), text);
            loop {
                rest = if from_end {
                    rest.trim_end_matches(is_space)
                } else {
                    rest.trim_start_matches(is_space)
                };
                let cut = match from_end {
                    true => rest.rsplit_once(is_space).map(|(rest, word)| (word, rest)),
                    false => rest.split_once(is_space),
                };
                let Some((word, after)) = cut.filter(|_| parts.len() < limit) else { break };
                parts.push(word);
                rest = after;
            }
            parts.extend(Some(rest).filter(|rest| !rest.is_empty()));
            parts
        }
    };
    if from_end {
        parts.reverse();
    }
    limits::spend(parts.len())?;
    Ok(parts.into_iter().collect())
}

pub(in crate::template) fn lines(text: &str, keep_ends: bool) -> Vec<&str> {
    let is_break =
        |c| matches!(c, '\n'..='\r' | '\x1c'..='\x1e' | '\u{85}' | '\u{2028}' | '\u{2029}');
    let (mut lines, mut rest) = (Vec::new(), text);
    while let Some((at, found)) = rest.match_indices(is_break).next() {
        let end = at + if rest[at..].starts_with("\r\n") { 2 } else { found.len() };
        lines.push(&rest[..if keep_ends { end } else { at }]);
        rest = &rest[end..];
    }
    lines.extend(Some(rest).filter(|rest| !rest.is_empty()));
    lines
}

/// The value as HTML. Text that is marked as escaped stays as it is.
pub(in crate::template) fn escaped(value: &Value) -> Result<String, Error> {
    let entities = [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("'", "&#39;"), ("\"", "&#34;")];
    let mut needed = entities.into_iter().filter(|_| !value.is_safe());
    needed.try_fold(text(value)?, |text, (raw, entity)| replace(&text, raw, entity, None))
}
