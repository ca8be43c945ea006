//! The verbs, one file each.

mod approve;
mod cancel;
mod collect;
mod completions;
mod copy;
mod doctor;
mod fetch;
mod hosts;
mod id;
mod jobs;
mod keygen;
mod logs;
mod man;
mod pause;
mod permissions;
mod play;
mod pools;
mod resume;
mod retry;
mod rpc;
mod run;
mod sandbox;
mod schedule;
mod serve;
mod status;
mod tasks;
mod token;
mod wait;
mod worker;

use anyhow::{Context, Result};
use hostq_admin::{localhost, settings::Overrides};
use tokio::runtime::Builder;
use tracing::Level;

use crate::{
    exit::Exit,
    logging,
    settings::{Settings, unlock},
    show::Stdout,
};

#[derive(clap::Subcommand)]
pub enum Verb {
    Run(Box<run::Args>),
    Copy(Box<copy::Args>),
    Fetch(Box<fetch::Args>),
    Status(status::Args),
    Wait(wait::Args),
    Logs(logs::Args),
    Cancel(cancel::Args),
    Retry(retry::Args),
    Resume(resume::Args),
    Pause(pause::Args),
    Approve(approve::Args),
    Schedule(schedule::Args),
    Play(play::Args),
    Jobs(jobs::Args),
    Tasks(tasks::Args),
    Hosts(hosts::Args),
    Pools(pools::Args),
    Worker(worker::Args),
    Collect(collect::Args),
    Serve(serve::Args),
    Token(token::Args),
    Rpc(rpc::Args),
    Doctor(doctor::Args),
    Id(id::Args),
    Keygen(keygen::Args),
    Permissions(permissions::Args),
    Sandbox(sandbox::Args),
    Completions(completions::Args),
    Man(man::Args),
    #[command(hide = true, name = localhost::VERB)]
    LocalhostWorker,
}

impl Verb {
    /// `command` describes the whole command line, for the verbs that document it.
    pub fn run(self, flags: Overrides, command: fn() -> clap::Command) -> Result<Exit> {
        match self {
            Self::Run(args) => short(flags, *args, run::main),
            Self::Copy(args) => short(flags, *args, copy::main),
            Self::Fetch(args) => short(flags, *args, fetch::main),
            Self::Status(args) => short(flags, args, status::main),
            Self::Wait(args) => short(flags, args, wait::main),
            Self::Logs(args) => short(flags, args, logs::main),
            Self::Cancel(args) => short(flags, args, cancel::main),
            Self::Retry(args) => short(flags, args, retry::main),
            Self::Resume(args) => short(flags, args, resume::main),
            Self::Pause(args) => short(flags, args, pause::main),
            Self::Approve(args) => short(flags, args, approve::main),
            Self::Schedule(args) => short(flags, args, schedule::main),
            Self::Play(args) => short(flags, args, play::main),
            Self::Jobs(args) => short(flags, args, jobs::main),
            Self::Tasks(args) => short(flags, args, tasks::main),
            Self::Doctor(args) => short(flags, args, doctor::main),
            Self::Hosts(args) => short(flags, args, hosts::main),
            Self::Pools(args) => short(flags, args, pools::main),
            Self::Collect(args) if args.follow => service(flags, args, collect::main),
            Self::Collect(args) => short(flags, args, collect::main),
            Self::Serve(args) => service(flags, args, serve::main),
            Self::Token(args) => short(flags, args, token::main),
            // The worker brings its own threads.
            Self::Worker(args) => {
                on(&mut Builder::new_current_thread(), Level::INFO, flags, args, worker::main)
            }
            Self::LocalhostWorker => {
                let startup = localhost::read_startup()?;
                short(startup.overrides.clone(), startup, async |startup, settings| {
                    localhost::serve(startup, settings).await?;
                    Ok(Exit::SUCCESS)
                })
            }
            Self::Rpc(args) => {
                on(&mut Builder::new_current_thread(), Level::WARN, flags, args, rpc::main)
            }
            Self::Id(_) => id::main(),
            Self::Keygen(args) => keygen::main(args),
            Self::Permissions(args) => short(flags, args, permissions::main),
            Self::Sandbox(args) => sandbox::main(args),
            Self::Completions(args) => completions::main(args, command()),
            Self::Man(args) => man::main(args, command()),
        }
    }
}

/// A verb that someone waits for, with only warnings in the log. It may block its own thread, as
/// when its reader stalls: one more thread runs the heartbeats, a rollout's driver and Ctrl-C.
fn short<A>(
    flags: Overrides,
    args: A,
    verb: impl AsyncFnOnce(A, &Settings) -> Result<Exit>,
) -> Result<Exit> {
    on(Builder::new_multi_thread().worker_threads(1), Level::WARN, flags, args, verb)
}

/// A verb that runs for long: a thread for each core, and a log of what it does.
fn service<A>(
    flags: Overrides,
    args: A,
    verb: impl AsyncFnOnce(A, &Settings) -> Result<Exit>,
) -> Result<Exit> {
    on(&mut Builder::new_multi_thread(), Level::INFO, flags, args, verb)
}

fn on<A>(
    runtime: &mut Builder,
    level: Level,
    flags: Overrides,
    args: A,
    verb: impl AsyncFnOnce(A, &Settings) -> Result<Exit>,
) -> Result<Exit> {
    let settings = Settings::load(flags, unlock)?;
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
