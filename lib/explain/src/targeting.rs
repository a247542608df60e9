//! Which clusters get a bundle, and why the others do not. The answers come from the controller's own matching.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use fleet_bundle::targeting::{self, ClusterFacts};
use fleet_crds::condition::reason;
use fleet_crds::{Bundle, BundleState, BundleSummary, Key};

use crate::placement::Placer;
use crate::words::{command, listed};
use crate::{Finding, Placement, Snapshot, Subject, Verdict};

/// Why some clusters do not get some bundles.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Exclusion {
    pub reason: String,
    #[serde(serialize_with = "crate::finding::as_text")]
    pub bundles: Vec<Key>,
}

/// Matches bundles against a snapshot's clusters, whose facts are gathered when first needed.
pub struct Targeting<'a> {
    snapshot: &'a Snapshot,
    facts: OnceCell<BTreeMap<&'a Key, ClusterFacts>>,
}

impl<'a> Targeting<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        Self { snapshot, facts: OnceCell::new() }
    }

    fn facts(&self) -> &BTreeMap<&'a Key, ClusterFacts> {
        self.facts
            .get_or_init(|| self.snapshot.clusters.keys().filter_map(|key| Some((key, self.facts_of(key)?))).collect())
    }

    fn facts_of(&self, cluster: &Key) -> Option<ClusterFacts> {
        let groups = self.snapshot.groups.values().map(|group| &**group);
        Some(ClusterFacts::new(self.snapshot.clusters.get(cluster)?, groups))
    }

    /// The bundle on every cluster that gets it.
    pub fn placements(&self, key: &'a Key, bundle: &'a Bundle) -> Vec<Placement<'a>> {
        let placer = Placer::new(self.snapshot, key, bundle);
        let mut placements = placer.recorded();
        if i64::try_from(placements.len()).is_ok_and(|recorded| recorded < bundle.status.summary.desired_ready) {
            let recorded: std::collections::HashSet<Key> =
                placements.iter().map(|found| found.cluster_key.clone()).collect();
            let others = self
                .facts()
                .iter()
                .filter(|(cluster, _)| cluster.namespace == key.namespace && !recorded.contains(**cluster));
            let targeted = others.filter(|(_, facts)| targeting::select(&bundle.spec, facts).is_some());
            placements.extend(targeted.map(|(cluster, _)| placer.on(cluster)));
        }
        placements.iter_mut().for_each(doubt);
        placements
    }

    /// The bundle on one cluster, or the reason why that cluster does not get it.
    pub fn placement(&self, key: &'a Key, bundle: &'a Bundle, cluster: &Key) -> Result<Placement<'a>, String> {
        let mut placement = Placer::new(self.snapshot, key, bundle).on(cluster);
        if !placement.is_recorded() {
            let facts = self.facts_of(cluster).ok_or("there is no such Cluster")?;
            if cluster.namespace != key.namespace {
                return Err(format!(
                    "the cluster is in the namespace {}, and a bundle reaches only clusters in its own, {}, unless a \
                     BundleNamespaceMapping says otherwise",
                    cluster.namespace, key.namespace
                ));
            }
            targeting::exclusion(&bundle.spec, &facts).map_or(Ok(()), Err)?;
        }
        doubt(&mut placement);
        Ok(placement)
    }

    /// These bundles on one cluster, and why it does not get the rest of them.
    pub fn on_cluster(&self, bundles: &[(&'a Key, &'a Bundle)], cluster: &Key) -> (Vec<Placement<'a>>, Vec<Exclusion>) {
        let mut placements = Vec::new();
        let mut excluded: BTreeMap<String, Vec<Key>> = BTreeMap::new();
        for (key, bundle) in bundles {
            match self.placement(key, bundle, cluster) {
                Ok(placement) => placements.push(placement),
                Err(reason) => excluded.entry(reason).or_default().push((*key).clone()),
            }
        }
        (placements, excluded.into_iter().map(|(reason, bundles)| Exclusion { reason, bundles }).collect())
    }

    /// Why a source or bundle deploys nowhere.
    pub(crate) fn no_targets(&self, subject: &Subject) -> Finding {
        const REASONS_SHOWN: usize = 5;
        let finding = |next: &str| Finding::new(Verdict::Unused, "It matches no cluster", next).about(subject);
        let namespace = &subject.key.namespace;
        let neighbours: Vec<_> = self.facts().iter().filter(|(cluster, _)| cluster.namespace == *namespace).collect();
        if self.snapshot.hidden.contains("Cluster") {
            return finding("Compare its targets with the Clusters' labels, which you may not list.");
        }
        if neighbours.is_empty() {
            return finding(
                "Create it in the namespace of the clusters that should get it, or join a cluster to this one with \
                 `fleetctl cluster add`.",
            )
            .saying(&format!("The namespace {namespace} has no Cluster."))
            .running("fleetctl get clusters -A".to_owned());
        }
        let mut reasons: BTreeMap<String, Vec<Key>> = BTreeMap::new();
        // A source's bundles nearly always share its targets, so the first speaks for all.
        if let Some((_, bundle)) = self.snapshot.bundles_of(subject).first() {
            for (cluster, facts) in neighbours {
                if let Some(reason) = targeting::exclusion(&bundle.spec, facts) {
                    reasons.entry(reason).or_default().push((*cluster).clone());
                }
            }
        }
        let mut reasons: Vec<_> = reasons.into_iter().collect();
        reasons.sort_by_key(|(_, clusters)| Reverse(clusters.len()));
        let lines = reasons
            .iter()
            .take(REASONS_SHOWN)
            .map(|(reason, clusters)| format!("{}: {reason}", listed(clusters, 0, 3)));
        let finding = finding("Correct its targets, or label the Clusters that should get it.");
        Finding { evidence: lines.collect(), ..finding }
            .running(command(&["fleetctl", "get", "clusters", "-n", namespace, "-o", "wide"]))
    }
}

/// The hub's lists are cut short, so a placement that none of them names is not always Ready.
fn doubt(placement: &mut Placement<'_>) {
    if placement.verdict != Verdict::Ready {
        return;
    }
    let names_all = |summary: &BundleSummary| {
        i64::try_from(summary.non_ready_resources.len())
            .is_ok_and(|named| summary.desired_ready.saturating_sub(summary.ready) <= named)
    };
    let status = &placement.bundle.status;
    let certain = match (placement.deployment, placement.cluster) {
        // These holds leave no trace in a BundleDeployment.
        (Some(_), _) => !status.holds.iter().any(|hold| {
            let traceless = [
                reason::TEMPLATE_ERROR,
                reason::WRITE_FAILED,
                reason::NO_PARTITION,
                reason::AGENT_OUTDATED,
                reason::GROUP_MISSING,
            ]
            .contains(&hold.reason.as_str());
            traceless && i64::try_from(hold.clusters.len()).is_ok_and(|named| named < hold.count)
        }),
        (None, Some(cluster)) if cluster.status.is_offline() => {
            (placement.state, placement.verdict) = (BundleState::Offline, Verdict::Offline);
            return;
        }
        (None, cluster) => {
            let counted_there = status.holds.is_empty() && status.summary.pending == 0;
            names_all(&status.summary)
                || (counted_there && cluster.is_some_and(|cluster| names_all(&cluster.status.summary)))
        }
    };
    if !certain {
        placement.verdict = Verdict::Unknown;
    }
}
