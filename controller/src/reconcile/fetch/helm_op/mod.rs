//! One sync of a HelmOp: settle its chart's version, and write the Bundle from which agents download it.

mod plan;
mod settled;
mod versions;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use fleet_charts::Access;
use fleet_crds::condition::reason::{DISALLOWED, INVALID_SPEC};
use fleet_crds::labels::finalizer;
use fleet_crds::{BundleDeploymentOptions, HelmOp, duration};
use fleet_runtime::Cache;
use fleet_signatures::Requirement;

use super::Fetcher;
use super::bundles::BundleWriter;
use super::life_cycle::{self, SourceObject};
use super::progress::{SyncError, SyncProgress};
use super::requirement::Required;
use super::secrets::{data_of, unusable};
use crate::api::status_patch;
use crate::context::Context;
use crate::history::versions::Origin;
use crate::index::source_key::SourceKey;
use plan::{
    bundle, charts, digest, extract_values, is_range, known_versions, pin_versions, reference, validate, warnings,
};
use settled::Settled;
use versions::VersionQuery;
pub use versions::Versions;

impl SourceObject for HelmOp {
    const FINALIZER: &str = finalizer::HELM_OP;

    fn cache(context: &Context) -> &Cache<Self> {
        &context.helm_ops
    }
}

pub async fn reconcile(fetcher: &Fetcher, source: &SourceKey) -> Result<Option<Duration>> {
    let Some(helm_op) = fetcher.context.helm_ops.get(&source.key) else {
        fetcher.versions.forget(&source.key);
        fetcher.secrets.forget_reader(source);
        return Ok(None);
    };
    let spec = &helm_op.spec;
    let options = &helm_op.spec.bundle.options;
    let writer = BundleWriter::new(fetcher, source, &*helm_op, spec.bundle.paused, options.keep_resources);
    if helm_op.metadata.deletion_timestamp.is_some() {
        return life_cycle::finalize(&fetcher.context, &*helm_op, &writer).await.map(|()| None);
    }
    let admitted = fetcher.context.rules(&source.key.namespace).admit_helm_op(spec);
    let defaults = admitted.as_ref().unwrap_or(spec);
    let fields = [
        ("serviceAccount", &*options.service_account, &*defaults.bundle.options.service_account),
        ("helmSecretName", &*spec.helm_secret_name, &*defaults.helm_secret_name),
    ];
    if !life_cycle::ensure_defaults_and_finalizer(&fetcher.context, &*helm_op, &fields).await? {
        return Ok(None);
    }

    let mut progress = SyncProgress::new(&*helm_op, options.force_sync_generation);
    progress.report.warnings = warnings(&spec.bundle);
    writer.apply_safeguards_to_all(&mut progress).await;
    let required = Required::of_helm_op(fetcher, source, spec).await;
    writer.mark_unverified_versions(&required, &mut progress).await;
    let outcome = match (admitted, required.error) {
        (Ok(_), None) => sync(fetcher, source, &helm_op, required.requirement, &writer, &mut progress).await,
        (Ok(_), Some(error)) => Err(error),
        (Err(violation), _) => Err(SyncError::new(DISALLOWED, violation)),
    };
    let next_poll = match outcome {
        Ok(next_poll) => next_poll,
        Err(error) => {
            progress.stop(error);
            None
        }
    };
    progress.report.bundles = writer.generations();
    progress.publish(&fetcher.context, source).map(|()| next_poll)
}

/// Returns when to look for a newer version.
async fn sync(
    fetcher: &Fetcher,
    source: &SourceKey,
    helm_op: &HelmOp,
    requirement: Arc<Requirement>,
    writer: &BundleWriter<'_>,
    progress: &mut SyncProgress,
) -> Result<Option<Duration>, SyncError> {
    let spec = &helm_op.spec;
    validate(spec.bundle.options.helm.as_ref()).map_err(|cause| SyncError::new(INVALID_SPEC, cause))?;
    fleet_bundle::options::refuse_files_of_helm_op(&spec.bundle)
        .map_err(|cause| SyncError::new(INVALID_SPEC, cause))?;
    if spec.bundle.all_options().any(BundleDeploymentOptions::has_verified_digest) {
        return Err(SyncError::new(INVALID_SPEC, fleet_bundle::options::DIGEST_IS_INTERNAL));
    }
    let interval = duration::parse(&spec.polling_interval)
        .map_err(|error| SyncError::new(INVALID_SPEC, format!("pollingInterval: {error}")))?;
    let authorities = fetcher.secrets.default_authorities(source).await?;
    let access = access(fetcher, source, helm_op, &authorities).await?;
    let mut bundle = bundle(helm_op, authorities);

    let mut references: Vec<_> = charts(&mut bundle.spec).map(|helm| reference(helm)).collect();
    // An exact version never changes, so only a range is polled.
    let interval = if references.iter().any(is_range) { interval } else { None };
    let written = digest(&references, spec.bundle.options.force_sync_generation);
    let stored = writer.bundles().remove(&*source.key.name);
    let deployed = stored.as_ref().and_then(|stored| known_versions(stored, &written, &references));
    // New keys verify the versions that are deployed, and move no range that is not polled.
    if interval.is_none() {
        for (reference, version) in references.iter_mut().zip(deployed.iter().flatten()) {
            reference.version.clone_from(version);
        }
    }
    let known = stored.zip(deployed).and_then(|(stored, versions)| Settled::stored(&stored, versions, &requirement));
    let query_digest = format!("{written} {}", requirement.digest_of_chart_keys());
    let query = VersionQuery { references, digest: query_digest, interval, requirement, known: known.clone() };
    let (settled, next_poll) = match known {
        Some(settled) if interval.is_none() => (settled, None),
        known => match (fetcher.versions.get(&source.key, &query, access).await, known) {
            // While only a poll fails, other edits still go through, with the version that is deployed.
            (Err(error), Some(settled)) => {
                progress.stop(error);
                (settled, None)
            }
            (answer, _) => answer?,
        },
    };
    progress.report.version = settled.versions.first().cloned().unwrap_or_default();
    settled.pin_digests(&mut bundle);
    pin_versions(&mut bundle, written, settled.versions);
    let values = extract_values(&mut bundle.spec);

    let origin = Origin { git_repo: None, commit: None, rolled_back_commit: None, now: status_patch::now() };
    // Asking can take long, and nothing may be written after a pause or any other edit.
    let generation = fetcher.context.helm_ops.get(&source.key).and_then(|current| current.metadata.generation);
    if generation != helm_op.metadata.generation {
        progress.report.in_progress = true;
    } else if let Err(error) = writer.write(&bundle, values, &origin).await {
        progress.add(error);
    } else {
        progress.report.signatures = Some(writer.signatures(None));
    }
    Ok(next_poll)
}

async fn access(
    fetcher: &Fetcher,
    source: &SourceKey,
    helm_op: &HelmOp,
    authorities: &[u8],
) -> Result<Access, SyncError> {
    let mut access = match helm_op.spec.helm_secret_name.as_str() {
        "" => Access::default(),
        name => {
            let secret = fetcher.secrets.named(source, "helmSecretName", name).await?;
            Access::from_secret(&data_of(&secret)).map_err(|cause| unusable(name, cause))?
        }
    };
    access.tls.insecure |= helm_op.spec.insecure_skip_tls_verify;
    if access.tls.ca_bundle.is_empty() {
        access.tls.ca_bundle = authorities.to_vec();
    }
    Ok(access)
}
