//! The causes that the hub and the agents report, as enums.

use fleet_crds::DeploymentCause;
use fleet_crds::condition::reason;

use crate::Verdict;

/// Why the hub does not pass a change on to a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum HoldReason {
    Progressing,
    Paused,
    ClusterPaused,
    OffSchedule,
    RolloutHeld,
    NoPartition,
    TemplateError,
    WriteFailed,
    GroupMissing,
    AgentOutdated,
    Unverified,
    RemovalHeld,
    AwaitingApproval,
    AwaitingPromotion,
    RolledBack,
    Offline,
    WaitCheckIn,
    /// Any other reason, such as one from a newer hub.
    Other,
}

impl HoldReason {
    /// Reads the `reason` of a hold or of a Ready condition.
    pub(crate) fn parse(reason: &str) -> Self {
        match reason {
            reason::PROGRESSING => Self::Progressing,
            reason::PAUSED => Self::Paused,
            reason::CLUSTER_PAUSED => Self::ClusterPaused,
            reason::OFF_SCHEDULE => Self::OffSchedule,
            reason::ROLLOUT_HELD => Self::RolloutHeld,
            reason::NO_PARTITION => Self::NoPartition,
            reason::TEMPLATE_ERROR => Self::TemplateError,
            reason::WRITE_FAILED => Self::WriteFailed,
            reason::GROUP_MISSING => Self::GroupMissing,
            reason::AGENT_OUTDATED => Self::AgentOutdated,
            reason::UNVERIFIED => Self::Unverified,
            reason::REMOVAL_HELD => Self::RemovalHeld,
            reason::AWAITING_APPROVAL => Self::AwaitingApproval,
            reason::AWAITING_PROMOTION => Self::AwaitingPromotion,
            reason::ROLLED_BACK => Self::RolledBack,
            reason::OFFLINE => Self::Offline,
            reason::WAIT_CHECK_IN => Self::WaitCheckIn,
            _ => Self::Other,
        }
    }

    pub(crate) fn verdict(self) -> Verdict {
        match self {
            Self::Progressing => Verdict::Progressing,
            Self::Paused | Self::ClusterPaused => Verdict::Paused,
            Self::OffSchedule
            | Self::RolloutHeld
            | Self::NoPartition
            | Self::GroupMissing
            | Self::AgentOutdated
            | Self::Unverified
            | Self::RemovalHeld
            | Self::AwaitingApproval
            | Self::AwaitingPromotion
            | Self::RolledBack
            | Self::WaitCheckIn => Verdict::Waiting,
            Self::Offline => Verdict::Offline,
            Self::TemplateError | Self::WriteFailed | Self::Other => Verdict::Failed,
        }
    }

    /// Whether the hub leaves the BundleDeployment untouched, so that it looks healthy although it is out of date.
    pub(crate) fn is_invisible_in_deployment(self) -> bool {
        matches!(
            self,
            Self::TemplateError
                | Self::WriteFailed
                | Self::NoPartition
                | Self::AgentOutdated
                | Self::Unverified
                | Self::GroupMissing
                | Self::RemovalHeld
                | Self::AwaitingPromotion
                | Self::RolledBack
        )
    }
}

/// What an agent waits for after it has received a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum AgentWait {
    /// A step that normally ends by itself.
    Progressing,
    Paused,
    /// A bundle in `dependsOn`.
    Dependency,
    Hook,
    Readiness,
    /// Another bundle of the same source, to which objects may be moving. That bundle may never arrive.
    OtherBundle,
    /// The OCI registry that has the files.
    Registry,
    /// A person has to approve a deletion.
    Approval,
    /// A person has to take an object or a release out of one of two bundles.
    Ownership,
    /// A person has to confirm that a restore of the hub is complete.
    Restore,
    /// Any other reason, such as one from a newer agent.
    Other,
}

impl AgentWait {
    /// Returns `None` for a cause that is not a wait of the agent, or that this release does not know.
    pub(crate) fn of(cause: DeploymentCause) -> Option<Self> {
        use DeploymentCause::*;
        match cause {
            Paused => Some(Self::Paused),
            WaitingForDependency => Some(Self::Dependency),
            WaitingForHook => Some(Self::Hook),
            WaitingForReadiness => Some(Self::Readiness),
            WaitingForOtherBundle => Some(Self::OtherBundle),
            AwaitingApproval => Some(Self::Approval),
            OwnedByOtherBundle => Some(Self::Ownership),
            WaitingForRestore => Some(Self::Restore),
            WaitingForRegistry => Some(Self::Registry),
            OffSchedule | WaitingForRollout => Some(Self::Other),
            WaitingForHub | WaitingForHandover | WaitingForDeletion => Some(Self::Progressing),
            NotReported | HookFailed | DependencyCycle | ValuesUnreadable | UnknownKind | Unknown => None,
        }
    }

    /// Reads the `reason` of a BundleDeployment's condition.
    pub(crate) fn parse(reason: &str) -> Self {
        match reason {
            reason::PROGRESSING | reason::WAITING_FOR_HUB => Self::Progressing,
            reason::PAUSED | reason::CLUSTER_PAUSED => Self::Paused,
            reason::WAITING_FOR_DEPENDENCY => Self::Dependency,
            reason::AWAITING_APPROVAL => Self::Approval,
            reason::WAITING_FOR_HOOK => Self::Hook,
            reason::WAITING_FOR_READINESS => Self::Readiness,
            _ => Self::Other,
        }
    }

    pub(crate) fn verdict(self) -> Verdict {
        match self {
            Self::Progressing | Self::Readiness => Verdict::Progressing,
            Self::Paused => Verdict::Paused,
            Self::Dependency
            | Self::Hook
            | Self::OtherBundle
            | Self::Approval
            | Self::Ownership
            | Self::Restore
            | Self::Registry
            | Self::Other => Verdict::Waiting,
        }
    }
}

/// Why an agent could not apply a bundle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ApplyError {
    Forbidden,
    HookFailed,
    ImmutableField,
    DependencyCycle,
    ValuesUnreadable,
    UnknownKind,
    InvalidObject,
    RenderFailed,
    Other,
}

impl ApplyError {
    /// Returns `None` for a cause that is not a failure, or that this release does not know.
    pub(crate) fn of(cause: DeploymentCause) -> Option<Self> {
        match cause {
            DeploymentCause::HookFailed => Some(Self::HookFailed),
            DeploymentCause::DependencyCycle => Some(Self::DependencyCycle),
            DeploymentCause::ValuesUnreadable => Some(Self::ValuesUnreadable),
            DeploymentCause::UnknownKind => Some(Self::UnknownKind),
            _ => None,
        }
    }
}

/// Whether the hub hears from a cluster's agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AgentContact {
    Online,
    Offline,
    NeverSeen,
}

impl AgentContact {
    pub(crate) fn of(cluster: &fleet_crds::Cluster) -> Self {
        if cluster.status.is_offline() {
            Self::Offline
        } else if cluster.status.agent.last_seen.is_none() {
            Self::NeverSeen
        } else {
            Self::Online
        }
    }
}
