//! What is known of a hub at one moment.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fleet_crds::{Bundle, BundleDeployment, BundleRemoval, Cluster, ClusterGroup, GitRepo, HelmOp, Key, labels};
use k8s_openapi::api::core::v1::Event;

use crate::{Kind, Source, Subject};

pub type Objects<K> = BTreeMap<Key, Arc<K>>;

/// By bundle, then by cluster.
pub type Deployments = BTreeMap<Key, Objects<BundleDeployment>>;

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub git_repos: Objects<GitRepo>,
    pub helm_ops: Objects<HelmOp>,
    pub bundles: Objects<Bundle>,
    pub clusters: Objects<Cluster>,
    pub groups: Objects<ClusterGroup>,
    /// Perhaps only some: they are many, and lie in the clusters' namespaces, which a tenant may not read. For the
    /// others the hub's summaries stand in, which count all and name the worst ten.
    pub deployments: Deployments,
    pub removals: Objects<BundleRemoval>,
    pub events: Objects<Event>,
    /// The kinds that the reader may not list.
    pub hidden: BTreeSet<String>,
    /// Stored objects that could not be parsed, each with the reason.
    pub unreadable: Vec<String>,
}

impl Snapshot {
    pub fn add_deployment(&mut self, deployment: Arc<BundleDeployment>) {
        if let (Some(bundle), Some(cluster)) = (deployment.bundle(), deployment.cluster()) {
            self.deployments.entry(bundle).or_default().insert(cluster, deployment);
        }
    }

    pub fn deployment(&self, bundle: &Key, cluster: &Key) -> Option<&BundleDeployment> {
        self.deployments.get(bundle)?.get(cluster).map(Arc::as_ref)
    }

    pub fn subjects(&self, kind: Kind) -> Vec<Subject> {
        let subject = |key| Subject::new(kind, key);
        match kind {
            Kind::GitRepo => self.git_repos.keys().map(subject).collect(),
            Kind::HelmOp => self.helm_ops.keys().map(subject).collect(),
            Kind::Bundle => self.bundles.keys().map(subject).collect(),
            Kind::Cluster => self.clusters.keys().map(subject).collect(),
        }
    }

    /// The subject, if it is a GitRepo or HelmOp that exists.
    pub fn source(&self, subject: &Subject) -> Option<Source<'_>> {
        match subject.kind {
            Kind::GitRepo => self.git_repos.get(&subject.key).map(|git_repo| Source::Git(git_repo)),
            Kind::HelmOp => self.helm_ops.get(&subject.key).map(|helm_op| Source::Helm(helm_op)),
            Kind::Bundle | Kind::Cluster => None,
        }
    }

    /// The labels that users set, without Fleet's own.
    pub fn labels(&self, subject: &Subject) -> impl Iterator<Item = (&String, &String)> + use<'_> {
        let metadata = match subject.kind {
            Kind::GitRepo | Kind::HelmOp => self.source(subject).map(Source::metadata),
            Kind::Bundle => self.bundles.get(&subject.key).map(|bundle| &bundle.metadata),
            Kind::Cluster => self.clusters.get(&subject.key).map(|cluster| &cluster.metadata),
        };
        let all = metadata.and_then(|metadata| metadata.labels.as_ref()).into_iter().flatten();
        all.filter(|(name, _)| !name.starts_with(labels::PREFIX))
    }

    /// The GitRepo or HelmOp that wrote a bundle.
    pub fn source_of(&self, bundle: &Key) -> Option<Subject> {
        let bundle_labels = self.bundles.get(bundle)?.metadata.labels.as_ref()?;
        [Kind::GitRepo, Kind::HelmOp].into_iter().find_map(|kind| {
            let name = bundle_labels.get(kind.bundle_label()?)?;
            Some(Subject { kind, key: Key::new(&bundle.namespace, name) })
        })
    }

    /// The bundles of a source, a bundle itself, or every bundle that a cluster might get.
    pub fn bundles_of(&self, subject: &Subject) -> Vec<(&Key, &Bundle)> {
        let found = self.bundles.iter().map(|(key, bundle)| (key, bundle.as_ref()));
        match (subject.kind, subject.kind.bundle_label()) {
            (_, Some(label)) => found
                .filter(|(key, _)| key.namespace == subject.key.namespace)
                .filter(|(_, bundle)| labels::get(*bundle, label) == Some(&subject.key.name))
                .collect(),
            (Kind::Bundle, _) => {
                self.bundles.get_key_value(&subject.key).map(|(key, bundle)| (key, &**bundle)).into_iter().collect()
            }
            _ => found.collect(),
        }
    }

    /// What has to be resumed for a bundle to move: its source if that is paused, else the bundle if it is.
    pub fn pauser(&self, bundle: &Key) -> Option<Subject> {
        let source = self.source_of(bundle).filter(|source| self.source(source).is_some_and(Source::is_paused));
        source.or_else(|| self.bundles.get(bundle)?.spec.paused.then(|| Subject::new(Kind::Bundle, bundle)))
    }
}

impl Kind {
    /// The label by which a Bundle names its source of this kind.
    pub fn bundle_label(self) -> Option<&'static str> {
        match self {
            Self::GitRepo => Some(labels::REPO_NAME),
            Self::HelmOp => Some(labels::HELM_OP_NAME),
            Self::Bundle | Self::Cluster => None,
        }
    }
}
