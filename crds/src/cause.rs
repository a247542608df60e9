//! The values of [`Cause::reason`](crate::Cause::reason).

pub const IMAGE_PULL: &str = "ImagePull";
pub const CRASH_LOOP: &str = "CrashLoop";
pub const OUT_OF_MEMORY: &str = "OutOfMemory";
pub const FAILED: &str = "Failed";
pub const UNSCHEDULABLE: &str = "Unschedulable";
pub const QUOTA: &str = "Quota";
pub const CREATE_REFUSED: &str = "CreateRefused";
pub const MISSING_CONFIGURATION: &str = "MissingConfiguration";
pub const VOLUME: &str = "Volume";
pub const PROBE: &str = "Probe";
pub const PENDING_CLAIM: &str = "PendingClaim";
pub const NO_ADDRESS: &str = "NoAddress";
/// Nothing is known to be wrong yet.
pub const STARTING: &str = "Starting";
/// Any other warning event.
pub const WARNING: &str = "Warning";

pub(crate) const FAILURES: [&str; 7] =
    [IMAGE_PULL, CRASH_LOOP, OUT_OF_MEMORY, FAILED, QUOTA, CREATE_REFUSED, MISSING_CONFIGURATION];
