//! The hub's secret key, from which the random values of `${ }` templates are derived.

use anyhow::{Context, Result};
use fleet_bundle::options::Seed;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::{ObjectMeta, PostParams};
use sha2::{Digest, Sha256};

use crate::hub::Hub;

const SECRET: &str = "fleet-template-key";
const FIELD: &str = "key";

/// Makes the key at its first use. It is not cached, so that one that is restored from a backup counts.
pub async fn read_or_create(hub: &Hub) -> Result<Seed> {
    let secrets = Api::<Secret>::namespaced(hub.client.clone(), &hub.namespace);
    let secret = match secrets.get_opt(SECRET).await? {
        Some(secret) => secret,
        None => match secrets.create(&PostParams::default(), &new_secret()).await {
            // Another worker or shard was first.
            Err(kube::Error::Api(status)) if status.is_already_exists() => secrets.get(SECRET).await?,
            created => created?,
        },
    };
    let key = secret.data.unwrap_or_default().remove(FIELD).filter(|key| !key.0.is_empty());
    let key = key.with_context(|| format!("the Secret {}/{SECRET} has no field {FIELD:?}", hub.namespace))?;
    Ok(Sha256::digest(key.0).into())
}

fn new_secret() -> Secret {
    let key: [u8; 32] = rand::random();
    Secret {
        metadata: ObjectMeta { name: Some(SECRET.into()), ..ObjectMeta::default() },
        data: Some([(FIELD.to_owned(), ByteString(key.into()))].into()),
        immutable: Some(true),
        ..Secret::default()
    }
}
