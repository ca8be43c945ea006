//! The lookups that search for the submitter's files.

use std::path::{Path, PathBuf};

use minijinja::{Error, Value};

use super::Found;
use crate::source;
use crate::template::builtin::{absolute, expand_user, flatten};
use crate::template::file::{TemplateFile, syntax_from, with_subfolders};
use crate::template::limits::{self, Level};
use crate::template::python::strings::strip;
use crate::template::python::{Arguments, Py, access, as_text, expected, members, view};
use crate::template::value::{Answer, boolean, invalid, is_missing, pairs};
use crate::template::{Origin, Scope, Var};

/// The first place on the search path that has `name`, in `subfolder` or beside it.
fn search(origin: &Origin, subfolder: &str, name: &str) -> Option<PathBuf> {
    if name.starts_with(['~', '/']) {
        return absolute(Path::new(&expand_user(name))).ok().filter(|path| path.exists());
    }
    let mut candidates =
        origin.folders.iter().flat_map(|folder| absolute(folder)).flat_map(|folder| {
            // A file in a subfolder of a role's `tasks` also sees the role's own folders.
            let tasks = folder
                .parent()
                .filter(|parent| parent.ends_with("tasks") && parent.join("main.yml").exists());
            let in_role =
                tasks.into_iter().flat_map(|tasks| [tasks.with_file_name(subfolder), tasks.into()]);
            in_role.chain([folder.join(subfolder), folder.clone()]).collect::<Vec<_>>()
        });
    candidates.find_map(|folder| Some(folder.join(name)).filter(|path| path.exists()))
}

pub(super) fn find(origin: &Origin, subfolder: &str, name: &str) -> Result<PathBuf, Error> {
    // The loader's search has the message that suggests a similar name.
    let explain = || {
        source::find(name, subfolder, &origin.search_path())
            .map_err(|mistake| invalid(mistake.brief()))
    };
    search(origin, subfolder, name).map_or_else(explain, Ok)
}

fn flag(options: &Arguments, name: &str, default: bool) -> bool {
    options.some(name).map_or(default, |flag| boolean(flag).unwrap_or(false))
}

pub(super) fn content(scope: &Scope, name: &str, options: &Arguments) -> Answer {
    let file = scope.read_exactly(&find(&scope.origin, "files", name)?)?;
    let mut sides = [("lstrip", false), ("rstrip", true)]
        .into_iter()
        .filter(|(side, default)| flag(options, side, *default));
    sides.try_fold(file.text.as_str(), |text, (side, _)| strip(text, side, None)).map(Value::from)
}

pub(super) fn template(scope: &Scope, name: &Value, options: &Arguments) -> Answer {
    let path = find(&scope.origin, "templates", as_text(name)?)?;
    // A play that release 1 began has a digest of the file as read this way, and the first one stays.
    let _ = scope.origin.replay.inputs.text(&path);
    let given = options.some("template_vars").map_or(Ok(Vec::new()), pairs)?;
    let is_option = |name: &str| {
        name.starts_with("variable_") || name.starts_with("comment_") || name == "trim_blocks"
    };
    let file = TemplateFile {
        path: &path,
        name: name.clone(),
        destination: Value::from(()),
        syntax: syntax_from(|name| options.get(name).filter(|_| is_option(name)))?,
        search_path: path
            .parent()
            .map(PathBuf::from)
            .into_iter()
            .chain(with_subfolders(scope.origin.search_path()))
            .collect(),
        variables: given
            .into_iter()
            .map(|(name, value)| (name.to_string(), Var::Final(value)))
            .collect(),
    };
    scope.template_file(file)
}

/// Where `with_first_found` looks, which Ansible decides by the name of the task's action.
pub(super) fn subfolders_for(scope: &Scope) -> Vec<&'static str> {
    match &scope.action {
        Some(action) if action.contains("template") => vec!["templates"],
        Some(action) if action.contains("var") => vec!["vars"],
        Some(action) if action.ends_with("_tasks") => vec!["files", "tasks"],
        Some(_) => vec!["files"],
        None => vec!["files", "vars", "tasks", "templates"],
    }
}

/// `with_first_found` passes over a name that uses an undefined variable.
pub(super) fn without_undefined(terms: &Value) -> Answer {
    let inner = |value: &Value| limits::deeper(Level::Value, || without_undefined(value));
    match view(terms)? {
        Py::List | Py::Tuple => {
            members(terms)?.iter().filter(|term| !is_missing(term)).map(inner).collect()
        }
        Py::Map => {
            let kept = pairs(terms)?.into_iter().filter(|(_, value)| !is_missing(value));
            Ok(Value::from_pairs(
                kept.map(|(key, value)| Ok((key, inner(&value)?)))
                    .collect::<Result<Vec<_>, Error>>()?,
            ))
        }
        _ => Ok(terms.clone()),
    }
}

/// The texts in a list or a text, cut at each of `separators`.
fn names(given: Option<Value>, separators: &str) -> Result<Vec<String>, Error> {
    let all =
        flatten(given.filter(|given| !given.is_none()).into_iter().collect(), usize::MAX, false)?;
    let texts = all.iter().map(as_text).collect::<Result<Vec<_>, _>>()?;
    Ok(texts
        .iter()
        .flat_map(|text| text.split(|c| separators.contains(c)))
        .map(String::from)
        .collect())
}

pub(super) fn first_found(scope: &Scope, arguments: &Arguments, subfolders: &[&str]) -> Found {
    let mut options = Value::from_pairs(arguments.named.clone());
    let option = |options: &Value, name: &str| access::entry(options, &name.into());
    let terms = match &arguments.positional[..] {
        [] => option(&options, "files").into_iter().collect(),
        terms => terms.to_vec(),
    };
    let mut candidates = Vec::new();
    for term in flatten(terms, usize::MAX, false)? {
        let files = match view(&term)? {
            Py::Text(_) => Some(term),
            // A map replaces all the options, for the terms after it too.
            Py::Map => {
                options = term;
                option(&options, "files")
            }
            _ => return Err(expected("a file's name, or a map of `files` and `paths`", &term)),
        };
        let (files, mut paths) = (names(files, ",;")?, names(option(&options, "paths"), ",:;")?);
        paths.extend(paths.is_empty().then(String::new));
        candidates.extend(paths.iter().flat_map(|path| {
            files.iter().map(move |file| Path::new(path).join(file).display().to_string())
        }));
    }
    let found = candidates.iter().find_map(|name| {
        subfolders.iter().find_map(|subfolder| search(&scope.origin, subfolder, name))
    });
    match found {
        Some(path) => Ok(vec![absolute(&path)?.display().to_string().into()]),
        None if option(&options, "skip").is_some_and(|skip| boolean(&skip) == Some(true)) => {
            Ok(Vec::new())
        }
        None => Err(invalid(format!("none of these files exists: {}", candidates.join(", ")))),
    }
}

pub(super) fn glob(origin: &Origin, pattern: &str) -> Found {
    let (folders, names) = match pattern.rsplit_once('/') {
        Some((folder, names)) => (
            Vec::from_iter(search(origin, "files", if folder.is_empty() { "/" } else { folder })),
            names,
        ),
        None => {
            let folders = origin.folders.iter().flat_map(|folder| absolute(folder));
            (folders.flat_map(|folder| [folder.join("files"), folder]).collect(), pattern)
        }
    };
    let glob = globset::GlobBuilder::new(&as_python_reads(names))
        .backslash_escape(false)
        .build()
        .map_err(invalid)?
        .compile_matcher();
    let list = || {
        let matches =
            |name: &str| glob.is_match(name) && (names.starts_with('.') || !name.starts_with('.'));
        let mut listings = folders.iter().map(|folder| {
            let files =
                source::entries_named(folder, matches).into_iter().filter(|path| path.is_file());
            files.map(|path| format!("{}\0", path.display())).collect::<String>()
        });
        Ok(listings.find(|listing| !listing.is_empty()).unwrap_or_default())
    };
    let listing = if origin.has_read_vault() {
        origin.replay.verify(&origin.host, pattern, list)
    } else {
        origin.replay.memoize(&origin.host, pattern, list)
    };
    Ok(listing.map_err(invalid)?.split_terminator('\0').map(Value::from).collect())
}

/// In Python, braces and a `[` with no end are plain characters, and `**` is the same as `*`.
fn as_python_reads(pattern: &str) -> String {
    let (mut out, mut rest) = (String::new(), pattern);
    while let Some(c) = rest.chars().next() {
        let first_member = 1 + usize::from(rest.starts_with("[!"));
        let class_end = rest
            .char_indices()
            .skip(first_member + 1)
            .find(|(_, c)| *c == ']')
            .filter(|_| c == '[');
        let taken = class_end.map_or(c.len_utf8(), |(end, _)| end + 1);
        match &rest[..taken] {
            "*" if out.ends_with('*') => {}
            plain @ ("{" | "}" | "[") => out.extend(["[", plain, "]"]),
            class if class.starts_with("[^") && class.len() > 3 => {
                out.extend(["[", &class[2..taken - 1], "^]"])
            }
            other => out += other,
        }
        rest = &rest[taken..];
    }
    out
}
