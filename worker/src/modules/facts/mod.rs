//! The built-in `setup`: Ansible's common facts, gathered with no Python.

mod distribution;
mod hardware;
mod network;

use std::{collections::BTreeMap, env, fs, path::Path};

use hostq_shared::{
    machine,
    text::{quoted, suggestion},
    wire::Work,
};
use jiff::{Zoned, tz::TimeZone};
use nix::unistd::{User, geteuid};
use serde_json::{Map, Value, json};

use crate::supervisor::BASE_ENV;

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
    let mut parts = vec![platform(), distribution::facts(), account(user.as_ref(), work, inherits)];
    parts.push(json!({"date_time": date_time(&Zoned::now()), "local": local(args["fact_path"].as_str().unwrap_or(LOCAL_FACTS))}));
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

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap_or_default().trim().into()
}

fn platform() -> Value {
    let kernel = |name: &str| read(format!("/proc/sys/kernel/{name}"));
    let (nodename, hosts) = (kernel("hostname"), read("/etc/hosts"));
    let mut lines = hosts
        .lines()
        .map(|line| line.split('#').next().unwrap_or_default().split_whitespace().skip(1));
    let aliases = lines.find(|names| names.clone().any(|name| name == nodename));
    let fqdn =
        aliases.and_then(|mut names| names.find(|name| name.contains('.'))).unwrap_or(&nodename);
    let machine =
        Some(kernel("arch")).filter(|arch| !arch.is_empty()).unwrap_or(env::consts::ARCH.into());
    let init = read("/proc/1/comm");
    let service_mgr = match () {
        () if init == "systemd" || Path::new("/run/systemd/system").is_dir() => "systemd",
        () if Path::new("/sbin/openrc").exists() => "openrc",
        () if Path::new("/etc/init.d").is_dir() => "sysvinit",
        () => "service",
    };
    let selinux = match read("/sys/fs/selinux/enforce").as_str() {
        "" => json!({"status": "disabled"}),
        mode => {
            json!({"status": "enabled", "mode": if mode == "1" { "enforcing" } else { "permissive" }})
        }
    };
    let resolver = read("/etc/resolv.conf");
    let setting = |key: &str| {
        resolver
            .lines()
            .filter_map(|line| line.strip_prefix(key))
            .flat_map(str::split_whitespace)
            .collect::<Vec<_>>()
    };
    json!({
        "system": kernel("ostype"),
        "kernel": kernel("osrelease"),
        "kernel_version": kernel("version"),
        "machine": machine,
        "architecture": if machine.starts_with('i') && machine.ends_with("86") { "i386" } else { &machine },
        "userspace_bits": usize::BITS.to_string(),
        "machine_id": read("/etc/machine-id"),
        "nodename": nodename,
        "hostname": nodename.split('.').next(),
        "fqdn": fqdn,
        "domain": fqdn.split_once('.').map_or("", |(_, domain)| domain),
        "service_mgr": service_mgr,
        "selinux": selinux,
        "dns": {"nameservers": setting("nameserver "), "search": setting("search ")},
    })
}

/// The user and the environment that a task would have. A result reaches the history, so of an
/// inherited environment it shows only what is never secret.
fn account(user: Option<&User>, work: &Work, inherits: bool) -> Value {
    let mut variables: BTreeMap<String, String> =
        BASE_ENV.iter().map(|(name, value)| ((*name).into(), (*value).into())).collect();
    if let Some(User { name, dir, shell, .. }) = user {
        let own = [
            ("HOME", dir.display().to_string()),
            ("SHELL", shell.display().to_string()),
            ("USER", name.clone()),
            ("LOGNAME", name.clone()),
        ];
        variables.extend(own.map(|(name, value)| (name.into(), value)));
    }
    for (name, value) in variables.iter_mut().filter(|_| inherits && work.user.is_none()) {
        *value = env::var(name).unwrap_or_else(|_| value.clone());
    }
    variables.extend(work.env.clone());
    let Some(user) = user else { return json!({"env": variables, "user_uid": geteuid().as_raw()}) };
    let (uid, gid) = (user.uid.as_raw(), user.gid.as_raw());
    json!({
        "env": variables,
        "user_id": user.name,
        "user_uid": uid,
        "user_gid": gid,
        "user_gecos": user.gecos.to_string_lossy(),
        "user_dir": user.dir.to_string_lossy(),
        "user_shell": user.shell.to_string_lossy(),
        "real_user_id": uid,
        "effective_user_id": uid,
        "real_group_id": gid,
        "effective_group_id": gid,
    })
}

fn date_time(now: &Zoned) -> Value {
    let utc = now.with_time_zone(TimeZone::UTC);
    let formats = [
        ("year", now, "%Y"),
        ("month", now, "%m"),
        ("day", now, "%d"),
        ("weekday", now, "%A"),
        ("weekday_number", now, "%w"),
        ("weeknumber", now, "%W"),
        ("hour", now, "%H"),
        ("minute", now, "%M"),
        ("second", now, "%S"),
        ("epoch", now, "%s"),
        ("epoch_int", now, "%s"),
        ("date", now, "%Y-%m-%d"),
        ("time", now, "%H:%M:%S"),
        ("iso8601", &utc, "%Y-%m-%dT%H:%M:%SZ"),
        ("iso8601_micro", &utc, "%Y-%m-%dT%H:%M:%S.%6fZ"),
        ("iso8601_basic", now, "%Y%m%dT%H%M%S%6f"),
        ("iso8601_basic_short", now, "%Y%m%dT%H%M%S"),
        ("tz", now, "%Z"),
        ("tz_offset", now, "%z"),
    ];
    formats
        .into_iter()
        .map(|(name, time, format)| (name, time.strftime(format).to_string()))
        .collect()
}

/// The `*.fact` files that hold JSON or INI. One that is a program is not run.
fn local(folder: &str) -> Value {
    let files = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let fact = |path: std::path::PathBuf| {
        let name = path
            .file_name()?
            .to_str()?
            .strip_suffix(".fact")
            .filter(|_| path.is_file())?
            .to_owned();
        let text = read(&path);
        let value = match text.starts_with("#!") {
            true => "hostq does not run programs for facts".into(),
            false => serde_json::from_str(&text).unwrap_or_else(|_| ini(&text)),
        };
        Some((name, value))
    };
    files.filter_map(fact).collect()
}

fn ini(text: &str) -> Value {
    let (mut sections, mut section) = (json!({}), "");
    for line in text.lines().map(str::trim).filter(|line| !line.starts_with(['#', ';'])) {
        if let Some(name) = line.strip_prefix('[').and_then(|line| line.strip_suffix(']')) {
            section = name;
        } else if let Some((key, value)) = line.split_once(['=', ':']) {
            sections[section][key.trim().to_lowercase()] = value.trim().into();
        }
    }
    sections
}

#[cfg(test)]
mod tests {
    use hostq_shared::wire::Action;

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
        assert!(env::var("CARGO_PKG_NAME").is_ok());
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
