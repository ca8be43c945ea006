//! The actions that need no host.

use std::path::{Path, PathBuf};
use std::time::Duration;

use minijinja::Value;
use serde_json::json;

use super::Run;
use super::context::StepContext;
use super::outcome::{Effect, Outcome};
use crate::action::Action;
use crate::load::variables;
use crate::model::Task;
use crate::node::{Kind, Node};
use crate::payload::Args;
use crate::template::value::{number, one_or_many, to_json};
use crate::template::{Scope, Var, Vars, compile_regex, finals};
use crate::{Error, Event, Mistake, source};

pub(super) fn execute(
    task: &Task,
    host: &str,
    args: &Args,
    scope: &Scope,
    verbosity: u8,
) -> Result<Outcome, Mistake> {
    let message = |name, default: &str| args.0.get(name).map_or(default.into(), to_json);
    let with = |fields, effect| Outcome { effects: vec![effect], ..Outcome::of(fields) };
    let all_but = |names: &[&str]| {
        let others = args.0.iter().filter(|(name, _)| !names.contains(&name.as_str()));
        finals(others.map(|(name, value)| (name.as_str(), value.clone())))
    };
    Ok(match task.call.action {
        Action::Debug
            if args.get("verbosity").and_then(number).unwrap_or(0.0) > verbosity.into() =>
        {
            Outcome::of(json!({"skipped": true, "skipped_reason": "Verbosity threshold not met."}))
        }
        Action::Debug => {
            let fields = match args.text("var") {
                Some(code) => json!({&code: inspect(&code, task, scope)?}),
                None => json!({"msg": message("msg", "Hello world!")}),
            };
            Outcome { speaks: true, ..Outcome::of(fields) }
        }
        Action::Fail => Outcome::of(
            json!({"failed": true, "msg": message("msg", "Failed as requested from task")}),
        ),
        Action::Assert => match scope.first_false(&assertions(task, scope)?)? {
            None => {
                let fields = json!({"msg": message("success_msg", "All assertions passed")});
                Outcome { speaks: !args.flag("quiet", false), ..Outcome::of(fields) }
            }
            Some(failed) => Outcome::of(json!({
                "failed": true,
                "assertion": to_json(&failed.literal()),
                "evaluated_to": false,
                "msg": message(if args.get("fail_msg").is_some() { "fail_msg" } else { "msg" }, "Assertion failed"),
            })),
        },
        Action::SetFact => {
            let vars = all_but(&["cacheable"]);
            vars.keys().try_for_each(|name| variables::check_name(name))?;
            with(json!({"ansible_facts": shown(&vars)}), Effect::Set(vars))
        }
        Action::IncludeVars => {
            let (vars, files) = include_vars(task, args, scope)?;
            with(
                json!({"ansible_facts": shown(&vars), "ansible_included_var_files": files}),
                Effect::IncludeVars(vars),
            )
        }
        Action::AddHost => {
            let (names, groups) = (["name", "hostname", "host"], ["groups", "group", "groupname"]);
            let name = names.iter().find_map(|key| args.text(key)).unwrap_or_default();
            let listed = groups.iter().filter_map(|key| args.get(key)).flat_map(one_or_many);
            let listed = listed.map(|group| group.to_string()).collect::<Vec<_>>().join(",");
            let vars = all_but(&[names, groups].concat());
            let groups = listed.split(',').map(str::trim).filter(|group| !group.is_empty());
            let groups = groups.map(Into::into).collect();
            with(json!({"changed": true}), Effect::AddHost { name, groups, vars })
        }
        Action::GroupBy => {
            let group = args.text("key").unwrap_or_default().replace(' ', "-");
            let fields = json!({"changed": true, "add_group": group});
            with(
                fields,
                Effect::AddHost { name: host.into(), groups: vec![group], vars: Vars::new() },
            )
        }
        _ => {
            let name = args.text("file").unwrap_or_default();
            let file = source::find(&name, "tasks", &scope.origin.search_path())?;
            with(json!({}), Effect::Include { file, index: 0, item: <_>::default(), label: None })
        }
    })
}

fn shown(vars: &Vars) -> serde_json::Value {
    let value = |var: &Var| match var {
        Var::Written(node) => to_json(&node.literal()),
        Var::Final(value) | Var::Secret(value) => to_json(value),
    };
    vars.iter().map(|(name, var)| (name.clone(), value(var))).collect()
}

/// The value that `debug: var=` names. A name that a template made may be a host's text, so it can
/// only be a path to a variable.
fn inspect(code: &str, task: &Task, scope: &Scope) -> Result<serde_json::Value, Mistake> {
    let is_written = task.call.args.get("var").and_then(Node::plain_text).is_some();
    if !is_written && code.contains(|c: char| !c.is_alphanumeric() && !"_.-[]'\"".contains(c)) {
        return Err(
            Mistake::new("a `var` made by a template must be a variable's name").fix("use `msg`")
        );
    }
    match scope.evaluate(code, &task.at) {
        Ok(value) => Ok(to_json(&value)),
        Err(unrendered) if unrendered.undefined => {
            Ok(format!("VARIABLE IS NOT DEFINED: {}", unrendered.mistake.brief()).into())
        }
        Err(unrendered) => Err(unrendered.mistake),
    }
}

/// `that`, or the list of conditions that it names as `"{{ checks }}"`, if the operator wrote it.
fn assertions(task: &Task, scope: &Scope) -> Result<Vec<Node>, Mistake> {
    let that = task.call.args.get("that");
    let that = that.ok_or_else(|| Mistake::new("write `that` in the task itself"))?;
    let name = that.text().and_then(|text| text.trim().strip_prefix("{{")?.strip_suffix("}}"));
    let named = name
        .and_then(|name| scope.written(name.trim()))
        .filter(|node| matches!(node.kind, Kind::List(_)));
    Ok(named.unwrap_or(that).one_or_many().to_vec())
}

fn include_vars(task: &Task, args: &Args, scope: &Scope) -> Result<(Vars, Vec<PathBuf>), Mistake> {
    let find = |name: &str| source::find(name, "vars", &scope.origin.search_path());
    let mut files = Vec::new();
    match args.text("dir") {
        Some(folder) => vars_files_in(&find(&folder)?, args, 1, &mut files)?,
        None => files.push(find(&args.text("file").unwrap_or_default())?),
    }
    let mut vars = Vars::new();
    for file in &files {
        vars.extend(variables::from_file(file, &scope.origin.replay.inputs)?);
    }
    if let Some(name) = args.text("name") {
        let entries = vars.into_iter().filter_map(|(key, var)| match var {
            Var::Written(node) => Some((Node::new_text(&key, &task.at), node)),
            Var::Final(_) | Var::Secret(_) => None,
        });
        let map = Node { kind: Kind::Map(entries.collect()), at: task.at.clone() };
        vars = [(name, Var::Written(map))].into();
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

impl Run<'_> {
    pub(super) async fn pause(
        &self,
        ctx: &StepContext<'_>,
        args: &Args,
        secret: bool,
    ) -> Result<Outcome, Error> {
        let (replay, echo) = (&self.playbook.replay, args.flag("echo", true));
        let length =
            args.seconds("seconds").or(args.seconds("minutes").map(|minutes| minutes * 60));
        let prompt = args.text("prompt").filter(|_| !secret || length.is_none());
        let mut answer = String::new();
        if let Some(length) = length {
            let wait = async {
                let why = prompt.map(|prompt| format!(": {prompt}")).unwrap_or_default();
                let reason = format!("pausing for {} seconds{why}", length.as_secs_f64());
                self.console.show(&Event::Waiting { hosts: Vec::new(), reason });
                tokio::time::sleep(length).await;
                Ok(())
            };
            self.checkpoint.wait_once(ctx.key("paused"), wait).await?;
        } else if let Some(earlier) = replay.get(&ctx.key("answer")) {
            answer = earlier;
        } else {
            match self.console.ask(prompt.as_deref().unwrap_or("Press Enter to go on"), echo).await
            {
                Some(line) => answer = line,
                None => self
                    .warn("not waiting for an answer to `pause`: standard input is not a terminal"),
            }
            if echo && !secret {
                replay.note(ctx.key("answer"), answer.as_str().into());
            } else {
                let name = "the answer to a hidden prompt";
                replay.compare_secret(ctx.key("hidden answer"), &answer, name);
            }
        }
        let delta = length.unwrap_or(Duration::ZERO).as_secs();
        let stdout = format!("Paused for {delta} seconds");
        Ok(Outcome::of(
            json!({"rc": 0, "stdout": stdout, "stderr": "", "delta": delta, "echo": echo, "user_input": answer}),
        ))
    }
}
