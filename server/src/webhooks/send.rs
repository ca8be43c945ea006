//! Posting deliveries, signed as Standard Webhooks are, and trying again with backoff.

use std::{convert::Infallible, error::Error as _, iter::successors, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::future::join_all;
use hmac::{Hmac, KeyInit, Mac};
use hostq_collector::Thread;
use hostq_shared::{digest, wire};
use hostq_store::{Delivery, ServerStore};
use jiff::Timestamp;
use reqwest::{header, redirect::Policy};
use sha2::Sha256;
use tokio::{sync::Notify, time::timeout};

use super::{LOOK_AGAIN, Webhook};
use crate::{Error, tls};

const AT_ONCE: usize = 8;
const ANSWER_LIMIT: Duration = Duration::from_secs(15);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
const GIVE_UP_AFTER: Duration = Duration::from_secs(3 * 24 * 3600);

pub(super) fn http_client() -> Result<reqwest::Client, String> {
    let _ = tls::provider().install_default();
    let agent = concat!("hostq/", env!("CARGO_PKG_VERSION"));
    let client = reqwest::Client::builder().user_agent(agent).redirect(Policy::none());
    client.timeout(ANSWER_LIMIT).build().map_err(cause_of)
}

pub(super) async fn keep_sending(
    webhook: &Webhook,
    store: &Thread<ServerStore>,
    added: &Notify,
    sent: &Notify,
) -> Result<Infallible, Error> {
    let mut was_failing = false;
    loop {
        let name = webhook.name.clone();
        let due = store.run(move |store| store.due_deliveries(&name, AT_ONCE)).await?;
        if due.is_empty() {
            let _ = timeout(LOOK_AGAIN, added.notified()).await;
            continue;
        }
        let tried = join_all(due.into_iter().map(|delivery| webhook.attempt(delivery))).await;
        let failure = tried.iter().find(|it| !it.delivered).and_then(|it| it.answer.as_ref());
        if let Some(why) = failure.filter(|_| !was_failing) {
            tracing::warn!("a delivery to the webhook {} failed: {why}", webhook.name);
        }
        was_failing = failure.is_some();
        let name = webhook.name.clone();
        store.run(move |store| store.update_deliveries(&name, &tried)).await?;
        sent.notify_one();
    }
}

impl Webhook {
    async fn attempt(&self, delivery: Delivery) -> Delivery {
        let name = format!("{} {} {}", self.name, delivery.cursor, delivery.subject);
        let (id, now) =
            (format!("msg_{}", &digest(name.as_bytes())[..32]), wire::now().as_second());
        let request = (self.http.post(self.url.clone()))
            .header(header::CONTENT_TYPE, "application/json")
            .header("webhook-signature", signature(&self.secret, &id, now, &delivery.body))
            .header("webhook-id", id)
            .header("webhook-timestamp", now);
        let (delivered, answer) = match request.body(delivery.body.clone()).send().await {
            Ok(response) => (response.status().is_success(), response.status().to_string()),
            Err(error) => (false, cause_of(error)),
        };
        let attempts = delivery.attempts + 1;
        let next_at =
            next_attempt(delivery.created_at, attempts, wire::now()).filter(|_| !delivered);
        let body = next_at.map(|_| delivery.body).unwrap_or_default();
        Delivery { attempts, delivered, answer: Some(answer), next_at, body, ..delivery }
    }
}

fn next_attempt(created_at: Timestamp, attempts: u32, now: Timestamp) -> Option<Timestamp> {
    let pause = Duration::from_secs(2_u64.saturating_pow(attempts - 1)).min(LONGEST_PAUSE);
    (now < wire::later(created_at, GIVE_UP_AFTER)).then(|| wire::later(now, pause))
}

fn signature(secret: &[u8], id: &str, time: i64, body: &str) -> String {
    let mac = Hmac::<Sha256>::new_from_slice(secret).expect("HMAC takes a key of any length");
    let mac = mac.chain_update(format!("{id}.{time}.")).chain_update(body).finalize();
    format!("v1,{}", BASE64_STANDARD.encode(mac.into_bytes()))
}

/// The innermost cause, which does not quote the URL.
fn cause_of(error: reqwest::Error) -> String {
    let error = error.without_url();
    let innermost = successors(error.source(), |cause| (*cause).source()).last();
    innermost.map_or(error.to_string(), ToString::to_string)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_five_minutes_and_end_after_three_days() {
        let start = Timestamp::UNIX_EPOCH;
        let pause = |attempts| next_attempt(start, attempts, start).unwrap().as_second();
        assert_eq!([1, 2, 3, 9, 10, 1000].map(pause), [1, 2, 4, 256, 300, 300]);
        assert_eq!(next_attempt(start, 900, start + GIVE_UP_AFTER), None);
    }
}
