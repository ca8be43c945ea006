//! A task's result on one host, in the shape that Ansible registers.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use hostq_producer::{JobId, State, TaskStatus};
use jiff::Timestamp;
use minijinja::Value;
use serde_json::{Value as Json, json};

use crate::files::{Fetching, Sent};
use crate::payload::SKIPPED;
use crate::template::Vars;
use crate::{Mistake, Status};

pub(super) type Fields = serde_json::Map<String, Json>;

#[derive(Clone, Default)]
pub(super) struct Outcome {
    pub fields: Fields,
    pub effects: Vec<Effect>,
    /// The action did not run or did not answer, so `failed_when` and `until` do not apply.
    pub has_no_result: bool,
    pub speaks: bool,
    pub secret: bool,
    /// It may hold something of a vault's.
    pub has_read_vault: bool,
    pub ignored: bool,
    /// Its `until` never came true. That fails the task, unless `failed_when` has said otherwise.
    pub is_out_of_retries: bool,
    /// Its fields say `failed`, but the host goes on.
    pub is_pardoned: bool,
    /// It has been reported as it is now.
    pub is_shown: bool,
    /// This is the outcome of a whole loop. Its items' effects have been applied already.
    pub is_summary: bool,
    pub has_notified: bool,
    /// What `--diff` shows.
    pub diff: Option<String>,
    pub delegate: Option<String>,
    pub job: Option<JobId>,
}

/// What a task that succeeded does to the play.
#[derive(Clone)]
pub(super) enum Effect {
    Set(Vars),
    IncludeVars(Vars),
    Facts(Fields),
    /// `parents` are those of each of the `groups`.
    AddHost {
        name: String,
        groups: Vec<String>,
        parents: Vec<String>,
        vars: Vars,
    },
    Stats {
        data: Fields,
        per_host: bool,
        aggregate: bool,
    },
    Include {
        what: Included,
        index: usize,
        item: Arc<Vars>,
        label: Option<Json>,
    },
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Included {
    File(PathBuf),
    /// The arguments of an `include_role`.
    Role(BTreeMap<String, Value>),
}

/// Which of Ansible's result shapes to make from a job's row.
#[derive(Clone)]
pub(super) enum ResultForm {
    Command {
        cmd: Json,
        strips: bool,
        guarded: bool,
    },
    Raw {
        guarded: bool,
    },
    Module,
    /// `has_checksums` is false if nothing will read them, since they cost a reading of the source.
    Copy {
        sent: Sent,
        has_checksums: bool,
    },
    Fetch(Fetching),
    /// A `command` or `script` under `--check`, of which only `creates` and `removes` have run.
    Guards {
        is_script: bool,
    },
    Ping(Json),
    Reboot,
    Connection,
}

impl Outcome {
    pub fn of(fields: Json) -> Self {
        let mut outcome = Self::default();
        outcome.merge(fields);
        outcome
    }

    pub fn void(fields: Json) -> Self {
        let mut outcome = Self { has_no_result: true, ..Self::of(json!({"changed": false})) };
        outcome.merge(fields);
        outcome
    }

    pub fn error(mistake: &Mistake) -> Self {
        Self::void(json!({"failed": true, "msg": mistake.brief()}))
    }

    pub fn unreachable(why: &str) -> Self {
        Self::void(json!({"unreachable": true, "msg": why}))
    }

    /// Fails it for something that came after its action.
    pub fn fail(&mut self, mistake: &Mistake) {
        self.merge(json!({"failed": true, "msg": mistake.brief()}));
        (self.is_pardoned, self.is_shown) = (false, false);
    }

    pub fn merge(&mut self, fields: Json) {
        if let Json::Object(fields) = fields {
            self.fields.extend(fields);
        }
    }

    pub fn set(&mut self, name: &str, value: impl Into<Json>) {
        self.fields.insert(name.into(), value.into());
    }

    pub fn is(&self, name: &str) -> bool {
        self.fields
            .get(name)
            .is_some_and(|flag| flag.as_bool().unwrap_or(flag.as_i64().is_some_and(|n| n != 0)))
    }

    pub fn status(&self) -> Status {
        let ranked = [
            ("unreachable", Status::Unreachable),
            ("failed", Status::Failed),
            ("skipped", Status::Skipped),
            ("changed", Status::Changed),
        ];
        let counts = |name: &str| self.is(name) && !(name == "failed" && self.is_pardoned);
        ranked.into_iter().find(|(name, _)| counts(name)).map_or(Status::Ok, |(_, status)| status)
    }

    pub fn went_well(&self) -> bool {
        matches!(self.status(), Status::Ok | Status::Changed)
    }

    /// Reads a final row, whose output is whole.
    pub fn of_row(row: &TaskStatus, form: &ResultForm) -> Self {
        let reason = row.reason.clone().unwrap_or_else(|| row.state.to_string());
        let mut outcome = match (row.state, form) {
            (
                State::Succeeded | State::Failed,
                ResultForm::Command { .. } | ResultForm::Raw { .. },
            ) => process(row, form, &reason),
            (State::Succeeded | State::Failed, ResultForm::Module) => module(row, &reason),
            (State::Succeeded | State::Failed, ResultForm::Copy { sent, has_checksums }) => {
                let mut outcome = module(row, &reason);
                sent.complete_diffs(&mut outcome.fields);
                if let Some(path) = &sent.path {
                    outcome.set("src", path.to_string_lossy());
                }
                if let Some([sha1, md5]) = has_checksums.then(|| sent.checksums()).flatten() {
                    outcome.merge(json!({"checksum": sha1, "md5sum": md5}));
                }
                outcome
            }
            (State::Succeeded, ResultForm::Guards { is_script }) => {
                let (stdout, would_run) = (row.stdout.trim_end(), !row.stdout.starts_with(SKIPPED));
                let msg =
                    if would_run { "Command would have run if not in check mode" } else { stdout };
                let mut outcome = Self::of(
                    json!({"changed": would_run, "rc": 0, "stdout": stdout, "stderr": "", "msg": msg}),
                );
                outcome
                    .fields
                    .extend((*is_script && !would_run).then(|| ("skipped".into(), true.into())));
                outcome
            }
            (State::Succeeded, ResultForm::Ping(data)) if data == "crash" => {
                Self::of(json!({"failed": true, "msg": "boom"}))
            }
            (State::Succeeded, ResultForm::Ping(data)) => Self::of(json!({"ping": data})),
            (State::Succeeded, ResultForm::Connection) => Self::of(json!({})),
            (State::Succeeded, ResultForm::Reboot) => Self::of(
                json!({"changed": true, "rebooted": true, "elapsed": elapsed(row).as_secs()}),
            ),
            (State::Expired | State::Lost, _) => return Self::unreachable(&reason),
            _ => Self::of(json!({"failed": true, "msg": reason})),
        };
        if matches!(form, ResultForm::Reboot) {
            outcome.fields.entry("rebooted").or_insert(false.into());
        }
        for stream in ["stdout", "stderr"] {
            if let Some(Json::String(text)) = outcome.fields.get(stream) {
                let lines = lines(text);
                outcome.fields.entry(format!("{stream}_lines")).or_insert(lines);
            }
        }
        outcome
    }
}

/// As Python splits them: a carriage return alone ends a line too.
fn lines(text: &str) -> Json {
    text.replace("\r\n", "\n").split_terminator(['\n', '\r']).collect()
}

fn elapsed(row: &TaskStatus) -> std::time::Duration {
    let span = row.started_at.zip(row.finished_at).map(|(start, end)| end.duration_since(start));
    span.and_then(|span| span.try_into().ok()).unwrap_or_default()
}

fn process(row: &TaskStatus, form: &ResultForm, reason: &str) -> Outcome {
    let (strips, guarded) = match form {
        ResultForm::Command { strips, guarded, .. } => (*strips, *guarded),
        _ => (false, matches!(form, ResultForm::Raw { guarded: true })),
    };
    let rc = row.exit_code.or(row.signal.map(|signal| -signal));
    let was_skipped = guarded
        && rc == Some(0)
        && row.stdout.starts_with(SKIPPED)
        && row.stdout.lines().count() == 1;
    let output =
        |text: &str| if strips { text.trim_end_matches(['\r', '\n']) } else { text }.to_owned();
    let mut outcome = Outcome::of(json!({
        "changed": rc.is_some() && !was_skipped,
        // Ansible reports a program that could not be started with ENOENT's number.
        "rc": rc.unwrap_or(2),
        "stdout": output(&row.stdout),
        "stderr": output(&row.stderr),
        "failed": row.state != State::Succeeded,
        "msg": match rc {
            Some(0) if was_skipped => row.stdout.trim_end(),
            Some(0) if row.state == State::Succeeded => "",
            Some(0) | None => reason,
            Some(_) => "non-zero return code",
        },
    }));
    if let ResultForm::Command { cmd, .. } = form {
        let time = |time: Option<Timestamp>| {
            time.map(|time| {
                time.to_zoned(jiff::tz::TimeZone::UTC).strftime("%Y-%m-%d %H:%M:%S.%6f").to_string()
            })
        };
        let (seconds, micros) = (elapsed(row).as_secs(), elapsed(row).subsec_micros());
        let delta =
            format!("{}:{:02}:{:02}.{micros:06}", seconds / 3600, seconds / 60 % 60, seconds % 60);
        outcome.merge(json!({"cmd": cmd, "start": time(row.started_at), "end": time(row.finished_at), "delta": delta}));
    } else if was_skipped {
        outcome.set("skipped", true);
    }
    outcome
}

fn module(row: &TaskStatus, reason: &str) -> Outcome {
    let mut outcome = Outcome::of(
        match row.result.clone().or_else(|| serde_json::from_str(&row.stdout).ok()) {
            Some(fields @ Json::Object(_)) => fields,
            _ if row.state != State::Succeeded => {
                json!({"rc": row.exit_code, "module_stdout": row.stdout, "module_stderr": row.stderr})
            }
            other => json!({"result": other}),
        },
    );
    outcome.fields.shift_remove("invocation");
    // Only the play itself may say that a host is out of reach.
    outcome.fields.shift_remove("unreachable");
    let bad_code = outcome.fields.get("rc").is_some_and(|rc| rc.as_i64().is_some_and(|rc| rc != 0));
    if row.state != State::Succeeded || (bad_code && !outcome.fields.contains_key("failed")) {
        outcome.set("failed", true);
        outcome.fields.entry("msg").or_insert(reason.into());
    }
    if let Some(Json::Object(facts)) = outcome.fields.get("ansible_facts") {
        outcome.effects.push(Effect::Facts(facts.clone()));
    }
    outcome
}
