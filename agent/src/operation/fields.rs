//! Who owns which field of a live object, read from its `managedFields`.

use serde_json::{Map, Value, json};

use crate::api::FIELD_MANAGER;
use crate::object::{self, ObjectRef, text};

const HELM_MANAGER: &str = "helm";
const AUTOSCALER_MANAGER: &str = "kube-controller-manager";
const REPLICAS: &str = "/fieldsV1/f:spec/f:replicas";

/// The `managedFields` in which everything that Fleet or Helm wrote belongs to our server-side apply, or `None` if
/// that is so already. Without this, a field that leaves the manifest would stay live under its old owner.
pub fn folded(live: &Value) -> Option<Vec<Value>> {
    let is_predecessor =
        |entry: &&Value| [FIELD_MANAGER, HELM_MANAGER].contains(&text(entry, "/manager")) && is_main(entry);
    let (predecessors, others): (Vec<&Value>, Vec<&Value>) = entries(live).iter().partition(is_predecessor);
    if predecessors.iter().all(|entry| is_ours(entry)) {
        return None;
    }
    let mut ours = (*predecessors.iter().max_by_key(|entry| (is_ours(entry), text(entry, "/time")))?).clone();
    let mut fields = json!({});
    // Paths mean nothing outside the API version that they were recorded in.
    for entry in predecessors.iter().filter(|entry| entry["apiVersion"] == ours["apiVersion"]) {
        unite(&mut fields, &entry["fieldsV1"]);
    }
    object::set(&mut ours, &["manager"], FIELD_MANAGER);
    object::set(&mut ours, &["operation"], "Apply");
    object::set(&mut ours, &["fieldsV1"], fields);
    Some(others.into_iter().cloned().chain([ours]).collect())
}

/// The managers that an apply took fields from, which is to say whose edits it overwrote.
pub fn overwritten<'a>(before: &'a Value, after: &Value) -> Vec<&'a str> {
    let same = |a: &Value, b: &Value| ["manager", "operation", "subresource"].iter().all(|key| a[key] == b[key]);
    let lost_fields = |entry: &&Value| {
        let now = entries(after).iter().find(|other| same(entry, other));
        now.is_none_or(|now| size(&now["fieldsV1"]) < size(&entry["fieldsV1"]))
    };
    let mut managers: Vec<&str> = entries(before)
        .iter()
        .filter(|entry| text(entry, "/subresource") != "status")
        .filter(lost_fields)
        .map(|entry| text(entry, "/manager"))
        .filter(|manager| ![FIELD_MANAGER, HELM_MANAGER].contains(manager))
        .collect();
    managers.dedup();
    managers
}

/// The replica count to send in place of the manifest's, if an autoscaler is in charge of it.
///
/// Zero on either side switches an autoscaler off, so then the manifest counts.
pub fn autoscaled_replicas<'a>(
    desired: &Value,
    live: &Value,
    mut manifest: impl Iterator<Item = &'a Value>,
) -> Option<u64> {
    let replicas = live["spec"]["replicas"].as_u64().filter(|replicas| *replicas > 0)?;
    let mut owners = entries(live).iter().filter(|entry| entry.pointer(REPLICAS).is_some());
    let would_change = match desired["spec"]["replicas"].as_u64() {
        Some(wanted) => wanted > 0,
        // Letting go of a field that is ours alone would reset it to the default.
        None => owners.clone().any(is_ours),
    };
    let target = ObjectRef::of(desired);
    let scales_target = |object: &Value| {
        ObjectRef::of(object).is("autoscaling", "HorizontalPodAutoscaler")
            && text(object, "/metadata/namespace") == target.namespace
            && text(object, "/spec/scaleTargetRef/kind") == target.kind
            && text(object, "/spec/scaleTargetRef/name") == target.name
    };
    let autoscaled = owners.any(|entry| text(entry, "/manager") == AUTOSCALER_MANAGER) || manifest.any(scales_target);
    (would_change && autoscaled).then_some(replicas)
}

fn entries(live: &Value) -> &[Value] {
    object::items(live, "/metadata/managedFields")
}

fn is_main(entry: &Value) -> bool {
    text(entry, "/subresource").is_empty()
}

fn is_ours(entry: &Value) -> bool {
    text(entry, "/manager") == FIELD_MANAGER && text(entry, "/operation") == "Apply"
}

/// Adds one field set to another. A member is `{}`, or holds the key `.` if it also has children.
fn unite(into: &mut Value, from: &Value) {
    let (Value::Object(into), Value::Object(from)) = (into, from) else { return };
    for (key, theirs) in from {
        let Some(ours) = into.get_mut(key) else {
            into.insert(key.clone(), theirs.clone());
            continue;
        };
        let is_bare = |set: &Value| set.as_object().is_some_and(Map::is_empty);
        if is_bare(ours) != is_bare(theirs) {
            object::set(ours, &["."], json!({}));
        }
        unite(ours, theirs);
    }
}

fn size(fields: &Value) -> usize {
    fields.as_object().map_or(0, |fields| fields.values().map(|child| 1 + size(child)).sum())
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    fn entry(manager: &str, operation: &str, fields: Value) -> Value {
        json!({"manager": manager, "operation": operation, "apiVersion": "v1", "fieldsV1": fields})
    }

    fn live(entries: &[Value]) -> Value {
        json!({"metadata": {"managedFields": entries}, "spec": {"replicas": 7}})
    }

    #[test]
    fn client_side_writes_of_fleet_and_helm_become_ours() {
        let person = entry("kubectl-edit", "Update", json!({"f:data": {"f:c": {}}}));
        let before = live(&[
            entry("helm", "Update", json!({"f:data": {}})),
            entry("fleetagent", "Update", json!({"f:data": {"f:a": {}}})),
            person.clone(),
        ]);
        let after = folded(&before).unwrap();
        assert_eq!(after, [person, entry("fleetagent", "Apply", json!({"f:data": {".": {}, "f:a": {}}}))]);
        assert_eq!(folded(&live(&after)), None);
    }

    #[test]
    fn only_managers_that_lost_a_field_were_overwritten() {
        let kept = entry("injector", "Update", json!({"f:a": {}}));
        let before = live(&[kept.clone(), entry("kubectl-set", "Update", json!({"f:b": {}}))]);
        assert_eq!(overwritten(&before, &live(&[kept])), ["kubectl-set"]);
    }

    #[rstest]
    #[case::scaled_by_hand("kubectl", json!(2), false, None)]
    #[case::autoscaler_elsewhere("kube-controller-manager", json!(2), false, Some(7))]
    #[case::autoscaler_in_the_bundle("fleetagent", json!(2), true, Some(7))]
    #[case::switched_off("kube-controller-manager", json!(0), true, None)]
    #[case::handed_to_an_autoscaler("fleetagent", Value::Null, true, Some(7))]
    #[case::never_ours("kube-controller-manager", Value::Null, true, None)]
    fn an_autoscalers_count_is_kept(
        #[case] owner: &str,
        #[case] replicas: Value,
        #[case] in_bundle: bool,
        #[case] expected: Option<u64>,
    ) {
        let desired = json!({"kind": "Deployment", "metadata": {"name": "web"}, "spec": {"replicas": replicas}});
        let autoscaler = json!({
            "apiVersion": "autoscaling/v2",
            "kind": "HorizontalPodAutoscaler",
            "spec": {"scaleTargetRef": {"kind": "Deployment", "name": "web"}},
        });
        let live = live(&[entry(owner, "Apply", json!({"f:spec": {"f:replicas": {}}}))]);
        assert_eq!(autoscaled_replicas(&desired, &live, in_bundle.then_some(&autoscaler).into_iter()), expected);
    }
}
