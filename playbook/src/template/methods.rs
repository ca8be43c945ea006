//! Python's methods on strings, lists and maps, beyond those that minijinja-contrib has.

use std::sync::{Arc, Mutex};

use minijinja::value::{Enumerator, Object, ObjectRepr};
use minijinja::{ErrorKind, State, Value};

use super::call::{Answer, number};
use super::rewrite::MUTATORS;
use super::strings::width;
use super::value::{invalid, is_list, is_map, items, materialize, pairs};
use crate::source::lock;

pub(super) fn call(state: &mut State, value: &Value, method: &str, args: &[Value]) -> Answer {
    if let Some(text) = value.as_str()
        && let Some(answer) = on_text(text, method, args).transpose()
    {
        return answer;
    }
    match (method, args) {
        ("index", [wanted]) if is_list(value) => {
            let position = items(value)?.iter().position(|item| item == wanted);
            position.map(Value::from).ok_or_else(|| invalid("the value is not in the list"))
        }
        ("copy", []) => materialize(value),
        _ if MUTATORS.contains(&method) => Err(invalid(format!(
            "`{method}` can change only a list or map made by `set` in the same template; use `+` or `combine`"
        ))),
        _ => minijinja_contrib::pycompat::unknown_method_callback(state, value, method, args),
    }
}

fn on_text(text: &str, method: &str, args: &[Value]) -> Result<Option<Value>, minijinja::Error> {
    let first = args.first().map(Value::to_string).unwrap_or_default();
    let padding = |fill: &str| {
        let missing = width(number(&args[0])?)?.saturating_sub(text.chars().count());
        Ok::<_, minijinja::Error>(
            args.get(1).and_then(Value::as_str).unwrap_or(fill).repeat(missing),
        )
    };
    let three = |(head, tail)| [head, first.as_str(), tail];
    Ok(Some(match (method, args) {
        ("rsplit", _) => rsplit(text, args)?,
        ("partition", [_]) => {
            Value::from_iter(text.split_once(&first).map_or([text, "", ""], three))
        }
        ("rpartition", [_]) => {
            Value::from_iter(text.rsplit_once(&first).map_or(["", "", text], three))
        }
        // Python begins a word after anything that is not a letter.
        ("title", []) => {
            let mut in_word = false;
            let recase = |c: char| match std::mem::replace(&mut in_word, c.is_alphabetic()) {
                true => c.to_lowercase().to_string(),
                false => c.to_uppercase().to_string(),
            };
            text.chars().map(recase).collect::<String>().into()
        }
        ("removeprefix", [_]) => text.strip_prefix(&first).unwrap_or(text).into(),
        ("removesuffix", [_]) => text.strip_suffix(&first).unwrap_or(text).into(),
        ("index", [_]) => {
            let found = text.find(&first).ok_or_else(|| invalid("the text is not there"))?;
            text[..found].chars().count().into()
        }
        ("zfill", [_]) => {
            let (sign, digits) = text.split_at(usize::from(text.starts_with(['-', '+'])));
            [sign, &padding("0")?, digits].concat().into()
        }
        ("rjust", [_, ..]) => (padding(" ")? + text).into(),
        ("ljust", [_, ..]) => (text.to_owned() + &padding(" ")?).into(),
        _ => return Ok(None),
    }))
}

fn rsplit(text: &str, args: &[Value]) -> Answer {
    let named = args.last().filter(|last| is_map(last));
    let positional = &args[..args.len() - usize::from(named.is_some())];
    let argument = |index: usize, name| {
        let given = positional.get(index).cloned().or_else(|| named?.get_attr(name).ok());
        given.filter(|value| !value.is_none() && !value.is_undefined())
    };
    let limit = argument(1, "maxsplit").map(|limit| number(&limit)).transpose()?;
    let limit = limit.filter(|limit| *limit >= 0.0).map_or(usize::MAX, |limit| limit as usize);
    let mut parts = Vec::new();
    if let Some(separator) = argument(0, "sep") {
        parts.extend(
            text.rsplitn(limit.saturating_add(1), separator.to_string().as_str())
                .collect::<Vec<_>>(),
        );
    } else {
        let mut head = text.trim_end();
        while parts.len() < limit
            && let Some((before, word)) = head.rsplit_once(char::is_whitespace)
        {
            parts.push(word);
            head = before.trim_end();
        }
        parts.extend(Some(head).filter(|head| !head.is_empty()));
    }
    Ok(parts.into_iter().rev().collect())
}

/// Wraps a list or map so that a template can build it up in a loop.
pub(super) fn mutable(value: &Value) -> Answer {
    let members = match value.downcast_object_ref::<Mutable>() {
        None if is_map(value) => Members::Map(pairs(value)?),
        None if is_list(value) => Members::List(items(value)?),
        _ => return Ok(value.clone()),
    };
    Ok(Value::from_object(Mutable(Mutex::new(members))))
}

#[derive(Debug)]
struct Mutable(Mutex<Members>);

#[derive(Debug)]
enum Members {
    List(Vec<Value>),
    Map(Vec<(Value, Value)>),
}

impl Object for Mutable {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        if matches!(*lock(&self.0), Members::Map(_)) { ObjectRepr::Map } else { ObjectRepr::Seq }
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        match &*lock(&self.0) {
            Members::List(items) => items.get(key.as_usize()?).cloned(),
            Members::Map(entries) => Some(entries.iter().find(|entry| entry.0 == *key)?.1.clone()),
        }
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        match &*lock(&self.0) {
            Members::List(items) => Enumerator::Seq(items.len()),
            Members::Map(entries) => {
                Enumerator::Values(entries.iter().map(|e| e.0.clone()).collect())
            }
        }
    }

    fn call_method(self: &Arc<Self>, _: &mut State, method: &str, args: &[Value]) -> Answer {
        let ([argument], true) = (args, MUTATORS.contains(&method)) else {
            return Err(ErrorKind::UnknownMethod.into());
        };
        // A copy, so that nothing can come to contain itself.
        let argument = materialize(argument)?;
        match (&mut *lock(&self.0), method) {
            (Members::List(list), "append") => list.push(argument),
            (Members::List(list), "extend") => list.extend(items(&argument)?),
            (Members::Map(entries), "update") => {
                for (key, value) in pairs(&argument)? {
                    match entries.iter_mut().find(|entry| entry.0 == key) {
                        Some(entry) => entry.1 = value,
                        None => entries.push((key, value)),
                    }
                }
            }
            _ => return Err(ErrorKind::UnknownMethod.into()),
        }
        Ok(Value::from(()))
    }
}
