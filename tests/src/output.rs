use std::fmt;

use serde_json::Value;

/// What a finished command did. It displays as all the evidence, for a failed assertion.
#[derive(Clone)]
pub struct Output {
    /// The exit code, or 128 plus the number of the signal that killed it.
    pub code: i32,
    /// Its stdout, with U+FFFD for what is not UTF-8.
    pub stdout: String,
    /// Its stdout, exactly.
    pub stdout_bytes: Vec<u8>,
    /// Its stderr, with U+FFFD for what is not UTF-8.
    pub stderr: String,
    pub(crate) command: String,
}

impl Output {
    /// Asserts that the exit code is 0.
    #[track_caller]
    pub fn success(self) -> Self {
        self.exits(0)
    }

    /// Asserts the exit code.
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.code == code, "expected exit code {code}: {self}");
        self
    }

    /// Asserts that stderr contains `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "expected {text:?} on stderr: {self}");
        self
    }

    /// The one line of stdout, such as a job ID.
    #[track_caller]
    pub fn line(&self) -> String {
        assert!(self.stdout.lines().count() == 1, "expected one line on stdout: {self}");
        self.stdout.trim_end_matches('\n').to_owned()
    }

    /// The one line of stdout, as JSON.
    #[track_caller]
    pub fn json(&self) -> Value {
        self.parse(&self.line())
    }

    /// Each line of stdout, as JSON.
    pub fn json_lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| self.parse(line)).collect()
    }

    fn parse(&self, line: &str) -> Value {
        serde_json::from_str(line)
            .unwrap_or_else(|error| panic!("stdout is not JSON ({error}): {self}"))
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (stdout, stderr) = (tail(&self.stdout), tail(&self.stderr));
        write!(
            f,
            "{} exited with {}\n--- stdout\n{stdout}\n--- stderr\n{stderr}",
            tail(&self.command),
            self.code
        )
    }
}

impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// As much of the end of `text` as a failure report can use.
pub(crate) fn tail(text: &str) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(8_000))..]
}
