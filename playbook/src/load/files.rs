//! Looks ahead at the files and roles that tasks will read when they run, to find their mistakes early.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use super::{Loader, canonical, variables};
use crate::action::Action;
use crate::model::{Keywords, Task};
use crate::node::{Node, has_template};
use crate::payload::Args;
use crate::role::{role_of, search_path};
use crate::template::check;
use crate::{Mistake, source, words};

/// An `include_tasks` with its file, or an `include_role`.
pub(super) struct Include {
    task: Arc<Task>,
    file: Option<PathBuf>,
    levels: Vec<Arc<Keywords>>,
    conditional: bool,
}

impl Loader {
    /// Checks what a task will read, if its name is known already.
    pub(super) fn look_ahead(&mut self, task: &Arc<Task>) -> Result<(), Mistake> {
        let (action, args) = (&task.call.action, &task.call.args);
        let (argument, subfolder) = match action {
            Action::IncludeTasks if self.in_handlers && role_of(&self.levels).is_some() => {
                ("file", "handlers")
            }
            Action::IncludeTasks => ("file", "tasks"),
            Action::IncludeVars => ("file", "vars"),
            Action::Script => ("cmd", "files"),
            Action::Template => ("src", "templates"),
            Action::IncludeRole
                if task.call.spread.is_empty() && !args.values().any(Node::is_templated) =>
            {
                self.add_include(task, None);
                return Ok(());
            }
            _ => ("", ""),
        };
        let name = args.get(argument).and_then(|node| match action {
            Action::Script => Some(words::first(node.text()?.trim()).ok()?.0),
            _ => node.text().map(str::to_owned),
        });
        let Some(name) = name.filter(|name| !has_template(name)) else {
            self.has_unknown_includes |= action.is_include();
            return Ok(());
        };
        let (at, inputs) = (&args[argument].at, &self.replay.inputs);
        let folders = search_path(&self.levels, at.folder(), &self.folder);
        let folders = Vec::from_iter(folders.iter().map(|folder| &**folder));
        let found = source::find(&name, subfolder, &folders);
        let found = found.or_else(|missing| {
            if action.is_include() { source::find(&name, "tasks", &folders) } else { Err(missing) }
        });
        let read = found.and_then(|path| match action {
            Action::IncludeVars => variables::from_file(&path, inputs).map(|_| None),
            Action::Script => inputs.bytes(&path).map(|_| None),
            // Reading it now puts its digest among the first notes, which costs less than one of its own.
            Action::Template => inputs
                .exact_text(&path)
                .map(|source| check::template_file(&source, inputs))
                .map(|()| None),
            _ => Ok(Some(path)),
        });
        let is_ignored =
            self.levels.iter().any(|level| level.settings.contains_key("ignore_errors"));
        let is_tolerated = is_ignored || self.rescuable || !task.failed_when.is_empty();
        // An earlier task may make it, or this one may never run.
        let may_be_fine =
            self.conditional || name.starts_with('/') || role_of(&self.levels).is_some();
        match read.map_err(|mistake| mistake.at(at)) {
            Ok(None) => {}
            Ok(Some(path)) => {
                self.conditional |= task.looping.is_some();
                self.link(at, &path);
                self.add_include(task, Some(path));
            }
            Err(_) if is_tolerated => {}
            Err(mistake) if may_be_fine || *action == Action::Template => inputs.warn(mistake),
            Err(mistake) => return Err(mistake),
        }
        Ok(())
    }

    fn add_include(&mut self, task: &Arc<Task>, file: Option<PathBuf>) {
        // Ansible looks for a role only when it gets there, and an earlier task may install it.
        let conditional = self.conditional || file.is_none();
        self.included.push(Include {
            task: task.clone(),
            file,
            levels: self.levels.clone(),
            conditional,
        });
    }

    /// Reads what the play includes. A mistake in what may never be included is only a warning.
    pub(super) fn read_included(&mut self) {
        let (mut read, outer) = (HashSet::new(), std::mem::take(&mut self.levels));
        while let Some(Include { task, file, levels, conditional }) = self.included.pop() {
            let args = Args(
                task.call.args.iter().map(|(name, node)| (name.clone(), node.literal())).collect(),
            );
            let role = role_of(&levels).filter(|_| file.is_some()).map(|role| role.name.clone());
            if !read.insert((file.as_deref().map(canonical), role, format!("{:?}", args.0))) {
                continue;
            }
            (self.levels, self.conditional) = (levels, conditional);
            let (mistakes_before, edges_before) = (self.mistakes.len(), self.edges.len());
            let outcome = match &file {
                Some(file) => self.task_file(file).map(drop),
                None => self.called_role(&task, args).map(drop),
            };
            self.has_unknown_includes |= outcome.is_err();
            outcome.unwrap_or_else(|mistake| self.add_mistake(mistake.at(&task.at)));
            if conditional {
                self.edges.truncate(edges_before);
                self.mistakes
                    .split_off(mistakes_before)
                    .into_iter()
                    .for_each(|it| self.replay.inputs.warn(it));
            }
        }
        (self.levels, self.conditional) = (outer, false);
    }
}
