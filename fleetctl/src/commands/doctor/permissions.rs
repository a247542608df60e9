//! What Fleet or an earlier version allowed, and is refused now unless somebody grants it.

use std::collections::{BTreeSet, HashMap};

use fleet_bundle::policy::Rules;
use fleet_bundle::{targeting, values};
use fleet_crds::labels::annotation::{HOSTS, OFFERED_TO};
use fleet_crds::labels::{self, secret_type};
use fleet_crds::{
    Bundle, BundleDeploymentOptions, Cluster, ClusterRegistrationToken, GitRepo, GitRepoSpec, HelmOp, Key, names,
};
use fleet_registration::SecretData;
use fleet_sources::{DEFAULT_GIT_SECRET, check_default_secret};
use fleet_storage::Storage;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, ResourceExt};

use super::finding::{Check, problem, those_that_apply, warning};
use super::forecast::Forecast;
use crate::hub;

/// Reads each Secret, and the rules of each namespace, once.
pub struct Permissions {
    client: Client,
    rules: HashMap<String, Result<Rules, String>>,
    secrets: HashMap<Key, Option<Secret>>,
}

impl Permissions {
    pub fn new(client: &Client) -> Self {
        Self { client: client.clone(), rules: HashMap::new(), secrets: HashMap::new() }
    }

    pub async fn of_git_repo(&mut self, git_repo: &GitRepo) -> Vec<Check> {
        let namespace = Key::of(git_repo).namespace;
        let rules = match self.rules(&namespace).await {
            Ok(rules) => rules,
            Err(cause) => return vec![unknown_rules(&cause)],
        };
        let spec = rules.admit_git_repo(&git_repo.spec).unwrap_or_else(|_| git_repo.spec.clone());
        let mut checks = Vec::from_iter(unnoted_branch(git_repo));
        if spec.client_secret_name.is_empty()
            && let Some(secret) = self.secret(&namespace, DEFAULT_GIT_SECRET).await
        {
            checks.extend(withheld_default_secret(&spec, secret, &rules));
        }
        if let Some(notifications) = &spec.notifications
            && let Some(secret) = self.secret(&namespace, &notifications.secret_name).await
            && !rules.allows_notification(SecretData::of(secret).text("url").trim())
        {
            let finding = "its notifications are not sent, since a Policy limits the addresses of its namespace";
            checks.push(problem(finding, "Add the address to the Policy's gitRepo.allowedNotificationPatterns."));
        }
        if let Some(secret) = self.secret(&namespace, fleet_storage::secret_name(&spec)).await {
            checks.extend(refused_storage(secret, &rules));
        }
        checks
    }

    pub async fn of_helm_op(&mut self, helm_op: &HelmOp) -> Vec<Check> {
        let key = Key::of(helm_op);
        if !helm_op.spec.bundle.all_options().any(values::has_values) {
            return Vec::new();
        }
        let namesake = self.secret(&key.namespace, &key.name).await;
        let is_taken = namesake.is_some_and(|secret| secret.type_.as_deref() != Some(secret_type::BUNDLE_VALUES));
        let finding = "gets no changes: its values are kept in a Secret of its own name, and another is in the way";
        those_that_apply([(is_taken, problem(finding, "Rename that Secret. What is deployed is left running."))])
    }

    pub async fn of_image_scan(&mut self, scan: &fleet_crds::ImageScan) -> Vec<Check> {
        match self.rules(&Key::of(scan).namespace).await {
            Ok(rules) => Vec::from_iter(super::image_updates::of_scan(&scan.spec, &rules)),
            Err(cause) => vec![unknown_rules(&cause)],
        }
    }

    pub async fn of_cluster(&mut self, cluster: &Cluster) -> Vec<Check> {
        let own = Key::of(cluster).namespace;
        let name = &cluster.spec.kube_config_secret;
        let namespace = &cluster.spec.kube_config_secret_namespace;
        if name.is_empty() || namespace.is_empty() || **namespace == *own {
            return Vec::new();
        }
        let secret = self.secret(namespace, name).await;
        let is_offered = secret.is_some_and(|secret| labels::is_offered_to(secret, &own));
        let finding = format!("the kubeconfig in {namespace}/{name} is not offered to this namespace, and is not used");
        let remedy = format!("Run: kubectl -n {namespace} annotate secret {name} {OFFERED_TO}={own}");
        those_that_apply([(!is_offered, problem(finding, remedy))])
    }

    pub async fn of_bundle(&mut self, bundle: &Bundle) -> Vec<Check> {
        let key = Key::of(bundle);
        let namespace = &key.namespace;
        let mut checks = Vec::new();
        match self.rules(namespace).await.map(|rules| rules.check_bundle_name(&key.name)) {
            Ok(Ok(())) => {}
            Ok(Err(violation)) => checks.push(problem(format!("gets no changes: {violation}"), "Rename it.")),
            Err(cause) => checks.push(unknown_rules(&cause)),
        }
        let copies = bundle.spec.all_options().flat_map(|options| &options.downstream_resources);
        let secrets = copies.filter(|copy| copy.kind.eq_ignore_ascii_case("secret"));
        for name in secrets.map(|copy| &copy.name).collect::<BTreeSet<_>>() {
            if !self.secret(namespace, name).await.is_some_and(labels::is_offered) {
                checks.push(problem(
                    format!("gets no changes: downstreamResources names the Secret {name}, which is not offered"),
                    format!(
                        "If it is meant to, run: kubectl -n {namespace} label secret {name} {}=true",
                        labels::OFFERED
                    ),
                ));
            }
        }
        checks
    }

    /// The error says why they could not be listed.
    pub async fn rules(&mut self, namespace: &str) -> Result<Rules, String> {
        if let Some(rules) = self.rules.get(namespace) {
            return rules.clone();
        }
        let rules = hub::rules(&self.client, namespace).await.map_err(|error| fleet_client::describe(&error));
        self.rules.insert(namespace.to_owned(), rules.clone());
        rules
    }

    /// `None` also if this user may not read it.
    async fn secret(&mut self, namespace: &str, name: &str) -> Option<&Secret> {
        let key = Key::new(namespace, name);
        if !self.secrets.contains_key(&key) {
            let secret = Api::namespaced(self.client.clone(), namespace).get(name).await.ok();
            self.secrets.insert(key.clone(), secret);
        }
        self.secrets.get(&key)?.as_ref()
    }
}

pub fn of_token(token: &ClusterRegistrationToken) -> Vec<Check> {
    let finding = "it has no ttl, so it admits no cluster once it is 24 hours old";
    let remedy = "Set spec.ttl, or delete it: clusters that have joined do not need it.";
    those_that_apply([(token.spec.ttl.is_empty(), warning(finding, remedy))])
}

/// For a Bundle that Fleet or an earlier version read.
pub fn of_outdated_bundle(bundle: &Bundle, git_repo: &GitRepoSpec, forecast: &Forecast) -> Vec<Check> {
    let spec = &bundle.spec;
    let accounts: BTreeSet<_> = spec.all_options().map(|options| options.service_account.as_str()).collect();
    let accounts = accounts.iter().copied().filter(|account| !account.is_empty());
    let mut checks = Vec::new();

    let imposed = &git_repo.service_account;
    if let Some(other) = accounts.clone().find(|account| !imposed.is_empty() && account != imposed) {
        checks.push(warning(
            format!("at its next change, it deploys as the GitRepo's {imposed} in place of {other}"),
            format!("Give {imposed} the rights that it needs, or move the folder to a GitRepo of its own."),
        ));
    }
    let corrects_drift = |options: &BundleDeploymentOptions| options.correct_drift.as_ref().map(|drift| drift.enabled);
    if git_repo.correct_drift.as_ref().is_some_and(|drift| drift.enabled)
        && spec.all_options().any(|options| corrects_drift(options) == Some(false))
    {
        checks.push(warning(
            "at its next change, the GitRepo's correctDrift also holds where a customization switches it off",
            "Set correctDrift in fleet.yaml alone, if some clusters are to go without.",
        ));
    }
    let mut clusters = forecast.deployments_of(&Key::of(bundle)).map(|(cluster, _)| cluster);
    let overrides_targets = !spec.target_restrictions.is_empty() && spec.target_restrictions != git_repo.targets;
    if overrides_targets && clusters.any(|cluster| !targeting::is_within(git_repo.target_limits(), cluster)) {
        checks.push(problem(
            "its next change will be refused: overrideTargets reaches clusters that the GitRepo's targets leave out",
            "Widen those, or set allowOverrideTargets on the GitRepo. What is deployed is left running.",
        ));
    }
    if fleet_bundle::encrypted_resources(&spec.resources).next().is_some() {
        checks.extend(accounts.map(|account| {
            let secret = names::age_keys_secret(Some(account));
            warning(
                format!("it deploys as {account}, so its encrypted files are opened only with the keys in {secret}"),
                "Create that Secret in the agent's namespace on each of its clusters.",
            )
        }));
    }
    checks
}

fn unnoted_branch(git_repo: &GitRepo) -> Option<Check> {
    let is_unnoted = git_repo.spec.names_no_branch() && git_repo.default_branch().is_none();
    (is_unnoted && !git_repo.status.commit.is_empty()).then(|| {
        warning(
            "it names no branch, and will keep to the one that it follows now",
            "Set spec.branch, also whenever the repository's default branch is renamed.",
        )
    })
}

fn withheld_default_secret(spec: &GitRepoSpec, secret: &Secret, rules: &Rules) -> Option<Check> {
    let cause = check_default_secret(&spec.repo.parse().ok()?, labels::listed(secret, HOSTS), rules).err()?;
    // With the annotation, somebody has chosen the hosts, and other repositories are meant to go without.
    let is_deliberate = secret.annotations().contains_key(HOSTS);
    (!is_deliberate).then(|| {
        warning(
            format!("the Secret {DEFAULT_GIT_SECRET} is not used for it, since {cause}"),
            format!("If the repository is private, list its host in the annotation {HOSTS}, or set clientSecretName."),
        )
    })
}

fn refused_storage(secret: &Secret, rules: &Rules) -> Option<Check> {
    let storage = match Storage::from_secret(secret) {
        Ok(storage) => storage,
        Err(error) => {
            let finding = format!("gets no changes: its Secret for OCI storage cannot be used: {error}");
            return Some(problem(finding, "Correct that Secret. What is deployed is left running."));
        }
    };
    let violation = rules.check_storage(storage.reference()).err()?;
    Some(problem(format!("gets no changes: {violation}"), "Add the address to the allowed patterns of repositories."))
}

fn unknown_rules(cause: &str) -> Check {
    warning(format!("it was not checked against the rules of its namespace: {cause}"), "Run the doctor again.")
}
