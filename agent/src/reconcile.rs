//! Brings the cluster to what one BundleDeployment asks for.
//!
//! Any step may end the reconcile with an error that says what it waits for. The release records how far the work got,
//! so the next reconcile, in this process or another, carries on from there.

use std::sync::Arc;

use fleet_crds::BundleDeployment;
use jiff::Timestamp;

use crate::apply::Comparison;
use crate::compat::{self, DeletedDeployment, HubKind};
use crate::context::{DeployedRevision, ReconcileContext, RecordedInputs, siblings};
use crate::deployment::DeploymentExt;
use crate::desired::{self, Inputs, dependencies, restored_hub};
use crate::error::{ErrorKind, Reason, ReconcileError, Result, Wait};
use crate::release::manifest::{self, Origin};
use crate::release::{History, NextStep, Release, State};
use crate::{apply, removal, uninstall};

/// Returns `Ok(None)` if there is nothing to report, because the bundle is uninstalled or has only been staged.
pub async fn reconcile(
    context: &mut ReconcileContext<'_>,
    deployment: Option<Arc<BundleDeployment>>,
) -> Result<Option<DeployedRevision>> {
    context.agent.hub.unclaimed_releases.lock().remove(context.name);
    let Some(deployment) = deployment else {
        context.forget_deployment();
        uninstall::uninstall_bundle(context).await?;
        return Ok(None);
    };
    context.cache.if_deleted = match context.agent.hub_kind() {
        HubKind::Fleet => DeletedDeployment::LastSeenAs(deployment.clone()),
        HubKind::FleetRs => DeletedDeployment::default(),
    };
    context.cache.removal_seen_at = None;
    uninstall::close_cancelled_removal(context, &deployment).await?;

    let is_only_staged = deployment.spec.deployment_id.is_empty();
    if is_only_staged {
        return Ok(None);
    }
    let deployed = deploy(context, &deployment).await?;
    let deployed = removal::retry_pending_prunes(context, &deployment, deployed).await?;
    Ok(Some(deployed))
}

/// When there is nothing to do, this makes no request, unless the deployment has inputs to read.
async fn deploy(context: &mut ReconcileContext<'_>, deployment: &BundleDeployment) -> Result<DeployedRevision> {
    context.impersonate(&deployment.spec.options.service_account)?;
    let history = load_release_once(context, deployment).await?;
    context.agent.monitor.configure(context.name, &deployment.monitored_options());

    let current = current_revision(context, deployment);
    if deployment.is_frozen() || deployment.spec.waiting_for_values {
        return leave_unchanged(deployment, current);
    }
    let deployed = bring_up_to_date(context, deployment, current, history).await?;
    context.cache.deployed = Some(deployed.clone());
    context.cache.started_deployment_id = None;

    apply::correct_drift(context, deployment).await;
    uninstall::remove_former_releases(context, deployment).await?;
    require_dependencies_present(context, deployment)?;
    Ok(deployed)
}

/// The deployed revision, if it has the deployment ID that the hub asks for and its records are still there.
fn current_revision(context: &ReconcileContext<'_>, deployment: &BundleDeployment) -> Option<DeployedRevision> {
    let deployed = context.cache.deployed.as_ref()?;
    let is_current = deployed.deployment_id == deployment.spec.deployment_id
        && context.agent.releases.exists(&deployment.release_key())
        && context.agent.knows_desired_objects(deployment);
    is_current.then(|| deployed.clone())
}

/// The result for a deployment that the agent must not act on now.
fn leave_unchanged(deployment: &BundleDeployment, current: Option<DeployedRevision>) -> Result<DeployedRevision> {
    let spec = &deployment.spec;
    match current {
        Some(current) => Ok(current),
        None if spec.paused => Err(ReconcileError::waiting(Wait::Paused)),
        None if spec.off_schedule => Err(ReconcileError::waiting(Wait::OffSchedule)),
        None => Err(ReconcileError::waiting(Wait::ValuesSecret)),
    }
}

/// Installs or upgrades the release, unless the `current` revision was made from today's inputs.
///
/// `history` is the release's, if this reconcile has read it already.
async fn bring_up_to_date(
    context: &mut ReconcileContext<'_>,
    deployment: &BundleDeployment,
    current: Option<DeployedRevision>,
    history: Option<History>,
) -> Result<DeployedRevision> {
    // A dependency may be what provides the inputs, so a new deployment ID waits for it before they are read.
    if current.is_none() {
        require_dependencies_ready(context, deployment).await?;
    }
    let inputs = Inputs::gather(context, deployment).await?;
    if let Some(current) = current {
        if inputs.are_those_of(&current.inputs) {
            return Ok(DeployedRevision { inputs: RecordedInputs::Digest(inputs.digest), ..current });
        }
        require_dependencies_ready(context, deployment).await?;
    }
    apply::namespace::check_allowed(context, &deployment.spec.options).await?;
    let history = match history {
        Some(history) => history,
        None => context.history(&deployment.release_key()).await?,
    };
    converge(context, deployment, &inputs, history).await
}

/// Takes one step after the other, until the newest revision is deployed from these inputs.
async fn converge(
    context: &mut ReconcileContext<'_>,
    deployment: &BundleDeployment,
    inputs: &Inputs,
    mut history: History,
) -> Result<DeployedRevision> {
    loop {
        // A revision that another bundle made labels its objects as that bundle's, even if the inputs are the same.
        let Some(newest) = history.newest().filter(|newest| newest.bundle() == context.name) else {
            deploy_new_revision(context, deployment, inputs, &mut history).await?;
            continue;
        };
        match history.next_step(&inputs.digest, Timestamp::now()) {
            NextStep::UpToDate if apply::hooks::are_tests_due(deployment, newest) => {
                deploy_new_revision(context, deployment, inputs, &mut history).await?;
            }
            NextStep::UpToDate => {
                let deployed = DeployedRevision::of(newest);
                restore_claims_and_monitor(context, deployment, newest).await?;
                apply::supersede_and_trim(context, deployment, &mut history).await?;
                return Ok(deployed);
            }
            NextStep::Begin => deploy_new_revision(context, deployment, inputs, &mut history).await?,
            NextStep::Verify => {
                let is_verified = apply::verify(context, deployment, inputs, &mut history).await?;
                if !is_verified {
                    deploy_new_revision(context, deployment, inputs, &mut history).await?;
                }
            }
            NextStep::Resume => apply::advance(context, deployment, &mut history, None).await?,
            NextStep::Undo => apply::undo(context, &mut history).await?,
            NextStep::AwaitRetry(attempt) => return Err(apply::retry_error(&attempt, "push a fix or force an update")),
        }
    }
}

/// Makes none if the newest revision is just what the deployment asks for.
async fn deploy_new_revision(
    context: &mut ReconcileContext<'_>,
    deployment: &BundleDeployment,
    inputs: &Inputs,
    history: &mut History,
) -> Result {
    restored_hub::require_hub_is_current(context, deployment, history)?;
    let render = match apply::keep_revision_if_unchanged(context, deployment, inputs, history).await? {
        Comparison::Unchanged => return Ok(()),
        Comparison::Changed(render) => render.map(|render| *render),
    };
    let Some(prepared) = apply::begin(context, deployment, inputs, history, render).await? else { return Ok(()) };
    apply::advance(context, deployment, history, Some(prepared)).await
}

async fn require_dependencies_ready(context: &mut ReconcileContext<'_>, deployment: &BundleDeployment) -> Result {
    let has_started = context.cache.started_deployment_id.as_ref() == Some(&deployment.spec.deployment_id);
    if deployment.spec.depends_on.is_empty() || has_started {
        return Ok(());
    }
    // A commit that changes both bundles must not find the dependency ready at its old version.
    siblings::until_quiet_unless_complete(context.agent, deployment).await;
    let dependant = deployment.clone();
    let Err(waiting) = context.agent.require(move |agent| {
        dependencies::check_ready(&dependant, &agent.deployments(), |other| agent.is_only_pruning(other))
    }) else {
        return Ok(());
    };

    // Its siblings delete nothing until they know which objects this bundle wants.
    if !context.agent.knows_desired_objects(deployment)
        && siblings::any_may_delete(context.agent, deployment)
        && let Err(error) = desired::register_objects_early(context, deployment).await
    {
        match error.kind {
            // Rendering may well need the dependency. Then the siblings put their pruning off.
            ErrorKind::Failed(reason) if reason != Reason::Hub => {
                tracing::debug!("cannot render ahead of the dependencies: {}", error.message);
            }
            _ => return Err(error),
        }
    }
    Err(waiting)
}

/// Reports a dependency that was renamed or removed at once, and not only at the dependant's next change.
fn require_dependencies_present(context: &ReconcileContext<'_>, deployment: &BundleDeployment) -> Result {
    if deployment.spec.depends_on.is_empty() {
        return Ok(());
    }
    let dependant = deployment.clone();
    context.agent.require(move |agent| dependencies::check_present(&dependant, &agent.deployments()))
}

/// At the first reconcile of a release, picks up what an earlier process left. Returns the history if it was read.
async fn load_release_once(
    context: &mut ReconcileContext<'_>,
    deployment: &BundleDeployment,
) -> Result<Option<History>> {
    let key = deployment.release_key();
    if context.cache.loaded_release.as_ref() == Some(&key) {
        return Ok(None);
    }
    context.cache.deployed = None;
    context.cache.has_no_former_releases = false;
    let mut history = context.history(&key).await?;

    if let Some(newest) = history.newest().filter(|newest| newest.bundle() == context.name) {
        let mut revision = DeployedRevision::of(newest);
        if let Some(deployment_id) = compat::releases::deployment_id(newest, &deployment.status) {
            revision.deployment_id = deployment_id.to_owned();
            revision.inputs = RecordedInputs::FleetValues(newest.config.clone());
        }
        claim_and_monitor_applied(context, deployment, &history, &revision.deployment_id).await?;
        // An earlier agent may have deployed it without the tests.
        if newest.state() == State::Deployed && newest.is_trusted && !apply::hooks::are_tests_due(deployment, newest) {
            apply::supersede_and_trim(context, deployment, &mut history).await?;
            context.cache.deployed = Some(revision);
        }
    }
    context.cache.loaded_release = Some(key);
    Ok(Some(history))
}

/// Claims and monitors the objects of the last revision that was applied in full.
async fn claim_and_monitor_applied(
    context: &mut ReconcileContext<'_>,
    deployment: &BundleDeployment,
    history: &History,
    newest_deployment_id: &str,
) -> Result {
    let Some(applied) = history.last_applied() else { return Ok(()) };
    if !applied.is_trusted || applied.state() == State::Uninstalled {
        return Ok(());
    }
    let objects = manifest::objects(&context.api, applied, Origin::Stored).await?;
    // The objects of an older revision do not say what the newest wants, so they are registered under no ID.
    let is_newest = history.newest().is_some_and(|newest| newest.version == applied.version);
    let deployment_id = if is_newest { newest_deployment_id } else { "" };
    context.agent.register_desired_objects(context.name, deployment_id, &applied.key(), &objects);
    context.agent.claims.lock().grant(context.name);
    apply::monitor_objects(context, deployment, applied, &objects, Vec::new()).await;

    if is_newest
        && applied.state() == State::Deployed
        && let [.., previous, _] = history.revisions.as_slice()
        && previous.is_trusted
        && let Ok(previous_objects) = manifest::objects(&context.api, previous, Origin::Stored).await
    {
        apply::monitor_pruned_objects(context, applied, manifest::difference(previous_objects, &objects)).await;
    }
    Ok(())
}

/// When a commit is reverted before it became a revision, the claims and the monitor may still be that commit's.
async fn restore_claims_and_monitor(
    context: &mut ReconcileContext<'_>,
    deployment: &BundleDeployment,
    release: &Release,
) -> Result {
    let is_monitored = context.cache.monitored_revision == Some(release.revision_name());
    if is_monitored && context.agent.knows_desired_objects(deployment) {
        return Ok(());
    }
    let objects = manifest::objects(&context.api, release, Origin::Stored).await?;
    context.agent.register_desired_objects(context.name, &deployment.spec.deployment_id, &release.key(), &objects);
    context.agent.claims.lock().grant(context.name);
    if !is_monitored {
        apply::monitor_objects(context, deployment, release, &objects, Vec::new()).await;
    }
    Ok(())
}
