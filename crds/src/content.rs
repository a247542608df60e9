//! A bundle's files, and the object that carries them to agents.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::Read;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::read::GzDecoder;

use crate::{Bytes, names};

/// The most that one file or one Content may unpack to.
pub const MAX_UNPACKED_BYTES: u64 = 128 << 20;

/// A Bundle whose files are too large for it has this as its only resource, with the digest of their Content.
///
/// It is a resource rather than a field, and invalid as base64, so that a program that does not know it fails on it.
/// A field would be dropped by Fleet's CRDs, and the Bundle that is left would prune everything.
const REFERENCE_NAME: &str = ".split-content";
const REFERENCE_ENCODING: &str = "base64+split";
const REFERENCE_PREFIX: &str = "sha256:";

api_kind! {
    /// A Content holds the files of a bundle for agents to read. It is named by their digest and never changes.
    pub struct Content("contents", ClusterResourceScope) {
        /// The files as JSON, compressed with gzip.
        #[schemars(schema_with = "crate::declare::base64")]
        pub content: Bytes,
        /// The SHA-256 digest of that JSON.
        pub sha256sum: String,
        /// For files too large for one object: the Contents whose data, joined in this order, stands for `content`.
        pub parts: Vec<String>,
        /// Whether it is in use.
        pub status: ContentStatus,
    }
}

api_type! {
    /// The use of a Content.
    pub struct ContentStatus {
        /// How many BundleDeployments use it, and Bundles if it is in parts. It is deleted when none does and no commit retains it.
        pub reference_count: i64,
    }
}

api_type! {
    /// One file of a bundle.
    pub struct BundleResource {
        /// Its path, relative to the bundle.
        pub name: String,
        /// Its content, encoded as `encoding` says.
        pub content: String,
        /// Empty for text, else `base64` or `base64+gz`; `base64+split` refers to a Content that holds all files.
        pub encoding: String,
    }
}

api_type! {
    /// The JSON inside a Content.
    pub struct ContentManifest {
        pub resources: Vec<BundleResource>,
    }
}

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("{name} has the unknown encoding {encoding:?}")]
    UnknownEncoding { name: String, encoding: String },
    #[error("{name} is damaged: {cause}")]
    Damaged { name: String, cause: String },
    #[error("{name} unpacks to more than {} MiB", MAX_UNPACKED_BYTES >> 20)]
    TooLarge { name: String },
}

impl BundleResource {
    /// What stands in a Bundle for the files of the Content with this digest.
    pub fn reference(sha256sum: &str) -> Self {
        let content = format!("{REFERENCE_PREFIX}{sha256sum}");
        Self { name: REFERENCE_NAME.into(), content, encoding: REFERENCE_ENCODING.into() }
    }

    /// The digest of the Content that this refers to, if it was made by [`Self::reference`].
    pub(crate) fn referenced_digest(&self) -> Option<&str> {
        if self.encoding != REFERENCE_ENCODING {
            return None;
        }
        let digest = self.content.strip_prefix(REFERENCE_PREFIX)?;
        let is_sha256 = digest.len() == 64 && digest.bytes().all(|digit| digit.is_ascii_hexdigit());
        is_sha256.then_some(digest)
    }

    pub fn bytes(&self) -> Result<Cow<'_, [u8]>, DecodeError> {
        let decoded = || STANDARD.decode(&self.content).map_err(|cause| damaged(&self.name, cause));
        match self.encoding.as_str() {
            "" => Ok(self.content.as_bytes().into()),
            "base64" => Ok(decoded()?.into()),
            "base64+gz" => Ok(unpack(&self.name, &decoded()?)?.into()),
            other => Err(DecodeError::UnknownEncoding { name: self.name.clone(), encoding: other.to_owned() }),
        }
    }
}

impl Content {
    /// Appends the data of the next of its `parts`.
    pub fn join(&mut self, part: &Self) -> Result<(), DecodeError> {
        if (self.content.0.len() + part.content.0.len()) as u64 > MAX_UNPACKED_BYTES {
            return Err(DecodeError::TooLarge { name: self.metadata.name.clone().unwrap_or_default() });
        }
        self.content.0.extend(&part.content.0);
        Ok(())
    }

    /// The files, once they are found to match the digest in the Content's name. All parts must have been joined.
    pub fn resources(&self) -> Result<Vec<BundleResource>, DecodeError> {
        let name = self.metadata.name.as_deref().unwrap_or_default();
        Ok(ContentManifest::verified(name, &unpack(name, &self.content.0)?)?.resources)
    }

    pub fn files(&self) -> Result<BTreeMap<String, Vec<u8>>, DecodeError> {
        decode_files(self.metadata.name.as_deref().unwrap_or_default(), self.resources()?)
    }
}

impl ContentManifest {
    /// Parses JSON that matches the digest in the name of its Content or artifact.
    pub fn verified(name: &str, json: &[u8]) -> Result<Self, DecodeError> {
        if names::content_name(&names::sha256(json)) != name {
            return Err(damaged(name, "its data does not match its digest"));
        }
        serde_json::from_slice(json).map_err(|cause| damaged(name, cause))
    }
}

/// The decoded files by name. Each may be compressed once more, so the limit holds for their sum too.
pub fn decode_files(
    content_name: &str,
    resources: Vec<BundleResource>,
) -> Result<BTreeMap<String, Vec<u8>>, DecodeError> {
    let mut files = BTreeMap::new();
    let mut size = 0;
    for (index, resource) in resources.into_iter().enumerate() {
        let bytes = resource.bytes()?.into_owned();
        size += bytes.len() as u64;
        if size > MAX_UNPACKED_BYTES {
            return Err(DecodeError::TooLarge { name: content_name.to_owned() });
        }
        let name = if resource.name.is_empty() { format!("manifests/file{index:03}.yaml") } else { resource.name };
        files.insert(name, bytes);
    }
    Ok(files)
}

fn unpack(name: &str, packed: &[u8]) -> Result<Vec<u8>, DecodeError> {
    let mut bytes = Vec::new();
    GzDecoder::new(packed)
        .take(MAX_UNPACKED_BYTES + 1)
        .read_to_end(&mut bytes)
        .map_err(|cause| damaged(name, cause))?;
    if bytes.len() as u64 > MAX_UNPACKED_BYTES {
        return Err(DecodeError::TooLarge { name: name.to_owned() });
    }
    Ok(bytes)
}

fn damaged(name: &str, cause: impl ToString) -> DecodeError {
    DecodeError::Damaged { name: name.to_owned(), cause: cause.to_string() }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::BundleSpec;

    fn pack(text: &str) -> Vec<u8> {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(text.as_bytes()).unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn every_encoding_gives_the_same_bytes() {
        let encodings =
            [("", "é".to_owned()), ("base64", "w6k=".to_owned()), ("base64+gz", STANDARD.encode(pack("é")))];
        for (encoding, content) in encodings {
            let resource = BundleResource { name: "a".into(), content, encoding: encoding.into() };
            assert_eq!(resource.bytes().unwrap(), "é".as_bytes());
        }
    }

    #[test]
    fn a_reference_is_recognised_and_never_read_as_a_file() {
        let digest = names::sha256("files");
        let mut spec = BundleSpec { resources: vec![BundleResource::reference(&digest)], ..BundleSpec::default() };
        assert_eq!(spec.split_content(), Some(digest.as_str()));
        assert!(spec.resources[0].bytes().is_err() && STANDARD.decode(&spec.resources[0].content).is_err());
        spec.resources[0].encoding.clear();
        assert_eq!(spec.split_content(), None);
    }

    #[test]
    fn content_must_match_its_name() {
        let json = r#"{"resources":[{"name":"a.yaml"}]}"#;
        let mut content = Content { content: k8s_openapi::ByteString(pack(json)), ..Default::default() };
        content.metadata.name = Some(names::content_name(&names::sha256(json)));
        assert_eq!(content.resources().unwrap()[0].name, "a.yaml");
        content.metadata.name = Some("s-other".into());
        assert_eq!(
            content.resources().unwrap_err().to_string(),
            "s-other is damaged: its data does not match its digest"
        );
    }
}
