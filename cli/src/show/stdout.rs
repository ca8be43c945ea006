//! Results, on stdout.

use std::{
    fmt::Display,
    io::{self, BufWriter, IsTerminal, Write},
};

use hostq_shared::text::printable;
use serde::Serialize;
use serde_json::ser::Formatter;

use super::safe_json;

const BUFFER: usize = 64 * 1024;

/// Stdout takes nothing more, as when its pipe is closed or its disk is full.
#[derive(Debug, thiserror::Error)]
#[error("cannot write to stdout: {0}")]
pub struct StdoutError(pub io::Error);

/// A buffered stdout that fails where `println!` would panic. Flush it to see the last failure.
pub struct Stdout(BufWriter<io::Stdout>);

impl Stdout {
    pub fn open() -> Self {
        Self(BufWriter::with_capacity(BUFFER, io::stdout()))
    }

    /// Prints a verb's one line, with its control characters escaped.
    pub fn print(line: impl Display) -> Result<(), StdoutError> {
        let mut out = Self::open();
        out.line(&printable(&line.to_string()))?;
        out.flush()
    }

    pub fn is_terminal(&self) -> bool {
        self.0.get_ref().is_terminal()
    }

    /// A line that the caller has made safe.
    pub fn line(&mut self, line: &str) -> Result<(), StdoutError> {
        self.bytes(line.as_bytes())?;
        self.bytes(b"\n")
    }

    /// Exactly these bytes.
    pub fn bytes(&mut self, bytes: &[u8]) -> Result<(), StdoutError> {
        self.0.write_all(bytes).map_err(StdoutError)
    }

    /// One line of JSON, which is safe on a terminal too.
    pub fn json(&mut self, value: &impl Serialize) -> Result<(), StdoutError> {
        let mut serializer = serde_json::Serializer::with_formatter(&mut self.0, SafeJson);
        value.serialize(&mut serializer).map_err(|error| StdoutError(error.into()))?;
        self.bytes(b"\n")
    }

    pub fn flush(&mut self) -> Result<(), StdoutError> {
        self.0.flush().map_err(StdoutError)
    }
}

struct SafeJson;

impl Formatter for SafeJson {
    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        to: &mut W,
        text: &str,
    ) -> io::Result<()> {
        to.write_all(safe_json(text).as_bytes())
    }

    fn write_raw_fragment<W: ?Sized + Write>(&mut self, to: &mut W, json: &str) -> io::Result<()> {
        self.write_string_fragment(to, json)
    }
}
