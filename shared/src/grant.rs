//! What one key may do, and whether some work is within that.

use crate::{
    text::quoted,
    wire::{Action, Work},
};

/// The name by which a trust line allows commands, shell text, scripts, checks, copies and fetches.
const COMMAND: &str = "command";

/// What one key may do. `None` is no limit.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Grant {
    /// The modules that it may run, where `command` stands for commands, shell text and scripts.
    pub modules: Option<Vec<String>>,
    /// The users that its processes may run as.
    pub users: Option<Vec<String>>,
}

impl Grant {
    /// Whether the key may do everything, to anyone's tasks and to the host.
    pub fn is_unlimited(&self) -> bool {
        self.modules.is_none() && self.users.is_none()
    }

    /// As [`Grant::check`], for a server, which knows neither the hosts' modules nor their users.
    pub fn check_for_server(&self, work: &Work) -> Result<(), String> {
        // Each host decides whether its own user may run a module that the key is allowed.
        let is_module = matches!(work.action, Action::Module { .. }) && work.until.is_none();
        let leaves_user = is_module && work.user.is_none() && self.modules.is_some();
        let grant = Self { users: self.users.clone().filter(|_| !leaves_user), ..self.clone() };
        grant.check(work, false, || "the worker's own".into())
    }

    /// Gives the reason for a refusal as the error. A module that is `in_process` starts no program.
    pub fn check(
        &self,
        work: &Work,
        in_process: bool,
        own_user: fn() -> String,
    ) -> Result<(), String> {
        let module = match &work.action {
            _ if self.is_unlimited() => return Ok(()),
            Action::Module { name, .. } => name,
            _ => COMMAND,
        };
        let allows = |limit: &Option<Vec<String>>, name: &str| {
            limit.as_ref().is_none_or(|names| names.iter().any(|allowed| allowed == name))
        };
        // With LD_PRELOAD or the like, whoever sets a process's variables or folder chooses its code.
        let steers = !work.env.is_empty() || !work.secret_env.is_empty() || work.cwd.is_some();
        if !allows(&self.modules, module) && work.action.is_transfer() {
            return Err("the key may not run commands, so it may not copy or fetch files".into());
        } else if !allows(&self.modules, module) {
            return Err(format!("the key may not run the module {}", quoted(module)));
        } else if work.reboot.is_some() {
            return Err("a key with limits may not reboot the host".into());
        } else if work.even_if_drained {
            return Err("a key with limits may not override a drain".into());
        } else if !allows(&self.modules, COMMAND)
            && (work.until.is_some() || (steers && !in_process))
        {
            return Err(
                "the key may not run commands, so it may not set a check, variables or a folder"
                    .into(),
            );
        } else if self.users.is_none()
            || (in_process && self.modules.is_some() && work.until.is_none())
        {
            return Ok(());
        }
        let user = work.user.clone().unwrap_or_else(own_user);
        if allows(&self.users, &user) {
            Ok(())
        } else {
            Err(format!("the key may not run as the user {}", quoted(&user)))
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::wire::{Check, Reboot};

    use super::*;

    fn within(grant: &Grant, work: &Work) -> Result<(), String> {
        let on_a_host = grant.check(work, false, || "root".into());
        assert_eq!(grant.check_for_server(work).is_ok(), on_a_host.is_ok());
        on_a_host
    }

    #[test]
    fn a_key_limited_to_a_module_has_no_other_way_to_a_shell() {
        let grant = Grant { modules: Some(vec!["resize".into()]), users: None };
        let plain = Work::new(Action::Module { name: "resize".into(), args: Default::default() });
        assert_eq!(within(&grant, &plain), Ok(()));
        assert!(within(&grant, &Work::new(Action::Shell("id".into()))).is_err());
        for sly in [
            Work { env: [("BASH_ENV".into(), "$(id)".into())].into(), ..plain.clone() },
            Work { secret_env: vec!["LD_PRELOAD".into()], ..plain.clone() },
            Work { cwd: Some("/tmp".into()), ..plain.clone() },
            Work {
                until: Some(Check { shell: "id".into(), tries: 1, every_ms: 0 }),
                ..plain.clone()
            },
            Work { reboot: Some(Reboot::default()), ..plain.clone() },
        ] {
            assert!(within(&grant, &sly).is_err(), "{sly:?}");
        }
    }

    #[test]
    fn a_key_limited_to_a_user_cannot_fall_back_on_the_workers_own() {
        let grant = Grant { modules: None, users: Some(vec!["deploy".into()]) };
        let as_worker = Work::new(Action::Shell("id".into()));
        assert!(within(&grant, &as_worker).unwrap_err().contains("may not run as the user"));
        assert_eq!(within(&grant, &Work { user: Some("deploy".into()), ..as_worker }), Ok(()));
    }
}
