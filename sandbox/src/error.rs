use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

/// Why a sandbox or a broker could not be set up.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// None of the usual places holds a RabbitMQ.
    #[error(
        "RabbitMQ is not installed. Get it with either of\n    \
         micromamba create -y -p {} -c conda-forge rabbitmq-server    (needs no root)\n    \
         sudo apt-get install rabbitmq-server\n\
         or set HOSTQ_RABBITMQ to the folder of an installation",
        cache.display()
    )]
    NotInstalled {
        /// Where an installation would be found with no setting.
        cache: PathBuf,
    },
    /// `HOSTQ_RABBITMQ` names a folder with no RabbitMQ in it.
    #[error(
        "HOSTQ_RABBITMQ is {0:?}, which holds no RabbitMQ; \
         set it to an installation's prefix or sbin folder, or unset it"
    )]
    WrongFolder(PathBuf),
    /// RabbitMQ was found, and the Erlang that runs it was not.
    #[error("found RabbitMQ in {0:?} but no Erlang to run it; put `erl` and `epmd` on PATH")]
    NoErlang(PathBuf),
    /// The temporary folder's path would be misread by a shell.
    #[error(
        "RabbitMQ cannot run in {0:?}, whose path has a quote or another shell character; set TMPDIR to a plain path"
    )]
    UnsafeFolder(PathBuf),
    /// A process failed, or took too long.
    #[error("{what}; from its output:\n{output}")]
    Process {
        /// Which process, and what went wrong.
        what: String,
        /// The lines most likely to say why.
        output: String,
    },
    /// The user's command could not be started.
    #[error("cannot run {program:?}: {cause}")]
    Command {
        /// The program as the user named it.
        program: OsString,
        /// The system's answer.
        cause: io::Error,
    },
    /// A signal ended the set-up. [`run`](crate::run) turns this into an exit code.
    #[error("interrupted by signal {0}")]
    Interrupted(i32),
    /// A system call failed.
    #[error("cannot {action}: {cause}")]
    Io {
        /// What was being done.
        action: String,
        /// The system's answer.
        cause: io::Error,
    },
}

impl Error {
    /// The exit code for `hostq sandbox`: a shell's for a command that cannot run, otherwise the
    /// one for an unreachable broker.
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Command { cause, .. } if cause.kind() == io::ErrorKind::NotFound => 127,
            Self::Command { .. } => 126,
            Self::Interrupted(signal) => 128 + *signal as u8,
            _ => 5,
        }
    }

    pub(crate) fn process(what: impl Into<String>, log: &Path) -> Self {
        const LINES: usize = 20;
        let bytes = std::fs::read(log).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let lines: Vec<&str> = text.lines().filter(|line| !line.trim().is_empty()).collect();
        // RabbitMQ gives the cause first, and then pages of crash reports.
        let first = lines.iter().position(|line| line.contains("[error]"));
        let excerpt = &lines[first.unwrap_or(lines.len().saturating_sub(LINES))..];
        Self::Process { what: what.into(), output: excerpt[..excerpt.len().min(LINES)].join("\n") }
    }
}

/// Names the action that a system error interrupted.
pub(crate) trait Context<T> {
    fn trying_to(self, action: impl Into<String>) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn trying_to(self, action: impl Into<String>) -> Result<T, Error> {
        self.map_err(|cause| Error::Io { action: action.into(), cause: cause.into() })
    }
}
