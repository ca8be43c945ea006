//! Template files, for the `template` action and the `template` lookup.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use minijinja::{Error, Value};
use nix::unistd::{User, gethostname};

use super::builtin::absolute;
use super::eval::Interpreter;
use super::python::{self, time::DateTime};
use super::syntax::Syntax;
use super::value::{Answer, describe, invalid};
use super::{Scope, Var, Vars, finals};
use crate::Mistake;
use crate::node::Node;
use crate::place::{Place, Source};

const OPTIONS: [&str; 9] = [
    "block_start_string",
    "block_end_string",
    "variable_start_string",
    "variable_end_string",
    "comment_start_string",
    "comment_end_string",
    "trim_blocks",
    "lstrip_blocks",
    "newline_sequence",
];

/// A template file, and how to render it.
pub(super) struct TemplateFile<'a> {
    pub path: &'a Path,
    /// The name as the task wrote it.
    pub name: Value,
    pub destination: Value,
    pub syntax: Syntax,
    /// Where the files that it includes are looked for.
    pub search_path: Vec<PathBuf>,
    /// These outrank all other variables.
    pub variables: Vars,
}

/// Each folder, after its subfolder `templates`.
pub(super) fn with_subfolders<'a>(folders: impl IntoIterator<Item = &'a Path>) -> Vec<PathBuf> {
    folders.into_iter().flat_map(|folder| [folder.join("templates"), folder.into()]).collect()
}

/// The syntax that the arguments of an action or a lookup ask for.
pub(super) fn syntax_from<'a>(
    argument: impl Fn(&str) -> Option<&'a Value>,
) -> Result<Syntax, Error> {
    let mut syntax = Syntax::default();
    for option in OPTIONS {
        if let Some(value) = argument(option).filter(|value| !value.is_none()) {
            syntax.set(option, value)?;
        }
    }
    Ok(syntax)
}

impl Scope {
    /// The text of a template file, as the `template` action renders it. `options` has that action's
    /// arguments, such as `trim_blocks`, `newline_sequence`, `src` and `dest`.
    pub fn render_file(
        &self,
        path: &Path,
        options: &BTreeMap<String, Value>,
    ) -> Result<String, Mistake> {
        let rendered = self.evaluation(|scope| {
            scope.template_file(TemplateFile {
                path,
                name: options
                    .get("src")
                    .cloned()
                    .unwrap_or_else(|| path.display().to_string().into()),
                destination: options.get("dest").cloned().into(),
                syntax: syntax_from(|option| options.get(option))?,
                search_path: with_subfolders(
                    self.origin.search_path().into_iter().chain(path.parent()),
                ),
                variables: Vars::new(),
            })
        });
        let text = rendered.and_then(|value| {
            if value.is_none() { Ok(String::new()) } else { python::text(&value) }
        });
        text.map_err(|error| {
            let (problem, name) = (describe(&error), path.display().to_string());
            Mistake::new(if problem.contains(&name) {
                problem
            } else {
                format!("{name}: {problem}")
            })
        })
    }

    pub(super) fn template_file(&self, file: TemplateFile) -> Answer {
        let source = self.read_exactly(file.path)?;
        if !file.syntax.applies_to(&source.text) {
            return Ok(source.text.as_str().into());
        }
        let mut variables = self.file_variables(&file, &source)?;
        variables.extend(file.variables);
        let scope = Arc::new(self.with(variables.into()));
        Interpreter::new(&scope, file.search_path).render(
            &source.text,
            Some(file.path),
            file.syntax,
        )
    }

    /// Reads a file with its line ends as they are.
    pub(super) fn read_exactly(&self, path: &Path) -> Result<Arc<Source>, Error> {
        let source = self
            .origin
            .replay
            .inputs
            .exact_text(path)
            .map_err(|mistake| invalid(mistake.brief()))?;
        self.origin.note_read(&source);
        Ok(source)
    }

    fn file_variables(&self, file: &TemplateFile, source: &Arc<Source>) -> Result<Vars, Error> {
        let status = file.path.metadata().map_err(invalid)?;
        let modified =
            Timestamp::new(status.mtime(), status.mtime_nsec() as i32).map_err(invalid)?;
        let owner = User::from_uid(status.uid().into()).ok().flatten();
        let mut variables = finals([
            ("template_host", gethostname().unwrap_or_default().display().to_string().into()),
            ("template_path", file.name.clone()),
            ("template_fullpath", absolute(file.path)?.display().to_string().into()),
            ("template_destpath", file.destination.clone()),
            ("template_mtime", Value::from_object(DateTime::at(modified, false))),
            ("template_uid", owner.map_or(status.uid().into(), |owner| owner.name.into())),
        ]);
        // Reading the clock makes a note in the history, so it waits until a template asks.
        let now = Node::new_text("{{ now() }}", &Place::line_of(source, 1));
        variables.insert("template_run_date".into(), Var::Written(now));
        if !self.has("ansible_managed") {
            variables.extend(finals([("ansible_managed", "Ansible managed".into())]));
        }
        Ok(variables)
    }
}
