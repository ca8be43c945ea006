//! Reads a playbook's plays, with their handlers and their gathering of facts.

use std::path::Path;
use std::sync::Arc;

use super::{Loaded, Loader, folder_of, keywords, variables};
use crate::Mistake;
use crate::action::{Action, short_name};
use crate::model::{Call, Keywords, Play, Steps, Task};
use crate::node::{Kind, Node};
use crate::source::Inputs;
use crate::template::{Vars, check};

impl Loader {
    pub fn playbook(mut self, path: &Path) -> Result<Loaded, Vec<Mistake>> {
        let plays = self.plays(path);
        let grows =
            |task: &Arc<Task>| matches!(task.call.action, Action::AddHost | Action::GroupBy);
        let grows_inventory = self.tasks.iter().any(grows);
        let tags = std::mem::take(&mut self.tags);
        self.finish(plays).map(|plays| Loaded { plays, grows_inventory, tags })
    }

    fn plays(&mut self, path: &Path) -> Result<Vec<Play>, Mistake> {
        let outer = std::mem::replace(&mut self.folder, folder_of(path));
        self.replay.inputs.add_plugin_folder(&self.folder, true);
        let plays = self.open(path, |loader, root| {
            let entries =
                root.list("a playbook").map_err(|m| m.fix("start each play with `- hosts:`"))?;
            if entries.is_empty() {
                return Err(root
                    .at
                    .mistake("this playbook has no plays")
                    .fix("start one with `- hosts: all`"));
            }
            let mut plays = Vec::new();
            for entry in entries {
                match loader.entry(entry) {
                    Ok(found) => plays.extend(found),
                    Err(mistake) => loader.add_mistake(mistake),
                }
            }
            Ok(plays)
        });
        self.folder = outer;
        plays
    }

    fn entry(&mut self, node: &Node) -> Result<Vec<Play>, Mistake> {
        let inputs = &self.replay.inputs;
        let import = node
            .map("a play")?
            .iter()
            .find(|(key, _)| short_name(&key.name()) == "import_playbook");
        if let Some((key, name)) = import {
            let keywords = keywords::read(
                node,
                "`import_playbook`",
                &[],
                &[&key.name(), "name", "when"],
                inputs,
            )?;
            return self.within(keywords, |loader| {
                let installed =
                    loader.replay.inputs.installed.playbook(&loader.render_now(name)?.to_string());
                let path = installed.map_or_else(|| loader.find_now(name, ""), Ok)?;
                loader.plays(&path).map_err(|mistake| mistake.at(&name.at))
            });
        }
        let own = [
            "name",
            "hosts",
            "vars_files",
            "vars_prompt",
            "roles",
            "pre_tasks",
            "tasks",
            "post_tasks",
            "handlers",
        ];
        let keywords = keywords::read(node, "a play", keywords::ON_PLAYS, &own, inputs).map_err(|mistake| {
            let is_task = own[1..].iter().all(|key| node.get(key).is_none());
            if is_task { mistake.fix("a playbook is a list of plays; put tasks under `- hosts: all` and `tasks:`") } else { mistake }
        })?;
        self.within(keywords, |loader| loader.play(node)).map(|play| vec![play])
    }

    fn play(&mut self, node: &Node) -> Result<Play, Mistake> {
        let hosts = node
            .get("hosts")
            .filter(|hosts| !hosts.one_or_many().is_empty() && hosts.text() != Some(""));
        let hosts = hosts
            .ok_or_else(|| node.at.mistake("this play has no `hosts`").fix("add `hosts: all`"))?;
        let name = node.get("name").filter(|name| !name.is_null());
        [hosts]
            .into_iter()
            .chain(name)
            .try_for_each(|node| check::templates(node, &self.replay.inputs))?;
        let vars_files = node.get("vars_files").map_or(&[][..], Node::one_or_many);
        let levels = self.levels.clone();
        let known_vars_files = Arc::new(self.known_vars_files(vars_files)?);
        let from_files = Keywords { vars: known_vars_files.clone(), ..Keywords::default() };
        let (mistakes_before, first_task) = (self.mistakes.len(), self.tasks.len());
        self.task_files.clear();
        self.topics.clear();
        (self.play_levels, self.has_unknown_includes) = (levels.len() + 1, false);
        let read = self.within(from_files.into(), |loader| {
            let sections = loader.sections(node)?;
            // What is included joins the play only when it runs, so it is kept for the checks alone.
            let (handlers, exports) = (loader.handlers.clone(), loader.exports.clone());
            loader.read_included();
            // A handler with a mistake of its own is missing from the list.
            if loader.mistakes.len() == mistakes_before {
                loader.check_notifications(first_task);
            }
            Ok::<_, Mistake>((sections, handlers, exports))
        });
        (self.handlers, self.exports, self.included) = Default::default();
        let (sections, handlers, exports) = read?;
        let prompts = node.get("vars_prompt").map_or(&[][..], Node::one_or_many);
        prompts.iter().try_for_each(|prompt| check_prompt(prompt, &self.replay.inputs))?;
        Ok(Play {
            name: name.cloned(),
            hosts: hosts.clone(),
            folder: self.folder.as_path().into(),
            levels,
            vars_files: vars_files.to_vec(),
            known_vars_files,
            gathering: gathering(node).into(),
            prompts: prompts.to_vec(),
            exports,
            sections,
            handlers,
        })
    }

    /// Handlers run in the order in which they are read here.
    fn sections(&mut self, play: &Node) -> Result<[Steps; 3], Mistake> {
        let mut roles = Vec::new();
        for entry in play.get("roles").map_or(Ok(&[][..]), |roles| roles.list("`roles`"))? {
            self.listed_role(entry)
                .map_or_else(|mistake| self.add_mistake(mistake), |role| roles.push(role));
        }
        self.add_handlers(|loader| loader.steps(play.get("handlers"), "`handlers`"))?;
        let mut section = |key| self.steps(play.get(key), &format!("`{key}`"));
        Ok([
            section("pre_tasks")?,
            [&roles[..], &section("tasks")?].concat().into(),
            section("post_tasks")?,
        ])
    }

    /// Reads the `vars_files` whose names need no host's variables.
    fn known_vars_files(&self, names: &[Node]) -> Result<Vars, Mistake> {
        let mut vars = Vars::new();
        for name in names {
            check::templates(name, &self.replay.inputs)?;
            match self.find_now(name, "vars") {
                Ok(path) => vars.extend(
                    variables::from_file(&path, &self.replay.inputs).map_err(|m| m.at(&name.at))?,
                ),
                Err(_) if name.is_templated() || matches!(name.kind, Kind::List(_)) => {}
                Err(missing) => return Err(missing),
            }
        }
        Ok(vars)
    }
}

/// The task that `gather_facts` stands for.
fn gathering(play: &Node) -> Task {
    let given = ["gather_subset", "gather_timeout", "fact_path"].into_iter();
    let args = given.filter_map(|name| Some((name.to_owned(), play.get(name)?.clone()))).collect();
    let call = Call { args, ..Call::of(Action::Setup, "setup") };
    let name = Some(Node::new_text("Gathering Facts", &play.at));
    Task { name, keywords: Keywords::always(&play.at).into(), ..Task::new(call, play.at.clone()) }
}

fn check_prompt(prompt: &Node, inputs: &Inputs) -> Result<(), Mistake> {
    let known = [
        "name",
        "prompt",
        "default",
        "private",
        "confirm",
        "encrypt",
        "salt_size",
        "salt",
        "unsafe",
    ];
    if let Some((key, _)) =
        prompt.map("a prompt")?.iter().find(|(key, _)| !known.contains(&&*key.name()))
    {
        let mistake = key.at.mistake(format!("a prompt has no `{}`", key.name()));
        return Err(mistake
            .fix(format!("it takes {}", known.join(", ")))
            .suggest(&key.name(), known));
    }
    prompt.get("name").ok_or_else(|| prompt.at.mistake("this prompt has no `name`"))?;
    check::templates(prompt, inputs)
}
