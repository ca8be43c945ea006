//! Ansible's keywords: which are supported where, and what they take.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::variables;
use crate::Mistake;
use crate::action::Shape::{Any, Flag, Number, OneOf, Text};
use crate::action::{Parameters, Shape};
use crate::model::Keywords;
use crate::node::Node;
use crate::source::Inputs;
use crate::template::check;

const EVERYWHERE: Parameters = &[
    ("any_errors_fatal", Flag),
    ("become", Flag),
    ("become_exe", Text),
    ("become_flags", Text),
    ("become_method", OneOf(&["sudo", "su", "ansible.builtin.sudo", "ansible.builtin.su"])),
    ("become_user", Text),
    ("check_mode", Flag),
    ("collections", Any),
    (
        "connection",
        OneOf(&[
            "local",
            "ansible.builtin.local",
            "ssh",
            "ansible.builtin.ssh",
            "smart",
            "paramiko",
        ]),
    ),
    ("debugger", Text),
    ("diff", Flag),
    ("environment", Any),
    ("ignore_errors", Flag),
    ("ignore_unreachable", Flag),
    ("module_defaults", Any),
    ("no_log", Flag),
    ("port", Number),
    ("remote_user", Text),
    ("run_once", Flag),
    ("throttle", Number),
    ("timeout", Number),
];
pub(super) const ON_PLAYS: Parameters = &[
    ("fact_path", Text),
    ("force_handlers", Flag),
    ("gather_facts", Flag),
    ("gather_subset", Any),
    ("gather_timeout", Number),
    ("max_fail_percentage", Text),
    ("order", OneOf(&["inventory", "reverse_inventory", "sorted", "reverse_sorted", "shuffle"])),
    ("serial", Any),
    ("strategy", OneOf(&["linear", "free", "host_pinned"])),
];
pub(super) const ON_TASKS: Parameters = &[
    ("delegate_facts", Flag),
    ("delegate_to", Text),
    ("notify", Any),
    ("async", Number),
    ("delay", Number),
    ("poll", Number),
    ("retries", Number),
];
pub(super) const ON_BLOCKS: Parameters = ON_TASKS.split_at(3).0;
pub(super) const IN_LOOP_CONTROL: Parameters = &[
    ("break_when", Any),
    ("extended", Flag),
    ("extended_allitems", Flag),
    ("flush_handlers", Flag),
    ("index_var", Text),
    ("label", Any),
    ("loop_var", Text),
    ("pause", Number),
];
/// The keywords that the task loader reads itself.
pub(super) const OF_TASKS: &[&str] = &[
    "action",
    "args",
    "changed_when",
    "failed_when",
    "listen",
    "local_action",
    "loop",
    "loop_control",
    "name",
    "register",
    "until",
    "when",
];

fn refusal(name: &str) -> Option<&'static str> {
    Some(match name {
        "sudo" | "su" => "write `become`",
        "sudo_user" | "su_user" => "write `become_user`",
        "always_run" => "write `check_mode: false`",
        "static" => "write `import_tasks` or `include_tasks`",
        _ => return None,
    })
}

pub(super) fn task_keywords() -> impl Iterator<Item = &'static str> {
    let settings = EVERYWHERE.iter().chain(ON_TASKS).map(|(name, _)| *name);
    settings.chain(OF_TASKS.iter().copied()).chain(["tags", "vars", "with_items", "with_lines"])
}

/// Any other key beside a role's name is one of its parameters.
pub(super) fn is_role_keyword(name: &str) -> bool {
    let is_setting = EVERYWHERE.iter().any(|(known, _)| *known == name);
    is_setting || ["vars", "tags", "when", "delegate_to", "delegate_facts"].contains(&name)
}

pub(super) fn is_task_keyword(name: &str) -> bool {
    name.starts_with("with_")
        || refusal(name).is_some()
        || task_keywords().any(|known| known == name)
}

/// Reads the keywords of `node`, a `what`. The caller reads those in `own`.
pub(super) fn read(
    node: &Node,
    what: &str,
    settings: Parameters,
    own: &[&str],
    inputs: &Inputs,
) -> Result<Arc<Keywords>, Mistake> {
    let mut keywords = Keywords::default();
    for (key, value) in node.map(what)? {
        let name = key.name();
        let setting = EVERYWHERE.iter().chain(settings).find(|(known, _)| *known == name);
        match (name.as_str(), setting) {
            ("vars", _) => keywords.vars = variables::from_map(value, inputs)?.into(),
            ("tags", _) => keywords.tags = tags(value),
            ("when", _) if own.contains(&"when") => {
                keywords.when = conditions(Some(value), inputs)?
            }
            _ if own.contains(&name.as_str()) => {}
            (_, Some((name, shape))) => {
                check_setting(name, value, inputs)?;
                insert(&mut keywords.settings, name, *shape, value, inputs)?;
            }
            (_, None) => {
                if let Some(fix) = refusal(&name) {
                    return Err(key.at.mistake(format!("`{name}` is not supported")).fix(fix));
                }
                let known = EVERYWHERE.iter().chain(settings).map(|(name, _)| *name);
                let known = known.chain(own.iter().copied()).chain(["tags", "vars"]);
                let mistake = key.at.mistake(format!("`{name}` is not a keyword of {what}"));
                return Err(match is_task_keyword(&name) {
                    true => mistake.fix(
                        "it belongs on a task; to repeat several tasks, loop over `include_tasks`",
                    ),
                    false => {
                        mistake.fix("check its spelling and its indentation").suggest(&name, known)
                    }
                });
            }
        }
    }
    Ok(keywords.into())
}

pub(super) fn insert(
    settings: &mut BTreeMap<&'static str, Node>,
    name: &'static str,
    shape: Shape,
    value: &Node,
    inputs: &Inputs,
) -> Result<(), Mistake> {
    check_value(name, shape, value, inputs)?;
    if !value.is_null() {
        settings.insert(name, value.clone());
    }
    Ok(())
}

pub(super) fn check_value(
    name: &str,
    shape: Shape,
    value: &Node,
    inputs: &Inputs,
) -> Result<(), Mistake> {
    check::templates(value, inputs)?;
    if value.text().is_some() && value.is_templated() {
        return Ok(());
    }
    shape.check(name, &value.literal()).map_err(|mistake| mistake.at(&value.at))
}

fn check_setting(name: &str, value: &Node, inputs: &Inputs) -> Result<(), Mistake> {
    let no_effect = |why: &str| {
        inputs.warn(value.at.mistake(format!("`{name}` has no effect: {why}")).fix("remove it"))
    };
    let mut maps =
        value.one_or_many().iter().filter(|map| map.text().is_none() || !map.is_templated());
    match name {
        "remote_user" => no_effect("tasks run as the worker's user, or as `become_user`"),
        "port" => no_effect("hostq reaches hosts through the broker"),
        "become_exe" | "become_flags" => no_effect("the worker changes user itself, without sudo"),
        "debugger" => no_effect("hostq has no debugger"),
        "environment" => return maps.try_for_each(|map| map.map("`environment`").map(drop)),
        "module_defaults" => {
            for map in value.one_or_many() {
                let modules = map.map("`module_defaults`")?;
                let is_group = |key: &&Node| key.name().starts_with("group/");
                if let Some(group) = modules.iter().map(|(key, _)| key).find(is_group) {
                    let mistake = group.at.mistake("groups of modules are not supported");
                    return Err(mistake.fix("name each module"));
                }
            }
        }
        "serial" | "max_fail_percentage" if !value.is_templated() => {
            for size in value.one_or_many() {
                if size.name().trim_end_matches('%').parse::<f64>().is_err() {
                    return Err(size
                        .expected(&format!("`{name}`"), "a number or a percentage")
                        .fix("write 2 or 25%"));
                }
            }
        }
        _ => {}
    }
    Ok(())
}

fn tags(node: &Node) -> Vec<Node> {
    let split = |tag: &Node| match tag.is_templated() {
        true => vec![tag.clone()],
        false => tag.name().split(',').map(|name| Node::new_text(name.trim(), &tag.at)).collect(),
    };
    node.one_or_many().iter().flat_map(Node::one_or_many).flat_map(split).collect()
}

pub(super) fn conditions(node: Option<&Node>, inputs: &Inputs) -> Result<Vec<Node>, Mistake> {
    let conditions = node.map_or(&[][..], Node::one_or_many);
    conditions.iter().try_for_each(|condition| check::condition(condition, inputs))?;
    Ok(conditions.to_vec())
}
