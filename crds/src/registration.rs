//! How an agent joins the hub.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::StringMap;

api_kind! {
    /// A ClusterRegistrationToken yields a Secret of its name, with which agents can join its namespace.
    pub struct ClusterRegistrationToken("clusterregistrationtokens", NamespaceResourceScope) {
        /// How long it lasts.
        pub spec: ClusterRegistrationTokenSpec,
        /// Where its Secret is.
        pub status: ClusterRegistrationTokenStatus,
    }
}

api_type! {
    /// How long a token lasts.
    pub struct ClusterRegistrationTokenSpec {
        /// The token is deleted after this time, such as `24h`. Clusters that have joined stay.
        pub ttl: String,
    }
}

api_type! {
    /// Where a token's Secret is.
    pub struct ClusterRegistrationTokenStatus {
        /// When the token is deleted.
        pub expires: Option<Time>,
        /// The Secret whose key `values` is given to the agent's chart.
        pub secret_name: String,
        /// Why there is no such Secret.
        pub message: String,
    }
}

api_kind! {
    /// A ClusterRegistration is an agent's request for a credential. Agents create it.
    pub struct ClusterRegistration("clusterregistrations", NamespaceResourceScope) {
        /// Who asks.
        pub spec: ClusterRegistrationSpec,
        /// The hub's answer.
        pub status: ClusterRegistrationStatus,
    }
}

api_type! {
    /// Who asks to join.
    pub struct ClusterRegistrationSpec {
        /// Claims the Cluster with this ID. If there is none, one is created.
        #[serde(rename = "clientID")]
        pub client_id: String,
        /// A random text that names the Secret in which the credential is handed over.
        pub client_random: String,
        /// Labels for a newly created Cluster.
        pub cluster_labels: StringMap,
    }
}

api_type! {
    /// The hub's answer to a request to join.
    pub struct ClusterRegistrationStatus {
        /// The Cluster that the agent now serves.
        pub cluster_name: String,
        /// The credential has been issued.
        pub granted: bool,
        /// Why the request is not granted.
        pub message: String,
    }
}
