//! Where in a play a step is, and what it inherits there.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use minijinja::Value;
use tokio::sync::Semaphore;

use crate::Mistake;
use crate::action::Shape;
use crate::model::{Handler, Keywords, Play, Task};
use crate::node::Node;
use crate::role::Exports;
use crate::template::value::{boolean, is_omit, number};
use crate::template::{Scope, Vars};

/// The hosts that go through a play together: all of them, or `serial` many.
pub(super) struct Batch<'a> {
    pub play: &'a Play,
    pub name: String,
    pub play_hosts: &'a [String],
    pub hosts: &'a [String],
    pub max_fail_percentage: Option<f64>,
    /// Whether every host takes a step before any takes the next.
    pub in_step: bool,
    pub vars_files: RefCell<HashMap<String, Arc<Vars>>>,
    /// Hosts that pass over every step until a `rescue` or an `always`.
    pub halted: RefCell<HashSet<String>>,
    /// The halted hosts that will go on in an enclosing `rescue`.
    pub caught: RefCell<HashSet<String>>,
    /// Hosts that `meta` has taken out of the play.
    pub ended: &'a RefCell<HashSet<String>>,
    /// The answers to `vars_prompt`.
    pub answers: Arc<Vars>,
    /// What the play's roles export so far, and the variables that name those roles.
    pub exports: RefCell<(Exports, Arc<Vars>)>,
    /// The play's handlers so far.
    pub handlers: RefCell<Vec<Available>>,
    /// By a role's identity and a host: true once the host has been through it, and false once a task has run.
    pub roles_run: RefCell<HashMap<(String, String), bool>>,
    /// Hosts that `meta` has taken out of the role that they are in.
    pub left_role: RefCell<HashSet<String>>,
    /// Hosts that have got to the task of `--start-at-task`.
    pub started: RefCell<HashSet<String>>,
    /// How often `meta` has cleared the hosts' errors.
    pub clearings: Cell<usize>,
    /// After a failure under `any_errors_fatal`, the other hosts. The run stops when the batch ends,
    /// unless an `always` has cleared the errors by then.
    pub halted_by_fatal_error: RefCell<Option<Vec<String>>>,
    /// The hosts that each handler, by its position, must run on.
    pub notified: RefCell<BTreeMap<usize, BTreeSet<String>>>,
    /// A semaphore for each task that has a `throttle`, by its file and line.
    pub semaphores: RefCell<HashMap<String, Arc<Semaphore>>>,
}

impl Batch<'_> {
    /// The semaphore that lets `width` hosts run `task` at a time.
    pub fn semaphore(&self, task: &Task, width: usize) -> Arc<Semaphore> {
        let new = || Semaphore::new(width.min(self.hosts.len())).into();
        self.semaphores.borrow_mut().entry(task.at.to_string()).or_insert_with(new).clone()
    }
}

/// A handler, with what the includes that brought it have passed in.
pub(super) type Available = (Handler, Vec<Arc<PerHost>>);

pub(super) type PerHost = HashMap<String, Arc<Vars>>;

#[derive(Clone)]
pub(super) struct StepContext<'a> {
    pub batch: &'a Batch<'a>,
    /// Identifies the step. Job IDs derive from it, so it must be the same in a resumed play.
    pub path: String,
    /// The keywords of the enclosing play, imports and blocks, outermost first.
    pub levels: Vec<Arc<Keywords>>,
    /// What each include on the way here has passed in.
    pub passed: Vec<Arc<PerHost>>,
    pub rescuable: bool,
    /// How many handlers the step is inside. A loop with `flush_handlers` makes it more than one.
    pub handler_depth: usize,
}

impl<'a> StepContext<'a> {
    pub fn new(batch: &'a Batch<'a>, path: String) -> Self {
        let levels = batch.play.levels.clone();
        Self { batch, path, levels, passed: Vec::new(), rescuable: false, handler_depth: 0 }
    }

    pub fn at(&self, part: impl std::fmt::Display) -> Self {
        Self { path: format!("{}/{part}", self.path), ..self.clone() }
    }

    pub fn under(mut self, keywords: &Arc<Keywords>) -> Self {
        self.levels.push(keywords.clone());
        self
    }

    pub fn in_handler(&self) -> bool {
        self.handler_depth > 0
    }

    pub fn key(&self, part: impl std::fmt::Display) -> String {
        format!("{} {part}", self.path)
    }

    pub fn conditions(&self) -> impl Iterator<Item = &Node> {
        self.levels.iter().flat_map(|level| &level.when)
    }

    /// Every level's value for a keyword, outermost first.
    pub fn all(&self, name: &'static str) -> impl DoubleEndedIterator<Item = &Node> {
        self.levels.iter().filter_map(move |level| level.settings.get(name))
    }

    /// The innermost value of a keyword.
    pub fn setting(
        &self,
        name: &'static str,
        shape: Shape,
        scope: &Scope,
    ) -> Result<Option<Value>, Mistake> {
        self.all(name)
            .rev()
            .find_map(|node| rendered(Some(node), name, shape, scope).transpose())
            .transpose()
    }

    pub fn flag(&self, name: &'static str, scope: &Scope) -> Result<bool, Mistake> {
        Ok(self.setting(name, Shape::Flag, scope)?.as_ref().and_then(boolean).unwrap_or(false))
    }

    pub fn number(&self, name: &'static str, scope: &Scope) -> Result<Option<f64>, Mistake> {
        Ok(self.setting(name, Shape::Number, scope)?.as_ref().and_then(number))
    }

    /// A time limit, where zero means none.
    pub fn limit(&self, name: &'static str, scope: &Scope) -> Result<Option<Duration>, Mistake> {
        Ok(self.number(name, scope)?.filter(|seconds| *seconds > 0.0).map(Duration::from_secs_f64))
    }
}

/// A keyword's value, unless it is absent, null or `omit`.
pub(super) fn rendered(
    node: Option<&Node>,
    name: &str,
    shape: Shape,
    scope: &Scope,
) -> Result<Option<Value>, Mistake> {
    let Some(node) = node else { return Ok(None) };
    let value = Some(scope.render(node)?).filter(|value| !is_omit(value) && !value.is_none());
    let checked = value.iter().try_for_each(|value| shape.check(name, value));
    checked.map(|()| value).map_err(|mistake| mistake.at(&node.at))
}

pub(super) fn is_set(
    node: Option<&Node>,
    name: &str,
    scope: &Scope,
) -> Result<Option<bool>, Mistake> {
    Ok(rendered(node, name, Shape::Flag, scope)?.as_ref().and_then(boolean))
}

/// The task that is being run, with its context and its rendered name.
#[derive(Clone, Copy)]
pub(super) struct TaskContext<'a> {
    pub task: &'a Task,
    /// The task's own keywords are the last of its `levels`.
    pub ctx: &'a StepContext<'a>,
    pub name: &'a str,
}
