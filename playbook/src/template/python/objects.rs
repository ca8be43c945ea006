//! The small Python objects that are not data.

use std::fmt;
use std::sync::Arc;

use minijinja::value::{Enumerator, Object, ObjectRepr};
use minijinja::{Error, Value};

use crate::template::limits;

/// Makes a type a Jinja object that has no members, and is shown as the given text.
macro_rules! plain_object {
    ($type:ty, |$this:ident| $shown:expr $(, is_true: $is_true:expr)?) => {
        impl minijinja::value::Object for $type {
            fn repr(self: &std::sync::Arc<Self>) -> minijinja::value::ObjectRepr {
                minijinja::value::ObjectRepr::Plain
            }

            fn render(self: &std::sync::Arc<Self>, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                let $this = self;
                write!(f, "{}", $shown)
            }

            $(fn is_true(self: &std::sync::Arc<Self>) -> bool {
                let $this = self;
                $is_true
            })?
        }
    };
}
pub(in crate::template) use plain_object;

/// What `omit` evaluates to. It has a type of its own, so no text from a host can imitate it.
#[derive(Debug)]
pub(in crate::template) struct Omit;
plain_object!(Omit, |_omit| "<<Omit>>");

/// What `a if b` gives when `b` is false. It is undefined, but prints as nothing.
#[derive(Debug)]
pub(in crate::template) struct Blank;
plain_object!(Blank, |_blank| "", is_true: false);

/// One of the functions that every template has, such as `lookup`.
#[derive(Debug)]
pub(in crate::template) struct Function(pub &'static str);
plain_object!(Function, |function| format_args!("<function {}>", function.0));

/// `receiver.name`, before it is called.
#[derive(Debug)]
pub(in crate::template) struct Method {
    pub receiver: Value,
    pub name: String,
}
plain_object!(Method, |method| method.name);

#[derive(Debug)]
pub(in crate::template) struct Range {
    pub start: i64,
    pub stop: i64,
    /// Never 0.
    pub step: i64,
}
plain_object!(Range, |range| range.text(), is_true: range.length() > 0);

impl Range {
    pub fn length(&self) -> usize {
        let (span, step) = (i128::from(self.stop) - i128::from(self.start), i128::from(self.step));
        ((span + step - step.signum()) / step).max(0) as usize
    }

    pub fn numbers(&self) -> impl Iterator<Item = i64> {
        let step = self.step;
        std::iter::successors(Some(self.start), move |n| n.checked_add(step)).take(self.length())
    }

    pub fn items(&self) -> Result<Vec<Value>, Error> {
        limits::allow_items(self.length())?;
        Ok(self.numbers().map(Value::from).collect())
    }

    fn text(&self) -> String {
        let step = if self.step == 1 { String::new() } else { format!(", {}", self.step) };
        format!("range({}, {}{step})", self.start, self.stop)
    }
}

/// One result of `groupby`: a pair whose members also have the names `grouper` and `list`.
pub(in crate::template) struct Group(pub [Value; 2]);

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Object for Group {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let named = ["grouper", "list"].iter().position(|name| key.as_str() == Some(name));
        self.0.get(named.or(key.as_usize())?).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(2)
    }
}
