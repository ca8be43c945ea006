//! Fetching the output that a result does not hold.

use hostq_producer::{JobStatus, LogPiece, OutputStream, State, TaskStatus};

use super::Run;
use crate::Error;

const LARGEST_OUTPUT: usize = 64 << 20;

/// Whether a final row's output, or some of it, is on its host alone.
pub(super) fn lacks_output(row: &TaskStatus, is_confidential: bool) -> bool {
    row.attempts > 0 && row.result.is_none() && (row.truncated || is_confidential)
}

impl Run<'_> {
    /// Replaces a row's output with the whole of it, and fails a row that has too much. Gives the
    /// reason if the host does not answer.
    pub(super) async fn fetch_output(
        &self,
        status: &JobStatus,
        row: &mut TaskStatus,
    ) -> Result<Option<String>, Error> {
        for stream in [OutputStream::Stdout, OutputStream::Stderr] {
            let mut logs = self.client.logs(status, row.task, stream)?;
            let mut bytes = Vec::new();
            while let Some(piece) = logs.next().await? {
                let excess = match piece {
                    LogPiece::Bytes(more) if bytes.len() + more.len() <= LARGEST_OUTPUT => {
                        bytes.extend(more);
                        continue;
                    }
                    LogPiece::Incomplete(why) => {
                        return Ok(Some(format!("its output could not be fetched: {why}")));
                    }
                    LogPiece::Bytes(_) => "is past 64 MiB",
                    _ => "lost its middle, to spare the host's disk",
                };
                if row.state == State::Succeeded {
                    let why =
                        format!("its output {excess}; read it with `hostq logs {}`", status.job);
                    (row.state, row.reason) = (State::Failed, Some(why));
                }
                return Ok(None);
            }
            let text = String::from_utf8_lossy(&bytes).into_owned();
            *if stream == OutputStream::Stdout { &mut row.stdout } else { &mut row.stderr } = text;
        }
        Ok(None)
    }
}
