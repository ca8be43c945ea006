//! Whether a result concerns a webhook, and what it is told.

use std::time::Duration;

use hostq_admin::settings::{WebhookFormat, WebhookSubject};
use hostq_producer::{JobSummary, State, TaskRow, Timestamp};
use hostq_shared::{
    text::{printable, shortened},
    wire::{self, Json, is_failure},
};
use hostq_store::FeedPage;
use serde::Serialize;
use serde_json::json;

use super::Webhook;
use crate::app::App;

/// A host's clock may be this far behind the server's.
const CLOCK_MARGIN: Duration = Duration::from_secs(60);
const LONGEST_PART: usize = 200;

#[derive(Serialize)]
struct Event<T> {
    r#type: &'static str,
    #[serde(serialize_with = "wire::sortable_time")]
    timestamp: Timestamp,
    url: String,
    data: T,
}

impl Webhook {
    /// The ID of the job or task that has ended, and the body to post.
    pub(super) fn event(
        &self,
        app: &App,
        page: &FeedPage,
        (cursor, row): (u64, &TaskRow),
        since: Timestamp,
    ) -> Option<(String, String)> {
        let (job, status, is_job) = (&*row.job, &row.status, self.on == WebhookSubject::Job);
        let timestamp = status.finished_at.unwrap_or_else(wire::now);
        let passes = match is_job {
            true => {
                page.ends_job(cursor, job)
                    && self.filter.admits_states(&Vec::from_iter(job.counts.keys().copied()))
            }
            false => self.filter.admits_state(status.state),
        };
        // A new store begins by reading days of history, which is no news to anyone.
        if !passes || !self.filter.admits_job(job) || wire::later(timestamp, CLOCK_MARGIN) < since {
            return None;
        }
        let id = if is_job { job.job.to_string() } else { row.id().to_string() };
        let url = app.public_url.of(&format!("jobs/{id}"));
        let body = match (self.format, is_job) {
            (WebhookFormat::Text, true) => Json::of(&json!({"text": job_line(job, &url)})),
            (WebhookFormat::Text, false) => Json::of(&json!({"text": task_line(row, &url)})),
            (_, true) => Json::of(&Event { r#type: "job.finished", timestamp, url, data: job }),
            (_, false) => {
                let data = page.line(cursor, row);
                Json::of(&Event { r#type: "task.finished", timestamp, url, data })
            }
        };
        Some((id, body.as_str().into()))
    }
}

fn job_line(job: &JobSummary, url: &str) -> String {
    let outcome = match job.counts.keys().copied() {
        states if states.clone().any(is_failure) => "failed",
        states if states.clone().eq([State::Succeeded]) => "succeeded",
        _ => "ended",
    };
    let counts: Vec<_> = job.counts.iter().map(|(state, n)| format!("{n} {state}")).collect();
    let target = chat_text(job.target.as_deref().unwrap_or("its hosts"));
    format!("{} {outcome} on {target} ({}): {url}", title(job), counts.join(", "))
}

fn task_line(TaskRow { job, status, .. }: &TaskRow, url: &str) -> String {
    let host = status.host.as_ref().map(|host| format!(" on {host}")).unwrap_or_default();
    let why = status.reason.as_ref().map(|why| format!(" ({})", chat_text(why)));
    format!("{} {}{host}{}: {url}", title(job), status.state, why.unwrap_or_default())
}

fn title(job: &JobSummary) -> String {
    chat_text(job.name.as_deref().or(job.work.as_deref()).unwrap_or("a job"))
}

/// Users' text as a code span, in which a chat service makes no link and mentions nobody.
fn chat_text(text: &str) -> String {
    let line = printable(&shortened(text, LONGEST_PART)).replace(['\n', '\t'], " ");
    let escapes = [("`", "'"), ("&", "&amp;"), ("<", "&lt;"), (">", "&gt;")];
    format!("`{}`", escapes.into_iter().fold(line, |line, (from, to)| line.replace(from, to)))
}
