//! The lines of `--jsonl`. Each is stored with its result, and deleted once it is written.

use std::io::{self, Write};

use hostq_shared::{JobId, fold::TaskStatus, wire::Json};
use serde::Serialize;

use crate::{error::Fault, store::Store};

/// Linux writes this much to a pipe whole or not at all, so a kill cuts only a longer line.
const PIPE_BUF: usize = 4096;

#[derive(Serialize)]
pub(crate) struct Line<'a> {
    /// The same for every copy of the line.
    pub(crate) key: String,
    pub(crate) job: JobId,
    pub(crate) name: Option<&'a str>,
    pub(crate) tags: &'a Json,
    #[serde(flatten)]
    pub(crate) task: &'a TaskStatus,
}

pub(crate) fn print(store: &Store, to: &mut impl Write) -> Result<(), Fault> {
    while let Some((lines, last)) = store.unprinted()? {
        write_whole(&lines, to).map_err(Fault::Output)?;
        store.printed(last)?;
    }
    Ok(())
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
