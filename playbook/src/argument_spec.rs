//! Checks a role's arguments against its spec, by Ansible's rules and in the words that plays test for.

use serde_json::{Map, Value};

use crate::template::value::{boolean, from_json};

type Fields = Map<String, Value>;

fn list(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        Value::Null => &[],
        one => std::slice::from_ref(one),
    }
}

fn text(value: &Value) -> String {
    from_json(value).to_string()
}

/// The value as the type `kind`, if Ansible would convert it.
fn convert(value: &Value, kind: &str) -> Option<Value> {
    let number = || match value {
        Value::Bool(flag) => Some(f64::from(*flag)),
        _ => value.as_f64().or_else(|| value.as_str()?.trim().parse().ok()),
    };
    let pair =
        |word: &str| word.split_once('=').map(|(key, text)| (key.to_owned(), Value::from(text)));
    Some(match (kind, value) {
        ("raw", _) | ("list", Value::Array(_)) | ("dict", Value::Object(_)) => value.clone(),
        ("json" | "jsonarg", Value::String(_) | Value::Array(_) | Value::Object(_)) => {
            value.clone()
        }
        ("str" | "path", Value::Null) => "".into(),
        ("str" | "path", _) => text(value).into(),
        ("list", Value::String(text)) => text.split(',').collect(),
        ("list", Value::Number(_) | Value::Bool(_)) => [text(value)].into_iter().collect(),
        ("dict", Value::String(text)) if text.starts_with('{') => {
            serde_json::from_str(text).ok()?
        }
        ("dict", Value::String(text)) if text.contains('=') => {
            Value::Object(text.split([',', ' ']).filter_map(pair).collect())
        }
        ("bool", _) => boolean(&from_json(value))?.into(),
        ("int", _) => number().filter(|it| it.fract() == 0.0).map(|it| Value::from(it as i64))?,
        ("float", _) => number()?.into(),
        ("bytes" | "bits", _) if text(value).trim().starts_with(|c: char| c.is_ascii_digit()) => {
            value.clone()
        }
        _ => return None,
    })
}

/// What is wrong with `given`. `within` names the options that hold it.
pub(crate) fn errors(options: &Fields, given: &Fields, within: &[&str]) -> Vec<String> {
    let found_in = |text: String| match within {
        [] => text,
        _ => format!("{text} found in {}", within.join(" -> ")),
    };
    let spellings = |name: &str| {
        let aliases = list(&options[name]["aliases"]).iter().map(text);
        Vec::from_iter([name.to_owned()].into_iter().chain(aliases))
    };
    let (mut errors, mut missing) = (Vec::new(), Vec::new());
    for (name, spec) in options {
        let is_required = boolean(&from_json(&spec["required"])) == Some(true);
        let value = spellings(name).iter().find_map(|name| given.get(name));
        let Some(value) =
            value.filter(|it| !it.is_null() || is_required || !spec["default"].is_null())
        else {
            missing.extend(is_required.then_some(name.as_str()));
            continue;
        };
        let kind = spec["type"].as_str().unwrap_or("str");
        let Some(value) = convert(value, kind) else {
            errors.push(
                found_in(format!("argument '{name}'"))
                    + &format!(" has a value that we were unable to convert to {kind}"),
            );
            continue;
        };
        let items = if kind == "list" { list(&value) } else { std::slice::from_ref(&value) };
        let (elements, choices) =
            (spec["elements"].as_str().unwrap_or("raw"), list(&spec["choices"]));
        for item in items {
            let Some(item) = convert(item, elements) else {
                errors.push(
                    found_in(format!("Elements value for option '{name}'"))
                        + &format!(" is one that we were unable to convert to {elements}"),
                );
                continue;
            };
            let is_same = |choice: &Value| {
                from_json(choice) == from_json(&item)
                    || (matches!(item.as_str(), Some("True" | "False"))
                        && boolean(&from_json(choice)) == boolean(&from_json(&item)))
            };
            if !choices.is_empty() && !choices.iter().any(is_same) {
                let choices = Vec::from_iter(choices.iter().map(text)).join(", ");
                errors.push(found_in(format!(
                    "value of {name} must be one of: {choices}, got: {}",
                    text(&item)
                )));
            }
            if let (Value::Object(options), Value::Object(item)) = (&spec["options"], &item) {
                errors.extend(self::errors(options, item, &[within, &[name]].concat()));
                errors.extend(
                    broken_rules(spec, item)
                        .into_iter()
                        .map(|rule| format!("{rule} found in {name}")),
                );
            }
        }
    }
    missing.sort_unstable();
    errors.extend(
        (!missing.is_empty())
            .then(|| found_in(format!("missing required arguments: {}", missing.join(", ")))),
    );
    let mut known = Vec::from_iter(options.keys().flat_map(|name| spellings(name)));
    known.sort();
    for name in given.keys().filter(|name| !known.contains(name)) {
        let name = [within, &[name]].concat().join(".");
        errors.push(format!("{name}. Supported parameters include: {}.", known.join(", ")));
    }
    errors
}

/// The rules about several of an option's own options together.
fn broken_rules(spec: &Value, given: &Fields) -> Vec<String> {
    let present =
        |names: &Value| list(names).iter().filter(|name| given.contains_key(&text(name))).count();
    let joined =
        |names: &Value, between| Vec::from_iter(list(names).iter().map(text)).join(between);
    let mut broken = Vec::new();
    for names in list(&spec["mutually_exclusive"]).iter().filter(|it| present(it) > 1) {
        broken.push(format!("parameters are mutually exclusive: {}", joined(names, "|")));
    }
    for names in list(&spec["required_one_of"]).iter().filter(|it| present(it) == 0) {
        broken.push(format!("one of the following is required: {}", joined(names, ", ")));
    }
    for names in list(&spec["required_together"])
        .iter()
        .filter(|it| (1..list(it).len()).contains(&present(it)))
    {
        broken.push(format!("parameters are required together: {}", joined(names, ", ")));
    }
    for rule in
        list(&spec["required_if"]).iter().filter(|it| given.get(&text(&it[0])) == Some(&it[1]))
    {
        if present(&rule[2]) < if rule[3] == true { 1 } else { list(&rule[2]).len() } {
            broken.push(format!(
                "{} is {} but these are missing: {}",
                text(&rule[0]),
                text(&rule[1]),
                joined(&rule[2], ", ")
            ));
        }
    }
    for (name, names) in spec["required_by"].as_object().into_iter().flatten() {
        if given.contains_key(name) && present(names) < list(names).len() {
            broken.push(format!(
                "missing parameter(s) required by '{name}': {}",
                joined(names, ", ")
            ));
        }
    }
    broken
}
