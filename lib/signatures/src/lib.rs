//! Verifying the signatures of commits, tags and charts. This crate does no I/O, and the agent does not link it.
//!
//! A [`Requirement`] holds the lists of [`Keys`] that a source and the Policies of its namespace trust. The cryptography
//! is that of the crates `ssh-key`, `pgp` and `rustls-webpki`. Which key counts, and for what, is decided here.

mod cosign;
mod error;
mod git;
mod keys;
mod openpgp;
mod requirement;
mod signer;
mod ssh;

pub use cosign::ChartSignature;
pub use error::{Fault, KeyError, KeyFault, Unverified};
pub use git::GitObjects;
pub use keys::{Keys, Purpose};
pub use requirement::{Owner, Requirement};
pub use signer::Signer;

#[cfg(test)]
mod tests;
