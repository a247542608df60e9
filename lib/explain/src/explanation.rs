//! The whole answer to "why is it not Ready?".

use std::collections::{BTreeMap, BTreeSet};

use fleet_crds::condition::{READY, reason};
use fleet_crds::{Bundle, BundleRemoval, BundleState, Cluster, Key, labels, names};
use jiff::Timestamp;

use crate::placement::Placer;
use crate::standing::{Examination, cluster_findings};
use crate::words::{counted, listed};
use crate::{
    Exclusion, Finding, Kind, Origin, Placement, Snapshot, Standing, Subject, Tally, Targeting, Verdict, finding,
};

#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Explanation {
    #[serde(flatten)]
    pub standing: Standing,
    /// Of the source, or of the bundle's source.
    pub origin: Option<Origin>,
    /// Worst first. Empty only if the verdict is Ready.
    pub findings: Vec<Finding>,
    /// What the cluster that was asked about does not get.
    pub exclusions: Vec<Exclusion>,
    pub removals: Vec<Removal>,
    /// What is accepted but probably not meant.
    pub warnings: Vec<String>,
}

/// An order to uninstall that its agent has not finished.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Removal {
    pub bundle: String,
    pub cluster: Subject,
    pub reason: String,
    pub waiting_for: String,
    /// The command that approves what the agent holds. It works though the source is gone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approve_with: Option<String>,
    pub since: Option<Timestamp>,
}

impl Snapshot {
    /// `None` if there is no such subject.
    pub fn explain(&self, subject: &Subject) -> Option<Explanation> {
        if subject.kind == Kind::Cluster {
            return self.explain_on(subject, &subject.key);
        }
        let Examination { standing, mut findings, unready } = self.examine(subject)?;
        findings.extend(self.causes(&unready));
        findings.extend(unread(&standing.tally, &unready));
        if standing.verdict == Verdict::Unused {
            findings.push(Targeting::new(self).no_targets(subject));
        }
        finding::sort(&mut findings);
        Some(Explanation {
            origin: self.origin_of(subject),
            findings,
            exclusions: Vec::new(),
            removals: self.removals_of(Some(subject), None),
            warnings: self.warnings(subject, &unready),
            standing,
        })
    }

    /// The same for one cluster alone, with the reason why it does not get a bundle.
    pub fn explain_on(&self, subject: &Subject, cluster: &Key) -> Option<Explanation> {
        let Examination { mut standing, mut findings, .. } = self.examine(subject)?;
        let (placements, mut exclusions) = Targeting::new(self).on_cluster(&self.bundles_of(subject), cluster);
        if subject.kind == Kind::Cluster {
            // Neither another tenant's bundles nor other clusters' agents were ever meant for it.
            for exclusion in &mut exclusions {
                exclusion.bundles.retain(|key| {
                    key.namespace == cluster.namespace && !key.name.starts_with(names::AGENT_BUNDLE_PREFIX)
                });
            }
            exclusions.retain(|exclusion| !exclusion.bundles.is_empty());
        }
        standing.tally = placements.iter().map(|placement| placement.verdict).collect();
        let unready: Vec<_> = placements.into_iter().filter(|placement| placement.verdict != Verdict::Ready).collect();
        let causes = self.causes(&unready);
        findings.retain(|own| causes.iter().all(|cause| cause.title != own.title));
        findings.extend(causes);
        findings.extend(unread(&standing.tally, &unready));
        finding::sort(&mut findings);
        let verdicts = findings.iter().filter(|finding| finding.subject.is_some() || finding.bundles.is_empty());
        let idle = if subject.kind == Kind::Cluster { Verdict::Ready } else { Verdict::Unused };
        standing.verdict = verdicts.map(|finding| finding.verdict).chain(standing.tally.worst()).max().unwrap_or(idle);
        Some(Explanation {
            origin: self.origin_of(subject),
            findings,
            exclusions,
            removals: self.removals_of(Some(subject), Some(cluster)),
            warnings: self.warnings(subject, &unready),
            standing,
        })
    }

    /// The worst cause in one line, after a cluster or bundle that shows it; empty if it is Ready.
    pub fn headline(&self, subject: &Subject) -> String {
        let Some(Examination { standing, mut findings, unready }) = self.examine(subject) else { return String::new() };
        if standing.verdict == Verdict::Unused {
            return "It matches no cluster".to_owned();
        }
        let worst = unready.iter().find(|placement| placement.verdict == standing.verdict).or(unready.first());
        findings.extend(worst.and_then(|placement| self.cause_of(placement)));
        findings.extend(unread(&standing.tally, &unready).filter(|_| findings.is_empty()));
        finding::sort(&mut findings);
        let Some(worst) = findings.first() else { return String::new() };
        let place = worst
            .example
            .as_ref()
            .map(|(bundle, cluster)| if subject.kind == Kind::Cluster { bundle } else { cluster });
        place.map_or_else(|| worst.headline(), |place| format!("[{}] {}", place.name, worst.headline()))
    }

    /// The worst thing that is wrong with one placement.
    pub fn cause_of(&self, placement: &Placement<'_>) -> Option<Finding> {
        finding::group(self, std::slice::from_ref(placement)).into_iter().max_by_key(|finding| finding.verdict)
    }

    /// Everything that is not Ready on the hub, grouped by cause, worst first.
    pub fn attention(&self) -> Vec<Finding> {
        let (mut findings, mut unready) = (Vec::new(), Vec::new());
        let sourceless = self.subjects(Kind::Bundle).into_iter();
        let sourceless =
            sourceless.filter(|bundle| self.source_of(&bundle.key).is_none_or(|source| self.source(&source).is_none()));
        let targeting = Targeting::new(self);
        for subject in self.subjects(Kind::GitRepo).into_iter().chain(self.subjects(Kind::HelmOp)).chain(sourceless) {
            let Some(found) = self.examine(&subject) else { continue };
            findings.extend(found.findings);
            findings.extend(unread(&found.standing.tally, &found.unready).map(|finding| finding.about(&subject)));
            findings.extend((found.standing.verdict == Verdict::Unused).then(|| targeting.no_targets(&subject)));
            unready.extend(found.unready);
        }
        findings.extend(finding::group(self, &unready));
        for (key, cluster) in &self.clusters {
            for own in cluster_findings(&Subject::new(Kind::Cluster, key), cluster) {
                match findings.iter_mut().find(|known| own.subject.is_none() && known.title == own.title) {
                    Some(known) => {
                        if let Err(position) = known.clusters.binary_search(key) {
                            known.clusters.insert(position, key.clone());
                        }
                    }
                    None => findings.push(own),
                }
            }
        }
        finding::sort(&mut findings);
        findings
    }

    /// The orders still open, oldest first: all, or those of a subject, or of a cluster.
    pub fn removals_of(&self, subject: Option<&Subject>, cluster: Option<&Key>) -> Vec<Removal> {
        let concerns = |order: &BundleRemoval, subject: &Subject| {
            let label = subject.kind.bundle_label().unwrap_or(labels::BUNDLE_NAME);
            subject.kind == Kind::Cluster
                || labels::key(order, labels::BUNDLE_NAMESPACE, label).as_ref() == Some(&subject.key)
        };
        let orders = self.removals.iter().filter(|(_, order)| subject.is_none_or(|subject| concerns(order, subject)));
        let mut removals: Vec<_> = orders.filter_map(|(key, order)| self.removal(key, order)).collect();
        removals.retain(|removal| cluster.is_none_or(|cluster| removal.cluster.key == *cluster));
        removals.sort_by_key(|removal| removal.since);
        removals
    }

    fn removal(&self, key: &Key, order: &BundleRemoval) -> Option<Removal> {
        let cluster = labels::key(order, labels::CLUSTER_NAMESPACE, labels::CLUSTER)?;
        let waiting_for = match order.status.conditions.message(READY) {
            _ if self.clusters.get(&cluster).is_some_and(|cluster| cluster.status.is_offline()) => {
                "the cluster is offline"
            }
            "" => "the agent is yet to act",
            message => message,
        };
        let owner = [Kind::GitRepo, Kind::HelmOp, Kind::Bundle].into_iter().find_map(|kind| {
            let label = kind.bundle_label().unwrap_or(labels::BUNDLE_NAME);
            Some(Subject { kind, key: labels::key(order, labels::BUNDLE_NAMESPACE, label)? })
        });
        let is_held = !order.status.held_removals.is_empty();
        Some(Removal {
            approve_with: if is_held { owner.map(|owner| owner.command("approve")) } else { None },
            bundle: key.name.to_string(),
            cluster: Subject { kind: Kind::Cluster, key: cluster },
            reason: order.spec.reason.clone(),
            waiting_for: waiting_for.to_owned(),
            since: order.metadata.creation_timestamp.as_ref().map(|time| time.0),
        })
    }

    /// The bundles that one depends on, as far as they exist.
    pub fn dependencies(&self, key: &Key, bundle: &Bundle) -> Vec<(&Key, &Bundle)> {
        let depends_on = |other_key: &Key, other: &Bundle| {
            bundle.spec.depends_on.iter().any(|dependency| {
                let by_name = dependency.name.is_empty() || *dependency.name == *other_key.name;
                let labels = other.metadata.labels.as_ref();
                by_name
                    && dependency
                        .selector
                        .as_ref()
                        .is_none_or(|selector| labels.is_some_and(|labels| selector.matches(labels)))
            })
        };
        let neighbours = self.bundles.iter().filter(|(other, _)| other.namespace == key.namespace && *other != key);
        neighbours.map(|(key, other)| (key, &**other)).filter(|(key, other)| depends_on(key, other)).collect()
    }

    /// The causes on these placements, and on those that they wait for, however far the chain goes.
    fn causes<'a>(&'a self, unready: &[Placement<'a>]) -> Vec<Finding> {
        let mut all = unready.to_vec();
        let mut seen: BTreeSet<_> =
            all.iter().map(|placement| (placement.bundle_key, placement.cluster_key.clone())).collect();
        let mut placers: BTreeMap<&Key, Vec<Placer<'_>>> = BTreeMap::new();
        let mut next = 0;
        while let Some(placement) = all.get(next).cloned() {
            next += 1;
            if placement.state != BundleState::WaitApplied || placement.bundle.spec.depends_on.is_empty() {
                continue;
            }
            let dependencies = placers.entry(placement.bundle_key).or_insert_with(|| {
                let bundles = self.dependencies(placement.bundle_key, placement.bundle).into_iter();
                bundles.map(|(key, bundle)| Placer::new(self, key, bundle)).collect()
            });
            let awaited = dependencies.iter().map(|placer| placer.on(&placement.cluster_key));
            all.extend(awaited.filter(|found| {
                found.verdict != Verdict::Ready && seen.insert((found.bundle_key, found.cluster_key.clone()))
            }));
        }
        finding::group(self, &all)
    }

    fn origin_of(&self, subject: &Subject) -> Option<Origin> {
        let source = if subject.kind == Kind::Bundle { self.source_of(&subject.key)? } else { subject.clone() };
        Some(self.source(&source)?.origin())
    }

    fn warnings(&self, subject: &Subject, unready: &[Placement<'_>]) -> Vec<String> {
        let mut warnings = match subject.kind {
            Kind::GitRepo | Kind::HelmOp => self.source(subject).map(|source| source.status().warnings.clone()),
            Kind::Bundle => self.bundles.get(&subject.key).map(|bundle| bundle.status.warnings.clone()),
            Kind::Cluster => self.clusters.get(&subject.key).map(|cluster| {
                let unclaimed = cluster.status.agent.unclaimed_releases.iter();
                let unclaimed =
                    unclaimed.map(|release| format!("the release {release} belongs to no bundle, and is left running"));
                remarks(cluster).map(str::to_owned).chain(unclaimed).collect()
            }),
        }
        .unwrap_or_default();
        // An agent of another version is worth knowing of wherever something is not Ready.
        let mut remarked: BTreeMap<&str, BTreeSet<Key>> = BTreeMap::new();
        for placement in unready.iter().filter(|_| subject.kind != Kind::Cluster) {
            for remark in placement.cluster.into_iter().flat_map(remarks) {
                remarked.entry(remark).or_default().insert(placement.cluster_key.clone());
            }
        }
        warnings.extend(
            remarked
                .into_iter()
                .map(|(remark, clusters)| format!("On {}: {remark}", listed(&Vec::from_iter(clusters), 0, 3))),
        );
        warnings
    }
}

/// What a cluster's conditions hold against it, short of an error.
fn remarks(cluster: &Cluster) -> impl Iterator<Item = &str> {
    let unmet =
        cluster.status.conditions.0.iter().filter(|condition| condition.r#type != READY && !condition.is_true());
    unmet
        .filter(|condition| condition.reason != reason::ERROR && !condition.message.is_empty())
        .map(|condition| condition.message.as_str())
}

/// Owns up to the deployments that are counted as not Ready, but about which nothing more was read.
fn unread(tally: &Tally, unready: &[Placement<'_>]) -> Option<Finding> {
    let read = unready.iter().filter(|placement| placement.state != BundleState::Ready).count();
    let count = (tally.total() - tally.ready()).checked_sub(read).filter(|count| *count > 0)?;
    let (more, verb) =
        (if read == 0 { "deployment" } else { "more deployment" }, if count == 1 { "is" } else { "are" });
    let counts: Vec<_> = tally.worst_first().map(|(verdict, count)| format!("{count} {}", verdict.word())).collect();
    let next = "The hub's summaries name only the worst few. With the right to list BundleDeployments, \
                `fleetctl why -o wide` reads them all.";
    let finding = Finding::new(Verdict::Unknown, format!("{} {verb} not Ready", counted(count, more)), next);
    Some(finding.saying(&format!("In all: {}", counts.join(", "))))
}
