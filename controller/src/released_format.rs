//! What a release of the controller stored opens whole, and calls for no write.

#[path = "../../fixtures/load.rs"]
pub mod fixtures;

use fleet_bundle::values;
use fleet_crds::{Bundle, Key};
use k8s_openapi::api::core::v1::Secret;

pub fn secret(key: &Key) -> Option<Secret> {
    fixtures::all::<Secret>("Secret").into_iter().find(|secret| Key::of(secret) == *key)
}

pub fn bundle_with_values(key: &Key) -> Option<Bundle> {
    let mut bundle = fixtures::all::<Bundle>("Bundle").into_iter().find(|bundle| Key::of(bundle) == *key)?;
    let data = secret(key).and_then(|secret| secret.data).unwrap_or_default();
    values::restore(&mut bundle.spec, &data).unwrap();
    Some(bundle)
}

#[test]
fn a_bundles_values_return_to_their_targets() {
    let spec = bundle_with_values(&Key::new("fleet-default", "app-helm")).unwrap().spec;
    let customized = spec.targets[0].options.helm.as_ref().unwrap();
    assert_eq!(customized.values.as_ref().unwrap()["size"], 2);
    assert_eq!(spec.options.helm.unwrap().values.unwrap()["word"], "${ .ClusterName }");
}

#[test]
fn each_bundle_of_a_git_repo_knows_its_folder() {
    let folders: Vec<_> = fixtures::all::<Bundle>("Bundle").iter().filter_map(fleet_bundle::folder_of).collect();
    assert_eq!(folders, ["helm", "large", "overlay", "paused", "raw", "."]);
}
