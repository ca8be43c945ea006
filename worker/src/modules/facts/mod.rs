//! The built-in `setup`: Ansible's common facts, gathered with no Python.

mod account;
mod distribution;
mod file;
mod hardware;
mod local;
mod network;
mod platform;

use hostq_shared::{
    text::{quoted, suggestion},
    wire::Work,
};
use hostq_system::machine;
use jiff::Zoned;
use serde_json::{Map, Value, json};

pub(crate) const NAME: &str = "setup";

const ARGUMENTS: [&str; 4] = ["filter", "gather_subset", "gather_timeout", "fact_path"];
const LOCAL_FACTS: &str = "/etc/ansible/facts.d";

/// Says what is wrong with the arguments.
pub(super) fn check(args: &Value) -> Result<(), String> {
    let mut names = args.as_object().into_iter().flat_map(Map::keys);
    if let Some(unknown) = names.find(|name| !ARGUMENTS.contains(&name.as_str())) {
        return Err(format!(
            "setup has no argument {}{}",
            quoted(unknown),
            suggestion(unknown, ARGUMENTS)
        ));
    }
    Ok(())
}

/// `inherits` is true where tasks get the worker's own environment.
pub(crate) fn answer(args: &Value, work: &Work, inherits: bool) -> Result<Value, String> {
    let user = match &work.user {
        Some(name) => Some(machine::user(name)?),
        None => machine::own_user(),
    };
    let subset = words(&args["gather_subset"]);
    let mut parts = vec![
        platform::facts(),
        distribution::facts(),
        account::facts(user.as_ref(), work, inherits),
    ];
    parts.push(json!({"date_time": platform::date_time(&Zoned::now()), "local": local::facts(args["fact_path"].as_str().unwrap_or(LOCAL_FACTS))}));
    parts.extend(
        wants(&subset, "hardware", &["mounts", "processor", "memory"]).then(hardware::facts),
    );
    parts.extend(
        wants(&subset, "network", &["interfaces", "default_ipv", "all_ipv"]).then(network::facts),
    );
    let filters = words(&args["filter"]);
    let is_wanted = |name: &str| {
        filters.is_empty()
            || filters.iter().any(|f| matches(f, name) || matches(f, &format!("ansible_{name}")))
    };
    let facts =
        parts.iter().filter_map(Value::as_object).flatten().filter(|(name, _)| is_wanted(name));
    let facts: Value =
        facts.map(|(name, value)| (format!("ansible_{name}"), value.clone())).collect();
    Ok(json!({"changed": false, "ansible_facts": facts}))
}

/// A list, or text with commas.
fn words(value: &Value) -> Vec<&str> {
    let texts = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    texts
        .iter()
        .filter_map(Value::as_str)
        .flat_map(|text| text.split(','))
        .map(str::trim)
        .filter(|w| !w.is_empty())
        .collect()
}

fn wants(subset: &[&str], group: &str, members: &[&str]) -> bool {
    let names_it =
        |word: &&str| *word == group || members.iter().any(|member| word.starts_with(member));
    let everything = subset.contains(&"all")
        || subset.iter().all(|word| word.starts_with('!') && *word != "!all");
    subset.iter().any(names_it) || (everything && !subset.contains(&format!("!{group}").as_str()))
}

/// A pattern in which `*` is any text.
fn matches(pattern: &str, name: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inside = name.strip_prefix(first).and_then(|name| name.strip_suffix(last));
    inside
        .and_then(|name| {
            middle.split('*').try_fold(name, |name, part| Some(name.split_once(part)?.1))
        })
        .is_some()
}

#[cfg(test)]
mod tests {
    use hostq_shared::wire::Action;

    use std::fs;

    use super::*;

    fn facts(args: Value) -> Result<Value, String> {
        answer(&args, &Work::new(Action::Shell(String::new())), true)
            .map(|all| all["ansible_facts"].clone())
    }

    #[test]
    fn a_filter_and_a_subset_choose_the_facts() {
        let names =
            |args| facts(args).unwrap().as_object().unwrap().keys().cloned().collect::<Vec<_>>();
        assert_eq!(
            names(json!({"filter": ["system", "ansible_mem*al_mb"]})),
            ["ansible_system", "ansible_memtotal_mb"]
        );
        assert_eq!(
            names(json!({"filter": "system,mem*", "gather_subset": "!all"})),
            ["ansible_system"]
        );
        assert!(check(&json!({"fliter": 1})).unwrap_err().contains("did you mean \"filter\""));
    }

    #[test]
    fn the_submitters_environment_stays_out_of_the_facts() {
        assert!(std::env::var("CARGO_PKG_NAME").is_ok());
        assert_eq!(facts(json!({})).unwrap()["ansible_env"].get("CARGO_PKG_NAME"), None);
    }

    #[test]
    fn local_facts_are_json_or_ini() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("a.fact"), "{\"n\": 1}").unwrap();
        fs::write(folder.path().join("b.fact"), "[app]\nPort = 80\n").unwrap();
        let local = &facts(json!({"fact_path": folder.path()})).unwrap()["ansible_local"];
        assert_eq!(*local, json!({"a": {"n": 1}, "b": {"app": {"port": "80"}}}));
    }
}
