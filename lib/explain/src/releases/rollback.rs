//! Which versions a rollback takes back, or whether the whole GitRepo returns to a commit.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use fleet_crds::condition::reason;
use fleet_crds::{ActionKind, ActionRequest, BundleVersion, GitRepo, Key, VersionRollback};

use super::bundle::created_at;
use super::{Refusal, Releases, VersionedBundle, actions};
use crate::{Kind, Subject};

/// By Bundle, as in a request.
type VersionIds = BTreeMap<String, Vec<String>>;

#[derive(Debug, PartialEq)]
pub enum Proposal {
    /// There are several if the named clusters leave different versions.
    Versions(Vec<ActionRequest>),
    /// An earlier rollback has done it, and nothing has changed since.
    AlreadyDone,
    /// The GitRepo returns to a commit: the one that was asked for, or else the last good one.
    WholeCommit,
}

/// `clusters` is empty for all. `to` is a version's ID, commit or chart version, or for a GitRepo a commit.
pub fn propose(
    releases: &Releases<'_>,
    subject: &Subject,
    clusters: &[Key],
    to: Option<&str>,
) -> Result<Proposal, Refusal> {
    let bundles = releases.bundles_of(subject);
    let git_repo = if subject.kind == Kind::GitRepo { releases.snapshot.git_repos.get(&subject.key) } else { None };
    if let Some(git_repo) = git_repo {
        let is_whole = to.is_some() || git_repo.status.rollback.as_ref().is_some_and(|it| it.is_of_whole_commit());
        if is_whole && !clusters.is_empty() {
            let advice = "a whole GitRepo returns to a commit on all its clusters; with --cluster, name a bundle/NAME";
            return Err(Refusal(advice.into()));
        }
        let has_no_past = bundles.iter().all(|bundle| bundle.history().len() < 2);
        if is_whole || (has_no_past && clusters.is_empty()) {
            return Ok(Proposal::WholeCommit);
        }
    }

    let scopes = if clusters.is_empty() { vec![None] } else { clusters.iter().map(Some).collect() };
    let mut requests = BTreeMap::<(VersionIds, String), Vec<String>>::new();
    for cluster in scopes {
        let chooser = Chooser { releases, subject, bundles: &bundles, cluster, git_repo: git_repo.map(AsRef::as_ref) };
        chooser.check_cluster()?;
        let (versions, to) = match to {
            Some(typed) => chooser.newer_than(typed)?,
            None => match chooser.bad_versions()? {
                Some(versions) => (versions, String::new()),
                None => return Ok(Proposal::WholeCommit),
            },
        };
        if !versions.is_empty() {
            requests.entry((versions, to)).or_default().extend(cluster.map(Key::to_string));
        }
    }
    if requests.is_empty() {
        return Ok(Proposal::AlreadyDone);
    }
    let request = |((versions, to), clusters)| ActionRequest { versions, to, clusters, ..rollback_request() };
    Ok(Proposal::Versions(requests.into_iter().map(request).collect()))
}

/// The request that ends the rollbacks of the subject's bundles. `None` if none of them keeps a version from a cluster.
pub fn cancellation(releases: &Releases<'_>, subject: &Subject) -> Option<ActionRequest> {
    let mut request = ActionRequest::new(ActionKind::CancelRollback);
    for bundle in releases.bundles_of(subject) {
        let versions = bundle.versions(&bundle.decisions);
        let gates = bundle.stages().gates().map(Some).chain([None]);
        let offered: Vec<_> = gates.filter_map(|gate| versions.offered(gate)).collect();
        // The hub also keeps from a cluster a later version that gives it the same as one that failed there.
        let has_hold = bundle.bundle.status.holds.iter().any(|hold| hold.reason == reason::ROLLED_BACK);
        for (age, rollback) in bundle.decisions.rollbacks.iter().enumerate() {
            let mut kept_away = rollback.later_versions.iter().chain([&rollback.version]);
            if kept_away.any(|version| offered.contains(&version.as_str()))
                || bundle.clusters_with(&rollback.version) > 0
                || (has_hold && age == 0)
            {
                add(&mut request.versions, &bundle, &rollback.version);
            }
        }
    }
    (!request.versions.is_empty()).then_some(request)
}

fn rollback_request() -> ActionRequest {
    ActionRequest::new(ActionKind::Rollback)
}

fn add(all: &mut VersionIds, bundle: &VersionedBundle<'_>, version: &str) {
    let versions = all.entry(bundle.key.name.to_string()).or_default();
    if !versions.iter().any(|known| known == version) {
        versions.push(version.to_owned());
    }
}

/// Chooses for one cluster, or for all.
struct Chooser<'a> {
    releases: &'a Releases<'a>,
    subject: &'a Subject,
    bundles: &'a [VersionedBundle<'a>],
    cluster: Option<&'a Key>,
    /// Only if it is the subject.
    git_repo: Option<&'a GitRepo>,
}

impl<'a> Chooser<'a> {
    /// The cluster, if the reader can see what it runs. Otherwise the choice is that for all clusters.
    fn visible_cluster(&self) -> Option<&'a Key> {
        self.cluster.filter(|_| self.releases.knows_clusters())
    }

    fn check_cluster(&self) -> Result<(), Refusal> {
        match self.visible_cluster() {
            Some(cluster) if self.bundles.iter().all(|bundle| self.running(bundle).is_empty()) => {
                Err(Refusal(format!("the cluster {cluster} runs no version of it")))
            }
            _ => Ok(()),
        }
    }

    /// Empty if it has been done. `None` if only the return to a whole commit undoes the latest change.
    fn bad_versions(&self) -> Result<Option<VersionIds>, Refusal> {
        let mut bad = VersionIds::new();
        for bundle in self.bundles {
            for version in self.broken(bundle) {
                if !self.is_taken_back(bundle, &version.id) && self.has_way_back(bundle, version) {
                    add(&mut bad, bundle, &version.id);
                }
            }
        }
        if !bad.is_empty() {
            return Ok(Some(bad));
        }

        let recent = self.rollbacks_since_latest_change();
        if self.head_changed_the_set_of_bundles(&recent) {
            self.check_that_no_healthy_change_is_undone()?;
            return Ok(None);
        }
        // The latest event is a rollback. It may be widened, but going further back takes `--to`.
        if !recent.is_empty() {
            for (bundle, rollback) in recent {
                if !self.is_taken_back(bundle, &rollback.version) {
                    add(&mut bad, bundle, &rollback.version);
                }
            }
            return Ok(Some(bad));
        }

        let latest = self.latest_changes();
        let mut has_any_way_back = false;
        for (bundle, version) in &latest {
            if self.is_taken_back(bundle, &version.id) {
                has_any_way_back = true;
            } else if self.has_way_back(bundle, version) {
                has_any_way_back = true;
                add(&mut bad, bundle, &version.id);
            }
        }
        if has_any_way_back {
            return Ok(Some(bad));
        }
        let names: Vec<_> = latest.iter().map(|(bundle, _)| &*bundle.key.name).collect();
        Err(Refusal(match &names[..] {
            [] => "no cluster runs a version of it".into(),
            _ => format!(
                "the hub retains no earlier version of {} that was healthy; name one with --to",
                names.join(", ")
            ),
        }))
    }

    /// The versions that must go for the clusters to have this one, and its ID.
    fn newer_than(&self, typed: &str) -> Result<(VersionIds, String), Refusal> {
        let found = self.bundles.iter().find_map(|bundle| Some((bundle, bundle.find(typed)?)));
        let Some((bundle, target)) = found else {
            return Err(Refusal(format!(
                "it has no version {typed:?}; `{}` lists them",
                self.subject.command("history")
            )));
        };
        let id = &target.id;
        if target.unverified {
            return Err(Refusal(format!("the version {id} lacks a signature that is now required")));
        }
        if !bundle.versions(&bundle.decisions).can_deploy(id) {
            return Err(Refusal(format!("the hub no longer retains the version {id}")));
        }
        if let Some(rollback) = bundle.decisions.rollbacks_of(id).find(|rollback| self.is_covered_by(rollback)) {
            return Err(Refusal(format!(
                "the version {id} is rolled back, since {}; --cancel ends that",
                rollback.reason
            )));
        }
        let running = self.running(bundle);
        let mut leaving: Vec<_> = running.iter().map(|version| version.id.as_str()).collect();
        leaving.extend(self.offered(bundle));
        leaving.retain(|version| bundle.is_newer(version, id));
        let is_there = running.iter().any(|version| version.id == *id);
        if !is_there && !running.iter().any(|version| bundle.is_newer(&version.id, id)) {
            return Err(Refusal(format!("no version that is newer than {id} runs there")));
        }

        if bundle.is_newest(target) {
            return Err(Refusal(format!("{id} is its newest version, so there is nothing to take back")));
        }

        let mut versions = VersionIds::new();
        for version in leaving {
            let still_runs = running.iter().any(|each| each.id == version);
            if still_runs || !self.is_taken_back(bundle, version) {
                add(&mut versions, bundle, version);
            }
        }
        Ok((versions, id.clone()))
    }

    /// Newest first.
    fn running(&self, bundle: &VersionedBundle<'a>) -> Vec<&'a BundleVersion> {
        let Some(cluster) = self.visible_cluster() else {
            return bundle.history().iter().filter(|version| bundle.clusters_with(&version.id) > 0).collect();
        };
        // To take back a later version that changed nothing here would change nothing either.
        let id = bundle.on(cluster).and_then(|location| location.running.version);
        id.and_then(|id| bundle.bundle.version_in_history(id)).into_iter().collect()
    }

    /// The version that would come next, were it not rolled back.
    fn offered(&self, bundle: &'a VersionedBundle<'a>) -> Option<&'a str> {
        let gate = match self.visible_cluster() {
            Some(cluster) => bundle.stages().gate(bundle.on(cluster)?.position?),
            None => None,
        };
        bundle.versions(&bundle.decisions).offered(gate)
    }

    fn broken(&self, bundle: &VersionedBundle<'a>) -> Vec<&'a BundleVersion> {
        let Some(cluster) = self.visible_cluster() else {
            let is_broken = |version: &&BundleVersion| version.partitions.iter().any(|partition| partition.broken > 0);
            return bundle.history().iter().filter(is_broken).collect();
        };
        let deployment = bundle.on(cluster).and_then(|location| location.deployment);
        let has_gone_bad =
            deployment.is_some_and(|it| it.is_unhealthy() && !it.has_been_healthy() && !it.was_unhealthy_before());
        if has_gone_bad { self.running(bundle) } else { Vec::new() }
    }

    fn is_covered_by(&self, rollback: &VersionRollback) -> bool {
        rollback.clusters.is_empty() || self.cluster.is_some_and(|key| rollback.clusters.contains(&key.to_string()))
    }

    /// Whether a person has rolled the version back here. `autoRollback` leaves it where it is healthy.
    fn is_taken_back(&self, bundle: &VersionedBundle<'_>, version: &str) -> bool {
        bundle.decisions.rollbacks_of(version).any(|rollback| !rollback.automatic && self.is_covered_by(rollback))
    }

    fn has_way_back(&self, bundle: &VersionedBundle<'_>, version: &BundleVersion) -> bool {
        let moves = bundle.moves(&rollback_request(), std::slice::from_ref(&version.id));
        match self.visible_cluster() {
            Some(cluster) => moves.iter().any(|each| each.clusters.contains(cluster)),
            // It has reached no cluster, and is only kept away.
            None if bundle.clusters_with(&version.id) == 0 => bundle.history().len() > 1,
            None => !moves.is_empty(),
        }
    }

    /// For a GitRepo, the versions of the latest commit that changed a bundle. Otherwise the newest one that runs.
    fn latest_changes(&self) -> Vec<(&'a VersionedBundle<'a>, &'a BundleVersion)> {
        let current = |bundle: &'a VersionedBundle<'a>| Some((bundle, self.current(bundle)?));
        let mut changes: Vec<_> = self.bundles.iter().filter_map(current).collect();
        let Some(git_repo) = self.git_repo else { return changes };
        let age = |version: &BundleVersion| {
            let position = git_repo.status.history.iter().position(|entry| entry.commit == version.commit);
            (position.unwrap_or(usize::MAX), Reverse(created_at(version)))
        };
        let latest = changes.iter().map(|(_, version)| *version).min_by_key(|version| age(version));
        changes.retain(|(_, version)| latest.is_some_and(|latest| latest.commit == version.commit));
        changes
    }

    fn current(&self, bundle: &VersionedBundle<'a>) -> Option<&'a BundleVersion> {
        if self.git_repo.is_some() && self.visible_cluster().is_none() {
            return bundle.newest();
        }
        self.running(bundle).first().copied()
    }

    fn rollbacks_since_latest_change(&self) -> Vec<(&'a VersionedBundle<'a>, &'a VersionRollback)> {
        let recipient = self.releases.recipient(self.subject);
        let time_of = |action: &str| actions::time_of(self.releases.snapshot, &recipient, action);
        let mut latest_change = None;
        let mut rollbacks = Vec::new();
        for bundle in self.bundles {
            let Some(current) = self.current(bundle) else { continue };
            let promotions = bundle.decisions.promotions.values().flatten().filter(|it| it.version == current.id);
            let promoted_at = promotions.filter_map(|promotion| time_of(&promotion.action)).max();
            latest_change = latest_change.max(created_at(current)).max(promoted_at);
            let own = bundle.decisions.rollbacks.iter().filter(|it| self.has_concerned(bundle, current, it));
            rollbacks.extend(own.map(|rollback| (bundle, rollback)));
        }
        rollbacks.retain(|(_, rollback)| time_of(&rollback.action) >= latest_change);
        rollbacks
    }

    /// Whether a rollback was about this cluster, and not only about others that the version had reached.
    fn has_concerned(&self, bundle: &VersionedBundle<'_>, current: &BundleVersion, rollback: &VersionRollback) -> bool {
        let Some(cluster) = self.visible_cluster() else { return true };
        let has_returned = bundle.on(cluster).is_some_and(|location| location.has_returned());
        self.is_covered_by(rollback)
            && (has_returned || rollback.version == current.id || !rollback.clusters.is_empty())
    }

    /// No rollback of versions brings a removed bundle back, or takes an added one away. `recent` rollbacks that came
    /// after the head have answered it already.
    fn head_changed_the_set_of_bundles(&self, recent: &[(&VersionedBundle<'_>, &VersionRollback)]) -> bool {
        let (Some(git_repo), None) = (self.git_repo, self.cluster) else { return false };
        let commit = &git_repo.status.commit;
        let Some((head, good)) = git_repo.history_entry(commit).zip(git_repo.last_good_before(commit)) else {
            return false;
        };
        let started_at = head.started_at.as_ref().map(|time| time.0);
        let time_of = |action: &str| actions::time_of(self.releases.snapshot, self.subject, action);
        let is_answered = recent.iter().any(|(_, rollback)| time_of(&rollback.action) >= started_at);
        let are_known = !head.bundle_names.is_empty() && !good.bundle_names.is_empty();
        are_known && head.bundle_names != good.bundle_names && !is_answered
    }

    /// Behind a gate few commits become Ready everywhere, so the last good one may lie far back.
    fn check_that_no_healthy_change_is_undone(&self) -> Result<(), Refusal> {
        let Some(status) = self.git_repo.map(|git_repo| &git_repo.status) else { return Ok(()) };
        let earlier = status.history.iter().filter(|entry| entry.commit != status.commit);
        let passed_over: Vec<_> = earlier.take_while(|entry| !entry.is_good()).collect();
        let would_be_undone = |bundle: &&VersionedBundle<'_>| {
            let [newest, _, ..] = bundle.history() else { return false };
            newest.was_healthy_anywhere() && passed_over.iter().any(|entry| entry.commit == newest.commit)
        };
        let Some(bundle) = self.bundles.iter().find(would_be_undone) else { return Ok(()) };
        Err(Refusal(format!(
            "a bundle was added or removed, which only a return to a whole commit undoes, and the last one that was Ready \
             everywhere would also undo a healthy change to {}; choose a commit from `{}` with --to",
            bundle.key.name,
            self.subject.command("history")
        )))
    }
}
