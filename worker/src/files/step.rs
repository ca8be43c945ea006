//! The worker's side of the process that copies or fetches: its launch, and its result.

use std::{env, fs, path::Path};

use hostq_shared::wire::{Action, Bytes, Event, Json, State};
use serde_json::{Map, Value};

use super::{Instructions, MODE, relay};
use crate::{
    modules::executable,
    output::Output,
    settings::Settings,
    steps::{Ending, Run, Step},
    supervisor::{Launch, MODE_VARIABLE, Program, mask_text},
    task::OrderSpec,
};

/// Enough for what a process says when it dies.
const LAST_WORDS: usize = 4096;

/// Whether the step is the copy or the fetch itself, and not a check that follows it.
pub(crate) fn is_transfer(run: &Run) -> bool {
    run.progress.step == Step::Action && run.task.spec.work.action.is_transfer()
}

/// Makes the launch that of the process for files.
pub(crate) fn configure(launch: &mut Launch, run: &Run, settings: &Settings) {
    let spec = &run.task.spec;
    let instructions = Instructions {
        action: spec.work.action.clone(),
        contents: spec.contents.clone(),
        relay: relay::socket_name(run),
        // The rest of the budget is for the journal.
        room: settings.state_budget / 4 * 3,
    };
    launch.program = Program::Files;
    launch.stdin = Some(Bytes(Json::of(&instructions).as_str().into()));
    let libraries = env::var("LD_LIBRARY_PATH").map(|paths| ("LD_LIBRARY_PATH".into(), paths));
    launch.env.extend(libraries.into_iter().chain([(MODE_VARIABLE.into(), MODE.into())]));
    if let Action::Fetch { .. } = spec.work.action {
        // A file must come back whole and as it is.
        (launch.output_cap, launch.secrets) = (u64::MAX, Vec::new());
    }
}

/// Takes the result from what the process printed. No text of a file goes into the event: that stays
/// in `folder`, for the submitter to ask for.
pub(crate) fn conclude(
    event: Event,
    [stdout, stderr]: &[Output; 2],
    spec: &OrderSpec,
    folder: &Path,
) -> Ending {
    let is_fetch = matches!(spec.work.action, Action::Fetch { .. });
    let mut ending = match event.exit_code {
        Some(_) => {
            let printed = if is_fetch { stderr } else { stdout };
            executable::conclude(event, printed, spec.secrets.values())
        }
        None => event.into(),
    };
    let event = &mut ending.event;
    let mut has_diff = false;
    match event.result.as_ref().and_then(|result| result.parse::<Map<String, Value>>().ok()) {
        Some(mut result) => {
            has_diff = result.shift_remove("diff").is_some();
            event.result = Some(Json::of(&result));
        }
        None => {
            let said = stderr.read(0, LAST_WORDS).1;
            event.stderr = mask_text(&String::from_utf8_lossy(&said), spec.secrets.values());
        }
    }
    if is_fetch && event.state == State::Succeeded && !stdout.is_whole() {
        let why = "the worker's state directory has no room for a copy of the files";
        (event.state, event.reason, event.result) = (State::Failed, Some(why.into()), None);
    }
    event.truncated = has_diff || (spec.work.confidential && event.result.is_some());
    if !(event.truncated || (is_fetch && event.state == State::Succeeded)) {
        let _ = fs::remove_dir_all(folder);
    }
    ending
}
