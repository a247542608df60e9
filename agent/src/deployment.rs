//! What a BundleDeployment asks of the agent, with the defaults filled in.

use std::sync::LazyLock;
use std::time::Duration;

use fleet_crds::{BundleDeployment, BundleDeploymentOptions, CorrectDrift, HelmOptions, labels};
use kube::ResourceExt;

use crate::release::ReleaseKey;

const DEFAULT_MAX_HISTORY: usize = 2;

/// Identifies one version of the spec of one BundleDeployment.
#[derive(Clone, PartialEq)]
pub struct SpecVersion {
    uid: Option<String>,
    generation: Option<i64>,
}

pub trait DeploymentExt {
    fn name(&self) -> &str;
    fn spec_version(&self) -> SpecVersion;
    fn commit(&self) -> &str;
    fn helm(&self) -> &HelmOptions;
    fn release_key(&self) -> ReleaseKey;
    fn max_history(&self) -> usize;
    /// The settings of drift correction, if it is enabled.
    fn correct_drift(&self) -> Option<&CorrectDrift>;
    /// The options as the monitor is to apply them.
    fn monitored_options(&self) -> BundleDeploymentOptions;
    /// Whether some of its values come from a Secret.
    fn reads_secrets(&self) -> bool;
    /// Whether deleting an object that holds data needs an approval.
    fn protects_objects(&self) -> bool;
    /// Whether the agent must change nothing for it. Its health is still reported.
    fn is_frozen(&self) -> bool;
    /// Whether the hub gave it this version in a rollback.
    fn is_rolled_back(&self) -> bool;
}

impl DeploymentExt for BundleDeployment {
    fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    fn spec_version(&self) -> SpecVersion {
        SpecVersion { uid: self.metadata.uid.clone(), generation: self.metadata.generation }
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
        match usize::try_from(self.helm().max_history) {
            Ok(count) if count > 0 => count,
            _ => DEFAULT_MAX_HISTORY,
        }
    }

    fn correct_drift(&self) -> Option<&CorrectDrift> {
        let of_options = self.spec.options.correct_drift.as_ref().filter(|drift| drift.enabled);
        let of_spec = self.spec.correct_drift.as_ref().filter(|drift| drift.enabled);
        of_options.or(of_spec)
    }

    fn monitored_options(&self) -> BundleDeploymentOptions {
        let correct_drift = if self.is_frozen() { None } else { self.correct_drift().cloned() };
        BundleDeploymentOptions { correct_drift, ..self.spec.options.clone() }
    }

    fn reads_secrets(&self) -> bool {
        self.helm().values_from.iter().any(|source| source.secret_key_ref.is_some())
    }

    fn protects_objects(&self) -> bool {
        labels::get(self, labels::PROTECT_OBJECTS) != Some("false")
    }

    fn is_frozen(&self) -> bool {
        self.spec.paused || self.spec.off_schedule
    }

    fn is_rolled_back(&self) -> bool {
        self.annotations().get(labels::annotation::ROLLED_BACK).is_some_and(|value| value == "true")
    }
}

pub fn release_key(name: &str, options: &BundleDeploymentOptions) -> ReleaseKey {
    ReleaseKey::new(options.release_namespace(), &options.release_name(name))
}

/// The time limit on each hook and on the wait for readiness.
pub fn timeout(options: &BundleDeploymentOptions) -> Option<Duration> {
    let seconds = options.helm.as_ref()?.timeout_seconds;
    if seconds <= 0 {
        return None;
    }
    let seconds = u32::try_from(seconds).unwrap_or(u32::MAX);
    Some(Duration::from_secs(seconds.into()))
}
