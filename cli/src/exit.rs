//! Exit codes.

use std::process::ExitCode;

pub const HELP: &str = "Exit codes: 0 done; 1 failed; 2 bad usage or input; 3 not found; 4 conflicts with the present \
                        state; 5 the API is out of reach or refuses the token.";

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Input(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    NoAccess(String),
}

pub fn report(error: &anyhow::Error) -> ExitCode {
    // Whoever was reading, such as `head`, has seen enough.
    if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    eprintln!("error: {error:#}");
    ExitCode::from(match error.downcast_ref() {
        None => 1,
        Some(Failure::Input(_)) => 2,
        Some(Failure::NotFound(_)) => 3,
        Some(Failure::Conflict(_)) => 4,
        Some(Failure::NoAccess(_)) => 5,
    })
}
