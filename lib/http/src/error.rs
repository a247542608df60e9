//! The errors that callers of this crate see.

use std::io;
use std::time::Duration;

use url::Url;

/// Why a transfer failed. No variant holds a credential or text that the server chose.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("cannot reach {server}: {cause}")]
    Unreachable { server: String, cause: String },
    #[error("{server} sent nothing for {seconds}s; check the server and any firewall or proxy on the way")]
    Silent { server: String, seconds: u64 },
    #[error("the certificate of {server} is not trusted ({cause})")]
    Untrusted { server: String, cause: String },
    #[error("the CA bundle holds no valid PEM certificate")]
    BadCaBundle,
    #[error("{url} asks for a credential ({status})")]
    CredentialNeeded { url: String, status: String },
    #[error("{url} refused the credential ({status})")]
    CredentialRefused { url: String, status: String },
    #[error("the rate limit of {server} is reached; poll less often or use a webhook")]
    RateLimited { server: String, retry_after: Duration },
    #[error("{server} answered 503 Service Unavailable, and is asked again at the time that it named")]
    Unavailable { server: String, retry_after: Duration },
    #[error("{url} answered {status}")]
    Status { url: String, status: String },
    #[error("{url} redirects from HTTPS to plain HTTP")]
    InsecureRedirect { url: String },
    #[error("{url} redirects without end")]
    RedirectLoop { url: String },
    #[error("the download is larger than the limit of {} MiB", bytes >> 20)]
    TooLarge { bytes: u64 },
    #[error("the server's answer is compressed with gzip, and damaged")]
    BadCompression,
    #[error("the download took longer than the limit of {seconds}s")]
    TooSlow { seconds: u64 },
    #[error("{setting} is not a proxy's address: write http://host:port, with special characters percent-encoded")]
    BadProxy { setting: &'static str },
    #[error("cannot set up an HTTP client: {0}")]
    Setup(String),
}

impl Error {
    /// How long the server asked to be left alone.
    pub fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::RateLimited { retry_after, .. } | Self::Unavailable { retry_after, .. } => Some(*retry_after),
            _ => None,
        }
    }

    /// The same refusal with the rest of its wait, if the server still wants to be left alone so much later.
    pub fn still_after(&self, elapsed: Duration) -> Option<Self> {
        let mut error = self.clone();
        let (Self::RateLimited { retry_after, .. } | Self::Unavailable { retry_after, .. }) = &mut error else {
            return None;
        };
        *retry_after = retry_after.checked_sub(elapsed)?;
        Some(error)
    }

    /// The error that a failed read of a response carries.
    pub fn inside(error: &io::Error) -> Option<Self> {
        error.get_ref()?.downcast_ref().cloned()
    }
}

/// The host, and the port unless it is the scheme's default.
pub fn server_of(url: &Url) -> String {
    let host = url.host_str().unwrap_or_default();
    url.port().map_or_else(|| host.to_owned(), |port| format!("{host}:{port}"))
}
