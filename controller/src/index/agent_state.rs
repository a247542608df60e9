//! How far an agent's reports can be trusted: whether it is in touch, and whether it is up to date.

use std::sync::Arc;

use fleet_crds::{AgentStatus, BundleDeploymentOptions, ClusterStatus, capability};
use jiff::Timestamp;

use crate::compat;

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AgentState {
    pub checked_in: bool,
    /// The cluster runs Rancher Fleet's agent, not ours.
    pub is_fleets: bool,
    /// Its last heartbeat, if it is offline.
    pub silent_since: Option<Timestamp>,
    pub has_lost_api_server: bool,
    /// A message that names the capabilities that the agent lacks, if it lacks any.
    pub skew: Option<Arc<str>>,
    pub lacks_health_rules: bool,
    pub lacks_helm_tests: bool,
    pub lacks_split_content: bool,
    pub lacks_kustomize_downloads: bool,
    pub lacks_substitute: bool,
    pub lacks_oci_storage: bool,
    pub lacks_chart_digests: bool,
}

impl AgentState {
    /// An ordinary heartbeat does not change the result. Every shard learns of an offline cluster from its status.
    pub fn of(status: &ClusterStatus) -> Self {
        let agent = &status.agent;
        let lacking = missing_capabilities(agent);
        let last_seen = agent.last_seen.as_ref().map(|time| time.0);
        Self {
            checked_in: last_seen.is_some(),
            is_fleets: compat::agents::is_fleets(agent),
            silent_since: if status.is_offline() { last_seen } else { None },
            has_lost_api_server: agent.has_lost_api_server(),
            skew: if lacking.is_empty() { None } else { skew(agent).map(Arc::from) },
            lacks_health_rules: lacking.contains(&capability::HEALTH_RULES),
            lacks_helm_tests: lacking.contains(&capability::HELM_TESTS),
            lacks_split_content: lacking.contains(&capability::SPLIT_CONTENT),
            lacks_kustomize_downloads: lacking.contains(&capability::KUSTOMIZE_DOWNLOADS),
            lacks_substitute: lacking.contains(&capability::SUBSTITUTE),
            lacks_oci_storage: lacking.contains(&capability::OCI_STORAGE),
            lacks_chart_digests: lacking.contains(&capability::CHART_DIGESTS),
        }
    }

    /// Says which check of these options the agent is too old to make.
    pub fn omitted_check(&self, options: &BundleDeploymentOptions) -> Option<&'static str> {
        capability::omitted_check(options, |name| match name {
            capability::HEALTH_RULES => self.lacks_health_rules,
            capability::HELM_TESTS => self.lacks_helm_tests,
            _ => false,
        })
    }

    /// It is offline, or has never checked in.
    pub fn is_absent(&self) -> bool {
        !self.checked_in || self.silent_since.is_some()
    }
}

pub fn why_offline(last_seen: Timestamp, has_lost_api_server: bool) -> String {
    if has_lost_api_server {
        format!("its API server does not answer its agent, which last reported at {last_seen:.0}")
    } else {
        format!("its agent last reported at {last_seen:.0}")
    }
}

/// How the agent differs from this controller, if it does.
pub fn skew(agent: &AgentStatus) -> Option<String> {
    let name = match agent.version.as_str() {
        "" => "the agent is Fleet's".to_owned(),
        version => format!("the agent is version {version:.40}"),
    };
    match missing_capabilities(agent)[..] {
        [] if agent.last_seen.is_none() || agent.version == VERSION => None,
        [] => Some(format!("{name}, while the controller is {VERSION}")),
        ref lacking => Some(format!("{name}, which lacks {} (the controller is {VERSION})", lacking.join(", "))),
    }
}

fn missing_capabilities(agent: &AgentStatus) -> Vec<&'static str> {
    let lacks = |wanted: &&str| agent.last_seen.is_some() && !agent.capabilities.iter().any(|had| had == wanted);
    let is_implied = |wanted: &&str| *wanted == capability::OCI_STORAGE && compat::agents::is_fleets(agent);
    capability::ALL.iter().copied().filter(|wanted| lacks(wanted) && !is_implied(wanted)).collect()
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::{Value, json};

    use super::*;

    fn agent(mut fields: Value) -> AgentStatus {
        fields["lastSeen"] = json!("2026-01-01T00:00:00Z");
        serde_json::from_value(fields).unwrap()
    }

    #[rstest]
    #[case::ours("1m", 240)]
    #[case::fleets("", 32 * 60)]
    #[case::very_frequent("1s", 10)]
    #[case::nonsense("often", 32 * 60)]
    fn each_agent_is_judged_by_its_own_interval(#[case] interval: &str, #[case] seconds: u64) {
        assert_eq!(agent(json!({"checkinInterval": interval})).silence_limit().as_secs(), seconds);
    }

    #[test]
    fn skew_names_the_version_and_what_it_lacks() {
        assert_eq!(skew(&AgentStatus::default()), None);
        assert_eq!(skew(&agent(json!({"version": VERSION, "capabilities": capability::ALL}))), None);
        let older = skew(&agent(json!({"version": "0.0.1", "capabilities": ["removals", "observedGeneration"]})));
        assert!(older.unwrap().starts_with("the agent is version 0.0.1, which lacks healthRules"));
    }
}
