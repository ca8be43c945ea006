//! The facts that an operator has left on the host.

use std::fs;

use serde_json::{Value, json};

use super::file::read;

/// The `*.fact` files that hold JSON or INI. One that is a program is not run.
pub(super) fn facts(folder: &str) -> Value {
    let files = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let fact = |path: std::path::PathBuf| {
        let name = path
            .file_name()?
            .to_str()?
            .strip_suffix(".fact")
            .filter(|_| path.is_file())?
            .to_owned();
        let text = read(&path);
        let value = match text.starts_with("#!") {
            true => "hostq does not run programs for facts".into(),
            false => serde_json::from_str(&text).unwrap_or_else(|_| ini(&text)),
        };
        Some((name, value))
    };
    files.filter_map(fact).collect()
}

fn ini(text: &str) -> Value {
    let (mut sections, mut section) = (json!({}), "");
    for line in text.lines().map(str::trim).filter(|line| !line.starts_with(['#', ';'])) {
        if let Some(name) = line.strip_prefix('[').and_then(|line| line.strip_suffix(']')) {
            section = name;
        } else if let Some((key, value)) = line.split_once(['=', ':']) {
            sections[section][key.trim().to_lowercase()] = value.trim().into();
        }
    }
    sections
}
