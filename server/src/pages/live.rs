//! Telling open pages that something has changed, at a bounded cost.

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    body::Body,
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use futures_util::{Stream, StreamExt, stream};
use tokio::{
    sync::{Mutex, OwnedSemaphorePermit, Semaphore},
    time::{sleep, sleep_until, timeout},
};

use crate::{
    access::identify,
    app::App,
    problem::{Problem, Result},
};

const PLACES: usize = 500;
/// The script sends this header when it fetches the page that it is on again.
const REFRESH: &str = "hostq-refresh";
/// After a refresh, none begins for this many times as long as it took.
const REST_FACTOR: u32 = 24;
const LONGEST_REST: Duration = Duration::from_secs(1);
const SHORTEST_GAP: Duration = Duration::from_millis(500);
/// Hosts and pools change without a word to the store, so pages hear this often anyway.
const LONGEST_GAP: Duration = Duration::from_secs(4);

pub(crate) struct Live {
    places: Arc<Semaphore>,
    next_refresh: Mutex<Instant>,
}

impl Default for Live {
    fn default() -> Self {
        Self { places: Semaphore::new(PLACES).into(), next_refresh: Instant::now().into() }
    }
}

impl Live {
    /// For a stream, or a request that waits.
    pub(crate) fn take_place(&self) -> Result<OwnedSemaphorePermit> {
        self.places.clone().try_acquire_owned().map_err(|_| {
            let why = format!("the limit is {PLACES} live streams and waiting requests at a time");
            Problem::new(StatusCode::TOO_MANY_REQUESTS, why)
        })
    }

    pub(crate) fn is_watched(&self) -> bool {
        self.places.available_permits() < PLACES
    }

    /// Refreshes take turns, and rest between them. So more open pages are each refreshed less often,
    /// and together take no more from the collector.
    pub(crate) async fn pace(&self, request: Request, next: Next) -> Response {
        if !request.headers().contains_key(REFRESH) {
            return next.run(request).await;
        }
        let mut turn = self.next_refresh.lock().await;
        sleep_until((*turn).into()).await;
        let (began, mut answering) = (Instant::now(), Box::pin(next.run(request)));
        // One that waits for the broker must not hold up the others.
        let answer = timeout(LONGEST_REST, &mut answering).await;
        *turn = Instant::now() + (began.elapsed() * REST_FACTOR).min(LONGEST_REST);
        drop(turn);
        match answer {
            Ok(answer) => answer,
            Err(_) => answering.await,
        }
    }
}

/// Server-sent events, each already written out. The stream ends when its token or session does.
pub(super) fn event_stream(
    app: Arc<App>,
    headers: HeaderMap,
    events: impl Stream<Item = String> + Send + 'static,
) -> Result<Response> {
    let place = app.live.take_place()?;
    let revoked = async move {
        let _place = place;
        while !identify(&app, &headers).await.is_err_and(|why| why.status == 401) {
            sleep(Duration::from_secs(2)).await;
        }
    };
    // A write is the only way to find out that a reader has gone without a word.
    let with_pings = stream::unfold(Box::pin(events), async |mut events| {
        let event = timeout(4 * LONGEST_GAP, events.next()).await.unwrap_or(Some(":\n\n".into()));
        Some((Ok::<_, Infallible>(event?), events))
    });
    // Without the second, nginx would hold the events back.
    let head = [(header::CONTENT_TYPE.as_str(), "text/event-stream"), ("x-accel-buffering", "no")];
    Ok((head, Body::from_stream(with_pings.take_until(revoked))).into_response())
}

/// An event at once and after every change, whose ID is the feed's cursor. A page answers each by
/// fetching itself again, so a reconnect misses nothing.
pub(super) async fn events(State(app): State<Arc<App>>, headers: HeaderMap) -> Result<Response> {
    let version = app.condition.version.subscribe();
    let events = stream::unfold((version, None), async |(mut version, told)| {
        if let Some(told) = told {
            sleep(SHORTEST_GAP).await;
            let _ = timeout(LONGEST_GAP, version.wait_for(|now| now.message != told)).await;
        }
        let now = *version.borrow();
        let event = format!("retry: 1000\nid: {0}\ndata: {0}\n\n", now.cursor);
        Some((event, (version, Some(now.message))))
    });
    event_stream(app, headers, events)
}
