//! Reading the history up to the present. Jobs that are asked for together share one scan.

use std::{collections::HashMap, ops::ControlFlow, sync::Arc, time::Duration};

use hostq_link::{BrokerError, BrokerErrorKind, Link, Position, broker_error};
use hostq_shared::{
    Entry, JobId,
    fold::JobFold,
    topology::{MARKER_KEY, Stream, Topic},
    wire::Marker,
};
use tokio::{
    sync::{Semaphore, mpsc, oneshot},
    time::timeout,
};

use super::Reading;
use crate::background::Background;

/// More than one, so that a search for an old job does not hold up every other.
const SCANS_AT_ONCE: usize = 3;
const FIRST_ENTRY_PATIENCE: Duration = Duration::from_millis(500);

/// Shows `visit` the history from `from` until it has seen enough or the present is reached. The
/// answer is why, if the broker refused the marker by which a reader knows that for sure.
pub(crate) async fn read_to_the_end(
    link: &Link,
    from: Position,
    mut visit: impl FnMut(&Entry) -> ControlFlow<()>,
) -> Result<Option<BrokerError>, BrokerError> {
    // Attach first: a time in the future attaches at the end, which could be past the marker.
    let mut reader = link.read(Stream::History, from).await?;
    let marker = Marker::fresh();
    // Spawned, since a publish that is dropped before its confirm costs a channel.
    let mut marking = tokio::spawn({
        let (link, marker) = (link.clone(), marker.clone());
        async move { link.mark(Stream::History, marker).await }
    });
    let mut last_seen = None;
    let mut is_marked = false;
    let refusal = loop {
        tokio::select! {
            biased;
            marked = &mut marking, if !is_marked => match marked {
                Ok(Err(error)) if error.kind() == BrokerErrorKind::Unreachable => return Err(error),
                Ok(Err(refusal)) => break refusal,
                _ => is_marked = true,
            },
            entry = reader.next_due() => {
                let entry = entry?;
                last_seen = Some(entry.offset);
                if visit(&entry).is_break() || (entry.key == MARKER_KEY && marker.is(&entry.body)) {
                    return Ok(None);
                }
            }
        }
    };
    let last = link.last_offset(Stream::History).await?;
    while last_seen.is_none_or(|offset| offset < last) {
        let entry = match last_seen {
            Some(_) => reader.next_due().await?,
            // A reader that was attached at the very end has nothing to come.
            None => match timeout(FIRST_ENTRY_PATIENCE, reader.next()).await {
                Ok(entry) => entry?,
                Err(_) => break,
            },
        };
        last_seen = Some(entry.offset);
        if visit(&entry).is_break() {
            return Ok(None);
        }
    }
    Ok(Some(refusal))
}

struct Request {
    fold: JobFold,
    from: Position,
    answer: oneshot::Sender<Result<Reading, BrokerError>>,
}

pub(crate) struct Scanner {
    requests: mpsc::UnboundedSender<Request>,
    _batcher: Background<()>,
}

impl Scanner {
    pub(crate) fn start(link: Link) -> Self {
        let (requests, mut waiting) = mpsc::unbounded_channel::<Request>();
        let batcher = async move {
            let turns = Arc::new(Semaphore::new(SCANS_AT_ONCE));
            while let Ok(turn) = turns.clone().acquire_owned().await {
                let mut batch = Vec::new();
                if waiting.recv_many(&mut batch, usize::MAX).await == 0 {
                    return;
                }
                let link = link.clone();
                tokio::spawn(async move {
                    let (by_time, by_offset) =
                        batch.into_iter().partition(|r| matches!(r.from, Position::Time(_)));
                    tokio::join!(scan_together(&link, by_time), scan_together(&link, by_offset));
                    drop(turn);
                });
            }
        };
        Self { requests, _batcher: Background::spawn(batcher) }
    }

    /// Folds in the history from `from`, or from earlier, until the job is settled or caught up.
    pub(crate) async fn scan(&self, fold: JobFold, from: Position) -> Result<Reading, BrokerError> {
        let (answer, answered) = oneshot::channel();
        let _ = self.requests.send(Request { fold, from, answer });
        answered.await.unwrap_or_else(|_| {
            Err(broker_error(
                BrokerErrorKind::Unreachable,
                "the client's runtime has shut down".into(),
            ))
        })
    }
}

async fn scan_together(link: &Link, batch: Vec<Request>) {
    let earliness = |from: &Position| match *from {
        Position::Time(time) => i128::from(time.as_second()),
        Position::Offset(offset) => i128::from(offset),
        _ => i128::MIN,
    };
    let Some(from) = batch.iter().map(|request| request.from).min_by_key(earliness) else { return };
    let mut open = HashMap::<JobId, Vec<Request>>::new();
    for request in batch {
        open.entry(request.fold.id()).or_default().push(request);
    }
    let mut from_the_start = false;
    let visit = |entry: &Entry| {
        from_the_start |= entry.offset == 0;
        let Some(topic) = Topic::parse(&entry.key) else { return ControlFlow::Continue(()) };
        let fold_in =
            |request: &mut Request| request.fold.read(&topic, &entry.body, entry.seal.as_ref());
        match topic.job() {
            None => open.values_mut().flatten().for_each(fold_in),
            Some(job) => {
                let Some(requests) = open.get_mut(&job) else { return ControlFlow::Continue(()) };
                requests.iter_mut().for_each(fold_in);
                for done in requests.extract_if(.., |request| request.fold.is_settled()) {
                    let _ = done.answer.send(Ok(Reading {
                        fold: done.fold,
                        doubt: None,
                        from_the_start,
                    }));
                }
                if requests.is_empty() {
                    open.remove(&job);
                }
            }
        }
        if open.is_empty() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    let outcome = read_to_the_end(link, from, visit).await;
    for Request { fold, answer, .. } in open.into_values().flatten() {
        let _ = answer.send(outcome.clone().map(|doubt| Reading { fold, doubt, from_the_start }));
    }
}
