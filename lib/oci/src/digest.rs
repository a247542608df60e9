//! Digests, such as `sha256:` and 64 hexadecimal digits.

use sha2::{Digest, Sha256, Sha512};

use crate::Error;

pub fn digest_of(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

pub fn is_digest(tag_or_digest: &str) -> bool {
    tag_or_digest.contains(':')
}

/// Whether content can be checked against it, and it is safe in a path.
pub(crate) fn is_supported(digest: &str) -> bool {
    let Some((algorithm, value)) = digest.split_once(':') else { return false };
    matches!(algorithm, "sha256" | "sha512") && value.bytes().all(|digit| digit.is_ascii_hexdigit())
}

pub(crate) fn verify(bytes: &[u8], digest: &str) -> Result<(), Error> {
    let (algorithm, expected) = digest.split_once(':').unwrap_or_default();
    let actual = match algorithm {
        "sha512" => hex::encode(Sha512::digest(bytes)),
        _ => hex::encode(Sha256::digest(bytes)),
    };
    if !actual.eq_ignore_ascii_case(expected) {
        return Err(Error::Checksum { expected: expected.to_owned(), actual });
    }
    Ok(())
}
