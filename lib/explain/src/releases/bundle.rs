//! One Bundle's versions, and where they run.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use fleet_bundle::rollout::{Behind, Choice, Running, Stages, Versions};
use fleet_bundle::targeting::{self, ClusterAttributes};
use fleet_crds::labels::annotation::ROLLED_BACK;
use fleet_crds::{Bundle, BundleDeployment, BundleSummary, BundleVersion, Decisions, GitRepo, Key};
use jiff::Timestamp;

use super::leftovers;
use crate::{Kind, Snapshot, Subject};

/// Fewer digits do not name a commit.
pub const SHORTEST_COMMIT: usize = 7;

/// A snapshot, with its clusters as partitions see them.
pub struct Releases<'a> {
    pub snapshot: &'a Snapshot,
    clusters: BTreeMap<&'a Key, ClusterAttributes>,
    leftovers: BTreeMap<Key, Bundle>,
}

pub struct VersionedBundle<'a> {
    pub key: &'a Key,
    pub bundle: &'a Bundle,
    pub decisions: Decisions,
    releases: &'a Releases<'a>,
}

/// One cluster, or else all clusters of a partition that have one version.
pub struct Location<'a> {
    pub cluster: Option<&'a Key>,
    pub deployment: Option<&'a BundleDeployment>,
    pub count: usize,
    /// That of its partition. `None` if no partition covers it.
    pub position: Option<usize>,
    /// The version that it has. That is later than the one in `running` if the two are the same for this cluster.
    pub version: Option<&'a str>,
    pub running: Running<'a>,
}

pub enum VersionAtCommit<'a> {
    Known(&'a BundleVersion),
    /// A later commit added the bundle.
    Absent,
    Unknown,
}

impl<'a> Releases<'a> {
    pub fn of(snapshot: &'a Snapshot) -> Self {
        let groups = || snapshot.groups.values().map(AsRef::as_ref);
        let clusters = snapshot.clusters.iter().map(|(key, cluster)| (key, ClusterAttributes::new(cluster, groups())));
        Self { snapshot, clusters: clusters.collect(), leftovers: leftovers::bundles(snapshot) }
    }

    /// Whether the reader may see single clusters and their deployments.
    pub fn knows_clusters(&self) -> bool {
        ["Cluster", "BundleDeployment"].iter().all(|kind| !self.snapshot.forbidden_kinds.contains(*kind))
    }

    /// Whether a cluster is, or would be, in this partition of a bundle.
    pub fn is_in_partition(&self, bundle: &Bundle, cluster: &Key, partition: &str) -> bool {
        let stages = Stages::of(&bundle.spec);
        let position = self.clusters.get(cluster).and_then(|cluster| stages.position_of(cluster));
        position.is_some_and(|position| stages.name(position) == partition)
    }

    pub fn bundle(&'a self, key: &Key) -> Option<VersionedBundle<'a>> {
        let (key, bundle) = self.snapshot.bundles.get_key_value(key)?;
        // The hub stops a Bundle whose annotation is damaged, and says so. That must not hide the others.
        Some(VersionedBundle { key, bundle, decisions: Decisions::of(bundle).unwrap_or_default(), releases: self })
    }

    /// The subject's bundles, less those that are being deleted.
    pub fn bundles_of(&'a self, subject: &Subject) -> Vec<VersionedBundle<'a>> {
        let all = self.snapshot.bundles_of(subject).into_iter().filter_map(|(key, _)| self.bundle(key));
        all.filter(|bundle| !bundle.is_being_deleted()).collect()
    }

    /// The deleted bundles that clusters still run: those of the subject, or else all.
    pub fn leftovers_of(&'a self, subject: Option<&Subject>) -> Vec<VersionedBundle<'a>> {
        let all = self.leftovers.iter();
        all.filter(|(key, bundle)| subject.is_none_or(|subject| leftovers::belongs_to(key, bundle, subject)))
            .map(|(key, bundle)| VersionedBundle { key, bundle, decisions: Decisions::default(), releases: self })
            .collect()
    }

    /// The object that takes the requests about a subject: a bundle's source if it has one, or else the subject.
    pub fn recipient(&self, subject: &Subject) -> Subject {
        let source = if subject.kind == Kind::Bundle { self.snapshot.source_of(&subject.key) } else { None };
        source.unwrap_or_else(|| subject.clone())
    }
}

impl<'a> VersionedBundle<'a> {
    pub fn history(&self) -> &'a [BundleVersion] {
        &self.bundle.status.history
    }

    pub fn newest(&self) -> Option<&'a BundleVersion> {
        self.history().first()
    }

    pub fn git_repo(&self) -> Option<&'a GitRepo> {
        let snapshot = self.releases.snapshot;
        let source = snapshot.source_of(self.key).filter(|source| source.kind == Kind::GitRepo)?;
        snapshot.git_repos.get(&source.key).map(AsRef::as_ref)
    }

    pub fn stages(&self) -> Stages<'a> {
        Stages::of(&self.bundle.spec)
    }

    /// Whether its status is about the present spec, so that the first of its history is the newest version.
    pub fn is_observed(&self) -> bool {
        let recorded = self.bundle.recorded_versions();
        self.bundle.status.observed_generation >= self.bundle.metadata.generation.unwrap_or_default()
            && self.newest().is_some_and(|newest| recorded.first().is_none_or(|first| first.id == newest.id))
    }

    /// Its versions under these decisions, which may be a changed copy of its own.
    pub fn versions<'d>(&self, decisions: &'d Decisions) -> Versions<'d>
    where
        'a: 'd,
    {
        let newest = self.newest().map_or("", |version| &version.id);
        Versions { newest, history: self.history(), decisions, stages: self.stages() }
    }

    /// The version that the hub gives a location under these decisions. `None` if no partition covers it.
    pub fn choice<'d>(&self, decisions: &'d Decisions, location: &Location<'a>) -> Option<Choice<'d>>
    where
        'a: 'd,
    {
        Some(self.versions(decisions).choose(location.cluster_or_unnamed(), location.position?, &location.running))
    }

    /// `None` if the hub gives the location the newest version.
    pub fn obstacle_to_newest(&self, location: &Location<'a>) -> Option<Behind<'_>> {
        let behind = self.choice(&self.decisions, location)?.behind?;
        Some(self.versions(&self.decisions).obstacle_to_newest(
            location.cluster_or_unnamed(),
            location.position?,
            behind,
        ))
    }

    /// The version with this ID, or else the newest that has this chart version or that a commit with this prefix made.
    pub fn find(&self, typed: &str) -> Option<&'a BundleVersion> {
        let of_chart = self.history().iter().find(|version| !typed.is_empty() && version.chart_version == typed);
        let typed = typed.to_lowercase();
        let is_of_commit =
            |version: &&BundleVersion| typed.len() >= SHORTEST_COMMIT && version.commit.starts_with(&typed);
        self.bundle.version_in_history(&typed).or(of_chart).or_else(|| self.history().iter().find(is_of_commit))
    }

    /// The version that was the newest while its GitRepo was at the commit with this prefix.
    pub fn version_at(&self, commit: &str) -> VersionAtCommit<'a> {
        let Some(status) = self.git_repo().map(|git_repo| &git_repo.status) else { return VersionAtCommit::Unknown };
        let history = self.history();
        if status.commit.starts_with(commit) {
            return history.first().map_or(VersionAtCommit::Unknown, VersionAtCommit::Known);
        }
        if let Some(own) = history.iter().find(|version| version.commit.starts_with(commit)) {
            return VersionAtCommit::Known(own);
        }
        let Some(position) = status.history.iter().position(|entry| entry.commit.starts_with(commit)) else {
            return VersionAtCommit::Unknown;
        };
        let later = &status.history[..position];
        let is_later = |version: &&BundleVersion| later.iter().any(|entry| entry.commit == version.commit);
        let changes = history.iter().take_while(is_later).count();
        let (since, before) = history.split_at(changes);
        // A version that comes back moves to the head of the list, and leaves no trace where it stood.
        if changes > 1 && since.iter().any(|version| version.came_back) {
            return VersionAtCommit::Unknown;
        }
        let Some((candidate, older)) = before.split_first() else { return VersionAtCommit::Absent };
        // After the return of a whole GitRepo, the list is no longer in the order of the commits.
        let is_out_of_order = older.iter().any(|version| created_at(version) > created_at(candidate));
        if is_out_of_order { VersionAtCommit::Unknown } else { VersionAtCommit::Known(candidate) }
    }

    /// Whether it has left its source, and only waits to be uninstalled.
    pub fn is_being_deleted(&self) -> bool {
        self.bundle.metadata.deletion_timestamp.is_some() || self.releases.leftovers.contains_key(self.key)
    }

    pub fn is_newest(&self, version: &BundleVersion) -> bool {
        self.newest().is_some_and(|newest| newest.id == version.id)
    }

    /// Whether `version` was made after `other`.
    pub fn is_newer(&self, version: &str, other: &str) -> bool {
        self.history().iter().take_while(|each| each.id != other).any(|each| each.id == version)
    }

    /// How many clusters have a version, in all partitions.
    pub fn clusters_with(&self, version: &str) -> i64 {
        let partitions = self.bundle.version_in_history(version).into_iter().flat_map(|version| &version.partitions);
        partitions.map(|partition| partition.clusters).sum()
    }

    /// The states of a partition's deployments.
    pub fn summary_of(&self, partition: &str) -> Option<&'a BundleSummary> {
        let status = &self.bundle.status;
        if self.bundle.spec.rollout_strategy.as_ref().is_none_or(|strategy| strategy.partitions.is_empty()) {
            return Some(&status.summary);
        }
        status.partitions.iter().find(|each| each.name == partition).map(|partition| &partition.summary)
    }

    /// At most how many clusters a partition decides for.
    ///
    /// Its summary also counts those that an earlier partition matches first. The counts of versions do not, but they
    /// leave out the clusters that have no version.
    pub fn size_of(&self, partition: &str) -> i64 {
        let counts = || self.history().iter().flat_map(|version| &version.partitions);
        let here: i64 = counts().filter(|there| there.name == partition).map(|there| there.clusters).sum();
        let anywhere: i64 = counts().map(|there| there.clusters).sum();
        let without_version = (self.bundle.status.summary.desired_ready - anywhere).max(0);
        self.summary_of(partition).map_or(0, |summary| summary.desired_ready).min(here + without_version)
    }

    /// `cluster` is written as in a status. For a reader who may not see clusters it may be in any partition.
    pub fn may_be_in_partition(&self, cluster: &str, partition: &str) -> bool {
        let known = self.releases.clusters.keys().find(|key| key.to_string() == cluster);
        known.is_none_or(|key| self.releases.is_in_partition(self.bundle, key, partition))
    }

    pub fn is_offline(&self, cluster: &Key) -> bool {
        self.releases.snapshot.clusters.get(cluster).is_some_and(|cluster| cluster.status.is_offline())
    }

    /// Everywhere that it is, or is meant to be, deployed.
    pub fn locations(&self) -> Vec<Location<'a>> {
        if !self.releases.knows_clusters() {
            return self.counted_locations();
        }
        self.releases.clusters.keys().filter_map(|cluster| self.on(cluster)).collect()
    }

    /// `None` if the cluster neither has the bundle nor is to get it.
    pub fn on(&self, cluster: &Key) -> Option<Location<'a>> {
        let (cluster, attributes) = self.releases.clusters.get_key_value(cluster)?;
        let deployment = self.releases.snapshot.deployment(self.key, cluster);
        if deployment.is_none() && (self.is_being_deleted() || !self.targets(cluster, attributes)) {
            return None;
        }
        let position = self.stages().position_of(attributes);
        let deployment = deployment.filter(|deployment| !deployment.spec.deployment_id.is_empty());
        let running = deployment.map(Running::of).unwrap_or_default();
        let version = running.version;
        let mut location = Location { cluster: Some(*cluster), deployment, count: 1, position, version, running };
        location.version = self.later_version_without_change(&location).or(version);
        Some(location)
    }

    fn targets(&self, cluster: &Key, attributes: &ClusterAttributes) -> bool {
        if cluster.namespace != self.key.namespace {
            // A BundleNamespaceMapping decides that, and the reader may not see it.
            let name = cluster.to_string();
            return self.bundle.status.holds.iter().any(|hold| hold.clusters.contains(&name));
        }
        let stored = self.releases.snapshot.clusters.get(cluster);
        let is_uninstalling = stored.is_some_and(|cluster| targeting::is_uninstalling(cluster));
        targeting::accepts_bundle(is_uninstalling, &self.key.name)
            && targeting::select(&self.bundle.spec, attributes).is_some()
    }

    /// A version that changes nothing for a cluster is not written to its deployment. The hub counts the cluster under
    /// it all the same, and so no longer under the one that the deployment names.
    fn later_version_without_change(&self, location: &Location<'a>) -> Option<&'a str> {
        let named = location.running.version?;
        let partition = self.stages().name(location.position?);
        let is_counted = |version: &&BundleVersion| version.in_partition(&partition).is_some_and(|it| it.clusters > 0);
        if self.bundle.version_in_history(named).is_some_and(|version| is_counted(&version)) {
            return None;
        }
        let later = self.history().iter().take_while(|version| version.id != named).filter(is_counted).last()?;
        // The status may be older than a change that took the cluster back.
        let is_chosen = self.choice(&self.decisions, location)?.version == Some(&later.id);
        is_chosen.then_some(&later.id)
    }

    fn counted_locations(&self) -> Vec<Location<'a>> {
        let stages = self.stages();
        let mut locations = Vec::new();
        for position in 0..stages.count() {
            let partition = stages.name(position);
            let mut add = |count: i64, running: Running<'a>| {
                if let Ok(count @ 1..) = usize::try_from(count) {
                    locations.push(Location {
                        cluster: None,
                        deployment: None,
                        count,
                        position: Some(position),
                        version: running.version,
                        running,
                    });
                }
            };
            let mut without_version = self.size_of(&partition);
            for version in self.history() {
                let Some(there) = version.in_partition(&partition) else { continue };
                let running = |is_sound| Running {
                    version: Some(&version.id),
                    is_deployed: true,
                    is_sound,
                    ..Running::default()
                };
                add(there.clusters - there.unhealthy, running(true));
                add(there.unhealthy, running(false));
                without_version -= there.clusters;
            }
            add(without_version, Running::default());
        }
        locations
    }
}

impl Location<'_> {
    /// No rollback of single clusters names the one that stands in for those which the reader may not see.
    fn cluster_or_unnamed(&self) -> &Key {
        static UNNAMED: LazyLock<Key> = LazyLock::new(Key::default);
        self.cluster.unwrap_or(&UNNAMED)
    }

    /// Whether a rollback gave it the version that it has.
    pub fn has_returned(&self) -> bool {
        let annotations = self.deployment.and_then(|deployment| deployment.metadata.annotations.as_ref());
        annotations.is_some_and(|annotations| annotations.contains_key(ROLLED_BACK))
    }
}

pub(super) fn created_at(version: &BundleVersion) -> Option<Timestamp> {
    version.created_at.as_ref().map(|time| time.0)
}

/// The ID, and what people know the version by.
pub fn describe_version(version: &BundleVersion) -> String {
    let BundleVersion { id, commit, subject, chart_version, .. } = version;
    if !commit.is_empty() {
        format!("{id} ({})", format!("commit {commit:.7} {subject}").trim_end())
    } else if !chart_version.is_empty() {
        format!("{id} (chart {chart_version})")
    } else {
        id.clone()
    }
}
