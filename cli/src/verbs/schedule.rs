//! `hostq schedule`.

use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use hostq_producer::{Client, Schedule};
use hostq_server::Timetable;
use hostq_shared::{
    ScheduleExt,
    schedule::{Overlap, ScheduleSpec},
    spec::DurationText,
};

use crate::{
    exit::Exit,
    job_options::JobOptions,
    lookup,
    settings::Settings,
    show::{self, Stdout},
    units::duration,
};

const EXAMPLES: &str = "\
Examples:
  hostq schedule add backup --cron '30 2 * * *' --tz Europe/Berlin role=db -- ./backup
  hostq schedule list
  hostq schedule run backup

Schedules need `hostq serve`, with your key in its trust file.";

const ADD_EXAMPLES: &str = "\
Examples:
  hostq schedule add backup --cron '30 2 * * *' --tz Europe/Berlin role=db -- ./backup
  hostq schedule add probe --cron '*/10 * * * * *' --catch-up 0 all -m ping

Adding it again under the same name replaces it, so a deploy script can repeat the command.";

/// Have the server submit a job again and again
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, disable_help_subcommand = true)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add a schedule, or replace the one of that name
    #[command(after_help = ADD_EXAMPLES)]
    #[command(
        override_usage = "hostq schedule add NAME --cron EXPR [OPTIONS] TARGET -- PROGRAM [ARG]..."
    )]
    Add(Box<Add>),
    /// List the schedules, with their next times and last outcomes
    #[command(after_help = "Examples:\n  hostq schedule list --json")]
    List {
        /// Print one line of JSON for each schedule
        #[arg(long)]
        json: bool,
    },
    /// Make no runs until it is resumed
    #[command(after_help = "Examples:\n  hostq schedule pause backup")]
    Pause(Named),
    /// Make runs again, from the next time on
    #[command(after_help = "Examples:\n  hostq schedule resume backup")]
    Resume(Named),
    /// Make a run now, and print its job's ID
    #[command(after_help = "Examples:\n  hostq wait $(hostq schedule run backup)")]
    Run(Named),
    /// Remove it; its runs go on
    #[command(after_help = "Examples:\n  hostq schedule remove backup")]
    Remove(Named),
}

#[derive(clap::Args)]
struct Named {
    /// The schedule
    name: String,
}

#[derive(clap::Args)]
struct Add {
    /// The schedule's name, which each run's job has too
    #[arg(value_name = "NAME")]
    schedule: String,
    /// Minute, hour, day, month and weekday, with the second before them if there are six
    #[arg(long, value_name = "EXPR")]
    cron: String,
    /// A time zone, such as Europe/Berlin [default: UTC]
    #[arg(long, value_name = "ZONE")]
    tz: Option<String>,
    /// What a run does on a host that has not finished an earlier one
    #[arg(long, value_parser = overlap(), default_value = "skip")]
    overlap: Overlap,
    /// After downtime, make up the latest missed run if it is at most this old [default: 1h]
    #[arg(long, value_name = "DUR", value_parser = duration)]
    catch_up: Option<Duration>,
    /// Print the schedule as one line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    job: JobOptions,
}

fn overlap() -> impl TypedValueParser<Value = Overlap> {
    PossibleValuesParser::new(["skip", "allow"])
        .map(|name| if name == "skip" { Overlap::Skip } else { Overlap::Allow })
}

pub async fn main(Args { action }: Args, settings: &Settings) -> Result<Exit> {
    if let Action::Add(add) = action {
        return add_schedule(*add, settings).await;
    }
    let builder =
        if let Action::List { .. } = action { settings.reader() } else { settings.signer() };
    let client = builder?.connect().await?;
    let done = act(action, &client).await;
    lookup::close(client, done.map(|()| Exit::SUCCESS)).await
}

async fn add_schedule(add: Add, settings: &Settings) -> Result<Exit> {
    let Add { schedule: name, cron, tz, overlap, catch_up, json, job } = add;
    let (catch_up, job) = (catch_up.map(DurationText), job.into_spec()?);
    let spec = ScheduleSpec { name, cron, tz, overlap, catch_up, job };
    // The server checks these too, but a mistake in them should not look like a missing server.
    Timetable::new(&spec.cron, spec.tz.as_deref())
        .and_then(|_| spec.check())
        .map_err(|why| anyhow!(why))?;
    let client = settings.signer()?.connect().await?;
    let added = client.add_schedule(Schedule::from_spec(spec)).await;
    let (added, mut out) = (lookup::close(client, added).await?, Stdout::open());
    match added.next.first() {
        _ if json => out.json(&added)?,
        Some(next) => {
            out.line(&format!("{} runs next at {}", added.name, show::in_zone(*next, &added.tz)))?
        }
        None => out.line(&format!(
            "{0} stays paused; `hostq schedule resume {0}` starts it",
            added.name
        ))?,
    }
    out.flush()?;
    Ok(Exit::SUCCESS)
}

async fn act(action: Action, client: &Client) -> Result<()> {
    let (done, name, verb) = match &action {
        Action::Add(_) => unreachable!("it needs its checks before it connects"),
        Action::List { json } => return list(client, *json).await,
        Action::Run(Named { name }) => return Ok(Stdout::print(client.run_schedule(name).await?)?),
        Action::Pause(Named { name }) => (client.pause_schedule(name).await, name, "paused"),
        Action::Resume(Named { name }) => (client.resume_schedule(name).await, name, "resumed"),
        Action::Remove(Named { name }) => (client.remove_schedule(name).await, name, "removed"),
    };
    done?;
    Ok(Stdout::print(format_args!("{verb} the schedule {name}"))?)
}

async fn list(client: &Client, json: bool) -> Result<()> {
    let (schedules, mut out) = (client.schedules().await?, Stdout::open());
    if json {
        schedules.iter().try_for_each(|schedule| out.json(schedule))?;
    } else if schedules.is_empty() {
        show::note("there is no schedule; `hostq schedule add` makes one");
    } else {
        show::schedule_table(&mut out, &schedules)?;
    }
    Ok(out.flush()?)
}
