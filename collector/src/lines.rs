//! The lines of `--jsonl`. Each is stored with its result, and deleted once it is written.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use tokio::sync::mpsc;

use crate::{Error, thread::Thread};

/// Linux writes this much to a pipe whole or not at all, so a kill cuts only a longer line.
const PIPE_BUF: usize = 4096;

/// Writes lines on a thread of its own, so that the store never waits for their reader.
pub(crate) struct Printer {
    output: Thread<Box<dyn Write + Send>>,
    woken: mpsc::Receiver<()>,
}

impl Printer {
    /// Also gives the sender that says when lines have been stored.
    pub(crate) fn start(store: PathBuf, to: Box<dyn Write + Send>) -> (mpsc::Sender<()>, Self) {
        let (wake, woken) = mpsc::channel(1);
        (wake, Self { output: Thread::start(store, to), woken })
    }

    pub(crate) async fn print(&self, lines: Vec<String>) -> Result<(), Error> {
        self.output.run(move |to| Ok(write_whole(&lines, to))).await?.map_err(Error::Output)
    }

    /// Waits until more lines may have been stored. It is false once the sender is gone.
    pub(crate) async fn await_more(&mut self) -> bool {
        self.woken.recv().await.is_some()
    }
}

fn write_whole(lines: &[String], to: &mut impl Write) -> io::Result<()> {
    let mut chunk = String::new();
    for line in lines {
        if chunk.len() + line.len() >= PIPE_BUF {
            to.write_all(chunk.as_bytes())?;
            chunk.clear();
        }
        chunk.extend([line, "\n"]);
    }
    to.write_all(chunk.as_bytes())?;
    to.flush()
}
