//! Gives a cluster an earlier version where the newest awaits promotion or is rolled back. Pure.
//!
//! `fleet_bundle::rollout::Versions` chooses the version. This works out what that gives the cluster, and what it lacks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fleet_bundle::additions;
use fleet_bundle::differences::Differences;
use fleet_bundle::policy::Rules;
use fleet_bundle::rollout::{Behind, Running, Versions, promotion};
use fleet_crds::condition::reason;
use fleet_crds::labels::annotation::ROLLED_BACK;
use fleet_crds::{BundleDependency, BundleDeployment, Key, VersionRollback, names};
use kube::ResourceExt;

use super::targets::{PreparedBundle, Resolver, Restriction, Target};
use crate::index::deployments::{RolledBack, WaitReason, Withheld};

/// By ID. `None` for one that turns out to be damaged, or that a Policy forbids.
pub type EarlierVersions = BTreeMap<String, Option<EarlierVersion>>;

pub struct EarlierVersion {
    pub prepared: Arc<PreparedBundle>,
    /// The files of the newest version may have objects that these lack.
    pub may_lack_objects: bool,
    pub differences: Differences,
}

/// What a version gives one cluster, less the files that the cluster does not read.
#[derive(PartialEq)]
struct Effect<'a> {
    /// The part of the deployment ID that follows the content's name.
    options: String,
    /// Those that differ from the newest version's, with their digests.
    files: Vec<(&'a str, Option<&'a str>)>,
    depends_on: &'a [BundleDependency],
}

pub struct Restrictor<'a> {
    key: &'a Key,
    newest: &'a PreparedBundle,
    versions: Versions<'a>,
    earlier: &'a EarlierVersions,
    resolvers: BTreeMap<&'a str, Resolver<'a>>,
    /// The versions that were chosen but are not loaded. Until they are, their clusters' targets are not to be used.
    pub missing: BTreeSet<String>,
}

impl<'a> Restrictor<'a> {
    pub fn new(
        key: &'a Key,
        newest: &'a PreparedBundle,
        versions: Versions<'a>,
        earlier: &'a EarlierVersions,
        rules: &'a Rules,
    ) -> Self {
        let loaded = earlier.iter().filter_map(|(id, version)| Some((id.as_str(), version.as_ref()?)));
        let resolvers = loaded.map(|(id, version)| (id, Resolver::new(&version.prepared, rules))).collect();
        Self { key, newest, versions, earlier, resolvers, missing: BTreeSet::new() }
    }

    /// `newest` is what the newest version gives the cluster, and `previous` the result of the last call for it.
    pub fn restrict(
        &mut self,
        newest: Target,
        existing: Option<&BundleDeployment>,
        previous: Option<&Target>,
    ) -> Target {
        let cluster = newest.cluster.clone();
        let Some(position) = self.versions.stages.position_of(&cluster.attributes) else { return newest };
        let newest_id = newest.outcome.as_ref().ok().map(|resolved| &*resolved.deployment_id);
        let has_newest_id = existing.is_some_and(|existing| Some(existing.spec.deployment_id.as_str()) == newest_id);
        let mut running = existing.map(Running::of).unwrap_or_default();
        if running.version.is_none() && has_newest_id {
            running.version = Some(self.versions.newest);
        }
        running.rejects_offer = self.rollback_of_its_like(&newest, existing, position);
        let choice = self.versions.choose(&cluster.key, position, &running);
        if let Some(rollback) = self.versions.stranded_by(&cluster.key, &running, &choice) {
            let message = format!(
                "{} is rolled back, but no earlier version is left that the cluster may have, so it still runs; push \
                 a fix, or cancel the rollback",
                self.in_words(&rollback.version)
            );
            return Target { outcome: Err(WaitReason::new(reason::ERROR, message)), ..newest };
        }
        let Some(behind) = choice.behind else { return newest };
        if choice.version == Some(self.versions.newest) {
            return newest;
        }

        let earlier = choice.version.and_then(|id| self.earlier.get(id)?.as_ref());
        if earlier.is_none() {
            self.missing.extend(choice.version.map(str::to_owned));
        }
        let resolver = choice.version.and_then(|id| self.resolvers.get_mut(id));
        // The earlier version may have left this cluster out.
        let chosen = earlier.zip(resolver.and_then(|resolver| resolver.target(&cluster, previous)));
        let is_same = match &chosen {
            Some((earlier, target)) => self.gives_the_same(&newest, target, &earlier.prepared),
            None => has_newest_id,
        };

        let wait_reason = self.wait_reason(self.versions.obstacle_to_newest(&cluster.key, position, behind));
        let withheld = Withheld {
            wait_reason: wait_reason.clone(),
            may_add_objects: chosen.as_ref().is_none_or(|(earlier, target)| may_add_objects(&newest, target, earlier)),
            rollback: self.rolled_back(behind, choice.version),
        };
        let restriction = Restriction {
            version: chosen.as_ref().map(|(earlier, _)| earlier.prepared.clone()),
            is_rollback: withheld.rollback.is_some(),
            withheld: if is_same { None } else { Some(withheld.into()) },
            newest: newest.clone(),
            wait_reason,
        };
        Target { restriction: Some(restriction.into()), ..chosen.map_or(newest, |(_, target)| target) }
    }

    /// A change to a README, or one that is meant for other clusters, must not bring back to this one what was rolled back.
    fn rollback_of_its_like(
        &mut self,
        newest: &Target,
        existing: Option<&BundleDeployment>,
        position: usize,
    ) -> Option<&'a VersionRollback> {
        let versions = self.versions;
        let offered = versions.offered(versions.stages.gate(position))?;
        let failed_here = existing.and_then(|existing| {
            existing.failed_version().or(if existing.is_unhealthy() { existing.version() } else { None })
        });
        let has_returned = existing.is_some_and(|existing| existing.annotations().contains_key(ROLLED_BACK));
        let may_concern_it = |rollback: &&VersionRollback| {
            let is_named =
                failed_here == Some(&rollback.version) || rollback.later_versions.iter().any(|later| later == offered);
            // A person may take back a version that looks healthy.
            let is_taken_back = has_returned && !rollback.automatic;
            (is_named || is_taken_back) && rollback.version != offered && rollback.covers(&newest.cluster.key)
        };
        versions.decisions.rollbacks.iter().filter(may_concern_it).find(|rollback| {
            let bad = self.effect_of(&rollback.version, newest);
            bad.is_some() && bad == self.effect_of(offered, newest)
        })
    }

    /// On the cluster of `newest`.
    fn effect_of(&mut self, version: &str, newest: &Target) -> Option<Effect<'a>> {
        if version == self.versions.newest {
            let options = names::options_of(&newest.outcome.as_ref().ok()?.deployment_id).to_owned();
            return Some(Effect { options, files: Vec::new(), depends_on: &self.newest.spec.depends_on });
        }
        if self.versions.can_deploy(version) && !self.earlier.contains_key(version) {
            self.missing.insert(version.into());
        }
        let earlier = self.earlier.get(version)?.as_ref()?;
        let resolved = self.resolvers.get_mut(version)?.target(&newest.cluster, None)?.outcome.ok()?;
        Some(Effect {
            options: names::options_of(&resolved.deployment_id).to_owned(),
            files: earlier.differences.noticed_with(&resolved.options),
            depends_on: &earlier.prepared.spec.depends_on,
        })
    }

    fn gives_the_same(&self, newest: &Target, chosen: &Target, earlier: &PreparedBundle) -> bool {
        // Equal inputs settle it even for a template that reads the time.
        let has_same_result = newest.inputs == chosen.inputs || newest.outcome == chosen.outcome;
        has_same_result && self.newest.spec.depends_on == earlier.spec.depends_on
    }

    fn wait_reason(&self, behind: Behind<'_>) -> WaitReason {
        match behind {
            Behind::AwaitingPromotion { partition } => {
                let version = self.in_words(self.versions.newest);
                let command = promotion::command(self.key, partition);
                let message = format!("{version} awaits promotion to the partition {partition}: run `{command}`");
                WaitReason::new(reason::AWAITING_PROMOTION, message)
            }
            Behind::RolledBack(rollback) => {
                let message = format!("{} is rolled back, since {}", self.in_words(&rollback.version), rollback.reason);
                WaitReason::new(reason::ROLLED_BACK, message)
            }
        }
    }

    fn rolled_back(&self, behind: Behind<'_>, chosen: Option<&str>) -> Option<RolledBack> {
        let Behind::RolledBack(rollback) = behind else { return None };
        Some(RolledBack {
            from: self.commit_of(&rollback.version).into(),
            to: self.commit_of(chosen.unwrap_or_default()).into(),
            reason: rollback.reason.clone(),
        })
    }

    fn in_words(&self, version: &str) -> String {
        match self.commit_of(version) {
            "" => format!("version {version}"),
            commit => format!("version {version} (commit {commit:.7})"),
        }
    }

    fn commit_of(&self, version: &str) -> &str {
        self.versions.find(version).map_or("", |found| &found.commit)
    }
}

fn may_add_objects(newest: &Target, chosen: &Target, earlier: &EarlierVersion) -> bool {
    let (Ok(newest), Ok(chosen)) = (&newest.outcome, &chosen.outcome) else { return true };
    earlier.may_lack_objects || newest.options != chosen.options || additions::in_values(&chosen.values, &newest.values)
}
