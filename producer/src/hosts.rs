//! Listing, draining and forgetting hosts.

use std::collections::BTreeMap;

use hostq_link::Outgoing;
use hostq_shared::{
    HostName, PoolName, State,
    fold::Unavailable,
    target::{Announced, Target, in_order},
    topology::{Exchange, RosterKey, Route},
    wire::{self, Drain, Forget},
};
use jiff::Timestamp;
use serde::Serialize;
use uuid::Uuid;

use crate::{
    Client, Error,
    availability::why_unavailable,
    obedience::{REQUEST_LASTS, Request},
    orders::decision,
};

/// A host on the roster. It serializes as the lines of `hostq hosts --json`.
#[derive(Debug, Clone, PartialEq, Serialize)]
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
        self.describe(|roster| Ok(in_order(roster, |_, _| true))).await
    }

    /// The hosts that a target matches. For `pool:NAME`, those that serve the pool.
    pub async fn hosts_matching(&self, target: &str) -> Result<Vec<Host>, Error> {
        let target = Target::parse(target).map_err(Error::invalid)?;
        if target.names_localhost() {
            return Err(Error::NoMatch(
                "localhost has no worker of its own, and is on no roster".into(),
            ));
        }
        self.describe(|roster| target.select(roster).map_err(Error::no_match)).await
    }

    /// Asks hosts to finish what is running and start nothing, and says which were asked. An
    /// offline host obeys if it is back within six days. If an online host will not obey this
    /// client's key, that is [`Error::NotObeyed`].
    pub async fn drain(&self, target: &str) -> Result<Vec<HostName>, Error> {
        self.set_drained(target, true).await
    }

    /// Undoes [`Client::drain`].
    pub async fn enable(&self, target: &str) -> Result<Vec<HostName>, Error> {
        self.set_drained(target, false).await
    }

    /// Takes a dead host off the roster, deletes its queue, and ends its unfinished tasks as
    /// `lost`. It says how many those were, and refuses a host that is online.
    pub async fn forget(&self, host: &HostName) -> Result<usize, Error> {
        let target = Target::parse(host.as_str()).map_err(Error::invalid)?;
        let named = self
            .describe(|roster| target.select(roster).map_err(Error::no_match))
            .await?
            .into_iter()
            .find(|h| h.name == *host);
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

    async fn set_drained(&self, target: &str, drained: bool) -> Result<Vec<HostName>, Error> {
        let key = self.key()?;
        let names: Vec<_> =
            self.hosts_matching(target).await?.into_iter().map(|host| host.name).collect();
        let request = |name: &HostName| {
            let target = Route::Host(name.clone());
            let drain = Drain {
                namespace: self.link().namespace().clone(),
                target: target.clone(),
                drained,
                nonce: Uuid::new_v4(),
                expires: wire::later(wire::now(), REQUEST_LASTS),
            };
            Outgoing::new(Exchange::Tasks, target, drain).signed(Some(key))
        };
        self.link().publish(names.iter().map(request).collect::<Vec<_>>()).await?;
        let hosts = names.iter().cloned().map(Route::Host).collect();
        let answers = self.ask_whether_obeyed(Request::Drain, hosts, None).await?;
        answers.conclude(if drained { "drain" } else { "enable" }).map(|()| names)
    }

    async fn describe(
        &self,
        choose: impl Fn(&Announced) -> Result<Vec<HostName>, Error>,
    ) -> Result<Vec<Host>, Error> {
        let listed = |roster: &Announced| {
            let chosen = choose(roster)?.into_iter();
            Ok(chosen
                .filter_map(|name| Some((roster.get(&name)?.clone(), name)))
                .collect::<Vec<_>>())
        };
        let announced = self.0.roster.ask_afresh(self.link(), listed).await?;
        let offline = self
            .offline(announced.iter().map(|(_, name)| Route::Host(name.clone())).collect())
            .await?;
        let hosts = announced.into_iter().map(|(said, name)| Host {
            online: !offline.contains(&Route::Host(name.clone())),
            name,
            labels: said.labels,
            pools: said.pools,
            drained: said.drained,
            problem: said.problem,
            version: said.version,
            announced_at: said.at,
        });
        Ok(hosts.collect())
    }
}
