//! The HTTP API. Its one list of operations makes both the routes and the OpenAPI document.

mod changes;
mod driven;
mod lists;
mod operations;
mod status;

use std::sync::Arc;

use axum::Router;
use hostq_shared::{JobId, JobOrTask};
use schemars::JsonSchema;
use serde::Deserialize;

use self::operations::Operations;
use crate::app::App;

/// The path of a job, or of one of its tasks.
#[derive(Deserialize, JsonSchema)]
struct Subject {
    /// The job's ID.
    #[schemars(with = "JobId")]
    job: JobOrTask,
    /// The task's number, from 0.
    task: Option<u32>,
}

impl Subject {
    fn id(&self) -> JobOrTask {
        JobOrTask { task: self.task.or(self.job.task), ..self.job }
    }
}

/// For an operation with no parameters.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Nothing {}

pub(crate) fn routes(app: &App) -> Router<Arc<App>> {
    let mut api = Operations::new();
    api.get("/api/jobs", "listJobs", "List jobs, newest first", lists::jobs);
    api.get("/api/tasks", "listTasks", "List tasks, the newest job's first", lists::tasks);
    api.post("/api/jobs", "submitJob", "Submit a job", changes::submit);
    for (path, noun) in [("/api/jobs/{job}", "Job"), ("/api/jobs/{job}/{task}", "Task")] {
        let subject = noun.to_lowercase();
        let [get, cancel, retry] = ["get", "cancel", "retry"].map(|verb| format!("{verb}{noun}"));
        api.get(path, &get, &format!("Read a {subject}, or wait for its end"), status::get);
        let summary = format!("Ask for a {subject} to be ended");
        api.post(&format!("{path}/cancel"), &cancel, &summary, changes::cancel);
        let summary = format!("Run what did not succeed of a {subject} again, as a new job");
        api.post(&format!("{path}/retry"), &retry, &summary, changes::retry);
    }
    api.post("/api/jobs/{job}/pause", "pauseRollout", "Release no more tasks", driven::pause);
    api.post("/api/jobs/{job}/resume", "resumeRollout", "Undo a pause", driven::resume);
    api.post(
        "/api/jobs/{job}/approve",
        "approveRollout",
        "Go past the first wave",
        driven::approve,
    );
    api.get("/api/schedules", "listSchedules", "List the schedules, by name", driven::schedules);
    api.post("/api/schedules", "addSchedule", "Add or replace a schedule", driven::add_schedule);
    let summary = "Pause, resume, run or remove a schedule";
    api.post("/api/schedules/{name}/{change}", "changeSchedule", summary, driven::change_schedule);
    api.get("/api/results", "listResults", "Read the feed of results", lists::results);
    api.get("/api/hosts", "listHosts", "List the hosts", lists::hosts);
    api.get("/api/pools", "listPools", "List the pools", lists::pools);
    api.with_document_at("/api/openapi.json", app.public_url.base())
}
