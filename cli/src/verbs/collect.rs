//! `hostq collect`.

use std::{
    io::{self, Write},
    net::SocketAddr,
    os::fd::AsFd,
    path::PathBuf,
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use hostq_collector::{Collector, Error};
use hostq_system::signals::asked_to_stop;
use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
};
use tokio::sync::oneshot;

use crate::{
    exit::Exit,
    settings::Settings,
    show::{self, StdoutError, counted},
    units,
    with::With,
};

const EXAMPLES: &str = "\
Examples:
  hostq collect --db results.db
  hostq collect --db results.db --jsonl | jq 'select(.state != \"succeeded\")'
  hostq collect --db results.db --after-cursor 0 --follow | ./consumer
  hostq collect --db postgres://hostq@db1/results --follow --keep 90d --metrics 127.0.0.1:9465";

/// Store results in SQLite or PostgreSQL, however long after
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The store: a SQLite file, which is made if it does not exist, or a postgres:// URL
    #[arg(long, value_name = "FILE|URL")]
    db: Option<PathBuf>,
    /// Keep running: store results as they come, and answer readers
    #[arg(long)]
    pub(super) follow: bool,
    /// Print one line of JSON for each task that becomes final
    #[arg(long)]
    jsonl: bool,
    /// Print the lines after the one with this cursor, however often they were printed; 0 is all
    #[arg(long, value_name = "CURSOR")]
    after_cursor: Option<u64>,
    /// Delete finished jobs whose last news is older than this [default: keep all]
    #[arg(long, value_name = "DUR", value_parser = units::duration)]
    keep: Option<Duration>,
    /// Serve /metrics and /health on this address, such as 127.0.0.1:9465
    #[arg(long, value_name = "ADDR")]
    metrics: Option<SocketAddr>,
}

pub async fn main(args: Args, settings: &Settings) -> Result<Exit> {
    let config = &settings.collector;
    let db = args.db.or_else(|| config.db.clone());
    let db = db.context("name the store with --db FILE, or as db in the [collector] table")?;
    let prints = args.jsonl || args.after_cursor.is_some();
    let collector = Collector::new(settings.broker()?, &db)?
        .with(args.keep.or(config.keep), Collector::keep)
        .with(args.metrics.or(config.metrics.filter(|_| args.follow)), Collector::metrics)
        .with(prints.then_some(SafeLines), |collector, to| collector.jsonl(to, args.after_cursor));
    let store = collector.store().to_string();
    if args.follow {
        let stop = asked_to_stop().context("cannot catch signals")?;
        let mut has_lost_reader = false;
        let stop = async {
            tokio::select! {
                () = stop => {}
                Ok(()) = reader_leaves(), if prints => has_lost_reader = true,
            }
        };
        collector.follow(stop).await.map_err(with_its_exit_code)?;
        if has_lost_reader {
            return Err(StdoutError(io::ErrorKind::BrokenPipe.into()).into());
        }
    } else {
        let summary = collector.drain().await.map_err(with_its_exit_code)?;
        if !summary.was_the_writer {
            let what =
                if args.after_cursor.is_some() { "only read it" } else { "had nothing to add" };
            show::note(format_args!("another collector writes to {store}, so this one {what}"));
            return Ok(Exit::SUCCESS);
        }
        let gaps = match summary.gaps {
            0 => String::new(),
            gaps => format!("; the history had {}", counted(gaps as usize, "gap")),
        };
        let unreadable = match summary.unreadable as usize {
            0 => String::new(),
            count => {
                format!("; kept {} that only a newer hostq can read", counted(count, "message"))
            }
        };
        show::note(format_args!(
            "{} in {store}; {} unfinished{gaps}{unreadable}",
            counted(summary.results as usize, "new result"),
            counted(summary.unfinished as usize, "task"),
        ));
    }
    Ok(Exit::SUCCESS)
}

/// Waits until nobody reads the pipe that is stdout. Otherwise only the next result would show that,
/// and a pipeline whose consumer has failed would hang until then.
async fn reader_leaves() -> Result<(), oneshot::error::RecvError> {
    let (tell, told) = oneshot::channel();
    thread::spawn(move || {
        let stdout = io::stdout();
        // With no event asked for, only an error or a hang-up ends the wait.
        let mut watched = [PollFd::new(stdout.as_fd(), PollFlags::empty())];
        while poll(&mut watched, PollTimeout::NONE) == Err(Errno::EINTR) {}
        if watched[0].revents() == Some(PollFlags::POLLERR) {
            let _ = tell.send(());
        }
    });
    told.await
}

fn with_its_exit_code(error: Error) -> anyhow::Error {
    match error {
        Error::Broker(error) => error.into(),
        Error::Output(error) => StdoutError(error).into(),
        pruned if pruned.is_pruned() => Exit::AGED_OUT.because(pruned.to_string()),
        other => other.into(),
    }
}

/// Stdout, for a writer that gives whole lines of JSON.
struct SafeLines;

impl Write for SafeLines {
    fn write(&mut self, lines: &[u8]) -> io::Result<usize> {
        io::stdout().write_all(show::safe_json(&String::from_utf8_lossy(lines)).as_bytes())?;
        Ok(lines.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}
