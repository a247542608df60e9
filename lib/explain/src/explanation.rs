//! The whole answer to "why is it not Ready?".

use std::collections::{BTreeMap, BTreeSet};

use fleet_crds::{BundleState, Key, names};

use crate::leftovers::Leftover;
use crate::lookup::PlacementLookup;
use crate::status::Evaluation;
use crate::words::{counted, name_from};
use crate::{
    ActionNotice, Exclusion, Finding, Kind, Origin, Placement, Removal, Running, Snapshot, Subject, SubjectStatus,
    Targeting, Verdict, VerdictCounts, advice, finding, grouping, warnings,
};

#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Explanation {
    #[serde(flatten)]
    pub status: SubjectStatus,
    /// For a source, the version that it has reached. For a bundle, the one that last changed it.
    pub origin: Option<Origin>,
    /// What the cluster that was asked about has of this bundle.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub running: Option<Running>,
    /// The actions that have not ended.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub actions: Vec<ActionNotice>,
    /// Worst first. Empty only if the verdict is Ready.
    pub findings: Vec<Finding>,
    /// The bundles that do not target the cluster that was asked about.
    pub exclusions: Vec<Exclusion>,
    pub removals: Vec<Removal>,
    /// Settings that are accepted but are probably mistakes.
    pub warnings: Vec<String>,
}

impl Snapshot {
    /// `None` if there is no such subject.
    pub fn explain(&self, subject: &Subject) -> Option<Explanation> {
        if subject.kind == Kind::Cluster {
            return self.explain_on(subject, &subject.key);
        }
        let Evaluation { status, mut findings, unready, explained } = self.evaluate(subject)?;
        finding::add_new(&mut findings, self.findings_with_dependencies(&unready));
        findings.extend(unread_deployments(&status.counts, &unready, explained));
        if status.verdict == Verdict::Unused {
            findings.push(Targeting::new(self).no_targets(subject));
        }
        finding::sort(&mut findings);
        Some(Explanation {
            status,
            origin: self.origin_of(subject),
            running: None,
            actions: self.open_actions(subject, None),
            findings,
            exclusions: Vec::new(),
            removals: self.removals_of(Some(subject), None),
            warnings: warnings::about(self, subject, &unready),
        })
    }

    /// As [`Self::explain`], for one cluster alone. It also says why bundles do not target that cluster.
    pub fn explain_on(&self, subject: &Subject, cluster: &Key) -> Option<Explanation> {
        let Evaluation { mut status, mut findings, .. } = self.evaluate(subject)?;
        let (placements, mut exclusions) = Targeting::new(self).on_cluster(&self.bundles_of(subject), cluster);
        if subject.kind == Kind::Cluster {
            drop_unrelated_bundles(&mut exclusions, cluster);
        }
        status.counts = placements.iter().map(|placement| placement.verdict).collect();
        status.is_to_be_removed &= placements.iter().any(Placement::is_to_be_removed);
        findings.retain(|own| own.clusters.is_empty() || own.unnamed_clusters > 0 || own.clusters.contains(cluster));

        let unready: Vec<_> = placements.into_iter().filter(|placement| placement.verdict != Verdict::Ready).collect();
        let deployment_findings = self.findings_with_dependencies(&unready);
        findings.retain(|own| deployment_findings.iter().all(|other| other.title != own.title));
        findings.extend(deployment_findings);
        if self.controller_stopped_since().is_none() {
            findings.extend(unread_deployments(&status.counts, &unready, 0));
        }
        finding::sort(&mut findings);

        // A finding about deployments is either in the counts already, or is about a dependency.
        let own_findings = findings.iter().filter(|finding| finding.subject.is_some() || finding.bundles.is_empty());
        let worst_finding = own_findings.map(|finding| finding.verdict).max();
        let without_deployments = if subject.kind == Kind::Cluster { Verdict::Ready } else { Verdict::Unused };
        status.verdict = worst_finding.max(status.counts.worst()).unwrap_or(without_deployments);
        Some(Explanation {
            status,
            origin: self.origin_of(subject),
            running: if subject.kind == Kind::Bundle { self.running(&subject.key, cluster) } else { None },
            actions: self.open_actions(subject, Some(cluster)),
            findings,
            exclusions,
            removals: self.removals_of(Some(subject), Some(cluster)),
            warnings: warnings::about(self, subject, &unready),
        })
    }

    /// Why a bundle that no longer exists still runs, on one cluster or on any. Empty if it does not.
    pub fn explain_deleted_bundle(&self, bundle: &Key, cluster: Option<&Key>) -> Vec<Finding> {
        let mut leftovers = self.leftovers();
        leftovers.retain(|leftover| leftover.bundle == *bundle && cluster.is_none_or(|key| leftover.cluster == *key));
        let finding = |leftover: &Leftover| {
            advice::postponed::of_cluster(self, &leftover.cluster, std::slice::from_ref(leftover))
        };
        leftovers.iter().filter_map(finding).collect()
    }

    /// The worst cause in one line, after the name of a cluster or bundle that shows it. Empty if it is Ready.
    pub fn headline(&self, subject: &Subject) -> String {
        let Some(Evaluation { status, mut findings, unready, explained }) = self.evaluate(subject) else {
            return String::new();
        };
        if status.verdict == Verdict::Unused {
            return "It matches no cluster".to_owned();
        }
        let worst_placement = unready.iter().find(|placement| placement.verdict == status.verdict).or(unready.first());
        if let Some(placement) = worst_placement {
            findings.extend(self.cause_of(placement));
        }
        if findings.is_empty() {
            findings.extend(unread_deployments(&status.counts, &unready, explained));
        }
        finding::sort(&mut findings);
        let worst = findings.iter().find(|finding| finding.verdict == status.verdict).or(findings.first());
        let Some(worst) = worst else { return String::new() };
        let Some((bundle, cluster)) = &worst.example else { return worst.headline() };
        let example = if subject.kind == Kind::Cluster { bundle } else { cluster };
        format!("[{}] {}", name_from(&subject.key.namespace, example), worst.headline())
    }

    /// The worst thing that is wrong with one placement.
    pub fn cause_of(&self, placement: &Placement<'_>) -> Option<Finding> {
        let findings = grouping::findings_of(self, std::slice::from_ref(placement));
        findings.into_iter().max_by_key(|finding| finding.verdict)
    }

    /// Everything that is not Ready on the hub, grouped by cause, worst first.
    pub fn all_findings(&self) -> Vec<Finding> {
        let targeting = Targeting::new(self);
        let mut findings = Vec::new();
        let mut unready = Vec::new();
        for subject in self.top_level_subjects() {
            let Some(evaluation) = self.evaluate(&subject) else { continue };
            finding::add_new(&mut findings, evaluation.findings);
            if let Some(finding) =
                unread_deployments(&evaluation.status.counts, &evaluation.unready, evaluation.explained)
            {
                findings.push(finding.about(&subject));
            }
            if evaluation.status.verdict == Verdict::Unused {
                findings.push(targeting.no_targets(&subject));
            }
            unready.extend(evaluation.unready);
        }
        finding::add_new(&mut findings, grouping::findings_of(self, &unready));
        for (key, cluster) in &self.clusters {
            for finding in advice::cluster::findings(&Subject::new(Kind::Cluster, key), cluster) {
                add_cluster_finding(&mut findings, finding, key);
            }
        }
        finding::sort(&mut findings);
        findings
    }

    /// Every source, and every bundle that no existing source covers.
    fn top_level_subjects(&self) -> Vec<Subject> {
        let has_source =
            |bundle: &Subject| self.source_of(&bundle.key).is_some_and(|source| self.source(&source).is_some());
        let mut subjects = self.subjects(Kind::GitRepo);
        subjects.extend(self.subjects(Kind::HelmOp));
        subjects.extend(self.subjects(Kind::Bundle).into_iter().filter(|bundle| !has_source(bundle)));
        subjects
    }

    /// The findings about these placements, and about all that they wait for through `dependsOn`.
    fn findings_with_dependencies<'a>(&'a self, unready: &[Placement<'a>]) -> Vec<Finding> {
        let mut placements = unready.to_vec();
        let mut seen: BTreeSet<_> =
            placements.iter().map(|placement| (placement.bundle_key, placement.cluster_key.clone())).collect();
        let mut dependencies_by_bundle: BTreeMap<&Key, Vec<PlacementLookup<'_>>> = BTreeMap::new();

        // This is a breadth-first search, in which `placements` is also the queue.
        let mut next = 0;
        while let Some(placement) = placements.get(next).cloned() {
            next += 1;
            if placement.state != BundleState::WaitApplied || placement.bundle.spec.depends_on.is_empty() {
                continue;
            }
            let dependencies = dependencies_by_bundle.entry(placement.bundle_key).or_insert_with(|| {
                let bundles = self.dependencies(placement.bundle_key, placement.bundle);
                bundles.into_iter().map(|(key, bundle)| PlacementLookup::new(self, key, bundle)).collect()
            });
            for dependency in dependencies {
                let awaited = dependency.on(&placement.cluster_key);
                if awaited.verdict != Verdict::Ready && seen.insert((awaited.bundle_key, awaited.cluster_key.clone())) {
                    placements.push(awaited);
                }
            }
        }
        grouping::findings_of(self, &placements)
    }

    fn origin_of(&self, subject: &Subject) -> Option<Origin> {
        if subject.kind == Kind::Bundle {
            self.origin_of_bundle(&subject.key)
        } else {
            Some(self.source(subject)?.origin())
        }
    }

    fn open_actions(&self, subject: &Subject, cluster: Option<&Key>) -> Vec<ActionNotice> {
        let mut actions = self.actions_about(subject, cluster);
        actions.retain(|action| action.ended_at.is_none());
        actions
    }
}

/// Nobody expects a cluster to get another namespace's bundles, or the bundles of other clusters' agents.
fn drop_unrelated_bundles(exclusions: &mut Vec<Exclusion>, cluster: &Key) {
    let is_related =
        |bundle: &Key| bundle.namespace == cluster.namespace && !bundle.name.starts_with(names::AGENT_BUNDLE_PREFIX);
    for exclusion in exclusions.iter_mut() {
        exclusion.bundles.retain(is_related);
    }
    exclusions.retain(|exclusion| !exclusion.bundles.is_empty());
}

/// Silent clusters share one finding, which their deployments may have produced already.
fn add_cluster_finding(findings: &mut Vec<Finding>, finding: Finding, cluster: &Key) {
    if finding.subject.is_none()
        && let Some(shared) = findings.iter_mut().find(|known| known.title == finding.title)
    {
        if let Err(position) = shared.clusters.binary_search(cluster) {
            shared.clusters.insert(position, cluster.clone());
        }
    } else {
        findings.push(finding);
    }
}

/// A finding for the deployments that the hub counts as not Ready, but whose details were not read.
fn unread_deployments(counts: &VerdictCounts, unready: &[Placement<'_>], explained: usize) -> Option<Finding> {
    let read = explained + unready.iter().filter(|placement| placement.verdict != Verdict::Unknown).count();
    let unread = (counts.total() - counts.ready()).saturating_sub(read);
    if unread == 0 {
        return None;
    }
    let noun = if read == 0 { "deployment" } else { "more deployment" };
    let verb = if unread == 1 { "is" } else { "are" };
    let title = format!("{} {verb} not Ready", counted(unread, noun));
    let next = "The hub's summaries name only the worst few. With the right to list BundleDeployments, \
                `fleetctl why -o wide` reads them all.";
    let totals: Vec<_> = counts.worst_first().map(|(verdict, count)| format!("{count} {}", verdict.word())).collect();
    Some(Finding::new(Verdict::Unknown, title, next).with_evidence(&format!("In all: {}", totals.join(", "))))
}
