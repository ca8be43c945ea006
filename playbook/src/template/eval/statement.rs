//! Runs statements.

use std::sync::Arc;

use minijinja::machinery::ast::{Expr, Stmt};
use minijinja::{Error, Value};

use super::expression::Expression;
use super::frame::Frame;
use super::functions::Namespace;
use super::{Interpreter, Output};
use crate::template::limits::{self, Level};
use crate::template::python::{expected, members};
use crate::template::value::{Answer, defined, describe, invalid, is_marker, unsupported};

const IN_FILE: &str = ", in the template at ";

pub(super) type Body = &'static [Stmt<'static>];

/// What comes after a statement.
#[derive(PartialEq)]
pub(super) enum Flow {
    Next,
    Continue,
    Break,
}

impl Interpreter {
    pub(super) fn run(
        &mut self,
        body: Body,
        frame: &Arc<Frame>,
        output: &mut Output,
    ) -> Result<Flow, Error> {
        for statement in body {
            let flow = limits::deeper(Level::Code, || self.statement(statement, frame, output));
            match flow.map_err(|error| placed(error, statement, frame))? {
                Flow::Next => {}
                flow => return Ok(flow),
            }
        }
        Ok(Flow::Next)
    }

    /// What `body` prints.
    pub(super) fn capture(&mut self, body: Body, frame: &Arc<Frame>) -> Answer {
        let mut output = Output::default();
        self.run(body, frame, &mut output)?;
        Ok(output.into_value())
    }

    fn statement(
        &mut self,
        statement: &'static Stmt<'static>,
        frame: &Arc<Frame>,
        output: &mut Output,
    ) -> Result<Flow, Error> {
        match statement {
            Stmt::EmitRaw(text) if self.syntax.newline == "\n" => output.push(text.raw.into())?,
            Stmt::EmitRaw(text) => {
                output.push(text.raw.replace('\n', &self.syntax.newline).into())?
            }
            Stmt::EmitExpr(print) => match self.evaluate(&print.expr, frame)? {
                marker if is_marker(&marker) => {
                    let error = defined(&marker).err().map(|error| placed(error, statement, frame));
                    output.push(error.into())?;
                }
                value => self.print(value, output)?,
            },
            Stmt::IfCond(branch) => {
                let body = if self.holds(&branch.expr, frame)? {
                    &branch.true_body
                } else {
                    &branch.false_body
                };
                return self.run(body, frame, output);
            }
            Stmt::ForLoop(looping) => {
                let items = self.evaluate(&looping.iter, frame)?;
                self.for_loop(looping, &items, 1, frame, output)?;
            }
            Stmt::Continue(_) => return Ok(Flow::Continue),
            Stmt::Break(_) => return Ok(Flow::Break),
            Stmt::Set(set) => {
                let value = self.evaluate(&set.expr, frame)?;
                self.assign(&set.target, value, frame)?;
            }
            Stmt::SetBlock(set) => {
                let mut value = self.capture(&set.body, &frame.inner())?;
                if let Some(filter) = &set.filter {
                    value = self.filtered(filter, &value, frame)?;
                }
                self.assign(&set.target, value, frame)?;
            }
            Stmt::WithBlock(with) => {
                let inner = frame.inner();
                for (target, value) in &with.assignments {
                    let value = self.evaluate(value, frame)?;
                    self.assign(target, value, &inner)?;
                }
                return self.run(&with.body, &inner, output);
            }
            Stmt::FilterBlock(block) => {
                let text = self.capture(&block.body, &frame.inner())?;
                output.push(self.filtered(&block.filter, &text, frame)?)?;
            }
            Stmt::AutoEscape(block) if self.holds(&block.enabled, frame)? => {
                return Err(unsupported("`autoescape`"));
            }
            Stmt::AutoEscape(block) => return self.run(&block.body, &frame.inner(), output),
            Stmt::Macro(definition) => frame.set(definition.name, self.define(definition, frame)),
            Stmt::CallBlock(block) => {
                let caller = self.define(&block.macro_decl, frame);
                output.push(self.call(&block.call, Some(caller), frame)?)?;
            }
            Stmt::Do(action) => drop(defined(&self.call(&action.call, None, frame)?)?),
            Stmt::Template(whole) => return self.run(&whole.children, frame, output),
            Stmt::Include(include) => self.include(include, frame, output)?,
            Stmt::Import(import) => self.import(import, frame)?,
            Stmt::FromImport(import) => self.import_names(import, frame)?,
            Stmt::Extends(extends) => self.extend(&extends.name, frame, output)?,
            Stmt::Block(block) => self.block(block, frame, output)?,
        }
        Ok(Flow::Next)
    }

    pub(super) fn assign(
        &mut self,
        target: Expression,
        value: Value,
        frame: &Arc<Frame>,
    ) -> Result<(), Error> {
        match target {
            Expr::Var(variable) => frame.set(variable.id, value),
            Expr::GetAttr(field) => {
                Namespace::set(&self.evaluate(&field.expr, frame)?, field.name, value)?
            }
            Expr::List(targets) => {
                let (values, wanted) = (members(&value)?, targets.items.len());
                if values.len() != wanted {
                    return Err(invalid(format!(
                        "expected {wanted} values to unpack, not {}",
                        values.len()
                    )));
                }
                for (target, value) in targets.items.iter().zip(values) {
                    limits::deeper(Level::Code, || self.assign(target, value, frame))?;
                }
            }
            _ => return Err(expected("a name", &value)),
        }
        Ok(())
    }
}

/// Adds the file and the line to an error in a template file, unless it has them.
fn placed(error: Error, statement: &Stmt, frame: &Frame) -> Error {
    let span = match statement {
        Stmt::EmitExpr(own) => own.span(),
        Stmt::IfCond(own) => own.span(),
        Stmt::ForLoop(own) => own.span(),
        Stmt::Set(own) => own.span(),
        Stmt::Include(own) => own.span(),
        Stmt::Import(own) => own.span(),
        Stmt::FromImport(own) => own.span(),
        Stmt::Extends(own) => own.span(),
        _ => return error,
    };
    match (&frame.code.file, describe(&error)) {
        (Some(file), problem) if !problem.contains(IN_FILE) => Error::new(
            error.kind(),
            format!("{problem}{IN_FILE}{}:{}", file.display(), span.start_line),
        ),
        _ => error,
    }
}
