//! `hostq doctor`.

mod access;
mod broker;
mod clock;
mod finding;
mod keys;
mod queues;
mod streams;
mod workers;

use anyhow::Result;
use hostq_link::Link;
use hostq_producer::{BrokerError, Error};

use self::{access::Access, finding::Report};
use crate::{exit::Exit, settings::Settings};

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
    let link = Link::new(settings.broker()?, "hostq doctor");
    let mut report = Report::new(args.json);
    if let Err(error) = examine(&link, settings, &mut report).await {
        report.add(broker::failure(&error.downcast::<BrokerError>()?))?;
    }
    link.close().await;
    Ok(report.exit())
}

/// Each check needs those before it, so the broker's first error ends them.
async fn examine(link: &Link, settings: &Settings, report: &mut Report) -> Result<()> {
    let (key, finding) = keys::signing_key(settings);
    report.add(finding)?;
    report.add_all(keys::trust_file(settings))?;

    link.connect().await?;
    report.add(broker::connection(link))?;
    report.add(broker::tls(link))?;
    report.add(broker::version(link).await?)?;
    report.add(broker::alarms(link).await?)?;
    if let Some(finding) = streams::unsupported(link).await? {
        return report.add(finding);
    }
    if let Some(finding) = queues::missing_streams(link).await? {
        return report.add(finding);
    }
    let access = Access::probe(link, settings).await?;
    report.add(access.judge(link, key.is_some()))?;

    let hosts = match access.reads {
        true => Some(workers::roster(link).await.map_err(|error| match error {
            Error::Broker(error) => error.into(),
            error => anyhow::Error::from(error),
        })?),
        false => None,
    };
    report.add_all(queues::check(link, hosts.as_deref().unwrap_or_default()).await?)?;
    report.add(clock::check(link, &access).await?)?;
    report.add_all(workers::check(hosts.as_deref()))?;
    if let (Some(hosts), Some(key), true) = (&hosts, &key, access.submits) {
        report.add_all(workers::question(link, hosts, key).await?)?;
    }
    report.add(broker::collector(link).await?)
}
