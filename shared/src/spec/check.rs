//! What is refused before anything is sent.

use super::{
    job_spec::JobSpec,
    serial::Serial,
    values::{Amount, SpecError},
};
use crate::{
    files::Excludes,
    limits,
    target::Target,
    text::quoted,
    wire::{Action, Json, Work},
};

const MOST_TAGS: usize = 64;
const MOST_WAVES: usize = 1000;

fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Result<(), SpecError> {
    if holds { Ok(()) } else { Err(SpecError(otherwise())) }
}

fn within(what: &str, size: usize, limit: usize) -> Result<(), SpecError> {
    require(size <= limit, || format!("{what} has {size} bytes, and the limit is {limit}"))
}

/// Refuses text that the kernel would not take as an argument, a variable or a path.
fn fit_for_exec(what: &str, text: &str) -> Result<(), SpecError> {
    within(what, text.len(), limits::ARGUMENT)?;
    require(!text.contains('\0'), || {
        format!("{what} has a NUL byte, which no process can be given")
    })
}

/// What the check makes of a spec that passes.
#[derive(Debug)]
pub struct Checked {
    /// The parsed target.
    pub target: Target,
    /// The encoded work.
    pub work: Json,
    /// Whether the work needs the feature [`EXACT_NUMBERS`](crate::wire::EXACT_NUMBERS).
    pub exact_numbers: bool,
}

impl JobSpec {
    /// Refuses what is malformed or past a limit. It needs no broker.
    pub fn check(&self) -> Result<Checked, SpecError> {
        let target = Target::parse(&self.target).map_err(|error| SpecError(error.to_string()))?;
        let work = self.work()?;
        Self::check_action(&work)?;
        self.check_options(&work)?;
        self.check_rollout()?;
        self.check_waits(&target)?;
        self.check_items()?;
        let largest_args = self.check_each_args()?;
        self.check_options_suit(&target, &work)?;
        let (exact_numbers, work) = (work.exact_numbers, Json::of(&work));
        let size = work.as_str().len() + Json::of(&self.secret_env).as_str().len() + largest_args;
        match target {
            Target::Pool(_) => {
                within("a pool task's encoded work", size, limits::MESSAGE - limits::RESULT)?
            }
            Target::Hosts(_) => within("the encoded work", size, limits::WORK)?,
        }
        Ok(Checked { target, work, exact_numbers })
    }

    fn check_action(work: &Work) -> Result<(), SpecError> {
        match &work.action {
            Action::Command(argv) => {
                let named = argv.first().is_some_and(|program| !program.is_empty());
                require(named, || "the command has no program".into())?;
                argv.iter().try_for_each(|argument| fit_for_exec("an argument", argument))
            }
            Action::Shell(text) => fit_for_exec("the shell text", text),
            Action::Script { content, args } => {
                within("the script", content.0.len(), limits::PAYLOAD)?;
                args.iter().try_for_each(|argument| fit_for_exec("an argument", argument))
            }
            Action::Module { name, args } => {
                require(!name.is_empty(), || "the module has no name".into())?;
                within("the module's name", name.len(), limits::LABEL)?;
                require(work.stdin.is_none(), || "a module's stdin is its arguments".into())?;
                within("the module's input", args.as_str().len(), limits::PAYLOAD)
            }
            Action::Copy { exclude, to, .. } => {
                require(to.temporary || !to.dest.is_empty(), || "the destination is empty".into())?;
                require(work.stdin.is_none(), || "a copy takes no stdin".into())?;
                Excludes::new(exclude).map_err(SpecError)?;
                fit_for_exec("the destination", &to.dest)
            }
            Action::Fetch { path, .. } => {
                require(!path.is_empty(), || "the path to fetch is empty".into())?;
                require(work.stdin.is_none(), || "a fetch takes no stdin".into())?;
                fit_for_exec("the path to fetch", path)
            }
        }
    }

    fn check_options(&self, work: &Work) -> Result<(), SpecError> {
        for (name, value) in work.env.iter().chain(&self.secret_env) {
            let is_name = !name.is_empty() && !name.contains(['=', '\0']);
            require(is_name, || format!("{} is not a variable's name", quoted(name)))?;
            within("a variable's name", name.len(), limits::LABEL - 2)?;
            fit_for_exec(&format!("the variable {}", quoted(name)), value)?;
        }
        let texts = [
            ("the folder", work.cwd.as_ref()),
            ("the user", work.user.as_ref()),
            ("the shell's path", work.executable.as_ref()),
            ("the lock", work.lock.as_ref()),
            ("the check", work.until.as_ref().map(|check| &check.shell)),
            ("the reboot check", work.reboot.as_ref().and_then(|reboot| reboot.only_if.as_ref())),
        ];
        for (what, text) in texts.into_iter().filter_map(|(what, text)| Some((what, text?))) {
            require(!text.is_empty(), || format!("{what} is empty"))?;
            fit_for_exec(what, text)?;
        }
        let labels =
            self.name.iter().chain(&work.lock).chain(self.tags.keys()).chain(self.tags.values());
        for label in labels {
            within("a name, tag or lock", label.len(), limits::LABEL)?;
        }
        require(self.tags.len() <= MOST_TAGS, || format!("the limit is {MOST_TAGS} tags"))?;
        within("stdin", work.stdin.as_ref().map_or(0, |bytes| bytes.0.len()), limits::PAYLOAD)?;
        require(work.retries <= limits::RETRIES, || {
            format!("the limit is {} retries", limits::RETRIES)
        })?;
        require(work.timeout_ms != Some(0), || {
            "a time limit of zero leaves no time to run".into()
        })?;
        require(self.start_within.is_none_or(|limit| !limit.0.is_zero()), || {
            "a start deadline of zero leaves no time to start".into()
        })?;
        require(work.until.as_ref().is_none_or(|check| check.tries > 0), || {
            "a check needs at least one try".into()
        })?;
        let tunes_check = self.until_tries.is_some() || self.until_every.is_some();
        require(self.until.is_some() || !tunes_check, || {
            "until_tries and until_every need a check (until)".into()
        })
    }

    fn check_rollout(&self) -> Result<(), SpecError> {
        let has_room = |sizes: &[Amount]| {
            !sizes.is_empty()
                && !sizes.iter().any(|size| matches!(size, Amount::Tasks(0) | Amount::Percent(0)))
        };
        require(self.serial.as_ref().map(Serial::amounts).is_none_or(has_room), || {
            "a rollout needs room for at least one task at a time".into()
        })?;
        if let Some(Serial::Waves(waves)) = &self.serial {
            require(waves.len() <= MOST_WAVES, || {
                format!("the limit is {MOST_WAVES} sizes of waves")
            })?;
            require(!self.confidential, || {
                "confidential work cannot go in waves: its record has no work to hold them".into()
            })?;
        }
        require(self.max_failures.is_none() || self.serial.is_some(), || {
            "a failure budget needs a rollout (--serial): otherwise every task is sent at once"
                .into()
        })
    }

    fn check_waits(&self, target: &Target) -> Result<(), SpecError> {
        if !self.needs_server() {
            return Ok(());
        }
        require(self.waits().parents().count() <= limits::PARENTS, || {
            format!("the limit is {} jobs and tasks to wait for", limits::PARENTS)
        })?;
        require(self.unique.as_deref() != Some(""), || {
            "the unique key is empty; was a variable unset?".into()
        })?;
        within("the unique key", self.unique.as_ref().map_or(0, String::len), limits::LABEL)?;
        require(!self.approval || self.serial.is_some(), || {
            "an approval comes after a rollout's first wave, so it needs --serial".into()
        })?;
        require(!target.names_localhost(), || {
            "the server runs nothing on localhost; name a host".into()
        })
    }

    fn check_items(&self) -> Result<(), SpecError> {
        let Some(items) = &self.each else { return Ok(()) };
        require(!items.is_empty(), || "there are no items, so there is nothing to run".into())?;
        require(items.len() <= limits::TASKS, || format!("the limit is {} items", limits::TASKS))?;
        require(items.iter().map(String::len).sum::<usize>() <= limits::ALL_ITEMS, || {
            format!("the limit is {} bytes for all the items together", limits::ALL_ITEMS)
        })?;
        let bad = items.iter().position(|item| item.len() > limits::ITEM || item.contains('\0'));
        let Some(index) = bad else { return Ok(()) };
        let what = format!("item {}", index + 1);
        within(&what, items[index].len(), limits::ITEM)
            .and_then(|()| fit_for_exec(&what, &items[index]))
    }

    /// Gives the size of the largest.
    fn check_each_args(&self) -> Result<usize, SpecError> {
        let Some(all) = &self.each_args else { return Ok(0) };
        require(self.module.is_some(), || "arguments for each task need a module".into())?;
        require(self.each.is_none(), || {
            "a job has items or arguments for each task, not both; put the item in the arguments"
                .into()
        })?;
        // "No arguments" is `{}` from the command line and `null` from the library.
        require(
            self.args.as_ref().is_none_or(|args| matches!(args.as_str(), "null" | "{}")),
            || {
                "each task has its own arguments, so the job's would go unused; leave them out"
                    .into()
            },
        )?;
        require(!all.is_empty(), || {
            "there are no arguments for any task, so there is nothing to run".into()
        })?;
        require(all.len() <= limits::TASKS, || format!("the limit is {} tasks", limits::TASKS))?;
        let sizes = || all.iter().map(|args| args.as_str().len());
        require(sizes().sum::<usize>() <= limits::ALL_ITEMS, || {
            format!("the limit is {} bytes for all the arguments together", limits::ALL_ITEMS)
        })?;
        if let Some((task, size)) = sizes().enumerate().find(|(_, size)| *size > limits::TASK_ARGS)
        {
            within(&format!("the input of task {task}"), size, limits::TASK_ARGS)?;
        }
        Ok(sizes().max().unwrap_or(0))
    }

    fn check_options_suit(&self, target: &Target, work: &Work) -> Result<(), SpecError> {
        require(!target.names_localhost() || work.reboot.is_none(), || {
            "localhost cannot be rebooted: no worker would come back to say so".into()
        })?;
        let for_hosts = [
            ("a lock", work.lock.is_some()),
            ("a priority", work.priority != 0),
            ("a reboot", work.reboot.is_some()),
            ("skipping offline hosts", self.skip_offline),
            ("running on a drained host", work.even_if_drained),
        ];
        match (target, for_hosts.iter().find(|(_, used)| *used)) {
            (Target::Pool(_), Some((what, _))) => {
                Err(SpecError(format!("{what} is for host tasks, and the target is a pool")))
            }
            _ => Ok(()),
        }
    }
}
