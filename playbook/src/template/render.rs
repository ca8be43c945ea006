//! Renders YAML values and conditions in a scope.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use minijinja::{Error, Value, value::ValueKind};

use super::evaluation::{describe, is_undefined, reset_limits};
use super::value::{is_omit, materialize};
use super::{Scope, rewrite};
use crate::node::{Kind, Node, has_template};
use crate::{Mistake, place::Place};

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
    pub(super) fn evaluation(
        &self,
        source: &str,
        at: &Place,
        evaluate: impl FnOnce(&Arc<Self>) -> Result<Value, Error>,
    ) -> Result<Value, Unrendered> {
        reset_limits();
        evaluate(&Arc::new(self.clone())).map_err(|error| Unrendered {
            mistake: at.mistake(describe(&error, source)),
            undefined: is_undefined(&error),
        })
    }

    /// Renders every template under `node`. Only the result itself can be `omit`.
    pub fn render(&self, node: &Node) -> Result<Value, Unrendered> {
        self.origin.note_read(&node.at.source);
        match &node.kind {
            Kind::Text { text, .. } if has_template(text) => {
                self.evaluation(text, &node.at, |scope| scope.native(text))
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
            let expression = self.env.compile_expression_owned(rewrite::expression(code))?;
            materialize(&expression.eval(Value::from_dyn_object(scope.clone()))?)
        })
    }

    /// The text of a template file, as the `template` action renders it. `options` has that action's
    /// arguments, such as `trim_blocks`, `newline_sequence` and `dest`.
    pub fn render_file(
        &self,
        path: &Path,
        _options: &BTreeMap<String, Value>,
    ) -> Result<String, Mistake> {
        let source = self.origin.replay.inputs.text(path)?;
        Ok(self.render(&Node::new_text(&source.text, &Place::line_of(&source, 1)))?.to_string())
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
