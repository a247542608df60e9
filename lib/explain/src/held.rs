//! What a removal that awaits approval would delete.

use fleet_crds::{AgentHold, Bundle, HeldRemoval, Key, RemovalGroup, labels};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::words::{number, parse_key};
use crate::{Snapshot, Source, Subject};

/// Every cluster, with what it would lose. Clusters outside `namespace` are named with their own.
pub fn lines(held: &HeldRemoval, groups: &[RemovalGroup], namespace: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for group in groups {
        let clusters = clusters_of(group, namespace);
        if group.objects.is_empty() {
            lines.push(format!("On {clusters}:"));
            lines.extend(group.bundles.iter().map(|bundle| format!("  bundle {bundle}")));
            lines.extend(left_out(group.count, group.bundles.len()).map(|more| format!("  {more}")));
        } else {
            lines.push(format!("On {clusters}, from the bundle {}:", group.bundles.join(", ")));
            lines.extend(group.objects.iter().map(|object| format!("  {object}")));
            lines.extend(left_out(group.count, group.objects.len()).map(|more| format!("  {more}")));
        }
    }
    let mut covered = groups.iter().map(RemovalGroup::total).fold(0, i64::saturating_add);
    if groups.is_empty() {
        lines.clone_from(&held.items);
        covered = held.items.len() as i64;
    }
    lines.extend(left_out(held.count, usize::try_from(covered).unwrap_or(0)));
    lines
}

fn clusters_of(group: &RemovalGroup, namespace: &str) -> String {
    let own = format!("{namespace}/");
    let names: Vec<_> = group.clusters.iter().map(|name| name.strip_prefix(&own).unwrap_or(name)).collect();
    match left_out(group.cluster_count, names.len()) {
        Some(more) => format!("{} {more}", names.join(", ")),
        None => names.join(", "),
    }
}

fn left_out(count: i64, named: usize) -> Option<String> {
    let more = usize::try_from(count).unwrap_or(0).saturating_sub(named);
    (more > 0).then(|| format!("and {} more", number(more)))
}

/// The part of a held removal that would uninstall one bundle.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Uninstall<'a> {
    pub held: &'a HeldRemoval,
    pub group: &'a RemovalGroup,
    /// It takes the bundle off every cluster, named or not.
    pub is_everywhere: bool,
}

impl<'a> Uninstall<'a> {
    pub(crate) fn of(source: Source<'a>, key: &Key, bundle: &Bundle) -> Option<Self> {
        let held = source.status().held_removals.iter().find(|held| held.kind == HeldRemoval::DEPLOYMENTS)?;
        let group = held.groups.iter().find(|group| group.bundles.iter().any(|name| **name == *key.name))?;
        let is_cut_short = group.cluster_count > group.clusters.len() as i64;
        let is_everywhere = is_cut_short && group.cluster_count >= bundle.status.summary.desired_ready;
        Some(Self { held, group, is_everywhere })
    }
}

/// A held removal that would delete objects of one bundle.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Deletion<'a> {
    pub held: &'a HeldRemoval,
    bundle: &'a str,
}

impl<'a> Deletion<'a> {
    pub(crate) fn of(source: Source<'a>, key: &'a Key) -> Option<Self> {
        let held = source.status().held_removals.iter().find(|held| held.kind == HeldRemoval::OBJECTS)?;
        let deletion = Self { held, bundle: &key.name };
        (deletion.groups().next().is_some() || deletion.lacks_groups()).then_some(deletion)
    }

    /// The clusters that the source's status names, as `namespace/name`.
    pub(crate) fn clusters(self) -> impl Iterator<Item = &'a String> {
        self.groups().flat_map(|group| &group.clusters)
    }

    pub(crate) fn names_all_clusters(self) -> bool {
        !self.lacks_groups() && self.groups().all(|group| group.clusters.len() as i64 >= group.cluster_count)
    }

    fn groups(self) -> impl Iterator<Item = &'a RemovalGroup> {
        self.held.groups.iter().filter(move |group| group.bundles.iter().any(|name| name == self.bundle))
    }

    fn lacks_groups(self) -> bool {
        self.held.groups.iter().map(RemovalGroup::total).fold(0, i64::saturating_add) < self.held.count
    }
}

/// Those of an agent's holds that nobody has approved.
pub(crate) fn unapproved<'a>(
    metadata: &'a ObjectMeta,
    reported: &'a [HeldRemoval],
) -> impl Iterator<Item = &'a HeldRemoval> {
    reported.iter().filter(|hold| HeldRemoval::approved_on(metadata).all(|id| id != hold.id))
}

impl Snapshot {
    /// Whether the deletion of a bundle's objects may await approval on one of the clusters that `is_meant`.
    pub fn may_hold_deletion(&self, bundle: &Key, is_meant: impl Fn(&Key) -> bool) -> bool {
        if let Some(deployments) = self.deployments.get(bundle) {
            let mut meant = deployments.iter().filter(|(cluster, _)| is_meant(cluster));
            return meant.any(|(_, deployment)| !deployment.status.held_removals.is_empty());
        }
        let source = self.source_of(bundle).and_then(|source| self.source(&source));
        let Some(deletion) = source.and_then(|source| Deletion::of(source, bundle)) else { return false };
        !deletion.names_all_clusters()
            || deletion.clusters().filter_map(|name| parse_key(name)).any(|cluster| is_meant(&cluster))
    }

    /// The groups of the source's status. If those are cut short, the deployments may tell the rest.
    pub(crate) fn removal_groups(&self, source: &Subject, held: &HeldRemoval) -> Vec<RemovalGroup> {
        let named = |groups: &[RemovalGroup]| groups.iter().map(RemovalGroup::named).sum::<usize>() as i64;
        if named(&held.groups) < held.count {
            let found = if held.kind == HeldRemoval::OBJECTS {
                self.held_by_agents(source)
            } else {
                self.all_deployments_of(source, &held.groups)
            };
            // With another count, these are not the set that the ID stands for.
            if found.iter().map(RemovalGroup::total).fold(0, i64::saturating_add) == held.count {
                return found;
            }
        }
        held.groups.clone()
    }

    fn all_deployments_of(&self, source: &Subject, groups: &[RemovalGroup]) -> Vec<RemovalGroup> {
        let mut deployments = Vec::new();
        for bundle in groups.iter().flat_map(|group| &group.bundles) {
            let of_bundle = self.deployments.get(&Key::new(&source.key.namespace, bundle));
            deployments.extend(of_bundle.into_iter().flatten().map(|(cluster, _)| (bundle.as_str(), cluster)));
        }
        RemovalGroup::of_deployments(deployments)
    }

    fn held_by_agents(&self, source: &Subject) -> Vec<RemovalGroup> {
        let mut reports = Vec::new();
        for (bundle, _) in self.bundles_of(source) {
            for (cluster, deployment) in self.deployments.get(bundle).into_iter().flatten() {
                reports.push((&*bundle.name, cluster.clone(), &deployment.metadata, &deployment.status.held_removals));
            }
        }
        for (key, removal) in self.removals.iter().filter(|(_, removal)| crate::removal::concerns(removal, source)) {
            let cluster = labels::key(&**removal, labels::CLUSTER_NAMESPACE, labels::CLUSTER).unwrap_or_default();
            reports.push((&*key.name, cluster, &removal.metadata, &removal.status.held_removals));
        }
        let mut holds = Vec::new();
        for (bundle, cluster, metadata, reported) in &reports {
            holds.extend(unapproved(metadata, reported).map(|hold| AgentHold { bundle, cluster, hold }));
        }
        RemovalGroup::of_objects(&holds)
    }
}
