//! The fields of a job's description.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{Error, SeqAccess, Visitor},
};

use super::{
    serial::Serial,
    values::{Amount, Content, DurationText},
};
use crate::{
    JobId, JobOrTask, PublicKey, limits,
    target::Target,
    wire::{Action, Json, Waits},
};

/// A job to submit. It has exactly one of `command`, `shell`, `script` and `module`.
///
/// The fields are named as the options of `hostq run` are. Where an option names a file or a
/// variable, the field holds its content, so that whoever receives a spec reads nothing for it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JobSpec {
    /// Names, globs, `label=value` terms, `&narrowings` and `!exclusions`, with commas between; or
    /// `pool:NAME`.
    pub target: String,
    /// A program and its arguments, run with no shell.
    pub command: Option<Vec<String>>,
    /// Text for the shell.
    pub shell: Option<String>,
    /// A script, run by its `#!` line or else in the shell.
    pub script: Option<Content>,
    /// The name of a built-in, a handler or an executable module.
    pub module: Option<String>,
    /// A module's input, which is any JSON, or a script's list of arguments.
    #[serde(default, deserialize_with = "on_one_line")]
    pub args: Option<Json>,
    /// Items. Each host, or the pool, gets one task for each.
    pub each: Option<Vec<String>>,
    /// Inputs of the module, in place of `args` and `each`. Each host, or the pool, gets one task
    /// for each.
    #[serde(default, deserialize_with = "each_on_one_line")]
    pub each_args: Option<Vec<Json>>,
    /// A name to find the job by.
    pub name: Option<String>,
    /// Tags to find the job by.
    #[serde(default)]
    pub tags: BTreeMap<String, String>,
    /// The job's ID, so that repeating the submit runs nothing twice; a new one by default.
    pub id: Option<JobId>,
    /// The host's shell for text, checks and scripts with no `#!` line; `/bin/sh` by default.
    pub executable: Option<String>,
    /// Variables to set.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// Variables to set, whose values are kept out of every record and masked in the output.
    #[serde(default)]
    pub secret_env: BTreeMap<String, String>,
    /// The folder on the host to start in; the user's home by default.
    pub cwd: Option<String>,
    /// The user to run as; the worker's own by default.
    pub user: Option<String>,
    /// Standard input; empty by default.
    pub stdin: Option<Content>,
    /// The time limit of each attempt; none by default.
    pub timeout: Option<DurationText>,
    /// A task that has not started within this long is `expired`; 24 hours by default.
    pub start_within: Option<DurationText>,
    /// No task starts before this long has passed.
    pub start_after: Option<DurationText>,
    /// No task starts before this time. A server holds the job until then.
    pub start_at: Option<Timestamp>,
    /// Jobs or tasks that must all succeed first. A server holds the job until then.
    #[serde(default)]
    pub after: Vec<JobOrTask>,
    /// As `after`, for those that must fail.
    #[serde(default)]
    pub after_failure: Vec<JobOrTask>,
    /// As `after`, for those that must end, in any way.
    #[serde(default)]
    pub after_any: Vec<JobOrTask>,
    /// While a job with this key is unfinished, a submit gives that job's ID and runs nothing.
    /// It needs a server.
    pub unique: Option<String>,
    /// Further attempts after one that failed or timed out.
    #[serde(default)]
    pub retries: u32,
    /// The wait before the first retry, doubled for each later one; a second by default.
    pub retry_delay: Option<DurationText>,
    /// Tasks with the same lock run one at a time on a host.
    pub lock: Option<String>,
    /// Of the tasks waiting on a host, the highest priority starts first.
    #[serde(default)]
    pub priority: i32,
    /// Makes the job a rollout, with at most this many tasks under way at a time. With a list of
    /// sizes, it goes in waves.
    pub serial: Option<Serial>,
    /// How many tasks of a rollout may fail before the rest are skipped; none by default.
    pub max_failures: Option<Amount>,
    /// Has a rollout wait for an approval after its first wave. It needs a server.
    #[serde(default)]
    pub approval: bool,
    /// Skips the tasks of hosts that take no work when their turn comes.
    #[serde(default)]
    pub skip_offline: bool,
    /// Starts the tasks on drained hosts too.
    #[serde(default)]
    pub even_if_drained: bool,
    /// Shell text that must exit 0 on the host before the task counts as succeeded.
    pub until: Option<String>,
    /// How many times to try `until`; 30 by default.
    pub until_tries: Option<u32>,
    /// The pause between tries of `until`; two seconds by default.
    pub until_every: Option<DurationText>,
    /// Reboots the host after the task has succeeded.
    #[serde(default)]
    pub reboot: bool,
    /// Reboots the host only if this shell text exits 0, whatever `reboot` says.
    pub reboot_if: Option<String>,
    /// A W3C trace context for the tasks. A malformed one is dropped.
    pub traceparent: Option<String>,
    /// Keeps the work and its items out of the history, and the output on the host. A play sets it
    /// for `no_log`, and rpc's `start` has a parameter for it. JSON has no such field.
    #[serde(skip)]
    pub confidential: bool,
    /// A copy or a fetch, in place of the four other actions. A copy names a path for its submitter
    /// to read, so JSON has no such field.
    #[serde(skip)]
    pub transfer: Option<Action>,
    /// Has the server hold the job even if it has nothing to wait for but its delay.
    #[serde(skip)]
    pub held: bool,
    /// The key whose work this is, when the server signs it.
    #[serde(skip)]
    pub requested_by: Option<PublicKey>,
}

impl JobSpec {
    /// The default of `until_tries`.
    pub const UNTIL_TRIES: u32 = 30;
    /// The default of `until_every`.
    pub const UNTIL_EVERY: DurationText = DurationText(std::time::Duration::from_secs(2));

    pub(crate) fn waits(&self) -> Waits {
        Waits {
            after: self.after.clone(),
            after_failure: self.after_failure.clone(),
            after_any: self.after_any.clone(),
            start_at: self.start_at,
            unique: self.unique.clone(),
            approval: self.approval,
            all_at_once: self.serial.is_none(),
        }
    }

    /// Whether only a server can release the job's tasks.
    pub fn needs_server(&self) -> bool {
        let has_parents =
            [&self.after, &self.after_failure, &self.after_any].iter().any(|ids| !ids.is_empty());
        has_parents
            || self.start_at.is_some()
            || self.unique.is_some()
            || self.approval
            || self.held
    }

    /// Whether the job needs a temporary worker for `localhost`.
    pub fn targets_localhost(&self) -> bool {
        Target::parse(&self.target).is_ok_and(|target| target.names_localhost())
    }
}

/// Equal arguments must give equal work however they were indented, or a repeated submit conflicts.
fn on_one_line<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Json>, D::Error> {
    let args = Option::<Json>::deserialize(from)?;
    args.as_ref().map(Json::encode).transpose().map_err(D::Error::custom)
}

/// It stops at the limit, since a list of tiny values takes thirty times its text in memory.
fn each_on_one_line<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Vec<Json>>, D::Error> {
    struct List;
    impl<'de> Visitor<'de> for List {
        type Value = Option<Vec<Json>>;

        fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
            formatter.write_str("a list")
        }

        fn visit_unit<E>(self) -> Result<Self::Value, E> {
            Ok(None)
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
            let mut all = Vec::new();
            while let Some(args) = list.next_element::<Json>()? {
                if all.len() == limits::TASKS {
                    return Err(Error::custom(format!("the limit is {} tasks", limits::TASKS)));
                }
                all.push(Json::rewrite(args.as_str(), |_| None).map_err(Error::custom)?);
            }
            Ok(Some(all))
        }
    }
    from.deserialize_any(List)
}

impl fmt::Debug for JobSpec {
    // The environment and arguments can hold secrets.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "JobSpec({:?})", self.target)
    }
}
