//! Calls: of macros, and of whatever else can be called.

use std::sync::Arc;

use minijinja::Value;
use minijinja::machinery::ast::{self, CallArg, Expr, Spanned};

use super::Interpreter;
use super::frame::Frame;
use super::functions::{self, Cycler};
use super::include::BlockCall;
use super::loops::Pass;
use crate::template::limits::{self, Level};
use crate::template::python::objects::{Function, Method, plain_object};
use crate::template::python::{self, Arguments, expected, is, methods};
use crate::template::value::{Answer, deferred, invalid, is_marker, undefined};

type Definition = &'static Spanned<ast::Macro<'static>>;

#[derive(Debug)]
pub(super) struct Macro {
    definition: Definition,
    frame: Arc<Frame>,
}
plain_object!(Macro, |own| format_args!("<Macro '{}'>", own.definition.name));

impl Interpreter {
    pub(super) fn define(&mut self, definition: Definition, frame: &Arc<Frame>) -> Value {
        self.captured.push(frame.clone());
        Value::from_object(Macro { definition, frame: frame.clone() })
    }

    /// `caller` is the body of a `{% call %}`.
    pub(super) fn call(
        &mut self,
        call: &'static ast::Call<'static>,
        caller: Option<Value>,
        frame: &Arc<Frame>,
    ) -> Answer {
        let callee = self.evaluate(&call.expr, frame)?;
        let function = callee.downcast_object_ref::<Function>().map(|function| function.0);
        let mut arguments = Arguments::default();
        for argument in &call.args {
            let is_term = matches!(function, Some("lookup" | "query" | "q"))
                && matches!(argument, CallArg::Pos(Expr::Const(_) | Expr::List(_) | Expr::Map(_)));
            let outer = self.renders_strings;
            self.renders_strings |= is_term;
            let more = self.arguments(std::slice::from_ref(argument), frame);
            self.renders_strings = outer;
            let Arguments { positional, named } = more?;
            arguments.positional.extend(positional);
            named.into_iter().try_for_each(|(name, value)| arguments.add(name, value))?;
        }
        arguments.named.extend(caller.map(|caller| ("caller".into(), caller)));
        let takes_markers =
            is::<Macro>(&callee) || matches!(function, Some("lookup" | "query" | "q"));
        match arguments.first_marker() {
            _ if is_marker(&callee) => Ok(callee),
            Some(marker) if !takes_markers => Ok(marker.clone()),
            _ => Ok(deferred(limits::deeper(Level::Value, || self.dispatch(&callee, arguments)))),
        }
    }

    fn dispatch(&mut self, callee: &Value, arguments: Arguments) -> Answer {
        if let Some(own) = callee.downcast_object_ref::<Macro>() {
            self.call_macro(own, arguments)
        } else if let Some(Function(name)) = callee.downcast_object_ref() {
            functions::call(&self.scope, name, arguments)
        } else if let Some(method) = callee.downcast_object_ref::<Method>() {
            match (
                method.receiver.downcast_object_ref::<Pass>(),
                method.receiver.downcast_object_ref::<Cycler>(),
            ) {
                (Some(pass), _) => pass.call_method(&method.name, &arguments),
                (_, Some(cycler)) => Ok(cycler.call_method(&method.name)),
                _ => methods::call(&self.scope, method, &arguments),
            }
        } else if let Some(pass) = callee.downcast_object_ref::<Pass>() {
            self.recurse(pass, &arguments)
        } else if let Some(block) = callee.downcast_object_ref::<BlockCall>() {
            self.call_block(block)
        } else if let Some(joiner) = callee.downcast_object_ref::<functions::Joiner>() {
            Ok(joiner.next())
        } else {
            Err(expected("something that can be called", callee))
        }
    }

    fn call_macro(
        &mut self,
        Macro { definition, frame }: &Macro,
        mut arguments: Arguments,
    ) -> Answer {
        let (definition, inner): (Definition, _) = (definition, frame.inner());
        let mut positional = std::mem::take(&mut arguments.positional).into_iter();
        let required = definition.args.len() - definition.defaults.len();
        for (index, parameter) in definition.args.iter().enumerate() {
            let Expr::Var(parameter) = parameter else { continue };
            let value = match positional.next().or_else(|| arguments.take(parameter.id)) {
                Some(value) => value,
                None if index >= required => {
                    self.evaluate(&definition.defaults[index - required], &inner)?
                }
                None => undefined(format!("the argument `{}` is undefined", parameter.id)).into(),
            };
            inner.set(parameter.id, value);
        }
        let reads = |word| frame.code.template.mentions(definition.span(), word);
        // The body of a `{% call %}` sees the caller of the macro that it is in.
        if definition.name != "caller" {
            inner.set(
                "caller",
                deferred(
                    arguments.take("caller").ok_or_else(|| undefined("`caller` is undefined")),
                ),
            );
        }
        let (name, extra) = (definition.name, positional.as_slice());
        if !extra.is_empty() && !reads("varargs") {
            return Err(invalid(format!(
                "the macro `{name}` takes at most {} arguments",
                definition.args.len()
            )));
        }
        if let Some((keyword, _)) = arguments.named.first().filter(|_| !reads("kwargs")) {
            return Err(invalid(format!("the macro `{name}` has no argument `{keyword}`")));
        }
        let is_parameter = |word| {
            definition.args.iter().any(|own| matches!(own, Expr::Var(own) if own.id == word))
        };
        for (word, value) in
            [("varargs", python::tuple(positional)), ("kwargs", Value::from_pairs(arguments.named))]
        {
            if !is_parameter(word) {
                inner.set(word, value);
            }
        }
        self.capture(&definition.body, &inner)
    }
}
