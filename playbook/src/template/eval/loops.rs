//! `{% for %}`, and its variable `loop`.

use std::sync::{Arc, Mutex};

use minijinja::machinery::ast::{ForLoop, Spanned};
use minijinja::value::{Object, ObjectRepr};
use minijinja::{Error, Value};

use super::frame::Frame;
use super::statement::Flow;
use super::{Interpreter, Output};
use crate::source::lock;
use crate::template::limits;
use crate::template::python::objects::Method;
use crate::template::python::operators::equal;
use crate::template::python::{Arguments, members};
use crate::template::value::{Answer, invalid};

/// These attributes of `loop` need the loop's `if` to be tried on later items.
const LOOK_AHEAD: [&str; 5] = ["last", "length", "nextitem", "revindex", "revindex0"];

type Looping = &'static Spanned<ForLoop<'static>>;

#[derive(Debug)]
pub(super) struct Pass {
    looping: Looping,
    frame: Arc<Frame>,
    depth: usize,
    index: usize,
    length: usize,
    previous: Option<Value>,
    next: Option<Value>,
    /// What `loop.changed` was last given.
    watched: Arc<Mutex<Option<Value>>>,
}

impl Object for Pass {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        Some(match key.as_str()? {
            "index" => (self.index + 1).into(),
            "index0" => self.index.into(),
            "revindex" => (self.length - self.index).into(),
            "revindex0" => (self.length - self.index - 1).into(),
            "first" => (self.index == 0).into(),
            "last" => self.next.is_none().into(),
            "length" => self.length.into(),
            "depth" => self.depth.into(),
            "depth0" => (self.depth - 1).into(),
            "previtem" => self.previous.clone()?,
            "nextitem" => self.next.clone()?,
            name @ ("cycle" | "changed") => Value::from_object(Method {
                receiver: Value::from_dyn_object(self.clone()),
                name: name.into(),
            }),
            _ => return None,
        })
    }
}

impl Pass {
    pub fn call_method(&self, name: &str, arguments: &Arguments) -> Answer {
        let given = &arguments.positional;
        if name == "cycle" {
            let turn = self.index.checked_rem(given.len());
            return turn
                .map(|turn| given[turn].clone())
                .ok_or_else(|| invalid("there is nothing to cycle through"));
        }
        let given = Value::from(given.clone());
        let earlier = lock(&self.watched).replace(given.clone());
        Ok((!earlier.map_or(Ok(false), |earlier| equal(&earlier, &given))?).into())
    }
}

impl Interpreter {
    pub(super) fn for_loop(
        &mut self,
        looping: Looping,
        items: &Value,
        depth: usize,
        frame: &Arc<Frame>,
        output: &mut Output,
    ) -> Result<(), Error> {
        let mut items = members(items)?;
        let mut filter = looping.filter_expr.as_ref();
        let passes = |this: &mut Self, item: &Value, condition| {
            let inner = frame.inner();
            this.assign(&looping.target, item.clone(), &inner)?;
            this.holds(condition, &inner)
        };
        // Otherwise each item is tried in its turn, since the body may change what the `if` reads.
        if let Some(condition) = filter.take_if(|_| {
            LOOK_AHEAD.iter().any(|word| frame.code.template.mentions(looping.span(), word))
        }) {
            for item in std::mem::take(&mut items) {
                items.extend(passes(self, &item, condition)?.then_some(item));
            }
        }
        let (mut index, mut previous, watched) = (0, None, Arc::default());
        for (position, item) in items.iter().enumerate() {
            if !filter.map_or(Ok(true), |condition| passes(self, item, condition))? {
                continue;
            }
            limits::spend(4)?;
            let inner = frame.inner();
            self.assign(&looping.target, item.clone(), &inner)?;
            let pass = Pass {
                looping,
                frame: frame.clone(),
                depth,
                index,
                length: items.len(),
                previous: previous.replace(item.clone()),
                next: items.get(position + 1).cloned(),
                watched: Arc::clone(&watched),
            };
            inner.set("loop", Value::from_object(pass));
            index += 1;
            if self.run(&looping.body, &inner, output)? == Flow::Break {
                break;
            }
        }
        if index == 0 {
            self.run(&looping.else_body, &frame.inner(), output)?;
        }
        Ok(())
    }

    /// `loop(items)`.
    pub(super) fn recurse(&mut self, pass: &Pass, arguments: &Arguments) -> Answer {
        let ([items], true) = (arguments.positional.as_slice(), pass.looping.recursive) else {
            return Err(invalid("`loop(items)` needs a loop that is marked `recursive`"));
        };
        let mut output = Output::default();
        self.for_loop(pass.looping, items, pass.depth + 1, &pass.frame, &mut output)?;
        Ok(output.into_value())
    }
}
