//! A client for OCI registries. It knows tags, manifests and blobs, and nothing of what they hold.
//!
//! Every call blocks: keep them off async tasks.

mod access;
mod address;
mod challenge;
mod connection;
mod digest;
mod error;
mod manifest;
mod pull;
mod push;
mod referrers;

pub use access::{Access, SecretError, parse_flag};
pub use address::Address;
pub use connection::Repository;
pub use digest::{digest_of, is_digest};
pub use error::Error;
pub use manifest::{ANY_MANIFEST, Descriptor, IMAGE_MANIFEST, Manifest, ManifestContent};
