//! Binds the arguments of a filter, a test or a function as Python would.

use minijinja::{Error, State, Value, value::Kwargs};

use super::value::{self, defined, invalid};

pub(super) type Answer = Result<Value, Error>;

/// Names separated by spaces; parameters likewise, where `*` takes any number; and the function.
pub(super) type Entry = (&'static str, &'static str, fn(&Value, &FilterCall) -> Answer);

/// The filters that accept undefined values.
pub(super) const LENIENT: [&str; 5] = ["default", "d", "mandatory", "ternary", "type_debug"];

pub(super) struct FilterCall<'a> {
    pub state: &'a State<'a, 'a>,
    named: Vec<(String, Value)>,
    /// The extra positional arguments, where the parameters have `*`.
    pub rest: Vec<Value>,
}

impl<'a> FilterCall<'a> {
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
