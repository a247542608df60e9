//! Why a reconcile stopped before it was done, and what will get it going again.
//!
//! A reconcile never blocks on the cluster. When it has to wait, it returns an error of the kind `Waiting`, and a
//! later reconcile comes back to the same step.

mod wait;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use fleet_crds::{DeploymentCause, HeldRemoval};

pub use self::wait::Wait;
use crate::cluster::api;

pub type Result<T = (), E = ReconcileError> = std::result::Result<T, E>;

/// A check that runs again whenever the agent's state changes, and that makes no request. Once it returns false, the
/// deployment is reconciled.
pub type StillBlocked = Arc<dyn Fn() -> bool + Send + Sync>;

#[derive(Clone)]
pub struct ReconcileError {
    pub kind: ErrorKind,
    /// For people. Code looks at `kind` instead.
    pub message: String,
    /// What the status reports as its `cause`.
    pub cause: Option<DeploymentCause>,
    pub retry: Retry,
    pub still_blocked: Option<StillBlocked>,
    /// The deletions that the status is to list for approval.
    pub awaiting_approval: Option<Box<HeldRemoval>>,
    /// The revision is deployed and its hooks have run, so the bundles that depend on it may go ahead.
    pub only_pruning_left: bool,
    /// The HTTP status with which an API server rejected a request, if that is the cause.
    status_code: Option<u16>,
}

#[derive(Clone)]
pub enum ErrorKind {
    Waiting(Box<Wait>),
    /// An outage or a lost race, which says nothing about the bundle.
    Interrupted(Reason),
    Failed(Reason),
    /// The attempts are used up, and no more are made until the inputs change.
    Stalled,
}

/// The part of the work that failed or was interrupted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    Apply,
    Deletion,
    Dependency,
    Hook,
    Hub,
    Ownership,
    Readiness,
    Release,
    Render,
    Values,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Retry {
    Backoff,
    /// For work that is costly to repeat and seldom succeeds without a change.
    SlowBackoff,
    After(Duration),
    /// There is no timer. A watch event or a `StillBlocked` check starts the next reconcile.
    OnChange,
}

impl ReconcileError {
    pub fn waiting(wait: Wait) -> Self {
        let message = wait.to_string();
        let cause = wait.cause();
        Self::new(ErrorKind::Waiting(Box::new(wait)), message, Retry::OnChange).caused_by(cause)
    }

    pub fn failed(reason: Reason, message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Failed(reason), message.into(), Retry::Backoff)
    }

    pub fn interrupted(reason: Reason, message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Interrupted(reason), message.into(), Retry::Backoff)
    }

    pub fn stalled(message: String) -> Self {
        Self::new(ErrorKind::Stalled, message, Retry::OnChange)
    }

    /// A request to an API server failed. `action` completes the words "failed to".
    pub fn request(reason: Reason, action: impl fmt::Display, error: &api::Error) -> Self {
        let is_transient = error.is_outage() || error.code() == 409;
        let kind = if is_transient { ErrorKind::Interrupted(reason) } else { ErrorKind::Failed(reason) };
        let message = format!("failed to {action}: {error}");
        let status_code = error.status().map(|status| status.code);
        let cause = matches!(error, api::Error::UnknownKind { .. }).then_some(DeploymentCause::UnknownKind);
        Self { status_code, cause, ..Self::new(kind, message, Retry::Backoff) }
    }

    fn new(kind: ErrorKind, message: String, retry: Retry) -> Self {
        Self {
            kind,
            message,
            cause: None,
            retry,
            still_blocked: None,
            awaiting_approval: None,
            only_pruning_left: false,
            status_code: None,
        }
    }

    pub fn caused_by(self, cause: impl Into<Option<DeploymentCause>>) -> Self {
        Self { cause: cause.into(), ..self }
    }

    pub fn retry(self, retry: Retry) -> Self {
        Self { retry, ..self }
    }

    /// What the reconcile waits for, unless it has failed or was interrupted.
    pub fn wait(&self) -> Option<&Wait> {
        match &self.kind {
            ErrorKind::Waiting(wait) => Some(wait),
            _ => None,
        }
    }

    pub fn is_failure_of(&self, reason: Reason) -> bool {
        matches!(self.kind, ErrorKind::Failed(failed) if failed == reason)
    }

    pub fn is_interruption(&self) -> bool {
        matches!(self.kind, ErrorKind::Interrupted(_))
    }

    /// Whether `dependsOn` is the cause, be it that another bundle has to go first or that the option is invalid.
    pub fn is_about_dependencies(&self) -> bool {
        self.wait().is_some_and(Wait::is_about_dependencies) || self.is_failure_of(Reason::Dependency)
    }

    /// Whether somebody else changed an object between its read and its write.
    pub fn is_conflict(&self) -> bool {
        self.status_code == Some(409)
    }

    /// Whether a request was rejected for lack of rights.
    pub fn is_forbidden(&self) -> bool {
        self.status_code == Some(403)
    }
}

impl fmt::Debug for ReconcileError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            ErrorKind::Waiting(_) => "Waiting",
            ErrorKind::Interrupted(_) => "Interrupted",
            ErrorKind::Failed(_) => "Failed",
            ErrorKind::Stalled => "Stalled",
        };
        write!(formatter, "{kind}: {}", self.message)
    }
}
