//! Variables from `vars`, from files and from `-e`.

use std::path::{Path, PathBuf};

use crate::node::{Kind, Node};
use crate::place::{Place, Source};
use crate::source::{self, Inputs};
use crate::template::{Var, Vars, check};
use crate::{Mistake, words, yaml};

const EXTENSIONS: [&str; 3] = ["yml", "yaml", "json"];
/// Stops the search in a cycle of symbolic links.
const DEEPEST_FOLDERS: usize = 8;

/// A map, or a list of maps as older playbooks have.
pub(crate) fn from_map(node: &Node, inputs: &Inputs) -> Result<Vars, Mistake> {
    checked(node, |value| check::templates(value, inputs))
}

fn checked(node: &Node, check: impl Fn(&Node) -> Result<(), Mistake>) -> Result<Vars, Mistake> {
    let mut vars = Vars::new();
    for map in node.one_or_many() {
        for (name, value) in map.map("variables")? {
            check(value)?;
            vars.insert(name.name(), Var::Written(value.clone()));
        }
    }
    Ok(vars)
}

pub(crate) fn from_file(path: &Path, inputs: &Inputs) -> Result<Vars, Mistake> {
    from_map(&yaml::parse_file(&inputs.text(path)?, inputs)?, inputs)
}

/// For a file that may have variables for many sites, so that a mistake in one may never matter here.
pub(crate) fn from_lenient_file(path: &Path, inputs: &Inputs) -> Result<Vars, Mistake> {
    checked(&yaml::parse_file(&inputs.text(path)?, inputs)?, |value| {
        check::templates(value, inputs).unwrap_or_else(|mistake| inputs.warn(mistake));
        Ok(())
    })
}

/// The file at `path`, or the files of variables under it.
pub(crate) fn files_at(path: &Path) -> Vec<PathBuf> {
    fn under(folder: &Path, depth: usize) -> Vec<PathBuf> {
        let files = |entry: PathBuf| match entry.extension() {
            None if entry.is_dir() && depth > 0 => under(&entry, depth - 1),
            end if entry.is_file()
                && end.is_none_or(|end| EXTENSIONS.iter().any(|it| end == *it)) =>
            {
                vec![entry]
            }
            _ => Vec::new(),
        };
        source::entries(folder).into_iter().flat_map(files).collect()
    }
    if path.is_dir() { under(path, DEEPEST_FOLDERS) } else { vec![path.into()] }
}

/// Written variables as one map.
pub(crate) fn as_map(vars: Vars, at: &Place) -> Node {
    let entries = vars.into_iter().filter_map(|(key, var)| match var {
        Var::Written(node) => Some((Node::new_text(&key, at), node)),
        Var::Final(_) | Var::Secret(_) => None,
    });
    Node { kind: Kind::Map(entries.collect()), at: at.clone() }
}

/// One `-e`: `key=value` words, JSON or YAML, or `@FILE`.
pub(crate) fn from_argument(argument: &str, inputs: &Inputs) -> Result<Vars, Mistake> {
    if let Some(path) = argument.strip_prefix('@') {
        // Each variable is an input under its own name; the path may be a pipe's.
        return from_map(&yaml::parse(&inputs.unnamed_text(Path::new(path))?, inputs)?, inputs);
    }
    let source = Source::inline("-e", argument);
    if argument.trim_start().starts_with(['{', '[']) {
        return from_map(&yaml::parse(&source, inputs)?, inputs);
    }
    let at = Place::line_of(&source, 1);
    let pairs = words::pairs(argument, |_| true).map_err(|problem| at.mistake(problem))?;
    if !pairs.rest.trim().is_empty() {
        let mistake = at.mistake(format!("`{}` is not `key=value`", pairs.rest.trim()));
        return Err(
            mistake.fix("quote a value that has spaces (-e 'key=\"a b\"'); a file is -e @FILE")
        );
    }
    let entries =
        pairs.named.iter().map(|(key, text)| (Node::new_text(key, &at), Node::new_text(text, &at)));
    from_map(&Node { kind: Kind::Map(entries.collect()), at: at.clone() }, inputs)
}

pub(crate) fn check_name(name: &str) -> Result<(), Mistake> {
    if words::is_identifier(name) {
        return Ok(());
    }
    let mistake = Mistake::new(format!("`{name}` is not a variable's name"));
    Err(mistake.fix("use letters, digits and `_`, with no {{ }}"))
}
