//! Macros that give every API type Go's encoding: empty values are left out, and null reads as empty.

use schemars::{Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Binary data, written as base64.
pub type Bytes = k8s_openapi::ByteString;

/// Declares a part of a resource. Fields are written in the order given, which deployment IDs depend on.
/// Those under `plain` get no special encoding: they are flattened, required, or written even when zero.
macro_rules! api_type {
    (
        $(#[$meta:meta])*
        pub struct $name:ident { $($(#[$field_meta:meta])* pub $field:ident: $type:ty,)* }
        $(plain { $($(#[$plain_meta:meta])* pub $plain:ident: $plain_type:ty,)* })?
    ) => {
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(rename_all = "camelCase")]
        $(#[$meta])*
        pub struct $name {
            $(
                $(#[$field_meta])*
                #[serde(
                    default,
                    deserialize_with = "crate::declare::null_as_default",
                    skip_serializing_if = "crate::declare::is_default"
                )]
                pub $field: $type,
            )*
            $($($(#[$plain_meta])* pub $plain: $plain_type,)*)?
        }
    };
}

/// Declares a kind. kube's derive would refuse an object without `spec`, which the API server accepts.
macro_rules! api_kind {
    (
        $(#[$meta:meta])*
        pub struct $name:ident($plural:literal, $scope:ident) { $($fields:tt)* }
    ) => {
        api_type! {
            $(#[$meta])*
            #[serde(tag = "kind")]
            pub struct $name {
                #[schemars(skip)]
                pub metadata: kube::api::ObjectMeta,
                $($fields)*
            }
            plain {
                #[serde(skip_deserializing)]
                #[schemars(skip)]
                pub api_version: crate::ApiVersion,
            }
        }

        impl k8s_openapi::Resource for $name {
            const API_VERSION: &'static str = crate::API_VERSION;
            const GROUP: &'static str = crate::GROUP;
            const KIND: &'static str = stringify!($name);
            const VERSION: &'static str = crate::VERSION;
            const URL_PATH_SEGMENT: &'static str = $plural;
            type Scope = k8s_openapi::$scope;
        }

        impl k8s_openapi::Metadata for $name {
            type Ty = kube::api::ObjectMeta;

            fn metadata(&self) -> &Self::Ty {
                &self.metadata
            }

            fn metadata_mut(&mut self) -> &mut Self::Ty {
                &mut self.metadata
            }
        }
    };
}

/// Writes this API's `apiVersion`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ApiVersion;

impl Serialize for ApiVersion {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(crate::API_VERSION)
    }
}

pub(crate) fn null_as_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub(crate) fn base64(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "string", "format": "byte"})
}

pub(crate) fn free_form(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

/// The schema of a Kubernetes type without its descriptions, which would make up most of a CRD.
pub(crate) fn undescribed<T: schemars::JsonSchema>(generator: &mut SchemaGenerator) -> Schema {
    use schemars::transform::{RecursiveTransform, Transform};
    let mut schema = T::json_schema(generator);
    RecursiveTransform(|schema: &mut Schema| drop(schema.remove("description"))).transform(&mut schema);
    schema
}
