//! A module's arguments, as `-a` spells them.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use hostq_shared::{
    JobExt,
    spec::JobSpec,
    text::{quoted, suggestion},
    wire::Json,
};
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

/// The spec for `-m module -a typed`. Ansible's `command`, `shell` and `raw` take a command line.
pub fn spec(target: &str, module: &str, typed: &str) -> Result<JobSpec> {
    if let Some(job) = hostq_playbook::ad_hoc(target, module, typed)? {
        return Ok(job.spec().clone());
    }
    let args =
        Json::encode(&parse(module, typed)?).context("the module's arguments are not JSON")?;
    Ok(JobSpec { module: Some(module.into()), args: Some(args), ..JobSpec::default() })
}

/// The input of `module`, from `key=value` words, whose values stay text, or from a JSON object.
fn parse(module: &str, typed: &str) -> Result<Json> {
    let args = if typed.trim_start().starts_with(['{', '[']) {
        serde_json::from_str(typed).context("-a is not a JSON object")?
    } else {
        Json::of(&pairs(module, typed)?)
    };
    let fields: BTreeMap<String, IgnoredAny> = args.parse().context("-a is not a JSON object")?;
    if module == "ping"
        && let Some(unknown) = fields.keys().find(|key| *key != "data")
    {
        let near = suggestion(unknown, ["data"]);
        bail!("ping has no argument {}{near}: it takes only data", quoted(unknown));
    }
    Ok(args)
}

fn pairs(module: &str, typed: &str) -> Result<Map<String, Value>> {
    let words = hostq_playbook::split_words(typed).map_err(|why| anyhow!("in -a, {why}"))?;
    let mut args = Map::new();
    for word in words {
        let Ok((key, value)) = crate::units::pair(&word) else {
            // A task has no terminal, so a package manager must not stop to ask.
            let asks = ["yum", "dnf", "apt", "apt-get"].contains(&module) && !typed.contains("-y");
            let yes = if asks { " -y" } else { "" };
            bail!(
                "-a takes key=value words or a JSON object, and {} is neither; \
                 to run a program, write `-- {module}{yes} {typed}`",
                quoted(&word)
            );
        };
        ensure!(!args.contains_key(&key), "-a has {} twice", quoted(&key));
        args.insert(key, value.into());
    }
    Ok(args)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_values_of_words_stay_text_and_json_keeps_its_types() {
        let parsed = |typed| parse("m", typed).unwrap().parse::<Value>().unwrap();
        assert_eq!(
            parsed("mode=0755 on=true at=16:10 say='a b' #=#1 eq=a=b none="),
            json!({"mode": "0755", "on": "true", "at": "16:10", "say": "a b", "#": "#1", "eq": "a=b", "none": ""})
        );
        assert_eq!(parsed(r#" {"n": 1}"#), json!({"n": 1}));
        assert_eq!(parsed(""), json!({}));
    }

    #[test]
    fn each_mistake_is_named() {
        for (module, typed, cause) in [
            ("m", "update", "`-- m update`"),
            ("yum", "update", "`-- yum -y update`"),
            ("m", "a='b", "never closed"),
            ("m", "a=1 a=2", "twice"),
            ("m", "[1]", "not a JSON object"),
            ("ping", "dta=x", "did you mean \"data\""),
            ("ping", r#"{"x": 1}"#, "takes only data"),
        ] {
            let message = parse(module, typed).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }
}
