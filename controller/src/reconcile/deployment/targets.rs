//! What each cluster should get of one Bundle. Templates run again only if their inputs have changed.

use std::collections::BTreeMap;
use std::sync::Arc;

use fleet_bundle::options::{self, Inherited, Inputs};
use fleet_bundle::policy::Rules;
use fleet_bundle::targeting::{self, Selection};
use fleet_crds::condition::reason;
use fleet_crds::labels::annotation::INPUTS;
use fleet_crds::{BundleDeployment, BundleDeploymentOptions, BundleSpec, BundleVersion, Key, Values};
use kube::ResourceExt;

use crate::artifacts::AgentNeeds;
use crate::compat;
use crate::index::clusters::TargetCluster;
use crate::index::deployments::{WaitReason, Withheld};
use crate::index::predicates::{accepts_bundle, selection};

const NEEDS_OUR_AGENT: &str = "the bundle is larger than one object and so is stored in parts, which this cluster's \
                               agent cannot read; it needs the current agent of fleet-rs";
const CANNOT_READ_REGISTRY: &str = "the bundle is in OCI storage, which this cluster's agent cannot read; it needs the \
                                    current agent of fleet-rs";
const CANNOT_USE_DOWNLOADS: &str = "the kustomization has remote bases or charts, which this cluster's agent cannot \
                                    read from the bundle; it needs the current agent of fleet-rs";
const CANNOT_SUBSTITUTE: &str = "the bundle sets substitute, and this cluster's agent has not reported that it can \
                                 replace variables; it needs the current agent of fleet-rs";
const CANNOT_PIN: &str = "the chart must be downloaded by the digest that was verified, and this cluster's agent has \
                          not reported that it can; it needs the current agent of fleet-rs";

/// A Bundle's spec, ready to be targeted. It has no `Debug`, because it holds values and a key.
#[derive(Default, PartialEq)]
pub struct PreparedBundle {
    pub name: String,
    /// The ID of the version that this is.
    pub version: Arc<str>,
    /// Set for an earlier version, whose commit is not the one in the Bundle's label.
    pub commit: Option<String>,
    /// All that the Bundle lists, newest first. Empty for an earlier version.
    pub versions: Arc<[BundleVersion]>,
    /// Its GitRepo or HelmOp, or else the Bundle itself.
    pub owner: Key,
    /// Read only if its templates have random values.
    pub template_key: options::Seed,
    pub inherited: Inherited,
    /// With its values, without its files.
    pub spec: BundleSpec,
    pub needs: AgentNeeds,
    /// Empty for a HelmOp.
    pub content_name: String,
    pub content_digest: String,
    /// Its Content is in parts.
    pub is_split: bool,
    /// `content_name` names an artifact in OCI storage, and no Content.
    pub is_in_registry: bool,
    pub force_sync: i64,
}

#[derive(Clone)]
pub struct Target {
    pub cluster: Arc<TargetCluster>,
    /// A digest of all that `outcome` was made from.
    pub inputs: Arc<Inputs>,
    pub outcome: Result<Arc<ResolvedBundle>, WaitReason>,
    /// `None` if the cluster is to get the newest version.
    pub restriction: Option<Arc<Restriction>>,
}

/// A cluster is not to get the newest version, because that awaits promotion or is rolled back there.
pub struct Restriction {
    /// The version that it gets, which the `Target` is made from. `None` if it stays as it is.
    pub version: Option<Arc<PreparedBundle>>,
    pub wait_reason: WaitReason,
    /// `None` if the newest version would give this cluster the very same.
    pub withheld: Option<Arc<Withheld>>,
    pub is_rollback: bool,
    /// What the newest version would give it, kept so that those templates need not run again.
    pub newest: Target,
}

impl Target {
    /// The version that it is made from.
    pub fn prepared<'a>(&'a self, newest: &'a PreparedBundle) -> &'a PreparedBundle {
        self.earlier_version().map_or(newest, |earlier| earlier)
    }

    pub fn earlier_version(&self) -> Option<&Arc<PreparedBundle>> {
        self.restriction.as_ref()?.version.as_ref()
    }

    /// The same cluster without its restriction.
    pub fn newest(&self) -> &Self {
        self.restriction.as_ref().map_or(self, |restriction| &restriction.newest)
    }
}

/// One version of a bundle for one cluster.
#[derive(Debug, Default, PartialEq)]
pub struct ResolvedBundle {
    pub deployment_id: Arc<str>,
    /// Without Helm values, which travel in a Secret.
    pub options: BundleDeploymentOptions,
    /// The values as JSON; empty if there are none.
    pub values: Vec<u8>,
    /// The ID that Fleet gave to the same version, if that is another.
    pub fleets_id: Option<String>,
}

pub struct Resolver<'a> {
    bundle: &'a PreparedBundle,
    rules: &'a Rules,
    merged: BTreeMap<Selection, BundleDeploymentOptions>,
    /// Most clusters get what their neighbour got, and then share its memory.
    latest: Option<Arc<ResolvedBundle>>,
}

impl<'a> Resolver<'a> {
    pub fn new(bundle: &'a PreparedBundle, rules: &'a Rules) -> Self {
        Self { bundle, rules, merged: BTreeMap::new(), latest: None }
    }

    /// Whether there are Helm values, in which templates may occur.
    pub fn has_values(&self) -> bool {
        self.bundle
            .spec
            .all_options()
            .flat_map(|options| &options.helm)
            .any(|helm| helm.values.is_some() || !helm.template_values.is_empty())
    }

    /// `None` if the cluster is not targeted.
    pub fn target(&mut self, cluster: &Arc<TargetCluster>, earlier: Option<&Target>) -> Option<Target> {
        let PreparedBundle { name, spec, .. } = self.bundle;
        if accepts_bundle(cluster, name)
            && let Some(missing_group) =
                targeting::missing_customization_group(spec, &cluster.attributes, &cluster.groups)
        {
            let outcome = Err(WaitReason::new(reason::GROUP_MISSING, missing_group));
            return Some(Target { cluster: cluster.clone(), inputs: Arc::default(), outcome, restriction: None });
        }
        let selection = selection(name, spec, cluster)?;
        let request = self.request(cluster, &selection);
        let inputs = request.inputs();
        // An older agent would deploy the variables unreplaced, so one that has yet to check in gets nothing either.
        let can_substitute = cluster.agent_state.checked_in && !cluster.agent_state.lacks_substitute;
        // Likewise, it would download whatever the tag has come to hold.
        let can_pin = cluster.agent_state.checked_in && !cluster.agent_state.lacks_chart_digests;
        let outcome = match earlier.filter(|earlier| *earlier.inputs == inputs).map(|earlier| &earlier.outcome) {
            _ if request.merged.substitutes() && !can_substitute => {
                Err(WaitReason::new(reason::AGENT_OUTDATED, CANNOT_SUBSTITUTE))
            }
            _ if request.merged.has_verified_digest() && !can_pin => {
                Err(WaitReason::new(reason::AGENT_OUTDATED, CANNOT_PIN))
            }
            _ if self.bundle.needs.kustomize_downloads && cluster.agent_state.lacks_kustomize_downloads => {
                Err(WaitReason::new(reason::AGENT_OUTDATED, CANNOT_USE_DOWNLOADS))
            }
            _ if self.bundle.needs.our_agent && cluster.agent_state.is_fleets => {
                Err(WaitReason::new(reason::AGENT_OUTDATED, compat::agents::WOULD_MISS_FILES))
            }
            _ if self.bundle.is_split && cluster.agent_state.lacks_split_content => {
                Err(WaitReason::new(reason::AGENT_OUTDATED, NEEDS_OUR_AGENT))
            }
            _ if self.bundle.is_in_registry && cluster.agent_state.lacks_oci_storage => {
                Err(WaitReason::new(reason::AGENT_OUTDATED, CANNOT_READ_REGISTRY))
            }
            Some(Ok(bundle)) => Ok(bundle.clone()),
            Some(Err(wait_reason)) if wait_reason.reason == reason::TEMPLATE_ERROR => Err(wait_reason.clone()),
            _ => match request.resolve_keeping(&self.seed(&request), &self.bundle.inherited) {
                Ok(resolved) => Ok(self.share(resolved)),
                Err(error) => Err(WaitReason::new(reason::TEMPLATE_ERROR, error.to_string())),
            },
        };
        Some(Target { cluster: cluster.clone(), inputs: inputs.into(), outcome, restriction: None })
    }

    /// Whether a deployment may have been made from today's inputs, and yet is not what they give.
    pub fn may_have_other_random_values(&mut self, cluster: &TargetCluster, deployment: &BundleDeployment) -> bool {
        let Some(selection) = selection(&self.bundle.name, &self.bundle.spec, cluster) else { return false };
        let request = self.request(cluster, &selection);
        let resolve = || request.resolve_keeping(&self.seed(&request), &self.bundle.inherited);
        deployment.annotations().get(INPUTS).is_none_or(|stored| request.inputs().matches(stored))
            && resolve().is_ok_and(|resolved| resolved.deployment_id != deployment.spec.staged_deployment_id)
    }

    /// The random ones among the `values` of such a deployment.
    pub fn inherit(&mut self, cluster: &TargetCluster, deployment: &BundleDeployment, values: &Values) -> Inherited {
        let Some(selection) = selection(&self.bundle.name, &self.bundle.spec, cluster) else { return Inherited::new() };
        let request = self.request(cluster, &selection);
        let seed = self.seed(&request);
        let inherited = request.inherit(&seed, values).unwrap_or_default();
        // Fleet records no inputs, so only the ID shows that it had the same templates.
        let gives_its_id = |resolved: options::Resolved| {
            resolved.fleets_id.unwrap_or(resolved.deployment_id) == deployment.spec.staged_deployment_id
        };
        let has_same_templates = deployment.annotations().contains_key(INPUTS)
            || request.resolve_keeping(&seed, &inherited).is_ok_and(gives_its_id);
        if has_same_templates { inherited } else { Inherited::new() }
    }

    fn request<'r>(&mut self, cluster: &'r TargetCluster, selection: &'r Selection) -> options::Request<'r>
    where
        'a: 'r,
    {
        let PreparedBundle { spec, content_name, force_sync, .. } = self.bundle;
        let merged = self.merged.entry(selection.clone()).or_insert_with(|| {
            let mut merged = options::merged(spec, selection);
            self.rules.constrain(&mut merged);
            merged
        });
        let mut merged = merged.clone();
        options::add_forced_updates(&mut merged, *force_sync, cluster.force_sync);
        options::Request { spec, selection, content_id: content_name, merged, cluster: &cluster.attributes }
    }

    fn seed(&self, request: &options::Request) -> options::Seed {
        request.seed(&self.bundle.template_key, &self.bundle.owner, &self.bundle.name)
    }

    /// Separates the Helm values, and reuses the previous cluster's result if it is equal.
    fn share(&mut self, resolved: options::Resolved) -> Arc<ResolvedBundle> {
        let options::Resolved { mut options, deployment_id, fleets_id } = resolved;
        let values = options.helm.as_mut().and_then(|helm| helm.values.take()).filter(|values| !values.is_empty());
        let values = values.and_then(|values| fleet_gocompat::json::to_vec(&values).ok()).unwrap_or_default();
        let bundle = ResolvedBundle { deployment_id: deployment_id.into(), options, values, fleets_id };
        let shared = self.latest.take().filter(|latest| **latest == bundle).unwrap_or_else(|| Arc::new(bundle));
        self.latest.insert(shared).clone()
    }
}
