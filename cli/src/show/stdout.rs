//! Results, on stdout.

use std::{
    fmt::Display,
    io::{self, BufWriter, IsTerminal, Write},
};

use hostq_shared::text::printable;
use serde::Serialize;
use serde_json::ser::Formatter;

use super::{
    queue::{self, Stream},
    safe::safe_json,
};

const BUFFER: usize = 64 * 1024;
/// A verb that is this many bytes ahead of its reader waits for it. Spawned tasks go on.
const BACKLOG: usize = 32 << 20;

/// Stdout takes nothing more, as when its pipe is closed or its disk is full.
#[derive(Debug, thiserror::Error)]
#[error("cannot write to stdout: {0}")]
pub struct StdoutError(pub io::Error);

/// A buffered stdout that fails where `println!` would panic. Flush it to see the last failure.
pub struct Stdout(BufWriter<Queued>);

impl Stdout {
    pub fn open() -> Self {
        Self(BufWriter::with_capacity(BUFFER, Queued))
    }

    /// Prints a verb's one line, with its control characters escaped.
    pub fn print(line: impl Display) -> Result<(), StdoutError> {
        let mut out = Self::open();
        out.line(&printable(&line.to_string()))?;
        out.flush()
    }

    pub fn is_terminal(&self) -> bool {
        io::stdout().is_terminal()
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

    /// Passes on what is buffered, without waiting for the reader. A later call shows a failure.
    pub fn send(&mut self) -> Result<(), StdoutError> {
        self.0.flush().map_err(StdoutError)
    }

    /// Waits until stdout has taken all that this process has printed.
    pub fn flush(&mut self) -> Result<(), StdoutError> {
        self.send()?;
        queue::await_stdout(0).map_err(StdoutError)
    }
}

struct Queued;

impl Write for Queued {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        queue::await_stdout(BACKLOG)?;
        Stream::Stdout.push(bytes.into());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        queue::await_stdout(usize::MAX)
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
