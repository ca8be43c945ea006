//! The files that a job is made from. Each is read within a bound, and `-` is stdin.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use hostq_shared::{limits, text};

use crate::show;

/// Holds the longest item and its line end, even in UTF-16.
const LONGEST_LINE: usize = 2 * limits::ITEM + 4;

pub fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

fn name_of(path: &Path) -> String {
    if is_stdin(path) { "stdin".into() } else { path.display().to_string() }
}

/// Reads all of a file, and lets `check` refuse it piece by piece.
fn read_checking(path: &Path, limit: usize, check: fn(&[u8]) -> Result<()>) -> Result<Vec<u8>> {
    let read = || {
        let mut file: Box<dyn Read> =
            if is_stdin(path) { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        let mut bytes = Vec::new();
        loop {
            let start = bytes.len();
            if file.by_ref().take(LONGEST_LINE as u64).read_to_end(&mut bytes)? < LONGEST_LINE {
                break;
            }
            check(&bytes[start..])?;
            if bytes.len() > limit {
                break;
            }
        }
        ensure!(bytes.len() <= limit, "it is past the limit of {} MiB", limit >> 20);
        Ok(bytes)
    };
    read().with_context(|| format!("cannot read {}", name_of(path)))
}

/// A task's standard input, exactly.
pub fn payload(path: &Path) -> Result<Vec<u8>> {
    read_checking(path, limits::PAYLOAD, |_| Ok(()))
}

/// A script, exactly. One that Linux would not start for the way it was saved is refused here,
/// where the cause can still be named.
pub fn script(path: &Path) -> Result<Vec<u8>> {
    let (bytes, name) = (payload(path)?, name_of(path));
    let first_line = bytes.split(|byte| *byte == b'\n').next().unwrap_or_default();
    let fault = match first_line {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => "is UTF-16",
        [0xef, 0xbb, 0xbf, ..] => {
            "begins with a byte order mark (BOM), which spoils its first line"
        }
        [b'#', b'!', rest @ ..] if rest.contains(&b'\r') => {
            "has Windows line ends (CRLF), so its #! line names no program"
        }
        [.., b'\r'] => {
            show::note(format!("{name} has Windows line ends (CRLF), which a shell takes as text"));
            return Ok(bytes);
        }
        _ => return Ok(bytes),
    };
    bail!("{name} {fault}; save it as plain UTF-8 with LF line ends, as `dos2unix` does")
}

/// The text of an `--each` file, for [`items`].
pub fn item_list(path: &Path) -> Result<String> {
    let has_a_line_end = |piece: &[u8]| {
        let has = piece.contains(&b'\n') || piece.contains(&b'\r');
        ensure!(has, "it has a line past the limit of {} KiB for one item", limits::ITEM >> 10);
        Ok(())
    };
    let bytes = read_checking(path, limits::ALL_ITEMS, has_a_line_end)?;
    let name = name_of(path);
    let list = text::decode(&bytes).with_context(|| format!("cannot read {name}"))?;
    if let Some(padded) = items(&list).find(|item| item.trim() != *item) {
        let padded = text::quoted(padded);
        show::note(format!("the item {padded} in {name} keeps the white space around it"));
    }
    Ok(list)
}

/// Each line that is not blank, as it stands. Files that were joined keep no marks in between.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    let lines = list.lines().map(|line| line.trim_start_matches('\u{feff}'));
    lines.filter(|line| !line.trim_start().is_empty())
}
