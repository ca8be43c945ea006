//! The names that a template has set, and the blocks that it inherits.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use minijinja::Value;
use minijinja::machinery::ast;

use crate::source::lock;
use crate::template::python::mutable::thaw;
use crate::template::syntax::Template;

/// One level of names: a template's, a loop pass's, or a macro call's.
pub(super) struct Frame {
    names: Mutex<HashMap<&'static str, Value>>,
    outer: Option<Arc<Frame>>,
    pub code: Code,
    pub inheritance: Arc<Mutex<Inheritance>>,
    /// False in a template that is imported without context.
    pub sees_variables: bool,
    /// Whether these are the names of a template's top level.
    pub is_top: bool,
}

/// A template, and the file that it is from.
#[derive(Clone)]
pub(super) struct Code {
    pub template: &'static Template,
    pub file: Option<Arc<Path>>,
}

#[derive(Default)]
pub(super) struct Inheritance {
    /// Each block's versions, the most derived first.
    pub blocks: HashMap<&'static str, Vec<(&'static ast::Block<'static>, Code)>>,
    /// What `extends` has named, and how many pieces had been printed by then.
    pub parent: Option<(Code, usize)>,
}

impl Frame {
    pub fn top(
        template: &'static Template,
        file: Option<Arc<Path>>,
        outer: Option<&Arc<Self>>,
        sees_variables: bool,
    ) -> Arc<Self> {
        let (names, code, inheritance) =
            (Mutex::default(), Code { template, file }, Arc::default());
        Arc::new(Self {
            names,
            outer: outer.cloned(),
            code,
            inheritance,
            sees_variables,
            is_top: true,
        })
    }

    pub fn inner(self: &Arc<Self>) -> Arc<Self> {
        self.inner_for(self.code.clone())
    }

    pub fn inner_for(self: &Arc<Self>, code: Code) -> Arc<Self> {
        self.nested(code, false)
    }

    /// The top level of the template that this one extends.
    pub fn for_parent(self: &Arc<Self>, code: Code) -> Arc<Self> {
        self.nested(code, true)
    }

    fn nested(self: &Arc<Self>, code: Code, is_top: bool) -> Arc<Self> {
        let (outer, inheritance) = (Some(self.clone()), self.inheritance.clone());
        Arc::new(Self {
            names: Mutex::default(),
            outer,
            code,
            inheritance,
            sees_variables: self.sees_variables,
            is_top,
        })
    }

    /// This frame and those around it, innermost first.
    pub fn outwards(self: &Arc<Self>) -> impl Iterator<Item = &Arc<Self>> {
        std::iter::successors(Some(self), |frame| frame.outer.as_ref())
    }

    pub fn get(self: &Arc<Self>, name: &'static str, to_change: bool) -> Option<Value> {
        let (frame, found) = self
            .outwards()
            .find_map(|frame| Some((frame, lock(&frame.names).get(name)?.clone())))?;
        if !to_change {
            return Some(found);
        }
        let found = thaw(found);
        frame.set(name, found.clone());
        Some(found)
    }

    pub fn set(&self, name: &'static str, value: Value) {
        lock(&self.names).insert(name, value);
    }

    /// What another template can import.
    pub fn exports(&self) -> HashMap<&'static str, Value> {
        let mut names = lock(&self.names).clone();
        names.retain(|name, _| !name.starts_with('_'));
        names
    }

    pub fn clear(&self) {
        lock(&self.names).clear();
    }
}

impl std::fmt::Debug for Frame {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("frame")
    }
}
