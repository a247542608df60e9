//! Whose a live object is, and so whether a release may take it over or delete it.

pub use fleet_render::{Removal, is_kept};
use serde_json::Value;

use crate::object::{self, annotation};
use crate::release::ReleaseKey;

const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
const RELEASE_NAME: &str = "meta.helm.sh/release-name";
const RELEASE_NAMESPACE: &str = "meta.helm.sh/release-namespace";
const SET_ID: &str = "objectset.rio.cattle.io/id";

/// Adds the keys by which Helm knows an object as part of a release.
pub fn mark(body: &mut Value, release: &ReleaseKey) {
    object::set(body, &["metadata", "labels", MANAGED_BY], "Helm");
    object::set(body, &["metadata", "annotations", RELEASE_NAME], release.name.as_str());
    object::set(body, &["metadata", "annotations", RELEASE_NAMESPACE], release.namespace.as_str());
}

pub fn release_of(live: &Value) -> Option<ReleaseKey> {
    Some(ReleaseKey::new(annotation(live, RELEASE_NAMESPACE)?, annotation(live, RELEASE_NAME)?))
}

/// Names the bundle that applied the object last; empty if none did.
pub fn set_id(live: &Value) -> &str {
    annotation(live, SET_ID).unwrap_or_default()
}

/// Why an install without `takeOwnership` must leave this object alone, if it must.
///
/// What another bundle applied may be adopted: whether that bundle still claims it is asked separately.
pub fn refusal_to_adopt(live: &Value, release: &ReleaseKey) -> Option<String> {
    let from_a_bundle = ["default-", "fleet-agent-bootstrap"].iter().any(|prefix| set_id(live).starts_with(prefix));
    match release_of(live) {
        Some(owner) if owner == *release || from_a_bundle => None,
        Some(owner) => Some(format!("belongs to the Helm release {owner}")),
        None => Some("exists already and belongs to no release".into()),
    }
}

/// Why a release must not delete an object that it once applied, if it must not.
pub fn refusal_to_delete(live: &Value, release: &ReleaseKey, removal: Removal) -> Option<&'static str> {
    if release_of(live).as_ref() != Some(release) {
        return Some("it no longer belongs to this release");
    }
    is_kept(live, removal).then_some("it is marked to be kept")
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    fn live(release: &str, annotations: Value) -> Value {
        let mut live = json!({"metadata": {"annotations": annotations}});
        if !release.is_empty() {
            mark(&mut live, &ReleaseKey::new("apps", release));
        }
        live
    }

    #[rstest]
    #[case::ours("shop", json!({}), true, true)]
    #[case::made_by_hand("", json!({}), false, false)]
    #[case::of_the_helm_command("other", json!({}), false, false)]
    #[case::of_another_bundle("other", json!({SET_ID: "default-other"}), true, false)]
    #[case::of_another_controller("", json!({SET_ID: "default-thing"}), false, false)]
    #[case::kept("shop", json!({"helm.sh/resource-policy": " Keep"}), true, false)]
    fn who_may_adopt_and_delete(
        #[case] release: &str,
        #[case] annotations: Value,
        #[case] may_adopt: bool,
        #[case] may_delete: bool,
    ) {
        let (live, ours) = (live(release, annotations), ReleaseKey::new("apps", "shop"));
        assert_eq!(refusal_to_adopt(&live, &ours).is_none(), may_adopt);
        assert_eq!(refusal_to_delete(&live, &ours, Removal::Prune).is_none(), may_delete);
    }
}
