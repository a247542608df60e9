//! Image scans, and the commits that bring what they find into git.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::{Conditions, NameReference};

api_kind! {
    /// An ImageScan finds the newest tag of an image. The hub makes one for each entry of `imageScans` in a `fleet.yaml`.
    pub struct ImageScan("imagescans", NamespaceResourceScope) {
        /// Which image to scan.
        pub spec: ImageScanSpec,
        /// What was found.
        pub status: ImageScanStatus,
    }
}

api_type! {
    /// Which image to scan.
    pub struct ImageScanSpec {
        /// The name by which markers refer to this scan.
        pub tag_name: String,
        /// The GitRepo whose markers may refer to it.
        pub gitrepo_name: String,
        /// A Secret of the type `kubernetes.io/dockerconfigjson` that lists the image's registry.
        pub secret_ref: Option<NameReference>,
        /// Stops the scan, and leaves the marked values as they are.
        pub suspend: bool,
        /// How the newest tag is chosen.
        pub policy: ImagePolicy,
    }
    plain {
        /// The image, without a tag.
        pub image: String,
        /// How often to scan, such as `5m`. Defaults to 15m.
        pub interval: String,
    }
}

api_type! {
    /// How the newest tag is chosen.
    pub struct ImagePolicy {
        /// By semantic version, which is the default. It wins over `alphabetical`.
        pub semver: Option<SemverPolicy>,
        /// By the alphabet.
        pub alphabetical: Option<AlphabeticalPolicy>,
    }
}

api_type! {
    /// Chooses by semantic version.
    pub struct SemverPolicy {
        /// The versions that qualify, such as `1.x`. Defaults to `*`, which leaves out prereleases.
        pub range: String,
    }
}

api_type! {
    /// Chooses by the alphabet.
    pub struct AlphabeticalPolicy {
        /// The first tag in this order is chosen: with `desc`, the default, the greatest, and with `asc` the least.
        pub order: String,
    }
}

api_type! {
    /// The result of a scan.
    pub struct ImageScanStatus {
        /// Ready and ImageScanned say whether the latest scan found a tag.
        pub conditions: Conditions,
        /// The generation of the spec that this status describes.
        pub observed_generation: i64,
        /// When a scan last gave a new result.
        pub last_scan_time: Option<Time>,
        /// The newest image that the policy allows, with its tag.
        pub latest_image: String,
        /// That image's tag.
        pub latest_tag: String,
        /// That image's digest.
        pub latest_digest: String,
        /// The image's name with its registry.
        pub canonical_image_name: String,
    }
}

api_type! {
    /// How new tags are committed.
    pub struct ImageScanCommit {
        /// The author's name. Defaults to `fleet-rs`.
        pub author_name: String,
        /// The author's address. Defaults to `fleet-rs@localhost`.
        pub author_email: String,
        /// A Go template for the message. It sees `.GitRepo`, and `.Changes` with `.File`, `.Line`, `.Old` and `.New`.
        pub message_template: String,
        /// The branch to push to, for a pull request. Defaults to the branch that the GitRepo follows.
        pub branch: String,
    }
}

api_type! {
    /// What has become of the tags that a GitRepo's image scans found.
    pub struct ImageUpdates {
        /// The commit that the hub last pushed.
        pub commit: String,
        /// The branch that it pushed it to.
        pub branch: String,
        /// The first twenty values that this commit changed.
        pub changes: Vec<ImageChange>,
        /// The first twenty scans and markers that cannot be honoured, each with its place.
        pub problems: Vec<String>,
    }
}

api_type! {
    /// One marked value that is replaced.
    pub struct ImageChange {
        /// The file, from the repository's root.
        pub file: String,
        /// The line, counted from 1.
        pub line: i64,
        /// The value before.
        pub old: String,
        /// The value after.
        pub new: String,
    }
}
