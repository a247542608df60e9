//! The release's namespace: whether a bundle may use it, its creation and its metadata.

use fleet_crds::{BundleDeployment, BundleDeploymentOptions};
use serde_json::{Value, json};

use crate::cluster::api::FIELD_MANAGER;
use crate::context::ReconcileContext;
use crate::error::{Reason, ReconcileError, Result};
use crate::object::{self, ObjectRef, text};
use crate::release::Release;
use crate::release::manifest::ManifestObject;

/// These labels decide what pods may do, in which the cluster's owner has the last word.
const POD_SECURITY: &str = "pod-security.kubernetes.io/";
const ENFORCE: &str = "pod-security.kubernetes.io/enforce";
const NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// Enforces `allowedTargetNamespaceSelector`.
pub async fn check_allowed(context: &mut ReconcileContext<'_>, options: &BundleDeploymentOptions) -> Result {
    let Some(selector) = &options.allowed_target_namespace_selector else { return Ok(()) };
    let name = options.release_namespace();
    let live = watch_and_read(context, name).await?;
    let problem = match live {
        Some(live) => {
            let labels = serde_json::from_value(live["metadata"]["labels"].clone()).unwrap_or_default();
            if selector.matches(&labels) {
                return Ok(());
            }
            "its labels do not match"
        }
        None => "it does not exist, and must already match",
    };
    Err(ReconcileError::failed(
        Reason::Apply,
        format!("the namespace {name} is not allowed: {problem} allowedTargetNamespaceSelector"),
    ))
}

/// Creates the release's namespace. If that is among the bundle's `objects`, it is made from its manifest.
pub async fn create(
    context: &ReconcileContext<'_>,
    deployment: &BundleDeployment,
    objects: &[ManifestObject],
) -> Result {
    let options = &deployment.spec.options;
    let name = options.release_namespace();
    let created = match objects.iter().find(|manifest| manifest.reference == ObjectRef::for_namespace(name)) {
        Some(manifest) => context.api.apply(&manifest.body.unpack()).await,
        None if options.create_namespace == Some(false) => {
            let message = format!("the namespace {name} does not exist, and createNamespace is false");
            return Err(ReconcileError::failed(Reason::Apply, message));
        }
        None => context.api.create(&with_metadata(json!({"name": name, "labels": {"name": name}}))).await,
    };
    match created {
        Err(error) if error.code() != 409 => {
            Err(ReconcileError::request(Reason::Apply, format_args!("create the namespace {name}"), &error))
        }
        _ => Ok(()),
    }
}

/// Whether [`create`], or Fleet, made it.
pub fn was_created_for_a_release(live: &Value) -> bool {
    let made_the_label = |entry: &Value| {
        entry["manager"] == FIELD_MANAGER && entry.pointer("/fieldsV1/f:metadata/f:labels/f:name").is_some()
    };
    object::managed_fields(live).iter().any(made_the_label)
}

pub fn has_metadata(options: &BundleDeploymentOptions) -> bool {
    !options.namespace_labels.is_empty() || !options.namespace_annotations.is_empty()
}

/// The labels and annotations that are removed when they leave git, whoever else has set them too.
pub fn metadata_keys(options: &BundleDeploymentOptions) -> Vec<String> {
    let labels = options.namespace_labels.keys().filter(|key| !is_reserved(key)).map(|key| format!("labels/{key}"));
    labels.chain(options.namespace_annotations.keys().map(|key| format!("annotations/{key}"))).collect()
}

/// Refuses a label that would let pods do more than the cluster's owner allows.
pub async fn check_labels(context: &mut ReconcileContext<'_>, options: &BundleDeploymentOptions) -> Result {
    if !options.namespace_labels.keys().any(|key| is_reserved(key)) {
        return Ok(());
    }
    let name = options.release_namespace();
    let mut live = watch_and_read(context, name).await?.unwrap_or_default();
    object::set(&mut live, &["metadata", "labels", NAME_LABEL], name);
    let manager = field_manager(options, context.name);
    let mut labels = options.namespace_labels.iter();
    let Some((key, _)) = labels.find(|(key, value)| !may_set(key, value, &live, &manager)) else { return Ok(()) };
    let message = format!(
        "namespaceLabels cannot set {key} to this value; move it to a Namespace manifest in the bundle, or have the \
         cluster's owner set it on the namespace {name}"
    );
    Err(ReconcileError::failed(Reason::Apply, message))
}

/// A bundle may restrict its own pods. It may neither lift all restrictions nor overrule what someone else has set.
fn may_set(key: &str, value: &str, live: &Value, manager: &str) -> bool {
    if !is_reserved(key) || object::label(live, key) == Some(value) {
        return true;
    }
    let is_set_by_others = |key: &str| {
        let entries = object::managed_fields(live).iter();
        let owners =
            entries.filter(|entry| entry["fieldsV1"]["f:metadata"]["f:labels"][format!("f:{key}")].is_object());
        let owners: Vec<&str> = owners.map(|entry| text(entry, "/manager")).collect();
        object::label(live, key).is_some() && owners != [manager]
    };
    let lifts_restrictions = key == ENFORCE && value == "privileged";
    // An old `enforce-version` weakens `enforce`.
    let weakens_level_of_others = key.starts_with(ENFORCE) && is_set_by_others(ENFORCE);
    !(lifts_restrictions || weakens_level_of_others || is_set_by_others(key))
}

fn field_manager(options: &BundleDeploymentOptions, bundle: &str) -> String {
    format!("{FIELD_MANAGER}/{}", options.release_name(bundle))
}

/// Each bundle applies under a field manager of its own, so it removes only keys that it set itself.
pub async fn apply_metadata(
    context: &mut ReconcileContext<'_>,
    deployment: &BundleDeployment,
    earlier: &[Release],
) -> Result {
    let options = &deployment.spec.options;
    if !has_metadata(options) && !earlier.iter().any(|release| release.progress.has_namespace_metadata) {
        return Ok(());
    }
    let name = options.release_namespace();
    check_labels(context, options).await?;
    let labels = &options.namespace_labels;
    let body = with_metadata(json!({"name": name, "labels": labels, "annotations": options.namespace_annotations}));
    let failed = |error| ReconcileError::request(Reason::Apply, format_args!("label the namespace {name}"), &error);
    let manager = field_manager(options, context.name);
    let live = context.api.apply_as(&manager, &body).await.map_err(failed)?;
    if let Some(patch) = patch_for_dropped_keys(&live, earlier) {
        context.api.merge(&ObjectRef::for_namespace(name), &patch).await.map_err(failed)?;
    }
    Ok(())
}

/// A key that has left git outlasts the apply if somebody has edited it. It stays only if some bundle still sets it.
fn patch_for_dropped_keys(live: &Value, earlier: &[Release]) -> Option<Value> {
    let mut bundles_entries = Vec::from_iter(object::managed_fields(live));
    bundles_entries.retain(|entry| text(entry, "/manager").starts_with(FIELD_MANAGER));
    let mut patch = None;
    let keys = earlier.iter().filter(|release| release.is_trusted).flat_map(|release| &release.progress.namespace_keys);
    for (map, key) in keys.filter_map(|key| key.split_once('/')) {
        let sets_it =
            |entry: &&Value| entry["fieldsV1"]["f:metadata"][format!("f:{map}")][format!("f:{key}")].is_object();
        if live["metadata"][map][key].is_string() && !bundles_entries.iter().any(sets_it) {
            object::set(patch.get_or_insert_default(), &["metadata", map, key], Value::Null);
        }
    }
    patch
}

/// This serves the agent's own checks, so it reads as the agent and not as the bundle's account.
async fn watch_and_read(context: &mut ReconcileContext<'_>, name: &str) -> Result<Option<Value>> {
    let reference = ObjectRef::for_namespace(name);
    context.watch(&reference).await?;
    let live = context.agent.api.get(&reference).await;
    live.map_err(|error| ReconcileError::request(Reason::Apply, format_args!("read the namespace {name}"), &error))
}

fn with_metadata(metadata: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
}

fn is_reserved(label: &str) -> bool {
    label.starts_with(POD_SECURITY) || label == NAME_LABEL
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case::restricts_itself("enforce", "baseline", None, true)]
    #[case::changes_its_own("enforce", "baseline", Some("bundle"), true)]
    #[case::lifts_all("enforce", "privileged", None, false)]
    #[case::overrules_the_owner("enforce", "baseline", Some("owner"), false)]
    #[case::agrees_with_the_owner("enforce", "restricted", Some("owner"), true)]
    #[case::asks_for_old_rules("enforce-version", "v1.22", Some("owner"), false)]
    #[case::only_warns("warn", "baseline", Some("owner"), true)]
    fn pod_security_labels(
        #[case] key: &str,
        #[case] value: &str,
        #[case] setter: Option<&str>,
        #[case] allowed: bool,
    ) {
        let live = setter.map(|manager| {
            let fields = json!({"f:metadata": {"f:labels": {format!("f:{ENFORCE}"): {}}}});
            let managed_fields = json!([{"manager": manager, "fieldsV1": fields}]);
            json!({"metadata": {"labels": {ENFORCE: "restricted"}, "managedFields": managed_fields}})
        });
        assert_eq!(may_set(&format!("{POD_SECURITY}{key}"), value, &live.unwrap_or_default(), "bundle"), allowed);
    }
}
