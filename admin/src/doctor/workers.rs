//! The hosts: who is online, and whether they trust the key and agree on the time.

use std::{collections::BTreeMap, time::Duration};

use hostq_link::{BrokerError, CLOCK_TOLERANCE as TOLERANCE, Link, Probe};
use hostq_producer::{Client, Error, Host, Key};
use hostq_shared::{
    text::{counted, some_of},
    topology::Route,
    wire::{self, Chunk},
};
use jiff::Timestamp;

use super::{clock, finding::Finding};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn roster(link: &Link) -> Result<Vec<Host>, Error> {
    let client = Client::builder(link.broker().clone()).connect().await?;
    let hosts = client.hosts().await;
    client.close().await;
    hosts
}

fn names_where(hosts: &[Host], which: impl Fn(&Host) -> bool) -> Option<String> {
    let names: Vec<_> = hosts.iter().filter(|host| which(host)).map(|host| &host.name).collect();
    (!names.is_empty()).then(|| some_of(&names))
}

pub fn check(hosts: Option<&[Host]>) -> Vec<Finding> {
    let Some(hosts) = hosts else {
        return vec![Finding::skipped("workers", "this user may not read the roster")];
    };
    let online = hosts.iter().filter(|host| host.online).count();
    let count = format!("{online} of {} online", counted(hosts.len(), "host"));
    let presence = match names_where(hosts, |host| !host.online) {
        _ if hosts.is_empty() => Finding::warning(
            "workers",
            "no host has announced itself; ephemeral workers never do",
            "start `hostq worker` on a host, with the same broker and namespace",
        ),
        Some(names) => Finding::warning(
            "workers",
            format!("{count}; offline: {names}"),
            "start each one's worker and read its log, or run `hostq hosts forget NAME`",
        ),
        None => Finding::ok("workers", count),
    };
    let drained = names_where(hosts, |host| host.drained).map(|names| {
        Finding::warning("workers", format!("drained: {names}"), "run `hostq hosts enable TARGET`")
    });
    let troubled = hosts.iter().filter_map(|host| {
        let detail = format!("{} takes no work: {}", host.name, host.problem.as_ref()?);
        Some(Finding::failure(
            "workers",
            detail,
            "mend that on the host; its worker then goes on by itself",
        ))
    });
    [presence].into_iter().chain(drained).chain(troubled).collect()
}

/// Asks each online host whether it trusts the key, and whether its clock agrees with this one.
pub async fn check_trust_and_clocks(
    link: &Link,
    hosts: &[Host],
    key: &Key,
) -> Result<Vec<Finding>, BrokerError> {
    let online: Vec<_> = hosts.iter().filter(|host| host.online).cloned().collect();
    if online.is_empty() {
        return Ok(Vec::new());
    }
    let past = wire::now().checked_sub(TOLERANCE).unwrap_or_default();
    let (fresh, stale) = tokio::try_join!(
        ask(link, &online, key, wire::later(wire::now(), TOLERANCE)),
        ask(link, &online, key, past),
    )?;
    let says = |answers: &BTreeMap<String, String>, host: &Host, code| {
        answers.get(host.name.as_str()).map(|given| given == code)
    };
    let silent =
        names_where(&online, |host| !fresh.contains_key(host.name.as_str())).map(|names| {
            let detail = format!("online, but silent for {ANSWER_TIMEOUT:?}: {names}");
            Finding::warning("workers", detail, "read each one's log, and check its load")
        });
    let distrustful =
        names_where(&online, |host| says(&fresh, host, Chunk::UNTRUSTED) == Some(true));
    let distrustful = distrustful.map(|names| {
        let fix = format!("add this line to each one's trust file: {}", key.trust_line());
        Finding::failure("key", format!("not trusted by {names}"), fix)
    });
    let skewed = names_where(&online, |host| {
        says(&fresh, host, Chunk::LAPSED) == Some(true)
            || says(&stale, host, Chunk::LAPSED) == Some(false)
    });
    let skewed = skewed.map(|names| {
        let detail = format!("more than {TOLERANCE:?} from this machine's clock: {names}");
        Finding::failure("clock", detail, clock::FIX)
    });
    let mut findings: Vec<_> = [silent, distrustful, skewed].into_iter().flatten().collect();
    if findings.is_empty() {
        findings.push(Finding::ok("workers", "those online trust the key, and agree on the time"));
    }
    Ok(findings)
}

/// The code with which each host declines, or an empty one.
async fn ask(
    link: &Link,
    hosts: &[Host],
    key: &Key,
    expires: Timestamp,
) -> Result<BTreeMap<String, String>, BrokerError> {
    let hosts = hosts.iter().map(|host| Route::Host(host.name.clone())).collect();
    let probe = Probe { key, expires, limit: ANSWER_TIMEOUT, hosts, ephemeral: Vec::new() };
    let answers = link.probe(probe).await?.into_iter();
    Ok(answers.map(|(host, chunk)| (host.to_string(), chunk.code.unwrap_or_default())).collect())
}
