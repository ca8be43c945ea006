//! From a spec to the `work` that its orders carry, and back for a retry.

use std::time::Duration;

use super::{
    job_spec::JobSpec,
    serial::Serial,
    values::{Amount, DurationText, SpecError},
};
use crate::wire::{Action, Check, Json, Reboot, Work, milliseconds};

impl JobSpec {
    pub(super) fn work(&self) -> Result<Work, SpecError> {
        let in_ms = |duration: DurationText| milliseconds(duration.0);
        let reboots = self.reboot || self.reboot_if.is_some();
        let mut all_args = self.args.iter().chain(self.each_args.iter().flatten());
        Ok(Work {
            action: self.action()?,
            executable: self.executable.clone(),
            env: self.env.clone(),
            secret_env: self.secret_env.keys().cloned().collect(),
            cwd: self.cwd.clone(),
            user: self.user.clone(),
            stdin: self.stdin.as_ref().map(|content| content.to_bytes()),
            timeout_ms: self.timeout.map(in_ms),
            retries: self.retries,
            retry_delay_ms: self.retry_delay.map(in_ms),
            lock: self.lock.clone(),
            priority: self.priority,
            reboot: reboots.then(|| Reboot { only_if: self.reboot_if.clone() }),
            until: self.until.clone().map(|shell| Check {
                shell,
                tries: self.until_tries.unwrap_or(Self::UNTIL_TRIES),
                every_ms: in_ms(self.until_every.unwrap_or(Self::UNTIL_EVERY)),
            }),
            confidential: self.confidential,
            exact_numbers: all_args.any(Json::needs_exact_numbers),
            even_if_drained: self.even_if_drained,
            each_args: self.each_args.is_some(),
            // They are for the record alone, and a share has no size until the hosts are known.
            waves: Vec::new(),
            waits: self.needs_server().then(|| self.waits()),
            requested_by: self.requested_by,
            parents: Vec::new(),
        })
    }

    fn action(&self) -> Result<Action, SpecError> {
        let refuse = |why: &str| Err(SpecError(why.into()));
        if let Some(transfer) = &self.transfer {
            return Ok(transfer.clone());
        }
        match (&self.command, &self.shell, &self.script, &self.module) {
            (_, _, None, None) if self.args.is_some() => refuse("args is for a module or a script"),
            (Some(argv), None, None, None) => Ok(Action::Command(argv.clone())),
            (None, Some(text), None, None) => Ok(Action::Shell(text.clone())),
            (None, None, Some(script), None) => {
                match self.args.as_ref().map_or(Ok(Vec::new()), Json::parse) {
                    Ok(args) => Ok(Action::Script { content: script.to_bytes(), args }),
                    Err(_) => refuse("a script's args must be a list of strings"),
                }
            }
            (None, None, None, Some(name)) => Ok(Action::Module {
                name: name.clone(),
                args: self.args.clone().filter(|_| self.each_args.is_none()).unwrap_or_default(),
            }),
            _ => refuse("say what to run, with exactly one of command, shell, script and module"),
        }
    }

    /// A spec with this work, less what work does not hold: secrets' values, and each task's arguments.
    pub fn from_work(target: String, work: Work) -> Self {
        let from_ms = |ms| DurationText(Duration::from_millis(ms));
        let mut spec = Self {
            target,
            executable: work.executable,
            env: work.env,
            cwd: work.cwd,
            user: work.user,
            stdin: work.stdin.map(|bytes| bytes.0.into()),
            timeout: work.timeout_ms.map(from_ms),
            retries: work.retries,
            retry_delay: work.retry_delay_ms.map(from_ms),
            lock: work.lock,
            priority: work.priority,
            reboot: work.reboot.is_some(),
            reboot_if: work.reboot.and_then(|reboot| reboot.only_if),
            until_tries: work.until.as_ref().map(|check| check.tries),
            until_every: work.until.as_ref().map(|check| from_ms(check.every_ms)),
            until: work.until.map(|check| check.shell),
            confidential: work.confidential,
            even_if_drained: work.even_if_drained,
            approval: work.waits.is_some_and(|waits| waits.approval),
            requested_by: work.requested_by,
            serial: (!work.waves.is_empty())
                .then(|| Serial::Waves(work.waves.into_iter().map(Amount::Tasks).collect())),
            ..Self::default()
        };
        match work.action {
            Action::Command(argv) => spec.command = Some(argv),
            Action::Shell(text) => spec.shell = Some(text),
            Action::Script { content, args } => {
                (spec.script, spec.args) = (Some(content.0.into()), Some(Json::of(&args)));
            }
            Action::Module { name, args } => (spec.module, spec.args) = (Some(name), Some(args)),
            transfer @ (Action::Copy { .. } | Action::Fetch { .. }) => {
                spec.transfer = Some(transfer)
            }
        }
        spec
    }
}
