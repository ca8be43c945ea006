//! Pausing a pool and limiting its rate, and making sure that its workers obey.

use std::{
    collections::{HashMap, HashSet, hash_map},
    mem::{Discriminant, discriminant},
    time::Duration,
};

use hostq_link::{BrokerError, BrokerErrorKind, Outgoing};
use hostq_shared::{
    Entry, HostName, PoolName, PublicKey, Rate,
    target::Announced,
    text::counted,
    topology::{CONTROLS_KEY, Exchange, PoolQueue, Route, Stream},
    wire::{self, Message, POOL_CONTROLS, PoolChange, PoolControl, PoolControls},
};
use jiff::Timestamp;
use tokio::time::{sleep, timeout};

use crate::{
    Client, Error,
    obedience::{ANSWER_TIMEOUT, Answers},
};

const COUNT_CONSUMERS_EVERY: Duration = Duration::from_millis(20);
/// The stream holds several times as many messages, so a control that is published again once it is
/// this far back is never dropped.
const REPEAT_AFTER: u64 = 5000;
/// A control that is dated further ahead is a forgery or a mistake, and is not outbid.
const FURTHEST_AHEAD: Duration = Duration::from_secs(366 * 24 * 3600);

/// The newest control of each kind, pool and signer. Only workers know which signers count.
#[derive(Default)]
pub(crate) struct AllControls {
    newest: HashMap<(PoolName, PublicKey, Discriminant<PoolChange>), (PoolControl, Entry)>,
    last_offset: u64,
}

impl AllControls {
    fn apply(&mut self, entry: &Entry) {
        self.last_offset = entry.offset;
        if let Ok(Message::PoolControl(control)) = Message::decode(&entry.body)
            && control.change != PoolChange::Nothing
            && let Some(signer) = entry.seal.as_ref().and_then(|seal| seal.verify(&entry.body))
        {
            match self.newest.entry((control.pool.clone(), signer, discriminant(&control.change))) {
                hash_map::Entry::Occupied(known) if known.get().0.at > control.at => {}
                place => drop(place.insert_entry((*control, entry.clone()))),
            }
        }
    }

    fn controls_of(&self, pool: &PoolName) -> impl Iterator<Item = &PoolControl> {
        self.newest
            .values()
            .map(|(control, _)| control)
            .filter(move |control| control.pool == *pool)
    }

    pub(crate) fn of(&self, pool: &PoolName) -> PoolControls {
        let mut controls = PoolControls::default();
        self.controls_of(pool).for_each(|control| _ = controls.apply(control));
        controls
    }

    /// The signer of a pause that only another signer has lifted. Workers that do not obey the
    /// other are still paused.
    pub(crate) fn overruled_pause(&self, pool: &PoolName) -> Option<PublicKey> {
        let mut pauses = self.newest.iter().filter(|(_, (control, _))| {
            control.pool == *pool && control.change == PoolChange::Paused(true)
        });
        pauses.next().filter(|_| !self.of(pool).is_paused()).map(|((_, signer, _), _)| *signer)
    }

    /// A time that makes a control the newest, even if another signer's clock is ahead.
    fn next_time(&self, pool: &PoolName) -> Timestamp {
        let now = wire::now();
        let times =
            self.controls_of(pool).map(|known| wire::later(known.at, Duration::from_millis(1)));
        times.filter(|at| *at < wire::later(now, FURTHEST_AHEAD)).fold(now, Timestamp::max)
    }

    fn due_for_a_repeat(&self) -> impl Iterator<Item = Outgoing> {
        let entries = self.newest.values().map(|(_, entry)| entry);
        entries.filter(|entry| self.last_offset - entry.offset > REPEAT_AFTER).map(|entry| {
            Outgoing::raw(Exchange::Tasks, CONTROLS_KEY, entry.body.clone(), entry.seal.clone())
        })
    }
}

impl Client {
    /// Has a pool's workers finish what is running and start nothing, until [`Client::resume_pool`].
    /// It binds workers that start later too. Jobs can still be submitted.
    ///
    /// If a worker that is online will not obey, that is [`Error::NotObeyed`], and the others do.
    pub async fn pause_pool(&self, name: &str) -> Result<(), Error> {
        self.control(name, PoolChange::Paused(true), "pause").await
    }

    /// Undoes [`Client::pause_pool`]. A rate stays as it is.
    pub async fn resume_pool(&self, name: &str) -> Result<(), Error> {
        self.control(name, PoolChange::Paused(false), "resume").await
    }

    /// Limits how often tasks start in the whole pool, or with `None` lifts the limit. It binds
    /// workers as [`Client::pause_pool`] does.
    pub async fn limit_pool(&self, name: &str, rate: Option<Rate>) -> Result<(), Error> {
        self.control(name, PoolChange::Rate(rate), "limit").await
    }

    /// A broker user from before there were controls finds none.
    pub(crate) async fn read_controls(&self) -> Result<AllControls, BrokerError> {
        let (link, mut all) = (self.link(), AllControls::default());
        match link.inspect(&Stream::Controls.name(link.namespace())).await {
            Err(error) if error.kind() == BrokerErrorKind::Refused => {}
            Err(error) => return Err(error),
            Ok(None) => {}
            Ok(Some(_)) => match link
                .read_so_far_if_allowed(Stream::Controls, |entry| all.apply(entry))
                .await?
            {
                Some(_) => {}
                None => tracing::warn!(
                    "this broker user may not read pools' pauses and rates; import what `hostq permissions` prints again"
                ),
            },
        }
        Ok(all)
    }

    async fn control(&self, name: &str, change: PoolChange, what: &str) -> Result<(), Error> {
        self.key()?;
        let pool = self.existing_pool(name.parse().map_err(Error::invalid)?).await?;
        self.link().declare_stream(Stream::Controls).await?;
        let known = self.read_controls().await?;
        self.link().publish(known.due_for_a_repeat().collect::<Vec<_>>()).await?;
        let at = known.next_time(&pool);
        // Readers cannot tell which keys the workers trust, and would show a control that none obeys.
        let (trial, _) = self.send_control(&pool, PoolChange::Nothing, at).await?;
        if trial.obeying.is_empty() && !trial.refusals.is_empty() {
            return trial.conclude(what);
        }
        let restricts = matches!(change, PoolChange::Paused(true) | PoolChange::Rate(Some(_)));
        let counting = async { if restricts { self.disobeying(&pool).await } else { Ok(0) } };
        let ((mut answers, silent), disobeying) =
            tokio::try_join!(self.send_control(&pool, change, at), counting)?;
        if restricts {
            let too_old = self.hosts_without_controls(&pool).await?.into_iter();
            answers
                .refusals
                .extend(too_old.map(|host| (host, "it is too old; upgrade hostq there".into())));
        }
        if disobeying > silent && answers.refusals.is_empty() {
            return Err(Error::NotObeyed(format!(
                "{} of the pool will not obey the {what}, which binds the others; upgrade hostq there, \
                 and import what `hostq permissions` prints again",
                counted((disobeying - silent) as usize, "worker")
            )));
        } else if answers.obeying.is_empty() && answers.refusals.is_empty() {
            tracing::warn!(
                "no worker of the pool has answered; a worker obeys the {what} once it is online, if it trusts this key"
            );
        } else if silent > 0 {
            tracing::warn!(
                "{} of the pool did not answer; each obeys the {what} once it is back",
                counted(silent as usize, "worker")
            );
        }
        answers.conclude(what)
    }

    /// Those that are online. A busy one consumes nothing, and so shows only on the roster.
    async fn hosts_without_controls(&self, pool: &PoolName) -> Result<Vec<HostName>, Error> {
        let too_old = |roster: &Announced| {
            let hosts = roster.iter().filter(|(_, host)| {
                host.pools.contains(pool) && !host.features.iter().any(|has| has == POOL_CONTROLS)
            });
            Ok(hosts.map(|(name, _)| Route::Host(name.clone())).collect())
        };
        let hosts: HashSet<Route> = self.inner.roster.ask(self.link(), too_old).await?;
        let offline = self.offline(hosts.clone()).await?;
        Ok(hosts.difference(&offline).filter_map(Route::host).collect())
    }

    /// Gives the answers of the workers that take work, and how many gave none.
    async fn send_control(
        &self,
        pool: &PoolName,
        change: PoolChange,
        at: Timestamp,
    ) -> Result<(Answers, u32), Error> {
        let (link, mut answers) = (self.link(), Answers::default());
        let mut incoming = link.await_workers().await?;
        let (namespace, by) = (link.namespace().clone(), self.identity.submitter.clone());
        let control =
            PoolControl { namespace, pool: pool.clone(), change, at, by, reply: incoming.reply };
        let message =
            Outgoing::new(Exchange::Tasks, CONTROLS_KEY, control).signed(Some(self.key()?));
        let mut silent = link.inspect_batch_queues(pool).await?.workers;
        link.publish([message]).await?;
        let hearing = async {
            while silent > 0 {
                let (host, chunk) = incoming.next().await?;
                silent -= 1;
                match chunk.error {
                    Some(why) => drop(answers.refusals.insert(host, why)),
                    None => drop(answers.obeying.insert(host)),
                }
            }
            Ok::<_, BrokerError>(())
        };
        timeout(ANSWER_TIMEOUT, hearing).await.unwrap_or(Ok(()))?;
        Ok((answers, silent))
    }

    /// A worker that obeys a pause or a new rate lets go of the pool's queue, at least for a moment.
    /// So these are the workers that did not, whether or not they can answer.
    async fn disobeying(&self, pool: &PoolName) -> Result<u32, Error> {
        let (queue, mut fewest) = (PoolQueue::Orders.name(self.link().namespace(), pool), u32::MAX);
        let watching = async {
            while fewest > 0 {
                let state = self.link().inspect(&queue).await?;
                fewest = fewest.min(state.map_or(0, |state| state.consumers));
                sleep(COUNT_CONSUMERS_EVERY).await;
            }
            Ok::<_, BrokerError>(())
        };
        timeout(ANSWER_TIMEOUT, watching).await.unwrap_or(Ok(()))?;
        Ok(fewest)
    }
}
