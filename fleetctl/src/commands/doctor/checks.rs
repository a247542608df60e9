//! What is right and wrong with an installation, from facts that were read before.

use std::collections::BTreeSet;

use fleet_crds::{Cluster, ClusterRegistration, ClusterRegistrationToken, Key, condition};
use fleet_explain::words::age;
use fleet_registration::{
    AGENT_CHOICE, AGENT_MANAGED, CONTROLLER, CONTROLLER_LEASE, Settings, TlsMode, leaderless_since,
};
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::version::Info;
use kube::ResourceExt;

use super::finding::{Check, CheckGroups, ok, problem, warning};

const OLDEST_KUBERNETES_MINOR: u32 = 29;

#[derive(Default)]
pub struct Facts {
    pub now: Timestamp,
    pub namespace: String,
    pub deployments: Vec<Deployment>,
    pub leases: Vec<Lease>,
    pub pod_trouble: Option<String>,
    /// `None` if the ConfigMap is missing.
    pub settings: Option<Result<Settings, String>>,
    /// The shards that sources are labelled for.
    pub shards: BTreeSet<String>,
    pub clusters: Vec<Cluster>,
    pub tokens: Vec<ClusterRegistrationToken>,
    pub requests: Vec<ClusterRegistration>,
}

pub fn kubernetes(version: &Info) -> Check {
    let finding = format!("the hub runs Kubernetes {}", version.git_version);
    match version.minor.trim_end_matches('+').parse::<u32>() {
        Ok(minor) if minor < OLDEST_KUBERNETES_MINOR => {
            warning(finding, format!("Upgrade it to 1.{OLDEST_KUBERNETES_MINOR} or later."))
        }
        _ => ok(finding),
    }
}

pub fn definitions(missing: &[&str]) -> Check {
    let remedy = "Run: helm upgrade --install fleet-crd charts/fleet-crd";
    match missing.len() {
        0 => ok("the CRDs are installed"),
        1..=3 => problem(format!("the CRDs are Fleet's or out of date: {} is not served", missing.join(", ")), remedy),
        _ => problem("the CRDs are not installed", remedy),
    }
}

pub fn installation(facts: &Facts) -> Vec<Check> {
    let mut checks = vec![controller(facts)];
    let has = |name: &str| facts.deployments.iter().any(|found| found.name_any() == name && wanted(found) > 0);
    for name in ["gitjob", "helmops"].into_iter().filter(|name| has(name)) {
        checks.push(problem(
            format!("Fleet's Deployment {name} still runs"),
            "Delete it: two controllers undo each other's work.",
        ));
    }
    for shard in facts.shards.iter().filter(|shard| !has(&format!("{CONTROLLER}-shard-{shard}"))) {
        checks.push(problem(
            format!("no controller runs for the shard {shard}"),
            "Add it to `shards` in the chart's values.",
        ));
    }
    checks.push(settings(&facts.settings));
    checks.extend(registrations(facts));
    checks.extend(agents(facts));
    checks
}

pub fn wanted(deployment: &Deployment) -> i32 {
    deployment.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(1)
}

fn controller(facts: &Facts) -> Check {
    let namespace = &facts.namespace;
    let Some(deployment) = facts.deployments.iter().find(|found| found.name_any() == CONTROLLER) else {
        let remedy = format!("Run: helm install fleet charts/fleet -n {namespace}, or pass --system-namespace.");
        return problem(format!("there is no controller in {namespace}"), remedy);
    };
    let see_log = format!("See: kubectl -n {namespace} logs -l app={CONTROLLER}");
    let ready = deployment.status.as_ref().and_then(|status| status.ready_replicas).unwrap_or_default();
    let count = format!("the controller has {ready} of {} pods ready", wanted(deployment));
    let lease = facts.leases.iter().find(|lease| lease.name_any() == CONTROLLER_LEASE);
    match (&facts.pod_trouble, lease.and_then(|lease| leaderless_since(lease, facts.now))) {
        (Some(trouble), _) if ready == 0 => problem(format!("{count}: {trouble}"), see_log),
        _ if ready == 0 => problem(count, see_log),
        (_, Some(time)) => problem(format!("no controller has led for {}", age(time, facts.now)), see_log),
        (Some(trouble), _) => warning(format!("{count}, and another does not start: {trouble}"), see_log),
        _ => ok(count),
    }
}

pub fn settings(settings: &Option<Result<Settings, String>>) -> Check {
    match settings {
        None => problem(format!("the ConfigMap {CONTROLLER} is missing"), "Upgrade the chart, which writes it."),
        Some(Err(error)) => problem(error, "Fix it; the controller keeps its earlier settings, but cannot restart."),
        Some(Ok(settings)) if settings.api_server_url.is_empty() => warning(
            "apiServerURL is not set, so tokens do not say where the hub is",
            "Set apiServerURL and apiServerCA in the chart. `fleetctl cluster add` works without them.",
        ),
        Some(Ok(settings)) if settings.api_server_ca.is_empty() && settings.agent_tls_mode == TlsMode::Strict => {
            problem(
                "agentTLSMode is strict and apiServerCA is not set, so new agents trust nothing",
                "Set apiServerCA in the chart.",
            )
        }
        Some(Ok(settings)) if !settings.api_server_ca.is_empty() && settings.agent_tls_mode == TlsMode::SystemStore => {
            warning(
                "agents trust public authorities before apiServerCA. With the chart's default, auto, they trust only that",
                "If apiServerURL has a public certificate, unset apiServerCA. Otherwise leave agentTLSMode at auto.",
            )
        }
        Some(Ok(settings)) => ok(format!("agents are told to connect to {}", settings.api_server_url)),
    }
}

fn registrations(facts: &Facts) -> Vec<Check> {
    let mut tokens = CheckGroups::default();
    let mut requests = CheckGroups::default();
    for token in &facts.tokens {
        // One that has only outlived its day has a finding of its own.
        let lacks_only_a_ttl = token.spec.ttl.is_empty() && !token.status.secret_name.is_empty();
        if !token.status.message.is_empty() && !lacks_only_a_ttl {
            tokens.add(token, problem(&token.status.message, ""));
        }
    }
    for request in facts.requests.iter().filter(|request| !request.status.granted) {
        let cause = if request.status.message.is_empty() { "not answered yet" } else { &request.status.message };
        requests.add(request, warning(cause, ""));
    }
    tokens.into_checks("token").into_iter().chain(requests.into_checks("registration")).collect()
}

fn agents(facts: &Facts) -> Vec<Check> {
    if facts.clusters.is_empty() {
        return vec![warning("no cluster has joined", "Run: fleetctl cluster add NAME --context CONTEXT")];
    }
    let granted = facts.requests.iter().filter(|request| request.status.granted);
    let registered: BTreeSet<_> =
        granted.map(|request| Key::new(&Key::of(request).namespace, &request.status.cluster_name)).collect();
    let mut groups = CheckGroups::default();
    let lease = facts.leases.iter().find(|lease| lease.name_any() == CONTROLLER_LEASE);
    let controller_runs = lease.is_some_and(|lease| leaderless_since(lease, facts.now).is_none());
    for cluster in &facts.clusters {
        // Only a running controller marks a cluster as offline.
        let is_overdue = !controller_runs && cluster.status.agent.is_overdue(facts.now);
        groups.add(cluster, agent(cluster, registered.contains(&Key::of(cluster)), is_overdue));
    }
    groups.into_checks("cluster")
}

fn agent(cluster: &Cluster, is_registered: bool, is_overdue: bool) -> Check {
    let status = &cluster.status;
    let agent = &cluster.status.agent;
    let see_log = "On the cluster, see the log of the Deployment fleet-agent.";
    let conditions = [condition::PROCESSED, condition::IMPORTED, AGENT_MANAGED].map(|name| status.conditions.get(name));
    let unmet = || conditions.into_iter().flatten().filter(|condition| !condition.is_true());
    if let Some(failed) = unmet().find(|condition| condition.is_false()) {
        problem(&failed.message, "")
    } else if agent.last_seen.is_none() {
        problem("no agent has checked in", see_log)
    } else if !is_registered {
        problem("the credential is revoked", "Run `fleetctl cluster add` again, or `fleetctl cluster remove`.")
    } else if status.is_offline() || is_overdue {
        problem("offline", see_log)
    } else if let Some(waiting) = unmet().next() {
        warning(&waiting.message, "")
    } else if agent.version.is_empty() {
        warning("Fleet's agent", format!("Annotate the Cluster with {AGENT_CHOICE}=fleet-rs to have it replaced."))
    } else {
        ok(format!("agent {} is checking in", agent.version))
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::{Value, from_value, json};

    use super::super::finding::Severity;
    use super::*;

    fn named<T: serde::de::DeserializeOwned>(name: &str, mut object: Value) -> T {
        object["metadata"] = json!({"name": name, "namespace": "shops"});
        from_value(object).unwrap()
    }

    fn healthy() -> Facts {
        let agent = json!({"lastSeen": "2026-01-01T00:00:00Z", "version": "1"});
        Facts {
            now: "2026-01-01T00:00:00Z".parse().unwrap(),
            deployments: vec![named(CONTROLLER, json!({"status": {"readyReplicas": 1}}))],
            settings: Some(Ok(Settings {
                api_server_url: "hub".into(),
                api_server_ca: "pem".into(),
                ..Settings::default()
            })),
            clusters: ["a", "b"].map(|name| named(name, json!({"status": {"agent": agent}}))).to_vec(),
            requests: ["a", "b"]
                .map(|name| named(name, json!({"status": {"granted": true, "clusterName": name}})))
                .to_vec(),
            ..Facts::default()
        }
    }

    fn stale_lease() -> Lease {
        named("fleet-controller-leader-election-shard", json!({"spec": {"renewTime": "2025-12-31T23:00:00.000000Z"}}))
    }

    #[rstest]
    #[case(|_: &mut Facts| {}, None)]
    #[case(|facts: &mut Facts| facts.deployments.clear(), Some("there is no controller"))]
    #[case(|facts: &mut Facts| facts.deployments[0].status = None, Some("0 of 1 pods"))]
    #[case(|facts: &mut Facts| facts.leases.push(stale_lease()), Some("no controller has led"))]
    #[case(|facts: &mut Facts| facts.deployments.push(named("gitjob", json!({}))), Some("gitjob still runs"))]
    #[case(|facts: &mut Facts| facts.shards = ["east".to_owned()].into(), Some("the shard east"))]
    #[case(|facts: &mut Facts| facts.settings = Some(Err("line 3".into())), Some("line 3"))]
    #[case(|facts: &mut Facts| facts.now += jiff::SignedDuration::from_hours(1), Some("offline"))]
    #[case(|facts: &mut Facts| facts.requests.clear(), Some("2 clusters (")) ]
    #[case(|facts: &mut Facts| facts.clusters[1].status.conditions.0 = vec![fleet_crds::Condition::new("Ready", false).because("Offline", "")], Some("b): offline"))]
    #[case(|facts: &mut Facts| facts.clusters[0].status.agent.version.clear(), Some("Fleet's agent"))]
    #[case(|facts: &mut Facts| facts.tokens.push(named("t", json!({"status": {"message": "bad ttl"}}))), Some("bad ttl"))]
    fn each_fault_is_one_finding(#[case] spoil: fn(&mut Facts), #[case] expected: Option<&str>) {
        let mut facts = healthy();
        spoil(&mut facts);
        let mut findings = installation(&facts);
        findings.retain(|check| check.severity != Severity::Ok);
        assert_eq!(findings.len(), expected.iter().len(), "{findings:?}");
        assert!(expected.is_none_or(|words| findings[0].finding.contains(words)), "{findings:?}");
    }
}
