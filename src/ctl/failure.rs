//! How a command fails, and the exit code that tells a script.

use std::{
    io::{self, ErrorKind, Write},
    process::ExitCode,
};

use super::printable;

pub type Result<T = (), E = Failure> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// Not found, differs, timed out or unhealthy. Empty if the output has said it all.
    #[error("{0}")]
    No(String),
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    Unreachable(String),
    /// Whoever read our output has had enough, as `head` does.
    #[error("")]
    OutputClosed,
}

impl Failure {
    pub(super) fn report(self) -> ExitCode {
        let lines: Vec<_> = self.to_string().lines().map(printable).collect();
        if !lines.is_empty() {
            writeln!(io::stderr(), "rablctl: {}", lines.join("\n")).ok();
        }
        ExitCode::from(match self {
            Self::OutputClosed => 0,
            Self::No(_) => 1,
            Self::Usage(_) => 2,
            Self::Unreachable(_) => 3,
        })
    }
}

pub(super) fn usage(problem: impl std::fmt::Display) -> Failure {
    Failure::Usage(format!("{problem:#}"))
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        // A failure that has passed through a reader comes out as it went in.
        error.downcast().unwrap_or_else(|error| match error.kind() {
            ErrorKind::BrokenPipe => Self::OutputClosed,
            _ => Self::No(error.to_string()),
        })
    }
}
