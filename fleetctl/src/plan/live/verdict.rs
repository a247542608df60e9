//! What happens to one object, given what is live. `planned` is what the manifests alone said of it. Pure.

use fleet_apply::{object, ownership};
use fleet_crds::labels::{SET_HASH, annotation::SET_ID};
use fleet_crds::names;
use fleet_render::Removal;
use serde_json::Value;

use super::prediction::Rejection;
use crate::plan::impact::{self, LAST_APPLIED};
use crate::plan::masking::Mask;
use crate::plan::objects::PlacedObject;
use crate::plan::report::{Action, Change, Impact};

pub const ADVICE: &str = "set helm.takeOwnership to take it over";

/// Labels and annotations that only say which tool wrote an object.
const OWNERSHIP_MARKS: [&str; 13] = [
    SET_HASH,
    SET_ID,
    LAST_APPLIED,
    ownership::MANAGED_BY,
    ownership::RELEASE_NAME,
    ownership::RELEASE_NAMESPACE,
    "helm.toolkit.fluxcd.io/name",
    ownership::FLUX_NAMESPACE,
    "kustomize.toolkit.fluxcd.io/name",
    "kustomize.toolkit.fluxcd.io/namespace",
    "argocd.argoproj.io/instance",
    "argocd.argoproj.io/tracking-id",
    "argocd.argoproj.io/installation-id",
];

/// Why the agent would not take the object over.
pub fn refusal(new: &PlacedObject<'_>, live: &Value) -> Option<String> {
    // An upgrade adopts what belongs to no release.
    let is_free = new.bundle_change.is_upgrade && ownership::release_of(live).is_none();
    if new.version.takes_ownership() || is_free {
        return None;
    }
    ownership::refusal_to_adopt(live, &new.version.release_key())
}

pub fn is_of_another_bundle(new: &PlacedObject<'_>, live: &Value) -> bool {
    !ownership::set_id(live).is_empty() && !is_own(new, live)
}

/// An agent with a scope appends that to the set ID.
fn is_own(new: &PlacedObject<'_>, live: &Value) -> bool {
    let is_in_release = ownership::release_of(live) == Some(new.version.release_key());
    is_in_release && ownership::set_id(live).starts_with(&names::set_id(&new.bundle_change.bundle, ""))
}

pub fn of_absent(planned: Option<Change>, new: &PlacedObject<'_>, mask: &Mask) -> Change {
    match planned {
        Some(planned) if planned.action == Action::Create => Change { may_exist: false, ..planned },
        _ => {
            let diff = impact::diff(None, new.body.clone(), new.second_render.as_ref(), mask);
            Change { action: Action::Create, diff, ..new.empty_change() }
        }
    }
}

/// `result` is the answer to a dry run. `None` if the object is the bundle's already, and stays as it is.
pub fn of_update(new: &PlacedObject<'_>, live: &Value, result: &Value, mask: &Mask) -> Option<Change> {
    let [before, after] = [live, result].map(configuration);
    let origin = (!is_own(new, live)).then(|| match ownership::release_of(live) {
        Some(release) => format!("it is adopted from the release {release}"),
        None => "it is adopted".to_owned(),
    });
    if before == after {
        return origin.is_some().then(|| Change { action: Action::Adopt, ..new.empty_change() });
    }
    let (impact, consequence) = impact::of_change(&new.reference, &before, &after);
    let second_render = new.second_render.as_ref().map(|second| {
        let mut varied = after.clone();
        vary(&mut varied, &new.body, second);
        varied
    });
    let note = origin.into_iter().chain(consequence).collect::<Vec<_>>().join("; ");
    let diff = impact::diff(Some(before), after, second_render.as_ref(), mask);
    Some(Change { impact, note, diff, ..new.empty_change() })
}

/// With the problem that it is, unless the object may be made anew or that problem is known.
pub fn of_rejection(
    planned: Option<Change>,
    new: &PlacedObject<'_>,
    rejection: &Rejection,
    mask: &Mask,
) -> (Change, Option<String>) {
    let is_immutable =
        rejection.is_invalid && ["immutable", "Forbidden"].iter().any(|word| rejection.message.contains(word));
    let planned = planned.filter(|planned| planned.action == Action::Change).unwrap_or_else(|| new.empty_change());
    if is_immutable && planned.impact == Impact::Immutable {
        return (planned, None);
    }
    if is_immutable && impact::may_be_recreated(&new.body) {
        let note = "an immutable field changes, so the object is deleted and made anew".into();
        return (Change { impact: Impact::Immutable, note, ..planned }, None);
    }
    let note = match new.reference.kind.as_str() {
        // The API server may quote the whole object, and the mask passes over short values.
        "Secret" if is_immutable => "the cluster refuses a dry run, as an immutable field changes".to_owned(),
        "Secret" => "the cluster refuses a dry run, in words that may quote its data".to_owned(),
        _ => format!("the cluster refuses a dry run: {}", mask.message(&rejection.message)),
    };
    let problem = format!("{}: {}: {note}", planned.bundle, planned.object);
    let impact = if is_immutable { Impact::Immutable } else { planned.impact };
    (Change { impact, note, ..planned }, Some(problem))
}

/// The agent asks the live object, too, before it deletes it.
pub fn of_removal(planned: Change, old: &PlacedObject<'_>, live: &Value, removal: Removal) -> Change {
    let note = if ownership::release_of(live) != Some(old.version.release_key()) {
        "it stays, as it no longer belongs to the release"
    } else if fleet_render::is_kept(live, removal) {
        "it stays, as it is marked to be kept"
    } else {
        return planned;
    };
    Change { action: Action::Leave, note: note.into(), ..old.empty_change() }
}

/// The object without its status, the API server's bookkeeping and the marks of its owner.
fn configuration(live: &Value) -> Value {
    let mut body = live.clone();
    if let Some(fields) = body.as_object_mut() {
        fields.retain(|field, _| !["status", "metadata"].contains(&field.as_str()));
    }
    for (field, value) in live["metadata"].as_object().into_iter().flatten() {
        match (field.as_str(), value) {
            ("name" | "namespace" | "finalizers" | "ownerReferences", _) => {
                object::set(&mut body, &["metadata", field], value.clone());
            }
            ("labels" | "annotations", Value::Object(entries)) => {
                for (key, value) in entries.iter().filter(|(key, _)| !is_bookkeeping(key)) {
                    object::set(&mut body, &["metadata", field, key], value.clone());
                }
            }
            _ => {}
        }
    }
    body
}

fn is_bookkeeping(key: &str) -> bool {
    OWNERSHIP_MARKS.contains(&key) || key == "deprecated.daemonset.template.generation"
}

/// Gives `result` the second render's values wherever two renders differ.
fn vary(result: &mut Value, first: &Value, second: &Value) {
    match result {
        _ if first == second => {}
        Value::Object(fields) => fields.iter_mut().for_each(|(key, field)| vary(field, &first[key], &second[key])),
        Value::Array(items) => {
            items.iter_mut().enumerate().for_each(|(index, item)| vary(item, &first[index], &second[index]));
        }
        _ => *result = second.clone(),
    }
}
