//! Starting a task's process, as its user and with nothing of the worker's.

use std::{
    ffi::CString,
    fs::File,
    io,
    os::{
        fd::OwnedFd,
        unix::{ffi::OsStrExt, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use hostq_shared::text::quoted;
use nix::{
    sys::memfd::MFdFlags,
    unistd::{
        Gid, Pid, Uid, User, chdir, geteuid, getgrouplist, setgid, setgroups, setsid, setuid,
    },
};

use super::{
    Launch,
    script::{self, Script, in_memory},
};

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// What a task's environment holds before its user's variables and its job's.
pub(crate) const BASE_ENV: [(&str, &str); 3] = [("PATH", PATH), ("LANG", "C.UTF-8"), ("HOME", "/")];
/// Stands for any failure to enter the folder, since only an errno comes back from before `exec`.
const CANNOT_ENTER: i32 = libc::ENOTNAM;

pub(super) struct Child {
    pub(super) pid: Pid,
    pub(super) pipes: [File; 2],
    /// Must last for as long as the process does.
    _script: Option<Script>,
}

/// The error is the task's reason.
pub(super) fn spawn(launch: &Launch) -> Result<Child, String> {
    let (account, switch) = account(launch.user.as_deref())?;
    let home = account.as_ref().map_or(Path::new("/"), |user| &user.dir);
    let base = launch.base_folder.as_ref().map_or(home, Path::new);
    let folder = launch.cwd.as_ref().map_or_else(|| base.to_owned(), |cwd| base.join(cwd));
    let must_enter = launch.cwd.is_some() || launch.base_folder.is_some();

    let owner = switch.as_ref().map(|(uid, ..)| *uid);
    let (argv, _script) = script::argv(&launch.program, owner)
        .map_err(|error| format!("cannot prepare the script: {error}"))?;
    let (program, args) = argv.split_first().ok_or("the command has no program")?;
    let mut command = Command::new(program);
    command.args(args).env_clear().stdout(Stdio::piped()).stderr(Stdio::piped());
    match &launch.inherited_env {
        Some(inherited) => command.envs(inherited.iter().cloned()),
        None => command.envs(BASE_ENV),
    };
    if let Some(user) =
        account.as_ref().filter(|_| launch.inherited_env.is_none() || switch.is_some())
    {
        command
            .env("HOME", &user.dir)
            .env("SHELL", &user.shell)
            .env("USER", &user.name)
            .env("LOGNAME", &user.name);
    }
    command.envs(launch.env.iter().cloned());
    command.stdin(match &launch.stdin {
        Some(bytes) => in_memory(&bytes.0, MFdFlags::MFD_CLOEXEC)
            .map_err(|e| format!("cannot prepare stdin: {e}"))?
            .into(),
        None => Stdio::null(),
    });

    let target =
        CString::new(folder.as_os_str().as_bytes()).map_err(|_| "the folder has a NUL byte")?;
    let prepare = move || {
        setsid()?;
        if let Some((uid, gid, groups)) = &switch {
            // Only a pipe's owner can open it again, as /dev/stdout or /dev/stderr.
            for pipe in [libc::STDOUT_FILENO, libc::STDERR_FILENO] {
                // SAFETY: a system call that takes only numbers.
                unsafe { libc::fchown(pipe, uid.as_raw(), gid.as_raw()) };
            }
            setgroups(groups).and_then(|()| setgid(*gid)).and_then(|()| setuid(*uid))?;
        }
        // After the switch, so that it is the user who must be allowed in. A task whose user has
        // no home stays where the supervisor is, in "/".
        match chdir(target.as_c_str()) {
            Err(_) if must_enter => Err(io::Error::from_raw_os_error(CANNOT_ENTER)),
            _ => Ok(()),
        }
    };
    // SAFETY: the closure makes only system calls, in a process with one thread.
    let spawned = unsafe { command.pre_exec(prepare) }.spawn();
    let mut child = spawned.map_err(|error| explain(&error, program, &folder))?;
    let pipes = child.stdout.take().map(OwnedFd::from).zip(child.stderr.take().map(OwnedFd::from));
    let (stdout, stderr) = pipes.ok_or("the process has no pipes")?;
    Ok(Child {
        pid: Pid::from_raw(child.id() as i32),
        pipes: [stdout.into(), stderr.into()],
        _script,
    })
}

fn explain(error: &io::Error, program: &str, folder: &Path) -> String {
    let shown = quoted(&folder.to_string_lossy());
    match error.raw_os_error() {
        Some(CANNOT_ENTER) if !folder.exists() => format!("the folder {shown} does not exist"),
        Some(CANNOT_ENTER) => format!("cannot enter the folder {shown}"),
        Some(libc::ENOENT)
            if PathBuf::from(program).is_absolute() && Path::new(program).exists() =>
        {
            format!("the interpreter that {} names was not found", quoted(program))
        }
        Some(libc::ENOENT) => format!("the program {} was not found", quoted(program)),
        _ => format!("cannot start the program {}: {error}", quoted(program)),
    }
}

type Switch = (Uid, Gid, Vec<Gid>);

/// The task's account, and the IDs to switch to if it is not the worker's own.
fn account(name: Option<&str>) -> Result<(Option<User>, Option<Switch>), String> {
    let Some(name) = name else { return Ok((User::from_uid(geteuid()).ok().flatten(), None)) };
    let unreadable = |error| format!("cannot look up the user {}: {error}", quoted(name));
    let user = match (User::from_name(name).map_err(unreadable)?, name.parse()) {
        (None, Ok(uid)) => User::from_uid(Uid::from_raw(uid)).map_err(unreadable)?,
        (user, _) => user,
    };
    let user = user.ok_or_else(|| format!("there is no user {}", quoted(name)))?;
    if user.uid == geteuid() {
        return Ok((Some(user), None));
    } else if !geteuid().is_root() {
        return Err(format!("cannot run as the user {}: the worker is not root", quoted(name)));
    }
    let groups = getgrouplist(&CString::new(user.name.as_str()).unwrap_or_default(), user.gid)
        .map_err(unreadable)?;
    let switch = (user.uid, user.gid, groups);
    Ok((Some(user), Some(switch)))
}
