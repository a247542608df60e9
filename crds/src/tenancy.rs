//! What the users of a namespace may deploy, and where.

use crate::{ClusterMatcher, LabelSelector};

api_kind! {
    /// A BundleNamespaceMapping lets Bundles in its namespace target Clusters in other namespaces.
    pub struct BundleNamespaceMapping("bundlenamespacemappings", NamespaceResourceScope) {
        /// Chooses the Bundles by their labels. Without it the mapping has no effect.
        pub bundle_selector: Option<LabelSelector>,
        /// Chooses the namespaces of the Clusters by their labels. Without it the mapping has no effect.
        pub namespace_selector: Option<LabelSelector>,
        /// If set, it leads only to the Clusters that match one of these.
        pub clusters: Vec<ClusterMatcher>,
    }
}

api_kind! {
    /// A GitRepoRestriction limits the GitRepos in its namespace. An empty list allows everything.
    pub struct GitRepoRestriction("gitreporestrictions", NamespaceResourceScope) {
        /// The service account for GitRepos that name none.
        pub default_service_account: String,
        /// The service accounts that may be named.
        pub allowed_service_accounts: Vec<String>,
        /// Regular expressions, of which one must be found in the repository's URL.
        pub allowed_repo_patterns: Vec<String>,
        /// The credentials for GitRepos that name none.
        pub default_client_secret_name: String,
        /// The credentials that may be named.
        pub allowed_client_secret_names: Vec<String>,
        /// The values that `targetNamespace` may have. It then must be set.
        pub allowed_target_namespaces: Vec<String>,
        /// Labels that the `targetNamespace` must have in the target cluster. It then must be set.
        pub allowed_target_namespace_selector: Option<LabelSelector>,
    }
}

api_kind! {
    /// A Policy limits the GitRepos, HelmOps and Bundles in its namespace. An empty list allows everything.
    pub struct Policy("policies", NamespaceResourceScope) {
        /// Everything must deploy with a service account, never with the agent's own rights.
        pub require_service_account: bool,
        /// The service accounts that may be named.
        pub allowed_service_accounts: Vec<String>,
        /// Lets bundles create their namespace although a service account is required.
        pub allow_namespace_creation: bool,
        /// Defaults and limits for GitRepos.
        pub git_repo: Option<GitRepoPolicy>,
        /// Defaults and limits for HelmOps.
        pub helm_op: Option<HelmOpPolicy>,
        /// The signatures that GitRepos and HelmOps must have.
        pub verify: Option<crate::VerificationPolicy>,
    }
}

api_type! {
    /// Defaults and limits for GitRepos.
    pub struct GitRepoPolicy {
        /// The service account for GitRepos that name none.
        pub default_service_account: String,
        /// The credentials for GitRepos that name none.
        pub default_client_secret_name: String,
        /// The credentials that may be named.
        pub allowed_client_secret_names: Vec<String>,
        /// Regular expressions, of which one must match the whole URL of the repository and of each submodule. Charts,
        /// scanned images and notifications must then match these too, or the patterns of their own.
        pub allowed_repo_patterns: Vec<String>,
        /// Regular expressions for the whole of the addresses that notifications may be sent to, and commit statuses
        /// if their Secret names an API of its own.
        pub allowed_notification_patterns: Vec<String>,
        /// Regular expressions for the whole of the images that may be scanned, with their registry and without a tag.
        pub allowed_image_patterns: Vec<String>,
    }
}

api_type! {
    /// Defaults and limits for HelmOps.
    pub struct HelmOpPolicy {
        /// The service account for HelmOps that name none.
        pub default_service_account: String,
        /// The credentials for HelmOps that name none.
        pub default_helm_secret_name: String,
        /// The credentials that may be named.
        pub allowed_helm_secret_names: Vec<String>,
        /// Regular expressions, of which one must match the whole of `helm.repo`.
        pub allowed_helm_repo_patterns: Vec<String>,
        /// Regular expressions, of which one must match the whole of `helm.chart`.
        pub allowed_chart_patterns: Vec<String>,
    }
}

impl BundleNamespaceMapping {
    /// Whether it leads a Bundle with the first labels to a namespace with the second.
    pub fn leads(&self, bundle: &crate::StringMap, namespace: &crate::StringMap) -> bool {
        let selectors = [(&self.bundle_selector, bundle), (&self.namespace_selector, namespace)];
        selectors.into_iter().all(|(selector, labels)| selector.as_ref().is_some_and(|each| each.matches(labels)))
    }
}
