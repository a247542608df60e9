//! For each bundle, the version that each cluster has and the one that it would get, where these differ. Pure.

use std::collections::HashMap;
use std::sync::Arc;

use fleet_apply::ReleaseKey;
use fleet_bundle::content;
use fleet_bundle::options::{self, Inputs};
use fleet_bundle::policy::Rules;
use fleet_bundle::targeting::{self, ClusterAttributes};
use fleet_crds::labels::annotation::INPUTS;
use fleet_crds::{Bundle, BundleDeployment, BundleDeploymentOptions, Key, VersionRollback, labels, names};
use kube::ResourceExt;

use super::clusters::PlannedCluster;
use super::helm_op_chart::ChartAccess;
use super::inventory::Inventory;
use super::live_cluster::LiveCluster;
use super::report::Findings;
use super::restrictions::Restrictions;
use super::sources::{PlannedBundle, PlannedSource};
use super::stored::{DeployedState, differs_everywhere};
use crate::repository::preview::TEMPLATE_KEY;

/// One bundle with one set of options. All clusters that have or get it share it.
pub struct Version {
    pub bundle: String,
    pub id: String,
    pub options: BundleDeploymentOptions,
    /// Where its files are at hand. Otherwise they are in the Content or the artifact that its ID names.
    pub files_in: Option<Arc<Bundle>>,
    /// Only for a HelmOp, which has no files of its own.
    pub chart_access: Option<ChartAccess>,
    /// That of its Bundle, where the Secret of an artifact is.
    pub namespace: String,
    /// The Secret with its values, if `options` lacks them.
    pub values_in: Option<Key>,
    /// Its values come from a Secret of the hub, not from the checkout.
    pub has_stored_values: bool,
    pub has_random_values: bool,
}

impl Version {
    pub fn release_key(&self) -> ReleaseKey {
        ReleaseKey::new(self.options.release_namespace(), &self.options.release_name(&self.bundle))
    }

    pub fn takes_ownership(&self) -> bool {
        self.options.helm.as_ref().is_some_and(|helm| helm.take_ownership)
    }
}

/// A change to one bundle on one cluster.
#[derive(Clone)]
pub struct DeploymentChange<'a> {
    pub cluster: &'a PlannedCluster,
    pub source: &'a PlannedSource,
    pub was_deployed: bool,
    /// `None` if nothing has been applied yet.
    pub old: Option<Arc<Version>>,
    /// `None` if the bundle would be removed.
    pub new: Option<Arc<Version>>,
    /// The revision of the Helm release on the cluster, or 0 if there is none.
    pub revision: u32,
    /// The cluster itself, if its context is given.
    pub live: Option<Arc<LiveCluster>>,
}

impl DeploymentChange<'_> {
    pub fn is_removal(&self) -> bool {
        self.new.is_none()
    }
}

/// All changes to one bundle.
pub struct BundleChanges<'a> {
    pub source: &'a PlannedSource,
    pub versions: &'a PlannedBundle,
    pub targeted_before: usize,
    pub targeted: Vec<&'a PlannedCluster>,
    pub changes: Vec<DeploymentChange<'a>>,
}

/// Works out what clusters get of one Bundle, as the hub does.
struct Resolver<'a> {
    bundle: &'a Arc<Bundle>,
    content: Option<String>,
    rules: &'a Rules,
    inventory: &'a Inventory,
    by_inputs: HashMap<Inputs, Result<Arc<Version>, String>>,
    by_id: HashMap<String, Arc<Version>>,
}

pub fn all<'a>(
    sources: &'a [PlannedSource],
    clusters: &'a [PlannedCluster],
    inventory: &Inventory,
    stored: Option<&DeployedState>,
    findings: &mut Findings,
) -> Vec<BundleChanges<'a>> {
    let bundles = sources.iter().flat_map(|source| source.bundles.iter().map(move |versions| (source, versions)));
    bundles.map(|(source, versions)| changes_of(source, versions, clusters, inventory, stored, findings)).collect()
}

fn changes_of<'a>(
    source: &'a PlannedSource,
    versions: &'a PlannedBundle,
    clusters: &'a [PlannedCluster],
    inventory: &Inventory,
    stored: Option<&DeployedState>,
    findings: &mut Findings,
) -> BundleChanges<'a> {
    let rules = inventory.rules(&versions.key.namespace);
    let mut comparer = Comparer::new(source, versions, &rules, inventory, stored);
    let restrictions = Restrictions::of(versions);
    let concerns_every_cluster = differs_everywhere(versions) && !source.is_only_relabeled;
    let mut planned = BundleChanges { source, versions, targeted_before: 0, targeted: Vec::new(), changes: Vec::new() };
    for cluster in clusters {
        if comparer.old.as_ref().is_some_and(|old| old.selection(cluster, &cluster.before).is_some()) {
            planned.targeted_before += 1;
        }
        if comparer.new.as_ref().is_some_and(|new| new.selection(cluster, &cluster.after).is_some()) {
            planned.targeted.push(cluster);
        }
        if (concerns_every_cluster || cluster.is_relabeled())
            && let Some(change) = comparer.change_on(cluster, findings)
        {
            match restrictions.rollback_on(cluster).filter(|_| !change.is_removal()) {
                Some(VersionRollback { version, reason, .. }) => {
                    let name = &versions.key.name;
                    let warning = format!(
                        "{name}: version {version} is rolled back, since {reason}, and stays away until the bundle changes"
                    );
                    findings.warnings.add(warning, [&cluster.key]);
                }
                None => planned.changes.push(change),
            }
        }
    }
    if let Some(bundle) = &versions.new
        && let Err(message) =
            targeting::check_limits(&bundle.spec, planned.targeted.iter().map(|cluster| &cluster.after))
    {
        findings.problems.add(format!("{}: {message}", versions.key.name), []);
        planned.changes.clear();
    }
    planned
}

/// What it changes to give these clusters the new side of a bundle, whatever gates or rollbacks stand. If there is no
/// new side, that is its removal.
pub fn on_clusters<'a>(
    source: &'a PlannedSource,
    versions: &'a PlannedBundle,
    clusters: impl Iterator<Item = &'a PlannedCluster>,
    inventory: &Inventory,
    stored: &DeployedState,
    findings: &mut Findings,
) -> Vec<DeploymentChange<'a>> {
    let rules = inventory.rules(&versions.key.namespace);
    let mut comparer = Comparer::new(source, versions, &rules, inventory, Some(stored));
    let changes = clusters.filter_map(|cluster| comparer.change_on(cluster, findings));
    // Where an earlier version leaves a cluster out, the hub leaves that cluster as it is.
    changes.filter(|change| !change.is_removal() || versions.new.is_none()).collect()
}

/// Compares the old and the new state of one Bundle, a cluster at a time.
struct Comparer<'a, 'r> {
    source: &'a PlannedSource,
    versions: &'a PlannedBundle,
    inventory: &'r Inventory,
    /// `None` if two revisions are compared, and not a revision with what is deployed.
    stored: Option<&'r DeployedState>,
    old: Option<Resolver<'r>>,
    new: Option<Resolver<'r>>,
    deployed_by_id: HashMap<String, Arc<Version>>,
}

impl<'a: 'r, 'r> Comparer<'a, 'r> {
    fn new(
        source: &'a PlannedSource,
        versions: &'a PlannedBundle,
        rules: &'r Rules,
        inventory: &'r Inventory,
        stored: Option<&'r DeployedState>,
    ) -> Self {
        Self {
            source,
            versions,
            inventory,
            stored,
            old: versions.old.as_ref().map(|bundle| Resolver::new(bundle, rules, inventory)),
            new: versions.new.as_ref().map(|bundle| Resolver::new(bundle, rules, inventory)),
            deployed_by_id: HashMap::new(),
        }
    }

    /// `None` if nothing would change on this cluster. If that is because of a fault, `findings` says so.
    fn change_on(&mut self, cluster: &'a PlannedCluster, findings: &mut Findings) -> Option<DeploymentChange<'a>> {
        let name = &self.versions.key.name;
        if let Some(bundle) = &self.versions.new
            && self.inventory.reaches(bundle, &cluster.after)
            && targeting::accepts_bundle(cluster.is_uninstalling, name)
            && let Some(cause) = targeting::missing_customization_group(&bundle.spec, &cluster.after, &cluster.groups)
        {
            findings.held.add(format!("{name} is held: {cause}"), [&cluster.key]);
            return None;
        }
        let (new_inputs, new) = self.new.as_mut().and_then(|new| new.version(cluster, &cluster.after)).unzip();
        let new = match new.transpose() {
            Ok(version) => version,
            Err(message) => {
                findings.problems.add(format!("{name}: {message}"), [&cluster.key]);
                return None;
            }
        };
        let (old_inputs, old) = self.old.as_mut().and_then(|old| old.version(cluster, &cluster.before)).unzip();
        let old = old.and_then(Result::ok);

        let deployment = self.stored.and_then(|stored| stored.deployment(&self.versions.key, &cluster.key));
        let current = match (self.stored, deployment) {
            (None, _) => Current {
                deployment_id: old.as_ref().map(|version| &version.id),
                inputs_digest: old_inputs.as_ref().map(|inputs| &inputs.digest),
            },
            (Some(_), Some(deployment)) => Current::of(deployment),
            (Some(_), None) => Current::default(),
        };
        // While the inputs are unchanged the hub keeps what it has, even if a template reads the time.
        if current.deployment_id == new.as_ref().map(|version| &version.id) || current.was_made_from(&new_inputs) {
            return None;
        }
        if new.is_none()
            && !cluster.is_uninstalling
            && let Some(bundle) = &self.versions.new
            && let Some(cause) = targeting::missing_target_group(&bundle.spec, &cluster.groups)
                .or_else(|| self.inventory.invalid_mapping(bundle, &cluster.after, &cluster.groups))
        {
            findings.held.add(format!("{name} is not removed while {cause}"), [&cluster.key]);
            return None;
        }

        let was_deployed = current.deployment_id.is_some();
        let source = self.source;
        if self.stored.is_none() {
            return Some(DeploymentChange {
                cluster,
                source,
                was_deployed,
                old,
                new,
                revision: u32::from(was_deployed),
                live: None,
            });
        }
        let Some(deployment) = deployment else {
            return Some(DeploymentChange { cluster, source, was_deployed, old: None, new, revision: 0, live: None });
        };
        if !deployment.is_applied() {
            let unknown = format!("{name}: how much of its last change is applied, which is unfinished");
            findings.unknown.add(unknown, [&cluster.key]);
        }
        // Only the hub can make the random values that are deployed, so ours replace them on both sides.
        let keeps_own_random_values = old.as_ref().is_some_and(|version| version.has_random_values)
            && current.was_made_from(&old_inputs)
            && deployment.is_applied();
        let old = if keeps_own_random_values { old } else { deployed(deployment, old, &mut self.deployed_by_id) };
        Some(DeploymentChange {
            cluster,
            source,
            was_deployed,
            old,
            new,
            revision: release_revision(deployment),
            live: None,
        })
    }
}

/// What a cluster has been told to deploy so far.
#[derive(Default)]
struct Current<'a> {
    deployment_id: Option<&'a String>,
    inputs_digest: Option<&'a String>,
}

impl<'a> Current<'a> {
    fn of(deployment: &'a BundleDeployment) -> Self {
        let spec = &deployment.spec;
        // The annotation describes the staged change, which the rollout may not have released yet.
        let is_released = spec.deployment_id == spec.staged_deployment_id;
        let inputs_digest = if is_released { deployment.annotations().get(INPUTS) } else { None };
        Self { deployment_id: Some(&spec.deployment_id), inputs_digest }
    }

    fn was_made_from(&self, inputs: &Option<Inputs>) -> bool {
        inputs.as_ref().zip(self.inputs_digest).is_some_and(|(inputs, digest)| inputs.matches(digest))
    }
}

fn release_revision(deployment: &BundleDeployment) -> u32 {
    let release = deployment.status.release.rsplit_once(':');
    release.and_then(|(_, revision)| revision.parse().ok()).unwrap_or_default()
}

/// What the agent last applied in full. During an unfinished change, the earlier files are known, but not the
/// earlier options.
fn deployed(
    deployment: &BundleDeployment,
    computed: Option<Arc<Version>>,
    known: &mut HashMap<String, Arc<Version>>,
) -> Option<Arc<Version>> {
    let spec = &deployment.spec;
    let id = &deployment.status.applied_deployment_id;
    if id.is_empty() {
        return None;
    }
    if let Some(computed) = computed
        && computed.id == *id
    {
        return Some(computed);
    }
    let version = || Version {
        bundle: deployment.name_any(),
        id: id.clone(),
        options: spec.options.clone(),
        files_in: None,
        chart_access: ChartAccess::of(deployment, &spec.helm_chart_options),
        namespace: labels::get(deployment, labels::BUNDLE_NAMESPACE).unwrap_or_default().into(),
        values_in: (!spec.values_hash.is_empty()).then(|| Key::of(deployment)),
        has_stored_values: !spec.values_hash.is_empty(),
        has_random_values: false,
    };
    Some(known.entry(id.clone()).or_insert_with(|| version().into()).clone())
}

impl<'a> Resolver<'a> {
    fn new(bundle: &'a Arc<Bundle>, rules: &'a Rules, inventory: &'a Inventory) -> Self {
        Self { bundle, content: None, rules, inventory, by_inputs: HashMap::new(), by_id: HashMap::new() }
    }

    fn selection(&self, cluster: &PlannedCluster, attributes: &ClusterAttributes) -> Option<targeting::Selection> {
        if !targeting::accepts_bundle(cluster.is_uninstalling, &self.bundle.name_any()) {
            return None;
        }
        let selection = targeting::select(&self.bundle.spec, attributes)?;
        self.inventory.reaches(self.bundle, attributes).then_some(selection)
    }

    /// With the digest of its inputs. `None` if the cluster is not targeted.
    fn version(
        &mut self,
        cluster: &PlannedCluster,
        attributes: &ClusterAttributes,
    ) -> Option<(Inputs, Result<Arc<Version>, String>)> {
        let bundle = self.bundle;
        let spec = &bundle.spec;
        let selection = self.selection(cluster, attributes)?;
        let mut merged = options::merged(spec, &selection);
        self.rules.constrain(&mut merged);
        options::add_forced_updates(&mut merged, labels::force_sync(&**bundle), cluster.force_sync);
        let content = self.content.get_or_insert_with(|| match spec.split_content() {
            _ if spec.helm_op_options.is_some() => String::new(),
            _ if let Some(id) = spec.artifact() => id.to_owned(),
            Some(digest) => names::content_name(digest),
            None => content::id(&spec.resources),
        });
        let request =
            options::Request { spec, selection: &selection, content_id: content, merged, cluster: attributes };
        let inputs = request.inputs();
        let outcome = self.by_inputs.entry(inputs.clone()).or_insert_with(|| {
            // One seed for both sides and all clusters, so that a random value differs only where its template does.
            let resolve = |seed| request.resolve(seed).map_err(|error| error.to_string());
            let first = resolve(&TEMPLATE_KEY)?;
            let second = resolve(&options::Seed::default())?;
            let version = Version {
                bundle: bundle.name_any(),
                has_random_values: first.deployment_id != second.deployment_id,
                id: first.deployment_id,
                options: first.options,
                files_in: (spec.split_content().is_none() && spec.artifact().is_none()).then(|| bundle.clone()),
                namespace: bundle.namespace().unwrap_or_default(),
                chart_access: ChartAccess::of(&**bundle, &spec.helm_op_options),
                values_in: None,
                has_stored_values: !spec.values_hash.is_empty(),
            };
            Ok(self.by_id.entry(version.id.clone()).or_insert(version.into()).clone())
        });
        Some((inputs, outcome.clone()))
    }
}
