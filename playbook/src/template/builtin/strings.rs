//! Filters on text, and those that choose between values.

use base64::Engine;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use minijinja::value::ValueKind;
use minijinja::{Error, Value};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use sha2::Digest;

use super::{Call, Entry};
use crate::template::limits;
use crate::template::python::access::like;
use crate::template::python::strings::{self, is_space, join};
use crate::template::python::{self, Py, as_count, as_text, expected, text, truth, view};
use crate::template::value::{
    Answer, defined, describe, invalid, is_missing, is_undefined, items, pairs, unsupported,
};
use crate::words;

const IN_PATH: &AsciiSet = &IN_QUERY.remove(b'/');
const IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub(super) const FILTERS: &[Entry] = &[
    ("default d", "default_value boolean", |input, call| {
        let if_false = match call.get("boolean").map_or(Ok(Py::Bool(false)), view)? {
            Py::Bool(flag) => flag,
            _ => return Err(invalid("the second argument of `default` must be true or false")),
        };
        let is_replaced = is_missing(input) || (if_false && !truth(input)?);
        Ok(if is_replaced {
            call.get("default_value").cloned().unwrap_or("".into())
        } else {
            input.clone()
        })
    }),
    ("mandatory", "msg", |input, call| match defined(input) {
        Err(error) if is_undefined(&error) => {
            let why = || Ok(format!("a mandatory value is missing: {}", describe(&error)));
            Err(invalid(call.some("msg").map_or_else(why, text)?))
        }
        other => other.cloned(),
    }),
    ("ternary", "true_val false_val none_val", |input, call| {
        let (if_true, if_false) = (call.need("true_val")?, call.need("false_val")?);
        Ok(match call.some("none_val") {
            Some(if_none) if input.is_none() => if_none.clone(),
            _ => if truth(input)? { if_true } else { if_false }.clone(),
        })
    }),
    ("bool", "", |input, _| {
        Ok(Value::from(match view(input)? {
            Py::Text(text) => matches!(text.to_lowercase().as_str(), "true" | "yes" | "on" | "1"),
            other => [Py::Bool(true), Py::Int(1), Py::Float(1.0)].contains(&other),
        }))
    }),
    ("type_debug", "", |input, _| Ok(python::type_name(input).into())),
    ("string", "", |input, _| {
        if input.kind() == ValueKind::Bytes {
            Ok(input.clone())
        } else {
            Ok(like(input, text(input)?))
        }
    }),
    ("pprint", "", |input, _| {
        // Under Ansible, `pprint` neither sorts nor folds a list or a map.
        let shown = python::repr(input)?;
        if shown.chars().count() > 80 && !matches!(view(input)?, Py::List | Py::Map) {
            Err(unsupported("`pprint` of more than one line"))
        } else {
            Ok(shown.into())
        }
    }),
    ("safe", "", |input, _| text(input).map(Value::from_safe_string)),
    ("escape e", "", |input, _| strings::escaped(input).map(Value::from_safe_string)),
    ("quote", "", |input, _| {
        Ok(words::quote(&if input.is_none() { String::new() } else { text(input)? }).into())
    }),
    ("lower", "", |input, _| Ok(like(input, text(input)?.to_lowercase()))),
    ("upper", "", |input, _| Ok(like(input, text(input)?.to_uppercase()))),
    ("capitalize", "", |input, _| Ok(like(input, strings::capitalize(&text(input)?)?))),
    ("title", "", |input, _| {
        let recase = |word: &str| {
            let (first, rest) = word.split_at(word.chars().next().map_or(0, char::len_utf8));
            first.to_uppercase() + &rest.to_lowercase()
        };
        Ok(text(input)?
            .split_inclusive(|c| is_space(c) || "-({[<".contains(c))
            .map(recase)
            .collect::<String>()
            .into())
    }),
    ("trim", "chars", |input, call| {
        Ok(like(input, strings::strip(&text(input)?, "strip", call.get("chars"))?.into()))
    }),
    ("replace", "old new count", |input, call| {
        let (old, new) = (text(call.need("old")?)?, text(call.need("new")?)?);
        strings::replace(&text(input)?, &old, &new, call.some("count")).map(Value::from)
    }),
    ("split", "sep maxsplit", |input, call| strings::split(as_text(input)?, call, false)),
    ("center", "width", |input, call| {
        let width = call.get("width").map_or(Ok(80), as_count)?;
        Ok(like(input, strings::pad(&text(input)?, "center", width, " ")?))
    }),
    ("format", "**", |input, call| {
        let values = match (call.positional.is_empty(), call.named.is_empty()) {
            (_, true) => python::tuple(call.positional.clone()),
            (true, false) => Value::from_pairs(call.named.clone()),
            (false, false) => {
                return Err(invalid("`format` takes values by position or by name, not both"));
            }
        };
        python::operators::apply(call.scope, "%", &like(input, text(input)?), &values)
    }),
    ("wordcount", "", |input, _| {
        let text = text(input)?;
        Ok(text
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .filter(|word| !word.is_empty())
            .count()
            .into())
    }),
    ("indent", "width first blank", indent),
    ("truncate", "length killwords end leeway", truncate),
    ("comment", "style", comment),
    ("urlencode", "", |input, _| {
        let encoded =
            |value: &Value, set| Ok::<_, Error>(percent_encode(&bytes(value)?, set).to_string());
        let fields = match view(input)? {
            Py::Map => pairs(input)?,
            Py::List | Py::Tuple => {
                let pair = |pair: &Value| {
                    <[Value; 2]>::try_from(items(pair)?)
                        .map(Into::into)
                        .map_err(|_| expected("a pair", pair))
                };
                items(input)?.iter().map(pair).collect::<Result<_, _>>()?
            }
            Py::Other => return Err(expected("text, a list or a map", input)),
            _ => return encoded(input, IN_PATH).map(Value::from),
        };
        let field = |(key, value): &(Value, Value)| {
            Ok(format!("{}={}", encoded(key, IN_QUERY)?, encoded(value, IN_QUERY)?)
                .replace("%20", "+"))
        };
        join(fields.iter().map(field), "&").map(Value::from)
    }),
    ("b64encode", "", |input, _| {
        let bytes = bytes(input)?;
        limits::allow_text(bytes.len() / 3 * 4)?;
        Ok(base64::engine::general_purpose::STANDARD.encode(bytes).into())
    }),
    ("b64decode", "", |input, _| {
        let lenient = GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true);
        let packed: String = as_text(input)?.split_whitespace().collect();
        let decoded = GeneralPurpose::new(&base64::alphabet::STANDARD, lenient).decode(packed);
        let bytes = decoded.map_err(|cause| invalid(format!("not base64: {cause}")))?;
        Ok(String::from_utf8(bytes)
            .map_or_else(|binary| Value::from_bytes(binary.into_bytes()), Value::from))
    }),
    ("hash", "hashtype", |input, call| hash(input, call.text("hashtype", "sha1")?)),
    ("checksum sha1", "", |input, _| hash(input, "sha1")),
    ("md5", "", |input, _| hash(input, "md5")),
];

/// Text that is not UTF-8, as `b64decode` may give, is held as bytes.
fn bytes(input: &Value) -> Result<Vec<u8>, Error> {
    input.as_bytes().map_or_else(|| text(input).map(String::into_bytes), |bytes| Ok(bytes.into()))
}

fn indent(input: &Value, call: &Call) -> Answer {
    let margin = match call.get("width") {
        Some(margin) if margin.as_str().is_some() => as_text(margin)?.into(),
        width => strings::pad("", "ljust", width.map_or(Ok(4), as_count)?, " ")?,
    };
    let whole = format!("{}\n", as_text(input)?);
    let lines = strings::lines(&whole, false).into_iter().enumerate().map(|(index, line)| {
        let is_indented = if index == 0 {
            call.flag("first", false)
        } else {
            !line.is_empty() || call.flag("blank", false)
        };
        Ok([if is_indented { &margin } else { "" }, line].concat())
    });
    Ok(like(input, join(lines, "\n")?))
}

fn truncate(input: &Value, call: &Call) -> Answer {
    let (text, end) = (as_text(input)?, call.text("end", "...")?);
    let (length, leeway) =
        (call.int("length", 255)?, call.some("leeway").map_or(Ok(5), python::as_int)?);
    let room = usize::try_from(length - end.chars().count() as i128).ok().filter(|_| leeway >= 0);
    let room = room.ok_or_else(|| {
        invalid("the length must leave room for the end, and the leeway cannot be negative")
    })?;
    if text.chars().count() as i128 <= length.saturating_add(leeway) {
        return Ok(input.clone());
    }
    let kept: String = text.chars().take(room).collect();
    let whole_words = kept.rsplit_once(' ').filter(|_| !call.flag("killwords", false));
    Ok(like(input, format!("{}{end}", whole_words.map_or(kept.as_str(), |(head, _)| head))))
}

/// Built in because nearly every role has `ansible_managed | comment`. Its other options are borrowed.
fn comment(input: &Value, call: &Call) -> Answer {
    let (opening, margin, closing) = match call.text("style", "plain")? {
        "plain" => ("", "# ", ""),
        "erlang" => ("", "% ", ""),
        "c" => ("", "// ", ""),
        "cblock" => ("/*\n", " * ", "\n */"),
        "xml" => ("<!--\n", " - ", "\n-->"),
        other => return Err(invalid(format!("`{other}` is not a style of comment"))),
    };
    let (bare, lines) =
        (margin.trim_end(), strings::replace(as_text(input)?, "\n", &format!("\n{margin}"), None)?);
    let body = format!("{margin}{lines}").replace(&format!("{margin}\n"), &format!("{bare}\n"));
    Ok(format!("{opening}{bare}\n{body}\n{bare}{closing}").into())
}

fn hash(input: &Value, algorithm: &str) -> Answer {
    let bytes = bytes(input)?;
    Ok(Value::from(match algorithm {
        "md5" => hex::encode(md5::Md5::digest(bytes)),
        "sha1" => hex::encode(sha1::Sha1::digest(bytes)),
        "sha224" => hex::encode(sha2::Sha224::digest(bytes)),
        "sha256" => hex::encode(sha2::Sha256::digest(bytes)),
        "sha384" => hex::encode(sha2::Sha384::digest(bytes)),
        "sha512" => hex::encode(sha2::Sha512::digest(bytes)),
        _ => return Err(unsupported(format!("the hash `{algorithm}`"))),
    }))
}
