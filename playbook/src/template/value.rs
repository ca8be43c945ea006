//! Conversions between Jinja's values, JSON, and the loose types that Ansible accepts.

use minijinja::value::ValueKind;
use minijinja::{Error, ErrorKind, Value};
use serde_json::Value as Json;

use super::limits::{self, Level};
use super::python::objects::{Blank, Group, Omit};
use super::python::time::DateTime;
use super::{borrowed::Foreign, python};

pub(super) type Answer = Result<Value, Error>;

pub(crate) fn is_omit(value: &Value) -> bool {
    value.downcast_object_ref::<Omit>().is_some()
}

pub(super) fn invalid(problem: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, problem.to_string())
}

pub(super) fn undefined(problem: impl ToString) -> Error {
    Error::new(ErrorKind::UndefinedError, problem.to_string())
}

/// The error for input that Ansible may well accept, though hostq's own code does not.
pub(super) fn unsupported(what: impl ToString) -> Error {
    Error::new(ErrorKind::UnknownMethod, format!("{} is not built in", what.to_string()))
}

pub(super) fn is_undefined(error: &Error) -> bool {
    error.kind() == ErrorKind::UndefinedError
}

pub(super) fn describe(error: &Error) -> String {
    error.detail().map_or_else(|| error.kind().to_string(), Into::into)
}

/// Makes an error into a marker: a value that can be passed around, and fails only where it is used.
/// In Ansible, an undefined variable and the result of a filter that failed are both markers.
pub(super) fn deferred(answer: Answer) -> Value {
    answer.unwrap_or_else(Value::from)
}

pub(super) fn is_marker(value: &Value) -> bool {
    matches!(value.kind(), ValueKind::Undefined | ValueKind::Invalid)
}

/// Whether the value is a marker for something undefined, and not for another error.
pub(super) fn is_missing(value: &Value) -> bool {
    defined(value).is_err_and(|error| is_undefined(&error))
}

/// The value, unless it is a marker.
pub(super) fn defined(value: &Value) -> Result<&Value, Error> {
    match value.kind() {
        ValueKind::Undefined => Err(undefined("a value is undefined")),
        ValueKind::Invalid => {
            let holder = Value::from(vec![value.clone()]);
            let error = holder.try_iter()?.checked().find_map(Result::err);
            Err(error.unwrap_or_else(|| invalid(value)))
        }
        _ => Ok(value),
    }
}

/// Plain data, as a variable can hold it: everything lazy is evaluated, tuples are lists, and what is
/// `omit` is left out.
pub(super) fn materialize(value: &Value) -> Answer {
    plain(value, |leaf| {
        let is_storable = leaf.as_object().is_none()
            || is_omit(leaf)
            || leaf.downcast_object_ref::<DateTime>().is_some()
            || leaf.downcast_object_ref::<Foreign>().is_some_and(Foreign::is_storable);
        match python::type_name(leaf) {
            _ if leaf.is_safe() => Ok(leaf.as_str().into()),
            _ if is_storable => Ok(leaf.clone()),
            _ if leaf.downcast_object_ref::<Blank>().is_some() => Ok("".into()),
            "GroupTuple" => materialize(&one_or_many(leaf).into()),
            "range" => Err(invalid("a range cannot be a result; add `| list`")),
            "method" => Err(invalid(format!(
                "`{leaf}` is a method; call it with (), or write ['{leaf}'] for the key of that name"
            ))),
            kind => Err(invalid(format!("a {kind} cannot be a result; add `| string`"))),
        }
    })
}

/// The text that `{{ value }}` adds to other text.
pub(super) fn printed(value: &Value) -> Result<String, Error> {
    python::text(&plain(value, |leaf| Ok(leaf.clone()))?)
}

fn plain(value: &Value, leaf: fn(&Value) -> Answer) -> Answer {
    let inner = |value: &Value| limits::deeper(Level::Value, || plain(value, leaf));
    match defined(value)?.kind() {
        ValueKind::Map => {
            let kept = pairs(value)?.into_iter().filter(|(_, value)| !is_omit(value));
            let plain = kept
                .map(|(key, value)| Ok((python::hashable(&inner(&key)?)?.clone(), inner(&value)?)));
            Ok(Value::from_pairs(plain.collect::<Result<Vec<_>, Error>>()?))
        }
        ValueKind::Seq | ValueKind::Iterable if !python::is::<Group>(value) => {
            value.try_iter()?.filter(|item| !is_omit(item)).map(|item| inner(&item)).collect()
        }
        _ => {
            limits::spend(value.as_str().map_or(0, |text| text.len() / 32))?;
            leaf(value)
        }
    }
}

pub(crate) fn is_list(value: &Value) -> bool {
    matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable)
}

pub(crate) fn is_map(value: &Value) -> bool {
    value.kind() == ValueKind::Map
}

/// What Python would iterate over. None of the items is a marker.
pub(crate) fn items(value: &Value) -> Result<Vec<Value>, Error> {
    let items = python::members(value)?;
    items.iter().try_for_each(|item| defined(item).map(drop))?;
    Ok(items)
}

/// A list's items, or else the value alone.
pub(crate) fn one_or_many(value: &Value) -> Vec<Value> {
    match value.try_iter() {
        Ok(items) if is_list(value) => items.collect(),
        _ => vec![value.clone()],
    }
}

pub(crate) fn pairs(value: &Value) -> Result<Vec<(Value, Value)>, Error> {
    let pairs =
        defined(value)?.as_object().filter(|_| is_map(value)).and_then(|map| map.try_iter_pairs());
    Ok(pairs.ok_or_else(|| invalid(format!("expected a map, not {}", value.kind())))?.collect())
}

pub(crate) fn from_json(json: &Json) -> Value {
    match json {
        Json::Null => Value::from(()),
        Json::Bool(flag) => Value::from(*flag),
        Json::Number(number) => (number.as_i64().map(Value::from))
            .or_else(|| number.as_u64().map(Value::from))
            .unwrap_or_else(|| number.as_f64().into()),
        Json::String(text) => Value::from(text),
        Json::Array(items) => items.iter().map(from_json).collect(),
        Json::Object(fields) => from_fields(fields),
    }
}

pub(crate) fn from_fields(fields: &serde_json::Map<String, Json>) -> Value {
    Value::from_pairs(fields.iter().map(|(key, value)| (key, from_json(value))))
}

/// JSON for a value that has been through [`materialize`].
pub(crate) fn to_json(value: &Value) -> Json {
    match value.kind() {
        ValueKind::Undefined | ValueKind::None => Json::Null,
        ValueKind::Bool => value.is_true().into(),
        ValueKind::Number => value.to_string().parse().unwrap_or_else(|_| value.to_string().into()),
        ValueKind::Seq | ValueKind::Iterable => one_or_many(value).iter().map(to_json).collect(),
        ValueKind::Map => {
            let pairs = pairs(value).unwrap_or_default();
            pairs.iter().map(|(key, value)| (key.to_string(), to_json(value))).collect()
        }
        _ => match value.downcast_object_ref::<DateTime>() {
            Some(time) => time.text('T').into(),
            None => value.to_string().into(),
        },
    }
}

/// Ansible's reading of a yes-or-no setting.
pub(crate) fn boolean(value: &Value) -> Option<bool> {
    match value.to_string().trim().to_lowercase().as_str() {
        "true" | "yes" | "on" | "y" | "t" | "1" | "1.0" => Some(true),
        "false" | "no" | "off" | "n" | "f" | "0" | "0.0" => Some(false),
        _ => None,
    }
}

/// A number, or text that spells one.
pub(crate) fn number(value: &Value) -> Option<f64> {
    value.to_string().trim().parse().ok().filter(|number: &f64| number.is_finite())
}
