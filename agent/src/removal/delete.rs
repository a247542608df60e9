//! Carries the decision out. No object of a bundle is deleted anywhere else.

use fleet_render::order::{Rank, uninstall_rank};
use futures::{StreamExt, stream};
use serde_json::Value;

use super::approval::ProtectedObject;
use super::contents::{self, Contents};
use super::decision::{self, Decision, WaitReason};
use super::neighbours::Neighbours;
use super::request::{Cause, Request};
use crate::api::Dependents;
use crate::halt::{Halt, Result, Topic};
use crate::manifest::{DEFINITION, Item};
use crate::object::{self, ObjectRef, text};
use crate::pass::{PARALLEL_REQUESTS, Pass};
use crate::siblings::{self, Source};

/// A controller that updates an object's status makes the precondition on its version fail.
const ATTEMPTS: usize = 4;

/// The objects that are still there, and still the release's to delete.
#[derive(Default)]
pub struct Remaining {
    pub waiting: Vec<(ObjectRef, WaitReason)>,
    pub protected: Vec<ProtectedObject>,
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Delete,
    DryRun,
}

/// Deletes an object that has just been read, if the decision allows. `Delete` means that it is gone.
pub async fn delete(pass: &Pass<'_>, request: &Request, live: &Value) -> Result<Decision> {
    carry_out(pass, request, live, &Neighbours::observe(pass.agent, request), Mode::Delete).await
}

/// Deletes, in uninstall order, those objects for which the decision allows it.
pub async fn delete_all(pass: &Pass<'_>, request: &Request, items: &[Item]) -> Result<Remaining> {
    go_through(pass, request, items, Mode::Delete).await
}

/// What `delete_all` would leave.
pub async fn dry_run(pass: &Pass<'_>, request: &Request, items: &[Item]) -> Result<Remaining> {
    go_through(pass, request, items, Mode::DryRun).await
}

impl Remaining {
    pub fn references(&self) -> impl Iterator<Item = &ObjectRef> {
        let protected = self.protected.iter().map(|each| &each.reference);
        self.waiting.iter().map(|(reference, _)| reference).chain(protected)
    }
}

async fn go_through(pass: &Pass<'_>, request: &Request, items: &[Item], mode: Mode) -> Result<Remaining> {
    let mut due: Vec<&Item> = items.iter().filter(|item| !decision::is_kept(&item.body, request.cause)).collect();
    // A definition goes last, so that the resources that leave with it do not hold it.
    let turn = |item: &Item| (item.reference.kind == DEFINITION, turn(&item.reference.kind, &item.body));
    due.sort_by_cached_key(|item| turn(item));

    let mut remaining = Remaining::default();
    for batch in due.chunk_by(|a, b| turn(a) == turn(b)) {
        // No marker announces a removal. A sibling that is about to go would keep its Namespace in place for good.
        if request.cause.is_final() && batch.iter().any(|item| item.reference.is_container()) {
            siblings::until_quiet(pass.agent, &Source::of(&request.asker)).await;
        }
        let neighbours = Neighbours::observe(pass.agent, request);
        let requests: Vec<_> =
            batch.iter().map(|item| read_and_carry_out(pass, request, &item.reference, &neighbours, mode)).collect();
        let outcomes: Vec<_> = stream::iter(requests).buffered(PARALLEL_REQUESTS).collect().await;
        for outcome in outcomes {
            match outcome? {
                Some((live, Decision::Wait(reason))) => remaining.waiting.push((ObjectRef::of(&live), reason)),
                Some((live, Decision::NeedsApproval(protection))) => {
                    let has_finalizers = !object::items(&live, "/metadata/finalizers").is_empty();
                    let uid = text(&live, "/metadata/uid").to_owned();
                    remaining.protected.push(ProtectedObject {
                        reference: ObjectRef::of(&live),
                        uid,
                        protection,
                        has_finalizers,
                    });
                }
                Some((_, Decision::Delete | Decision::Leave(_))) | None => {}
            }
        }
    }
    Ok(remaining)
}

/// Gives the live object with the decision, if that is still pending.
async fn read_and_carry_out(
    pass: &Pass<'_>,
    request: &Request,
    reference: &ObjectRef,
    neighbours: &Neighbours,
    mode: Mode,
) -> Result<Option<(Value, Decision)>> {
    let mut attempt = 1;
    loop {
        let Some(live) = pass.get(reference).await? else { return Ok(None) };
        match carry_out(pass, request, &live, neighbours, mode).await {
            Err(halt) if halt.is_conflict && attempt < ATTEMPTS => attempt += 1,
            Err(halt) => return Err(halt),
            Ok(decision) => return Ok(decision.is_pending().then_some((live, decision))),
        }
    }
}

async fn carry_out(
    pass: &Pass<'_>,
    request: &Request,
    live: &Value,
    neighbours: &Neighbours,
    mode: Mode,
) -> Result<Decision> {
    let reference = ObjectRef::of(live);
    // The new StatefulSet adopts the pods and claims of the one that it replaces.
    let keeps_dependents = request.cause == Cause::Recreate && reference.is("apps", "StatefulSet");
    let mut decision = decision::decide(request, live, &Contents::complete(Vec::new()), neighbours);
    // Contents are costly to read, and can only speak against a deletion.
    let is_open = matches!(decision, Decision::Delete | Decision::NeedsApproval(_));
    if is_open && contents::may_have_contents(&reference) && !keeps_dependents {
        let contents = contents::read(pass.agent, live).await?;
        decision = decision::decide(request, live, &contents, &Neighbours::observe(pass.agent, request));
    }
    match decision {
        _ if mode == Mode::DryRun => {}
        Decision::Delete => {
            let dependents = if keeps_dependents { Dependents::Orphan } else { Dependents::Delete };
            let deleted = pass.api.delete(live, dependents).await;
            let is_gone =
                deleted.map_err(|error| Halt::request(Topic::Deletion, format_args!("delete {reference}"), &error))?;
            tracing::info!(object = %reference, cause = ?request.cause, "deleted");
            if !is_gone {
                return Ok(Decision::Wait(WaitReason::Terminating));
            }
        }
        Decision::Leave(reason) => tracing::info!(object = %reference, ?reason, "left in place"),
        Decision::Wait(_) | Decision::NeedsApproval(_) => {}
    }
    Ok(decision)
}

/// An aggregated ClusterRole goes before its parts. Deleting a part makes Kubernetes apply the role's rules anew, and
/// if the role is deleted at that moment, this brings it back without an owner.
fn turn(kind: &str, body: &Value) -> (Rank, bool) {
    (uninstall_rank(kind), body["aggregationRule"].is_null())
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
