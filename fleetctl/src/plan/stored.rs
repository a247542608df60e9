//! What the hub has given its clusters, as far as a plan may differ from it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use fleet_bundle::values;
use fleet_bundle::version::{self, RetainedVersion};
use fleet_crds::{
    Bundle, BundleDeployment, BundleResource, Content, GitRepoSpec, HelmOp, Key, Values, decode_files, labels, names,
};
use fleet_explain::Snapshot;
use fleet_render::Files;
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ListParams;
use kube::{Api, Client};

use super::clusters::PlannedCluster;
use super::inventory::Inventory;
use super::sources::{PlannedBundle, PlannedSource};
use crate::{hub, oci_storage};

const WITHOUT_RIGHTS: &str = "--base REF compares two revisions instead, and needs no such right";

pub struct DeployedState {
    /// By Bundle and Cluster.
    deployments: BTreeMap<(Key, Key), BundleDeployment>,
}

impl DeployedState {
    /// Also gives the Bundles that will be compared their values, and adds all others that a relabeling can reach.
    pub async fn load(
        client: &Client,
        sources: &mut Vec<PlannedSource>,
        inventory: &Inventory,
        clusters: &[PlannedCluster],
    ) -> Result<Self> {
        let relabeled: Vec<_> =
            clusters.iter().filter(|cluster| cluster.is_relabeled()).map(|cluster| &cluster.key).collect();
        let mut namespaces: BTreeSet<_> = relabeled.iter().map(|cluster| cluster.namespace.to_string()).collect();
        if !relabeled.is_empty() {
            namespaces.extend(inventory.mapped_namespaces());
        }
        let everywhere: Vec<_> = (sources.iter().flat_map(|source| &source.bundles))
            .filter(|versions| differs_everywhere(versions))
            .map(|versions| versions.key.clone())
            .collect();
        for namespace in namespaces {
            add_other_sources(client, &namespace, sources, inventory).await?;
        }
        let compared = sources.iter_mut().flat_map(|source| &mut source.bundles);
        let compared = compared.filter(|versions| !relabeled.is_empty() || differs_everywhere(versions));
        let values = try_join_all(compared.map(|versions| restore_values(client, versions)));

        let of_bundles =
            everywhere.chunk_by(|left, right| left.namespace == right.namespace).flat_map(|same| same.chunks(100));
        let of_bundles = of_bundles.filter_map(|keys| {
            let namespace = &keys.first()?.namespace;
            let names = Vec::from_iter(keys.iter().map(|key| &*key.name)).join(",");
            let selector = format!("{}={namespace},{} in ({names})", labels::BUNDLE_NAMESPACE, labels::BUNDLE_NAME);
            // From the API server's cache: it would otherwise decode every deployment to pick these.
            Some((Api::<BundleDeployment>::all(client.clone()), ListParams::default().labels(&selector).match_any()))
        });
        let on_clusters = relabeled.iter().map(|cluster| {
            (
                Api::namespaced(client.clone(), &names::cluster_namespace(&cluster.namespace, &cluster.name)),
                <_>::default(),
            )
        });
        let lists =
            try_join_all(of_bundles.chain(on_clusters).map(async |(api, parameters)| api.list(&parameters).await));
        let lists = async { lists.await.with_context(|| format!("cannot list what is deployed ({WITHOUT_RIGHTS})")) };
        let (_, lists) = tokio::try_join!(values, lists)?;
        let live = lists.into_iter().flatten().filter(|each| each.metadata.deletion_timestamp.is_none());
        Ok(Self { deployments: live.filter_map(|each| Some((each.bundle().zip(each.cluster())?, each))).collect() })
    }

    pub fn of_snapshot(snapshot: &Snapshot, clusters: &BTreeSet<&Key>) -> Self {
        let mut deployments = BTreeMap::new();
        for (bundle, by_cluster) in &snapshot.deployments {
            for (cluster, deployment) in by_cluster.iter().filter(|(cluster, _)| clusters.contains(cluster)) {
                deployments.insert((bundle.clone(), cluster.clone()), BundleDeployment::clone(deployment));
            }
        }
        Self { deployments }
    }

    /// Once it has been given anything to apply.
    pub fn deployment(&self, bundle: &Key, cluster: &Key) -> Option<&BundleDeployment> {
        self.deployments.get(&(bundle.clone(), cluster.clone())).filter(|found| !found.spec.deployment_id.is_empty())
    }
}

/// It has changed, or an earlier change has yet to reach some clusters.
pub fn differs_everywhere(versions: &PlannedBundle) -> bool {
    let is_behind = |bundle: &Arc<Bundle>| !bundle.status.holds.is_empty() || bundle.status.summary.pending > 0;
    !versions.is_stuck && (versions.is_changed() || versions.old.as_ref().is_some_and(is_behind))
}

/// From the Content of this name, or else from the artifact that the Bundles of `namespace` have.
pub async fn files(client: &Client, namespace: &str, name: &str) -> Result<Files> {
    let api = Api::<Content>::all(client.clone());
    let read = async |name: &str| api.get(name).await.with_context(|| format!("cannot read the Content {name}"));
    let mut content = match read(name).await {
        Ok(content) => content,
        Err(error) => {
            let secrets = Api::<Secret>::namespaced(client.clone(), namespace);
            if !secrets.get_metadata_opt(name).await.is_ok_and(|secret| secret.is_some()) {
                return Err(error);
            }
            return Ok(decode_files(name, oci_storage::pull(client, namespace, name).await?)?);
        }
    };
    for part in std::mem::take(&mut content.parts) {
        content.join(&read(&part).await?)?;
    }
    Ok(content.files()?)
}

/// The Bundle as the hub deploys one of its versions, with its values.
pub async fn bundle_at(
    client: &Client,
    bundle: &Bundle,
    git_repo: Option<&GitRepoSpec>,
    id: &str,
) -> Result<Arc<Bundle>> {
    let key = Key::of(bundle);
    let secrets = Api::<Secret>::namespaced(client.clone(), &key.namespace);
    let data_of = async |name: &str| {
        let secret = secrets.get(name).await.with_context(|| format!("cannot read the Secret {name}"))?;
        anyhow::Ok(secret.data.unwrap_or_default())
    };
    let wanted = bundle.version_in_history(id).context("the hub no longer lists it")?;
    let mut spec = bundle.spec.clone();
    if version::digest(&spec, &version::content_digest(&spec)) != wanted.digest {
        let data = data_of(&RetainedVersion::secret_name(&key.name, id)).await?;
        let packed = data.get(RetainedVersion::KEY).map_or(&[][..], |packed| &packed.0);
        let retained = RetainedVersion::decode(packed, wanted)?;
        let digest = names::digest_behind(&retained.content_name());
        let files = (!retained.content.is_empty()).then(|| BundleResource::reference(&digest));
        spec = retained.into_spec(&bundle.spec, git_repo)?;
        spec.resources = Vec::from_iter(files);
    } else if !spec.values_hash.is_empty() {
        values::restore(&mut spec, &data_of(&key.name).await?).context("the Bundle is being changed")?;
    }
    Ok(Arc::new(Bundle { metadata: bundle.metadata.clone(), spec, ..Bundle::default() }))
}

pub async fn values_of(client: &Client, deployment: &Key) -> Result<Option<Values>> {
    let data = secret(client, deployment).await?.data.unwrap_or_default();
    let json = data.get("values").filter(|json| !json.0.is_empty());
    json.map(|json| serde_json::from_slice(&json.0).ok().with_context(|| format!("the Secret {deployment} is damaged")))
        .transpose()
}

async fn secret(client: &Client, key: &Key) -> Result<Secret> {
    let read = Api::<Secret>::namespaced(client.clone(), &key.namespace).get(&key.name).await;
    read.with_context(|| format!("cannot read the Helm values in the Secret {key} ({WITHOUT_RIGHTS})"))
}

async fn restore_values(client: &Client, versions: &mut PlannedBundle) -> Result<()> {
    let is_changed = versions.is_changed();
    let Some(old) = versions.old.as_deref().filter(|old| !old.spec.values_hash.is_empty()) else { return Ok(()) };
    let mut whole = old.clone();
    let data = secret(client, &versions.key).await?.data.unwrap_or_default();
    values::restore(&mut whole.spec, &data).with_context(|| format!("the Bundle {} is being changed", versions.key))?;
    versions.old = Some(whole.into());
    if !is_changed {
        versions.new.clone_from(&versions.old);
    }
    Ok(())
}

async fn add_other_sources(
    client: &Client,
    namespace: &str,
    sources: &mut Vec<PlannedSource>,
    inventory: &Inventory,
) -> Result<()> {
    let (bundles, helm_ops): (Vec<Bundle>, Vec<HelmOp>) =
        tokio::try_join!(hub::list(client, Some(namespace), ""), hub::list(client, Some(namespace), ""))?;
    let git_repos = inventory
        .git_repos
        .iter()
        .map(|each| ("GitRepo", Key::of(each), &each.spec.deletion_brake, &each.status.common));
    let helm_ops =
        helm_ops.iter().map(|each| ("HelmOp", Key::of(each), &each.spec.deletion_brake, &each.status.common));
    let owners: BTreeMap<_, _> = git_repos
        .chain(helm_ops)
        .map(|(kind, key, brake, status)| (format!("{kind} {key}"), (brake, status)))
        .collect();
    let mut other_sources = BTreeMap::<String, Vec<PlannedBundle>>::new();
    for bundle in bundles {
        let owner =
            labels::source_of(&bundle).map(|(kind, name)| format!("{kind} {namespace}/{name}")).unwrap_or_default();
        let key = Key::of(&bundle);
        let bundle = Some(Arc::new(bundle));
        other_sources.entry(owner).or_default().push(PlannedBundle {
            key,
            old: bundle.clone(),
            new: bundle,
            is_stuck: false,
        });
    }
    other_sources.retain(|name, _| name.is_empty() || sources.iter().all(|planned| planned.name != *name));
    for (name, bundles) in other_sources {
        let owner = owners.get(&name);
        sources.push(PlannedSource {
            brake: owner.map(|(brake, _)| (*brake).clone().unwrap_or_default()),
            record: owner.map(|(_, status)| status.deletion_brake.clone()).unwrap_or_default(),
            deployments: owner.map(|(_, status)| status.summary.desired_ready),
            is_only_relabeled: true,
            name,
            bundles,
        });
    }
    Ok(())
}
