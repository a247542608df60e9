//! What an installation uses that fleet-rs lacks, or would treat differently from Fleet.

use fleet_crds::{Bundle, BundleDeployment, Cluster, GitRepo, HelmOp, Schedule};
use fleet_registration::CONTROLLER;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Container, EnvVar, EnvVarSource};

use super::checks::wanted;
use super::finding::{Check, Severity, ok, problem, those_that_apply, warning};

const ERROR_MAPPING: &str = "CATTLE_WRANGLER_CHECK_GVK_ERROR_MAPPING";
const USE_HEALTH_RULES: &str = "Write `health` rules in fleet.yaml in its place.";

/// Our CRDs may outlast our controller, and Fleet's controller is stopped before a takeover.
pub fn runs_fleet(deployments: &[Deployment], missing_kinds: &[&str]) -> bool {
    let runs = |program: &str| containers(deployments).flat_map(words).any(|word| word == program);
    !runs(CONTROLLER) && (runs("fleetcontroller") || missing_kinds.contains(&"bundleremovals"))
}

pub fn installation(deployments: &[Deployment], has_rancher: bool, has_schedules: bool) -> Vec<Check> {
    let variables = || containers(deployments).flat_map(|container| container.env.iter().flatten());
    let is_set = |name: &str| variables().any(|variable| variable.name == name);
    let obeys_schedules = variables().any(|variable| variable.name == "EXPERIMENTAL_SCHEDULES" && is_true(variable));
    let skips_host_keys = containers(deployments).flat_map(words).any(|word| word == "--insecure-skip-host-key-checks");
    those_that_apply([
        (
            has_rancher,
            problem(
                "Rancher runs on this cluster, and installs Fleet's charts itself",
                "It would put Fleet back over fleet-rs. Take over only a Fleet that stands alone.",
            ),
        ),
        (
            skips_host_keys,
            problem(
                "SSH host keys are not checked, and fleet-rs always checks them",
                "Put them in additionalKnownHosts.",
            ),
        ),
        (
            is_set("PROXY_CA_BUNDLE"),
            problem("PROXY_CA_BUNDLE is unsupported", "Put the proxy's authority in each GitRepo's caBundle."),
        ),
        (is_set(ERROR_MAPPING), warning(format!("{ERROR_MAPPING} is unsupported"), USE_HEALTH_RULES)),
        (
            has_schedules && !obeys_schedules,
            warning(
                "there are Schedules, which Fleet may be ignoring and fleet-rs obeys",
                "Delete those that should not count.",
            ),
        ),
    ])
}

pub fn verdict(findings: &[Check]) -> Check {
    if findings.iter().any(|check| check.severity == Severity::Problem) {
        warning("fleet-rs can take over, but not with all that is in use", "Fix the problems above first.")
    } else {
        ok("fleet-rs can take over")
    }
}

pub fn unreadable() -> Check {
    problem("fleet-rs cannot read it, and leaves it as it is", "Look for a field of the wrong type.")
}

pub fn git_repo(git_repo: &GitRepo) -> Vec<Check> {
    let spec = &git_repo.spec;
    let has_helm_secret = !spec.helm_secret_name.is_empty() || !spec.helm_secret_name_for_paths.is_empty();
    let check = warning(
        "its Helm credentials are sent nowhere",
        "Set helmRepoURLRegex, which older versions of Fleet do without.",
    );
    those_that_apply([(has_helm_secret && spec.helm_repo_url_regex.is_empty(), check)])
}

pub fn helm_op(helm_op: &HelmOp) -> Vec<Check> {
    let fault = fleet_bundle::options::refuse_files_of_helm_op(&helm_op.spec.bundle).err();
    Vec::from_iter(fault.map(|fault| problem(format!("gets no changes: {fault}"), "What is deployed is left running.")))
}

pub fn bundle(bundle: &Bundle) -> Vec<Check> {
    let spec = &bundle.spec;

    let is_unread_archive = |chart: &str| {
        let path = chart.split('?').next().unwrap_or_default();
        path.contains("://") && [".bz2", ".tbz2", ".xz", ".txz", ".zst", ".tzst"].iter().any(|end| path.ends_with(end))
    };
    those_that_apply([
        (
            spec.all_options().filter_map(|options| options.helm.as_ref()).any(|helm| is_unread_archive(&helm.chart)),
            problem("chart archives in bz2, xz and zst are unsupported", "Publish the chart as a .tgz."),
        ),
        (
            spec.all_options()
                .filter_map(|options| options.correct_drift.as_ref())
                .any(|drift| drift.keep_fail_history),
            warning("correctDrift.keepFailHistory has no effect: a repair makes no revision", ""),
        ),
    ])
}

pub fn deployment(deployment: &BundleDeployment) -> Vec<Check> {
    let spec = &deployment.spec;
    let status = &deployment.status;
    // After an error that it takes for final, Fleet's agent reports the ID as applied, and no release.
    let is_applied = spec.deployment_id == status.applied_deployment_id && !status.release.is_empty();
    let is_due = !(is_applied || spec.deployment_id.is_empty() || spec.paused || spec.off_schedule);
    let finding = "Fleet has not applied its latest change. Our agent would, also over edits made by hand";
    those_that_apply([(is_due, warning(finding, "Pause the GitRepo if that change should wait."))])
}

pub fn cluster(cluster: &Cluster) -> Vec<Check> {
    let variables = &cluster.spec.agent_env_vars;
    let has_unknown_source = |source: &EnvVarSource| {
        let is_key = source.config_map_key_ref.is_some() || source.secret_key_ref.is_some();
        !is_key && source.field_ref.is_none() && source.resource_field_ref.is_none()
    };
    those_that_apply([
        (
            variables.iter().filter_map(|variable| variable.value_from.as_ref()).any(has_unknown_source),
            problem("fileKeyRef in agentEnvVars is unsupported", "Take the value from a ConfigMap or Secret."),
        ),
        (
            variables.iter().any(|variable| variable.name == ERROR_MAPPING),
            warning(format!("our agent ignores {ERROR_MAPPING}"), USE_HEALTH_RULES),
        ),
    ])
}

pub fn schedule(schedule: &Schedule) -> Vec<Check> {
    let text = schedule.spec.schedule.to_uppercase().replace("JUL", "").replace("WED", "");
    let is_beyond_us = !text.starts_with('@') && text.contains(['L', 'W', '#']);
    those_that_apply([(is_beyond_us, problem("L, W and # in a schedule are unsupported", "List the days."))])
}

fn containers(deployments: &[Deployment]) -> impl Iterator<Item = &Container> {
    let running = deployments.iter().filter(|deployment| wanted(deployment) > 0);
    running.filter_map(|deployment| deployment.spec.as_ref()?.template.spec.as_ref()).flat_map(|pod| &pod.containers)
}

fn words(container: &Container) -> impl Iterator<Item = &String> {
    container.command.iter().chain(&container.args).flatten()
}

fn is_true(variable: &EnvVar) -> bool {
    variable.value.as_ref().is_some_and(|value| ["1", "t", "true"].contains(&value.to_lowercase().as_str()))
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde::de::DeserializeOwned;
    use serde_json::{Value, from_value, json};

    use super::*;

    fn with_spec<K: DeserializeOwned>(spec: Value) -> K {
        from_value(json!({"spec": spec})).unwrap()
    }

    fn running(container: Value) -> Vec<Deployment> {
        vec![with_spec(json!({"template": {"spec": {"containers": [container]}}}))]
    }

    fn applied(id: &str, release: &str, paused: bool) -> BundleDeployment {
        let status = json!({"appliedDeploymentID": id, "release": release});
        from_value(json!({"spec": {"deploymentID": "new", "paused": paused}, "status": status})).unwrap()
    }

    #[rstest]
    #[case::fleet("fleetcontroller", &["bundleremovals"], true)]
    #[case::fleet_is_stopped("", &["bundleremovals"], true)]
    #[case::our_definitions_are_left("fleetcontroller", &[], true)]
    #[case::ours("fleet-controller", &[], false)]
    #[case::ours_with_fleets_definitions("fleet-controller", &["bundleremovals"], false)]
    fn whose_hub_it_is(#[case] program: &str, #[case] missing: &[&str], #[case] is_fleets: bool) {
        assert_eq!(runs_fleet(&running(json!({"command": [program]})), missing), is_fleets);
    }

    #[rstest]
    #[case(installation(&[], false, false), None)]
    #[case(installation(&[], true, false), Some("Rancher"))]
    #[case(installation(&[], false, true), Some("Schedules"))]
    #[case(installation(&running(json!({"env": [{"name": "EXPERIMENTAL_SCHEDULES", "value": "true"}]})), false, true), None)]
    #[case(installation(&running(json!({"args": ["--insecure-skip-host-key-checks"]})), false, false), Some("host keys"))]
    #[case(git_repo(&with_spec(json!({"repo": "r", "helmSecretName": "charts"}))), Some("sent nowhere"))]
    #[case(bundle(&with_spec(json!({"helm": {"chart": "https://example.com/a.tgz"}}))), None)]
    #[case(bundle(&with_spec(json!({"targets": [{"helm": {"chart": "https://example.com/a.tar.xz?b"}}]}))), Some("xz"))]
    #[case(deployment(&applied("new", "default/a:1", false)), None)]
    #[case(deployment(&applied("old", "default/a:1", true)), None)]
    #[case(deployment(&applied("old", "default/a:1", false)), Some("has not applied"))]
    #[case(deployment(&applied("new", "", false)), Some("has not applied"))]
    #[case(cluster(&with_spec(json!({"agentEnvVars": [{"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "a"}}}]}))), None)]
    #[case(cluster(&with_spec(json!({"agentEnvVars": [{"name": "A", "valueFrom": {"fileKeyRef": {}}}]}))), Some("fileKeyRef"))]
    #[case(schedule(&with_spec(json!({"schedule": "0 0 2 ? JUL Wed"}))), None)]
    #[case(schedule(&with_spec(json!({"schedule": "0 0 2 ? * FRI#2"}))), Some("L, W and #"))]
    fn each_lack_is_one_finding(#[case] findings: Vec<Check>, #[case] expected: Option<&str>) {
        assert_eq!(findings.len(), expected.iter().len(), "{findings:?}");
        assert!(expected.is_none_or(|words| findings[0].finding.contains(words)), "{findings:?}");
    }
}
