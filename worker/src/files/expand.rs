//! `$VAR` and `~` in a path, as Python's `expandvars` and `expanduser` have them.

use std::env;

use nix::unistd::User;

/// A variable that is not set, or a user who does not exist, stays as it is written.
pub(super) fn expand(text: &str) -> String {
    let text = variables(text, |name| env::var(name).ok());
    let Some(rest) = text.strip_prefix('~') else { return text };
    let (name, under) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let home = match name {
        "" => env::var("HOME").ok(),
        name => User::from_name(name).ok().flatten().and_then(|it| it.dir.to_str().map(Into::into)),
    };
    match home.as_deref().map(|home| home.trim_end_matches('/')) {
        Some("") if under.is_empty() => "/".into(),
        Some(home) => format!("{home}{under}"),
        None => text,
    }
}

fn variables(text: &str, value_of: impl Fn(&str) -> Option<String>) -> String {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('$') {
        let (name, next) = match after.strip_prefix('{').and_then(|inside| inside.split_once('}')) {
            Some(braced) => braced,
            None => {
                let end = after.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
                after.split_at(end.unwrap_or(after.len()))
            }
        };
        let written = &rest[before.len()..rest.len() - next.len()];
        expanded.extend([before, value_of(name).as_deref().unwrap_or(written)]);
        rest = next;
    }
    expanded + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_variables_that_are_set_are_replaced() {
        let expanded = variables("$A/${A}b/$Ab/${B}/$/${A/é$", |name| {
            (name == "A").then(|| "$A.".to_owned())
        });
        assert_eq!(expanded, "$A./$A.b/$Ab/${B}/$/${A/é$");
        assert_eq!(expand("~no-such-user/a"), "~no-such-user/a");
    }
}
