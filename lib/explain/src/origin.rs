//! The commit that last changed a bundle, and the one that a cluster runs. Neither need be its source's newest.

use fleet_crds::{Bundle, BundleDeployment, BundleVersion, Key, labels};

use crate::{Origin, Snapshot, Source};

/// What one cluster has of a bundle.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Running {
    #[serde(flatten)]
    pub origin: Origin,
    /// If not, the cluster has been given this version, and still runs all or part of an earlier one.
    pub applied: bool,
}

impl Running {
    pub fn label(&self) -> &'static str {
        if self.applied { "Runs" } else { "Given" }
    }
}

impl Snapshot {
    /// `None` if it has no source.
    pub fn origin_of_bundle(&self, key: &Key) -> Option<Origin> {
        let bundle = self.bundles.get(key)?;
        let source = self.source(&self.source_of(key)?)?;
        let own = origin_at(source, bundle.status.history.first(), labels::get(&**bundle, labels::COMMIT));
        Some(own.unwrap_or_else(|| source.origin()))
    }

    /// `None` if the cluster has been given nothing, or its BundleDeployment was not read.
    pub fn running(&self, bundle_key: &Key, cluster: &Key) -> Option<Running> {
        let deployment = self.deployment(bundle_key, cluster)?;
        if deployment.spec.deployment_id.is_empty() {
            return None;
        }
        let source = self.source(&self.source_of(bundle_key)?)?;
        let version = version_of(self.bundles.get(bundle_key)?, deployment);
        let origin = origin_at(source, version, labels::get(deployment, labels::COMMIT))?;
        Some(Running { origin, applied: deployment.status.applied_deployment_id == deployment.spec.deployment_id })
    }
}

fn version_of<'a>(bundle: &'a Bundle, deployment: &BundleDeployment) -> Option<&'a BundleVersion> {
    bundle.version_in_history(deployment.version()?)
}

/// The source's origin at a recorded version, or else at the commit of a label.
fn origin_at(source: Source<'_>, version: Option<&BundleVersion>, labelled: Option<&str>) -> Option<Origin> {
    let newest = source.origin();
    let verified = version.map(|version| version.signatures.clone()).unwrap_or_default();
    let signatures = verified.git.into_iter().chain(verified.charts).collect();
    let place =
        Origin { address: newest.address.clone(), follows: newest.follows.clone(), signatures, ..Origin::default() };
    let Source::Git(git_repo) = source else {
        let chart_version = version.map(|version| &version.chart_version).filter(|text| !text.is_empty())?;
        return Some(Origin { version: chart_version.clone(), short_version: chart_version.clone(), ..place });
    };
    let version = version.filter(|version| !version.commit.is_empty());
    let commit = version.map(|version| version.commit.as_str()).or(labelled)?;
    if commit == newest.version {
        return Some(newest);
    }
    let mut origin = Origin { version: commit.to_owned(), short_version: format!("{commit:.7}"), ..place };
    if let Some(version) = version {
        origin.subject.clone_from(&version.subject);
        origin.author.clone_from(&version.author);
        origin.time = version.created_at.as_ref().map(|time| time.0);
    } else if let Some(entry) = git_repo.history_entry(commit) {
        origin.subject.clone_from(&entry.subject);
        origin.author.clone_from(&entry.author);
        origin.time = entry.started_at.as_ref().map(|time| time.0);
    }
    Some(origin)
}
