//! Reading a source into a list of items and a run of chunks.
//!
//! Each file is read once, so its digest is of the very bytes that are sent, even if it changes meanwhile.

use std::{io::Read, os::unix::ffi::OsStrExt, path::Path};

use hostq_shared::{
    files::{CHUNK_BYTES, Cipher, Excludes, Hasher, Item, ItemKind, stays_inside},
    limits,
    text::quoted,
    wire::Bytes,
};
use hostq_system::tree::{self, Found, Kind};
use tokio::sync::mpsc;

use super::{Origin, Source};

/// More than this goes on the stream, since each host's order repeats what it carries.
const INLINE_BYTES: usize = 128 * 1024;

/// An encrypted chunk, and the bytes that are done with it out of all that are expected.
pub(super) struct Sealed {
    pub(super) body: Vec<u8>,
    pub(super) progress: (u64, u64),
}

pub(super) struct Gatherer {
    cipher: Cipher,
    chunks: mpsc::Sender<Sealed>,
    /// The most bytes that the stream can be trusted to hold.
    room: u64,
    expected: u64,
    /// What is in no chunk yet.
    pending: Vec<u8>,
    sent: u64,
}

fn bytes_of(path: &Path) -> Bytes {
    Bytes(path.as_os_str().as_bytes().into())
}

impl Gatherer {
    pub(super) fn new(cipher: Cipher, chunks: mpsc::Sender<Sealed>, room: u64) -> Self {
        Self { cipher, chunks, room, expected: 0, pending: Vec::new(), sent: 0 }
    }

    /// Gives the items, and their data unless that has gone out in chunks. It blocks.
    pub(super) fn read(mut self, source: &Source) -> Result<(Vec<Item>, Option<Bytes>), String> {
        let items = match &source.origin {
            Origin::Memory { name, bytes } => {
                if name.contains('/') || !stays_inside(name.as_bytes()) {
                    return Err(format!("{} is not a file's name", quoted(name)));
                }
                self.expect(bytes.len() as u64)?;
                let kind = self.add(&bytes[..], Path::new(name))?;
                vec![Item { path: Bytes(name.as_bytes().into()), mode: 0o644, kind }]
            }
            Origin::Path(top) => {
                let excludes = Excludes::new(&source.exclude)?;
                let found = self.list(&top.path, top.follow_links, &excludes)?;
                found
                    .iter()
                    .filter_map(|found| self.item(found).transpose())
                    .collect::<Result<_, _>>()?
            }
        };
        if self.sent == 0 && self.pending.len() <= INLINE_BYTES {
            return Ok((items, Some(Bytes(self.pending))));
        } else if !self.pending.is_empty() {
            self.send()?;
        }
        Ok((items, None))
    }

    /// Listing comes first, so that most mistakes show before anything is sent.
    fn list(
        &mut self,
        top: &str,
        follows: bool,
        excludes: &Excludes,
    ) -> Result<Vec<Found>, String> {
        let found = tree::walk(top, follows, excludes).take(limits::COPY_ITEMS + 1);
        let found: Vec<Found> = found.collect::<Result<_, _>>()?;
        if found.len() > limits::COPY_ITEMS {
            let why = format!("it has over {} files; copy an archive of it", limits::COPY_ITEMS);
            return Err(tree::cannot_read(top.as_ref(), why));
        } else if found.first().is_none_or(|top| matches!(top.kind, Kind::Special)) {
            return Err(tree::cannot_read(top.as_ref(), "it is neither a file nor a folder"));
        }
        let size_of = |found: &Found| if let Kind::File(size) = found.kind { size } else { 0 };
        self.expect(found.iter().map(size_of).fold(0, u64::saturating_add))?;
        Ok(found)
    }

    fn expect(&mut self, size: u64) -> Result<(), String> {
        self.expected = self.expected.max(size);
        if size > self.room.max(INLINE_BYTES as u64) {
            return Err(format!(
                "the copy has {size} bytes, and the broker's stream of files has room for {}; that \
                 follows history_bytes",
                self.room
            ));
        }
        Ok(())
    }

    fn item(&mut self, found: &Found) -> Result<Option<Item>, String> {
        let kind = match &found.kind {
            Kind::Folder => ItemKind::Folder,
            Kind::Link(target) => ItemKind::Link(bytes_of(target)),
            Kind::File(_) => {
                let file = found.open().map_err(|why| tree::cannot_read(&found.path, why))?;
                self.add(file, &found.path)?
            }
            Kind::Special => {
                let path = quoted(&found.path.to_string_lossy());
                tracing::warn!("left out {path}: it is a device, a socket or a pipe");
                return Ok(None);
            }
        };
        Ok(Some(Item { path: bytes_of(&found.relative), mode: found.mode, kind }))
    }

    fn add(&mut self, mut file: impl Read, path: &Path) -> Result<ItemKind, String> {
        let (mut size, mut hasher) = (0, Hasher::default());
        loop {
            let start = self.pending.len();
            let mut fitting = file.by_ref().take((CHUNK_BYTES - start) as u64);
            let read = fitting.read_to_end(&mut self.pending);
            size += read.map_err(|why| tree::cannot_read(path, why))? as u64;
            hasher.update(&self.pending[start..]);
            if self.pending.len() < CHUNK_BYTES {
                return Ok(ItemKind::File { size, digest: hasher.finish() });
            }
            self.send()?;
        }
    }

    fn send(&mut self) -> Result<(), String> {
        let body = self.cipher.seal(self.sent / CHUNK_BYTES as u64, &self.pending);
        self.sent += self.pending.len() as u64;
        self.pending.clear();
        // A file may have grown since it was listed.
        self.expect(self.sent)?;
        let sealed = Sealed { body, progress: (self.sent, self.expected) };
        self.chunks.blocking_send(sealed).map_err(|_| "the upload has stopped".into())
    }
}
