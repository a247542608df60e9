//! A bundle's files as resources, and those as the Content that agents fetch.

use std::io::Write;

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, write::GzEncoder};
use fleet_crds::{
    Bundle, BundleResource, Content,
    names::{content_name, content_part, sha256},
};
use k8s_openapi::{ByteString, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::Serialize;

use crate::Files;

/// What etcd accepts in one request, 1.5 MiB unless it is told otherwise, less room for a status.
const OBJECT_BYTES: usize = (1536 - 64) << 10;
/// Base64 makes 1 MiB of this.
const PART_BYTES: usize = 768 << 10;

/// A Content in parts. Write the head last, so that whoever finds it finds them all.
pub struct Split {
    pub parts: Vec<Content>,
    pub head: Content,
}

#[derive(Serialize)]
struct Manifest<'a> {
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    resources: &'a [BundleResource],
}

/// The Content of these resources, which is named by their digest.
pub fn encode(resources: &[BundleResource]) -> Content {
    let manifest = json(resources);
    let sha256sum = sha256(&manifest);
    Content {
        metadata: ObjectMeta { name: Some(content_name(&sha256sum)), ..ObjectMeta::default() },
        content: ByteString(gzip(&manifest)),
        sha256sum,
        ..Content::default()
    }
}

/// Whether a Bundle, once its values are extracted, cannot be stored with its files in it.
pub fn is_too_large(bundle: &Bundle) -> bool {
    json_size(bundle) > OBJECT_BYTES
}

/// Takes the files out of a Bundle and leaves a reference to them. Its deployment IDs stay the same.
pub fn split(bundle: &mut Bundle) -> Split {
    let mut head = encode(&bundle.spec.resources);
    bundle.spec.resources = vec![BundleResource::reference(&head.sha256sum)];
    let name = content_name(&head.sha256sum);
    let part = |data: &[u8]| Content {
        metadata: ObjectMeta { name: Some(content_part(&name, data)), ..ObjectMeta::default() },
        content: ByteString(data.to_vec()),
        ..Content::default()
    };
    let parts: Vec<_> = std::mem::take(&mut head.content.0).chunks(PART_BYTES).map(part).collect();
    head.parts = parts.iter().filter_map(|part| part.metadata.name.clone()).collect();
    Split { parts, head }
}

pub(crate) fn json_size(bundle: &Bundle) -> usize {
    fleet_gocompat::json::to_vec(bundle).map_or(0, |json| json.len())
}

/// The name that [`encode`] gives, without the cost of compressing.
pub fn id(resources: &[BundleResource]) -> String {
    content_name(&digest(resources))
}

/// The `sha256sum` that [`encode`] gives.
pub fn digest(resources: &[BundleResource]) -> String {
    sha256(json(resources))
}

/// What the digest is of, and what OCI storage holds.
pub fn json(resources: &[BundleResource]) -> Vec<u8> {
    json_line(&Manifest { resources })
}

/// Text is stored as it is, unless `compress` is set.
pub(crate) fn resources(files: &Files, compress: bool) -> Vec<BundleResource> {
    let resource = |(name, bytes): (&String, &Vec<u8>)| {
        let (content, encoding) = match str::from_utf8(bytes) {
            Ok(text) if !compress => (text.to_owned(), ""),
            _ => (BASE64_STANDARD.encode(stable_gzip(bytes)), "base64+gz"),
        };
        BundleResource { name: name.clone(), content, encoding: encoding.to_owned() }
    };
    files.iter().map(resource).collect()
}

/// What Go's JSON encoder writes, which is what Fleet's IDs are digests of.
pub(crate) fn json_line(value: &impl Serialize) -> Vec<u8> {
    let mut json = fleet_gocompat::json::to_vec(value).expect("our types have only text as keys");
    json.push(b'\n');
    json
}

/// A Content is named by what it holds uncompressed, so the fastest compressor will do.
fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).expect("writing to memory succeeds")
}

/// Deployment IDs are digests of these bytes. They do not come from flate2, whose compressor may change.
fn stable_gzip(bytes: &[u8]) -> Vec<u8> {
    const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
    const LEVEL: u8 = 6;
    let mut checksum = flate2::Crc::new();
    checksum.update(bytes);
    let deflated = miniz_oxide::deflate::compress_to_vec(bytes, LEVEL);
    [&HEADER[..], &deflated, &checksum.sum().to_le_bytes(), &checksum.amount().to_le_bytes()].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compression_gives_the_bytes_that_deployment_ids_were_made_from() {
        let text: String = (0..200_000_u64).map(|number| format!("{}\n", number * number % 99_991)).collect();
        assert_eq!(
            sha256(stable_gzip(text.as_bytes())),
            "3b458742e08453963eb90472065b1faf70656c56e6d06a97b8dc8ab658c693e8"
        );
    }
}
