//! A git repository to deploy.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::labels::annotation::DEFAULT_BRANCH;
use crate::{
    AutoRollback, Bytes, ClusterMatcher, CorrectDrift, DeletionBrake, HistoryEntry, Notification, Notifications,
    Rollback, RolloutStrategy, SourceStatus,
};

api_kind! {
    /// A GitRepo deploys the folders of a git repository to the clusters that it targets, and follows new commits.
    pub struct GitRepo("gitrepos", NamespaceResourceScope) {
        /// Which repository to deploy, and where.
        pub spec: GitRepoSpec,
        /// Which commit is being deployed, and how far it has come.
        pub status: GitRepoStatus,
    }
}

api_type! {
    /// Which repository to deploy, and where.
    pub struct GitRepoSpec {
        /// The branch to follow. Defaults to `master` if there is one, else to the repository's default branch. The
        /// GitRepo then keeps to the branch that it first found.
        pub branch: String,
        /// A tag or full commit hash to stay at. It wins over `branch`.
        pub revision: String,
        /// The folders to deploy; `*`, `?` and `[ ]` may be used. Defaults to the whole repository.
        pub paths: Vec<String>,
        /// Names each bundle's folder and options file, in place of `paths` and the search for `fleet.yaml`.
        pub bundles: Vec<BundlePath>,
        /// The clusters to deploy to. Defaults to the ClusterGroup `default`.
        pub targets: Vec<ClusterMatcher>,
        /// Lets `overrideTargets` in a `fleet.yaml` reach clusters that `targets` leaves out.
        pub allow_override_targets: bool,
        /// The namespace forced on every object. A cluster-scoped object is then an error.
        pub target_namespace: String,
        /// The service account, in each agent's namespace, whose rights are used to deploy. It wins over `fleet.yaml`.
        pub service_account: String,
        /// Holds every change and removal back. Health is still reported.
        pub paused: bool,
        /// How often to look for a new commit, such as `30s` or `5m`. Defaults to 15s.
        pub polling_interval: String,
        /// Looks for a new commit only on a webhook or when this spec changes.
        pub disable_polling: bool,
        /// The Secret that webhooks for this repository are checked against.
        pub webhook_secret: String,
        /// Raise this number to fetch and deploy again although nothing changed.
        pub force_sync_generation: i64,
        /// The Secret with the repository's credentials. Defaults to `gitcredential`, if that is meant for its host.
        pub client_secret_name: String,
        /// The submodule URLs that may be given the repository's credentials, matched from their start.
        #[serde(rename = "submoduleURLRegex")]
        pub submodule_url_regex: String,
        /// The signatures that its commit or tag, and its charts, must have.
        pub verify: Option<crate::GitRepoVerification>,
        /// PEM certificates to trust for the repository.
        #[schemars(schema_with = "crate::declare::base64")]
        pub ca_bundle: Bytes,
        /// Accepts any certificate from the repository and from chart servers.
        #[serde(rename = "insecureSkipTLSVerify")]
        pub insecure_skip_tls_verify: bool,
        /// The Secret with credentials for chart servers. They are sent only where `helmRepoURLRegex` matches.
        pub helm_secret_name: String,
        /// A Secret with chart credentials for each folder. It wins over `helmSecretName`.
        pub helm_secret_name_for_paths: String,
        /// The chart URLs that may be given credentials, matched from their start.
        #[serde(rename = "helmRepoURLRegex")]
        pub helm_repo_url_regex: String,
        /// Leaves the objects in the clusters when a bundle is removed.
        pub keep_resources: bool,
        /// Deletes a release's namespace in the target cluster once the last bundle in it is removed.
        pub delete_namespace: bool,
        /// Which removals wait for approval. By default, a mass removal and the pruning of objects that hold data do.
        pub deletion_brake: Option<DeletionBrake>,
        /// The order and pace in which clusters get a change, for all its bundles. It wins over `fleet.yaml`.
        pub rollout_strategy: Option<RolloutStrategy>,
        /// Whether and when the hub takes a bad version of a bundle back by itself.
        pub auto_rollback: Option<AutoRollback>,
        /// Where to send a message when a commit is Ready, fails or is held, and at each promotion and rollback.
        pub notifications: Option<Notifications>,
        /// Sets a status on each commit at GitHub, GitLab or Gitea, which shows how far the commit has come.
        pub commit_status: Option<crate::CommitStatusSettings>,
        /// Whether and how changes made in the clusters are undone.
        pub correct_drift: Option<CorrectDrift>,
        /// The least time between two commits of new image tags. Defaults to 15m.
        pub image_scan_interval: String,
        /// Lets the hub commit new image tags to the repository, if at least one of its fields is set.
        pub image_scan_commit: Option<crate::ImageScanCommit>,
        /// The Secret with the OCI registry that stores the bundles' files. The default is `ocistorage`, if that exists.
        pub oci_registry_secret: String,
    }
    plain {
        /// The repository's URL, for HTTPS or SSH.
        pub repo: String,
    }
}

impl GitRepo {
    /// The branch that it keeps to while it names none. A new `repo` starts afresh.
    pub fn default_branch(&self) -> Option<&str> {
        let (repository, branch) = self.metadata.annotations.as_ref()?.get(DEFAULT_BRANCH)?.split_once(' ')?;
        (repository == self.repository_digest()).then_some(branch)
    }

    /// The annotation that makes it keep to this branch.
    pub fn default_branch_annotation(&self, branch: &str) -> String {
        format!("{} {branch}", self.repository_digest())
    }

    /// It leaves out a password in the address, so that a new one does not start afresh.
    fn repository_digest(&self) -> String {
        let address = self.spec.repo.rsplit('@').next().unwrap_or_default();
        format!("{:.8}", crate::names::sha256(address.trim()))
    }
}

impl GitRepoSpec {
    pub fn names_no_branch(&self) -> bool {
        self.branch.trim().is_empty() && self.revision.trim().is_empty()
    }

    /// How the hub may write to the repository, if it may. Clients that are built on older versions of Fleet's types
    /// store an `imageScanCommit` with empty fields in every GitRepo, so that one grants nothing.
    pub fn image_commits(&self) -> Option<&crate::ImageScanCommit> {
        self.image_scan_commit.as_ref().filter(|settings| **settings != Default::default())
    }

    /// The clusters that no `fleet.yaml` may go beyond. Empty if there is no such limit.
    pub fn target_limits(&self) -> &[ClusterMatcher] {
        if self.allow_override_targets { &[] } else { &self.targets }
    }
}

api_type! {
    /// One bundle of a repository.
    pub struct BundlePath {
        /// Its folder.
        pub base: String,
        /// The file to use in place of `fleet.yaml`, relative to that folder.
        pub options: String,
    }
}

api_type! {
    /// Which commit is being deployed, and how far it has come.
    pub struct GitRepoStatus {
        /// The commit that the conditions and counts describe.
        pub commit: String,
        /// That commit's subject, author and time.
        pub commit_details: Option<CommitDetails>,
        /// The commit that the latest poll found.
        pub polling_commit: String,
        /// The commit that the latest webhook announced.
        pub webhook_commit: String,
        /// When the latest webhook arrived.
        pub last_webhook_time: Option<Time>,
        /// When the latest webhook arrived that passed the check against a Secret.
        pub last_verified_webhook_time: Option<Time>,
        /// Current once the commit is read, InProgress until then, Failed if it could not be.
        pub git_job_status: String,
        /// The `forceSyncGeneration` that was last acted on.
        pub update_generation: i64,
        /// The latest commits, newest first, and what became of each.
        pub history: Vec<HistoryEntry>,
        /// Set while some bundles, or the whole commit that git is at, are rolled back.
        pub rollback: Option<Rollback>,
        /// The notifications that their receiver has yet to accept, oldest first.
        pub pending_notifications: Vec<Notification>,
        /// The ID of the newest entry of `actions` that has been considered for a notification.
        pub last_notified_action: String,
        /// What `commitStatus` shows at the git host.
        pub commit_statuses: Option<crate::CommitStatuses>,
        /// When the hub last pushed new image tags.
        pub last_synced_image_scan_time: Option<Time>,
        /// What it pushed then, and the scans and markers that cannot be honoured.
        pub image_updates: crate::ImageUpdates,
    }
    plain {
        #[serde(flatten)]
        pub common: SourceStatus,
    }
}

api_type! {
    /// A commit, as people know it.
    pub struct CommitDetails {
        /// The first line of its message.
        pub subject: String,
        /// Its author's name.
        pub author: String,
        /// When it was made.
        pub time: Option<Time>,
    }
}
