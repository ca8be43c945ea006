//! `hostq permissions`.

use std::{
    collections::{BTreeMap, HashSet},
    fs::{self, DirBuilder, File},
    io::{ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use hostq_shared::{
    Broker, HostName, NameError, PoolName,
    layout::Layout,
    topology::{EPHEMERAL_SUFFIX, Exchange, Stream},
};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::permissions_roles::Role;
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

pub fn main(Args { passwords, format, users }: Args, settings: &Settings) -> Result<Exit> {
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
    let accounts = roles.iter().map(|role| account(&passwords, &role.user(broker.names())));
    definitions["users"] = accounts.collect::<Result<_>>()?;
    let (permissions, topic_permissions) = grants(&broker, &roles);
    let mut out = Stdout::open();
    match format {
        Format::Definitions => {
            definitions["permissions"] = permissions.into();
            definitions["topic_permissions"] = topic_permissions.into();
            out.line(&format!("{definitions:#}"))?;
        }
        Format::Rabbitmqctl => {
            // No other command makes a queue, or takes a password's hash on RabbitMQ 3.10.
            out.line("#!/bin/sh\nset -e\nrabbitmqctl import_definitions <<'END'")?;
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

fn topology(broker: &Broker, roles: &[Role]) -> Value {
    let (vhost, namespace) = (broker.vhost(), broker.names());
    let streams = Stream::ALL.map(|stream| Layout::of_stream(broker, stream));
    let layouts = streams.into_iter().chain(roles.iter().flat_map(|role| role.queues(broker)));
    let layouts: BTreeMap<_, _> = layouts.map(|layout| (layout.name.clone(), layout)).collect();
    let (mut queues, mut bindings) = (Vec::new(), Vec::new());
    for Layout { name, arguments, exchange, keys } in layouts.into_values() {
        let arguments: Map<_, _> = arguments.into_iter().map(|(k, v)| (k.into(), v)).collect();
        queues.push(json!({
            "vhost": vhost, "name": name, "durable": true, "auto_delete": false,
            "arguments": arguments,
        }));
        bindings.extend(keys.iter().map(|key| {
            json!({
                "vhost": vhost, "source": exchange.name(namespace), "routing_key": key,
                "destination": name, "destination_type": "queue", "arguments": {},
            })
        }));
    }
    let exchanges = Exchange::ALL.map(|exchange| {
        json!({
            "vhost": vhost, "name": exchange.name(namespace), "type": "topic", "durable": true,
            "auto_delete": false, "internal": false, "arguments": {},
        })
    });
    json!({
        "vhosts": [{"name": vhost}], "exchanges": exchanges, "queues": queues, "bindings": bindings,
    })
}

/// The permissions and the topic permissions, with their fields in rabbitmqctl's order.
fn grants(broker: &Broker, roles: &[Role]) -> (Vec<Value>, Vec<Value>) {
    let (vhost, mut permissions, mut topic_permissions) = (broker.vhost(), Vec::new(), Vec::new());
    for role in roles {
        let (user, may) = (role.user(broker.names()), role.permissions(broker.names()));
        permissions.push(json!({
            "vhost": vhost, "user": user,
            "configure": may.configure, "write": may.write, "read": may.read,
        }));
        topic_permissions.extend(may.topics.map(|topic| {
            json!({
                "vhost": vhost, "user": user,
                "exchange": topic.exchange, "write": topic.write, "read": topic.read,
            })
        }));
    }
    (permissions, topic_permissions)
}

fn command(verb: &str, grant: &Value) -> String {
    let values = grant.as_object().into_iter().flat_map(Map::values).filter_map(Value::as_str);
    let quoted = values.map(|value| format!("'{}'", value.replace('\'', r"'\''")));
    format!("rabbitmqctl {verb} -p {}", quoted.collect::<Vec<_>>().join(" "))
}

/// RabbitMQ keeps four bytes of salt, and then the SHA-256 of the salt and the password.
fn account(folder: &Path, user: &str) -> Result<Value> {
    let file = folder.join(user);
    let password = kept_password(folder, &file)
        .with_context(|| format!("cannot keep a password in {}", file.display()))?;
    let mut hash = Uuid::new_v4().as_bytes()[..4].to_vec();
    hash.extend(Sha256::new().chain_update(&hash).chain_update(password).finalize());
    Ok(json!({
        "name": user, "password_hash": BASE64_STANDARD.encode(hash),
        "hashing_algorithm": "rabbit_password_hashing_sha256", "tags": [],
    }))
}

fn kept_password(folder: &Path, file: &Path) -> Result<String> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    match File::options().write(true).create_new(true).mode(0o600).open(file) {
        Ok(mut new) => writeln!(new, "{}", Uuid::new_v4().simple())?,
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        Err(error) => return Err(error.into()),
    }
    let password = fs::read_to_string(file)?.trim_end_matches(['\r', '\n']).to_owned();
    ensure!(!password.is_empty(), "it is empty; remove it to get a new one");
    Ok(password)
}
