//! The errors that callers of this crate see.

use std::time::Duration;

/// Why a registry did not give or take something. No variant holds a credential.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A rate limit is [`fleet_http::Error::RateLimited`].
    #[error(transparent)]
    Transfer(#[from] fleet_http::Error),
    #[error("{0:?} is not an address in an OCI registry")]
    BadAddress(String),
    #[error("{server} {fault}")]
    Registry { server: String, fault: &'static str },
    #[error("{server} lists too many tags")]
    TooManyTags { server: String },
    #[error("the download's checksum is {actual}, not {expected}")]
    Checksum { expected: String, actual: String },
}

impl Error {
    /// How long the registry asked to be left alone.
    pub fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Transfer(error) => error.retry_after(),
            _ => None,
        }
    }
}
