//! Everything that a reconcile can wait for, with the reason and the message that the status gives for it.

use std::fmt;

use fleet_crds::DeploymentCause;
use fleet_crds::condition::reason;
use fleet_crds::labels::annotation::MISSING_REFERENCE;

use crate::object::ObjectRef;

/// A `bundle` is the name of another BundleDeployment, and a `release` is written `namespace/name`.
#[derive(Clone, Debug, PartialEq)]
pub enum Wait {
    // The hub.
    Paused,
    OffSchedule,
    /// The hub has sent a newer spec, which has a reconcile of its own.
    Superseded,
    /// The Secret with the deployment's values is missing, or belongs to another version of it.
    ValuesSecret,
    /// The files are in OCI storage, and cannot be had. That is no fault of this version, which a rollback would mend.
    Registry {
        cause: String,
    },
    /// The hub has not said that the cluster has all of a commit. Reporting this asks it for a new sync marker.
    RestOfChange {
        awaited: String,
    },
    /// Like `RestOfChange`, while the rest is held back by the rollout of another bundle.
    OtherBundleRollout {
        awaited: String,
    },
    /// The hub asks for something older than what runs. Reporting this asks it for a new sync marker.
    HubBehindRelease {
        awaited: String,
    },
    /// The hub created the deployment anew while something that it refers to was missing. A person has to confirm it.
    RestoreConfirmation {
        missing_reference: String,
    },
    /// The watch has not yet delivered the BundleRemovals that were written before this one.
    EarlierRemovals,

    // `dependsOn`.
    DependencyNotDeployed {
        dependency: String,
    },
    DependenciesNotReady {
        bundles: Vec<String>,
    },
    DependantBeingRemoved {
        bundle: String,
    },
    DependantStillDeployed {
        bundle: String,
    },

    // Ownership of objects and releases.
    ObjectHeldByBundle {
        object: ObjectRef,
        bundle: String,
    },
    ReleaseHeldByBundle {
        release: String,
        bundle: String,
    },
    /// The previous owner of the release is still uninstalling it.
    ReleaseUninstall {
        release: String,
        bundle: String,
    },
    ObjectHandover {
        object: ObjectRef,
        bundle: String,
    },
    ReleaseHandover {
        release: String,
        bundle: String,
    },

    // Hooks and readiness.
    Hook {
        event: String,
        hook: ObjectRef,
        cause: Option<String>,
    },
    HookOfEarlierRevision {
        event: String,
        hook: ObjectRef,
        revision: u32,
    },
    FirstHealthCheck,
    /// A sync wave, `PostSync` hooks or tests wait for the objects before them.
    Health {
        waiter: String,
        cause: String,
    },
    Readiness {
        timeout_seconds: u64,
        cause: String,
    },

    // Deletions.
    Approval {
        message: String,
    },
    /// An approval has just been seen, and the next reconcile carries it out.
    ApprovedDeletion,
    /// It is unknown which objects another bundle wants.
    OtherBundleRender {
        bundle: String,
    },
    /// Another bundle is being uninstalled, and still has objects in a Namespace or of a CRD that is to go.
    OtherBundleLeaving {
        parent: ObjectRef,
        bundle: String,
    },
    /// The API server has accepted a deletion, and the object is still there.
    Termination {
        object: ObjectRef,
        finalizers: Vec<String>,
    },
}

impl Wait {
    /// The reason of the Deployed and Ready conditions. The hub acts on some of these.
    pub fn condition_reason(&self) -> &'static str {
        match self {
            Self::Paused => reason::PAUSED,
            Self::OffSchedule => reason::OFF_SCHEDULE,
            Self::RestOfChange { .. } | Self::HubBehindRelease { .. } => reason::WAITING_FOR_HUB,
            Self::OtherBundleRollout { .. } => reason::WAITING_FOR_ROLLOUT,
            Self::DependencyNotDeployed { .. }
            | Self::DependenciesNotReady { .. }
            | Self::DependantBeingRemoved { .. }
            | Self::DependantStillDeployed { .. } => reason::WAITING_FOR_DEPENDENCY,
            Self::Hook { .. } | Self::HookOfEarlierRevision { .. } => reason::WAITING_FOR_HOOK,
            Self::FirstHealthCheck | Self::Health { .. } | Self::Readiness { .. } => reason::WAITING_FOR_READINESS,
            Self::Approval { .. } => reason::AWAITING_APPROVAL,
            // The hub then stops the clock of the version's deadline.
            Self::Registry { .. } => reason::INTERRUPTED,
            Self::Superseded
            | Self::ValuesSecret
            | Self::RestoreConfirmation { .. }
            | Self::EarlierRemovals
            | Self::ObjectHeldByBundle { .. }
            | Self::ReleaseHeldByBundle { .. }
            | Self::ReleaseUninstall { .. }
            | Self::ObjectHandover { .. }
            | Self::ReleaseHandover { .. }
            | Self::ApprovedDeletion
            | Self::OtherBundleRender { .. }
            | Self::OtherBundleLeaving { .. }
            | Self::Termination { .. } => reason::PROGRESSING,
        }
    }

    /// The `cause` of the status, which also tells apart the waits that share a reason.
    pub(super) fn cause(&self) -> DeploymentCause {
        match self {
            Self::Paused => DeploymentCause::Paused,
            Self::OffSchedule => DeploymentCause::OffSchedule,
            Self::RestOfChange { awaited } | Self::OtherBundleRollout { awaited } if !awaited.is_empty() => {
                DeploymentCause::WaitingForOtherBundle
            }
            Self::OtherBundleRender { .. } => DeploymentCause::WaitingForOtherBundle,
            Self::OtherBundleRollout { .. } => DeploymentCause::WaitingForRollout,
            Self::Superseded
            | Self::ValuesSecret
            | Self::RestOfChange { .. }
            | Self::HubBehindRelease { .. }
            | Self::EarlierRemovals => DeploymentCause::WaitingForHub,
            Self::Registry { .. } => DeploymentCause::WaitingForRegistry,
            Self::RestoreConfirmation { .. } => DeploymentCause::WaitingForRestore,
            Self::DependencyNotDeployed { .. }
            | Self::DependenciesNotReady { .. }
            | Self::DependantBeingRemoved { .. }
            | Self::DependantStillDeployed { .. } => DeploymentCause::WaitingForDependency,
            Self::ObjectHeldByBundle { .. } | Self::ReleaseHeldByBundle { .. } => DeploymentCause::OwnedByOtherBundle,
            Self::ReleaseUninstall { .. }
            | Self::ObjectHandover { .. }
            | Self::ReleaseHandover { .. }
            | Self::OtherBundleLeaving { .. } => DeploymentCause::WaitingForHandover,
            Self::Hook { .. } | Self::HookOfEarlierRevision { .. } => DeploymentCause::WaitingForHook,
            Self::FirstHealthCheck | Self::Health { .. } | Self::Readiness { .. } => {
                DeploymentCause::WaitingForReadiness
            }
            Self::Approval { .. } => DeploymentCause::AwaitingApproval,
            Self::ApprovedDeletion | Self::Termination { .. } => DeploymentCause::WaitingForDeletion,
        }
    }

    pub(super) fn is_about_dependencies(&self) -> bool {
        matches!(
            self,
            Self::DependencyNotDeployed { .. }
                | Self::DependenciesNotReady { .. }
                | Self::DependantBeingRemoved { .. }
                | Self::DependantStillDeployed { .. }
        )
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Paused => write!(f, "the deployment is paused"),
            Self::OffSchedule => write!(f, "the cluster is outside the window of its Schedule"),
            Self::Superseded => write!(f, "overtaken by a newer change"),
            Self::ValuesSecret => write!(f, "waiting for the hub to write the Secret with this deployment's values"),
            Self::Registry { cause } => write!(f, "cannot download its files from OCI storage: {cause}"),
            Self::RestOfChange { awaited } | Self::OtherBundleRollout { awaited } => {
                if awaited.is_empty() {
                    write!(f, "waiting for the hub to pass on the rest of the change, before anything is deleted")
                } else {
                    write!(f, "nothing is deleted until {awaited}, as objects may be moving to another bundle")
                }
            }
            Self::HubBehindRelease { awaited } => write!(
                f,
                "the hub has forgotten the version that runs here, as after a restore; nothing is changed until {}",
                if awaited.is_empty() { "it has read the source again" } else { awaited }
            ),
            Self::RestoreConfirmation { missing_reference } => write!(
                f,
                "nothing is changed while the hub may be half restored: {missing_reference}; if it is complete, remove \
                 the annotation {MISSING_REFERENCE} from the BundleDeployment"
            ),
            Self::EarlierRemovals => write!(f, "waiting for the hub's other BundleRemovals"),

            Self::DependencyNotDeployed { dependency } => {
                write!(f, "waiting for {dependency} of dependsOn, which is not deployed to this cluster")
            }
            Self::DependenciesNotReady { bundles } => {
                write!(f, "dependent bundle(s) are not ready: [{}]", bundles.join(" "))
            }
            Self::DependantBeingRemoved { bundle } => {
                write!(f, "waiting for the bundle {bundle}, which depends on it, to be removed")
            }
            Self::DependantStillDeployed { bundle } => {
                write!(f, "waiting up to a minute for the bundle {bundle}, which depends on it, to be removed too")
            }

            Self::ObjectHeldByBundle { object, bundle } => write!(
                f,
                "{object} belongs to the bundle {bundle}; keep it in only one of the two or, if it has moved, end the \
                 pause or hold that keeps that bundle as it is"
            ),
            Self::ReleaseHeldByBundle { release, bundle } => {
                write!(f, "the release {release} belongs to the bundle {bundle}; give each its own helm.releaseName")
            }
            Self::ReleaseUninstall { release, bundle } => {
                write!(f, "waiting for the bundle {bundle} to uninstall {release}")
            }
            Self::ObjectHandover { object, bundle } => {
                write!(f, "waiting for the bundle {bundle} to take over {object}")
            }
            Self::ReleaseHandover { release, bundle } => {
                write!(f, "waiting for the bundle {bundle} to take over the release {release}")
            }

            Self::Hook { event, hook, cause } => {
                write!(f, "waiting for the {event} hook {hook}")?;
                if let Some(cause) = cause {
                    write!(f, ": {cause}")?;
                }
                Ok(())
            }
            Self::HookOfEarlierRevision { event, hook, revision } => {
                write!(f, "waiting for the {event} hook {hook} of revision {revision} to end")
            }
            Self::FirstHealthCheck => write!(f, "waiting for the objects to be inspected"),
            Self::Health { waiter, cause } => write!(f, "{waiter}: {cause}"),
            Self::Readiness { timeout_seconds, cause } => write!(f, "waiting up to {timeout_seconds}s for {cause}"),

            Self::Approval { message } => f.write_str(message),
            Self::ApprovedDeletion => write!(f, "deleting what was approved"),
            Self::OtherBundleRender { bundle } => {
                write!(f, "nothing is deleted until the bundle {bundle} renders, as objects may be moving there")
            }
            Self::OtherBundleLeaving { parent, bundle } => {
                write!(f, "waiting for the bundle {bundle} to leave {parent}")
            }
            Self::Termination { object, finalizers } => {
                write!(f, "waiting for {object} to be deleted")?;
                if !finalizers.is_empty() {
                    write!(f, " (finalizers: {})", finalizers.join(", "))?;
                }
                Ok(())
            }
        }
    }
}
