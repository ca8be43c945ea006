//! `hostq doctor`.

use anyhow::Result;
use console::style;
use hostq_admin::{
    Error,
    doctor::{self, Finding, Level},
};

use crate::{
    exit::Exit,
    settings::Settings,
    show::{Stdout, StdoutError, one_line},
};

const EXAMPLES: &str = "\
Examples:
  hostq doctor
  hostq doctor --config /etc/hostq/config.toml      on a host, with its worker's settings
  hostq doctor --json | jq 'select(.level != \"ok\")'

It runs no task and makes no lasting queue. It exits 0 with warnings, 5 if the broker is
unreachable, blocked or refuses, and 1 for any other failure.";

/// Check the broker, the permissions, the key and the fleet, and say how to fix what is wrong
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Print a line of JSON for each finding
    #[arg(long)]
    json: bool,
}

pub async fn main(args: Args, settings: &Settings) -> Result<Exit> {
    let (mut out, mut exit) = (Stdout::open(), Exit::SUCCESS);
    let mut report = |finding: Finding| {
        exit = exit.max(match finding.level {
            Level::Failure if finding.is_from_broker => Exit::BROKER,
            Level::Failure => Exit::FAILED,
            _ => Exit::SUCCESS,
        });
        print(&mut out, &finding, args.json).map_err(|StdoutError(error)| error)
    };
    match doctor::run(settings, &mut report).await {
        Ok(()) => Ok(exit),
        Err(Error::Io(error)) => Err(StdoutError(error).into()),
        Err(error) => Err(error.into()),
    }
}

fn print(out: &mut Stdout, finding: &Finding, json: bool) -> Result<(), StdoutError> {
    if json {
        out.json(finding)?;
    } else {
        let level = match finding.level {
            Level::Ok => style("ok").green(),
            Level::Skipped => style("skipped").dim(),
            Level::Warning => style("warning").yellow(),
            Level::Failure => style("FAILURE").red(),
        };
        let (check, detail) = (finding.check, one_line(&finding.detail));
        out.line(&format!("{level:8} {check:12} {detail}"))?;
        if let Some(fix) = &finding.fix {
            out.line(&format!("{:21} fix: {}", "", one_line(fix)))?;
        }
    }
    out.flush()
}
