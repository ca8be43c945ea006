//! Hosts, their groups and their variables.

mod ini;
mod literal;
mod pattern;
mod range;
mod read;
mod script;
#[cfg(test)]
mod tests;
mod variable_files;
mod yaml;

use std::collections::{BTreeMap, BTreeSet, HashSet};

use minijinja::Value;
use serde::{Deserialize, Serialize};

use self::range::MOST_HOSTS;
use crate::Mistake;
use crate::place::Place;
use crate::template::{Var, Vars, finals, merged};

pub(crate) const LOCALHOST: &str = "localhost";

pub(crate) fn is_localhost(name: &str) -> bool {
    matches!(name, LOCALHOST | "127.0.0.1" | "::1")
}

/// A worker, as the roster showed it when the play began.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RosterEntry {
    pub name: String,
    pub labels: BTreeMap<String, String>,
}

impl RosterEntry {
    pub fn all(hosts: &[hostq_producer::Host]) -> Vec<Self> {
        hosts
            .iter()
            .map(|host| Self { name: host.name.to_string(), labels: host.labels.clone() })
            .collect()
    }
}

#[derive(Clone, Default)]
struct Group {
    hosts: Vec<String>,
    children: Vec<String>,
    vars: Vars,
    /// From `group_vars/`, which outranks the inventory file: that beside it, and that beside the playbook.
    file_vars: [Vars; 2],
}

#[derive(Clone, Default)]
struct Host {
    vars: Vars,
    groups: BTreeSet<String>,
    labels: BTreeMap<String, String>,
}

#[derive(Clone, Default)]
pub(crate) struct Inventory {
    hosts: BTreeMap<String, Host>,
    groups: BTreeMap<String, Group>,
    /// In the order of first mention.
    group_order: Vec<String>,
    host_order: Vec<String>,
    /// From `host_vars/`.
    file_vars: BTreeMap<String, Vars>,
    /// What is wrong in those folders, with the group or host that each is for.
    unreadable: Vec<(String, Mistake)>,
}

impl Inventory {
    /// Takes the roster's labels, and with `adopt` its hosts: `role=web` makes the group `role_web`.
    pub fn add_roster(&mut self, roster: &[RosterEntry], adopt: bool) {
        let known: BTreeMap<_, _> =
            self.hosts.keys().map(|name| (name.to_lowercase(), name.clone())).collect();
        for RosterEntry { name, labels } in roster {
            if adopt {
                self.add_host("all", name, Vars::new());
                for (key, value) in labels {
                    let group =
                        format!("{key}_{value}").replace(|c: char| !c.is_ascii_alphanumeric(), "_");
                    self.add_host(&group, name, Vars::new());
                }
            }
            if let Some(host) = self.hosts.get_mut(known.get(&name.to_lowercase()).unwrap_or(name))
            {
                host.labels = labels.clone();
            }
        }
    }

    fn group(&mut self, name: &str) -> &mut Group {
        if !self.has_group(name) {
            self.group_order.push(name.into());
        }
        self.groups.entry(name.into()).or_default()
    }

    fn has_group(&self, name: &str) -> bool {
        matches!(name, "all" | "ungrouped") || self.group_order.iter().any(|group| group == name)
    }

    pub fn add_host(&mut self, group: &str, name: &str, vars: Vars) {
        if !self.hosts.contains_key(name) {
            self.host_order.push(name.into());
        }
        let host = self.hosts.entry(name.into()).or_default();
        host.vars.extend(vars);
        if !matches!(group, "all" | "ungrouped") && host.groups.insert(group.into()) {
            self.group(group).hosts.push(name.into());
        }
    }

    /// Whether [`Inventory::add_host`] would change nothing, for each of `groups`.
    pub fn has_already(&self, name: &str, groups: &[String], vars: &Vars) -> bool {
        let value = |var: &Var| match var {
            Var::Written(node) => node.literal(),
            Var::Final(value) | Var::Secret(value) => value.clone(),
        };
        self.hosts.get(name).is_some_and(|host| {
            groups.iter().all(|group| group == "all" || host.groups.contains(group))
                && vars.iter().all(|(name, var)| host.vars.get(name).map(value) == Some(value(var)))
        })
    }

    fn add_hosts(
        &mut self,
        group: &str,
        pattern: &str,
        vars: &Vars,
        at: &Place,
    ) -> Result<(), Mistake> {
        let (pattern, port) =
            match pattern.rsplit_once(':').map(|(host, port)| (host, port.parse::<u16>())) {
                Some((host, Ok(port))) if !host.contains(':') || host.contains(']') => {
                    (host, Some(port))
                }
                _ => (pattern, None),
            };
        for name in range::expand(pattern).map_err(|mistake| mistake.at(at))? {
            if name.ends_with(':')
                || name.contains(|c: char| !c.is_alphanumeric() && !".-_:@".contains(c))
            {
                let mistake = at.mistake(format!("`{name}` is not a host name"));
                return Err(
                    mistake.fix("put one host on each line, with any `key=value` words after it")
                );
            }
            let mut own = finals(port.map(|port| ("ansible_port", port.into())));
            own.extend(vars.clone());
            self.add_host(group, &name, own);
        }
        if self.hosts.len() > MOST_HOSTS {
            return Err(at.mistake(format!("the inventory has more than {MOST_HOSTS} hosts")));
        }
        Ok(())
    }

    pub fn add_child(&mut self, parent: &str, child: &str, at: &Place) -> Result<(), Mistake> {
        if child == "all" || self.with_descendants(child).contains(&parent) {
            return Err(at
                .mistake(format!("the group `{child}` would contain itself"))
                .fix("remove this line"));
        }
        let children = &mut self.group(parent).children;
        children.extend((!children.iter().any(|known| known == child)).then(|| child.into()));
        self.group(child);
        Ok(())
    }

    /// A group and all that descend from it, nearest first.
    fn with_descendants<'a>(&'a self, group: &'a str) -> Vec<&'a str> {
        let mut with_descendants = vec![group];
        let mut seen = HashSet::from([group]);
        let mut next = 0;
        while let Some(name) = with_descendants.get(next) {
            let children = self.groups.get(*name).into_iter().flat_map(|group| &group.children);
            with_descendants
                .extend(children.map(String::as_str).filter(|child| seen.insert(child)));
            next += 1;
        }
        with_descendants
    }

    pub fn members<'a>(&'a self, group: &'a str) -> Vec<&'a str> {
        let everyone = self.host_order.iter().map(String::as_str);
        match group {
            "all" => everyone.collect(),
            "ungrouped" => everyone.filter(|name| self.hosts[*name].groups.is_empty()).collect(),
            _ => {
                let groups = self
                    .with_descendants(group)
                    .into_iter()
                    .filter_map(|name| self.groups.get(name));
                let mut seen = HashSet::new();
                groups
                    .flat_map(|group| &group.hosts)
                    .map(String::as_str)
                    .filter(|h| seen.insert(*h))
                    .collect()
            }
        }
    }

    fn group_names(&self) -> impl Iterator<Item = &str> {
        ["all", "ungrouped"].into_iter().chain(self.group_order.iter().map(String::as_str))
    }

    /// The variable `groups`.
    pub fn groups(&self) -> Value {
        Value::from_pairs(
            self.group_names().map(|name| (name, Value::from_iter(self.members(name)))),
        )
    }

    /// Each host's variables and its magic ones, the implicit localhost's too. A child group outranks
    /// its parent; among equals, the later name wins.
    pub fn variables(&self) -> BTreeMap<String, (Vars, Vars)> {
        let mut depths: BTreeMap<&str, usize> = BTreeMap::new();
        for descendant in self.group_names().skip(1).flat_map(|name| self.with_descendants(name)) {
            *depths.entry(descendant).or_default() += 1;
        }
        let mut ranked: Vec<&str> = self.group_names().collect();
        ranked.sort_by_key(|name| (depths.get(name), self.priority(name), *name));
        let mut belongs: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for group in ranked {
            self.members(group)
                .into_iter()
                .for_each(|host| belongs.entry(host).or_default().push(group));
        }
        belongs.entry(LOCALHOST).or_insert_with(|| vec!["all"]);
        let variables = belongs.into_iter().map(|(name, mut group_names)| {
            let groups = || group_names.iter().filter_map(|name| self.groups.get(*name));
            let host = self.hosts.get(name).cloned().unwrap_or_default();
            let of_all = self.groups.get("all").into_iter().flat_map(|all| &all.file_vars);
            let others = || {
                group_names
                    .iter()
                    .filter(|name| **name != "all")
                    .filter_map(|name| self.groups.get(*name))
            };
            let of_others =
                (0..2).flat_map(|place| others().map(move |group| &group.file_vars[place]));
            let layers = groups().map(|group| &group.vars).chain(of_all).chain(of_others);
            let vars = merged(layers.chain([&host.vars]).chain(self.file_vars.get(name)));
            group_names.retain(|name| *name != "all");
            group_names.sort_unstable();
            let magic = finals([
                ("inventory_hostname", name.into()),
                ("inventory_hostname_short", name.split('.').next().into()),
                ("group_names", group_names.into_iter().collect()),
                ("hostq_labels", Value::from_pairs(host.labels)),
            ]);
            (name.to_owned(), (vars, magic))
        });
        variables.collect()
    }

    pub fn variables_of_all(&self) -> Vars {
        let all = self.groups.get("all").into_iter();
        merged(all.flat_map(|all| std::iter::once(&all.vars).chain(&all.file_vars)))
    }

    fn priority(&self, group: &str) -> i64 {
        match self.groups.get(group).and_then(|group| group.vars.get("ansible_group_priority")) {
            Some(Var::Written(node)) => node.name().parse().unwrap_or(1),
            _ => 1,
        }
    }
}
