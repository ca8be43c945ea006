//! Reading requests from the broker, checking who sent them, and answering.

use std::{convert::Infallible, time::Duration};

use hostq_link::{Delivery, Inbox, Outgoing};
use hostq_shared::{
    Author, PublicKey, author,
    topology::{Exchange, reply_key},
    trust::{Grant, Trust},
    wire::{self, Ask, Json, Message, Outcome, ServerAnswer, ServerRequest},
};
use hostq_store::{Intake, StoreError};
use jiff::Timestamp;

use super::{Driver, Result, list_schedules};
use crate::app::App;

const AT_ONCE: usize = 256;
const BYTES_AT_ONCE: usize = 16 << 20;
const SCHEDULES_IN_A_PAGE: usize = 200;
/// A request is remembered for this long after it lapses, since the next leader's clock may be behind.
const CLOCK_MARGIN: Duration = Duration::from_secs(3600);

/// A request from a key that the server trusts.
#[derive(Clone)]
pub(super) struct Asker {
    pub(super) key: PublicKey,
    pub(super) grant: Grant,
    pub(super) author: Author,
    id: String,
    pub(super) remember_until: Timestamp,
}

impl Asker {
    /// What came of this request before, if it is a repeat.
    pub(super) fn earlier(&self, intake: &mut Intake<'_>) -> Result<Option<Outcome>, StoreError> {
        Ok(intake.outcome_of(&self.id)?.as_deref().map(serde_json::from_str).transpose()?)
    }

    /// It belongs in the transaction that acts on the request, so that no repeat acts again.
    pub(super) fn remember(
        &self,
        intake: &mut Intake<'_>,
        outcome: &Outcome,
    ) -> Result<(), StoreError> {
        intake.remember(&self.id, Json::of(outcome).as_str(), self.remember_until)
    }

    /// Whether it may change what `owner` has asked for.
    pub(super) fn may_change(&self, owner: PublicKey) -> bool {
        self.key == owner || self.grant.is_unlimited()
    }
}

fn decode(app: &App, delivery: &Delivery) -> Option<(ServerRequest, Result<Ask, Outcome>)> {
    let Ok(Message::ServerRequest(request)) = Message::decode_delivery(&delivery.body) else {
        return None;
    };
    // serde's message can quote a value, which could be a secret.
    let unknown = |_| {
        Outcome::Refused("the server does not understand the request; upgrade hostq there".into())
    };
    let ask = request.ask.parse().map_err(unknown);
    (request.namespace == *app.link.namespace()).then_some((*request, ask))
}

async fn answer(app: &App, answers: Vec<(ServerRequest, Outcome)>) {
    let message = |(request, outcome): (ServerRequest, Outcome)| {
        let answer = ServerAnswer { nonce: request.nonce, outcome };
        Outgoing::new(Exchange::Replies, reply_key(request.reply, None), answer)
    };
    // Whoever is still waiting asks again.
    if let Err(error) = app.link.publish(Vec::from_iter(answers.into_iter().map(message))).await {
        tracing::debug!("a request went unanswered: {error}");
    }
}

async fn list(app: &App, after: String) -> Outcome {
    match list_schedules(app, Some(after), SCHEDULES_IN_A_PAGE).await {
        Ok(page) => Outcome::Schedules(page),
        Err(problem) => Outcome::Unavailable(problem.detail),
    }
}

/// For a server with no key.
pub(super) async fn only_list(app: &App, mut inbox: Inbox) -> Result<Infallible> {
    loop {
        let Some((request, ask)) = decode(app, &inbox.next().await?) else { continue };
        let outcome = match ask {
            Ok(Ask::ListSchedules { after }) => list(app, after).await,
            _ => Outcome::Refused(
                "the server has no key, so it only reads; start it with --key".into(),
            ),
        };
        answer(app, vec![(request, outcome)]).await;
    }
}

impl Driver<'_> {
    /// All the jobs that have piled up share one transaction.
    pub(super) async fn answer_requests(&self, mut inbox: Inbox) -> Result<Infallible> {
        loop {
            let mut deliveries = vec![inbox.next().await?];
            let mut bytes = deliveries[0].body.len();
            while deliveries.len() < AT_ONCE
                && bytes < BYTES_AT_ONCE
                && let Some(delivery) = inbox.next_ready()?
            {
                bytes += delivery.body.len();
                deliveries.push(delivery);
            }
            let (trust, mut answers) = (self.trust()?, Vec::new());
            let (mut requests_for_jobs, mut jobs) = (Vec::new(), Vec::new());
            for delivery in &deliveries {
                let Some((request, ask)) = decode(self.app, delivery) else { continue };
                let outcome = match (ask, self.asker(&trust, &request, delivery)) {
                    (Ok(Ask::ListSchedules { after }), _) => list(self.app, after).await,
                    (_, Err(why)) => Outcome::Refused(why),
                    (Err(refusal), _) => refusal,
                    (Ok(Ask::Drive(handover)), Ok(asker)) => {
                        requests_for_jobs.push(request);
                        jobs.push((asker, *handover));
                        continue;
                    }
                    (Ok(ask), Ok(asker)) => Box::pin(self.act_once(&trust, &asker, ask)).await?,
                };
                answers.push((request, outcome));
            }
            answers.extend(requests_for_jobs.into_iter().zip(self.take_jobs(&trust, jobs).await?));
            answer(self.app, answers).await;
        }
    }

    fn asker(
        &self,
        trust: &Trust,
        request: &ServerRequest,
        delivery: &Delivery,
    ) -> Result<Asker, String> {
        let signer = delivery.seal.as_ref().and_then(|seal| seal.verify(&delivery.body));
        let key = signer.ok_or("the request has no valid signature")?;
        let grant = self.grant(trust, key)?;
        if request.expires < wire::now() {
            return Err(
                "the request has lapsed; does this machine's clock agree with the server's?".into(),
            );
        }
        Ok(Asker {
            key,
            grant,
            author: author(&request.by, request.key_comment.as_deref(), signer),
            id: format!("nonce {} {}", request.nonce, key.fingerprint()),
            remember_until: wire::later(request.expires, CLOCK_MARGIN),
        })
    }

    async fn act_once(&self, trust: &Trust, asker: &Asker, ask: Ask) -> Result<Outcome> {
        let own = asker.clone();
        if let Some(outcome) =
            self.store.run(move |it| it.intake(|intake| own.earlier(intake))).await?
        {
            return Ok(outcome);
        }
        let outcome = match ask {
            Ask::Steer { job, change } => self.steer(asker, job, change).await?,
            Ask::AddSchedule(spec) => self.add_schedule(asker, *spec).await?,
            Ask::ChangeSchedule { name, change } => {
                self.change_schedule(trust, asker, name, change).await?
            }
            Ask::Drive(_) | Ask::ListSchedules { .. } => unreachable!("the caller answers these"),
        };
        // A refusal is remembered too, or its request could succeed later, when nobody wants it to.
        self.conclude(asker, outcome, |_| Ok(())).await
    }

    /// Makes a change, and remembers its request's outcome, in one transaction.
    pub(super) async fn conclude(
        &self,
        asker: &Asker,
        outcome: Outcome,
        change: impl Fn(&mut Intake<'_>) -> Result<(), StoreError> + Send + 'static,
    ) -> Result<Outcome> {
        let (asker, kept) = (asker.clone(), outcome.clone());
        let write = move |intake: &mut Intake<'_>| {
            change(intake).and_then(|()| asker.remember(intake, &kept))
        };
        self.store.run(move |store| store.intake(write)).await?;
        Ok(outcome)
    }
}
