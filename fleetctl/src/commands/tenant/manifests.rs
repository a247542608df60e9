//! The objects that make a tenant. Pure.

use std::collections::BTreeMap;

use fleet_crds::{Bundle, BundleNamespaceMapping, ClusterMatcher, Policy, labels};
use fleet_registration::DEFAULT_NAMESPACE;
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use kube::Resource;
use kube::api::ApiResource;
use serde_json::{Value, json};

const RBAC: &str = "rbac.authorization.k8s.io";
const FLEET: &str = "fleet.cattle.io";

pub struct Tenant {
    pub name: String,
    pub users: Vec<String>,
    pub groups: Vec<String>,
    /// Empty allows every address.
    pub allowed_urls: Vec<String>,
    /// The hub's namespace in which the Clusters are.
    pub cluster_namespace: String,
    pub clusters: Vec<ClusterMatcher>,
    /// By cluster, where its agent does not run in the usual namespace.
    pub other_agent_namespaces: BTreeMap<String, String>,
    /// What it gets on each cluster.
    pub namespaces: Vec<String>,
    pub takes_ownership: bool,
}

pub struct Manifest {
    pub resource: ApiResource,
    pub body: Value,
}

impl Tenant {
    /// The name of its service account on the clusters, and of its objects on the hub.
    pub fn account(&self) -> String {
        format!("tenant-{}", self.name)
    }

    /// In an order in which the team has no right before it has its limits.
    pub fn manifests(&self) -> Vec<Manifest> {
        let account = self.account();
        let own = Some(self.name.as_str());
        vec![
            self.manifest::<Namespace>(None, &self.name, json!({})),
            self.manifest::<Policy>(own, &account, self.policy()),
            self.manifest::<BundleNamespaceMapping>(own, &account, self.mapping()),
            self.manifest::<Bundle>(Some(&self.cluster_namespace), &account, self.bundle()),
            self.manifest::<Role>(own, &account, role()),
            self.manifest::<RoleBinding>(own, &account, self.role_binding()),
        ]
    }

    fn manifest<K: Resource<DynamicType = ()>>(
        &self,
        namespace: Option<&str>,
        name: &str,
        mut body: Value,
    ) -> Manifest {
        let resource = ApiResource::erase::<K>(&());
        body["apiVersion"] = json!(resource.api_version);
        body["kind"] = json!(resource.kind);
        body["metadata"] = json!({"name": name, "labels": {labels::TENANT: self.name}});
        if let Some(namespace) = namespace {
            body["metadata"]["namespace"] = json!(namespace);
        }
        Manifest { resource, body }
    }

    fn policy(&self) -> Value {
        let account = self.account();
        let mut policy = json!({
            "requireServiceAccount": true,
            "allowedServiceAccounts": [account],
            "gitRepo": {"defaultServiceAccount": account},
            "helmOp": {"defaultServiceAccount": account},
        });
        if !self.allowed_urls.is_empty() {
            // Notifications may go where repositories may be.
            let patterns: Vec<_> = self.allowed_urls.iter().map(|url| at_or_below(url)).collect();
            policy["gitRepo"]["allowedRepoPatterns"] = json!(patterns);
            policy["helmOp"]["allowedHelmRepoPatterns"] = json!(patterns);
        }
        policy
    }

    fn mapping(&self) -> Value {
        json!({
            "bundleSelector": {},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self.cluster_namespace}},
            "clusters": self.clusters,
        })
    }

    /// A chart, because the account must be in the agent's namespace, which is not the same on every cluster.
    fn bundle(&self) -> Value {
        let chart = format!("apiVersion: v2\nname: {}\nversion: 1.0.0\n", self.account());
        let exceptions = self.other_agent_namespaces.iter();
        let exceptions =
            exceptions.map(|(name, namespace)| json!({"clusterName": name, "defaultNamespace": namespace}));
        let targets: Vec<_> = exceptions.chain(self.clusters.iter().map(|matcher| json!(matcher))).collect();
        json!({"spec": {
            "defaultNamespace": DEFAULT_NAMESPACE,
            "helm": {"takeOwnership": self.takes_ownership},
            "resources": [
                {"name": "Chart.yaml", "content": chart},
                {"name": "templates/tenant.yaml", "content": self.template()},
            ],
            "targets": targets,
            "targetRestrictions": self.clusters,
        }})
    }

    fn template(&self) -> String {
        let account = self.account();
        let mut template = include_str!("account.yaml").replace("$ACCOUNT", &account);
        for namespace in &self.namespaces {
            template += &include_str!("namespace.yaml").replace("$ACCOUNT", &account).replace("$NAMESPACE", namespace);
        }
        template
    }

    fn role_binding(&self) -> Value {
        let users = self.users.iter().map(|name| json!({"apiGroup": RBAC, "kind": "User", "name": name}));
        let groups = self.groups.iter().map(|name| json!({"apiGroup": RBAC, "kind": "Group", "name": name}));
        json!({
            "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": self.account()},
            "subjects": users.chain(groups).collect::<Vec<_>>(),
        })
    }
}

fn role() -> Value {
    let read = ["get", "list", "watch"];
    let write = ["get", "list", "watch", "create", "update", "patch", "delete"];
    json!({"rules": [
        {"apiGroups": [FLEET], "resources": ["gitrepos", "helmops"], "verbs": write},
        {"apiGroups": [""], "resources": ["secrets", "configmaps"], "verbs": write},
        {"apiGroups": [FLEET], "resources": ["bundles", "imagescans", "policies"], "verbs": read},
        {"apiGroups": ["", "events.k8s.io"], "resources": ["events"], "verbs": read},
    ]})
}

/// A pattern for a whole address. `https://host/shop` does not allow `https://host/shop-b`.
fn at_or_below(url: &str) -> String {
    let rest = if url.ends_with(':') { ".*" } else { r"(\.git)?(/.*)?" };
    // On a bare host, `.git` would make another host's name.
    let is_bare_host = url.trim_end_matches('/').split_once("://").is_some_and(|(_, rest)| !rest.contains('/'));
    let rest = if is_bare_host { "(/.*)?" } else { rest };
    format!("{}{rest}", regex::escape(url.trim_end_matches('/')))
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    #[rstest]
    #[case("https://git.example/shop", "https://git.example/shop/web.git", true)]
    #[case("https://git.example/shop/", "https://git.example/shop.git", true)]
    #[case("https://git.example/shop", "https://git.example/shop-b/web", false)]
    #[case("https://git.example", "https://git.example/any", true)]
    #[case("https://git.example", "https://git.example.git/any", false)]
    #[case("https://git.example", "https://git.example@other.example/any", false)]
    #[case("https://git.example", "https://git-example/any", false)]
    #[case("git@git.example:", "git@git.example:shop/web.git", true)]
    fn an_allowed_url_ends_with_a_host_or_a_folder(#[case] allowed: &str, #[case] url: &str, #[case] expected: bool) {
        let pattern = regex::Regex::new(&format!("^(?:{})$", super::at_or_below(allowed))).unwrap();
        assert_eq!(pattern.is_match(url), expected);
    }
}
