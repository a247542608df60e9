//! A bare client that makes only the writes that the API requires. No implementation can be faster.

use std::time::Instant;

use fleet_crds::{Bundle, BundleDeployment, Content, labels};
use fleet_e2e::*;
use fleet_sandbox::{Objects, parse_manifests};
use futures::{StreamExt, stream};
use kube::api::{ListParams, Patch, PatchParams, PostParams};
use kube::core::{ListMeta, Request};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Resource, ResourceExt};

use crate::crowd::{self, Crowd, Failures};
use crate::meter::{Figures, Meter, REQUESTS, TIME};
use crate::stage::{Stage, with_all_rights};
use crate::workloads::{BUNDLES, application, fan_out_clusters, folder_name};

const CONCURRENT_WRITES: usize = 16;
const PAGE_SIZE: u32 = 500;

/// Each bundle's objects and its release record, in the target cluster.
pub fn bundles(stage: &Stage) -> Figures {
    let target = Objects::new(with_all_rights(&stage.world.target("one")).client());
    let manifests: String =
        (0..BUNDLES).map(folder_name).map(|name| application(&name) + &secret(&name, "1")).collect();
    let objects = parse_manifests(&manifests).unwrap();
    let meter = Meter::start(&stage.world, &[], "one");
    block_on(stream::iter(&objects).for_each_concurrent(CONCURRENT_WRITES, async |object| {
        target.apply("default", object).await.unwrap();
    }));
    figures(&meter)
}

/// Each BundleDeployment, until the simulated agents have answered them all.
pub fn fan_out(stage: &Stage) -> Figures {
    let crowd = Crowd::without_clusters(&stage.world, Failures::None);
    let clusters: Vec<_> = (0..fan_out_clusters()).map(crowd::cluster_name).collect();
    for cluster in &clusters {
        crowd.workspace.hub.create("Namespace", cluster, json!({}));
    }
    let hub = Objects::new(with_all_rights(&crowd.workspace.hub).client());
    let all = (0..BUNDLES).flat_map(|number| clusters.iter().map(move |cluster| (folder_name(number), cluster)));
    let meter = Meter::start(&stage.world, &[], "hub");
    let writes = stream::iter(all).for_each_concurrent(CONCURRENT_WRITES, async |(bundle, cluster)| {
        create_deployment(&hub, &bundle, cluster).await;
    });
    block_on(futures::future::join(writes, until_reported(&hub, BUNDLES * clusters.len())));
    figures(&meter)
}

/// Each of the Bundles with its Content, its deployment to one cluster, and then its status.
pub fn first_commit(stage: &Stage, bundles: &[Value]) -> Figures {
    let crowd = Crowd::without_clusters(&stage.world, Failures::None);
    let cluster = crowd::cluster_name(0);
    crowd.workspace.hub.create("Namespace", &cluster, json!({}));
    let hub = Objects::new(with_all_rights(&crowd.workspace.hub).client());
    let with_content = |bundle: &Value| {
        let bundle: Bundle = serde_json::from_value(bundle.clone()).unwrap();
        let content = fleet_bundle::content::encode(&bundle.spec.resources);
        (bundle, content)
    };
    let all: Vec<_> = bundles.iter().map(with_content).collect();
    let bundle_api = Api::<Bundle>::namespaced(hub.client().clone(), crowd::NAMESPACE);
    let write = async |(bundle, content): &(Bundle, Content)| {
        let name = bundle.name_any();
        hub.create("Bundle", crowd::NAMESPACE, &name, json!({"spec": bundle.spec})).await.unwrap();
        Api::all(hub.client().clone()).create(&PostParams::default(), content).await.unwrap();
        create_deployment(&hub, &name, &cluster).await;
        let status = Patch::Merge(json!({"status": bundle.status}));
        bundle_api.patch_status(&name, &PatchParams::default(), &status).await.unwrap();
    };
    let meter = Meter::start(&stage.world, &[], "hub");
    let writes = stream::iter(&all).for_each_concurrent(CONCURRENT_WRITES, write);
    block_on(futures::future::join(writes, until_reported(&hub, all.len())));
    figures(&meter)
}

/// What git itself takes to get the files of a commit.
pub fn clone(repository: &Repository) -> Figures {
    let folder = tempfile::tempdir().unwrap();
    let started = Instant::now();
    repository.git(&["clone", "--bare", "--depth=1", &repository.url, folder.path().to_str().unwrap()]);
    vec![(TIME, started.elapsed().as_secs_f64())]
}

/// In pages and up to date, as a controller needs them. Nothing is parsed but the token of the next page.
pub fn list_of_deployments(stage: &Stage) -> Figures {
    #[derive(serde::Deserialize)]
    struct Page {
        metadata: ListMeta,
    }
    let client = with_all_rights(&stage.world.hub()).client();
    let request = Request::new(BundleDeployment::url_path(&(), None));
    let mut parameters = ListParams::default().limit(PAGE_SIZE);
    let meter = Meter::start(&stage.world, &[], "hub");
    loop {
        let page: Page = block_on(client.request(request.list(&parameters).unwrap())).unwrap();
        parameters.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if parameters.continue_token.is_none() {
            return figures(&meter);
        }
    }
}

async fn create_deployment(hub: &Objects, bundle: &str, cluster: &str) {
    let identifier = format!("s-{}:{}", "0".repeat(61), "0".repeat(64));
    let labels = json!({
        labels::BUNDLE_NAME: bundle, labels::BUNDLE_NAMESPACE: crowd::NAMESPACE,
        labels::CLUSTER: cluster, labels::CLUSTER_NAMESPACE: crowd::NAMESPACE,
    });
    let spec = json!({"deploymentID": identifier, "stagedDeploymentID": identifier});
    let body = json!({"metadata": {"labels": labels}, "spec": spec});
    hub.create("BundleDeployment", cluster, bundle, body).await.unwrap();
}

async fn until_reported(hub: &Objects, count: usize) {
    let deployments = Api::<BundleDeployment>::all(hub.client().clone());
    let changes = watcher(deployments, watcher::Config::default()).default_backoff().applied_objects();
    let reports = changes.filter_map(async |change| change.ok().filter(|deployment| deployment.status.ready));
    reports.take(count).count().await;
}

fn figures(meter: &Meter) -> Figures {
    vec![(TIME, meter.seconds()), (REQUESTS, meter.requests().len() as f64)]
}
