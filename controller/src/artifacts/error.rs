//! Why files could not be read from OCI storage, or written to it.

use fleet_bundle::policy::Violation;
use fleet_crds::condition::reason;
use fleet_storage::SecretError;

/// No variant holds a credential.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("waiting for the OCI storage {reference}")]
    Pending { reference: String },
    #[error("the OCI storage {reference} fails: {cause}")]
    Registry { reference: String, cause: fleet_storage::Error },
    #[error("the Secret {0:?} for OCI storage does not exist in this namespace")]
    NoSecret(String),
    #[error("the Secret {name:?} for OCI storage cannot be used: {cause}")]
    BadSecret { name: String, cause: SecretError },
    #[error(transparent)]
    Disallowed(#[from] Violation),
    #[error("cannot {action} the Secret {name:?} for OCI storage: {cause}")]
    Api { action: &'static str, name: String, cause: String },
}

impl Error {
    pub fn reason(&self) -> &'static str {
        if matches!(self, Self::Pending { .. }) { reason::PROGRESSING } else { reason::STORAGE_FAILED }
    }

    /// The files are gone, and no wait brings them back.
    pub fn is_loss(&self) -> bool {
        match self {
            Self::Registry { cause, .. } => cause.is_loss(),
            Self::NoSecret(_) => true,
            Self::Pending { .. } | Self::BadSecret { .. } | Self::Disallowed(_) | Self::Api { .. } => false,
        }
    }

    /// Nothing is known yet of what the registry has, or whether it is up.
    pub fn is_undecided(&self) -> bool {
        matches!(self, Self::Pending { .. } | Self::Api { .. })
    }

    /// It may pass although nobody changes anything.
    pub fn is_transient(&self) -> bool {
        self.is_undecided() || matches!(self, Self::Registry { cause, .. } if cause.is_outage())
    }
}
