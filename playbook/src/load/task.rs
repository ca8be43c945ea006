//! Reads one task.

use std::collections::BTreeMap;

use super::keywords::{self, IN_LOOP_CONTROL, OF_TASKS, ON_BLOCKS, ON_TASKS, conditions};
use super::{call, variables};
use crate::Mistake;
use crate::action::Action;
use crate::model::{Loop, Task};
use crate::node::{Kind, Node};
use crate::source::Inputs;
use crate::template::check;

pub(super) fn read(node: &Node, inputs: &Inputs) -> Result<Task, Mistake> {
    let (call, action_key) = call::read(node, inputs)?;
    let loops: Vec<&(Node, Node)> = (node.map("a task")?.iter())
        .filter(|(key, _)| key.text().is_some_and(|key| key == "loop" || key.starts_with("with_")))
        .collect();
    let mut own = OF_TASKS.to_vec();
    own.extend(loops.iter().filter_map(|(key, _)| key.text()).chain([action_key.as_str()]));
    let mut task = Task::new(call, node.at.clone());
    task.keywords = keywords::read(node, "a task", ON_TASKS, &own, inputs)?;
    if let Some(keywords) =
        std::sync::Arc::get_mut(&mut task.keywords).filter(|_| action_key == "local_action")
    {
        keywords.settings.insert("delegate_to", Node::new_text("localhost", &node.at));
    }
    task.name = node.get("name").filter(|name| !name.is_null()).cloned();
    task.register = node.get("register").map(variable_name).transpose()?;
    task.until = conditions(node.get("until"), inputs)?;
    task.changed_when = conditions(node.get("changed_when"), inputs)?;
    task.failed_when = conditions(node.get("failed_when"), inputs)?;
    task.listen =
        node.get("listen").iter().flat_map(|topics| topics.one_or_many()).map(Node::name).collect();
    task.looping = match (loops.as_slice(), node.get("loop_control")) {
        ([], None) => None,
        ([], Some(control)) => {
            inputs.warn(
                control.at.mistake("`loop_control` has no effect without a loop").fix("add `loop`"),
            );
            None
        }
        ([(key, items)], control) => Some(read_loop(key, items, control, inputs)?),
        ([_, (second, _), ..], _) => {
            return Err(second
                .at
                .mistake("this task has two loops")
                .fix("join the lists, or use two tasks"));
        }
    };
    if task.call.action.is_include()
        && let Some(apply) = task.call.args.remove("apply")
    {
        task.apply = keywords::read(&apply, "`apply`", ON_BLOCKS, &["when", "name"], inputs)?;
    }
    let ignored = match task.call.action {
        Action::Reboot => &["msg", "connect_timeout"][..],
        Action::WaitForConnection => &["sleep", "connect_timeout"],
        _ => &[],
    };
    for (name, value) in task.call.args.iter().filter(|(name, _)| ignored.contains(&name.as_str()))
    {
        let problem = format!("`{name}` has no effect here: the worker does this task its own way");
        inputs.warn(value.at.mistake(problem).fix("remove it"));
    }
    task.name.iter().try_for_each(|name| check::templates(name, inputs))?;
    check_fit(&task, node, &action_key, inputs)?;
    Ok(task)
}

fn variable_name(node: &Node) -> Result<String, Mistake> {
    variables::check_name(&node.name()).map_err(|mistake| mistake.at(&node.at))?;
    Ok(node.name())
}

fn read_loop(
    key: &Node,
    items: &Node,
    control: Option<&Node>,
    inputs: &Inputs,
) -> Result<Loop, Mistake> {
    let lookup = key.name().strip_prefix("with_").map(str::to_owned);
    match &lookup {
        Some(name) => check::lookup(name, &key.at, inputs)?,
        None => match (&items.kind, items.plain_text()) {
            (_, Some(name)) => {
                return Err(items
                    .expected("`loop`", "a list")
                    .fix(format!("write loop: \"{{{{ {name} }}}}\"")));
            }
            (Kind::List(_) | Kind::Text { .. }, None) => {}
            _ => {
                return Err(items
                    .expected("`loop`", "a list")
                    .fix("list the items; a map needs `| dict2items`"));
            }
        },
    }
    check::templates(items, inputs)?;
    let mut settings = BTreeMap::new();
    for (key, value) in control.map_or(Ok(&[][..]), |control| control.map("`loop_control`"))? {
        let name = key.name();
        let Some((name, shape)) = IN_LOOP_CONTROL.iter().find(|(known, _)| *known == name) else {
            let known: Vec<&str> = IN_LOOP_CONTROL.iter().map(|(name, _)| *name).collect();
            let mistake = key.at.mistake(format!("`loop_control` has no `{name}`"));
            return Err(mistake
                .fix(format!("it takes {}", known.join(", ")))
                .suggest(&name, known));
        };
        keywords::insert(&mut settings, name, *shape, value, inputs)?;
    }
    conditions(settings.get("break_when"), inputs)?;
    let names = ["loop_var", "index_var"].iter().filter_map(|name| settings.get(name));
    names.filter(|name| !name.is_templated()).try_for_each(|name| variable_name(name).map(drop))?;
    Ok(Loop {
        lookup,
        items: items.clone(),
        variable: settings.get("loop_var").map_or("item".into(), Node::name),
        control: settings,
    })
}

/// Refuses the keywords that would do nothing on this action.
fn check_fit(task: &Task, node: &Node, action_key: &str, inputs: &Inputs) -> Result<(), Mistake> {
    let is_loop = |name: &str| name.starts_with("with_") || name.starts_with("loop");
    let about_results =
        ["async", "poll", "until", "retries", "delay", "register", "changed_when", "failed_when"];
    let on_includes = "name args when vars tags no_log run_once listen register ignore_errors collections debugger timeout";
    let fits_include = |name: &str| is_loop(name) || on_includes.split(' ').any(|own| own == name);
    for (key, _) in node.map("a task")? {
        let name = &*key.name();
        let fix = match task.call.action {
            _ if name == action_key => continue,
            Action::ImportTasks if is_loop(name) => "use `include_tasks`",
            Action::ImportRole if is_loop(name) => "use `include_role`",
            Action::ImportTasks | Action::ImportRole | Action::Meta
                if is_loop(name) || about_results.contains(&name) =>
            {
                // Ansible takes these, and does nothing with them.
                inputs.warn(
                    key.at
                        .mistake(format!("`{name}` has no effect on `{}`", task.call.written))
                        .fix("remove it"),
                );
                continue;
            }
            Action::IncludeTasks | Action::IncludeRole if !fits_include(name) => {
                "put it under `apply`, or use an import"
            }
            _ => continue,
        };
        let problem = format!("`{name}` does not work on `{}`", task.call.written);
        return Err(key.at.mistake(problem).fix(fix));
    }
    Ok(())
}
