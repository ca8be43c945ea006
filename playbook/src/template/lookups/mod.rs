//! Lookups, which run on the submitter. `with_NAME` loops over the lookup `NAME`.

mod commands;
mod files;
mod loops;

use std::sync::Arc;

use minijinja::value::Object;
use minijinja::{Error, Value};

use super::borrowed::{PluginKind, Question};
use super::builtin::{entries, short_name};
use super::python::strings::is_space;
use super::python::{self, Arguments, Py, as_text, view};
use super::render::Unrendered;
use super::value::{Answer, defined, invalid, is_undefined, items, one_or_many, undefined};
use super::{Scope, limits};
use crate::node::Node;

pub(super) const NAMES: [&str; 20] = [
    "cartesian",
    "dict",
    "env",
    "file",
    "fileglob",
    "first_found",
    "flattened",
    "indexed_items",
    "items",
    "lines",
    "list",
    "nested",
    "pipe",
    "random_choice",
    "sequence",
    "subelements",
    "template",
    "together",
    "unvault",
    "vars",
];

type Found = Result<Vec<Value>, Error>;

/// `lookup(...)`, or with `wants_list`, `query(...)`.
pub(super) fn call(scope: &Arc<Scope>, mut arguments: Arguments, wants_list: bool) -> Answer {
    if arguments.positional.is_empty() {
        return Err(invalid("the lookup's name is missing"));
    }
    let name = arguments.positional.remove(0);
    let name = as_text(&name)?;
    if let Some(marker) = arguments.first_marker().filter(|_| short_name(name) != "env") {
        return Ok(marker.clone());
    }
    let wants_list = arguments.take("wantlist").is_some_and(|flag| flag.is_true()) || wants_list;
    let goes_on = matches!(
        arguments.take("errors").as_ref().and_then(Value::as_str),
        Some("ignore" | "warn")
    );
    match run(scope, name, &arguments) {
        Err(error) if goes_on && !is_undefined(&error) => {
            Ok(if wants_list { Vec::<Value>::new().into() } else { Value::from(()) })
        }
        Ok(found) if !wants_list => Ok(joined(found)),
        found => found.map(Value::from),
    }
}

fn joined(found: Vec<Value>) -> Value {
    match (found.as_slice(), found.iter().map(Value::as_str).collect::<Option<Vec<_>>>()) {
        ([only], _) => only.clone(),
        ([_, ..], Some(texts)) => texts.join(",").into(),
        _ => found.into(),
    }
}

impl Scope {
    /// The items of `with_NAME: terms`.
    pub fn look_up(&self, name: &str, terms: &Node) -> Result<Vec<Value>, Unrendered> {
        let found = self.evaluation_at(&terms.at, |scope| {
            let mut terms = scope.lazily(terms);
            if short_name(name) == "first_found" {
                terms = files::without_undefined(defined(&terms)?)?;
            }
            let terms = super::value::materialize(&terms)?;
            let arguments = Arguments { positional: one_or_many(&terms), named: Vec::new() };
            match short_name(name) {
                "first_found" => {
                    files::first_found(scope, &arguments, &files::subfolders_for(scope))
                }
                _ => run(scope, name, &arguments),
            }
            .map(Value::from)
        });
        Ok(one_or_many(&found?))
    }
}

/// As in Ansible, a lookup ignores the options that it does not have.
fn run(scope: &Arc<Scope>, name: &str, arguments: &Arguments) -> Found {
    let terms = &arguments.positional;
    match short_name(name) {
        "list" => Ok(terms.clone()),
        "items" => loops::spread(terms),
        "flattened" => super::builtin::flatten(terms.clone(), usize::MAX, true),
        "indexed_items" => {
            let numbered = loops::spread(terms)?.into_iter().enumerate();
            Ok(numbered.map(|(index, item)| python::tuple([index.into(), item])).collect())
        }
        "together" | "nested" | "cartesian" => loops::rows(short_name(name), terms),
        "subelements" => loops::subelements(terms),
        "sequence" => loops::sequence(arguments),
        "first_found" => files::first_found(scope, arguments, &[""]),
        "random_choice" => {
            let seed = scope.origin.replay.seed(&scope.origin.host);
            Ok(fastrand::Rng::with_seed(seed).choice(terms).into_iter().cloned().collect())
        }
        own if NAMES.contains(&own) => {
            let mut found = Vec::new();
            for term in terms {
                found.extend(each(scope, own, defined(term)?, arguments)?);
                limits::check_count(found.len())?;
            }
            Ok(found)
        }
        _ => items(&scope.borrow(&Question::plugin(PluginKind::Lookup, name, None, arguments))?),
    }
}

/// The lookups that take their terms one at a time.
fn each(scope: &Arc<Scope>, name: &str, term: &Value, options: &Arguments) -> Found {
    let origin = &scope.origin;
    Ok(vec![match name {
        "dict" => return entries(term, "key", "value"),
        "fileglob" => return files::glob(origin, as_text(term)?),
        "lines" => {
            let text =
                hostq_shared::text::decode(commands::output(origin, as_text(term)?)?.as_bytes())
                    .map_err(invalid)?;
            return Ok(text.replace('\r', "\n").lines().map(Value::from).collect());
        }
        "pipe" => commands::output(origin, &python::text(term)?)?.trim_end_matches(is_space).into(),
        "env" => {
            let variable = as_text(term)?
                .split_whitespace()
                .next()
                .ok_or_else(|| invalid("the variable's name is empty"))?;
            let found = std::env::var(variable).ok();
            let input = format!("the environment variable {variable}");
            origin.replay.inputs.remember(input, found.as_deref().unwrap_or_default().as_bytes());
            found.map(Value::from).or_else(|| options.get("default").cloned()).unwrap_or("".into())
        }
        "file" => files::content(scope, as_text(term)?, options)?,
        "unvault" => {
            scope.read_exactly(&files::find(origin, "files", as_text(term)?)?)?.text.as_str().into()
        }
        "template" => files::template(scope, term, options)?,
        _ => {
            let Py::Text(variable) = view(term)? else {
                return Err(python::expected("a variable's name", term));
            };
            let found = scope.get_value(term).or_else(|| options.some("default").cloned());
            found.unwrap_or_else(|| undefined(format!("`{variable}` is undefined")).into())
        }
    }])
}
