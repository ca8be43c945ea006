//! `hostq permissions`.

mod definitions;
mod passwords;
mod roles;

use std::{collections::HashSet, path::PathBuf};

use anyhow::{Result, ensure};
use hostq_link::{Broker, BrokerSettings, Link};
use hostq_shared::{HostName, NameError, PoolName, topology::EPHEMERAL_SUFFIX};
use serde_json::json;

use self::{
    definitions::{add_missing_vhost, command, grants, topology},
    passwords::account,
    roles::Role,
};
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

It connects to nothing. The output also makes the exchanges and queues, which these users may not,
for the namespace and the URL's virtual host. Importing it again, or for more hosts, is safe.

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
    ensure!(
        name != HostName::localhost() && !name.as_str().ends_with(EPHEMERAL_SUFFIX),
        "other users may answer as {name}; give the host another name"
    );
    Ok(Role::Host(name, pools))
}

/// `None` if the broker does not say, as when it does not know the URL's user yet.
async fn vhost_exists(broker: &Broker) -> Option<bool> {
    let link = Link::new(broker.clone(), "hostq permissions");
    let refusal = link.connect().await.err().map(|error| error.to_string());
    link.close().await;
    match refusal {
        Some(said) if said.contains("NOT_ALLOWED") => Some(!said.contains("not found")),
        Some(_) => None,
        None => Some(true),
    }
}

pub async fn main(args: Args, settings: &Settings) -> Result<Exit> {
    let Args { passwords, format, create_vhost, users } = args;
    let broker = settings.broker()?;
    let roles: Vec<Role> = (users.host.into_iter().chain(users.ephemeral))
        .chain(users.submitter.into_iter().map(Role::Submitter))
        .chain(users.reader.into_iter().map(Role::Reader))
        .chain(users.collector.into_iter().map(Role::Collector))
        .collect();
    let mut names = HashSet::new();
    for user in roles.iter().map(|role| role.user(broker.names())) {
        ensure!(names.insert(user.clone()), "the user {user} is asked for twice");
    }

    let mut definitions = topology(&broker, &roles);
    let vhost = broker.vhost();
    // An import resets a virtual host that it names, so only a missing one is named.
    let exists = if vhost == "/" || create_vhost {
        Some(!create_vhost)
    } else {
        vhost_exists(&broker).await
    };
    if exists == Some(false) {
        definitions["vhosts"] = json!([{"name": vhost}]);
    }
    let accounts = roles.iter().map(|role| account(&passwords, &role.user(broker.names())));
    definitions["users"] = accounts.collect::<Result<_>>()?;
    let (permissions, topic_permissions) = grants(&broker, &roles);
    let mut out = Stdout::open();
    match format {
        Format::Definitions => {
            definitions["permissions"] = permissions.into();
            definitions["topic_permissions"] = topic_permissions.into();
            out.line(&format!("{definitions:#}"))?;
            if exists.is_none() {
                show::note(format_args!(
                    "the import needs the virtual host {vhost}; for a new one, add --create-vhost"
                ));
            }
        }
        Format::Rabbitmqctl => {
            out.line(&format!("#!/bin/sh\nset -e\n{}", add_missing_vhost(vhost)))?;
            // No other command makes a queue, or takes a password's hash on RabbitMQ 3.10.
            out.line("rabbitmqctl import_definitions <<'END'")?;
            out.line(&format!("{definitions:#}\nEND"))?;
            // Keys first: until it has topic permissions, a user may use any key.
            for grant in &topic_permissions {
                out.line(&command("set_topic_permissions", grant))?;
            }
            for grant in &permissions {
                out.line(&command("set_permissions", grant))?;
            }
        }
    }
    out.flush()?;
    let (users, folder) = (show::counted(roles.len(), "user"), passwords.display());
    show::note(format_args!("{users}; each one's password is in {folder}, under its name"));
    Ok(Exit::SUCCESS)
}
