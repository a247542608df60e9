//! Which change wakes which Bundles. An agent's report wakes none, unless a rollout waits for it.

use std::collections::btree_map::Entry;
use std::sync::Arc;

use fleet_crds::change::SyncMarker;
use fleet_crds::{Bundle, BundleDeployment, BundleRemoval, ClusterGroup, GitRepo, Key, labels, names};
use fleet_runtime::Change;
use k8s_openapi::api::core::v1::Secret;
use kube::core::PartialObjectMeta;
use kube::{Resource, ResourceExt};

use super::{DeploymentReconciler, copies};
use crate::index::clusters::TargetCluster;
use crate::index::compact::CompactDeployment;
use crate::index::deployments::{StatusKey, Urgency};
use crate::index::source_key::{SourceKey, SourceKind};
use crate::version_store;

/// Reports that wake nothing are taken in so many at a time, so that they do not pile up for the next reconcile.
const UNSEEN_REPORTS: usize = 64;

impl DeploymentReconciler {
    /// Also tells both indexes of everything that exists already.
    pub(super) fn subscribe(self: &Arc<Self>, on_cluster_change: impl Fn(&str) + Send + Sync + 'static) {
        let this = self.clone();
        self.context.cluster_index.follow(move |cluster_key, cluster| {
            this.on_cluster(cluster_key, cluster);
            on_cluster_change(&cluster_key.namespace);
        });
        self.deployments.subscribe(self.calling(Self::on_deployment));
        self.removals.subscribe(self.calling(|this, change: &Change<PartialObjectMeta<BundleRemoval>>| {
            for removal in change.old.iter().chain(&change.new) {
                this.markers.observe(SyncMarker::of(&removal.metadata));
                let cluster_key = labels::key(&**removal, labels::CLUSTER_NAMESPACE, labels::CLUSTER);
                if let Some(cluster_key) = cluster_key {
                    this.markers.queue.add(cluster_key);
                }
            }
        }));
        let this = self.clone();
        self.context
            .write_progress
            .on_change(move |source| this.wake_waiters(&StatusKey::Source(source.clone()), None));
        self.context.git_repos.subscribe(self.calling(|this, change: &Change<GitRepo>| {
            if change.old.as_deref().map(identity) != change.new.as_deref().map(identity) {
                let source = SourceKey { kind: SourceKind::GitRepo, key: change.key.clone() };
                this.wake_waiters(&StatusKey::Source(source), None);
            }
        }));
        let queue = self.queue.clone();
        self.context.allowed_removals.on_change(move |bundle| queue.add(bundle.clone()));
        self.context.bundles.subscribe(self.calling(Self::on_bundle));
        self.context.secrets.subscribe(self.calling(|this, change| {
            this.on_values_secret(&change.key);
            this.on_original(change);
            this.on_registry_secret(change);
            if let Some(bundle) = change.new.as_deref().or(change.old.as_deref()).and_then(version_store::owner_of) {
                this.queue.add(bundle);
            }
        }));
        self.config_maps.subscribe(self.calling(Self::on_original));
        self.context.policies.subscribe(self.calling(Self::on_rule));
        self.context.restrictions.subscribe(self.calling(Self::on_rule));
        self.mappings.cache.subscribe(self.calling(Self::on_rule));
        self.context.cluster_groups.subscribe(self.calling(|this, change: &Change<ClusterGroup>| {
            // Where there are no clusters the cluster index has nothing to tell, yet a missing group is warned of.
            if change.old.as_ref().map(|group| &group.spec) != change.new.as_ref().map(|group| &group.spec) {
                for bundle in this.all_that_reach(&change.key.namespace) {
                    this.wake(bundle);
                }
            }
        }));
        self.mappings.namespaces.subscribe(self.calling(|this, change| {
            if !this.context.clusters.in_namespace(&change.key.name).is_empty() {
                for namespace in this.mappings.mapped_namespaces() {
                    this.wake_namespace(&namespace);
                }
            }
        }));
        let queue = self.queue.clone();
        self.contents.follow_split(self.context.bundles.clone(), move |bundle| queue.add(Key::of(bundle)));
        self.contents.cache.subscribe(self.calling(|this, change| {
            if change.new.is_none() && this.contents.is_used(&change.key.name) {
                for bundle in this.context.bundles.list() {
                    this.queue.add(Key::of(&*bundle));
                }
            }
        }));
    }

    fn calling<V, F: Fn(&Self, &Change<V>)>(self: &Arc<Self>, handler: F) -> impl Fn(&Change<V>) + use<V, F> {
        let this = self.clone();
        move |change| handler(&this, change)
    }

    fn on_cluster(&self, cluster_key: &Key, cluster: Option<&TargetCluster>) {
        // The Bundles are marked as stale first, or a cluster that comes online could make a Bundle Ready before it is
        // targeted again.
        for bundle in self.all_that_reach(&cluster_key.namespace) {
            self.dirty_clusters.add(&bundle, cluster_key);
            self.invalidate_targeting(bundle);
        }
        self.context.update_index(|index| {
            index.set_agent_state(cluster_key, cluster.map(|cluster| cluster.agent_state.clone()))
        });
        self.context.status_queue.add(StatusKey::Cluster(cluster_key.clone()), Urgency::Now);
        self.markers.queue.add(cluster_key.clone());
        for bundle in self.bundles_with_postponed_removals.lock().iter() {
            self.queue.add(bundle.clone());
        }
    }

    fn on_deployment(&self, change: &Change<CompactDeployment>) {
        let old = change.old.as_deref();
        let new = change.new.as_deref();
        let old_common = old.map(|deployment| &*deployment.common);
        let new_common = new.map(|deployment| &*deployment.common);
        self.contents.recount(old_common, new_common);
        self.context.artifacts.recount(old_common, new_common);
        let old_place = old.and_then(CompactDeployment::bundle_and_cluster);
        let new_place = new.and_then(CompactDeployment::bundle_and_cluster);
        let old_place = old_place.filter(|place| Some(place) != new_place.as_ref());
        self.context.update_index(|index| {
            if let Some((bundle, cluster_key)) = &old_place {
                index.set_deployment(bundle, cluster_key, None);
            }
            if let Some((bundle, cluster_key)) = &new_place {
                index.set_deployment(bundle, cluster_key, change.new.clone());
            }
        });
        fn version(each: &CompactDeployment) -> impl PartialEq {
            (identity(&*each.common), &each.uid, &each.cluster_uid)
        }
        let edited = old_place.is_some() || old.map(version) != new.map(version);
        let health = |deployment: &BundleDeployment| {
            let has_failed = deployment.status.non_ready_status.iter().any(|object| object.has_failed());
            (deployment.is_healthy(), deployment.is_unhealthy(), has_failed, deployment.report_is_current())
        };
        let has_other_health = old_common.map(health) != new_common.map(health);
        self.markers.observe(new.and_then(CompactDeployment::marker));
        let is_ours = [old_common, new_common].into_iter().flatten().any(|each| self.context.is_of_this_shard(each));
        if !is_ours {
            return;
        }
        for (bundle, cluster_key) in [old_place, new_place].into_iter().flatten() {
            let is_piling_up = self.dirty_clusters.add(&bundle, &cluster_key) >= UNSEEN_REPORTS;
            self.markers.on_deployment(&cluster_key, new_common);
            if edited {
                self.wake_waiters(&StatusKey::Bundle(bundle.clone()), Some(&cluster_key));
            }
            if edited || is_piling_up || (has_other_health && self.waiting_for_health.lock().contains(&bundle)) {
                self.queue.add(bundle);
            }
        }
    }

    fn on_bundle(&self, change: &Change<Bundle>) {
        fn inputs(bundle: &Bundle) -> impl PartialEq {
            let decisions = bundle.annotations().get(labels::annotation::DECISIONS);
            let versions = bundle.recorded_versions().into_iter();
            let unverified: Vec<_> = versions.filter(|version| version.unverified).map(|version| version.id).collect();
            (identity(bundle), labels::force_sync(bundle), decisions, unverified)
        }
        if change.old.as_deref().map(inputs) != change.new.as_deref().map(inputs) {
            self.note_originals(change);
            self.wake(change.key.clone());
        }
    }

    fn note_originals(&self, Change { key, old, new }: &Change<Bundle>) {
        let original = |name: String| Key::new(&key.namespace, &name);
        let mut by_original = self.bundles_by_original.lock();
        for original in old.iter().flat_map(|old| copies::mentioned_names(&old.spec)).map(original) {
            if let Entry::Occupied(mut bundles) = by_original.entry(original) {
                bundles.get_mut().remove(key);
                if bundles.get().is_empty() {
                    bundles.remove();
                }
            }
        }
        for original in new.iter().flat_map(|new| copies::mentioned_names(&new.spec)).map(original) {
            by_original.entry(original).or_default().insert(key.clone());
        }
    }

    fn on_values_secret(&self, secret: &Key) {
        if self.context.bundles.get(secret).is_some() {
            self.queue.add(secret.clone());
        }
        let Some(deployment) = self.deployments.get(secret) else { return };
        let Some((bundle, cluster_key)) = deployment.bundle_and_cluster() else { return };
        self.dirty_clusters.add(&bundle, &cluster_key);
        if !self.values_are_intact(&deployment.to_deployment()) {
            self.queue.add(bundle);
        }
    }

    fn on_original<V>(&self, change: &Change<V>) {
        let bundles = self.bundles_by_original.lock().get(&change.key).cloned();
        for bundle in bundles.unwrap_or_default() {
            self.wake(bundle);
        }
    }

    /// For the Secret of an artifact in OCI storage, and for its copies.
    fn on_registry_secret(&self, change: &Change<PartialObjectMeta<Secret>>) {
        let key = &change.key;
        if names::digest_in(names::whole_of(&key.name).unwrap_or(&key.name)).is_none() {
            return;
        }
        let mut bundles = self.context.bundles.in_namespace(&key.namespace);
        bundles.retain(|bundle| bundle.spec.contents_id == *key.name);
        let bundles = bundles.iter().map(|bundle| Key::of(&**bundle));
        for bundle in bundles.chain(self.context.artifacts.deployed_by(key)) {
            if self.context.bundles.get(&bundle).is_some() {
                self.wake(bundle);
            }
        }
        for owner in change.old.iter().flat_map(|copy| copy.owner_references()) {
            if let Some(deployment) = self.deployments.get(&Key::new(&key.namespace, &owner.name))
                && let Some((bundle, cluster_key)) = deployment.bundle_and_cluster()
                && self.context.bundles.get(&bundle).is_some()
            {
                self.dirty_clusters.add(&bundle, &cluster_key);
                self.queue.add(bundle);
            }
        }
    }

    fn on_rule<V>(&self, change: &Change<V>) {
        self.wake_namespace(&change.key.namespace);
    }

    fn all_that_reach(&self, namespace: &str) -> Vec<Key> {
        let mut namespaces = self.mappings.mapped_namespaces();
        namespaces.insert(namespace.into());
        let bundles = namespaces.iter().flat_map(|namespace| self.context.bundles.in_namespace(namespace));
        bundles.map(|bundle| Key::of(&*bundle)).collect()
    }

    fn wake_namespace(&self, namespace: &str) {
        for bundle in self.context.bundles.in_namespace(namespace) {
            self.wake(Key::of(&*bundle));
        }
    }

    /// For a change to what the Bundle's clusters should get.
    fn wake(&self, bundle: Key) {
        self.dirty_clusters.add_all(&bundle);
        self.context.update_index(|index| index.mark_changed_on_all_clusters(&bundle));
        self.invalidate_targeting(bundle);
    }

    /// Note the dirty clusters before calling this. A reconcile that sees the new version is trusted to have seen them.
    fn invalidate_targeting(&self, bundle: Key) {
        self.context.update_index(|index| index.mark_stale(&bundle));
        self.queue.add(bundle);
    }
}

/// Differs when anything but the status does, as far as a reconcile cares.
fn identity<K: Resource>(object: &K) -> impl PartialEq + use<'_, K> {
    let metadata = object.meta();
    (&metadata.uid, metadata.generation, object.labels(), &metadata.deletion_timestamp)
}
