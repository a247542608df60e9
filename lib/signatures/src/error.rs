//! Why something does not count as signed, and why keys cannot be read.

use jiff::Timestamp;

use crate::Signer;

pub(crate) const PRIVATE_KEY: &str = "this is a private key; give the public one";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{subject} {fault}; the trusted keys are in {keys}")]
pub struct Unverified {
    /// The commit, tag or chart.
    pub subject: String,
    pub fault: Box<Fault>,
    /// Where the list is that did not accept it.
    pub keys: String,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("is not signed")]
    Unsigned,
    #[error("is not signed, nor is the tag {0:?}")]
    UnsignedWithTag(String),
    #[error("has a signature that cannot be read")]
    Damaged,
    #[error("is signed with {0}, which is not accepted")]
    Unsupported(&'static str),
    #[error("is signed by the unknown key {0}")]
    UnknownKey(String),
    /// A cosign signature does not say which key made it.
    #[error("has no valid signature of a trusted key")]
    NoTrustedSignature,
    #[error("is signed by {0}, but that key {1}")]
    UnusableKey(Signer, KeyFault),
    #[error("does not match its signature by {0}, so it was altered after signing")]
    Altered(Signer),
    #[error("has a signature by {0} that has expired")]
    SignatureExpired(Signer),
    #[error("has a signature by {0} that was made for something else")]
    Transplanted(Signer),
    #[error("is signed by {0} under the name {1:?}")]
    Renamed(Signer, String),
    #[error("is not named by a signed tag in revision, which requireSignedTag asks for")]
    NoSignedTag,
    #[error("is not in an OCI registry, so it cannot have the cosign signature that is required")]
    NotInRegistry,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeyFault {
    #[error("is revoked")]
    Revoked,
    #[error("expired at {0}")]
    Expired(Timestamp),
    #[error("is not valid before {0}")]
    NotYetValid(Timestamp),
    #[error("is not meant for signing commits")]
    NotForSigning,
    #[error("lacks a valid self-signature")]
    Unbound,
}

/// It never quotes the entry, which may hold a private key by mistake.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeyError {
    #[error("{entry}, line {line}: {cause}")]
    AtLine { entry: String, line: usize, cause: &'static str },
    #[error("{entry}: {cause}")]
    InEntry { entry: String, cause: &'static str },
    #[error("it holds no {0} public key")]
    NoKey(&'static str),
}
