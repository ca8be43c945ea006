//! Answering a request for a chunk of a task's output.

use std::sync::Arc;

use futures_util::future::try_join_all;
use hostq_link::{BrokerError, BrokerErrorKind, Delivery, Inbox, Link, Outgoing};
use hostq_shared::{
    topology::{Exchange, Route, ephemeral_key, reply_key},
    wire::{Bytes, Chunk, LogRequest, OutputStream},
};
use tokio::sync::oneshot;

use super::{Failure, Sessions, judge, results::size_limit_in};
use crate::{
    engine::{EngineHandle, Input},
    journal::{Known, Stage},
    output::{self, Output},
    request::{Reach, Request},
    site::Site,
    task::output_name,
};

const CHUNK_BYTES: usize = 512 * 1024;

pub(super) async fn answer(
    site: &Arc<Site>,
    engine: &EngineHandle,
    link: &Link,
    request: &LogRequest,
    reach: Reach,
) {
    let mut code = reach.as_ref().err().map(|(code, _)| code.to_string());
    let reading = async {
        let only_of = reach.map_err(|(_, why)| why)?;
        let (answer, known) = oneshot::channel();
        engine.send(Input::Ask(request.job, request.task, answer));
        let known = known.await.ok().flatten();
        if only_of.is_some() && only_of != known.as_ref().and_then(|known| known.signer) {
            code = Some(Chunk::LIMITED.into());
            if known.is_some() {
                return Err("a key with limits may read only its own tasks' output".to_owned());
            }
        }
        let known = known.ok_or("it does not have the task")?;
        let (site, request) = (site.clone(), request.clone());
        tokio::task::spawn_blocking(move || read(&site, &request, &known))
            .await
            .map_err(|error| error.to_string())?
    };
    let mut chunk =
        reading.await.unwrap_or_else(|why| Chunk { error: Some(why), code, ..Chunk::default() });
    let key = reply_key(request.reply, Some(&site.name));
    while let Err(error) =
        link.publish([Outgoing::new(Exchange::Replies, &key, chunk.clone())]).await
    {
        // Half the limit leaves room for base64 and the other fields.
        match size_limit_in(&error).map(|limit| limit / 2).filter(|fits| *fits < chunk.data.0.len())
        {
            Some(fits) => chunk.data.0.truncate(fits),
            // The reader may have left, and asks again if it has not.
            None => return tracing::debug!("{error}"),
        }
    }
}

impl Sessions {
    /// An ephemeral worker has no queue of its own, so it listens for requests to its name and to
    /// its pools. With a broker user that may not, it works all the same.
    pub(super) async fn listen_for_requests(
        &self,
        link: &Link,
    ) -> Result<Vec<(Route, Inbox)>, BrokerError> {
        if !self.site.is_ephemeral() {
            return Ok(Vec::new());
        }
        let pools = self.site.pools.iter().cloned().map(Route::Pool);
        let listen =
            async |target: Route| Ok((target.clone(), link.listen(&ephemeral_key(&target)).await?));
        let targets = pools.chain([Route::Host(self.site.name.clone())]);
        match try_join_all(targets.map(listen)).await {
            Err::<_, BrokerError>(error) if error.kind() == BrokerErrorKind::Refused => {
                Ok(Vec::new())
            }
            listening => listening,
        }
    }

    pub(super) async fn answer_requests(
        &self,
        link: &Link,
        inboxes: Vec<(Route, Inbox)>,
    ) -> Failure {
        let answering = async |(target, mut inbox): (Route, Inbox)| -> Failure {
            loop {
                let Delivery { body, seal, .. } = inbox.next().await?;
                if let Request::Logs(request, reach) =
                    judge::delivery(&self.site, &body, seal.as_ref(), &target).await
                {
                    answer(&self.site, &self.engine, link, &request, reach).await;
                }
            }
        };
        try_join_all(inboxes.into_iter().map(answering)).await?;
        std::future::pending().await
    }
}

fn read(site: &Site, request: &LogRequest, known: &Known) -> Result<Chunk, String> {
    let outcome = known.outcome.as_ref().filter(|_| known.stage != Stage::Running);
    let has_started = matches!(known.stage, Stage::Running | Stage::Ended);
    let attempt =
        if has_started { known.attempt } else { outcome.map_or(0, |event| event.attempt) };
    let offset = if attempt == request.attempt { request.offset } else { 0 };
    let over = known.stage == Stage::Ended && outcome.is_none_or(|event| event.is_result());
    let folder = site.state_dir.outputs().join(output_name(request.job, request.task, attempt));
    let (size, (offset, data)) = match outcome {
        Some(event) if output::is_whole_in(event) && !folder.exists() => {
            let text =
                if request.stream == OutputStream::Stdout { &event.stdout } else { &event.stderr };
            (
                text.len() as u64,
                (offset, text.as_bytes().get(offset as usize..).unwrap_or_default().to_vec()),
            )
        }
        _ if folder.exists() || (outcome.is_none() && !over) => {
            let output = Output::open(&folder, request.stream, 0);
            (output.size(), output.read(offset, CHUNK_BYTES))
        }
        _ => return Err("it no longer has the output, which it dropped for space or age".into()),
    };
    Ok(Chunk { attempt, offset, data: Bytes(data), size, over, ..Chunk::default() })
}
