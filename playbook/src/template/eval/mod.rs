//! Walks the tree of a template.
//!
//! minijinja's own engine cannot do this exactly. In Ansible, an undefined value is a marker that
//! travels through attributes, filters and containers, the operators are Python's, and a template or
//! a macro that prints one value keeps that value's type.

mod expression;
mod frame;
mod functions;
mod include;
mod loops;
mod macros;
mod statement;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use minijinja::{Error, Value};

use self::frame::Frame;
use super::Scope;
use super::limits::{self, Level};
use super::python::strings::join;
use super::syntax::{self, Syntax};
use super::value::{Answer, deferred, is_omit, printed};

/// The evaluation of one template, with all that it includes.
pub(super) struct Interpreter {
    scope: Arc<Scope>,
    /// Where `include`, `import` and `extends` look. If it is empty, they look beside the playbook.
    search_path: Vec<PathBuf>,
    syntax: Syntax,
    /// As in Ansible, a template renders each variable once, however often it reads it.
    variables: HashMap<&'static str, Option<Value>>,
    /// Whether lists and maps must be of the kind that can be changed in place.
    mutates: bool,
    /// Whether `{{ }}` in a quoted string is rendered, as it is in a condition and a lookup's term.
    renders_strings: bool,
    /// The frames that macros and recursive loops hold on to.
    captured: Vec<Arc<Frame>>,
}

impl Interpreter {
    pub fn new(scope: &Arc<Scope>, search_path: Vec<PathBuf>) -> Self {
        Self {
            scope: scope.clone(),
            search_path,
            syntax: Syntax::default(),
            variables: HashMap::new(),
            mutates: false,
            renders_strings: false,
            captured: Vec::new(),
        }
    }

    /// The value of a whole template. `file` names it in errors.
    pub fn render(&mut self, text: &str, file: Option<&Path>, mut syntax: Syntax) -> Answer {
        let newline = syntax.newline.clone();
        let body = syntax.read_header(text)?;
        let template = syntax::template(body, &syntax)?;
        self.syntax = syntax;
        let mut output = Output::default();
        let frame = Frame::top(template, file.map(Into::into), None, true);
        limits::deeper(Level::Template, || self.whole_template(frame, &mut output))?;
        let result = output.into_value();
        let Some(rendered) = result.as_str() else { return Ok(result) };
        // Jinja drops a final newline, and Ansible puts back as many as the template ends with.
        let newlines = |text: &str| text.len() - text.trim_end_matches('\n').len();
        Ok(match newlines(text).saturating_sub(newlines(rendered)) {
            0 => result,
            dropped => (rendered.to_owned() + &newline.repeat(dropped)).into(),
        })
    }

    /// The value of a bare expression.
    pub fn condition(&mut self, code: &str) -> Answer {
        let (template, expression) = syntax::expression(code)?;
        (self.mutates, self.renders_strings) = (template.mutates, true);
        self.evaluate(expression, &Frame::top(template, None, None, true))
    }
}

impl Drop for Interpreter {
    /// A macro holds the frame that holds the macro, so neither would ever be freed.
    fn drop(&mut self) {
        self.captured.iter().for_each(|frame| frame.clear());
    }
}

/// What has been printed, piece by piece.
#[derive(Default)]
struct Output {
    pieces: Vec<Value>,
    length: usize,
}

impl Output {
    fn push(&mut self, piece: Value) -> Result<(), Error> {
        if !piece.is_none() {
            self.length += piece.as_str().map_or(1, |text| text.len().max(1));
            self.pieces.push(piece);
        }
        limits::check_length(self.length)
    }

    fn into_value(mut self) -> Value {
        if self.pieces.len() < 2 {
            return self.pieces.pop().into();
        }
        let texts = self.pieces.iter().filter(|piece| !is_omit(piece)).map(printed);
        deferred(join(texts, "").map(Value::from))
    }
}
