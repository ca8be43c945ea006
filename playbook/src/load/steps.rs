//! Reads lists of tasks, with their blocks, imports and includes.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::keywords::{self, ON_BLOCKS};
use super::lint::Edge;
use super::{Loader, canonical, task};
use crate::action::Action;
use crate::model::{Block, Keywords, Step, Steps, Task};
use crate::node::Node;
use crate::{Mistake, source, words};

impl Loader {
    /// Reads a file for `include_tasks`. The flag says whether its steps may be cached.
    pub fn included_file(mut self, path: &Path) -> Result<(Steps, bool), Vec<Mistake>> {
        let steps = self.task_file(path).map(|steps| (steps, self.templated_imports == 0));
        self.finish(steps)
    }

    /// Records the mistake of a faulty entry and goes on, so that one pass finds them all.
    pub(super) fn steps(&mut self, list: Option<&Node>, what: &str) -> Result<Steps, Mistake> {
        let mut steps = Vec::new();
        for node in
            list.map_or(Ok(&[][..]), |list| list.list(what))?.iter().filter(|n| !n.is_null())
        {
            match self.step(node) {
                Ok(step) => steps.push(step),
                Err(mistake) => self.add_mistake(mistake),
            }
        }
        Ok(steps.into())
    }

    fn step(&mut self, node: &Node) -> Result<Step, Mistake> {
        if ["block", "rescue", "always"].iter().any(|key| node.get(key).is_some()) {
            return self.block(node).map(Step::Block);
        }
        if let Some(hosts) = node.get("hosts").filter(|_| node.get("tasks").is_some()) {
            let mistake = hosts.at.mistake("this is a play, where a task is expected");
            return Err(mistake.fix("bring in a playbook with `import_playbook`"));
        }
        let task = task::read(node, &self.replay.inputs)?;
        if let Some(topic) = node.get("listen").filter(|_| !self.in_handlers) {
            return Err(topic
                .at
                .mistake("only a handler can `listen`")
                .fix("move this task under `handlers`"));
        }
        self.within(task.keywords.clone(), |loader| match task.call.action {
            Action::ImportTasks => loader.import(&task).map(Step::Block),
            _ => {
                loader.check_files(&task)?;
                loader.tasks.push(Arc::new(task));
                Ok(Step::Task(loader.tasks[loader.tasks.len() - 1].clone()))
            }
        })
    }

    pub(super) fn within<T>(
        &mut self,
        keywords: Arc<Keywords>,
        read: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let was_conditional = self.conditional;
        self.conditional |= !keywords.when.is_empty();
        self.topics
            .extend(keywords.settings.get("notify").iter().flat_map(|n| n.one_or_many()).cloned());
        self.levels.push(keywords);
        let result = read(self);
        self.levels.pop();
        self.conditional = was_conditional;
        result
    }

    fn block(&mut self, node: &Node) -> Result<Block, Mistake> {
        let own = ["block", "rescue", "always", "name", "when"];
        let keywords = keywords::read(node, "a block", ON_BLOCKS, &own, &self.replay.inputs)?;
        if node.get("block").is_none() {
            let mistake = node.at.mistake("`rescue` and `always` need a `block`");
            return Err(mistake.fix("remove the `- `, and line this up with `block`"));
        }
        if self.levels.len() > super::DEEPEST {
            return Err(node
                .at
                .mistake("blocks and imports are nested too deeply")
                .fix("flatten them"));
        }
        self.within(keywords.clone(), |loader| {
            let body = loader.steps(node.get("block"), "`block`")?;
            let always = loader.steps(node.get("always"), "`always`")?;
            loader.conditional = true;
            let rescue = loader.steps(node.get("rescue"), "`rescue`")?;
            Ok(Block { keywords, body, rescue, always })
        })
    }

    fn import(&mut self, task: &Task) -> Result<Block, Mistake> {
        let name =
            task.call.args.get("file").ok_or_else(|| task.at.mistake("name the file to import"))?;
        let path = self.find_now(name, "tasks")?;
        self.link(name, &path);
        self.templated_imports += usize::from(name.is_templated());
        let body = self.task_file(&path).map_err(|mistake| mistake.at(&name.at))?;
        Ok(Block {
            keywords: task.keywords.clone(),
            body,
            rescue: Steps::default(),
            always: Steps::default(),
        })
    }

    fn task_file(&mut self, path: &Path) -> Result<Steps, Mistake> {
        if let Some(steps) = self.task_files.get(&canonical(path)) {
            return Ok(steps.clone());
        }
        let before = self.templated_imports;
        let steps = self.open(path, |loader, root| loader.steps(Some(root), "a file of tasks"))?;
        if self.templated_imports == before {
            self.task_files.insert(canonical(path), steps.clone());
        }
        Ok(steps)
    }

    fn link(&mut self, name: &Node, to: &Path) {
        if !self.conditional {
            self.edges.push(Edge {
                from: canonical(&name.at.source.path),
                to: canonical(to),
                at: name.at.clone(),
            });
        }
    }

    /// Checks a file that a task will read when it runs, if its name is known already.
    fn check_files(&mut self, task: &Task) -> Result<(), Mistake> {
        let (argument, subfolder) = match task.call.action {
            Action::IncludeTasks => ("file", "tasks"),
            Action::IncludeVars => ("file", "vars"),
            Action::Script => ("cmd", "files"),
            _ => return Ok(()),
        };
        let Some(node) = task.call.args.get(argument) else { return Ok(()) };
        let name = match subfolder {
            "files" => node.text().and_then(|text| Some(words::first(text.trim()).ok()?.0)),
            _ => node.text().map(str::to_owned),
        };
        let Some(name) = name.filter(|name| !crate::node::has_template(name)) else {
            return Ok(());
        };
        let path: PathBuf = match source::find(&name, subfolder, &[node.at.folder(), &self.folder])
        {
            Ok(path) => path,
            // An earlier task may make it, or this one may never run.
            Err(missing) if self.conditional || name.starts_with('/') => {
                self.replay.inputs.warn(missing.at(&node.at));
                return Ok(());
            }
            Err(missing) => return Err(missing.at(&node.at)),
        };
        if task.call.action == Action::IncludeTasks {
            self.conditional |= task.looping.is_some();
            self.link(node, &path);
            self.included.push((path, node.at.clone()));
        } else if task.call.action == Action::IncludeVars {
            super::variables::from_file(&path, &self.replay.inputs).map_err(|m| m.at(&node.at))?;
        } else {
            self.replay.inputs.bytes(&path).map_err(|mistake| mistake.at(&node.at))?;
        }
        Ok(())
    }

    /// Reads the files that `include_tasks` names, to find their mistakes before anything runs.
    pub(super) fn read_included(&mut self) {
        let mut read = HashSet::new();
        while let Some((path, at)) = self.included.pop() {
            if read.insert(canonical(&path))
                && let Err(mistake) = self.task_file(&path)
            {
                self.add_mistake(mistake.at(&at));
            }
        }
    }
}
