//! What hostq does not have built in, it asks of the submitter's Ansible, in one resident process.

mod names;
mod process;
#[cfg(test)]
mod tests;
mod wire;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use hostq_shared::digest;
use minijinja::value::Object;
use minijinja::{Error, ErrorKind, Value};
use serde::Serialize;
use serde_json::{Value as Json, json};

use self::names::Mention;
#[cfg(test)]
pub(super) use self::process::pythons;
use self::process::{Failure, Process, Reply};
pub(super) use self::wire::Foreign;
use super::python::{self, Arguments};
use super::value::{Answer, describe, invalid, is_undefined, undefined};
use super::{Origin, Scope, limits};
use crate::source::lock;

const INSTALL: &str = "install ansible-core on this machine, as with `pipx install ansible-core`";
const PLUGIN_FOLDERS: [&str; 4] =
    ["filter_plugins", "test_plugins", "lookup_plugins", "collections"];

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum PluginKind {
    Filter,
    Test,
    Lookup,
}

impl PluginKind {
    pub fn word(self) -> &'static str {
        match self {
            Self::Filter => "filter",
            Self::Test => "test",
            Self::Lookup => "lookup",
        }
    }
}

/// Something to be done in Python.
pub(super) struct Question {
    /// A plugin's kind, `operator`, `method` or `attribute`.
    kind: &'static str,
    name: String,
    arguments: Arguments,
}

impl Question {
    fn new(kind: &'static str, name: &str, first: Option<&Value>, rest: &Arguments) -> Self {
        let positional = first.into_iter().chain(&rest.positional).cloned().collect();
        Self {
            kind,
            name: name.into(),
            arguments: Arguments { positional, named: rest.named.clone() },
        }
    }

    pub fn plugin(
        kind: PluginKind,
        name: &str,
        input: Option<&Value>,
        arguments: &Arguments,
    ) -> Self {
        Self::new(kind.word(), name, input, arguments)
    }

    pub fn operator<const N: usize>(operator: &str, operands: [&Value; N]) -> Self {
        let positional = operands.into_iter().cloned().collect();
        Self::new("operator", operator, None, &Arguments { positional, named: Vec::new() })
    }

    pub fn method(receiver: &Value, name: &str, arguments: &Arguments) -> Self {
        Self::new("method", name, Some(receiver), arguments)
    }

    pub fn attribute(receiver: &Value, name: &str) -> Self {
        Self::new("attribute", name, Some(receiver), &Arguments::default())
    }
}

/// The submitter's Ansible. Python starts when it is first needed.
#[derive(Default)]
pub(crate) struct Ansible {
    connection: Mutex<Connection>,
    /// The names that checks have met since the last [`Ansible::verify`].
    mentions: Mutex<Vec<Mention>>,
    answers: Mutex<Answers>,
}

#[derive(Default)]
struct Connection {
    playbook_folders: Vec<PathBuf>,
    role_folders: Vec<PathBuf>,
    process: Option<Process>,
    is_missing: bool,
}

/// What plugins have answered. The history gets only digests of this, since any answer may be secret.
#[derive(Default)]
struct Answers {
    /// The first plugin of the current evaluation, and a digest of all its answers so far.
    unnoted: Option<(String, String)>,
    notes_by_host: HashMap<Arc<str>, u64>,
}

impl Ansible {
    /// Names a playbook's folder, which may hold plugins and collections.
    pub fn add_playbook_folder(&self, folder: &Path) {
        self.add_folder(folder, |connection| &mut connection.playbook_folders);
    }

    /// Names a role's folder, which may hold plugins.
    pub fn add_role_folder(&self, folder: &Path) {
        self.add_folder(folder, |connection| &mut connection.role_folders);
    }

    fn add_folder(&self, folder: &Path, list: fn(&mut Connection) -> &mut Vec<PathBuf>) {
        let mut connection = lock(&self.connection);
        let folder = std::path::absolute(folder).unwrap_or_else(|_| folder.into());
        if !list(&mut connection).contains(&folder)
            && PLUGIN_FOLDERS.iter().any(|name| folder.join(name).is_dir())
        {
            list(&mut connection).push(folder);
            // Ansible remembers which plugins it has not found, so it must start anew.
            connection.process = None;
        }
    }

    /// Acts as if Ansible were not installed.
    #[cfg(test)]
    pub(super) fn hide(&self) {
        lock(&self.connection).is_missing = true;
    }

    /// The lock is held for one message only, since a reply may ask for a variable that borrows too.
    fn exchange(&self, message: &Json) -> Result<Reply, Failure> {
        let connection = &mut *lock(&self.connection);
        if connection.is_missing {
            return Err(Failure::NotInstalled);
        }
        let setup = || json!({ "playbook_folders": connection.playbook_folders, "role_folders": connection.role_folders });
        let started = connection.process.take().map_or_else(|| Process::start(&setup()), Ok);
        connection.is_missing = matches!(started, Err(Failure::NotInstalled));
        let mut process = started?;
        let reply = process.exchange(message)?;
        connection.process = Some(process);
        Ok(reply)
    }

    /// Notes a digest of what plugins answered in the evaluation that has just ended. A resumed play
    /// asks again, and stops if the answers differ.
    pub(super) fn note_answers(&self, origin: &Origin) {
        let mut answers = lock(&self.answers);
        let Some((plugin, content)) = answers.unnoted.take() else { return };
        let count = answers.notes_by_host.entry(origin.host.clone()).or_default();
        *count += 1;
        let key = format!("{} borrowed {count}", origin.host);
        origin.replay.compare_secret(key, &content, &format!("the answer of the {plugin}"));
    }

    fn add_answer(&self, question: &Question, answer: &str) {
        let mut answers = lock(&self.answers);
        let first = || (format!("{} `{}`", question.kind, question.name), String::new());
        let (_, so_far) = answers.unnoted.get_or_insert_with(first);
        *so_far = digest(format!("{so_far} {answer}").as_bytes());
    }
}

impl Scope {
    pub(super) fn borrow(self: &Arc<Self>, question: &Question) -> Answer {
        self.ask(question).unwrap_or_else(|failure| {
            Err(limits::refuse(match failure {
                Failure::NotInstalled => {
                    format!("the {} `{}` is not built in; {INSTALL}", question.kind, question.name)
                }
                Failure::Broken(why) => {
                    format!("cannot use the {} `{}`: {why}", question.kind, question.name)
                }
            }))
        })
    }

    /// hostq's own answer, or if that is an error, Ansible's.
    pub(super) fn or_borrow(
        self: &Arc<Self>,
        own: Answer,
        question: impl FnOnce() -> Question,
    ) -> Answer {
        let error = match own {
            Err(error) if !is_undefined(&error) && error.kind() != ErrorKind::OutOfFuel => error,
            own => return own,
        };
        let is_unsupported = error.kind() == ErrorKind::UnknownMethod;
        match self.ask(&question()) {
            Ok(Err(theirs)) if !is_unsupported && !is_undefined(&theirs) => {
                Err(invalid(format!("{}; Ansible says: {}", describe(&error), describe(&theirs))))
            }
            Ok(answer) => answer,
            Err(_) if !is_unsupported => Err(error),
            Err(Failure::NotInstalled) => {
                Err(limits::refuse(format!("{}; {INSTALL}", describe(&error))))
            }
            Err(Failure::Broken(why)) => {
                Err(limits::refuse(format!("{}, and {why}", describe(&error))))
            }
        }
    }

    /// Python's `str`.
    pub(super) fn text_of(self: &Arc<Self>, value: &Value) -> Result<String, Error> {
        python::text(value).or_else(|error| {
            python::text(&self.or_borrow(Err(error), || Question::operator("str", [value]))?)
        })
    }

    fn ask(self: &Arc<Self>, question: &Question) -> Result<Answer, Failure> {
        let ansible = &self.origin.replay.inputs.ansible;
        if lock(&ansible.connection).is_missing {
            return Err(Failure::NotInstalled);
        }
        let mut message = match self.request(question) {
            Ok(request) => request,
            Err(error) => return Ok(Err(error)),
        };
        let plugin = [PluginKind::Filter, PluginKind::Test, PluginKind::Lookup]
            .into_iter()
            .find(|kind| kind.word() == question.kind);
        let is_unknown =
            || plugin.is_some_and(|kind| !ansible.has(kind, &question.name).unwrap_or(false));
        loop {
            let (answer, content) = match ansible.exchange(&message)? {
                Reply::WantsNames => {
                    message = json!({ "reply": self.names() });
                    continue;
                }
                Reply::WantsVariable(name) => {
                    let value = self.get_value(&name.into()).unwrap_or_default();
                    message = json!({ "reply": wire::encode(&value).unwrap_or_else(|error| wire::marker(&error)) });
                    continue;
                }
                Reply::Value(value) => (wire::decode(&value), value.to_string()),
                Reply::Method => {
                    let (receiver, name) = (
                        question.arguments.positional.first().cloned().into(),
                        question.name.clone(),
                    );
                    (
                        Ok(Value::from_object(python::objects::Method { receiver, name })),
                        String::new(),
                    )
                }
                Reply::Undefined(why) => (Err(undefined(why)), "undefined".into()),
                Reply::Error(why) if is_unknown() => return Ok(Err(limits::refuse(why))),
                Reply::Error(why) => (Err(invalid(why)), "an error".into()),
            };
            if plugin.is_some() {
                ansible.add_answer(question, &content);
            }
            return Ok(answer);
        }
    }

    fn request(&self, question: &Question) -> Result<Json, Error> {
        // About what a call of Python costs, in steps of a template.
        limits::spend(500)?;
        let Arguments { positional, named } = &question.arguments;
        let arguments =
            python::tuple([positional.clone().into(), Value::from_pairs(named.clone())]);
        let origin = &self.origin;
        let folders = origin.folders.iter().map(|folder| super::builtin::absolute(folder));
        let is_salted = super::builtin::short_name(&question.name) == "password_hash";
        Ok(json!({
            "kind": question.kind,
            "name": question.name,
            "arguments": wire::encode(&arguments)?,
            "search_path": folders.map(|folder| Ok(folder?.display().to_string())).collect::<Result<Vec<_>, Error>>()?,
            "seed": is_salted.then(|| origin.replay.seed(&origin.host)),
        }))
    }
}
