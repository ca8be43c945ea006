//! Jinja as Ansible speaks it.
//!
//! minijinja parses a template (`syntax`), and `eval` walks the tree, because the values must behave
//! as Python's do (`python`). What `builtin` and `lookups` cannot answer exactly is `borrowed`.

mod borrowed;
mod builtin;
pub(crate) mod check;
#[cfg(test)]
mod differential;
mod eval;
mod file;
mod limits;
mod lookups;
mod python;
mod render;
mod scope;
mod syntax;
#[cfg(test)]
mod tests;
pub(crate) mod value;

pub(crate) use self::borrowed::Ansible;
pub(crate) use self::python::regex::compile as compile_regex;
pub(crate) use self::scope::{Globals, HostVars, Origin, Scope, Var, Vars, finals, merged};
