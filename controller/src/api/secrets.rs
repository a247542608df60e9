//! Reads a Secret at the moment when it is needed. `reconcile::fetch`, which needs its own at every sync, caches them.

use anyhow::{Context as _, Result, anyhow};
use fleet_crds::Key;
use fleet_runtime::describe;
use fleet_sources::SecretData;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};

pub const INSTALLATION_NAMESPACE: &str = "cattle-system";
/// Where in that namespace Rancher keeps the authorities of its installation, as `(Secret, key)`.
pub const INSTALLATION_AUTHORITIES: [(&str, &str); 2] =
    [("tls-ca", "cacerts.pem"), ("tls-ca-additional", "ca-additional.pem")];

pub async fn read(client: &Client, key: &Key) -> Result<Secret> {
    let name = &key.name;
    let secret = Api::<Secret>::namespaced(client.clone(), &key.namespace).get_opt(name).await;
    let secret = secret.map_err(|error| anyhow!("cannot read the Secret {name:?}: {}", describe(&error)))?;
    secret.with_context(|| format!("the Secret {name:?} does not exist"))
}

/// The value of a key without the space around it, unless that leaves nothing.
pub fn text(data: &SecretData, key: &str) -> Option<String> {
    let text = fleet_gocompat::text::decode(data.get(key)?).ok()?.trim().to_owned();
    (!text.is_empty()).then_some(text)
}
