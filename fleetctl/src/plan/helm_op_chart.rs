//! Downloads a HelmOp's chart as its agents do, with the credential that this user may read on the hub.

use anyhow::{Context, Result};
use fleet_charts::{Access, Charts, Reference};
use fleet_crds::{HelmOpOptions, HelmOptions};
use fleet_render::Files;
use fleet_sources::data_of;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, ResourceExt};

/// How a HelmOp's agents reach its chart.
pub struct ChartAccess {
    /// Where the Secret is: beside the Bundle, or as a copy beside the deployment.
    namespace: String,
    options: HelmOpOptions,
}

impl ChartAccess {
    pub fn of(holder: &impl ResourceExt, options: &Option<HelmOpOptions>) -> Option<Self> {
        Some(Self { namespace: holder.namespace().unwrap_or_default(), options: options.clone()? })
    }
}

pub async fn download(
    charts: &Charts,
    helm: &HelmOptions,
    access: &ChartAccess,
    hub: Option<&Client>,
) -> Result<Files> {
    let access = credential(access, hub).await?;
    let reference = Reference { repo: helm.repo.clone(), chart: helm.chart.clone(), version: helm.version.clone() };
    let reference = reference.at_digest(&helm.verified_digest)?;
    let charts = charts.clone();
    let chart = tokio::task::spawn_blocking(move || charts.download(&reference, &access)).await??;
    let folder = helm.download_folder();
    Ok(chart.files.iter().map(|(name, bytes)| (format!("{folder}/{name}"), bytes.clone())).collect())
}

async fn credential(ChartAccess { namespace, options }: &ChartAccess, hub: Option<&Client>) -> Result<Access> {
    let name = &options.helm_op_secret_name;
    let mut access = Access::default();
    if !name.is_empty() {
        let secrets = Api::<Secret>::namespaced(hub.context("its Secret is on the hub")?.clone(), namespace);
        let secret = secrets.get(name).await.with_context(|| format!("cannot read the Secret {name}"))?;
        access = Access::from_secret(&data_of(&secret)).with_context(|| format!("the Secret {name}"))?;
    }
    access.tls.extend(options.helm_op_insecure_skip_tls_verify, &options.helm_op_ca_bundle.0);
    Ok(access)
}
