//! `hostq wait`.

use std::{future::pending, time::Duration};

use anyhow::Result;
use futures_util::future::join_all;
use hostq_producer::{BrokerErrorKind, Client, Error, Watch};
use hostq_shared::link::Outage;
use tokio::time::{Instant, sleep_until};

use crate::{
    exit::Exit,
    follow::{Role, follow},
    interrupt::Interrupt,
    lookup,
    settings::Settings,
    show, units,
};

const EXAMPLES: &str = "\
Examples:
  hostq wait $job
  hostq wait $first $second --for 10m --json";

/// So that `--for 0` still gets one look at the job.
const FIRST_LOOK: Duration = Duration::from_secs(1);

/// Wait for jobs to finish, however long their hosts are away
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The IDs that `hostq run` printed
    #[arg(required = true, value_name = "JOB")]
    jobs: Vec<String>,
    /// Wait no longer than this in all; then show what there is, and exit 3
    #[arg(long = "for", value_name = "DUR", value_parser = units::duration)]
    limit: Option<Duration>,
    /// Print one line of JSON for each job
    #[arg(long)]
    json: bool,
}

pub async fn main(Args { jobs, limit, json }: Args, settings: &Settings) -> Result<Exit> {
    if !lookup::any_well_formed(&jobs) {
        return lookup::report_all(&jobs, None, json);
    }
    let began = Instant::now();
    let too_late = async |exit: Exit, what: &str| match limit {
        Some(limit) => {
            sleep_until(began + limit.max(FIRST_LOOK)).await;
            exit.because(format!("{what} within the time given with --for"))
        }
        None => pending().await,
    };
    let connected = tokio::select! {
        client = settings.reader()?.connect() => client.map_err(Into::into),
        error = too_late(Exit::BROKER, "the broker did not answer") => Err(error),
    };
    let client = match connected {
        Ok(client) => client,
        Err(error) => return lookup::report_all(&jobs, Some(error), json),
    };

    let mut interrupt = Interrupt::catch()?;
    let opening = jobs.iter().map(async |typed| {
        tokio::select! {
            watch = open(&client, typed) => watch,
            error = too_late(Exit::UNFINISHED, "the job could not be read") => Err(error),
        }
    });
    let watches = tokio::select! {
        watches = join_all(opening) => watches,
        () = interrupt.comes() => {
            show::note(format_args!("detached; `hostq wait {}` comes back", jobs.join(" ")));
            return Ok(Exit::UNFINISHED);
        }
    };

    // A mistake is told at once, and not after an hour's wait for the job before it.
    let (mut highest, role) = (Exit::SUCCESS, Role::Reader(limit.map(|limit| began + limit)));
    for error in watches.iter().filter_map(|watch| watch.as_ref().err()) {
        highest = highest.max(crate::exit::report(error));
    }
    for (typed, watch) in jobs.iter().zip(watches) {
        match watch {
            Ok(mut watch) => {
                highest = highest.max(follow(&mut watch, role, json, &mut interrupt).await?)
            }
            Err(error) if json => lookup::print_failure(typed, &error)?,
            Err(_) => {}
        }
    }
    lookup::close(client, Ok(highest)).await
}

/// The address has worked once, so a broker that goes away now is waited for.
async fn open(client: &Client, typed: &str) -> Result<Watch> {
    let (job, mut outage) = (typed.parse()?, Outage::default());
    loop {
        match client.watch(job).await {
            Err(Error::Broker(error)) if error.kind() == BrokerErrorKind::Unreachable => {
                outage.wait(&error).await
            }
            watch => return Ok(watch?),
        }
    }
}
