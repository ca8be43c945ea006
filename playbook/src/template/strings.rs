//! Filters on text and paths, and those that choose between values.

use std::path::{Component, Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use minijinja::formatting::{FormatStyle, format};
use minijinja::value::ValueKind;
use minijinja::{Error, Value};
use sha2::Digest;

use super::call::{Answer, Entry, FilterCall};
use super::evaluation::describe;
use super::value::{defined, invalid, is_list, is_omit, one_or_many};
use crate::words;

pub(super) const FILTERS: &[Entry] = &[
    ("default d", "default_value boolean", |input, call| {
        let is_missing = input.is_undefined()
            || (call.flag("boolean", false) && !input.is_true() && !is_omit(input));
        Ok(if is_missing {
            call.given("default_value").cloned().unwrap_or("".into())
        } else {
            input.clone()
        })
    }),
    ("mandatory", "msg", |input, call| match defined(input) {
        Ok(input) => Ok(input.clone()),
        Err(error) => {
            let why = format!("a mandatory value is missing: {}", describe(&error, "it"));
            Err(invalid(call.text("msg", &why)))
        }
    }),
    ("ternary", "true_val false_val none_val", |input, call| match call.get("none_val") {
        Some(for_none) if input.is_none() => Ok(for_none.clone()),
        _ => call.need(if input.is_true() { "true_val" } else { "false_val" }).cloned(),
    }),
    ("bool", "", |input, _| {
        Ok(matches!(input.to_string().to_lowercase().as_str(), "true" | "yes" | "on" | "1" | "1.0")
            .into())
    }),
    ("type_debug", "", |input, _| Ok(python_type(input).into())),
    ("quote", "", |input, _| {
        Ok(words::quote(&if input.is_none() { String::new() } else { input.to_string() }).into())
    }),
    ("split", "sep maxsplit", |input, call| {
        let limit = call.get("maxsplit").and_then(Value::as_i64);
        let parts =
            minijinja::filters::split(input, call.get("sep").and_then(Value::to_str), limit)?;
        Ok(one_or_many(&parts).into())
    }),
    ("center", "width", |input, call| {
        Ok(format!("{:^1$}", input.to_string(), width(call.number("width", 80.0)?)?).into())
    }),
    ("wordcount", "", |input, _| {
        let text = input.to_string();
        let words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
        Ok(words.filter(|word| !word.is_empty()).count().into())
    }),
    ("truncate", "length killwords end leeway", truncate),
    ("b64encode", "", |input, _| Ok(STANDARD.encode(input.to_string()).into())),
    ("b64decode", "", |input, _| {
        let packed: String = input.to_string().split_whitespace().collect();
        let bytes =
            STANDARD.decode(packed).map_err(|cause| invalid(format!("not base64: {cause}")))?;
        Ok(String::from_utf8_lossy(&bytes).into())
    }),
    ("hash", "hashtype", |input, call| hash(input, &call.text("hashtype", "sha1"))),
    ("checksum sha1", "", |input, _| hash(input, "sha1")),
    ("md5", "", |input, _| hash(input, "md5")),
    ("basename", "", |input, _| Ok(input.to_string().rsplit('/').next().into())),
    ("dirname", "", |input, _| {
        let path = input.to_string();
        let head = &path[..path.rfind('/').map_or(0, |slash| slash + 1)];
        Ok(Some(head.trim_end_matches('/')).filter(|head| !head.is_empty()).unwrap_or(head).into())
    }),
    ("splitext", "", |input, _| {
        let path = input.to_string();
        let name = path.rsplit('/').next().unwrap_or_default().trim_start_matches('.');
        let extension = name.rfind('.').map_or(0, |dot| name.len() - dot);
        let (stem, extension) = path.split_at(path.len() - extension);
        Ok(Value::from_iter([stem, extension]))
    }),
    ("path_join", "", |input, _| {
        Ok(shown(one_or_many(input).iter().map(Value::to_string).collect::<PathBuf>()))
    }),
    ("normpath", "", |input, _| Ok(shown(normalise(Path::new(&input.to_string()))))),
    ("realpath", "", |input, _| {
        let path = std::path::absolute(input.to_string()).map_err(invalid)?;
        Ok(shown(path.canonicalize().unwrap_or_else(|_| normalise(&path))))
    }),
    ("expanduser", "", |input, _| {
        let path = input.to_string();
        let rest = path.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/'));
        Ok(match (rest, std::env::home_dir()) {
            (Some(rest), Some(home)) => format!("{}{rest}", home.display()).into(),
            _ => input.clone(),
        })
    }),
];

fn shown(path: PathBuf) -> Value {
    path.display().to_string().into()
}

fn normalise(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for part in path.components() {
        match (part, normal.components().next_back()) {
            (Component::CurDir, _) | (Component::ParentDir, Some(Component::RootDir)) => {}
            (Component::ParentDir, Some(Component::Normal(_))) => drop(normal.pop()),
            _ => normal.push(part),
        }
    }
    if normal.as_os_str().is_empty() { ".".into() } else { normal }
}

pub(super) fn width(number: f64) -> Result<usize, Error> {
    if number > f64::from(u16::MAX) {
        return Err(invalid(format!("a width of {number} is too large")));
    }
    Ok(number as usize)
}

fn python_type(value: &Value) -> &'static str {
    match value.kind() {
        ValueKind::Undefined => "UndefinedMarker",
        ValueKind::None => "NoneType",
        ValueKind::Bool => "bool",
        ValueKind::Number if value.is_integer() => "int",
        ValueKind::Number => "float",
        ValueKind::Map => "dict",
        _ if is_list(value) => "list",
        _ => "str",
    }
}

fn truncate(input: &Value, call: &FilterCall) -> Answer {
    let (text, end) = (input.to_string(), call.text("end", "..."));
    let length = call.number("length", 255.0)?;
    if text.chars().count() as f64 <= length + call.number("leeway", 5.0)? {
        return Ok(text.into());
    }
    let kept: String =
        text.chars().take((length as usize).saturating_sub(end.chars().count())).collect();
    let whole_words = kept.rsplit_once(' ').filter(|_| !call.flag("killwords", false));
    Ok(format!("{}{end}", whole_words.map_or(kept.as_str(), |(head, _)| head)).into())
}

fn hash(input: &Value, algorithm: &str) -> Answer {
    let text = input.to_string();
    Ok(Value::from(match algorithm {
        "md5" => hex::encode(md5::Md5::digest(text)),
        "sha1" => hex::encode(sha1::Sha1::digest(text)),
        "sha224" => hex::encode(sha2::Sha224::digest(text)),
        "sha256" => hex::encode(sha2::Sha256::digest(text)),
        "sha384" => hex::encode(sha2::Sha384::digest(text)),
        "sha512" => hex::encode(sha2::Sha512::digest(text)),
        _ => return Err(invalid(format!("the hash `{algorithm}` is not supported"))),
    }))
}

/// Python's `text % values`.
pub(super) fn percent(text: &str, values: &Value) -> Answer {
    let values =
        if defined(values)?.is_tuple() { one_or_many(values) } else { vec![values.clone()] };
    format(FormatStyle::Printf, text, &values).map(Value::from)
}
