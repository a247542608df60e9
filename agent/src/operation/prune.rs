//! Deletes objects that a release has applied. Every deletion of a release's object goes through here.

use std::collections::HashSet;

use fleet_render::order::{Rank, uninstall_rank};
use futures::{StreamExt, stream};
use serde_json::Value;

use crate::api::Dependents;
use crate::brake::{Gate, Precious};
use crate::halt::{Halt, Result, Topic};
use crate::manifest::{DEFINITION, Item};
use crate::object::{self, ObjectRef};
use crate::ownership::{self, Removal};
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

/// What is still there after a pruning, although it was due.
#[derive(Default)]
pub struct Pruned {
    /// Its deletion has been accepted but is not over.
    pub lingering: Vec<ObjectRef>,
    pub spared: Vec<Precious>,
}

enum Fate {
    Done,
    Lingers,
    Spared(Precious),
}

/// For what never needs an approval, such as the objects of an install that is being undone.
pub async fn remove(pass: &Pass<'_>, release: &ReleaseKey, items: &[Item], removal: Removal) -> Result {
    remove_through(pass, release, items, removal, Gate::Open).await.map(drop)
}

/// Deletes, in uninstall order, those objects that are still the release's, that no bundle wants, and that pass the gate.
pub async fn remove_through(
    pass: &Pass<'_>,
    release: &ReleaseKey,
    items: &[Item],
    removal: Removal,
    gate: Gate<'_>,
) -> Result<Pruned> {
    let is_unwanted = |item: &&Item| !ownership::is_kept(&item.body, removal) && !is_wanted(pass, &item.reference);
    let mut unwanted: Vec<&Item> = items.iter().filter(is_unwanted).collect();
    // A definition goes last, so that the resources that leave with it do not hold it.
    let turn = |item: &Item| (item.reference.kind == DEFINITION, turn(&item.reference.kind, &item.body));
    unwanted.sort_by_cached_key(|item| turn(item));

    let mut pruned = Pruned::default();
    for batch in unwanted.chunk_by(|a, b| turn(a) == turn(b)) {
        let requests: Vec<_> =
            batch.iter().map(|item| remove_one(pass, release, &item.reference, removal, gate)).collect();
        let fates: Vec<_> = stream::iter(requests).buffered(PARALLEL_REQUESTS).collect().await;
        for (item, fate) in batch.iter().zip(fates) {
            match fate? {
                Fate::Done => {}
                Fate::Lingers => pruned.lingering.push(item.reference.clone()),
                Fate::Spared(precious) => pruned.spared.push(precious),
            }
        }
    }
    Ok(pruned)
}

/// Whether a live object that has left the release is still there for it to delete.
pub fn is_due(live: &Value, release: &ReleaseKey, removal: Removal) -> bool {
    ownership::refusal_to_delete(live, release, removal).is_none() && !object::is_terminating(live)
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

async fn remove_one(
    pass: &Pass<'_>,
    release: &ReleaseKey,
    reference: &ObjectRef,
    removal: Removal,
    gate: Gate<'_>,
) -> Result<Fate> {
    let mut attempts = 1..=ATTEMPTS;
    loop {
        let Some(live) = pass.get(reference).await? else { return Ok(Fate::Done) };
        if let Some(refusal) = ownership::refusal_to_delete(&live, release, removal) {
            tracing::info!(object = %reference, "left in place: {refusal}");
            return Ok(Fate::Done);
        }
        if object::is_terminating(&live) {
            return Ok(Fate::Lingers);
        }
        if let Some(precious) = gate.spares(pass, &live).await {
            return Ok(Fate::Spared(precious));
        }
        match pass.api.delete(&live, Dependents::Delete).await {
            Ok(gone) => {
                tracing::info!(object = %reference, "deleted");
                return Ok(if gone { Fate::Done } else { Fate::Lingers });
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
