//! Inventories that a program prints.

use std::path::Path;
use std::process::Command;

use super::Inventory;
use crate::load::variables;
use crate::node::{Kind, Node};
use crate::place::Source;
use crate::source::{self, Inputs};
use crate::template::Vars;
use crate::{Mistake, yaml};

fn ask(program: &Path, arguments: &[&str], inputs: &Inputs) -> Result<Node, Mistake> {
    let mut command = Command::new(Path::new(".").join(program));
    command.args(arguments);
    let name =
        format!("{} {}", program.file_name().unwrap_or_default().display(), arguments.join(" "));
    // Written out again, so that neither its layout nor an escape is anything that YAML reads otherwise.
    let answer: serde_json::Value = serde_json::from_slice(&source::output_of(command)?)
        .map_err(|why| format!("what `{name}` prints is not JSON: {why}"))?;
    let text = format!("{answer:#}");
    inputs.remember(format!("the output of {name}"), text.as_bytes());
    yaml::parse(&Source::inline(&name, &text), inputs)
}

pub(super) fn read(
    inventory: &mut Inventory,
    program: &Path,
    inputs: &Inputs,
) -> Result<(), Mistake> {
    let (root, mut hosts) = (ask(program, &["--list"], inputs)?, Vec::new());
    for (group, body) in root.map("an inventory")?.iter().filter(|(key, _)| key.name() != "_meta") {
        let group = group.name();
        inventory.group(&group).vars.extend(match body.get("vars") {
            Some(vars) => variables::from_map(vars, inputs)?,
            None => Vars::new(),
        });
        let listed =
            if matches!(body.kind, Kind::List(_)) { Some(body) } else { body.get("hosts") };
        for host in listed.map_or(Ok(&[][..]), |hosts| hosts.list("`hosts`"))? {
            inventory.add_hosts(&group, &host.name(), &Vars::new(), &host.at)?;
            hosts.push(host.name());
        }
        for child in body.get("children").map_or(Ok(&[][..]), |it| it.list("`children`"))? {
            inventory.add_child(&group, &child.name(), &child.at)?;
        }
    }
    hosts.sort();
    hosts.dedup();
    let known = root.get("_meta").and_then(|meta| meta.get("hostvars"));
    let answers = match known {
        Some(all) => {
            all.map("`hostvars`")?.iter().map(|(host, vars)| (host.name(), vars.clone())).collect()
        }
        None => (hosts.iter())
            .map(|host| Ok((host.clone(), ask(program, &["--host", host], inputs)?)))
            .collect::<Result<Vec<_>, Mistake>>()?,
    };
    for (host, vars) in answers.iter().filter(|(host, _)| hosts.binary_search(host).is_ok()) {
        inventory.add_host("all", host, variables::from_map(vars, inputs)?);
    }
    Ok(())
}
