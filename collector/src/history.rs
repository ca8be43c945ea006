//! Reading the history from where the store left off, and noticing what is missing from it.

use std::time::Duration;

use hostq_link::{BrokerError, Link, Position, StreamReader};
use hostq_shared::{Entry, topology::Stream};
use hostq_store::{Bookmark, Gap, GapCause};
use tokio::time::timeout;

const BATCH_MESSAGES: usize = 4096;
const BATCH_BYTES: usize = 4 << 20;
/// After this much silence, the reader checks that there really is nothing new.
const SILENCE: Duration = Duration::from_secs(15);

pub(crate) struct History {
    link: Link,
    reader: StreamReader,
    /// The offset of the last message given out.
    offset: u64,
    /// The offset of the history's last message when this began.
    present: u64,
    /// True until the first message after a resume, whose offset may jump without a gap.
    is_fresh: bool,
    /// Set when offsets jumped. The reader has consumed a message since, so it must resume.
    has_jumped: bool,
}

impl History {
    /// Starts reading at the bookmark. Also returns the first message, unless the store has it
    /// already, and the gap before that message, if there is one.
    pub(crate) async fn resume(
        link: &Link,
        bookmark: Option<Bookmark>,
    ) -> Result<(Self, Option<Entry>, Option<Gap>), BrokerError> {
        let present = link.last_offset(Stream::History).await?;
        let start = async |from| -> Result<_, BrokerError> {
            let mut reader = link.read(Stream::History, from).await?;
            let first = reader.next_due().await?;
            let (link, offset) = (link.clone(), first.offset);
            Ok((Self { link, reader, offset, present, is_fresh: true, has_jumped: false }, first))
        };
        let Some(last) = bookmark else {
            let (history, first) = start(Position::First).await?;
            let gap = Gap::before(&first, None, GapCause::AgedOut(first.offset));
            let gap = (first.offset > 0).then_some(gap);
            return Ok((history, Some(first), gap));
        };
        // The broker silently moves an offset that is out of range, so only the message can tell.
        if last.offset <= present {
            let (history, first) = start(Position::Offset(last.offset)).await?;
            if Bookmark::of(&first) == last {
                return Ok((history, None, None));
            } else if first.offset > last.offset {
                let missed = first.offset - last.offset - 1;
                let gap = Gap::before(&first, Some(&last), GapCause::AgedOut(missed));
                return Ok((history, Some(first), (missed > 0).then_some(gap)));
            }
        }
        let (history, first) = start(Position::First).await?;
        let gap = Gap::before(&first, Some(&last), GapCause::Replaced);
        Ok((history, Some(first), Some(gap)))
    }

    pub(crate) fn has_reached_the_present(&self) -> bool {
        self.offset >= self.present
    }

    /// Waits for a message, and adds those that have piled up behind it. `None` means that the
    /// history may have dropped messages under this reader, which resuming will tell.
    pub(crate) async fn next_batch(&mut self) -> Result<Option<Vec<Entry>>, BrokerError> {
        if self.has_jumped {
            return Ok(None);
        }
        let mut next = loop {
            if let Ok(entry) = timeout(SILENCE, self.reader.next()).await {
                break Some(entry?);
            } else if self.link.last_offset(Stream::History).await? != self.offset {
                return Ok(None);
            }
        };
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while let Some(entry) = next {
            // Stream clients' own bookmarks take offsets too, so a jump alone proves no gap.
            if entry.offset != self.offset + 1 && !self.is_fresh {
                self.has_jumped = true;
                return Ok(Some(batch).filter(|batch| !batch.is_empty()));
            }
            (self.offset, self.is_fresh) = (entry.offset, false);
            bytes += entry.body.len();
            batch.push(entry);
            let has_room = batch.len() < BATCH_MESSAGES && bytes < BATCH_BYTES;
            next = if has_room { self.reader.next_ready()? } else { None };
        }
        Ok(Some(batch))
    }
}
