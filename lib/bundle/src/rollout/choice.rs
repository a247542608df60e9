//! Chooses the version of a bundle that one cluster is to run, given the promotions and rollbacks that stand.

use fleet_crds::{BundleDeployment, BundleState, BundleVersion, Decisions, Key, VersionRollback};

use super::Stages;

/// All that is known of a Bundle's versions.
#[derive(Clone, Copy)]
pub struct Versions<'a> {
    pub newest: &'a str,
    /// Newest first, with `retained` and `partitions` as far as they are known.
    pub history: &'a [BundleVersion],
    pub decisions: &'a Decisions,
    pub stages: Stages<'a>,
}

/// What one cluster has of the bundle.
#[derive(Default)]
pub struct Running<'a> {
    pub is_deployed: bool,
    /// `None` if it has been given nothing, or if it is not known what.
    pub version: Option<&'a str>,
    /// The earlier versions that were healthy here, newest first.
    pub healthy_versions: Vec<&'a str>,
    /// It is healthy, or has been with this version and nothing has failed.
    pub is_sound: bool,
    /// Set if the version on offer would give it the very same as one that is rolled back.
    pub rejects_offer: Option<&'a VersionRollback>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Choice<'a> {
    /// `None` if the cluster stays as it is, since no version that it may have can be deployed.
    pub version: Option<&'a str>,
    /// Why that is not the newest.
    pub behind: Option<Behind<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Behind<'a> {
    AwaitingPromotion { partition: &'a str },
    RolledBack(&'a VersionRollback),
}

impl<'a> Running<'a> {
    pub fn of(deployment: &'a BundleDeployment) -> Self {
        let has_failed = deployment.state() == BundleState::ErrApplied
            || deployment.status.non_ready_status.iter().any(|object| object.has_failed());
        Self {
            is_deployed: !deployment.spec.deployment_id.is_empty(),
            version: deployment.version(),
            healthy_versions: deployment.healthy_versions().collect(),
            is_sound: deployment.is_healthy() || (deployment.has_been_healthy() && !has_failed),
            rejects_offer: None,
        }
    }
}

impl<'a> Versions<'a> {
    /// Whether every cluster simply gets the newest version.
    pub fn are_unrestricted(self) -> bool {
        self.decisions.rollbacks.is_empty() && !self.stages.has_gates()
    }

    /// The version that the clusters behind a gate, or behind none, are to have unless it is rolled back.
    pub fn offered(self, gate: Option<&str>) -> Option<&'a str> {
        match gate {
            None => Some(self.newest),
            Some(gate) => self.decisions.promoted_to(gate).map(|promotion| promotion.version.as_str()),
        }
    }

    /// `position` is that of the cluster's partition.
    pub fn choose(self, cluster: &Key, position: usize, running: &Running<'a>) -> Choice<'a> {
        let gate = self.stages.gate(position);
        let offered = self.offered(gate);
        let rollback_of = |version: &str| self.decisions.rollback_on(version, cluster);
        // A cluster that has moved here from another partition may run a version that this one was never given.
        let keeps_running = running.version.filter(|version| self.can_deploy(version) && self.was_given(gate, version));

        // A bad version goes at once, even while the next has yet to make its way here.
        if let Some(rollback) = running.version.and_then(rollback_of) {
            let is_spared = rollback.automatic && running.is_sound;
            if !is_spared && let Some(version) = self.way_back(cluster, position, running, rollback) {
                return Choice { version: Some(version), behind: Some(Behind::RolledBack(rollback)) };
            }
        }
        let awaits_promotion = gate.map(|partition| Behind::AwaitingPromotion { partition });
        let Some(offered) = offered else {
            let has_newest = keeps_running == Some(self.newest);
            return Choice { version: keeps_running, behind: if has_newest { None } else { awaits_promotion } };
        };
        if let Some(rollback) = rollback_of(offered).or(running.rejects_offer)
            && running.version != Some(offered)
        {
            let version =
                if running.is_deployed { keeps_running } else { self.way_back(cluster, position, running, rollback) };
            return Choice { version, behind: Some(Behind::RolledBack(rollback)) };
        }
        let behind = if offered == self.newest { None } else { awaits_promotion };
        Choice { version: self.can_deploy(offered).then_some(offered), behind }
    }

    /// A person's rollback of the newest version, if the cluster runs that and `choice` leaves it no other.
    pub fn stranded_by(self, cluster: &Key, running: &Running<'a>, choice: &Choice<'a>) -> Option<&'a VersionRollback> {
        let stays = running.version == Some(self.newest) && choice.version.is_none_or(|chosen| chosen == self.newest);
        self.decisions.rollback_on(self.newest, cluster).filter(|rollback| stays && !rollback.automatic)
    }

    /// What a person has to resolve for the cluster to get the newest version. `behind` is from its [`Choice`].
    ///
    /// The two differ behind a gate, where the promoted version and the newest one each have a fate of their own.
    pub fn obstacle_to_newest(self, cluster: &Key, position: usize, behind: Behind<'a>) -> Behind<'a> {
        if let Some(rollback) = self.decisions.rollback_on(self.newest, cluster) {
            return Behind::RolledBack(rollback);
        }
        match self.stages.gate(position) {
            Some(partition) if self.offered(Some(partition)) != Some(self.newest) => {
                Behind::AwaitingPromotion { partition }
            }
            _ => behind,
        }
    }

    /// The last version that was healthy on the cluster, or else in its partition, and that it may have.
    fn way_back(
        self,
        cluster: &Key,
        position: usize,
        running: &Running<'a>,
        rollback: &'a VersionRollback,
    ) -> Option<&'a str> {
        let partition = self.stages.name(position);
        let older = self.history.iter().skip_while(|version| version.id != rollback.version);
        let healthy_in_partition = older.clone().filter(|version| version.was_healthy_in(&partition));
        // The partitions may have been introduced, or renamed, since.
        let healthy_anywhere = older.filter(|version| version.was_healthy_anywhere());

        let mut candidates = vec![rollback.to.as_str()];
        candidates.extend(&running.healthy_versions);
        candidates.extend(healthy_in_partition.chain(healthy_anywhere).map(|version| version.id.as_str()));
        candidates.into_iter().find(|version| {
            self.can_deploy(version)
                && self.was_given(self.stages.gate(position), version)
                && self.decisions.rollback_on(version, cluster).is_none()
        })
    }

    /// Whether a version has passed a gate, or is from before there was any.
    pub fn was_given(self, gate: Option<&str>, version: &str) -> bool {
        let Some(gate) = gate else { return true };
        self.decisions.was_promoted_to(gate, version) || self.find(version).is_some_and(|found| !found.needs_approval)
    }

    pub fn can_deploy(self, version: &str) -> bool {
        version == self.newest || self.find(version).is_some_and(|found| found.retained)
    }

    pub fn find(self, version: &str) -> Option<&'a BundleVersion> {
        self.history.iter().find(|found| found.id == version)
    }
}
