//! Ansible's filters on lists and maps.

use std::collections::HashSet;

use indexmap::IndexMap;
use minijinja::{Error, Value};

use super::lists::distinct;
use super::{Call, Entry};
use crate::template::limits::{self, Level};
use crate::template::python::objects::Range;
use crate::template::python::operators::{equal, position};
use crate::template::python::{Py, access, as_count, as_text, expected, hashable, is, tuple, view};
use crate::template::value::{
    Answer, defined, invalid, is_list, is_map, is_marker, items, pairs, undefined, unsupported,
};

pub(super) const FILTERS: &[Entry] = &[
    ("flatten", "levels skip_nulls", |input, call| {
        let levels = call.some("levels").map_or(Ok(usize::MAX), as_count)?;
        flatten(items(input)?, levels, call.flag("skip_nulls", true)).map(Value::from)
    }),
    ("union", "b", |input, call| {
        sets(input, call).and_then(|(left, right)| distinct([left, right].concat()))
    }),
    ("intersect", "b", |input, call| {
        sets(input, call).and_then(|(left, right)| distinct(shared(&left, &right, true)?))
    }),
    ("difference", "b", |input, call| {
        sets(input, call).and_then(|(left, right)| distinct(shared(&left, &right, false)?))
    }),
    ("symmetric_difference", "b", |input, call| {
        let (left, right) = sets(input, call)?;
        distinct([shared(&left, &right, false)?, shared(&right, &left, false)?].concat())
    }),
    ("zip", "*", |input, call| Ok(zip(&lists(input, call)?, None).into())),
    ("zip_longest", "* fillvalue", |input, call| {
        Ok(zip(&lists(input, call)?, Some(call.get("fillvalue").cloned().into())).into())
    }),
    ("product", "*", |input, call| Ok(product(&lists(input, call)?)?.into())),
    ("dict2items", "key_name value_name", |input, call| {
        Ok(entries(input, call.text("key_name", "key")?, call.text("value_name", "value")?)?.into())
    }),
    ("items2dict", "key_name value_name", |input, call| {
        let (key, value) =
            (call.text("key_name", "key")?.into(), call.text("value_name", "value")?.into());
        let entry =
            |item: &Value| Ok((hashable(&field(item, &key)?)?.clone(), field(item, &value)?));
        Ok(Value::from_pairs(list(input)?.iter().map(entry).collect::<Result<Vec<_>, Error>>()?))
    }),
    ("rekey_on_member", "key duplicates", |input, call| {
        let overwrites = match call.text("duplicates", "error")? {
            "error" => false,
            "overwrite" => true,
            other => {
                return Err(invalid(format!("`duplicates` is error or overwrite, not `{other}`")));
            }
        };
        let mut rekeyed = IndexMap::new();
        for member in values_or_items(input)? {
            let key = field(&member, call.need("key")?)?;
            if rekeyed.insert(hashable(&key)?.clone(), member).is_some() && !overwrites {
                return Err(invalid(format!(
                    "two items have the key `{key}`; add duplicates='overwrite' to keep the last"
                )));
            }
        }
        Ok(Value::from_pairs(rekeyed))
    }),
    ("combine", "* recursive list_merge", |input, call| {
        let (recursive, lists) =
            (call.flag("recursive", false), call.text("list_merge", "replace")?);
        let mut maps = flatten([std::slice::from_ref(input), &call.positional].concat(), 1, true)?;
        let last = maps.pop().unwrap_or_else(|| Value::from_pairs::<_, Value, Value>([]));
        maps.iter().rev().try_fold(last, |update, base| combine(base, &update, recursive, lists))
    }),
    ("extract", "container morekeys", |input, call| {
        let more = match call.some("morekeys") {
            Some(keys) if view(keys)? == Py::List => items(keys)?,
            key => key.into_iter().cloned().collect(),
        };
        std::iter::once(input).chain(&more).try_fold(
            call.need("container")?.clone(),
            |inside, key| {
                let found = if is_marker(&inside) {
                    Some(inside)
                } else {
                    access::item(call.scope, &inside, key)?
                };
                found.ok_or_else(|| undefined(format!("the container's `{key}` is undefined")))
            },
        )
    }),
    ("subelements", "subelements skip_missing", subelements),
];

fn list(input: &Value) -> Result<Vec<Value>, Error> {
    if is_list(input) { items(input) } else { Err(expected("a list", input)) }
}

fn values_or_items(input: &Value) -> Result<Vec<Value>, Error> {
    if is_map(input) {
        pairs(input)?.iter().map(|(_, member)| defined(member).cloned()).collect()
    } else {
        list(input)
    }
}

fn lists(input: &Value, call: &Call) -> Result<Vec<Vec<Value>>, Error> {
    std::iter::once(input).chain(&call.positional).map(items).collect()
}

fn field(map: &Value, key: &Value) -> Answer {
    if !is_map(map) {
        return Err(expected("a map", map));
    }
    defined(&access::entry(map, key).ok_or_else(|| invalid(format!("an item has no `{key}`")))?)
        .cloned()
}

/// The items of both sides of a set operation.
fn sets(input: &Value, call: &Call) -> Result<(Vec<Value>, Vec<Value>), Error> {
    let other = call.need("b")?;
    let (left, right) = (items(input)?, items(other)?);
    let are_lists = view(input)? == Py::List && view(other)? == Py::List;
    if !are_lists && left.iter().chain(&right).any(|item| hashable(item).is_err()) {
        return Err(unsupported("a set operation on these values"));
    }
    Ok((left, right))
}

/// Those of `all` that are among `others`, or those that are not.
fn shared(all: &[Value], others: &[Value], wanted: bool) -> Result<Vec<Value>, Error> {
    let set: HashSet<&Value> = others.iter().filter(|item| hashable(item).is_ok()).collect();
    let mut kept = Vec::new();
    for item in all {
        let is_among = if hashable(item).is_ok() {
            set.contains(item)
        } else {
            position(others, item)?.is_some()
        };
        kept.extend((is_among == wanted).then(|| item.clone()));
    }
    Ok(kept)
}

pub(in crate::template) fn flatten(
    all: Vec<Value>,
    levels: usize,
    skip_nulls: bool,
) -> Result<Vec<Value>, Error> {
    let mut flat = Vec::new();
    for item in all {
        match view(&item)? {
            Py::None | Py::Text("None" | "null") if skip_nulls => {}
            Py::List | Py::Tuple if levels > 0 => {
                flat.extend(limits::deeper(Level::Value, || {
                    flatten(items(&item)?, levels - 1, skip_nulls)
                })?);
            }
            Py::Other if is::<Range>(&item) && levels > 0 => {
                flat.extend(items(&item)?);
            }
            _ => flat.push(item),
        }
        limits::check_count(flat.len())?;
    }
    Ok(flat)
}

/// Stops at the shortest list, or with a filler at the longest.
pub(in crate::template) fn zip(lists: &[Vec<Value>], filler: Option<Value>) -> Vec<Value> {
    let lengths = lists.iter().map(Vec::len);
    let length = if filler.is_some() { lengths.max() } else { lengths.min() };
    let row =
        |index| tuple(lists.iter().filter_map(|list| list.get(index).or(filler.as_ref()).cloned()));
    (0..length.unwrap_or(0)).map(row).collect()
}

pub(in crate::template) fn product(lists: &[Vec<Value>]) -> Result<Vec<Value>, Error> {
    let mut rows: Vec<Vec<Value>> = vec![Vec::new()];
    for list in lists {
        limits::allow_items(rows.len().saturating_mul(list.len()))?;
        let longer = |row: &Vec<Value>| {
            list.iter().map(|item| [row, std::slice::from_ref(item)].concat()).collect::<Vec<_>>()
        };
        rows = rows.iter().flat_map(longer).collect();
    }
    Ok(rows.into_iter().map(tuple).collect())
}

pub(in crate::template) fn entries(
    map: &Value,
    key_name: &str,
    value_name: &str,
) -> Result<Vec<Value>, Error> {
    let entry = |(key, value)| {
        Ok(Value::from_pairs([(key_name, key), (value_name, defined(&value)?.clone())]))
    };
    pairs(map)?.into_iter().map(entry).collect()
}

fn subelements(input: &Value, call: &Call) -> Answer {
    let path = call.need("subelements")?;
    let keys = if is_list(path) {
        items(path)?
    } else {
        as_text(path)?.split('.').map(Value::from).collect()
    };
    let mut rows = Vec::new();
    'parents: for parent in values_or_items(input)? {
        let mut children = parent.clone();
        for key in &keys {
            if call.flag("skip_missing", false)
                && is_map(&children)
                && access::entry(&children, key).is_none()
            {
                continue 'parents;
            }
            children = field(&children, key)?;
        }
        if view(&children)? != Py::List {
            return Err(invalid(format!("`{path}` must be a list")));
        }
        rows.extend(items(&children)?.into_iter().map(|child| tuple([parent.clone(), child])));
    }
    Ok(rows.into())
}

fn combine(base: &Value, update: &Value, recursive: bool, lists: &str) -> Answer {
    if !["replace", "keep", "append", "prepend", "append_rp", "prepend_rp"].contains(&lists) {
        return Err(invalid(format!("`{lists}` is not a way to merge lists")));
    }
    let (mut merged, changes): (IndexMap<_, _>, _) =
        (pairs(base)?.into_iter().collect(), pairs(update)?);
    limits::spend(merged.len() + changes.len())?;
    let mut members = merged.values().chain(changes.iter().map(|(_, member)| member));
    members.try_for_each(|member| defined(member).map(drop))?;
    // Ansible does not append a map's lists to those of an equal map.
    if equal(base, update)? {
        return Ok(Value::from_pairs(changes));
    }
    for (key, new) in changes {
        let value = match merged.get(&key).filter(|_| recursive || lists != "replace") {
            None => new,
            Some(old) => match (view(old)?, view(&new)?) {
                (Py::Map, Py::Map) if recursive => {
                    limits::deeper(Level::Value, || combine(old, &new, true, lists))?
                }
                (Py::List, Py::List) if lists != "replace" => {
                    let (old, new) = (items(old)?, items(&new)?);
                    Value::from(match lists {
                        "keep" => old,
                        "append" => [old, new].concat(),
                        "prepend" => [new, old].concat(),
                        "append_rp" => [shared(&old, &new, false)?, new].concat(),
                        _ => [new.clone(), shared(&old, &new, false)?].concat(),
                    })
                }
                _ => new,
            },
        };
        merged.insert(key, value);
    }
    Ok(Value::from_pairs(merged))
}
