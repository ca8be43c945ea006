//! The lookups that only make a loop's items.

use minijinja::{Error, Value};

use super::Found;
use crate::template::builtin::{flatten, product, zip};
use crate::template::limits;
use crate::template::python::{
    self, Arguments, Py, access, as_text, expected, format, tuple, view,
};
use crate::template::value::{boolean, invalid, is_map, items, pairs};
use crate::words;

/// The terms, with each list replaced by its items.
pub(super) fn spread(terms: &[Value]) -> Found {
    flatten(terms.to_vec(), 1, false)
}

pub(super) fn rows(lookup: &str, terms: &[Value]) -> Found {
    if terms.is_empty() {
        return Err(invalid(format!("`{lookup}` needs at least one list")));
    }
    let lists = terms.iter().map(python::members).collect::<Result<Vec<_>, _>>()?;
    if lookup == "together" {
        return zip(&lists, Some(Value::from(())))
            .iter()
            .map(|row| Ok(spread(&items(row)?)?.into()))
            .collect();
    }
    // Ansible flattens a row each time that it adds a member, and once more at the end.
    let grown = |row: &Value| {
        let members = items(row)?;
        let row = members[1..].iter().try_fold(members[0].clone(), |row, member| {
            spread(&[row, member.clone()]).map(Value::from)
        })?;
        Ok(spread(&items(&row)?)?.into())
    };
    product(&lists)?.iter().map(grown).collect()
}

pub(super) fn subelements(terms: &[Value]) -> Found {
    let ([parents, path] | [parents, path, _]) = terms else {
        return Err(invalid("`subelements` takes a list and the name of a field"));
    };
    if let Some(flags) = terms.get(2).filter(|flags| !is_map(flags)) {
        return Err(expected("a map such as {skip_missing: true}", flags));
    }
    let field = |map: &Value, name: &str| access::entry(map, &name.into());
    let skip_missing =
        terms.get(2).and_then(|flags| boolean(&field(flags, "skip_missing")?)).unwrap_or(false);
    let was_skipped = |result: &Value| {
        field(result, "skipped").is_some_and(|flag| view(&flag).ok() != Some(Py::Bool(false)))
    };
    let parents = match view(parents)? {
        Py::Map if was_skipped(parents) => Vec::new(),
        Py::Map => pairs(parents)?.into_iter().map(|(_, parent)| parent).collect(),
        Py::List => items(parents)?,
        _ => return Err(expected("a list or a map", parents)),
    };
    let (keys, mut rows) = (as_text(path)?.split('.').collect::<Vec<_>>(), Vec::new());
    for parent in parents.iter().filter(|parent| !was_skipped(parent)) {
        if !is_map(parent) {
            return Err(expected("a map", parent));
        }
        match keys.iter().try_fold(parent.clone(), |inside, key| field(&inside, key)) {
            Some(children) if view(&children)? == Py::List => {
                let parent = without(parent, &keys)?;
                rows.extend(
                    items(&children)?.into_iter().map(|child| tuple([parent.clone(), child])),
                );
            }
            Some(_) => return Err(invalid(format!("`{path}` must be a list"))),
            None if skip_missing => {}
            None => return Err(invalid(format!("an item has no `{path}`"))),
        }
    }
    Ok(rows)
}

/// The map without the member at the end of `keys`. Ansible takes the list out of each parent.
fn without(map: &Value, keys: &[&str]) -> Result<Value, Error> {
    let mut kept = Vec::new();
    for (key, member) in pairs(map)? {
        match keys {
            [last] if key.as_str() == Some(last) => {}
            [first, rest @ ..] if key.as_str() == Some(first) => {
                kept.push((key, without(&member, rest)?))
            }
            _ => kept.push((key, member)),
        }
    }
    Ok(Value::from_pairs(kept))
}

/// `start=1 end=9 stride=2 format=vm%02d`, `count=3`, or the short form `1-9/2:vm%02d`.
pub(super) fn sequence(arguments: &Arguments) -> Found {
    let given = arguments
        .named
        .iter()
        .filter(|(key, value)| SETTINGS.contains(&key.as_str()) && !value.is_none());
    let given: Vec<(String, String)> =
        given.map(|(key, value)| (key.clone(), value.to_string())).collect();
    let only_keywords =
        (arguments.positional.is_empty() && !arguments.named.is_empty()).then(|| Value::from(""));
    let mut found = Vec::new();
    for term in arguments.positional.iter().chain(&only_keywords) {
        let words::Pairs { named, rest } =
            words::pairs(as_text(term)?, words::is_identifier).map_err(invalid)?;
        let mut settings = given.clone();
        if !rest.trim().is_empty() {
            if !named.is_empty() {
                return Err(invalid(format!("a sequence has no `{}`", rest.trim())));
            }
            let mut rest = as_text(term)?;
            for (separator, key) in [(':', "format"), ('/', "stride"), ('-', "end")] {
                if let Some((before, value)) = rest.split_once(separator) {
                    settings.push((key.into(), value.into()));
                    rest = before;
                }
            }
            let has_end = settings[given.len()..].iter().any(|(key, _)| key == "end");
            settings.push((if has_end { "start" } else { "end" }.into(), rest.into()));
        }
        settings.extend(named);
        found.extend(numbers(&settings)?);
    }
    Ok(found)
}

const SETTINGS: [&str; 5] = ["start", "end", "count", "stride", "format"];

fn numbers(settings: &[(String, String)]) -> Found {
    let (mut start, mut end, mut count, mut stride, mut format) = (1, None, None, 1, "%d");
    for (key, text) in settings {
        let whole = || {
            let number = text.trim().trim_end_matches(".0").parse::<i64>().map(i128::from);
            number.map_err(|_| invalid(format!("{key}={text} is not a whole number")))
        };
        match key.as_str() {
            "start" => start = whole()?,
            "end" => end = Some(whole()?),
            "count" => count = Some(whole()?),
            "stride" => stride = whole()?,
            "format" => format = text,
            _ => return Err(invalid(format!("a sequence has no `{key}`"))),
        }
    }
    let end = match (end, count) {
        (None, Some(0)) => return Ok(Vec::new()),
        (None, Some(count)) => start + count * stride - 1,
        (Some(end), None) => end,
        _ => return Err(invalid("a sequence takes either `end` or `count`")),
    };
    if stride == 0 {
        return Ok(Vec::new());
    }
    if (end - start).signum() == -stride.signum() {
        return Err(invalid("this sequence never reaches its end; check the stride"));
    }
    if format.matches('%').count() != 1 {
        return Err(invalid(format!("the format `{format}` must have one `%`")));
    }
    let count = (end - start) / stride + 1;
    limits::allow_items(count.try_into().unwrap_or(usize::MAX))?;
    (0..count)
        .map(|step| format::percent(format, &python::int(start + step * stride)).map(Value::from))
        .collect()
}
