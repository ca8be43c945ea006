//! The topology: which queues are missing, and which are not as hostq would make them.

use std::collections::BTreeSet;

use hostq_link::{
    BrokerError, BrokerSettings, Link,
    layout::{Layout, OVERFLOW},
};
use hostq_producer::Host;
use hostq_shared::{
    text::{counted, some_of},
    topology::{Route, Stream},
};

use super::{access::if_allowed, finding::Finding};

pub const DECLARE: &str = "check the namespace; then import what `hostq permissions` prints, or \
                           start a worker whose user may declare queues";
/// The most differing queues to report. A fleet's queues tend to differ all in the same way.
const MOST_DIFFERENCES: usize = 5;

/// `None` for a queue that the user may not look at.
async fn is_missing(link: &Link, queue: &str) -> Result<Option<bool>, BrokerError> {
    Ok(if_allowed(link.inspect(queue).await)?.map(|state| state.is_none()))
}

/// Reading a missing stream would make it, and so would hide a mistyped namespace.
pub async fn missing_streams(link: &Link) -> Result<Option<Finding>, BrokerError> {
    let mut missing = Vec::new();
    for name in Stream::ALL.map(|stream| stream.name(link.namespace())) {
        if is_missing(link, &name).await? == Some(true) {
            missing.push(name);
        }
    }
    let detail = format!("the broker has no {}, so nothing more can be checked", some_of(&missing));
    Ok((!missing.is_empty()).then(|| Finding::failure("topology", detail, DECLARE)))
}

pub async fn check(link: &Link, hosts: &[Host]) -> Result<Vec<Finding>, BrokerError> {
    let (broker, vhost) = (link.broker(), link.broker().vhost());
    let pools: BTreeSet<_> = hosts.iter().flat_map(|host| host.pools.clone()).collect();
    let routes = hosts.iter().map(|host| Route::Host(host.name.clone()));
    let routes = routes.chain(pools.into_iter().map(Route::Pool));
    let streams = Stream::ALL.map(|stream| Layout::of_stream(broker, stream));
    // The first large copy makes this one, so it may be missing.
    let files = Layout::of_stream(broker, Stream::Files);
    let has_files = is_missing(link, &files.name).await? == Some(false);
    let streams = streams.into_iter().chain(has_files.then_some(files));
    let layouts = streams.chain(routes.map(|route| Layout::of_route(broker, &route)));

    let (mut findings, mut missing, mut same, mut unseen) = (Vec::new(), Vec::new(), 0, 0);
    let mut dropping = Vec::new();
    for mut layout in layouts {
        let name = &layout.name;
        if is_missing(link, name).await? == Some(true) {
            missing.push(layout.name);
            continue;
        }
        let mut difference = if_allowed(link.difference_from(&layout).await)?;
        if matches!(&difference, Some(Some(said)) if said.contains(&format!("'{OVERFLOW}'"))) {
            dropping.push(name.clone());
            // The broker names only the first difference.
            layout.arguments.retain(|(argument, _)| *argument != OVERFLOW);
            difference = Some(link.difference_from(&layout).await?);
        }
        match difference {
            None => unseen += 1,
            Some(None) => same += 1,
            Some(Some(difference)) => findings.push(Finding::warning(
                "topology",
                format!("{name} has other arguments, and is used as it is: {difference}"),
                format!(
                    "if that is meant, set history_age, history_bytes or classic_queues to match. \
                     Otherwise run `rabbitmqctl delete_queue -p {vhost} {name}`, which loses what \
                     it holds, and let a worker or `hostq permissions` make it again"
                ),
            )),
        }
    }
    findings.truncate(MOST_DIFFERENCES);
    if !dropping.is_empty() {
        findings.insert(0, would_drop(&dropping, vhost));
    }
    if !missing.is_empty() {
        findings.push(Finding::failure(
            "topology",
            format!("the broker has no {}", some_of(&missing)),
            "start its worker, or import what `hostq permissions` prints for it; for a host that \
             is gone, run `hostq hosts forget NAME`",
        ));
    } else if findings.is_empty() {
        let present = counted(same + unseen, "queue");
        findings.push(Finding::ok(
            "topology",
            match unseen {
                0 => format!("{present}, as hostq makes them"),
                _ => format!("{present}; this user may not compare the arguments of {unseen}"),
            },
        ));
    }
    Ok(findings)
}

/// A queue's arguments cannot be changed, but a policy can give it the same behaviour.
fn would_drop(queues: &[String], vhost: &str) -> Finding {
    Finding::warning(
        "topology",
        format!("under a length limit, the oldest tasks would be dropped from {}", some_of(queues)),
        format!(
            "add \"overflow\": \"reject-publish\" to each policy that sets max-length or \
             max-length-bytes (`rabbitmqctl list_policies -p {vhost}`), which loses no task. With no \
             limit, nothing is dropped. doctor cannot see policies, so it warns until the queue is \
             made again"
        ),
    )
}
