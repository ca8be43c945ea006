//! `include_vars`.

use std::path::{Path, PathBuf};

use minijinja::Value;
use serde_json::json;

use super::outcome::{Effect, Fields, Outcome};
use crate::load::variables;
use crate::model::Task;
use crate::payload::Args;
use crate::template::value::{number, one_or_many, to_json};
use crate::template::{Scope, Var, Vars, compile_regex};
use crate::{Mistake, source};

/// A file that cannot be read is the action's own failure, which `failed_when` may pardon.
pub(super) fn run(task: &Task, args: &Args, scope: &Scope) -> Outcome {
    let (vars, files) = match read(task, args, scope) {
        Ok(read) => read,
        Err(mistake) => {
            let why = mistake.brief();
            return Outcome::of(
                json!({"failed": true, "msg": why, "message": why, "ansible_facts": {}, "ansible_included_var_files": []}),
            );
        }
    };
    // Rendering can run lookups, so it is done only for a result that is kept.
    let after = task.register.as_ref().map(|_| scope.with(vars.clone().into()));
    let shown = |(name, var): (&String, &Var)| {
        let Var::Written(node) = var else { return None };
        scope.origin.note_read(&node.at.source);
        let rendered = after.as_ref().and_then(|after| after.render(node).ok());
        Some((name.clone(), to_json(&rendered.unwrap_or_else(|| node.literal()))))
    };
    let fields = json!({"ansible_facts": vars.iter().filter_map(shown).collect::<Fields>(), "ansible_included_var_files": files});
    Outcome { effects: vec![Effect::IncludeVars(vars)], ..Outcome::of(fields) }
}

fn read(task: &Task, args: &Args, scope: &Scope) -> Result<(Vars, Vec<PathBuf>), Mistake> {
    let find = |name: &str| source::find(name, "vars", &scope.origin.search_path());
    let mut files = Vec::new();
    match args.text("dir") {
        Some(folder) => vars_files_in(&find(&folder)?, args, 1, &mut files)?,
        None => files.push(find(&args.text("file").unwrap_or_default())?),
    }
    let mut vars = Vars::new();
    for file in &files {
        vars.extend(variables::from_lenient_file(file, &scope.origin.replay.inputs)?);
    }
    if let Some(name) = args.text("name") {
        vars = [(name, Var::Written(variables::as_map(vars, &task.at)))].into();
    }
    Ok((vars, files))
}

fn vars_files_in(
    folder: &Path,
    args: &Args,
    depth: usize,
    files: &mut Vec<PathBuf>,
) -> Result<(), Mistake> {
    let listed = |name| {
        args.get(name)
            .map(|list| one_or_many(list).iter().map(Value::to_string).collect::<Vec<_>>())
    };
    let extensions =
        listed("extensions").unwrap_or_else(|| ["yaml", "yml", "json"].map(Into::into).into());
    let wanted = compile_regex(&args.text("files_matching").unwrap_or_default())?;
    let ignored = listed("ignore_files").unwrap_or_default();
    let ignored = ignored.iter().map(|end| compile_regex(&format!("{end}$")));
    let ignored = ignored.collect::<Result<Vec<_>, _>>()?;
    let (folders, entries): (Vec<_>, Vec<_>) =
        source::entries(folder).into_iter().partition(|path| path.is_dir());
    for path in entries {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let matches = |regex: &fancy_regex::Regex| regex.is_match(name.as_str()).unwrap_or(false);
        if !matches(&wanted) || ignored.iter().any(matches) {
            continue;
        } else if extensions.iter().any(|extension| name.ends_with(&format!(".{extension}"))) {
            files.push(path);
        } else if !args.flag("ignore_unknown_extensions", false) {
            let problem =
                format!("{} does not end in .{}", path.display(), extensions.join(" or ."));
            return Err(Mistake::new(problem).fix("set `ignore_unknown_extensions`"));
        }
    }
    let deepest = args.get("depth").and_then(number).filter(|depth| *depth > 0.0);
    let deepest = deepest.map_or(32, |depth| depth as usize);
    folders
        .iter()
        .filter(|_| depth < deepest)
        .try_for_each(|folder| vars_files_in(folder, args, depth + 1, files))
}
