//! The files of bundles in an OCI registry, and the Secrets that say how to reach it. Both formats are Fleet's.
//!
//! Every request blocks: keep them off async tasks.

mod artifact;
mod secret;
#[cfg(test)]
mod tests;

pub use artifact::Error;
pub use secret::{SecretError, Storage};

/// The Secret that a GitRepo uses. The default one need not exist.
pub fn secret_name(git_repo: &fleet_crds::GitRepoSpec) -> &str {
    if git_repo.oci_registry_secret.is_empty() { "ocistorage" } else { &git_repo.oci_registry_secret }
}
