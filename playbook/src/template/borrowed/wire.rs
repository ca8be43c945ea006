//! Values as they travel to Python and back. A JSON object never stands for itself, but names a type,
//! so no data from a host can pass for anything else.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use minijinja::value::ValueKind;
use minijinja::{Error, Value};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use crate::template::limits::{self, Level};
use crate::template::python::objects::{Blank, Omit, Range, plain_object};
use crate::template::python::time::{DateTime, TimeDelta};
use crate::template::python::{self, Py, expected, float_text, is, members, view};
use crate::template::value::{
    Answer, describe, from_json, invalid, is_omit, is_undefined, pairs, undefined,
};

/// A Python object that hostq has no type for. Whatever is done with it is done in Python.
#[derive(Debug, Deserialize)]
pub(in crate::template) struct Foreign {
    /// None if the object cannot be copied, so that only its text is known.
    pickle: Option<String>,
    type_name: String,
    text: String,
    repr: String,
    is_true: bool,
    /// Whether Ansible lets a variable hold it.
    is_storable: bool,
    members: Option<Vec<Json>>,
}
plain_object!(Foreign, |object| object.text, is_true: object.is_true);

impl Foreign {
    pub fn type_name(&self) -> &str {
        &self.type_name
    }

    pub fn repr(&self) -> &str {
        &self.repr
    }

    pub fn is_storable(&self) -> bool {
        self.is_storable
    }

    pub fn members(&self) -> Option<Vec<Value>> {
        self.members.as_ref()?.iter().map(|member| decode(member).ok()).collect()
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Tagged {
    Int(String),
    Float(String),
    Markup(String),
    /// Text that is not UTF-8, in base64.
    Binary(String),
    Tuple(Vec<Json>),
    Map(Vec<(Json, Json)>),
    Datetime(jiff::civil::DateTime),
    Timedelta(i64),
    Omit(()),
    #[serde(skip_serializing)]
    Object(Foreign),
    Undefined(String),
}

/// A member that fails only if the plugin reads it.
pub(super) fn marker(error: &Error) -> Json {
    json!({ if is_undefined(error) { "undefined" } else { "error" }: describe(error) })
}

pub(super) fn encode(value: &Value) -> Result<Json, Error> {
    let inner = |value: &Value| limits::deeper(Level::Value, || encode(value));
    let each = || members(value)?.iter().map(inner).collect::<Result<Vec<_>, _>>();
    let tagged = match view(value) {
        Err(error) => return Ok(marker(&error)),
        Ok(Py::None) => return Ok(Json::Null),
        Ok(Py::Bool(flag)) => return Ok(flag.into()),
        Ok(Py::Text(text)) if value.is_safe() => Tagged::Markup(text.into()),
        Ok(Py::Text(text)) => return limits::spend(text.len() / 8).map(|()| text.into()),
        Ok(Py::List) => return each().map(Json::from),
        Ok(Py::Int(number)) => Tagged::Int(number.to_string()),
        Ok(Py::Float(number)) => Tagged::Float(float_text(number)),
        Ok(Py::Tuple) => Tagged::Tuple(each()?),
        Ok(Py::Map) => {
            let entries =
                pairs(value)?.into_iter().map(|(key, member)| Ok((inner(&key)?, inner(&member)?)));
            Tagged::Map(entries.collect::<Result<_, Error>>()?)
        }
        Ok(Py::Other) if value.kind() == ValueKind::Bytes => {
            Tagged::Binary(STANDARD.encode(value.as_bytes().unwrap_or_default()))
        }
        Ok(Py::Other) if is_omit(value) => Tagged::Omit(()),
        Ok(Py::Other) if is::<Blank>(value) => return Ok(json!({ "blank": null })),
        Ok(Py::Other) => {
            if let Some(DateTime(time)) = value.downcast_object_ref() {
                Tagged::Datetime(*time)
            } else if let Some(TimeDelta(micros)) = value.downcast_object_ref() {
                Tagged::Timedelta(*micros)
            } else if let Some(range @ Range { start, stop, step }) = value.downcast_object_ref() {
                return limits::allow_items(range.length())
                    .map(|()| json!({ "range": [start, stop, step] }));
            } else if let Some(Foreign { pickle: Some(pickle), .. }) = value.downcast_object_ref() {
                return Ok(json!({ "pickle": pickle }));
            } else {
                return Ok(marker(&expected("data", value)));
            }
        }
    };
    serde_json::to_value(tagged).map_err(invalid)
}

pub(super) fn decode(json: &Json) -> Answer {
    let each = |items: &[Json]| items.iter().map(decode).collect::<Result<Vec<_>, _>>();
    Ok(match json {
        Json::Array(items) => each(items)?.into(),
        Json::Object(_) => match Tagged::deserialize(json).map_err(invalid)? {
            Tagged::Int(digits) => python::int(digits.parse().map_err(invalid)?),
            Tagged::Float(text) => text.parse::<f64>().map_err(invalid)?.into(),
            Tagged::Markup(text) => Value::from_safe_string(text),
            Tagged::Binary(text) => Value::from_bytes(STANDARD.decode(text).map_err(invalid)?),
            Tagged::Tuple(items) => python::tuple(each(&items)?),
            Tagged::Map(entries) => {
                let entries =
                    entries.iter().map(|(key, member)| Ok((decode(key)?, decode(member)?)));
                Value::from_pairs(entries.collect::<Result<Vec<_>, Error>>()?)
            }
            Tagged::Datetime(time) => Value::from_object(DateTime(time)),
            Tagged::Timedelta(micros) => Value::from_object(TimeDelta(micros)),
            Tagged::Undefined(why) => undefined(why).into(),
            Tagged::Omit(()) => Value::from_object(Omit),
            Tagged::Object(object) => Value::from_object(object),
        },
        scalar => from_json(scalar),
    })
}
