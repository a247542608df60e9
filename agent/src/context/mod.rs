//! The state that reconciles work with.
//!
//! [`Agent`] is shared by all of them. A [`ReconcileContext`] lasts for one reconcile of one BundleDeployment, and its
//! [`ReconcileCache`] is handed on to the next.

mod agent;
mod cache;
pub mod claims;
pub mod markers;
pub mod siblings;

use std::collections::HashMap;
use std::sync::Arc;

use fleet_render::Packed;
use futures::TryStreamExt;
use serde_json::Value;

pub use self::agent::{Agent, Caches, LastReconcile, Signals};
pub use self::cache::{DeployedRevision, ReconcileCache, RecordedInputs};
use crate::cluster::api::Api;
use crate::cluster::parallel::in_parallel;
use crate::cluster::watches::{LastSeen, Subscription};
use crate::error::{Reason, ReconcileError, Result, Wait};
use crate::object::{self, ObjectRef};
use crate::release::manifest::ManifestObject;
use crate::release::{History, Release, ReleaseKey};

/// If this service account exists, every bundle that names none runs as it.
const DEFAULT_ACCOUNT: &str = "fleet-default";

pub struct ReconcileContext<'a> {
    pub agent: &'a Arc<Agent>,
    /// The name of the BundleDeployment.
    pub name: &'a str,
    /// Acts as the bundle's service account, if it has one.
    pub api: Api,
    /// The name of that service account.
    pub account: Option<String>,
    pub cache: ReconcileCache,
    /// The watches of the previous reconcile. Those that this one does not ask for again end with it.
    previous_watches: HashMap<ObjectRef, Subscription>,
}

impl<'a> ReconcileContext<'a> {
    pub fn new(agent: &'a Arc<Agent>, name: &'a str, mut cache: ReconcileCache) -> Self {
        let previous_watches = std::mem::take(&mut cache.watches);
        Self { agent, name, api: agent.api.clone(), account: None, cache, previous_watches }
    }

    /// Makes all further requests as this service account. An empty name stands for the default.
    pub fn impersonate(&mut self, account: &str) -> Result {
        if !account.is_empty() && !self.agent.has_account(account) {
            let message = format!(
                "the service account {account} does not exist in the namespace {} of this cluster",
                self.agent.namespace
            );
            return Err(ReconcileError::failed(Reason::Apply, message));
        }
        self.impersonate_even_if_deleted(account);
        Ok(())
    }

    /// Role bindings outlive their service account, and may be all that an uninstall needs.
    pub fn impersonate_even_if_deleted(&mut self, account: &str) {
        let agent = self.agent;
        self.account = match account {
            "" if !agent.has_account(DEFAULT_ACCOUNT) => None,
            "" => Some(DEFAULT_ACCOUNT.to_owned()),
            account => Some(account.to_owned()),
        };
        self.api = match &self.account {
            Some(account) => agent.api.impersonating(&agent.namespace, account),
            None => agent.api.clone(),
        };
    }

    /// Stops monitoring and claiming the objects of a deployment that is gone. What its uninstall needs is kept.
    pub fn forget_deployment(&mut self) {
        self.agent.monitor.forget(self.name);
        self.agent.claims.lock().withdraw(self.name);
        self.cache = ReconcileCache {
            if_deleted: std::mem::take(&mut self.cache.if_deleted),
            removal_seen_at: self.cache.removal_seen_at,
            approved_uids: std::mem::take(&mut self.cache.approved_uids),
            failures: self.cache.failures,
            ..ReconcileCache::default()
        };
    }

    pub fn stop_monitoring(&mut self) {
        self.agent.monitor.forget(self.name);
        self.cache.monitored_revision = None;
    }

    /// Reconciles this deployment on each change to the object, until a reconcile ends without asking for that.
    pub async fn watch(&mut self, reference: &ObjectRef) -> Result {
        if self.cache.watches.contains_key(reference) {
            return Ok(());
        }
        let subscription = match self.previous_watches.remove(reference) {
            Some(subscription) => subscription,
            None => {
                let subscribed = self.agent.watches.subscribe(self.name, reference).await;
                subscribed.map_err(|error| {
                    ReconcileError::request(Reason::Apply, format_args!("watch {reference}"), &error)
                })?
            }
        };
        self.cache.watches.insert(reference.clone(), subscription);
        Ok(())
    }

    pub fn unwatch(&mut self, reference: &ObjectRef) {
        self.cache.watches.remove(reference);
    }

    /// A watched Job or Pod as it was last seen, even if it is gone by now.
    pub fn last_seen(&self, reference: &ObjectRef) -> Option<LastSeen> {
        self.cache.watches.get(reference)?.last_seen()
    }

    pub async fn get(&self, reference: &ObjectRef) -> Result<Option<Value>> {
        let found = self.api.get(reference).await;
        found.map_err(|error| ReconcileError::request(Reason::Apply, format_args!("read {reference}"), &error))
    }

    pub async fn get_packed(&self, reference: &ObjectRef) -> Result<Option<Packed>> {
        Ok(self.get(reference).await?.as_ref().map(Packed::new))
    }

    /// The live objects, in the order asked for.
    pub async fn get_all(&self, objects: Vec<&ManifestObject>) -> Result<Vec<Option<Packed>>> {
        let mut reads = Vec::with_capacity(objects.len());
        for object in objects {
            reads.push((object.body.weight(), async { Box::pin(self.get_packed(&object.reference)).await }));
        }
        in_parallel(reads).try_collect().await
    }

    /// Ends the reconcile while the object is terminating. A watch starts the next one.
    pub async fn require_deleted(&mut self, reference: &ObjectRef) -> Result {
        self.watch(reference).await?;
        let Some(live) = self.get(reference).await?.filter(object::is_terminating) else {
            self.unwatch(reference);
            return Ok(());
        };
        let finalizers = object::finalizers(&live).iter().filter_map(Value::as_str).map(str::to_owned).collect();
        Err(ReconcileError::waiting(Wait::Termination { object: reference.clone(), finalizers }))
    }

    /// Reads the object. One that is terminating ends the reconcile, since a write to it would be lost with it.
    pub async fn get_unless_terminating(&mut self, reference: &ObjectRef) -> Result<Option<Value>> {
        let live = self.get(reference).await?;
        if live.as_ref().is_some_and(object::is_terminating) {
            self.require_deleted(reference).await?;
            return Ok(None);
        }
        Ok(live)
    }

    pub async fn history(&self, key: &ReleaseKey) -> Result<History> {
        self.agent.releases.history(&self.api, key).await
    }

    /// Writes the revision's record, if it has changed.
    pub async fn save(&self, release: &mut Release) -> Result {
        self.agent.releases.save(&self.api, release).await
    }
}
