//! Which of a Bundle's files SOPS encrypted.

use fleet_crds::BundleResource;
use fleet_gocompat::{sops, text};

use crate::read::NestedBundles;

/// The names of those that the Bundle may deploy. What lies in a nested bundle is that one's.
pub fn encrypted_resources(resources: &[BundleResource]) -> impl Iterator<Item = &str> {
    let nested = NestedBundles::among(resources.iter().map(|resource| &resource.name));
    let is_encrypted = |resource: &&BundleResource| {
        let bytes = resource.bytes().unwrap_or_default();
        text::decode(&bytes).is_ok_and(|text| sops::format_of(&text).is_some())
    };
    let own = resources.iter().filter(move |resource| !nested.hold(&resource.name));
    own.filter(is_encrypted).map(|resource| resource.name.as_str())
}
