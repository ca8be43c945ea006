//! One task, in words.

use console::Style;
use hostq_producer::{State, TaskStatus};
use hostq_shared::{text::printable, wire::Event};

use super::{
    safe::one_line,
    stdout::{Stdout, StdoutError},
};

/// Stands for the host of a pool task that nobody has taken.
pub(super) const NO_HOST: &str = "(pool)";

/// What begins each line of a task's [`body`].
pub(super) const STDOUT: char = '|';
pub(super) const STDERR: char = '!';
const RESULT: char = '=';
const CHECK: char = '?';
pub(super) const REMARK: char = '#';
/// A label begins every line of its task, and a task's own arguments can have a mebibyte.
const LONGEST_LABEL: usize = 4096;

/// `web1`, or `web1 [item]`.
pub fn label(task: &TaskStatus) -> String {
    let host = task.host.as_ref().map_or(NO_HOST, |host| host.as_str());
    match &task.item {
        Some(item) => {
            format!("{host} [{}]", one_line(&hostq_shared::text::shortened(item, LONGEST_LABEL)))
        }
        None => host.into(),
    }
}

pub(super) fn colour(state: State) -> Style {
    match state {
        State::Succeeded => Style::new().green(),
        State::Running => Style::new().cyan(),
        State::Held | State::Queued | State::Skipped | State::Cancelled => Style::new().yellow(),
        _ => Style::new().red(),
    }
}

/// What follows the state: `: exit code 3`, or nothing.
pub(super) fn remarks(task: &TaskStatus) -> String {
    let mut text = String::new();
    if let Some(last) = task.starts.last().filter(|last| last.attempt > 1 && task.state.is_final())
    {
        text += &format!(" on attempt {}", last.attempt);
    }
    if task.overdue {
        text += " and overdue";
    }
    let reason = task.reason.as_deref().map(one_line);
    let offline = "the host is offline";
    let is_explained =
        reason.as_deref().is_some_and(|why| [offline, Event::REBOOTING].contains(&why));
    let offline = (task.online == Some(false) && task.state != State::Held && !is_explained)
        .then_some(offline);
    let progress =
        task.progress.as_ref().map(|progress| one_line(&progress.to_string()).into_owned());
    let parts = [progress.as_deref(), reason.as_deref(), offline].into_iter().flatten();
    for (joint, part) in [": ", "; ", "; "].into_iter().zip(parts) {
        text.extend([joint, part]);
    }
    text
}

/// All that the task gave, in safe lines that each begin with a mark for where they came from.
pub(super) fn body(task: &TaskStatus) -> String {
    let mut body = String::new();
    let mut add = |mark: char, text: &str| {
        for line in text.lines() {
            body.extend([mark, ' ']);
            body.extend([&*printable(line), "\n"]);
        }
    };
    add(STDOUT, &task.stdout);
    add(STDERR, &task.stderr);
    add(RESULT, &task.result_json().unwrap_or_default());
    add(CHECK, task.check_output.as_deref().unwrap_or_default());
    if task.starts.windows(2).any(|pair| pair[0].attempt == pair[1].attempt) {
        let hosts: Vec<_> = task.starts.iter().map(|start| start.host.as_str()).collect();
        add(REMARK, &format!("it started {} times: on {}", hosts.len(), hosts.join(", ")));
    }
    if let Some(author) = task.cancelled_by.as_ref().filter(|_| task.state != State::Succeeded) {
        add(REMARK, &format!("the cancel came from {}", one_line(&author.to_string())));
    }
    if let Some(retry) = task.retried_by {
        add(REMARK, &format!("retried by job {}", retry.job));
    }
    if task.truncated {
        add(REMARK, "the output is cut short here; `hostq logs` fetches the whole of it");
    }
    body
}

/// The task for a pipe or a file: every line names it, so that grep and sort lose nothing.
pub(super) fn print_plain(out: &mut Stdout, task: &TaskStatus) -> Result<(), StdoutError> {
    let label = label(task);
    out.line(&[&label, " ", task.state.as_str(), &remarks(task)].concat())?;
    body(task).lines().try_for_each(|line| out.line(&[&label, " ", line].concat()))
}
