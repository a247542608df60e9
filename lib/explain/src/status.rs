//! The verdict on a source, bundle or cluster. It is cheap enough to work out for every row of a table.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use fleet_crds::condition::READY;
use fleet_crds::{Bundle, BundleSummary, Cluster, Condition, Key};

use crate::bundle_fault::BundleFault;
use crate::leftovers::Leftover;
use crate::lookup::{PlacementLookup, names_all_unready};
use crate::reason::HoldReason;
use crate::{Finding, Kind, Placement, Snapshot, Source, Subject, Targeting, Verdict, VerdictCounts, advice};

#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct SubjectStatus {
    #[serde(flatten)]
    pub subject: Subject,
    pub verdict: Verdict,
    /// Its deployments by verdict.
    #[serde(rename = "deployments")]
    pub counts: VerdictCounts,
    /// It is paused itself, or by its source. That alone does not keep it from being Ready.
    pub paused: bool,
    /// It is a bundle that an approval would uninstall, from some clusters or all.
    #[serde(rename = "toBeRemoved", skip_serializing_if = "std::ops::Not::not")]
    pub is_to_be_removed: bool,
}

/// A subject's status, with everything that it was derived from.
pub(crate) struct Evaluation<'a> {
    pub status: SubjectStatus,
    /// What is wrong with the subject itself. The findings about its deployments are made later, and only on demand.
    pub findings: Vec<Finding>,
    pub unready: Vec<Placement<'a>>,
    /// How many deployments were not read, and are not Ready only because of one of `findings`.
    pub explained: usize,
}

/// What a cluster's summary may not tell. It is found once for all clusters.
struct HiddenCauses<'a> {
    /// The bundles that may not be Ready on a cluster although its summary says so.
    uncounted: Vec<PlacementLookup<'a>>,
    /// The other bundles that are not Ready somewhere. A summary counts them, but names only ten.
    counted: Vec<PlacementLookup<'a>>,
    leftovers_by_cluster: BTreeMap<Key, Vec<Leftover>>,
}

impl Snapshot {
    /// Every subject of a kind, worst first.
    pub fn statuses(&self, kind: Kind) -> Vec<SubjectStatus> {
        self.statuses_of(&self.subjects(kind))
    }

    /// Those of these subjects that exist, worst first.
    pub fn statuses_of(&self, subjects: &[Subject]) -> Vec<SubjectStatus> {
        let hidden = OnceCell::new();
        let evaluations = subjects.iter().filter_map(|subject| self.evaluate_with(subject, &hidden));
        let mut statuses: Vec<_> = evaluations.map(|evaluation| evaluation.status).collect();
        statuses.sort_by_key(|status| Reverse(status.verdict));
        statuses
    }

    /// `None` if there is no such subject.
    pub fn status(&self, subject: &Subject) -> Option<SubjectStatus> {
        Some(self.evaluate(subject)?.status)
    }

    /// The bundles whose statuses leave the verdict of some deployment open.
    pub fn bundles_that_need_deployments(&self) -> BTreeSet<Key> {
        let all = self.bundles.iter().map(|(key, bundle)| PlacementLookup::new(self, key, bundle));
        all.filter(PlacementLookup::needs_deployments).map(|lookup| lookup.bundle_key.clone()).collect()
    }

    pub(crate) fn evaluate(&self, subject: &Subject) -> Option<Evaluation<'_>> {
        self.evaluate_with(subject, &OnceCell::new())
    }

    fn evaluate_with<'a>(&'a self, subject: &Subject, hidden: &OnceCell<HiddenCauses<'a>>) -> Option<Evaluation<'a>> {
        let (mut evaluation, conditions) = match subject.kind {
            Kind::GitRepo | Kind::HelmOp => {
                let source = self.source(subject)?;
                (self.evaluate_source(subject, source), &source.status().conditions)
            }
            Kind::Bundle => {
                let (key, bundle) = self.bundles.get_key_value(&subject.key)?;
                (self.evaluate_bundle(subject, key, bundle), &bundle.status.conditions)
            }
            Kind::Cluster => {
                let cluster = self.clusters.get(&subject.key)?;
                (
                    self.evaluate_cluster(subject, cluster, hidden.get_or_init(|| self.hidden_causes())),
                    &cluster.status.conditions,
                )
            }
        };
        if let Some(since) = self.controller_stopped_since() {
            evaluation.explained += evaluation.status.counts.replace_ready(Verdict::Unknown);
            evaluation.findings.push(advice::hub::controller_stopped(since));
        }
        evaluation.decide_verdict(self, conditions.get(READY));
        Some(evaluation)
    }

    fn evaluate_source(&self, subject: &Subject, source: Source<'_>) -> Evaluation<'_> {
        let mut evaluation = Evaluation::new(subject, source.is_paused());
        evaluation.findings = advice::source::findings(self, subject, source);
        for (key, bundle) in self.bundles_of(subject) {
            let fault = evaluation.add_bundle(self, key, bundle);
            // The source lists the other faults among its own problems.
            if let Some(fault @ BundleFault::NotObserved) = fault {
                evaluation.findings.push(advice::source::bundle_fault(self, key, bundle, fault));
            }
        }
        // The reader may not be allowed to list Bundles.
        if evaluation.status.counts.total() == 0 {
            evaluation.status.counts = VerdictCounts::of_summary(&source.status().summary);
        }
        evaluation
    }

    fn evaluate_bundle<'a>(&'a self, subject: &Subject, key: &'a Key, bundle: &'a Bundle) -> Evaluation<'a> {
        let mut evaluation = Evaluation::new(subject, bundle.spec.paused);
        evaluation.add_bundle(self, key, bundle);
        evaluation.status.is_to_be_removed = evaluation.unready.iter().any(Placement::is_to_be_removed);
        let source = self.source_of(key).and_then(|source| self.source(&source));
        for fault in BundleFault::all(bundle, source) {
            evaluation.findings.push(advice::source::bundle_fault(self, key, bundle, fault));
        }
        evaluation
    }

    /// Looks only at the bundles that may not be Ready there, so that a table of 2,000 clusters stays cheap.
    fn evaluate_cluster<'a>(
        &'a self,
        subject: &Subject,
        cluster: &Cluster,
        hidden: &HiddenCauses<'a>,
    ) -> Evaluation<'a> {
        let mut evaluation = Evaluation::new(subject, cluster.spec.paused);
        let summary = &cluster.status.summary;
        for entry in &summary.non_ready_resources {
            let key = Key::new(&subject.key.namespace, &entry.name);
            let Some((key, bundle)) = self.bundles.get_key_value(&key) else { continue };
            let placement = PlacementLookup::new(self, key, bundle).on(&subject.key);
            if placement.verdict != Verdict::Ready {
                evaluation.unready.push(placement);
            }
        }
        let in_summary: Vec<_> = evaluation.unready.iter().map(|placement| placement.bundle_key).collect();
        let targeting = Targeting::new(self);
        for lookup in &hidden.uncounted {
            if !in_summary.contains(&lookup.bundle_key)
                && let Ok(placement) = targeting.look_up(lookup, &subject.key)
                && placement.verdict > Verdict::Unknown
            {
                evaluation.unready.push(placement);
            }
        }
        if !names_all_unready(summary) {
            let unnamed = hidden.counted.iter().filter(|lookup| !in_summary.contains(&lookup.bundle_key));
            let placements = unnamed.map(|lookup| lookup.on(&subject.key));
            evaluation.unready.extend(placements.filter(|placement| placement.verdict != Verdict::Ready));
        }
        let leftovers = hidden.leftovers_by_cluster.get(&subject.key).map_or(&[][..], Vec::as_slice);
        evaluation.status.counts = if leftovers.is_empty() {
            VerdictCounts::new(summary, &evaluation.unready)
        } else {
            let desired_ready = summary.desired_ready.saturating_sub(leftovers.len() as i64);
            VerdictCounts::new(&BundleSummary { desired_ready, ..summary.clone() }, &evaluation.unready)
        };
        if self.overdue_clusters.contains(&subject.key) {
            evaluation.explained += evaluation.status.counts.replace_ready(Verdict::Offline);
        }
        evaluation.findings = advice::cluster::findings(subject, cluster);
        evaluation.findings.extend(advice::postponed::of_cluster(self, &subject.key, leftovers));
        evaluation
    }

    fn hidden_causes(&self) -> HiddenCauses<'_> {
        let all = self.bundles.iter().map(|(key, bundle)| PlacementLookup::new(self, key, bundle));
        let (uncounted, mut counted): (Vec<_>, Vec<_>) = all.partition(PlacementLookup::has_hidden_cause);
        counted.retain(|lookup| lookup.bundle.status.summary.ready < lookup.bundle.status.summary.desired_ready);
        let mut leftovers_by_cluster: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for leftover in self.leftovers() {
            leftovers_by_cluster.entry(leftover.cluster.clone()).or_default().push(leftover);
        }
        HiddenCauses { uncounted, counted, leftovers_by_cluster }
    }
}

impl<'a> Evaluation<'a> {
    fn new(subject: &Subject, paused: bool) -> Self {
        let status = SubjectStatus {
            subject: subject.clone(),
            verdict: Verdict::Ready,
            counts: VerdictCounts::default(),
            paused,
            is_to_be_removed: false,
        };
        Self { status, findings: Vec::new(), unready: Vec::new(), explained: 0 }
    }

    /// Gives the bundle's worst fault.
    fn add_bundle(&mut self, snapshot: &'a Snapshot, key: &'a Key, bundle: &'a Bundle) -> Option<BundleFault<'a>> {
        let lookup = PlacementLookup::new(snapshot, key, bundle);
        let unready = lookup.unready();
        let mut counts = VerdictCounts::new(&bundle.status.summary, &unready);
        if let Some(fault) = lookup.fault {
            self.explained += counts.replace_ready(fault.verdict());
        }
        self.status.counts.merge(&counts);
        self.unready.extend(unready);

        // A hold on the bundle as a whole belongs to no placement.
        for hold in bundle.status.holds.iter().filter(|hold| hold.clusters.is_empty()) {
            let mut finding = advice::hub::held(snapshot, HoldReason::parse(&hold.reason), key, None)
                .about(&Subject::new(Kind::Bundle, key))
                .with_evidence(&hold.message)
                .since(hold.since.as_ref().map(|time| time.0));
            finding.unnamed_clusters = usize::try_from(hold.count).unwrap_or(0);
            self.findings.push(finding);
        }
        lookup.fault
    }

    /// `ready` is the subject's Ready condition.
    fn decide_verdict(&mut self, snapshot: &Snapshot, ready: Option<&Condition>) {
        let status = &mut self.status;
        let worst_finding = self.findings.iter().map(|finding| finding.verdict).max();
        status.verdict = worst_finding.max(status.counts.worst()).unwrap_or_default();
        if status.verdict != Verdict::Ready {
            return;
        }
        if !ready.is_some_and(Condition::is_true) {
            // Nothing is called Ready unless the hub agrees, even if no cause was found above.
            let finding = advice::hub::not_ready(snapshot, &status.subject, &ready.cloned().unwrap_or_default());
            status.verdict = finding.verdict;
            self.findings.push(finding);
        } else if status.counts.total() == 0 && status.subject.kind != Kind::Cluster {
            status.verdict = Verdict::Unused;
        }
    }
}
