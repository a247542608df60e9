//! What the hub knows of an artifact in OCI storage. This is a stored format. Pure.
//!
//! Each artifact has a Secret of its name beside its Bundles, as in Fleet, which says where it is and how to reach it.
//! The record is an annotation of that Secret, so the cache of metadata has it.

use std::collections::BTreeSet;

use fleet_crds::labels::{self, annotation, secret_type};
use fleet_crds::{BundleResource, Key, names};
use fleet_storage::Storage;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::compat;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    pub reference: String,
    /// The Secret whose credentials it follows. Empty for what Fleet stored.
    pub secret: String,
    /// Those that have stored these files through that Secret.
    pub git_repos: BTreeSet<String>,
    /// Spares a download at each start. `None` for what Fleet stored.
    pub needs: Option<AgentNeeds>,
}

/// What a bundle's files ask of an agent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AgentNeeds {
    /// Some of the files mean nothing to Fleet's agent.
    pub our_agent: bool,
    /// They include remote bases or charts for a kustomization.
    pub kustomize_downloads: bool,
}

impl AgentNeeds {
    pub fn of(files: &[BundleResource]) -> Self {
        Self {
            our_agent: compat::agents::cannot_deploy(files),
            kustomize_downloads: compat::agents::has_kustomize_downloads(files),
        }
    }
}

impl Record {
    /// `None` for any other Secret, such as a cluster's copy or one that a person wrote.
    pub fn of(secret: &impl Resource) -> Option<Self> {
        names::digest_in(secret.meta().name.as_deref()?)?;
        labels::get(secret, labels::INTERNAL_SECRET)?;
        match secret.annotations().get(annotation::ARTIFACT) {
            Some(text) => Some(serde_json::from_str(text).unwrap_or_default()),
            None => secret.owner_references().iter().any(|owner| owner.kind == "Bundle").then(Self::default),
        }
    }

    /// It has no owner. Kubernetes would delete it with that, while other Bundles or versions still need the artifact.
    pub fn to_secret(&self, key: &Key, storage: &Storage) -> Secret {
        Secret {
            metadata: ObjectMeta {
                name: Some(key.name.to_string()),
                namespace: Some(key.namespace.to_string()),
                labels: Some([(labels::INTERNAL_SECRET.into(), "true".into())].into()),
                annotations: Some([(annotation::ARTIFACT.into(), json!(self).to_string())].into()),
                ..ObjectMeta::default()
            },
            type_: Some(secret_type::OCI_STORAGE.into()),
            data: Some(storage.to_data()),
            ..Secret::default()
        }
    }
}
