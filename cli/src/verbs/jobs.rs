//! `hostq jobs`.

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use hostq_producer::{HostName, JobFilter, JobSummary, State};
use hostq_shared::{text::shortened, wire::STATES};
use jiff::{Timestamp, tz::TimeZone};

use crate::{
    exit::Exit,
    lookup,
    settings::Settings,
    show::{self, Stdout, Tally},
    units,
    with::With,
};

const EXAMPLES: &str = "\
Examples:
  hostq jobs
  hostq jobs --state failed --host web1 --since 2h
  hostq jobs --name upgrade --limit 1 --json | jq -r .job";

const WIDEST_CELL: usize = 30;

/// List the jobs in the history
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Jobs with a task in this state; for succeeded, with every task in it
    #[arg(long, value_parser = state())]
    state: Option<State>,
    /// Jobs with a task on this host; --state then applies to that host's tasks
    #[arg(long)]
    host: Option<HostName>,
    /// Jobs of this name
    #[arg(long, value_name = "TEXT")]
    name: Option<String>,
    /// Jobs with this tag; repeatable
    #[arg(long, value_name = "K=V", value_parser = units::pair)]
    tag: Vec<(String, String)>,
    /// Jobs submitted since then: an age like 2h, or a time like 2026-12-25T16:10
    #[arg(long, value_name = "WHEN", value_parser = units::moment)]
    since: Option<Timestamp>,
    /// Jobs submitted up to then
    #[arg(long, value_name = "WHEN", value_parser = units::moment)]
    until: Option<Timestamp>,
    /// Only this many, the newest; 0 is all [default: 20 on a terminal, otherwise all]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Print one line of JSON for each job
    #[arg(long)]
    json: bool,
}

fn state() -> impl TypedValueParser<Value = State> {
    let named = |name: String| STATES.into_iter().find(|state| state.as_str() == name);
    PossibleValuesParser::new(STATES.map(State::as_str))
        .try_map(move |name| named(name).ok_or("no such state"))
}

pub async fn main(args: Args, settings: &Settings) -> Result<Exit> {
    let mut out = Stdout::open();
    let screenful = (args.limit.is_none() && out.is_terminal()).then_some(20);
    let filter = JobFilter::all()
        .with(args.state, JobFilter::state)
        .with(args.host, JobFilter::host)
        .with(args.name, JobFilter::name)
        .with(args.tag, |filter, (key, value)| filter.tag(key, value))
        .with(args.since, JobFilter::since)
        .with(args.until, JobFilter::until)
        .with(args.limit.filter(|limit| *limit > 0).or(screenful), JobFilter::limit);
    let client = settings.reader()?.connect().await?;
    let jobs = client.jobs(filter).await;
    let jobs = lookup::close(client, jobs).await?;

    if args.json {
        jobs.iter().try_for_each(|job| out.json(job))?;
    } else {
        let headings = ["JOB", "SUBMITTED", "TARGET", "NAME OR WORK", "TASKS"];
        show::table(&mut out, headings, jobs.iter().map(row))?;
    }
    out.flush()?;
    if jobs.is_empty() && !args.json {
        show::note("no jobs were found");
    } else if screenful == Some(jobs.len()) {
        show::note("these are the newest; `--limit 0` lists all");
    }
    Ok(Exit::SUCCESS)
}

fn row(job: &JobSummary) -> [String; 5] {
    let cell = |text: &Option<String>| shortened(text.as_deref().unwrap_or(""), WIDEST_CELL).into();
    [
        job.job.to_string(),
        job.submitted_at.to_zoned(TimeZone::system()).strftime("%F %R").to_string(),
        cell(&job.target),
        cell(if job.name.is_some() { &job.name } else { &job.work }),
        Tally(job.counts.clone()).to_string(),
    ]
}
