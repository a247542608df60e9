//! The versions of a bundle, which are what is promoted and rolled back.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

api_type! {
    /// One version of a bundle: its files, options and values. Targets and the rollout's strategy are no part of it.
    pub struct BundleVersion {
        /// Its name in commands: twelve hexadecimal digits.
        pub id: String,
        /// The digest of all that it consists of.
        pub digest: String,
        /// The commit that made it. Empty unless it comes from git.
        pub commit: String,
        /// The first line of that commit's message.
        pub subject: String,
        /// That commit's author.
        pub author: String,
        /// The chart's version, where `helm.version` names one.
        pub chart_version: String,
        /// When the hub first had it.
        pub created_at: Option<Time>,
        /// It has been the newest before, and a later commit or a rollback brought it back.
        pub came_back: bool,
        /// A partition required approval at that time.
        pub needs_approval: bool,
        /// The hub can still deploy it.
        pub retained: bool,
        /// Who signed it.
        pub signatures: crate::Signatures,
        /// It lacks a signature that its source now requires, so no further cluster gets it.
        pub unverified: bool,
        /// The partitions in which it runs or was healthy. Without `partitions` in the strategy there is one, `All`.
        pub partitions: Vec<VersionInPartition>,
    }
}

api_type! {
    /// How a version fares in one partition.
    pub struct VersionInPartition {
        /// The partition's name.
        pub name: String,
        /// How many of its clusters have the version now.
        pub clusters: i64,
        /// How many of them are online, and have yet to apply it.
        pub applying: i64,
        /// How many of them have applied it, or failed to, and are not healthy.
        pub unhealthy: i64,
        /// How many clusters it has changed that were healthy before, and have never been with it.
        pub broken: i64,
        /// When the partition first was healthy with it. Clusters that are offline or were unhealthy before do not count.
        pub healthy_at: Option<Time>,
    }
}

api_type! {
    /// A version that a partition with `requireApproval` has not been given.
    pub struct PendingPromotion {
        /// The Bundle's name.
        pub bundle: String,
        /// The partition's name.
        pub partition: String,
        /// The version's ID.
        pub version: String,
        /// Why it should not be promoted yet. Empty once the partitions before have been healthy with it.
        pub obstacle: String,
        /// When the `soakTime` of the partitions before ends.
        pub not_before: Option<Time>,
        /// The command that promotes it.
        pub command: String,
    }
}

impl BundleVersion {
    /// The name under which clusters count if the strategy lists no partitions.
    pub const ALL_CLUSTERS: &str = "All";

    pub fn in_partition(&self, name: &str) -> Option<&VersionInPartition> {
        self.partitions.iter().find(|partition| partition.name == name)
    }

    pub fn was_healthy_in(&self, partition: &str) -> bool {
        self.in_partition(partition).is_some_and(|partition| partition.healthy_at.is_some())
    }

    pub fn was_healthy_anywhere(&self) -> bool {
        self.partitions.iter().any(|partition| partition.healthy_at.is_some())
    }
}
