//! The collections that the monitor watches, and the little that it keeps of their objects.

use std::sync::Arc;
use std::time::Duration;

use fleet_crds::labels;
use fleet_health::cause::{UnreadyPod, Warning};
use fleet_health::images::RunningPod;
use fleet_health::{Definition, Facts, drift};
use fleet_render::Packed;
use k8s_openapi::api::core::v1::{Event, Pod};
use k8s_openapi::api::storage::v1::StorageClass;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::ApiResource;
use serde::Deserialize;
use serde_json::Value;

use crate::cluster::api::FIELD_MANAGER;
use crate::object::{self, text};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum WatchTarget {
    /// The labelled objects of one kind, for all deployments and namespaces.
    Deployed(Arc<ApiResource>),
    /// The pods of a namespace, while something in it is unready.
    Pods(String),
    /// The warning events of a namespace, while something in it is unready.
    Warnings(String),
    /// While a claim is unbound and unused.
    StorageClasses,
    /// The CustomResourceDefinition of this name, while the health of one of its objects depends on it.
    Crd(String),
}

pub enum CachedObject {
    Deployed(Live),
    Pod(Box<SeenPod>),
    Warning(Warning),
    LateBindingClass,
    Definition(Definition),
}

/// A pod that is unready, or runs, or both.
pub struct SeenPod {
    pub unready: Option<UnreadyPod>,
    pub running: Option<RunningPod>,
}

/// A deployed object as it was last seen.
pub struct Live {
    pub set_hash: String,
    pub resource_version: String,
    pub digest: u64,
    pub is_shared: bool,
    pub is_complete_job: bool,
    /// Without `managedFields`.
    pub object: Packed,
}

/// One state of one object. The item is `None` for an object of no interest.
pub struct Snapshot {
    pub key: Key,
    pub version: u64,
    pub item: Option<CachedObject>,
}

/// Namespace and name.
pub type Key = (String, String);

impl WatchTarget {
    pub fn resource(&self) -> ApiResource {
        match self {
            Self::Deployed(resource) => ApiResource::clone(resource),
            Self::Pods(_) => ApiResource::erase::<Pod>(&()),
            Self::Warnings(_) => ApiResource::erase::<Event>(&()),
            Self::StorageClasses => ApiResource::erase::<StorageClass>(&()),
            Self::Crd(_) => ApiResource::erase::<CustomResourceDefinition>(&()),
        }
    }

    pub fn namespace(&self) -> Option<&str> {
        match self {
            Self::Pods(namespace) | Self::Warnings(namespace) => Some(namespace),
            Self::Deployed(_) | Self::StorageClasses | Self::Crd(_) => None,
        }
    }

    /// The label selector and the field selector.
    pub fn selectors(&self) -> (Option<String>, Option<String>) {
        match self {
            Self::Deployed(_) => (Some(labels::SET_HASH.into()), None),
            Self::Pods(_) => (None, Some("status.phase!=Succeeded".into())),
            Self::Warnings(_) => (None, Some("type=Warning".into())),
            Self::StorageClasses => (None, None),
            Self::Crd(name) => (None, Some(format!("metadata.name={name}"))),
        }
    }

    /// How long the watch outlives its last user, so that an upgrade or the next pod of a rollout finds it running.
    pub fn linger(&self) -> Duration {
        Duration::from_secs(if matches!(self, Self::Deployed(_) | Self::Crd(_)) { 60 } else { 5 })
    }

    pub fn snapshot(&self, object: Value) -> Snapshot {
        let key = (text(&object, "/metadata/namespace").into(), text(&object, "/metadata/name").into());
        let version = parse_version(text(&object, "/metadata/resourceVersion"));
        let item = match self {
            Self::Deployed(resource) => Live::new(resource, object).map(CachedObject::Deployed),
            Self::Pods(_) => SeenPod::new(&object).map(Box::new).map(CachedObject::Pod),
            Self::Warnings(_) => Warning::new(&object).map(CachedObject::Warning),
            Self::StorageClasses => Facts::binds_late(&object).then_some(CachedObject::LateBindingClass),
            Self::Crd(_) => Definition::deserialize(&object["spec"]).ok().map(CachedObject::Definition),
        };
        Snapshot { key, version, item }
    }
}

/// Kubernetes' own storage numbers the versions of a kind in order. An extension server may not: its versions all
/// read as 0, and then the last to arrive wins.
pub fn parse_version(resource_version: &str) -> u64 {
    resource_version.parse().unwrap_or(0)
}

impl SeenPod {
    fn new(pod: &Value) -> Option<Self> {
        let seen = Self { unready: UnreadyPod::new(pod), running: RunningPod::new(pod) };
        (seen.unready.is_some() || seen.running.is_some()).then_some(seen)
    }
}

impl Live {
    fn new(resource: &ApiResource, mut object: Value) -> Option<Self> {
        let set_hash = object::label(&object, labels::SET_HASH)?.to_owned();
        // Rancher's controllers put the same label on all that they make. Either of Helm's marks tells ours apart.
        object::label(&object, "app.kubernetes.io/managed-by")
            .or(object::annotation(&object, "meta.helm.sh/release-name"))?;
        let is_shared = drift::is_shared(&object, FIELD_MANAGER);
        object.get_mut("metadata")?.as_object_mut()?.remove("managedFields");
        // The items of a list do not name their type.
        object::set(&mut object, &["apiVersion"], resource.api_version.as_str());
        object::set(&mut object, &["kind"], resource.kind.as_str());
        Some(Self {
            set_hash,
            resource_version: text(&object, "/metadata/resourceVersion").into(),
            digest: drift::digest(&object),
            is_shared,
            is_complete_job: fleet_health::is_complete_job(&object),
            object: Packed::new(&object),
        })
    }
}
