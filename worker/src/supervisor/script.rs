//! Handing a script to its interpreter, so that no noexec mount or full disk is in its way.

use std::{
    fs::{self, File, Permissions},
    io::{self, Seek, Write},
    os::{
        fd::AsRawFd,
        unix::fs::{PermissionsExt, fchown},
    },
};

use nix::{
    sys::memfd::{MFdFlags, memfd_create},
    unistd::Uid,
};
use tempfile::TempDir;

use super::Program;

const FILE_NAME: &str = "script";

/// Dropping it removes the script.
pub(super) enum Script {
    /// Preferred, since some interpreters, such as Node's, need a real path. It is not in the state
    /// directory, which another user cannot enter.
    InFolder(TempDir),
    InMemory(File),
}

impl Script {
    fn path(&self) -> String {
        match self {
            Self::InFolder(folder) => folder.path().join(FILE_NAME).to_string_lossy().into(),
            Self::InMemory(file) => format!("/proc/self/fd/{}", file.as_raw_fd()),
        }
    }
}

/// `owner` is the task's user, if that is not the supervisor's.
pub(super) fn argv(
    program: &Program,
    owner: Option<Uid>,
) -> io::Result<(Vec<String>, Option<Script>)> {
    let (content, args, shell) = match program {
        Program::Argv(argv) => return Ok((argv.clone(), None)),
        // This path still leads to the running program after an upgrade has replaced its file.
        Program::Files => return Ok((vec!["/proc/self/exe".into()], None)),
        Program::Script { content, args, shell } => (&content.0, args, shell),
    };
    let mut argv = interpreter(content, shell);
    // A binary has no interpreter to read it from a noexec mount.
    let script = match (!argv.is_empty()).then(|| in_folder(content, owner)) {
        Some(Ok(folder)) => Script::InFolder(folder),
        _ => Script::InMemory(in_memory(content, MFdFlags::empty())?),
    };
    argv.push(script.path());
    argv.extend(args.iter().cloned());
    Ok((argv, Some(script)))
}

fn interpreter(content: &[u8], shell: &str) -> Vec<String> {
    match content.strip_prefix(b"#!") {
        Some(rest) => {
            let line = String::from_utf8_lossy(
                rest.split(|byte| *byte == b'\n').next().unwrap_or_default(),
            );
            // As the kernel does: the interpreter, and the rest as one argument.
            let words = line.trim_matches([' ', '\t']).splitn(2, [' ', '\t']);
            words.map(|word| word.trim_start_matches([' ', '\t']).to_owned()).collect()
        }
        None if content.starts_with(b"\x7fELF") => Vec::new(),
        None => vec![shell.into()],
    }
}

/// Nobody else can write to the folder, in which Python would look for modules.
fn in_folder(content: &[u8], owner: Option<Uid>) -> io::Result<TempDir> {
    let folder = tempfile::Builder::new()
        .prefix("hostq-script-")
        .permissions(Permissions::from_mode(0o700))
        .tempdir_in("/tmp")?;
    let mut file = File::create_new(folder.path().join(FILE_NAME))?;
    file.write_all(content)?;
    file.set_permissions(Permissions::from_mode(0o500))?;
    if let Some(owner) = owner {
        fchown(&file, Some(owner.as_raw()), None)?;
        fs::set_permissions(folder.path(), Permissions::from_mode(0o711))?;
    }
    Ok(folder)
}

pub(super) fn in_memory(bytes: &[u8], flags: MFdFlags) -> io::Result<File> {
    let mut file = File::from(memfd_create("hostq", flags)?);
    file.write_all(bytes)?;
    file.rewind()?;
    Ok(file)
}
