//! A task's whole output, from its host: as it is printed, or as a file.

use std::{io, sync::Arc};

use axum::{
    body::Body,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, stream};
use hostq_producer::{JobId, LogPiece, Logs, OutputStream, TaskId};
use serde_json::{Value, json};

use super::{ansi::Decoder, job::work_of, live::event_stream, task::find};
use crate::{
    app::App,
    input::Path,
    problem::{Problem, Result},
};

/// A browser cannot show much more.
const LIVE_BYTES: usize = 8 << 20;

type Address = Path<(JobId, u32, OutputStream)>;

async fn open(app: &App, Path((job, task, stream)): Address) -> Result<Logs> {
    let id = TaskId { job, task };
    // The host would give this to the server's key, and so to every token.
    let (detail, _) = find(app, id).await?;
    if work_of(&detail).is_some_and(|work| work.action.is_transfer()) {
        let why = "the output of a copy or a fetch holds files, so it stays on the host";
        return Err(Problem::new(StatusCode::FORBIDDEN, why));
    } else if !detail.has_work {
        let why =
            "the work is confidential, or its record is missing, so its output stays on the host";
        return Err(Problem::new(StatusCode::FORBIDDEN, why));
    }
    Ok(app.reader.logs(&Box::pin(app.reader.task_status(id)).await?, task, stream)?)
}

pub(super) async fn follow(
    State(app): State<Arc<App>>,
    address: Address,
    headers: HeaderMap,
) -> Result<Response> {
    let start = Some((open(&app, address).await?.follow(), Decoder::default(), 0));
    let events = stream::unfold(start, async |state| {
        let (mut logs, mut decoder, mut bytes) = state?;
        let end = |note: &str| Some((json!({"end": note}), None));
        let event = match Box::pin(logs.next()).await {
            _ if bytes > LIVE_BYTES => {
                return end("This is the first 8 MiB. The download has all.");
            }
            Ok(Some(LogPiece::Bytes(more))) => {
                bytes += more.len();
                json!({"pieces": decoder.read(&more)})
            }
            Ok(Some(LogPiece::Gap(dropped))) => {
                remark(format!("the host dropped {dropped} bytes here"))
            }
            Ok(Some(LogPiece::Attempt(attempt))) => remark(format!("attempt {attempt}")),
            Ok(Some(LogPiece::Incomplete(why))) => {
                return end(&format!("This may not be all: {why}."));
            }
            Ok(_) => return end(""),
            Err(error) => return end(&format!("The rest cannot be had: {error}.")),
        };
        Some((event, Some((logs, decoder, bytes))))
    });
    event_stream(app, headers, events.map(|event| format!("data: {event}\n\n")))
}

fn remark(text: String) -> Value {
    json!({"pieces": [["remark", format!("\n[{text}]\n")]]})
}

/// The exact bytes. Where some cannot be had, a line in brackets says so.
pub(super) async fn download(State(app): State<Arc<App>>, address: Address) -> Result<Response> {
    let Path((job, task, stream)) = address;
    let name = if stream == OutputStream::Stdout { "stdout" } else { "stderr" };
    let start = (open(&app, address).await?, app.live.take_place()?);
    let chunks = stream::try_unfold(start, async |(mut logs, place)| {
        let remark = |text: String| format!("\n[hostq: {text}]\n").into_bytes();
        let chunk = match Box::pin(logs.next()).await.map_err(io::Error::other)? {
            Some(LogPiece::Bytes(bytes)) => bytes,
            Some(LogPiece::Gap(dropped)) => {
                remark(format!("the host dropped {dropped} bytes here"))
            }
            Some(LogPiece::Attempt(attempt)) => remark(format!("attempt {attempt}")),
            Some(LogPiece::Incomplete(why)) => remark(format!("this may not be all: {why}")),
            _ => return io::Result::Ok(None),
        };
        Ok(Some((chunk, (logs, place))))
    });
    let head = [
        (header::CONTENT_TYPE, "application/octet-stream".into()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename=\"{job}.{task}.{name}.txt\"")),
    ];
    Ok((head, Body::from_stream(chunks)).into_response())
}
