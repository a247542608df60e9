//! Waits for a part of a source: a partition, a cluster, or what a promotion or rollback changes. Pure.

use fleet_client::releases::Detail;
use fleet_crds::condition::{READY, reason};
use fleet_crds::{BundleVersion, Hold, Key, labels};
use fleet_explain::releases::{Releases, VersionAtCommit, VersionedBundle};
use fleet_explain::{Kind, Snapshot, Subject};

use super::arrival::{in_partition, on_cluster, ready_everywhere, ready_in_partition};
use super::departure::Departure;
use super::progress::Progress;

pub enum Extent {
    /// For a bundle, whose source may be held up by another.
    EveryPartition,
    Partition(String),
    Cluster(Key),
    /// With the name of each bundle and the ID of its version.
    Promoted {
        partition: String,
        versions: Vec<(String, String)>,
    },
    Moved(Vec<Departure>),
}

impl Extent {
    /// What must be read to confirm it.
    pub fn detail(&self) -> Detail<'_> {
        match self {
            Self::Cluster(cluster) => Detail::Cluster(cluster),
            Self::EveryPartition | Self::Partition(_) => Detail::Clusters,
            Self::Promoted { .. } | Self::Moved(_) => Detail::Nothing,
        }
    }

    /// Words that follow the subject once it is reached.
    pub fn success(&self) -> String {
        match self {
            Self::EveryPartition => "is Ready".into(),
            Self::Partition(partition) => format!("is Ready in the partition {partition}"),
            Self::Cluster(cluster) => format!("is Ready on the cluster {}", cluster.name),
            Self::Promoted { partition, .. } => format!("is healthy in the partition {partition}"),
            Self::Moved(_) => "is healthy again".into(),
        }
    }

    /// `commit` is the start of a hash that the source has or has had.
    pub fn progress(&self, snapshot: &Snapshot, subject: &Subject, commit: Option<&str>) -> Progress {
        let releases = Releases::of(snapshot);
        let bundles = releases.bundles_of(subject);
        let mut parts = Vec::new();
        for bundle in bundles.iter().filter(|bundle| self.may_include(bundle)) {
            let part = if bundle.is_observed() { self.progress_of(bundle, commit) } else { Some(unobserved(bundle)) };
            let is_subject = subject.kind == Kind::Bundle;
            parts.extend(part.map(|part| if is_subject { part } else { part.about(&bundle.key.name) }));
        }
        if parts.is_empty() {
            return match self {
                Self::Partition(name) if bundles.iter().all(|it| it.stages().position(name).is_none()) => {
                    Progress::Missed(format!("it has no partition {name:?}"))
                }
                Self::EveryPartition | Self::Partition(_) | Self::Cluster(_) => Progress::NoCluster,
                Self::Promoted { .. } | Self::Moved(_) => Progress::Reached,
            };
        }
        if self.awaits_removal(&releases, subject) {
            parts.push(Progress::Moving("a removal has yet to be approved or carried out".into()));
        }
        Progress::worst(parts)
    }

    fn may_include(&self, bundle: &VersionedBundle<'_>) -> bool {
        match self {
            Self::Partition(partition) => bundle.stages().position(partition).is_some(),
            Self::EveryPartition | Self::Cluster(_) => true,
            Self::Promoted { versions, .. } => versions.iter().any(|(name, _)| *name == *bundle.key.name),
            Self::Moved(all) => all.iter().any(|each| each.is_of(bundle.key)),
        }
    }

    /// `None` if the bundle is no part of it.
    fn progress_of(&self, bundle: &VersionedBundle<'_>, commit: Option<&str>) -> Option<Progress> {
        let wanted = || match commit {
            Some(commit) => bundle.version_at(commit),
            None => bundle.newest().map_or(VersionAtCommit::Unknown, VersionAtCommit::Known),
        };
        let with_wanted = |progress: &dyn Fn(&BundleVersion) -> Progress| match wanted() {
            VersionAtCommit::Known(version) => Some(progress(version)),
            VersionAtCommit::Absent => None,
            VersionAtCommit::Unknown => Some(Progress::Missed("the hub cannot tell which version is meant".into())),
        };
        match self {
            Self::EveryPartition if bundle.bundle.status.summary.desired_ready == 0 => None,
            Self::EveryPartition => with_wanted(&|version| ready_everywhere(bundle, version)),
            Self::Partition(partition) if bundle.size_of(partition) == 0 => None,
            Self::Partition(partition) => with_wanted(&|version| ready_in_partition(bundle, version, partition)),
            Self::Cluster(cluster) if bundle.on(cluster).is_some() => {
                with_wanted(&|version| on_cluster(bundle, version, cluster))
            }
            Self::Cluster(cluster) => {
                // In another namespace, only a deployment or a hold shows that a cluster is targeted.
                let status = &bundle.bundle.status;
                let is_being_created = status.summary.pending > status.holds.iter().map(|hold| hold.count).sum();
                let may_come = cluster.namespace != bundle.key.namespace && is_being_created;
                may_come.then(|| Progress::Moving("its deployments are being created".into()))
            }
            Self::Promoted { partition, versions } => {
                let (_, id) = versions.iter().find(|(name, _)| *name == *bundle.key.name)?;
                Some(match bundle.bundle.version_in_history(id) {
                    Some(version) => in_partition(bundle, version, partition),
                    None => Progress::Missed(format!("the hub no longer lists the version {id}")),
                })
            }
            Self::Moved(all) => Some(all.iter().find(|each| each.is_of(bundle.key))?.progress(bundle)),
        }
    }

    /// Whether a bundle of the subject, or an object of one, has yet to be deleted there.
    fn awaits_removal(&self, releases: &Releases<'_>, subject: &Subject) -> bool {
        let snapshot = releases.snapshot;
        let bundles = snapshot.bundles_of(subject);
        let is_within = |cluster: &Key| match self {
            Self::EveryPartition => true,
            Self::Cluster(wanted) => cluster == wanted,
            Self::Partition(name) => bundles.iter().any(|(_, bundle)| releases.is_in_partition(bundle, cluster, name)),
            Self::Promoted { .. } | Self::Moved(_) => false,
        };
        let label = subject.kind.bundle_label().unwrap_or(labels::BUNDLE_NAME);
        let own = snapshot.removals.values().map(AsRef::as_ref).filter(|removal| {
            labels::get(*removal, label) == Some(&subject.key.name)
                && labels::get(*removal, labels::BUNDLE_NAMESPACE) == Some(&subject.key.namespace)
        });
        let mut clusters: Vec<_> =
            own.filter_map(|removal| labels::key(removal, labels::CLUSTER_NAMESPACE, labels::CLUSTER)).collect();
        for (key, bundle) in &bundles {
            let is_leaving = bundle.metadata.deletion_timestamp.is_some();
            if is_leaving {
                clusters.extend(snapshot.deployments.get(*key).into_iter().flat_map(|all| all.keys().cloned()));
            }
            let held = bundle.status.holds.iter().filter(|hold| is_leaving || is_about_removal(hold));
            let names = held.flat_map(|hold| &hold.clusters).filter_map(|name| name.split_once('/'));
            clusters.extend(names.map(|(namespace, name)| Key::new(namespace, name)));
        }
        let is_about_readiness = !matches!(self, Self::Promoted { .. } | Self::Moved(_));
        let holds_deletion =
            is_about_readiness && bundles.iter().any(|(key, _)| snapshot.may_hold_deletion(key, is_within));
        holds_deletion || clusters.iter().any(is_within)
    }
}

fn unobserved(bundle: &VersionedBundle<'_>) -> Progress {
    match bundle.bundle.status.conditions.get(READY) {
        Some(ready) if reason::is_hub_error(&ready.reason) => Progress::Stuck(ready.message.clone()),
        _ => Progress::Moving("waiting for the controller to act on it".into()),
    }
}

fn is_about_removal(hold: &Hold) -> bool {
    [reason::REMOVAL_HELD, reason::AWAITING_APPROVAL].contains(&hold.reason.as_str())
}
