//! Evaluates expressions. A marker is a value here; an error ends the whole template.

use std::sync::Arc;

use minijinja::machinery::ast::{self, BinOpKind, CallArg, CompareOpKind, Expr, UnaryOpKind};
use minijinja::value::Object;
use minijinja::{Error, Value};

use super::frame::Frame;
use super::include::Blocks;
use super::{Interpreter, functions};
use crate::template::borrowed::PluginKind;
use crate::template::builtin;
use crate::template::limits::{self, Level};
use crate::template::python::objects::Blank;
use crate::template::python::{self, Arguments, access, mutable, operators, truth};
use crate::template::value::{Answer, deferred, is_marker, pairs, undefined};

pub(super) type Expression = &'static Expr<'static>;

impl Interpreter {
    pub(super) fn evaluate(&mut self, expression: Expression, frame: &Arc<Frame>) -> Answer {
        let value = limits::deeper(Level::Code, || self.step(expression, frame))?;
        Ok(if self.mutates { mutable::thaw(value) } else { value })
    }

    fn step(&mut self, expression: Expression, frame: &Arc<Frame>) -> Answer {
        let or_missing = |found: Option<Value>| {
            found.unwrap_or_else(|| {
                undefined(format!("`{}` is undefined", path_of(expression))).into()
            })
        };
        Ok(match expression {
            Expr::Const(constant) => match constant.value.as_str() {
                Some(text) if self.renders_strings && holds_template(text) => {
                    deferred(self.scope.inline(text))
                }
                _ => constant.value.clone(),
            },
            Expr::Var(variable) => or_missing(self.variable(variable.id, frame)),
            Expr::GetAttr(get) => match self.evaluate(&get.expr, frame)? {
                marker if is_marker(&marker) => marker,
                value => or_missing(access::attribute(&self.scope, &value, get.name)?),
            },
            Expr::GetItem(get) => {
                match (self.evaluate(&get.expr, frame)?, self.evaluate(&get.subscript_expr, frame)?)
                {
                    (marker, _) if is_marker(&marker) => marker,
                    (value, key) => access::item(&self.scope, &value, &key)?.unwrap_or_else(|| {
                        undefined(format!("`{}[{key:?}]` is undefined", path_of(&get.expr))).into()
                    }),
                }
            }
            Expr::Slice(slice) => self.slice(slice, frame)?,
            Expr::UnaryOp(unary) => {
                let operand = self.evaluate(&unary.expr, frame)?;
                match unary.op {
                    UnaryOpKind::Not => (!truth(&operand)?).into(),
                    UnaryOpKind::Neg => operators::negate(&self.scope, &operand)?,
                }
            }
            Expr::BinOp(binary) => self.binary(binary, frame)?,
            Expr::Compare(chain) => self.chain(chain, frame)?,
            Expr::IfExpr(choice) => {
                match (self.holds(&choice.test_expr, frame)?, &choice.false_expr) {
                    (true, _) => self.evaluate(&choice.true_expr, frame)?,
                    (false, Some(other)) => self.evaluate(other, frame)?,
                    (false, None) => Value::from_object(Blank),
                }
            }
            Expr::Filter(_) => self.filtered(expression, &Value::UNDEFINED, frame)?,
            Expr::Test(test) => {
                let (input, arguments) =
                    (self.evaluate(&test.expr, frame)?, self.arguments(&test.args, frame)?);
                builtin::apply(&self.scope, PluginKind::Test, test.name, &input, &arguments)
            }
            Expr::Call(call) => self.call(call, None, frame)?,
            Expr::List(list) => self.each(&list.items, frame)?.into(),
            Expr::Tuple(tuple) => python::tuple(self.each(&tuple.items, frame)?),
            Expr::Map(map) => {
                let keys = self.each(&map.keys, frame)?;
                keys.iter().try_for_each(|key| python::hashable(key).map(drop))?;
                Value::from_pairs(keys.into_iter().zip(self.each(&map.values, frame)?))
            }
        })
    }

    pub(super) fn holds(
        &mut self,
        condition: Expression,
        frame: &Arc<Frame>,
    ) -> Result<bool, Error> {
        truth(&self.evaluate(condition, frame)?)
    }

    fn each(
        &mut self,
        expressions: &'static [Expr<'static>],
        frame: &Arc<Frame>,
    ) -> Result<Vec<Value>, Error> {
        expressions.iter().map(|expression| self.evaluate(expression, frame)).collect()
    }

    fn variable(&mut self, name: &'static str, frame: &Arc<Frame>) -> Option<Value> {
        if let Some(local) = frame.get(name, self.mutates) {
            return Some(local);
        }
        if name == "self" {
            return Some(Value::from_object(Blocks(frame.clone())));
        }
        if frame.sees_variables || name == "omit" {
            let found =
                self.variables.entry(name).or_insert_with(|| self.scope.get_value(&name.into()));
            if self.mutates {
                *found = found.take().map(mutable::thaw);
            }
            if found.is_some() {
                return found.clone();
            }
        }
        functions::named(name)
    }

    fn slice(&mut self, slice: &'static ast::Slice<'static>, frame: &Arc<Frame>) -> Answer {
        let value = self.evaluate(&slice.expr, frame)?;
        let mut bound = |bound: &'static Option<Expr<'static>>| {
            bound.as_ref().map_or(Ok(Value::from(())), |bound| self.evaluate(bound, frame))
        };
        let bounds = [bound(&slice.start)?, bound(&slice.stop)?, bound(&slice.step)?];
        if is_marker(&value) { Ok(value) } else { access::slice(&self.scope, &value, &bounds) }
    }

    fn binary(&mut self, binary: &'static ast::BinOp<'static>, frame: &Arc<Frame>) -> Answer {
        let left = self.evaluate(&binary.left, frame)?;
        let operator = match binary.op {
            BinOpKind::ScAnd if !truth(&left)? => return Ok(left),
            BinOpKind::ScOr if truth(&left)? => return Ok(left),
            BinOpKind::ScAnd | BinOpKind::ScOr => return self.evaluate(&binary.right, frame),
            BinOpKind::Concat => {
                let both = [left, self.evaluate(&binary.right, frame)?];
                return python::strings::join(both.iter().map(|part| self.scope.text_of(part)), "")
                    .map(Value::from);
            }
            BinOpKind::Eq => "==",
            BinOpKind::Ne => "!=",
            BinOpKind::Lt => "<",
            BinOpKind::Lte => "<=",
            BinOpKind::Gt => ">",
            BinOpKind::Gte => ">=",
            BinOpKind::In => "in",
            BinOpKind::Add => "+",
            BinOpKind::Sub => "-",
            BinOpKind::Mul => "*",
            BinOpKind::Div => "/",
            BinOpKind::FloorDiv => "//",
            BinOpKind::Rem => "%",
            BinOpKind::Pow => "**",
        };
        let right = self.evaluate(&binary.right, frame)?;
        operators::apply(&self.scope, operator, &left, &right)
    }

    /// `a < b < c`.
    fn chain(&mut self, chain: &'static ast::Compare<'static>, frame: &Arc<Frame>) -> Answer {
        let mut left = self.evaluate(&chain.expr, frame)?;
        for link in &chain.ops {
            let (operator, wanted) = match link.op {
                CompareOpKind::Eq => ("==", true),
                CompareOpKind::Ne => ("!=", true),
                CompareOpKind::Lt => ("<", true),
                CompareOpKind::Lte => ("<=", true),
                CompareOpKind::Gt => (">", true),
                CompareOpKind::Gte => (">=", true),
                CompareOpKind::In => ("in", true),
                CompareOpKind::NotIn => ("in", false),
            };
            let right = self.evaluate(&link.expr, frame)?;
            if truth(&operators::apply(&self.scope, operator, &left, &right)?)? != wanted {
                return Ok(false.into());
            }
            left = right;
        }
        Ok(true.into())
    }

    /// Evaluates a chain of filters. In `{% filter %}` and `{% set %}`, it starts from `block`.
    pub(super) fn filtered(
        &mut self,
        expression: Expression,
        block: &Value,
        frame: &Arc<Frame>,
    ) -> Answer {
        let Expr::Filter(filter) = expression else { return self.evaluate(expression, frame) };
        let input = match &filter.expr {
            Some(inner) => limits::deeper(Level::Code, || self.filtered(inner, block, frame))?,
            None => block.clone(),
        };
        let arguments = self.arguments(&filter.args, frame)?;
        Ok(builtin::apply(&self.scope, PluginKind::Filter, filter.name, &input, &arguments))
    }

    pub(super) fn arguments(
        &mut self,
        written: &'static [CallArg<'static>],
        frame: &Arc<Frame>,
    ) -> Result<Arguments, Error> {
        let mut arguments = Arguments::default();
        for argument in written {
            match argument {
                CallArg::Pos(value) => arguments.positional.push(self.evaluate(value, frame)?),
                CallArg::Kwarg(name, value) => {
                    arguments.add((*name).into(), self.evaluate(value, frame)?)?
                }
                CallArg::PosSplat(list) => {
                    arguments.positional.extend(python::members(&self.evaluate(list, frame)?)?)
                }
                CallArg::KwargSplat(map) => {
                    for (name, value) in pairs(&self.evaluate(map, frame)?)? {
                        arguments.add(python::as_text(&name)?.into(), value)?;
                    }
                }
            }
        }
        Ok(arguments)
    }
}

fn holds_template(text: &str) -> bool {
    text.find("{{").is_some_and(|open| text[open..].contains("}}"))
}

/// A short name for what an expression reads, such as `user.keys[0]`.
fn path_of(mut expression: &Expr) -> String {
    let mut path = String::new();
    loop {
        let (step, inner) = match expression {
            Expr::Var(variable) => return format!("{}{path}", variable.id),
            Expr::GetAttr(get) => (format!(".{}", get.name), &get.expr),
            Expr::GetItem(get) => match &get.subscript_expr {
                Expr::Const(key) => (format!("[{:?}]", key.value), &get.expr),
                Expr::Var(key) => (format!("[{}]", key.id), &get.expr),
                _ => ("[…]".into(), &get.expr),
            },
            _ => return format!("(…){path}"),
        };
        path.insert_str(0, &step);
        expression = inner;
    }
}
