//! Advice that a task's output calls for.

use hostq_producer::TaskStatus;

pub(super) const ABOUT_BASH: &str = "hint: that looks like bash syntax, and the shell is /bin/sh \
    by default; add `--executable /bin/bash`, or begin a script with #!/bin/bash";

/// What dash and BusyBox say to bash's syntax, and what `$[ … ]` leaves in a program's complaint.
const SIGNS_OF_BASH: [&str; 19] = [
    "$[",
    ": [[: not found",
    ": source: not found",
    ": declare: not found",
    ": function: not found",
    ": let: not found",
    ": mapfile: not found",
    ": pushd: not found",
    ": shopt: not found",
    ": Bad substitution",
    ": Syntax error: \"(\" unexpected",
    ": Syntax error: redirection unexpected",
    ": Syntax error: Bad for loop variable",
    ": Syntax error: Bad fd number",
    ": Illegal option -o pipefail",
    ": read: Illegal option",
    ": unexpected operator",
    ": syntax error: unexpected \"(\"",
    ": syntax error: unexpected redirection",
];

/// Whether the task's shell seems to have choked on text that was written for bash.
pub(super) fn wants_bash(task: &TaskStatus) -> bool {
    let said = [task.stderr.as_str(), task.check_output.as_deref().unwrap_or_default()];
    let mut lines = said.into_iter().flat_map(str::lines).filter(|line| !line.contains("bash: "));
    lines.any(|line| SIGNS_OF_BASH.iter().any(|sign| line.contains(sign)))
}
