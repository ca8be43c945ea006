//! Exit codes.

use std::process::ExitCode;

/// How a verb ended. Of several, the highest wins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Exit(pub u8);

impl Exit {
    pub const SUCCESS: Self = Self(0);
    pub const FAILED: Self = Self(1);
    pub const BAD_INPUT: Self = Self(2);
    pub const UNFINISHED: Self = Self(3);
    pub const NOT_FOUND: Self = Self(4);
    pub const BROKER: Self = Self(5);
    pub const AGED_OUT: Self = Self(6);
    /// `EX_IOERR`, since each of the codes above says something about the job.
    pub const CANNOT_PRINT: Self = Self(74);
    /// What a shell reports for a program that SIGPIPE has ended.
    pub const CLOSED_PIPE: Self = Self(141);
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        exit.0.into()
    }
}
