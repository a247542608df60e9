//! What is sent for an object that exists.

use fleet_crds::BundleDeploymentOptions;
use fleet_health::drift::{ExemptedUpdate, Exemptions, Update};
use fleet_render::argo;
use serde_json::Value;

use crate::merge::{self, Path};
use crate::{object, ownership};

pub struct AdaptedUpdate {
    /// With live values in the fields that are exempt from drift.
    pub body: Value,
    /// JSON pointers to the live fields that are exempt from drift.
    pub exempt: Vec<String>,
    /// The live fields that the write has to remove.
    pub stale_fields: Vec<Path>,
    /// Server-side apply would leave one of them, or take too much, so a patch comes first.
    pub needs_patch: bool,
}

impl AdaptedUpdate {
    pub fn of(update: &Update, exemptions: &Exemptions) -> Self {
        let Update { desired, live, previous, .. } = *update;
        let ExemptedUpdate { mut body, exempt } = exemptions.apply_to_update(update);
        ownership::copy_ownership(desired, &mut body);

        let mut dropped_from_git = merge::dropped_from_git(live, &body, previous);
        // Taking an exempt field out of git is how it is handed to its controller.
        dropped_from_git.retain(|path| !exempt.contains(&path.pointer()));
        let displaced = merge::displaced(live, &body, previous);
        let needs_patch = !displaced.is_empty()
            || !dropped_from_git.iter().all(|path| merge::is_ours_alone(live, path))
            || merge::leaves_something_empty(live, &body, previous);
        Self { body, exempt, stale_fields: [dropped_from_git, displaced].concat(), needs_patch }
    }
}

/// Whether a deploy replaces the live object whole.
pub fn is_replaced(body: &Value, options: &BundleDeploymentOptions) -> bool {
    options.helm.as_ref().is_some_and(|helm| helm.force) || argo::has_sync_option(body, argo::REPLACE)
}

/// What is sent for an object that [is replaced](is_replaced).
pub fn replacement(body: &Value, live: &Value) -> Value {
    let mut whole = body.clone();
    // Finalizers are not configuration: dropping one would let a volume in use be deleted.
    for kept in ["finalizers", "uid", "resourceVersion"] {
        if whole["metadata"][kept].is_null() {
            object::set(&mut whole, &["metadata", kept], live["metadata"][kept].clone());
        }
    }
    whole
}
