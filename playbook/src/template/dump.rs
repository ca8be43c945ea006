//! JSON and YAML filters, laid out as Python's libraries lay them out.

use minijinja::{Error, Value};

use super::call::{Answer, Entry, FilterCall};
use super::value::{from_json, invalid, is_list, is_map, materialize, one_or_many, pairs, to_json};
use crate::place::Source;
use crate::source::Inputs;
use crate::yaml;

const JSON_OPTIONS: &str = "indent sort_keys ensure_ascii separators";
const YAML_OPTIONS: &str = "indent sort_keys width default_flow_style explicit_start";

pub(super) const FILTERS: &[Entry] = &[
    ("to_json", JSON_OPTIONS, |input, call| json(input, call, None, false)),
    ("tojson", JSON_OPTIONS, |input, call| json(input, call, None, true)),
    ("to_nice_json", JSON_OPTIONS, |input, call| json(input, call, Some(4), true)),
    ("from_json", "", |input, _| {
        let parsed = serde_json::from_str(&input.to_string());
        Ok(from_json(&parsed.map_err(|cause| invalid(format!("this is not JSON: {cause}")))?))
    }),
    ("to_yaml", YAML_OPTIONS, |input, call| yaml_text(input, call, 2.0, true)),
    ("to_nice_yaml", YAML_OPTIONS, |input, call| yaml_text(input, call, 4.0, false)),
    ("from_yaml", "", |input, _| {
        let Some(text) = input.as_str() else { return Ok(input.clone()) };
        let node = yaml::parse(&Source::inline("from_yaml", text), &Inputs::default());
        node.map(|node| node.literal()).map_err(|mistake| invalid(mistake.brief()))
    }),
];

/// A collection's members, with their keys if it is a map.
fn members(value: &Value, sorted: bool) -> Option<Vec<(Option<Value>, Value)>> {
    if is_list(value) {
        return Some(one_or_many(value).into_iter().map(|item| (None, item)).collect());
    }
    let mut entries = pairs(value).ok()?;
    if sorted {
        entries.sort_by(|a, b| a.0.cmp(&b.0));
    }
    Some(entries.into_iter().map(|(key, value)| (Some(key), value)).collect())
}

fn indentation(call: &FilterCall, default: f64) -> Result<usize, Error> {
    Ok(call.number("indent", default)?.min(64.0) as usize)
}

fn json(input: &Value, call: &FilterCall, indent: Option<usize>, sorted: bool) -> Answer {
    let indent = if call.get("indent").is_some() { Some(indentation(call, 0.0)?) } else { indent };
    let (comma, colon) = match call.get("separators").map(one_or_many).as_deref() {
        Some([comma, colon]) => (comma.to_string(), colon.to_string()),
        _ => (if indent.is_some() { "," } else { ", " }.into(), ": ".into()),
    };
    let style = JsonStyle { indent, sorted: call.flag("sort_keys", sorted), comma, colon };
    let text = style.write(&materialize(input)?, 0);
    if !call.flag("ensure_ascii", true) {
        return Ok(text.into());
    }
    let ascii = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    Ok(text.encode_utf16().map(ascii).collect::<String>().into())
}

struct JsonStyle {
    indent: Option<usize>,
    sorted: bool,
    comma: String,
    colon: String,
}

impl JsonStyle {
    fn write(&self, value: &Value, depth: usize) -> String {
        let Some(members) = members(value, self.sorted) else { return to_json(value).to_string() };
        let line =
            |depth| self.indent.map(|n| format!("\n{}", " ".repeat(n * depth))).unwrap_or_default();
        let member = |(key, value): &(Option<Value>, Value)| {
            let key = key.as_ref().map(|key| serde_json::json!(key.to_string()).to_string());
            let key = key.map(|key| key + &self.colon).unwrap_or_default();
            format!("{}{key}{}", line(depth + 1), self.write(value, depth + 1))
        };
        let body = members.iter().map(member).collect::<Vec<_>>().join(&self.comma);
        let last = if members.is_empty() { String::new() } else { line(depth) };
        if is_map(value) { format!("{{{body}{last}}}") } else { format!("[{body}{last}]") }
    }
}

fn yaml_text(input: &Value, call: &FilterCall, indent: f64, inline_leaves: bool) -> Answer {
    let style = YamlStyle {
        indent: indentation(call, indent)?.max(2),
        sorted: call.flag("sort_keys", true),
        inline_leaves: call.flag("default_flow_style", inline_leaves),
    };
    let start = if call.flag("explicit_start", false) { "---\n" } else { "" };
    let value = materialize(input)?;
    let lines = style.inline(&value).map_or_else(|| style.block(&value), |line| vec![line]);
    Ok(format!("{start}{}\n", lines.join("\n")).into())
}

struct YamlStyle {
    indent: usize,
    sorted: bool,
    inline_leaves: bool,
}

impl YamlStyle {
    /// The value on one line, if that is how it is written.
    fn inline(&self, value: &Value) -> Option<String> {
        let Some(members) = members(value, self.sorted) else { return Some(scalar(value, false)) };
        if members
            .iter()
            .any(|(_, member)| !self.inline_leaves || is_list(member) || is_map(member))
        {
            return None;
        }
        let member = |(key, value): &(Option<Value>, Value)| match key {
            Some(key) => format!("{}: {}", scalar(key, true), scalar(value, true)),
            None => scalar(value, true),
        };
        let body = members.iter().map(member).collect::<Vec<_>>().join(", ");
        Some(if is_map(value) { format!("{{{body}}}") } else { format!("[{body}]") })
    }

    fn block(&self, value: &Value) -> Vec<String> {
        let mut lines = Vec::new();
        for (key, member) in members(value, self.sorted).unwrap_or_default() {
            let lead = key.as_ref().map_or("-".into(), |key| scalar(key, false) + ":");
            if let Some(line) = self.inline(&member) {
                lines.push(format!("{lead} {line}"));
                continue;
            }
            let margin = if key.is_some() && is_list(&member) { 0 } else { self.indent };
            let mut dash = key.is_none().then_some("-");
            lines.extend(key.map(|_| lead));
            for line in self.block(&member) {
                lines.push(format!("{:margin$}{line}", dash.take().unwrap_or_default()));
            }
        }
        lines
    }
}

fn scalar(value: &Value, in_brackets: bool) -> String {
    let Some(text) = value.as_str().filter(|text| !text.contains(char::is_control)) else {
        return to_json(value).to_string();
    };
    let needs_quotes = yaml::resolve(text).is_some()
        || text.starts_with(|c| " !\"#%&'*,>@[]`{|}".contains(c))
        || text.ends_with([' ', ':'])
        || ["- ", "? ", "---"].iter().any(|start| text.starts_with(start))
        || matches!(text, "-" | "?" | "<<" | "=")
        || text.contains(": ")
        || text.contains(" #")
        || (in_brackets && text.contains(|c| ",[]{}:?".contains(c)));
    if needs_quotes { format!("'{}'", text.replace('\'', "''")) } else { text.into() }
}
