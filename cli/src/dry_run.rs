//! `hostq run --dry-run`: showing what a job would do.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use hostq_producer::{DryRun, HostName, Job, JobId};
use hostq_shared::{
    JobExt,
    text::command_line,
    text::counted,
    wire::{Action, Json, Work},
};

use crate::{
    exit::Exit,
    lookup,
    settings::Settings,
    show::{self, Stdout},
    submit::{self, AfterSubmit},
};

/// Fails as [`submit::submit`] would for the same job, except that it reads no key.
pub async fn main(
    settings: &Settings,
    job: Job,
    chosen_id: Option<JobId>,
    after_submit: AfterSubmit,
) -> Result<Exit> {
    let id = chosen_id.unwrap_or_else(JobId::generate);
    let job = if chosen_id.is_some() { job.id(id) } else { job.fresh_id(id) };
    submit::check(&job, after_submit).map_err(submit::nothing_submitted)?;
    let failed = |error| submit::failed(error, id, after_submit);
    let client = settings.reader()?.connect().await.map_err(failed)?;
    // The scope lets `localhost` pass the checks, with no worker behind it.
    let found = client.dry_run(job.local_scope(id)).await;
    let found = lookup::close(client, found).await.map_err(failed)?;

    let mut out = Stdout::open();
    if after_submit.json {
        out.json(&found)?;
    } else {
        for line in
            host_lines(&found).into_iter().chain(task_lines(&found)).chain(work_lines(&found)?)
        {
            out.line(&show::one_line(&line))?;
        }
    }
    out.flush()?;
    show::note("this was a dry run; nothing was submitted");
    Ok(Exit::SUCCESS)
}

fn host_lines(found: &DryRun) -> Vec<String> {
    let hosts = counted(found.hosts.len(), "host");
    let heading = match &found.pool {
        Some(pool) => format!("the pool {pool}, with {hosts} and any ephemeral workers:"),
        None => format!("{hosts}:"),
    };
    let marks = [("offline", &found.offline), ("drained", &found.drained), ("stuck", &found.stuck)]
        .map(|(mark, hosts)| (mark, hosts.iter().collect::<HashSet<_>>()));
    let line = |host: &HostName| {
        let own = marks.iter().filter(|(_, hosts)| hosts.contains(host)).map(|(mark, _)| *mark);
        format!("  {host}  {}", own.collect::<Vec<_>>().join(",")).trim_end().to_owned()
    };
    [heading].into_iter().chain(found.hosts.iter().map(line)).collect()
}

fn task_lines(found: &DryRun) -> Vec<String> {
    let same_size = |run: &[u32]| match run.len() {
        1 => run[0].to_string(),
        waves => format!("{} ({waves} times)", run[0]),
    };
    let waves = found.waves.as_ref().filter(|waves| !waves.is_empty()).map(|waves| {
        let sizes: Vec<_> = waves.chunk_by(u32::eq).map(same_size).collect();
        format!("  in {}: {}", counted(waves.len(), "wave"), sizes.join(", "))
    });
    let lines = [
        Some(counted(found.tasks as usize, "task")),
        (found.skipped > 0).then(|| format!("  {} skipped, as the hosts are now", found.skipped)),
        found.window.map(|window| format!("  {window} at a time")),
        waves,
        found.max_failures.map(|budget| format!("  stopping once more than {budget} have failed")),
        found
            .already_submitted
            .then(|| "  submitted before under this ID, so none would run twice".into()),
    ];
    lines.into_iter().flatten().collect()
}

/// The action in full, and then each option as the protocol names it, so that none is left out.
fn work_lines(found: &DryRun) -> Result<Vec<String>> {
    let work: Work = serde_json::from_str(found.work_json())?;
    let action = match &work.action {
        Action::Command(argv) => format!("command: {}", command_line(argv)),
        Action::Shell(text) => format!("shell: {text}"),
        Action::Script { content, args } => {
            format!("script: {}, with the arguments {args:?}", counted(content.0.len(), "byte"))
        }
        Action::Module { name, .. } if work.each_args => format!("module: {name}"),
        Action::Module { name, args } => format!("module: {name} {}", args.as_str()),
        Action::Copy { to, .. } => format!("{}: {}", work.summary(), Json::of(to).as_str()),
        Action::Fetch { .. } => work.summary(),
    };
    let options: BTreeMap<String, Json> = serde_json::from_str(found.work_json())?;
    let options = options.iter().filter_map(|(name, value)| match (name.as_str(), &work.stdin) {
        ("action", _) => None,
        ("stdin", Some(bytes)) => Some(format!("  stdin: {}", counted(bytes.0.len(), "byte"))),
        _ => Some(format!("  {name}: {}", value.as_str())),
    });
    Ok(["work:".into(), format!("  {action}")].into_iter().chain(options).collect())
}
