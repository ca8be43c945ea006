//! Turns files into plays, and finds what is wrong with them before anything runs.

pub(crate) mod call;
mod keywords;
pub(crate) mod lint;
mod steps;
mod task;
#[cfg(test)]
mod tests;
pub(crate) mod variables;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(crate) use self::keywords::is_task_keyword;
use crate::action::{Action, short_name};
use crate::model::{Call, Handler, Keywords, Play, Step, Steps, Task};
use crate::node::{Kind, Node};
use crate::tape::Tape;
use crate::template::{Origin, Scope, Vars, World, check, finals};
use crate::{Mistake, source, yaml};

const DEEPEST: usize = 48;
const MOST_FILES: usize = 5_000;
const MOST_MISTAKES: usize = 20;

pub(crate) type TaskFiles = HashMap<PathBuf, Steps>;

pub(crate) struct Loader<'a> {
    tape: &'a Arc<Tape>,
    extra: Arc<Vars>,
    /// The folder of the playbook that is being read.
    folder: Arc<Path>,
    /// The keywords around what is being read, and the files.
    levels: Vec<Arc<Keywords>>,
    open_files: Vec<PathBuf>,
    files_opened: usize,
    conditional: bool,
    in_handlers: bool,
    task_files: TaskFiles,
    included: Vec<(PathBuf, source::Place)>,
    edges: Vec<lint::Edge>,
    tasks: Vec<Arc<Task>>,
    /// What the current play notifies.
    topics: Vec<Node>,
    mistakes: Vec<Mistake>,
}

pub(crate) struct Loaded {
    pub plays: Vec<Play>,
    /// Whether any task can add hosts or groups.
    pub grows_inventory: bool,
}

fn canonical(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.into())
}

pub(crate) fn folder_of(file: &Path) -> PathBuf {
    let full = std::path::absolute(file).unwrap_or_else(|_| file.into());
    canonical(full.parent().unwrap_or(&full))
}

impl<'a> Loader<'a> {
    pub fn new(
        tape: &'a Arc<Tape>,
        extra: Arc<Vars>,
        folder: Arc<Path>,
        levels: Vec<Arc<Keywords>>,
    ) -> Self {
        Self {
            tape,
            extra,
            folder,
            levels,
            open_files: Vec::new(),
            files_opened: 0,
            conditional: false,
            in_handlers: false,
            task_files: TaskFiles::new(),
            included: Vec::new(),
            edges: Vec::new(),
            tasks: Vec::new(),
            topics: Vec::new(),
            mistakes: Vec::new(),
        }
    }

    pub fn playbook(mut self, path: &Path) -> Result<Loaded, Vec<Mistake>> {
        let plays = self.plays(path);
        let grows =
            |task: &Arc<Task>| matches!(task.call.action, Action::AddHost | Action::GroupBy);
        let grows_inventory = self.tasks.iter().any(grows);
        self.finish(plays).map(|plays| Loaded { plays, grows_inventory })
    }

    /// Reads a file that `include_tasks` has reached.
    pub fn included_file(mut self, path: &Path) -> Result<Steps, Vec<Mistake>> {
        let steps = self.task_file(path);
        self.finish(steps)
    }

    fn finish<T>(mut self, loaded: Result<T, Mistake>) -> Result<T, Vec<Mistake>> {
        let found = lint::names_for_results(&self.tasks).into_iter();
        let endless =
            if self.mistakes.is_empty() { lint::endless_include(&self.edges) } else { None };
        found.chain(endless).for_each(|mistake| self.note(mistake));
        match loaded {
            Ok(loaded) if self.mistakes.is_empty() => return Ok(loaded),
            Ok(_) => {}
            Err(mistake) => self.note(mistake),
        }
        Err(self.mistakes)
    }

    fn note(&mut self, mistake: Mistake) {
        if self.mistakes.len() < MOST_MISTAKES && !self.mistakes.contains(&mistake) {
            self.mistakes.push(mistake);
        }
    }

    fn open<T>(
        &mut self,
        path: &Path,
        read: impl FnOnce(&mut Self, &Node) -> Result<T, Mistake>,
    ) -> Result<T, Mistake> {
        if self.open_files.contains(&canonical(path)) {
            return Err(lint::cycle(path));
        }
        self.files_opened += 1;
        if self.open_files.len() > DEEPEST || self.files_opened > MOST_FILES {
            return Err(Mistake::new("there are too many imports of imports").fix("flatten them"));
        }
        let root = yaml::parse(&self.tape.inputs.text(path)?, &self.tape.inputs)?;
        self.open_files.push(canonical(path));
        let result = read(self, &root);
        self.open_files.pop();
        result
    }

    /// Finds a file whose name must be known before the play runs.
    fn find_now(&self, name: &Node, subfolder: &str) -> Result<PathBuf, Mistake> {
        let magic = finals([("playbook_dir", self.folder.display().to_string().into())]).into();
        let world = World { extra: self.extra.clone(), magic, ..World::default() };
        let folders = [name.at.folder().into(), self.folder.clone()];
        let origin = Origin { tape: self.tape.clone(), host: "".into(), folders, secret: false };
        let written = self.levels.iter().map(|level| level.vars.clone()).collect();
        let scope = Scope::new(world.into(), "", written, Vec::new(), origin);
        let fix =
            "an import's name can use only `vars` and -e; `include_tasks` can use any variable";
        let rendered = scope.render(name).map_err(|unrendered| unrendered.mistake.fix(fix))?;
        source::find(&rendered.to_string(), subfolder, &scope.origin.search_path())
            .map_err(|m| m.at(&name.at))
    }

    fn plays(&mut self, path: &Path) -> Result<Vec<Play>, Mistake> {
        let outer = std::mem::replace(&mut self.folder, folder_of(path).into());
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
                    Err(mistake) => loader.note(mistake),
                }
            }
            Ok(plays)
        });
        self.folder = outer;
        plays
    }

    fn entry(&mut self, node: &Node) -> Result<Vec<Play>, Mistake> {
        let inputs = &self.tape.inputs;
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
        [hosts].into_iter().chain(name).try_for_each(check::templates)?;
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
                    .unwrap_or_else(|mistake| self.note(mistake));
            }
        }
        Ok(Play {
            name: name.cloned(),
            hosts: hosts.clone(),
            folder: self.folder.clone(),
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
            check::templates(name)?;
            match self.find_now(name, "vars") {
                Ok(path) => vars.extend(
                    variables::from_file(&path, &self.tape.inputs).map_err(|m| m.at(&name.at))?,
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
    let call =
        Call { action: Action::Setup, written: "Gathering Facts".into(), spread: Vec::new(), args };
    let keywords = Keywords { tags: vec!["always".into()], ..Keywords::default() };
    Task { keywords: keywords.into(), ..Task::new(call, play.at.clone()) }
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
                handlers.extend(flatten(
                    &block.body,
                    &[levels, std::slice::from_ref(&block.keywords)].concat(),
                )?);
            }
        }
        if let Some(last) = handlers.get(MOST_FILES) {
            return Err(last
                .task
                .at
                .mistake(format!("this play has more than {MOST_FILES} handlers")));
        }
    }
    Ok(handlers)
}
