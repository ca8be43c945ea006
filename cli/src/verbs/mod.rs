//! The verbs, one file each.

mod cancel;
mod collect;
mod completions;
mod doctor;
mod hosts;
mod id;
mod jobs;
mod keygen;
mod logs;
mod man;
mod permissions;
mod play;
mod resume;
mod retry;
mod run;
mod sandbox;
mod status;
mod wait;
mod worker;

use anyhow::{Context, Result};
use tokio::runtime::Builder;
use tracing::Level;

use crate::{
    exit::Exit,
    localhost, logging,
    settings::{Flags, Settings},
    show::Stdout,
};

#[derive(clap::Subcommand)]
pub enum Verb {
    Run(Box<run::Args>),
    Status(status::Args),
    Wait(wait::Args),
    Logs(logs::Args),
    Cancel(cancel::Args),
    Retry(retry::Args),
    Resume(resume::Args),
    Play(play::Args),
    Jobs(jobs::Args),
    Hosts(hosts::Args),
    Worker(worker::Args),
    Collect(collect::Args),
    Doctor(doctor::Args),
    Id(id::Args),
    Keygen(keygen::Args),
    Permissions(permissions::Args),
    Sandbox(sandbox::Args),
    Completions(completions::Args),
    Man(man::Args),
    #[command(hide = true)]
    LocalhostWorker,
}

impl Verb {
    pub fn carry_out(self, flags: Flags) -> Result<Exit> {
        match self {
            Self::Run(args) => short(flags, *args, run::main),
            Self::Status(args) => short(flags, args, status::main),
            Self::Wait(args) => short(flags, args, wait::main),
            Self::Logs(args) => short(flags, args, logs::main),
            Self::Cancel(args) => short(flags, args, cancel::main),
            Self::Retry(args) => short(flags, args, retry::main),
            Self::Resume(args) => short(flags, args, resume::main),
            Self::Play(args) => short(flags, args, play::main),
            Self::Jobs(args) => short(flags, args, jobs::main),
            Self::Doctor(args) => short(flags, args, doctor::main),
            Self::Hosts(args) => short(flags, args, hosts::main),
            Self::Collect(args) if args.follow => service(flags, args, collect::main),
            Self::Collect(args) => short(flags, args, collect::main),
            // The worker brings its own threads.
            Self::Worker(args) => {
                on(&mut Builder::new_current_thread(), Level::INFO, flags, args, worker::main)
            }
            Self::LocalhostWorker => {
                let brief = localhost::read_brief()?;
                short(brief.flags.clone(), brief, localhost::serve)
            }
            Self::Id(_) => id::main(),
            Self::Keygen(args) => keygen::main(args),
            Self::Permissions(args) => short(flags, args, permissions::main),
            Self::Sandbox(args) => sandbox::main(args),
            Self::Completions(args) => completions::main(args),
            Self::Man(args) => man::main(args),
        }
    }
}

/// A verb that someone waits for, with only warnings in the log. It may block its own thread, as
/// when its reader stalls: one more thread runs the heartbeats, a rollout's driver and Ctrl-C.
fn short<A>(
    flags: Flags,
    args: A,
    verb: impl AsyncFnOnce(A, &Settings) -> Result<Exit>,
) -> Result<Exit> {
    on(Builder::new_multi_thread().worker_threads(1), Level::WARN, flags, args, verb)
}

/// A verb that runs for long: a thread for each core, and a log of what it does.
fn service<A>(
    flags: Flags,
    args: A,
    verb: impl AsyncFnOnce(A, &Settings) -> Result<Exit>,
) -> Result<Exit> {
    on(&mut Builder::new_multi_thread(), Level::INFO, flags, args, verb)
}

fn on<A>(
    runtime: &mut Builder,
    level: Level,
    flags: Flags,
    args: A,
    verb: impl AsyncFnOnce(A, &Settings) -> Result<Exit>,
) -> Result<Exit> {
    let settings = Settings::load(flags)?;
    logging::start(settings.log_format, level);
    let runtime = runtime.enable_all().build().context("cannot start the runtime")?;
    let exit = runtime.block_on(verb(args, &settings));
    // While the runtime lives, Ctrl-C can end this wait.
    let printed = Stdout::open().flush();
    // A name look-up that hangs must not hold up the exit.
    runtime.shutdown_background();
    let exit = exit?;
    printed?;
    Ok(exit)
}
