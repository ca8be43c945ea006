//! Listing and forgetting hosts.

use std::collections::BTreeMap;

use hostq_link::Outgoing;
use hostq_shared::{
    Author, HostName, PoolName, State,
    fold::Unavailable,
    target::{Announced, Target, in_order},
    topology::{Exchange, RosterKey, Route},
    wire::{self, Forget},
};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use crate::{Client, Error, availability::why_unavailable, orders::decision};

/// A host on the roster. It serializes as the lines of `hostq hosts --json`.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Host {
    /// Its name.
    #[serde(rename = "host")]
    pub name: HostName,
    /// Whether its worker is connected.
    pub online: bool,
    /// Its labels, which are its own claim.
    pub labels: BTreeMap<String, String>,
    /// The pools that it serves.
    pub pools: Vec<PoolName>,
    /// Whether it starts nothing until it is enabled.
    pub drained: bool,
    /// Why it can take no work.
    pub problem: Option<String>,
    /// Its version of hostq.
    pub version: String,
    /// When it last announced itself, by its own clock.
    #[serde(serialize_with = "wire::sortable_time")]
    pub announced_at: Timestamp,
    /// Who drained it. A worker of the first release does not say.
    pub drained_by: Option<Author>,
    /// When they asked.
    #[serde(serialize_with = "wire::sortable_time_if_any")]
    pub drained_at: Option<Timestamp>,
    /// If it is offline, the last time that the roster heard from it, by its own clock. Unless it is
    /// `stopped`, it may have stayed online for up to a week after that.
    #[serde(serialize_with = "wire::sortable_time_if_any")]
    pub last_seen: Option<Timestamp>,
    /// Whether it is offline, and its worker said at `last_seen` that it was stopping.
    pub stopped: bool,
}

impl Host {
    /// Why it takes no work, or `None` if it does. A problem comes before a drain, and a drain
    /// before being offline.
    pub fn unavailable(&self) -> Option<Unavailable> {
        why_unavailable(self.problem.as_deref(), self.drained, self.online)
    }
}

impl Client {
    /// Every host that has announced itself, online or not.
    pub async fn hosts(&self) -> Result<Vec<Host>, Error> {
        let all = |roster: &Announced| Ok(in_order(roster, |_, _| true));
        self.describe(&self.inner.roster.ask_afresh(self.link(), all).await?).await
    }

    /// The hosts that a target matches. For `pool:NAME`, those that serve the pool.
    pub async fn hosts_matching(&self, target: &str) -> Result<Vec<Host>, Error> {
        let target = Target::parse(target).map_err(Error::invalid)?;
        if target.names_localhost() {
            return Err(Error::NoMatch(
                "localhost has no worker of its own, and is on no roster".into(),
            ));
        }
        self.matching_afresh(&target).await
    }

    async fn matching_afresh(&self, target: &Target) -> Result<Vec<Host>, Error> {
        self.inner.roster.discard().await;
        self.describe(&self.inner.roster.select(self.link(), target).await?).await
    }

    /// Takes a dead host off the roster, deletes its queue, and ends its unfinished tasks as
    /// `lost`. It says how many those were, and refuses a host that is online.
    pub async fn forget(&self, host: &HostName) -> Result<usize, Error> {
        let target = Target::parse(host.as_str()).map_err(Error::invalid)?;
        let named = self.matching_afresh(&target).await?.into_iter().find(|h| h.name == *host);
        if named.ok_or_else(|| Error::NoMatch(format!("no host is named {host}")))?.online {
            return Err(Error::Invalid(format!(
                "{host} is online; stop its worker before you forget it"
            )));
        }
        self.link().delete_route(&Route::Host(host.clone())).await?;
        let mut ended = 0;
        for fold in self.open_jobs().await? {
            let Some(record) = fold.record() else { continue };
            let is_its = |task: &u32| record.place(*task).host.is_some_and(|own| own.name == *host);
            let open: Vec<u32> =
                fold.task_numbers().filter(is_its).filter(|t| !fold.state(*t).is_final()).collect();
            if !open.is_empty() {
                ended += open.len();
                let reason = format!("{host} was forgotten before it answered");
                self.link().publish([decision(fold.id(), open, State::Lost, reason)]).await?;
            }
        }
        // Last, so that a failure on the way can be mended by forgetting it again.
        self.link()
            .publish([Outgoing::new(Exchange::Hosts, RosterKey::Forget(host.clone()), Forget {})])
            .await?;
        Ok(ended)
    }

    /// Those of `names` that are on the roster, in the same order.
    pub(crate) async fn describe(&self, names: &[HostName]) -> Result<Vec<Host>, Error> {
        let listed = |roster: &Announced| {
            let said = |name: &HostName| Some((roster.get(name)?.clone(), name.clone()));
            Ok(names.iter().filter_map(said).collect::<Vec<_>>())
        };
        let announced = self.inner.roster.ask(self.link(), listed).await?;
        let offline = self
            .offline(announced.iter().map(|(_, name)| Route::Host(name.clone())).collect())
            .await?;
        let hosts = announced.into_iter().map(|(said, name)| {
            let online = !offline.contains(&Route::Host(name.clone()));
            let (drained_by, drained_at) = said.drain.map(|drain| (drain.by, drain.at)).unzip();
            Host {
                name,
                online,
                labels: said.labels,
                pools: said.pools,
                drained: said.drained,
                problem: said.problem,
                version: said.version,
                announced_at: said.at,
                drained_by,
                drained_at,
                last_seen: (!online).then_some(said.at),
                stopped: !online && said.stopped,
            }
        });
        Ok(hosts.collect())
    }
}
