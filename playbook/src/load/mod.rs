//! Turns files into plays, and finds what is wrong with them before anything runs.

pub(crate) mod call;
mod files;
mod handlers;
mod keywords;
pub(crate) mod lint;
mod play;
mod role;
mod steps;
mod task;
#[cfg(test)]
mod tests;
pub(crate) mod variables;

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use minijinja::Value;

use crate::model::{Handler, Keywords, Play, Steps, Task};
use crate::node::Node;
use crate::replay::ReplayLog;
use crate::role::{Exports, role_of, search_path};
use crate::template::{Globals, Origin, Scope, Vars, finals};
use crate::{Mistake, source, yaml};

const DEEPEST: usize = 48;
const MOST_FILES: usize = 20_000;
const MOST_MISTAKES: usize = 20;

#[derive(Default)]
pub(crate) struct Loader {
    replay: Arc<ReplayLog>,
    extra: Arc<Vars>,
    /// The folder of the playbook that is being read.
    folder: PathBuf,
    /// The keywords that enclose what is being read, outermost first.
    levels: Vec<Arc<Keywords>>,
    /// How many of those are the play's, which a handler has wherever it is from.
    play_levels: usize,
    open_files: Vec<PathBuf>,
    files_opened: usize,
    conditional: bool,
    /// Whether a `rescue` would catch a failure here.
    rescuable: bool,
    in_handlers: bool,
    /// By file, and by the folder of the role that it was read for.
    task_files: HashMap<(PathBuf, Option<Arc<Path>>), Steps>,
    /// Counts roles, and imports whose name is a template. A file that leads to one is not cached,
    /// because it would have other tasks or variables elsewhere.
    uncacheable: usize,
    included: Vec<files::Include>,
    edges: Vec<lint::Edge>,
    tasks: Vec<Arc<Task>>,
    tags: BTreeSet<String>,
    /// The handler names that the current play notifies, and whether a role does.
    topics: Vec<(Node, bool)>,
    /// Those of the current play so far, and likewise what its roles export.
    handlers: Vec<Handler>,
    exports: Exports,
    /// Whether the play includes something whose name is not known yet, and which may bring handlers.
    has_unknown_includes: bool,
    /// What each module's name has been found to mean, with these collections and this many libraries.
    modules: HashMap<(String, Vec<String>, usize), crate::action::Action>,
    mistakes: Vec<Mistake>,
}

pub(crate) struct Loaded {
    pub plays: Vec<Play>,
    /// Whether any task can add hosts or groups.
    pub grows_inventory: bool,
    pub tags: BTreeSet<String>,
}

/// What an `include_tasks` or `include_role` brings into a play.
pub(crate) struct Included {
    pub steps: Steps,
    pub handlers: Vec<Handler>,
    pub exports: Exports,
    /// Whether it would be the same for any other variables.
    pub is_reusable: bool,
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

    /// For what is included while a play runs.
    pub fn during(self, play: &Play, exports: Exports, passed: Keywords) -> Self {
        let known = Keywords { vars: play.known_vars_files.clone(), ..Keywords::default() };
        let (play_levels, mut levels) = (play.levels.len() + 1, self.levels);
        levels.insert(play.levels.len(), known.into());
        levels.push(passed.into());
        Self { levels, play_levels, exports, conditional: true, ..self }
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
        self.count_file(self.open_files.len())?;
        let root = yaml::parse_file(&self.replay.inputs.playbook_text(path)?, &self.replay.inputs)?;
        self.open_files.push(canonical(path));
        let result = read(self, &root);
        self.open_files.pop();
        result
    }

    fn count_file(&mut self, depth: usize) -> Result<(), Mistake> {
        self.files_opened += 1;
        if depth > DEEPEST || self.files_opened > MOST_FILES {
            return Err(Mistake::new("there are too many imports of imports").fix("flatten them"));
        }
        Ok(())
    }

    /// The collections in which short names are looked for. A role has its own, and none of its play's.
    fn collections(&self) -> Vec<String> {
        let start = self.levels.iter().rposition(|level| level.role.is_some()).unwrap_or(0);
        let listed =
            self.levels[start..].iter().rev().filter_map(|it| it.settings.get("collections"));
        let of_role = role_of(&self.levels).into_iter().flat_map(|role| role.collections.clone());
        listed.flat_map(Node::one_or_many).map(Node::name).chain(of_role).collect()
    }

    /// Renders what must be known before the play runs.
    fn render_now(&self, node: &Node) -> Result<Value, Mistake> {
        if !node.is_templated() {
            return Ok(node.literal());
        }
        let magic = finals([("playbook_dir", self.folder.display().to_string().into())]).into();
        let globals = Globals { extra: self.extra.clone(), magic, ..Globals::default() };
        let folders = search_path(&self.levels, node.at.folder(), &self.folder);
        let (play, inner) = self.levels.split_at(self.play_levels.min(self.levels.len()));
        let (role, vars) = (role_of(inner), |level: &Arc<Keywords>| level.vars.clone());
        let written = [self.exports.defaults.clone()]
            .into_iter()
            .chain(role.map(|role| role.defaults.clone()))
            .chain(play.iter().map(vars))
            .chain([self.exports.vars.clone()])
            .chain(role.map(|role| role.vars.clone()))
            .chain(inner.iter().map(vars));
        let params = Vec::from_iter(role.map(|role| role.params.clone()));
        let origin = Origin::new(&self.replay, "", folders);
        let scope = Scope::new(globals.into(), "", written.collect(), params, origin);
        let fix =
            "an import can use only `vars`, a role's variables and -e; an include can use any";
        scope.render(node).map_err(|unrendered| unrendered.mistake.fix(fix))
    }

    /// Finds a file whose name must be known before the play runs, first beside the one that names it.
    fn find_now(&self, name: &Node, subfolder: &str) -> Result<PathBuf, Mistake> {
        let folders = search_path(&self.levels, name.at.folder(), &self.folder);
        let folders =
            Vec::from_iter([name.at.folder()].into_iter().chain(folders.iter().map(|it| &**it)));
        source::find(&self.render_now(name)?.to_string(), subfolder, &folders)
            .map_err(|m| m.at(&name.at))
    }
}
