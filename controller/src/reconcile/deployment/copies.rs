//! Secrets and ConfigMaps that go along to a cluster's namespace on the hub, where its agent may read them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::{Result, ensure};
use fleet_crds::condition::reason;
use fleet_crds::labels::annotation::COPIED_FROM;
use fleet_crds::labels::{self, secret_type};
use fleet_crds::{BundleDeployment, BundleDeploymentOptions, BundleSpec, Key, names};
use fleet_runtime::describe;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::{ApiResource, DynamicObject, ObjectMeta, Patch, PatchParams};
use kube::{Api, Resource, ResourceExt};
use serde_json::{Value, json};

use super::DeploymentReconciler;
use super::values::VALUES_HASH;
use crate::compat;
use crate::index::deployments::WaitReason;

/// A Secret or ConfigMap that is to be copied.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WantedCopy {
    pub kind: CopyKind,
    pub name: String,
    for_chart_access: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CopyKind {
    ConfigMap,
    Secret,
    /// As `downstreamResources` names it, in lower case.
    Unsupported(String),
}

impl CopyKind {
    fn parse(kind: &str) -> Self {
        let kind = kind.to_lowercase();
        match kind.as_str() {
            "configmap" => Self::ConfigMap,
            "secret" => Self::Secret,
            _ => Self::Unsupported(kind),
        }
    }

    fn resource(&self) -> Option<ApiResource> {
        match self {
            Self::ConfigMap => Some(ApiResource::erase::<ConfigMap>(&())),
            Self::Secret => Some(ApiResource::erase::<Secret>(&())),
            Self::Unsupported(_) => None,
        }
    }
}

/// These spellings are part of a stored digest.
impl fmt::Display for CopyKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::ConfigMap => "configmap",
            Self::Secret => "secret",
            Self::Unsupported(kind) => kind,
        })
    }
}

/// The originals that one Bundle needs, each read once for each of its versions.
#[derive(Default)]
pub struct Originals(BTreeMap<WantedCopy, Result<Original, WaitReason>>);

struct Original {
    version: Option<String>,
    /// Its type and data.
    fields: serde_json::Map<String, Value>,
    digest: String,
}

pub fn wanted(spec: &BundleSpec, options: &BundleDeploymentOptions) -> impl Iterator<Item = WantedCopy> {
    let credentials =
        spec.helm_op_options.iter().map(|chart| &chart.helm_op_secret_name).filter(|name| !name.is_empty());
    let credentials =
        credentials.map(|name| WantedCopy { kind: CopyKind::Secret, name: name.clone(), for_chart_access: true });
    let listed = options.downstream_resources.iter();
    credentials.chain(listed.map(|item| WantedCopy {
        kind: CopyKind::parse(&item.kind),
        name: item.name.clone(),
        for_chart_access: false,
    }))
}

/// The names of the objects that any cluster may get a copy of.
pub fn mentioned_names(spec: &BundleSpec) -> impl Iterator<Item = String> {
    spec.all_options().flat_map(|options| wanted(spec, options)).map(|item| item.name)
}

impl WantedCopy {
    /// Whoever can commit names what is copied, and the namespace also holds git keys, kubeconfigs and join tokens.
    fn must_be_labelled_as_shared(&self) -> bool {
        self.kind == CopyKind::Secret && !self.for_chart_access
    }
}

impl Originals {
    /// Empty if nothing is wanted.
    pub fn digest(&self, wanted: impl Iterator<Item = WantedCopy>) -> Result<String, WaitReason> {
        let digests = wanted
            .filter_map(|item| self.0.get(&item))
            .map(|original| original.as_ref().map(|item| item.digest.as_str()));
        let joined: String = digests.collect::<Result<_, _>>().map_err(WaitReason::clone)?;
        Ok(if joined.is_empty() { joined } else { names::sha256(joined) })
    }
}

impl DeploymentReconciler {
    pub(super) async fn read_originals(
        &self,
        originals: &mut Originals,
        namespace: &str,
        wanted: BTreeSet<WantedCopy>,
    ) -> Result<()> {
        originals.0.retain(|known, _| wanted.contains(known));
        for item in wanted {
            let current = self.metadata(&item.kind, &Key::new(namespace, &item.name));
            if let Some(current) = &current
                && let Some(Ok(known)) = originals.0.get(&item)
                && known.version == current.resource_version
            {
                continue;
            }
            let original = self.read_original(namespace, &item, current.is_some()).await?;
            originals.0.insert(item, original);
        }
        Ok(())
    }

    /// The inner error says why the object cannot be copied, and is shown on each cluster that needs it.
    async fn read_original(
        &self,
        namespace: &str,
        wanted: &WantedCopy,
        exists: bool,
    ) -> Result<Result<Original, WaitReason>> {
        let refuse = |reason, why: &str| {
            Err(WaitReason::new(reason, format!("cannot copy the {} {namespace}/{}: {why}", wanted.kind, wanted.name)))
        };
        let Some(resource) = wanted.kind.resource() else {
            return Ok(refuse(reason::WRITE_FAILED, "downstreamResources takes only the kinds Secret and ConfigMap"));
        };
        let api = Api::<DynamicObject>::namespaced_with(self.context.client.clone(), namespace, &resource);
        let object = if exists { api.get_opt(&wanted.name).await? } else { None };
        Ok(match object {
            None => refuse(reason::WRITE_FAILED, "it does not exist"),
            Some(object) if wanted.must_be_labelled_as_shared() && !labels::is_offered(&object) => {
                refuse(reason::DISALLOWED, &format!("it lacks the label {}=true", labels::OFFERED))
            }
            Some(object) => Ok(Original::new(wanted, object)),
        })
    }

    /// Several deployments may share a copy. Each applies it under its own name, which adds it as one more owner.
    pub(super) async fn write_copies(
        &self,
        originals: &Originals,
        spec: &BundleSpec,
        from: &str,
        deployment: &BundleDeployment,
    ) -> Result<()> {
        let namespace = deployment.namespace().unwrap_or_default();
        for item in wanted(spec, &deployment.spec.options) {
            let Some(resource) = item.kind.resource() else { continue };
            let Some(Ok(original)) = originals.0.get(&item) else { continue };
            let existing = self.metadata(&item.kind, &Key::new(&namespace, &item.name));
            let in_the_way = existing.as_ref().is_some_and(|existing| !is_copy_from(existing, from));
            ensure!(
                !in_the_way,
                "cannot copy the {} {}: a bundle or another namespace's copy has that name on this cluster; rename it",
                item.kind,
                item.name
            );
            let mut copy = json!({
                "apiVersion": "v1",
                "kind": resource.kind,
                "metadata": {
                    "name": &item.name,
                    "annotations": {COPIED_FROM: from},
                    "ownerReferences": Vec::from_iter(deployment.owner_ref(&())),
                },
            });
            if let Some(copy) = copy.as_object_mut() {
                copy.extend(original.fields.clone());
            }
            let manager = PatchParams::apply(&format!("fleet-controller/{}", deployment.name_any())).force();
            let api = Api::<DynamicObject>::namespaced_with(self.context.client.clone(), &namespace, &resource);
            // Fleet's agent upgrades a release if a copy changes in any way, so Fleet's is marked only with new data.
            if existing.is_some_and(|existing| !existing.annotations.unwrap_or_default().contains_key(COPIED_FROM))
                && api
                    .get_opt(&item.name)
                    .await?
                    .is_some_and(|live| Original::new(&item, live).digest == original.digest)
            {
                copy["metadata"]["annotations"] = json!({});
            }
            if let Err(error) = api.patch(&item.name, &manager, &Patch::Apply(copy)).await {
                anyhow::bail!("cannot copy the {} {}: {}", item.kind, item.name, describe(&error));
            }
        }
        Ok(())
    }

    pub(super) fn metadata(&self, kind: &CopyKind, key: &Key) -> Option<ObjectMeta> {
        match kind {
            CopyKind::Secret => self.context.secrets.get(key).map(|secret| secret.metadata.clone()),
            CopyKind::ConfigMap | CopyKind::Unsupported(_) => {
                self.config_maps.get(key).map(|config_map| config_map.metadata.clone())
            }
        }
    }
}

impl Original {
    fn new(wanted: &WantedCopy, object: DynamicObject) -> Self {
        let mut fields = object.data.as_object().cloned().unwrap_or_default();
        fields.retain(|field, _| ["type", "data", "binaryData"].contains(&field.as_str()));
        if wanted.for_chart_access {
            fields.insert("type".into(), secret_type::HELM_OP_ACCESS.into());
        }
        let digest = names::sha256(json!([wanted.kind.to_string(), wanted.name, fields]).to_string());
        Self { version: object.metadata.resource_version, fields, digest }
    }
}

/// Whether the object is a copy that a Bundle of this namespace may overwrite.
pub fn is_copy_from(existing: &ObjectMeta, namespace: &str) -> bool {
    let annotation = |key| existing.annotations.as_ref().and_then(|annotations| annotations.get(key));
    match annotation(COPIED_FROM) {
        Some(origin) => origin == namespace,
        None => annotation(VALUES_HASH).is_none() && compat::deployments::is_copy(existing),
    }
}
