//! Conversions between Jinja's values, JSON, and the loose types that Ansible accepts.

use minijinja::value::ValueKind;
use minijinja::{Error, ErrorKind, Value};
use serde_json::Value as Json;

const DEEPEST: usize = 128;
const MOST_VALUES: usize = 5_000_000;

/// What `omit` evaluates to. It has a type of its own, so no text from a host can imitate it.
#[derive(Debug)]
pub(super) struct Omit;

impl minijinja::value::Object for Omit {
    fn repr(self: &std::sync::Arc<Self>) -> minijinja::value::ObjectRepr {
        minijinja::value::ObjectRepr::Plain
    }

    fn custom_cmp(
        self: &std::sync::Arc<Self>,
        other: &minijinja::value::DynObject,
    ) -> Option<std::cmp::Ordering> {
        other.downcast_ref::<Self>().map(|_| std::cmp::Ordering::Equal)
    }
}

pub(crate) fn is_omit(value: &Value) -> bool {
    value.downcast_object_ref::<Omit>().is_some()
}

pub(super) fn invalid(problem: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, problem.to_string())
}

/// The value, unless it is undefined or stands for an error.
pub(super) fn defined(value: &Value) -> Result<&Value, Error> {
    match value.kind() {
        ValueKind::Undefined => {
            Err(value.get_attr("").err().unwrap_or(ErrorKind::UndefinedError.into()))
        }
        ValueKind::Invalid => {
            let holder = Value::from(vec![value.clone()]);
            let error = holder.try_iter()?.checked().find_map(Result::err);
            Err(error.unwrap_or_else(|| invalid(value)))
        }
        _ => Ok(value),
    }
}

/// Plain data: everything lazy is evaluated, and what is `omit` is left out.
pub(super) fn materialize(value: &Value) -> Result<Value, Error> {
    fn within(value: &Value, depth: usize, budget: &mut usize) -> Result<Value, Error> {
        *budget = budget.checked_sub(1).ok_or_else(|| invalid("this value is too large"))?;
        if depth > DEEPEST {
            return Err(invalid("this value is nested too deeply, or contains itself"));
        }
        let mut inner = |value: &Value| within(value, depth + 1, budget);
        match defined(value)?.kind() {
            ValueKind::Map => {
                let kept = pairs(value)?.into_iter().filter(|(_, value)| !is_omit(value));
                let plain = kept.map(|(key, value)| Ok((key, inner(&value)?)));
                Ok(Value::from_pairs(plain.collect::<Result<Vec<_>, Error>>()?))
            }
            ValueKind::Seq | ValueKind::Iterable => {
                value.try_iter()?.filter(|item| !is_omit(item)).map(|item| inner(&item)).collect()
            }
            _ => Ok(value.clone()),
        }
    }
    within(value, 0, &mut MOST_VALUES.to_owned())
}

pub(crate) fn is_list(value: &Value) -> bool {
    matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable)
}

pub(crate) fn is_map(value: &Value) -> bool {
    value.kind() == ValueKind::Map
}

pub(crate) fn items(value: &Value) -> Result<Vec<Value>, Error> {
    if defined(value)?.is_none() {
        return Err(invalid("expected a list, not None"));
    }
    Ok(value.try_iter()?.collect())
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
        _ => value.to_string().into(),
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
