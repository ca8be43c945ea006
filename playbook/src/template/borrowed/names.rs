//! Finds out, before a play runs, whether Ansible has the plugins that the play names.

use minijinja::Error;
use serde::Deserialize;
use serde_json::json;

use super::process::{Failure, Reply};
use super::{Ansible, INSTALL, PluginKind};
use crate::Mistake;
use crate::place::Place;
use crate::source::{Inputs, lock};
use crate::template::value::invalid;
use crate::template::{builtin, lookups};

pub(super) struct Mention {
    kind: PluginKind,
    name: String,
    at: Place,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Search {
    Found,
    /// Ansible knows where the plugin should be, but cannot load it.
    Unavailable(String),
    /// With the names of the plugins that it does have.
    Unknown(Vec<String>),
}

fn own_names(kind: PluginKind) -> Vec<&'static str> {
    if kind == PluginKind::Lookup { lookups::NAMES.into() } else { builtin::names(kind).collect() }
}

impl Ansible {
    /// Remembers a name for [`Self::verify`], unless it is built in.
    pub(in crate::template) fn mention(&self, kind: PluginKind, name: &str, at: &Place) {
        let mut mentions = lock(&self.mentions);
        let is_new = !mentions.iter().any(|known| known.kind == kind && known.name == name);
        if is_new && !own_names(kind).contains(&builtin::short_name(name)) {
            mentions.push(Mention { kind, name: name.into(), at: at.clone() });
        }
    }

    /// Finds what is wrong with the names that checks have met since the last call.
    pub fn verify(&self, inputs: &Inputs) -> Vec<Mistake> {
        let mentions = std::mem::take(&mut *lock(&self.mentions));
        mentions.iter().filter_map(|mention| self.judge(mention, inputs)).collect()
    }

    fn judge(&self, Mention { kind, name, at }: &Mention, inputs: &Inputs) -> Option<Mistake> {
        let (plugin, short) = (format!("the {} `{name}`", kind.word()), builtin::short_name(name));
        let private = name.strip_prefix("ansible._protomatter.");
        if private.is_some_and(|name| name == "origin" || name.starts_with("tag")) {
            return Some(
                at.mistake(format!("{plugin} reads Ansible's data tags, which hostq lacks")),
            );
        }
        let is_test = *kind == PluginKind::Filter && own_names(PluginKind::Test).contains(&short);
        let as_test = format!("it is a test: write `is {short}`");
        let problem = match self.search(*kind, name) {
            Ok(Search::Found) => return None,
            Err(Failure::Broken(why)) => {
                return Some(at.mistake(format!("cannot look for {plugin}: {why}")));
            }
            Err(Failure::NotInstalled) => {
                let near = hostq_shared::text::nearest(short, own_names(*kind));
                let fix = near.map_or(INSTALL.into(), |near| {
                    format!("did you mean `{near}`? If not, {INSTALL}")
                });
                let problem = format!("{plugin} is not built in, and Ansible is not installed");
                return Some(at.mistake(problem).fix(if is_test { as_test } else { fix }));
            }
            Ok(Search::Unavailable(why)) => format!("Ansible cannot load {plugin}: {why}"),
            Ok(Search::Unknown(theirs)) => {
                let problem = format!("{plugin} is unknown, to Ansible too");
                let known = own_names(*kind).into_iter().chain(theirs.iter().map(String::as_str));
                // The plugin may be in a role that is included later, so only a likely slip is an error.
                let near = known.filter(|known| {
                    strsim::osa_distance(short, known) <= 1 + usize::from(short.len() > 7)
                });
                match hostq_shared::text::nearest(short, near) {
                    _ if is_test => return Some(at.mistake(problem).fix(as_test)),
                    Some(near) => {
                        return Some(at.mistake(problem).fix(format!("did you mean `{near}`?")));
                    }
                    None => problem,
                }
            }
        };
        let fix =
            "a task that uses it will fail; `ansible-galaxy collection install` adds a collection";
        inputs.warn(at.mistake(problem).fix(fix));
        None
    }

    pub(in crate::template) fn has(&self, kind: PluginKind, name: &str) -> Result<bool, Error> {
        match self.search(kind, name) {
            Ok(search) => Ok(matches!(search, Search::Found)),
            Err(Failure::NotInstalled) => Ok(false),
            Err(Failure::Broken(why)) => Err(invalid(why)),
        }
    }

    fn search(&self, kind: PluginKind, name: &str) -> Result<Search, Failure> {
        match self.exchange(&json!({ "search": kind, "name": name }))? {
            Reply::Value(found) => {
                Search::deserialize(found).map_err(|cause| Failure::Broken(cause.to_string()))
            }
            Reply::Error(why) => Ok(Search::Unavailable(why)),
            _ => {
                Err(Failure::Broken("Ansible's process gave an answer that makes no sense".into()))
            }
        }
    }
}
