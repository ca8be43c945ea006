//! Inventories in YAML or JSON form.

use super::Inventory;
use crate::Mistake;
use crate::load::variables;
use crate::node::Node;
use crate::source::Inputs;

const SAVE_IT: &str = "save what it lists: ansible-inventory -i FILE --list --yaml > hosts.yml";

pub(super) fn read(inventory: &mut Inventory, root: &Node, inputs: &Inputs) -> Result<(), Mistake> {
    if let Some(plugin) = root.get("plugin") {
        return Err(plugin.at.mistake("inventory plugins are not supported").fix(SAVE_IT));
    }
    let groups = root.map("a YAML inventory")?;
    groups.iter().try_for_each(|(name, body)| read_group(inventory, &name.name(), body, inputs))
}

fn read_group(
    inventory: &mut Inventory,
    group: &str,
    body: &Node,
    inputs: &Inputs,
) -> Result<(), Mistake> {
    inventory.group(group);
    for (key, value) in body.map("a group")? {
        let members = || match value.text() {
            Some(_) => Ok(vec![(value.clone(), Node::fixed((), &value.at))]),
            None => value.map(&format!("`{}`", key.name())).map(<[_]>::to_vec),
        };
        match key.name().as_str() {
            "vars" => inventory.group(group).vars.extend(variables::from_map(value, inputs)?),
            "hosts" => {
                for (name, vars) in
                    members().map_err(|m| m.fix("write each host as `name:`, with no dash"))?
                {
                    let vars = variables::from_map(&vars, inputs)?;
                    inventory.add_hosts(group, &name.name(), &vars, &name.at)?;
                }
            }
            "children" => {
                for (name, body) in members()? {
                    inventory.add_child(group, &name.name(), &name.at)?;
                    read_group(inventory, &name.name(), &body, inputs)?;
                }
            }
            other => {
                let mistake = key.at.mistake(format!("a group has no `{other}`"));
                let mistake = mistake.fix("put it under `hosts`, `children` or `vars`");
                return Err(mistake.suggest(other, ["hosts", "children", "vars"]));
            }
        }
    }
    Ok(())
}
