//! The actions that need no host.

use serde_json::{Value as Json, json};

use super::Run;
use super::context::TaskContext;
use super::outcome::{Effect, Fields, Included, Outcome};
use crate::action::Action;
use crate::load::variables;
use crate::model::Task;
use crate::node::{Kind, Node};
use crate::payload::Args;
use crate::template::value::{number, one_or_many, to_json};
use crate::template::{Scope, Vars, finals};
use crate::{Mistake, argument_spec, source};

impl Run<'_> {
    pub(super) fn local(
        &self,
        current: TaskContext,
        host: &str,
        args: &Args,
        scope: &Scope,
    ) -> Result<Outcome, Mistake> {
        let (task, verbosity) = (current.task, self.playbook.options.verbosity);
        let words = |names: &[&str]| {
            let listed = names.iter().filter_map(|name| args.get(name)).flat_map(one_or_many);
            let listed = Vec::from_iter(listed.map(|word| word.to_string())).join(",");
            listed
                .split(',')
                .map(str::trim)
                .filter(|word| !word.is_empty())
                .map(String::from)
                .collect()
        };
        let add_host = |name: String, groups: Vec<String>, parents, vars| {
            let changed = !self.inventory.borrow().has_already(&name, &groups, &vars);
            let effects = vec![Effect::AddHost { name, groups, parents, vars }];
            Outcome { effects, ..Outcome::of(json!({"changed": changed})) }
        };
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
                Outcome::of(
                    json!({"skipped": true, "skipped_reason": "Verbosity threshold not met."}),
                )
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
                let facts = Fields::from_iter(
                    vars.keys().map(|name| (name.clone(), to_json(&args.0[name]))),
                );
                let mut outcome = with(json!({"ansible_facts": facts}), Effect::Set(vars));
                outcome
                    .effects
                    .extend(args.flag("cacheable", false).then_some(Effect::Facts(facts)));
                outcome
            }
            Action::SetStats => {
                let Json::Object(data) = message("data", "") else {
                    return Err(Mistake::new("`data` must be a map"));
                };
                data.keys().try_for_each(|name| variables::check_name(name))?;
                let (per_host, aggregate) =
                    (args.flag("per_host", false), args.flag("aggregate", true));
                let fields = json!({"ansible_stats": {"data": data, "per_host": per_host, "aggregate": aggregate}});
                with(fields, Effect::Stats { data, per_host, aggregate })
            }
            Action::ValidateArgumentSpec => validate(task, args, scope)?,
            Action::IncludeVars => super::include_vars::run(task, args, scope),
            Action::AddHost => {
                let (names, groups) =
                    (["name", "hostname", "host"], ["groups", "group", "groupname"]);
                let name = names.iter().find_map(|key| args.text(key)).unwrap_or_default();
                add_host(name, words(&groups), Vec::new(), all_but(&[names, groups].concat()))
            }
            Action::GroupBy => {
                let group = args.text("key").unwrap_or_default().replace(' ', "-");
                let mut outcome =
                    add_host(host.into(), vec![group.clone()], words(&["parents"]), Vars::new());
                outcome.set("add_group", group);
                outcome
            }
            _ => {
                let find = |subfolder| {
                    source::find(
                        &args.text("file").unwrap_or_default(),
                        subfolder,
                        &scope.origin.search_path(),
                    )
                };
                let what = match task.call.action {
                    Action::IncludeRole => Included::Role(args.0.clone()),
                    _ if current.ctx.in_handler() => {
                        Included::File(find("handlers").or_else(|_| find("tasks"))?)
                    }
                    _ => Included::File(find("tasks")?),
                };
                with(
                    json!({}),
                    Effect::Include { what, index: 0, item: <_>::default(), label: None },
                )
            }
        })
    }
}

/// Each option takes its value from `provided_arguments`, or else from the variable of its name.
fn validate(task: &Task, args: &Args, scope: &Scope) -> Result<Outcome, Mistake> {
    let map = |name| match args.get(name).map_or(json!({}), to_json) {
        Json::Object(fields) => Ok(fields),
        _ => Err(Mistake::new(format!("`{name}` must be a map"))),
    };
    let (options, mut given) = (map("argument_spec")?, Fields::new());
    for name in options.keys().filter(|name| scope.has(name)) {
        given.insert(
            name.clone(),
            to_json(&scope.evaluate(&format!("vars[{}]", json!(name)), &task.at)?),
        );
    }
    given.extend(map("provided_arguments")?);
    let errors = argument_spec::errors(&options, &given, &[]);
    let mut outcome = Outcome::of(match errors.join("\n") {
        all if all.is_empty() => json!({"msg": "The arg spec validation passed"}),
        all => {
            json!({"failed": true, "msg": format!("Validation of arguments failed:\n{all}"), "argument_errors": errors, "argument_spec_data": options})
        }
    });
    outcome.set("validate_args_context", map("validate_args_context")?);
    Ok(outcome)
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
