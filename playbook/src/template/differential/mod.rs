//! Gives the same templates to hostq and to the installed Ansible, and fails on any different value.
//! hostq may refuse a template, but cannot borrow here.
//!
//! `HOSTQ_TEST_SEEDS=1..200 scripts/test --lib differential` tries more templates.

mod grammar;

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use serde::Deserialize;

use super::tests::scope_in;
use super::{borrowed, python};
use crate::node::Node;
use crate::place::{Place, Source};

const TEMPLATES_A_SEED: usize = 1000;

#[derive(Debug, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    Value(String),
    Undefined,
    Error(String),
}

fn from_ansible(folder: &Path, templates: &[String]) -> Vec<Outcome> {
    let python = borrowed::pythons().into_iter().next().expect("Python is on PATH");
    let mut command = Command::new(python);
    command.args(["-c", include_str!("oracle.py")]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
    let request = serde_json::json!({ "folder": folder, "variables": grammar::VARIABLES, "templates": templates });
    let _ = child.stdin.take().unwrap().write_all(request.to_string().as_bytes());
    let output = child.wait_with_output().unwrap();
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success(),
        "this needs ansible-core 2.19 on PATH, as under scripts/test: {complaint}"
    );
    serde_json::from_str(String::from_utf8_lossy(&output.stdout).lines().last().unwrap()).unwrap()
}

/// Returns the templates that hostq refused though Ansible gave a value, and how many gave the same.
fn compare(folder: &Path, templates: &[String]) -> (Vec<String>, usize) {
    let scope = scope_in(folder, grammar::VARIABLES);
    scope.origin.replay.inputs.ansible.hide();
    let at = Place::line_of(&Source::inline("play.yml", ""), 1);
    let (mut different, mut refused, mut same) = (Vec::new(), Vec::new(), 0);
    for (template, theirs) in templates.iter().zip(from_ansible(folder, templates)) {
        let ours = match scope.render(&Node::new_text(template, &at)) {
            Ok(value) => python::repr(&value)
                .map_or_else(|error| Outcome::Error(error.to_string()), Outcome::Value),
            Err(error) if error.undefined => Outcome::Undefined,
            Err(error) => Outcome::Error(error.mistake.brief()),
        };
        let report = format!("{template}\n    hostq: {ours:?}\n    Ansible: {theirs:?}");
        match (&ours, &theirs) {
            (Outcome::Value(_), _) if ours == theirs => same += 1,
            (Outcome::Error(_), Outcome::Value(_)) => refused.push(report),
            // `default` would hide hostq's undefined value, so that is no refusal.
            (Outcome::Value(_), _) | (Outcome::Undefined, Outcome::Value(_)) => {
                different.push(report)
            }
            _ => {}
        }
    }
    different.sort_by_key(String::len);
    assert!(
        different.is_empty(),
        "{} differ:\n{}",
        different.len(),
        different[..different.len().min(60)].join("\n")
    );
    (refused, same)
}

#[test]
fn generated_templates_have_the_value_that_ansible_gives_them() {
    let seeds = std::env::var("HOSTQ_TEST_SEEDS").unwrap_or("0..1".into());
    let (first, end) = seeds.split_once("..").expect("seeds are written as 1..200");
    let mut templates = Vec::new();
    for seed in first.parse::<u64>().unwrap()..end.parse().unwrap() {
        let mut random = fastrand::Rng::with_seed(seed);
        templates.extend((0..TEMPLATES_A_SEED).map(|_| grammar::template(&mut random)));
    }
    let (mut refused, same) = compare(Path::new("/"), &templates);
    refused.sort_by_key(String::len);
    let examples: Vec<_> =
        refused.iter().step_by(refused.len() / 40 + 1).map(String::as_str).collect();
    println!(
        "{}\nof {}, {same} have the same value and {} are refused",
        examples.join("\n"),
        templates.len(),
        refused.len()
    );
    assert!(same > templates.len() / 2, "too few templates have a value");
    assert!(refused.len() < templates.len() / 20, "hostq refuses too many");
}

#[test]
fn template_files_and_lookups_give_what_ansible_gives() {
    let folder = tempfile::tempdir().unwrap();
    let mut templates: Vec<String> =
        grammar::LOOKUPS.lines().map(|code| format!("{{{{ {code} }}}}")).collect();
    for (name, text) in grammar::FILES {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
        templates.push(format!("{{{{ [lookup('template', '{name}')] }}}}"));
    }
    let (refused, same) = compare(folder.path(), &templates);
    assert!(refused.is_empty(), "{}", refused.join("\n"));
    assert!(same > templates.len() * 3 / 4, "only {same} have a value");
}
