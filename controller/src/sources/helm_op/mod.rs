//! One pass over a HelmOp: settle its chart's version, and write the Bundle from which agents download it.

mod plan;

use std::time::{Duration, Instant};

use anyhow::Result;
use fleet_charts::{Access, Reference};
use fleet_crds::condition::reason::{DISALLOWED, FETCH_FAILED, INVALID_SPEC};
use fleet_crds::labels::{annotation, finalizer};
use fleet_crds::{HelmOp, duration, names};
use fleet_http::Error::{CredentialNeeded, CredentialRefused, Untrusted};
use fleet_runtime::Cache;
use kube::ResourceExt;
use serde_json::json;

use super::bundles::Owner;
use super::life_cycle::{self, Source};
use super::secrets::{data_of, unusable};
use super::{Fault, Findings, Sources};
use crate::sync_report::{SourceKey, SourceKind};
use plan::{Resolution, bundle, charts, is_range, known_versions, reference, validate, warnings};

impl Source for HelmOp {
    const SOURCE_KIND: SourceKind = SourceKind::HelmOp;
    const FINALIZER: &str = finalizer::HELM_OP;

    fn cache(sources: &Sources) -> &Cache<Self> {
        &sources.hub.helm_ops
    }
}

/// When the chart's server was last asked.
pub struct Poll {
    time: Instant,
    /// If that failed: the digest of what was asked, the fault, and how long the server wants to be left alone.
    refusal: Option<(String, Fault, Duration)>,
}

pub async fn reconcile(sources: &Sources, source: &SourceKey) -> Result<Option<Duration>> {
    let Some(helm_op) = sources.hub.helm_ops.get(&source.key) else {
        sources.chart_polls.lock().remove(&source.key);
        sources.secrets.forget_reader(source);
        return Ok(None);
    };
    let (spec, options) = (&helm_op.spec, &helm_op.spec.bundle.options);
    let owner = Owner::new(sources, source, &*helm_op, spec.bundle.paused, options.keep_resources);
    if helm_op.metadata.deletion_timestamp.is_some() {
        return life_cycle::finalize(sources, &*helm_op, &owner).await.map(|()| None);
    }
    let admitted = sources.rules(&source.key.namespace).admit_helm_op(spec);
    let defaults = admitted.as_ref().unwrap_or(spec);
    let fields = [
        ("serviceAccount", &*options.service_account, &*defaults.bundle.options.service_account),
        ("helmSecretName", &*spec.helm_secret_name, &*defaults.helm_secret_name),
    ];
    if !life_cycle::is_prepared(sources, &*helm_op, &fields).await? {
        return Ok(None);
    }

    let mut findings = Findings::new(&*helm_op, options.force_sync_generation);
    findings.report.warnings = warnings(&spec.bundle);
    owner.keep_all(&mut findings).await;
    let outcome = match admitted {
        Ok(_) => sync(sources, source, &helm_op, &owner, &mut findings).await,
        Err(violation) => Err(Fault::new(DISALLOWED, violation)),
    };
    let next_poll = outcome.map_err(|fault| findings.stop(fault)).unwrap_or_default();
    findings.report.bundles = owner.generations();
    findings.publish(&sources.hub, source).map(|()| next_poll)
}

/// Returns when to look for a newer version.
async fn sync(
    sources: &Sources,
    source: &SourceKey,
    helm_op: &HelmOp,
    owner: &Owner<'_>,
    findings: &mut Findings,
) -> Result<Option<Duration>, Fault> {
    let spec = &helm_op.spec;
    validate(spec.bundle.options.helm.as_ref()).map_err(|cause| Fault::new(INVALID_SPEC, cause))?;
    let interval = duration::parse(&spec.polling_interval)
        .map_err(|error| Fault::new(INVALID_SPEC, format!("pollingInterval: {error}")))?;
    let authorities = sources.secrets.default_authorities(source).await?;
    let access = access(sources, source, helm_op, &authorities).await?;
    let mut bundle = bundle(helm_op, authorities);

    let references: Vec<_> = charts(&mut bundle.spec).map(|helm| reference(helm)).collect();
    let interval = interval.filter(|_| references.iter().any(is_range));
    let written = references.iter().map(|Reference { repo, chart, version }| json!([repo, chart, version]));
    let digest =
        names::sha256(json!([written.collect::<Vec<_>>(), spec.bundle.options.force_sync_generation]).to_string());
    let stored = owner.bundles().remove(&*source.key.name);
    let since_poll = sources.chart_polls.lock().get(&source.key).map(|poll| poll.time.elapsed());
    let is_due = interval.is_some_and(|interval| since_poll.is_none_or(|since| since >= interval));
    let known = stored.and_then(|stored| known_versions(&stored, &digest, &references));
    let versions = match known {
        Some(versions) if !is_due && !has_failed(sources, source) => versions,
        known => {
            let resolved = resolve(sources, source, &digest, references, access).await;
            // While only a poll fails, other edits still go through with the version that is deployed.
            match (resolved, known) {
                (Ok(versions), known) => known.filter(|_| interval.is_none()).unwrap_or(versions),
                (Err(fault), None) => return Err(fault),
                (Err(fault), Some(versions)) => {
                    findings.stop(fault);
                    versions
                }
            }
        }
    };
    charts(&mut bundle.spec).zip(&versions).for_each(|(helm, version)| helm.version.clone_from(version));
    findings.report.version = versions.first().cloned().unwrap_or_default();
    bundle.annotations_mut().insert(annotation::INPUTS.into(), json!(Resolution { digest, versions }).to_string());

    let is_current =
        sources.hub.helm_ops.get(&source.key).is_some_and(|now| now.metadata.generation == helm_op.metadata.generation);
    if !is_current {
        findings.report.in_progress = true;
    } else if let Err(fault) = owner.write(&bundle, Default::default()).await {
        findings.add(fault);
    }
    let since_poll = sources.chart_polls.lock().get(&source.key).map(|poll| poll.time.elapsed()).unwrap_or_default();
    Ok(interval.map(|interval| interval.saturating_sub(since_poll).mul_f64(rand::random_range(1.0..1.1))))
}

fn has_failed(sources: &Sources, source: &SourceKey) -> bool {
    sources.chart_polls.lock().get(&source.key).is_some_and(|poll| poll.refusal.is_some())
}

async fn resolve(
    sources: &Sources,
    source: &SourceKey,
    digest: &str,
    references: Vec<Reference>,
    access: Access,
) -> Result<Vec<String>, Fault> {
    if let Some(Poll { time, refusal: Some((refused, fault, wait)) }) = sources.chart_polls.lock().get(&source.key)
        && refused == digest
        && time.elapsed() < *wait
    {
        return Err(fault.clone());
    }
    let charts = sources.charts.session();
    let resolve_all = move || references.iter().map(|reference| charts.resolve(reference, &access)).collect();
    let resolved: Result<Vec<_>, _> =
        sources.readers.run(resolve_all).await.map_err(|error| Fault::new(FETCH_FAILED, error).transient())?;
    let refusal = resolved.as_ref().err().map(|error| {
        let wait = if let fleet_charts::Error::Transfer(error) = error { error.retry_after() } else { None };
        (digest.to_owned(), explain(error), wait.unwrap_or_default())
    });
    sources.chart_polls.lock().insert(source.key.clone(), Poll { time: Instant::now(), refusal });
    resolved.map_err(|error| explain(&error))
}

fn explain(error: &fleet_charts::Error) -> Fault {
    let remedy = match error {
        fleet_charts::Error::Transfer(CredentialNeeded { .. }) => {
            "; set helmSecretName to a Secret with username and password"
        }
        fleet_charts::Error::Transfer(CredentialRefused { .. }) => "; check the Secret of helmSecretName",
        fleet_charts::Error::Transfer(Untrusted { .. }) => "; put its authority into the key cacerts of helmSecretName",
        _ => "",
    };
    Fault::new(FETCH_FAILED, format!("cannot find the chart's version: {error}{remedy}")).transient()
}

async fn access(sources: &Sources, source: &SourceKey, helm_op: &HelmOp, authorities: &[u8]) -> Result<Access, Fault> {
    let mut access = match helm_op.spec.helm_secret_name.as_str() {
        "" => Access::default(),
        name => {
            let secret = sources.secrets.named(source, "helmSecretName", name).await?;
            Access::from_secret(&data_of(&secret)).map_err(|cause| unusable(name, cause))?
        }
    };
    access.tls.insecure |= helm_op.spec.insecure_skip_tls_verify;
    if access.tls.ca_bundle.is_empty() {
        access.tls.ca_bundle = authorities.to_vec();
    }
    Ok(access)
}
