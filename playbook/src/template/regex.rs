//! Filters and tests on Python's regular expressions.

use fancy_regex::{Captures, Expander, Regex};
use minijinja::{Error, Value};

use super::call::{Answer, Entry, FilterCall};
use super::value::invalid;

pub(super) const FILTERS: &[Entry] = &[
    ("regex_replace", "pattern replacement ignorecase multiline count", |input, call| {
        let replacement = template(&call.text("replacement", ""));
        let expand = |found: &Captures<'_, str>| Expander::python().expansion(&replacement, found);
        let (text, limit) = (input.to_string(), call.number("count", 0.0)? as usize);
        Ok(pattern(call, "", "")?.try_replacen(&text, limit, expand).map_err(invalid)?.into())
    }),
    ("regex_search", "pattern * ignorecase multiline", |input, call| {
        let text = input.to_string();
        let Some(found) = pattern(call, "", "")?.captures(text.as_str()).map_err(invalid)? else {
            return Ok(Value::from(()));
        };
        if call.rest.is_empty() {
            return Ok(found[0].into());
        }
        call.rest.iter().map(|reference| group(&found, &reference.to_string())).collect()
    }),
    ("regex_findall", "pattern multiline ignorecase", |input, call| {
        let (text, regex) = (input.to_string(), pattern(call, "", "")?);
        let matches = regex.captures_iter(text.as_str()).map(|found| {
            let found = found.map_err(invalid)?;
            let part = |index| Value::from(found.get(index).map_or("", |part| part.as_str()));
            Ok(if found.len() <= 2 {
                part(found.len() - 1)
            } else {
                (1..found.len()).map(part).collect()
            })
        });
        matches.collect()
    }),
    ("regex_escape", "", |input, _| {
        let escape =
            |c| "()[]{}?*+-|^$\\.&~# \t\n\r".contains(c).then_some('\\').into_iter().chain([c]);
        Ok(input.to_string().chars().flat_map(escape).collect::<String>().into())
    }),
];

pub(super) const TESTS: &[Entry] = &[
    ("match", "pattern ignorecase multiline", |input, call| matches(input, call, "match")),
    ("search", "pattern ignorecase multiline", |input, call| matches(input, call, "search")),
    ("regex", "pattern ignorecase multiline match_type", |input, call| {
        matches(input, call, &call.text("match_type", "search"))
    }),
];

pub(crate) fn compile(pattern: &str) -> Result<Regex, String> {
    Regex::new(pattern).map_err(|cause| format!("`{pattern}` is not a regular expression: {cause}"))
}

fn pattern(call: &FilterCall, before: &str, after: &str) -> Result<Regex, Error> {
    let flag = |name, letters| if call.flag(name, false) { letters } else { "" };
    let written = call.need("pattern")?.to_string();
    let multiline = call.flag("multiline", false) || written.starts_with("(?m");
    let body = from_python(&written, multiline);
    let flags = format!("{}{}", flag("ignorecase", "(?i)"), flag("multiline", "(?m)"));
    compile(&format!("{flags}{before}(?:{body}){after}")).map_err(invalid)
}

/// In Python, `$` also matches before a final newline, `\Z` is the very end, `\<` is a plain
/// character, and so is `[` inside a class.
fn from_python(pattern: &str, multiline: bool) -> String {
    let mut translated = String::new();
    let mut class_starts = None;
    let mut chars = pattern.chars();
    while let Some(c) = chars.next() {
        match (c, class_starts) {
            ('\\', _) => match chars.next() {
                Some('Z') => translated += r"\z",
                Some(angle @ ('<' | '>')) => translated.push(angle),
                next => translated.extend([c].into_iter().chain(next)),
            },
            ('[', None) => {
                translated.push(c);
                class_starts = Some(translated.len());
            }
            (']', Some(start)) if !matches!(&translated[start..], "" | "^") => {
                translated.push(c);
                class_starts = None;
            }
            ('[' | ']' | '&' | '~', Some(_)) => translated.extend(['\\', c]),
            ('$', None) if !multiline => translated += r"(?=\n?\z)",
            _ => translated.push(c),
        }
    }
    translated
}

fn matches(input: &Value, call: &FilterCall, how: &str) -> Answer {
    let regex = match how {
        "search" => pattern(call, "", ""),
        "match" => pattern(call, r"\A", ""),
        "fullmatch" => pattern(call, r"\A", r"\z"),
        _ => Err(invalid("match_type is search, match or fullmatch")),
    };
    Ok(regex?.is_match(input.to_string().as_str()).map_err(invalid)?.into())
}

/// A replacement with its `\n` and `\t` made real, and its group references left alone.
fn template(replacement: &str) -> String {
    let parts = replacement.split(r"\\").map(|part| part.replace(r"\n", "\n").replace(r"\t", "\t"));
    parts.collect::<Vec<_>>().join(r"\\")
}

fn group(found: &Captures<'_, str>, reference: &str) -> Answer {
    let name = reference.strip_prefix(r"\g<").and_then(|rest| rest.strip_suffix('>'));
    let name = name.or_else(|| reference.strip_prefix('\\'));
    let name = name.ok_or_else(|| invalid(r"name a group as \1 or \g<name>"))?;
    let part = name.parse().map_or_else(|_| found.name(name), |index| found.get(index));
    Ok(part.map(|part| part.as_str()).into())
}
