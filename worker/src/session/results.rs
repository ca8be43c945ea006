//! Publishing the outbox, in messages that the broker takes.

use hostq_link::{BrokerError, Link, Outgoing};
use hostq_shared::{
    text,
    topology::Exchange,
    wire::{Event, Events, Message, State},
};
use tokio::sync::mpsc;

use super::client::{BrokerClient, UntilError, publish_until_taken};
use crate::{
    engine::{Input, OutboxBatch},
    output::shorten,
};

impl BrokerClient {
    pub(super) async fn send_results(
        &self,
        link: &Link,
        mut batches: mpsc::UnboundedReceiver<OutboxBatch>,
    ) -> UntilError {
        while let Some(batch) = batches.recv().await {
            let publish = async |limit| {
                let messages = batch.messages.iter().flat_map(|(topic, body)| {
                    let outgoing = move |body| Outgoing::raw(Exchange::Results, topic, body, None);
                    within(body.clone(), limit).into_iter().map(outgoing)
                });
                publish_until_taken(link, &messages.collect::<Vec<_>>()).await
            };
            if let Err(error) = publish(usize::MAX).await {
                publish(size_limit_in(&error).ok_or(error)?).await?;
            }
            self.engine.send(Input::Confirmed(batch.end));
        }
        std::future::pending().await
    }
}

/// The broker's `max_message_size`, if that is why it refused a message.
pub(super) fn size_limit_in(error: &BrokerError) -> Option<usize> {
    error.to_string().rsplit_once("max size ")?.1.parse().ok()
}

/// The same events in messages of at most `limit` bytes. One that is too large alone is cut short.
fn within(body: String, limit: usize) -> Vec<String> {
    if body.len() <= limit {
        return vec![body];
    }
    let Ok(Message::Events(mut events)) = Message::decode(body.as_bytes()) else {
        return vec![body];
    };
    let encode = |events: Events| within(Message::from(events).encode(), limit);
    let later = events.events.split_off(events.events.len().div_ceil(2));
    if !later.is_empty() {
        let later = Events { events: later, ..Events::clone(&events) };
        [encode(*events), encode(later)].concat()
    } else if events.events.first_mut().is_some_and(|event| shrink(event, limit)) {
        encode(*events)
    } else {
        vec![body]
    }
}

/// Makes an event smaller by what it can best do without. Says no if nothing is left to take.
fn shrink(event: &mut Event, limit: usize) -> bool {
    const SHORTEST: usize = 200;
    let outputs = [&mut event.stdout, &mut event.stderr].into_iter().chain(&mut event.check_output);
    if let Some(longest) =
        outputs.max_by_key(|text| text.len()).filter(|text| text.len() > SHORTEST)
    {
        *longest = shorten(longest, longest.len() / 2);
        event.truncated = true;
    } else if event.item.as_ref().is_some_and(|item| item.len() > SHORTEST) {
        // Readers have it from the job's record.
        event.item = None;
    } else if let Some(reason) = event.reason.as_mut().filter(|reason| reason.len() > SHORTEST) {
        *reason = text::shortened(reason, reason.len() / 2).into();
    } else if let Some(result) = event.result.take() {
        // As with a result past hostq's own limit: a success with no result would be read as null.
        if event.state == State::Succeeded {
            let size = result.as_str().len();
            let why = format!(
                "it succeeded, but its result has {size} bytes, and the broker's max_message_size is {limit}"
            );
            (event.state, event.reason) = (State::Failed, Some(why));
        }
    } else {
        return false;
    }
    true
}
