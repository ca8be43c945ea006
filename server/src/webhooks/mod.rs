//! Webhooks: telling other systems of jobs and tasks that end.
//!
//! Each webhook reads the feed from its own cursor into its own deliveries, and sends those. So a
//! dead endpoint holds up only itself, and its backlog stays in the feed.

mod event;
mod send;

use std::{collections::HashSet, convert::Infallible, future::pending, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::future::try_join_all;
use hostq_admin::settings::{WebhookFormat, WebhookSettings, WebhookSubject};
use hostq_collector::Thread;
use hostq_shared::{listing::Filter, text::quoted, wire};
use hostq_store::{Delivery, Feed, ServerStore, StoreError};
use tokio::{sync::Notify, time::timeout};
use url::Url;

use crate::{Error, app::App};

/// With this many deliveries untried, or this many waiting at all, the rest stay in the feed. The
/// second is large, so that events which an endpoint refuses do not keep it from the others.
const MOST_UNTRIED: usize = 100;
const MOST_WAITING: usize = 5000;
const LOOK_AGAIN: Duration = Duration::from_millis(500);
/// So that results of any speed cost the collector only a few transactions of others each second.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const SHORTEST_SECRET: usize = 24;

pub(crate) struct Webhook {
    pub(crate) name: String,
    /// Its path may be a secret, as a chat service's is.
    pub(crate) url: Url,
    pub(crate) on: WebhookSubject,
    pub(crate) filter: Filter,
    format: WebhookFormat,
    secret: Vec<u8>,
    http: reqwest::Client,
}

impl Webhook {
    pub(crate) fn all(settings: &[WebhookSettings]) -> Result<Vec<Self>, Error> {
        let mut names = HashSet::new();
        let check = |settings: &WebhookSettings| {
            let webhook = match names.insert(settings.name.clone()) {
                true => Self::new(settings),
                false => Err("another has the same name".into()),
            };
            let name = quoted(&settings.name);
            webhook.map_err(|why| Error::Invalid(format!("cannot use the webhook {name}: {why}")))
        };
        settings.iter().map(check).collect()
    }

    fn new(settings: &WebhookSettings) -> Result<Self, String> {
        let WebhookSettings { name, url, secret, on, format, states, job_name, tags } =
            settings.clone();
        let url = Url::parse(&url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = url.ok_or("its url is not like https://HOST/PATH")?;
        let secret = BASE64_STANDARD.decode(secret.strip_prefix("whsec_").unwrap_or(&secret));
        let secret = secret.ok().filter(|secret| secret.len() >= SHORTEST_SECRET).ok_or(
            "its secret is not 24 or more bytes in base64; `echo whsec_$(openssl rand -base64 32)` makes one",
        )?;
        if let Some(state) = states.iter().find(|state| !state.is_final()) {
            return Err(format!("nothing ends in the state {state}"));
        }
        // A step that fails may be ignored or rescued, so by default only its play is news.
        let without_steps = job_name.is_none() && tags.is_empty();
        let filter = Filter {
            states,
            name: job_name,
            tags: Vec::from_iter(tags),
            without_steps,
            ..Filter::default()
        };
        Ok(Self { name, url, on, filter, format, secret, http: send::http_client()? })
    }
}

/// Runs until the leader's `store` fails.
pub(crate) async fn deliver_all(
    app: &Arc<App>,
    store: &Thread<ServerStore>,
) -> Result<Infallible, Error> {
    let deliver = async |index: usize| {
        let (added, sent) = (Notify::new(), Notify::new());
        tokio::try_join!(
            keep_adding(app, store, index, &added, &sent),
            send::keep_sending(&app.webhooks[index], store, &added, &sent),
        )
    };
    try_join_all((0..app.webhooks.len()).map(deliver)).await?;
    pending().await
}

async fn keep_adding(
    app: &Arc<App>,
    store: &Thread<ServerStore>,
    index: usize,
    added: &Notify,
    sent: &Notify,
) -> Result<Infallible, Error> {
    let mut version = app.condition.version.subscribe();
    loop {
        // The feed is read on a shared connection, so that the leader's own stays free.
        let shared = app.clone();
        let reading = app.stores.run(move |store| next_deliveries(&shared, index, store));
        if let Some((new, cursor)) = reading.await? {
            let name = app.webhooks[index].name.clone();
            store.run(move |store| store.add_deliveries(&name, &new, cursor)).await?;
            added.notify_one();
            continue;
        }
        tokio::time::sleep(SHORTEST_PAUSE).await;
        tokio::select! {
            _ = version.changed() => {}
            _ = timeout(LOOK_AGAIN, sent.notified()) => {}
        }
    }
}

/// The deliveries for the next page of the feed, and the cursor after them. It is `None` at the end
/// of the feed, and while there is no room.
fn next_deliveries(
    app: &App,
    index: usize,
    store: &mut ServerStore,
) -> Result<Option<(Vec<Delivery>, u64)>, StoreError> {
    let webhook = &app.webhooks[index];
    let place = store.webhook_place(&webhook.name)?;
    if place.untried > MOST_UNTRIED / 2 || place.waiting >= MOST_WAITING {
        return Ok(None);
    }
    let page = match store.reader.feed(Feed::after(place.cursor)) {
        Err(StoreError::Pruned(cursor)) => {
            let why = "results were pruned before this webhook could take them";
            tracing::warn!("{}: {why}", webhook.name);
            let missed = waiting_delivery(cursor + 1, String::new(), String::new());
            return Ok(Some((
                vec![Delivery { answer: Some(why.into()), next_at: None, ..missed }],
                0,
            )));
        }
        page => page?,
    };
    let Some(page) = page else { return Ok(None) };
    let mut new = Vec::new();
    for (cursor, row) in &page.results {
        if let Some((subject, body)) = webhook.event(app, &page, (*cursor, row), place.since) {
            new.push(waiting_delivery(*cursor, subject, body));
        }
        if place.untried + new.len() == MOST_UNTRIED {
            return Ok(Some((new, *cursor)));
        }
    }
    Ok(Some((new, page.next.cursor())))
}

fn waiting_delivery(cursor: u64, subject: String, body: String) -> Delivery {
    let (created_at, next_at) = (wire::now(), Some(wire::now()));
    Delivery {
        cursor,
        subject,
        body,
        created_at,
        attempts: 0,
        delivered: false,
        answer: None,
        next_at,
    }
}
