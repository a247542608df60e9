//! The built-in rules for the custom resources of widely used projects, which are in `rules/`.
//!
//! A file is parsed when an object of its groups is first met, and a rule is compiled when one of its kind is.

use std::sync::OnceLock;

use fleet_crds::HealthRule;
use serde::Deserialize;
use serde_json::Value;

use super::rules::{Rule, named_group};
use super::{Health, Verdict};
use crate::json::Fields;

static PROJECTS: [Project; 14] = [
    Project::new("argoproj.io", include_str!("../../../rules/argo-rollouts.yaml")),
    Project::new("cert-manager.io", include_str!("../../../rules/cert-manager.yaml")),
    Project::new("postgresql.cnpg.io", include_str!("../../../rules/cloudnative-pg.yaml")).observing_only_success(),
    Project::new("cluster.x-k8s.io", include_str!("../../../rules/cluster-api.yaml")).paused_by("/spec/paused"),
    Project::new(CROSSPLANE, include_str!("../../../rules/crossplane.yaml"))
        .paused_by("/metadata/annotations/crossplane.io~1paused"),
    Project::new("external-secrets.io", include_str!("../../../rules/external-secrets.yaml")),
    Project::new("fleet.cattle.io", include_str!("../../../rules/fleet.yaml")).paused_by("/spec/paused"),
    Project::new("source.toolkit.fluxcd.io", include_str!("../../../rules/flux.yaml")),
    Project::new("gateway.networking.k8s.io", include_str!("../../../rules/gateway-api.yaml")),
    Project::new("istio.io", include_str!("../../../rules/istio.yaml")),
    Project::new("keda.sh", include_str!("../../../rules/keda.yaml"))
        .paused_by("/metadata/annotations/autoscaling.keda.sh~1paused"),
    Project::new("knative.dev", include_str!("../../../rules/knative.yaml")),
    Project::new("monitoring.coreos.com", include_str!("../../../rules/prometheus-operator.yaml"))
        .paused_by("/spec/paused"),
    Project::new("kafka.strimzi.io", include_str!("../../../rules/strimzi.yaml"))
        .paused_by("/metadata/annotations/strimzi.io~1pause-reconciliation"),
];

const CROSSPLANE: &str = "crossplane.io";
/// The name in `crossplane.yaml` of the rule for the kinds that providers and users define.
const CROSSPLANE_RESOURCE: &str = "ManagedOrComposite";

struct Project {
    /// Its API groups are this one and those below it.
    domain: &'static str,
    file: &'static str,
    /// A JSON pointer to the field or annotation that pauses an object's controller.
    pause_switch: Option<&'static str>,
    /// Its controllers leave `status.observedGeneration` behind when they fail.
    observes_only_success: bool,
    rules: OnceLock<Vec<LazyRule>>,
}

struct LazyRule {
    source: HealthRule,
    compiled: OnceLock<Rule>,
}

pub(super) struct BuiltInRule {
    rule: &'static Rule,
    project: &'static Project,
}

pub(super) fn rule_for(object: &Value) -> Option<BuiltInRule> {
    let (group, kind) = object.group_and_kind();
    if let Some(rule) = find(group, kind) {
        return Some(rule);
    }
    if is_crossplane_resource(object) { find(CROSSPLANE, CROSSPLANE_RESOURCE) } else { None }
}

fn find(group: &str, kind: &str) -> Option<BuiltInRule> {
    let project = PROJECTS.iter().find(|project| is_within(group, project.domain))?;
    let mut rules = project.rules().iter();
    let found = rules.find(|rule| rule.source.kind == kind && named_group(&rule.source.api_version) == group)?;
    let rule = found.compiled.get_or_init(|| Rule::new(&found.source));
    Some(BuiltInRule { rule, project })
}

/// Providers and compositions add kinds in groups of their own choice, so these are known by Crossplane's fields.
fn is_crossplane_resource(object: &Value) -> bool {
    const FIELDS: [&str; 6] = [
        "/spec/forProvider",
        "/spec/compositionRef",
        "/spec/compositionUpdatePolicy",
        "/spec/compositeDeletePolicy",
        "/spec/crossplane/compositionRef",
        "/spec/crossplane/compositionUpdatePolicy",
    ];
    if FIELDS.iter().any(|field| object.pointer(field).is_some()) {
        return true;
    }
    let (group, _) = object.group_and_kind();
    // Some kinds in these groups are Synced and never Ready, and must not wait for that.
    let is_unsynced = object.condition("Synced", "False").is_some();
    let has_both = object.condition("Synced", "True").is_some()
        && object.list("/status/conditions").iter().any(|condition| condition.text("/type") == "Ready");
    (is_within(group, CROSSPLANE) || is_within(group, "upbound.io")) && (is_unsynced || has_both)
}

fn is_within(group: &str, domain: &str) -> bool {
    group.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

impl Project {
    const fn new(domain: &'static str, file: &'static str) -> Self {
        Self { domain, file, pause_switch: None, observes_only_success: false, rules: OnceLock::new() }
    }

    const fn paused_by(mut self, pointer: &'static str) -> Self {
        self.pause_switch = Some(pointer);
        self
    }

    const fn observing_only_success(mut self) -> Self {
        self.observes_only_success = true;
        self
    }

    fn rules(&self) -> &[LazyRule] {
        self.rules.get_or_init(|| {
            let file = fleet_gocompat::yaml::parse(self.file).expect("a file of built-in rules is YAML");
            let sources = Vec::<HealthRule>::deserialize(&file["health"]).expect("it holds a list of rules");
            sources.into_iter().map(|source| LazyRule { source, compiled: OnceLock::new() }).collect()
        })
    }
}

impl BuiltInRule {
    /// Unlike a user's rule, it never shows its expressions: the reader did not write them.
    pub(super) fn assess(&self, object: &Value) -> Health {
        let found = match self.rule.evaluate(object) {
            Ok(found) => found,
            // A status of a shape that we do not know is no proof of failure, which could roll a commit back.
            Err(error) => return Health::progressing(format!("its status has an unknown form ({error})")),
        };
        match found.verdict {
            Verdict::Progressing if found.messages.is_empty() => {
                Health::progressing("waiting for its controller to report that it is ready")
            }
            Verdict::Failed if found.messages.is_empty() => Health::failed("its controller reports a failure"),
            verdict => Health::new(verdict).saying_all(&found.messages),
        }
    }

    /// Whether a verdict holds even if `status.observedGeneration` is behind, because that would never catch up.
    pub(super) fn outranks_lag(&self, object: &Value, verdict: Verdict) -> bool {
        self.is_paused(object) || (self.project.observes_only_success && verdict == Verdict::Failed)
    }

    pub(super) fn is_paused(&self, object: &Value) -> bool {
        let switch = self.project.pause_switch.and_then(|pointer| object.pointer(pointer));
        switch.is_some_and(|value| value.as_bool() == Some(true) || value.as_str() == Some("true"))
    }
}

#[cfg(test)]
mod tests;
