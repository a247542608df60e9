//! What it means that the API server has rejected an object, and how to say it. It does no I/O.

use fleet_crds::ObjectReference;
use fleet_crds::labels::annotation::RECREATE;
use fleet_render::Packed;
use kube::core::response::StatusCause;
use serde_json::Value;

use super::write::ObjectWrite;
use crate::cluster::api::Error;
use crate::error::{Reason, ReconcileError};
use crate::object::ObjectRef;
use crate::release::manifest::CRD_KIND;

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

const ADMISSION: &str = "admissionregistration.k8s.io";
const RBAC: &str = "rbac.authorization.k8s.io";

/// Objects of one of these kinds compete for ports, host names or quota, which one of them may be about to give up.
const COMPETING: [&str; 4] = ["Service", "Ingress", "PersistentVolumeClaim", "Pod"];

#[derive(Debug, PartialEq)]
pub enum Verdict {
    /// Nothing of the revision is written.
    Rejected,
    Recreate,
    /// Ask again once the revision's Namespaces and CRDs are written.
    RetryAfterPrerequisites,
    /// Ask again once the writes with these indexes are made, any of which may change the answer.
    RetryAfter(Vec<usize>),
    /// Only the real attempt can tell.
    TryAnyway,
}

/// Decides what follows from the failed dry run of one of a revision's `writes`, which are in install order.
pub fn classify(write: &ObjectWrite, error: &Error, writes: &[ObjectWrite]) -> Verdict {
    if immutable_fields(error).is_some() && write.may_recreate() {
        return Verdict::Recreate;
    }
    if error.is_outage() {
        return Verdict::Rejected;
    }
    // A Namespace's labels choose policies, but have no bearing on whether an object is valid.
    let is_invalid = violates_schema(error) || blamed_fields(error).next().is_some();
    let has_bearing =
        |other: &ObjectWrite| is_prerequisite_of(other, write) && (other.reference.kind == CRD_KIND || !is_invalid);
    if writes.iter().any(|other| other.is_pending() && has_bearing(other)) {
        return Verdict::RetryAfterPrerequisites;
    }
    if violates_schema(error) || immutable_fields(error).is_some() {
        return Verdict::Rejected;
    }
    if says_nothing_of_the_object(error) || is_from_own_webhook(error, writes) {
        return Verdict::TryAnyway;
    }
    // Only writes that are sent before this one can help. Those of one kind are sent together.
    let end = writes.iter().rposition(|other| other.reference.kind == write.reference.kind).unwrap_or_default();
    let may_help = |index: &usize| {
        let other = &writes[*index];
        other.is_pending() && other.reference != write.reference && may_change_the_answer(other, write, error, writes)
    };
    let helpers: Vec<usize> = (0..=end).filter(may_help).collect();
    if helpers.is_empty() { Verdict::Rejected } else { Verdict::RetryAfter(helpers) }
}

/// Whether the object is invalid whatever a hook may do first, such as delete it, free a port or change a CRD.
pub fn is_invalid_despite_hooks(write: &ObjectWrite, error: &Error, writes: &[ObjectWrite]) -> bool {
    (violates_schema(error) || blames_only_the_object(error))
        && immutable_fields(error).is_none()
        && classify(write, error, writes) == Verdict::Rejected
}

/// Whether an object of a later sync wave stays rejected whatever the `earlier_waves` and their hooks do.
pub fn is_rejected_in_its_wave<'a>(
    write: &ObjectWrite,
    error: &Error,
    writes: &[ObjectWrite],
    mut earlier_waves: impl Iterator<Item = &'a ObjectWrite<'a>>,
    follows_hook: bool,
) -> bool {
    // A program may create a namespace, change a CRD or answer for a webhook.
    let may_run_program = |other: &ObjectWrite| {
        let reference = other.reference;
        let is_workload = ["apps", "batch"].contains(&reference.group()) || reference.is("", "Pod");
        other.is_pending() && (is_workload || !ObjectReference::is_kubernetes_group(reference.group()))
    };
    let is_rejected_now = classify(write, error, writes) == Verdict::Rejected;
    if !follows_hook && !earlier_waves.any(may_run_program) {
        return is_rejected_now;
    }
    let is_immutable = !follows_hook && is_rejected_now && immutable_fields(error).is_some();
    has_fixed_rules(write.reference) && (is_immutable || is_invalid_despite_hooks(write, error, writes))
}

/// Whether its schema is Kubernetes' own, and its validity owes nothing to resources that a hook may migrate.
pub fn has_fixed_rules(reference: &ObjectRef) -> bool {
    !reference.group().contains('.') || [RBAC, ADMISSION, "networking.k8s.io"].contains(&reference.group())
}

/// Whether validation has found fault with the object itself, and not with a port or an address that another holds.
pub fn blames_only_the_object(error: &Error) -> bool {
    blamed_fields(error).next().is_some() && !blamed_fields(error).any(is_allocated)
}

fn violates_schema(error: &Error) -> bool {
    error.is_unreadable_object() || matches!(error, Error::UnknownFields(_))
}

/// Whether the field is a port or an address that only one Service can have.
fn is_allocated(field: &str) -> bool {
    field.ends_with("odePort") || field.contains("clusterIP")
}

/// Whether it is a Namespace or a CRD, without which not even a dry run of other objects can succeed.
pub fn is_prerequisite(reference: &ObjectRef) -> bool {
    reference.is_namespace() || reference.kind == CRD_KIND
}

pub fn is_prerequisite_of(prerequisite: &ObjectWrite, write: &ObjectWrite) -> bool {
    prerequisite.wanted.is_needed_by(write.reference)
}

/// A kind that a hook has only just defined, a lost race, or an aggregated API that makes no dry runs.
fn says_nothing_of_the_object(error: &Error) -> bool {
    let lacks_dry_runs =
        error.code() == 400 && error.to_string().to_lowercase().replace([' ', '-'], "").contains("dryrun");
    error.is_unserved() || matches!(error.code(), 405 | 409 | 501) || lacks_dry_runs
}

/// A webhook that the revision itself serves may answer only once the revision is written.
fn is_from_own_webhook(error: &Error, writes: &[ObjectWrite]) -> bool {
    let message = error.to_string();
    let is_called = |service: &ObjectRef| message.contains(&format!("//{}.{}.svc", service.name, service.namespace));
    error.code() == 500 && writes.iter().any(|write| write.reference.is("", "Service") && is_called(write.reference))
}

/// Whether writing `earlier` first may get the `rejected` object accepted.
fn may_change_the_answer(earlier: &ObjectWrite, rejected: &ObjectWrite, error: &Error, writes: &[ObjectWrite]) -> bool {
    let reference = earlier.reference;
    let is_custom = |write: &ObjectWrite| !ObjectReference::is_kubernetes_group(write.reference.group());
    let competes = reference.kind == rejected.reference.kind && COMPETING.contains(&reference.kind.as_str());
    if reference.group() == ADMISSION {
        return true;
    }
    // The rules of the kind itself look at no other object, except to allocate a Service's ports and addresses.
    if blamed_fields(error).next().is_some() && !is_custom(rejected) {
        return competes && earlier.live.is_some() && blamed_fields(error).all(is_allocated);
    }
    let governs = match (error.code(), reference.kind.as_str()) {
        (403, "ResourceQuota" | "LimitRange") | (500, "NetworkPolicy") => true,
        (403, "ServiceAccount") => rejected.reference.is("", "Pod"),
        (403, _) => reference.group() == RBAC,
        _ => false,
    };
    // A policy or webhook may read what the object names, its own parameters, or any resource of its project.
    let is_new = earlier.live.is_none();
    let is_named = (is_new || is_custom(rejected)) && mentions(&rejected.body, &reference.name);
    let is_parameter =
        writes.iter().any(|policy| policy.reference.group() == ADMISSION && mentions(&policy.body, &reference.name));
    let is_unknown_input = is_new && is_custom(earlier) && blamed_fields(error).next().is_none();
    // Only quotas, and the webhooks that guard host names, weigh one object against another of its kind.
    let frees_room = competes && !is_new && (error.code() == 403 || reference.kind == "Ingress");
    governs || frees_room || is_named || is_parameter || is_unknown_input
}

/// Whether any string outside the object's metadata is `name`.
fn mentions(body: &Packed, name: &str) -> bool {
    fn holds(value: &Value, name: &str) -> bool {
        match value {
            Value::Object(fields) => fields.values().any(|value| holds(value, name)),
            Value::Array(items) => items.iter().any(|item| holds(item, name)),
            other => other == name,
        }
    }
    let Value::Object(fields) = body.unpack() else { return false };
    fields.iter().any(|(key, value)| key != "metadata" && holds(value, name))
}

/// The fields that validation has found fault with, as in `spec.containers[0].env[1].valueFrom`. A policy names none.
pub fn blamed_fields(error: &Error) -> impl Iterator<Item = &str> {
    let causes = validation_causes(error).iter();
    causes.map(|cause| cause.field.as_str()).filter(|field| !field.is_empty())
}

fn validation_causes(error: &Error) -> &[StatusCause] {
    let invalid = error.status().filter(|status| status.code == 422);
    invalid.and_then(|status| status.details.as_ref()).map_or(&[], |details| &details.causes)
}

/// The immutable fields that the write would change, separated by commas.
pub fn immutable_fields(error: &Error) -> Option<String> {
    let causes = validation_causes(error);
    let immutable = causes.iter().filter(|cause| IMMUTABLE.iter().any(|words| cause.message.contains(words)));
    let mut fields: Vec<&str> = immutable.map(|cause| cause.field.as_str()).collect();
    fields.dedup();
    (!fields.is_empty()).then(|| fields.join(", "))
}

/// The error to report. For an immutable field it says what the user can do.
pub fn explain(write: &ObjectWrite, error: &Error) -> ReconcileError {
    let Some(fields) = immutable_fields(error) else {
        return ReconcileError::request(Reason::Apply, format_args!("apply {}", write.reference), error);
    };
    let what =
        if write.reference.is("apps", "StatefulSet") { changed_in_spec(write).unwrap_or(fields) } else { fields };
    let message = format!(
        "{}: {what} is immutable; revert the change, rename the object, or annotate it with {RECREATE}: \"true\"",
        write.reference
    );
    ReconcileError::failed(Reason::Apply, message)
}

/// For a StatefulSet the API server blames `spec` as a whole.
fn changed_in_spec(write: &ObjectWrite) -> Option<String> {
    let previous = write.previous.last()?.unpack();
    let body = write.body.unpack();
    let fixed = ["podManagementPolicy", "selector", "serviceName", "volumeClaimTemplates"];
    let changed = |field: &&str| body["spec"][*field] != previous["spec"][*field];
    fixed.into_iter().find(changed).map(|field| format!("spec.{field}"))
}

#[cfg(test)]
mod tests {
    use fleet_health::drift::Exemptions;
    use rstest::rstest;
    use serde_json::json;

    use super::*;
    use crate::release::manifest::ManifestObject;

    /// From `API-VERSION KIND NAME`. Each names the object `named` in its spec.
    fn item(words: &str) -> ManifestObject {
        let [api_version, kind, name] = Vec::from_iter(words.split(' '))[..] else { panic!("{words}") };
        let spec = json!({"group": "example.test", "names": {"kind": "Widget"}, "uses": "named"});
        let metadata = json!({"name": name, "namespace": "shop"});
        let body = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec});
        ManifestObject::new(&body)
    }

    fn write(item: &ManifestObject, exists: bool) -> ObjectWrite<'_> {
        let mut write = ObjectWrite::new(item, Vec::new(), false);
        if exists {
            write.adapt(&write.update_of(item.body.unpack()), &Exemptions::default(), &[]);
        }
        write
    }

    fn error(code: u16, field: &str, message: &str) -> Error {
        let details = json!({"name": "a", "causes": [{"field": field, "message": message}]});
        let status = json!({"code": code, "reason": "Some", "message": message, "details": details});
        Error::Rejected(serde_json::from_value(status).unwrap())
    }

    const WIDGET: &str = "example.test/v1 Widget a";
    const WEBHOOK_DOWN: &str = "failed calling webhook: Post \"https://check.shop.svc:443/\"";

    #[rstest]
    #[case::invalid("v1 Secret named", false, "v1 Service a", error(422, "spec.ports[0].port", ""), Verdict::Rejected)]
    #[case::a_port_is_freed(
        "v1 Service b",
        true,
        "v1 Service a",
        error(422, "spec.ports[0].nodePort", ""),
        Verdict::RetryAfter(vec![0])
    )]
    #[case::denied("v1 ConfigMap b", true, "v1 ConfigMap a", error(403, "", ""), Verdict::Rejected)]
    #[case::denied_by_a_policy("v1 ConfigMap b", false, "v1 ConfigMap a", error(422, "", ""), Verdict::Rejected)]
    #[case::one_of_two_services_is_denied("v1 Service b", true, "v1 Service a", error(422, "", ""), Verdict::Rejected)]
    #[case::the_quota_changes("v1 ResourceQuota b", true, "v1 Pod a", error(403, "", ""), Verdict::RetryAfter(vec![0]))]
    #[case::what_it_names_is_new("v1 Secret named", false, WIDGET, error(400, "", ""), Verdict::RetryAfter(vec![0]))]
    #[case::its_schema_changes(
        "apiextensions.k8s.io/v1 CustomResourceDefinition w",
        true,
        WIDGET,
        error(422, "spec", ""),
        Verdict::RetryAfterPrerequisites
    )]
    #[case::its_own_webhook("v1 Service check", true, WIDGET, error(500, "", WEBHOOK_DOWN), Verdict::TryAnyway)]
    #[case::a_foreign_webhook("v1 Service web", true, WIDGET, error(500, "", WEBHOOK_DOWN), Verdict::Rejected)]
    fn a_rejection_stands_unless_an_earlier_write_may_lift_it(
        #[case] earlier: &str,
        #[case] exists: bool,
        #[case] rejected: &str,
        #[case] error: Error,
        #[case] expected: Verdict,
    ) {
        let items = [earlier, rejected].map(item);
        let writes = [write(&items[0], exists), write(&items[1], true)];
        assert_eq!(classify(&writes[1], &error, &writes), expected);
    }

    #[test]
    fn an_immutable_field_is_named_without_the_dump_of_its_value() {
        let error = error(422, "spec.template", "Invalid value: core.PodTemplateSpec{…}: field is immutable");
        let message = explain(&write(&item("batch/v1 Job seed"), true), &error).message;
        assert!(message.starts_with("job.batch shop/seed: spec.template is immutable; "), "{message}");
        assert!(message.contains(RECREATE) && !message.contains("PodTemplateSpec"), "{message}");
    }
}
