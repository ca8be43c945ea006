//! Lists and maps that a template changes in place. As in Ansible, a change lasts until the end of
//! that template, and never reaches the variable that the value came from.

use std::sync::{Arc, Mutex};

use indexmap::IndexMap;
use minijinja::value::{Enumerator, Object, ObjectRepr, ValueKind};
use minijinja::{Error, Value};

use super::operators::{position, sort};
use super::{Arguments, as_int, hashable, is, members, tuple};
use crate::source::lock;
use crate::template::limits::{self, Level};
use crate::template::scope::{is_lazy, is_view};
use crate::template::value::{
    Answer, defined, invalid, is_list, is_map, items, one_or_many, pairs,
};

pub(in crate::template) const MUTATORS: [&str; 11] = [
    "append",
    "clear",
    "extend",
    "insert",
    "pop",
    "popitem",
    "remove",
    "reverse",
    "setdefault",
    "sort",
    "update",
];

#[derive(Debug)]
struct List(Mutex<Vec<Value>>);

#[derive(Debug)]
struct Map(Mutex<IndexMap<Value, Value>>);

/// The value as one that can be changed. Its members become so when they are reached.
pub(in crate::template) fn thaw(value: Value) -> Value {
    match value.kind() {
        _ if is::<List>(&value) || is::<Map>(&value) || is_view(&value) => value,
        ValueKind::Map => {
            Value::from_object(Map(Mutex::new(pairs(&value).into_iter().flatten().collect())))
        }
        _ if super::type_name(&value) == "list" => {
            Value::from_object(List(Mutex::new(one_or_many(&value))))
        }
        _ => value,
    }
}

/// Thaws a member in its place. The lock is not held meanwhile, since thawing may render templates.
fn thawed(member: Value, store: impl FnOnce(Value)) -> Value {
    let member = thaw(member);
    store(member.clone());
    member
}

impl Object for List {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let index = key.as_usize()?;
        let member = lock(&self.0).get(index)?.clone();
        Some(thawed(member, |member| lock(&self.0)[index] = member))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(lock(&self.0).len())
    }
}

impl Object for Map {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let member = lock(&self.0).get(key)?.clone();
        Some(thawed(member, |member| drop(lock(&self.0).insert(key.clone(), member))))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(lock(&self.0).keys().cloned().collect())
    }
}

/// Fails if `value` is too deep to be freed safely, or if `holder` would come to contain itself.
pub(in crate::template) fn check_storable(holder: &Value, value: &Value) -> Result<(), Error> {
    let Some(object) = value.as_object().filter(|_| !is_lazy(value)) else { return Ok(()) };
    if minijinja::tests::is_sameas(holder, value) {
        return Err(limits::refuse("a value cannot contain itself"));
    }
    let inside: Vec<Value> = match object.repr() {
        ObjectRepr::Map => pairs(value)?.into_iter().map(|(_, member)| member).collect(),
        _ if is_list(value) => one_or_many(value),
        _ => return Ok(()),
    };
    let mut nested = inside.iter().filter(|member| member.as_object().is_some());
    nested.try_for_each(|member| limits::deeper(Level::Value, || check_storable(holder, member)))
}

/// Calls one of the [`MUTATORS`].
pub(in crate::template) fn call(receiver: &Value, method: &str, arguments: &Arguments) -> Answer {
    let mut given =
        arguments.positional.iter().chain(arguments.named.iter().map(|(_, value)| value));
    if matches!(method, "append" | "insert" | "setdefault") {
        given.try_for_each(|value| check_storable(receiver, value))?;
    }
    if let Some(list) = receiver.downcast_object_ref::<List>() {
        on_list(receiver, list, method, arguments)
    } else if let Some(map) = receiver.downcast_object_ref::<Map>() {
        on_map(receiver, map, method, arguments)
    } else {
        Err(limits::refuse(format!("`{method}` cannot change this value; use `+` or `combine`")))
    }
}

fn wrong_arguments(method: &str) -> Error {
    invalid(format!("these are not the arguments that `{method}` takes"))
}

fn on_list(receiver: &Value, List(list): &List, method: &str, arguments: &Arguments) -> Answer {
    let length = lock(list).len();
    limits::check_count(length)?;
    let from_start =
        |index: &Value| as_int(index).map(|at| if at < 0 { at + length as i128 } else { at });
    match (method, arguments.positional.as_slice()) {
        ("sort", []) => {
            let reverse = arguments.bind(method, "reverse")?.flag("reverse", false);
            let keyed = items(receiver)?.into_iter().map(|item| (item.clone(), item)).collect();
            let sorted = sort(keyed, reverse)?.into_iter().map(|(_, item)| item).collect();
            *lock(list) = sorted;
        }
        _ if !arguments.named.is_empty() => return Err(wrong_arguments(method)),
        ("append", [item]) => lock(list).push(item.clone()),
        ("extend", [more]) => {
            let more = if more.is_tuple() { members(more)? } else { items(more)? };
            more.iter().try_for_each(|item| check_storable(receiver, item))?;
            lock(list).extend(more);
        }
        ("insert", [index, item]) => {
            let index = isize::try_from(from_start(index)?).map_err(invalid)?;
            let index = index.clamp(0, length as isize) as usize;
            lock(list).insert(index, item.clone());
        }
        ("pop", [] | [_]) => {
            let index = from_start(arguments.positional.first().unwrap_or(&Value::from(-1)))?;
            let index = usize::try_from(index).ok().filter(|index| *index < length);
            return Ok(lock(list)
                .remove(index.ok_or_else(|| invalid("the list has no such item to pop"))?));
        }
        ("remove", [item]) => {
            let index = position(&members(receiver)?, item)?;
            lock(list).remove(index.ok_or_else(|| invalid("the value is not in the list"))?);
        }
        ("reverse", []) => lock(list).reverse(),
        ("clear", []) => lock(list).clear(),
        _ => return Err(wrong_arguments(method)),
    }
    Ok(Value::from(()))
}

fn on_map(receiver: &Value, Map(map): &Map, method: &str, arguments: &Arguments) -> Answer {
    limits::check_count(lock(map).len())?;
    match (method, arguments.positional.as_slice()) {
        ("update", _) => {
            for (key, member) in entries(arguments)? {
                check_storable(receiver, defined(&member)?)?;
                lock(map).insert(key, member);
            }
        }
        _ if !arguments.named.is_empty() => return Err(wrong_arguments(method)),
        ("pop", [key, default @ ..]) if default.len() < 2 => {
            let found = lock(map).shift_remove(hashable(key)?).or(default.first().cloned());
            return found.ok_or_else(|| invalid(format!("the map has no key `{key}` to pop")));
        }
        ("popitem", []) => {
            let (key, member) = lock(map).pop().ok_or_else(|| invalid("the map is empty"))?;
            return Ok(tuple([key, member]));
        }
        ("setdefault", [key, default @ ..]) if default.len() < 2 => {
            lock(map).entry(hashable(key)?.clone()).or_insert(default.first().cloned().into());
            return Ok(super::access::entry(receiver, key).into());
        }
        ("clear", []) => lock(map).clear(),
        _ => return Err(wrong_arguments(method)),
    }
    Ok(Value::from(()))
}

/// The entries that Python's `dict` makes of its arguments: a map or a list of pairs, and keywords.
pub(in crate::template) fn entries(arguments: &Arguments) -> Result<Vec<(Value, Value)>, Error> {
    let mut entries = match arguments.positional.as_slice() {
        [] => Vec::new(),
        [map] if is_map(map) => pairs(map)?,
        [list] => {
            let entry = |pair: Value| match members(&pair)?.as_slice() {
                [key, member] => Ok((hashable(key)?.clone(), member.clone())),
                _ => Err(invalid("expected a list of pairs")),
            };
            items(list)?.into_iter().map(entry).collect::<Result<_, _>>()?
        }
        _ => return Err(invalid("expected one map or one list of pairs")),
    };
    entries.extend(arguments.named.iter().map(|(key, member)| (key.into(), member.clone())));
    Ok(entries)
}
