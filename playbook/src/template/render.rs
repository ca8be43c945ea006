//! Renders YAML values and conditions in a scope.

use std::sync::Arc;

use minijinja::{Error, Value, value::ValueKind};

use super::eval::Interpreter;
use super::syntax::{self, Syntax};
use super::value::{Answer, defined, describe, is_omit, is_undefined, materialize};
use super::{Scope, limits};
use crate::node::{Kind, Node};
use crate::{Mistake, place::Place};

const IN_VARIABLE: &str = ", in the variable at ";

/// Whether a condition was written inside `{{ }}`, which Ansible still accepts.
pub(super) fn is_wrapped(condition: &str) -> bool {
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
    /// Runs one evaluation from the top, with a new budget, and makes plain data of its result.
    pub(super) fn evaluation(
        &self,
        evaluate: impl FnOnce(&Arc<Self>) -> Answer,
    ) -> Result<Value, Error> {
        limits::reset();
        let answer = evaluate(&Arc::new(self.clone())).and_then(|value| materialize(&value));
        self.origin.replay.inputs.ansible.note_answers(&self.origin);
        match (answer, limits::take_refusal()) {
            // The error's own text may have the place too.
            (Err(error), Some(refusal)) if error.kind() == refusal.kind() => Err(error),
            (answer, refusal) => refusal.map_or(answer, Err),
        }
    }

    pub(super) fn evaluation_at(
        &self,
        at: &Place,
        evaluate: impl FnOnce(&Arc<Self>) -> Answer,
    ) -> Result<Value, Unrendered> {
        self.evaluation(evaluate).map_err(|error| Unrendered {
            mistake: at.mistake(describe(&error)),
            undefined: is_undefined(&error),
        })
    }

    /// The value of a template that is written in YAML.
    pub(super) fn inline(self: &Arc<Self>, text: &str) -> Answer {
        Interpreter::new(self, Vec::new()).render(text, None, Syntax::inline())
    }

    /// The value of a variable that was written as `text`.
    pub(super) fn variable(self: &Arc<Self>, text: &Arc<str>, at: &Place) -> Answer {
        if !syntax::is_template(text) {
            return Ok(text.clone().into());
        }
        self.inline(text).and_then(|value| defined(&value).cloned()).map_err(
            |error| match describe(&error) {
                problem if problem.contains(IN_VARIABLE) => error,
                problem => Error::new(error.kind(), format!("{problem}{IN_VARIABLE}{at}")),
            },
        )
    }

    /// Renders every template under `node`. Only the result itself can be `omit`.
    pub fn render(&self, node: &Node) -> Result<Value, Unrendered> {
        self.origin.note_read(&node.at.source);
        match &node.kind {
            Kind::Text { text, .. } if syntax::is_template(text) => {
                self.evaluation_at(&node.at, |scope| scope.inline(text))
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
        self.origin.note_read(&at.source);
        self.evaluation_at(at, |scope| Interpreter::new(scope, Vec::new()).condition(code))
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
