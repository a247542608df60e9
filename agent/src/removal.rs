//! Uninstalls releases: on the hub's order, or because their bundle has moved on to another.
//!
//! A release's records lie in a namespace that its tenant may write to. So the account, the release whose hooks
//! run and the namespace to delete all come from the hub, never from a record.

use std::time::Duration;

use fleet_crds::{BundleDeployment, BundleDeploymentOptions, BundleRemoval, HeldRemoval, names};
use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::Value;
use tokio::time::Instant;

use crate::brake::{self, Gate};
use crate::deployment::{self, Deployment};
use crate::halt::{Halt, Result, Retry, Severity, Topic};
use crate::manifest::{self, Item};
use crate::object::ObjectRef;
use crate::operation::{hooks, prune};
use crate::ownership::Removal;
use crate::pass::Pass;
use crate::release::{History, Release, ReleaseKey, Setback, State, annotations};
use crate::{copies, dependencies, namespace, ownership, reconcile, restores, siblings};

/// Stands in a setback for the inputs, of which an uninstall has none.
const UNINSTALL: &str = "uninstall";
const DEPENDANT_PATIENCE: Duration = Duration::from_secs(60);

/// Deals with a name that has no BundleDeployment.
pub async fn remove(pass: &mut Pass<'_>) -> Result {
    let agent = pass.agent;
    let releases = agent.releases.of_bundle(pass.name).await?;
    if releases.is_empty() && agent.order(pass.name).is_none() {
        return Ok(());
    }
    // The caches may lag, and they lack what does not parse; only the hub's own answers count.
    let order = if agent.confirm_orders().await? { agent.hub.get::<BundleRemoval>(pass.name).await? } else { None };
    if !agent.hub.lacks_deployment(pass.name).await? {
        return Ok(());
    }
    // Once the watch has brought this order, it has brought those of the dependants.
    if order.is_some() && agent.order(pass.name).is_none() {
        return Err(Halt::waiting(Topic::Hub, "waiting for the hub's other orders").retry(Retry::Backoff));
    }
    let last_seen = pass.memory.last_seen.clone();
    let last_given = match (&order, &last_seen) {
        (Some(order), _) => Some((&order.metadata, &order.spec.options)),
        (None, _) if agent.takes_orders() => return report_unclaimed(pass, &releases),
        (None, last_seen) => last_seen.as_ref().map(|last| (&last.metadata, &last.spec.options)),
    };

    if let Some((metadata, options)) = last_given {
        let ordered = order.as_ref().and_then(ResourceExt::creation_timestamp);
        siblings::until_rendered(pass, metadata, ordered.map_or_else(Timestamp::now, |time| time.0)).await?;
        pass.act_as_even_if_deleted(&options.service_account);
    }
    if let Some(order) = order.clone() {
        let patience =
            DEPENDANT_PATIENCE.checked_sub(pass.memory.ordered_since.get_or_insert_with(Instant::now).elapsed());
        Halt::unless_clear(agent, move |agent| {
            dependencies::check_live_dependants(&order, &agent.deployments(), patience)?;
            dependencies::check_removal(&order, &agent.orders())
        })?;
    }
    let options = last_given.map(|(_, options)| options);
    let mut is_kept = options.is_some_and(|options| options.keep_resources);
    for key in &releases {
        is_kept |= uninstall(pass, key, options, order.as_ref()).await?;
    }
    if let Some(options) = options.filter(|options| options.delete_namespace && !is_kept) {
        namespace::delete_if_unused(pass, options.release_namespace(), order.as_ref()).await?;
    }
    match &order {
        Some(order) => agent.hub.close(order).await,
        None => Ok(()),
    }
}

/// Removes what a bundle left under an earlier release name or namespace, once its present release is ready.
pub async fn retire_former_releases(pass: &mut Pass<'_>, deployment: &BundleDeployment) -> Result {
    if pass.memory.has_no_former_releases {
        return Ok(());
    }
    let mut former = pass.agent.releases.of_bundle(pass.name).await?;
    former.retain(|key| *key != deployment.release_key());
    if !former.is_empty() && !pass.agent.monitor.observation(pass.name).is_some_and(|seen| seen.ready) {
        pass.memory.wants_readiness = true;
        return Ok(());
    }
    let mut holds = Vec::new();
    for key in former {
        let mut history = pass.history(&key).await?;
        if history.newest().is_some_and(|newest| newest.bundle() == pass.name) && heir(pass, &key).is_none() {
            let is_kept = keeps_resources(pass, &history, Some(&deployment.spec.options));
            match if is_kept { None } else { retire(pass, deployment, &mut history).await? } {
                Some(hold) => holds.push(hold),
                None => forget(pass, &history).await?,
            }
        }
    }
    (pass.memory.has_no_former_releases, pass.memory.former_holds) = (holds.is_empty(), holds);
    Ok(())
}

/// Deletes the objects of a former release. Gives what awaits approval.
async fn retire(
    pass: &mut Pass<'_>,
    deployment: &BundleDeployment,
    history: &mut History,
) -> Result<Option<HeldRemoval>> {
    let items = manifest::items_of_all(&pass.api, history.possibly_live()).await?;
    let has_copies = history.0.iter().any(copies::may_exist_for);
    let Some(newest) = history.0.last_mut() else { return Ok(None) };
    if newest.state() != State::Uninstalling {
        siblings::until_rendered(pass, &deployment.metadata, Timestamp::now()).await?;
        // A revert must not take what is left of it for a release that is complete.
        newest.set_state(State::Uninstalling, "Deletion in progress");
        pass.agent.releases.save(&pass.api, newest).await?;
    }
    let key = newest.key();
    let spared = prune::remove_through(pass, &key, &items, Removal::Uninstall, Gate::of(deployment)).await?.spared;
    if has_copies && key.namespace != deployment.release_key().namespace {
        copies::remove(pass, &key.namespace, &[]).await?;
    }
    Ok(brake::unless_approved(pass, &key, spared, Removal::Uninstall, &newest.revision_name(), &deployment.metadata)
        .await?
        .1)
}

/// An order is about one BundleDeployment; a new one of the same name cancels it.
pub async fn close_cancelled_order(pass: &Pass<'_>, deployment: &BundleDeployment) -> Result {
    let is_cancelled = |order: &BundleRemoval| Some(&order.spec.deployment_uid) != deployment.metadata.uid.as_ref();
    let Some(order) = pass.agent.order(pass.name).filter(|order| is_cancelled(order)) else { return Ok(()) };
    // The cached deployment may be older than the order, not newer.
    match pass.agent.hub.get::<BundleDeployment>(pass.name).await? {
        Some(live) if live.metadata.uid == deployment.metadata.uid => pass.agent.hub.close(&order).await,
        _ => Ok(()),
    }
}

fn report_unclaimed(pass: &Pass<'_>, releases: &[ReleaseKey]) -> Result {
    for release in releases {
        pass.agent.hub.unclaimed_releases.lock().entry(pass.name.to_owned()).or_default().push(release.to_string());
        tracing::warn!(%release, "left running: the hub has neither a BundleDeployment nor a removal order for it");
    }
    Ok(())
}

/// `options` are unknown only under Fleet's hub, for a deployment that went while no agent ran.
/// Returns whether the objects were kept.
async fn uninstall(
    pass: &mut Pass<'_>,
    key: &ReleaseKey,
    options: Option<&BundleDeploymentOptions>,
    order: Option<&BundleRemoval>,
) -> Result<bool> {
    let mut history = pass.agent.releases.history(&pass.agent.api, key).await?;
    let Some(newest) = history.newest().filter(|newest| newest.bundle() == pass.name) else { return Ok(true) };
    if pass.agent.order(pass.name).is_some_and(|order| restores::is_outdated(&order, &newest.progress)) {
        return report_unclaimed(pass, std::slice::from_ref(key)).map(|()| true);
    }
    if options.is_none() {
        if newest.progress.removal_by_order {
            // This may be our own hub, half restored, and only look like Fleet's.
            return report_unclaimed(pass, std::slice::from_ref(key)).map(|()| true);
        }
        pass.act_as_even_if_deleted(newest.annotation(annotations::SERVICE_ACCOUNT));
    }
    if let Some(heir) = heir(pass, key).filter(|_| newest.state() != State::Uninstalling) {
        let message = format!("waiting for the bundle {heir} to take over the release {key}");
        return Err(Halt::waiting(Topic::Ownership, message).retry(Retry::Backoff));
    }
    let is_kept = keeps_resources(pass, &history, options);
    if !is_kept {
        let items = manifest::items_of_all(&pass.api, history.possibly_live()).await?;
        let has_copies = history.0.iter().any(copies::may_exist_for);
        let hook_options = options.filter(|options| deployment::release_key(pass.name, options) == *key);
        let has_succeeded = history.last_success().is_some();
        if let Some(newest) = history.0.last_mut() {
            if newest.state() != State::Uninstalling {
                hooks::let_running_hook_end(pass, newest, options.and_then(deployment::timeout)).await?;
                newest.progress.skips_delete_hooks = !has_succeeded || has_moved(pass, newest, &items).await?;
                newest.set_state(State::Uninstalling, "Deletion in progress");
                pass.agent.releases.save(&pass.api, newest).await?;
            }
            let claimed = claimed_by_others(pass, &items);
            take_down(pass, newest, items, has_copies, hook_options, order).await?;
            until_taken_over(pass, key, &claimed).await?;
        }
    }
    forget(pass, &history).await?;
    tracing::info!(release = %key, objects_kept = is_kept, "uninstalled");
    Ok(is_kept)
}

/// Each with the bundle that wants it.
fn claimed_by_others(pass: &Pass<'_>, items: &[Item]) -> Vec<(ObjectRef, String)> {
    let peers = pass.agent.peers(pass.name);
    let claims = pass.agent.claims.lock();
    let claimed = |item: &Item| Some((item.reference.clone(), claims.claimant(&peers, &item.reference)?.name.clone()));
    items.iter().filter_map(claimed).collect()
}

/// The records stay while a moving object is still theirs. Should its new bundle drop it first, they delete it.
async fn until_taken_over(pass: &Pass<'_>, key: &ReleaseKey, claimed: &[(ObjectRef, String)]) -> Result {
    // An heir of the release waits for this uninstall, and finds the objects under its own name.
    if heir(pass, key).is_some() {
        return Ok(());
    }
    let live = pass.get_all(claimed.iter().map(|(reference, _)| reference).collect()).await?;
    let is_due = |live: &Value| prune::is_due(live, key, Removal::Uninstall);
    match claimed.iter().zip(live).find(|(_, live)| live.as_ref().is_some_and(is_due)) {
        Some(((reference, bundle), _)) => {
            let message = format!("waiting for the bundle {bundle} to take over {reference}");
            Err(Halt::waiting(Topic::Ownership, message).retry(Retry::Backoff))
        }
        None => Ok(()),
    }
}

/// Custom resources go first and are waited for, while the controllers that hold their finalizers still run.
async fn take_down(
    pass: &mut Pass<'_>,
    release: &mut Release,
    items: Vec<Item>,
    has_copies: bool,
    hook_options: Option<&BundleDeploymentOptions>,
    order: Option<&BundleRemoval>,
) -> Result {
    let (key, gate, mut spared) = (release.key(), Gate::of_order(order), Vec::new());
    let (namespaces, items): (Vec<Item>, Vec<Item>) =
        items.into_iter().partition(|item| item.reference.is("", "Namespace"));
    let (custom, built_in): (Vec<Item>, Vec<Item>) =
        items.into_iter().partition(|item| !fleet_crds::ObjectReference::is_kubernetes_group(item.reference.group()));
    run_hooks(pass, release, "pre-delete", hook_options).await?;
    for wave in [custom, built_in] {
        let pruned = prune::remove_through(pass, &key, &wave, Removal::Uninstall, gate).await?;
        spared.extend(pruned.spared);
        for lingering in pruned.lingering {
            pass.until_gone(&lingering).await?;
        }
    }
    run_hooks(pass, release, "post-delete", hook_options).await?;
    if has_copies {
        copies::remove(pass, &key.namespace, &[]).await?;
    }
    until_neighbours_have_left(pass, &namespaces)?;
    spared.extend(prune::remove_through(pass, &key, &namespaces, Removal::Uninstall, gate).await?.spared);
    let Some(order) = order else { return Ok(()) };
    let (_, hold) =
        brake::unless_approved(pass, &key, spared, Removal::Uninstall, &order.spec.deployment_uid, &order.metadata)
            .await?;
    hold.map_or(Ok(()), |hold| Err(brake::halt(hold)))
}

async fn run_hooks(
    pass: &mut Pass<'_>,
    release: &mut Release,
    event: &str,
    options: Option<&BundleDeploymentOptions>,
) -> Result {
    let Some(options) = options.filter(|_| !release.progress.skips_delete_hooks) else { return Ok(()) };
    let remedy = "remove the release with `helm uninstall --no-hooks`";
    release.progress.setback.take_if(|setback| setback.inputs != UNINSTALL);
    let is_early = |setback: &&Setback| setback.retry_at().is_none_or(|time| Timestamp::now() < time);
    if let Some(setback) = release.progress.setback.as_ref().filter(is_early) {
        pass.follow(&release.secret()).await?;
        return Err(reconcile::held(setback, remedy));
    }
    let outcome = hooks::run(pass, release, event, deployment::timeout(options)).await.map(drop).map_err(|halt| {
        if (halt.topic, halt.severity) != (Topic::Hook, Severity::Failed) {
            return halt;
        }
        let count = release.progress.setbacks() + 1;
        let setback =
            Setback { inputs: UNINSTALL.into(), count, at: Timestamp::now(), message: halt.message, undo_due: false };
        // The next pass finds the setback and follows the record.
        reconcile::held(release.progress.setback.insert(setback), remedy).retry(Retry::Backoff)
    });
    pass.agent.releases.save(&pass.api, release).await?;
    outcome
}

/// A namespace would take the records of other releases with it, before those have removed their objects elsewhere.
fn until_neighbours_have_left(pass: &Pass<'_>, namespaces: &[Item]) -> Result {
    let names: Vec<String> = namespaces.iter().map(|item| item.reference.name.clone()).collect();
    let Some(own) = pass.agent.order(pass.name) else { return Ok(()) };
    Halt::unless_clear(pass.agent, move |agent| {
        let is_inside = |other: &BundleRemoval| names.iter().any(|name| name == other.spec.options.release_namespace());
        let is_under_way = |other: &BundleRemoval| {
            agent.releases.exists(&deployment::release_key(&other.name_any(), &other.spec.options))
        };
        let mut others = agent.orders();
        others.retain(|other| other.metadata.name != own.metadata.name && is_under_way(other));
        // One that waits for this order must not be waited for in turn.
        match others.iter().find(|other| is_inside(other) && !dependencies::depends_on(&own, other)) {
            Some(other) => Err(Halt::waiting(
                Topic::Dependency,
                format!("waiting for the bundle {} to leave its namespace", other.name_any()),
            )),
            None => Ok(()),
        }
    })
}

/// A delete hook may destroy data, which must not happen to an application that only changes its bundle.
async fn has_moved(pass: &Pass<'_>, release: &Release, items: &[Item]) -> Result<bool> {
    if !release.hooks.iter().any(|stored| stored.hook.events.iter().any(|event| event.ends_with("-delete"))) {
        return Ok(false);
    }
    let references: Vec<_> =
        items.iter().map(|item| &item.reference).filter(|each| !each.is("", "Namespace")).collect();
    if references.iter().any(|reference| prune::is_wanted(pass, reference)) {
        return Ok(true);
    }
    let live = pass.get_all(references).await?;
    Ok(live.iter().flatten().any(|live| ownership::release_of(live).is_some_and(|owner| owner != release.key())))
}

/// The newest record goes last: it says whose release this is.
async fn forget(pass: &Pass<'_>, history: &History) -> Result {
    for release in &history.0 {
        pass.agent.releases.delete(&pass.api, release).await?;
    }
    Ok(())
}

fn heir(pass: &Pass<'_>, key: &ReleaseKey) -> Option<String> {
    let deployments = pass.agent.deployments();
    deployments
        .iter()
        .find(|other| other.name() != pass.name && other.release_key() == *key)
        .map(|heir| heir.name_any())
}

/// The agent never uninstalls itself.
fn keeps_resources(pass: &Pass<'_>, history: &History, options: Option<&BundleDeploymentOptions>) -> bool {
    pass.name.starts_with(names::AGENT_BUNDLE_PREFIX)
        || options.is_some_and(|options| options.keep_resources)
        || history.newest().is_some_and(|newest| newest.annotation(annotations::KEEP_RESOURCES) == "true")
}
