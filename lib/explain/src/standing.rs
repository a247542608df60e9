//! The verdict on a source, bundle or cluster, cheap enough to work out for every row of a table.

use std::cmp::Reverse;

use fleet_crds::condition::{READY, reason};
use fleet_crds::{Bundle, BundleState, Cluster, ClusterStatus, Key};

use crate::placement::{Placer, parse_key};
use crate::{Finding, Kind, Placement, Snapshot, Subject, Tally, Verdict, advice, source};

#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Standing {
    #[serde(flatten)]
    pub subject: Subject,
    pub verdict: Verdict,
    /// Its deployments by verdict.
    #[serde(rename = "deployments")]
    pub tally: Tally,
    /// It is paused itself, or by its source. That alone does not keep it from being Ready.
    pub paused: bool,
}

/// All that bears on a verdict, before the deployments' symptoms are put into words.
pub(crate) struct Examination<'a> {
    pub standing: Standing,
    pub findings: Vec<Finding>,
    pub unready: Vec<Placement<'a>>,
}

impl Snapshot {
    /// Every subject of a kind, worst first.
    pub fn standings(&self, kind: Kind) -> Vec<Standing> {
        self.standings_of(&self.subjects(kind))
    }

    /// Those of these subjects that exist, worst first.
    pub fn standings_of(&self, subjects: &[Subject]) -> Vec<Standing> {
        let mut standings: Vec<_> = subjects.iter().filter_map(|subject| self.standing(subject)).collect();
        standings.sort_by_key(|standing| Reverse(standing.verdict));
        standings
    }

    pub fn standing(&self, subject: &Subject) -> Option<Standing> {
        Some(self.examine(subject)?.standing)
    }

    pub(crate) fn examine(&self, subject: &Subject) -> Option<Examination<'_>> {
        let mut found = Examination {
            standing: Standing {
                subject: subject.clone(),
                verdict: Verdict::Ready,
                tally: Tally::default(),
                paused: false,
            },
            findings: Vec::new(),
            unready: Vec::new(),
        };
        let conditions = match subject.kind {
            Kind::GitRepo | Kind::HelmOp => {
                let source = self.source(subject)?;
                found.standing.paused = source.is_paused();
                found.findings = source.findings(subject);
                self.bundles_of(subject)
                    .into_iter()
                    .for_each(|(key, bundle)| self.examine_bundle(key, bundle, &mut found));
                if found.standing.tally.total() == 0 {
                    found.standing.tally = Tally::of_summary(&source.status().summary);
                }
                &source.status().conditions
            }
            Kind::Bundle => {
                let (key, bundle) = self.bundles.get_key_value(&subject.key)?;
                found.standing.paused = bundle.spec.paused;
                self.examine_bundle(key, bundle, &mut found);
                found.findings.extend(bundle_problem(subject, bundle));
                found.findings.extend(self.folder_problems(key, bundle));
                &bundle.status.conditions
            }
            Kind::Cluster => {
                let cluster = self.clusters.get(&subject.key)?;
                found.standing.paused = cluster.spec.paused;
                self.examine_cluster(subject, cluster, &mut found);
                &cluster.status.conditions
            }
        };
        let own = found.findings.iter().map(|finding| finding.verdict);
        let worst = own.chain(found.standing.tally.worst()).max().unwrap_or_default();
        found.standing.verdict = match conditions.get(READY) {
            _ if worst != Verdict::Ready => worst,
            // The hub has the last word on Ready, also when its cause is not known here.
            ready if !ready.is_some_and(|ready| ready.is_true()) => {
                let ready = ready.cloned().unwrap_or_default();
                let finding = match ready.reason.as_str() {
                    "" | reason::PROGRESSING => {
                        Finding::new(Verdict::Progressing, "The hub is working on it", "This takes seconds.")
                    }
                    reason::ERROR => {
                        Finding::new(Verdict::Failed, "The hub reports an error", "Mend what the message names.")
                    }
                    reason::REMOVING => Finding::new(
                        Verdict::Progressing,
                        "What was dropped is still being uninstalled",
                        "If this lasts, see to what the agent waits for on that cluster.",
                    ),
                    reason::REMOVAL_FAILED => Finding::new(
                        Verdict::Failed,
                        "What was dropped cannot be uninstalled",
                        "Mend what the message names on that cluster, or put the bundle back into git.",
                    ),
                    reason::AWAITING_APPROVAL if subject.kind == Kind::Bundle => Finding::new(
                        Verdict::Waiting,
                        "The deletion of objects awaits approval",
                        "If it is a slip, apply the Bundle as it was. If it is meant, approve it.",
                    )
                    .running(subject.command("approve")),
                    other => match other.parse::<BundleState>() {
                        Ok(_) => Finding::new(
                            Verdict::Progressing,
                            "The hub is counting the latest reports",
                            "This takes a second.",
                        ),
                        Err(_) => advice::held(self, other, &subject.key, None),
                    },
                };
                let verdict = finding.verdict;
                found.findings.push(finding.about(subject).saying(&ready.message).since(ready.since()));
                verdict
            }
            _ if found.standing.tally.total() == 0 && subject.kind != Kind::Cluster => Verdict::Unused,
            _ => Verdict::Ready,
        };
        Some(found)
    }

    /// A folder that cannot be read leaves its Bundle as it was, so only the source knows that it is out of date.
    fn folder_problems(&self, key: &Key, bundle: &Bundle) -> Vec<Finding> {
        let Some(subject) = self.source_of(key) else { return Vec::new() };
        let Some(status) = self.source(&subject).map(|found| found.status()) else { return Vec::new() };
        if status.problems.is_empty() {
            return Vec::new();
        }
        let folder = fleet_bundle::folder_of(bundle);
        let since = status.conditions.get(READY).and_then(|ready| ready.since());
        let own = status.problems.iter().filter(|problem| folder.as_deref() == Some(problem.path.as_str()));
        own.map(|problem| source::problem(&subject, problem).since(since)).collect()
    }

    fn examine_bundle<'a>(&'a self, key: &'a Key, bundle: &'a Bundle, found: &mut Examination<'a>) {
        let subject = Subject::new(Kind::Bundle, key);
        let unready = self.unready(key, bundle);
        found.standing.tally.merge(&Tally::new(&bundle.status.summary, &unready));
        if bundle.status.observed_generation < bundle.metadata.generation.unwrap_or(1) {
            found.findings.push(source::unobserved(&subject, &bundle.metadata));
        }
        // A hold that no deployment shows: one on removals, or on the bundle as a whole.
        let unplaced =
            bundle.status.holds.iter().filter(|hold| hold.reason == reason::REMOVAL_HELD || hold.clusters.is_empty());
        for hold in unplaced {
            let finding = advice::held(self, &hold.reason, key, None).about(&subject).saying(&hold.message);
            found.findings.push(Finding {
                clusters: hold.clusters.iter().filter_map(|name| parse_key(name)).collect(),
                unnamed_clusters: usize::try_from(hold.count).unwrap_or(0).saturating_sub(hold.clusters.len()),
                ..finding.since(hold.since.as_ref().map(|time| time.0))
            });
        }
        found.unready.extend(unready);
    }

    /// Goes by the bundles that the cluster's own summary names, so that a table of 2,000 clusters stays cheap.
    fn examine_cluster<'a>(&'a self, subject: &Subject, cluster: &'a Cluster, found: &mut Examination<'a>) {
        let status = &cluster.status;
        let named =
            status.summary.non_ready_resources.iter().map(|listed| Key::new(&subject.key.namespace, &listed.name));
        let bundles = named.filter_map(|key| self.bundles.get_key_value(&key));
        found.unready = bundles.map(|(key, bundle)| Placer::new(self, key, bundle).on(&subject.key)).collect();
        found.unready.retain(|placement| placement.verdict != Verdict::Ready);
        found.standing.tally = Tally::new(&status.summary, &found.unready);
        found.findings = cluster_findings(subject, cluster);
    }
}

/// What keeps the hub from targeting a bundle at all. A source lists this among its own problems.
fn bundle_problem(subject: &Subject, bundle: &Bundle) -> Option<Finding> {
    let of_the_whole = [reason::INVALID_SPEC, reason::DISALLOWED, reason::UNSUPPORTED, reason::READ_FAILED];
    let ready = bundle.status.conditions.get(READY).filter(|ready| of_the_whole.contains(&ready.reason.as_str()))?;
    let problem =
        fleet_crds::Problem { reason: ready.reason.clone(), path: String::new(), message: ready.message.clone() };
    Some(source::problem(subject, &problem).since(ready.since()))
}

/// What is wrong with a cluster itself.
pub(crate) fn cluster_findings(subject: &Subject, cluster: &Cluster) -> Vec<Finding> {
    let status = &cluster.status;
    let heard = status.agent.last_seen.as_ref().map(|time| time.0);
    let silence = match status.display.state.as_str() {
        ClusterStatus::OFFLINE => Some(advice::offline(Some(cluster)).since(heard)),
        ClusterStatus::WAIT_CHECK_IN => {
            Some(advice::never_seen().since(cluster.metadata.creation_timestamp.as_ref().map(|time| time.0)))
        }
        _ => None,
    };
    let silence = silence.map(|finding| Finding { clusters: vec![subject.key.clone()], heard, ..finding });
    let failures = status.conditions.0.iter().filter(|condition| condition.r#type != READY && condition.is_false());
    let failures = failures.filter(|condition| condition.reason == reason::ERROR).map(|condition| {
        Finding::new(
            Verdict::Failed,
            "The hub cannot set the cluster up",
            "Mend what the message names. It is retried by itself.",
        )
        .about(subject)
        .saying(&condition.message)
        .since(condition.since())
    });
    failures.chain(silence).collect()
}
