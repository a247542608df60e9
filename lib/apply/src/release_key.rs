//! The name of a Helm release.

use std::fmt;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ReleaseKey {
    pub namespace: String,
    pub name: String,
}

impl ReleaseKey {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.to_owned(), name: name.to_owned() }
    }

    /// The name of each record's Secret is this and the revision's number.
    pub fn secret_prefix(&self) -> String {
        format!("sh.helm.release.v1.{}.v", self.name)
    }

    /// The labels of its records.
    pub fn selector(&self) -> String {
        format!("owner=helm,name={}", self.name)
    }
}

impl fmt::Display for ReleaseKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.namespace, self.name)
    }
}
