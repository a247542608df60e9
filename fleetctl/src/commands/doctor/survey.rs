//! Reads the hub's objects a page at a time, and keeps only what is found in them.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use fleet_crds::{
    Bundle, BundleDeployment, BundleRemoval, Cluster, ClusterGroup, ClusterRegistrationToken, GitRepo, HelmOp,
    ImageScan, Key, Schedule, labels,
};
use fleet_sources::GitDefaults;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;

use super::finding::{Check, CheckGroups, problem, warning};
use super::forecast::Forecast;
use super::next_change::{self, BundleContents};
use super::permissions::{self, Permissions};
use super::{hand_back, image_updates, takeover};
use crate::repository::preview::CONCURRENCY;

/// Small, because Bundles hold their files.
const PAGE_SIZE: u32 = 50;

#[derive(Default)]
pub struct Survey {
    /// What is in use that fleet-rs lacks, or would treat differently.
    pub incompatibilities: Vec<Check>,
    pub hand_back: Vec<Check>,
    pub has_schedules: bool,
}

struct HubReader<'a> {
    client: &'a Client,
    scope: Option<&'a str>,
    found: Survey,
}

/// What one object adds to the [`Survey`].
#[derive(Default)]
struct Findings {
    incompatibilities: Vec<Check>,
    hand_back: Vec<Check>,
}

impl Findings {
    fn for_takeover(incompatibilities: Vec<Check>) -> Self {
        Self { incompatibilities, hand_back: Vec::new() }
    }
}

impl Survey {
    /// Without `git`, no repository is fetched.
    pub async fn of(client: &Client, scope: Option<&str>, runs_fleet: bool, git: Option<GitDefaults>) -> Result<Self> {
        let mut hub = HubReader { client, scope, found: Self::default() };
        let mut forecast = Forecast::default();
        let mut has_schedules = false;
        let mut permissions = Permissions::new(client);
        let mut git_repos = BTreeMap::new();
        hub.each(async |mut git_repo: GitRepo| {
            let mut incompatibilities = takeover::git_repo(&git_repo);
            incompatibilities.extend(permissions.of_git_repo(&git_repo).await);
            let hand_back = hand_back::git_repo(&git_repo);
            git_repo.status.common = Default::default();
            git_repos.insert(Key::of(&git_repo), git_repo);
            Findings { incompatibilities, hand_back }
        })
        .await?;
        hub.each(async |helm_op: HelmOp| {
            let mut incompatibilities = takeover::helm_op(&helm_op);
            incompatibilities.extend(permissions.of_helm_op(&helm_op).await);
            Findings { incompatibilities, hand_back: hand_back::source(&helm_op.status.common) }
        })
        .await?;
        hub.each(async |token: ClusterRegistrationToken| Findings::for_takeover(permissions::of_token(&token))).await?;
        hub.each(async |scan: ImageScan| {
            let mut incompatibilities = permissions.of_image_scan(&scan).await;
            let git_repo = git_repos.get(&Key::new(&Key::of(&scan).namespace, &scan.spec.gitrepo_name));
            incompatibilities.extend(git_repo.and_then(|git_repo| image_updates::of_commits(git_repo, runs_fleet)));
            Findings::for_takeover(incompatibilities)
        })
        .await?;
        hub.each(async |_: BundleRemoval| Findings {
            incompatibilities: Vec::new(),
            hand_back: vec![hand_back::open_removal()],
        })
        .await?;
        hub.each(async |schedule: Schedule| {
            has_schedules = true;
            Findings::for_takeover(takeover::schedule(&schedule))
        })
        .await?;
        hub.each(async |group: ClusterGroup| {
            forecast.add_group(group);
            Findings::default()
        })
        .await?;
        hub.each(async |cluster: Cluster| {
            forecast.add_cluster(&cluster);
            let mut incompatibilities = takeover::cluster(&cluster);
            incompatibilities.extend(permissions.of_cluster(&cluster).await);
            Findings { incompatibilities, hand_back: hand_back::cluster(&cluster) }
        })
        .await?;
        hub.each(async |deployment: BundleDeployment| {
            forecast.add_deployment(&deployment);
            if !runs_fleet {
                return Findings {
                    incompatibilities: next_change::of_deployment(&deployment),
                    hand_back: hand_back::deployment(&deployment),
                };
            }
            Findings::for_takeover(takeover::deployment(&deployment))
        })
        .await?;
        let mut outdated = BTreeMap::<Key, BTreeMap<String, BundleContents>>::new();
        hub.each(async |mut bundle: Bundle| {
            let mut incompatibilities = takeover::bundle(&bundle);
            if let Err(error) = crate::oci_storage::inline(client, &mut bundle).await {
                let finding = format!("its files were not checked: {}", fleet_client::describe(&error));
                incompatibilities.push(warning(finding, "Run this where its OCI storage can be reached."));
            }
            incompatibilities.extend(permissions.of_bundle(&bundle).await);
            let hand_back = hand_back::bundle(&bundle);
            if !runs_fleet && fleet_bundle::is_read_by_current_rules(&bundle) {
                return Findings { incompatibilities, hand_back };
            }
            let source =
                labels::get(&bundle, labels::REPO_NAME).map(|name| Key::new(&Key::of(&bundle).namespace, name));
            if let Some(git_repo) = source.and_then(|source| git_repos.get(&source)) {
                outdated
                    .entry(Key::of(git_repo))
                    .or_default()
                    .insert(bundle.name_any(), BundleContents::of(&bundle.spec));
                incompatibilities.extend(permissions::of_outdated_bundle(&bundle, &git_repo.spec, &forecast));
            }
            match restore_values(client, &mut bundle).await {
                Ok(()) => {
                    incompatibilities.extend(forecast.of(&bundle, runs_fleet));
                    incompatibilities.extend(next_change::of_stored(&bundle, runs_fleet));
                }
                Err(error) => {
                    incompatibilities.push(warning(format!("{error}, so a redeploy cannot be ruled out"), ""))
                }
            }
            Findings { incompatibilities, hand_back }
        })
        .await?;
        if let Some(git) = git {
            hub.read_repositories(&git_repos, &outdated, &forecast, &mut permissions, &git).await;
        }
        Ok(Self { has_schedules, ..hub.found })
    }
}

impl HubReader<'_> {
    async fn each<K>(&mut self, mut check_object: impl AsyncFnMut(K) -> Findings) -> Result<()>
    where
        K: Resource<DynamicType = ()> + DeserializeOwned,
    {
        let kind = K::kind(&());
        let plural = K::plural(&());
        let (api, mut page) = self.listing::<K>();
        let mut incompatibilities = CheckGroups::default();
        let mut hand_back = CheckGroups::default();
        loop {
            let list = match api.list(&page).await {
                Ok(list) => list,
                // Fleet lacks one of our kinds, and its older versions some more.
                Err(kube::Error::Api(status)) if status.code == 404 => break,
                Err(kube::Error::Api(status)) if status.code == 403 => {
                    let unchecked = || problem(format!("{plural} were not checked"), "Get the right to list them.");
                    self.found.incompatibilities.push(unchecked());
                    self.found.hand_back.push(unchecked());
                    break;
                }
                Err(error) => return Err(error).with_context(|| format!("cannot list {plural}")),
            };
            for object in list.items {
                let findings = match object.clone().try_parse() {
                    Ok(parsed) => check_object(parsed).await,
                    Err(_) => Findings::for_takeover(vec![takeover::unreadable()]),
                };
                for check in findings.incompatibilities {
                    incompatibilities.add(&object, check);
                }
                for check in findings.hand_back {
                    hand_back.add(&object, check);
                }
            }
            page.continue_token = list.metadata.continue_.filter(|token| !token.is_empty());
            if page.continue_token.is_none() {
                break;
            }
        }
        self.found.incompatibilities.extend(incompatibilities.into_checks(&kind));
        self.found.hand_back.extend(hand_back.into_checks(&kind));
        Ok(())
    }

    async fn read_repositories(
        &mut self,
        git_repos: &BTreeMap<Key, GitRepo>,
        outdated: &BTreeMap<Key, BTreeMap<String, BundleContents>>,
        forecast: &Forecast,
        permissions: &mut Permissions,
        git: &GitDefaults,
    ) {
        let client = self.client;
        let mut due = Vec::new();
        for (key, git_repo) in git_repos {
            // If the rules could not be listed, the GitRepo has a warning already.
            if let Some(stored) = outdated.get(key)
                && let Ok(rules) = permissions.rules(&key.namespace).await
            {
                due.push((git_repo, rules, stored));
            }
        }
        let readings = due.into_iter().map(|(git_repo, rules, stored)| async move {
            (git_repo, next_change::of_git_repo(git_repo, rules, stored, forecast, client, git.clone()).await)
        });
        let mut groups = CheckGroups::default();
        for (git_repo, checks) in stream::iter(readings).buffered(CONCURRENCY).collect::<Vec<_>>().await {
            checks.into_iter().for_each(|check| groups.add(git_repo, check));
        }
        self.found.incompatibilities.extend(groups.into_checks("GitRepo"));
    }

    fn listing<K: Resource<DynamicType = ()>>(&self) -> (Api<DynamicObject>, ListParams) {
        let resource = ApiResource::erase::<K>(&());
        let page = ListParams::default().limit(PAGE_SIZE);
        let everywhere = Api::all_with(self.client.clone(), &resource);
        match self.scope {
            None => (everywhere, page),
            // These lie in their cluster's namespace.
            Some(scope) if ["BundleDeployment", "BundleRemoval"].contains(&resource.kind.as_str()) => {
                (everywhere, page.labels(&format!("{}={scope}", labels::BUNDLE_NAMESPACE)))
            }
            Some(scope) => (Api::namespaced_with(self.client.clone(), scope, &resource), page),
        }
    }
}

async fn restore_values(client: &Client, bundle: &mut Bundle) -> Result<()> {
    const FAILURE: &str = "the Secret with the Helm values cannot be read";
    if bundle.spec.values_hash.is_empty() {
        return Ok(());
    }
    let secrets = Api::<Secret>::namespaced(client.clone(), &bundle.namespace().unwrap_or_default());
    let data = secrets.get(&bundle.name_any()).await.context(FAILURE)?.data.unwrap_or_default();
    fleet_bundle::values::restore(&mut bundle.spec, &data).context(FAILURE)
}
