//! Jinja as Ansible speaks it, on minijinja.

mod borrowed;
mod call;
pub(crate) mod check;
mod collections;
mod dump;
mod engine;
mod evaluation;
mod lexer;
pub(crate) mod lookups;
mod methods;
mod numbers;
mod predicates;
mod regex;
mod render;
mod rewrite;
mod scope;
mod strings;
#[cfg(test)]
mod tests;
pub(crate) mod value;

pub(crate) use self::borrowed::Ansible;
pub(crate) use self::regex::compile as compile_regex;
pub(crate) use self::scope::{Globals, HostVars, Origin, Scope, Var, Vars, finals};
