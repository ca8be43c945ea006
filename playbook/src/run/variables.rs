//! Keeps the variables of a run, and makes scopes from them.

use std::sync::Arc;

use minijinja::Value;

use super::Run;
use super::context::{Batch, StepContext, TaskContext};
use super::outcome::Fields;
use crate::inventory::is_localhost;
use crate::model::{Keywords, Play};
use crate::node::Node;
use crate::place::Place;
use crate::role::{role_of, search_path};
use crate::template::value::{from_json, pairs};
use crate::template::{HostVars, Origin, Scope, Var, Vars, finals};

/// Facts are a host's own claims, so none may say where or as whom later tasks run.
const NOT_FROM_A_HOST: [&str; 6] = [
    "ansible_connection",
    "ansible_host",
    "ansible_become",
    "ansible_become_user",
    "ansible_python_interpreter",
    "ansible_facts",
];

fn marked(var: Var, is_secret: bool) -> Var {
    match var {
        Var::Final(value) if is_secret => Var::Secret(value),
        other => other,
    }
}

/// Values that were made from a vault's must be kept out of the history as those are.
pub(super) fn secret_if(is_secret: bool, vars: Vars) -> Vars {
    vars.into_iter().map(|(name, var)| (name, marked(var, is_secret))).collect()
}

impl Run<'_> {
    pub(super) fn play_scope(&self, play: &Play, answers: Arc<Vars>) -> Scope {
        play.scope(self.globals.borrow().clone(), &self.playbook.replay, answers)
    }

    pub(super) fn scope(&self, ctx: &StepContext, host: &str, at: &Place) -> Scope {
        self.scope_with_own_variables_of(host, ctx, host, at)
    }

    /// For connection variables: `scope`, which is `host`'s, with the delegate's own variables.
    pub(super) fn delegate_scope(
        &self,
        current: TaskContext,
        host: &str,
        delegate: &str,
        scope: &Scope,
    ) -> Scope {
        let own = self.scope_with_own_variables_of(delegate, current.ctx, host, &current.task.at);
        // Any further layers of `scope` hold a loop's variables, which the delegate sees too.
        scope.layers.iter().skip(own.layers.len()).cloned().fold(own, |own, vars| own.with(vars))
    }

    fn scope_with_own_variables_of(
        &self,
        owner: &str,
        ctx: &StepContext,
        host: &str,
        at: &Place,
    ) -> Scope {
        let (batch, role) = (ctx.batch, role_of(&ctx.levels));
        let (of_play, inner) = ctx.levels.split_at(batch.play.levels.len());
        let (exports, role_names) = &*batch.exports.borrow();
        let vars = |level: &Arc<Keywords>| level.vars.clone();
        let written = (of_play.iter().map(vars))
            .chain([batch.answers.clone()])
            .chain(batch.vars_files.borrow().get(host).cloned())
            .chain([exports.vars.clone(), role_names.clone()])
            .chain(role.map(|role| role.vars.clone()))
            .chain(inner.iter().map(vars));
        let passed = ctx.passed.iter().filter_map(|passed| passed.get(host).cloned());
        let passed = role.map(|role| role.params.clone()).into_iter().chain(passed).collect();
        let folders = search_path(&ctx.levels, at.folder(), &batch.play.folder);
        let as_text = Value::from_iter(folders.iter().map(|folder| folder.display().to_string()));
        let origin = Origin::new(&self.playbook.replay, host, folders);
        let mut scope =
            Scope::new(self.globals.borrow().clone(), owner, written.collect(), passed, origin);
        if !scope.has("inventory_hostname") {
            // As in Ansible, a delegate that is not in the inventory has the variables of `all`.
            let mut vars = self.inventory.borrow().variables_of_all();
            vars.extend(finals([("inventory_hostname", host.into())]));
            scope.layers[0] = vars.into();
        }
        // A task sees these defaults, and `hostvars` does not.
        let connection =
            ctx.all("connection").next_back().and_then(Node::plain_text).unwrap_or("ssh");
        let implicit = finals([
            ("ansible_host", owner.into()),
            ("ansible_connection", if is_localhost(owner) { "local" } else { connection }.into()),
            ("ansible_search_path", as_text),
        ]);
        let defaults = [implicit.into(), exports.defaults.clone()].into_iter();
        scope.layers.splice(0..0, defaults.chain(role.map(|role| role.defaults.clone())));
        // If `no_log` cannot be rendered, take it as true, so that no secret is shown.
        scope.origin.secret = ctx.flag("no_log", &scope).unwrap_or(true);
        scope
    }

    pub(super) fn change_host(&self, host: &str, change: impl FnOnce(&mut HostVars)) {
        let mut globals = self.globals.borrow_mut();
        change(Arc::make_mut(Arc::make_mut(&mut globals).hosts.entry(host.into()).or_default()));
    }

    pub(super) fn set_variables(&self, host: &str, vars: Vars) {
        self.change_host(host, |own| Arc::make_mut(&mut own.set).extend(vars));
    }

    /// With `is_secret`, they were made from a vault's values.
    pub(super) fn store_facts(&self, host: &str, facts: &Fields, is_secret: bool) {
        self.change_host(host, |own| {
            let known = Arc::make_mut(&mut own.facts);
            let (mut all, were_secret) = match known.get("ansible_facts") {
                Some(Var::Final(all)) => (pairs(all).unwrap_or_default(), false),
                Some(Var::Secret(all)) => (pairs(all).unwrap_or_default(), true),
                _ => (Vec::new(), false),
            };
            for (name, value) in
                facts.iter().filter(|(name, _)| !NOT_FROM_A_HOST.contains(&name.as_str()))
            {
                let value = from_json(value);
                let short = name.strip_prefix("ansible_").filter(|short| *short != "local");
                all.push((short.unwrap_or(name).into(), value.clone()));
                known.insert(name.clone(), marked(Var::Final(value), is_secret));
            }
            known.insert(
                "ansible_facts".into(),
                marked(Var::Final(Value::from_pairs(all)), is_secret || were_secret),
            );
        });
    }

    fn set_magic<'a>(&self, values: impl IntoIterator<Item = (&'a str, Value)>) {
        Arc::make_mut(&mut Arc::make_mut(&mut self.globals.borrow_mut()).magic)
            .extend(finals(values));
    }

    /// Copies the inventory's variables, at the start and whenever a task has added to it.
    pub(super) fn read_inventory(&self) {
        let (inventory, options) = (self.inventory.borrow(), &self.playbook.options);
        for (host, (vars, magic)) in inventory.variables() {
            self.change_host(&host, |own| (own.inventory, own.magic) = (vars.into(), magic.into()));
            self.store_facts(&host, &Fields::new(), false);
        }
        let version =
            [("major", 2), ("minor", 19), ("revision", 0)].map(|(part, n)| (part, Value::from(n)));
        let version =
            version.into_iter().chain(["full", "string"].map(|form| (form, "2.19.0".into())));
        let tags = if options.tags.is_empty() { vec!["all".into()] } else { options.tags.clone() };
        self.set_magic([
            ("groups", inventory.groups()),
            ("ansible_check_mode", options.check.into()),
            ("ansible_diff_mode", options.diff.into()),
            (
                "ansible_config_file",
                self.playbook.config_file.as_ref().map(|file| file.display().to_string()).into(),
            ),
            ("ansible_inventory_sources", options.inventories.clone().into()),
            ("ansible_playbook_python", crate::installed::python().into()),
            ("ansible_verbosity", options.verbosity.into()),
            ("ansible_version", Value::from_pairs(version)),
            ("ansible_run_tags", tags.into()),
            ("ansible_skip_tags", options.skip_tags.clone().into()),
            ("hostq_play", self.id.to_string().into()),
        ]);
        self.set_magic(options.limit.iter().map(|limit| ("ansible_limit", limit.into())));
        if let Some(file) =
            options.inventories.first().and_then(|name| std::fs::canonicalize(name).ok())
        {
            let folder = if file.is_dir() { &file } else { file.parent().unwrap_or(&file) };
            let paths = [("inventory_file", file.as_path()), ("inventory_dir", folder)];
            self.set_magic(paths.map(|(name, path)| (name, path.display().to_string().into())));
        }
    }

    pub(super) fn enter_play(&self, play: &Play) {
        self.set_magic([("playbook_dir", play.folder.display().to_string().into())]);
    }

    /// Updates the lists of hosts, at the start of a batch and whenever one has dropped out.
    pub(super) fn update_host_lists(&self, batch: &Batch) {
        let remains = |host: &&String| !self.is_out(host) && !batch.ended.borrow().contains(*host);
        let remaining = |hosts: &[String]| Value::from_iter(hosts.iter().filter(remains));
        self.set_magic([
            ("ansible_play_name", batch.name.as_str().into()),
            ("ansible_play_hosts_all", batch.play_hosts.iter().collect()),
            ("ansible_play_hosts", remaining(batch.play_hosts)),
            ("ansible_play_batch", remaining(batch.hosts)),
            ("play_hosts", remaining(batch.hosts)),
        ]);
    }

    pub(super) fn is_out(&self, host: &str) -> bool {
        self.failed.borrow().contains(host) || self.unreachable.borrow().contains(host)
    }
}
