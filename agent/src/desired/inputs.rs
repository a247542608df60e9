//! What a revision is made from besides its deployment ID. A change to any of it calls for an upgrade.

use fleet_apply::values_from::{self, ValuesKey};
use fleet_crds::{BundleDeployment, DeploymentCause, names};
use serde_json::{Value, json};

use super::copies;
use crate::compat;
use crate::context::{ReconcileContext, RecordedInputs};
use crate::error::{Reason, ReconcileError, Result};
use crate::object::ObjectRef;
use crate::release::manifest::ManifestObject;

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
        let copies = copies::read(context, deployment).await?;
        let mut values_from = Vec::new();
        for source in values_from::keys(&deployment.spec.options) {
            values_from.push(read_values(context, &source, &copies).await?);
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
    source: &ValuesKey<'_>,
    copies: &[ManifestObject],
) -> Result<Value> {
    let invalid = |problem: String| {
        ReconcileError::failed(Reason::Values, format!("helm.valuesFrom: {problem}"))
            .caused_by(DeploymentCause::ValuesUnreadable)
    };
    let ValuesKey { kind, namespace, name, key } = *source;
    if name.is_empty() {
        return Err(invalid(format!("a {kind} reference has no name")));
    }
    let copy = copies.iter().find(|copy| copy.reference.kind == kind && copy.reference.name == name);
    let (reference, object) = match copy {
        Some(copy) => (copy.reference.clone(), Some(copy.body.unpack())),
        None => {
            let reference = ObjectRef::new("v1", kind, namespace, name);
            context.watch(&reference).await?;
            let object = context.get(&reference).await?;
            (reference, object)
        }
    };
    let object = object.ok_or_else(|| invalid(format!("{reference} does not exist in this cluster")))?;
    values_from::parse(&object, key).map_err(|problem| invalid(format!("the key {key} of {reference} {problem}")))
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case(json!({"db": {"host": "a"}}), true)]
    #[case(json!({"db": {"host": "b"}}), false)]
    fn a_release_of_fleet_is_current_if_it_used_these_values(#[case] source: Value, #[case] current: bool) {
        let inputs = Inputs { values_from: vec![source], copies: Vec::new(), digest: String::new() };
        let used = RecordedInputs::FleetValues(json!({"db": {"host": "a", "port": 1}, "unset": null}));
        assert_eq!(inputs.are_those_of(&used), current);
    }
}
