//! Python's `str` and `repr`.

use minijinja::value::ValueKind;
use minijinja::{Error, Value};

use super::objects::{Blank, Method, Omit, Range};
use super::time::{DateTime, TimeDelta};
use super::{Py, is, members, type_name, view};
use crate::template::borrowed::Foreign;
use crate::template::limits::{self, Level};
use crate::template::value::{invalid, materialize, pairs, unsupported};

pub(in crate::template) fn text(value: &Value) -> Result<String, Error> {
    match view(value)? {
        Py::Text(text) => Ok(text.into()),
        Py::Other if value.kind() == ValueKind::Bytes => {
            Err(invalid("binary data cannot be part of a text; keep it in base64"))
        }
        Py::Other if is::<Method>(value) => materialize(value).map(|_| String::new()),
        Py::Other
            if is::<Blank>(value)
                || is::<DateTime>(value)
                || is::<TimeDelta>(value)
                || is::<Foreign>(value) =>
        {
            Ok(value.to_string())
        }
        _ => repr(value),
    }
}

pub(in crate::template) fn repr(value: &Value) -> Result<String, Error> {
    let mut out = String::new();
    write(value, &mut out)?;
    Ok(out)
}

fn write(value: &Value, out: &mut String) -> Result<(), Error> {
    let inner =
        |value: &Value, out: &mut String| limits::deeper(Level::Value, || write(value, out));
    match view(value)? {
        Py::Float(number) => *out += &float_text(number),
        Py::Text(text) if value.is_safe() => *out += &format!("Markup({})", quoted(text)),
        Py::Text(text) => *out += &quoted(text),
        kind @ (Py::List | Py::Tuple) => {
            let items = members(value)?;
            out.push(if kind == Py::List { '[' } else { '(' });
            for (index, item) in items.iter().enumerate() {
                *out += if index > 0 { ", " } else { "" };
                inner(item, out)?;
            }
            *out += match (kind, items.len()) {
                (Py::List, _) => "]",
                (_, 1) => ",)",
                _ => ")",
            };
        }
        Py::Map => {
            out.push('{');
            for (index, (key, member)) in pairs(value)?.iter().enumerate() {
                *out += if index > 0 { ", " } else { "" };
                inner(key, out)?;
                *out += ": ";
                inner(member, out)?;
            }
            out.push('}');
        }
        Py::Other if !is::<Omit>(value) && !is::<Range>(value) => {
            let foreign = value.downcast_object_ref::<Foreign>();
            let what = || unsupported(format!("printing this {}", type_name(value)));
            *out += foreign.ok_or_else(what)?.repr();
        }
        _ => *out += &value.to_string(),
    }
    limits::check_length(out.len())
}

/// The shortest text that reads back as the same number.
pub(in crate::template) fn float_text(number: f64) -> String {
    let scientific = format!("{number:e}");
    let Some((digits, exponent)) = scientific.split_once('e') else {
        return scientific.to_lowercase();
    };
    match exponent.parse::<i32>().unwrap_or(0) {
        -4..16 if number.fract() == 0.0 => format!("{number}.0"),
        -4..16 => number.to_string(),
        exponent => format!("{digits}e{exponent:+03}"),
    }
}

fn quoted(text: &str) -> String {
    let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    // Rust and Python agree on what is printable, except in a string's first character.
    let is_printable = |c: char| format!(" {c}").escape_debug().count() == 2;
    let mut out = String::from(quote);
    for c in text.chars() {
        match (c, u32::from(c)) {
            _ if c == quote || c == '\\' => out.extend(['\\', c]),
            ('\n' | '\r' | '\t', _) => out.extend(c.escape_default()),
            (' '..='~', _) => out.push(c),
            _ if is_printable(c) => out.push(c),
            (_, code @ ..=0xff) => out += &format!("\\x{code:02x}"),
            (_, code @ ..=0xffff) => out += &format!("\\u{code:04x}"),
            (_, code) => out += &format!("\\U{code:08x}"),
        }
    }
    out.push(quote);
    out
}
