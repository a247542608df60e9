//! What the Policies and GitRepoRestrictions of a namespace allow.

use std::iter;
use std::sync::Arc;

use fleet_crds::names::AGENT_BUNDLE_PREFIX;
use fleet_crds::{
    BundleDeploymentOptions, BundleSpec, GitRepoPolicy, GitRepoRestriction, GitRepoSpec, HelmOpPolicy, HelmOpSpec,
    NameReference, Policy, VerificationPolicy,
};
use regex::Regex;

use crate::without_credentials;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("disallowed {field} {value}: {value} not in allowed set [{}]", allowed.join(" "))]
    NotAllowed { field: &'static str, value: String, allowed: Vec<String> },
    #[error("disallowed {0}: write the address without \"..\", \"%2e\" or backslashes")]
    Indirect(&'static str),
    #[error("{field} must be set, because a {by} in this namespace requires it")]
    Required { field: &'static str, by: &'static str },
    #[error("the allowed pattern {0:?} is not a regular expression")]
    BadPattern(String),
    #[error(
        "disallowed name: a Policy in this namespace requires a service account, and {AGENT_BUNDLE_PREFIX}… names agents"
    )]
    ReservedName,
    #[error("no signature of its chart has been verified, and a Policy in this namespace requires one")]
    UnverifiedChart,
}

/// The rules of one namespace. Lists are united, and the first default in order of name wins.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rules {
    policies: Vec<Arc<Policy>>,
    restrictions: Vec<Arc<GitRepoRestriction>>,
}

impl Rules {
    pub fn new(policies: &[Arc<Policy>], restrictions: &[Arc<GitRepoRestriction>]) -> Self {
        let mut rules = Self { policies: policies.to_vec(), restrictions: restrictions.to_vec() };
        rules.policies.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
        rules.restrictions.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
        rules
    }

    /// The spec with its defaults filled in, if that is allowed.
    pub fn admit_git_repo(&self, spec: &GitRepoSpec) -> Result<GitRepoSpec, Violation> {
        let restrictions = self.restrictions.iter();
        let policies = self.git_repo_policies();
        let mut spec = spec.clone();
        fill(&mut spec.service_account, restrictions.clone().map(|rule| &rule.default_service_account));
        fill(&mut spec.service_account, policies.clone().map(|rule| &rule.default_service_account));
        fill(&mut spec.client_secret_name, restrictions.clone().map(|rule| &rule.default_client_secret_name));
        fill(&mut spec.client_secret_name, policies.clone().map(|rule| &rule.default_client_secret_name));

        let namespaces = restrictions.clone().flat_map(|rule| &rule.allowed_target_namespaces);
        let has_selector = restrictions.clone().any(|rule| rule.allowed_target_namespace_selector.is_some());
        if spec.target_namespace.is_empty() && (has_selector || namespaces.clone().next().is_some()) {
            return Err(Violation::Required { field: "targetNamespace", by: "GitRepoRestriction" });
        }
        one_of("targetNamespace", &spec.target_namespace, namespaces)?;

        self.require_account(&spec.service_account)?;
        let accounts = restrictions.clone().flat_map(|rule| &rule.allowed_service_accounts);
        one_of("serviceAccount", &spec.service_account, accounts.chain(self.allowed_accounts()))?;

        matches_one("repo", &spec.repo, self.repo_patterns())?;
        self.check_client_secret(&spec.client_secret_name)?;
        Ok(spec)
    }

    pub fn check_client_secret(&self, name: &str) -> Result<(), Violation> {
        one_of("clientSecretName", name, self.allowed_client_secrets())
    }

    pub fn check_submodule(&self, address: &str) -> Result<(), Violation> {
        matches_one("submodule", address, self.repo_patterns())
    }

    /// For a chart that a commit names. `repo` is empty if `chart` is an address.
    pub fn check_chart(&self, repo: &str, chart: &str) -> Result<(), Violation> {
        let servers = self.repo_patterns().chain(self.helm_repo_patterns());
        if repo.is_empty() {
            return matches_one("helm chart", chart, servers.chain(self.chart_patterns()));
        }
        matches_one("helm repo", repo, servers)?;
        matches_one("helm chart", chart, self.chart_patterns())
    }

    /// For the `reference` of a Secret for OCI storage, to which the hub and agents make requests.
    pub fn check_storage(&self, reference: &str) -> Result<(), Violation> {
        matches_one("OCI storage", &format!("oci://{reference}"), self.repo_patterns().chain(self.helm_repo_patterns()))
    }

    /// Where the namespace's repositories are limited, the hub must not be made to post to any address either.
    pub fn allows_notification(&self, address: &str) -> bool {
        let own = self.git_repo_policies().flat_map(|rule| &rule.allowed_notification_patterns).map(Pattern::whole);
        matches_one("notification", address, own.chain(self.repo_patterns())).is_ok()
    }

    /// `image` names its registry. A pattern for repositories or charts allows it as `oci://IMAGE`.
    pub fn check_image_scan(&self, image: &str, secret: Option<&NameReference>) -> Result<(), Violation> {
        one_of("secretRef", secret.map_or("", |secret| &secret.name), self.allowed_client_secrets())?;
        let own = self.git_repo_policies().flat_map(|rule| &rule.allowed_image_patterns).map(Pattern::whole);
        let all = own.chain(self.repo_patterns()).chain(self.helm_repo_patterns());
        matches_one("image", &format!("oci://{image}"), all.clone()).or_else(|_| matches_one("image", image, all))
    }

    /// The hub gives agents their own upgrades under these names, and exempts them from an uninstall.
    pub fn check_bundle_name(&self, name: &str) -> Result<(), Violation> {
        if self.requires_account() && name.starts_with(AGENT_BUNDLE_PREFIX) {
            return Err(Violation::ReservedName);
        }
        Ok(())
    }

    /// The spec with its defaults filled in, if that is allowed.
    pub fn admit_helm_op(&self, spec: &HelmOpSpec) -> Result<HelmOpSpec, Violation> {
        let mut spec = spec.clone();
        fill(
            &mut spec.bundle.options.service_account,
            self.helm_op_policies().map(|rule| &rule.default_service_account),
        );
        fill(&mut spec.helm_secret_name, self.helm_op_policies().map(|rule| &rule.default_helm_secret_name));
        self.check_accounts(&spec.bundle)?;
        self.check_downloads(&spec.bundle, &spec.helm_secret_name)?;
        Ok(spec)
    }

    /// The last line of defence: a Bundle may be written by hand, and `fleet.yaml` may name accounts of its own.
    pub fn check_bundle(&self, spec: &BundleSpec) -> Result<(), Violation> {
        self.check_accounts(spec)?;
        let requires_signed_charts = self.verification().any(|(_, rule)| !rule.chart_keys.is_empty());
        let is_unverified =
            |options: &BundleDeploymentOptions| options.helm.is_some() && !options.has_verified_digest();
        if requires_signed_charts && spec.helm_op_options.is_some() && all_options(spec).any(is_unverified) {
            return Err(Violation::UnverifiedChart);
        }
        spec.helm_op_options.as_ref().map_or(Ok(()), |options| self.check_downloads(spec, &options.helm_op_secret_name))
    }

    /// A restriction binds only GitRepos, so the accounts that their `fleet.yaml` files name are checked apart.
    pub fn check_git_bundle(&self, spec: &BundleSpec) -> Result<(), Violation> {
        let allowed = self.restrictions.iter().flat_map(|rule| &rule.allowed_service_accounts);
        let allowed = allowed.chain(self.allowed_accounts());
        all_options(spec).try_for_each(|options| one_of("serviceAccount", &options.service_account, allowed.clone()))
    }

    /// The signatures that Policies require, each with its Policy's name.
    pub fn verification(&self) -> impl Iterator<Item = (&str, &VerificationPolicy)> {
        self.policies
            .iter()
            .filter_map(|policy| Some((policy.metadata.name.as_deref().unwrap_or_default(), policy.verify.as_ref()?)))
    }

    /// Sets the options that only the agent can enforce.
    pub fn constrain(&self, options: &mut BundleDeploymentOptions) {
        if self.requires_account() && !self.policies.iter().any(|policy| policy.allow_namespace_creation) {
            options.create_namespace = Some(false);
        }
        let selectors = self.restrictions.iter().filter_map(|rule| rule.allowed_target_namespace_selector.clone());
        let merged = selectors.reduce(|mut merged, next| {
            merged.match_labels.extend(next.match_labels);
            for expression in next.match_expressions {
                if !merged.match_expressions.contains(&expression) {
                    merged.match_expressions.push(expression);
                }
            }
            merged
        });
        if merged.is_some() {
            options.allowed_target_namespace_selector = merged;
        }
    }

    fn check_accounts(&self, spec: &BundleSpec) -> Result<(), Violation> {
        self.require_account(&spec.options.service_account)?;
        all_options(spec)
            .try_for_each(|options| one_of("serviceAccount", &options.service_account, self.allowed_accounts()))
    }

    /// Checks the charts that agents are told to download, those of single targets too.
    fn check_downloads(&self, spec: &BundleSpec, secret_name: &str) -> Result<(), Violation> {
        let policies = self.helm_op_policies();
        one_of("helmSecretName", secret_name, policies.flat_map(|rule| &rule.allowed_helm_secret_names))?;
        let repos = self.helm_repo_patterns();
        let charts = self.chart_patterns();
        for helm in all_options(spec).filter_map(|options| options.helm.as_ref()) {
            matches_one("helm repo", &helm.repo, repos.clone())?;
            matches_one("helm chart", &helm.chart, charts.clone())?;
            // An archive's URL needs no repo, and must not be a way around the only list there is.
            if helm.chart.contains("://") && charts.clone().next().is_none() {
                matches_one("helm chart", &helm.chart, repos.clone())?;
            }
        }
        Ok(())
    }

    fn require_account(&self, account: &str) -> Result<(), Violation> {
        if account.is_empty() && self.requires_account() {
            return Err(Violation::Required { field: "serviceAccount", by: "Policy" });
        }
        Ok(())
    }

    fn requires_account(&self) -> bool {
        self.policies.iter().any(|policy| policy.require_service_account)
    }

    fn allowed_accounts(&self) -> impl Iterator<Item = &String> + Clone {
        self.policies.iter().flat_map(|policy| &policy.allowed_service_accounts)
    }

    fn allowed_client_secrets(&self) -> impl Iterator<Item = &String> {
        let of_restrictions = self.restrictions.iter().flat_map(|rule| &rule.allowed_client_secret_names);
        of_restrictions.chain(self.git_repo_policies().flat_map(|rule| &rule.allowed_client_secret_names))
    }

    fn repo_patterns(&self) -> impl Iterator<Item = Pattern<'_>> + Clone {
        let anywhere = self.restrictions.iter().flat_map(|rule| &rule.allowed_repo_patterns);
        let whole = self.git_repo_policies().flat_map(|rule| &rule.allowed_repo_patterns);
        anywhere.map(|text| Pattern { text, whole: false }).chain(whole.map(Pattern::whole))
    }

    fn helm_repo_patterns(&self) -> impl Iterator<Item = Pattern<'_>> + Clone {
        self.helm_op_policies().flat_map(|rule| &rule.allowed_helm_repo_patterns).map(Pattern::whole)
    }

    fn chart_patterns(&self) -> impl Iterator<Item = Pattern<'_>> + Clone {
        self.helm_op_policies().flat_map(|rule| &rule.allowed_chart_patterns).map(Pattern::whole)
    }

    fn git_repo_policies(&self) -> impl Iterator<Item = &GitRepoPolicy> + Clone {
        self.policies.iter().filter_map(|policy| policy.git_repo.as_ref())
    }

    fn helm_op_policies(&self) -> impl Iterator<Item = &HelmOpPolicy> + Clone {
        self.policies.iter().filter_map(|policy| policy.helm_op.as_ref())
    }
}

fn all_options(spec: &BundleSpec) -> impl Iterator<Item = &BundleDeploymentOptions> {
    iter::once(&spec.options).chain(spec.targets.iter().map(|target| &target.options))
}

fn fill<'a>(value: &mut String, mut defaults: impl Iterator<Item = &'a String>) {
    if value.is_empty() {
        *value = defaults.find(|default| !default.is_empty()).cloned().unwrap_or_default();
    }
}

fn one_of<'a>(field: &'static str, value: &str, allowed: impl Iterator<Item = &'a String>) -> Result<(), Violation> {
    let allowed: Vec<_> = allowed.cloned().collect();
    if value.is_empty() || allowed.is_empty() || allowed.iter().any(|allowed| allowed == value) {
        return Ok(());
    }
    Err(Violation::NotAllowed { field, value: value.to_owned(), allowed })
}

struct Pattern<'a> {
    text: &'a String,
    whole: bool,
}

impl<'a> Pattern<'a> {
    fn whole(text: &'a String) -> Self {
        Self { text, whole: true }
    }

    fn matches(&self, value: &str) -> Result<bool, Violation> {
        let regex = if self.whole { Regex::new(&format!("^(?:{})$", self.text)) } else { Regex::new(self.text) };
        Ok(self.text == value || regex.map_err(|_| Violation::BadPattern(self.text.clone()))?.is_match(value))
    }
}

/// `https://host/allowed/../other` fits a pattern for `allowed`, and fetches `other`. URLs drop tabs and line breaks.
pub fn is_indirect(address: &str) -> bool {
    let is_odd = |character: char| character == '\\' || character.is_control();
    address.contains("..") || address.to_lowercase().contains("%2e") || address.contains(is_odd)
}

fn matches_one<'a>(
    field: &'static str,
    value: &str,
    patterns: impl Iterator<Item = Pattern<'a>>,
) -> Result<(), Violation> {
    let patterns: Vec<_> = patterns.collect();
    if value.is_empty() || patterns.is_empty() {
        return Ok(());
    }
    if is_indirect(value) {
        return Err(Violation::Indirect(field));
    }
    for pattern in &patterns {
        if pattern.matches(value)? {
            return Ok(());
        }
    }
    Err(Violation::NotAllowed {
        field,
        value: without_credentials(value),
        allowed: patterns.iter().map(|pattern| pattern.text.clone()).collect(),
    })
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde::de::DeserializeOwned;

    use super::*;

    fn parse<T: DeserializeOwned>(yaml: &str) -> T {
        serde_json::from_value(fleet_gocompat::yaml::parse(yaml).unwrap()).unwrap()
    }

    fn rules(policies: &str, restrictions: &str) -> Rules {
        Rules::new(&parse::<Vec<_>>(&format!("[{policies}]")), &parse::<Vec<_>>(&format!("[{restrictions}]")))
    }

    fn check<T>(outcome: Result<T, Violation>, expected: &str) {
        let verdict = outcome.map_or_else(|violation| violation.to_string(), |_| "allowed".into());
        assert!(verdict.starts_with(expected), "{verdict}");
    }

    #[rstest]
    #[case("", "", "repo: x", "allowed")]
    #[case("{requireServiceAccount: true}, {}", "", "repo: x", "serviceAccount must be set")]
    #[case("{allowedServiceAccounts: [a]}", "{allowedServiceAccounts: [b]}", "{repo: x, serviceAccount: a}", "allowed")]
    #[case(
        "{allowedServiceAccounts: [a, b]}",
        "",
        "{repo: x, serviceAccount: c}",
        "disallowed serviceAccount c: c not in allowed set [a b]"
    )]
    #[case("{allowedServiceAccounts: [a]}", "{defaultServiceAccount: c}", "repo: x", "disallowed serviceAccount c")]
    #[case("", "{allowedRepoPatterns: [team]}", "repo: https://h/team/a", "allowed")]
    #[case(
        "{gitRepo: {allowedRepoPatterns: ['x|team']}}",
        "",
        "repo: https://me:pw@h/team",
        "disallowed repo https://h/team:"
    )]
    #[case(
        "{gitRepo: {allowedRepoPatterns: ['https://h/team/.*']}}",
        "",
        "repo: https://h/team/%2E./other",
        "disallowed repo: write"
    )]
    #[case("{gitRepo: {allowedRepoPatterns: ['[']}}", "", "repo: x", "the allowed pattern")]
    #[case("", "{allowedTargetNamespaces: [a]}", "repo: x", "targetNamespace must be set")]
    #[case("", "{allowedTargetNamespaceSelector: {}}", "repo: x", "targetNamespace must be set")]
    #[case("", "{allowedTargetNamespaces: [a]}", "{repo: x, targetNamespace: b}", "disallowed targetNamespace b")]
    #[case(
        "{gitRepo: {allowedClientSecretNames: [a]}}",
        "",
        "{repo: x, clientSecretName: b}",
        "disallowed clientSecretName b"
    )]
    fn git_repos(#[case] policies: &str, #[case] restrictions: &str, #[case] spec: &str, #[case] expected: &str) {
        check(rules(policies, restrictions).admit_git_repo(&parse(spec)), expected);
    }

    #[test]
    fn the_first_default_wins_and_a_restriction_comes_first() {
        let policies = "{metadata: {name: b}, gitRepo: {defaultServiceAccount: b, defaultClientSecretName: b}},
                        {metadata: {name: a}, gitRepo: {defaultServiceAccount: a, defaultClientSecretName: a}}";
        let spec = rules(policies, "{defaultServiceAccount: c}").admit_git_repo(&parse("repo: x")).unwrap();
        assert_eq!((spec.service_account.as_str(), spec.client_secret_name.as_str()), ("c", "a"));
    }

    #[rstest]
    #[case("helm: {repo: 'https://h/a', chart: web}", "allowed")]
    #[case("helm: {repo: 'https://other/a', chart: web}", "disallowed helm repo")]
    #[case("helm: {chart: 'https://other/web.tgz'}", "disallowed helm chart")]
    #[case("{helm: {repo: 'https://h/a'}, targets: [{helm: {repo: 'https://other/a'}}]}", "disallowed helm repo")]
    #[case("targets: [{serviceAccount: admin}]", "disallowed serviceAccount admin")]
    #[case("helmSecretName: theirs", "disallowed helmSecretName theirs")]
    fn helm_ops(#[case] spec: &str, #[case] expected: &str) {
        let policy = "{requireServiceAccount: true, allowedServiceAccounts: [a], helmOp: {defaultServiceAccount: a,
                       allowedHelmSecretNames: [ours], allowedHelmRepoPatterns: ['https://h/.*']}}";
        check(rules(policy, "").admit_helm_op(&parse(spec)), expected);
    }

    #[rstest]
    #[case("serviceAccount: a", "allowed")]
    #[case("{}", "serviceAccount must be set")]
    #[case("{serviceAccount: a, targets: [{serviceAccount: admin}]}", "disallowed serviceAccount admin")]
    #[case("{serviceAccount: a, helmOpOptions: {}, helm: {chart: other}}", "disallowed helm chart other")]
    fn bundles(#[case] spec: &str, #[case] expected: &str) {
        let policy =
            "{requireServiceAccount: true, allowedServiceAccounts: [a], helmOp: {allowedChartPatterns: [web]}}";
        check(rules(policy, "").check_bundle(&parse(spec)), expected);
    }

    #[test]
    fn a_customization_cannot_name_an_account_that_a_restriction_forbids() {
        let bundle = parse("{serviceAccount: a, targets: [{serviceAccount: admin}]}");
        check(rules("", "{allowedServiceAccounts: [a]}").check_git_bundle(&bundle), "disallowed serviceAccount admin");
    }

    #[rstest]
    #[case("", "https://any", "web", "allowed")]
    #[case("gitRepo: {allowedRepoPatterns: ['https://git/.*']}", "https://git/charts", "web", "allowed")]
    #[case("gitRepo: {allowedRepoPatterns: ['https://git/.*']}", "https://other", "web", "disallowed helm repo")]
    #[case("gitRepo: {allowedRepoPatterns: ['https://git/.*']}", "", "https://other/a.tgz", "disallowed helm chart")]
    #[case("helmOp: {allowedHelmRepoPatterns: ['oci://r/.*']}", "oci://r/web", "", "allowed")]
    #[case("helmOp: {allowedHelmRepoPatterns: ['oci://r/.*']}", "", "oci://s/web", "disallowed helm chart")]
    #[case("helmOp: {allowedChartPatterns: [web]}", "https://any", "db", "disallowed helm chart db")]
    fn charts_of_a_commit(#[case] policy: &str, #[case] repo: &str, #[case] chart: &str, #[case] expected: &str) {
        check(rules(&format!("{{{policy}}}"), "").check_chart(repo, chart), expected);
    }

    #[rstest]
    #[case("", true)]
    #[case("allowedRepoPatterns: ['https://git/.*']", false)]
    #[case("allowedNotificationPatterns: ['https://other/.*']", false)]
    #[case("allowedRepoPatterns: ['https://git/.*'], allowedNotificationPatterns: ['https://chat/.*']", true)]
    fn notifications(#[case] policy: &str, #[case] expected: bool) {
        assert_eq!(rules(&format!("{{gitRepo: {{{policy}}}}}"), "").allows_notification("https://chat/a"), expected);
    }

    #[test]
    fn the_agent_is_told_what_it_must_enforce() {
        let restrictions = "{allowedTargetNamespaceSelector: {matchLabels: {a: x}}},
                            {allowedTargetNamespaceSelector: {matchLabels: {b: x}}}";
        let mut options = parse("{createNamespace: true, allowedTargetNamespaceSelector: {}}");
        rules("{requireServiceAccount: true}", restrictions).constrain(&mut options);
        assert_eq!(
            options,
            parse("{createNamespace: false, allowedTargetNamespaceSelector: {matchLabels: {a: x, b: x}}}")
        );
    }
}
