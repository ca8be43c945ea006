//! Variables from `vars`, from files and from `-e`.

use std::path::Path;

use crate::node::{Kind, Node};
use crate::place::{Place, Source};
use crate::source::Inputs;
use crate::template::{Var, Vars, check};
use crate::{Mistake, words, yaml};

/// A map, or a list of maps as older playbooks have.
pub(crate) fn from_map(node: &Node, inputs: &Inputs) -> Result<Vars, Mistake> {
    let mut vars = Vars::new();
    for map in node.one_or_many() {
        for (name, value) in map.map("variables")? {
            check::templates(value, inputs)?;
            vars.insert(name.name(), Var::Written(value.clone()));
        }
    }
    Ok(vars)
}

pub(crate) fn from_file(path: &Path, inputs: &Inputs) -> Result<Vars, Mistake> {
    from_map(&yaml::parse_file(&inputs.text(path)?, inputs)?, inputs)
}

/// One `-e`: `key=value` words, JSON or YAML, or `@FILE`.
pub(crate) fn from_argument(argument: &str, inputs: &Inputs) -> Result<Vars, Mistake> {
    if let Some(path) = argument.strip_prefix('@') {
        // Each variable is an input under its own name; the path may be a pipe's.
        let scratch = Inputs::default();
        let vars = from_file(Path::new(path), &scratch);
        scratch.take_warnings().into_iter().for_each(|warning| inputs.warn(warning));
        return vars;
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
