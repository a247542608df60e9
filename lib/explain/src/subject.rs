//! The objects that a user can ask about: a source, a bundle or a cluster.

use std::fmt;

use fleet_crds::{Key, labels};
use serde::ser::SerializeStruct;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
pub enum Kind {
    GitRepo,
    HelmOp,
    Bundle,
    Cluster,
}

impl Kind {
    /// In the order in which a bare name is looked up.
    pub const ALL: [Self; 4] = [Self::GitRepo, Self::HelmOp, Self::Bundle, Self::Cluster];
    /// Those that are deployed, and so can be promoted, rolled back and waited for.
    pub const WITH_VERSIONS: [Self; 3] = [Self::GitRepo, Self::HelmOp, Self::Bundle];

    /// As it is typed in commands and addresses.
    pub fn word(self) -> &'static str {
        match self {
            Self::GitRepo => "gitrepo",
            Self::HelmOp => "helmop",
            Self::Bundle => "bundle",
            Self::Cluster => "cluster",
        }
    }

    /// The label by which a Bundle names its source of this kind.
    pub fn bundle_label(self) -> Option<&'static str> {
        match self {
            Self::GitRepo => Some(labels::REPO_NAME),
            Self::HelmOp => Some(labels::HELM_OP_NAME),
            Self::Bundle | Self::Cluster => None,
        }
    }

    /// Reads [`Kind::word`], also in the plural and in any case.
    pub fn from_word(word: &str) -> Option<Self> {
        let word = word.to_lowercase();
        Self::ALL.into_iter().find(|kind| kind.word() == word.strip_suffix('s').unwrap_or(&word))
    }
}

impl From<labels::SourceKind> for Kind {
    fn from(kind: labels::SourceKind) -> Self {
        match kind {
            labels::SourceKind::GitRepo => Self::GitRepo,
            labels::SourceKind::HelmOp => Self::HelmOp,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Subject {
    pub kind: Kind,
    pub key: Key,
}

impl Subject {
    pub fn new(kind: Kind, key: &Key) -> Self {
        Self { kind, key: key.clone() }
    }

    /// The `fleetctl` command that applies `verb` to this subject.
    pub fn command(&self, verb: &str) -> String {
        let name = format!("{}/{}", self.kind.word(), self.key.name);
        crate::words::command(&["fleetctl", verb, &name, "-n", &self.key.namespace])
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.kind, self.key)
    }
}

impl serde::Serialize for Subject {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Subject", 3)?;
        fields.serialize_field("kind", &self.kind)?;
        fields.serialize_field("namespace", &*self.key.namespace)?;
        fields.serialize_field("name", &*self.key.name)?;
        fields.end()
    }
}
