//! Server-side apply, with fallbacks for manifests that it rejects although `kubectl apply` and Helm 3 accept them.

use fleet_render::Packed;
use http::Method;
use serde_json::Value;

use super::api::{APPLY_PATCH, Api, Error, FIELD_MANAGER, MERGE_PATCH, WriteMode, write_query};
use super::merge::{self, Path};
use super::schema::Schema;
use crate::object::ObjectRef;

const STRICT: &str = "&fieldValidation=Strict";

#[derive(Clone, Copy, Default)]
pub struct ApplyOptions<'a> {
    pub mode: WriteMode,
    pub unknown_fields: UnknownFields<'a>,
    /// The live object, if it has been read, and the fields that a client-side write must remove from it.
    pub live: Option<(&'a Value, &'a [Path])>,
}

/// What becomes of a field that the kind's schema lacks, and that the API server therefore cannot store.
#[derive(Clone, Copy, Default)]
pub enum UnknownFields<'a> {
    #[default]
    Refuse,
    /// This manifest was deployed without its unknown fields. Those may stay; a new one is refused.
    DropThoseOf(&'a Packed),
    Drop,
}

pub struct Applied {
    pub object: Value,
    /// The unknown fields that were left out.
    pub dropped: Vec<String>,
}

impl Api {
    /// Applies server-side and forced.
    pub async fn apply(&self, object: &Value) -> Result<Value, Error> {
        Ok(self.apply_with(object, ApplyOptions::default()).await?.object)
    }

    /// Applies under another field manager, for an object that several bundles each set a part of.
    pub async fn apply_as(&self, manager: &str, object: &Value) -> Result<Value, Error> {
        self.apply_unmodified(object, &write_query(manager, WriteMode::Persist)).await
    }

    /// What applying an object that is deployed already would make of it.
    pub async fn dry_run(&self, object: &Value) -> Result<Value, Error> {
        let options = ApplyOptions { mode: WriteMode::DryRun, unknown_fields: UnknownFields::Drop, live: None };
        Ok(self.apply_with(object, options).await?.object)
    }

    /// Costs one request, unless the object has to be fitted to its schema first.
    pub async fn apply_with(&self, object: &Value, options: ApplyOptions<'_>) -> Result<Applied, Error> {
        let query = write_query(FIELD_MANAGER, options.mode);
        let error = match self.apply_unmodified(object, &query).await {
            Ok(object) => return Ok(Applied { object, dropped: Vec::new() }),
            Err(error) => error,
        };
        let Some(schema) = self.schema_to_explain(&error, object).await? else { return Err(error) };
        let fitted = schema.fit(object);
        let refused = options.unknown_fields.refused(&fitted.unknown, &schema);
        if !refused.is_empty() {
            return Err(Error::UnknownFields(refused));
        }
        // Older API servers also refuse to apply over a live object that has such a list.
        let is_live_unkeyed = || options.live.is_some_and(|(live, _)| schema.fit(live).has_unkeyed_items);
        let object = if fitted.has_unkeyed_items || is_live_unkeyed() {
            self.write_client_side(&fitted.body, options, &(query + STRICT)).await?
        } else if fitted.body != *object {
            self.apply_unmodified(&fitted.body, &query).await?
        } else {
            return Err(error);
        };
        Ok(Applied { object, dropped: fitted.unknown })
    }

    /// Removes `stale_fields` from the live object and merges `object` into it, whoever owns those fields.
    pub async fn patch_over(
        &self,
        live: &Value,
        object: &Value,
        stale_fields: &[Path],
        mode: WriteMode,
    ) -> Result<Value, Error> {
        self.send_patch(live, object, stale_fields, &write_query(FIELD_MANAGER, mode)).await
    }

    /// Fails with a conflict if the object exists, and refuses unknown fields.
    pub async fn create_strictly(&self, object: &Value, mode: WriteMode) -> Result<Value, Error> {
        self.create_with(object, &(write_query(FIELD_MANAGER, mode) + STRICT)).await
    }

    async fn apply_unmodified(&self, object: &Value, query: &str) -> Result<Value, Error> {
        self.call(Method::PATCH, &ObjectRef::of(object), &format!("{query}&force=true"), APPLY_PATCH, object).await
    }

    /// The kind's schema, if the error is one that a misfit between object and schema can cause.
    async fn schema_to_explain(&self, error: &Error, object: &Value) -> Result<Option<Schema>, Error> {
        let reference = ObjectRef::of(object);
        if error.is_unreadable_object() {
            match self.custom_schema(&reference).await? {
                Some(schema) => Ok(Some(schema)),
                None => self.published_schema(&reference).await,
            }
        } else if error.code() == 422 && has_null(object) {
            self.custom_schema(&reference).await
        } else {
            Ok(None)
        }
    }

    async fn write_client_side(&self, object: &Value, options: ApplyOptions<'_>, query: &str) -> Result<Value, Error> {
        if let Some((live, stale_fields)) = options.live {
            return self.send_patch(live, object, stale_fields, query).await;
        }
        match self.get(&ObjectRef::of(object)).await? {
            Some(live) => self.send_patch(&live, object, &[], query).await,
            None => self.create_with(object, query).await,
        }
    }

    async fn send_patch(
        &self,
        live: &Value,
        object: &Value,
        stale_fields: &[Path],
        query: &str,
    ) -> Result<Value, Error> {
        let patch = merge::patch(live, object, stale_fields);
        self.call(Method::PATCH, &ObjectRef::of(object), query, MERGE_PATCH, &patch).await.map_err(without_the_object)
    }
}

impl UnknownFields<'_> {
    /// Those of the `unknown` fields that may not be dropped.
    fn refused(self, unknown: &[String], schema: &Schema) -> Vec<String> {
        let tolerated = match self {
            Self::Drop => return Vec::new(),
            Self::DropThoseOf(deployed) => schema.fit(&deployed.unpack()).unknown,
            Self::Refuse => Vec::new(),
        };
        unknown.iter().filter(|field| !tolerated.contains(field)).cloned().collect()
    }
}

fn has_null(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Object(fields) => fields.values().any(has_null),
        Value::Array(items) => items.iter().any(has_null),
        _ => false,
    }
}

/// When a patched object does not decode, the API server quotes all of it, with any secret values, before the reason.
fn without_the_object(error: Error) -> Error {
    let Error::Rejected(mut status) = error else { return error };
    if status.details.iter().flat_map(|details| &details.causes).any(|cause| cause.field == "patch") {
        let reason = status.message.rsplit_once("\": ").map_or("it does not fit its kind", |(_, reason)| reason);
        status.message = format!("the object is invalid: {reason}");
    }
    Error::Rejected(status)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_patch_that_does_not_decode_is_not_quoted() {
        let message = r#" "" is invalid: patch: Invalid value: "{\"value\":\"hunter2\"}": cannot unmarshal a number"#;
        let status = json!({"code": 422, "message": message, "details": {"causes": [{"field": "patch"}]}});
        let error = without_the_object(Error::Rejected(serde_json::from_value(status).unwrap()));
        assert_eq!(error.to_string(), "the object is invalid: cannot unmarshal a number");
    }
}
