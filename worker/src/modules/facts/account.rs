//! The user and the environment that a task would have.

use std::{collections::BTreeMap, env};

use hostq_shared::wire::Work;
use nix::unistd::{User, geteuid};
use serde_json::{Value, json};

use crate::supervisor::{BASE_ENV, variables_of};

/// A result reaches the history, so of an inherited environment it shows only what is never secret.
pub(super) fn facts(user: Option<&User>, work: &Work, inherits: bool) -> Value {
    let mut variables: BTreeMap<String, String> =
        BASE_ENV.iter().map(|(name, value)| ((*name).into(), (*value).into())).collect();
    let own = user.into_iter().flat_map(variables_of);
    variables.extend(own.map(|(name, value)| (name.into(), value.to_string_lossy().into())));
    for (name, value) in variables.iter_mut().filter(|_| inherits && work.user.is_none()) {
        *value = env::var(name).unwrap_or_else(|_| value.clone());
    }
    variables.extend(work.env.clone());
    let Some(user) = user else { return json!({"env": variables, "user_uid": geteuid().as_raw()}) };
    let (uid, gid) = (user.uid.as_raw(), user.gid.as_raw());
    json!({
        "env": variables,
        "user_id": user.name,
        "user_uid": uid,
        "user_gid": gid,
        "user_gecos": user.gecos.to_string_lossy(),
        "user_dir": user.dir.to_string_lossy(),
        "user_shell": user.shell.to_string_lossy(),
        "real_user_id": uid,
        "effective_user_id": uid,
        "real_group_id": gid,
        "effective_group_id": gid,
    })
}
