//! A bundle's files as resources, and those as the Content that agents fetch.

use std::io::Write;

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, write::GzEncoder};
use fleet_crds::{
    BundleResource, Content,
    names::{content_name, sha256},
};
use k8s_openapi::{ByteString, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::Serialize;

use crate::Files;

#[derive(Serialize)]
struct Manifest<'a> {
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    resources: &'a [BundleResource],
}

/// The Content of these resources, which is named by their digest.
pub fn encode(resources: &[BundleResource]) -> Content {
    let manifest = json_line(&Manifest { resources });
    let sha256sum = sha256(&manifest);
    Content {
        metadata: ObjectMeta { name: Some(content_name(&sha256sum)), ..ObjectMeta::default() },
        content: ByteString(gzip(&manifest)),
        sha256sum,
        ..Content::default()
    }
}

/// The name that [`encode`] gives, without the cost of compressing.
pub fn id(resources: &[BundleResource]) -> String {
    content_name(&digest(resources))
}

/// The `sha256sum` that [`encode`] gives.
pub fn digest(resources: &[BundleResource]) -> String {
    sha256(json_line(&Manifest { resources }))
}

/// Text is stored as it is, unless `compress` is set.
pub(crate) fn resources(files: &Files, compress: bool) -> Vec<BundleResource> {
    let resource = |(name, bytes): (&String, &Vec<u8>)| {
        let (content, encoding) = match str::from_utf8(bytes) {
            Ok(text) if !compress => (text.to_owned(), ""),
            _ => (BASE64_STANDARD.encode(gzip(bytes)), "base64+gz"),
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

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).expect("writing to memory cannot fail")
}
