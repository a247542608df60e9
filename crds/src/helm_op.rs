//! A chart to deploy without git.

use crate::{BundleSpec, DeletionBrake, SourceStatus, StringMap};

api_kind! {
    /// A HelmOp deploys a chart straight from a URL, a Helm repository or an OCI registry.
    pub struct HelmOp("helmops", NamespaceResourceScope) {
        /// Which chart to deploy, and where.
        pub spec: HelmOpSpec,
        /// Which version is being deployed, and how far it has come.
        pub status: HelmOpStatus,
    }
}

api_type! {
    /// Which chart to deploy, and where.
    pub struct HelmOpSpec {
        /// Labels for its Bundle.
        pub labels: StringMap,
        /// How often to look for a newer version within the range, such as `5m`. Unset means never.
        pub polling_interval: String,
        /// The Secret with the repository's credentials.
        pub helm_secret_name: String,
        /// Accepts any certificate from the repository.
        #[serde(rename = "insecureSkipTLSVerify")]
        pub insecure_skip_tls_verify: bool,
        /// The signature that its chart must have.
        pub verify: Option<crate::HelmOpVerification>,
        /// Which removals wait for approval. By default, a mass removal and the pruning of objects that hold data do.
        pub deletion_brake: Option<DeletionBrake>,
    }
    plain {
        #[serde(flatten)]
        pub bundle: BundleSpec,
    }
}

api_type! {
    /// Which version is being deployed, and how far it has come.
    pub struct HelmOpStatus {
        /// The chart version that the conditions and counts describe.
        pub version: String,
    }
    plain {
        #[serde(flatten)]
        pub common: SourceStatus,
    }
}
