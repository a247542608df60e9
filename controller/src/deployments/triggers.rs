//! Which change wakes which Bundles. An agent's report wakes none, unless a rollout waits for it.

use std::sync::Arc;

use fleet_crds::change::Mark;
use fleet_crds::{Bundle, BundleDeployment, BundleRemoval, ClusterGroup, GitRepo, Key, labels};
use fleet_runtime::Change;
use kube::core::PartialObjectMeta;
use kube::{Resource, ResourceExt};

use super::{Deployer, copies, plan};
use crate::compact::Compact;
use crate::ledger::{Subject, Urgency};
use crate::roster::Member;
use crate::schedules::Schedules;
use crate::sync_report::{SourceKey, SourceKind};

/// Reports that wake nothing are taken in so many at a time, so that they do not pile up for the next pass.
const UNSEEN_REPORTS: usize = 64;

impl Deployer {
    /// Also tells the ledger and the roster of everything that exists already.
    pub(super) fn subscribe(self: &Arc<Self>, schedules: Arc<Schedules>) {
        let this = self.clone();
        self.roster.follow(move |cluster, member| {
            this.on_member(cluster, member);
            schedules.wake(&cluster.namespace);
        });
        self.deployments.subscribe(self.calling(Self::on_deployment));
        self.orders.subscribe(self.calling(|this, change: &Change<PartialObjectMeta<BundleRemoval>>| {
            for order in change.old.iter().chain(&change.new) {
                this.marks.witness(Mark::of(&order.metadata));
                let cluster = labels::key(&**order, labels::CLUSTER_NAMESPACE, labels::CLUSTER);
                cluster.into_iter().for_each(|cluster| this.marks.queue.add(cluster));
            }
        }));
        let this = self.clone();
        self.hub.written.on_change(move |source| this.wake_waiters(&Subject::Source(source.clone()), None));
        self.hub.git_repos.subscribe(self.calling(|this, change: &Change<GitRepo>| {
            if change.old.as_deref().map(identity) != change.new.as_deref().map(identity) {
                let source = SourceKey { kind: SourceKind::GitRepo, key: change.key.clone() };
                this.wake_waiters(&Subject::Source(source), None);
            }
        }));
        let queue = self.queue.clone();
        self.hub.brake.rulings.on_change(move |bundle| queue.add(bundle.clone()));
        self.hub.bundles.subscribe(self.calling(Self::on_bundle));
        self.hub.secrets.subscribe(self.calling(|this, change| {
            this.on_values_secret(&change.key);
            this.on_original(change);
        }));
        self.config_maps.subscribe(self.calling(Self::on_original));
        self.hub.policies.subscribe(self.calling(Self::on_rule));
        self.hub.restrictions.subscribe(self.calling(Self::on_rule));
        self.reach.mappings.subscribe(self.calling(Self::on_rule));
        self.hub.cluster_groups.subscribe(self.calling(|this, change: &Change<ClusterGroup>| {
            // Where there are no clusters the roster has nothing to tell, yet a missing group is warned of.
            if change.old.as_ref().map(|group| &group.spec) != change.new.as_ref().map(|group| &group.spec) {
                this.all_that_reach(&change.key.namespace).into_iter().for_each(|bundle| this.wake(bundle));
            }
        }));
        self.reach.namespaces.subscribe(self.calling(|this, change| {
            if !this.hub.clusters.in_namespace(&change.key.name).is_empty() {
                this.reach.mapped_namespaces().iter().for_each(|namespace| this.wake_namespace(namespace));
            }
        }));
        let queue = self.queue.clone();
        self.contents.follow_split(self.hub.bundles.clone(), move |bundle| queue.add(Key::of(bundle)));
        self.contents.cache.subscribe(self.calling(|this, change| {
            if change.new.is_none() && this.contents.is_used(&change.key.name) {
                this.hub.bundles.list().iter().for_each(|bundle| this.queue.add(Key::of(&**bundle)));
            }
        }));
    }

    fn calling<V, F: Fn(&Self, &Change<V>)>(self: &Arc<Self>, handler: F) -> impl Fn(&Change<V>) + use<V, F> {
        let this = self.clone();
        move |change| handler(&this, change)
    }

    fn on_member(&self, cluster: &Key, member: Option<&Member>) {
        // Stale first, or a cluster that comes online could make a Bundle Ready before it is targeted again.
        for bundle in self.all_that_reach(&cluster.namespace) {
            self.news.note(&bundle, cluster);
            self.begin_round(bundle);
        }
        self.roll_up.ledger(|ledger| ledger.set_standing(cluster, member.map(|member| member.standing.clone())));
        self.roll_up.touch(Subject::Cluster(cluster.clone()), Urgency::Now);
        self.marks.queue.add(cluster.clone());
        self.orphans.lock().iter().for_each(|bundle| self.queue.add(bundle.clone()));
    }

    fn on_deployment(&self, change: &Change<Compact>) {
        let (old, new) = (change.old.as_deref(), change.new.as_deref());
        let [old_common, new_common] = [old, new].map(|side| side.map(|each| &*each.common));
        self.contents.recount(old_common, new_common);
        let (old_place, new_place) = (old.and_then(Compact::place), new.and_then(Compact::place));
        let old_place = old_place.filter(|place| Some(place) != new_place.as_ref());
        self.roll_up.ledger(|ledger| {
            if let Some((bundle, cluster)) = &old_place {
                ledger.set_deployment(bundle, cluster, None);
            }
            if let Some((bundle, cluster)) = &new_place {
                ledger.set_deployment(bundle, cluster, change.new.clone());
            }
        });
        fn version(each: &Compact) -> impl PartialEq {
            (identity(&*each.common), &each.uid, &each.cluster_uid)
        }
        let edited = old_place.is_some() || old.map(version) != new.map(version);
        let health = |deployment: &BundleDeployment| {
            (plan::is_healthy(deployment), plan::is_unhealthy(deployment), deployment.report_is_current())
        };
        let has_other_health = old_common.map(health) != new_common.map(health);
        self.marks.witness(new.and_then(Compact::mark));
        let is_ours = old_common.into_iter().chain(new_common).any(|each| self.hub.is_of_this_shard(each));
        for (bundle, cluster) in old_place.into_iter().chain(new_place).filter(|_| is_ours) {
            let is_piling_up = self.news.note(&bundle, &cluster) >= UNSEEN_REPORTS;
            self.marks.on_deployment(&cluster, new_common);
            if edited {
                self.wake_waiters(&Subject::Bundle(bundle.clone()), Some(&cluster));
            }
            if edited || is_piling_up || (has_other_health && self.waiting_for_health.lock().contains(&bundle)) {
                self.queue.add(bundle);
            }
        }
    }

    fn on_bundle(&self, change: &Change<Bundle>) {
        let version = |bundle| (identity(bundle), labels::force_sync(bundle));
        if change.old.as_deref().map(version) != change.new.as_deref().map(version) {
            self.wake(change.key.clone());
        }
    }

    fn on_values_secret(&self, secret: &Key) {
        if self.hub.bundles.get(secret).is_some() {
            self.queue.add(secret.clone());
        }
        let Some(deployment) = self.deployments.get(secret) else { return };
        let Some((bundle, cluster)) = deployment.place() else { return };
        self.news.note(&bundle, &cluster);
        if !self.values_are_intact(&deployment.whole()) {
            self.queue.add(bundle);
        }
    }

    fn on_original<V>(&self, change: &Change<V>) {
        for bundle in self.hub.bundles.in_namespace(&change.key.namespace) {
            if copies::mentions(&bundle.spec, &change.key.name) {
                self.wake(Key::of(&*bundle));
            }
        }
    }

    fn on_rule<V>(&self, change: &Change<V>) {
        self.wake_namespace(&change.key.namespace);
    }

    fn all_that_reach(&self, namespace: &str) -> Vec<Key> {
        let mut namespaces = self.reach.mapped_namespaces();
        namespaces.insert(namespace.into());
        let bundles = namespaces.iter().flat_map(|namespace| self.hub.bundles.in_namespace(namespace));
        bundles.map(|bundle| Key::of(&*bundle)).collect()
    }

    fn wake_namespace(&self, namespace: &str) {
        self.hub.bundles.in_namespace(namespace).iter().for_each(|bundle| self.wake(Key::of(&**bundle)));
    }

    /// For a change to what the Bundle's clusters should get.
    fn wake(&self, bundle: Key) {
        self.news.note_everything(&bundle);
        self.roll_up.ledger(|ledger| ledger.note_change_for_all(&bundle));
        self.begin_round(bundle);
    }

    /// The news must be noted first: a pass that sees the new round vouches for it.
    fn begin_round(&self, bundle: Key) {
        self.roll_up.ledger(|ledger| ledger.mark_stale(&bundle));
        self.queue.add(bundle);
    }
}

/// Differs when anything but the status does, as far as a pass cares.
fn identity<K: Resource>(object: &K) -> impl PartialEq + use<'_, K> {
    let metadata = object.meta();
    (&metadata.uid, metadata.generation, object.labels(), &metadata.deletion_timestamp)
}
