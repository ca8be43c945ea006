//! Making the secret of a copy's orders, after putting a large copy's chunks on the stream.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use hostq_link::{BrokerError, BrokerErrorKind, BrokerSettings, Outgoing, broker_error};
use hostq_shared::{
    files::{CONTENTS_SECRET, Contents, Data, Upload},
    limits,
    topology::{Exchange, FILES_KEY, Stream},
    wire::{Json, Marker},
};
use tokio::{sync::mpsc, task::spawn_blocking, time::Instant};

use super::{
    Source,
    gather::{Gatherer, Sealed},
};
use crate::{Client, Error};

/// The chunks that are published together. As many again are read meanwhile.
const BATCH: usize = 8;
/// How long an upload that has begun waits for the broker to come back.
const OUTAGE_LIMIT: Duration = Duration::from_secs(120);

/// Is told how many bytes the broker has, and how many there are.
pub(crate) type OnUpload = Arc<dyn Fn(u64, u64) + Send + Sync>;

impl Client {
    /// Reads a copy's source, and adds the secret that its orders need. Other work has no source.
    pub(crate) async fn add_contents(
        &self,
        secrets: &mut BTreeMap<String, String>,
        source: Option<Source>,
        on_upload: Option<OnUpload>,
    ) -> Result<(), Error> {
        if let Some(source) = source {
            let contents = Box::pin(self.contents_of(source, on_upload)).await?;
            secrets.insert(CONTENTS_SECRET.into(), contents);
        }
        Ok(())
    }

    async fn contents_of(
        &self,
        source: Source,
        on_upload: Option<OnUpload>,
    ) -> Result<String, Error> {
        self.key()?;
        let upload = Upload::generate().and_then(|upload| Some((upload.cipher()?, upload)));
        let (cipher, upload) = upload.ok_or_else(|| Error::invalid("cannot make a random key"))?;
        let (chunks, sealed) = mpsc::channel(BATCH);
        // The broker drops whole segments, and other copies need room too.
        let gatherer = Gatherer::new(cipher, chunks, self.link().broker().files_bytes() / 8 * 7);
        let gathering = spawn_blocking(move || gatherer.read(&source));
        let offsets = self.publish_chunks(sealed, on_upload).await.map_err(with_advice)?;
        let (items, inline) = gathering.await.map_err(Error::invalid)?.map_err(Error::Invalid)?;
        let (first_offset, last_offset) = offsets.unwrap_or_default();
        let data = inline
            .map_or(Data::Stream(Upload { first_offset, last_offset, ..upload }), Data::Inline);
        let contents = Json::of(&Contents { v: Contents::VERSION, items, data });
        match contents.as_str().len() {
            ..=limits::PAYLOAD => Ok(contents.as_str().into()),
            size => Err(Error::Invalid(format!(
                "the list of the copy's files has {size} bytes, and the limit is {}; copy an archive",
                limits::PAYLOAD
            ))),
        }
    }

    /// Gives the offsets between which the chunks lie, if there were any.
    async fn publish_chunks(
        &self,
        mut sealed: mpsc::Receiver<Sealed>,
        on_upload: Option<OnUpload>,
    ) -> Result<Option<(u64, u64)>, BrokerError> {
        let (link, mut batch) = (self.link(), Vec::new());
        if sealed.recv_many(&mut batch, BATCH).await == 0 {
            return Ok(None);
        }
        link.declaring(|| link.declare_stream(Stream::Files)).await?;
        // A new stream is never empty, but one that an import has made is, and would be waited for.
        link.mark(Stream::Files, Marker::fresh()).await?;
        let first = link.last_offset(Stream::Files).await? + 1;
        while let Some((done, total)) = batch.last().map(|last| last.progress) {
            let message =
                |chunk: Sealed| Outgoing::raw(Exchange::Tasks, FILES_KEY, chunk.body, None);
            let messages: Vec<_> = batch.drain(..).map(message).collect();
            self.through_outage(|| link.publish(messages.clone())).await?;
            on_upload.iter().for_each(|tell| tell(done, total));
            sealed.recv_many(&mut batch, BATCH).await;
        }
        // Finding the end reads the last message, which should be a small one.
        self.through_outage(|| link.mark(Stream::Files, Marker::fresh())).await?;
        Ok(Some((first, self.through_outage(|| link.last_offset(Stream::Files)).await?)))
    }

    /// Tries again after a cut. A host passes over a chunk that it gets twice.
    async fn through_outage<T, F>(&self, operation: impl Fn() -> F) -> Result<T, BrokerError>
    where
        F: Future<Output = Result<T, BrokerError>>,
    {
        let began = Instant::now();
        loop {
            match operation().await {
                Err(error)
                    if error.is_transient()
                        && error.kind() != BrokerErrorKind::Missing
                        && began.elapsed() < OUTAGE_LIMIT =>
                {
                    self.back_off(&error).await
                }
                Ok(done) => {
                    self.recovered().await;
                    return Ok(done);
                }
                Err(error) => return Err(error),
            }
        }
    }
}

fn with_advice(error: BrokerError) -> BrokerError {
    match error.kind() {
        kind @ BrokerErrorKind::Refused if !error.to_string().contains("hostq permissions") => {
            let advice =
                "to copy large files, run `hostq permissions` for this user, and import it again";
            broker_error(kind, format!("{error}; {advice}"))
        }
        _ => error,
    }
}
