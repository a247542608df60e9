//! The options of one Bundle on one cluster, and the deployment ID that stands for them.

mod inherited;
mod merge;
mod overruled;
mod seeds;
mod spelling;
mod templating;
mod usage;
mod variables;

use fleet_crds::{BundleDeploymentOptions, BundleSpec, names::sha256};
pub use fleet_gocompat::template::Seed;
pub use inherited::Inherited;
pub(crate) use merge::overlay;
pub(crate) use overruled::overruled;
pub use overruled::{DIGEST_IS_INTERNAL, refuse_files_of_helm_op, validate};
use serde_json::json;
use templating::Scalars;
pub use templating::check;
pub use usage::{has_random_values, reads_cluster, with_placeholders};
use variables::ClusterVariables;
pub use variables::note_mentioned_variables;

use crate::{
    content::json_line,
    targeting::{ClusterAttributes, Selection},
};

/// All that decides what one cluster gets of a Bundle.
pub struct Request<'a> {
    pub spec: &'a BundleSpec,
    pub selection: &'a Selection,
    pub content_id: &'a str,
    /// From [`merged`], with whatever the hub lays over it.
    pub merged: BundleDeploymentOptions,
    pub cluster: &'a ClusterAttributes,
}

/// The digest of a [`Request`]. While it is unchanged, the earlier result is reused, even if a template reads the time.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Inputs {
    pub digest: String,
    /// What format version 1 stored for the same request, if that is another digest.
    pub former: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Resolved {
    pub options: BundleDeploymentOptions,
    pub deployment_id: String,
    /// The ID that Fleet gives to the same request, if it is another: Fleet reads the label `0042` as 34.
    pub fleets_id: Option<String>,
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
    for later in targets {
        overlay(&mut customized, later);
    }
    let mut options = spec.options.clone();
    overlay(&mut options, &customized);
    options
}

/// Adds the updates that were forced on the Bundle alone and on the Cluster alone, so that each changes the ID.
pub fn add_forced_updates(options: &mut BundleDeploymentOptions, of_bundle: i64, of_cluster: i64) {
    options.force_sync_generation = options.force_sync_generation.wrapping_add(of_bundle).wrapping_add(of_cluster);
}

impl Inputs {
    pub fn matches(&self, stored: &str) -> bool {
        self.digest == stored || self.former.as_deref() == Some(stored)
    }
}

impl Request<'_> {
    /// Covers no more of the cluster than the templates read. This is a stored format.
    pub fn inputs(&self) -> Inputs {
        let Self { spec, selection, content_id, merged, cluster } = self;
        let namespaces =
            spec.targets.iter().map(|target| (&target.options.namespace_labels, &target.options.namespace_annotations));
        let namespaces: Vec<_> =
            namespaces.filter(|(labels, annotations)| !labels.is_empty() || !annotations.is_empty()).collect();
        let has_labels = cluster.template_labels().next().is_some();
        let mut read = merged.helm.as_ref().map_or(json!({}), |helm| usage::read_from(helm, cluster));
        if merged.substitutes() {
            read = json!([read, ClusterVariables::of(merged, cluster)]);
        }
        let digest = sha256(json_line(&(content_id, merged, &namespaces, has_labels, read)));
        if namespaces.is_empty() {
            return Inputs { digest, former: None };
        }
        // Namespace metadata is no part of `merged`, so which targets it comes from counts too.
        Inputs { digest: sha256(json_line(&(&digest, &selection.targets))), former: Some(digest) }
    }

    /// Runs the templates. `seed` comes from [`Self::seed`].
    pub fn resolve(&self, seed: &Seed) -> Result<Resolved, Error> {
        self.resolve_keeping(seed, &Inherited::new())
    }

    /// As [`Self::resolve`], with the random values that are deployed already.
    pub fn resolve_keeping(&self, seed: &Seed, inherited: &Inherited) -> Result<Resolved, Error> {
        let render = |scalars| {
            let mut options = self.merged.clone();
            let differs_from_fleet = templating::apply(&mut options, self.cluster, seed, scalars)?;
            if !inherited.is_empty()
                && let Some(values) = options.helm.as_mut().and_then(|helm| helm.values.as_mut())
            {
                inherited::restore(values, seed, inherited);
            }
            ClusterVariables::of(&options, self.cluster).add_to(&mut options);
            Ok((options, differs_from_fleet))
        };
        let (mut options, differs_from_fleet) = render(Scalars::AsWritten)?;
        let deployment_id = self.deployment_id(&mut options);
        let mut fleets_id = None;
        if differs_from_fleet {
            let (mut fleets_options, _) = render(Scalars::AsYaml)?;
            fleets_id = Some(self.deployment_id(&mut fleets_options));
        }
        // As on Fleet, a target's namespace metadata is no part of the ID.
        for target in self.selection.targets.iter().filter_map(|index| self.spec.targets.get(*index)) {
            options.namespace_labels.extend(target.options.namespace_labels.clone());
            options.namespace_annotations.extend(target.options.namespace_annotations.clone());
        }
        Ok(Resolved { options, deployment_id, fleets_id })
    }

    /// `options` is mutable only to avoid a copy of the Helm values. It is unchanged afterwards.
    fn deployment_id(&self, options: &mut BundleDeploymentOptions) -> String {
        // These say how a deployment is monitored, not what is deployed, so a change to them must not redeploy it.
        let diff = options.diff.take();
        let correct_drift = options.correct_drift.take();
        let health = std::mem::take(&mut options.health);

        let deployment_id = format!("{}:{}", self.content_id, sha256(json_line(&options)));

        options.diff = diff;
        options.correct_drift = correct_drift;
        options.health = health;
        deployment_id
    }
}
