//! Modules that are executables: JSON on stdin, JSON on stdout.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use hostq_shared::{
    limits,
    wire::{Event, State},
};

use crate::{output::Output, supervisor::mask_json};

/// A name is one file in the folder, and never a way out of it.
pub(super) fn find(folder: &Path, name: &str) -> Option<PathBuf> {
    let is_plain = !name.is_empty() && !name.starts_with('.') && !name.contains(['/', '\0']);
    let is_executable =
        |file: fs::Metadata| file.is_file() && file.permissions().mode() & 0o111 != 0;
    Some(folder.join(name)).filter(|path| is_plain && fs::metadata(path).is_ok_and(is_executable))
}

pub(super) fn names(folder: &Path) -> Vec<String> {
    let files = fs::read_dir(folder).into_iter().flatten().flatten();
    files
        .filter_map(|file| file.file_name().into_string().ok())
        .filter(|name| find(folder, name).is_some())
        .collect()
}

/// Takes the result from what the module printed. A module succeeds by exiting 0 with JSON that
/// does not say `"failed": true`.
pub(crate) fn conclude<'a>(
    event: &mut Event,
    stdout: &Output,
    secrets: impl IntoIterator<Item = &'a String>,
) {
    let parsed = match stdout.whole(limits::RESULT) {
        // The output is masked already, but JSON has many ways to spell a secret.
        Some(bytes) => String::from_utf8(bytes)
            .map_err(|error| error.to_string())
            .and_then(|text| mask_json(&text, secrets).map_err(|error| error.to_string()))
            .map_err(|why| format!("the module printed no JSON: {why}")),
        None if stdout.size() <= limits::RESULT as u64 && event.state == State::Succeeded => {
            let why = "the module exited 0, but the worker could not keep what it printed";
            (event.state, event.reason) = (State::Lost, Some(why.into()));
            return;
        }
        None => Err(format!("the module printed more than the limit of {} bytes", limits::RESULT)),
    };
    let fault = match &parsed {
        Err(why) => Some(why.clone()),
        Ok(result) if result.field("failed").is_some_and(|failed| failed.as_str() == "true") => {
            let message = result.field("msg").and_then(|message| message.parse().ok());
            Some(message.unwrap_or_else(|| "the module said that it failed".into()))
        }
        Ok(_) => None,
    };
    event.result = parsed.ok();
    let explains_more = event.state == State::Failed && event.result.is_some();
    if fault.is_some() && (event.state == State::Succeeded || explains_more) {
        (event.state, event.reason) = (State::Failed, fault);
    }
}
