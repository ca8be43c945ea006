//! Templates that use others: `include`, `import`, `extends` and blocks.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use minijinja::machinery::{Span, ast};
use minijinja::value::{Object, ObjectRepr};
use minijinja::{Error, Value};

use super::expression::Expression;
use super::frame::{Code, Frame};
use super::{Interpreter, Output};
use crate::source::lock;
use crate::template::limits::{self, Level};
use crate::template::python::objects::plain_object;
use crate::template::python::{access, as_text};
use crate::template::syntax;
use crate::template::value::{Answer, defined, describe, invalid, one_or_many, undefined};

/// An imported template.
#[derive(Debug)]
struct Module {
    exports: HashMap<&'static str, Value>,
    printed: Vec<Value>,
}

impl Object for Module {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.exports.get(key.as_str()?).cloned()
    }
}

/// The variable `self`, whose attributes are the template's blocks.
#[derive(Debug)]
pub(super) struct Blocks(pub Arc<Frame>);

impl Object for Blocks {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let name = *lock(&self.0.inheritance).blocks.get_key_value(key.as_str()?)?.0;
        Some(Value::from_object(BlockCall { name, version: 0, frame: outside_loops(&self.0) }))
    }
}

/// `super`, or `self.NAME`.
#[derive(Debug)]
pub(super) struct BlockCall {
    name: &'static str,
    /// 0 is the most derived.
    version: usize,
    frame: Arc<Frame>,
}
plain_object!(BlockCall, |block| format_args!("<block {}>", block.name));

/// The frame of the template's top level. Each parent template has one inside its child's.
fn outside_loops(frame: &Arc<Frame>) -> Arc<Frame> {
    frame.outwards().find(|frame| frame.is_top).unwrap_or(frame).clone()
}

/// Whether the statement ends with `with context`. The parser reads these words, but drops them.
fn has_context(frame: &Frame, statement: Span, default: bool) -> bool {
    let mut words = frame.code.template.text_of(statement).split_whitespace().rev();
    match (words.next(), words.next()) {
        (Some("context"), Some("with")) => true,
        (Some("context"), Some("without")) => false,
        _ => default,
    }
}

impl Interpreter {
    /// Runs a template, and then each that it extends. Returns the last one's frame.
    pub(super) fn whole_template(
        &mut self,
        frame: Arc<Frame>,
        output: &mut Output,
    ) -> Result<Arc<Frame>, Error> {
        let Code { template, .. } = frame.code;
        self.mutates |= template.mutates;
        for block in &template.blocks {
            lock(&frame.inheritance)
                .blocks
                .entry(block.name)
                .or_default()
                .push((block, frame.code.clone()));
        }
        self.run(template.body, &frame, output)?;
        let Some((parent, printed)) = lock(&frame.inheritance).parent.take() else {
            return Ok(frame);
        };
        output.pieces.truncate(printed);
        limits::deeper(Level::Template, || self.whole_template(frame.for_parent(parent), output))
    }

    pub(super) fn print(&self, value: Value, output: &mut Output) -> Result<(), Error> {
        match value.downcast_object_ref::<Module>() {
            Some(module) => module.printed.iter().try_for_each(|piece| output.push(piece.clone())),
            None => output.push(value),
        }
    }

    /// The first of the named templates that exists.
    fn find(&self, names: &Value) -> Result<Result<Code, Error>, Error> {
        let beside_playbook = [self.scope.origin.playbook_folder().to_owned()];
        let folders =
            if self.search_path.is_empty() { &beside_playbook } else { &self.search_path[..] };
        for name in one_or_many(defined(names)?) {
            let parts = as_text(&name)?.split('/').filter(|part| !matches!(*part, "" | "."));
            // As in Jinja, a name never leads out of the folder that it is looked for in.
            if parts.clone().any(|part| part == "..") {
                continue;
            }
            let relative: PathBuf = parts.collect();
            let Some(path) =
                folders.iter().map(|folder| folder.join(&relative)).find(|path| path.is_file())
            else {
                continue;
            };
            let source = self.scope.read_exactly(&path)?;
            let mut syntax = self.syntax.clone();
            syntax.literal_backslashes = false;
            let template = syntax::template(&source.text, &syntax)
                .map_err(|error| invalid(format!("{}: {}", path.display(), describe(&error))))?;
            return Ok(Ok(Code { template, file: Some(path.into()) }));
        }
        let folders: Vec<_> = folders.iter().map(|folder| folder.display().to_string()).collect();
        Ok(Err(invalid(format!("there is no template {names} in {}", folders.join(", ")))))
    }

    fn run_other(
        &mut self,
        code: Code,
        with_context: bool,
        frame: &Arc<Frame>,
        output: &mut Output,
    ) -> Result<Arc<Frame>, Error> {
        let outer = with_context.then_some(frame);
        let top = Frame::top(code.template, code.file, outer, with_context && frame.sees_variables);
        limits::deeper(Level::Template, || self.whole_template(top, output))
    }

    pub(super) fn include(
        &mut self,
        include: &'static ast::Spanned<ast::Include<'static>>,
        frame: &Arc<Frame>,
        output: &mut Output,
    ) -> Result<(), Error> {
        let names = self.evaluate(&include.name, frame)?;
        match self.find(&names)? {
            Err(_) if include.ignore_missing => Ok(()),
            found => self
                .run_other(found?, has_context(frame, include.span(), true), frame, output)
                .map(drop),
        }
    }

    fn module(&mut self, name: Expression, statement: Span, frame: &Arc<Frame>) -> Answer {
        let (name, mut output) = (self.evaluate(name, frame)?, Output::default());
        let top = self.run_other(
            self.find(&name)??,
            has_context(frame, statement, false),
            frame,
            &mut output,
        )?;
        Ok(Value::from_object(Module { exports: top.exports(), printed: output.pieces }))
    }

    pub(super) fn import(
        &mut self,
        import: &'static ast::Spanned<ast::Import<'static>>,
        frame: &Arc<Frame>,
    ) -> Result<(), Error> {
        let module = self.module(&import.expr, import.span(), frame)?;
        self.assign(&import.name, module, frame)
    }

    pub(super) fn import_names(
        &mut self,
        import: &'static ast::Spanned<ast::FromImport<'static>>,
        frame: &Arc<Frame>,
    ) -> Result<(), Error> {
        let module = self.module(&import.expr, import.span(), frame)?;
        for (name, alias) in &import.names {
            let ast::Expr::Var(variable) = name else { continue };
            let missing =
                || undefined(format!("the imported template has no `{}`", variable.id)).into();
            let value = access::entry(&module, &variable.id.into()).unwrap_or_else(missing);
            self.assign(alias.as_ref().unwrap_or(name), value, frame)?;
        }
        Ok(())
    }

    pub(super) fn extend(
        &mut self,
        name: Expression,
        frame: &Arc<Frame>,
        output: &Output,
    ) -> Result<(), Error> {
        let name = self.evaluate(name, frame)?;
        let parent = (self.find(&name)??, output.pieces.len());
        match lock(&frame.inheritance).parent.replace(parent) {
            Some(_) => Err(invalid("a template can extend only one other")),
            None => Ok(()),
        }
    }

    pub(super) fn block(
        &mut self,
        block: &'static ast::Spanned<ast::Block<'static>>,
        frame: &Arc<Frame>,
        output: &mut Output,
    ) -> Result<(), Error> {
        if lock(&frame.inheritance).parent.is_some() {
            return Ok(());
        }
        let mut words = frame.code.template.text_of(block.span()).split_whitespace();
        let is_scoped = words.nth(2).is_some_and(|word| word.starts_with("scoped"));
        let frame = if is_scoped { frame.clone() } else { outside_loops(frame) };
        self.run_block(&BlockCall { name: block.name, version: 0, frame }, output)
    }

    pub(super) fn call_block(&mut self, call: &BlockCall) -> Answer {
        let mut output = Output::default();
        self.run_block(call, &mut output)?;
        Ok(output.into_value())
    }

    fn run_block(
        &mut self,
        BlockCall { name, version, frame }: &BlockCall,
        output: &mut Output,
    ) -> Result<(), Error> {
        let found = lock(&frame.inheritance)
            .blocks
            .get(name)
            .and_then(|versions| versions.get(*version).cloned());
        let (block, code) =
            found.ok_or_else(|| undefined(format!("no parent template has the block `{name}`")))?;
        if block.required && *version == 0 {
            return Err(invalid(format!(
                "the block `{name}` is required, and no template gives it"
            )));
        }
        let inner = frame.inner_for(code);
        inner.set(
            "super",
            Value::from_object(BlockCall { name, version: version + 1, frame: frame.clone() }),
        );
        self.run(&block.body, &inner, output).map(drop)
    }
}
