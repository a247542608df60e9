//! Which namespaces' clusters a Bundle may target: its own, and those that a BundleNamespaceMapping adds.

use std::collections::BTreeSet;
use std::sync::Arc;

use fleet_crds::{Bundle, BundleNamespaceMapping, Key, LabelSelector};
use fleet_runtime::Cache;
use k8s_openapi::api::core::v1::Namespace;
use kube::core::PartialObjectMeta;
use kube::runtime::watcher;
use kube::{Client, ResourceExt};

use crate::roster::{Member, Roster};

pub struct Reach {
    pub mappings: Cache<BundleNamespaceMapping>,
    pub namespaces: Cache<PartialObjectMeta<Namespace>>,
}

impl Reach {
    pub async fn start(client: &Client) -> Self {
        let all = watcher::Config::default;
        let reach = Self { mappings: Cache::start(client, None, all()), namespaces: Cache::start(client, None, all()) };
        tokio::join!(reach.mappings.ready(), reach.namespaces.ready());
        reach
    }

    /// Whether it reaches no namespace but its own.
    pub fn is_local(&self, bundle: &Bundle) -> bool {
        self.mappings.in_namespace(&bundle.namespace().unwrap_or_default()).is_empty()
    }

    pub fn candidates(&self, bundle: &Bundle, roster: &Roster) -> Vec<Arc<Member>> {
        if self.is_local(bundle) {
            return roster.in_namespace(&bundle.namespace().unwrap_or_default());
        }
        roster.all().into_iter().filter(|member| self.reaches(bundle, &member.key.namespace)).collect()
    }

    pub fn reaches(&self, bundle: &Bundle, namespace: &str) -> bool {
        let own = bundle.namespace().unwrap_or_default();
        own == namespace
            || self.namespaces.get(&Key::new("", namespace)).is_some_and(|namespace| {
                self.mappings
                    .in_namespace(&own)
                    .iter()
                    .any(|mapping| mapping.leads(bundle.labels(), namespace.labels()))
            })
    }

    /// Why it cannot be told whether the Bundle still reaches that namespace.
    pub fn doubt(&self, bundle: &Bundle, namespace: &str) -> Option<String> {
        let own = bundle.namespace().filter(|own| own != namespace)?;
        if self.namespaces.get(&Key::new("", namespace)).is_none() {
            return Some(format!("the namespace {namespace} is not known"));
        }
        self.mappings.in_namespace(&own).iter().find_map(|mapping| {
            let fault = mapping
                .bundle_selector
                .iter()
                .chain(&mapping.namespace_selector)
                .try_for_each(LabelSelector::validate)
                .err()?;
            Some(format!("the BundleNamespaceMapping {:?} is invalid: {fault}", mapping.name_any()))
        })
    }

    /// The namespaces whose Bundles may target clusters elsewhere.
    pub fn mapped_namespaces(&self) -> BTreeSet<String> {
        self.mappings.list().iter().filter_map(|mapping| mapping.namespace()).collect()
    }
}
