//! Ansible's tests: on results, versions, collections and the submitter's files.

use std::cmp::Ordering;
use std::path::{Path, PathBuf};

use minijinja::{Error, Value};

use super::call::{Answer, Entry, FilterCall};
use super::scope::scope_of;
use super::value::{boolean, invalid, is_list, is_map, items};

pub(super) const TESTS: &[Entry] = &[
    ("failed failure", "", |result, _| Ok(field(result, "failed")?.is_true().into())),
    ("succeeded success successful", "", |result, _| {
        Ok((!field(result, "failed")?.is_true()).into())
    }),
    ("skipped skip", "", |result, _| Ok(field(result, "skipped")?.is_true().into())),
    ("unreachable", "", |result, _| Ok(field(result, "unreachable")?.is_true().into())),
    ("reachable", "", |result, _| Ok((!field(result, "unreachable")?.is_true()).into())),
    ("timedout", "", |result, _| Ok(field(result, "timedout")?.is_true().into())),
    ("changed change", "", |result, _| Ok(field(result, "changed")?.is_true().into())),
    ("started", "", |result, _| true_if_absent(result, "started")),
    ("finished", "", |result, _| true_if_absent(result, "finished")),
    ("version version_compare", "version operator strict version_type", version),
    ("subset issubset", "other", |input, call| within(input, call.need("other")?)),
    ("superset issuperset", "other", |input, call| within(call.need("other")?, input)),
    ("contains", "value", |input, call| {
        let wanted = call.need("value")?;
        Ok(Value::from(match input.as_str() {
            Some(text) => text.contains(&wanted.to_string()),
            None => items(input)?.contains(wanted),
        }))
    }),
    ("any", "", |input, _| Ok(items(input)?.iter().any(Value::is_true).into())),
    ("all", "", |input, _| Ok(items(input)?.iter().all(Value::is_true).into())),
    ("truthy", "convert_bool", |input, call| Ok(truthy(input, call).into())),
    ("falsy", "convert_bool", |input, call| Ok((!truthy(input, call)).into())),
    ("sequence", "", |input, _| {
        Ok((is_list(input) || is_map(input) || input.as_str().is_some()).into())
    }),
    ("nan isnan", "", |input, _| Ok((input.is_number() && input.to_string() == "NaN").into())),
    ("abs is_abs", "", |input, _| Ok(input.to_string().starts_with('/').into())),
    ("exists", "", |input, call| on_disk(input, call, "exists", Path::exists)),
    ("file is_file", "", |input, call| on_disk(input, call, "is a file", Path::is_file)),
    ("directory is_dir", "", |input, call| on_disk(input, call, "is a folder", Path::is_dir)),
    ("link is_link", "", |input, call| on_disk(input, call, "is a link", Path::is_symlink)),
];

fn field(result: &Value, name: &str) -> Result<Value, Error> {
    if !is_map(result) {
        return Err(invalid(format!(
            "this test takes a registered result, not a {}",
            result.kind()
        )));
    }
    result.get_attr(name)
}

/// The result of a task that was not async counts as started and finished.
fn true_if_absent(result: &Value, name: &str) -> Answer {
    field(result, name).map(|flag| (flag.is_undefined() || flag.is_true()).into())
}

fn within(part: &Value, whole: &Value) -> Answer {
    let whole = items(whole)?;
    Ok(items(part)?.iter().all(|item| whole.contains(item)).into())
}

fn truthy(input: &Value, call: &FilterCall) -> bool {
    boolean(input).filter(|_| call.flag("convert_bool", false)).unwrap_or(input.is_true())
}

/// Tasks change the disk, so a resumed play must see what the first run saw.
fn on_disk(input: &Value, call: &FilterCall, question: &str, ask: fn(&Path) -> bool) -> Answer {
    let (origin, path) = (&scope_of(call.state)?.origin, PathBuf::from(input.to_string()));
    let what = format!("whether {input} {question}");
    let answer = origin.replay.memoize(&origin.host, &what, || Ok(ask(&path).to_string()));
    Ok((answer.map_err(invalid)? == "true").into())
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Number(u128),
    Word(String),
}

fn parts(version: &str) -> Vec<Part> {
    let chars: Vec<char> = version.chars().collect();
    let class = |c: &char| (c.is_ascii_digit(), c.is_alphabetic(), *c == '.');
    let runs = chars.chunk_by(|a, b| class(a) == class(b)).map(String::from_iter);
    runs.filter(|run| !run.starts_with('.'))
        .map(|run| run.parse().map_or(Part::Word(run), Part::Number))
        .collect()
}

/// The release without trailing zeros, then whether it is final, then the pre-release.
fn release_order(version: &str) -> (Vec<Part>, bool, Vec<Part>) {
    let version = version.split('+').next().unwrap_or_default();
    let split = version.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(version.len());
    let (release, suffix) = version.split_at(split);
    let mut release = parts(release);
    while release.pop_if(|part| *part == Part::Number(0)).is_some() {}
    (
        release,
        suffix.is_empty() || suffix.starts_with("post"),
        parts(suffix.trim_start_matches('-')),
    )
}

fn version(input: &Value, call: &FilterCall) -> Answer {
    let (left, right) = (input.to_string(), call.need("version")?.to_string());
    if left.is_empty() || right.is_empty() {
        return Err(invalid("a version cannot be empty"));
    }
    let scheme =
        call.text("version_type", if call.flag("strict", false) { "strict" } else { "loose" });
    let order = match scheme.as_str() {
        "loose" => parts(&left).cmp(&parts(&right)),
        "strict" | "semver" | "semantic" | "pep440" => {
            release_order(&left).cmp(&release_order(&right))
        }
        _ => return Err(invalid(format!("`{scheme}` is not a version_type"))),
    };
    let holds = match call.text("operator", "eq").as_str() {
        "==" | "=" | "eq" => Ordering::is_eq,
        "!=" | "<>" | "ne" => Ordering::is_ne,
        "<" | "lt" => Ordering::is_lt,
        "<=" | "le" => Ordering::is_le,
        ">" | "gt" => Ordering::is_gt,
        ">=" | "ge" => Ordering::is_ge,
        other => return Err(invalid(format!("`{other}` is not a comparison"))),
    };
    Ok(holds(order).into())
}
