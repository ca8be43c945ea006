//! Describing a job.

mod check;
mod record;

use std::{collections::BTreeMap, fmt, str::FromStr, time::Duration};

use hostq_shared::{
    HostName, JobId, limits, text,
    wire::{Action, Bytes, Check, Json, Reboot, Work, milliseconds},
};
use serde::Serialize;

use crate::{Error, target::Target};

/// Work for a target: one task for each host, or for each host and item.
///
/// A target is a comma-separated list of names, globs, `label=value` terms and `!exclusions`.
/// `all` is every host, and `pool:NAME` is any one worker of that pool. Nothing is checked until
/// the job is submitted.
#[derive(Clone)]
#[must_use]
pub struct Job {
    pub(crate) target: String,
    pub(crate) work: Work,
    pub(crate) secrets: BTreeMap<String, String>,
    pub(crate) items: Option<Vec<String>>,
    /// The bytes of all the items that [`Job::each`] has taken.
    item_bytes: usize,
    pub(crate) name: Option<String>,
    pub(crate) tags: BTreeMap<String, String>,
    pub(crate) id: Option<JobId>,
    pub(crate) may_exist: bool,
    pub(crate) start_after: Duration,
    pub(crate) start_within: Option<Duration>,
    pub(crate) serial: Option<Amount>,
    pub(crate) max_failures: Option<Amount>,
    pub(crate) skip_offline: bool,
    pub(crate) traceparent: Option<String>,
    pub(crate) local_scope: Option<JobId>,
    pub(crate) retry: Option<Retry>,
    unencodable_args: Option<String>,
}

/// The part of an earlier job that a retry runs again.
#[derive(Clone)]
pub(crate) struct Retry {
    pub(crate) of: JobId,
    pub(crate) hosts: Vec<HostName>,
    /// The number of items, which the picks count on.
    pub(crate) items: Option<usize>,
    pub(crate) picks: Vec<u32>,
}

/// A number of tasks, or a share of the job's. It parses from `3` or `25%`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Amount {
    /// This many.
    Tasks(u32),
    /// This share, rounded down.
    Percent(u32),
}

impl Amount {
    fn of(self, size: u32) -> u32 {
        match self {
            Self::Tasks(count) => count,
            Self::Percent(share) => (u64::from(size) * u64::from(share.min(100)) / 100) as u32,
        }
    }
}

impl From<u32> for Amount {
    fn from(tasks: u32) -> Self {
        Self::Tasks(tasks)
    }
}

impl FromStr for Amount {
    type Err = Error;

    fn from_str(typed: &str) -> Result<Self, Error> {
        let amount = match typed.strip_suffix('%') {
            Some(share) => share.parse().ok().filter(|share| *share <= 100).map(Self::Percent),
            None => typed.parse().ok().map(Self::Tasks),
        };
        let shown = text::quoted(typed);
        amount.ok_or_else(|| {
            Error::Invalid(format!("{shown} is neither a number like 3 nor a share like 25%"))
        })
    }
}

fn strings(words: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    words.into_iter().map(Into::into).collect()
}

impl Job {
    pub(crate) fn new(target: impl Into<String>, work: Work) -> Self {
        Self {
            target: target.into(),
            work,
            secrets: BTreeMap::new(),
            items: None,
            item_bytes: 0,
            name: None,
            tags: BTreeMap::new(),
            id: None,
            may_exist: false,
            start_after: Duration::ZERO,
            start_within: None,
            serial: None,
            max_failures: None,
            skip_offline: false,
            traceparent: None,
            local_scope: None,
            retry: None,
            unencodable_args: None,
        }
    }

    /// Runs a program with its arguments, with no shell.
    pub fn command(
        target: impl Into<String>,
        argv: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        Self::new(target, Work::new(Action::Command(strings(argv))))
    }

    /// Runs text in the shell.
    pub fn shell(target: impl Into<String>, text: impl Into<String>) -> Self {
        Self::new(target, Work::new(Action::Shell(text.into())))
    }

    /// Sends a script and runs it, by its `#!` line or else in the shell.
    pub fn script(
        target: impl Into<String>,
        content: impl Into<Vec<u8>>,
        args: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        Self::new(
            target,
            Work::new(Action::Script { content: Bytes(content.into()), args: strings(args) }),
        )
    }

    /// Runs a handler, a built-in or an executable module, with `args` as its input.
    pub fn module(
        target: impl Into<String>,
        name: impl Into<String>,
        args: impl Serialize,
    ) -> Self {
        let args = Json::encode(&args);
        let unencodable_args = args.as_ref().err().map(ToString::to_string);
        let action = Action::Module { name: name.into(), args: args.unwrap_or_default() };
        Self { unencodable_args, ..Self::new(target, Work::new(action)) }
    }

    /// Adds a task for each item, in order. A process gets its item as `$HOSTQ_ITEM`, and a
    /// handler from its context.
    ///
    /// Over all calls, a job may have 5,000,000 items, of 256 MiB together. Past either limit the
    /// iterator is read no further, and the submit is refused.
    pub fn each(mut self, items: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let (taken, mut offered) = (self.items.get_or_insert_default(), items.into_iter());
        while taken.len() <= limits::TASKS
            && self.item_bytes <= limits::ALL_ITEMS
            && let Some(item) = offered.next().map(Into::<String>::into)
        {
            self.item_bytes += item.len();
            taken.push(item);
        }
        self
    }

    /// A name to find the job by.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// A tag to find the job by.
    pub fn tag(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.tags.insert(key.into(), value.into());
        self
    }

    /// Uses this ID, so that repeating the submit runs nothing twice on a host. That costs a
    /// scan of the history, from two minutes before the ID was made. The same ID with different
    /// work is [`Error::Conflict`].
    pub fn id(mut self, id: JobId) -> Self {
        (self.id, self.may_exist) = (Some(id), true);
        self
    }

    /// The shell for shell text and checks; `/bin/sh` by default.
    pub fn executable(mut self, path: impl Into<String>) -> Self {
        self.work.executable = Some(path.into());
        self
    }

    /// Sets a variable in the task's environment.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.work.env.insert(name.into(), value.into());
        self
    }

    /// Sets a variable whose value reaches no history, store or log, and is masked in the output.
    /// It is plain text while it waits in the task queue and in the worker's journal.
    pub fn secret_env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.secrets.insert(name.into(), value.into());
        self.work.secret_env = self.secrets.keys().cloned().collect();
        self
    }

    /// The folder to start in; the user's home by default.
    pub fn cwd(mut self, folder: impl Into<String>) -> Self {
        self.work.cwd = Some(folder.into());
        self
    }

    /// The user to run as; the worker's own by default.
    pub fn user(mut self, user: impl Into<String>) -> Self {
        self.work.user = Some(user.into());
        self
    }

    /// The process's standard input; empty by default.
    pub fn stdin(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.work.stdin = Some(Bytes(bytes.into()));
        self
    }

    /// Ends an attempt, with all its descendants, after this long; no limit by default.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.work.timeout_ms = Some(milliseconds(limit));
        self
    }

    /// A task that has not started within this long is `expired`; 24 hours by default.
    pub fn start_within(mut self, limit: Duration) -> Self {
        self.start_within = Some(limit);
        self
    }

    /// No task starts before this long has passed. [`Job::start_within`] counts from then.
    pub fn start_after(mut self, delay: Duration) -> Self {
        self.start_after = delay;
        self
    }

    /// Further attempts after one that failed or timed out; none by default.
    pub fn retries(mut self, retries: u32) -> Self {
        self.work.retries = retries;
        self
    }

    /// The wait before the first retry; a second by default. Each later wait is twice the one
    /// before, up to an hour, and each is longer by up to a quarter at random.
    pub fn retry_delay(mut self, delay: Duration) -> Self {
        self.work.retry_delay_ms = Some(milliseconds(delay));
        self
    }

    /// Tasks with the same lock run one at a time on a host, across jobs. Not for pools.
    pub fn lock(mut self, name: impl Into<String>) -> Self {
        self.work.lock = Some(name.into());
        self
    }

    /// Of the tasks waiting on a host, the highest starts first; 0 by default. Not for pools.
    pub fn priority(mut self, priority: i32) -> Self {
        self.work.priority = priority;
        self
    }

    /// After the action, tries a shell check on the host until it exits 0, and fails the task
    /// when it is out of tries. The action is not run again.
    pub fn until(mut self, check: impl Into<String>, tries: u32, every: Duration) -> Self {
        self.work.until = Some(Check { shell: check.into(), tries, every_ms: milliseconds(every) });
        self
    }

    /// Reboots the host after the action has succeeded. The task ends when the host is back.
    pub fn reboot(mut self) -> Self {
        self.work.reboot = Some(Reboot::default());
        self
    }

    /// As [`Job::reboot`], but only if a shell check exits 0.
    pub fn reboot_if(mut self, check: impl Into<String>) -> Self {
        self.work.reboot = Some(Reboot { only_if: Some(check.into()) });
        self
    }

    /// Makes the job a rollout: at most this many tasks at a time, in order. It advances while
    /// the [`Watch`](crate::Watch) from [`Client::start`](crate::Client::start) lives.
    pub fn serial(mut self, window: impl Into<Amount>) -> Self {
        self.serial = Some(window.into());
        self
    }

    /// How many tasks of a rollout may fail before the rest are `skipped`; none by default.
    pub fn max_failures(mut self, budget: impl Into<Amount>) -> Self {
        self.max_failures = Some(budget.into());
        self
    }

    /// Skips the tasks of hosts that are offline, drained or stuck when their turn comes. That is
    /// not a failure.
    pub fn skip_offline(mut self) -> Self {
        self.skip_offline = true;
        self
    }

    /// A W3C trace context for the task's span and its `$TRACEPARENT`. A malformed one is dropped.
    pub fn traceparent(mut self, traceparent: impl Into<String>) -> Self {
        self.traceparent = Some(traceparent.into()).filter(|value| check::is_traceparent(value));
        self
    }

    /// Uses an ID that the caller knows to be unused, with no look-up.
    #[doc(hidden)]
    pub fn fresh_id(mut self, id: JobId) -> Self {
        (self.id, self.may_exist) = (Some(id), false);
        self
    }

    /// Keeps the work and items out of the history, and the output on the host.
    #[doc(hidden)]
    pub fn confidential(mut self) -> Self {
        self.work.confidential = true;
        self
    }

    /// Sends the tasks of `localhost` to the temporary worker that was started for `scope`.
    #[doc(hidden)]
    pub fn local_scope(mut self, scope: JobId) -> Self {
        self.local_scope = Some(scope);
        self
    }

    #[doc(hidden)]
    pub fn is_rollout(&self) -> bool {
        self.serial.is_some()
    }

    /// Whether the job needs a temporary worker for `localhost`.
    #[doc(hidden)]
    pub fn targets_localhost(&self) -> bool {
        Target::parse(&self.target).is_ok_and(|target| target.names_localhost())
    }
}

impl fmt::Debug for Job {
    // The environment and arguments can hold secrets.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Job")
            .field("target", &self.target)
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}
