//! Printing what a fetch asks for. The supervisor keeps it as it keeps any output.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Read, Write},
    os::{
        fd::AsFd,
        unix::ffi::{OsStrExt, OsStringExt},
    },
    path::Path,
};

use hostq_shared::{
    files::{Excludes, Hasher, PACKED_VERSION, Packed},
    wire::{Bytes, Json},
};
use hostq_system::tree::{self, Found, Kind};

use super::{
    expand::expand,
    report::{Failure, Progress, Report, Result},
};

const BLOCK_BYTES: usize = 256 * 1024;

struct Packer {
    out: BufWriter<File>,
    /// The most bytes that the files may have together.
    room: u64,
    size: u64,
    progress: Progress,
    buffer: Vec<u8>,
}

fn cannot_print(error: io::Error) -> Failure {
    Failure::new(format!("cannot hand over the files: {error}"))
}

fn require_room(size: u64, room: u64) -> Result<()> {
    match size <= room {
        true => Ok(()),
        false => Err(Failure::new(format!(
            "the files have more than {room} bytes, which is all that the worker's state_budget \
             leaves for a fetch"
        ))),
    }
}

pub(super) fn fetch(path: &str, folders: bool, room: u64) -> Result<Report> {
    let path = expand(path);
    let cannot_read =
        |why: &dyn std::fmt::Display| Failure::new(tree::cannot_read(Path::new(&path), why));
    match fs::metadata(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            return Err(cannot_read(&"it does not exist").with("missing", true));
        }
        Err(error) => return Err(cannot_read(&error)),
        Ok(found) if found.is_dir() && !folders => {
            return Err(cannot_read(&"it is a folder").with("is_folder", true));
        }
        Ok(found) if !found.is_dir() && !found.is_file() => {
            return Err(cannot_read(&"it is neither a file nor a folder"));
        }
        Ok(_) => {}
    }
    let nothing = Excludes::default();
    let walk = || tree::walk(&path, false, &nothing);
    let size_of = |found: Found| if let Kind::File(size) = found.kind { size } else { 0 };
    let total = walk().flatten().map(size_of).fold(0, u64::saturating_add);
    require_room(total, room)?;
    // The standard library's stdout would look for the ends of lines in every block.
    let out = io::stdout().as_fd().try_clone_to_owned().map_err(cannot_print)?;
    let (out, progress) = (BufWriter::new(out.into()), Progress::new(total));
    let mut packer = Packer { out, room, size: 0, progress, buffer: vec![0; BLOCK_BYTES] };
    packer.line(&Packed::Begin { v: PACKED_VERSION })?;
    let mut files = 0_u64;
    for found in walk() {
        let found = found.map_err(Failure::new)?;
        let path = Bytes(found.relative.clone().into_os_string().into_vec());
        match &found.kind {
            Kind::Folder => packer.line(&Packed::Folder { path })?,
            Kind::Link(target) => {
                let target = Bytes(target.as_os_str().as_bytes().into());
                packer.line(&Packed::Link { path, target })?;
            }
            Kind::File(_) => {
                packer.line(&Packed::File { path, mode: found.mode })?;
                packer.content(&found)?;
                files += 1;
            }
            Kind::Special => {}
        }
    }
    packer.line(&Packed::End)?;
    packer.out.flush().map_err(cannot_print)?;
    Ok(Report::default().with("source", &*path).with("files", files).with("size", packer.size))
}

impl Packer {
    fn line(&mut self, line: &Packed) -> Result<()> {
        writeln!(self.out, "{}", Json::of(line).as_str()).map_err(cannot_print)
    }

    fn content(&mut self, found: &Found) -> Result<()> {
        let cannot_read = |error| Failure::new(tree::cannot_read(&found.path, error));
        let (mut file, mut hasher) = (found.open().map_err(cannot_read)?, Hasher::default());
        while let read @ 1.. = file.read(&mut self.buffer).map_err(cannot_read)? {
            self.size += read as u64;
            require_room(self.size, self.room)?;
            self.line(&Packed::Block(read as u32))?;
            hasher.update(&self.buffer[..read]);
            self.out.write_all(&self.buffer[..read]).map_err(cannot_print)?;
            self.progress.reach(self.size);
        }
        self.line(&Packed::Digest(hasher.finish()))
    }
}
