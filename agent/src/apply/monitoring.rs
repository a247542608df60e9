//! Tells the monitor what a revision has applied, and what it has pruned.

use std::collections::HashSet;
use std::iter;

use fleet_crds::{BundleDeployment, HeldRemoval, names};
use fleet_render::Packed;
use kube::api::{ApiResource, GroupVersionKind};

use crate::context::ReconcileContext;
use crate::deployment::DeploymentExt;
use crate::monitor::{Tracked, TrackedObject};
use crate::release::Release;
use crate::release::manifest::ManifestObject;
use crate::removal::{Cause, DeletionRequest, OtherBundles};

/// `responses` are the API server's to the apply of the last of `objects`. The others were applied earlier.
pub async fn monitor_objects(
    context: &mut ReconcileContext<'_>,
    deployment: &BundleDeployment,
    release: &Release,
    objects: &[ManifestObject],
    responses: Vec<Packed>,
) {
    let mut completed_jobs = release.progress.completed_jobs.clone();
    if responses.is_empty() {
        completed_jobs.extend(deployment.status.completed_jobs.iter().cloned());
    }
    let applied_earlier = iter::repeat_n(None, objects.len().saturating_sub(responses.len()));
    let mut responses = applied_earlier.chain(responses.into_iter().map(Some));
    let mut tracked_objects = Vec::with_capacity(objects.len());
    for ManifestObject { reference, body, .. } in objects {
        let resource = match context.api.discovery().resolve(&reference.api_version, &reference.kind).await {
            Ok(kind) => kind.resource,
            // The monitor reports a kind that is not served, and notices when it is.
            Err(_) => {
                let version = reference.api_version.rsplit('/').next().unwrap_or_default();
                ApiResource::from_gvk(&GroupVersionKind::gvk(reference.group(), version, &reference.kind))
            }
        };
        tracked_objects.push(TrackedObject { resource, desired: body.clone(), response: responses.next().flatten() });
    }
    let tracked = Tracked {
        set_hash: names::set_hash(&context.agent.set_id(context.name)),
        options: &deployment.monitored_options(),
        objects: tracked_objects,
        completed_jobs,
        confidential: release.progress.confidential || deployment.reads_secrets(),
        public_images: release.progress.public_images.clone(),
    };
    context.agent.monitor.track(context.name, tracked);
    context.cache.monitored_revision = Some(release.revision_name());
}

/// Has the monitor report pruned objects that come back.
pub async fn monitor_pruned_objects(context: &ReconcileContext<'_>, release: &Release, dropped: Vec<ManifestObject>) {
    let request = DeletionRequest::without_approvals(context.name, release.key(), Cause::Prune);
    let references = dropped.iter().map(|object| &object.reference);
    let other_bundles = OtherBundles::observe_owners(context.agent, &request, references);
    let pending: HashSet<_> = release.progress.outside_manifest().map(|prune| prune.reference().identity()).collect();
    let mut pruned = Vec::new();
    // Of an object that outlasted its revision there is no manifest to watch for.
    for ManifestObject { reference, body, .. } in dropped.into_iter().filter(ManifestObject::has_body) {
        // An object of a kind whose deletion may need an approval is often left in place on purpose.
        let may_remain = HeldRemoval::may_hold(reference.group(), &reference.kind)
            || pending.contains(&reference.identity())
            || other_bundles.new_owner(&reference).is_some();
        if may_remain {
            continue;
        }
        if let Ok(kind) = context.api.discovery().resolve(&reference.api_version, &reference.kind).await {
            pruned.push(TrackedObject { resource: kind.resource, desired: body, response: None });
        }
    }
    context.agent.monitor.expect_gone(context.name, &pruned);
}
