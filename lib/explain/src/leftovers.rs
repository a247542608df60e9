//! Deployments that outlive their Bundle, because a pause or a Schedule holds their removal back.
//!
//! No view counts them as deployments. They are findings of their source and of their cluster.

use std::collections::{BTreeMap, BTreeSet};

use fleet_crds::labels::{self, annotation::REMOVAL_DUE};
use fleet_crds::{Cluster, Key};
use jiff::Timestamp;

use crate::words::parse_key;
use crate::{Kind, Snapshot, Subject};

#[derive(Clone, Debug)]
pub(crate) struct Leftover {
    pub bundle: Key,
    pub cluster: Key,
    pub source: Option<Subject>,
    pub since: Option<Timestamp>,
}

impl Snapshot {
    /// A source whose Bundles were not read seems to have some, so a caller picks those of its own subject.
    pub(crate) fn leftovers(&self) -> Vec<Leftover> {
        if self.forbidden_kinds.contains("Bundle") {
            return Vec::new();
        }
        let mut found = BTreeMap::new();
        for leftover in self.leftovers_among_deployments().into_iter().chain(self.leftovers_in_summaries()) {
            if self.clusters.get(&leftover.cluster).is_some_and(|cluster| postpones_removals(cluster)) {
                found.insert((leftover.bundle.clone(), leftover.cluster.clone()), leftover);
            }
        }
        found.into_values().collect()
    }

    /// The sources that have such deployments, and perhaps more of them than their summaries name.
    pub fn sources_that_need_deployments(&self) -> BTreeSet<Subject> {
        let mut sources: BTreeSet<_> = self.leftovers().into_iter().filter_map(|leftover| leftover.source).collect();
        sources.retain(|subject| {
            self.source(subject).is_some_and(|source| !crate::lookup::names_all_unready(&source.status().summary))
        });
        sources
    }

    fn leftovers_among_deployments(&self) -> Vec<Leftover> {
        let mut leftovers = Vec::new();
        for (bundle, deployments) in self.deployments.iter().filter(|(bundle, _)| !self.bundles.contains_key(*bundle)) {
            for (cluster, deployment) in deployments {
                if deployment.metadata.annotations.as_ref().is_some_and(|all| all.contains_key(REMOVAL_DUE)) {
                    let source = labels::source_of(&**deployment)
                        .map(|(kind, name)| Subject { kind: kind.into(), key: Key::new(&bundle.namespace, name) });
                    leftovers.push(Leftover { bundle: bundle.clone(), cluster: cluster.clone(), source, since: None });
                }
            }
        }
        leftovers
    }

    fn leftovers_in_summaries(&self) -> Vec<Leftover> {
        let mut leftovers = Vec::new();
        for subject in [Kind::GitRepo, Kind::HelmOp].into_iter().flat_map(|kind| self.subjects(kind)) {
            let Some(source) = self.source(&subject) else { continue };
            for entry in &source.status().summary.non_ready_resources {
                let bundle = Key::new(&subject.key.namespace, &entry.name);
                if !self.bundles.contains_key(&bundle)
                    && let Some(cluster) = parse_key(&entry.cluster)
                {
                    let since = entry.since.as_ref().map(|time| time.0);
                    leftovers.push(Leftover { bundle, cluster, source: Some(subject.clone()), since });
                }
            }
        }
        leftovers
    }
}

fn postpones_removals(cluster: &Cluster) -> bool {
    cluster.spec.paused || (cluster.status.scheduled && !cluster.status.active_schedule)
}
