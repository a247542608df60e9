//! Why a deployment is not applied, as a value that programs can act on.

/// It is finer than the reason of the Deployed condition, whose values cannot change because scripts and released
/// programs read them. Fleet's programs and earlier releases report none, so a reader needs a fallback.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum DeploymentCause {
    /// The agent has not reported on the change yet. Only the hub's summaries have this cause.
    NotReported,

    // What the agent waits for.
    Paused,
    OffSchedule,
    /// The hub has yet to write something.
    WaitingForHub,
    /// The rollout of another bundle has not reached the cluster.
    WaitingForRollout,
    /// Objects may be moving to another bundle, which has not arrived or does not render.
    WaitingForOtherBundle,
    /// A person has to confirm that a restore of the hub is complete.
    WaitingForRestore,
    /// The files cannot be downloaded from OCI storage.
    WaitingForRegistry,
    WaitingForDependency,
    /// Another bundle is about to take over an object or a release, or to give one up.
    WaitingForHandover,
    /// Another bundle has an object or a release that this one wants, and keeps it.
    OwnedByOtherBundle,
    WaitingForHook,
    WaitingForReadiness,
    AwaitingApproval,
    WaitingForDeletion,

    // How the agent has failed. What Helm or the API server refuses has no cause here.
    HookFailed,
    DependencyCycle,
    ValuesUnreadable,
    UnknownKind,

    /// A value from a later release.
    #[serde(other)]
    Unknown,
}
