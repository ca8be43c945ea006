//! Answering a request for a chunk of a task's output.

use std::sync::Arc;

use futures_util::future::{join_all, try_join_all};
use hostq_link::{BrokerError, BrokerErrorKind, Delivery, Inbox, Link, Outgoing};
use hostq_shared::{
    topology::{Exchange, Route, ephemeral_key, reply_key},
    wire::{Bytes, Chunk, LogRequest, OutputStream},
};

use super::{
    check,
    client::{BrokerClient, UntilError},
    results::size_limit_in,
};
use crate::{
    engine_thread::EngineHandle,
    instance::Instance,
    journal::{KnownTask, Stage},
    output::{self, Output},
    request::{LogAccess, Request},
    task::output_name,
};

const CHUNK_BYTES: usize = 512 * 1024;

pub(super) async fn answer(
    instance: &Arc<Instance>,
    engine: &EngineHandle,
    link: &Link,
    request: &LogRequest,
    access: LogAccess,
) {
    let mut code = access.as_ref().err().map(|(code, _)| code.to_string());
    let mut drain = None;
    let reading = async {
        let only_of = access.map_err(|(_, why)| why)?;
        let (known, requester) = engine.look_up(request.job, request.task).await.unzip();
        let owners = [known.as_ref().and_then(|known| known.signer), requester.flatten()];
        if only_of.is_some() && !owners.contains(&only_of) {
            code = Some(Chunk::LIMITED.into());
            if known.is_some() {
                return Err("a key with limits may read only its own tasks' output".to_owned());
            }
        } else if only_of.is_none() && known.is_none() {
            drain = engine.drain_progress().await.map(String::from);
        }
        let known = known.ok_or("it does not have the task")?;
        let (instance, request) = (instance.clone(), request.clone());
        tokio::task::spawn_blocking(move || read(&instance, &request, &known))
            .await
            .map_err(|error| error.to_string())?
    };
    let mut chunk = reading.await.unwrap_or_else(|why| Chunk {
        error: Some(why),
        code,
        drain,
        ..Chunk::default()
    });
    let key = reply_key(request.reply, Some(&instance.name));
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

impl BrokerClient {
    /// An ephemeral worker has no queue of its own, so it listens for requests to its name and to
    /// its pools. With a broker user that may not, it works all the same.
    pub(super) async fn listen_for_requests(
        &self,
        link: &Link,
    ) -> Result<Vec<(Route, Inbox)>, BrokerError> {
        if !self.instance.is_ephemeral() {
            return Ok(Vec::new());
        }
        let pools = self.instance.pools.iter().cloned().map(Route::Pool);
        let listen =
            async |target: Route| Ok((target.clone(), link.listen(&ephemeral_key(&target)).await?));
        let targets = pools.chain([Route::Host(self.instance.name.clone())]);
        // All must finish: dropping a channel while the broker refuses it ends the connection.
        match join_all(targets.map(listen)).await.into_iter().collect() {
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
    ) -> UntilError {
        let answering = async |(target, mut inbox): (Route, Inbox)| -> UntilError {
            loop {
                let Delivery { body, seal, .. } = inbox.next().await?;
                if let Request::Logs(request, access) =
                    check::delivery(&self.instance, &body, seal.as_ref(), &target).await
                {
                    answer(&self.instance, &self.engine, link, &request, access).await;
                }
            }
        };
        try_join_all(inboxes.into_iter().map(answering)).await?;
        std::future::pending().await
    }
}

fn read(instance: &Instance, request: &LogRequest, known: &KnownTask) -> Result<Chunk, String> {
    let outcome = known.outcome.as_ref().filter(|_| known.stage != Stage::Running);
    let has_started = matches!(known.stage, Stage::Running | Stage::Ended);
    let attempt =
        if has_started { known.attempt } else { outcome.map_or(0, |event| event.attempt) };
    let offset = if attempt == request.attempt { request.offset } else { 0 };
    let over = known.stage == Stage::Ended && outcome.is_none_or(|event| event.is_result());
    let folder = instance.state_dir.outputs().join(output_name(request.job, request.task, attempt));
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
