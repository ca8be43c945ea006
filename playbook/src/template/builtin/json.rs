//! JSON, laid out as Python's library lays it out.

use minijinja::{Error, Value};
use serde_json::Value as Json;

use super::{Call, Entry};
use crate::template::limits::{self, Level};
use crate::template::python::operators::sort;
use crate::template::python::time::DateTime;
use crate::template::python::{self, Py, as_count, as_text, expected, strings, view};
use crate::template::value::{from_json, invalid, items, pairs, unsupported};

const OPTIONS: &str = "* indent sort_keys ensure_ascii separators";

pub(super) const FILTERS: &[Entry] = &[
    ("to_json", OPTIONS, |input, call| {
        Layout::new(call, None, false)?.text(input).map(Value::from)
    }),
    ("to_nice_json", "indent sort_keys * ensure_ascii separators", |input, call| {
        let layout =
            Layout { comma: ",".into(), colon: ": ".into(), ..Layout::new(call, Some(4), true)? };
        layout.text(input).map(Value::from)
    }),
    ("tojson", "indent", |input, call| {
        let text = Layout::new(call, None, true)?.text(input)?;
        let in_html = |c: char| {
            if "<>&'".contains(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() }
        };
        Ok(Value::from_safe_string(text.chars().map(in_html).collect()))
    }),
    ("from_json", "", |input, _| {
        let parsed = serde_json::from_str(as_text(input)?)
            .map_err(|cause| invalid(format!("this is not JSON: {cause}")))?;
        if may_be_rounded(&parsed)
            && as_text(input)?.split(|c: char| !c.is_ascii_digit()).any(|digits| digits.len() > 18)
        {
            return Err(unsupported("a number of more than 64 bits in JSON"));
        }
        Ok(from_json(&parsed))
    }),
];

/// serde_json reads a whole number as a float if it has more than 64 bits.
fn may_be_rounded(json: &Json) -> bool {
    match json {
        Json::Number(number) => {
            number.is_f64() && number.as_f64().is_some_and(|number| number.abs() > 9e18)
        }
        Json::Array(items) => items.iter().any(may_be_rounded),
        Json::Object(fields) => fields.values().any(may_be_rounded),
        _ => false,
    }
}

struct Layout {
    indent: Option<String>,
    sorted: bool,
    ascii: bool,
    comma: String,
    colon: String,
}

impl Layout {
    fn new(call: &Call, indent: Option<usize>, sorted: bool) -> Result<Self, Error> {
        if !call.positional.is_empty() {
            return Err(unsupported("a JSON profile"));
        }
        let width = if call.get("indent").is_some() {
            call.some("indent").map(as_count).transpose()?
        } else {
            indent
        };
        let indent = width.map(|width| strings::pad("", "ljust", width, " ")).transpose()?;
        let (comma, colon) = match call.some("separators").map(items).transpose()?.as_deref() {
            Some([comma, colon]) => (as_text(comma)?.into(), as_text(colon)?.into()),
            Some(_) => return Err(invalid("`separators` takes two texts")),
            None => (if indent.is_some() { "," } else { ", " }.into(), ": ".into()),
        };
        Ok(Self {
            indent,
            sorted: call.flag("sort_keys", sorted),
            ascii: call.flag("ensure_ascii", true),
            comma,
            colon,
        })
    }

    fn text(&self, value: &Value) -> Result<String, Error> {
        let mut out = String::new();
        self.write(value, 0, &mut out)?;
        limits::allow_text(out.len()).map(|()| out)
    }

    fn write(&self, value: &Value, depth: usize, out: &mut String) -> Result<(), Error> {
        let (brackets, members): (_, Vec<_>) = match view(value)? {
            Py::List | Py::Tuple => {
                (['[', ']'], items(value)?.into_iter().map(|item| (None, item)).collect())
            }
            Py::Map => {
                let entries = if self.sorted { sort(pairs(value)?, false)? } else { pairs(value)? };
                (['{', '}'], entries.into_iter().map(|(key, member)| (Some(key), member)).collect())
            }
            _ => {
                *out += &self.scalar(value)?;
                return Ok(());
            }
        };
        let line = |depth| {
            self.indent
                .as_ref()
                .map(|indent| format!("\n{}", indent.repeat(depth)))
                .unwrap_or_default()
        };
        out.push(brackets[0]);
        for (index, (key, member)) in members.iter().enumerate() {
            out.extend([if index > 0 { &self.comma } else { "" }, &line(depth + 1)]);
            if let Some(key) = key {
                let key = self.scalar(key)?;
                let quote = if key.starts_with('"') { "" } else { "\"" };
                out.extend([quote, &key, quote, &self.colon]);
            }
            limits::check_length(out.len())?;
            limits::deeper(Level::Value, || self.write(member, depth + 1, out))?;
        }
        out.extend((!members.is_empty()).then(|| line(depth)));
        out.push(brackets[1]);
        Ok(())
    }

    fn scalar(&self, value: &Value) -> Result<String, Error> {
        let quoted = match (view(value)?, value.downcast_object_ref::<DateTime>()) {
            (Py::None, _) => return Ok("null".into()),
            (Py::Bool(flag), _) => return Ok(flag.to_string()),
            (Py::Int(_) | Py::Float(_), _) => {
                return Ok(python::text(value)?.replace("inf", "Infinity").replace("nan", "NaN"));
            }
            (Py::Text(text), _) => Json::from(text).to_string(),
            (_, Some(time)) => Json::from(time.text('T')).to_string(),
            _ => return Err(expected("a value that JSON can hold", value)),
        };
        let escape = |unit: u16| match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => char::from(byte).to_string(),
            _ => format!("\\u{unit:04x}"),
        };
        Ok(if self.ascii && quoted.contains(|c| c > '~') {
            quoted.encode_utf16().map(escape).collect()
        } else {
            quoted
        })
    }
}
