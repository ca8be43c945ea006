//! Inventories in INI form.

use std::sync::Arc;

use super::Inventory;
use crate::node::{Kind, Node};
use crate::place::{Place, Source};
use crate::source::Inputs;
use crate::template::{Var, Vars, check};
use crate::{Mistake, words};

pub(super) fn read(
    inventory: &mut Inventory,
    source: &Arc<Source>,
    inputs: &Inputs,
) -> Result<(), Mistake> {
    let (mut group, mut section) = ("all", "hosts");
    let mut declared = vec!["all", "ungrouped"];
    let earlier = inventory.group_order.clone();
    let mut mentioned = Vec::new();
    for (index, line) in source.text.lines().enumerate() {
        let (line, at) = (line.trim(), Place::line_of(source, index + 1));
        let uncommented = line.split('#').next().unwrap_or_default().trim();
        if uncommented.is_empty() || line.starts_with(';') {
            continue;
        }
        if let Some(header) = uncommented.strip_prefix('[') {
            let header = header
                .strip_suffix(']')
                .filter(|h| !h.is_empty() && !h.contains(char::is_whitespace));
            let header = header.ok_or_else(|| {
                at.mistake("this is not a section").fix("write [name], with no spaces")
            })?;
            (group, section) = header.split_once(':').unwrap_or((header, "hosts"));
            match section {
                "hosts" | "children" => declared.push(group),
                "vars" => mentioned.push((group, at)),
                _ => {
                    return Err(at
                        .mistake(format!("`:{section}` is not a kind of section"))
                        .fix("write :vars or :children"));
                }
            }
            inventory.group(group);
        } else if section == "children" {
            inventory.add_child(group, uncommented, &at)?;
            mentioned.push((uncommented, at));
        } else if section == "vars" {
            let (name, value) = variable(line, &at, inputs)?;
            let is_bare = |node: &Node| matches!(node.kind, Kind::Text { quoted: false, .. });
            if line.contains(" #") && matches!(&value, Var::Written(node) if is_bare(node)) {
                let doubt = at.mistake("what follows `#` is part of this value, as in Ansible");
                inputs.warn(doubt.fix("move the comment to its own line, or quote the value"));
            }
            inventory.group(group).vars.insert(name, value);
        } else {
            let words =
                words::split_until(line, Some('#')).map_err(|problem| at.mistake(problem))?;
            let Some((hosts, pairs)) = words.split_first() else { continue };
            let vars = pairs
                .iter()
                .map(|pair| variable(pair, &at, inputs))
                .collect::<Result<Vars, _>>()?;
            inventory.add_hosts(group, hosts, &vars, &at)?;
        }
    }
    declared.extend(earlier.iter().map(String::as_str));
    match mentioned.into_iter().find(|(group, _)| !declared.contains(group)) {
        Some((group, at)) => {
            let mistake = at.mistake(format!("there is no group `{group}`"));
            Err(mistake.fix(format!("add a section [{group}]")).suggest(group, declared))
        }
        None => Ok(()),
    }
}

fn variable(pair: &str, at: &Place, inputs: &Inputs) -> Result<(String, Var), Mistake> {
    let Some((key, text)) = pair.split_once('=').filter(|(key, _)| !key.trim().is_empty()) else {
        let mistake = at.mistake(format!("`{pair}` is not `key=value`"));
        return Err(mistake.fix("put one host on each line, and quotes around a value with spaces"));
    };
    let node =
        super::literal::parse(text.trim(), at).unwrap_or_else(|| Node::new_text(text.trim(), at));
    check::templates(&node, inputs)?;
    Ok((key.trim().into(), Var::Written(node)))
}
