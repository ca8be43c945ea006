//! Tasks as CSV, for a spreadsheet.

use csv::{QuoteStyle, WriterBuilder};
use hostq_producer::TaskRow;
use hostq_shared::text::{printable, shortened};
use jiff::Timestamp;

use super::stdout::{Stdout, StdoutError};

/// Excel's cells hold 32,767 characters, and it spills a longer one into the rows below.
const LONGEST_CELL: usize = 32_000;
const HEADINGS: [&str; 20] = [
    "id",
    "job",
    "task",
    "name",
    "module",
    "pool",
    "host",
    "item",
    "state",
    "reason",
    "exit_code",
    "attempts",
    "submitted_at",
    "started_at",
    "finished_at",
    "seconds",
    "retried_by",
    "stdout",
    "stderr",
    "result",
];

/// Prints the headings, and then rows.
pub struct TaskCsv(Stdout);

impl TaskCsv {
    pub fn open() -> Result<Self, StdoutError> {
        let mut csv = Self(Stdout::open());
        csv.write(HEADINGS.map(String::from)).map(|()| csv)
    }

    pub fn add(&mut self, row: &TaskRow) -> Result<(), StdoutError> {
        fn own(value: Option<impl ToString>) -> String {
            value.map(|value| value.to_string()).unwrap_or_default()
        }
        let time = |time: Option<Timestamp>| own(time.map(|time| format!("{time:.3}")));
        let text = |text: Option<&str>| as_text(text.unwrap_or_default());
        let (job, status) = (&row.job, &row.status);
        self.write([
            row.id().to_string(),
            job.job.to_string(),
            status.task.to_string(),
            text(job.name.as_deref()),
            text(job.module.as_deref()),
            text(job.pool.as_ref().map(|pool| pool.as_str())),
            text(status.host.as_ref().map(|host| host.as_str())),
            text(status.item.as_deref()),
            status.state.to_string(),
            text(status.reason.as_deref()),
            own(status.exit_code),
            status.attempts.to_string(),
            time(Some(job.submitted_at)),
            time(status.started_at),
            time(status.finished_at),
            own(hostq_shared::fold::took(status).map(|took| format!("{:.3}", took.as_secs_f64()))),
            own(status.retried_by),
            as_text(&status.stdout),
            as_text(&status.stderr),
            text(status.result_json().as_deref()),
        ])
    }

    pub fn flush(mut self) -> Result<(), StdoutError> {
        self.0.flush()
    }

    fn write(&mut self, cells: [String; 20]) -> Result<(), StdoutError> {
        // Every cell is quoted, since some spreadsheets would split a bare one at a semicolon.
        let mut line = WriterBuilder::new().quote_style(QuoteStyle::Always).from_writer(Vec::new());
        line.write_record(cells).map_err(|error| StdoutError(error.into()))?;
        self.0.bytes(&line.into_inner().map_err(|error| StdoutError(error.into_error()))?)
    }
}

/// A spreadsheet runs a cell that begins like a formula, unless an apostrophe comes first.
fn as_text(text: &str) -> String {
    let safe = printable(text);
    let is_like_a_formula =
        safe.trim_start().starts_with(['=', '+', '-', '@']) || safe.starts_with('\t');
    format!("{}{}", if is_like_a_formula { "'" } else { "" }, shortened(&safe, LONGEST_CELL))
}
