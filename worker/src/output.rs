//! Reading an output back. It is a folder of segments, each named by the offset of its first byte.

use std::{
    fs::{self, File},
    io::{Read, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use hostq_shared::wire::{Event, OutputStream};

pub(crate) const STREAMS: [OutputStream; 2] = [OutputStream::Stdout, OutputStream::Stderr];
/// Room for the line that stands for what an excerpt leaves out.
const MARK_BYTES: usize = 64;

fn prefix(stream: OutputStream) -> &'static str {
    if stream == OutputStream::Stdout { "stdout." } else { "stderr." }
}

pub(crate) fn segment_path(folder: &Path, stream: OutputStream, start: u64) -> PathBuf {
    folder.join(format!("{}{start}", prefix(stream)))
}

/// Whether an event holds every byte of its task's output, so that the files can go.
pub(crate) fn is_whole_in(event: &Event) -> bool {
    !event.truncated && !event.stdout.contains('\u{fffd}') && !event.stderr.contains('\u{fffd}')
}

pub(crate) struct Output {
    /// The start, end and file of each segment, in order.
    segments: Vec<(u64, u64, PathBuf)>,
    size: u64,
}

impl Output {
    /// `printed` is how much the process is known to have printed, which a full disk may not hold.
    pub(crate) fn open(folder: &Path, stream: OutputStream, printed: u64) -> Self {
        let segment = |file: fs::DirEntry| {
            let start: u64 =
                file.file_name().to_str()?.strip_prefix(prefix(stream))?.parse().ok()?;
            Some((start, start.saturating_add(file.metadata().ok()?.len()), file.path()))
        };
        let mut segments: Vec<_> =
            fs::read_dir(folder).into_iter().flatten().flatten().filter_map(segment).collect();
        segments.sort();
        Self { size: segments.last().map_or(0, |(_, end, _)| *end).max(printed), segments }
    }

    pub(crate) fn size(&self) -> u64 {
        self.size
    }

    /// Up to `most` unbroken bytes, from `offset` or else from the next byte that is kept.
    pub(crate) fn read(&self, offset: u64, most: usize) -> (u64, Vec<u8>) {
        let (mut from, mut bytes) = (offset, Vec::new());
        for (start, end, path) in self.segments.iter().filter(|(_, end, _)| *end > offset) {
            if bytes.is_empty() {
                from = offset.max(*start);
            }
            let at = from + bytes.len() as u64;
            if at < *start || bytes.len() == most {
                break;
            }
            let wanted = (end - at).min((most - bytes.len()) as u64);
            // A segment can be dropped under the reader, which then sees a gap.
            let _ = File::open(path).and_then(|mut file| {
                file.seek(SeekFrom::Start(at - start))?;
                file.take(wanted).read_to_end(&mut bytes)
            });
        }
        (if bytes.is_empty() { offset.max(self.size) } else { from }, bytes)
    }

    /// Whether every byte that was printed is kept.
    pub(crate) fn is_whole(&self) -> bool {
        self.segments.iter().map(|(start, end, _)| end - start).sum::<u64>() == self.size
    }

    /// All of it, unless it is longer than `most` or has a gap.
    pub(crate) fn whole(&self, most: usize) -> Option<Vec<u8>> {
        let bytes = (self.size <= most as u64).then(|| self.read(0, most).1);
        bytes.filter(|bytes| bytes.len() as u64 == self.size)
    }

    /// Its head and tail as text, from at most `room` bytes, and whether anything is left out.
    fn excerpt(&self, room: usize) -> (String, bool) {
        if let Some(bytes) = self.whole(room) {
            return (String::from_utf8_lossy(&bytes).into(), false);
        }
        let half = room.saturating_sub(MARK_BYTES) / 2;
        let head = Some(self.read(0, half)).filter(|(from, _)| *from == 0).unwrap_or_default().1;
        let tail = self.read(self.size.saturating_sub(half as u64).max(head.len() as u64), half).1;
        let left_out = self.size - (head.len() + tail.len()) as u64;
        let (head, tail) = (String::from_utf8_lossy(&head), String::from_utf8_lossy(&tail));
        // The cuts may have split a character.
        let (head, tail) = (head.trim_end_matches('\u{fffd}'), tail.trim_start_matches('\u{fffd}'));
        (format!("{head}\n[… {left_out} bytes left out …]\n{tail}"), true)
    }
}

/// The head and tail of an excerpt, in about `room` bytes.
pub(crate) fn shorten(text: &str, room: usize) -> String {
    let half = room.saturating_sub(MARK_BYTES) / 2;
    let (head, tail) = (text.floor_char_boundary(half), text.ceil_char_boundary(text.len() - half));
    format!("{}\n[… left out, to fit a message …]\n{}", &text[..head], &text[tail..])
}

/// Puts both outputs in `event`. Each has half of `room`, and whatever the other does not need.
pub(crate) fn excerpt_into(event: &mut Event, [stdout, stderr]: &[Output; 2], room: usize) {
    let share = |other: &Output| room - (other.size.min(room as u64 / 2) as usize);
    let ((out, out_is_cut), (err, err_is_cut)) =
        (stdout.excerpt(share(stderr)), stderr.excerpt(share(stdout)));
    (event.stdout, event.stderr, event.truncated) = (out, err, out_is_cut || err_is_cut);
}
