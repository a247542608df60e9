//! Writes a revision's objects, all of them or, if one is known to be refused, none.

use std::collections::HashMap;
use std::time::Duration;

use fleet_crds::BundleDeployment;
use fleet_crds::labels::annotation::RECREATE;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{fields, prune};
use crate::api::{self, Dependents, FIELD_MANAGER};
use crate::deployment::Deployment;
use crate::halt::{Halt, Result, Topic};
use crate::manifest::{self, DEFINITION, Item};
use crate::monitor::Repair;
use crate::object::{self, ObjectRef};
use crate::pass::{PARALLEL_REQUESTS, Pass};
use crate::release::{Action, Release};

/// How the API server's validation words that a field cannot be changed.
const IMMUTABLE: [&str; 7] = [
    "immutable",
    "updates to statefulset spec",
    "cannot change roleRef",
    "may not change",
    "may not be changed",
    "are forbidden",
    "can not be less than",
];

const ESTABLISH_LIMIT: Duration = Duration::from_secs(20);

/// One object on its way into the cluster.
struct Write<'a> {
    reference: &'a ObjectRef,
    body: Value,
    /// The body of the last revision that had the object.
    previous: Option<&'a Value>,
    /// The cluster is known to have accepted this very body.
    proven: bool,
    live: Option<Value>,
}

/// Returns the API server's responses, in the order of `items`.
pub async fn apply(
    pass: &mut Pass<'_>,
    deployment: &BundleDeployment,
    release: &mut Release,
    earlier: &[Release],
    items: &[Item],
    live: Vec<Option<Value>>,
) -> Result<Vec<Value>> {
    let before = manifest::items_of_all(&pass.api, earlier).await?;
    let before: HashMap<_, _> = before.iter().map(|item| (item.reference.identity(), &item.body)).collect();
    let last_succeeded = earlier.last().is_some_and(Release::has_succeeded);
    let mut writes = Vec::with_capacity(items.len());
    for (Item { reference, body }, live) in items.iter().zip(live) {
        let previous = before.get(&reference.identity()).copied();
        let mut write =
            Write { reference, body: body.clone(), previous, proven: last_succeeded && previous == Some(body), live };
        let manifest = items.iter().map(|item| &item.body);
        if let Some(replicas) = write.live.as_ref().and_then(|live| fields::autoscaled_replicas(body, live, manifest)) {
            object::set(&mut write.body, &["spec", "replicas"], replicas);
        }
        writes.push(write);
    }

    fold_field_owners(pass, &mut writes).await?;
    let to_recreate = rehearse(pass, &writes).await?;
    pass.agent.monitor.forget(pass.name);
    pass.memory.tracked = None;
    release.progress.touched = true;
    make_room(pass, &mut writes, &to_recreate, release.progress.action).await?;

    let (pass, force) = (&*pass, deployment.helm().force);
    let mut responses = Vec::with_capacity(writes.len());
    let same_kind = |a: &Write, b: &Write| {
        (&a.reference.api_version, &a.reference.kind) == (&b.reference.api_version, &b.reference.kind)
    };
    for batch in writes.chunk_by(same_kind) {
        if let Some(first) = batch.first() {
            until_served(pass, &first.reference.api_version, &first.reference.kind).await?;
        }
        let requests: Vec<_> = batch.iter().map(|write| send(pass, write, force)).collect();
        // Every request is awaited, so that none lands after a failure has been dealt with.
        for response in stream::iter(requests).buffered(PARALLEL_REQUESTS).collect::<Vec<_>>().await {
            responses.push(response?);
        }
    }
    Ok(responses)
}

/// Undoes drift in place. It makes no revision and runs no hook.
pub async fn repair(pass: &Pass<'_>, deployment: &BundleDeployment, repair: Repair) -> Result {
    let force = deployment.correct_drift().is_some_and(|correct_drift| correct_drift.force);
    let (peers, set_id) = (pass.agent.peers(pass.name), pass.agent.set_id(pass.name));
    for body in repair.apply {
        let reference = ObjectRef::of(&body);
        let live = pass.get(&reference).await?;
        let wanted = [(reference.clone(), live.as_ref().map(crate::ownership::set_id).unwrap_or_default().to_owned())];
        if let Some((_, holder)) = pass.agent.claims.lock().conflict(&set_id, &peers, &wanted) {
            return Err(Halt::failed(Topic::Ownership, format!("{reference} belongs to the bundle {}", holder.name)));
        }
        send(pass, &Write { reference: &reference, body, previous: None, proven: true, live }, force).await?;
    }
    let extras: Vec<Item> =
        repair.remove.into_iter().map(|body| Item { reference: ObjectRef::of(&body), body }).collect();
    prune::remove(pass, &deployment.release_key(), &extras, crate::ownership::Removal::Prune).await
}

/// A new CustomResourceDefinition takes a moment to be served. For a known kind this makes no request.
pub async fn until_served(pass: &Pass<'_>, api_version: &str, kind: &str) -> Result {
    let (started, mut pause) = (Instant::now(), Duration::from_millis(25));
    loop {
        match pass.api.kinds().resolve(api_version, kind).await {
            Ok(_) => return Ok(()),
            Err(api::Error::UnknownKind { .. }) if started.elapsed() < ESTABLISH_LIMIT => {
                tokio::time::sleep(pause).await
            }
            Err(error) => {
                return Err(Halt::request(Topic::Apply, format_args!("apply objects of kind {kind}"), &error));
            }
        }
        pause = Duration::from_secs(2).min(pause * 2);
    }
}

async fn fold_field_owners(pass: &Pass<'_>, writes: &mut [Write<'_>]) -> Result {
    for write in writes {
        let Some((live, owners)) = write.live.as_ref().and_then(|live| Some((live, fields::folded(live)?))) else {
            continue;
        };
        let patch =
            json!({"metadata": {"resourceVersion": live["metadata"]["resourceVersion"], "managedFields": owners}});
        let folded = pass.api.merge(&ObjectRef::of(live), &patch).await;
        let step = format!("take over the fields of {}", write.reference);
        write.live = Some(folded.map_err(|error| Halt::request(Topic::Apply, step, &error))?);
    }
    Ok(())
}

/// Dry-runs the changed objects that exist, and returns the positions of those that must be made anew.
async fn rehearse(pass: &Pass<'_>, writes: &[Write<'_>]) -> Result<Vec<usize>> {
    // With a new schema in the same revision, a resource that is invalid now may be valid when its turn comes.
    let schemas_change = writes.iter().any(|write| write.reference.kind == DEFINITION && !write.proven);
    let changed = writes.iter().enumerate().filter(|(_, write)| write.live.is_some() && !write.proven);
    let requests: Vec<_> =
        changed.map(|(index, write)| async move { (index, write, pass.api.dry_run(&write.body).await) }).collect();
    let mut answers = stream::iter(requests).buffered(PARALLEL_REQUESTS);
    let mut to_recreate = Vec::new();
    while let Some((index, write, answer)) = answers.next().await {
        let Err(error) = answer else { continue };
        match immutable_fields(&error) {
            Some(_) if may_recreate(&write.body) => to_recreate.push(index),
            Some(_) => return Err(refusal(write, &error)),
            None if is_invalid(&error) && schemas_change => {}
            None if is_invalid(&error) || error.is_outage() => {
                return Err(refusal(write, &error));
            }
            // Admission may depend on objects that are written earlier, so only the real attempt can tell.
            None => {}
        }
    }
    Ok(to_recreate)
}

/// Deletes what must be made anew, and waits for what is on its way out under a name that we are about to use.
async fn make_room(pass: &mut Pass<'_>, writes: &mut [Write<'_>], to_recreate: &[usize], action: Action) -> Result {
    for (index, write) in writes.iter_mut().enumerate() {
        let Some(live) = &write.live else { continue };
        if object::is_terminating(live) && (action == Action::Install || may_recreate(&write.body)) {
            pass.until_gone(write.reference).await?;
        } else if to_recreate.contains(&index) {
            let dependents =
                if write.reference.is("apps", "StatefulSet") { Dependents::Orphan } else { Dependents::Delete };
            let deleted = pass.api.delete(live, dependents).await;
            if !deleted
                .map_err(|error| Halt::request(Topic::Apply, format_args!("recreate {}", write.reference), &error))?
            {
                pass.until_gone(write.reference).await?;
            }
        } else {
            continue;
        }
        write.live = None;
    }
    Ok(())
}

async fn send(pass: &Pass<'_>, write: &Write<'_>, force: bool) -> Result<Value> {
    if let (true, Some(live)) = (force, &write.live) {
        let mut whole = write.body.clone();
        // Finalizers are not configuration: dropping one would let a volume in use be deleted.
        for kept in ["finalizers", "uid", "resourceVersion"] {
            if whole["metadata"][kept].is_null() {
                object::set(&mut whole, &["metadata", kept], live["metadata"][kept].clone());
            }
        }
        match pass.api.replace(&whole).await {
            Ok(replaced) => return Ok(replaced),
            // Some kinds cannot lose what the cluster has filled in, such as a Job's selector.
            Err(error) if error.code() == 422 => {}
            Err(error) => return Err(refusal(write, &error)),
        }
    }
    let response = pass.api.apply(&write.body, write.previous).await.map_err(|error| refusal(write, &error))?;
    if let Some(live) = &write.live {
        let editors = fields::overwritten(live, &response);
        if !editors.is_empty() {
            tell_of_overwrite(pass, &response, &editors.join(", ")).await;
        }
    }
    Ok(response)
}

async fn tell_of_overwrite(pass: &Pass<'_>, object: &Value, editors: &str) {
    let reference = ObjectRef::of(object);
    let message = format!("bundle {} overwrote the changes of {editors} to {reference}", pass.name);
    tracing::info!("{message}");
    let now = k8s_openapi::apimachinery::pkg::apis::meta::v1::Time(Timestamp::now());
    let event = json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {
            "generateName": "edit-overwritten-",
            "namespace": if reference.namespace.is_empty() { "default" } else { &reference.namespace },
        },
        "involvedObject": {
            "apiVersion": reference.api_version,
            "kind": reference.kind,
            "namespace": reference.namespace,
            "name": reference.name,
            "uid": object["metadata"]["uid"],
        },
        "type": "Warning",
        "reason": "EditOverwritten",
        "message": message,
        "source": {"component": FIELD_MANAGER},
        "count": 1,
        "firstTimestamp": now,
        "lastTimestamp": now,
    });
    if let Err(error) = pass.api.create(&event).await {
        tracing::debug!("failed to record an Event: {error}");
    }
}

fn may_recreate(body: &Value) -> bool {
    object::annotation(body, RECREATE) == Some("true")
}

/// The object itself is at fault: it breaks a rule of its kind, or does not fit the schema.
fn is_invalid(error: &api::Error) -> bool {
    error.code() == 422 || error.status().is_some_and(|status| status.message.contains("failed to create typed patch"))
}

fn immutable_fields(error: &api::Error) -> Option<String> {
    let causes = &error.status().filter(|status| status.code == 422)?.details.as_ref()?.causes;
    let immutable = causes.iter().filter(|cause| IMMUTABLE.iter().any(|words| cause.message.contains(words)));
    let mut fields: Vec<&str> = immutable.map(|cause| cause.field.as_str()).collect();
    fields.dedup();
    (!fields.is_empty()).then(|| fields.join(", "))
}

fn refusal(write: &Write, error: &api::Error) -> Halt {
    let Some(fields) = immutable_fields(error) else {
        return Halt::request(Topic::Apply, format_args!("apply {}", write.reference), error);
    };
    let what =
        if write.reference.is("apps", "StatefulSet") { changed_in_spec(write).unwrap_or(fields) } else { fields };
    let message = format!(
        "{}: {what} is immutable; revert the change, rename the object, or annotate it with {RECREATE}: \"true\"",
        write.reference
    );
    Halt::failed(Topic::Apply, message)
}

/// For a StatefulSet the API server blames `spec` as a whole.
fn changed_in_spec(write: &Write) -> Option<String> {
    let previous = write.previous?;
    let fixed = ["podManagementPolicy", "selector", "serviceName", "volumeClaimTemplates"];
    let changed = |field: &&str| write.body["spec"][*field] != previous["spec"][*field];
    fixed.into_iter().find(changed).map(|field| format!("spec.{field}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_immutable_field_is_named_without_the_dump_of_its_value() {
        let cause =
            json!({"field": "spec.template", "message": "Invalid value: core.PodTemplateSpec{…}: field is immutable"});
        let status = json!({"code": 422, "message": "Job.batch is invalid: …", "details": {"causes": [cause]}});
        let error = api::Error::Refused(serde_json::from_value(status).unwrap());
        let reference = ObjectRef::new("batch/v1", "Job", "shop", "seed");
        let write = Write { reference: &reference, body: Value::Null, previous: None, proven: false, live: None };
        let message = refusal(&write, &error).message;
        assert!(message.starts_with("job.batch shop/seed: spec.template is immutable; "), "{message}");
        assert!(message.contains(RECREATE) && !message.contains("PodTemplateSpec"), "{message}");
    }
}
