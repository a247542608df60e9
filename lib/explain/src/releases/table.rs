//! Which version of each bundle runs where, with like clusters grouped.

use std::collections::BTreeMap;

use fleet_bundle::rollout::Behind;
use fleet_crds::{Key, labels, names};
use serde::{Serialize, Serializer};

use super::{Location, Refusal, Releases, VersionedBundle};
use crate::{Kind, Subject};

#[derive(Debug, Serialize)]
pub struct BundleRow {
    pub namespace: String,
    pub name: String,
    /// The ID of its newest version.
    pub newest: String,
    /// In the order of the partitions, or of the label's values.
    pub groups: Vec<Group>,
}

/// The clusters of one partition, or with one value of a label, that run the same.
#[derive(Debug, Serialize)]
pub struct Group {
    /// The partition, or the label's value. Empty for clusters that have none.
    pub name: String,
    #[serde(flatten)]
    pub deployed: Deployed,
    pub count: usize,
    /// How many of them have yet to apply the version, are not healthy or are offline. All, without a controller.
    pub unready: usize,
    /// Empty if the reader may not see them.
    #[serde(serialize_with = "as_text")]
    pub clusters: Vec<Key>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Deployed {
    /// Empty if they have been given none.
    pub version: String,
    /// Their agents have yet to apply it, so they still run what they ran before, if anything.
    pub pending: bool,
    pub commit: String,
    /// As the agents report it, or else the version that the bundle asks for.
    pub chart: String,
    pub images: Vec<String>,
    /// Why they do not get the newest version.
    pub behind: Option<Reason>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Reason {
    AwaitingPromotion,
    RolledBack,
    /// The bundle has left its source, as after the renaming of its folder.
    BeingRemoved,
}

/// Without a subject, every bundle but those of the agents. With `label`, its values take the place of partitions.
pub fn rows(
    releases: &Releases<'_>,
    subject: Option<&Subject>,
    label: Option<&str>,
) -> Result<Vec<BundleRow>, Refusal> {
    if label.is_some() && !releases.knows_clusters() {
        return Err(Refusal(
            "you may not list Clusters and BundleDeployments, so their labels cannot group them".into(),
        ));
    }
    let mut bundles = match subject {
        Some(subject) => releases.bundles_of(subject),
        None => {
            let keys = releases.snapshot.bundles.keys().filter(|key| !key.name.starts_with(names::AGENT_BUNDLE_PREFIX));
            keys.filter_map(|key| releases.bundle(key)).collect()
        }
    };
    bundles.extend(releases.leftovers_of(subject));
    let cluster = subject.filter(|subject| subject.kind == Kind::Cluster).map(|subject| &subject.key);
    let mut rows = Vec::new();
    for bundle in &bundles {
        let locations = match cluster {
            Some(cluster) => Vec::from_iter(bundle.on(cluster)),
            None => bundle.locations(),
        };
        if locations.is_empty() && (cluster.is_some() || bundle.is_being_deleted()) {
            continue;
        }
        rows.push(BundleRow {
            namespace: bundle.key.namespace.to_string(),
            name: bundle.key.name.to_string(),
            newest: bundle.newest().map(|version| version.id.clone()).unwrap_or_default(),
            groups: groups(releases, bundle, &locations, label),
        });
    }
    Ok(rows)
}

fn groups<'a>(
    releases: &Releases<'_>,
    bundle: &VersionedBundle<'a>,
    locations: &[Location<'a>],
    label: Option<&str>,
) -> Vec<Group> {
    let mut groups = BTreeMap::new();
    for location in locations {
        let cluster = location.cluster.and_then(|key| releases.snapshot.clusters.get(key));
        let (position, name) = match (label, location.position) {
            (Some(label), _) => (0, cluster.and_then(|it| labels::get(it.as_ref(), label)).unwrap_or_default().into()),
            (None, Some(position)) => (position, bundle.stages().name(position)),
            (None, None) => (usize::MAX, String::new()),
        };
        let group =
            groups.entry((position, name, deployed(bundle, location))).or_insert_with_key(|(_, name, deployed)| {
                Group { name: name.clone(), deployed: deployed.clone(), count: 0, unready: 0, clusters: Vec::new() }
            });
        let is_healthy = location.deployment.map_or(location.running.is_sound, |deployment| deployment.is_healthy());
        // Without a controller nothing is Ready, as in every other view.
        let is_confirmed = releases.snapshot.controller_stopped_since().is_none();
        if !is_healthy || !is_confirmed || location.cluster.is_some_and(|cluster| bundle.is_offline(cluster)) {
            group.unready += location.count;
        }
        group.count += location.count;
        group.clusters.extend(location.cluster.cloned());
    }
    groups.into_values().collect()
}

fn deployed<'a>(bundle: &VersionedBundle<'a>, location: &Location<'a>) -> Deployed {
    let id = location.version.unwrap_or_default();
    let version = bundle.bundle.version_in_history(id);
    let status = location.deployment.map(|deployment| &deployment.status);
    let reported_chart = status.map(|status| &status.chart).filter(|chart| !chart.is_empty());
    let labelled_commit = || labels::get(location.deployment?, labels::COMMIT);
    Deployed {
        version: id.to_owned(),
        pending: location.deployment.is_some_and(|deployment| !deployment.is_applied()),
        commit: version.map(|version| version.commit.as_str()).or_else(labelled_commit).unwrap_or_default().to_owned(),
        chart: reported_chart.or(version.map(|version| &version.chart_version)).cloned().unwrap_or_default(),
        images: status.map(|status| status.images.clone()).unwrap_or_default(),
        behind: reason(bundle, location),
    }
}

fn reason<'a>(bundle: &VersionedBundle<'a>, location: &Location<'a>) -> Option<Reason> {
    if bundle.is_being_deleted() {
        return Some(Reason::BeingRemoved);
    }
    bundle.obstacle_to_newest(location).map(|behind| match behind {
        Behind::AwaitingPromotion { .. } => Reason::AwaitingPromotion,
        Behind::RolledBack(_) => Reason::RolledBack,
    })
}

fn as_text<S: Serializer>(keys: &[Key], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(keys.iter().map(Key::to_string))
}
