//! What Fleet adds to every object of a release.

use fleet_crds::labels::{SET_HASH, annotation};
use fleet_crds::names;
use serde_json::{Map, Value};

use crate::Object;
use crate::job::Job;

pub(crate) fn stamp(job: &Job, object: &mut Object) {
    let (options, set_id) = (&job.request.options, &job.request.set_id);
    let [mut labels, mut annotations] = ["labels", "annotations"].map(|field| strings(job, object, field));
    labels.insert(SET_HASH.into(), names::set_hash(set_id).into());
    annotations.insert(annotation::SET_ID.into(), set_id.as_str().into());
    if object.kind() == "CustomResourceDefinition" && !options.delete_crd_resources {
        annotations.insert("helm.sh/resource-policy".into(), "keep".into());
    }
    if let Some(metadata) = object.value.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.extend([("labels".into(), labels.into()), ("annotations".into(), annotations.into())]);
    }
    if !options.namespace.is_empty() {
        object.set_namespace(Some(&options.namespace));
    }
}

/// Labels or annotations as Kubernetes' Go library reads them for Fleet and Helm: null is an empty string, and one
/// value of another type voids them all.
fn strings(job: &Job, object: &Object, field: &str) -> Map<String, Value> {
    let mut entries = object.value["metadata"][field].as_object().cloned().unwrap_or_default();
    entries.values_mut().filter(|value| value.is_null()).for_each(|value| *value = "".into());
    if let Some((key, _)) = entries.iter().find(|(_, value)| !value.is_string()) {
        let (kind, name) = (object.kind(), object.name());
        job.warn(
            object.error(format!("{kind} {name} loses all its {field}, as {key:?} is no string; quote its value")),
        );
        entries.clear();
    }
    entries
}
