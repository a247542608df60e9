//! What a BundleDeployment asks of the agent, with the defaults filled in.

use std::sync::LazyLock;
use std::time::Duration;

use fleet_crds::{BundleDeployment, BundleDeploymentOptions, CorrectDrift, HelmOptions, labels};

use crate::release::ReleaseKey;

const DEFAULT_MAX_HISTORY: usize = 2;

pub trait Deployment {
    fn name(&self) -> &str;
    fn commit(&self) -> &str;
    fn helm(&self) -> &HelmOptions;
    fn release_key(&self) -> ReleaseKey;
    fn max_history(&self) -> usize;
    /// Only if it is enabled.
    fn correct_drift(&self) -> Option<&CorrectDrift>;
    fn monitored_options(&self) -> BundleDeploymentOptions;
    fn reads_secrets(&self) -> bool;
    /// The agent must change nothing for it, though it still reports health.
    fn is_frozen(&self) -> bool;
}

impl Deployment for BundleDeployment {
    fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    fn commit(&self) -> &str {
        labels::get(self, labels::COMMIT).unwrap_or_default()
    }

    fn helm(&self) -> &HelmOptions {
        static UNSET: LazyLock<HelmOptions> = LazyLock::new(HelmOptions::default);
        self.spec.options.helm.as_ref().unwrap_or(&UNSET)
    }

    fn release_key(&self) -> ReleaseKey {
        release_key(self.name(), &self.spec.options)
    }

    fn max_history(&self) -> usize {
        usize::try_from(self.helm().max_history).ok().filter(|count| *count > 0).unwrap_or(DEFAULT_MAX_HISTORY)
    }

    fn correct_drift(&self) -> Option<&CorrectDrift> {
        [&self.spec.options.correct_drift, &self.spec.correct_drift].into_iter().flatten().find(|drift| drift.enabled)
    }

    fn monitored_options(&self) -> BundleDeploymentOptions {
        let correct_drift = self.correct_drift().filter(|_| !self.is_frozen()).cloned();
        BundleDeploymentOptions { correct_drift, ..self.spec.options.clone() }
    }

    fn reads_secrets(&self) -> bool {
        self.helm().values_from.iter().any(|source| source.secret_key_ref.is_some())
    }

    fn is_frozen(&self) -> bool {
        self.spec.paused || self.spec.off_schedule || self.spec.oci_contents
    }
}

pub fn release_key(name: &str, options: &BundleDeploymentOptions) -> ReleaseKey {
    ReleaseKey::new(options.release_namespace(), &options.release_name(name))
}

/// The limit on each hook and on the wait for readiness.
pub fn timeout(options: &BundleDeploymentOptions) -> Option<Duration> {
    let seconds = options.helm.as_ref()?.timeout_seconds;
    u32::try_from(seconds.min(u32::MAX.into()))
        .ok()
        .filter(|seconds| *seconds > 0)
        .map(|seconds| Duration::from_secs(seconds.into()))
}
