//! Deletes objects that a release has applied. Every deletion of a release's object goes through here.

use std::collections::HashSet;

use fleet_render::order::{Rank, uninstall_rank};
use futures::{StreamExt, stream};
use serde_json::Value;

use crate::api::Dependents;
use crate::halt::{Halt, Result, Topic};
use crate::manifest::Item;
use crate::object::{self, ObjectRef};
use crate::ownership;
use crate::pass::{PARALLEL_REQUESTS, Pass};
use crate::release::ReleaseKey;

/// A controller that updates an object's status makes the precondition on its version fail.
const ATTEMPTS: usize = 4;

/// The objects of earlier revisions that the current one lacks.
pub fn departed(mut earlier: Vec<Item>, current: &[Item]) -> Vec<Item> {
    let current: HashSet<_> = current.iter().map(|item| item.reference.identity()).collect();
    earlier.retain(|item| !current.contains(&item.reference.identity()));
    earlier
}

/// Deletes, in uninstall order, those objects that are still the release's and that no bundle wants.
/// Returns the ones whose deletion has been accepted but is not over.
pub async fn remove(pass: &Pass<'_>, release: &ReleaseKey, items: &[Item]) -> Result<Vec<ObjectRef>> {
    let mut unwanted: Vec<&Item> =
        items.iter().filter(|item| !ownership::is_kept(&item.body) && !is_wanted(pass, &item.reference)).collect();
    unwanted.sort_by_cached_key(|item| turn(&item.reference.kind, &item.body));

    let mut lingering = Vec::new();
    for batch in unwanted.chunk_by(|a, b| turn(&a.reference.kind, &a.body) == turn(&b.reference.kind, &b.body)) {
        let requests: Vec<_> = batch.iter().map(|item| remove_one(pass, release, &item.reference)).collect();
        let outcomes: Vec<_> = stream::iter(requests).buffered(PARALLEL_REQUESTS).collect().await;
        for (item, lingers) in batch.iter().zip(outcomes) {
            lingering.extend(lingers?.then(|| item.reference.clone()));
        }
    }
    Ok(lingering)
}

/// An aggregated ClusterRole goes before its parts. Deleting a part makes Kubernetes apply the role's rules anew, and
/// if the role is deleted at that moment, this brings it back without an owner.
fn turn(kind: &str, body: &Value) -> (Rank, bool) {
    (uninstall_rank(kind), body["aggregationRule"].is_null())
}

/// Deleting a namespace deletes all that is in it, so it counts as wanted while any bundle has something there.
pub fn is_wanted(pass: &Pass<'_>, reference: &ObjectRef) -> bool {
    let peers = pass.agent.peers(pass.name);
    let claims = pass.agent.claims.lock();
    let is_inhabited = |namespace: &str| {
        claims.uses_namespace(pass.name, namespace)
            || peers.iter().any(|peer| peer.namespace == namespace || claims.uses_namespace(&peer.name, namespace))
    };
    claims.claimant(&peers, reference).is_some() || (reference.is("", "Namespace") && is_inhabited(&reference.name))
}

async fn remove_one(pass: &Pass<'_>, release: &ReleaseKey, reference: &ObjectRef) -> Result<bool> {
    let mut attempts = 1..=ATTEMPTS;
    loop {
        let Some(live) = pass.get(reference).await? else { return Ok(false) };
        if let Some(refusal) = ownership::refusal_to_delete(&live, release) {
            tracing::info!(object = %reference, "left in place: {refusal}");
            return Ok(false);
        }
        if object::is_terminating(&live) {
            return Ok(true);
        }
        match pass.api.delete(&live, Dependents::Delete).await {
            Ok(gone) => {
                tracing::info!(object = %reference, "deleted");
                return Ok(!gone);
            }
            Err(error) if error.code() == 409 && attempts.next().is_some() => {}
            Err(error) => return Err(Halt::request(Topic::Deletion, format_args!("delete {reference}"), &error)),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::turn;

    #[test]
    fn an_aggregated_role_goes_after_its_bindings_and_before_its_parts() {
        let aggregated = turn("ClusterRole", &json!({"aggregationRule": {"clusterRoleSelectors": []}}));
        assert!(turn("ClusterRoleBinding", &json!({})) < aggregated);
        assert!(aggregated < turn("ClusterRole", &json!({"rules": []})));
    }
}
