//! This machine's name and accounts.

use nix::unistd::{Uid, User, geteuid, gethostname};

use crate::text::quoted;

/// The kernel's name for this machine.
pub fn host_name() -> String {
    gethostname().unwrap_or_default().to_string_lossy().into()
}

/// The account that this process runs as. In a container there may be none.
pub fn own_user() -> Option<User> {
    User::from_uid(geteuid()).ok().flatten()
}

/// The name of that account, or its number if it has none.
pub fn own_user_name() -> String {
    own_user().map_or_else(|| geteuid().to_string(), |user| user.name)
}

/// The account with this name, or else with this number.
pub fn user(name: &str) -> Result<User, String> {
    let found = match (User::from_name(name), name.parse()) {
        (Ok(None), Ok(uid)) => User::from_uid(Uid::from_raw(uid)),
        (found, _) => found,
    };
    found
        .map_err(|error| format!("cannot look up the user {}: {error}", quoted(name)))?
        .ok_or_else(|| format!("there is no user {}", quoted(name)))
}
