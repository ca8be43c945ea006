//! Keeps the variables of a run, and makes scopes from them.

use std::sync::Arc;

use minijinja::Value;

use super::Run;
use super::context::{Batch, StepContext, TaskContext};
use super::outcome::Fields;
use crate::model::Play;
use crate::place::Place;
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

impl Run<'_> {
    fn origin(&self, play: &Play, host: &str, at: &Place) -> Origin {
        Origin::new(&self.playbook.replay, host, vec![at.folder().into(), play.folder.clone()])
    }

    /// For the keywords of a play, which belong to no host.
    pub(super) fn play_scope(&self, play: &Play) -> Scope {
        let written = play.levels.iter().map(|level| &level.vars).chain([&play.known_vars_files]);
        let origin = self.origin(play, "", &play.hosts.at);
        Scope::new(
            self.globals.borrow().clone(),
            "",
            written.cloned().collect(),
            Vec::new(),
            origin,
        )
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
        let play = ctx.batch.play;
        let mut written: Vec<Arc<Vars>> =
            ctx.levels.iter().map(|level| level.vars.clone()).collect();
        if let Some(from_files) = ctx.batch.vars_files.borrow().get(host) {
            written.insert(play.levels.len(), from_files.clone());
        }
        let passed = ctx.passed.iter().filter_map(|passed| passed.get(host).cloned()).collect();
        let origin = self.origin(play, host, at);
        let mut scope = Scope::new(self.globals.borrow().clone(), owner, written, passed, origin);
        // A task sees this default, and `hostvars` does not.
        scope.layers.insert(0, finals([("ansible_host", owner.into())]).into());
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

    pub(super) fn store_facts(&self, host: &str, facts: &Fields) {
        self.change_host(host, |own| {
            let known = Arc::make_mut(&mut own.facts);
            let mut all = match known.get("ansible_facts") {
                Some(Var::Final(all)) => pairs(all).unwrap_or_default(),
                _ => Vec::new(),
            };
            for (name, value) in
                facts.iter().filter(|(name, _)| !NOT_FROM_A_HOST.contains(&name.as_str()))
            {
                let value = from_json(value);
                let short = name.strip_prefix("ansible_").filter(|short| *short != "local");
                all.push((short.unwrap_or(name).into(), value.clone()));
                known.insert(name.clone(), Var::Final(value));
            }
            known.insert("ansible_facts".into(), Var::Final(Value::from_pairs(all)));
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
            self.store_facts(&host, &Fields::new());
        }
        let version =
            [("major", 2), ("minor", 19), ("revision", 0)].map(|(part, n)| (part, Value::from(n)));
        let version =
            version.into_iter().chain(["full", "string"].map(|form| (form, "2.19.0".into())));
        let tags = if options.tags.is_empty() { vec!["all".into()] } else { options.tags.clone() };
        self.set_magic([
            ("groups", inventory.groups()),
            ("ansible_check_mode", false.into()),
            ("ansible_diff_mode", false.into()),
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
