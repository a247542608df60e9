//! The options of one Bundle on one cluster, and the deployment ID that stands for them.

mod merge;
mod templating;
mod usage;

use fleet_crds::{BundleDeploymentOptions, BundleSpec, names::sha256};
pub(crate) use merge::overlay;
use serde_json::json;
pub use templating::check;
pub use usage::{reads_cluster, with_placeholders};

use crate::{
    content::json_line,
    targeting::{ClusterFacts, Selection},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Resolved {
    pub options: BundleDeploymentOptions,
    pub deployment_id: String,
    pub warnings: Vec<String>,
}

/// A template that fails for one cluster. The message holds no values.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("failed to render helm values template: {}: {message}", path.join("."))]
pub struct Error {
    /// The keys that lead to the template, from `helm` on.
    pub path: Vec<String>,
    pub message: String,
}

/// The Bundle's options under those of the selected targets. Its values must have been restored.
pub fn merged(spec: &BundleSpec, selection: &Selection) -> BundleDeploymentOptions {
    let mut targets =
        selection.targets.iter().filter_map(|index| spec.targets.get(*index)).map(|target| &target.options);
    let mut customized = targets.next().cloned().unwrap_or_default();
    targets.for_each(|later| overlay(&mut customized, later));
    let mut options = spec.options.clone();
    overlay(&mut options, &customized);
    options
}

/// A digest of all that [`resolve`] depends on, and no more of the cluster than the templates read.
///
/// While it is unchanged an earlier result stands, even one with random or timed values.
pub fn inputs(spec: &BundleSpec, content_id: &str, merged: &BundleDeploymentOptions, cluster: &ClusterFacts) -> String {
    let namespaces =
        spec.targets.iter().map(|target| (&target.options.namespace_labels, &target.options.namespace_annotations));
    let namespaces: Vec<_> =
        namespaces.filter(|(labels, annotations)| !labels.is_empty() || !annotations.is_empty()).collect();
    let has_labels = cluster.template_labels().next().is_some();
    let read = merged.helm.as_ref().map_or(json!({}), |helm| usage::read_from(helm, cluster));
    sha256(json_line(&(content_id, merged, namespaces, has_labels, read)))
}

/// Runs the templates of `merged` for one cluster.
pub fn resolve(
    spec: &BundleSpec,
    content_id: &str,
    merged: BundleDeploymentOptions,
    cluster: &ClusterFacts,
) -> Result<Resolved, Error> {
    let mut options = merged;
    let warnings = templating::apply(&mut options, cluster)?;

    // These say how a deployment is watched, not what is deployed.
    let watching = (options.diff.take(), options.correct_drift.take(), std::mem::take(&mut options.health));
    let deployment_id = format!("{content_id}:{}", sha256(json_line(&options)));
    (options.diff, options.correct_drift, options.health) = watching;

    // Fleet takes these from every target, matching or not, and only after computing the ID.
    for target in &spec.targets {
        options.namespace_labels.extend(target.options.namespace_labels.clone());
        options.namespace_annotations.extend(target.options.namespace_annotations.clone());
    }
    Ok(Resolved { options, deployment_id, warnings })
}
