//! The broker: whether it answers, how, and who listens on it.

use hostq_link::{BrokerError, BrokerErrorKind, BrokerSettings, Link};
use hostq_shared::topology::{Exchange, LOOKUP_KEY, MARKER_KEY, SERVER_KEY, Stream};

use super::{
    access::{NEW_PERMISSIONS, Routing, if_allowed, publish_marker},
    finding::Finding,
};

pub fn failure(error: &BrokerError) -> Finding {
    let (check, fix) = match error.kind() {
        BrokerErrorKind::Login => (
            "connection",
            "correct the user, password and virtual host in the URL; percent-encode any of \
             @ / # ? % in a password",
        ),
        BrokerErrorKind::Tls => (
            "tls",
            "use a name that is in the broker's certificate, set tls.ca to the CA that signed it, \
             and set tls.cert and tls.key if the broker wants a client certificate",
        ),
        BrokerErrorKind::Blocked => (
            "alarms",
            "free memory or disk on the broker; `rabbitmq-diagnostics alarms` says which node",
        ),
        BrokerErrorKind::Refused => ("permissions", NEW_PERMISSIONS),
        BrokerErrorKind::Missing => ("topology", super::queues::DECLARE),
        BrokerErrorKind::Full => (
            "topology",
            "`rabbitmqctl list_queues name messages policy` shows which queue is at its limit",
        ),
        _ => (
            "connection",
            "check HOSTQ_URL or the config file's url, and `rabbitmq-diagnostics status` on the \
             broker, which also shows its limit of file descriptors",
        ),
    };
    Finding::refusal(check, error, fix)
}

pub fn connection(link: &Link) -> Finding {
    let (broker, user, namespace) = (link.broker(), link.broker().user(), link.namespace());
    Finding::ok("connection", format!("{broker} as {user}, in the namespace {namespace}"))
}

pub fn tls(link: &Link) -> Finding {
    if link.broker().uses_tls() {
        return Finding::ok("tls", "the broker's certificate is valid for its name");
    }
    Finding::warning(
        "tls",
        "no TLS: the password, the tasks and their secrets cross the network in the clear",
        "give the broker a certificate, and use an amqps:// URL with tls.ca",
    )
}

pub async fn version(link: &Link) -> Result<Finding, BrokerError> {
    let Some(version) = link.broker_version().await else {
        return Ok(Finding::skipped("version", "the broker did not give its version"));
    };
    let history = Stream::History.name(link.namespace());
    Ok(check_version(&version, if_allowed(link.inspect(&history).await)?.is_some()))
}

/// `may_inspect` is whether this user may look at the history's queue.
fn check_version(version: &str, may_inspect: bool) -> Finding {
    if matches!(version.split(['+', '-']).next(), Some("4.2.6" | "4.3.0")) {
        let level = if may_inspect { Finding::warning } else { Finding::refusal };
        return level(
            "version",
            format!(
                "RabbitMQ {version} shows a queue only to a user who may configure it, so the \
                 users that `hostq permissions` makes do not work"
            ),
            "upgrade to 4.2.7, 4.3.1 or later. Do not let workers configure queues: one could then \
             answer in another host's name",
        );
    }
    match version.split('.').next().and_then(|major| major.parse::<u32>().ok()) {
        Some(4..) => Finding::ok("version", format!("RabbitMQ {version}")),
        _ => Finding::warning(
            "version",
            format!("RabbitMQ {version} is old; hostq needs at least 3.10, and works best on 4"),
            "upgrade to RabbitMQ 4",
        ),
    }
}

/// The broker tells of an alarm only to a connection that publishes, with or without permission.
pub async fn alarms(link: &Link) -> Result<Finding, BrokerError> {
    publish_marker(link, Exchange::Results, MARKER_KEY).await?;
    Ok(Finding::ok("alarms", "none"))
}

/// Most fleets need no server, so its absence is no warning.
pub async fn server(link: &Link) -> Result<Finding, BrokerError> {
    Ok(match publish_marker(link, Exchange::Replies, SERVER_KEY).await? {
        Routing::Routed => Finding::ok("server", "one is taking requests"),
        Routing::Unroutable => {
            Finding::ok("server", "none is running; schedules and waiting jobs need one")
        }
        Routing::Refused => Finding::skipped(
            "server",
            "this user may not ask for one; a submitter may, once `hostq permissions` is imported again",
        ),
    })
}

pub async fn collector(link: &Link) -> Result<Finding, BrokerError> {
    Ok(match publish_marker(link, Exchange::Replies, LOOKUP_KEY).await? {
        Routing::Routed => Finding::ok("collector", "one is listening for look-ups"),
        Routing::Refused => Finding::skipped("collector", "this user may not ask for one"),
        Routing::Unroutable => Finding::warning(
            "collector",
            "no collector: results last only as long as the broker's history",
            "run `hostq collect --db FILE --follow` on one machine",
        ),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_versions_that_hide_queues_from_limited_users_are_named() {
        for (version, may_inspect, level) in [
            ("4.2.6", false, "failure"),
            ("4.3.0", false, "failure"),
            ("4.3.0", true, "warning"),
            ("4.2.5", false, "ok"),
            ("4.2.7", false, "ok"),
            ("4.3.1", false, "ok"),
        ] {
            let finding = serde_json::to_value(check_version(version, may_inspect)).unwrap();
            assert_eq!(finding["level"], level, "{version}");
        }
    }
}
