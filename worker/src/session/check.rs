//! Checking a message without holding up the thread that carries the heartbeats.

use std::sync::Arc;

use hostq_shared::{PublicKey, Seal, limits, topology::Route};
use tokio::task::spawn_blocking;

use crate::{
    instance::Instance,
    problems::Cause,
    request::{self, Request},
};

/// The key that signed a delivery's body, or the request to make of one that is too large to read.
pub(super) fn signer(body: &[u8], seal: Option<&Seal>) -> Result<Option<PublicKey>, Request> {
    if body.len() > limits::MESSAGE {
        tracing::warn!(
            "ignored a message of {} bytes: the limit is {}",
            body.len(),
            limits::MESSAGE
        );
        return Err(Request::Nothing);
    }
    Ok(seal.and_then(|seal| seal.verify(body)))
}

/// `None` if a problem of the worker's own keeps it from checking. `route` is the body's queue.
pub(super) async fn now(
    instance: &Arc<Instance>,
    body: &[u8],
    signer: Option<PublicKey>,
    route: &Route,
) -> Option<Request> {
    let trust = instance
        .trust
        .current()
        .map_err(|why| instance.problems.set(Cause::Files, Some(why)))
        .ok()?;
    let mut request = request::check(instance, &trust, body, signer, |target| target == route);
    if let Request::FindModule(admission) = request {
        let (instance, body) = (instance.clone(), body.to_vec());
        let finding = spawn_blocking(move || request::find_module(&instance, admission, &body));
        // Going on would acknowledge the order with nothing done about it.
        request =
            finding.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
    }
    match request {
        Request::Later(problem) => instance.problems.set(Cause::Processes, Some(problem)),
        // A module may seem to be missing only because its folder cannot be read.
        Request::Refuse(_) if !instance.check_files() => {}
        request => return Some(request),
    }
    None
}

/// As [`now`], but waits until the problem is over.
pub(super) async fn when_possible(
    instance: &Arc<Instance>,
    body: &[u8],
    signer: Option<PublicKey>,
    route: &Route,
) -> Request {
    loop {
        match now(instance, body, signer, route).await {
            Some(request) => return request,
            None => {
                instance.problems.until_over(Cause::Files).await;
                instance.problems.until_over(Cause::Processes).await;
            }
        }
    }
}

/// [`when_possible`], for a message as it was delivered.
pub(super) async fn delivery(
    instance: &Arc<Instance>,
    body: &[u8],
    seal: Option<&Seal>,
    route: &Route,
) -> Request {
    match signer(body, seal) {
        Ok(signer) => when_possible(instance, body, signer, route).await,
        Err(ignored) => ignored,
    }
}
