//! What a revision is made from besides its deployment ID. A change to any of it calls for an upgrade.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use fleet_crds::{BundleDeployment, DeploymentCause, KeyReference, names};
use serde_json::{Value, json};

use super::copies;
use crate::compat;
use crate::context::{ReconcileContext, RecordedInputs};
use crate::deployment::DeploymentExt;
use crate::error::{Reason, ReconcileError, Result};
use crate::object::ObjectRef;
use crate::release::manifest::ManifestObject;

const DEFAULT_KEY: &str = "values.yaml";

pub struct Inputs {
    /// The sources of `helm.valuesFrom`, in order.
    pub values_from: Vec<Value>,
    /// The objects of `downstreamResources`.
    pub copies: Vec<ManifestObject>,
    /// Stored in each revision: a change to how it is computed would upgrade every release.
    pub digest: String,
}

impl Inputs {
    /// Makes no request for a deployment without `valuesFrom` and `downstreamResources`.
    pub async fn gather(context: &mut ReconcileContext<'_>, deployment: &BundleDeployment) -> Result<Self> {
        let options = &deployment.spec.options;
        let copies = copies::read(context, deployment).await?;
        let mut values_from = Vec::new();
        for source in &deployment.helm().values_from {
            for (kind, key) in [("ConfigMap", &source.config_map_key_ref), ("Secret", &source.secret_key_ref)] {
                if let Some(key) = key {
                    values_from.push(read_values(context, kind, key, options.release_namespace(), &copies).await?);
                }
            }
        }
        let mut inputs = Self { values_from, copies, digest: String::new() };
        inputs.digest = inputs.digest_under(&deployment.spec.deployment_id, deployment);
        Ok(inputs)
    }

    /// What the digest would be if the deployment had this ID.
    pub fn digest_under(&self, deployment_id: &str, deployment: &BundleDeployment) -> String {
        let options = &deployment.spec.options;
        let bodies: Vec<_> = self.copies.iter().map(|copy| copy.body.unpack()).collect();
        let copied: Vec<_> = bodies.iter().map(|body| [&body["data"], &body["binaryData"]]).collect();
        // The namespace metadata of a target is not part of the deployment ID.
        let parts =
            json!([deployment_id, self.values_from, copied, options.namespace_labels, options.namespace_annotations]);
        names::sha256(parts.to_string())
    }

    pub fn are_those_of(&self, revision: &RecordedInputs) -> bool {
        match revision {
            RecordedInputs::Digest(digest) => *digest == self.digest,
            RecordedInputs::FleetValues(values) => compat::releases::includes_values(values, &self.values_from),
        }
    }
}

/// Reads one source of `helm.valuesFrom`. An object that is about to be copied from the hub counts as it will be.
async fn read_values(
    context: &mut ReconcileContext<'_>,
    kind: &str,
    source: &KeyReference,
    release_namespace: &str,
    copies: &[ManifestObject],
) -> Result<Value> {
    let invalid = |problem: String| {
        ReconcileError::failed(Reason::Values, format!("helm.valuesFrom: {problem}"))
            .caused_by(DeploymentCause::ValuesUnreadable)
    };
    if source.name.is_empty() {
        return Err(invalid(format!("a {kind} reference has no name")));
    }
    let copy = copies.iter().find(|copy| copy.reference.kind == kind && copy.reference.name == source.name);
    let (reference, object) = match copy {
        Some(copy) => (copy.reference.clone(), Some(copy.body.unpack())),
        None => {
            let namespace = if source.namespace.is_empty() { release_namespace } else { &source.namespace };
            let reference = ObjectRef::new("v1", kind, namespace, &source.name);
            context.watch(&reference).await?;
            let object = context.get(&reference).await?;
            (reference, object)
        }
    };
    let object = object.ok_or_else(|| invalid(format!("{reference} does not exist in this cluster")))?;
    let key = if source.key.is_empty() { DEFAULT_KEY } else { &source.key };
    parse_values(&object, key).map_err(|problem| invalid(format!("the key {key} of {reference} {problem}")))
}

fn parse_values(object: &Value, key: &str) -> Result<Value, String> {
    let is_secret = object["kind"] == "Secret";
    let bytes = match (object["data"][key].as_str(), object["binaryData"][key].as_str()) {
        (Some(text), _) if !is_secret => text.as_bytes().to_vec(),
        (Some(encoded), _) | (None, Some(encoded)) => BASE64_STANDARD.decode(encoded).map_err(|_| "is not base64")?,
        (None, None) => return Err("is missing".into()),
    };
    let values = fleet_gocompat::text::decode(&bytes).and_then(|text| fleet_gocompat::yaml::parse(&text));
    match values.map_err(|error| format!("is not YAML: {error}"))? {
        Value::Null => Ok(json!({})),
        values @ Value::Object(_) => Ok(values),
        _ => Err("must hold a YAML map of values".into()),
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case::config_map(json!({"kind": "ConfigMap", "data": {"v": "a: 1"}}), Ok(json!({"a": 1})))]
    #[case::as_an_editor_saved_it(json!({"kind": "ConfigMap", "data": {"v": "\u{feff}a: 1\r\n"}}), Ok(json!({"a": 1})))]
    #[case::secret(json!({"kind": "Secret", "data": {"v": "YTogMQ=="}}), Ok(json!({"a": 1})))]
    #[case::empty(json!({"kind": "Secret", "data": {"v": ""}}), Ok(json!({})))]
    #[case::a_bare_password(json!({"kind": "ConfigMap", "data": {"v": "hunter2"}}), Err("must hold a YAML map of values"))]
    #[case::another_key(json!({"kind": "ConfigMap", "data": {"w": "a: 1"}}), Err("is missing"))]
    fn values_are_read_from_a_key(#[case] object: Value, #[case] expected: Result<Value, &str>) {
        assert_eq!(parse_values(&object, "v"), expected.map_err(String::from));
    }

    #[rstest]
    #[case(json!({"db": {"host": "a"}}), true)]
    #[case(json!({"db": {"host": "b"}}), false)]
    fn a_release_of_fleet_is_current_if_it_used_these_values(#[case] source: Value, #[case] current: bool) {
        let inputs = Inputs { values_from: vec![source], copies: Vec::new(), digest: String::new() };
        let used = RecordedInputs::FleetValues(json!({"db": {"host": "a", "port": 1}, "unset": null}));
        assert_eq!(inputs.are_those_of(&used), current);
    }
}
