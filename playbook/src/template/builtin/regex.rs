//! Filters and tests on regular expressions.

use minijinja::{Error, Value};

use super::{Call, Entry};
use crate::template::python::regex::Search;
use crate::template::python::{as_text, text, tuple};
use crate::template::value::{Answer, invalid, unsupported};

pub(super) const FILTERS: &[Entry] = &[
    (
        "regex_replace",
        "pattern replacement ignorecase multiline count mandatory_count",
        |input, call| {
            let text = text(input)?;
            let limit = match call.int("count", 0)? {
                0 => usize::MAX,
                count => count.try_into().unwrap_or(0),
            };
            let (replaced, count) = search(call, call.text("pattern", "")?, &text)?
                .replace(call.text("replacement", "")?, limit)?;
            match call.int("mandatory_count", 0)? {
                wanted if wanted == 0 || wanted == count as i128 => Ok(replaced.into()),
                wanted => Err(invalid(format!(
                    "the pattern must match {wanted} times, and matches {count} times"
                ))),
            }
        },
    ),
    ("regex_search", "regex * ignorecase multiline", |input, call| {
        let text = text(input)?;
        let search = search(call, as_text(call.need("regex")?)?, &text)?;
        let names = call.positional.iter().map(group_name).collect::<Result<Vec<_>, _>>()?;
        let Some(found) = search.first("", "")? else { return Ok(Value::from(())) };
        if names.is_empty() {
            return Ok(found[0].into());
        }
        names
            .iter()
            .map(|name| Ok(Value::from(found.get(search.group(name)?).map(|part| part.as_str()))))
            .collect()
    }),
    ("regex_findall", "regex multiline ignorecase", |input, call| {
        let text = text(input)?;
        let matches = search(call, as_text(call.need("regex")?)?, &text)?
            .all(usize::MAX)?
            .into_iter()
            .map(|found| {
                let part = |index| Value::from(found.get(index).map_or("", |part| part.as_str()));
                if found.len() <= 2 {
                    part(found.len() - 1)
                } else {
                    tuple((1..found.len()).map(part))
                }
            });
        Ok(matches.collect())
    }),
    ("regex_escape", "", |input, _| {
        let escape = |c| {
            "()[]{}?*+-|^$\\.&~# \t\n\r\x0b\x0c".contains(c).then_some('\\').into_iter().chain([c])
        };
        Ok(text(input)?.chars().flat_map(escape).collect::<String>().into())
    }),
];

pub(super) const TESTS: &[Entry] = &[
    ("match", "pattern ignorecase multiline", |input, call| matches(input, call, "match")),
    ("search", "pattern ignorecase multiline", |input, call| matches(input, call, "search")),
    ("regex", "pattern ignorecase multiline match_type", |input, call| {
        matches(input, call, call.text("match_type", "search")?)
    }),
];

fn search<'a>(call: &Call, pattern: &'a str, text: &'a str) -> Result<Search<'a>, Error> {
    let flag = |name, letter| if call.flag(name, false) { letter } else { "" };
    Search::new(pattern, &[flag("ignorecase", "i"), flag("multiline", "m")].concat(), text)
}

fn matches(input: &Value, call: &Call, how: &str) -> Answer {
    let (before, after) = match how {
        "search" => ("", ""),
        "match" => (r"\A", ""),
        "fullmatch" => (r"\A", r"\z"),
        _ => return Err(unsupported(format!("the match_type `{how}`"))),
    };
    Ok(search(call, call.text("pattern", "")?, &text(input)?)?
        .first(before, after)?
        .is_some()
        .into())
}

fn group_name(reference: &Value) -> Result<&str, Error> {
    let reference = as_text(reference)?;
    let named = reference.strip_prefix(r"\g<").and_then(|rest| rest.strip_suffix('>'));
    let is_number = |name: &&str| name.parse::<usize>().is_ok();
    let name =
        named.filter(|name| !is_number(name)).or(reference.strip_prefix('\\').filter(is_number));
    name.ok_or_else(|| invalid(r"name a group as \1 or \g<name>"))
}
