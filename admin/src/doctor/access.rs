//! What the broker user may do, found by trying it with messages that every reader ignores.

use hostq_link::{BrokerError, BrokerErrorKind, BrokerSettings, Link, Outgoing, Position};
use hostq_shared::{
    HostName, JobId,
    topology::{Exchange, FILES_KEY, REMAINDERS_KEY, RosterKey, Route, Stream, reply_key},
    wire::Marker,
};
use uuid::Uuid;

use super::finding::Finding;
use crate::settings::Settings;

pub const NEW_PERMISSIONS: &str =
    "give the user its role: `hostq permissions --help` shows how, for the same namespace";

/// What the broker did with a marker, a message that every reader ignores.
#[derive(PartialEq)]
pub enum Routing {
    Refused,
    Unroutable,
    Routed,
}

pub async fn publish_marker(
    link: &Link,
    exchange: Exchange,
    key: impl ToString,
) -> Result<Routing, BrokerError> {
    match link.publish([Outgoing::new(exchange, key, Marker::fresh())]).await {
        Ok(()) => Ok(Routing::Routed),
        Err(error) if error.kind() == BrokerErrorKind::Full => Ok(Routing::Routed),
        Err(error) if error.kind() == BrokerErrorKind::Missing => Ok(Routing::Unroutable),
        Err(error) if error.kind() == BrokerErrorKind::Refused => Ok(Routing::Refused),
        Err(error) => Err(error),
    }
}

/// `None` for what the user may not do.
pub fn if_allowed<T>(outcome: Result<T, BrokerError>) -> Result<Option<T>, BrokerError> {
    match outcome {
        Err(error) if error.to_string().contains("ACCESS_REFUSED") => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// The broker checks the permission first, so this works before the first large copy has made the stream.
async fn may_read_files(link: &Link) -> Result<bool, BrokerError> {
    let name = Stream::Files.name(link.namespace());
    let reading = match if_allowed(link.inspect(&name).await)? {
        Some(Some(_)) => link.read(Stream::Files, Position::Next).await.map(drop),
        _ => link.consume(&name, 1).await.map(drop),
    };
    match reading {
        Err(error) if error.kind() == BrokerErrorKind::Missing => Ok(true),
        reading => Ok(if_allowed(reading)?.is_some()),
    }
}

pub struct Access {
    pub reads: bool,
    pub submits: bool,
    collects: bool,
    /// A stream that it may both read and mark.
    pub stream: Option<Stream>,
    serves_pools: bool,
    /// False for an ephemeral workers' user that may not announce them.
    announces: bool,
    /// False for a user that may send or take a pool's single orders, but not its batches.
    batches: bool,
    /// False for a user that may send or take tasks, but not the chunks of large copies.
    files: bool,
    /// The host that these settings are for, and whether the user may be its worker.
    host: Option<(HostName, bool)>,
}

impl Access {
    pub async fn probe(link: &Link, settings: &Settings) -> Result<Self, BrokerError> {
        let may_read = async |stream| {
            if_allowed(link.read(stream, Position::Next).await).map(|reader| reader.is_some())
        };
        let may_send = async |exchange, key: String| {
            publish_marker(link, exchange, key).await.map(|routing| routing != Routing::Refused)
        };
        let history = may_read(Stream::History).await?
            && may_send(Exchange::Results, Stream::History.marker_key().into()).await?;
        let serves_pools = may_read(Stream::Cancels).await?;

        let of_user = link.broker().user().strip_prefix(&format!("{}-host-", link.namespace()));
        let mut host = None;
        if let Some(name) = settings.worker.name.clone().or_else(|| of_user?.parse().ok()) {
            let lock = link.lock(&format!("{name}:{}", Uuid::new_v4().simple())).await;
            let may_work = if_allowed(lock)?.is_some()
                && may_send(Exchange::Replies, reply_key(Uuid::new_v4(), Some(&name))).await?
                && may_send(Exchange::Tasks, Route::Host(name.clone()).to_string()).await?;
            host = Some((name, may_work));
        }
        let pools = link.broker().user().strip_prefix(&format!("{}-ephemeral-", link.namespace()));
        let announces = match pools.and_then(|pools| pools.split('~').next()?.parse().ok()) {
            Some(pool) => may_send(Exchange::Hosts, RosterKey::Ephemeral(pool).to_string()).await?,
            None => true,
        };
        let submits = may_send(Exchange::Tasks, format!("host.{}", JobId::generate())).await?;
        let batches = match submits {
            true => link.may_send_batches().await?,
            false => !serves_pools || may_send(Exchange::Tasks, REMAINDERS_KEY.into()).await?,
        };
        let takes_tasks = serves_pools || host.as_ref().is_some_and(|(_, may_work)| *may_work);
        let files = match (submits, takes_tasks) {
            (true, _) => may_send(Exchange::Tasks, FILES_KEY.into()).await?,
            (_, true) => may_read_files(link).await?,
            _ => true,
        };
        Ok(Self {
            files,
            announces,
            batches,
            reads: history && may_read(Stream::Roster).await?,
            submits,
            collects: history
                && may_send(Exchange::Replies, reply_key(Uuid::new_v4(), None)).await?,
            stream: history.then_some(Stream::History).or(serves_pools.then_some(Stream::Cancels)),
            serves_pools,
            host,
        })
    }

    pub fn finding(&self, link: &Link, has_key: bool) -> Finding {
        let works = self.host.as_ref().filter(|(_, may)| *may);
        let works = works.map(|(name, _)| format!("be the worker of {name}"));
        let abilities = [
            self.reads.then_some("read jobs"),
            self.submits.then_some("submit"),
            self.collects.then_some("collect"),
            works.as_deref(),
            self.serves_pools.then_some("serve pools"),
        ];
        let abilities: Vec<_> = abilities.into_iter().flatten().collect();
        let user = link.broker().user();
        let may = format!("{user} may {}", abilities.join(", "));
        match &self.host {
            _ if abilities.is_empty() => Finding::refusal(
                "permissions",
                format!("{user} may do nothing in the namespace {}", link.namespace()),
                NEW_PERMISSIONS,
            ),
            // A submitter on a host sees its worker's settings too.
            Some((name, false)) if !self.reads && !self.collects => Finding::refusal(
                "permissions",
                format!("{may}, but not be the worker of {name}"),
                format!("use the user that `hostq permissions --host {name}` makes"),
            ),
            _ if has_key && self.reads && !self.submits => Finding::warning(
                "permissions",
                format!("{may}, but not submit, though a key is set"),
                "to run jobs, use a user that `hostq permissions --submitter NAME` makes",
            ),
            _ if !self.announces => Finding::warning(
                "permissions",
                format!("{may}, but not tell submitters which features its workers have"),
                "run `hostq permissions` for this user, and import it again",
            ),
            _ if !self.batches => Finding::warning(
                "permissions",
                format!("{may}, but not use batches, so pools are slower"),
                "run `hostq permissions` for this user, and import it again",
            ),
            _ if !self.files => Finding::warning(
                "permissions",
                format!("{may}, but not use the stream of files, so only small copies work"),
                "run `hostq permissions` for this user, and import it again",
            ),
            _ => Finding::ok("permissions", may),
        }
    }
}
