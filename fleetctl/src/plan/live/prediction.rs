//! Asks the API server, in a dry run, what the agent's write would make of a live object.

use anyhow::{Context, Result};
use fleet_apply::{AdaptedUpdate, FIELD_MANAGER, field_managers, merge, object, ownership};
use fleet_crds::json::text;
use fleet_health::drift::{Exemptions, Update};
use kube::Api;
use kube::api::{DynamicObject, Patch, PatchParams, PostParams};
use serde_json::{Value, json};

use super::Objects;
use crate::plan::live_cluster::LiveCluster;
use crate::plan::objects::{Identity, PlacedObject};

const AUTOSCALER: &str = "HorizontalPodAutoscaler";
const INVALID: u16 = 422;

/// The API server's refusal of a write.
pub struct Rejection {
    pub is_invalid: bool,
    pub message: String,
}

/// Those that would be in charge in the object's namespace; none if it has no replica count.
pub async fn autoscalers(
    cluster: &LiveCluster,
    new: &PlacedObject<'_>,
    live: &Value,
    after: &Objects<'_>,
    gone: &[Identity],
) -> Result<Vec<Value>> {
    let namespace = &new.reference.namespace;
    if namespace.is_empty() || !live["spec"]["replicas"].is_number() {
        return Ok(Vec::new());
    }
    let mut found = cluster.list("autoscaling/v2", AUTOSCALER, namespace, "").await?;
    found.retain(|autoscaler| {
        let identity = ["autoscaling", AUTOSCALER, namespace, text(autoscaler, "/metadata/name")].map(String::from);
        !after.contains_key(&identity) && !gone.contains(&identity)
    });
    let own = after.values().filter(|each| each.reference.kind == AUTOSCALER && each.reference.namespace == *namespace);
    found.extend(own.map(|each| each.body.clone()));
    Ok(found)
}

/// The object as it would be.
pub async fn dry_run(
    cluster: &LiveCluster,
    new: &PlacedObject<'_>,
    live: &Value,
    previous: Option<&Value>,
    autoscalers: &[Value],
) -> Result<Result<Value, Rejection>> {
    let reference = &new.reference;
    let api = cluster.api(reference).await?.with_context(|| format!("the kind of {reference} is not served"))?;
    let write = Write::of(new, live, previous, autoscalers);
    match write.send(&api, &reference.name).await {
        Ok(result) => Ok(Ok(json!(result))),
        Err(kube::Error::Api(status)) => {
            Ok(Err(Rejection { is_invalid: status.code == INVALID, message: status.message.clone() }))
        }
        Err(error) => Err(error).with_context(|| format!("no dry run of {reference}")),
    }
}

/// The agent sends up to three requests for an object. Dry runs do not build on each other, so one stands for all.
struct Write {
    /// If the object is replaced whole.
    replacement: Option<DynamicObject>,
    body: Value,
    patch: Value,
    needs_patch: bool,
}

impl Write {
    fn of(new: &PlacedObject<'_>, live: &Value, previous: Option<&Value>, autoscalers: &[Value]) -> Self {
        let options = &new.version.options;
        let replaces = fleet_apply::is_replaced(&new.body, options);
        let mut desired = new.body.clone();
        ownership::set_release(&mut desired, &new.version.release_key());

        let mut live = live.clone();
        let managers = field_managers::taken_over(&live);
        let takes_fields_over = managers.is_some();
        if let Some(managers) = managers {
            object::set(&mut live, &["metadata", "managedFields"], managers);
        }
        let exemptions = Exemptions::new(options.diff.as_ref().map_or(&[], |diff| &diff.compare_patches));
        let update = Update { desired: &desired, live: &live, previous: previous.as_slice(), autoscalers, replaces };
        let AdaptedUpdate { body, mut stale_fields, needs_patch, .. } = AdaptedUpdate::of(&update, &exemptions);

        // The agent's apply removes these, but until it has taken Helm's fields over only a patch can show that.
        let mut released_fields = merge::not_in_git(&live, &body);
        released_fields.retain(|path| merge::is_ours_alone(&live, path));
        let needs_patch = needs_patch || (takes_fields_over && !released_fields.is_empty());
        stale_fields.extend(released_fields);

        let replacement = replaces.then(|| fleet_apply::replacement(&body, &live));
        Self {
            replacement: replacement.and_then(|whole| serde_json::from_value(whole).ok()),
            patch: merge::patch(&live, &body, &stale_fields),
            body,
            needs_patch,
        }
    }

    async fn send(&self, api: &Api<DynamicObject>, name: &str) -> kube::Result<DynamicObject> {
        let field_manager = Some(FIELD_MANAGER.to_owned());
        if let Some(whole) = &self.replacement {
            match api.replace(name, &PostParams { dry_run: true, field_manager: field_manager.clone() }, whole).await {
                // The agent applies what cannot be replaced.
                Err(kube::Error::Api(status)) if status.code == INVALID => {}
                answer => return answer,
            }
        }
        if !self.needs_patch {
            let parameters = PatchParams::apply(FIELD_MANAGER).force().dry_run();
            match api.patch(name, &parameters, &Patch::Apply(&self.body)).await {
                // An unknown field or a repeated key, which the agent gets past when it takes an object over.
                Err(kube::Error::Api(status)) if status.code == 500 => {}
                answer => return answer,
            }
        }
        let parameters = PatchParams { dry_run: true, field_manager, ..PatchParams::default() };
        api.patch(name, &parameters, &Patch::Merge(&self.patch)).await
    }
}
