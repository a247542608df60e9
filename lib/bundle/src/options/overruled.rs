//! The options that would be dropped on the way to a cluster. They are refused, since the cluster would get something else.

use fleet_crds::{BundleDeploymentOptions, BundleSpec, HelmOptions};

pub const DIGEST_IS_INTERNAL: &str =
    "helm.verifiedDigest is set by the controller; to pin a chart, end its oci:// address in @ and the digest";

pub(crate) struct Overruled {
    /// As in a JSON pointer: `helm/force`.
    pub key: &'static str,
    pub message: String,
}

/// For a Bundle that was not read from a `fleet.yaml`, where `false` cannot be told from unset.
pub fn validate(spec: &BundleSpec) -> Result<(), String> {
    if spec.helm_op_options.is_none() && spec.all_options().any(BundleDeploymentOptions::has_verified_digest) {
        return Err(DIGEST_IS_INTERNAL.into());
    }
    for target in &spec.targets {
        if let Some(Overruled { message, .. }) = overruled(&spec.options, &target.options, &|_| false) {
            return Err(format!("target {:?}: {message}", target.matcher.name));
        }
    }
    Ok(())
}

/// `is_written` says whether the target spells a key out, though its value is the default.
pub(crate) fn overruled(
    top: &BundleDeploymentOptions,
    own: &BundleDeploymentOptions,
    is_written: &dyn Fn(&str) -> bool,
) -> Option<Overruled> {
    let unset = HelmOptions::default();
    let top_helm = top.helm.as_ref().unwrap_or(&unset);
    let own_helm = own.helm.as_ref().unwrap_or(&unset);
    let refuse =
        |key: &'static str, cause: &str| Some(Overruled { key, message: format!("{} {cause}", key.replace('/', ".")) });

    let flag_differs = |key: &str, top: bool, own: bool| top != own && (own || is_written(key));
    let creates = |options: &BundleDeploymentOptions| options.create_namespace.unwrap_or(true);
    let top_level_flags = [
        ("deleteNamespace", top.delete_namespace, own.delete_namespace),
        ("deleteCRDResources", top.delete_crd_resources, own.delete_crd_resources),
        ("helm/skipSchemaValidation", top_helm.skip_schema_validation, own_helm.skip_schema_validation),
        ("helm/disableDependencyUpdate", top_helm.disable_dependency_update, own_helm.disable_dependency_update),
    ];
    let other_top_level = [
        ("createNamespace", own.create_namespace.is_some() && creates(own) != creates(top)),
        (
            "ignore",
            own.ignore.as_ref().is_some_and(|own| !own.conditions.is_empty() && top.ignore.as_ref() != Some(own)),
        ),
        ("helm/maxHistory", own_helm.max_history != 0 && own_helm.max_history != top_helm.max_history),
    ];
    let flags = top_level_flags.map(|(key, top, own)| (key, flag_differs(key, top, own)));
    if let Some((key, _)) = flags.into_iter().chain(other_top_level).find(|(_, differs)| *differs) {
        return refuse(key, "cannot differ between clusters; set it at the top level");
    }

    let switches = [
        ("keepResources", top.keep_resources, own.keep_resources),
        ("helm/force", top_helm.force, own_helm.force),
        ("helm/atomic", top_helm.atomic, own_helm.atomic),
        ("helm/takeOwnership", top_helm.take_ownership, own_helm.take_ownership),
        ("helm/waitForJobs", top_helm.wait_for_jobs, own_helm.wait_for_jobs),
        ("helm/runTests", top_helm.run_tests, own_helm.run_tests),
        ("helm/disablePreProcess", top_helm.disable_pre_process, own_helm.disable_pre_process),
        ("helm/disableDNS", top_helm.disable_dns, own_helm.disable_dns),
    ];
    if let Some((key, ..)) = switches.into_iter().find(|(key, top, own)| *top && !own && is_written(key)) {
        return refuse(key, "cannot be turned off for some clusters; turn it on in the customizations that need it");
    }

    let is_forced = own.namespace.is_empty() && !top.namespace.is_empty();
    if is_forced && !own.default_namespace.is_empty() && own.default_namespace != top.namespace {
        return refuse("defaultNamespace", "would lose to the top level's namespace; set namespace here");
    }
    None
}

/// Refuses files, which a HelmOp's chart would be deployed without.
pub fn refuse_files_of_helm_op(spec: &BundleSpec) -> Result<(), &'static str> {
    let all = std::iter::once(&spec.options).chain(spec.targets.iter().map(|target| &target.options));
    if all.filter_map(|options| options.helm.as_ref()).any(|helm| !helm.values_files.is_empty()) {
        return Err("a HelmOp has no files for helm.valuesFiles to name; use helm.values or helm.valuesFrom");
    }
    if spec.all_options().any(BundleDeploymentOptions::substitutes) {
        return Err("substitute does not work on a Helm chart; use ${ } templates in helm.values");
    }
    if !spec.resources.is_empty() {
        return Err("a HelmOp deploys only its chart, not resources; put those in a GitRepo or a Bundle");
    }
    Ok(())
}
