//! Diagnostics on stderr, and the progress display that makes way for them.

use std::{
    fmt::Display,
    sync::{Mutex, PoisonError},
};

use hostq_shared::text::printable;

use super::queue::{self, Line, Stream};

/// How many lines of progress are on the screen. The cursor is on the last.
static LINES_DRAWN: Mutex<usize> = Mutex::new(0);

/// Tells the user something, with its control characters escaped.
pub fn note(text: impl Display) {
    write_stderr(&format!("hostq: {}\n", printable(&text.to_string())));
}

/// Writes text that the caller has made safe. It never waits: see [`queue::flush_stderr`].
pub fn write_stderr(text: &str) {
    if queue::admit(Line::Note) {
        replace_progress(text, 0);
    }
}

/// As [`write_stderr`], for a line of the log.
pub fn write_log(line: &str) {
    if queue::admit(Line::Log) {
        replace_progress(line, 0);
    }
}

/// Shows `lines`, each narrower than the screen, in place of those before. A terminal that is
/// behind misses the frame.
pub(super) fn draw(lines: &[String]) {
    if Stream::Stderr.backlog() == 0 {
        replace_progress(&lines.join("\n"), lines.len());
    }
}

/// Clears the progress, before a program that reads stdout can print to the same terminal.
pub(super) fn erase() {
    replace_progress("", 0);
    queue::flush_stderr();
}

fn replace_progress(text: &str, lines_of_progress: usize) {
    let mut drawn = LINES_DRAWN.lock().unwrap_or_else(PoisonError::into_inner);
    let erase = match std::mem::replace(&mut *drawn, lines_of_progress) {
        0 => String::new(),
        // Line by line: told to clear all below its top line, a terminal may save it to scrollback.
        lines => format!("\r\x1b[K{}", "\x1b[A\x1b[K".repeat(lines - 1)),
    };
    Stream::Stderr.push((erase + text).into());
}
