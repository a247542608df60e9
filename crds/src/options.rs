//! How one bundle is rendered and applied. The order of these fields is part of every deployment ID.

use crate::declare::free_form;
use crate::{LabelSelector, StringMap, Values};

api_type! {
    /// How a bundle is rendered, applied and watched on a cluster.
    pub struct BundleDeploymentOptions {
        /// Options for a bundle of plain manifests.
        pub yaml: Option<YamlOptions>,
        /// Options for a bundle that kustomize builds.
        pub kustomize: Option<KustomizeOptions>,
        /// The namespace for objects that name none. Defaults to `default`.
        pub default_namespace: String,
        /// The namespace forced on every object. A cluster-scoped object is then an error.
        pub namespace: String,
        /// Options for the chart and for the Helm release that records every bundle.
        pub helm: Option<HelmOptions>,
        /// The service account, in the agent's namespace, whose rights are used to deploy.
        pub service_account: String,
        /// Whether to create the release's namespace when it is absent. Defaults to true.
        pub create_namespace: Option<bool>,
        /// Raise this number to deploy again although nothing changed.
        pub force_sync_generation: i64,
        /// Differences between git and the cluster that do not count as drift.
        pub diff: Option<DiffOptions>,
        /// Leaves the objects in the cluster when the bundle is removed.
        pub keep_resources: bool,
        /// Deletes the release's namespace in the target cluster once the last bundle in it is removed.
        pub delete_namespace: bool,
        /// What to disregard when judging readiness.
        pub ignore: Option<IgnoreOptions>,
        /// Whether and how changes made in the cluster are undone.
        pub correct_drift: Option<CorrectDrift>,
        /// Labels for the release's namespace. Labels that others set stay.
        pub namespace_labels: StringMap,
        /// Annotations for the release's namespace. Annotations that others set stay.
        pub namespace_annotations: StringMap,
        /// Lets the bundle's CRDs be deleted, and with them every resource of their kinds.
        #[serde(rename = "deleteCRDResources")]
        pub delete_crd_resources: bool,
        /// Secrets and ConfigMaps to copy from the Bundle's namespace to the release's. A Secret needs the label
        /// `fleet.cattle.io/offered=true`.
        pub downstream_resources: Vec<DownstreamResource>,
        /// Objects that this bundle takes over from a removed one. Set by the controller.
        pub overwrites: Vec<OverwrittenResource>,
        /// Labels that the release's namespace must already have. Set from a GitRepoRestriction.
        pub allowed_target_namespace_selector: Option<LabelSelector>,
        /// Rules that say when a custom resource is ready. Changing them causes no redeploy.
        pub health: Vec<HealthRule>,
        /// Replaces `${name}` in the objects of a raw or kustomize bundle.
        pub substitute: Option<SubstituteOptions>,
    }
}

api_type! {
    /// Variables for plain manifests and kustomizations.
    pub struct SubstituteOptions {
        /// Replaces `${name}` with the variable, or else the cluster's template value or label, of that name.
        pub enabled: Option<bool>,
        /// Variables that win over the cluster's. A customization's are merged over the top level's.
        pub variables: StringMap,
        /// The variables that the bundle's files name. Set by the controller.
        pub mentioned: Vec<String>,
    }
}

impl SubstituteOptions {
    /// The key among a deployment's Helm values for the variables that come from the cluster's template values.
    pub const VALUES_KEY: &str = "fleet.cattle.io/variables";
}

api_type! {
    /// Options for plain manifests.
    pub struct YamlOptions {
        /// Folders under `overlays/`, applied in order. A file replaces its namesake; `x_patch.yaml` patches `x.yaml`.
        pub overlays: Vec<String>,
    }
}

api_type! {
    /// Options for kustomize.
    pub struct KustomizeOptions {
        /// The folder with `kustomization.yaml`, relative to the bundle.
        pub dir: String,
    }
}

api_type! {
    /// Options for Helm.
    pub struct HelmOptions {
        /// Files of values, relative to the bundle. Later files win, and all win over `values`.
        pub values_files: Vec<String>,
        /// A folder, a chart's name in `repo`, or the URL of an archive or git repository.
        pub chart: String,
        /// The URL of a Helm repository, or an `oci://` reference.
        pub repo: String,
        /// The release's name, at most 53 characters. Defaults to one made from the bundle's name.
        pub release_name: String,
        /// The chart's version, or a range such as `^1.2`. Defaults to the newest stable one.
        pub version: String,
        /// If above 0, how long each hook may run and how long a deploy waits for readiness.
        pub timeout_seconds: i64,
        /// Values for the chart. `${ }` templates in them are filled in for each cluster.
        #[schemars(schema_with = "free_form")]
        pub values: Option<Values>,
        /// Top-level values, each given as a `${ }` template whose output is read as YAML.
        pub template_values: StringMap,
        /// ConfigMaps and Secrets in the target cluster with more values. Later ones win.
        pub values_from: Vec<ValuesFrom>,
        /// Replaces objects whole instead of merging into them.
        pub force: bool,
        /// Adopts objects that already exist and belong to no other bundle.
        pub take_ownership: bool,
        /// How many release revisions to keep. Defaults to 2.
        pub max_history: i64,
        /// Makes the wait set by `timeoutSeconds` or `atomic` include Jobs.
        pub wait_for_jobs: bool,
        /// Waits for readiness, and goes back to the previous revision if the deploy fails.
        pub atomic: bool,
        /// Turns `${ }` templating of values off.
        pub disable_pre_process: bool,
        /// Turns `getHostByName` off in the chart's templates.
        #[serde(rename = "disableDNS")]
        pub disable_dns: bool,
        /// Does not check values against the chart's `values.schema.json`.
        pub skip_schema_validation: bool,
        /// Does not download the chart's missing dependencies.
        pub disable_dependency_update: bool,
        /// Runs the chart's tests once a revision is healthy. It is not Ready until they pass.
        pub run_tests: bool,
        /// The digest of the OCI manifest whose signature was verified, by which agents download a HelmOp's chart. Set by
        /// the controller.
        pub verified_digest: String,
    }
}

api_type! {
    /// A source of values in the target cluster.
    pub struct ValuesFrom {
        /// A key of a ConfigMap.
        pub config_map_key_ref: Option<KeyReference>,
        /// A key of a Secret.
        pub secret_key_ref: Option<KeyReference>,
    }
}

api_type! {
    /// One key of a ConfigMap or Secret.
    pub struct KeyReference {
        /// The object's name.
        pub name: String,
        /// The object's namespace. Defaults to the release's.
        pub namespace: String,
        /// The key that holds the values. Defaults to `values.yaml`.
        pub key: String,
    }
}

api_type! {
    /// Exceptions to drift detection.
    pub struct DiffOptions {
        /// Each entry names objects, and the parts of them that are not compared.
        pub compare_patches: Vec<ComparePatch>,
    }
}

api_type! {
    /// Parts of some objects that are not compared.
    pub struct ComparePatch {
        /// The objects' apiVersion.
        pub api_version: String,
        /// The objects' kind.
        pub kind: String,
        /// The object's name. Empty means any.
        pub name: String,
        /// The objects' namespace.
        pub namespace: String,
        /// JSON pointers, such as `/spec/replicas`, to leave out on both sides.
        pub json_pointers: Vec<String>,
        /// JSON Patch operations to apply to both sides before comparing.
        pub operations: Vec<PatchOperation>,
    }
}

api_type! {
    /// One JSON Patch operation.
    pub struct PatchOperation {
        /// Usually `remove`. `ignore` lets the whole object be missing.
        pub op: String,
        /// The JSON pointer that the operation acts on.
        pub path: String,
        /// The value, for operations that take one.
        pub value: String,
    }
}

api_type! {
    /// What readiness disregards.
    pub struct IgnoreOptions {
        /// A status condition that has every field of one entry, such as `{type: Active, status: "False"}`, is skipped.
        pub conditions: Vec<StringMap>,
    }
}

api_type! {
    /// The undoing of changes made in the cluster.
    pub struct CorrectDrift {
        /// Restores modified and missing objects.
        pub enabled: bool,
        /// Replaces objects whole, which also removes fields that others added.
        pub force: bool,
        /// Accepted for compatibility. A repair makes no release revision, so there is none to keep or drop.
        pub keep_fail_history: bool,
    }
}

api_type! {
    /// An object in the Bundle's namespace to copy to each target cluster.
    pub struct DownstreamResource {
        /// Secret or ConfigMap.
        pub kind: String,
        /// The object's name.
        pub name: String,
    }
}

api_type! {
    /// An object that moved here from a removed bundle.
    pub struct OverwrittenResource {
        /// The object's name.
        pub name: String,
        /// The object's namespace.
        pub namespace: String,
        /// The object's kind.
        pub kind: String,
    }
}

api_type! {
    /// Says when objects of one kind are ready. Each expression is CEL over the object's top-level fields.
    pub struct HealthRule {
        /// The objects' apiVersion, or only their group for every version.
        pub api_version: String,
        /// The objects' kind.
        pub kind: String,
        /// True when the object is ready, such as `status.phase == "Running"`.
        pub ready: String,
        /// True when the object has failed. It is checked first.
        pub failed: String,
        /// True while the object is being worked on, even if `ready` is true too.
        pub progressing: String,
        /// What to show while the object is not ready: text such as `status.message`, a condition, or a list of those.
        pub message: String,
    }
}

api_type! {
    /// Other bundles that must be deployed to the same cluster first.
    pub struct BundleDependency {
        /// The Bundle's name.
        pub name: String,
        /// Chooses Bundles by their labels.
        pub selector: Option<LabelSelector>,
        /// The states that count as done. Defaults to Ready alone.
        pub accepted_states: Vec<String>,
    }
}

api_type! {
    /// How agents reach the chart of a HelmOp.
    pub struct HelmOpOptions {
        /// The Secret with the repository's credentials.
        pub helm_op_secret_name: String,
        /// Accepts any certificate from the repository.
        #[serde(rename = "helmOpInsecureSkipTLSVerify")]
        pub helm_op_insecure_skip_tls_verify: bool,
        /// PEM certificates to trust for the repository.
        #[serde(rename = "helmOpCABundle")]
        #[schemars(schema_with = "crate::declare::base64")]
        pub helm_op_ca_bundle: crate::Bytes,
    }
}

impl HelmOptions {
    /// The folder among a bundle's files that holds this chart, if it is downloaded.
    pub fn download_folder(&self) -> String {
        format!(".chart/{}", crate::names::sha256(format!("{}:{}:{}", self.chart, self.repo, self.version)))
    }
}

impl BundleDeploymentOptions {
    /// Whether variables are replaced in the objects.
    pub fn substitutes(&self) -> bool {
        self.substitute.as_ref().is_some_and(|substitute| substitute.enabled == Some(true))
    }

    /// Whether the agent must download the chart by `helm.verifiedDigest`.
    pub fn has_verified_digest(&self) -> bool {
        self.helm.as_ref().is_some_and(|helm| !helm.verified_digest.is_empty())
    }

    /// Whether the `namespace` option confines all objects and hooks to one namespace.
    pub fn forces_namespace(&self) -> bool {
        !self.namespace.is_empty()
    }

    /// The same for an object in a chart's `crds/` folder. CRDs are exempt, but the folder may hold any kind, and must
    /// not be a way out of the namespace.
    pub fn forces_namespace_in_crds_folder(&self, kind: &str) -> bool {
        self.forces_namespace() && kind != "CustomResourceDefinition"
    }

    /// The namespace that `deleteNamespace` asks to have deleted after an uninstall.
    pub fn namespace_to_delete(&self) -> Option<&str> {
        self.delete_namespace.then(|| self.release_namespace())
    }

    /// Where the release is recorded, and where objects without a namespace go.
    pub fn release_namespace(&self) -> &str {
        [&self.namespace, &self.default_namespace]
            .into_iter()
            .find(|name| !name.is_empty())
            .map_or("default", |name| name)
    }

    pub fn release_name(&self, bundle_name: &str) -> String {
        match &self.helm {
            Some(helm) if !helm.release_name.is_empty() => helm.release_name.clone(),
            _ => crate::names::safe_name(bundle_name),
        }
    }
}
