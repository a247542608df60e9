//! Image scans, which are stored so that an installation can go back to Fleet, but not run.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::{Conditions, NameReference};

api_kind! {
    /// An ImageScan asks for new image tags to be committed to git. It is unsupported, and its status says so.
    pub struct ImageScan("imagescans", NamespaceResourceScope) {
        /// Which image to scan.
        pub spec: ImageScanSpec,
        /// Says that image scans are unsupported.
        pub status: ImageScanStatus,
    }
}

api_type! {
    /// Which image to scan.
    pub struct ImageScanSpec {
        /// The name by which manifests refer to this scan.
        pub tag_name: String,
        /// The GitRepo that it belongs to.
        pub gitrepo_name: String,
        /// The Secret with the registry's credentials.
        pub secret_ref: Option<NameReference>,
        /// Stops the scan.
        pub suspend: bool,
        /// How the newest tag is chosen.
        pub policy: ImagePolicy,
    }
    plain {
        /// The image, without a tag.
        pub image: String,
        /// How often to scan.
        pub interval: String,
    }
}

api_type! {
    /// How the newest tag is chosen.
    pub struct ImagePolicy {
        /// By semantic version.
        pub semver: Option<SemverPolicy>,
        /// By the alphabet.
        pub alphabetical: Option<AlphabeticalPolicy>,
    }
}

api_type! {
    /// Chooses by semantic version.
    pub struct SemverPolicy {
        /// The versions that qualify.
        pub range: String,
    }
}

api_type! {
    /// Chooses by the alphabet.
    pub struct AlphabeticalPolicy {
        /// `asc` or `desc`.
        pub order: String,
    }
}

api_type! {
    /// The result of a scan.
    pub struct ImageScanStatus {
        /// Ready is False with the reason Unsupported.
        pub conditions: Conditions,
        /// The generation of the spec that this status describes.
        pub observed_generation: i64,
        /// When Fleet last scanned.
        pub last_scan_time: Option<Time>,
        /// The image that Fleet last found.
        pub latest_image: String,
        /// That image's tag.
        pub latest_tag: String,
        /// That image's digest.
        pub latest_digest: String,
        /// The image's name with its registry.
        pub canonical_image_name: String,
    }
}
