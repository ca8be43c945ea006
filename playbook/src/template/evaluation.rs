//! Evaluates one template within limits, so that none can hang a play or exhaust its memory.

use std::{cell::RefCell, sync::Arc};

use minijinja::{Environment, Error, ErrorKind, Output, State, Value};

use super::rewrite;
use super::value::{self, invalid, materialize};
use crate::{node::has_template, place::Place, source::LARGEST_INPUT};

/// The name under which functions find the scope. No template can spell it.
pub(super) const SELF: &str = "the scope";
pub(super) const FUEL: u64 = 50_000_000;
const DEEPEST_VARIABLES: usize = 40;
const MOST_RENDERINGS: usize = 200_000;
const TOO_LARGE: &str = "the result is larger than 16 MiB";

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
    /// Why the last `try_evaluate` gave an undefined value, for a later error message.
    undefined_reason: Option<String>,
}

thread_local!(static EVALUATION: RefCell<Evaluation> = RefCell::default());

pub(super) fn reset_limits() {
    EVALUATION.take();
}

/// Evaluates `code` with the current variables. Using an undefined one is not an error here: the
/// result is then undefined too.
pub(super) fn try_evaluate(state: &State, code: &str) -> Result<Value, Error> {
    nested(|| {
        let expression = state.env().compile_expression_owned(rewrite::code(code))?;
        let names = expression.undeclared_variables(false).into_iter().chain([SELF.into()]);
        let known = names.filter_map(|name| Some((state.lookup(&name)?, name)));
        let outcome = expression.eval(Value::from_pairs(known.map(|(value, name)| (name, value))));
        match outcome.and_then(|found| value::defined(&found).cloned()) {
            Err(error) if is_undefined(&error) => {
                let why =
                    error.detail().map_or_else(|| format!("`{code}` is undefined"), Into::into);
                EVALUATION.with_borrow_mut(|evaluation| evaluation.undefined_reason = Some(why));
                Ok(Value::UNDEFINED)
            }
            other => other,
        }
    })
}

fn causes(error: &Error) -> impl Iterator<Item = &Error> {
    std::iter::successors(Some(error), |error| std::error::Error::source(*error)?.downcast_ref())
}

pub(super) fn is_undefined(error: &Error) -> bool {
    causes(error).any(|cause| cause.kind() == ErrorKind::UndefinedError)
}

fn nested(evaluate: impl FnOnce() -> Result<Value, Error>) -> Result<Value, Error> {
    let allowed = EVALUATION.with_borrow_mut(|evaluation| {
        evaluation.depth += 1;
        evaluation.renderings += 1;
        // Use up the whole budget, or every other branch of the loop would go just as deep.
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
pub(super) fn variable(
    env: &Environment,
    text: &Arc<str>,
    at: &Place,
    scope: Value,
) -> Result<Value, Error> {
    if !has_template(text) {
        return Ok(text.clone().into());
    }
    native(env, text, scope).map_err(|error| {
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

pub(super) fn native(env: &Environment, text: &str, scope: Value) -> Result<Value, Error> {
    nested(|| {
        let source = rewrite::template(text);
        let template = env.template_from_str(&source)?;
        let rendered = template.render_captured(scope)?;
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

pub(super) fn describe(error: &Error, source: &str) -> String {
    let cause = causes(error).last().unwrap_or(error);
    match (cause.kind(), cause.detail()) {
        (ErrorKind::OutOfFuel, _) => "the template does too much work".into(),
        (ErrorKind::UndefinedError | ErrorKind::InvalidOperation, Some(detail)) => detail.into(),
        (ErrorKind::UndefinedError, None) => EVALUATION
            .with_borrow_mut(|evaluation| evaluation.undefined_reason.take())
            .unwrap_or_else(|| format!("something in `{}` is undefined", source.trim())),
        (kind, Some(detail)) => format!("{kind}: {detail}"),
        (kind, None) => kind.to_string(),
    }
}

pub(super) fn print(out: &mut Output, state: &mut State, value: &Value) -> Result<(), Error> {
    let value = if value.is_undefined() { Value::from("") } else { materialize(value)? };
    let text = if value.is_none() { String::new() } else { value.to_string() };
    let printed = state.get_or_insert_extension_with(Printed::default);
    let (count, length) = (printed.count + 1, printed.length + text.len());
    *printed = Printed { count, length, last: value };
    if length as u64 > LARGEST_INPUT {
        return Err(invalid(TOO_LARGE));
    }
    Ok(out.write_str(&text)?)
}
