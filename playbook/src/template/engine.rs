//! Sets minijinja up with Ansible's filters, tests and lookups.

use std::sync::{Arc, LazyLock};

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Rest, ValueOrKwargs};
use minijinja::{AutoEscape, Environment, State, UndefinedBehavior, Value};

use super::call::{FilterCall, LENIENT};
use super::rewrite::{self, BUILTIN};
use super::scope::{Globals, Origin, Scope, Vars, scope_of};
use super::{collections, dump, evaluation, lookups, methods, numbers, predicates, regex};
use super::{strings, value::defined};

/// minijinja's own, where they behave as Jinja's do.
const STOCK_FILTERS: &str = "abs attr batch capitalize count dictsort e escape first format \
    groupby indent items join last length list lower map max min pprint reject rejectattr \
    replace reverse round safe select selectattr slice sort string sum title trim unique upper \
    urlencode";
const STOCK_TESTS: &str = "defined undefined none boolean odd even divisibleby number integer float \
    string iterable mapping lower upper sameas eq equalto == ne != lt lessthan < le <= gt \
    greaterthan > ge >= in true false filter test";

pub(super) struct Engine {
    pub env: Environment<'static>,
    pub filters: Vec<&'static str>,
    pub tests: Vec<&'static str>,
}

pub(super) static ENGINE: LazyLock<Engine> = LazyLock::new(|| {
    let mut env = Environment::new();
    env.set_debug(true);
    env.set_undefined_behavior(UndefinedBehavior::Strict);
    env.set_auto_escape_callback(|_| AutoEscape::None);
    env.set_fuel(Some(evaluation::FUEL));
    env.set_syntax(SyntaxConfig::builder().trim_blocks(true).build().unwrap_or_default());
    env.set_unknown_method_callback(methods::call);
    env.set_formatter(evaluation::print);
    env.add_function(rewrite::TRY_EVALUATE, evaluation::try_evaluate);
    env.add_function(rewrite::RENDER, |state: &State, text: &str| scope_of(state)?.native(text));
    env.add_function(rewrite::PERCENT, strings::percent);
    env.add_function(rewrite::MUTABLE, methods::mutable);
    lookups::register(&mut env);
    let (filters, tests) = register(&mut env);
    Engine { env, filters, tests }
});

impl Scope {
    /// `written` has the variables of the play and its tasks; `passed` has those of its includes.
    pub fn new(
        globals: Arc<Globals>,
        host: &str,
        written: Vec<Arc<Vars>>,
        passed: Vec<Arc<Vars>>,
        origin: Origin,
    ) -> Self {
        Self::layered(&ENGINE.env, globals, host, written, passed, origin)
    }
}

/// Returns the names of all filters and all tests.
fn register(env: &mut Environment<'static>) -> (Vec<&'static str>, Vec<&'static str>) {
    let mut filters: Vec<_> = STOCK_FILTERS.split_whitespace().collect();
    let mut tests: Vec<_> = STOCK_TESTS.split_whitespace().collect();
    let filter_tables =
        [strings::FILTERS, collections::FILTERS, numbers::FILTERS, regex::FILTERS, dump::FILTERS];
    let tables =
        [(true, filter_tables.concat()), (false, [predicates::TESTS, regex::TESTS].concat())];
    for (is_filter, table) in tables {
        for (names, parameters, function) in table {
            for name in names.split(' ') {
                let bound = move |state: &State, input: &Value, arguments: Rest<ValueOrKwargs>| {
                    if !LENIENT[..3].contains(&name) && name != "type_debug" {
                        defined(input)?;
                    }
                    function(
                        input,
                        &FilterCall::bind(state, name, parameters, arguments.into_values())?,
                    )
                };
                for spelling in [name.to_owned(), format!("{BUILTIN}{name}")] {
                    if is_filter {
                        env.add_filter(spelling, bound);
                    } else {
                        env.add_test(spelling, bound);
                    }
                }
                if is_filter { &mut filters } else { &mut tests }.push(name);
            }
        }
    }
    for (name, keeps) in [("selectattr", true), ("rejectattr", false)] {
        env.add_filter(
            name,
            move |state: &mut State, input: &Value, path: &Value, test: Rest<ValueOrKwargs>| {
                let (path, test) = (path.to_string(), test.into_values());
                collections::filter_by_field(state, input, &path, &test, keeps)
            },
        );
    }
    env.add_function("dict", collections::dict);
    (filters, tests)
}
