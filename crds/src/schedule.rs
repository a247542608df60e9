//! Windows in which clusters may be changed.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::{ClusterMatcher, Conditions};

api_kind! {
    /// A Schedule lets some clusters be changed only within recurring windows.
    pub struct Schedule("schedules", NamespaceResourceScope) {
        /// The windows and the clusters.
        pub spec: ScheduleSpec,
        /// Whether a window is open.
        pub status: ScheduleStatus,
    }
}

api_type! {
    /// The windows and the clusters.
    pub struct ScheduleSpec {
        /// When each window opens, in Quartz's cron form with seconds, such as `0 0 22 * * ?`.
        pub schedule: String,
        /// How long it stays open, such as `2h`. It must close before the next one opens.
        pub duration: String,
        /// The time zone, such as `Europe/Oslo`. Defaults to the controller's.
        pub location: String,
        /// What it covers.
        pub targets: ScheduleTargets,
    }
}

api_type! {
    /// What a Schedule covers.
    pub struct ScheduleTargets {
        /// The clusters, from the Schedule's namespace.
        pub clusters: Vec<ClusterMatcher>,
    }
}

api_type! {
    /// Whether a window is open.
    pub struct ScheduleStatus {
        /// Ready is False if the spec is invalid. The window then stays closed.
        pub conditions: Conditions,
        /// A window is open.
        pub active: bool,
        /// When the next one opens.
        pub next_start_time: Option<Time>,
        /// The names of the clusters that it covers.
        pub matching_clusters: Vec<String>,
    }
}
