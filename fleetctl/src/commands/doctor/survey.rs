//! Reads the hub's objects a page at a time, and keeps only what is found in them.

use anyhow::{Context, Result};
use fleet_crds::{
    Bundle, BundleDeployment, BundleRemoval, Cluster, ClusterGroup, GitRepo, HelmOp, ImageScan, Schedule, labels,
};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;

use super::finding::{Check, Groups, problem, warning};
use super::forecast::Forecast;
use super::{hand_back, takeover};

/// Bundles hold their files.
const PAGE_SIZE: u32 = 50;

#[derive(Default)]
pub struct Survey {
    /// What is in use that fleet-rs lacks, or would treat differently.
    pub lacking: Vec<Check>,
    pub hand_back: Vec<Check>,
    pub has_schedules: bool,
}

struct Surveyor<'a> {
    client: &'a Client,
    scope: Option<&'a str>,
    found: Survey,
}

/// Of one object: for [`Survey::lacking`], and for [`Survey::hand_back`].
type Findings = [Vec<Check>; 2];

impl Survey {
    pub async fn of(client: &Client, scope: Option<&str>, runs_fleet: bool) -> Result<Self> {
        let mut hub = Surveyor { client, scope, found: Self::default() };
        let (mut forecast, mut has_schedules) = (Forecast::default(), false);
        hub.each(async |git_repo: GitRepo| [takeover::git_repo(&git_repo), hand_back::git_repo(&git_repo)]).await?;
        hub.each(async |helm_op: HelmOp| [Vec::new(), hand_back::source(&helm_op.status.common)]).await?;
        hub.each(async |_: ImageScan| [vec![takeover::image_scan()], Vec::new()]).await?;
        hub.each(async |_: BundleRemoval| [Vec::new(), vec![hand_back::open_order()]]).await?;
        hub.each(async |schedule: Schedule| {
            has_schedules = true;
            [takeover::schedule(&schedule), Vec::new()]
        })
        .await?;
        hub.each(async |group: ClusterGroup| {
            forecast.add_group(group);
            Findings::default()
        })
        .await?;
        hub.each(async |cluster: Cluster| {
            forecast.add_cluster(&cluster);
            [takeover::cluster(&cluster), hand_back::cluster(&cluster)]
        })
        .await?;
        hub.each(async |deployment: BundleDeployment| {
            if !runs_fleet {
                return [Vec::new(), hand_back::deployment(&deployment)];
            }
            forecast.add_deployment(&deployment);
            [takeover::deployment(&deployment), Vec::new()]
        })
        .await?;
        hub.each(async |mut bundle: Bundle| {
            let (mut lacking, hand_back) = (takeover::bundle(&bundle), hand_back::bundle(&bundle));
            if runs_fleet {
                match restore_values(client, &mut bundle).await {
                    Ok(()) => lacking.extend(forecast.of(&bundle)),
                    Err(error) => lacking.push(warning(format!("{error}, so a redeploy cannot be ruled out"), "")),
                }
            }
            [lacking, hand_back]
        })
        .await?;
        Ok(Self { has_schedules, ..hub.found })
    }
}

impl Surveyor<'_> {
    async fn each<K>(&mut self, mut judge: impl AsyncFnMut(K) -> Findings) -> Result<()>
    where
        K: Resource<DynamicType = ()> + DeserializeOwned,
    {
        let (kind, plural) = (K::kind(&()), K::plural(&()));
        let (api, mut page) = self.listing::<K>();
        let mut groups = <[Groups; 2]>::default();
        loop {
            let list = match api.list(&page).await {
                Ok(list) => list,
                // Fleet lacks one of our kinds, and its older versions some more.
                Err(kube::Error::Api(status)) if status.code == 404 => break,
                Err(kube::Error::Api(status)) if status.code == 403 => {
                    let unchecked = || problem(format!("{plural} were not checked"), "Get the right to list them.");
                    self.found.lacking.push(unchecked());
                    self.found.hand_back.push(unchecked());
                    break;
                }
                Err(error) => return Err(error).with_context(|| format!("cannot list {plural}")),
            };
            for object in list.items {
                let findings = match object.clone().try_parse() {
                    Ok(parsed) => judge(parsed).await,
                    Err(_) => [vec![takeover::unreadable()], Vec::new()],
                };
                for (group, checks) in groups.iter_mut().zip(findings) {
                    checks.into_iter().for_each(|check| group.add(&object, check));
                }
            }
            page.continue_token = list.metadata.continue_.filter(|token| !token.is_empty());
            if page.continue_token.is_none() {
                break;
            }
        }
        let [lacking, hand_back] = groups.map(|group| group.into_checks(&kind));
        self.found.lacking.extend(lacking);
        self.found.hand_back.extend(hand_back);
        Ok(())
    }

    fn listing<K: Resource<DynamicType = ()>>(&self) -> (Api<DynamicObject>, ListParams) {
        let (resource, page) = (ApiResource::erase::<K>(&()), ListParams::default().limit(PAGE_SIZE));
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
