//! A bare client that makes only the writes that the API requires. No implementation can be faster.

use fleet_crds::labels;
use fleet_e2e::*;
use fleet_sandbox::{Objects, parse_manifests};
use futures::{StreamExt, stream};
use kube::runtime::{WatchStreamExt, watcher};

use crate::crowd::{self, Crowd, Failures};
use crate::meter::{Figures, Meter, REQUESTS, TIME};
use crate::stage::{Stage, with_all_rights};
use crate::workloads::{BUNDLES, application, fan_out_clusters, folder_name};

const CONCURRENT_WRITES: usize = 16;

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
    let identifier = format!("s-{}:{}", "0".repeat(61), "0".repeat(64));
    let create = async |(bundle, cluster): (String, &String)| {
        let labels = json!({
            labels::BUNDLE_NAME: bundle, labels::BUNDLE_NAMESPACE: crowd::NAMESPACE,
            labels::CLUSTER: cluster, labels::CLUSTER_NAMESPACE: crowd::NAMESPACE,
        });
        let spec = json!({"deploymentID": identifier, "stagedDeploymentID": identifier});
        hub.create("BundleDeployment", cluster, &bundle, json!({"metadata": {"labels": labels}, "spec": spec}))
            .await
            .unwrap();
    };
    let all = (0..BUNDLES).flat_map(|number| clusters.iter().map(move |cluster| (folder_name(number), cluster)));
    let deployments = kube::Api::<fleet_crds::BundleDeployment>::all(hub.client().clone());
    let changes = watcher(deployments, watcher::Config::default()).default_backoff().applied_objects();
    let reports = changes.filter_map(async |change| change.ok().filter(|deployment| deployment.status.ready));

    let meter = Meter::start(&stage.world, &[], "hub");
    let writes = stream::iter(all).for_each_concurrent(CONCURRENT_WRITES, create);
    block_on(futures::future::join(writes, reports.take(BUNDLES * clusters.len()).count()));
    figures(&meter)
}

fn figures(meter: &Meter) -> Figures {
    vec![(TIME, meter.seconds()), (REQUESTS, meter.requests().len() as f64)]
}
