//! What is refused before anything is sent.

use hostq_shared::{
    limits,
    text::quoted,
    wire::{Action, Json},
};

use super::{Amount, Job};
use crate::{Error, target::Target};

const MOST_TAGS: usize = 64;

fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::Invalid(otherwise())) }
}

pub(super) fn within(what: &str, size: usize, limit: usize) -> Result<(), Error> {
    require(size <= limit, || format!("{what} has {size} bytes, and the limit is {limit}"))
}

/// Text that the kernel will take as an argument, a variable or a path.
fn passable(what: &str, text: &str) -> Result<(), Error> {
    within(what, text.len(), limits::ARGUMENT)?;
    require(!text.contains('\0'), || {
        format!("{what} has a NUL byte, which no process can be given")
    })
}

pub(super) fn is_traceparent(value: &str) -> bool {
    let is_hex = |field: &str| field.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    value.split('-').map(str::len).eq([2, 32, 16, 2]) && value.split('-').all(is_hex)
}

impl Job {
    /// Refuses what is malformed or past a limit. It needs no broker.
    #[doc(hidden)]
    pub fn check(&self) -> Result<(), Error> {
        self.checked().map(drop)
    }

    /// The parsed target and the encoded work.
    pub(crate) fn checked(&self) -> Result<(Target, Json), Error> {
        let target = Target::parse(&self.target)?;
        self.check_action()?;
        self.check_options()?;
        self.check_items()?;
        self.check_fit(&target)?;
        let work = Json::of(&self.work);
        let size = work.as_str().len() + Json::of(&self.secrets).as_str().len();
        match target {
            Target::Pool(_) => {
                within("a pool task's encoded work", size, limits::MESSAGE - limits::RESULT)?
            }
            Target::Hosts(_) => within("the encoded work", size, limits::WORK)?,
        }
        Ok((target, work))
    }

    fn check_action(&self) -> Result<(), Error> {
        match &self.work.action {
            Action::Command(argv) => {
                let named = argv.first().is_some_and(|program| !program.is_empty());
                require(named, || "the command has no program".into())?;
                argv.iter().try_for_each(|argument| passable("an argument", argument))
            }
            Action::Shell(text) => passable("the shell text", text),
            Action::Script { content, args } => {
                within("the script", content.0.len(), limits::PAYLOAD)?;
                args.iter().try_for_each(|argument| passable("an argument", argument))
            }
            Action::Module { name, args } => {
                if let Some(why) = &self.unencodable_args {
                    return Err(Error::Invalid(format!(
                        "the module's arguments are not JSON: {why}"
                    )));
                }
                require(!name.is_empty(), || "the module has no name".into())?;
                within("the module's name", name.len(), limits::LABEL)?;
                require(self.work.stdin.is_none(), || "a module's stdin is its arguments".into())?;
                within("the module's input", args.as_str().len(), limits::PAYLOAD)
            }
        }
    }

    fn check_options(&self) -> Result<(), Error> {
        let work = &self.work;
        for (name, value) in work.env.iter().chain(&self.secrets) {
            let is_name = !name.is_empty() && !name.contains(['=', '\0']);
            require(is_name, || format!("{} is not a variable's name", quoted(name)))?;
            within("a variable's name", name.len(), limits::LABEL - 2)?;
            passable(&format!("the variable {}", quoted(name)), value)?;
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
            passable(what, text)?;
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
        require(self.start_within.is_none_or(|limit| !limit.is_zero()), || {
            "a start deadline of zero leaves no time to start".into()
        })?;
        require(work.until.as_ref().is_none_or(|check| check.tries > 0), || {
            "a check needs at least one try".into()
        })?;
        require(!matches!(self.serial, Some(Amount::Tasks(0) | Amount::Percent(0))), || {
            "a rollout needs room for at least one task at a time".into()
        })?;
        require(self.max_failures.is_none() || self.serial.is_some(), || {
            "a failure budget needs a rollout (--serial): otherwise every task is sent at once"
                .into()
        })
    }

    fn check_items(&self) -> Result<(), Error> {
        let count = self.items.as_ref().map(Vec::len);
        require(self.retry.as_ref().is_none_or(|retry| retry.items == count), || {
            "a retry has the items of its failed tasks, and takes no more".into()
        })?;
        let Some(items) = &self.items else { return Ok(()) };
        require(!items.is_empty(), || "there are no items, so there is nothing to run".into())?;
        require(items.len() <= limits::TASKS, || format!("the limit is {} items", limits::TASKS))?;
        require(items.iter().map(String::len).sum::<usize>() <= limits::ALL_ITEMS, || {
            format!("the limit is {} bytes for all the items together", limits::ALL_ITEMS)
        })?;
        let bad = items.iter().position(|item| item.len() > limits::ITEM || item.contains('\0'));
        let Some(index) = bad else { return Ok(()) };
        let what = format!("item {}", index + 1);
        within(&what, items[index].len(), limits::ITEM)
            .and_then(|()| passable(&what, &items[index]))
    }

    fn check_fit(&self, target: &Target) -> Result<(), Error> {
        require(!target.names_localhost() || self.work.reboot.is_none(), || {
            "localhost cannot be rebooted: no worker would come back to say so".into()
        })?;
        let for_hosts = [
            ("a lock", self.work.lock.is_some()),
            ("a priority", self.work.priority != 0),
            ("a reboot", self.work.reboot.is_some()),
            ("skipping offline hosts", self.skip_offline),
        ];
        match (target, for_hosts.iter().find(|(_, used)| *used)) {
            (Target::Pool(_), Some((what, _))) => {
                Err(Error::Invalid(format!("{what} is for host tasks, and the target is a pool")))
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_refusal_names_its_cause() {
        let job = || Job::shell("web1", "true");
        for (job, cause) in [
            (Job::command("web1", [""]), "no program"),
            (Job::shell("web1", "a\0"), "NUL"),
            (job().stdin(vec![0; limits::PAYLOAD + 1]), "stdin has 10485761 bytes"),
            (job().env("A=B", "c"), "not a variable's name"),
            (job().each(["a", &"b".repeat(limits::ITEM + 1)]), "item 2 has"),
            (job().each(std::iter::repeat("")), "5000000 items"),
            (job().max_failures(1), "needs a rollout"),
            (job().serial(0), "at least one task"),
            (Job::shell("pool:a", "true").lock("apt"), "the target is a pool"),
            (Job::shell("localhost", "true").reboot(), "cannot be rebooted"),
        ] {
            let message = job.check().unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }

    #[test]
    fn items_are_taken_only_up_to_the_limits_over_all_calls() {
        let large = "x".repeat(limits::ITEM);
        for (item, most, cause) in [
            ("", limits::TASKS, "5000000 items"),
            (&large, limits::ALL_ITEMS / limits::ITEM, "268435456 bytes"),
        ] {
            let (mut job, mut taken) = (Job::shell("web1", "true"), 0);
            for _ in 0..3 {
                job = job.each(std::iter::repeat_n(item, most / 2 + 1).inspect(|_| taken += 1));
            }
            assert_eq!(taken, most + 1);
            assert!(job.check().unwrap_err().to_string().contains(cause));
        }
    }

    #[test]
    fn eight_mebibytes_of_script_and_of_stdin_fit_together() {
        let payload = vec![b'#'; 8 << 20];
        assert!(Job::script("web1", payload.clone(), ["a"]).stdin(payload).check().is_ok());
    }
}
