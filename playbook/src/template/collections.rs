//! Filters on lists and maps.

use std::collections::HashSet;

use minijinja::value::{Rest, ValueOrKwargs};
use minijinja::{Error, State, Value};

use super::call::{Answer, Entry, FilterCall};
use super::value::{defined, invalid, is_list, is_map, items, one_or_many, pairs};

pub(super) const MOST_ITEMS: usize = 1_000_000;

pub(super) const FILTERS: &[Entry] = &[
    ("flatten", "levels skip_nulls", |input, call| {
        let levels = call.number("levels", 128.0)? as usize;
        Ok(flatten(items(input)?, levels, call.flag("skip_nulls", true)).into())
    }),
    ("union", "other", |input, call| Ok(distinct([items(input)?, other(call)?].concat()))),
    ("intersect", "other", |input, call| {
        Ok(distinct(retain_shared(items(input)?, other(call)?, true)))
    }),
    ("difference", "other", |input, call| {
        Ok(distinct(retain_shared(items(input)?, other(call)?, false)))
    }),
    ("symmetric_difference", "other", |input, call| {
        let (left, right) = (items(input)?, other(call)?);
        Ok(distinct(
            [retain_shared(left.clone(), right.clone(), false), retain_shared(right, left, false)]
                .concat(),
        ))
    }),
    ("zip", "*", |input, call| Ok(zip(&lists(input, call)?, None).into())),
    ("zip_longest", "* fillvalue", |input, call| {
        Ok(zip(&lists(input, call)?, Some(call.get("fillvalue").cloned().into())).into())
    }),
    ("product", "*", |input, call| Ok(product(&lists(input, call)?)?.into())),
    ("dict2items", "key_name value_name", |input, call| {
        Ok(entries(input, &call.text("key_name", "key"), &call.text("value_name", "value"))?.into())
    }),
    ("items2dict", "key_name value_name", |input, call| {
        let (key, value) = (call.text("key_name", "key"), call.text("value_name", "value"));
        let entries =
            items(input)?.into_iter().map(|item| Ok((field(&item, &key)?, field(&item, &value)?)));
        Ok(Value::from_pairs(entries.collect::<Result<Vec<_>, Error>>()?))
    }),
    ("rekey_on_member", "key", |input, call| {
        let key = call.need("key")?.to_string();
        let members = values_or_items(input)?;
        let entries = members.into_iter().map(|member| Ok((field(&member, &key)?, member)));
        Ok(Value::from_pairs(entries.collect::<Result<Vec<_>, Error>>()?))
    }),
    ("combine", "* recursive list_merge", |input, call| {
        let (recursive, lists) =
            (call.flag("recursive", false), call.text("list_merge", "replace"));
        let mut maps = std::iter::once(input).chain(&call.rest).flat_map(one_or_many);
        let empty = Value::from_pairs::<_, Value, Value>([]);
        maps.try_fold(empty, |base, map| combine(&base, &map, recursive, &lists))
    }),
    ("extract", "container morekeys", |input, call| {
        let more = call.get("morekeys").map(one_or_many).unwrap_or_default();
        let mut keys = std::iter::once(input).chain(&more);
        keys.try_fold(call.need("container")?.clone(), |inside, key| {
            if inside.is_undefined() { Ok(inside) } else { inside.get_item(key) }
        })
    }),
    ("subelements", "subelements skip_missing", |input, call| {
        let path = call.need("subelements")?.to_string();
        Ok(subelements(input, &path, call.flag("skip_missing", false))?.into())
    }),
];

/// `selectattr` and `rejectattr`. Unlike minijinja's, they let a test see that `a.b` is undefined
/// where `a` is.
pub(super) fn filter_by_field(
    state: &mut State,
    input: &Value,
    path: &str,
    test: &[Value],
    keeps: bool,
) -> Answer {
    let mut kept = Vec::new();
    for item in items(input)? {
        let found = path.split('.').fold(item.clone(), |inside, name| {
            let key = name.parse::<i64>().map_or_else(|_| name.into(), Value::from);
            inside.get_item(&key).unwrap_or_default()
        });
        let passes = match test.split_first() {
            Some((name, rest)) => {
                state.perform_test(&name.to_string(), &[&[found], rest].concat())?
            }
            None => defined(&found)?.is_true(),
        };
        kept.extend((passes == keeps).then_some(item));
    }
    Ok(kept.into())
}

/// Python's `dict`: of maps, lists of pairs, and keyword arguments.
pub(super) fn dict(sources: Rest<ValueOrKwargs>) -> Answer {
    let mut entries = Vec::new();
    for source in sources.into_values() {
        if is_map(&source) {
            entries.extend(pairs(&source)?);
            continue;
        }
        for pair in items(&source)? {
            let pair = <[Value; 2]>::try_from(items(&pair)?);
            let [key, value] = pair.map_err(|_| invalid("`dict` takes a list of pairs"))?;
            entries.push((key, value));
        }
    }
    Ok(Value::from_pairs(entries))
}

fn values_or_items(input: &Value) -> Result<Vec<Value>, Error> {
    if is_map(input) { Ok(pairs(input)?.into_iter().map(|p| p.1).collect()) } else { items(input) }
}

fn other(call: &FilterCall) -> Result<Vec<Value>, Error> {
    items(call.need("other")?)
}

fn lists(input: &Value, call: &FilterCall) -> Result<Vec<Vec<Value>>, Error> {
    std::iter::once(input).chain(&call.rest).map(items).collect()
}

fn field(map: &Value, name: &str) -> Answer {
    let found = map.get_attr(name)?;
    if found.is_undefined() {
        return Err(invalid(format!("an item has no `{name}`")));
    }
    defined(&found).cloned()
}

fn distinct(items: Vec<Value>) -> Value {
    let mut seen = HashSet::new();
    items.into_iter().filter(|item| seen.insert(item.clone())).collect()
}

fn retain_shared(mut items: Vec<Value>, others: Vec<Value>, keep_shared: bool) -> Vec<Value> {
    items.retain(|item| others.contains(item) == keep_shared);
    items
}

pub(super) fn flatten(items: Vec<Value>, levels: usize, skip_nulls: bool) -> Vec<Value> {
    let mut flat = Vec::new();
    for item in items {
        if is_list(&item) && levels > 0 {
            flat.extend(flatten(one_or_many(&item), levels - 1, skip_nulls));
        } else if !(skip_nulls && item.is_none()) {
            flat.push(item);
        }
    }
    flat
}

/// Stops at the shortest list, or with a filler at the longest.
pub(super) fn zip(lists: &[Vec<Value>], filler: Option<Value>) -> Vec<Value> {
    let lengths = lists.iter().map(Vec::len);
    let length = if filler.is_some() { lengths.max() } else { lengths.min() };
    let row = |index| {
        lists.iter().filter_map(|list| list.get(index).or(filler.as_ref()).cloned()).collect()
    };
    (0..length.unwrap_or(0)).map(row).collect()
}

pub(super) fn product(lists: &[Vec<Value>]) -> Result<Vec<Value>, Error> {
    let mut rows: Vec<Vec<Value>> = vec![Vec::new()];
    for list in lists {
        if rows.len().saturating_mul(list.len()) > MOST_ITEMS {
            return Err(invalid(format!("the product has more than {MOST_ITEMS} items")));
        }
        let longer = |row: &Vec<Value>| {
            list.iter().map(|item| [row, std::slice::from_ref(item)].concat()).collect::<Vec<_>>()
        };
        rows = rows.iter().flat_map(longer).collect();
    }
    Ok(rows.into_iter().map(Value::from).collect())
}

pub(super) fn entries(map: &Value, key_name: &str, value_name: &str) -> Result<Vec<Value>, Error> {
    let entry = |(key, value)| Value::from_pairs([(key_name, key), (value_name, value)]);
    Ok(pairs(map)?.into_iter().map(entry).collect())
}

pub(super) fn subelements(
    input: &Value,
    path: &str,
    skip_missing: bool,
) -> Result<Vec<Value>, Error> {
    let parents = values_or_items(input)?;
    let mut rows = Vec::new();
    for parent in parents {
        match path.split('.').try_fold(parent.clone(), |inside, name| field(&inside, name)) {
            Ok(children) if is_list(&children) => {
                let row = |child| Value::from(vec![parent.clone(), child]);
                rows.extend(items(&children)?.into_iter().map(row));
            }
            Ok(_) => return Err(invalid(format!("`{path}` must be a list"))),
            Err(_) if skip_missing => {}
            Err(error) => return Err(error),
        }
    }
    Ok(rows)
}

fn combine(base: &Value, update: &Value, recursive: bool, lists: &str) -> Answer {
    let mut merged = pairs(base)?;
    for (key, new) in pairs(update)? {
        let old = base.get_item(&key)?;
        let value = if recursive && is_map(&old) && is_map(&new) {
            combine(&old, &new, true, lists)?
        } else if is_list(&old) && is_list(&new) {
            let (old, new) = (items(&old)?, items(&new)?);
            Value::from(match lists {
                "replace" => new,
                "keep" => old,
                "append" => [old, new].concat(),
                "prepend" => [new, old].concat(),
                "append_rp" => [retain_shared(old, new.clone(), false), new].concat(),
                "prepend_rp" => [new.clone(), retain_shared(old, new, false)].concat(),
                _ => return Err(invalid(format!("`{lists}` is not a way to merge lists"))),
            })
        } else {
            new
        };
        merged.push((key, value));
    }
    // A repeated key keeps its first place and takes its last value.
    Ok(Value::from_pairs(merged))
}
