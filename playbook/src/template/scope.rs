//! The variables that a template can see.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use minijinja::value::{Enumerator, Object, ObjectRepr};
use minijinja::{Environment, Error, State, Value};

use super::evaluation::{SELF, native, variable};
use super::value::{Omit, invalid};
use crate::node::{Kind, Node};
use crate::place::Source;
use crate::replay::ReplayLog;

/// Only what the operator wrote is ever a template. Whatever a host or a template produced is final.
#[derive(Clone)]
pub(crate) enum Var {
    Written(Node),
    Final(Value),
    /// A final value that was made from a vault's.
    Secret(Value),
}

pub(crate) type Vars = BTreeMap<String, Var>;

pub(crate) fn finals<'a>(values: impl IntoIterator<Item = (&'a str, Value)>) -> Vars {
    values.into_iter().map(|(name, value)| (name.into(), Var::Final(value))).collect()
}

/// One host's own variables, weakest first.
#[derive(Clone, Default)]
pub(crate) struct HostVars {
    pub inventory: Arc<Vars>,
    pub facts: Arc<Vars>,
    pub included: Arc<Vars>,
    pub set: Arc<Vars>,
    pub magic: Arc<Vars>,
}

/// The variables that outlive a play.
#[derive(Clone, Default)]
pub(crate) struct Globals {
    pub hosts: BTreeMap<String, Arc<HostVars>>,
    pub extra: Arc<Vars>,
    pub magic: Arc<Vars>,
}

#[derive(Clone)]
pub(crate) struct Scope {
    pub(super) env: &'static Environment<'static>,
    pub globals: Arc<Globals>,
    /// Weakest first.
    pub layers: Vec<Arc<Vars>>,
    pub origin: Origin,
}

/// The host and the file that a template is rendered for, which lookups need to know.
#[derive(Clone)]
pub(crate) struct Origin {
    pub replay: Arc<ReplayLog>,
    pub host: Arc<str>,
    /// Where to look for files: the task's roles, the folder of its file, and last the playbook's.
    pub folders: Vec<Arc<Path>>,
    /// Under `no_log`.
    pub secret: bool,
    /// Set once anything from a vault has been read in this scope, or in a copy of it.
    has_read_vault: Arc<AtomicBool>,
}

impl Origin {
    pub fn new(replay: &Arc<ReplayLog>, host: &str, folders: Vec<Arc<Path>>) -> Self {
        let (replay, host) = (replay.clone(), host.into());
        Self { replay, host, folders, secret: false, has_read_vault: Arc::default() }
    }

    pub fn search_path(&self) -> Vec<&Path> {
        self.folders.iter().map(|folder| &**folder).collect()
    }

    pub fn playbook_folder(&self) -> &Path {
        self.folders.last().map_or(Path::new(""), |folder| folder)
    }

    /// Call it with the source of each value or file that is read.
    pub fn note_read(&self, source: &Source) {
        self.has_read_vault.fetch_or(source.is_secret, Relaxed);
    }

    pub fn note_vault(&self) {
        self.has_read_vault.store(true, Relaxed);
    }

    pub fn has_read_vault(&self) -> bool {
        self.has_read_vault.load(Relaxed)
    }

    /// Whether what has been rendered here must stay out of the history.
    pub fn is_confidential(&self) -> bool {
        self.secret || self.has_read_vault()
    }
}

pub(super) fn scope_of(state: &State) -> Result<Arc<Scope>, Error> {
    let scope = state.lookup(SELF).and_then(|scope| scope.downcast_object());
    scope.ok_or_else(|| invalid("variables are not available here"))
}

impl Scope {
    /// Puts the variables of `host`, `written` and `passed` in Ansible's order of precedence.
    pub(super) fn layered(
        env: &'static Environment<'static>,
        globals: Arc<Globals>,
        host: &str,
        written: Vec<Arc<Vars>>,
        passed: Vec<Arc<Vars>>,
        origin: Origin,
    ) -> Self {
        let own = globals.hosts.get(host).map(|own| (**own).clone()).unwrap_or_default();
        let mut layers = vec![own.inventory, own.facts];
        layers.extend(written);
        layers.extend([own.included, own.set]);
        layers.extend(passed);
        layers.extend([globals.extra.clone(), globals.magic.clone(), own.magic]);
        Self { env, globals, layers, origin }
    }

    pub(super) fn native(self: &Arc<Self>, text: &str) -> Result<Value, Error> {
        native(self.env, text, Value::from_dyn_object(self.clone()))
    }

    /// This scope with `vars` above everything else.
    pub fn with(&self, vars: Arc<Vars>) -> Self {
        let mut scope = self.clone();
        scope.layers.push(vars);
        scope
    }

    pub fn has(&self, name: &str) -> bool {
        self.layers.iter().any(|layer| layer.contains_key(name))
    }

    /// The variable as the operator wrote it, if that is where it comes from.
    pub fn written(&self, name: &str) -> Option<&Node> {
        match self.layers.iter().rev().find_map(|layer| layer.get(name))? {
            Var::Written(node) => Some(node),
            Var::Final(_) | Var::Secret(_) => None,
        }
    }

    pub(super) fn names(&self) -> BTreeSet<&str> {
        self.layers.iter().flat_map(|layer| layer.keys()).map(String::as_str).collect()
    }

    /// A written value, whose templates are rendered only when they are reached.
    fn lazily(self: &Arc<Self>, node: &Node) -> Value {
        self.origin.note_read(&node.at.source);
        match &node.kind {
            Kind::Fixed(value) => value.clone(),
            Kind::Text { text, .. } => {
                let scope = Value::from_dyn_object(self.clone());
                variable(self.env, text, &node.at, scope).unwrap_or_else(Value::from)
            }
            _ => Value::from_object(Lazy { node: node.clone(), scope: self.clone() }),
        }
    }
}

impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("variables")
    }
}

impl Object for Scope {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let name = key.as_str()?;
        match self.layers.iter().rev().find_map(|layer| layer.get(name)) {
            Some(Var::Final(value)) => Some(value.clone()),
            Some(Var::Secret(value)) => {
                self.origin.has_read_vault.store(true, Relaxed);
                Some(value.clone())
            }
            Some(Var::Written(node)) => Some(self.lazily(node)),
            None => match name {
                "hostvars" => Some(Value::from_object(AllHosts(self.clone()))),
                "omit" => Some(Value::from_object(Omit)),
                "vars" | SELF => Some(Value::from_dyn_object(self.clone())),
                _ => None,
            },
        }
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.names().into_iter().map(Value::from).collect())
    }
}

#[derive(Debug)]
struct AllHosts(Arc<Scope>);

impl Object for AllHosts {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let Scope { env, globals, origin, .. } = &*self.0;
        let host = key.as_str().filter(|host| globals.hosts.contains_key(*host))?;
        let scope = Scope::layered(env, globals.clone(), host, vec![], vec![], origin.clone());
        Some(Value::from_object(scope))
    }

    /// The inventory's hosts, in its order. The implicit localhost is there only when asked for.
    fn enumerate(self: &Arc<Self>) -> Enumerator {
        let all = self.0.get_value(&"groups".into()).and_then(|groups| groups.get_attr("all").ok());
        Enumerator::Values(all.and_then(|all| super::value::items(&all).ok()).unwrap_or_default())
    }
}

#[derive(Debug)]
struct Lazy {
    node: Node,
    scope: Arc<Scope>,
}

impl Object for Lazy {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        if matches!(self.node.kind, Kind::Map(_)) { ObjectRepr::Map } else { ObjectRepr::Seq }
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let node = match &self.node.kind {
            Kind::Map(entries) => &entries.iter().find(|(name, _)| name.literal() == *key)?.1,
            _ => self.node.one_or_many().get(key.as_usize()?)?,
        };
        Some(self.scope.lazily(node))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        let Kind::Map(entries) = &self.node.kind else {
            return Enumerator::Seq(self.node.one_or_many().len());
        };
        Enumerator::Values(entries.iter().map(|(key, _)| key.literal()).collect())
    }
}
