//! Exit codes, and which failure gets which.

use std::{io::ErrorKind, process::ExitCode};

use hostq_producer::{BrokerError, Error};

use crate::show::{self, StdoutError};

/// How a verb ended. Of several, the highest wins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Exit(pub u8);

#[derive(Debug, thiserror::Error)]
#[error("{1}")]
struct Failure(Exit, String);

impl Exit {
    pub const SUCCESS: Self = Self(0);
    pub const FAILED: Self = Self(1);
    pub const BAD_INPUT: Self = Self(2);
    pub const UNFINISHED: Self = Self(3);
    pub const NOT_FOUND: Self = Self(4);
    pub const BROKER: Self = Self(5);
    pub const AGED_OUT: Self = Self(6);
    /// `EX_IOERR`, since each of the codes above says something about the job.
    const CANNOT_PRINT: Self = Self(74);
    /// What a shell reports for a program that SIGPIPE has ended.
    const CLOSED_PIPE: Self = Self(141);

    /// An error that ends the command with this code.
    pub fn because(self, message: impl Into<String>) -> anyhow::Error {
        Failure(self, message.into()).into()
    }

    /// The code of the first cause that has one. Anything else is the user's input.
    pub fn of_error(error: &anyhow::Error) -> Self {
        error.chain().find_map(Self::of_cause).unwrap_or(Self::BAD_INPUT)
    }

    fn of_cause(cause: &(dyn std::error::Error + 'static)) -> Option<Self> {
        if let Some(Failure(exit, _)) = cause.downcast_ref() {
            return Some(*exit);
        } else if let Some(StdoutError(error)) = cause.downcast_ref() {
            return Some(match error.kind() {
                ErrorKind::BrokenPipe => Self::CLOSED_PIPE,
                // Ctrl-C ended the wait for a reader that had stalled.
                ErrorKind::TimedOut => Self::UNFINISHED,
                _ => Self::CANNOT_PRINT,
            });
        } else if let Some(error) = cause.downcast_ref::<hostq_sandbox::Error>() {
            return Some(Self(error.exit_code()));
        } else if cause.is::<BrokerError>() {
            return Some(Self::BROKER);
        }
        Some(match cause.downcast_ref()? {
            Error::NothingToRetry(_) => Self::SUCCESS,
            Error::NotObeyed(_) => Self::FAILED,
            Error::NotFinished(_) | Error::AlreadyDriven(_) | Error::TasksGone(_) => {
                Self::UNFINISHED
            }
            Error::NoMatch(_) | Error::UnknownJob(_) => Self::NOT_FOUND,
            Error::Broker(_) | Error::Unconfirmed { .. } | Error::Unwatched { .. } => Self::BROKER,
            Error::AgedOut(_) => Self::AGED_OUT,
            _ => Self::BAD_INPUT,
        })
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        exit.0.into()
    }
}

/// Says what went wrong, and gives its code. A closed pipe needs no words.
pub fn report(error: &anyhow::Error) -> Exit {
    let exit = Exit::of_error(error);
    if exit != Exit::CLOSED_PIPE {
        show::note(show::without_passwords(&format!("{error:#}")));
    }
    exit
}
