//! The list of a Bundle's versions, which its annotation holds and which is written together with the spec. Pure.

use fleet_bundle::rollout::Stages;
use fleet_bundle::version;
use fleet_crds::condition::shortened;
use fleet_crds::labels::{self, annotation};
use fleet_crds::{Bundle, BundleSpec, BundleVersion, CommitDetails, Decisions, GitRepo, Signatures};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use serde_json::json;

/// What is known of how a Bundle came to change.
pub struct Origin<'a> {
    pub git_repo: Option<&'a GitRepo>,
    /// Of the commit that is being read.
    pub commit: Option<&'a CommitDetails>,
    /// The commit that git is at, if the whole GitRepo is returning to an earlier one.
    pub rolled_back_commit: Option<&'a str>,
    pub now: Timestamp,
}

impl Origin<'_> {
    /// Whether the rollback of a whole commit, or its cancellation, is why `commit` is read.
    fn is_return_to(&self, commit: &str) -> bool {
        let rollback = self.git_repo.and_then(|git_repo| git_repo.status.rollback.as_ref());
        let is_cancellation = rollback.is_some_and(|rollback| rollback.is_of_whole_commit() && rollback.from == commit);
        self.rolled_back_commit.is_some() || is_cancellation
    }
}

/// The list with the present spec first. Its annotation lacks that after an edit by hand, or if Fleet wrote it.
pub fn of(bundle: &Bundle, content_digest: &str, git_repo: Option<&GitRepo>) -> Vec<BundleVersion> {
    let digest = version::digest(&bundle.spec, content_digest);
    let mut versions = bundle.recorded_versions();
    if versions.first().is_none_or(|newest| newest.digest != digest) {
        let mut present = describe(bundle, digest, &versions, git_repo);
        // Without any list it is from before there were promotions.
        present.needs_approval &= !versions.is_empty();
        versions.retain(|earlier| earlier.id != present.id);
        versions.insert(0, present);
    }
    versions
}

/// Brings the list up to date on a Bundle that is to replace `stored`, and has taken over its annotations.
pub fn record(bundle: &mut Bundle, stored: Option<&Bundle>, origin: &Origin, is_in_use: impl Fn(&str) -> bool) {
    withdraw_idle_promotions(bundle);
    let digest = version::digest(&bundle.spec, &version::content_digest(&bundle.spec));
    if bundle.recorded_versions().first().is_some_and(|newest| newest.digest == digest) {
        return;
    }
    let mut earlier = Vec::new();
    if let Some(stored) = stored {
        let content_digest = version::content_digest(&stored.spec);
        earlier = of(stored, &content_digest, origin.git_repo);
        // A new setting of the source applies to every version alike, so it neither needs approval nor ends a rollback.
        let helm_op_options = bundle.spec.helm_op_options.clone();
        let mut imposed = BundleSpec { resources: Vec::new(), helm_op_options, ..stored.spec.clone() };
        if let Some(git_repo) = origin.git_repo {
            version::impose(&mut imposed, &git_repo.spec);
        }
        if version::digest(&imposed, &content_digest) == digest
            && let Some(present) = earlier.first_mut()
        {
            present.digest = digest;
            return store(bundle, &earlier);
        }
    }
    add(bundle, digest, earlier, origin, is_in_use);
}

/// Makes the Bundle's spec, which has this digest, the newest of its versions.
pub fn add(
    bundle: &mut Bundle,
    digest: String,
    earlier: Vec<BundleVersion>,
    origin: &Origin,
    is_in_use: impl Fn(&str) -> bool,
) {
    let mut new = describe(bundle, digest, &earlier, origin.git_repo);
    new.created_at = Some(Time(origin.now));
    if let Some(commit) = origin.commit.filter(|_| origin.rolled_back_commit.is_none()) {
        new.subject = shortened(commit.subject.clone(), 100);
        new.author = shortened(commit.author.clone(), 50);
    }
    let before = earlier.iter().find(|version| version.id == new.id);
    let commit = new.commit.clone();
    // The version is still the work of the commit that first made it.
    if let Some(before) = before.filter(|_| origin.is_return_to(&commit)) {
        new = BundleVersion { needs_approval: new.needs_approval, retained: true, ..before.clone() };
    }
    new.came_back = before.is_some();
    let is_same_commit = before.is_some_and(|before| !new.commit.is_empty() && before.commit == new.commit);
    new.needs_approval &= before.is_none_or(|before| before.needs_approval);

    // A damaged annotation stops the Bundle, and is left for a person to look at.
    let stored_decisions = Decisions::of(bundle).ok();
    let mut decisions = stored_decisions.clone().unwrap_or_default();
    if !is_same_commit {
        decisions.forget_rollbacks_of(&new.id);
    }
    match origin.rolled_back_commit {
        Some(rolled_back) => take_gates_back(&mut decisions, &new, &earlier, rolled_back),
        None => decisions.restore_gates(&commit),
    }
    let versions = version::prepend(new, earlier, &bundle.status.history, &decisions, is_in_use);
    decisions.keep_only(|id| versions.iter().any(|version| version.id == id));
    store(bundle, &versions);
    if stored_decisions.is_some() {
        store_decisions(bundle, &decisions);
    }
}

/// Gives the newest version the signatures that the Bundle has just been read with. Its files may be the same as before.
pub fn record_signatures(bundle: &mut Bundle) {
    let signatures = Signatures::of(bundle);
    let mut versions = bundle.recorded_versions();
    if let Some(newest) = versions.first_mut().filter(|newest| newest.unverified || newest.signatures != signatures) {
        newest.signatures = signatures;
        newest.unverified = false;
        store(bundle, &versions);
    }
}

/// The Bundle with those versions marked whose signatures are not enough. `None` if they are marked already.
pub fn with_unverified_marked(bundle: &Bundle, is_enough: impl Fn(&Signatures) -> bool) -> Option<Bundle> {
    let recorded = bundle.recorded_versions();
    let mut versions = recorded.clone();
    for version in &mut versions {
        version.unverified = !is_enough(&version.signatures);
    }
    (versions != recorded).then(|| {
        let mut marked = bundle.clone();
        store(&mut marked, &versions);
        marked
    })
}

/// A partition that no longer requires approval moves on, and must not go back when it requires it again.
pub fn withdraw_idle_promotions(bundle: &mut Bundle) {
    if let Ok(mut decisions) = Decisions::of(bundle) {
        let stages = Stages::of(&bundle.spec);
        decisions.withdraw_promotions(|partition, _| stages.gates().all(|gate| gate != partition));
        store_decisions(bundle, &decisions);
    }
}

fn take_gates_back(decisions: &mut Decisions, restored: &BundleVersion, earlier: &[BundleVersion], rolled_back: &str) {
    for partition in Vec::from_iter(decisions.promotions.keys().cloned()) {
        if decisions.follows_return(&partition, restored, earlier) {
            decisions.take_gate_back(&partition, &restored.id, rolled_back);
        }
    }
}

fn store_decisions(bundle: &mut Bundle, decisions: &Decisions) {
    match decisions.annotation_value() {
        Some(value) => bundle.annotations_mut().insert(annotation::DECISIONS.into(), value),
        None => bundle.annotations_mut().remove(annotation::DECISIONS),
    };
}

/// Adds what the Bundle's status says of each version.
pub fn with_health(versions: &[BundleVersion], bundle: &Bundle) -> Vec<BundleVersion> {
    let mut versions = versions.to_vec();
    for version in &mut versions {
        if let Some(stored) = bundle.version_in_history(&version.id) {
            version.partitions.clone_from(&stored.partitions);
        }
    }
    versions
}

fn describe(bundle: &Bundle, digest: String, earlier: &[BundleVersion], git_repo: Option<&GitRepo>) -> BundleVersion {
    let known = earlier.iter().find(|version| version.digest == digest);
    let commit = labels::get(bundle, labels::COMMIT).unwrap_or_default();
    let entry = git_repo.and_then(|git_repo| git_repo.history_entry(commit)).cloned().unwrap_or_default();
    let chart_version = bundle.spec.options.helm.as_ref().map(|helm| helm.version.clone()).unwrap_or_default();
    BundleVersion {
        id: known.map_or_else(|| version::id_of(&digest), |known| known.id.clone()),
        digest,
        commit: commit.into(),
        subject: entry.subject,
        author: entry.author,
        chart_version: shortened(chart_version, 50),
        created_at: entry.started_at,
        came_back: known.is_some(),
        needs_approval: Stages::of(&bundle.spec).has_gates(),
        retained: true,
        signatures: Signatures::of(bundle),
        unverified: false,
        partitions: Vec::new(),
    }
}

fn store(bundle: &mut Bundle, versions: &[BundleVersion]) {
    bundle.annotations_mut().insert(annotation::VERSIONS.into(), json!(versions).to_string());
}

#[cfg(test)]
mod tests {
    use fleet_crds::{ActionKind, ActionRequest};
    use serde_json::Value;

    use super::*;

    struct Scenario {
        git_repo: GitRepo,
        bundle: Option<Bundle>,
        rolled_back_commit: Option<&'static str>,
    }

    impl Scenario {
        fn new() -> Self {
            Self { git_repo: GitRepo::default(), bundle: None, rolled_back_commit: None }
        }

        /// Returns the ID of the newest version.
        fn read(&mut self, commit: &str, spec: Value) -> String {
            let mut bundle = self.bundle.clone().unwrap_or_default();
            bundle.spec = serde_json::from_value(spec).unwrap();
            version::impose(&mut bundle.spec, &self.git_repo.spec);
            bundle.labels_mut().insert(labels::COMMIT.into(), commit.into());
            let origin = Origin {
                git_repo: Some(&self.git_repo),
                commit: None,
                rolled_back_commit: self.rolled_back_commit,
                now: Timestamp::UNIX_EPOCH,
            };
            record(&mut bundle, self.bundle.as_ref(), &origin, |_| false);
            self.bundle.insert(bundle).recorded_versions().remove(0).id
        }

        fn decide(&mut self, action: ActionKind, version: &str) {
            let mut decisions = self.decisions();
            decisions.apply("1", &ActionRequest { partition: "prod".into(), ..ActionRequest::new(action) }, version);
            let annotations = self.bundle.as_mut().unwrap().annotations_mut();
            annotations.insert(annotation::DECISIONS.into(), decisions.annotation_value().unwrap());
        }

        fn promoted(&self) -> Option<String> {
            self.decisions().promoted_to("prod").map(|promotion| promotion.version.clone())
        }

        fn decisions(&self) -> Decisions {
            Decisions::of(self.bundle.as_ref().unwrap()).unwrap()
        }
    }

    fn files(content: &str) -> Value {
        let strategy = json!({"partitions": [{"name": "prod", "requireApproval": true}]});
        json!({"resources": [{"name": "a.yaml", "content": content}], "rolloutStrategy": strategy})
    }

    #[test]
    fn targets_strategy_forced_updates_and_the_git_repos_settings_make_no_new_version() {
        let mut scenario = Scenario::new();
        let first = scenario.read("a", files("1"));
        scenario.git_repo.spec.service_account = "deployer".into();
        let mut spec = files("1");
        spec["targets"] = json!([{"clusterName": "one"}]);
        spec["rolloutStrategy"] = json!({"maxUnavailable": 1});
        spec["forceSyncGeneration"] = json!(3);
        assert_eq!(scenario.read("b", spec), first);
        assert_eq!(scenario.bundle.as_ref().unwrap().recorded_versions()[0].commit, "a");
        assert_ne!(scenario.read("c", files("2")), first);
    }

    #[test]
    fn a_version_that_a_new_commit_brings_back_deploys_again_but_needs_a_new_promotion() {
        let mut scenario = Scenario::new();
        let good = scenario.read("0", files("good"));
        scenario.decide(ActionKind::Promote, &good);
        let bad = scenario.read("a", files("bad"));
        scenario.decide(ActionKind::Promote, &bad);
        scenario.decide(ActionKind::Rollback, &bad);
        scenario.read("b", files("attempt"));
        scenario.read("a", files("bad"));
        assert_eq!(scenario.decisions().rollbacks.len(), 1, "a force-push makes no new commit");
        scenario.read("b", files("attempt"));
        scenario.read("c", files("bad"));
        assert_eq!((scenario.decisions().rollbacks, scenario.promoted()), (Vec::new(), None));
        let versions = scenario.bundle.unwrap().recorded_versions();
        assert_eq!(Vec::from_iter(versions.iter().map(|version| version.came_back)), [true, true, false]);
    }

    #[test]
    fn a_gate_that_is_lifted_and_restored_takes_nobody_back() {
        let mut scenario = Scenario::new();
        let old = scenario.read("a", files("old"));
        scenario.decide(ActionKind::Promote, &old);
        scenario.read("b", files("new"));
        let mut ungated = files("new");
        ungated["rolloutStrategy"] = Value::Null;
        scenario.read("c", ungated);
        scenario.read("d", files("new"));
        assert_eq!(scenario.promoted(), None);
    }

    #[test]
    fn the_return_of_the_whole_git_repo_passes_a_gate_only_with_what_passed_it_before() {
        let mut scenario = Scenario::new();
        let good = scenario.read("a", files("good"));
        scenario.decide(ActionKind::Promote, &good);
        scenario.read("b", files("skipped"));
        let bad = scenario.read("c", files("bad"));
        scenario.decide(ActionKind::Promote, &bad);
        scenario.rolled_back_commit = Some("c");
        scenario.read("b", files("skipped"));
        assert_eq!(scenario.promoted(), Some(bad));
        scenario.read("a", files("good"));
        assert_eq!(scenario.promoted(), Some(good));
    }

    #[test]
    fn a_cancelled_return_restores_the_gate_and_each_version_keeps_its_commit() {
        let mut scenario = Scenario::new();
        let old = scenario.read("a", files("old"));
        scenario.decide(ActionKind::Promote, &old);
        let new = scenario.read("c", files("new"));
        scenario.decide(ActionKind::Promote, &new);

        scenario.rolled_back_commit = Some("d");
        scenario.git_repo.status.rollback = Some(fleet_crds::Rollback { from: "d".into(), ..Default::default() });
        scenario.read("b", files("old"));
        assert_eq!(scenario.promoted(), Some(old));
        scenario.rolled_back_commit = None;
        scenario.read("d", files("new"));
        assert_eq!(scenario.promoted(), Some(new));
        let versions = scenario.bundle.unwrap().recorded_versions();
        assert_eq!(Vec::from_iter(versions.iter().map(|version| &version.commit)), ["c", "a"]);
    }

    #[test]
    fn the_list_is_bounded_and_retains_what_is_promoted() {
        let mut scenario = Scenario::new();
        let promoted = scenario.read("a", files("promoted"));
        scenario.decide(ActionKind::Promote, &promoted);
        for number in 0..50 {
            scenario.read("b", files(&number.to_string()));
        }
        let versions = scenario.bundle.unwrap().recorded_versions();
        let retained: Vec<_> = versions.iter().filter(|version| version.retained).collect();
        assert_eq!((versions.len(), retained.len(), &retained[2].id), (11, 3, &promoted));
    }

    #[test]
    fn the_digest_is_stored_and_must_not_change() {
        let expected = fleet_crds::names::sha256(r#"["files",{},[],"FirstMatch",[],null,""]"#);
        assert_eq!(version::digest(&BundleSpec::default(), "files"), expected);
    }
}
