//! Modules that are executables: JSON on stdin, JSON on stdout.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use hostq_shared::{
    limits,
    wire::{Event, Json, State},
};
use serde_json::Value;

use crate::supervisor::mask_value;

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

/// Takes the result from what the module printed, which is `None` if that was too much. A module
/// succeeds by exiting 0 with JSON that does not say `"failed": true`.
pub(crate) fn conclude<'a>(
    event: &mut Event,
    stdout: Option<&[u8]>,
    secrets: impl IntoIterator<Item = &'a String>,
) {
    let mut parsed = stdout.map(serde_json::from_slice::<Value>);
    // The output is masked already, but JSON has many ways to spell a secret.
    if let Some(Ok(result)) = &mut parsed {
        mask_value(result, secrets);
    }
    let fault = match &parsed {
        None => Some(format!("the module printed more than the limit of {} bytes", limits::RESULT)),
        Some(Err(error)) => Some(format!("the module printed no JSON: {error}")),
        Some(Ok(result)) if result["failed"] == true => {
            Some(result["msg"].as_str().unwrap_or("the module said that it failed").into())
        }
        Some(Ok(_)) => None,
    };
    event.result = parsed.and_then(Result::ok).as_ref().map(Json::of);
    let explains_more = event.state == State::Failed && event.result.is_some();
    if fault.is_some() && (event.state == State::Succeeded || explains_more) {
        (event.state, event.reason) = (State::Failed, fault);
    }
}
