//! Reads a task's action and its arguments, in each of the forms that Ansible has had.

use super::{keywords, variables};
use crate::action::{Action, Shape};
use crate::model::Call;
use crate::node::{Kind, Node, has_template};
use crate::source::Inputs;
use crate::template::check;
use crate::{Mistake, words};

/// Words like `chdir=/tmp` that are arguments even in the middle of a command.
const AMONG_A_COMMAND: &str =
    "creates removes chdir executable warn stdin stdin_add_newline strip_empty_ends";

/// Returns the call, and the key that names it.
pub(super) fn read(task: &Node, inputs: &Inputs) -> Result<(Call, String), Mistake> {
    let entries = task.map("a task")?;
    let is_action = |key: &Node| {
        matches!(key.text(), Some("action" | "local_action"))
            || !keywords::is_task_keyword(&key.name())
    };
    let candidates: Vec<&(Node, Node)> = entries.iter().filter(|(key, _)| is_action(key)).collect();
    let (key, value) = match candidates.as_slice() {
        [only] => only,
        [] => {
            let mistake = task.at.mistake("this task has no action");
            return Err(
                mistake.fix("add one, such as `command:`, and check for a stray `- ` below")
            );
        }
        several => return Err(too_many(several)),
    };
    let (written, value) = match key.text() {
        Some("action" | "local_action") => unwrap(value)?,
        _ => (key.name(), value.clone()),
    };
    let call = with_arguments(&written, task.get("args"), &value, false, inputs)
        .map_err(|m| m.at(&key.at))?;
    Ok((call, key.name()))
}

fn too_many(candidates: &[&(Node, Node)]) -> Mistake {
    let keys: Vec<&Node> = candidates.iter().map(|(key, _)| key).collect();
    let is_built_in = |key: &Node| Action::built_in(&key.name()).is_some();
    let is_near_keyword =
        |key: &Node| hostq_shared::text::nearest(&key.name(), keywords::task_keywords()).is_some();
    let action = keys.iter().position(|key| is_built_in(key) || key.name().contains('.'));
    let action = action.or_else(|| keys.iter().position(|key| !is_near_keyword(key))).unwrap_or(0);
    let (stray, action) = (keys[usize::from(action == 0)], keys[action].name());
    let name = stray.name();
    if is_built_in(stray) {
        let mistake =
            stray.at.mistake(format!("this task has two actions, `{action}` and `{name}`"));
        return mistake.fix("start a new task with `- `");
    }
    let mistake = stray.at.mistake(format!("`{name}` is not a task keyword"));
    let mistake = mistake
        .fix(format!("if it is an argument of `{action}`, indent it under `{action}` or `args`"));
    let is_argument = Action::built_in(&action)
        .and_then(|a| a.parameters())
        .is_some_and(|p| p.iter().any(|p| p.0 == name));
    if is_argument { mistake } else { mistake.suggest(&name, keywords::task_keywords()) }
}

/// `action: shell ls`, or `action: {module: shell, cmd: ls}`.
fn unwrap(value: &Node) -> Result<(String, Node), Mistake> {
    let line = value.get("module").unwrap_or(value);
    let text = line
        .text()
        .ok_or_else(|| line.expected("`action`", "a module's name and its arguments"))?
        .trim_start();
    let (name, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    let Kind::Map(entries) = &value.kind else {
        return Ok((name.into(), Node::new_text(rest, &line.at)));
    };
    if !rest.trim().is_empty() {
        return Err(line
            .at
            .mistake("`module` takes only a name")
            .fix("give each argument its own line"));
    }
    let others = entries.iter().filter(|(key, _)| key.text() != Some("module")).cloned();
    Ok((name.into(), Node { kind: Kind::Map(others.collect()), at: value.at.clone() }))
}

/// With `literal`, braces in the arguments are text.
pub(crate) fn with_arguments(
    written: &str,
    args: Option<&Node>,
    value: &Node,
    literal: bool,
    inputs: &Inputs,
) -> Result<Call, Mistake> {
    let action = Action::named(written)?;
    let mut call = Call::of(action, written);
    let mut named: Vec<(Node, Node)> = Vec::new();
    match args {
        Some(args) if args.text().is_some_and(has_template) => call.spread.push(args.clone()),
        Some(args) => named.extend_from_slice(args.map("`args`")?),
        None => {}
    }
    let free_form = call.action.free_form();
    match (&value.kind, free_form) {
        (Kind::Text { text, .. }, _) if !literal && words::join_continued(text) != **text => {
            let unjoined = from_words(&mut Call::of(call.action.clone(), written), text, value);
            call.unjoined =
                unjoined.unwrap_or_default().pop().filter(|it| it.0.name() == "cmd").map(|it| it.1);
            named.extend(from_words(&mut call, &words::join_continued(text), value)?);
        }
        (Kind::Text { text, .. }, _) => named.extend(from_words(&mut call, text, value)?),
        (Kind::Fixed(fixed), Some(name)) if !fixed.is_none() => {
            let text = fixed.as_str().map_or_else(|| fixed.to_string().to_lowercase(), Into::into);
            named.push((Node::new_text(name, &value.at), Node::fixed(text, &value.at)));
        }
        _ => named.extend_from_slice(value.map(&format!("the arguments of `{written}`"))?),
    }
    for (key, value) in named {
        let name = free_form
            .filter(|_| key.text() == Some("_raw_params"))
            .map_or_else(|| key.name(), Into::into);
        let value = if literal { Node::fixed(value.literal(), &value.at) } else { value };
        check_argument(&call, &name, &value, inputs).map_err(|mistake| mistake.at(&key.at))?;
        if !value.is_null() || call.action.parameters().is_none() || name == "msg" {
            call.args.insert(name, value);
        }
    }
    call.spread.iter().try_for_each(|node| check::templates(node, inputs))?;
    if call.spread.is_empty() {
        call.action.check_names(written, |name| call.args.contains_key(name))?;
    }
    Ok(call)
}

fn from_words(call: &mut Call, text: &str, node: &Node) -> Result<Vec<(Node, Node)>, Mistake> {
    let free_form = call.action.free_form();
    let is_command = free_form == Some("cmd");
    let wanted = |key: &str| match is_command {
        true => {
            AMONG_A_COMMAND.split(' ').any(|known| known == key)
                && (call.action != Action::Raw || key == "executable")
        }
        false => {
            words::is_identifier(&key.replace('-', "_"))
                || (has_template(key) && key.ends_with("}}"))
        }
    };
    let words::Pairs { mut named, rest } =
        words::pairs(text, wanted).map_err(|problem| node.at.mistake(problem))?;
    match (rest.trim(), free_form) {
        ("", _) => {}
        (trimmed, Some(name)) => {
            named.push((name.into(), if is_command { rest.clone() } else { trimmed.into() }))
        }
        (template, None) if template.starts_with("{{") && named.is_empty() => {
            call.spread.push(Node::new_text(template, &node.at));
        }
        (stray, None) => {
            let mistake = node.at.mistake(format!(
                "`{}` takes `key=value` arguments, and `{stray}` is not one",
                call.written
            ));
            return Err(
                mistake.fix("name the argument, and put quotes around a value that has spaces")
            );
        }
    }
    Ok(named
        .iter()
        .map(|(key, text)| (Node::new_text(key, &node.at), Node::new_text(text, &node.at)))
        .collect())
}

/// The type that the argument `name` must have. It is a mistake if the action has no such argument.
pub(crate) fn shape_of(call: &Call, name: &str) -> Result<Shape, Mistake> {
    let Some(parameters) = call.action.parameters() else { return Ok(Shape::Any) };
    if let Some((_, shape)) = parameters.iter().find(|(known, _)| *known == name) {
        return Ok(*shape);
    }
    let (written, known) = (&call.written, Vec::from_iter(parameters.iter().map(|known| known.0)));
    let problem = format!("`{name}` is not an argument of `{written}` that hostq supports");
    let mistake = Mistake::new(problem);
    Err(match name {
        "warn" => mistake.fix("remove it; Ansible dropped it in 2.14"),
        "reboot_command" => mistake.fix("set the reboot command in the worker's configuration"),
        _ if keywords::is_task_keyword(name) => {
            mistake.fix(format!("`{name}` is a task keyword: line it up with `{written}`"))
        }
        _ => mistake.fix(format!("it takes {}", known.join(", "))).suggest(name, known),
    })
}

fn check_argument(call: &Call, name: &str, value: &Node, inputs: &Inputs) -> Result<(), Mistake> {
    // Such a value is usually left out, and fails the task if it is not.
    if name == "reboot_command" && value.text().is_some_and(|text| text.contains("omit")) {
        return check::templates(value, inputs);
    }
    let shape = shape_of(call, name)?;
    match (&call.action, name, value.plain_text()) {
        (Action::Assert, "that", _) => return keywords::conditions(Some(value), inputs).map(drop),
        (Action::IncludeTasks | Action::IncludeRole, "apply", _) => return Ok(()),
        (Action::Debug, "var", Some(_)) => check::condition(value, inputs)?,
        (Action::SetFact, _, _) if !has_template(name) => variables::check_name(name)?,
        (Action::Command, "cmd", Some(text)) => drop(words::split(text).map_err(|problem| {
            value.at.mistake(problem).fix("close the quote, or escape it with a backslash")
        })?),
        (Action::AsyncStatus, "jid", Some(text))
            if text.parse::<hostq_shared::JobId>().is_err() && text.contains(['.', '[', '_']) =>
        {
            let mistake =
                value.at.mistake(format!("`{text}` is plain text here, and not a job's ID"));
            return Err(mistake.fix(format!("write jid: \"{{{{ {text} }}}}\"")));
        }
        _ => {}
    }
    keywords::check_value(name, shape, value, inputs)
}
