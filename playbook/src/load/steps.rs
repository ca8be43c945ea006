//! Reads lists of tasks, with their blocks, imports and includes.

use std::path::Path;
use std::sync::Arc;

use super::keywords::{self, ON_BLOCKS};
use super::lint::Edge;
use super::{Included, Loader, canonical, task};
use crate::Mistake;
use crate::action::Action;
use crate::installed::FoundModule;
use crate::model::{Block, Keywords, Step, Steps, Task};
use crate::node::Node;
use crate::payload::Args;
use crate::place::Place;
use crate::role::role_of;

impl Loader {
    /// Reads a file for `include_tasks`.
    pub fn included_file(mut self, path: &Path) -> Result<Included, Vec<Mistake>> {
        let steps = self.task_file(path);
        self.finish_include(steps)
    }

    /// Reads a role for `include_role`.
    pub fn included_role(mut self, task: &Task, args: Args) -> Result<Included, Vec<Mistake>> {
        let steps = self.called_role(task, args).map(|step| [step].into());
        self.finish_include(steps)
    }

    fn finish_include(mut self, steps: Result<Steps, Mistake>) -> Result<Included, Vec<Mistake>> {
        let (handlers, exports) =
            (std::mem::take(&mut self.handlers), std::mem::take(&mut self.exports));
        let is_reusable = self.uncacheable == 0;
        self.finish(steps).map(|steps| Included { steps, handlers, exports, is_reusable })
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
        let mut task = task::read(node, &self.replay.inputs)?;
        if let Some(topic) = node.get("listen").filter(|_| !self.in_handlers) {
            return Err(topic
                .at
                .mistake("only a handler can `listen`")
                .fix("move this task under `handlers`"));
        }
        self.within(task.keywords.clone(), |loader| {
            let body = match &task.call.action {
                Action::ImportTasks => loader.import(&task)?,
                Action::ImportRole => {
                    let render =
                        |(name, node): (&String, _)| Ok((name.clone(), loader.render_now(node)?));
                    let args =
                        Args(task.call.args.iter().map(render).collect::<Result<_, Mistake>>()?);
                    [loader.called_role(&task, args)?].into()
                }
                action => {
                    if let Action::Module(name) = action {
                        task.call.action = loader.module(name, &task);
                    }
                    let task = Arc::new(task);
                    loader.look_ahead(&task)?;
                    loader.tasks.push(task.clone());
                    return Ok(Step::Task(task));
                }
            };
            Ok(Step::Block(Block::of(task.keywords.clone(), body)))
        })
    }

    /// What a module's name means here.
    fn module(&mut self, name: &str, task: &Task) -> Action {
        let (inputs, written) = (&self.replay.inputs, &task.call.written);
        let (listed, folders) = (self.collections(), inputs.plugin_folders());
        let key = (written.clone(), listed.clone(), folders.len());
        let find = || match inputs.installed.module(written, &listed, &folders) {
            FoundModule::Library(file) => Action::Library(file),
            FoundModule::Listed(full_name) => Action::Module(full_name),
            FoundModule::Plausible => Action::Module(name.into()),
            FoundModule::Doubtful(doubt) => {
                inputs.warn(doubt.at(&task.at));
                Action::Module(name.into())
            }
        };
        self.modules.entry(key).or_insert_with(find).clone()
    }

    pub(super) fn within<T>(
        &mut self,
        keywords: Arc<Keywords>,
        read: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let was_conditional = self.conditional;
        self.conditional |= !keywords.when.is_empty();
        let is_from_role = role_of(&self.levels).is_some();
        let topics = keywords.settings.get("notify").into_iter().flat_map(Node::one_or_many);
        self.topics.extend(topics.map(|topic| (topic.clone(), is_from_role)));
        self.tags.extend(keywords.tags.iter().map(Node::name));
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
            let was_rescuable = loader.rescuable;
            loader.rescuable |= node.get("rescue").is_some();
            let body = loader.steps(node.get("block"), "`block`");
            loader.rescuable = was_rescuable;
            let always = loader.steps(node.get("always"), "`always`")?;
            loader.conditional = true;
            let rescue = loader.steps(node.get("rescue"), "`rescue`")?;
            Ok(Block { keywords, body: body?, rescue, always })
        })
    }

    fn import(&mut self, task: &Task) -> Result<Steps, Mistake> {
        let name =
            task.call.args.get("file").ok_or_else(|| task.at.mistake("name the file to import"))?;
        let path = self.find_now(name, "tasks")?;
        self.link(&name.at, &path);
        self.uncacheable += usize::from(name.is_templated());
        self.task_file(&path).map_err(|mistake| mistake.at(&name.at))
    }

    pub(super) fn task_file(&mut self, path: &Path) -> Result<Steps, Mistake> {
        let key = (canonical(path), role_of(&self.levels).map(|role| role.folders[0].clone()));
        if let Some(steps) = self.task_files.get(&key) {
            return Ok(steps.clone());
        }
        let before = self.uncacheable;
        let steps = self.open(path, |loader, root| loader.steps(Some(root), "a file of tasks"))?;
        if self.uncacheable == before {
            self.task_files.insert(key, steps.clone());
        }
        Ok(steps)
    }

    pub(super) fn link(&mut self, at: &Place, to: &Path) {
        if !self.conditional {
            self.edges.push(Edge {
                from: canonical(&at.source.path),
                to: canonical(to),
                at: at.clone(),
            });
        }
    }
}
