//! Replaces the marked values with what their scans found.

use std::collections::{BTreeMap, BTreeSet};

use fleet_crds::{ImageChange, ImageScanSpec};

use super::markers::Part;
use super::name::Reference;
use super::search::{MarkedFile, MarkedValue};
use super::{MarkedFiles, Query};
use crate::Files;

/// The result of one scan.
#[derive(Clone, Debug, PartialEq)]
pub struct FoundImage {
    /// What was asked. The result answers no other question.
    pub spec: ImageScanSpec,
    pub tag: String,
    pub digest: String,
    /// The registry was asked after the files were committed, so it knew every image that they name.
    pub is_newer_than_files: bool,
}

#[derive(Debug, Default)]
pub struct Edits {
    /// The files that change, in full.
    pub files: Files,
    pub changes: Vec<ImageChange>,
    /// The scans that would take a value back, and must ask their registry again first: a person may have pushed an
    /// image and committed its tag since they last did.
    pub scans_to_repeat: BTreeSet<String>,
}

impl MarkedFiles {
    /// `found` is by the name of the ImageScan. The values of a scan that is not in it stay.
    pub fn edits(&self, found: &BTreeMap<String, FoundImage>) -> Edits {
        let mut edits = Edits::default();
        for file in &self.files {
            edits.add(file, found);
        }
        edits
    }
}

impl Edits {
    fn add(&mut self, file: &MarkedFile, found: &BTreeMap<String, FoundImage>) {
        let mut edited = String::new();
        let mut copied = 0;
        for value in &file.values {
            let Some(found) = found.get(&value.scan.name).filter(|found| found.spec == value.scan.spec) else {
                continue;
            };
            let Ok(query) = Query::of(&found.spec) else { continue };
            let scalar = &value.marker.scalar;
            let new = replacement(value, &query, found);
            let spelt = scalar.spell(&new);
            if file.text[scalar.span.clone()] == spelt {
                continue;
            }
            if !found.is_newer_than_files && may_go_back(value, &query, found) {
                self.scans_to_repeat.insert(value.scan.name.clone());
                continue;
            }
            edited += &file.text[copied..scalar.span.start];
            edited += &spelt;
            copied = scalar.span.end;
            let line = value.line as i64;
            self.changes.push(ImageChange { file: file.path.clone(), line, old: scalar.value.clone(), new });
        }
        if copied > 0 {
            edited += &file.text[copied..];
            self.files.insert(file.path.clone(), edited.into_bytes());
        }
    }
}

fn replacement(value: &MarkedValue, query: &Query, FoundImage { tag, digest, .. }: &FoundImage) -> String {
    // `nginx` stays, and does not become `index.docker.io/library/nginx`.
    let written = Reference::of(&value.marker.scalar.value).name;
    let name = if written.parse().as_ref() == Ok(&query.image) { written.to_owned() } else { query.image.canonical() };
    match value.marker.part {
        Part::NameAndTag => format!("{name}:{tag}"),
        Part::Name => name,
        Part::Tag => tag.clone(),
        Part::NameTagAndDigest => format!("{name}:{tag}@{digest}"),
    }
}

/// Whether the file names an image that the policy would prefer, if the registry had it.
fn may_go_back(value: &MarkedValue, query: &Query, found: &FoundImage) -> bool {
    let old = &value.marker.scalar.value;
    let written = match value.marker.part {
        Part::Name => return false,
        Part::Tag => Reference { name: "", tag: Some(old), digest: None },
        Part::NameAndTag | Part::NameTagAndDigest => Reference::of(old),
    };
    let Some(tag) = written.tag else { return false };
    if tag == found.tag {
        return written.digest.is_some_and(|digest| digest != found.digest);
    }
    query.policy.newest([tag, &found.tag]) == Some(tag)
}
