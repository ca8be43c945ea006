//! The functions that every template has.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use minijinja::value::{Object, ObjectRepr};
use minijinja::{Error, Value};

use crate::source::lock;
use crate::template::python::mutable::{self, check_storable, entries};
use crate::template::python::objects::{Function, Method, Range, plain_object};
use crate::template::python::time::{DateTime, clock};
use crate::template::python::{Arguments, as_int, as_text, expected};
use crate::template::value::{Answer, invalid, undefined, unsupported};
use crate::template::{Scope, lookups};

const NAMES: [&str; 11] = [
    "cycler",
    "dict",
    "joiner",
    "lipsum",
    "lookup",
    "namespace",
    "now",
    "q",
    "query",
    "range",
    "undef",
];

pub(super) fn named(name: &str) -> Option<Value> {
    NAMES.into_iter().find(|known| *known == name).map(|name| Value::from_object(Function(name)))
}

pub(super) fn call(scope: &Arc<Scope>, name: &str, arguments: Arguments) -> Answer {
    Ok(match name {
        "lookup" | "query" | "q" => lookups::call(scope, arguments, name != "lookup")?,
        "dict" => Value::from_pairs(entries(&arguments)?),
        "namespace" => {
            Value::from_object(Namespace(Mutex::new(entries(&arguments)?.into_iter().collect())))
        }
        "range" => {
            let bound = |value| {
                i64::try_from(as_int(value)?).map_err(|_| unsupported("a range of such numbers"))
            };
            let bounds = arguments.bind(name, "*")?;
            match bounds.positional.iter().map(bound).collect::<Result<Vec<_>, _>>()?[..] {
                [stop] => Value::from_object(Range { start: 0, stop, step: 1 }),
                [start, stop] => Value::from_object(Range { start, stop, step: 1 }),
                [start, stop, step] if step != 0 => Value::from_object(Range { start, stop, step }),
                _ => {
                    return Err(invalid("`range` takes a start, a stop, and a step that is not 0"));
                }
            }
        }
        "now" => {
            let arguments = arguments.bind(name, "utc fmt")?;
            let time = DateTime::at(clock(&scope.origin)?, arguments.flag("utc", false));
            match arguments.get("fmt").filter(|format| format.is_true()) {
                Some(format) => time.strftime(as_text(format)?)?,
                None => Value::from_object(time),
            }
        }
        "undef" => {
            let arguments = arguments.bind(name, "hint")?;
            undefined(arguments.some("hint").map_or(Ok("a value must be given"), as_text)?).into()
        }
        "cycler" if arguments.positional.is_empty() => {
            return Err(invalid("there is nothing to cycle through"));
        }
        "cycler" => {
            Value::from_object(Cycler { items: arguments.positional, turn: AtomicUsize::new(0) })
        }
        "joiner" => {
            let separator = arguments.bind(name, "sep")?.get("sep").cloned().unwrap_or(", ".into());
            Value::from_object(Joiner { separator, has_begun: AtomicBool::new(false) })
        }
        _ => return Err(unsupported(format!("`{name}`"))),
    })
}

#[derive(Debug)]
pub(super) struct Namespace(Mutex<HashMap<Value, Value>>);

impl Namespace {
    pub fn set(holder: &Value, name: &str, value: Value) -> Result<(), Error> {
        let Self(fields) =
            holder.downcast_object_ref().ok_or_else(|| expected("a namespace", holder))?;
        check_storable(holder, &value)?;
        lock(fields).insert(name.into(), value);
        Ok(())
    }
}

impl Object for Namespace {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let found = lock(&self.0).get(key)?.clone();
        let found = mutable::thaw(found);
        lock(&self.0).insert(key.clone(), found.clone());
        Some(found)
    }
}

#[derive(Debug)]
pub(super) struct Cycler {
    items: Vec<Value>,
    turn: AtomicUsize,
}

impl Cycler {
    pub fn call_method(&self, name: &str) -> Value {
        if name == "reset" {
            self.turn.store(0, Relaxed);
            return Value::from(());
        }
        self.items[self.turn.fetch_add(1, Relaxed) % self.items.len()].clone()
    }
}

impl Object for Cycler {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        match key.as_str()? {
            "current" => Some(self.items[self.turn.load(Relaxed) % self.items.len()].clone()),
            name @ ("next" | "reset") => Some(Value::from_object(Method {
                receiver: Value::from_dyn_object(self.clone()),
                name: name.into(),
            })),
            _ => None,
        }
    }
}

#[derive(Debug)]
pub(super) struct Joiner {
    separator: Value,
    has_begun: AtomicBool,
}
plain_object!(Joiner, |_joiner| "<joiner>");

impl Joiner {
    pub fn next(&self) -> Value {
        if self.has_begun.swap(true, Relaxed) { self.separator.clone() } else { "".into() }
    }
}
