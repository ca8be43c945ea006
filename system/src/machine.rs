//! This machine's name, accounts and processes.

use std::{collections::HashMap, fs};

use hostq_shared::text::quoted;
use nix::unistd::{Uid, User, geteuid, gethostname};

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

/// The IDs of every process's children, by its own.
pub fn children_by_parent() -> HashMap<i32, Vec<i32>> {
    let mut children = HashMap::<i32, Vec<i32>>::new();
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    for pid in processes.filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
        let stat = fs::read(format!("/proc/{pid}/stat")).unwrap_or_default();
        if let Some(parent) = parent_in(&stat) {
            children.entry(parent).or_default().push(pid);
        }
    }
    children
}

/// The IDs of a process's children, and theirs, with each before its own children.
pub fn descendants(root: i32) -> Vec<i32> {
    let mut children = children_by_parent();
    let (mut found, mut pending) = (Vec::new(), children.remove(&root).unwrap_or_default());
    while let Some(pid) = pending.pop() {
        found.push(pid);
        pending.extend(children.remove(&pid).unwrap_or_default());
    }
    found
}

/// Reads `pid (name) state parent ...`, where the name may hold any byte.
fn parent_in(stat: &[u8]) -> Option<i32> {
    let after_name = stat.rsplit(|byte| *byte == b')').next()?;
    str::from_utf8(after_name).ok()?.split_whitespace().nth(1)?.parse().ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_processs_name_cannot_pass_for_its_parent() {
        assert_eq!(super::parent_in(b"7 (a) S 1 \xff) S 42 7 7"), Some(42));
    }
}
