//! Turns GitRepos and HelmOps into Bundles, and reports the result to `reconcile::source`.
//!
//! ```text
//! webhooks ─► GitRepo status ─┐
//!                 polling ────┴─► git_repo ─┬─► bundles ─► Bundle, values Secret
//!                                  helm_op ─┘
//! ```
//!
//! A read can take minutes, so this loop writes no status. `fleet_bundle` turns a folder and its `fleet.yaml` into a
//! Bundle, and `removal::bundle` decides which Bundles are deleted.

mod blocking_pool;
mod bundles;
mod downloads;
mod git_repo;
mod helm_op;
mod life_cycle;
mod open_removals;
mod polling;
mod progress;
mod requirement;
mod secrets;
pub mod webhooks;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use fleet_charts::Charts;
use fleet_crds::{Bundle, GitRepo, HelmOp, Key};
use fleet_git::Git;
use fleet_http::{Http, Limits};
use fleet_runtime::{Cache, Change, Queue};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Resource;
use kube::runtime::watcher;

use self::blocking_pool::BlockingPool;
use self::downloads::Downloads;
use self::polling::Poller;
use self::secrets::Secrets;
use crate::artifacts::Record;
use crate::content_store::ContentStore;
use crate::context::Context;
use crate::index::source_key::{SourceKey, SourceKind};
use crate::metrics::Activity;

/// Far more than `READERS`, since a HelmOp whose chart server hangs keeps its worker.
const WORKERS: usize = 256;
/// For the HelmOps of one chart server, and for all GitRepos, which never wait for one.
const WORKERS_OF_A_GROUP: usize = 32;
const READERS: usize = 4;
const KNOWN_HOSTS: &str = "known-hosts";

#[derive(Clone, clap::Args)]
#[group(skip)]
pub struct Options {
    /// Accept file:// and paths as repositories. Whoever can create a GitRepo can then read this machine's files.
    #[arg(long)]
    allow_local_repositories: bool,

    /// The most that one fetch from a git or chart server may download.
    #[arg(long, value_name = "MiB", default_value_t = 1024)]
    max_fetch_size: u32,

    /// The longest that one fetch from a git or chart server may take.
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    max_fetch_time: u32,

    /// The most that the caches of all repositories together may take on disk.
    #[arg(long, value_name = "MiB", default_value_t = 8192)]
    max_git_cache_size: u32,

    /// Whether GitRepos may keep their files in an OCI registry. If not, those that are there move into the hub.
    #[arg(long, env = "OCI_STORAGE", value_name = "BOOL", default_value = "true", action = clap::ArgAction::Set)]
    #[arg(value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    oci_storage: bool,
}

struct Fetcher {
    context: Arc<Context>,
    contents: Arc<ContentStore>,
    activity: Activity,
    queue: Queue<SourceKey>,
    git: Git,
    charts: Charts,
    downloads: Downloads,
    poller: Arc<Poller>,
    secrets: Secrets,
    known_hosts: Cache<ConfigMap>,
    readers: BlockingPool,
    verified: bundles::VerifiedBundles,
    versions: helm_op::Versions,
    uses_oci_storage: bool,
}

pub async fn run(
    context: Arc<Context>,
    contents: Arc<ContentStore>,
    activity: Activity,
    options: Options,
) -> Result<()> {
    let http = Http::new(Limits {
        silence: context.settings.borrow().git_client_timeout.unwrap_or(Limits::default().silence),
        duration: Duration::from_secs(options.max_fetch_time.into()),
        bytes: u64::from(options.max_fetch_size) << 20,
    });
    let git =
        Git::with_capacity(http.clone(), options.allow_local_repositories, u64::from(options.max_git_cache_size) << 20);
    let charts = Charts::new(http);
    let helm_ops = context.helm_ops.clone();
    let queue = Queue::with_groups("source", WORKERS_OF_A_GROUP, move |source| awaited_server(&helm_ops, source));
    let only_known_hosts = watcher::Config::default().fields(&format!("metadata.name={KNOWN_HOSTS}"));
    let fetcher = Arc::new(Fetcher {
        poller: Poller::new(git.clone(), activity.clone(), enqueue(&queue, SourceKind::GitRepo)),
        downloads: Downloads::new(enqueue(&queue, SourceKind::GitRepo)),
        secrets: Secrets::start(context.clone(), queue.clone()),
        known_hosts: Cache::start(&context.client, Some(&context.namespace), only_known_hosts),
        readers: BlockingPool::new(READERS),
        verified: bundles::VerifiedBundles::new(&context.bundles),
        versions: helm_op::Versions::new(charts.clone()),
        uses_oci_storage: options.oci_storage,
        charts,
        contents,
        activity,
        context,
        queue,
        git,
    });
    fetcher.known_hosts.ready().await;
    fetcher.subscribe();
    fetcher.queue.run(WORKERS, |source| fetcher.clone().reconcile(source)).await
}

impl Fetcher {
    async fn reconcile(self: Arc<Self>, source: SourceKey) -> Result<Option<Duration>> {
        match source.kind {
            SourceKind::GitRepo => git_repo::reconcile(&self, &source).await,
            SourceKind::HelmOp => helm_op::reconcile(&self, &source).await,
        }
    }

    /// Status changes all the time, and wakes nothing here but for a webhook and a change in a commit's outcome.
    fn subscribe(&self) {
        let Self { context, queue, .. } = self;
        let add = enqueue(queue, SourceKind::GitRepo);
        context.git_repos.subscribe(move |change| {
            let relevant_status =
                |git_repo: &Arc<GitRepo>| (git_repo::webhook_event(git_repo), git_repo::commit_outcomes(git_repo));
            if is_edit(change) || change.old.as_ref().map(relevant_status) != change.new.as_ref().map(relevant_status) {
                add(change.key.clone());
            }
        });
        let add = enqueue(queue, SourceKind::HelmOp);
        context.helm_ops.subscribe(move |change| {
            if is_edit(change) {
                add(change.key.clone());
            }
        });

        let queue = self.queue.clone();
        context.bundles.subscribe(move |change: &Change<Bundle>| {
            if !is_edit(change) {
                return;
            }
            for bundle in change.old.iter().chain(&change.new) {
                if let Some(owner) = SourceKey::of(&**bundle, &change.key.namespace) {
                    queue.add(owner);
                }
            }
        });

        let queue = self.queue.clone();
        context.deletable_bundles.on_change(move |source| queue.add(source.clone()));

        let queue = self.queue.clone();
        self.contents.follow_split(context.bundles.clone(), move |bundle| {
            if let Some(owner) = SourceKey::of(bundle, &Key::of(bundle).namespace) {
                queue.add(owner);
            }
        });

        let git_repos = context.git_repos.clone();
        let add = enqueue(&self.queue, SourceKind::GitRepo);
        context.secrets.subscribe(move |change| {
            // Of the Secrets of artifacts, only a lost or changed one can call for storing files again.
            let recorded = change.old.as_deref().and_then(Record::of).unwrap_or_default().git_repos;
            for git_repo in git_repos.in_namespace(&change.key.namespace) {
                let key = Key::of(&*git_repo);
                if fleet_storage::secret_name(&git_repo.spec) == &*change.key.name || recorded.contains(&*key.name) {
                    add(key);
                }
            }
        });

        let wake = self.namespace_waker();
        context.policies.subscribe(move |change| wake(Some(&change.key.namespace)));
        let wake = self.namespace_waker();
        context.restrictions.subscribe(move |change| wake(Some(&change.key.namespace)));
        let wake = self.namespace_waker();
        self.known_hosts.subscribe(move |_| wake(None));
    }

    /// A function that wakes the sources of one namespace, or of all.
    fn namespace_waker(&self) -> impl Fn(Option<&str>) + use<> {
        let git_repos = self.context.git_repos.clone();
        let helm_ops = self.context.helm_ops.clone();
        let add_git_repo = enqueue(&self.queue, SourceKind::GitRepo);
        let add_helm_op = enqueue(&self.queue, SourceKind::HelmOp);
        move |namespace| {
            let git_repos = namespace.map_or_else(|| git_repos.list(), |namespace| git_repos.in_namespace(namespace));
            let helm_ops = namespace.map_or_else(|| helm_ops.list(), |namespace| helm_ops.in_namespace(namespace));
            for git_repo in &git_repos {
                add_git_repo(Key::of(&**git_repo));
            }
            for helm_op in &helm_ops {
                add_helm_op(Key::of(&**helm_op));
            }
        }
    }

    fn known_hosts(&self) -> String {
        let config_map = self.known_hosts.get(&Key::new(&self.context.namespace, KNOWN_HOSTS));
        config_map.and_then(|config_map| config_map.data.as_ref()?.get("known_hosts").cloned()).unwrap_or_default()
    }
}

/// The chart server that a sync of the source may have to wait for. Empty if there is none.
fn awaited_server(helm_ops: &Cache<HelmOp>, source: &SourceKey) -> String {
    if source.kind == SourceKind::GitRepo {
        return String::new();
    }
    let helm_op = helm_ops.get(&source.key);
    let helm = helm_op.as_ref().and_then(|helm_op| helm_op.spec.bundle.options.helm.as_ref());
    helm.map(|helm| downloads::server_of(&helm.repo, &helm.chart)).unwrap_or_default()
}

fn enqueue(queue: &Queue<SourceKey>, kind: SourceKind) -> impl Fn(Key) + use<> {
    let queue = queue.clone();
    move |key| queue.add(SourceKey { kind, key })
}

/// Whether more than the status changed.
fn is_edit<K: Resource>(change: &Change<K>) -> bool {
    let Some(old) = change.old.as_deref().map(K::meta) else { return true };
    let Some(new) = change.new.as_deref().map(K::meta) else { return true };
    old.uid != new.uid
        || old.generation != new.generation
        || old.labels != new.labels
        || old.annotations != new.annotations
        || old.finalizers != new.finalizers
}
