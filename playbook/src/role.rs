//! A role as its tasks see it, and what roles give to the rest of a play.

use std::path::Path;
use std::sync::Arc;

use minijinja::Value;

use crate::model::Keywords;
use crate::template::{Vars, finals};

/// One use of a role. Its variables include those of its dependencies, and of the roles that led to it.
#[derive(Default)]
pub(crate) struct Role {
    /// With its collection, if it has one.
    pub name: String,
    pub short_name: String,
    /// Its folder, and then those of the roles that led to it.
    pub folders: Vec<Arc<Path>>,
    /// The names of those other roles.
    pub parents: Vec<String>,
    /// Where the short names of its modules and roles are looked for.
    pub collections: Vec<String>,
    /// Equal for two uses of which a host runs only the first, unless the second `may_repeat`.
    pub identity: String,
    pub may_repeat: bool,
    pub defaults: Arc<Vars>,
    pub vars: Arc<Vars>,
    /// Its parameters, and variables such as `role_path`.
    pub params: Arc<Vars>,
    /// The defaults and variables that the roles which it leads to inherit.
    pub inherited: [Vars; 2],
}

/// The innermost role among `levels`.
pub(crate) fn role_of(levels: &[Arc<Keywords>]) -> Option<&Arc<Role>> {
    levels.iter().rev().find_map(|level| level.role.as_ref())
}

/// Where a task looks for files.
pub(crate) fn search_path(levels: &[Arc<Keywords>], own: &Path, playbook: &Path) -> Vec<Arc<Path>> {
    let roles = role_of(levels).into_iter().flat_map(|role| role.folders.iter().cloned());
    roles.chain([own.into(), playbook.into()]).collect()
}

/// What every task of a play sees of its public roles.
#[derive(Clone, Default)]
pub(crate) struct Exports {
    pub defaults: Arc<Vars>,
    pub vars: Arc<Vars>,
    pub names: Vec<String>,
    pub dependency_names: Vec<String>,
}

impl Exports {
    pub fn extend(&mut self, more: &Self) {
        for (own, more) in [(&mut self.defaults, &more.defaults), (&mut self.vars, &more.vars)] {
            if !more.is_empty() {
                Arc::make_mut(own).extend(Vars::clone(more));
            }
        }
        for (own, more) in
            [(&mut self.names, &more.names), (&mut self.dependency_names, &more.dependency_names)]
        {
            more.iter().for_each(|name| own.extend((!own.contains(name)).then(|| name.clone())));
        }
    }

    pub fn magic(&self) -> Vars {
        let mut all = [&self.names[..], &self.dependency_names].concat();
        all.sort();
        all.dedup();
        let names = Value::from(self.names.clone());
        finals([
            ("role_names", names.clone()),
            ("ansible_play_role_names", names),
            ("ansible_dependent_role_names", self.dependency_names.clone().into()),
            ("ansible_role_names", all.into()),
        ])
    }
}
