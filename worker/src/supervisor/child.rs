//! Starting a task's process, as its user and with nothing of the worker's.

use std::{
    collections::BTreeMap,
    ffi::{CString, OsStr},
    fs::File,
    io,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::Path,
    sync::LazyLock,
};

use hostq_shared::text::quoted;
use hostq_system::machine;
use nix::{
    sys::memfd::MFdFlags,
    unistd::{Pid, User, geteuid, getgrouplist},
};

use super::{
    Launch, Program, Status,
    exec::{Exec, Failure, Switch},
    script::{self, Script, in_memory},
};

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// What a task's environment holds before its user's variables and its job's.
pub(crate) const BASE_ENV: [(&str, &str); 3] = [("PATH", PATH), ("LANG", "C.UTF-8"), ("HOME", "/")];

pub(super) struct Child {
    pub(super) pid: Pid,
    pub(super) pipes: [File; 2],
    /// Must last for as long as the process does.
    _script: Option<Script>,
}

pub(super) fn spawn(launch: &Launch) -> Result<Child, Status> {
    let (account, switch) = account(launch.user.as_deref())?;
    let home = account.as_ref().map_or(Path::new("/"), |user| &user.dir);
    let base = launch.base_folder.as_ref().map_or(home, Path::new);
    let folder = launch.cwd.as_ref().map_or_else(|| base.to_owned(), |cwd| base.join(cwd));

    let (argv, _script) = script::argv(&launch.program, switch.as_ref().map(|user| user.uid))
        .map_err(|error| cannot("prepare the script", &error))?;
    let program = argv.first().ok_or_else(|| "the command has no program".to_owned())?;
    let stdin = match &launch.stdin {
        Some(bytes) => in_memory(&bytes.0, MFdFlags::MFD_CLOEXEC),
        None => File::open("/dev/null"),
    };
    let stdin = stdin.map_err(|error| cannot("prepare stdin", &error))?;
    let pipe = || io::pipe().map_err(|error| cannot("make a pipe", &error));
    let ((stdout, to_stdout), (stderr, to_stderr)) = (pipe()?, pipe()?);
    let named = account.as_ref().filter(|_| launch.inherited_env.is_none() || switch.is_some());
    let exec = Exec {
        argv: argv.iter().map(|word| c_string(word.as_bytes())).collect::<Result<_, _>>()?,
        env: environment(launch, named)?,
        stdio: [stdin.into(), to_stdout.into(), to_stderr.into()],
        switch,
        folder: c_string(folder.as_os_str().as_bytes())?,
        must_enter: launch.cwd.is_some() || launch.base_folder.is_some(),
    };
    let started = match launch.program {
        // Loading the program again would take longer than a small copy does. But a process of
        // another user must not get a copy of the supervisor's memory.
        Program::Files if exec.switch.is_none() => exec.fork(c"hostq-files", crate::files::run),
        _ => exec.start(),
    };
    let pid = started.map_err(|failure| explain(&failure, program, &folder))?;
    Ok(Child { pid, pipes: [stdout, stderr].map(|pipe| OwnedFd::from(pipe).into()), _script })
}

fn c_string(bytes: impl Into<Vec<u8>>) -> Result<CString, String> {
    CString::new(bytes).map_err(|_| "an argument, a variable or the folder has a NUL byte".into())
}

fn environment(launch: &Launch, user: Option<&User>) -> Result<Vec<CString>, String> {
    let mut variables: BTreeMap<&OsStr, &OsStr> = match &launch.inherited_env {
        Some(inherited) => inherited.iter().map(|(name, value)| (&**name, &**value)).collect(),
        None => BASE_ENV.map(|(name, value)| (name.as_ref(), value.as_ref())).into(),
    };
    variables.extend(
        user.into_iter().flat_map(variables_of).map(|(name, value)| (name.as_ref(), value)),
    );
    variables.extend(launch.env.iter().map(|(name, value)| (OsStr::new(name), OsStr::new(value))));
    let entry = |(name, value): (&OsStr, &OsStr)| [name.as_bytes(), value.as_bytes()].join(&b'=');
    variables.into_iter().map(entry).map(c_string).collect()
}

pub(crate) fn variables_of(User { dir, shell, name, .. }: &User) -> [(&str, &OsStr); 4] {
    let name = name.as_ref();
    [("HOME", dir.as_ref()), ("SHELL", shell.as_ref()), ("USER", name), ("LOGNAME", name)]
}

/// A shortage of descriptors, memory or space is the worker's. Any other error is the task's.
fn cannot(doing: &str, error: &io::Error) -> Status {
    let why = format!("cannot {doing}: {error}");
    match error.raw_os_error() {
        Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM | libc::ENOSPC) => Status::WorkerFault(why),
        _ => Status::NotStarted(why),
    }
}

fn explain(failure: &Failure, program: &str, folder: &Path) -> Status {
    let shown = quoted(&folder.to_string_lossy());
    Status::NotStarted(match failure {
        Failure::Clone(error) => return Status::WorkerFault(format!("cannot fork: {error}")),
        Failure::Folder if !folder.exists() => format!("the folder {shown} does not exist"),
        Failure::Folder => format!("cannot enter the folder {shown}"),
        Failure::Program(error) if error.kind() != io::ErrorKind::NotFound => {
            // The worker announces its problems to everyone, and the program may be confidential.
            if let shortage @ Status::WorkerFault(_) = cannot("start a program", error) {
                return shortage;
            }
            format!("cannot start the program {}: {error}", quoted(program))
        }
        Failure::Program(_) if program.contains('/') && folder.join(program).exists() => {
            format!("the interpreter that {} names was not found", quoted(program))
        }
        Failure::Program(_) => format!("the program {} was not found", quoted(program)),
    })
}

/// The task's account, and the IDs to switch to if it is not the worker's own.
fn account(name: Option<&str>) -> Result<(Option<User>, Option<Switch>), String> {
    // A supervisor lasts only while it has work, so this is never stale for long.
    static OWN: LazyLock<Option<User>> = LazyLock::new(machine::own_user);
    let Some(name) = name else { return Ok((OWN.clone(), None)) };
    let user = machine::user(name)?;
    if user.uid == geteuid() {
        return Ok((Some(user), None));
    } else if !geteuid().is_root() {
        return Err(format!("cannot run as the user {}: the worker is not root", quoted(name)));
    }
    let groups = getgrouplist(&CString::new(user.name.as_str()).unwrap_or_default(), user.gid)
        .map_err(|error| format!("cannot look up the groups of {}: {error}", quoted(name)))?;
    let switch = Switch { uid: user.uid, gid: user.gid, groups };
    Ok((Some(user), Some(switch)))
}
