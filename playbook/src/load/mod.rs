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
use crate::tape::Tape;
use crate::template::{Origin, Scope, Vars, World, finals};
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
    /// A file that reaches one of these has other tasks under other variables, and is not reused.
    templated_imports: usize,
    included: Vec<(PathBuf, crate::place::Place)>,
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
            templated_imports: 0,
            included: Vec::new(),
            edges: Vec::new(),
            tasks: Vec::new(),
            topics: Vec::new(),
            mistakes: Vec::new(),
        }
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
        let root = yaml::parse_file(&self.tape.inputs.playbook_text(path)?, &self.tape.inputs)?;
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
}
