//! Calls of Python's methods. Those that are rare are borrowed.

use std::sync::Arc;

use minijinja::{Error, Value};

use super::mutable::{self, MUTATORS};
use super::objects::Method;
use super::operators::{equal, position};
use super::{
    Arguments, Py, access, format, hashable, members, strings, time, tuple, type_name, view,
};
use crate::template::Scope;
use crate::template::borrowed::Question;
use crate::template::value::{Answer, invalid, pairs, unsupported};

pub(in crate::template) fn call(
    scope: &Arc<Scope>,
    method: &Method,
    arguments: &Arguments,
) -> Answer {
    let (receiver, name) = (&method.receiver, method.name.as_str());
    let own = match view(receiver)? {
        Py::List | Py::Map if MUTATORS.contains(&name) => {
            return mutable::call(receiver, name, arguments);
        }
        Py::Text(_) if receiver.is_safe() => None,
        Py::Text(text) if name == "format" => {
            Some(format::braces(scope, text, arguments).map(Value::from))
        }
        Py::Text(text) => strings::call(text, name, arguments).transpose(),
        _ if !arguments.named.is_empty() => None,
        Py::List | Py::Tuple => on_list(receiver, name, &arguments.positional).transpose(),
        Py::Map => on_map(receiver, name, &arguments.positional).transpose(),
        _ => time::call(receiver, name, &arguments.positional),
    };
    let missing = || Err(unsupported(format!("this call of `{}.{name}`", type_name(receiver))));
    scope.or_borrow(own.unwrap_or_else(missing), || Question::method(receiver, name, arguments))
}

fn on_list(list: &Value, method: &str, arguments: &[Value]) -> Result<Option<Value>, Error> {
    Ok(Some(match (method, arguments) {
        ("copy", []) => members(list)?.into(),
        ("index", [wanted]) => position(&members(list)?, wanted)?
            .ok_or_else(|| invalid("the value is not in the list"))?
            .into(),
        ("count", [wanted]) => {
            let matches =
                members(list)?.into_iter().map(|item| equal(&item, wanted).map(usize::from));
            matches.sum::<Result<usize, _>>()?.into()
        }
        _ => return Ok(None),
    }))
}

fn on_map(map: &Value, method: &str, arguments: &[Value]) -> Result<Option<Value>, Error> {
    Ok(Some(match (method, arguments) {
        ("copy", []) => Value::from_pairs(pairs(map)?),
        ("keys", []) => members(map)?.into(),
        ("values", []) => pairs(map)?.into_iter().map(|(_, member)| member).collect(),
        ("items", []) => {
            pairs(map)?.into_iter().map(|(key, member)| tuple([key, member])).collect()
        }
        ("get", [key, default @ ..]) if default.len() < 2 => {
            access::entry(map, hashable(key)?).or(default.first().cloned()).into()
        }
        _ => return Ok(None),
    }))
}
