//! A playbook after loading: checked, with its imports in place and its templates unrendered.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use crate::action::Action;
use crate::node::Node;
use crate::place::Place;
use crate::template::Vars;

/// What a play, a block or a task says about itself and everything inside it.
#[derive(Default)]
pub(crate) struct Keywords {
    pub when: Vec<Node>,
    pub tags: Vec<String>,
    pub vars: Arc<Vars>,
    /// The keywords that take one value, by name.
    pub settings: BTreeMap<&'static str, Node>,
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
    /// `pre_tasks`, `tasks` and `post_tasks`. Handlers run after each.
    pub sections: [Steps; 3],
    pub handlers: Vec<Handler>,
}

impl Play {
    pub fn setting(&self, name: &str) -> Option<&Node> {
        self.levels.last()?.settings.get(name)
    }
}

pub(crate) type Steps = Arc<[Step]>;

pub(crate) enum Step {
    Task(Arc<Task>),
    Block(Block),
}

pub(crate) struct Block {
    pub keywords: Arc<Keywords>,
    pub body: Steps,
    pub rescue: Steps,
    pub always: Steps,
}

pub(crate) struct Handler {
    /// The blocks and imports around it.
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
    /// An `include_tasks`'s `apply`.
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
}

pub(crate) struct Loop {
    /// The `NAME` of `with_NAME`; none for `loop`.
    pub lookup: Option<String>,
    pub items: Node,
    pub variable: String,
    pub index_variable: Option<String>,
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

    /// The name as it was written, or else the action's.
    pub fn title(&self) -> String {
        self.name.as_ref().map_or_else(|| self.call.written.clone(), Node::name)
    }
}
