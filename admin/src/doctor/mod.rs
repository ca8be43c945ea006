//! The checks of `hostq doctor`.

mod access;
mod batches;
mod broker;
mod clock;
mod finding;
mod keys;
mod queues;
mod server;
mod streams;
mod workers;

use std::io;

use hostq_link::Link;

use self::access::Access;
pub use self::finding::{Finding, Level};
use crate::{
    error::{Error, Result},
    settings::Settings,
};

/// Gets each finding as it is made, since the next check may be the one that hangs.
pub type Report<'a> = dyn FnMut(Finding) -> io::Result<()> + 'a;

/// Makes every check. A broker's error is a finding; an error of `report` is [`Error::Io`].
pub async fn run(settings: &Settings, report: &mut Report<'_>) -> Result<()> {
    let link = Link::new(settings.broker()?, "hostq doctor");
    match examine(&link, settings, report).await {
        Err(Error::Client(hostq_producer::Error::Broker(error))) => {
            report(broker::failure(&error))?
        }
        outcome => outcome?,
    }
    link.close().await;
    Ok(())
}

/// Each check needs those before it, so the broker's first error ends them.
async fn examine(link: &Link, settings: &Settings, report: &mut Report<'_>) -> Result<()> {
    let (key, finding) = keys::signing_key(settings);
    report(finding)?;
    if let Some(path) = &settings.worker.trust {
        report(keys::trust_file(path, "the worker rejects every task"))?;
    }

    link.connect().await?;
    report(broker::connection(link))?;
    report(broker::tls(link))?;
    report(broker::version(link).await?)?;
    report(broker::alarms(link).await?)?;
    if let Some(finding) = streams::unsupported(link).await? {
        return Ok(report(finding)?);
    }
    if let Some(finding) = queues::missing_streams(link).await? {
        return Ok(report(finding)?);
    }
    let access = Access::probe(link, settings).await?;
    report(access.finding(link, key.is_some()))?;

    let hosts = match access.reads {
        true => Some(workers::roster(link).await?),
        false => None,
    };
    queues::check(link, hosts.as_deref().unwrap_or_default())
        .await?
        .into_iter()
        .try_for_each(&mut *report)?;
    if let Some(hosts) = &hosts {
        batches::check(link, hosts).await?.into_iter().try_for_each(&mut *report)?;
    }
    report(clock::check(link, &access).await?)?;
    workers::check(hosts.as_deref()).into_iter().try_for_each(&mut *report)?;
    if let (Some(hosts), Some(key), true) = (&hosts, &key, access.submits) {
        workers::check_trust_and_clocks(link, hosts, key)
            .await?
            .into_iter()
            .try_for_each(&mut *report)?;
    }
    let askable = hosts.as_deref().filter(|_| access.submits);
    server::check(link, settings, askable).await?.into_iter().try_for_each(&mut *report)?;
    report(broker::server(link).await?)?;
    Ok(report(broker::collector(link).await?)?)
}
