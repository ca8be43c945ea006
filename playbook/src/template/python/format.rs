//! Python's `text % values` and `text.format(values)`. minijinja lays out each number.

use std::sync::Arc;

use minijinja::formatting::{FormatStyle, format};
use minijinja::{Error, Value};

use super::{Arguments, Py, access, as_float, as_int, int, members, repr, text, view};
use crate::template::value::{invalid, is_map, unsupported};
use crate::template::{Scope, limits};

/// A width or a precision has at most this many digits.
const MOST_DIGITS: usize = 4;

fn one_field(style: FormatStyle, spec: &str, value: Value) -> Result<String, Error> {
    if spec.split(|c: char| !c.is_ascii_digit()).any(|digits| digits.len() > MOST_DIGITS) {
        return Err(limits::refuse("the width or the precision is too large"));
    }
    if matches!(view(&value)?, Py::Float(number) if !number.is_finite()) {
        return Err(unsupported("formatting a number that is not finite"));
    }
    // minijinja measures text in bytes, so it lays out a stand-in with one byte for each character.
    let Some(text) = value.as_str().filter(|text| !text.is_ascii()) else {
        return format(style, spec, &[value]);
    };
    let (stand_in, mut chars) = ("\0".repeat(text.chars().count()), text.chars());
    let laid_out = format(style, spec, &[stand_in.into()])?;
    Ok(laid_out.chars().filter_map(|c| if c == '\0' { chars.next() } else { Some(c) }).collect())
}

pub(in crate::template) fn percent(pattern: &str, values: &Value) -> Result<String, Error> {
    let mut positional =
        if view(values)? == Py::Tuple { members(values)? } else { vec![values.clone()] }
            .into_iter();
    let (mut out, mut rest) = (String::new(), pattern);
    while let Some((before, after)) = rest.split_once('%') {
        out += before;
        if let Some(after) = after.strip_prefix('%') {
            out.push('%');
            rest = after;
            continue;
        }
        let (value, after) = match after.strip_prefix('(').and_then(|named| named.split_once(')')) {
            Some((name, after)) if is_map(values) => {
                positional.next();
                (access::entry(values, &name.into()), after)
            }
            _ => (positional.next(), after),
        };
        let value =
            value.ok_or_else(|| invalid("the format has a field for which there is no value"))?;
        let end = after
            .find(|c| !"#0- +.123456789".contains(c))
            .ok_or_else(|| invalid("the format is incomplete"))?;
        let (flags, letter) = (&after[..end], after[end..].chars().next().unwrap_or('%'));
        let is_plain = !flags.contains(['#', '.']);
        let (letter, value) = match (letter, view(&value)?) {
            ('s', _) => ('s', text(&value)?.into()),
            ('r', _) => ('s', repr(&value)?.into()),
            ('d' | 'i', Py::Float(number)) if is_plain && number.abs() < 1e30 => {
                ('d', int(number as i128))
            }
            ('d' | 'i' | 'x' | 'X' | 'o', _) if is_plain => (letter, int(as_int(&value)?)),
            ('f' | 'e' | 'E' | 'g' | 'G', _) => (letter, as_float(&value)?.into()),
            _ => return Err(unsupported(format!("the format `%{flags}{letter}`"))),
        };
        // Text is never padded with zeros, and has no sign.
        let ignored = if letter == 's' {
            flags.len() - flags.trim_start_matches(['0', '+', ' ', '#']).len()
        } else {
            0
        };
        out += &one_field(FormatStyle::Printf, &format!("%{}{letter}", &flags[ignored..]), value)?;
        limits::check_length(out.len())?;
        rest = &after[end + 1..];
    }
    if positional.next().is_some() && !matches!(view(values)?, Py::Map | Py::List) {
        return Err(invalid("the format has fewer fields than there are values"));
    }
    Ok(out + rest)
}

pub(super) fn braces(
    scope: &Arc<Scope>,
    pattern: &str,
    arguments: &Arguments,
) -> Result<String, Error> {
    let (mut out, mut rest) = (String::new(), pattern);
    let (mut next, mut is_numbered) = (0, false);
    while let Some(at) = rest.find(['{', '}']) {
        out += &rest[..at];
        if rest[at..].starts_with("{{") || rest[at..].starts_with("}}") {
            out += &rest[at..=at];
            rest = &rest[at + 2..];
            continue;
        }
        let field = rest[at..].strip_prefix('{').and_then(|field| field.split_once('}'));
        let (field, after) =
            field.ok_or_else(|| invalid("a brace in the format has no partner"))?;
        let (path, spec) = field.split_once(':').unwrap_or((field, ""));
        if path.contains('!') || field.contains('{') {
            return Err(unsupported(format!("the format `{{{field}}}`")));
        }
        let (name, steps) = path.split_at(path.find(['.', '[']).unwrap_or(path.len()));
        let found = match name.parse::<usize>() {
            Ok(index) if next == 0 => {
                is_numbered = true;
                arguments.positional.get(index)
            }
            Err(_) if path.is_empty() && !is_numbered => {
                next += 1;
                arguments.positional.get(next - 1)
            }
            _ => arguments.get(name),
        };
        let mut found = found.cloned();
        for step in steps.split(['.', '[']).skip(1) {
            let Some(value) = &found else { break };
            found = match step.strip_suffix(']') {
                Some(key) => {
                    access::item(scope, value, &key.parse::<u32>().map_or(key.into(), Value::from))?
                }
                None => access::attribute(scope, value, step)?,
            };
        }
        let value = found.ok_or_else(|| invalid(format!("there is no value for `{{{field}}}`")))?;
        let has_type = spec.ends_with(|c: char| c.is_ascii_alphabetic());
        out += &match view(&value)? {
            _ if spec.is_empty() => text(&value)?,
            Py::Text(_) if spec.ends_with([',', '_']) => {
                return Err(invalid("only a number has groups of digits"));
            }
            Py::Text(_) | Py::Int(_) | Py::Float(_)
                if has_type || !matches!(view(&value)?, Py::Float(_)) =>
            {
                one_field(FormatStyle::StrFormat, &format!("{{:{spec}}}"), value)?
            }
            _ => return Err(unsupported(format!("the format `{{{field}}}` for this value"))),
        };
        limits::check_length(out.len())?;
        rest = after;
    }
    Ok(out + rest)
}
