//! Runs one ImageScan, and writes its status.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use fleet_bundle::images::{ImageName, Query};
use fleet_crds::condition::reason::{DISALLOWED, FETCH_FAILED, INVALID_SPEC, NO_MATCHING_TAG, PAUSED};
use fleet_crds::condition::{IMAGE_SCANNED, READY};
use fleet_crds::{Condition, ImageScan, ImageScanSpec, ImageScanStatus, Key};
use fleet_oci::Access;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::Api;

use super::registries::{Image, Request};
use super::{ImageUpdater, credentials};
use crate::api::status_patch;

#[derive(Clone, Debug)]
pub struct ScanResult {
    pub spec: ImageScanSpec,
    pub outcome: ScanOutcome,
    /// When the registry was asked.
    pub asked: Instant,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ScanOutcome {
    Found(Image),
    Suspended,
    Failed { reason: &'static str, message: String },
}

fn failed(reason: &'static str, message: impl ToString) -> ScanOutcome {
    ScanOutcome::Failed { reason, message: message.to_string() }
}

impl ImageUpdater {
    pub(super) async fn scan(self: Arc<Self>, key: Key) -> Result<Option<Duration>> {
        let Some(scan) = self.scans.get(&key).filter(|scan| self.context.is_of_this_shard(&**scan)) else {
            self.results.lock().remove(&key);
            self.repeats.lock().remove(&key);
            return Ok(None);
        };
        let prepared = self.prepare(&key, &scan.spec).await?;
        let not_before = self.repeats.lock().remove(&key);
        let (outcome, asked, again) = match prepared {
            Ok((query, access)) => {
                let image = query.image.clone();
                let previous = previous_image(&scan.status, &image);
                let answer = self.registries.newest(Request { query, access, not_before, previous }).await?;
                (outcome_of(answer.newest, &image, &scan.spec), answer.asked, Some(answer.ask_again_in))
            }
            // Only a change can end this, and each such change wakes the scan.
            Err(outcome) => (outcome, Instant::now(), None),
        };

        let status = status_after(&scan, &outcome, status_patch::now());
        let result = ScanResult { spec: scan.spec.clone(), outcome, asked };
        let before = self.results.lock().insert(key, result.clone());
        if not_before.is_some()
            || before.is_none_or(|before| before.spec != result.spec || before.outcome != result.outcome)
        {
            self.wake_git_repo_of(&scan);
        }
        status_patch::write(&self.context.client, &self.scans, &scan, (&scan.status, &status), |_| true).await?;
        Ok(again)
    }

    /// What to ask and how, or why the registry is not asked.
    async fn prepare(&self, key: &Key, spec: &ImageScanSpec) -> Result<Result<(Query, Access), ScanOutcome>> {
        let query = match self.admit(key, spec) {
            Ok(query) => query,
            Err(outcome) => return Ok(Err(outcome)),
        };
        let Some(name) = spec.secret_ref.as_ref().map(|secret| &secret.name).filter(|name| !name.is_empty()) else {
            return Ok(Ok((query, Access::default())));
        };
        // The name comes from a commit, so it gets into no request unless it is that of a Secret.
        let mut secret = None;
        if self.context.secrets.get(&Key::new(&key.namespace, name)).is_some() {
            let secrets = Api::<Secret>::namespaced(self.context.client.clone(), &key.namespace);
            secret = secrets.get_opt(name).await.context("failed to read its Secret")?;
        }
        let access = secret
            .ok_or_else(|| "it does not exist".to_owned())
            .and_then(|secret| credentials::access(&fleet_sources::data_of(&secret), &query.image));
        Ok(match access {
            Ok(access) => Ok((query, access)),
            Err(cause) => Err(failed(FETCH_FAILED, format!("the Secret {name:?} (secretRef) cannot be used: {cause}"))),
        })
    }

    fn admit(&self, key: &Key, spec: &ImageScanSpec) -> Result<Query, ScanOutcome> {
        if spec.suspend {
            return Err(ScanOutcome::Suspended);
        }
        if !self.context.settings.borrow().scans_images() {
            return Err(failed(
                DISALLOWED,
                "this hub scans no images; set its chart's value imagescan.enabled to true",
            ));
        }
        let query = Query::of(spec).map_err(|invalid| failed(INVALID_SPEC, invalid))?;
        let rules = self.context.rules(&key.namespace);
        let allowed = rules.check_image_scan(&query.image.to_string(), spec.secret_ref.as_ref());
        allowed.map_err(|violation| failed(DISALLOWED, violation))?;
        Ok(query)
    }
}

fn previous_image(status: &ImageScanStatus, image: &ImageName) -> Option<Image> {
    let is_same_image = status.canonical_image_name.parse().as_ref() == Ok(image);
    is_same_image.then(|| Image { tag: status.latest_tag.clone(), digest: status.latest_digest.clone() })
}

fn outcome_of(newest: Result<Option<Image>, fleet_oci::Error>, image: &ImageName, spec: &ImageScanSpec) -> ScanOutcome {
    use fleet_http::Error::{CredentialNeeded, RateLimited, Untrusted};
    let error = match newest {
        Ok(Some(found)) => return ScanOutcome::Found(found),
        Ok(None) => return failed(NO_MATCHING_TAG, format!("{image} has no tag that the policy allows")),
        Err(error) => error,
    };
    let cause = match &error {
        fleet_oci::Error::Transfer(RateLimited { server, .. }) => {
            format!("the rate limit of {server} is reached, and it is asked again once it allows that")
        }
        fleet_oci::Error::Transfer(CredentialNeeded { .. }) if spec.secret_ref.is_none() => {
            format!("{error}; name a Secret as secretRef")
        }
        fleet_oci::Error::Transfer(Untrusted { .. }) => {
            format!("{error}; put its authority into the key cacerts of the Secret that secretRef names")
        }
        _ => error.to_string(),
    };
    failed(FETCH_FAILED, format!("cannot scan {image}: {cause}"))
}

/// A scan that finds the same again leaves an equal status. After a failure the status keeps what was found before.
fn status_after(scan: &ImageScan, outcome: &ScanOutcome, now: Timestamp) -> ImageScanStatus {
    let mut status = scan.status.clone();
    status.observed_generation = scan.metadata.generation.unwrap_or_default();
    // Fleet leaves Stalled and Reconciling behind.
    status.conditions.0.retain(|condition| [READY, IMAGE_SCANNED].contains(&condition.r#type.as_str()));
    for r#type in [READY, IMAGE_SCANNED] {
        let condition = match outcome {
            ScanOutcome::Found(_) => Condition::new(r#type, true),
            ScanOutcome::Suspended => Condition::waiting(r#type, PAUSED, "the scan is suspended"),
            ScanOutcome::Failed { reason, message } => Condition::new(r#type, false).because(reason, message),
        };
        status.conditions.set(condition, now);
    }
    if let ScanOutcome::Found(Image { tag, digest }) = outcome
        && let Ok(image) = scan.spec.image.parse::<ImageName>()
    {
        status.canonical_image_name = image.canonical();
        status.latest_image = format!("{}:{tag}", status.canonical_image_name);
        status.latest_tag.clone_from(tag);
        status.latest_digest.clone_from(digest);
        if status != scan.status {
            status.last_scan_time = Some(Time(now));
        }
    }
    status
}
