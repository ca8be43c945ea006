//! Reads a playbook's plays, with their handlers and their gathering of facts.

use std::path::Path;
use std::sync::Arc;

use super::{Loaded, Loader, MOST_FILES, folder_of, keywords, lint, variables};
use crate::Mistake;
use crate::action::{Action, short_name};
use crate::model::{Call, Handler, Keywords, Play, Step, Task};
use crate::node::{Kind, Node};
use crate::template::{Vars, check};

impl Loader {
    pub fn playbook(mut self, path: &Path) -> Result<Loaded, Vec<Mistake>> {
        let plays = self.plays(path);
        let grows =
            |task: &Arc<Task>| matches!(task.call.action, Action::AddHost | Action::GroupBy);
        let grows_inventory = self.tasks.iter().any(grows);
        self.finish(plays).map(|plays| Loaded { plays, grows_inventory })
    }

    fn plays(&mut self, path: &Path) -> Result<Vec<Play>, Mistake> {
        let outer = std::mem::replace(&mut self.folder, folder_of(path));
        self.replay.inputs.ansible.add_playbook_folder(&self.folder);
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
                let path = loader.find_now(name, "")?;
                loader.plays(&path).map_err(|mistake| mistake.at(&name.at))
            });
        }
        let own = ["name", "hosts", "vars_files", "pre_tasks", "tasks", "post_tasks", "handlers"];
        let keywords = keywords::read(node, "a play", keywords::ON_PLAYS, &own, inputs).map_err(|mistake| {
            let is_task = own[1..].iter().chain(&["roles"]).all(|key| node.get(key).is_none());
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
        let mistakes_before = self.mistakes.len();
        self.task_files.clear();
        self.topics.clear();
        let (sections, handlers) = self.within(from_files.into(), |loader| {
            let mut section = |key| loader.steps(node.get(key), &format!("`{key}`"));
            let sections = [section("pre_tasks")?, section("tasks")?, section("post_tasks")?];
            loader.in_handlers = true;
            let handlers = loader.steps(node.get("handlers"), "`handlers`");
            loader.in_handlers = false;
            loader.read_included();
            Ok::<_, Mistake>((sections, flatten(&handlers?, &[])?))
        })?;
        // A handler with a mistake of its own is missing from the list.
        if self.mistakes.len() == mistakes_before {
            for topic in std::mem::take(&mut self.topics) {
                lint::notified_handler_exists(&topic, &handlers)
                    .unwrap_or_else(|mistake| self.add_mistake(mistake));
            }
        }
        Ok(Play {
            name: name.cloned(),
            hosts: hosts.clone(),
            folder: self.folder.as_path().into(),
            levels,
            vars_files: vars_files.to_vec(),
            known_vars_files,
            gathering: gathering(node).into(),
            sections,
            handlers,
        })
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
    let call = Call { action: Action::Setup, written: "setup".into(), spread: Vec::new(), args };
    let name = Some(Node::new_text("Gathering Facts", &play.at));
    let keywords = Keywords { tags: vec!["always".into()], ..Keywords::default() };
    Task { name, keywords: keywords.into(), ..Task::new(call, play.at.clone()) }
}

fn flatten(steps: &[Step], levels: &[Arc<Keywords>]) -> Result<Vec<Handler>, Mistake> {
    let mut handlers = Vec::new();
    for step in steps {
        match step {
            Step::Task(task)
                if task.call.args.get("free_form").and_then(Node::text)
                    == Some("flush_handlers") =>
            {
                return Err(task
                    .at
                    .mistake("a handler cannot flush handlers")
                    .fix("notify the other handler"));
            }
            Step::Task(task) => {
                handlers.push(Handler { levels: levels.to_vec(), task: task.clone() })
            }
            Step::Block(block) => {
                if let Some(stray) =
                    flatten(&block.rescue, &[])?.iter().chain(&flatten(&block.always, &[])?).next()
                {
                    let mistake =
                        stray.task.at.mistake("`rescue` and `always` do not work among handlers");
                    return Err(mistake
                        .fix("move the block to a file, and make the handler an `include_tasks`"));
                }
                let levels = [levels, std::slice::from_ref(&block.keywords)].concat();
                handlers.extend(flatten(&block.body, &levels)?);
            }
        }
        if let Some(last) = handlers.get(MOST_FILES) {
            let problem = format!("this play has more than {MOST_FILES} handlers");
            return Err(last.task.at.mistake(problem));
        }
    }
    Ok(handlers)
}
