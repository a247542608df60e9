//! The errors that callers of this crate see.

use std::time::Duration;

use fleet_http::redact;

/// Why a chart could not be had. No variant holds a credential.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Transfer(#[from] fleet_http::Error),
    #[error("{0:?} is not the address of a chart: it must start with https://, http:// or oci://")]
    BadAddress(String),
    #[error("helm.repo names a chart repository, so helm.chart must name a chart in it")]
    ChartNameNeeded,
    #[error("{0:?} is neither a version nor a range of versions")]
    BadVersion(String),
    #[error("{url} is not the index of a chart repository: {cause}")]
    BadIndex { url: String, cause: String },
    #[error("{url} lists no chart named {chart:?}")]
    NoChart { url: String, chart: String },
    #[error("no version of {chart} matches {range:?}; the newest is {newest}")]
    NoVersion { chart: String, range: String, newest: String },
    #[error("the address names the tag {tag:?}, but the version is {version:?}; keep one of the two")]
    TagMismatch { tag: String, version: String },
    #[error("the tag {tag:?} holds the chart's version {version:?}, and a signed chart must have its own as its tag")]
    Retagged { tag: String, version: String },
    #[error("the chart is not in an OCI registry")]
    NotInRegistry,
    #[error("{server} {fault}")]
    Registry { server: String, fault: &'static str },
    #[error("the download is not a tar, tar.gz or zip archive, or is damaged: {0}")]
    BadArchive(String),
    #[error("the entry {0:?} leads outside the download, or to nothing")]
    Escape(String),
    #[error("the chart holds more than the limit of {0}")]
    TooLarge(String),
    #[error("the download has no folder {0:?}")]
    NoSubfolder(String),
    #[error("write the checksum as md5:, sha1:, sha256: or sha512: and its hexadecimal value")]
    BadChecksum,
    #[error("the download's checksum is {actual}, not {expected}")]
    Checksum { expected: String, actual: String },
}

impl From<fleet_oci::Error> for Error {
    fn from(error: fleet_oci::Error) -> Self {
        match error {
            fleet_oci::Error::Transfer(error) => Self::Transfer(error),
            fleet_oci::Error::BadAddress(address) => Self::BadAddress(address),
            fleet_oci::Error::Registry { server, fault } => Self::Registry { server, fault },
            fleet_oci::Error::TooManyTags { server } => {
                Self::Registry { server, fault: "lists too many tags: name an exact version" }
            }
            fleet_oci::Error::Checksum { expected, actual } => Self::Checksum { expected, actual },
        }
    }
}

impl Error {
    /// How long the server asked to be left alone.
    pub fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Transfer(error) => error.retry_after(),
            _ => None,
        }
    }

    /// The same refusal with the rest of its wait, if the server still wants to be left alone so much later.
    pub(crate) fn still_after(&self, elapsed: Duration) -> Option<Self> {
        match self {
            Self::Transfer(error) => error.still_after(elapsed).map(Self::Transfer),
            _ => None,
        }
    }

    pub(crate) fn is_not_found(&self) -> bool {
        matches!(self, Self::Transfer(fleet_http::Error::Status { status, .. }) if status.starts_with("404"))
    }

    pub(crate) fn bad_address(address: &str) -> Self {
        Self::BadAddress(redact(address))
    }
}
