//! What a wait is for, and whether a snapshot shows it reached.

use std::collections::BTreeMap;
use std::path::Path;

use fleet_crds::condition::reason;
use fleet_crds::{Key, Problem, Rollback, outcome};
use fleet_explain::releases::{Releases, VersionAtCommit};
use fleet_explain::{Kind, Origin, Snapshot, Source, Subject, SubjectStatus, Verdict};

use super::extent::Extent;
use super::progress::Progress;

pub struct Goal {
    pub subject: Subject,
    /// `None` is all of it.
    pub extent: Option<Extent>,
    /// Only a status about this generation or a later one counts.
    generation: i64,
    /// The start of the commit hash that must be Ready.
    commit: Option<String>,
    commit_was_seen: bool,
    /// Each deployment's `forceSyncGeneration` before a forced update, by bundle and cluster. Forcing a Bundle or Cluster
    /// only sets an annotation, so `generation` cannot tell when it is done.
    force_generations_before: BTreeMap<(Key, Key), i64>,
}

impl Goal {
    pub fn ready(subject: Subject) -> Self {
        Self {
            subject,
            extent: None,
            generation: 0,
            commit: None,
            commit_was_seen: false,
            force_generations_before: BTreeMap::new(),
        }
    }

    pub fn at_commit(self, commit: Option<&str>) -> Self {
        Self { commit: commit.map(str::to_lowercase), ..self }
    }

    pub fn within(self, extent: Extent) -> Self {
        Self { extent: Some(extent), ..self }
    }

    pub fn at_generation(self, generation: i64) -> Self {
        Self { generation, ..self }
    }

    /// Ready only after each deployment that a bundle or cluster has in this snapshot was forced once more.
    pub fn forced_after(self, before: &Snapshot) -> Self {
        let mut force_generations_before = BTreeMap::new();
        for (bundle, deployments) in &before.deployments {
            for (cluster, deployment) in deployments {
                let owner = if self.subject.kind == Kind::Cluster { cluster } else { bundle };
                if *owner == self.subject.key {
                    let spec = &deployment.spec;
                    let generation = spec.staged_options.force_sync_generation.max(spec.options.force_sync_generation);
                    force_generations_before.insert((bundle.clone(), cluster.clone()), generation);
                }
            }
        }
        Self { force_generations_before, ..self }
    }

    pub fn progress(&mut self, snapshot: &Snapshot) -> Progress {
        let Some(status) = snapshot.status(&self.subject) else { return Progress::Missed("it was deleted".into()) };
        if self.extent.is_some() {
            return self.progress_within_extent(snapshot, &status);
        }
        let source = snapshot.source(&self.subject);
        if let Some(source) = source {
            if !source.is_observed() || source.status().observed_generation < self.generation {
                return Progress::Moving("waiting for the controller to act on it".into());
            }
            if let Some(progress) = self.progress_toward_commit(snapshot, source, &status) {
                return progress;
            }
            if source.is_ready() {
                return match source.status().summary.desired_ready {
                    0 => Progress::NoCluster,
                    _ => Progress::Reached,
                };
            }
        }
        match status.verdict {
            Verdict::Failed | Verdict::Offline | Verdict::Drifted | Verdict::Paused => {
                Progress::Stuck(describe(snapshot, &status))
            }
            // Only the hub can say that a source is Ready, and it has not.
            _ if source.is_some() => Progress::Moving(describe(snapshot, &status)),
            Verdict::Unused => Progress::NoCluster,
            Verdict::Ready if self.is_forced_everywhere(snapshot) => Progress::Reached,
            Verdict::Ready => Progress::Moving("waiting for the agents to deploy again".into()),
            _ => Progress::Moving(describe(snapshot, &status)),
        }
    }

    fn progress_within_extent(&mut self, snapshot: &Snapshot, status: &SubjectStatus) -> Progress {
        if matches!(self.extent, Some(Extent::EveryPartition | Extent::Partition(_) | Extent::Cluster(_)))
            && let Some(progress) = self.progress_of_reading(snapshot, status)
        {
            return progress;
        }
        let progress = |extent: &Extent| extent.progress(snapshot, &self.subject, self.commit.as_deref());
        self.extent.as_ref().map_or(Progress::Reached, progress)
    }

    /// `None` once the Bundles hold the versions of the wanted commit, or of the newest.
    fn progress_of_reading(&mut self, snapshot: &Snapshot, status: &SubjectStatus) -> Option<Progress> {
        let source = snapshot.source(&Releases::of(snapshot).recipient(&self.subject));
        if self.commit.is_some() && !matches!(source, Some(Source::Git(_))) {
            return Some(Progress::Missed("it has no commits; leave out --commit".into()));
        }
        let source = source?;
        if !source.is_observed() {
            return Some(Progress::Moving("waiting for the controller to act on it".into()));
        }
        let mut is_being_read = source.origin().version.is_empty() || snapshot.bundles_of(&self.subject).is_empty();
        if let Source::Git(git_repo) = source {
            is_being_read |= git_repo.status.git_job_status == "InProgress";
            if let Some(commit) = &self.commit
                && !git_repo.status.commit.starts_with(commit)
            {
                // Behind a gate, the versions of an earlier commit still deploy.
                let entry = git_repo.status.history.iter().find(|entry| entry.commit.starts_with(commit));
                match entry {
                    Some(entry) if entry.is_rolled_back() => {
                        return Some(Progress::Missed(format!("commit {commit} is rolled back")));
                    }
                    Some(entry) if entry.outcome == outcome::FAILED => {
                        return Some(Progress::Missed(format!("commit {commit} failed, and has been replaced")));
                    }
                    Some(_) => {}
                    None => return self.progress_toward_commit(snapshot, source, status),
                }
            }
        }
        // A folder that cannot be read leaves its Bundle at an earlier version.
        let is_unread = |problem: &Problem| {
            problem.bundle.is_empty() && problem.reason != reason::NO_TARGETS && self.may_concern(snapshot, problem)
        };
        if source.status().problems.iter().any(is_unread) {
            return Some(Progress::Stuck(describe(snapshot, status)));
        }
        is_being_read.then(|| Progress::Moving("waiting for the hub to read it".into()))
    }

    /// A bundle is not held up by what is wrong in another folder.
    fn may_concern(&self, snapshot: &Snapshot, problem: &Problem) -> bool {
        if self.subject.kind != Kind::Bundle {
            return true;
        }
        let folder = snapshot.bundles.get(&self.subject.key).and_then(|bundle| fleet_bundle::folder_of(bundle));
        let Some(folder) = folder else { return true };
        let folder = Path::new(&folder);
        let faulty = Path::new(&problem.path);
        folder.starts_with(faulty) || faulty.starts_with(folder) || [folder, faulty].contains(&Path::new("."))
    }

    /// `None` if the source is at the wanted commit, or if any commit will do.
    fn progress_toward_commit(
        &mut self,
        snapshot: &Snapshot,
        source: Source<'_>,
        status: &SubjectStatus,
    ) -> Option<Progress> {
        let commit = self.commit.as_ref()?;
        let Origin { version, short_version, .. } = source.origin();
        if let Some(rollback) = source.rollback() {
            if rollback.from.starts_with(commit) {
                return Some(Progress::Missed(format!("commit {commit} is rolled back")));
            }
            if rollback.to.starts_with(commit) && is_whole_return(snapshot, &self.subject, rollback) {
                self.commit_was_seen = true;
                return Some(match rollback.completed_at {
                    Some(_) => Progress::Reached,
                    None => Progress::Moving(format!("{} Ready, on the way back to {short_version}", status.counts)),
                });
            }
        }
        if version.starts_with(commit) {
            self.commit_was_seen = true;
            return None;
        }
        Some(if self.commit_was_seen {
            Progress::Missed(format!("commit {short_version} replaced {commit} before that was Ready"))
        } else if source.cannot_fetch() {
            // Other faults belong to the earlier commit, but a failing fetch keeps the wanted one from arriving.
            Progress::Stuck(describe(snapshot, status))
        } else if version.is_empty() {
            Progress::Moving(format!("waiting for the hub to fetch commit {commit}"))
        } else {
            Progress::Moving(format!("waiting for the hub to fetch commit {commit}; it is at {short_version}"))
        })
    }

    fn is_forced_everywhere(&self, snapshot: &Snapshot) -> bool {
        self.force_generations_before.iter().all(|((bundle, cluster), before)| {
            let Some(deployment) = snapshot.deployment(bundle, cluster) else { return true };
            deployment.spec.options.force_sync_generation > *before && !deployment.is_unavailable()
        })
    }
}

/// Whether every bundle is back at what the rollback's target commit had.
fn is_whole_return(snapshot: &Snapshot, subject: &Subject, rollback: &Rollback) -> bool {
    if rollback.is_of_whole_commit() {
        return true;
    }
    let releases = Releases::of(snapshot);
    releases.bundles_of(subject).iter().all(|bundle| match bundle.version_at(&rollback.to) {
        VersionAtCommit::Known(version) => {
            bundle.clusters_with(&version.id) == bundle.bundle.status.summary.desired_ready
        }
        VersionAtCommit::Absent | VersionAtCommit::Unknown => false,
    })
}

fn describe(snapshot: &Snapshot, status: &SubjectStatus) -> String {
    format!("{} Ready. {}", status.counts, snapshot.headline(&status.subject))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use rstest::rstest;
    use serde_json::{Value, json};

    use super::*;

    fn key() -> Key {
        Key::new("fleet", "shop")
    }

    fn hub(change: Value) -> Snapshot {
        let mut status = json!({
            "observedGeneration": 2, "commit": "aaa111", "summary": {"ready": 1, "desiredReady": 1},
            "conditions": [{"type": "Ready", "status": "True"}],
        });
        status.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
        let git_repo =
            json!({"metadata": {"generation": 2}, "spec": {"repo": "https://git.example/shop"}, "status": status});
        Snapshot {
            git_repos: [(key(), Arc::new(serde_json::from_value(git_repo).unwrap()))].into(),
            ..Snapshot::default()
        }
    }

    fn failing(reason: &str) -> Value {
        json!({"conditions": [{"type": "Ready", "status": "False"}], "problems": [{"reason": reason}]})
    }

    fn word(progress: &Progress) -> String {
        format!("{progress:?}").chars().take_while(|character| character.is_alphabetic()).collect()
    }

    #[rstest]
    #[case::ready(json!({}), None, 0, "Reached")]
    #[case::ready_at_the_commit(json!({}), Some("AAA"), 0, "Reached")]
    #[case::ready_at_another_commit(json!({}), Some("bbb"), 0, "Moving")]
    #[case::ready_before_the_edit(json!({"observedGeneration": 1}), None, 0, "Moving")]
    #[case::ready_before_the_forced_update(json!({}), None, 3, "Moving")]
    #[case::ready_nowhere(json!({"summary": {}}), None, 0, "NoCluster")]
    #[case::rolled_back(json!({"rollback": {"from": "bbb222", "to": "aaa111"}}), Some("bbb"), 0, "Missed")]
    #[case::on_the_way_back(json!({"rollback": {"from": "bbb222", "to": "aaa111"}}), Some("aaa"), 0, "Moving")]
    #[case::broken(failing("ReadFailed"), None, 0, "Stuck")]
    #[case::broken_at_another_commit(failing("ReadFailed"), Some("bbb"), 0, "Moving")]
    #[case::commit_out_of_reach(failing("FetchFailed"), Some("bbb"), 0, "Stuck")]
    fn success_is_only_for_what_was_asked(
        #[case] status: Value,
        #[case] commit: Option<&str>,
        #[case] generation: i64,
        #[case] expected: &str,
    ) {
        let mut goal = Goal::ready(Subject::new(Kind::GitRepo, &key())).at_commit(commit).at_generation(generation);
        assert_eq!(word(&goal.progress(&hub(status))), expected);
    }

    #[test]
    fn a_commit_that_is_replaced_is_missed() {
        let mut goal = Goal::ready(Subject::new(Kind::GitRepo, &key())).at_commit(Some("aaa"));
        assert_eq!(word(&goal.progress(&hub(failing("ReadFailed")))), "Stuck");
        assert_eq!(word(&goal.progress(&hub(json!({"commit": "bbb222"})))), "Missed");
        assert_eq!(word(&goal.progress(&Snapshot::default())), "Missed");
    }
}
