//! Python's rules for the values that a template handles.

pub(super) mod access;
pub(super) mod format;
pub(super) mod methods;
pub(super) mod mutable;
pub(super) mod objects;
pub(super) mod operators;
pub(super) mod random;
pub(super) mod regex;
mod repr;
pub(super) mod strings;
pub(super) mod time;

use minijinja::value::{Tuple, ValueKind};
use minijinja::{Error, Value};

use self::objects::{Blank, Function, Group, Method, Omit, Range};
pub(super) use self::repr::{float_text, repr, text};
use super::borrowed::Foreign;
use super::limits;
use super::value::{defined, invalid, is_undefined, unsupported};

/// A value by its Python type.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Py<'a> {
    None,
    Bool(bool),
    Int(i128),
    Float(f64),
    Text(&'a str),
    List,
    Tuple,
    Map,
    Other,
}

/// Fails if the value is a marker.
pub(super) fn view(value: &Value) -> Result<Py<'_>, Error> {
    Ok(match defined(value)?.kind() {
        ValueKind::None => Py::None,
        ValueKind::Bool => Py::Bool(value.is_true()),
        ValueKind::Number if value.is_integer() => Py::Int(value.clone().try_into()?),
        ValueKind::Number => Py::Float(value.clone().try_into()?),
        ValueKind::String => Py::Text(value.as_str().unwrap_or_default()),
        _ if value.is_tuple() || is::<Group>(value) => Py::Tuple,
        ValueKind::Seq | ValueKind::Iterable => Py::List,
        ValueKind::Map => Py::Map,
        _ => Py::Other,
    })
}

pub(super) fn is<T: 'static>(value: &Value) -> bool {
    value.downcast_object_ref::<T>().is_some()
}

pub(super) fn type_name(value: &Value) -> &str {
    match view(value) {
        Err(error) if is_undefined(&error) => "UndefinedMarker",
        Err(_) => "CapturedExceptionMarker",
        Ok(Py::None) => "NoneType",
        Ok(Py::Bool(_)) => "bool",
        Ok(Py::Int(_)) => "int",
        Ok(Py::Float(_)) => "float",
        Ok(Py::Text(_)) if value.is_safe() => "Markup",
        Ok(Py::Text(_)) => "str",
        Ok(Py::List) => "list",
        Ok(Py::Tuple) if is::<Group>(value) => "GroupTuple",
        Ok(Py::Tuple) => "tuple",
        Ok(Py::Map) => "dict",
        Ok(Py::Other) if value.kind() == ValueKind::Bytes => "str",
        Ok(Py::Other) if is::<Omit>(value) => "_OmitType",
        Ok(Py::Other) if is::<Blank>(value) => "Undefined",
        Ok(Py::Other) if is::<Range>(value) => "range",
        Ok(Py::Other) if is::<Method>(value) => "method",
        Ok(Py::Other) if is::<Function>(value) => "function",
        Ok(Py::Other) if is::<time::DateTime>(value) => "datetime",
        Ok(Py::Other) if is::<time::TimeDelta>(value) => "timedelta",
        Ok(Py::Other) => {
            value.downcast_object_ref::<Foreign>().map_or("object", Foreign::type_name)
        }
    }
}

/// The error for a value of the wrong type.
pub(super) fn expected(what: &str, value: &Value) -> Error {
    match defined(value) {
        Err(error) => error,
        Ok(_) if value.kind() == ValueKind::Bytes => unsupported("this use of binary data"),
        Ok(_) => invalid(format!("expected {what}, not {}", type_name(value))),
    }
}

pub(super) fn as_text(value: &Value) -> Result<&str, Error> {
    value
        .as_str()
        .filter(|_| value.kind() == ValueKind::String)
        .ok_or_else(|| expected("text", value))
}

pub(super) fn as_int(value: &Value) -> Result<i128, Error> {
    match view(value)? {
        Py::Int(number) => Ok(number),
        Py::Bool(flag) => Ok(flag.into()),
        _ => Err(expected("a whole number", value)),
    }
}

pub(super) fn as_float(value: &Value) -> Result<f64, Error> {
    match view(value)? {
        Py::Float(number) => Ok(number),
        _ => as_int(value).map(|number| number as f64).map_err(|_| expected("a number", value)),
    }
}

/// A count or a width. Python takes a negative one as 0.
pub(super) fn as_count(value: &Value) -> Result<usize, Error> {
    Ok(as_int(value)?.max(0).try_into().unwrap_or(usize::MAX))
}

pub(super) fn int(number: i128) -> Value {
    i64::try_from(number).map_or_else(|_| number.into(), Value::from)
}

pub(super) fn tuple(items: impl IntoIterator<Item = Value>) -> Value {
    Tuple::new(items.into_iter().collect()).into()
}

pub(super) fn truth(value: &Value) -> Result<bool, Error> {
    Ok(defined(value)?.is_true())
}

/// What `for` would go through. Some of the members may be markers.
pub(super) fn members(value: &Value) -> Result<Vec<Value>, Error> {
    if let Some(range) = value.downcast_object_ref::<Range>() {
        return range.items();
    }
    match view(value)? {
        Py::Text(_) | Py::List | Py::Tuple | Py::Map => {
            limits::spend(value.len().unwrap_or(0))?;
            Ok(value.try_iter()?.collect())
        }
        Py::Other if is::<Blank>(value) => Ok(Vec::new()),
        _ => match value.downcast_object_ref::<Foreign>().and_then(Foreign::members) {
            Some(members) => Ok(members),
            None => Err(expected("a list", value)),
        },
    }
}

pub(super) fn length(value: &Value) -> Result<usize, Error> {
    match view(value)? {
        Py::Other => members(value).map(|members| members.len()),
        _ => value.len().ok_or_else(|| expected("text, a list or a map", value)),
    }
}

/// The value, if Python allows it as a key of a map or a member of a set.
pub(super) fn hashable(value: &Value) -> Result<&Value, Error> {
    match view(value)? {
        Py::List | Py::Map => Err(invalid(format!("a {} cannot be a key", type_name(value)))),
        Py::Tuple => {
            members(value)?.iter().try_for_each(|item| hashable(item).map(drop)).map(|()| value)
        }
        _ => Ok(value),
    }
}

/// The arguments of a call.
#[derive(Clone, Default)]
pub(super) struct Arguments {
    pub positional: Vec<Value>,
    pub named: Vec<(String, Value)>,
}

impl Arguments {
    pub fn first_marker(&self) -> Option<&Value> {
        let mut all = self.positional.iter().chain(self.named.iter().map(|(_, value)| value));
        all.find(|value| super::value::is_marker(value))
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.named.iter().find(|(key, _)| key == name).map(|(_, value)| value)
    }

    pub fn add(&mut self, name: String, value: Value) -> Result<(), Error> {
        if self.get(&name).is_some() {
            return Err(invalid(format!("the argument `{name}` is given twice")));
        }
        self.named.push((name, value));
        Ok(())
    }

    pub fn take(&mut self, name: &str) -> Option<Value> {
        let index = self.named.iter().position(|(key, _)| key == name)?;
        Some(self.named.remove(index).1)
    }

    /// Gives names to the positional arguments. `parameters` has names separated by spaces, where `*`
    /// takes any number of arguments and leaves them in `positional`.
    pub fn bind(&self, callee: &str, parameters: &str) -> Result<Self, Error> {
        let mut bound = Self::default();
        let mut names = parameters.split_whitespace().peekable();
        for value in &self.positional {
            match names.next_if(|name| *name != "*") {
                Some(name) => bound.named.push((name.into(), value.clone())),
                None if names.peek().is_some() => bound.positional.push(value.clone()),
                None => return Err(unsupported(format!("`{callee}` with so many arguments"))),
            }
        }
        for (name, value) in &self.named {
            if !parameters.split_whitespace().any(|parameter| parameter == name) {
                return Err(unsupported(format!("the argument `{name}` of `{callee}`")));
            }
            bound.add(name.clone(), value.clone())?;
        }
        Ok(bound)
    }

    /// The argument, unless it is absent or None.
    pub fn some(&self, name: &str) -> Option<&Value> {
        self.get(name).filter(|value| !value.is_none())
    }

    pub fn need(&self, name: &str) -> Result<&Value, Error> {
        self.get(name).ok_or_else(|| invalid(format!("the argument `{name}` is missing")))
    }

    pub fn text<'a>(&'a self, name: &str, default: &'a str) -> Result<&'a str, Error> {
        self.get(name).map_or(Ok(default), as_text)
    }

    pub fn flag(&self, name: &str, default: bool) -> bool {
        self.get(name).map_or(default, Value::is_true)
    }

    pub fn int(&self, name: &str, default: i128) -> Result<i128, Error> {
        self.get(name).map_or(Ok(default), as_int)
    }
}
