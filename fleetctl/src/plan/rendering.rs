//! Renders each version once, or once for each kind of cluster and each revision if it reads those.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use fleet_apply::values_from;
use fleet_charts::Charts;
use fleet_crds::names;
use fleet_render::{Files, Request};
use futures::{StreamExt, stream};
use kube::Client;

use super::changes::{DeploymentChange, Version};
use super::chart_inputs::ChartInputs;
use super::clusters::Capabilities;
use super::discovery_server::DiscoveryServer;
use super::live_cluster::LiveCluster;
use super::live_inputs::{self, LiveValues, LookupProxy};
use super::masking::{Mask, MaskInputs};
use super::objects::{RenderedChange, Rendering};
use super::report::Findings;
use super::{helm_op_chart, stored};
use crate::repository::preview::{CONCURRENCY, files_of, programs_for};

/// From this many renders on, the user is told what takes so long.
const PROGRESS_THRESHOLD: usize = 40;

struct BundleFiles {
    files: Files,
    inputs: ChartInputs,
    is_encrypted: bool,
}

struct Job<'a> {
    version: &'a Arc<Version>,
    bundle_files: Result<Arc<BundleFiles>, String>,
    inputs: ChartInputs,
    /// `None` if it reads neither capabilities nor revision, or if the cluster has reported none.
    cluster: Option<&'a Arc<Capabilities>>,
    revision: u32,
    is_new: bool,
    /// `None` if it reads no objects, or if those of the cluster are not at hand.
    live: Option<&'a LiveCluster>,
    /// `None` if its `valuesFrom` are not known.
    live_values: Option<LiveValues>,
}

/// The version, the number of the capabilities, the revision and the live cluster.
type JobKey = (*const Version, Option<usize>, u32, Option<*const LiveCluster>);

#[derive(Default)]
struct Jobs<'a> {
    all: Vec<Job<'a>>,
    positions: HashMap<JobKey, usize>,
    /// By the name of the Content, or for a HelmOp by that of its chart's folder.
    files_by_origin: HashMap<String, Result<Arc<BundleFiles>, String>>,
    charts: Charts,
    inputs_of_values: HashMap<*const Version, ChartInputs>,
}

/// The positions in `Jobs::all` of the jobs that render the two sides of one change.
#[derive(Clone, Copy, Default)]
struct JobPositions {
    old: Option<usize>,
    new: Option<usize>,
}

/// The renderings of each change, or `None` where the new version cannot be rendered.
pub async fn all(
    changes: &[&DeploymentChange<'_>],
    hub: Option<&Client>,
    findings: &mut Findings,
) -> Result<Vec<Option<RenderedChange>>> {
    let mut jobs = Jobs::default();
    let mut all_positions = Vec::new();
    for change in changes {
        let mut positions = JobPositions::default();
        if let Some(old) = &change.old {
            positions.old = Some(jobs.add(old, change, change.revision.max(1), false, hub).await);
        }
        if let Some(new) = &change.new {
            positions.new = Some(jobs.add(new, change, change.revision.saturating_add(1), true, hub).await);
        }
        all_positions.push(positions);
    }
    if jobs.all.len() >= PROGRESS_THRESHOLD {
        note!("Rendering {} versions...", jobs.all.len());
    }
    let discovery_server = DiscoveryServer::start(jobs.all.iter().filter_map(|job| job.cluster)).await?;
    let renders = stream::iter(&jobs.all).map(|job| job.run(&discovery_server, hub)).buffered(CONCURRENCY);
    let outcomes: Vec<_> =
        renders.map(|outcome| outcome.map(Arc::new).map_err(|error| fleet_client::describe(&error))).collect().await;
    let changes = changes.iter().zip(all_positions);
    Ok(changes.map(|(change, positions)| rendered_change(change, positions, &jobs.all, &outcomes, findings)).collect())
}

/// `outcomes` has one entry for each of `jobs`.
fn rendered_change(
    change: &DeploymentChange<'_>,
    positions: JobPositions,
    jobs: &[Job<'_>],
    outcomes: &[Result<Arc<Rendering>, String>],
    findings: &mut Findings,
) -> Option<RenderedChange> {
    let cluster = [&change.cluster.key];
    let bundle = change.new.as_ref().or(change.old.as_ref())?.bundle.clone();
    let mut both_sides = [positions.new, positions.old].into_iter().flatten();
    let download_failure = both_sides.find_map(|position| jobs[position].download_failure());
    if let Some(cause) = download_failure {
        findings
            .unknown
            .add(format!("{bundle}: the objects of its chart, which cannot be downloaded: {cause}"), cluster);
    }
    // One side alone would look as if all objects were created or deleted.
    let outcome_of = |position: usize| match download_failure {
        Some(_) => Ok(Arc::new(Rendering::of(jobs[position].version))),
        None => outcomes[position].clone(),
    };
    let outcome_at = |position: Option<usize>| position.map(outcome_of).transpose();
    let new = match outcome_at(positions.new) {
        Ok(rendering) => rendering,
        Err(cause) => {
            findings.problems.add(format!("{bundle}: {cause}"), cluster);
            return None;
        }
    };
    let old = outcome_at(positions.old).unwrap_or_else(|cause| {
        findings.unknown.add(format!("{bundle}: what is deployed, so no deletion is shown: {cause}"), cluster);
        None
    });
    if let Some(position) = positions.new.or(positions.old) {
        for unknown in jobs[position].unknowns() {
            findings.unknown.add(format!("{bundle}: {unknown}"), cluster);
        }
    }
    if let Some(rendering) = &new {
        for warning in &rendering.rendered.warnings {
            findings.warnings.add(format!("{bundle}: {warning}"), cluster);
        }
    }
    let protects_objects = change.source.brake.as_ref().is_some_and(|brake| brake.protects_objects());
    Some(RenderedChange {
        bundle,
        was_deployed: change.was_deployed,
        is_upgrade: change.old.is_some(),
        old,
        new,
        protects_objects,
    })
}

impl<'a> Jobs<'a> {
    async fn add(
        &mut self,
        version: &'a Arc<Version>,
        change: &'a DeploymentChange<'_>,
        revision: u32,
        is_new: bool,
        hub: Option<&Client>,
    ) -> usize {
        let origin = match (&version.chart_access, &version.options.helm) {
            (Some(_), Some(helm)) => helm.download_folder(),
            _ => names::content_of(&version.id).to_owned(),
        };
        let bundle_files = match self.files_by_origin.get(&origin) {
            Some(known) => known.clone(),
            None => {
                let read = bundle_files(version, &self.charts, hub).await;
                let read = read.map_err(|error| fleet_client::describe(&error));
                self.files_by_origin.entry(origin).or_insert(read).clone()
            }
        };
        // A chart may run its values as templates.
        let in_values = self.inputs_of_values.entry(Arc::as_ptr(version));
        let in_values = in_values
            .or_insert_with(|| ChartInputs::of_text(serde_json::json!(version.options.helm).to_string().as_bytes()));
        let inputs = *in_values | bundle_files.as_ref().map(|bundle_files| bundle_files.inputs).unwrap_or_default();
        let cluster = Some(&change.cluster.capabilities)
            .filter(|cluster| (inputs.reads_capabilities || inputs.reads_revision) && cluster.are_known());
        let revision = if inputs.reads_revision { revision } else { 1 };
        let reads_objects = inputs.looks_up || !values_from::keys(&version.options).is_empty();
        // A bundle that is confined to an account must not get to read with the user's rights.
        let is_confined = !version.options.service_account.is_empty();
        let live = if reads_objects && !is_confined { change.live.as_deref() } else { None };
        let key = (Arc::as_ptr(version), cluster.map(|cluster| cluster.number), revision, live.map(std::ptr::from_ref));
        let position = *self.positions.entry(key).or_insert(self.all.len());
        match self.all.get_mut(position) {
            Some(job) => job.is_new |= is_new,
            None => {
                let live_values = match live {
                    Some(live) => live_inputs::values(live, &version.options).await,
                    None => None,
                };
                self.all.push(Job { version, bundle_files, inputs, cluster, revision, is_new, live, live_values });
            }
        }
        position
    }
}

impl Job<'_> {
    async fn run(&self, discovery_server: &DiscoveryServer, hub: Option<&Client>) -> Result<Rendering> {
        let Version { bundle, options, values_in, .. } = &**self.version;
        let mut rendering = Rendering::of(self.version);
        let files = &self.bundle_files.as_ref().map_err(|cause| anyhow::anyhow!("{cause}"))?.files;
        let mut options = options.clone();
        if let Some((secret, client)) = values_in.as_ref().zip(hub) {
            options.helm.get_or_insert_default().values = stored::values_of(client, secret).await?;
        }
        let values = serde_json::json!(options.helm.as_ref().map(|helm| &helm.values));
        rendering.texts = MaskInputs::of_values(&values, self.version.has_stored_values);
        for secret in self.live_values.iter().flat_map(|values| &values.from_secrets) {
            rendering.texts.add_values(secret, true);
        }
        let proxy = match self.live {
            Some(live) if self.inputs.looks_up => Some(LookupProxy::start(live).await?),
            _ => None,
        };
        let without_objects = self.cluster.map(|cluster| discovery_server.kubeconfig(cluster));
        let request = Request {
            programs: programs_for(files, &options).await?,
            files: files.clone(),
            bundle_name: bundle.clone(),
            release_name: options.release_name(bundle),
            namespace: options.release_namespace().to_owned(),
            revision: self.revision,
            is_upgrade: self.revision > 1,
            set_id: names::set_id(bundle, ""),
            kubeconfig: proxy.as_ref().map(LookupProxy::kubeconfig).or(without_objects),
            values_from: self.live_values.as_ref().map(|values| values.all.clone()).unwrap_or_default(),
            options,
            ..Request::default()
        };
        let mut second_render = Ok(Vec::new());
        if self.inputs.is_random && self.is_new {
            second_render = fleet_render::render(request.clone()).await.map(|rendered| rendered.objects);
        }
        let rendered = fleet_render::render(request).await;
        if let Some(proxy) = proxy {
            proxy.add_secrets_to(&mut rendering.texts).await;
        }
        // Helm quotes values in its errors.
        let masked = |error: fleet_render::Error| {
            anyhow::anyhow!(Mask::of([&rendering.texts].into_iter()).message(&error.to_string()))
        };
        rendering.second_render = second_render.map_err(masked)?;
        rendering.rendered = rendered.map_err(masked)?;
        rendering.texts.add_secrets_among(&rendering.rendered.objects);
        rendering.texts.reveal_images_among(&rendering.rendered.objects);
        Ok(rendering)
    }

    /// Why a HelmOp's chart is not at hand. Its agents may well reach a server that this machine does not.
    fn download_failure(&self) -> Option<&String> {
        self.version.chart_access.as_ref().and(self.bundle_files.as_ref().err())
    }

    fn unknowns(&self) -> impl Iterator<Item = &'static str> {
        let version = self.version;
        let inputs = self.inputs;
        let lacks_values = !values_from::keys(&version.options).is_empty() && self.live_values.is_none();
        let all = [
            (inputs.looks_up && self.live.is_none(), "what `lookup` finds in the cluster; here it finds nothing"),
            (inputs.is_random, "random or timed values, which each deploy makes anew"),
            (version.has_random_values, "the random or timed values of its ${ } templates, for which others stand"),
            (lacks_values, "its valuesFrom, which only the cluster holds"),
            (
                self.bundle_files.as_ref().is_ok_and(|it| it.is_encrypted),
                "its encrypted values, for which placeholders stand",
            ),
            (
                (inputs.reads_capabilities || inputs.reads_revision) && self.cluster.is_none(),
                "the cluster's version and API list, which no agent has reported; Helm renders a first install with its defaults",
            ),
        ];
        all.into_iter().filter_map(|(applies, unknown)| applies.then_some(unknown))
    }
}

async fn bundle_files(version: &Version, charts: &Charts, hub: Option<&Client>) -> Result<Arc<BundleFiles>> {
    let files = if let Some(access) = &version.chart_access {
        let helm = version.options.helm.as_ref().context("it names no chart")?;
        helm_op_chart::download(charts, helm, access, hub).await?
    } else if let Some(bundle) = &version.files_in {
        files_of(&bundle.spec)?
    } else {
        stored::files(hub.context("its files are on the hub")?, &version.namespace, names::content_of(&version.id))
            .await?
    };
    let is_chart = fleet_render::may_need_cluster(&files, &version.options)
        || files.keys().any(|name| name.ends_with("Chart.yaml"));
    let inputs = if is_chart { ChartInputs::of_files(&files) } else { ChartInputs::default() };
    Ok(Arc::new(BundleFiles { is_encrypted: fleet_render::is_encrypted(&files), inputs, files }))
}
