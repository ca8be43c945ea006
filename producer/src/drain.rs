//! Draining and enabling hosts, and waiting until drained ones are idle.

use std::time::Duration;

use hostq_link::Outgoing;
use hostq_shared::{
    HostName,
    target::Announced,
    text::some_of,
    topology::{Exchange, Route},
    wire::{self, Chunk, Drain},
};
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use crate::{
    Client, Error,
    obedience::{REQUEST_LASTS, Request},
};

/// Each question costs a message to every host that is left, so a long wait asks less often.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// The hosts that are not known to be idle.
struct NotIdle {
    busy: Vec<HostName>,
    silent: Vec<HostName>,
}

impl Client {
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

    /// After [`Client::drain`], waits until each of its hosts says that it is drained, runs nothing
    /// and has sent its results. An offline host is waited for, since its tasks may run on.
    ///
    /// Past `limit`, that is [`Error::NotIdle`]. A host that is enabled meanwhile, or whose worker
    /// is too old to say, is [`Error::NotObeyed`].
    pub async fn wait_until_idle(
        &self,
        hosts: &[HostName],
        limit: Option<Duration>,
    ) -> Result<(), Error> {
        let (began, mut left) = (Instant::now(), hosts.to_vec());
        let time_left =
            || limit.map_or(Duration::MAX, |limit| limit.saturating_sub(began.elapsed()));
        loop {
            let not_idle = match self.not_idle(&left).await {
                Err(Error::Broker(error)) if error.is_transient() && !time_left().is_zero() => {
                    self.back_off(&error).await;
                    continue;
                }
                answer => answer?,
            };
            self.recovered().await;
            let still = [not_idle.busy.as_slice(), not_idle.silent.as_slice()].concat();
            if still.is_empty() && left.len() == hosts.len() {
                return Ok(());
            } else if still.is_empty() {
                // A host that was idle earlier may have been given work since.
                left = hosts.to_vec();
            } else if time_left().is_zero() {
                return Err(not_idle.into_error());
            } else {
                left = still;
                sleep((began.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE).min(time_left()))
                    .await;
            }
        }
    }

    /// The question follows the drain through each host's queue, so its answer is from after it.
    async fn not_idle(&self, hosts: &[HostName]) -> Result<NotIdle, Error> {
        let routes = hosts.iter().cloned().map(Route::Host).collect();
        let mut answers = self.ask_whether_obeyed(Request::Drain, routes, None).await?;
        let silent = Vec::from_iter(std::mem::take(&mut answers.silent));
        let (answered, drains) = (answers.obeying.clone(), std::mem::take(&mut answers.drains));
        answers.conclude("drain")?;
        let said = |host: &HostName| drains.get(host).map(String::as_str);
        for (answer, fault) in [
            (
                None,
                "cannot say whether it is idle, since its worker is too old; upgrade hostq there",
            ),
            (Some(Chunk::ENABLED), "is not drained; someone may have enabled it meanwhile"),
        ] {
            let at_fault: Vec<_> = answered.iter().filter(|host| said(host) == answer).collect();
            if !at_fault.is_empty() {
                return Err(Error::NotObeyed(format!("{} {fault}", some_of(&at_fault))));
            }
        }
        // The roster must agree, or the next command could still take the host to be enabled.
        let busy = |roster: &Announced| {
            let is_idle = |host: &HostName| {
                said(host) == Some(Chunk::IDLE) && roster.get(host).is_none_or(|host| host.drained)
            };
            Ok(answered.iter().filter(|host| !is_idle(host)).cloned().collect())
        };
        Ok(NotIdle { busy: self.inner.roster.ask(self.link(), busy).await?, silent })
    }

    async fn set_drained(&self, target: &str, drained: bool) -> Result<Vec<HostName>, Error> {
        let key = self.key()?;
        let names: Vec<_> =
            self.hosts_matching(target).await?.into_iter().map(|host| host.name).collect();
        let now = wire::now();
        let request = |name: &HostName| {
            let target = Route::Host(name.clone());
            let drain = Drain {
                namespace: self.link().namespace().clone(),
                target: target.clone(),
                drained,
                nonce: Uuid::new_v4(),
                expires: wire::later(now, REQUEST_LASTS),
                at: Some(now),
                by: self.identity.submitter.clone(),
                key_comment: self.key_comment(),
            };
            Outgoing::new(Exchange::Tasks, target, drain).signed(Some(key))
        };
        self.link().publish(names.iter().map(request).collect::<Vec<_>>()).await?;
        let hosts = names.iter().cloned().map(Route::Host).collect();
        let answers = self.ask_whether_obeyed(Request::Drain, hosts, None).await?;
        answers.conclude(if drained { "drain" } else { "enable" }).map(|()| names)
    }
}

impl NotIdle {
    fn into_error(self) -> Error {
        let kinds = [("still busy", self.busy), ("offline or not answering", self.silent)];
        let kinds = kinds.iter().filter(|(_, hosts)| !hosts.is_empty());
        let parts: Vec<_> =
            kinds.map(|(kind, hosts)| format!("{kind}: {}", some_of(hosts))).collect();
        Error::NotIdle(format!("the time is up, and the drain stands; {}", parts.join("; ")))
    }
}
