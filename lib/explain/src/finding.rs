//! One cause, with everything that it holds up.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use fleet_crds::Key;
use jiff::Timestamp;
use serde::Serializer;

use crate::symptom::Symptom;
use crate::{Placement, Snapshot, Subject, Verdict, advice};

#[derive(Clone, Debug, Default, PartialEq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    pub verdict: Verdict,
    /// What is wrong, in a few words.
    pub title: String,
    /// What the hub or an agent said.
    pub evidence: Vec<String>,
    /// The evidence is from the first cluster. On others it differs in numbers or in the cluster's name.
    pub varies: bool,
    /// What to do.
    pub next: String,
    /// A command that helps with that, safe to paste into a shell.
    pub command: Option<String>,
    /// The ID of the held removal that the command approves.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<String>,
    /// Set if the cause lies with a source, bundle or cluster itself and not with a deployment.
    pub subject: Option<Subject>,
    #[serde(serialize_with = "as_text")]
    pub bundles: Vec<Key>,
    /// The folder in git, if it concerns one bundle.
    pub folder: Option<String>,
    #[serde(serialize_with = "as_text")]
    pub clusters: Vec<Key>,
    /// How many more clusters it concerns, whose names are not known.
    pub unnamed_clusters: usize,
    /// A bundle and a cluster that show it.
    #[serde(skip)]
    pub example: Option<(Key, Key)>,
    pub since: Option<Timestamp>,
    /// The oldest of those clusters' last check-ins: how old the evidence may be.
    pub heard: Option<Timestamp>,
}

pub(crate) fn as_text<S: Serializer>(keys: &[Key], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(keys.iter().map(Key::to_string))
}

impl Finding {
    pub(crate) fn new(verdict: Verdict, title: impl Into<String>, next: impl Into<String>) -> Self {
        Self { verdict, title: title.into(), next: next.into(), ..Self::default() }
    }

    pub(crate) fn about(self, subject: &Subject) -> Self {
        Self { subject: Some(subject.clone()), ..self }
    }

    pub(crate) fn saying(self, message: &str) -> Self {
        Self { evidence: message.lines().map(str::to_owned).collect(), ..self }
    }

    pub(crate) fn running(self, command: String) -> Self {
        Self { command: Some(command), ..self }
    }

    pub(crate) fn since(self, since: Option<Timestamp>) -> Self {
        Self { since, ..self }
    }

    pub fn cluster_count(&self) -> usize {
        self.clusters.len() + self.unnamed_clusters
    }

    /// Whether the command is for the example's target cluster and not for the hub.
    pub fn command_is_for_target(&self) -> bool {
        self.subject.is_none() && self.command.as_ref().is_some_and(|command| command.starts_with("kubectl"))
    }

    /// The title and the start of the evidence, for a table.
    pub(crate) fn headline(&self) -> String {
        self.evidence.first().map_or_else(|| self.title.clone(), |evidence| format!("{}: {evidence}", self.title))
    }

    fn absorb(&mut self, other: Self) {
        self.varies |= self.evidence != other.evidence;
        self.folder = self.folder.take().filter(|_| self.bundles.first() == other.bundles.first());
        self.bundles.extend(other.bundles);
        self.clusters.extend(other.clusters);
        self.since = self.since.into_iter().chain(other.since).min();
        self.heard = self.heard.into_iter().chain(other.heard).min();
    }
}

/// The symptoms of these placements, one finding for each cause.
pub(crate) fn group(snapshot: &Snapshot, placements: &[Placement<'_>]) -> Vec<Finding> {
    // Symptoms that are equal to the letter are put into words only once.
    let mut groups: Vec<(Symptom<'_>, Vec<&Placement<'_>>)> = Vec::new();
    let mut positions = HashMap::new();
    for placement in placements {
        for symptom in placement.symptoms() {
            let position = *positions.entry((placement.bundle_key, symptom.likeness())).or_insert(groups.len());
            match groups.get_mut(position) {
                Some((_, members)) => members.push(placement),
                None => groups.push((symptom, vec![placement])),
            }
        }
    }

    let mut findings: BTreeMap<_, Finding> = BTreeMap::new();
    let mut folders = HashMap::new();
    for (symptom, members) in groups {
        let Some(first) = members.first() else { continue };
        let finding = Finding {
            verdict: symptom.verdict(),
            evidence: symptom.evidence(),
            bundles: vec![first.bundle_key.clone()],
            folder: folders.entry(first.bundle_key).or_insert_with(|| fleet_bundle::folder_of(first.bundle)).clone(),
            clusters: members.iter().map(|member| member.cluster_key.clone()).collect(),
            example: Some((first.bundle_key.clone(), first.cluster_key.clone())),
            since: members.iter().filter_map(|member| symptom.since(member)).min(),
            heard: members.iter().filter_map(|member| member.heard()).min(),
            ..advice::for_symptom(snapshot, symptom, first)
        };
        let gist: Vec<_> = finding.evidence.iter().map(|line| gist(line, &first.cluster_key.name)).collect();
        let cause = (finding.verdict, finding.title.clone(), gist);
        match findings.get_mut(&cause) {
            Some(known) => known.absorb(finding),
            None => drop(findings.insert(cause, finding)),
        }
    }
    let mut findings: Vec<_> = findings.into_values().collect();
    for keys in findings.iter_mut().flat_map(|finding| [&mut finding.bundles, &mut finding.clusters]) {
        keys.sort();
        keys.dedup();
    }
    findings
}

/// A message less what differs from cluster to cluster for one cause: the cluster's name, and every word with a digit
/// in it, which covers counts, addresses, times and generated names.
fn gist(line: &str, cluster: &str) -> String {
    let words = line.split(|character: char| !character.is_alphanumeric() && character != '-');
    words.filter(|word| *word != cluster && !word.contains(|character: char| character.is_ascii_digit())).collect()
}

/// Worst first. Among equals, a fault of the source comes first, since it may explain the rest; then the widest.
pub(crate) fn sort(findings: &mut [Finding]) {
    findings.sort_by_key(|finding| Reverse((finding.verdict, finding.subject.is_some(), finding.cluster_count())));
}
