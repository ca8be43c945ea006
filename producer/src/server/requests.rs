//! Sending a request to the server, and waiting for its answer.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use hostq_link::{BrokerError, BrokerErrorKind, Inbox, Link, Outgoing, broker_error};
use hostq_shared::{
    limits,
    topology::{Exchange, SERVER_KEY, reply_key},
    wire::{self, Ask, Json, Message, Outcome, ServerRequest},
};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep_until, timeout_at},
};
use uuid::Uuid;

use crate::{Client, Error, background::Background, send::unconfirmed};

/// It is long because the server's clock may differ from ours.
const REQUEST_LASTS: Duration = Duration::from_secs(600);
const ANSWER_LIMIT: Duration = Duration::from_secs(30);
/// The server may have stopped with the request unread, and another have taken its place.
const REPEAT_EVERY: Duration = Duration::from_secs(3);

type Waiting = HashMap<Uuid, oneshot::Sender<Outcome>>;

/// The one queue on which a client gets all its answers.
pub(crate) struct Answers {
    reply: Uuid,
    waiting: Arc<Mutex<Waiting>>,
    reader: tokio::sync::Mutex<Option<Background<()>>>,
}

impl Default for Answers {
    fn default() -> Self {
        Self { reply: Uuid::new_v4(), waiting: Arc::default(), reader: Default::default() }
    }
}

fn lock(waiting: &Mutex<Waiting>) -> MutexGuard<'_, Waiting> {
    waiting.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Answers {
    async fn listen(&self, link: &Link) -> Result<(), BrokerError> {
        // Outside the lock, so that in an outage all who wait share one failure.
        link.connect().await?;
        let mut reader = self.reader.lock().await;
        if reader.as_ref().is_none_or(Background::has_ended) {
            let inbox = link.listen(&reply_key(self.reply, None)).await?;
            *reader = Some(Background::spawn(pass_on(inbox, self.waiting.clone())));
        }
        Ok(())
    }
}

async fn pass_on(mut inbox: Inbox, waiting: Arc<Mutex<Waiting>>) {
    while let Ok(delivery) = inbox.next().await {
        if let Ok(Message::ServerAnswer(answer)) = Message::decode_delivery(&delivery.body)
            && let Some(asker) = lock(&waiting).remove(&answer.nonce)
        {
            let _ = asker.send(answer.outcome);
        }
    }
}

/// Takes a request off the list of those that wait, however its wait ends.
struct Registration<'a>(&'a Answers, Uuid);

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        lock(&self.0.waiting).remove(&self.1);
    }
}

impl Client {
    /// Gives the outcome, unless it is a refusal.
    pub(crate) async fn ask_server(&self, ask: Ask) -> Result<Outcome, Error> {
        let (answers, link, nonce) = (&self.inner.answers, self.link(), Uuid::new_v4());
        let key = if matches!(ask, Ask::ListSchedules { .. }) { None } else { Some(self.key()?) };
        let body = Message::from(ServerRequest {
            namespace: link.namespace().clone(),
            reply: answers.reply,
            nonce,
            expires: wire::later(wire::now(), REQUEST_LASTS),
            by: self.identity.submitter.clone(),
            key_comment: self.key_comment(),
            ask: Json::of(&ask),
        })
        .encode();
        if body.len() > limits::MESSAGE {
            return Err(Error::Invalid(format!(
                "the request to the server has {} bytes, and the limit is {}",
                body.len(),
                limits::MESSAGE
            )));
        }
        let request = Outgoing::raw(Exchange::Replies, SERVER_KEY, body, None).signed(key);
        let (asker, mut answer) = oneshot::channel();
        lock(&answers.waiting).insert(nonce, asker);
        let _registration = Registration(answers, nonce);

        answers.listen(link).await?;
        let give_up = Instant::now() + ANSWER_LIMIT;
        match link.publish([request.clone()]).await {
            Err(error) if error.kind() == BrokerErrorKind::Missing => {
                let why = "this needs `hostq serve`, and no server is running";
                return Err(broker_error(error.kind(), why.into()).into());
            }
            Err(error) if error.kind() == BrokerErrorKind::Refused => {
                let why = format!(
                    "{error}; to ask the server, import what `hostq permissions` prints again"
                );
                return Err(broker_error(error.kind(), why).into());
            }
            // After any other failure it may have gone out.
            _ => {}
        }
        while Instant::now() < give_up {
            let repeat_at = Instant::now() + REPEAT_EVERY;
            match timeout_at(repeat_at, &mut answer).await {
                Ok(Ok(outcome)) => return without_refusal(outcome),
                _ => sleep_until(repeat_at).await,
            }
            let repeat =
                async { answers.listen(link).await.and(link.publish([request.clone()]).await) };
            let _ = timeout_at(give_up, repeat).await;
        }
        let why = format!(
            "the server did not answer within {ANSWER_LIMIT:?}, and may or may not have the request"
        );
        let cause = broker_error(BrokerErrorKind::Unreachable, why);
        Err(match ask {
            Ask::Drive(handover) => unconfirmed(handover.job)(cause),
            _ => cause.into(),
        })
    }
}

fn without_refusal(outcome: Outcome) -> Result<Outcome, Error> {
    match outcome {
        Outcome::Refused(why) => Err(Error::Invalid(why)),
        Outcome::NotFound(why) => Err(Error::NoMatch(why)),
        Outcome::Conflict(job) => Err(Error::Conflict(job)),
        Outcome::Unavailable(why) => Err(broker_error(BrokerErrorKind::Unreachable, why).into()),
        outcome => Ok(outcome),
    }
}

pub(super) fn unexpected() -> Error {
    Error::invalid("the server's answer does not fit the request; upgrade hostq")
}
