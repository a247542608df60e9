//! Lets the deployed revision stand for a new deployment ID that changes nothing for this cluster.
//!
//! The ID covers all of a bundle's files, those for other clusters too. If the result here is the same, only the
//! revision's record is rewritten: no hook runs, and no object is written.

use fleet_crds::{BundleDeployment, BundleDeploymentOptions, names};
use fleet_render::{Hook, PackedRender};
use serde_json::json;

use super::{begin, crds, hooks};
use crate::compat;
use crate::context::ReconcileContext;
use crate::deployment::DeploymentExt;
use crate::desired::{Inputs, rendering};
use crate::error::Result;
use crate::release::{Digests, History, Release, State};

pub enum Comparison {
    /// The newest revision now stands for the deployment.
    Unchanged,
    /// It takes a new revision. That can use the render that showed it, if there was one.
    Changed(Option<Box<Result<rendering::Output>>>),
}

pub async fn keep_revision_if_unchanged(
    context: &mut ReconcileContext<'_>,
    deployment: &BundleDeployment,
    inputs: &Inputs,
    history: &mut History,
) -> Result<Comparison> {
    let is_candidate = |newest: &Release| newest.bundle() == context.name && may_stand_for(newest, deployment, inputs);
    // Another bundle may have taken an object while this one seemed to drop it. Only a deploy takes it back.
    let has_lost_objects = context.agent.monitor.health(context.name).is_some_and(|health| health.has_lost_objects);
    if !history.newest().is_some_and(is_candidate) || has_lost_objects {
        return Ok(Comparison::Changed(None));
    }
    let render = rendering::render(context, deployment, inputs, history).await;
    let Some(newest) = history.newest_mut() else { return Ok(Comparison::Changed(None)) };
    match render {
        Ok(output) if is_same(context, deployment, newest, &output.rendered).await? => {
            carry_over(context, deployment, inputs, newest, output).await?;
            Ok(Comparison::Unchanged)
        }
        // A template may look a copy up, and a deploy first restores any that is missing.
        _ if !inputs.copies.is_empty() => Ok(Comparison::Changed(None)),
        render => Ok(Comparison::Changed(Some(Box::new(render)))),
    }
}

/// What a revision records, so that a later deployment can be compared with it.
pub fn digests(options: &BundleDeploymentOptions, rendered: &PackedRender) -> Digests {
    Digests { options: options_digest(options), crds: crds_digest(rendered), consumed: rendered.consumed.clone() }
}

/// Whether nothing but a difference in the render could call for a new revision.
fn may_stand_for(release: &Release, deployment: &BundleDeployment, inputs: &Inputs) -> bool {
    let progress = &release.progress;
    let is_sound =
        release.is_trusted && release.state() == State::Deployed && !compat::releases::is_from_fleet(release);
    let has_same_options = match &progress.digests {
        Some(digests) => digests.options == options_digest(&deployment.spec.options),
        None => names::options_of(&progress.deployment_id) == names::options_of(&deployment.spec.deployment_id),
    };
    is_sound
        && !hooks::are_tests_due(deployment, release)
        && has_same_options
        && inputs.digest_under(&progress.deployment_id, deployment) == progress.inputs
}

/// Of all options but those that only the render or the monitor reads. So one that is added later counts.
fn options_digest(options: &BundleDeploymentOptions) -> String {
    let mut options = BundleDeploymentOptions {
        yaml: None,
        kustomize: None,
        substitute: None,
        diff: None,
        ignore: None,
        correct_drift: None,
        health: Vec::new(),
        ..options.clone()
    };
    let helm = options.helm.get_or_insert_default();
    helm.chart.clear();
    helm.repo.clear();
    helm.version.clear();
    helm.values = None;
    helm.values_files.clear();
    helm.template_values.clear();
    names::sha256(json!(options).to_string())
}

fn crds_digest(rendered: &PackedRender) -> String {
    let bodies: Vec<_> = rendered.crds.iter().map(|crd| crd.value.unpack().to_string()).collect();
    names::sha256(format!("[{}]", bodies.join(",")))
}

async fn is_same(
    context: &ReconcileContext<'_>,
    deployment: &BundleDeployment,
    release: &Release,
    rendered: &PackedRender,
) -> Result<bool> {
    if !has_same_result(release, rendered) {
        return Ok(false);
    }
    match &release.progress.digests {
        Some(digests) => Ok(digests.crds == crds_digest(rendered)),
        // An upgrade does no more with `crds/` than create what is missing.
        None => crds::all_exist(context, deployment, &rendered.crds).await,
    }
}

/// Either the render has read the same as the revision's did, or it has made the same of it.
fn has_same_result(release: &Release, rendered: &PackedRender) -> bool {
    let bundle = release.bundle();
    if fleet_render::chart_name(&release.chart, bundle) != fleet_render::chart_name(&rendered.chart, bundle) {
        return false;
    }
    let consumed = release.progress.digests.as_ref().and_then(|digests| digests.consumed.as_ref());
    if consumed.is_some() && consumed == rendered.consumed.as_ref() {
        return true;
    }
    let without_path = |hook: &Hook| Hook { path: String::new(), ..hook.clone() };
    let recorded_hooks = release.hooks.iter().map(|stored| without_path(&stored.hook));
    recorded_hooks.eq(rendered.hooks.iter().map(without_path))
        && fleet_render::manifest::has_same_objects(release.manifest.as_str(), &rendered.manifest)
}

/// The manifest and the hooks stay as they were deployed, with the random values of that time.
async fn carry_over(
    context: &mut ReconcileContext<'_>,
    deployment: &BundleDeployment,
    inputs: &Inputs,
    release: &mut Release,
    output: rendering::Output,
) -> Result {
    let progress = &mut release.progress;
    if output.confidential && !progress.confidential {
        progress.confidential = true;
        context.cache.monitored_revision = None;
    }
    if !output.public_images.is_subset(&progress.public_images) {
        progress.public_images.extend(output.public_images);
        context.cache.monitored_revision = None;
    }
    progress.inputs.clone_from(&inputs.digest);
    progress.digests = Some(digests(&deployment.spec.options, &output.rendered));
    progress.failed_attempt = None;
    if !deployment.is_rolled_back() {
        progress.pending_prunes.append(&mut progress.retained);
    }
    release.config = output.rendered.config;
    release.set_render_warnings(output.rendered.warnings);
    begin::record_deployment(context, deployment, release);
    context.save(release).await?;
    tracing::info!(release = %release.revision_name(), "the change does not concern this cluster");
    Ok(())
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::Value;

    use super::*;

    fn deployment(id: &str, options: Value) -> BundleDeployment {
        serde_json::from_value(json!({"spec": {"deploymentID": id, "options": options}})).unwrap()
    }

    fn inputs(values_from: Vec<Value>) -> Inputs {
        Inputs { values_from, copies: Vec::new(), digest: String::new() }
    }

    fn deployed() -> Release {
        let deployment = deployment("s-1:a", json!({}));
        let mut release = Release { is_trusted: true, ..Release::default() };
        release.set_state(State::Deployed, "");
        release.progress.deployment_id = "s-1:a".into();
        release.progress.inputs = inputs(Vec::new()).digest_under("s-1:a", &deployment);
        release.progress.digests = Some(digests(&deployment.spec.options, &PackedRender::default()));
        release
    }

    #[rstest]
    #[case(json!({}), true)]
    #[case(json!({"helm": {"values": {"a": 1}}, "kustomize": {"dir": "b"}}), true)]
    #[case(json!({"substitute": {"enabled": true, "variables": {"a": "1"}}}), true)]
    #[case(json!({"forceSyncGeneration": 1}), false)]
    #[case(json!({"keepResources": true}), false)]
    #[case(json!({"serviceAccount": "a"}), false)]
    #[case(json!({"namespaceLabels": {"a": "b"}}), false)]
    #[case(json!({"downstreamResources": [{"kind": "Secret", "name": "a"}]}), false)]
    #[case(json!({"helm": {"takeOwnership": true}}), false)]
    fn only_options_that_the_render_reflects_may_differ(#[case] options: Value, #[case] expected: bool) {
        assert_eq!(may_stand_for(&deployed(), &deployment("s-2:b", options), &inputs(Vec::new())), expected);
    }

    #[test]
    fn other_values_from_the_cluster_call_for_a_revision() {
        assert!(!may_stand_for(&deployed(), &deployment("s-2:a", json!({})), &inputs(vec![json!({"a": 1})])));
    }

    #[rstest]
    #[case::failed(State::Failed, true)]
    #[case::pending(State::PendingUpgrade, true)]
    #[case::untrusted(State::Deployed, false)]
    fn only_a_trusted_success_may_stand(#[case] state: State, #[case] is_trusted: bool) {
        let mut release = Release { is_trusted, ..deployed() };
        release.set_state(state, "");
        assert!(!may_stand_for(&release, &deployment("s-2:a", json!({})), &inputs(Vec::new())));
    }

    #[rstest]
    #[case("s-2:a", true)]
    #[case("s-2:b", false)]
    fn a_record_without_digests_goes_by_its_deployment_id(#[case] id: &str, #[case] expected: bool) {
        let mut release = deployed();
        release.progress.digests = None;
        assert_eq!(may_stand_for(&release, &deployment(id, json!({})), &inputs(Vec::new())), expected);
    }

    #[rstest]
    #[case::same_output("a: 1", "1.0.0", true)]
    #[case::other_output("a: 2", "1.0.0", false)]
    #[case::other_chart_version("a: 1", "1.0.1", false)]
    fn a_record_without_digests_goes_by_its_output(#[case] text: &str, #[case] version: &str, #[case] expected: bool) {
        let chart = |version: &str| json!({"metadata": {"name": "shop", "version": version}});
        let release =
            Release { manifest: "---\n# Source: a\na: 1\n".into(), chart: chart("1.0.0"), ..Release::default() };
        let manifest = format!("---\n# Source: renamed\n{text}\n");
        let rendered = PackedRender { manifest, chart: chart(version), ..PackedRender::default() };
        assert_eq!(has_same_result(&release, &rendered), expected);
    }
}
