//! Why objects are to be deleted, and which of them need an approval.

use std::collections::BTreeSet;

use fleet_crds::{BundleDeployment, BundleRemoval, labels};
use kube::api::ObjectMeta;

use crate::deployment::Deployment;
use crate::release::ReleaseKey;

#[derive(Clone)]
pub struct Request {
    /// The name of the BundleDeployment.
    pub bundle: String,
    pub release: ReleaseKey,
    pub cause: Cause,
    pub policy: Policy,
    /// Of the BundleDeployment or BundleRemoval that calls for the deletion.
    pub asker: ObjectMeta,
    /// Somebody deleted the source or the Bundle, so its objects are not moving to a broken sibling.
    pub is_deliberate: bool,
    /// The UIDs of objects whose deletion has been approved.
    pub approved: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// The object has left its bundle.
    Prune,
    Uninstall,
    /// The option `deleteNamespace`.
    DeleteNamespace,
    /// An `atomic` install has failed.
    Undo,
    /// A change cannot be made in place.
    Recreate,
    /// A hook's object or a copy has served its purpose. The caller has made sure that it is the bundle's.
    CleanUp,
}

/// What needs an approval. Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Policy {
    Off,
    /// What is annotated as protected, and what would take objects of others with it.
    Foreign,
    /// Bound claims and volumes.
    Data,
    /// Any Namespace, GitRepo, HelmOp or Cluster, since a commit drops one more easily than a person deletes it.
    Strict,
}

impl Request {
    pub fn of_deployment(deployment: &BundleDeployment, release: ReleaseKey, cause: Cause) -> Self {
        Self {
            policy: if protects_objects(deployment) { Policy::Strict } else { Policy::Off },
            asker: deployment.metadata.clone(),
            ..Self::housekeeping(deployment.name(), release, cause)
        }
    }

    pub fn of_order(order: &BundleRemoval) -> Self {
        let bundle = order.metadata.name.as_deref().unwrap_or_default();
        let release = crate::deployment::release_key(bundle, &order.spec.options);
        let policy = match (order.spec.protect_objects, order.spec.deliberate) {
            (false, _) => Policy::Off,
            (true, true) => Policy::Data,
            (true, false) => Policy::Strict,
        };
        Self {
            policy,
            asker: order.metadata.clone(),
            is_deliberate: order.spec.deliberate,
            ..Self::housekeeping(bundle, release, Cause::Uninstall)
        }
    }

    /// Fleet's hub deletes a BundleDeployment without a word. `last_seen` is unknown if no agent ran then.
    pub fn of_vanished(bundle: &str, last_seen: Option<&BundleDeployment>) -> Self {
        Self {
            policy: if last_seen.is_none_or(protects_objects) { Policy::Data } else { Policy::Off },
            asker: last_seen.map(|last| last.metadata.clone()).unwrap_or_default(),
            ..Self::housekeeping(bundle, ReleaseKey::default(), Cause::Uninstall)
        }
    }

    /// For deletions that nobody is asked about: what would need an approval simply stays.
    pub fn housekeeping(bundle: &str, release: ReleaseKey, cause: Cause) -> Self {
        Self {
            bundle: bundle.to_owned(),
            release,
            cause,
            // A failed first install has made its claims itself, a moment ago.
            policy: if cause == Cause::Undo { Policy::Foreign } else { Policy::Data },
            asker: ObjectMeta::default(),
            is_deliberate: false,
            approved: BTreeSet::new(),
        }
    }
}

impl Cause {
    /// Whether the bundle has given the object up, so that it may be on its way to another.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Prune | Self::Uninstall | Self::DeleteNamespace)
    }
}

fn protects_objects(deployment: &BundleDeployment) -> bool {
    labels::get(deployment, labels::PROTECT_OBJECTS) != Some("false")
}
