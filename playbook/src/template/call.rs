//! Registers filters and tests, and binds their arguments as Python would.

use minijinja::value::{Kwargs, Rest, ValueOrKwargs};
use minijinja::{Environment, Error, State, Value};

use super::value::{self, defined, invalid};
use super::{BUILTIN, collections, dump, numbers, predicates, regex, strings};

pub(super) type Answer = Result<Value, Error>;

/// Names separated by spaces; parameters likewise, where `*` takes any number; and the function.
pub(super) type Entry = (&'static str, &'static str, fn(&Value, &Call) -> Answer);

/// minijinja's own, where they behave as Jinja's do.
const STOCK_FILTERS: &str = "abs attr batch capitalize count dictsort e escape first format \
    groupby indent items join last length list lower map max min pprint reject rejectattr \
    replace reverse round safe select selectattr slice sort string sum title trim unique upper \
    urlencode";
const STOCK_TESTS: &str = "defined undefined none boolean odd even divisibleby number integer float \
    string iterable mapping lower upper sameas eq equalto == ne != lt lessthan < le <= gt \
    greaterthan > ge >= in true false filter test";

/// These take undefined values.
const LENIENT: [&str; 5] = ["default", "d", "mandatory", "ternary", "type_debug"];

pub(super) struct Call<'a> {
    pub state: &'a State<'a, 'a>,
    named: Vec<(String, Value)>,
    /// What `*` took.
    pub rest: Vec<Value>,
}

impl<'a> Call<'a> {
    pub fn bind(
        state: &'a State<'a, 'a>,
        name: &str,
        parameters: &str,
        arguments: Vec<Value>,
    ) -> Result<Self, Error> {
        let mut call = Self { state, named: Vec::new(), rest: Vec::new() };
        let mut positions = parameters.split_whitespace().peekable();
        for argument in arguments {
            if argument.is_kwargs() {
                let keywords = Kwargs::try_from(argument)?;
                for key in keywords.args() {
                    if !parameters.split_whitespace().any(|parameter| parameter == key) {
                        let takes = parameters.replace(' ', ", ");
                        return Err(invalid(format!(
                            "`{name}` has no argument `{key}`; it takes ({takes})"
                        )));
                    }
                    call.named.push((key.into(), keywords.peek::<&Value>(key)?.clone()));
                }
            } else if positions.peek() == Some(&"*") {
                call.rest.push(argument);
            } else {
                let key = positions
                    .next()
                    .ok_or_else(|| invalid(format!("too many arguments for `{name}`")))?;
                call.named.push((key.into(), argument));
            }
        }
        if !LENIENT.contains(&name) {
            let mut all = call.named.iter().map(|(_, value)| value).chain(&call.rest);
            all.try_for_each(|value| defined(value).map(drop))?;
        }
        Ok(call)
    }

    /// The argument, even if it is None.
    pub fn given(&self, name: &str) -> Option<&Value> {
        self.named.iter().find(|(key, _)| key == name).map(|(_, value)| value)
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.given(name).filter(|value| !value.is_none())
    }

    pub fn need(&self, name: &str) -> Result<&Value, Error> {
        self.given(name).ok_or_else(|| invalid(format!("the argument `{name}` is missing")))
    }

    pub fn text(&self, name: &str, default: &str) -> String {
        self.get(name).map_or_else(|| default.into(), Value::to_string)
    }

    pub fn flag(&self, name: &str, default: bool) -> bool {
        self.get(name).map_or(default, Value::is_true)
    }

    pub fn number(&self, name: &str, default: f64) -> Result<f64, Error> {
        self.get(name).map_or(Ok(default), number)
    }
}

pub(super) fn number(value: &Value) -> Result<f64, Error> {
    value::number(value).ok_or_else(|| invalid(format!("expected a number, not {}", value.kind())))
}

/// Returns the names of all filters and all tests.
pub(super) fn register(env: &mut Environment<'static>) -> (Vec<&'static str>, Vec<&'static str>) {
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
                    function(input, &Call::bind(state, name, parameters, arguments.into_values())?)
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
                collections::sift_by_field(
                    state,
                    input,
                    &path.to_string(),
                    &test.into_values(),
                    keeps,
                )
            },
        );
    }
    env.add_function("dict", collections::dict);
    (filters, tests)
}
