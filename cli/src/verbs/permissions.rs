//! `hostq permissions`.

use std::path::PathBuf;

use anyhow::Result;
use hostq_admin::permissions::{Import, Role};
use hostq_shared::{HostName, NameError, PoolName};

use crate::{
    exit::Exit,
    settings::Settings,
    show::{self, Stdout},
};

const EXAMPLES: &str = "\
Examples:
  hostq permissions --passwords secrets --host web1 --host web2:build,test \\
      --submitter alice --reader grafana --collector main | rabbitmqctl import_definitions
  hostq permissions --passwords secrets --ephemeral resize --format rabbitmqctl > users.sh

It changes nothing on the broker, and only asks it whether the URL's virtual host exists. The output
also makes the exchanges and queues, which these users may not, for the namespace and that virtual
host. Importing it again, or for more hosts, is safe.

Users are named as in hostq-host-web1 and hostq-submitter-alice. Each gets a random password, kept
in DIR/USER and used again from there; the output holds only salted hashes.";

/// Print broker users that may each do only their own part, with the queues that they need
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The folder that keeps each user's password, in a private file of the user's name
    #[arg(long, value_name = "DIR")]
    passwords: PathBuf,
    /// What to print
    #[arg(long, value_enum, default_value_t = Format::Definitions)]
    format: Format,
    /// Have the import make the virtual host, where the broker cannot be asked whether it exists.
    /// If it does, that resets its description, tags and default queue type
    #[arg(long)]
    create_vhost: bool,
    #[command(flatten)]
    users: Users,
}

#[derive(clap::Args)]
#[group(required = true)]
struct Users {
    /// A user for one host's worker, and the pools that it serves; repeatable
    #[arg(long, value_name = "NAME[:POOL,...]", value_parser = host)]
    host: Vec<Role>,
    /// A user for any number of ephemeral workers of these pools; repeatable
    #[arg(long, value_name = "POOL,...", value_parser = ephemeral)]
    ephemeral: Vec<Role>,
    /// A user that runs, cancels and reads jobs; repeatable
    #[arg(long, value_name = "NAME")]
    submitter: Vec<HostName>,
    /// A user that only reads jobs and lists hosts; repeatable
    #[arg(long, value_name = "NAME")]
    reader: Vec<HostName>,
    /// A user for `hostq collect`; repeatable
    #[arg(long, value_name = "NAME")]
    collector: Vec<HostName>,
    /// A user for `hostq serve`; repeatable
    #[arg(long, value_name = "NAME")]
    server: Vec<HostName>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// JSON, for `rabbitmqctl import_definitions` or the management UI
    Definitions,
    /// A shell script of rabbitmqctl commands
    Rabbitmqctl,
}

fn pools(typed: &str) -> Result<Vec<PoolName>, NameError> {
    typed.split(',').map(str::parse).collect()
}

fn ephemeral(typed: &str) -> Result<Role, NameError> {
    pools(typed).map(Role::Ephemeral)
}

fn host(typed: &str) -> Result<Role> {
    let (name, pools): (HostName, _) = match typed.split_once(':') {
        Some((name, served)) => (name.parse()?, pools(served)?),
        None => (typed.parse()?, Vec::new()),
    };
    Ok(Role::host(name, pools)?)
}

pub async fn main(args: Args, settings: &Settings) -> Result<Exit> {
    let Args { passwords, format, create_vhost, users } = args;
    let broker = settings.broker()?;
    let roles: Vec<Role> = (users.host.into_iter().chain(users.ephemeral))
        .chain(users.submitter.into_iter().map(Role::Submitter))
        .chain(users.reader.into_iter().map(Role::Reader))
        .chain(users.collector.into_iter().map(Role::Collector))
        .chain(users.server.into_iter().map(Role::Server))
        .collect();
    let import = Import::new(&broker, &roles, &passwords, create_vhost).await?;
    let mut out = Stdout::open();
    match format {
        Format::Definitions => {
            out.line(&import.definitions())?;
            if let Some(vhost) = import.unconfirmed_vhost() {
                show::note(format_args!(
                    "the import needs the virtual host {vhost}; for a new one, add --create-vhost"
                ));
            }
        }
        Format::Rabbitmqctl => out.line(&import.script())?,
    }
    out.flush()?;
    let (users, folder) = (show::counted(roles.len(), "user"), passwords.display());
    show::note(format_args!("{users}; each one's password is in {folder}, under its name"));
    Ok(Exit::SUCCESS)
}
