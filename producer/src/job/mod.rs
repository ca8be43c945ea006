//! Describing a job.

mod record;
#[cfg(test)]
mod tests;

use std::{fmt, str::FromStr, sync::Arc, time::Duration};

use hostq_shared::{
    HostName, JobExt, JobId, JobOrTask, limits,
    spec::{self, Checked, DurationText, JobSpec, Serial},
    wire::{Action, Json, TaskSet},
};
use jiff::Timestamp;
use serde::Serialize;

pub(crate) use self::record::is_traceparent;
use crate::{Error, Source, files::OnUpload};

/// Work for a target: one task for each host, or for each host and item.
///
/// A target is a comma-separated list of names, globs, `label=value` terms and `!exclusions`.
/// A term that begins with `&` narrows the rest, as in `role=web,&dc=a`. `all` is every host, and
/// `pool:NAME` is any one worker of that pool. Nothing is checked until the job is submitted.
#[derive(Clone)]
#[must_use]
pub struct Job {
    pub(crate) spec: JobSpec,
    /// The bytes of all the items, or tasks' arguments, in `spec`.
    item_bytes: usize,
    /// Whether the ID may have been submitted before, so that the history must be searched for it.
    pub(crate) may_exist: bool,
    pub(crate) local_scope: Option<JobId>,
    step_of: Option<JobId>,
    pub(crate) retry: Option<Retry>,
    /// Set by a caller, whose calls are the tasks: the trace context of each.
    pub(crate) calls: Option<Vec<Option<String>>>,
    /// What a copy sends, until it has been read.
    pub(crate) source: Option<Source>,
    pub(crate) on_upload: Option<OnUpload>,
    unencodable_args: Option<String>,
}

/// The part of an earlier job that a retry runs again.
#[derive(Clone)]
pub(crate) struct Retry {
    pub(crate) of: JobId,
    /// Their numbers in that job.
    pub(crate) tasks: TaskSet,
    pub(crate) hosts: Vec<HostName>,
    /// The number of items. `picks` are indexes into hosts times items, so it must not change.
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
    fn in_spec(self) -> spec::Amount {
        match self {
            Self::Tasks(count) => spec::Amount::Tasks(count),
            Self::Percent(share) => spec::Amount::Percent(share),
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
        Ok(match typed.parse().map_err(Error::invalid)? {
            spec::Amount::Tasks(count) => Self::Tasks(count),
            spec::Amount::Percent(share) => Self::Percent(share),
        })
    }
}

fn strings(words: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    words.into_iter().map(Into::into).collect()
}

impl Job {
    fn new(target: impl Into<String>, action: JobSpec) -> Self {
        Self::from_spec(JobSpec { target: target.into(), ..action })
    }

    /// Runs a program with its arguments, with no shell.
    pub fn command(
        target: impl Into<String>,
        argv: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        Self::new(target, JobSpec { command: Some(strings(argv)), ..JobSpec::default() })
    }

    /// Runs text in the shell.
    pub fn shell(target: impl Into<String>, text: impl Into<String>) -> Self {
        Self::new(target, JobSpec { shell: Some(text.into()), ..JobSpec::default() })
    }

    /// Sends a script and runs it, by its `#!` line or else in the shell.
    pub fn script(
        target: impl Into<String>,
        content: impl Into<Vec<u8>>,
        args: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        let (script, args) = (Some(content.into().into()), Some(Json::of(&strings(args))));
        Self::new(target, JobSpec { script, args, ..JobSpec::default() })
    }

    /// Runs a handler, a built-in or an executable module, with `args` as its input.
    pub fn module(
        target: impl Into<String>,
        name: impl Into<String>,
        args: impl Serialize,
    ) -> Self {
        let args = Json::encode(&args);
        let unencodable_args = args.as_ref().err().map(ToString::to_string);
        let action = JobSpec { module: Some(name.into()), args: args.ok(), ..JobSpec::default() };
        Self { unencodable_args, ..Self::new(target, action) }
    }

    /// Adds a task for each item, in order. A process gets its item as `$HOSTQ_ITEM`, and a
    /// handler from its context.
    ///
    /// Over all calls, a job may have 5,000,000 items, of 256 MiB together. Past either limit the
    /// iterator is read no further, and the submit is refused.
    pub fn each(mut self, items: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let (taken, mut offered) = (self.spec.each.get_or_insert_default(), items.into_iter());
        while taken.len() <= limits::TASKS
            && self.item_bytes <= limits::ALL_ITEMS
            && let Some(item) = offered.next().map(Into::<String>::into)
        {
            self.item_bytes += item.len();
            taken.push(item);
        }
        self
    }

    /// Adds a task for each value, in order, with that value as the module's input. Make the job
    /// with `()` as its arguments, and with no items. A task's [`item`](crate::TaskStatus::item) is
    /// then its arguments as JSON text.
    ///
    /// One task's arguments may have 1 MiB. The limits of [`Job::each`] apply to all together.
    pub fn each_args(mut self, all: impl IntoIterator<Item = impl Serialize>) -> Self {
        let (taken, mut offered) = (self.spec.each_args.get_or_insert_default(), all.into_iter());
        while taken.len() <= limits::TASKS
            && self.item_bytes <= limits::ALL_ITEMS
            && self.unencodable_args.is_none()
            && let Some(args) = offered.next()
        {
            match Json::encode(&args) {
                Ok(args) => {
                    self.item_bytes += args.as_str().len();
                    taken.push(args);
                }
                Err(why) => self.unencodable_args = Some(format!("task {}: {why}", taken.len())),
            }
        }
        self
    }

    /// A name to find the job by.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.spec.name = Some(name.into());
        self
    }

    /// A tag to find the job by.
    pub fn tag(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.spec.tags.insert(key.into(), value.into());
        self
    }

    /// Uses this ID, so that repeating the submit runs nothing twice on a host. That costs a
    /// scan of the history, from two minutes before the ID was made. The same ID with different
    /// work is [`Error::Conflict`].
    pub fn id(mut self, id: JobId) -> Self {
        (self.spec.id, self.may_exist) = (Some(id), true);
        self
    }

    /// The shell for shell text and checks; `/bin/sh` by default.
    pub fn executable(mut self, path: impl Into<String>) -> Self {
        self.spec.executable = Some(path.into());
        self
    }

    /// Sets a variable in the task's environment.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.spec.env.insert(name.into(), value.into());
        self
    }

    /// Sets a variable whose value reaches no history, store or log, and is masked in the output.
    /// It is plain text while it waits in the task queue and in the worker's journal.
    pub fn secret_env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.spec.secret_env.insert(name.into(), value.into());
        self
    }

    /// The folder to start in; the user's home by default.
    pub fn cwd(mut self, folder: impl Into<String>) -> Self {
        self.spec.cwd = Some(folder.into());
        self
    }

    /// The user to run as; the worker's own by default.
    pub fn user(mut self, user: impl Into<String>) -> Self {
        self.spec.user = Some(user.into());
        self
    }

    /// The process's standard input; empty by default.
    pub fn stdin(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.spec.stdin = Some(bytes.into().into());
        self
    }

    /// Ends an attempt, with all its descendants, after this long; no limit by default.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.spec.timeout = Some(DurationText(limit));
        self
    }

    /// A task that has not started within this long is `expired`; 24 hours by default.
    pub fn start_within(mut self, limit: Duration) -> Self {
        self.spec.start_within = Some(DurationText(limit));
        self
    }

    /// No task starts before this long has passed. [`Job::start_within`] counts from then.
    pub fn start_after(mut self, delay: Duration) -> Self {
        self.spec.start_after = Some(DurationText(delay));
        self
    }

    /// Further attempts after one that failed or timed out; none by default.
    pub fn retries(mut self, retries: u32) -> Self {
        self.spec.retries = retries;
        self
    }

    /// The wait before the first retry; a second by default. Each later wait is twice the one
    /// before, up to an hour, and each is longer by up to a quarter at random.
    pub fn retry_delay(mut self, delay: Duration) -> Self {
        self.spec.retry_delay = Some(DurationText(delay));
        self
    }

    /// Tasks with the same lock run one at a time on a host, across jobs. Not for pools.
    pub fn lock(mut self, name: impl Into<String>) -> Self {
        self.spec.lock = Some(name.into());
        self
    }

    /// Of the tasks waiting on a host, the highest starts first; 0 by default. Not for pools.
    pub fn priority(mut self, priority: i32) -> Self {
        self.spec.priority = priority;
        self
    }

    /// After the action, tries a shell check on the host until it exits 0, and fails the task
    /// when it is out of tries. The action is not run again.
    pub fn until(mut self, check: impl Into<String>, tries: u32, every: Duration) -> Self {
        self.spec.until = Some(check.into());
        (self.spec.until_tries, self.spec.until_every) = (Some(tries), Some(DurationText(every)));
        self
    }

    /// Reboots the host after the action has succeeded. The task ends when the host is back.
    pub fn reboot(mut self) -> Self {
        (self.spec.reboot, self.spec.reboot_if) = (true, None);
        self
    }

    /// As [`Job::reboot`], but only if a shell check exits 0.
    pub fn reboot_if(mut self, check: impl Into<String>) -> Self {
        self.spec.reboot_if = Some(check.into());
        self
    }

    /// Has a server hold the job until `parent`, a job or a task, has succeeded. If that ends in
    /// another way, this job is `skipped`. With several parents, all their conditions must hold.
    pub fn after(mut self, parent: impl Into<JobOrTask>) -> Self {
        self.spec.after.push(parent.into());
        self
    }

    /// As [`Job::after`], until `parent` has ended with a task that failed.
    pub fn after_failure(mut self, parent: impl Into<JobOrTask>) -> Self {
        self.spec.after_failure.push(parent.into());
        self
    }

    /// As [`Job::after`], until `parent` has ended in any way.
    pub fn after_any(mut self, parent: impl Into<JobOrTask>) -> Self {
        self.spec.after_any.push(parent.into());
        self
    }

    /// Has a server hold the job until this time, however far off.
    pub fn start_at(mut self, time: Timestamp) -> Self {
        self.spec.start_at = Some(time);
        self
    }

    /// While a job with this key is unfinished, a submit gives that job's ID and runs nothing. It
    /// needs a server.
    pub fn unique(mut self, key: impl Into<String>) -> Self {
        self.spec.unique = Some(key.into());
        self
    }

    /// Has a server drive the rollout, and wait after its first wave for
    /// [`Client::approve`](crate::Client::approve).
    pub fn approval(mut self) -> Self {
        self.spec.approval = true;
        self
    }

    /// Makes the job a rollout: at most this many tasks at a time, in order. It advances while the
    /// [`Watch`](crate::Watch) from [`Client::start`](crate::Client::start) lives. With
    /// [`Client::submit`](crate::Client::submit), a server drives it instead.
    pub fn serial(mut self, window: impl Into<Amount>) -> Self {
        self.spec.serial = Some(Serial::Window(window.into().in_spec()));
        self
    }

    /// Makes the job a rollout in waves of these sizes, in place of [`Job::serial`]. A wave starts
    /// when the one before has ended, and the last size repeats.
    pub fn waves(mut self, sizes: impl IntoIterator<Item = impl Into<Amount>>) -> Self {
        let sizes = sizes.into_iter().map(|size| Into::<Amount>::into(size).in_spec());
        self.spec.serial = Some(Serial::Waves(sizes.collect()));
        self
    }

    /// How many tasks of a rollout may fail before the rest are `skipped`; none by default.
    pub fn max_failures(mut self, budget: impl Into<Amount>) -> Self {
        self.spec.max_failures = Some(budget.into().in_spec());
        self
    }

    /// Skips the tasks of hosts that are offline, drained or stuck when their turn comes. That is
    /// not a failure.
    pub fn skip_offline(mut self) -> Self {
        self.spec.skip_offline = true;
        self
    }

    /// Starts the tasks on drained hosts too, which stay drained. Not for pools, and workers reject
    /// it from a key with limits.
    pub fn even_if_drained(mut self) -> Self {
        self.spec.even_if_drained = true;
        self
    }

    /// A W3C trace context for the task's span and its `$TRACEPARENT`. A malformed one is dropped.
    pub fn traceparent(mut self, traceparent: impl Into<String>) -> Self {
        self.spec.traceparent = Some(traceparent.into());
        self
    }

    /// Refuses a job that is malformed or past a limit, with the [`Error::Invalid`] that a submit
    /// would give. It needs no broker, and so cannot tell whether the target matches any host.
    pub fn check(&self) -> Result<(), Error> {
        self.checked().map(drop)
    }

    /// The spec's check, and the two mistakes that only a builder can make.
    pub(crate) fn checked(&self) -> Result<Checked, Error> {
        let JobSpec { each, each_args, .. } = &self.spec;
        let items = each.as_ref().map(Vec::len).or(each_args.as_ref().map(Vec::len));
        if let Some(why) = &self.unencodable_args {
            Err(Error::Invalid(format!("the module's arguments are not JSON: {why}")))
        } else if self.retry.as_ref().is_some_and(|retry| retry.items != items) {
            Err(Error::invalid("a retry has the items of its failed tasks, and takes no more"))
        } else {
            self.spec.check().map_err(Error::invalid)
        }
    }
}

impl JobExt for Job {
    fn from_spec(spec: JobSpec) -> Self {
        let all_args = spec.each_args.iter().flatten().map(|args| args.as_str().len());
        Self {
            item_bytes: spec.each.iter().flatten().map(String::len).chain(all_args).sum(),
            may_exist: spec.id.is_some(),
            source: spec.transfer.as_ref().and_then(Source::named_in),
            on_upload: None,
            spec,
            local_scope: None,
            step_of: None,
            retry: None,
            calls: None,
            unencodable_args: None,
        }
    }

    fn spec(&self) -> &JobSpec {
        &self.spec
    }

    fn fresh_id(self, id: JobId) -> Self {
        Self { may_exist: false, ..self.id(id) }
    }

    fn confidential(mut self) -> Self {
        self.spec.confidential = true;
        self
    }

    fn local_scope(self, scope: JobId) -> Self {
        Self { local_scope: Some(scope), ..self }
    }

    fn step_of(mut self, play: JobId) -> Self {
        // A play that is resumed from another folder must still submit the same work.
        if let Some(Action::Copy { source, .. }) = &mut self.spec.transfer {
            *source = None;
        }
        Self { step_of: Some(play), ..self }
    }

    fn on_upload(self, tell: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        Self { on_upload: Some(Arc::new(tell)), ..self }
    }
}

impl fmt::Debug for Job {
    // The environment and arguments can hold secrets.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Job")
            .field("target", &self.spec.target)
            .field("name", &self.spec.name)
            .finish_non_exhaustive()
    }
}
