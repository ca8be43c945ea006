//! Jinja's filters on lists.

use std::cmp::Ordering;
use std::collections::HashSet;

use minijinja::{Error, Value};

use super::{Call, Entry, apply};
use crate::template::borrowed::PluginKind;
use crate::template::limits;
use crate::template::python::objects::Group;
use crate::template::python::operators::{arithmetic, compare, equal, position, sort};
use crate::template::python::{
    self, Py, access, as_count, as_text, hashable, members, strings, truth, tuple, view,
};
use crate::template::value::{
    Answer, defined, invalid, is_marker, is_missing, items, pairs, undefined,
};

pub(super) const FILTERS: &[Entry] = &[
    ("length count", "", |input, _| python::length(input).map(Value::from)),
    ("list", "", |input, _| items(input).map(Value::from)),
    ("first", "", |input, call| end(input, call, 0)),
    ("last", "", |input, call| end(input, call, -1)),
    ("reverse", "", |input, _| match view(input)? {
        Py::Text(text) => Ok(access::like(input, text.chars().rev().collect())),
        _ => Ok(items(input)?.into_iter().rev().collect()),
    }),
    ("items", "", |input, _| {
        Ok(pairs(input)?.into_iter().map(|(key, member)| tuple([key, member])).collect())
    }),
    ("attr", "name", |input, call| {
        let name = as_text(call.need("name")?)?;
        let found = match view(input)? {
            Py::Other => access::attribute(call.scope, input, name)?,
            _ => access::own_attribute(call.scope, input, name)?,
        };
        found.ok_or_else(|| undefined(format!("the attribute `{name}` is undefined")))
    }),
    ("join", "d attribute", |input, call| {
        let separator = call.get("d").map_or(Ok(String::new()), python::text)?;
        let parts = items(input)?
            .into_iter()
            .map(|item| python::text(&field(call, &item, call.some("attribute"), None)?));
        strings::join(parts, &separator).map(Value::from)
    }),
    ("sum", "attribute start", |input, call| {
        let start = call.get("start").cloned().unwrap_or(0.into());
        if start.as_str().is_some() {
            return Err(invalid("`sum` cannot add texts; use `join`"));
        }
        let add = |sum, item: &Value| {
            arithmetic("+", &sum, &field(call, item, call.some("attribute"), None)?)
        };
        items(input)?.iter().try_fold(start, add)
    }),
    ("min", "case_sensitive attribute", |input, call| extreme(input, call, Ordering::Less)),
    ("max", "case_sensitive attribute", |input, call| extreme(input, call, Ordering::Greater)),
    ("sort", "reverse case_sensitive attribute", |input, call| {
        let paths = match call.some("attribute") {
            Some(paths) if paths.as_str().is_some() => {
                as_text(paths)?.split(',').map(|path| Some(path.into())).collect()
            }
            path => vec![path.cloned()],
        };
        let keyed = items(input)?.into_iter().map(|item| {
            let keys = paths.iter().map(|path| sort_key(call, &item, path.as_ref()));
            Ok((keys.collect::<Answer>()?, item))
        });
        sorted(keyed, call.int("reverse", 0)? != 0).map(Value::from)
    }),
    ("dictsort", "case_sensitive by reverse", |input, call| {
        let by = ["key", "value"]
            .iter()
            .position(|by| call.text("by", "key").is_ok_and(|given| given == *by));
        let by = by.ok_or_else(|| invalid("`dictsort` sorts by `key` or by `value`"))?;
        let keyed = pairs(input)?.into_iter().map(|(key, member)| {
            defined(&member)?;
            Ok((sort_key(call, [&key, &member][by], None)?, tuple([key, member])))
        });
        sorted(keyed, call.int("reverse", 0)? != 0).map(Value::from)
    }),
    ("unique", "case_sensitive attribute", |input, call| {
        let all = items(input)?;
        let keys = all.iter().map(|item| sort_key(call, item, call.some("attribute")));
        let keys = keys.collect::<Result<Vec<_>, _>>()?;
        if let Some(error) = keys.iter().find_map(|key| hashable(key).err()) {
            let has_options = call.some("attribute").is_some()
                || call.some("case_sensitive").is_some_and(|flag| !flag.is_true());
            return if has_options { Err(error) } else { distinct(all) };
        }
        let mut seen = HashSet::new();
        Ok(all
            .into_iter()
            .zip(keys)
            .filter(|(_, key)| seen.insert(key.clone()))
            .map(|(item, _)| item)
            .collect())
    }),
    ("groupby", "attribute default case_sensitive", group_by),
    ("batch", "linecount fill_with", |input, call| {
        let size = Some(as_count(call.need("linecount")?)?).filter(|size| *size > 0);
        let size = size.ok_or_else(|| invalid("a batch must have at least one item"))?;
        limits::allow_items(size)?;
        let filled = |batch: &[Value]| {
            let fillers = call.some("fill_with").into_iter().cycle();
            batch.iter().chain(fillers).take(size).cloned().collect::<Value>()
        };
        Ok(items(input)?.chunks(size).map(filled).collect())
    }),
    ("slice", "slices fill_with", |input, call| {
        let count = Some(as_count(call.need("slices")?)?).filter(|count| *count > 0);
        let (count, all) =
            (count.ok_or_else(|| invalid("there must be at least one slice"))?, items(input)?);
        limits::allow_items(count)?;
        let (size, longer, mut rest) = (all.len() / count, all.len() % count, all.into_iter());
        let slice = |index| {
            let filler = call.some("fill_with").filter(|_| index >= longer).cloned();
            rest.by_ref().take(size + usize::from(index < longer)).chain(filler).collect::<Value>()
        };
        Ok((0..count).map(slice).collect())
    }),
    ("map", "**", map),
    ("select", "**", |input, call| select(input, call, false, true)),
    ("reject", "**", |input, call| select(input, call, false, false)),
    ("selectattr", "**", |input, call| select(input, call, true, true)),
    ("rejectattr", "**", |input, call| select(input, call, true, false)),
];

fn end(input: &Value, call: &Call, index: i32) -> Answer {
    let list = if view(input)? == Py::List { input.clone() } else { members(input)?.into() };
    access::item(call.scope, &list, &index.into())?
        .ok_or_else(|| undefined("the item is undefined, since the list is empty"))
}

/// The member of `item` at a path such as `a.0.b`, or the item itself. It may be a marker.
fn field(call: &Call, item: &Value, path: Option<&Value>, default: Option<&Value>) -> Answer {
    let key = |part: &str| {
        part.parse::<u32>().ok().filter(|_| !part.starts_with('+')).map_or(part.into(), Value::from)
    };
    let keys: Vec<Value> = match path.and_then(Value::as_str) {
        Some(path) => path.split('.').map(key).collect(),
        None => path.into_iter().cloned().collect(),
    };
    keys.iter().try_fold(item.clone(), |inside, key| {
        let found =
            if is_marker(&inside) { Some(inside) } else { access::item(call.scope, &inside, key)? };
        let found =
            found.unwrap_or_else(|| undefined(format!("an item's `{key}` is undefined")).into());
        Ok(default.filter(|_| is_missing(&found)).cloned().unwrap_or(found))
    })
}

fn sort_key(call: &Call, item: &Value, path: Option<&Value>) -> Answer {
    let key = field(call, item, path, call.some("default"))?;
    Ok(match view(&key)? {
        Py::Text(text) if !call.flag("case_sensitive", false) => text.to_lowercase().into(),
        _ => key,
    })
}

fn sorted(
    keyed: impl Iterator<Item = Result<(Value, Value), Error>>,
    reverse: bool,
) -> Result<Vec<Value>, Error> {
    Ok(sort(keyed.collect::<Result<_, _>>()?, reverse)?.into_iter().map(|(_, item)| item).collect())
}

fn extreme(input: &Value, call: &Call, better: Ordering) -> Answer {
    let mut best: Option<(Value, Value)> = None;
    for item in items(input)? {
        let key = sort_key(call, &item, call.some("attribute"))?;
        if best.as_ref().map_or(Ok(Some(better)), |(best, _)| compare(&key, best))? == Some(better)
        {
            best = Some((key, item));
        }
    }
    best.map(|(_, item)| item)
        .ok_or_else(|| undefined("the item is undefined, since the list is empty"))
}

/// The first of each set of equal items.
pub(super) fn distinct(all: Vec<Value>) -> Answer {
    let (mut kept, mut seen) = (Vec::new(), HashSet::new());
    for item in all {
        if if hashable(&item).is_ok() {
            seen.insert(item.clone())
        } else {
            position(&kept, &item)?.is_none()
        } {
            kept.push(item);
        }
    }
    Ok(kept.into())
}

fn group_by(input: &Value, call: &Call) -> Answer {
    let path = Some(call.need("attribute")?).filter(|path| !path.is_none());
    let keyed = items(input)?.into_iter().map(|item| Ok((sort_key(call, &item, path)?, item)));
    let mut groups: Vec<(Value, Vec<Value>)> = Vec::new();
    for (key, item) in sort(keyed.collect::<Result<_, Error>>()?, false)? {
        match groups.last_mut() {
            Some((last, group)) if equal(last, &key)? => group.push(item),
            _ => groups.push((key, vec![item])),
        }
    }
    let named = groups.into_iter().map(|(_, group)| {
        Ok(Value::from_object(Group([
            field(call, &group[0], path, call.some("default"))?,
            group.into(),
        ])))
    });
    named.collect()
}

fn map(input: &Value, call: &Call) -> Answer {
    let all = if truth(input)? { members(input)? } else { return Ok(Vec::<Value>::new().into()) };
    let mut rest = call.arguments.clone();
    if rest.positional.is_empty() {
        let named = rest.bind("map", "attribute default")?;
        let path = Some(named.need("attribute")?).filter(|path| !path.is_none());
        return all.iter().map(|item| field(call, item, path, named.some("default"))).collect();
    }
    let name = rest.positional.remove(0);
    let name = as_text(&name)?;
    Ok(all.iter().map(|item| apply(call.scope, PluginKind::Filter, name, item, &rest)).collect())
}

fn select(input: &Value, call: &Call, by_field: bool, keeps: bool) -> Answer {
    let all = if truth(input)? { members(input)? } else { return Ok(Vec::<Value>::new().into()) };
    let mut rest = call.arguments.clone();
    let mut next = || (!rest.positional.is_empty()).then(|| rest.positional.remove(0));
    let path = by_field
        .then(|| next().ok_or_else(|| invalid("the attribute's name is missing")))
        .transpose()?;
    let (test, mut kept) = (next(), Vec::new());
    for item in all {
        let mut found = field(call, &item, path.as_ref().filter(|path| !path.is_none()), None)?;
        if let Some(test) = &test {
            found = apply(call.scope, PluginKind::Test, as_text(test)?, &found, &rest);
        }
        kept.extend((truth(&found)? == keeps).then_some(item));
    }
    Ok(kept.into())
}
