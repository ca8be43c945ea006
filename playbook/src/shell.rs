//! Spells a word for a shell so that it expands as Ansible would expand it.

use crate::words::{self, quote};

/// One shell word in which a leading `~` and variables that are set expand, and nothing else does.
pub(crate) fn expanding(word: &str) -> String {
    spell(word, quote)
}

/// As [`expanding`], and wildcards match files.
pub(crate) fn globbing(word: &str) -> String {
    let is_wild = |c: char| "*?[]!-".contains(c);
    spell(word, |plain| {
        let escape = |c: char| if is_wild(c) { c.to_string() } else { quote(&c.to_string()) };
        plain.chars().map(escape).collect()
    })
}

fn spell(word: &str, protect: impl Fn(&str) -> String) -> String {
    let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let head = word.split_inclusive('/').next().unwrap_or_default();
    let is_home = head
        .strip_prefix('~')
        .is_some_and(|user| user.chars().all(|c| is_name(c) || ".-/".contains(c)));
    let (home, mut rest) = word.split_at(if is_home { head.len() } else { 0 });
    let (mut spelt, mut plain) = (home.to_owned(), String::new());
    while let Some((before, after)) = rest.split_once('$') {
        plain += before;
        let braced = after.strip_prefix('{').and_then(|inside| inside.split_once('}'));
        let (name, tail) = braced
            .unwrap_or_else(|| after.split_at(after.find(|c| !is_name(c)).unwrap_or(after.len())));
        if !words::is_identifier(name) {
            plain.push('$');
            rest = after;
            continue;
        }
        if !plain.is_empty() {
            spelt += &protect(&std::mem::take(&mut plain));
        }
        let unset =
            if braced.is_some() { format!("\\${{{name}\\}}") } else { format!("\\${name}") };
        spelt += &format!("\"${{{name}-{unset}}}\"");
        rest = tail;
    }
    plain += rest;
    if plain.is_empty() && !spelt.is_empty() { spelt } else { spelt + &protect(&plain) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_commands_word_expands_only_set_variables_and_the_home() {
        for (word, expected) in [
            ("~/a b", "/home/x/a b"),
            ("a~", "a~"),
            ("$SET/${SET}x", "1 *;/1 *;x"),
            (
                "$UNSET ${UNSET} $1 $ ${a b} $(id) `id` '\"\\",
                "$UNSET ${UNSET} $1 $ ${a b} $(id) `id` '\"\\",
            ),
            ("~$(id)", "~$(id)"),
            ("", ""),
        ] {
            let script = format!("printf '<%s>' {}", expanding(word));
            let mut shell = std::process::Command::new("/bin/sh");
            let output = shell
                .args(["-c", &script])
                .env("HOME", "/home/x")
                .env("SET", "1 *;")
                .output()
                .unwrap();
            assert_eq!(
                String::from_utf8_lossy(&output.stdout),
                format!("<{expected}>"),
                "{script}"
            );
        }
    }
}
