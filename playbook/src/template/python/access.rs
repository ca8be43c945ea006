//! `value.name`, `value[key]` and `value[start:stop:step]`. Each gives None for what is not there.

use std::sync::Arc;

use minijinja::value::ValueKind;
use minijinja::{Error, Value};

use super::objects::{Blank, Group, Method, Range};
use super::time::{DateTime, TimeDelta};
use super::{Py, as_int, hashable, is, length, members, tuple, view};
use crate::template::Scope;
use crate::template::borrowed::{Foreign, Question};
use crate::template::value::{Answer, invalid, is_undefined, undefined, unsupported};

const TEXT_METHODS: &str = "capitalize casefold center count encode endswith expandtabs find format \
    format_map index isalnum isalpha isascii isdecimal isdigit isidentifier islower isnumeric \
    isprintable isspace istitle isupper join ljust lower lstrip maketrans partition removeprefix \
    removesuffix replace rfind rindex rjust rpartition rsplit rstrip split splitlines startswith \
    strip swapcase title translate upper zfill";
const LIST_METHODS: &str = "append clear copy count extend index insert pop remove reverse sort";
const MAP_METHODS: &str = "clear copy fromkeys get items keys pop popitem setdefault update values";
const NUMBER_ATTRIBUTES: &str = "as_integer_ratio bit_count bit_length conjugate denominator from_bytes \
    hex imag is_integer numerator real to_bytes __and__ __lshift__ __or__ __rshift__ __xor__";

type Found = Result<Option<Value>, Error>;

/// As in Jinja, a method hides a key of the same name.
pub(in crate::template) fn attribute(scope: &Arc<Scope>, value: &Value, name: &str) -> Found {
    match own_attribute(scope, value, name)? {
        None => Ok(entry(value, &name.into())),
        found => Ok(found),
    }
}

/// An attribute in Python's sense, which a map's keys are not.
pub(in crate::template) fn own_attribute(scope: &Arc<Scope>, value: &Value, name: &str) -> Found {
    let is_among = |names: &str| names.split(' ').any(|known| known == name);
    let method = || Value::from_object(Method { receiver: value.clone(), name: name.into() });
    let methods = match view(value)? {
        Py::Text(_) => TEXT_METHODS,
        Py::Other if value.kind() == ValueKind::Bytes => TEXT_METHODS,
        Py::List => LIST_METHODS,
        Py::Tuple if is::<Group>(value) && is_among("grouper list") => {
            return Ok(entry(value, &name.into()));
        }
        Py::Tuple => "count index",
        Py::Map => MAP_METHODS,
        Py::Int(_) | Py::Bool(_) | Py::Float(_) if is_among(NUMBER_ATTRIBUTES) => {
            return borrow(scope, Question::attribute(value, name));
        }
        Py::Other if is::<Blank>(value) => {
            return Err(undefined("an `if` with no `else` gave nothing"));
        }
        Py::Other if is::<DateTime>(value) || is::<TimeDelta>(value) || is::<Foreign>(value) => {
            if is_among(super::time::METHODS) && !is::<Foreign>(value) {
                return Ok(Some(method()));
            }
            let own = super::time::attribute(value, name);
            return own.map_or_else(
                || borrow(scope, Question::attribute(value, name)),
                |own| Ok(Some(own)),
            );
        }
        _ => return Ok(None),
    };
    Ok(is_among(methods).then(method))
}

fn borrow(scope: &Arc<Scope>, question: Question) -> Found {
    match scope.borrow(&question) {
        Err(error) if is_undefined(&error) => Ok(None),
        answer => answer.map(Some),
    }
}

/// The member of a map, or of an object that has named members.
pub(in crate::template) fn entry(value: &Value, key: &Value) -> Option<Value> {
    value.as_object()?.get_value(key)
}

pub(in crate::template) fn item(scope: &Arc<Scope>, value: &Value, key: &Value) -> Found {
    let index = |length: usize| {
        let index = as_int(key).ok()?;
        usize::try_from(if index < 0 { index + length as i128 } else { index }).ok()
    };
    let found = match (view(value)?, view(key)?) {
        (Py::Other, _) if is::<Foreign>(value) || value.kind() == ValueKind::Bytes => {
            return borrow(scope, Question::operator("item", [value, key]));
        }
        (Py::Map, _) => hashable(key).ok().and_then(|key| entry(value, key)),
        (Py::Text(text), _) => {
            index(length(value)?).and_then(|at| text.chars().nth(at)).map(|c| like(value, c.into()))
        }
        (Py::List | Py::Tuple, Py::Int(_) | Py::Bool(_)) => {
            index(length(value)?).and_then(|at| entry(value, &at.into()))
        }
        (Py::Other, Py::Int(_) | Py::Bool(_)) if is::<Range>(value) => {
            let items = members(value)?;
            index(items.len()).and_then(|at| items.get(at).cloned())
        }
        _ => None,
    };
    match (found, key.as_str()) {
        (None, Some(name)) => attribute(scope, value, name),
        (found, _) => Ok(found),
    }
}

/// Text that is marked as escaped if `original` is.
pub(in crate::template) fn like(original: &Value, text: String) -> Value {
    if original.is_safe() { Value::from_safe_string(text) } else { text.into() }
}

pub(in crate::template) fn slice(scope: &Arc<Scope>, value: &Value, bounds: &[Value; 3]) -> Answer {
    let [start, stop, step] = bounds;
    scope.or_borrow(own_slice(value, bounds), || {
        Question::operator("slice", [value, start, stop, step])
    })
}

fn own_slice(value: &Value, [start, stop, step]: &[Value; 3]) -> Answer {
    let given = |bound: &Value| (!bound.is_none()).then(|| as_int(bound)).transpose();
    let step = given(step)?.unwrap_or(1).clamp(i32::MIN.into(), i32::MAX.into()) as i64;
    if step == 0 {
        return Err(invalid("the step of a slice cannot be 0"));
    }
    let length = length(value)? as i128;
    let (lowest, highest) = if step < 0 { (-1, length - 1) } else { (0, length) };
    let bound = |bound: &Value, from_end: bool| {
        let index = given(bound)?.map(|index| if index < 0 { index + length } else { index });
        Ok::<_, Error>(
            index.unwrap_or(if from_end { highest } else { lowest }).clamp(lowest, highest) as i64,
        )
    };
    let picked = Range { start: bound(start, step < 0)?, stop: bound(stop, step > 0)?, step };
    let items = || picked.numbers().filter_map(|index| entry(value, &index.into()));
    match view(value)? {
        Py::Text(text) => {
            let chars: Vec<char> = text.chars().collect();
            Ok(like(value, picked.numbers().map(|index| chars[index as usize]).collect()))
        }
        Py::List => Ok(items().collect()),
        Py::Tuple => Ok(tuple(items())),
        _ => {
            let part = value.downcast_object_ref::<Range>().and_then(|range| {
                let at = |index: i64| range.start.checked_add(index.checked_mul(range.step)?);
                let step = range.step.checked_mul(step)?;
                Some(Range { start: at(picked.start)?, stop: at(picked.stop)?, step })
            });
            part.map(Value::from_object).ok_or_else(|| unsupported("this slice"))
        }
    }
}
