//! How a play's driver learns of a cancel, in time to send nothing after it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hostq_link::{BrokerError, BrokerErrorKind, broker_error};
use hostq_shared::{Content, Entry, JobId, State, fold::JobFold, topology::Topic, wire::Message};
use tokio::sync::{Mutex, RwLock, RwLockReadGuard};

use crate::{Client, history::Subscription, play::DRIVER};

/// A request to stop a play.
#[derive(Clone)]
pub struct Cancel {
    /// Says who asked, if that is known.
    pub reason: String,
    /// Whether the driver trusts the key that asked. Any cancel stops a play, as it does a rollout,
    /// but ending the steps under the driver's own key would lend that key's rights to a stranger.
    pub is_trusted: bool,
    /// Whether the history already shows the play as cancelled.
    pub(super) has_ended_play: bool,
}

impl Cancel {
    /// The cancel that a reading of the history shows, unless it came too late.
    pub(super) fn found_in(play: &JobFold) -> Option<Self> {
        let has_ended_play = play.state(DRIVER) == State::Cancelled;
        let is_asked = !play.is_finished() && play.facts(DRIVER).cancel_requested_at().is_some();
        let reason = play.status(DRIVER).reason.filter(|_| has_ended_play);
        let reason = reason.unwrap_or_else(|| "cancelled on request".into());
        (has_ended_play || is_asked).then_some(Self { reason, is_trusted: false, has_ended_play })
    }
}

pub(super) struct Cancels {
    client: Client,
    play: JobId,
    live: Mutex<Subscription>,
    /// False while a cancel may have gone unseen.
    is_current: AtomicBool,
    /// Shared by all who are sending, so that a cancel cuts no submit in half.
    sending: RwLock<()>,
}

impl Cancels {
    pub(super) async fn listen(client: &Client, play: JobId) -> Result<Self, BrokerError> {
        let live = client.inner.tail.subscribe(client.link(), play).await?.into();
        let (is_current, sending) = (true.into(), RwLock::default());
        Ok(Self { client: client.clone(), play, live, is_current, sending })
    }

    /// Leave to send a step or the outcome. After an outage, it is a transient error until the
    /// history has been searched for a cancel.
    pub(super) async fn permit(&self) -> Result<RwLockReadGuard<'_, ()>, BrokerError> {
        let permit = self.sending.read().await;
        self.is_current.load(Relaxed).then_some(permit).ok_or_else(|| {
            let why = "cannot read the history, to see whether the play has been cancelled";
            broker_error(BrokerErrorKind::Unreachable, why.into())
        })
    }

    /// Waits for a cancel, and then for what is being sent.
    pub(super) async fn next(&self) -> Cancel {
        let mut live = self.live.lock().await;
        let cancel = loop {
            let found = match live.next().await {
                Ok(entry) => self.cancel_in(&entry),
                Err(_) => self.catch_up(&mut live).await,
            };
            if let Some(cancel) = found {
                break cancel;
            }
        };
        self.is_current.store(false, Relaxed);
        drop(self.sending.write().await);
        cancel
    }

    fn cancel_in(&self, entry: &Entry) -> Option<Cancel> {
        let message = entry.decode().filter(|m| m.topic == Topic::Submitter(self.play))?;
        let Content::Message(Message::CancelRequested(asked)) = message.content else {
            return None;
        };
        asked.tasks.below(DRIVER + 1).next()?;
        let signer = message.signer.verify();
        let author = hostq_shared::author(&asked.by, asked.key_comment.as_deref(), signer);
        let is_trusted = self.client.require_trusted_signer(self.play, signer).is_ok();
        Some(Cancel { reason: format!("cancelled by {author}"), is_trusted, has_ended_play: false })
    }

    async fn catch_up(&self, live: &mut Subscription) -> Option<Cancel> {
        let client = &self.client;
        self.is_current.store(false, Relaxed);
        let cancel = loop {
            let attempt = async {
                *live = client.inner.tail.subscribe(client.link(), self.play).await?;
                client.search(self.play).await?.up_to_date()
            };
            match attempt.await {
                Ok(play) => break Cancel::found_in(&play),
                Err(error) => client.back_off(&error).await,
            }
        };
        client.recovered().await;
        self.is_current.store(cancel.is_none(), Relaxed);
        cancel
    }
}
