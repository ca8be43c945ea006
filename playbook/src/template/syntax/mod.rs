//! Parses templates, each only once.

pub(super) mod lexer;
mod options;
mod prepare;

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};

use minijinja::machinery::{self, Span, ast};
use minijinja::{Error, ErrorKind};

pub(super) use self::options::Syntax;
use super::limits::{self, Level};
use super::python::mutable::MUTATORS;
use super::value::describe;
use crate::{node::has_template, source::lock};

/// A tree borrows from its text, and a macro from its tree, so both are kept until the process ends.
/// Only what the operator wrote is parsed, and this many bytes of it at most.
const MOST_KEPT: usize = 256 << 20;

pub(super) struct Template {
    source: &'static str,
    pub body: &'static [ast::Stmt<'static>],
    pub blocks: Vec<&'static ast::Block<'static>>,
    /// Whether it may change a list or a map in place.
    pub mutates: bool,
}

impl Template {
    pub fn text_of(&self, span: Span) -> &'static str {
        self.source.get(span.start_offset as usize..span.end_offset as usize).unwrap_or_default()
    }

    /// Whether the code in `span` has this word.
    pub fn mentions(&self, span: Span, word: &str) -> bool {
        self.text_of(span).split(|c: char| !c.is_alphanumeric() && c != '_').any(|own| own == word)
    }
}

#[derive(Default)]
struct Cache {
    templates: HashMap<Syntax, HashMap<String, &'static Template>>,
    bytes: usize,
}

static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(Mutex::default);

/// Whether text in YAML must be rendered.
pub(super) fn is_template(text: &str) -> bool {
    has_template(text) || text.starts_with(options::HEADER)
}

pub(super) fn template(text: &str, syntax: &Syntax) -> Result<&'static Template, Error> {
    let mut cache = lock(&CACHE);
    if let Some(template) = cache.templates.get(syntax).and_then(|known| known.get(text)) {
        return Ok(template);
    }
    cache.bytes += text.len();
    if cache.bytes > MOST_KEPT {
        return Err(limits::refuse("the play has more than 256 MiB of templates"));
    }
    let source: &'static str = prepare::template(text, syntax)?.leak();
    let parse = || machinery::parse(source, "", syntax.for_parser()?).map_err(not_jinja);
    // The parser recurses on each `not`, `-` and `elif`. Only what it uses of this stack is memory.
    let stack = (1 << 20) + source.len().min(2 * prepare::MOST_TOKENS) * (8 << 10);
    let tree = stacker::maybe_grow(stack, stack, parse)?;
    let body = match &*Box::leak(Box::new(tree)) {
        ast::Stmt::Template(root) => root.children.as_slice(),
        other => std::slice::from_ref(other),
    };
    let called = |after_dot: &str| {
        let name = after_dot.split_once('(').map(|(name, _)| name.trim());
        name.is_some_and(|name| MUTATORS.contains(&name))
    };
    let mut blocks = Vec::new();
    find_blocks(body, &mut blocks)?;
    let template =
        Template { source, body, blocks, mutates: source.split('.').skip(1).any(called) };
    let template = &*Box::leak(Box::new(template));
    cache.templates.entry(syntax.clone()).or_default().insert(text.into(), template);
    Ok(template)
}

/// A bare expression, as `when` takes, and the template that it was parsed in.
pub(super) fn expression(
    code: &str,
) -> Result<(&'static Template, &'static ast::Expr<'static>), Error> {
    let template = template(&format!("{{{{ {code} }}}}"), &Syntax::default())?;
    match template.body {
        [ast::Stmt::EmitExpr(only)] => Ok((template, &only.expr)),
        _ => Err(not_jinja(Error::new(ErrorKind::SyntaxError, "unexpected `}}`"))),
    }
}

fn not_jinja(error: Error) -> Error {
    let line = error.line().filter(|line| *line > 1).map(|line| format!(" on its line {line}"));
    let (line, problem) = (line.unwrap_or_default(), describe(&error));
    Error::new(ErrorKind::SyntaxError, format!("this is not valid Jinja{line}: {problem}"))
}

/// Every `{% block %}` in `body`, at any depth.
fn find_blocks(
    body: &'static [ast::Stmt<'static>],
    found: &mut Vec<&'static ast::Block<'static>>,
) -> Result<(), Error> {
    for statement in body {
        let inside: [&'static [ast::Stmt<'static>]; 2] = match statement {
            ast::Stmt::Block(block) => {
                found.push(block);
                [&block.body, &[]]
            }
            ast::Stmt::IfCond(branch) => [&branch.true_body, &branch.false_body],
            ast::Stmt::ForLoop(looping) => [&looping.body, &looping.else_body],
            ast::Stmt::WithBlock(with) => [&with.body, &[]],
            ast::Stmt::FilterBlock(filter) => [&filter.body, &[]],
            ast::Stmt::SetBlock(set) => [&set.body, &[]],
            _ => continue,
        };
        for body in inside {
            limits::deeper(Level::Code, || find_blocks(body, found))?;
        }
    }
    Ok(())
}
