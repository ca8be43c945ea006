//! The filters and tests that hostq has itself.
//!
//! Each takes only the input for which it is exact, and fails on any other. Ansible is then asked,
//! if it is installed.

mod collections;
mod json;
mod lists;
mod numbers;
mod paths;
mod predicates;
mod regex;
mod strings;
mod version;
mod yaml;

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::{Arc, LazyLock};

use minijinja::Value;

pub(super) use self::collections::{entries, flatten, product, zip};
pub(super) use self::paths::{absolute, expand_user};
use super::Scope;
use super::borrowed::{PluginKind, Question};
use super::limits;
use super::python::{Arguments, truth};
use super::value::{Answer, deferred, is_marker};

/// Names separated by spaces; parameters as [`Arguments::bind`] takes them; and the function.
type Entry = (&'static str, &'static str, fn(&Value, &Call) -> Answer);

/// These get markers as they are, and are never borrowed. For any other, the first marker is the result.
const TAKE_MARKERS: [&str; 8] = [
    "d",
    "default",
    "defined",
    "mandatory",
    "ternary",
    "type_debug",
    "undefined",
    "vault_encrypted",
];

struct Call<'a> {
    scope: &'a Arc<Scope>,
    arguments: Arguments,
}

impl Deref for Call<'_> {
    type Target = Arguments;

    fn deref(&self) -> &Arguments {
        &self.arguments
    }
}

fn table(kind: PluginKind) -> &'static HashMap<&'static str, &'static Entry> {
    type Table = LazyLock<HashMap<&'static str, &'static Entry>>;
    fn by_name(lists: &[&'static [Entry]]) -> HashMap<&'static str, &'static Entry> {
        let entries = lists.iter().copied().flatten();
        entries.flat_map(|entry| entry.0.split(' ').map(move |name| (name, entry))).collect()
    }
    static FILTERS: Table = LazyLock::new(|| {
        by_name(&[
            collections::FILTERS,
            json::FILTERS,
            lists::FILTERS,
            numbers::FILTERS,
            paths::FILTERS,
            regex::FILTERS,
            strings::FILTERS,
            yaml::FILTERS,
        ])
    });
    static TESTS: Table =
        LazyLock::new(|| by_name(&[paths::TESTS, predicates::TESTS, regex::TESTS, version::TESTS]));
    if kind == PluginKind::Filter { &FILTERS } else { &TESTS }
}

/// The name without the prefix that Ansible's own plugins may be given.
pub(super) fn short_name(name: &str) -> &str {
    ["ansible.builtin.", "ansible.legacy."]
        .iter()
        .find_map(|prefix| name.strip_prefix(prefix))
        .unwrap_or(name)
}

/// The names of all filters, or of all tests.
pub(super) fn names(kind: PluginKind) -> impl Iterator<Item = &'static str> {
    table(kind).keys().copied()
}

/// Applies a filter or a test. If that fails, the result is a marker.
pub(super) fn apply(
    scope: &Arc<Scope>,
    kind: PluginKind,
    name: &str,
    input: &Value,
    arguments: &Arguments,
) -> Value {
    let short = short_name(name);
    let marker = Some(input).filter(|input| is_marker(input)).or(arguments.first_marker());
    if let Some(marker) = marker.filter(|_| !TAKE_MARKERS.contains(&short)) {
        return marker.clone();
    }
    let question = || Question::plugin(kind, name, Some(input), arguments);
    let answer = match table(kind).get(short) {
        None => scope.borrow(&question()),
        Some((_, parameters, function)) => {
            let own =
                limits::spend(input.as_str().map_or(1, |text| text.len() / 32)).and_then(|()| {
                    // `map` and `select` pass all their arguments on.
                    let bound = if *parameters == "**" {
                        arguments.clone()
                    } else {
                        arguments.bind(short, parameters)?
                    };
                    function(input, &Call { scope, arguments: bound })
                });
            if *parameters == "**" || TAKE_MARKERS.contains(&short) {
                own
            } else {
                scope.or_borrow(own, question)
            }
        }
    };
    deferred(match kind {
        PluginKind::Test => answer.and_then(|answer| truth(&answer)).map(Value::from),
        _ => answer,
    })
}
