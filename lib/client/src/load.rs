//! One reading of the hub, with no more objects than the question needs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use fleet_crds::{Bundle, BundleDeployment, BundleSummary, Key, labels};
use fleet_explain::{Kind, Objects, Snapshot, Subject};
use futures::future::try_join_all;
use kube::api::ListParams;
use kube::core::Request;
use kube::{Client, Resource};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::errors::is_refusal;
use crate::liveness;

/// How many BundleDeployments are read for a quick answer. The hub's summaries stand in for the rest.
const QUICK_DEPLOYMENTS: i64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// The deployments of bundles that are not Ready, up to a limit.
    Quick,
    Full,
}

/// Every source, bundle, cluster and open removal in one namespace or in all, without deployments.
pub async fn load(client: &Client, namespace: Option<&str>) -> Result<Snapshot> {
    let reader = Reader::new(client);
    let (snapshot, bundles) =
        tokio::try_join!(reader.all_but_bundles(namespace), reader.optional(namespace, ListParams::default()))?;
    Ok(reader.finish(Snapshot { bundles, ..snapshot }))
}

/// As [`load`], with the deployments whose verdicts the statuses leave open, as far as the depth allows.
pub async fn load_statuses(client: &Client, namespace: Option<&str>, depth: Depth) -> Result<Snapshot> {
    let mut snapshot = load(client, namespace).await?;
    let mut budget = if depth == Depth::Full { i64::MAX } else { QUICK_DEPLOYMENTS };
    let mut fits = |summary: &BundleSummary| {
        let fits = summary.desired_ready <= budget;
        if fits {
            budget = budget.saturating_sub(summary.desired_ready);
        }
        fits
    };
    let mut bundles: BTreeMap<_, BTreeSet<Key>> = BTreeMap::new();
    for key in snapshot.bundles_that_need_deployments() {
        if snapshot.bundles.get(&key).is_some_and(|bundle| fits(&bundle.status.summary)) {
            bundles.entry(key.namespace.clone()).or_default().insert(key);
        }
    }
    let mut sources = snapshot.sources_that_need_deployments();
    sources.retain(|subject| snapshot.source(subject).is_some_and(|source| fits(&source.status().summary)));

    let reader = Reader::new(client);
    for of_one_namespace in bundles.into_values() {
        reader.deployments_of(of_one_namespace, &mut snapshot).await?;
    }
    for source in &sources {
        reader.deployments_of_source(source, &mut snapshot).await?;
    }
    snapshot.unreadable.extend(reader.unreadable.into_inner());
    Ok(snapshot)
}

/// What it takes to explain one subject, on every cluster or on one.
pub async fn load_about(client: &Client, subject: &Subject, cluster: Option<&Key>, depth: Depth) -> Result<Snapshot> {
    let reader = Reader::new(client);
    let namespace = Some(&*subject.key.namespace);
    let cluster = cluster.or((subject.kind == Kind::Cluster).then_some(&subject.key));
    let own = subject.kind.bundle_label().map(|label| format!("{label}={}", subject.key.name)).unwrap_or_default();
    // In a large fleet the clusters and the deployments each take the API server a while, so both are read at once.
    let bundles_and_deployments = async {
        let mut part = Snapshot {
            bundles: reader.optional(namespace, ListParams::default().labels(&own)).await?,
            ..Snapshot::default()
        };
        if !own.is_empty() && part.bundles.values().any(|bundle| !bundle.spec.depends_on.is_empty()) {
            part.bundles = reader.optional(namespace, ListParams::default()).await?;
        }
        if cluster.is_none() {
            reader.deployments_of(wanted_bundles(&part, subject, depth), &mut part).await?;
        }
        Ok(part)
    };
    let (rest, part) = tokio::try_join!(reader.all_but_bundles(namespace), bundles_and_deployments)?;
    let mut snapshot = Snapshot { bundles: part.bundles, deployments: part.deployments, ..rest };
    if let Some(cluster) = cluster {
        reader.deployments_on(cluster, &mut snapshot).await?;
    }
    Ok(reader.finish(snapshot))
}

/// The subject's bundles and those that they depend on, as far as the depth allows.
fn wanted_bundles(snapshot: &Snapshot, subject: &Subject, depth: Depth) -> BTreeSet<Key> {
    let mut bundles = snapshot.bundles_of(subject);
    let dependencies: Vec<_> = bundles.iter().flat_map(|(key, bundle)| snapshot.dependencies(key, bundle)).collect();
    bundles.extend(dependencies);
    // Those whose summaries leave most out come first.
    bundles.sort_by_key(|(_, bundle)| bundle.status.summary.ready.saturating_sub(bundle.status.summary.desired_ready));
    let total = bundles.iter().map(|(_, bundle)| bundle.status.summary.desired_ready).fold(0, i64::saturating_add);
    let reads_all = depth == Depth::Full || total <= QUICK_DEPLOYMENTS / 10;

    let mut budget = QUICK_DEPLOYMENTS;
    let mut wanted = BTreeSet::new();
    for (key, bundle) in bundles {
        let summary = &bundle.status.summary;
        if reads_all {
            wanted.insert(key.clone());
        } else if summary.ready < summary.desired_ready && summary.desired_ready <= budget {
            budget -= summary.desired_ready;
            wanted.insert(key.clone());
        }
    }
    wanted
}

pub(crate) struct Reader<'a> {
    client: &'a Client,
    forbidden_kinds: Mutex<BTreeSet<String>>,
    unreadable: Mutex<Vec<String>>,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(client: &'a Client) -> Self {
        Self { client, forbidden_kinds: Mutex::default(), unreadable: Mutex::default() }
    }

    pub(crate) fn finish(self, mut snapshot: Snapshot) -> Snapshot {
        snapshot.set_liveness(snapshot.liveness);
        Snapshot {
            forbidden_kinds: self.forbidden_kinds.into_inner(),
            unreadable: self.unreadable.into_inner(),
            ..snapshot
        }
    }

    async fn all_but_bundles(&self, namespace: Option<&str>) -> Result<Snapshot> {
        let all = ListParams::default;
        let (liveness, git_repos, helm_ops, clusters, groups, removals) = tokio::join!(
            liveness::read(self.client),
            self.list(namespace, all()),
            self.optional(namespace, all()),
            self.optional(namespace, all()),
            self.optional(namespace, all()),
            self.optional(None, all().labels(&bundles_in(namespace))),
        );
        Ok(Snapshot {
            liveness,
            git_repos: git_repos.context("cannot list gitrepos")?,
            helm_ops: helm_ops?,
            clusters: clusters?,
            groups: groups?,
            removals: removals?,
            ..Snapshot::default()
        })
    }

    pub(crate) async fn deployments_on(&self, cluster: &Key, snapshot: &mut Snapshot) -> Result<()> {
        let namespace = fleet_crds::names::cluster_namespace(&cluster.namespace, &cluster.name);
        let found: Objects<BundleDeployment> = self.optional(Some(&namespace), ListParams::default()).await?;
        found.into_values().for_each(|deployment| snapshot.add_deployment(deployment));
        // A BundleNamespaceMapping brings bundles from other namespaces.
        let foreign = snapshot.deployments.keys().filter(|bundle| !snapshot.bundles.contains_key(*bundle));
        let foreign = foreign.filter(|bundle| bundle.namespace != cluster.namespace).map(|bundle| {
            self.optional::<Bundle>(
                Some(&bundle.namespace),
                ListParams::default().fields(&format!("metadata.name={}", bundle.name)),
            )
        });
        let foreign = try_join_all(foreign).await?;
        snapshot.bundles.extend(foreign.into_iter().flatten());
        if !snapshot.clusters.contains_key(cluster) {
            snapshot.clusters.extend(self.optional(Some(&cluster.namespace), ListParams::default()).await?);
        }
        Ok(())
    }

    pub(crate) async fn deployments_of(&self, bundles: BTreeSet<Key>, snapshot: &mut Snapshot) -> Result<()> {
        let Some(first) = bundles.first() else { return Ok(()) };
        let names: Vec<&str> = bundles.iter().map(|key| &*key.name).collect();
        let lists = names.chunks(100).map(|names| {
            let selector =
                format!("{},{} in ({})", bundles_in(Some(&first.namespace)), labels::BUNDLE_NAME, names.join(","));
            // From the API server's cache: on an older etcd it would otherwise decode every deployment to pick these.
            self.optional::<BundleDeployment>(None, ListParams::default().labels(&selector).match_any())
        });
        try_join_all(lists)
            .await?
            .into_iter()
            .flat_map(BTreeMap::into_values)
            .for_each(|found| snapshot.add_deployment(found));
        Ok(())
    }

    /// Those of its deleted bundles too.
    async fn deployments_of_source(&self, source: &Subject, snapshot: &mut Snapshot) -> Result<()> {
        let Some(label) = source.kind.bundle_label() else { return Ok(()) };
        let selector = format!("{},{label}={}", bundles_in(Some(&source.key.namespace)), source.key.name);
        let found = self.optional(None, ListParams::default().labels(&selector).match_any()).await?;
        found.into_values().for_each(|deployment| snapshot.add_deployment(deployment));
        Ok(())
    }

    /// A kind that this user may not list, or that this hub lacks, is empty.
    pub(crate) async fn optional<K: Stored>(
        &self,
        namespace: Option<&str>,
        parameters: ListParams,
    ) -> Result<Objects<K>> {
        match self.list(namespace, parameters).await {
            Err(error) if is_refusal(&error) => {
                self.forbidden_kinds.lock().insert(K::kind(&()).into_owned());
                Ok(Objects::new())
            }
            listed => listed.with_context(|| format!("cannot list {}", K::plural(&()))),
        }
    }

    /// Each object is parsed by itself, so that a bad one hides no other.
    pub(crate) async fn list<K: Stored>(
        &self,
        namespace: Option<&str>,
        parameters: ListParams,
    ) -> kube::Result<Objects<K>> {
        #[derive(serde::Deserialize)]
        struct List<'a> {
            #[serde(borrow)]
            items: Vec<&'a RawValue>,
        }
        let request = Request::new(K::url_path(&(), namespace)).list(&parameters).map_err(kube::Error::BuildRequest)?;
        let text = self.client.request_text(request).await?;
        let mut objects = Objects::new();
        for item in serde_json::from_str::<List<'_>>(&text).map_err(kube::Error::SerdeError)?.items {
            match serde_json::from_str::<K>(item.get()) {
                Ok(object) => drop(objects.insert(Key::of(&object), Arc::new(object))),
                Err(error) => {
                    let named = serde_json::from_str::<kube::core::PartialObjectMeta<K>>(item.get());
                    let key = named.map(|object| Key::of(&object)).unwrap_or_default();
                    self.unreadable.lock().push(unreadable::<K>(&key, &error));
                }
            }
        }
        Ok(objects)
    }
}

pub(crate) trait Stored:
    Resource<DynamicType = ()> + Clone + std::fmt::Debug + DeserializeOwned + Send + Sync + 'static
{
}

impl<K> Stored for K where
    K: Resource<DynamicType = ()> + Clone + std::fmt::Debug + DeserializeOwned + Send + Sync + 'static
{
}

pub(crate) fn unreadable<K: Stored>(key: &Key, error: &impl std::fmt::Display) -> String {
    format!("{} {key} cannot be read: {error}", K::kind(&()))
}

/// The selector of the deployments and removals of a namespace's bundles, which lie in the clusters' namespaces.
pub(crate) fn bundles_in(namespace: Option<&str>) -> String {
    namespace.map(|namespace| format!("{}={namespace}", labels::BUNDLE_NAMESPACE)).unwrap_or_default()
}
