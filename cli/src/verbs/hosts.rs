//! `hostq hosts`.

use anyhow::Result;
use hostq_producer::{Client, Host, HostName};

use crate::{
    exit::Exit,
    lookup,
    settings::Settings,
    show::{self, Stdout},
};

const EXAMPLES: &str = "\
Examples:
  hostq hosts
  hostq hosts role=web --json
  hostq hosts drain 'web[12]'
  hostq hosts forget old-db";

/// List the hosts, online or not; or drain, enable or forget some
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, disable_help_subcommand = true)]
pub struct Args {
    #[command(subcommand)]
    change: Option<Change>,
    /// List only the hosts that this matches
    target: Option<String>,
    /// Print one line of JSON for each host
    #[arg(long)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Change {
    /// Let hosts finish what is running, and start nothing until they are enabled
    #[command(after_help = "Examples:\n  hostq hosts drain 'web*,!web1'")]
    Drain {
        /// The hosts, as in `hostq run`
        target: String,
    },
    /// Let drained hosts take work again
    #[command(after_help = "Examples:\n  hostq hosts enable all")]
    Enable {
        /// The hosts, as in `hostq run`
        target: String,
    },
    /// Remove a host that is gone for good, and end its unfinished tasks as lost
    #[command(after_help = "Examples:\n  hostq hosts forget old-db")]
    Forget {
        /// One offline host
        name: HostName,
    },
}

pub async fn main(args: Args, settings: &Settings) -> Result<Exit> {
    let signs = matches!(args.change, Some(Change::Drain { .. } | Change::Enable { .. }));
    let client = if signs { settings.signer() } else { settings.reader() }?.connect().await?;
    let done = match args.change {
        Some(change) => make(change, &client).await,
        None => list(&client, args.target, args.json).await,
    };
    lookup::close(client, done.map(|()| Exit::SUCCESS)).await
}

async fn make(change: Change, client: &Client) -> Result<()> {
    Ok(Stdout::print(match change {
        Change::Drain { target } => {
            format!("asked {} to drain", show::ranges(&client.drain(&target).await?))
        }
        Change::Enable { target } => {
            format!("asked {} to take work again", show::ranges(&client.enable(&target).await?))
        }
        Change::Forget { name } => {
            let ended = show::counted(client.forget(&name).await?, "unfinished task");
            format!("forgot {name}, and ended {ended} as lost")
        }
    })?)
}

async fn list(client: &Client, target: Option<String>, json: bool) -> Result<()> {
    let hosts = match target {
        Some(target) => client.hosts_matching(&target).await?,
        None => client.hosts().await?,
    };
    let mut out = Stdout::open();
    if json {
        hosts.iter().try_for_each(|host| out.json(host))?;
    } else if hosts.is_empty() {
        show::note(
            "no worker has announced itself here; `hostq worker --help` shows how to start one",
        );
    } else {
        show::table(
            &mut out,
            ["HOST", "STATE", "VERSION", "POOLS", "LABELS"],
            hosts.iter().map(row),
        )?;
        for (host, problem) in hosts.iter().filter_map(|host| Some((host, host.problem.as_ref()?)))
        {
            out.line(&format!("{} takes no work: {}", host.name, show::one_line(problem)))?;
        }
    }
    Ok(out.flush()?)
}

fn row(host: &Host) -> [String; 5] {
    let presence = if host.online { "online" } else { "offline" };
    let state =
        [Some(presence), host.drained.then_some("drained"), host.problem.as_ref().map(|_| "stuck")];
    [
        host.name.to_string(),
        state.into_iter().flatten().collect::<Vec<_>>().join(","),
        host.version.clone(),
        host.pools.iter().map(|pool| pool.as_str()).collect::<Vec<_>>().join(","),
        show::pairs(&host.labels),
    ]
}
