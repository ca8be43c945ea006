//! The variables that a template can see.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use minijinja::Value;
use minijinja::value::{Enumerator, Object, ObjectRepr};

use super::python::objects::Omit;
use super::value::deferred;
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

/// A later layer's variable replaces an earlier one's.
pub(crate) fn merged<'a>(layers: impl IntoIterator<Item = &'a Vars>) -> Vars {
    layers.into_iter().flatten().map(|(name, var)| (name.clone(), var.clone())).collect()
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
    pub globals: Arc<Globals>,
    /// Weakest first.
    pub layers: Vec<Arc<Vars>>,
    pub origin: Origin,
    /// The action of the task whose `with_NAME` is being evaluated.
    pub(super) action: Option<Arc<str>>,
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

impl Scope {
    /// Puts the variables of `host`, `written` and `passed` in Ansible's order of precedence.
    /// `written` has the variables of the play and its tasks; `passed` has those of its includes.
    pub fn new(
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
        Self { globals, layers, origin, action: None }
    }

    /// This scope for the `with_NAME` of a task. `first_found` picks its subfolder by the action.
    pub fn for_action(&self, action: &str) -> Self {
        Self { action: Some(action.into()), ..self.clone() }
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
    pub(super) fn lazily(self: &Arc<Self>, node: &Node) -> Value {
        self.origin.note_read(&node.at.source);
        match &node.kind {
            Kind::Fixed(value) => value.clone(),
            Kind::Text { text, .. } => deferred(self.variable(text, &node.at)),
            Kind::List(items) => Lazy::value(node, self, items.len()),
            Kind::Map(entries) => Lazy::value(node, self, entries.len()),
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
                "vars" => {
                    let hostvars = Value::from_object(AllHosts(self.clone()));
                    Some(Value::from_object(self.with(finals([("hostvars", hostvars)]).into())))
                }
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
        let Scope { globals, origin, .. } = &*self.0;
        let host = key.as_str().filter(|host| globals.hosts.contains_key(*host))?;
        let scope = Scope::new(globals.clone(), host, vec![], vec![], origin.clone());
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
    /// Each member is rendered at most once.
    members: Vec<OnceLock<Value>>,
}

impl Lazy {
    fn value(node: &Node, scope: &Arc<Scope>, length: usize) -> Value {
        let members = vec![OnceLock::new(); length];
        Value::from_object(Self { node: node.clone(), scope: scope.clone(), members })
    }
}

/// Whether the value is a view of all of a host's variables, or of all hosts.
pub(super) fn is_view(value: &Value) -> bool {
    value.downcast_object_ref::<Scope>().is_some()
        || value.downcast_object_ref::<AllHosts>().is_some()
}

/// Whether reading the value's members may render templates.
pub(super) fn is_lazy(value: &Value) -> bool {
    is_view(value) || value.downcast_object_ref::<Lazy>().is_some()
}

impl Object for Lazy {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        if matches!(self.node.kind, Kind::Map(_)) { ObjectRepr::Map } else { ObjectRepr::Seq }
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let (index, node) = match &self.node.kind {
            Kind::Map(entries) => {
                let index = entries.iter().position(|(name, _)| name.literal() == *key)?;
                (index, &entries[index].1)
            }
            _ => (key.as_usize()?, self.node.one_or_many().get(key.as_usize()?)?),
        };
        Some(self.members[index].get_or_init(|| self.scope.lazily(node)).clone())
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        let Kind::Map(entries) = &self.node.kind else {
            return Enumerator::Seq(self.node.one_or_many().len());
        };
        Enumerator::Values(entries.iter().map(|(key, _)| key.literal()).collect())
    }
}
