//! Passing the chunks of one copy from the broker to its process, still encrypted.
//!
//! The process connects to a socket, and sends the upload's ID and the index of the first chunk
//! that it wants. It then gets each chunk after its length. In place of a chunk it may get the
//! text of a reason to give up.

use std::{
    convert::Infallible,
    io,
    os::{
        linux::net::SocketAddrExt,
        unix::net::{self, SocketAddr},
    },
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use hostq_link::{BrokerError, BrokerErrorKind, Link, Outage, Position};
use hostq_shared::{
    files::{CHUNK_BYTES, Contents, Data, Upload, chunk_index},
    topology::Stream,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
    time::{sleep, timeout},
};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{instance::Instance, steps::Run};

/// The process sends its request at once, so whoever does not is someone else.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const MOST_CONNECTIONS: usize = 8;
const TRY_SOCKET_EVERY: Duration = Duration::from_millis(200);
/// After this long with no message, the stream may be a new one that is shorter than the old.
const SILENCE: Duration = Duration::from_secs(2);
const AGED_OUT: &str = "the content has aged out of the broker's stream of files, or was pushed out \
                        by later copies; `hostq retry` sends it again";

/// The run's ID is in the journal, so a worker that adopts the process listens under the same name.
pub(super) fn socket_name(run: &Run) -> String {
    format!("hostq-files-{}", run.progress.run.simple())
}

/// Relays until it is dropped.
pub(crate) struct Relay {
    _stop: DropGuard,
}

impl Relay {
    /// `None` unless the run is a copy whose content is on the stream.
    pub(crate) fn start(instance: &Instance, run: &Run) -> Option<Self> {
        let contents = run.task.spec.contents.as_ref().filter(|_| super::is_transfer(run))?;
        let Data::Stream(upload) = serde_json::from_str::<Contents>(contents).ok()?.data else {
            return None;
        };
        // A connection of its own, so that no order or heartbeat waits behind chunks. It opens only
        // if the process asks for one.
        let name = format!("hostq worker {} files", instance.name);
        let (link, stop) = (Link::new(instance.broker.clone(), &name), CancellationToken::new());
        let (socket, stopped) = (socket_name(run), stop.clone());
        tokio::spawn(async move {
            stopped.run_until_cancelled(listen(&socket, &link, &upload)).await;
            link.close().await;
        });
        Some(Self { _stop: stop.drop_guard() })
    }
}

/// An abstract socket needs no folder that the task's user may enter. Anyone may connect to it, but
/// gets nothing without the upload's ID, and can read nothing without its key.
fn bind(name: &str) -> io::Result<UnixListener> {
    let listener = net::UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
    listener.set_nonblocking(true)?;
    UnixListener::from_std(listener)
}

async fn listen(name: &str, link: &Link, upload: &Upload) -> Infallible {
    let listener = loop {
        match bind(name) {
            Ok(listener) => break listener,
            Err(error) => tracing::debug!("cannot listen for a copy's process: {error}"),
        }
        sleep(TRY_SOCKET_EVERY).await;
    };
    let mut serving = FuturesUnordered::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if serving.len() < MOST_CONNECTIONS => match accepted {
                Ok((process, _)) => serving.push(serve(process, link, upload)),
                Err(_) => sleep(TRY_SOCKET_EVERY).await,
            },
            Some(_) = serving.next() => {}
        }
    }
}

/// Why chunks have stopped flowing.
enum Stop {
    Broker(BrokerError),
    /// The next chunk is not on the stream. The process reads this only if it needs that chunk.
    NoChunk,
    Process(io::Error),
}

async fn serve(mut process: UnixStream, link: &Link, upload: &Upload) -> io::Result<()> {
    let request = async { io::Result::Ok((process.read_u128().await?, process.read_u64().await?)) };
    let (id, index) = timeout(REQUEST_TIMEOUT, request).await??;
    if id != upload.id.as_u128() {
        return Ok(());
    }
    // Each earlier chunk has taken at least one offset.
    let mut next = Next { index, offset: upload.first_offset.saturating_add(index) };
    let mut outage = Outage::default();
    let reason = loop {
        let Err(stop) = pass_on(&mut process, link, upload, &mut next, &mut outage).await;
        match stop {
            Stop::Process(error) => return Err(error),
            Stop::NoChunk => break AGED_OUT.into(),
            Stop::Broker(error) if error.kind() == BrokerErrorKind::Refused => {
                break format!(
                    "{error}; to copy large files, run `hostq permissions` for this host, and \
                     import it again"
                );
            }
            Stop::Broker(error) => outage.wait(&error).await,
        }
    };
    send(&mut process, reason.as_bytes()).await
}

/// The chunk to pass on next, and the offset from which to look for it.
struct Next {
    index: u64,
    offset: u64,
}

async fn pass_on(
    process: &mut UnixStream,
    link: &Link,
    upload: &Upload,
    next: &mut Next,
    outage: &mut Outage,
) -> Result<Infallible, Stop> {
    let stream = Stream::Files.name(link.namespace());
    link.inspect(&stream).await.map_err(Stop::Broker)?.ok_or(Stop::NoChunk)?;
    let from = Position::Offset(next.offset);
    let mut reader = link.read(Stream::Files, from).await.map_err(Stop::Broker)?;
    while next.offset <= upload.last_offset {
        let Ok(entry) = timeout(SILENCE, reader.next()).await else {
            if link.last_offset(Stream::Files).await.map_err(Stop::Broker)? < upload.last_offset {
                break;
            }
            continue;
        };
        let entry = entry.map_err(Stop::Broker)?;
        outage.over();
        match chunk_index(&entry.body, upload.id) {
            Some(index) if index > next.index => break,
            Some(index) if index == next.index && entry.body.len() <= 2 * CHUNK_BYTES => {
                send(process, &entry.body).await.map_err(Stop::Process)?;
                next.index += 1;
            }
            // Another upload's chunk, or one that was sent twice after a lost connection.
            _ => {}
        }
        next.offset = entry.offset.saturating_add(1);
    }
    Err(Stop::NoChunk)
}

async fn send(process: &mut UnixStream, body: &[u8]) -> io::Result<()> {
    process.write_u32(body.len() as u32).await?;
    process.write_all(body).await
}
