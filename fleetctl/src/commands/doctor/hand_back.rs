//! What Fleet would lose, delete or fail on if it took the hub back. A problem blocks that; a warning does not.

use fleet_crds::condition::reason;
use fleet_crds::labels::annotation;
use fleet_crds::{Bundle, BundleDeployment, Cluster, GitRepo, SourceStatus, carried};
use kube::ResourceExt;

use super::finding::{Check, Severity, ok, problem, those_that_apply, warning};

const SETTLE_REMOVAL: &str = "Approve or revert it, or end what holds it: `fleetctl why` says what.";

pub fn verdict(findings: &[Check]) -> Check {
    if findings.iter().any(|check| check.severity == Severity::Problem) {
        warning("Fleet cannot take the hub back yet", "Fix the problems above first.")
    } else {
        ok("Fleet can take the hub back")
    }
}

/// For somebody who has not asked to go back: only what blocks it, and without a remedy.
pub fn as_notes(findings: Vec<Check>) -> impl Iterator<Item = Check> {
    findings.into_iter().filter(|check| check.severity == Severity::Problem).map(|check| Check {
        severity: Severity::Note,
        ..ok(format!("would block a hand-back to Fleet: {}", check.finding))
    })
}

pub fn open_removal() -> Check {
    problem(
        "still open, and Fleet knows no BundleRemovals",
        "Let the agent finish: `fleetctl status` says what it waits for.",
    )
}

pub fn git_repo(git_repo: &GitRepo) -> Vec<Check> {
    let rolls_back = git_repo.spec.auto_rollback.as_ref().is_some_and(|settings| settings.enabled);
    let own = those_that_apply([
        (
            git_repo.status.rollback.is_some(),
            problem("is rolled back, and Fleet would deploy the commit that failed", "Push a fix or a revert."),
        ),
        (
            git_repo.spec.image_commits().is_some_and(|settings| !settings.branch.is_empty()),
            problem("Fleet would push new image tags to the deployed branch", "Remove imageScanCommit."),
        ),
        (
            git_repo.spec.rollout_strategy.is_some(),
            problem("has a rolloutStrategy, which Fleet reads only in fleet.yaml", "Move it there."),
        ),
        (
            rolls_back || git_repo.spec.notifications.is_some(),
            warning("Fleet has no autoRollback and no notifications", ""),
        ),
        (git_repo.spec.commit_status.is_some(), warning("Fleet sets no commit statuses", "")),
    ]);
    own.into_iter().chain(source(&git_repo.status.common)).collect()
}

pub fn source(status: &SourceStatus) -> Vec<Check> {
    let has = |wanted: &str| status.problems.iter().any(|problem| problem.reason == wanted);
    those_that_apply([
        (
            !status.held_removals.is_empty() || has(reason::REMOVAL_HELD),
            problem("a deletion is held, and Fleet would not ask", SETTLE_REMOVAL),
        ),
        (
            has(reason::PATH_MISSING),
            problem("a path is missing, and Fleet would uninstall its bundles", "Fix the path."),
        ),
        (
            has(reason::READ_FAILED),
            problem("a folder cannot be read, which would stop Fleet on all", "Fix the folder."),
        ),
    ])
}

pub fn bundle(bundle: &Bundle) -> Vec<Check> {
    let spec = &bundle.spec;
    let carries = |prefix: &str| spec.resources.iter().any(|resource| resource.name.starts_with(prefix));
    let decoded = spec.resources.iter().filter_map(|file| Some((file.name.clone(), file.bytes().ok()?.into_owned())));
    let mut options = spec.all_options();
    let holds_removal = |hold: &fleet_crds::Hold| {
        hold.reason == reason::REMOVAL_HELD || hold.message.starts_with("its removal is held")
    };
    let is_paused_by_hand = spec.paused
        && bundle.annotations().contains_key(annotation::INPUTS)
        && !bundle.annotations().contains_key(annotation::PAUSED_BY);
    those_that_apply([
        (
            fleet_render::is_encrypted(&decoded.collect()),
            problem(
                "has files that SOPS encrypted, which Fleet cannot open",
                "Move the secrets out of git, or to an operator.",
            ),
        ),
        (
            carries(carried::REPOSITORY),
            problem(
                "uses a base or chart outside its folder, which Fleet does not read",
                "Move it into the bundle's folder.",
            ),
        ),
        (
            spec.split_content().is_some(),
            problem("is stored in parts, which Fleet cannot read", "Shrink or divide it until it fits in one object."),
        ),
        (
            bundle.status.holds.iter().any(holds_removal),
            problem("a removal is held, which Fleet would carry out at once", SETTLE_REMOVAL),
        ),
        (
            fleet_bundle::rollout::Stages::of(spec).has_gates(),
            problem(
                "has a partition with requireApproval, which Fleet ignores",
                "Promote what waits, and take the option out.",
            ),
        ),
        (
            bundle.status.holds.iter().any(|hold| hold.reason == reason::ROLLED_BACK),
            problem("has a version rolled back, which Fleet would deploy", "Push a fix or a revert."),
        ),
        (
            options.any(|options| !options.health.is_empty()),
            problem(
                "has `health` rules, which Fleet ignores",
                "Take them out, and see that rollouts do not rely on them.",
            ),
        ),
        (
            spec.all_options().any(|options| options.substitute.is_some()),
            problem("sets `substitute`, which Fleet ignores", "Write the values into overlays."),
        ),
        (
            spec.all_options().any(|options| options.helm.as_ref().is_some_and(|helm| helm.run_tests)),
            warning("Fleet ignores helm.runTests", ""),
        ),
        (
            spec.rollout_strategy.as_ref().is_some_and(|strategy| strategy.skip_offline),
            warning("Fleet ignores rolloutStrategy.skipOffline", ""),
        ),
        (
            spec.rollout_strategy.as_ref().is_some_and(|strategy| {
                strategy
                    .partitions
                    .iter()
                    .map(|each| &each.soak_time)
                    .chain([&strategy.soak_time])
                    .any(|time| !time.is_empty())
            }),
            warning("Fleet ignores rolloutStrategy.soakTime", ""),
        ),
        (
            is_paused_by_hand,
            warning("paused by hand, which Fleet undoes at the next commit", "Pause the GitRepo instead."),
        ),
        (was_forced(bundle), forced_update()),
    ])
}

pub fn deployment(deployment: &BundleDeployment) -> Vec<Check> {
    let finding = "its removal waits for a paused cluster or a Schedule, and Fleet would not finish it";
    let is_due = deployment.annotations().contains_key(annotation::REMOVAL_DUE);
    those_that_apply([(is_due, problem(finding, "Resume the cluster, or wait for its window."))])
}

pub fn cluster(cluster: &Cluster) -> Vec<Check> {
    let status = &cluster.status;
    those_that_apply([
        (
            !status.agent.unclaimed_releases.is_empty(),
            problem(
                "has releases without a deployment, which Fleet's agent would uninstall",
                "They are in status.agent.unclaimedReleases. Deploy them again, or uninstall them.",
            ),
        ),
        (
            cluster.metadata.deletion_timestamp.is_some() || cluster.annotations().contains_key(annotation::UNINSTALL),
            problem("is being removed", "Let `fleetctl cluster remove` finish."),
        ),
        (
            !status.agent_install_hash.is_empty() && !status.agent_migrated,
            warning("Fleet has never installed its agent there, and will, with a new registration. Workloads stay", ""),
        ),
        (was_forced(cluster), forced_update()),
    ])
}

fn was_forced(object: &impl ResourceExt) -> bool {
    object.annotations().get(annotation::FORCE_SYNC).is_some_and(|count| count != "0")
}

fn forced_update() -> Check {
    warning("has had a forced update that Fleet does not count, so it will be upgraded once more", "")
}

#[cfg(test)]
mod tests {
    use fleet_crds::BundleResource;
    use rstest::rstest;
    use serde::de::DeserializeOwned;
    use serde_json::{Value, json};

    use super::Severity::{Problem, Warning};
    use super::*;

    fn of<K: DeserializeOwned>(object: Value) -> K {
        serde_json::from_value(object).unwrap()
    }

    fn with_file(name: &str, content: &str) -> Vec<Check> {
        bundle(&of(json!({"spec": {"resources": [{"name": name, "content": content}]}})))
    }

    #[rstest]
    #[case(with_file("a.yaml", "kind: Secret"), None)]
    #[case(with_file("a.yaml", "kind: Secret\nsops: {mac: 'ENC[AES256_GCM,data:a]'}"), Some((Problem, "SOPS")))]
    #[case(with_file(".encrypted-values/a.yaml", ""), Some((Problem, "SOPS")))]
    #[case(bundle(&of(json!({"spec": {"resources": [BundleResource::reference(&"a".repeat(64))]}}))), Some((Problem, "in parts")))]
    #[case(with_file(".repository/base/a.yaml", ""), Some((Problem, "outside its folder")))]
    #[case(bundle(&of(json!({"spec": {"targets": [{"health": [{"kind": "Widget"}]}]}}))), Some((Problem, "health")))]
    #[case(bundle(&of(json!({"status": {"holds": [{"reason": "Paused", "message": "the bundle is paused"}]}}))), None)]
    #[case(bundle(&of(json!({"status": {"holds": [{"reason": "RemovalHeld"}]}}))), Some((Problem, "removal is held")))]
    #[case(bundle(&of(json!({"metadata": {"annotations": {annotation::FORCE_SYNC: "1"}}}))), Some((Warning, "forced")))]
    #[case(source(&of(json!({"problems": [{"reason": "FetchFailed"}]}))), None)]
    #[case(source(&of(json!({"problems": [{"reason": "PathMissing"}]}))), Some((Problem, "path is missing")))]
    #[case(source(&of(json!({"heldRemovals": [{"id": "1"}]}))), Some((Problem, "deletion is held")))]
    #[case(deployment(&of(json!({"metadata": {"annotations": {annotation::REMOVAL_DUE: ""}}}))), Some((Problem, "waits")))]
    #[case(cluster(&of(json!({"status": {"agent": {"unclaimedReleases": ["a/b"]}}}))), Some((Problem, "would uninstall")))]
    #[case(cluster(&of(json!({"status": {"agentInstallHash": "1", "agentMigrated": true}}))), None)]
    #[case(cluster(&of(json!({"status": {"agentInstallHash": "1"}}))), Some((Warning, "new registration")))]
    fn each_obstacle_is_one_finding(#[case] findings: Vec<Check>, #[case] expected: Option<(Severity, &str)>) {
        assert_eq!(findings.len(), expected.iter().len(), "{findings:?}");
        let fits = |(severity, words)| findings[0].severity == severity && findings[0].finding.contains::<&str>(words);
        assert!(expected.is_none_or(fits), "{findings:?}");
    }
}
