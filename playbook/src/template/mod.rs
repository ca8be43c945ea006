//! Jinja as Ansible speaks it, on minijinja.

mod call;
pub(crate) mod check;
mod collections;
mod dump;
mod lexer;
pub(crate) mod lookups;
mod methods;
mod numbers;
mod predicates;
mod regex;
mod rewrite;
mod scope;
mod strings;
#[cfg(test)]
mod tests;
pub(crate) mod value;

use std::cell::RefCell;
use std::sync::{Arc, LazyLock};

use minijinja::syntax::SyntaxConfig;
use minijinja::value::ValueKind;
use minijinja::{AutoEscape, Environment, Error, ErrorKind, State, UndefinedBehavior, Value};

pub(crate) use self::regex::compile as compile_regex;
pub(crate) use self::scope::{HostVars, Origin, Scope, Var, Vars, World, finals};
use self::value::{invalid, is_omit, settle};
use crate::Mistake;
use crate::node::{Kind, Node, has_template};
use crate::source::{LARGEST_INPUT, Place};

pub(crate) const BUILTIN: &str = "ansible.builtin.";

/// Bounds on one evaluation, so that no template can hang a play or exhaust its memory.
const FUEL: u64 = 50_000_000;
const DEEPEST_VARIABLES: usize = 40;
const MOST_RENDERINGS: usize = 200_000;
const TOO_LARGE: &str = "the result is larger than 16 MiB";

struct Engine {
    env: Environment<'static>,
    filters: Vec<&'static str>,
    tests: Vec<&'static str>,
}

static ENGINE: LazyLock<Engine> = LazyLock::new(|| {
    let mut env = Environment::new();
    env.set_debug(true);
    env.set_undefined_behavior(UndefinedBehavior::Strict);
    env.set_auto_escape_callback(|_| AutoEscape::None);
    env.set_fuel(Some(FUEL));
    env.set_syntax(SyntaxConfig::builder().trim_blocks(true).build().unwrap_or_default());
    env.set_unknown_method_callback(methods::call);
    env.set_formatter(|out, state, value| {
        let value = if value.is_undefined() { Value::from("") } else { settle(value)? };
        let text = if value.is_none() { String::new() } else { value.to_string() };
        let printed = state.get_or_insert_extension_with(Printed::default);
        let (count, length) = (printed.count + 1, printed.length + text.len());
        *printed = Printed { count, length, last: value };
        if length as u64 > LARGEST_INPUT {
            return Err(invalid(TOO_LARGE));
        }
        Ok(out.write_str(&text)?)
    });
    env.add_function(rewrite::ATTEMPT, attempt);
    env.add_function(rewrite::RENDER, |state: &State, text: &str| native(text, &scope_of(state)?));
    env.add_function(rewrite::PERCENT, strings::percent);
    env.add_function(rewrite::MUTABLE, methods::mutable);
    lookups::register(&mut env);
    let (filters, tests) = call::register(&mut env);
    Engine { env, filters, tests }
});

/// What a template has printed. One that prints a single value and nothing else keeps its type.
#[derive(Default)]
struct Printed {
    count: usize,
    length: usize,
    last: Value,
}

/// The state of the evaluation that this thread is in the middle of.
#[derive(Default)]
struct Evaluation {
    depth: usize,
    /// Each KiB of output counts as one more.
    renderings: usize,
    /// Why the last attempt came out undefined.
    swallowed: Option<String>,
}

thread_local!(static EVALUATION: RefCell<Evaluation> = RefCell::default());

fn scope_of(state: &State) -> Result<Arc<Scope>, Error> {
    let scope = state.lookup(scope::SELF).and_then(|scope| scope.downcast_object());
    scope.ok_or_else(|| invalid("variables are not available here"))
}

/// Evaluates `code` where it stands, and gives an undefined value in place of that error.
fn attempt(state: &State, code: &str) -> Result<Value, Error> {
    nested(|| {
        let expression = ENGINE.env.compile_expression_owned(rewrite::code(code))?;
        let names = expression.undeclared_variables(false).into_iter().chain([scope::SELF.into()]);
        let known = names.filter_map(|name| Some((state.lookup(&name)?, name)));
        let outcome = expression.eval(Value::from_pairs(known.map(|(value, name)| (name, value))));
        match outcome.and_then(|found| value::defined(&found).cloned()) {
            Err(error) if is_undefined(&error) => {
                let why =
                    error.detail().map_or_else(|| format!("`{code}` is undefined"), Into::into);
                EVALUATION.with_borrow_mut(|evaluation| evaluation.swallowed = Some(why));
                Ok(Value::UNDEFINED)
            }
            other => other,
        }
    })
}

fn causes(error: &Error) -> impl Iterator<Item = &Error> {
    std::iter::successors(Some(error), |error| std::error::Error::source(*error)?.downcast_ref())
}

fn is_undefined(error: &Error) -> bool {
    causes(error).any(|cause| cause.kind() == ErrorKind::UndefinedError)
}

fn nested(evaluate: impl FnOnce() -> Result<Value, Error>) -> Result<Value, Error> {
    let allowed = EVALUATION.with_borrow_mut(|evaluation| {
        evaluation.depth += 1;
        evaluation.renderings += 1;
        // Once too deep, stay failed: a sibling would only go down the same way.
        if evaluation.depth > DEEPEST_VARIABLES {
            evaluation.renderings = MOST_RENDERINGS;
        }
        evaluation.renderings < MOST_RENDERINGS
    });
    let outcome = if allowed {
        evaluate()
    } else {
        Err(invalid("variables refer to each other in a loop, or too many times"))
    };
    EVALUATION.with_borrow_mut(|evaluation| evaluation.depth -= 1);
    outcome
}

/// The value of a variable that was written as `text`.
fn variable(text: &Arc<str>, at: &Place, scope: &Arc<Scope>) -> Result<Value, Error> {
    if !has_template(text) {
        return Ok(text.clone().into());
    }
    native(text, scope).map_err(|error| {
        let problem = describe(&error, text);
        let kind = if is_undefined(&error) {
            ErrorKind::UndefinedError
        } else {
            ErrorKind::InvalidOperation
        };
        let is_placed = problem.contains(IN_VARIABLE);
        Error::new(kind, if is_placed { problem } else { format!("{problem}{IN_VARIABLE}{at}") })
    })
}

const IN_VARIABLE: &str = ", in the variable at ";

fn native(text: &str, scope: &Arc<Scope>) -> Result<Value, Error> {
    nested(|| {
        let source = rewrite::template(text);
        let template = ENGINE.env.template_from_str(&source)?;
        let rendered = template.render_captured(Value::from_dyn_object(scope.clone()))?;
        let output = rendered.output();
        if output.len() as u64 > LARGEST_INPUT {
            return Err(invalid(TOO_LARGE));
        }
        EVALUATION.with_borrow_mut(|evaluation| evaluation.renderings += output.len() / 1024);
        match rendered.state().get_extension::<Printed>() {
            Some(Printed { count: 1, length, last })
                if *length == output.len() && last.as_str().is_none() =>
            {
                Ok(last.clone())
            }
            None if output.is_empty() => Ok(Value::from(())),
            _ => {
                let newlines = |text: &str| text.len() - text.trim_end_matches('\n').len();
                let dropped = newlines(text).saturating_sub(newlines(output));
                Ok(Value::from(output.to_owned() + &"\n".repeat(dropped)))
            }
        }
    })
}

fn describe(error: &Error, source: &str) -> String {
    let cause = causes(error).last().unwrap_or(error);
    match (cause.kind(), cause.detail()) {
        (ErrorKind::OutOfFuel, _) => "the template does too much work".into(),
        (ErrorKind::UndefinedError | ErrorKind::InvalidOperation, Some(detail)) => detail.into(),
        (ErrorKind::UndefinedError, None) => EVALUATION
            .with_borrow_mut(|evaluation| evaluation.swallowed.take())
            .unwrap_or_else(|| format!("something in `{}` is undefined", source.trim())),
        (kind, Some(detail)) => format!("{kind}: {detail}"),
        (kind, None) => kind.to_string(),
    }
}

/// Whether a condition was written inside `{{ }}`, which Ansible still accepts.
fn is_wrapped(condition: &str) -> bool {
    let condition = condition.trim();
    (condition.starts_with("{{") || condition.starts_with("{%")) && condition.ends_with('}')
}

/// Why a template has no value.
#[derive(Debug)]
pub(crate) struct Unrendered {
    pub mistake: Mistake,
    pub undefined: bool,
}

impl From<Unrendered> for Mistake {
    fn from(unrendered: Unrendered) -> Self {
        unrendered.mistake
    }
}

impl Scope {
    fn evaluation(
        &self,
        source: &str,
        at: &Place,
        evaluate: impl FnOnce(&Arc<Self>) -> Result<Value, Error>,
    ) -> Result<Value, Unrendered> {
        EVALUATION.take();
        evaluate(&Arc::new(self.clone())).map_err(|error| Unrendered {
            mistake: at.mistake(describe(&error, source)),
            undefined: is_undefined(&error),
        })
    }

    /// Renders every template under `node`. Only the result itself can be `omit`.
    pub fn render(&self, node: &Node) -> Result<Value, Unrendered> {
        match &node.kind {
            Kind::Text { text, .. } if has_template(text) => {
                self.evaluation(text, &node.at, |scope| native(text, scope))
            }
            Kind::Fixed(_) | Kind::Text { .. } => Ok(node.literal()),
            Kind::List(items) => {
                let rendered = items.iter().map(|item| self.render(item));
                rendered.filter(|item| !item.as_ref().is_ok_and(is_omit)).collect()
            }
            Kind::Map(entries) => {
                let mut pairs = Vec::new();
                for (key, value) in entries.iter() {
                    pairs.push((key.literal(), self.render(value)?));
                }
                Ok(Value::from_pairs(pairs.into_iter().filter(|(_, value)| !is_omit(value))))
            }
        }
    }

    /// The value of a bare expression.
    pub fn evaluate(&self, code: &str, at: &Place) -> Result<Value, Unrendered> {
        self.evaluation(code, at, |scope| {
            let expression = ENGINE.env.compile_expression_owned(rewrite::expression(code))?;
            settle(&expression.eval(Value::from_dyn_object(scope.clone()))?)
        })
    }

    /// The first of `conditions` that is false.
    pub fn first_false<'a>(
        &self,
        conditions: impl IntoIterator<Item = &'a Node>,
    ) -> Result<Option<&'a Node>, Mistake> {
        for condition in conditions {
            let value = match condition.text() {
                Some(code) if !is_wrapped(code) => self.evaluate(code, &condition.at)?,
                _ => self.render(condition)?,
            };
            if value.kind() != ValueKind::Bool {
                let (code, kind) = (condition.name(), value.kind());
                let problem = format!("the condition `{code}` gives a {kind}, not true or false");
                return Err(condition.at.mistake(problem).fix("add `| bool`, or compare it"));
            }
            if !value.is_true() {
                return Ok(Some(condition));
            }
        }
        Ok(None)
    }
}
