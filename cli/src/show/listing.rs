//! The tables of `jobs` and `tasks`.

use hostq_producer::{JobSummary, ScheduleStatus, TaskRow};
use hostq_shared::{
    fold::took,
    text::{in_words, shortened},
};
use jiff::{Timestamp, tz::TimeZone};

use super::{
    stdout::{Stdout, StdoutError},
    table::table,
    tally::Tally,
    task,
};

const WIDEST_CELL: usize = 30;
const WIDEST_REMARK: usize = 60;

fn cell(text: Option<&str>) -> String {
    shortened(text.unwrap_or_default(), WIDEST_CELL).into()
}

pub fn minute(time: Timestamp) -> String {
    time.to_zoned(TimeZone::system()).strftime("%F %R").to_string()
}

fn name_or_work(job: &JobSummary) -> String {
    cell(job.name.as_deref().or(job.work.as_deref()))
}

pub fn job_table(
    out: &mut Stdout,
    rows: impl IntoIterator<Item = [String; 5]>,
) -> Result<(), StdoutError> {
    table(out, ["JOB", "SUBMITTED", "TARGET", "NAME OR WORK", "TASKS"], rows)
}

/// A step's row is indented where it is `beneath` its play's.
pub fn job_row(job: &JobSummary, beneath: bool) -> [String; 5] {
    let tasks = match job.counts.keys().next().filter(|_| job.playbook.is_some()) {
        Some(state) => format!("play {state}"),
        None => Tally(job.counts.clone()).to_string(),
    };
    let id = format!("{}{}", if beneath { "  " } else { "" }, job.job);
    [id, minute(job.submitted_at), cell(job.target.as_deref()), name_or_work(job), tasks]
}

pub fn task_table(out: &mut Stdout, rows: Vec<[String; 7]>) -> Result<(), StdoutError> {
    table(out, ["TASK", "SUBMITTED", "HOST", "NAME OR WORK", "STATE", "TOOK", "REMARK"], rows)
}

pub fn task_row(row: &TaskRow) -> [String; 7] {
    let status = &row.status;
    let retry = status.retried_by.map(|retry| format!("retried by {retry}"));
    let said = [status.progress.as_ref().map(ToString::to_string), status.reason.clone()];
    let said = said.into_iter().flatten().map(|text| shortened(&text, WIDEST_REMARK).into_owned());
    [
        row.id().to_string(),
        minute(row.job.submitted_at),
        shortened(&task::label(status), 2 * WIDEST_CELL).into(),
        name_or_work(&row.job),
        status.state.to_string(),
        took(status).map(in_words).unwrap_or_default(),
        said.chain(retry).collect::<Vec<_>>().join("; "),
    ]
}

/// With the name of the zone, since that may not be the reader's.
pub fn in_zone(time: Timestamp, zone: &str) -> String {
    time.to_zoned(TimeZone::get(zone).unwrap_or(TimeZone::UTC)).strftime("%F %T %Z").to_string()
}

pub fn schedule_table(out: &mut Stdout, schedules: &[ScheduleStatus]) -> Result<(), StdoutError> {
    let row = |it: &ScheduleStatus| {
        let next = it.next.first().map_or("paused".into(), |next| in_zone(*next, &it.tz));
        let last = it.runs.first().map(|run| {
            let outcome =
                run.reason.clone().unwrap_or_else(|| Tally(run.counts.clone()).to_string());
            format!("{}: {}", in_zone(run.due_at, &it.tz), shortened(&outcome, 2 * WIDEST_REMARK))
        });
        [
            it.name.clone(),
            it.cron.clone(),
            cell(Some(&it.target)),
            cell(Some(&it.work)),
            next,
            last.unwrap_or_default(),
        ]
    };
    table(
        out,
        ["SCHEDULE", "CRON", "TARGET", "WORK", "NEXT", "LAST RUN"],
        schedules.iter().map(row),
    )
}
