//! The options that describe a job, which `run`, `schedule add`, `copy` and `fetch` share.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use hostq_shared::{
    spec::{Amount, Content, DurationText, JobSpec, Serial},
    text::quoted,
    wire::Json,
};

use crate::{
    input, module_args, submit,
    units::{duration, pair},
};

#[derive(clap::Args)]
pub struct JobOptions {
    /// Names, globs, label=value terms, &narrowings and !exclusions, with commas between; all; or pool:NAME
    target: String,
    #[arg(hide = true)]
    stray: Vec<String>,
    /// The program and its arguments, run with no shell; or the arguments of --script
    #[arg(last = true, value_name = "PROGRAM ARG")]
    argv: Vec<String>,
    #[command(flatten)]
    labels: Labels,
    #[command(flatten)]
    action: Action,
    #[command(flatten)]
    process: Process,
    /// Send this file as standard input; - is your own
    #[arg(long, value_name = "FILE", help_heading = "The process")]
    stdin: Option<PathBuf>,
    #[command(flatten)]
    timing: Timing,
    #[command(flatten)]
    rollout: Rollout,
}

// The options of `run` that do not say what to run.
#[derive(clap::Args)]
pub struct TransferOptions {
    #[command(flatten)]
    labels: Labels,
    #[command(flatten)]
    process: Process,
    #[command(flatten)]
    timing: Timing,
    #[command(flatten)]
    rollout: Rollout,
}

#[derive(clap::Args)]
struct Labels {
    /// A name to find the job by
    #[arg(long, value_name = "TEXT")]
    name: Option<String>,
    /// A tag to find the job by; repeatable
    #[arg(long, value_name = "K=V", value_parser = pair)]
    tag: Vec<(String, String)>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "What to run")]
struct Action {
    /// Text for the shell
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, conflicts_with_all = ["argv", "script", "module"])]
    shell: Option<String>,
    /// A script to send and run, by its #! line or else in the shell
    #[arg(long, value_name = "FILE", conflicts_with = "module")]
    script: Option<PathBuf>,
    /// A built-in, an executable in the worker's module directory, or a handler
    #[arg(short, long, conflicts_with = "argv")]
    module: Option<String>,
    /// The module's arguments: key=value words, whose values stay text, or a JSON object
    #[arg(short, long, allow_hyphen_values = true)]
    args: Option<String>,
    /// A task for each line, which it gets as $HOSTQ_ITEM; repeatable, and - is stdin
    #[arg(long, value_name = "FILE")]
    each: Vec<PathBuf>,
    /// A task for each line of JSON, which is the module's arguments; repeatable, and - is stdin
    #[arg(long, value_name = "FILE", conflicts_with_all = ["args", "each"])]
    each_args: Vec<PathBuf>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "The process")]
struct Process {
    /// The shell for text, checks and scripts with no #! line; /bin/sh by default
    #[arg(long, value_name = "PATH")]
    executable: Option<String>,
    /// Set a variable; repeatable
    #[arg(long, value_name = "K=V", value_parser = pair)]
    env: Vec<(String, String)>,
    /// Pass on one of your variables, and keep its value out of every record; repeatable
    #[arg(long, value_name = "NAME")]
    secret_env: Vec<String>,
    /// The working folder
    #[arg(long, value_name = "DIR")]
    cwd: Option<String>,
    /// The user to run as
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Timing")]
struct Timing {
    /// End a task, with all its descendants, that runs for longer
    #[arg(long, value_name = "DUR", value_parser = duration)]
    timeout: Option<Duration>,
    /// Let a task expire if it has not started by then; 24h by default
    #[arg(long, value_name = "DUR", value_parser = duration)]
    start_within: Option<Duration>,
    /// Start no task sooner
    #[arg(long, value_name = "DUR", value_parser = duration)]
    start_after: Option<Duration>,
    /// Try a failed task again, up to N more times
    #[arg(long, value_name = "N")]
    retries: Option<u32>,
    /// The pause before the first retry, which doubles for each one after
    #[arg(long, value_name = "DUR", value_parser = duration)]
    retry_delay: Option<Duration>,
    /// On each host, run one task with this lock at a time, across jobs
    #[arg(long, value_name = "NAME")]
    lock: Option<String>,
    /// On each host, start waiting tasks with a higher priority first; 0 by default
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Rollouts")]
struct Rollout {
    /// Run at most this many tasks at a time, in order; or in waves, as in 1,10%,100%
    #[arg(long, value_name = "N[%],...")]
    serial: Option<Serial>,
    /// With --serial, skip the rest once more than this many have failed; 0 by default
    #[arg(long, value_name = "N[%]")]
    max_failures: Option<Amount>,
    /// With --serial, have the server wait after the first wave for `hostq approve`
    #[arg(long)]
    approval: bool,
    /// Skip the tasks of hosts that are offline, drained or stuck when their turn comes
    #[arg(long)]
    skip_offline: bool,
    /// Run on drained hosts too, and leave them drained
    #[arg(long)]
    even_if_drained: bool,
    /// A shell check that must pass on the host after the task; it never reruns the task
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    until: Option<String>,
    /// How many times to try the check
    #[arg(long, value_name = "N", default_value_t = JobSpec::UNTIL_TRIES, requires = "until")]
    until_tries: u32,
    /// The pause between tries of the check
    #[arg(long, value_name = "DUR", value_parser = duration, default_value = "2s", requires = "until")]
    until_every: Duration,
    /// Reboot the host after the task has succeeded, and wait for it to be back
    #[arg(long)]
    reboot: bool,
    /// As --reboot, but only if this shell check passes
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    reboot_if: Option<String>,
}

impl JobOptions {
    pub fn into_spec(self) -> Result<JobSpec> {
        if let Some(word) = self.stray.first() {
            bail!(
                "{} is one word too many: a program goes after `--`, and a target is one word, \
                 as in `hostq run 'web*,db1' -- uptime`",
                quoted(word)
            );
        }
        let lists = self.action.each.iter().chain(&self.action.each_args);
        let files = lists.chain(&self.action.script).chain(&self.stdin);
        let readers = files.filter(|path| input::is_stdin(path)).count();
        ensure!(readers <= 1, "stdin can be read only once, and {readers} options name it as -");

        let Self { target, argv, labels, action, process, stdin, timing, rollout, .. } = self;
        // `-m shell` and its kin can set a folder, a shell and stdin, which the flags override.
        let base = action.spec(&target, argv)?;
        let each = (!action.each.is_empty()).then(|| input::items(&action.each)).transpose()?;
        let stdin = stdin.as_deref().map(input::payload).transpose()?;
        let base = JobSpec { target, each, stdin: stdin.map(Content::from).or(base.stdin), ..base };
        TransferOptions { labels, process, timing, rollout }.add_to(base)
    }
}

impl TransferOptions {
    pub fn add_to(self, base: JobSpec) -> Result<JobSpec> {
        let Self { labels, process, timing, rollout } = self;
        let secret_env = process.secret_env.into_iter().map(secret).collect::<Result<_>>()?;
        let has_check = rollout.until.is_some();
        Ok(JobSpec {
            name: labels.name,
            tags: labels.tag.into_iter().collect(),
            executable: process.executable.or(base.executable),
            env: base.env.into_iter().chain(process.env).collect(),
            secret_env,
            cwd: process.cwd.or(base.cwd),
            user: process.user.or(base.user),
            timeout: timing.timeout.map(DurationText).or(base.timeout),
            start_within: timing.start_within.map(DurationText),
            start_after: timing.start_after.map(DurationText),
            retries: timing.retries.unwrap_or_default(),
            retry_delay: timing.retry_delay.map(DurationText),
            lock: timing.lock,
            priority: timing.priority.unwrap_or_default(),
            serial: rollout.serial,
            max_failures: rollout.max_failures,
            approval: rollout.approval,
            skip_offline: rollout.skip_offline,
            even_if_drained: rollout.even_if_drained,
            until: rollout.until,
            until_tries: has_check.then_some(rollout.until_tries),
            until_every: has_check.then_some(DurationText(rollout.until_every)),
            reboot: rollout.reboot,
            reboot_if: rollout.reboot_if,
            ..base
        })
    }
}

impl Action {
    /// A spec that says only what to run.
    fn spec(&self, target: &str, argv: Vec<String>) -> Result<JobSpec> {
        ensure!(
            self.args.is_none() || self.module.is_some(),
            "-a needs a module (-m); for a command, use --shell"
        );
        let mut spec = JobSpec::default();
        if !self.each_args.is_empty() {
            ensure!(
                self.module.is_some(),
                "--each-args needs a module (-m); for a command, use --each"
            );
            (spec.module, spec.each_args) =
                (self.module.clone(), Some(input::each_args(&self.each_args)?));
        } else if self.shell.is_some() {
            spec.shell = self.shell.clone();
        } else if let Some(path) = &self.script {
            (spec.script, spec.args) = (Some(input::script(path)?.into()), Some(Json::of(&argv)));
        } else if let Some(name) = &self.module {
            spec = module_args::spec(target, name, self.args.as_deref().unwrap_or_default())?;
        } else if argv.is_empty() {
            bail!("say what to run: `-- PROGRAM ARG...`, --shell TEXT, --script FILE or -m MODULE");
        } else {
            spec.command = Some(argv);
        }
        Ok(spec)
    }
}

/// The name and value of the variable that `--secret-env` names.
fn secret(name: String) -> Result<(String, String)> {
    // What follows an `=` is the secret itself, so it is not repeated.
    ensure!(!name.contains('='), "--secret-env takes a name alone; export the variable first");
    let value = submit::secret(&name)
        .with_context(|| format!("--secret-env {} is not set, or is not UTF-8", quoted(&name)))?;
    Ok((name, value))
}
