//! Answering a request for a chunk of a task's output.

use std::sync::Arc;

use hostq_shared::{
    link::{Link, Outgoing},
    topology::{Exchange, reply_key},
    wire::{Bytes, Chunk, LogRequest, OutputStream},
};
use tokio::sync::oneshot;

use crate::{
    engine::{EngineHandle, Input},
    journal::{Known, Stage},
    output::{self, Output},
    request::Reach,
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
    let code = reach.as_ref().err().map(|(code, _)| code.to_string());
    let reading = async {
        let only_of = reach.map_err(|(_, why)| why)?;
        let (answer, known) = oneshot::channel();
        engine.send(Input::Ask(request.job, request.task, answer));
        let known = known.await.ok().flatten().ok_or("it does not have the task")?;
        if only_of.is_some() && only_of != known.signer {
            return Err("a key with limits may read only its own tasks' output".to_owned());
        }
        let (site, request) = (site.clone(), request.clone());
        tokio::task::spawn_blocking(move || read(&site, &request, &known))
            .await
            .map_err(|error| error.to_string())?
    };
    let chunk =
        reading.await.unwrap_or_else(|why| Chunk { error: Some(why), code, ..Chunk::default() });
    let reply = Outgoing::new(Exchange::Replies, reply_key(request.reply, Some(&site.name)), chunk);
    // The reader may have left, and asks again if it has not.
    if let Err(error) = link.publish([reply]).await {
        tracing::debug!("{error}");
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
