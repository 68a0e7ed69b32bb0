//! What can go wrong between LLVM IR and a cubin.

use serde::{Deserialize, Serialize};

/// The result of a step of the back end.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a step of the back end failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum Error {
    /// LLVM or ptxas rejected this code, or crashed on it. Other code may still get through.
    #[error("{0}")]
    Rejected(String),
    /// A tool is missing or the options are wrong, so no code would get through.
    #[error("{0}")]
    Setup(String),
}

impl Error {
    /// A rejection that says who rejected the code, and the first line of why.
    pub(crate) fn rejected(who: &str, message: impl ToString) -> Self {
        Self::Rejected(format!("{who}: {}", message.to_string().trim().lines().next().unwrap_or_default()))
    }

    /// The same message, for a failure that the code is known not to be the cause of.
    pub fn into_setup(self) -> Self {
        let (Self::Rejected(message) | Self::Setup(message)) = self;
        Self::Setup(message)
    }
}
