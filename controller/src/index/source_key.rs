//! Names a source: a GitRepo or a HelmOp.

use std::fmt;

pub use fleet_crds::labels::SourceKind;
use fleet_crds::{Key, labels};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SourceKey {
    pub kind: SourceKind,
    pub key: Key,
}

impl SourceKey {
    /// The source that the labels of a Bundle or BundleDeployment name, given the Bundle's namespace.
    pub fn of(object: &impl kube::Resource, namespace: &str) -> Option<Self> {
        let (kind, name) = labels::source_of(object)?;
        Some(Self { kind, key: Key::new(namespace, name) })
    }

    /// The source of a BundleDeployment or BundleRemoval.
    pub fn of_deployment(object: &impl kube::Resource) -> Option<Self> {
        Self::of(object, labels::get(object, labels::BUNDLE_NAMESPACE)?)
    }

    /// Whether [`Self::of_deployment`] gives this source. It allocates nothing.
    pub fn owns_deployment(&self, object: &impl kube::Resource) -> bool {
        labels::source_of(object) == Some((self.kind, &self.key.name))
            && labels::get(object, labels::BUNDLE_NAMESPACE) == Some(&self.key.namespace)
    }
}

impl fmt::Display for SourceKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?} {}", self.kind, self.key)
    }
}
