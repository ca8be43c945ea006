//! Short ways to submit a job that runs in the fleet's folder, and to look at it.

use std::{fs, path::Path};

use hostq_tests::{Background, Call, Fleet, Output, eventually};
use serde_json::{Value, json};

pub use crate::main_job::column;
use crate::main_job::id_in;

/// Shell text that adds its item, or else its host, to the file `log`. It ends when there is a
/// file `go`, or `go.` and that word.
pub const GATED: &str = r#"me=${HOSTQ_ITEM:-$HOSTQ_HOST}; echo "$me" >>log
until [ -e go ] || [ -e "go.$me" ]; do sleep 0.1; done"#;

/// `hostq run` of shell text. `words` has the target and options, with spaces between.
pub fn shell(fleet: &Fleet, words: &str, text: &str) -> Call {
    fleet.hostq(["run", "--shell", text, "--cwd"]).arg(fleet.dir()).args(words.split(' '))
}

#[track_caller]
pub fn detach(fleet: &Fleet, words: &str, text: &str) -> String {
    shell(fleet, words, text).arg("-d").run().success().line()
}

/// Starts a submitter that stays, and gives its job's ID.
pub fn attend(call: Call) -> (Background, String) {
    let submitter = call.arg("--json").spawn();
    eventually("the job is named", || submitter.stderr().contains(" has "));
    let job = id_in(&submitter.stderr());
    (submitter, job)
}

#[track_caller]
pub fn status(fleet: &Fleet, job: &str) -> Value {
    fleet.run(["status", "--json", job]).json()
}

#[track_caller]
pub fn wait(fleet: &Fleet, job: &str) -> Output {
    fleet.run(["wait", "--json", job])
}

#[track_caller]
pub fn await_states(fleet: &Fleet, job: &str, states: &[&str]) {
    eventually(&format!("the tasks are {states:?}"), || {
        column(&status(fleet, job), "state") == json!(states)
    });
}

#[track_caller]
pub fn await_reason(fleet: &Fleet, job: &str, part: &str) {
    eventually(&format!("a reason has {part:?}"), || {
        column(&status(fleet, job), "reason").to_string().contains(part)
    });
}

/// The lines of the file `log`.
pub fn log(fleet: &Fleet) -> Vec<String> {
    fleet.read("log").lines().map(String::from).collect()
}

#[track_caller]
pub fn await_log(fleet: &Fleet, lines: usize) {
    eventually(&format!("the log has {lines} lines"), || log(fleet).len() >= lines);
}

#[track_caller]
pub fn assert_has(text: &Value, part: &str) {
    assert!(text.as_str().is_some_and(|text| text.contains(part)), "no {part:?} in {text}");
}

/// A file of the project.
pub fn project_file(path: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)).unwrap()
}

/// The first block of code in a page of the docs that has `part` in it.
pub fn block_in(page: &str, part: &str) -> String {
    let text = project_file(page);
    let block = text.split("```").skip(1).step_by(2).find(|block| block.contains(part));
    block.expect("the page has no such block").split_once('\n').unwrap().1.into()
}
