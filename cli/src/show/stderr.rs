//! Diagnostics on stderr, and the progress display that makes way for them.

use std::{
    fmt::Display,
    io::{self, Write},
    sync::{Mutex, PoisonError},
};

use hostq_shared::text::printable;

/// How many lines of progress are on the screen. The cursor is on the last.
static LINES_DRAWN: Mutex<usize> = Mutex::new(0);

/// Tells the user something, with its control characters escaped.
pub fn note(text: impl Display) {
    write_stderr(&format!("hostq: {}\n", printable(&text.to_string())));
}

/// Writes text that the caller has made safe. A failure here has nowhere to be reported.
pub fn write_stderr(text: &str) {
    replace_progress(text, 0);
}

/// Shows `lines`, each narrower than the screen, in place of those before.
pub(super) fn draw(lines: &[String]) {
    replace_progress(&lines.join("\n"), lines.len());
}

fn replace_progress(text: &str, lines_of_progress: usize) {
    let mut drawn = LINES_DRAWN.lock().unwrap_or_else(PoisonError::into_inner);
    let erase = match std::mem::replace(&mut *drawn, lines_of_progress) {
        0 => String::new(),
        // Line by line: told to clear all below its top line, a terminal may save it to scrollback.
        lines => format!("\r\x1b[K{}", "\x1b[A\x1b[K".repeat(lines - 1)),
    };
    let _ = io::stderr().write_all((erase + text).as_bytes());
}
