//! Which signatures a source must have, and which ones were found.

api_type! {
    /// The signatures that a GitRepo requires. Each Secret holds public keys, under any names.
    pub struct GitRepoVerification {
        /// A Secret with SSH or OpenPGP keys, one of which must have signed the commit, or the tag in `revision`.
        pub secret_name: String,
        /// Accepts only a signed tag in `revision`, and no signed commit in its place.
        pub require_signed_tag: bool,
        /// A Secret with cosign keys. Each chart must come from an OCI registry, and be signed by one of them.
        pub chart_secret_name: String,
    }
}

api_type! {
    /// The signature that a HelmOp requires.
    pub struct HelmOpVerification {
        /// A Secret with cosign public keys. The chart must come from an OCI registry, and be signed by one of them.
        pub secret_name: String,
    }
}

api_type! {
    /// The signatures that all sources of a namespace must have, beside those that they require themselves.
    pub struct VerificationPolicy {
        /// SSH or OpenPGP public keys, as text. One of them must have signed each GitRepo's commit or tag.
        pub git_keys: Vec<String>,
        /// Accepts only a signed tag in `revision`, and no signed commit in its place.
        pub require_signed_tag: bool,
        /// Cosign public keys, as text. Each chart must come from an OCI registry, and be signed by one of them.
        pub chart_keys: Vec<String>,
    }
}

api_type! {
    /// A signature that was verified.
    #[derive(Eq, PartialOrd, Ord)]
    pub struct Signature {
        /// What is signed: a commit, a tag, or a chart with the digest of its manifest.
        pub subject: String,
        /// The name that the list of trusted keys has for the key.
        pub signer: String,
        /// The key's fingerprint.
        pub key: String,
    }
}

api_type! {
    /// What was verified of one version of a bundle.
    pub struct Signatures {
        /// The signature of a commit or tag that has this version.
        pub git: Option<Signature>,
        /// Its charts had to be signed.
        pub charts_checked: bool,
        /// The signatures of the charts that it downloads.
        pub charts: Vec<Signature>,
        /// The `Chart.yaml` of a chart that it has from the repository itself, if there is one.
        pub committed_chart: String,
    }
}

impl Signature {
    /// Such as `tag v1 is signed by alice (SHA256:…)`.
    pub fn in_words(&self) -> String {
        format!("{} is signed by {} ({})", self.subject, self.signer, self.key)
    }
}
