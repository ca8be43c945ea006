//! Filters and tests on paths, and on the submitter's files.

use std::path::{Path, PathBuf};

use minijinja::{Error, Value};

use super::{Call, Entry};
use crate::template::python::{as_text, tuple};
use crate::template::value::{Answer, invalid, is_list, items, unsupported};

pub(super) const FILTERS: &[Entry] = &[
    ("basename", "", |input, _| Ok(as_text(input)?.rsplit('/').next().into())),
    ("dirname", "", |input, _| {
        let path = as_text(input)?;
        let head = &path[..path.rfind('/').map_or(0, |slash| slash + 1)];
        Ok(Some(head.trim_end_matches('/')).filter(|head| !head.is_empty()).unwrap_or(head).into())
    }),
    ("splitext", "", |input, _| {
        let path = as_text(input)?;
        let name = path.rsplit('/').next().unwrap_or_default().trim_start_matches('.');
        let extension = name.rfind('.').map_or(0, |dot| name.len() - dot);
        let (stem, extension) = path.split_at(path.len() - extension);
        Ok(tuple([stem.into(), extension.into()]))
    }),
    ("path_join", "", |input, _| {
        let parts = if is_list(input) { items(input)? } else { vec![input.clone()] };
        if parts.is_empty() {
            return Err(invalid("there are no paths to join"));
        }
        Ok(parts.iter().map(as_text).collect::<Result<PathBuf, _>>()?.display().to_string().into())
    }),
    ("normpath", "", |input, _| Ok(normalise(as_text(input)?).into())),
    ("realpath", "", |input, _| {
        // The part that exists is resolved, and the rest is kept.
        let full = std::path::absolute(Path::new(".").join(as_text(input)?)).map_err(invalid)?;
        let resolved = full
            .ancestors()
            .find_map(|head| Some((head.canonicalize().ok()?, full.strip_prefix(head).ok()?)));
        let (head, rest) = resolved.ok_or_else(|| invalid("the path has no root"))?;
        if rest.iter().next().is_some_and(|first| head.join(first).is_symlink()) {
            return Err(unsupported("`realpath` of a broken link"));
        }
        Ok(normalise(&head.join(rest).display().to_string()).into())
    }),
    ("expanduser", "", |input, _| Ok(expand_user(as_text(input)?).into())),
];

pub(super) const TESTS: &[Entry] = &[
    ("abs is_abs", "", |input, _| Ok(as_text(input)?.starts_with('/').into())),
    ("exists", "", |input, call| on_disk(input, call, "exists", Path::exists)),
    ("link_exists", "", |input, call| {
        on_disk(input, call, "has an entry", |path| path.symlink_metadata().is_ok())
    }),
    ("file is_file", "", |input, call| on_disk(input, call, "is a file", Path::is_file)),
    ("directory is_dir", "", |input, call| on_disk(input, call, "is a folder", Path::is_dir)),
    ("link is_link", "", |input, call| on_disk(input, call, "is a link", Path::is_symlink)),
];

/// Removes `.`, `..` and repeated slashes, without a look at the disk.
fn normalise(path: &str) -> String {
    // POSIX lets exactly two leading slashes mean something else than one.
    let root = match path.len() - path.trim_start_matches('/').len() {
        0 => "",
        2 => "//",
        _ => "/",
    };
    let mut parts = Vec::new();
    for part in path.split('/').filter(|part| !matches!(*part, "" | ".")) {
        let goes_up =
            part == ".." && (parts.pop_if(|last| *last != "..").is_some() || !root.is_empty());
        parts.extend((!goes_up).then_some(part));
    }
    if root.is_empty() && parts.is_empty() {
        ".".into()
    } else {
        format!("{root}{}", parts.join("/"))
    }
}

pub(in crate::template) fn absolute(path: &Path) -> Result<PathBuf, Error> {
    Ok(normalise(
        &std::path::absolute(Path::new(".").join(path)).map_err(invalid)?.display().to_string(),
    )
    .into())
}

pub(in crate::template) fn expand_user(path: &str) -> String {
    let Some(rest) = path.strip_prefix('~') else { return path.into() };
    let (user, rest) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let home = match user {
        "" => std::env::home_dir(),
        name => nix::unistd::User::from_name(name).ok().flatten().map(|user| user.dir),
    };
    match home.map(|home| format!("{}{rest}", home.display().to_string().trim_end_matches('/'))) {
        Some(expanded) if expanded.is_empty() => "/".into(),
        expanded => expanded.unwrap_or_else(|| path.into()),
    }
}

/// Tasks change the disk, so a resumed play must see what the first run saw.
fn on_disk(input: &Value, call: &Call, question: &str, ask: fn(&Path) -> bool) -> Answer {
    let (origin, path) = (&call.scope.origin, as_text(input)?);
    // The note's key is a digest of this text, against which a reader could test guesses.
    let what = format!(
        "whether {} {question}",
        if origin.has_read_vault() { "a secret path" } else { path }
    );
    let answer =
        origin.replay.memoize(&origin.host, &what, || Ok(ask(Path::new(path)).to_string()));
    Ok((answer.map_err(invalid)? == "true").into())
}
