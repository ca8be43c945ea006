//! A playbook after loading: checked, with its imports in place and its templates unrendered.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use crate::Mistake;
use crate::action::Action;
use crate::node::Node;
use crate::place::Place;
use crate::replay::ReplayLog;
use crate::role::{Exports, Role};
use crate::template::{Globals, Origin, Scope, Vars, value::one_or_many};

/// What a play, a block or a task says about itself and everything inside it.
#[derive(Default)]
pub(crate) struct Keywords {
    pub when: Vec<Node>,
    pub tags: Vec<Node>,
    pub vars: Arc<Vars>,
    /// The keywords that take one value, by name.
    pub settings: BTreeMap<&'static str, Node>,
    /// Set on the level that a role's tasks and handlers are under.
    pub role: Option<Arc<Role>>,
}

impl Keywords {
    /// For a task that runs whatever `--tags` says.
    pub fn always(at: &Place) -> Self {
        Self { tags: vec![Node::new_text("always", at)], ..Self::default() }
    }
}

pub(crate) struct Play {
    pub name: Option<Node>,
    pub hosts: Node,
    pub folder: Arc<Path>,
    /// The keywords of each enclosing `import_playbook`, then those of the play.
    pub levels: Vec<Arc<Keywords>>,
    pub vars_files: Vec<Node>,
    /// The variables from each of `vars_files` whose name is the same for every host.
    pub known_vars_files: Arc<Vars>,
    pub gathering: Arc<Task>,
    pub prompts: Vec<Node>,
    pub exports: Exports,
    /// `pre_tasks`, `roles` with `tasks`, and `post_tasks`. Handlers run after each.
    pub sections: [Steps; 3],
    pub handlers: Vec<Handler>,
}

impl Play {
    pub fn setting(&self, name: &str) -> Option<&Node> {
        self.levels.last()?.settings.get(name)
    }

    /// For the keywords of a play, which belong to no host. `answers` are those of `vars_prompt`.
    pub fn scope(
        &self,
        globals: Arc<Globals>,
        replay: &Arc<ReplayLog>,
        answers: Arc<Vars>,
    ) -> Scope {
        let mut written = vec![self.exports.defaults.clone()];
        written.extend(self.levels.iter().map(|level| level.vars.clone()));
        written.extend([answers, self.known_vars_files.clone(), self.exports.vars.clone()]);
        let origin =
            Origin::new(replay, "", vec![self.hosts.at.folder().into(), self.folder.clone()]);
        Scope::new(globals, "", written, Vec::new(), origin)
    }

    pub fn pattern(&self, scope: &Scope) -> Result<String, Mistake> {
        let terms = one_or_many(&scope.render(&self.hosts)?);
        let terms = terms.iter().flat_map(one_or_many).map(|term| term.to_string());
        Ok(terms.collect::<Vec<_>>().join(","))
    }
}

pub(crate) type Steps = Arc<[Step]>;

#[derive(Clone)]
pub(crate) enum Step {
    Task(Arc<Task>),
    Block(Block),
    /// A role's own tasks, without those of its dependencies.
    Role(Arc<Role>, Steps),
}

#[derive(Clone)]
pub(crate) struct Block {
    pub keywords: Arc<Keywords>,
    pub body: Steps,
    pub rescue: Steps,
    pub always: Steps,
}

impl Block {
    pub fn of(keywords: Arc<Keywords>, body: Steps) -> Self {
        Self { keywords, body, rescue: Steps::default(), always: Steps::default() }
    }
}

#[derive(Clone)]
pub(crate) struct Handler {
    /// Which list of handlers it is from. Of those with one name, the first of the last list counts.
    pub list: usize,
    /// The roles, blocks and imports around it.
    pub levels: Vec<Arc<Keywords>>,
    pub task: Arc<Task>,
}

pub(crate) struct Task {
    pub at: Place,
    pub name: Option<Node>,
    pub keywords: Arc<Keywords>,
    pub call: Call,
    pub looping: Option<Loop>,
    pub register: Option<String>,
    pub until: Vec<Node>,
    pub changed_when: Vec<Node>,
    pub failed_when: Vec<Node>,
    pub listen: Vec<String>,
    /// An include's `apply`.
    pub apply: Arc<Keywords>,
}

/// An action and its arguments.
pub(crate) struct Call {
    pub action: Action,
    /// The action's name as it was written.
    pub written: String,
    /// Templates that each give a map of arguments. `args` outranks them.
    pub spread: Vec<Node>,
    pub args: BTreeMap<String, Node>,
    /// A command with its continued lines not joined, as release 1 sent it.
    pub unjoined: Option<Node>,
}

impl Call {
    pub fn of(action: Action, written: &str) -> Self {
        Self {
            action,
            written: written.into(),
            spread: Vec::new(),
            args: BTreeMap::new(),
            unjoined: None,
        }
    }
}

pub(crate) struct Loop {
    /// The `NAME` of `with_NAME`; none for `loop`.
    pub lookup: Option<String>,
    pub items: Node,
    /// The name of the item's variable, as it was written.
    pub variable: String,
    pub control: BTreeMap<&'static str, Node>,
}

impl Task {
    pub fn new(call: Call, at: Place) -> Self {
        Self {
            at,
            name: None,
            keywords: Arc::default(),
            call,
            looping: None,
            register: None,
            until: Vec::new(),
            changed_when: Vec::new(),
            failed_when: Vec::new(),
            listen: Vec::new(),
            apply: Arc::default(),
        }
    }

    /// The name as it was written, or else the action's. The history may have it, so it is never a vault's.
    pub fn title(&self) -> String {
        self.name
            .as_ref()
            .filter(|name| !name.at.source.is_secret)
            .map_or_else(|| self.call.written.clone(), Node::name)
    }
}
