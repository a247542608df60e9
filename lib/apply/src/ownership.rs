//! Whose a live object is, and so whether a release may take it over.

use fleet_crds::labels::SET_HASH;
pub use fleet_render::{Removal, is_kept};
use serde_json::Value;

use super::ReleaseKey;
use crate::FIELD_MANAGER;
use crate::object::{self, annotation, text};

pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
pub const RELEASE_NAME: &str = "meta.helm.sh/release-name";
pub const RELEASE_NAMESPACE: &str = "meta.helm.sh/release-namespace";
/// The namespace of the HelmRelease for which Flux applied an object.
pub const FLUX_NAMESPACE: &str = "helm.toolkit.fluxcd.io/namespace";
const SET_ID: &str = "objectset.rio.cattle.io/id";

/// Adds the keys by which Helm knows an object as part of a release.
pub fn set_release(body: &mut Value, release: &ReleaseKey) {
    object::set(body, &["metadata", "labels", MANAGED_BY], "Helm");
    object::set(body, &["metadata", "annotations", RELEASE_NAME], release.name.as_str());
    object::set(body, &["metadata", "annotations", RELEASE_NAMESPACE], release.namespace.as_str());
}

/// Copies the keys that say whose an object is. No exemption from drift may leave those as they are live.
pub fn copy_ownership(from: &Value, to: &mut Value) {
    let labels = [MANAGED_BY, SET_HASH].map(|key| ("labels", key));
    let annotations = [RELEASE_NAME, RELEASE_NAMESPACE, SET_ID].map(|key| ("annotations", key));
    for (map, key) in labels.into_iter().chain(annotations) {
        if let Some(value) = from["metadata"][map].get(key) {
            object::set(to, &["metadata", map, key], value.clone());
        }
    }
}

pub fn release_of(live: &Value) -> Option<ReleaseKey> {
    Some(ReleaseKey::new(annotation(live, RELEASE_NAMESPACE)?, annotation(live, RELEASE_NAME)?))
}

/// Where Flux keeps the records of this object's `release`, if that is not in the release's namespace.
pub fn flux_records(live: &Value, release: &ReleaseKey) -> Option<ReleaseKey> {
    let namespace = live["metadata"]["labels"][FLUX_NAMESPACE].as_str()?;
    let is_of_release = release_of(live).as_ref() == Some(release);
    (is_of_release && namespace != release.namespace).then(|| ReleaseKey::new(namespace, &release.name))
}

/// Names the bundle that applied the object last; empty if none did.
pub fn set_id(live: &Value) -> &str {
    annotation(live, SET_ID).unwrap_or_default()
}

/// The other release that holds this object, unless a bundle made that one.
///
/// What another bundle applied may be adopted: whether that bundle still claims it is asked separately.
pub fn foreign_release(live: &Value, release: &ReleaseKey) -> Option<ReleaseKey> {
    let has_set_id = ["default-", "fleet-agent-bootstrap"].iter().any(|prefix| set_id(live).starts_with(prefix));
    let is_from_a_bundle = has_set_id && !was_taken_by_helm(live);
    release_of(live).filter(|owner| owner != release && !is_from_a_bundle)
}

/// Helm leaves a bundle's set ID on an object that it takes over, so only the author of the release's name tells.
fn was_taken_by_helm(live: &Value) -> bool {
    let field = format!("f:{RELEASE_NAME}");
    let entries = object::managed_fields(live).iter();
    let authors = entries.filter(|entry| entry["fieldsV1"]["f:metadata"]["f:annotations"][&field].is_object());
    let authors: Vec<&str> = authors.map(|entry| text(entry, "/manager")).collect();
    !authors.contains(&FIELD_MANAGER) && authors.iter().any(|author| author.contains("helm"))
}

/// Why an install without `takeOwnership` must leave this object alone, if it must.
pub fn refusal_to_adopt(live: &Value, release: &ReleaseKey) -> Option<String> {
    if release_of(live).is_none() {
        return Some("exists already and belongs to no release".into());
    }
    foreign_release(live, release).map(|owner| format!("belongs to the Helm release {owner}"))
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    fn live(release: &str, annotations: Value) -> Value {
        let mut live = json!({"metadata": {"annotations": annotations}});
        if !release.is_empty() {
            set_release(&mut live, &ReleaseKey::new("apps", release));
        }
        live
    }

    #[rstest]
    #[case::moved_from_a_bundle("fleetagent", false)]
    #[case::restored_from_a_backup("velero", false)]
    #[case::taken_by_the_helm_command("helm", true)]
    fn a_set_id_does_not_outweigh_a_later_release(#[case] manager: &str, #[case] is_foreign: bool) {
        let mut live = live("other", json!({SET_ID: "default-shop"}));
        let fields = json!({"f:metadata": {"f:annotations": {"f:meta.helm.sh/release-name": {}}}});
        live["metadata"]["managedFields"] = json!([{"manager": manager, "fieldsV1": fields}]);
        assert_eq!(foreign_release(&live, &ReleaseKey::new("apps", "shop")).is_some(), is_foreign);
    }

    #[rstest]
    #[case::ours("shop", json!({}), true)]
    #[case::made_by_hand("", json!({}), false)]
    #[case::of_the_helm_command("other", json!({}), false)]
    #[case::of_another_bundle("other", json!({SET_ID: "default-other"}), true)]
    #[case::of_another_controller("", json!({SET_ID: "default-thing"}), false)]
    fn who_may_adopt(#[case] release: &str, #[case] annotations: Value, #[case] may_adopt: bool) {
        let ours = ReleaseKey::new("apps", "shop");
        assert_eq!(refusal_to_adopt(&live(release, annotations), &ours).is_none(), may_adopt);
    }
}
