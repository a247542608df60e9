//! Opens a new revision: renders it, makes sure that its objects are this bundle's to write, and records the intent.

use fleet_crds::BundleDeployment;
use jiff::Timestamp;

use super::live_objects::LiveObjects;
use super::{conflicts, copies, crds, flux_records, history_limit, hooks, moves, namespace, unchanged};
use crate::compat::HubKind;
use crate::context::ReconcileContext;
use crate::deployment::{self, DeploymentExt};
use crate::desired::{self, Inputs, rendering};
use crate::error::{Result, Wait};
use crate::release::manifest::{self, ManifestObject, Origin};
use crate::release::{
    Action, CLIENT_SIDE, FailedAttempt, History, HookRun, ManifestText, Progress, Release, SERVER_SIDE, SaveOutcome,
    State, StoredHook, annotations,
};
use crate::removal;

/// A new revision's objects, and what the cluster held under their names a moment ago.
pub struct Prepared {
    pub(super) objects: Vec<ManifestObject>,
    pub(super) live: LiveObjects,
}

/// Appends a pending revision to the history. No object of the release is written here.
///
/// `render` is the result of rendering it, if the caller has done that. `None` means that the history has gained the
/// records of Flux instead, so the revision has to be begun again as an upgrade.
pub async fn begin(
    context: &mut ReconcileContext<'_>,
    deployment: &BundleDeployment,
    inputs: &Inputs,
    history: &mut History,
    render: Option<Result<rendering::Output>>,
) -> Result<Option<Prepared>> {
    if let Err(error) = conflicts::require_release_is_free(context, deployment, history) {
        // The uninstall that is in the way waits to hear which objects this bundle wants.
        if let Some(Wait::ReleaseUninstall { .. }) = error.wait() {
            desired::register_objects_early(context, deployment).await?;
        }
        return Err(error);
    }
    namespace::check_labels(context, &deployment.spec.options).await?;
    if let Some(newest) = history.newest_mut() {
        hooks::require_no_running_hook(context, newest, deployment::timeout(&deployment.spec.options)).await?;
    }
    copies::write(context, deployment, &inputs.copies).await?;

    let action = if history.last_success().is_some() { Action::Upgrade } else { Action::Install };
    let output = crds::install_and_render(context, deployment, inputs, history, action, render).await?;
    let mut release = new_revision(context, deployment, inputs, history, output, action);

    let origin = Origin::JustRendered { forces_namespace: deployment.spec.options.forces_namespace() };
    let objects = manifest::objects(&context.api, &release, origin).await?;
    if deployment.spec.options.forces_namespace() {
        hooks::check_forced_namespace(context, deployment, &release).await?;
    }
    let live = conflicts::claim_objects(context, deployment, &release, &objects).await?;
    if action == Action::Install && !deployment.helm().take_ownership {
        conflicts::check_may_adopt(&release, &objects, &live)?;
    }
    if history.revisions.is_empty() && deployment.helm().take_ownership {
        for mut inherited in flux_records::copies(context, deployment, &live).await? {
            save_new(context, deployment, &mut inherited, &objects).await?;
            history.revisions.push(inherited);
        }
        if !history.revisions.is_empty() {
            return Ok(None);
        }
    }
    release.progress.adopted = conflicts::adopts_any(context, history, &release, &objects, &live).await?;
    let set_id = context.agent.set_id(context.name);
    release.progress.moved_in = moves::moved_in(history.possibly_live(), &objects, &live, &set_id);
    if release.hooks.iter().any(|stored| stored.hook.is_argos()) {
        let previous = previous_objects(context, deployment, history.possibly_live()).await?;
        release.progress.became_hooks =
            hooks::former_objects(context, &release, manifest::difference(previous, &objects)).await?;
    }

    if let Some(overtaken) = history.newest_mut().filter(|newest| newest.is_pending()) {
        overtaken.set_state(State::Failed, "Superseded by a newer change");
        context.save(overtaken).await?;
    }
    history_limit::make_room(context, deployment, history).await?;
    save_new(context, deployment, &mut release, &objects).await?;
    history.revisions.push(release);
    Ok(Some(Prepared { objects, live }))
}

/// Creates the release's namespace if the record needs it.
async fn save_new(
    context: &mut ReconcileContext<'_>,
    deployment: &BundleDeployment,
    release: &mut Release,
    objects: &[ManifestObject],
) -> Result {
    if context.agent.releases.try_save(&context.api, release).await? == SaveOutcome::NamespaceMissing {
        namespace::create(context, deployment, objects).await?;
        context.save(release).await?;
    }
    Ok(())
}

/// The objects that the `earlier` revisions give a new one the right to delete.
pub(super) async fn previous_objects(
    context: &ReconcileContext<'_>,
    deployment: &BundleDeployment,
    earlier: &[Release],
) -> Result<Vec<ManifestObject>> {
    // The objects of a release that is taken over from the helm command do not name any bundle.
    if deployment.helm().take_ownership {
        manifest::objects_of_all(&context.api, earlier).await
    } else {
        removal::inventory(context, earlier).await
    }
}

fn new_revision(
    context: &ReconcileContext<'_>,
    deployment: &BundleDeployment,
    inputs: &Inputs,
    history: &History,
    output: rendering::Output,
    action: Action,
) -> Release {
    let key = deployment.release_key();
    let options = &deployment.spec.options;
    let rendered = output.rendered;
    let digests = unchanged::digests(options, &rendered);
    let mut release = Release {
        name: key.name,
        namespace: key.namespace,
        version: history.next_version(),
        chart: rendered.chart,
        config: rendered.config,
        manifest: ManifestText::rendered(rendered.manifest, rendered.objects),
        hooks: rendered.hooks.into_iter().map(|hook| StoredHook { hook, last_run: HookRun::default() }).collect(),
        apply_method: apply_method(deployment, history).into(),
        progress: Progress {
            inputs: inputs.digest.clone(),
            digests: Some(digests),
            action,
            failed_attempt: earlier_failure(history, inputs),
            confidential: output.confidential,
            public_images: output.public_images,
            has_copies: !inputs.copies.is_empty(),
            has_namespace_metadata: namespace::has_metadata(options),
            namespace_keys: namespace::metadata_keys(options),
            warnings: rendered.warnings,
            ..Progress::default()
        },
        is_trusted: true,
        ..Release::default()
    };
    release.set_state(action.pending_state(), &format!("Preparing {}", action.word()));
    let now = Timestamp::now().to_string();
    release.info.first_deployed = history.last_success().map_or(&now, |last| &last.info.first_deployed).clone();
    release.info.last_deployed = now;
    release.info.notes = rendered.notes;
    record_deployment(context, deployment, &mut release);
    release
}

/// The count of failures goes on for as long as the inputs stay the same.
fn earlier_failure(history: &History, inputs: &Inputs) -> Option<FailedAttempt> {
    let attempt = history.newest()?.progress.failed_attempt.as_ref()?;
    if attempt.inputs != inputs.digest {
        return None;
    }
    Some(FailedAttempt { undo_due: false, ..attempt.clone() })
}

/// As in Helm and Fleet, a release that began client-side stays so on record: its hooks may have unknown fields, and
/// whoever upgrades it next must expect them in its objects too.
fn apply_method(deployment: &BundleDeployment, history: &History) -> &'static str {
    let is_client_side = match history.last_success() {
        Some(last) => last.is_client_side(),
        None => deployment.helm().take_ownership,
    };
    if is_client_side { CLIENT_SIDE } else { SERVER_SIDE }
}

/// Records in a revision which deployment it was made for.
pub fn record_deployment(context: &ReconcileContext<'_>, deployment: &BundleDeployment, release: &mut Release) {
    let options = &deployment.spec.options;
    release.progress.deployment_id.clone_from(&deployment.spec.deployment_id);
    release.progress.deployment_uid = deployment.metadata.uid.clone().unwrap_or_default();
    release.progress.sequence = deployment.sync_marker().map_or(0, |marker| marker.sequence);
    release.progress.requires_bundle_removal = context.agent.hub_kind() == HubKind::FleetRs;
    release.annotate(annotations::BUNDLE, context.name);
    release.annotate(annotations::AGENT_NAMESPACE, &context.agent.namespace);
    release.annotate(annotations::SERVICE_ACCOUNT, &options.service_account);
    release.annotate(annotations::KEEP_RESOURCES, &options.keep_resources.to_string());
    if !deployment.commit().is_empty() {
        release.annotate(annotations::COMMIT, deployment.commit());
    }
}
