//! Turns files into plays, and finds what is wrong with them before anything runs.

pub(crate) mod call;
mod keywords;
pub(crate) mod lint;
mod play;
mod steps;
mod task;
#[cfg(test)]
mod tests;
pub(crate) mod variables;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::model::{Keywords, Play, Steps, Task};
use crate::node::Node;
use crate::replay::ReplayLog;
use crate::template::{Globals, Origin, Scope, Vars, finals};
use crate::{Mistake, source, yaml};

const DEEPEST: usize = 48;
const MOST_FILES: usize = 5_000;
const MOST_MISTAKES: usize = 20;

pub(crate) type TaskFiles = HashMap<PathBuf, Steps>;

#[derive(Default)]
pub(crate) struct Loader {
    replay: Arc<ReplayLog>,
    extra: Arc<Vars>,
    /// The folder of the playbook that is being read.
    folder: PathBuf,
    /// The keywords that enclose what is being read, outermost first.
    levels: Vec<Arc<Keywords>>,
    open_files: Vec<PathBuf>,
    files_opened: usize,
    conditional: bool,
    in_handlers: bool,
    task_files: TaskFiles,
    /// Counts imports whose name is a template. A file that leads to one is not cached, because
    /// other variables would give it other tasks.
    templated_imports: usize,
    included: Vec<(PathBuf, crate::place::Place)>,
    edges: Vec<lint::Edge>,
    tasks: Vec<Arc<Task>>,
    /// The handler names that the current play notifies.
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

impl Loader {
    pub fn new(
        replay: &Arc<ReplayLog>,
        extra: Arc<Vars>,
        folder: &Path,
        levels: &[Arc<Keywords>],
    ) -> Self {
        let (replay, folder, levels) = (replay.clone(), folder.into(), levels.into());
        Self { replay, extra, folder, levels, ..Self::default() }
    }

    fn finish<T>(mut self, loaded: Result<T, Mistake>) -> Result<T, Vec<Mistake>> {
        let found = lint::names_for_results(&self.tasks).into_iter();
        let endless =
            if self.mistakes.is_empty() { lint::endless_include(&self.edges) } else { None };
        let unknown = self.replay.inputs.ansible.verify(&self.replay.inputs);
        found.chain(endless).chain(unknown).for_each(|mistake| self.add_mistake(mistake));
        match loaded {
            Ok(loaded) if self.mistakes.is_empty() => return Ok(loaded),
            Ok(_) => {}
            Err(mistake) => self.add_mistake(mistake),
        }
        Err(self.mistakes)
    }

    fn add_mistake(&mut self, mistake: Mistake) {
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
        let root = yaml::parse_file(&self.replay.inputs.playbook_text(path)?, &self.replay.inputs)?;
        self.open_files.push(canonical(path));
        let result = read(self, &root);
        self.open_files.pop();
        result
    }

    /// Finds a file whose name must be known before the play runs.
    fn find_now(&self, name: &Node, subfolder: &str) -> Result<PathBuf, Mistake> {
        let magic = finals([("playbook_dir", self.folder.display().to_string().into())]).into();
        let globals = Globals { extra: self.extra.clone(), magic, ..Globals::default() };
        let folders = vec![name.at.folder().into(), self.folder.as_path().into()];
        let origin = Origin::new(&self.replay, "", folders);
        let written = self.levels.iter().map(|level| level.vars.clone()).collect();
        let scope = Scope::new(globals.into(), "", written, Vec::new(), origin);
        let fix =
            "an import's name can use only `vars` and -e; `include_tasks` can use any variable";
        let rendered = scope.render(name).map_err(|unrendered| unrendered.mistake.fix(fix))?;
        source::find(&rendered.to_string(), subfolder, &scope.origin.search_path())
            .map_err(|m| m.at(&name.at))
    }
}
