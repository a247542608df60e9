//! Renews a Lease without holding it, so that readers can tell whether a process that elects no leader runs.
//!
//! The holder is left alone, so this unseats no leader.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use serde_json::json;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

use crate::describe;

const SHORTEST_SECONDS: i32 = 1;
const LAST_WRITE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Presence {
    pub leases: Api<Lease>,
    pub name: String,
    pub duration: Duration,
}

impl Presence {
    pub(crate) async fn show_during(self, work: impl Future<Output = Result<()>>) -> Result<()> {
        // Renewal has its own task, so that busy work cannot starve it.
        let renewal = AbortOnDropHandle::new(tokio::spawn(self.clone().keep_renewing()));
        let outcome = work.await;
        drop(renewal);
        // If this fails, the Lease runs out a little later.
        let _ = timeout(LAST_WRITE_TIMEOUT, self.shorten()).await;
        outcome
    }

    async fn keep_renewing(self) {
        let mut has_warned = false;
        loop {
            match timeout(self.duration / 4, self.renew()).await {
                Ok(Ok(_)) => has_warned = false,
                Ok(Err(error)) if !has_warned => {
                    warn!(lease = self.name, "failed to renew the Lease: {}", describe(&error));
                    has_warned = true;
                }
                Ok(Err(_)) | Err(_) => {}
            }
            sleep(self.duration / 10).await;
        }
    }

    /// A holder's Lease keeps its length, since a standby would otherwise take over while that holder works.
    async fn shorten(&self) -> kube::Result<()> {
        let lease = self.leases.get(&self.name).await?;
        if lease.spec.is_some_and(|spec| spec.holder_identity.is_none()) {
            let metadata = json!({"resourceVersion": lease.metadata.resource_version});
            let patch = json!({"metadata": metadata, "spec": {"leaseDurationSeconds": SHORTEST_SECONDS}});
            self.leases.patch(&self.name, &PatchParams::default(), &Patch::Merge(patch)).await?;
        }
        Ok(())
    }

    async fn renew(&self) -> kube::Result<Lease> {
        let spec = LeaseSpec {
            renew_time: Some(MicroTime(Timestamp::now())),
            lease_duration_seconds: self.duration.as_secs().try_into().ok(),
            ..LeaseSpec::default()
        };
        match self.leases.patch(&self.name, &PatchParams::default(), &Patch::Merge(json!({"spec": spec}))).await {
            Err(kube::Error::Api(status)) if status.code == 404 => {
                let metadata = ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
                self.leases.create(&PostParams::default(), &Lease { metadata, spec: Some(spec) }).await
            }
            renewed => renewed,
        }
    }
}
