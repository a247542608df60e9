//! Renders a chart with the real Helm, which never sees the cluster's release records.

mod file_access;
mod inputs;
mod references;
mod schema;
mod values;
mod workspace;

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use fleet_gocompat::yaml;
pub(crate) use schema::Schemas;
use serde::Deserialize;
use serde_json::{Value, json};
pub(crate) use workspace::Workspace;
use workspace::{CHART, CRD_LISTER, HISTORY, KUBECONFIG};

use crate::documents::{self, Gathered, Origin};
use crate::job::Job;
use crate::process::{LIMITS, Run};
use crate::{Error, Hook, PackedObject, Request, manifest, sops};

/// Deeper than the templates of any subchart.
const LISTER_DEPTH: usize = 48;
const LISTING: &str = "fleet-rs lists crds/";
/// How the version of a chart begins that stands in for a bundle without one.
const GENERATED_VERSION: &str = "v0.0.0";

#[derive(Default)]
pub(crate) struct Output {
    /// Hooks included, as they too go through kustomize.
    pub manifest: String,
    pub crds: Vec<PackedObject>,
    pub chart: Value,
    pub config: Value,
    pub notes: String,
}

impl Output {
    /// Every bundle is a release, so one without a chart gets an empty one.
    pub fn without_chart(request: &Request) -> Self {
        let chart = json!({"metadata": generated_metadata(request), "templates": [], "values": {}, "files": []});
        Self { chart, config: json!({}), ..Self::default() }
    }
}

fn generated_metadata(request: &Request) -> Value {
    let has_overlays = request.options.yaml.as_ref().is_some_and(|yaml| !yaml.overlays.is_empty());
    let version = match request.commit.get(..12) {
        Some(commit) if !has_overlays => format!("{GENERATED_VERSION}+git-{commit}"),
        _ if request.content_id.is_empty() => GENERATED_VERSION.into(),
        _ => format!("{GENERATED_VERSION}+{}", request.content_id),
    };
    json!({"apiVersion": "v2", "name": request.bundle_name, "version": version})
}

/// A release record's chart as `name-version`, unless it only stands in for a bundle that has none.
pub fn chart_name(chart: &Value, bundle_name: &str) -> Option<String> {
    let name = chart["metadata"]["name"].as_str()?;
    let version = chart["metadata"]["version"].as_str()?;
    let is_generated = name == bundle_name && version.split('+').next() == Some(GENERATED_VERSION);
    (!is_generated).then(|| format!("{name}-{version}"))
}

/// A file's path from the root of the innermost unpacked subchart that holds it.
fn path_in_own_chart(mut path: &str) -> &str {
    while let Some((_, in_subchart)) = path.strip_prefix("charts/").and_then(|rest| rest.split_once('/')) {
        path = in_subchart;
    }
    path
}

pub(crate) async fn run(job: &Arc<Job>, workspace: Workspace) -> Result<Output, Error> {
    let printed = run_helm(&job.request, &workspace).await.map_err(explain)?;
    job.step(move |job| read_release(job, &printed, workspace)).await
}

/// Lists `crds/` for a chart whose templates may fail without them, as one does that looks up a kind of its own.
///
/// Only a render tells which subcharts are enabled. Helm runs the most deeply nested template first and stops at a
/// failure, so one of ours fails there, with the listing for its message.
pub(crate) async fn definitions(job: &Arc<Job>, workspace: Workspace) -> Result<Vec<PackedObject>, Error> {
    let path = format!("{CHART}/templates/{}crds.yaml", "z/".repeat(LISTER_DEPTH));
    let listing = r#"include "fleet-rs.crds" (dict "chart" . "path" .Chart.Name)"#;
    workspace.scratch.write(&path, format!(r#"{{{{ print "{LISTING}" ({listing}) "\n" | fail }}}}"#))?;
    match run_helm(&job.request, &workspace).await {
        Err(error) if error.message.contains(LISTING) => job.step(move |job| listed_crds(job, &error.message)).await,
        Err(error) => Err(explain(error)),
        Ok(_) => Err(Error::new("helm did not list the files of crds/")),
    }
}

async fn run_helm(request: &Request, workspace: &Workspace) -> Result<Vec<u8>, Error> {
    let online = [("HELM_DRIVER", "memory"), ("HELM_MEMORY_DRIVER_DATA", HISTORY), ("KUBECONFIG", KUBECONFIG)];
    let run = Run {
        name: "helm",
        program: &request.programs.helm,
        arguments: arguments(request, workspace.skips_schemas),
        environment: if request.kubeconfig.is_some() { &online } else { &[] },
        scratch: &workspace.scratch,
        input: workspace.values_text.as_bytes(),
        limits: LIMITS,
    };
    run.output().await
}

fn arguments(request: &Request, skips_schemas: bool) -> Vec<String> {
    let helm = request.options.helm.as_ref();
    let mut arguments = match request.kubeconfig {
        Some(_) => vec!["upgrade", "--install", "--dry-run=server", "--take-ownership", "--reset-values"],
        None => vec!["install", "--dry-run=client"],
    };
    if request.kubeconfig.is_some() && !helm.is_some_and(|helm| helm.disable_dns) {
        arguments.push("--enable-dns");
    }
    let has_placeholders = request.age_keys.is_none() && values::encrypted_files(request).next().is_some();
    if has_placeholders || skips_schemas {
        arguments.push("--skip-schema-validation");
    }
    let namespace = format!("--namespace={}", request.namespace);
    let chart = format!("./{CHART}");
    arguments.extend(["--disable-openapi-validation", "--output=json", "--values=-", &namespace]);
    arguments.extend(["--", &request.release_name, &chart]);
    arguments.into_iter().map(str::to_owned).collect()
}

fn explain(error: Error) -> Error {
    const OUTAGES: [&str; 5] = [
        "cluster unreachable",
        "could not get server version",
        "could not get apiVersions",
        "error calling lookup",
        "error calling getHostByName",
    ];
    let message = error.message.trim_start_matches("UPGRADE FAILED: ").trim_start_matches("INSTALLATION FAILED: ");
    let message = message.replace("Use --debug flag to render out invalid YAML", "");
    let is_outage = error.is_transient() || OUTAGES.iter().any(|sign| message.contains(sign));
    if is_outage { Error::transient(message) } else { Error::new(message) }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Release {
    chart: Value,
    info: Value,
    manifest: String,
    hooks: Vec<Hook>,
}

fn read_release(job: &Job, printed: &[u8], workspace: Workspace) -> Result<Output, Error> {
    let unreadable = |error: serde_json::Error| Error::new(format!("helm printed no release: {:?}", error.classify()));
    let Release { mut chart, info, manifest: rendered, hooks } = serde_json::from_slice(printed).map_err(unreadable)?;
    if let Some(templates) = chart.get_mut("templates").and_then(Value::as_array_mut) {
        templates.retain(|template| template["name"] != CRD_LISTER);
    }
    let notes = info["notes"].as_str().unwrap_or_default().to_owned();
    let mut output = Output { chart, config: workspace.values, notes, ..Output::default() };
    for part in yaml::split(&rendered) {
        if part.text.lines().nth(1).is_some_and(|source| source.ends_with(CRD_LISTER)) {
            output.crds.extend(listed_crds(job, part.text)?);
        } else {
            output.manifest.push_str(part.text);
        }
    }
    output.manifest.extend(hooks.iter().map(|hook| manifest::document(&hook.path, &hook.manifest)));
    Ok(output)
}

/// Reads the comments `# crd BASE64-OF-PATH BASE64-OF-FILE` that our template printed.
fn listed_crds(job: &Job, listing: &str) -> Result<Vec<PackedObject>, Error> {
    let mut crds = Gathered::default();
    for (path, content) in listing.lines().filter_map(|line| line.strip_prefix("# crd ")?.split_once(' ')) {
        let decode = |text: &str| BASE64_STANDARD.decode(text).map_err(|_| Error::new("helm garbled a file of crds/"));
        let path = String::from_utf8_lossy(&decode(path)?).into_owned();
        for document in sops::read_documents(job, &path, &decode(content)?)? {
            crds.add(documents::objects(&path, Origin::File, document)?)?;
        }
    }
    Ok(crds.objects)
}
