//! What a CustomResourceDefinition says about the status of its objects.

use serde::Deserialize;
use serde::de::IgnoredAny;

/// The groups under `k8s.io` that the API server itself serves. Add-ons, such as Gateway API, share that suffix.
#[rustfmt::skip]
const KUBERNETES_GROUPS: &[&str] = &[
    "admissionregistration", "apiextensions", "apiregistration", "authentication", "authorization", "certificates",
    "coordination", "discovery", "events", "flowcontrol.apiserver", "internal.apiserver", "networking", "node",
    "rbac.authorization", "resource", "scheduling", "storage", "storagemigration",
];

/// Whether a CustomResourceDefinition may be behind the kinds of this API group.
pub fn is_custom_group(group: &str) -> bool {
    group.contains('.') && !group.strip_suffix(".k8s.io").is_some_and(|name| KUBERNETES_GROUPS.contains(&name))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DeclaredStatus {
    /// Neither its schema nor its printer columns name a status.
    Nothing,
    /// It has a status, but no Ready condition is printed.
    #[default]
    Fields,
    /// `kubectl get` prints its Ready condition, so its controller is sure to write one.
    ReadyCondition,
}

/// The `spec` of a CustomResourceDefinition. Its schemas may take megabytes, and are skipped while it is parsed.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Definition {
    versions: Vec<Version>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Version {
    name: String,
    additional_printer_columns: Vec<Column>,
    schema: Validation,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Column {
    json_path: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Validation {
    #[serde(rename = "openAPIV3Schema")]
    root: Schema,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Schema {
    properties: Properties,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Properties {
    status: Option<IgnoredAny>,
}

impl Definition {
    pub fn declared_status(&self, version: &str) -> DeclaredStatus {
        let Some(version) = self.versions.iter().find(|each| each.name == version) else {
            return DeclaredStatus::Nothing;
        };
        let paths = || version.additional_printer_columns.iter().map(|column| column.json_path.as_str());
        if paths().any(selects_ready_condition) {
            return DeclaredStatus::ReadyCondition;
        }
        let prints_status = paths().any(|path| words(path).first() == Some(&"status"));
        if prints_status || version.schema.root.properties.status.is_some() {
            return DeclaredStatus::Fields;
        }
        DeclaredStatus::Nothing
    }
}

/// Compares the words alone, because quotes, spaces and brackets vary from one generator to the next.
fn selects_ready_condition(json_path: &str) -> bool {
    let names_ready = matches!(
        words(json_path)[..],
        ["status", "conditions", "type", "Ready"]
            | ["status", "conditions", "type", "Ready", _]
            | ["status", "conditions", "Ready", "type", _]
    );
    names_ready && json_path.contains("==")
}

fn words(json_path: &str) -> Vec<&str> {
    json_path.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::{Value, json};

    use super::*;

    fn declared(versions: Value, version: &str) -> DeclaredStatus {
        Definition::deserialize(json!({"versions": versions})).unwrap().declared_status(version)
    }

    #[rstest]
    #[case(r#".status.conditions[?(@.type=="Ready")].status"#, DeclaredStatus::ReadyCondition)]
    #[case(r#".status.conditions[?(@.type == "Ready")].message"#, DeclaredStatus::ReadyCondition)]
    #[case(r#".status.conditions[?(@.type==\"Ready\")].reason"#, DeclaredStatus::ReadyCondition)]
    #[case(".status.conditions[?(@.type=='Ready')].status", DeclaredStatus::ReadyCondition)]
    #[case(".status.conditions[?(@.type=='Ready')]", DeclaredStatus::ReadyCondition)]
    #[case(".status['conditions'][?(@['type']=='Ready')]['status']", DeclaredStatus::ReadyCondition)]
    #[case(".status.conditions[?('Ready'==@.type)].status", DeclaredStatus::ReadyCondition)]
    #[case(".status.conditions[?(@.type!='Ready')].status", DeclaredStatus::Fields)]
    #[case(".status.conditions[?(@.type=='NodesReady')].status", DeclaredStatus::Fields)]
    #[case(".status.conditions[?(@.type=='Ready-ish')].status", DeclaredStatus::Fields)]
    #[case(".status.conditions[?(@.reason=='Ready')].type", DeclaredStatus::Fields)]
    #[case(".status.child.conditions[?(@.type=='Ready')].status", DeclaredStatus::Fields)]
    #[case(".status.ready", DeclaredStatus::Fields)]
    #[case(".metadata.creationTimestamp", DeclaredStatus::Nothing)]
    fn a_column_is_read_in_any_spelling(#[case] path: &str, #[case] expected: DeclaredStatus) {
        assert_eq!(declared(json!([{"name": "v1", "additionalPrinterColumns": [{"jsonPath": path}]}]), "v1"), expected);
    }

    #[rstest]
    #[case("v1", DeclaredStatus::Fields)]
    #[case("v2", DeclaredStatus::ReadyCondition)]
    #[case("v3", DeclaredStatus::Nothing)]
    fn each_version_speaks_for_itself(#[case] version: &str, #[case] expected: DeclaredStatus) {
        let versions = json!([
            {"name": "v1", "schema": {"openAPIV3Schema": {"properties": {"status": {"type": "object"}}}}},
            {"name": "v2", "additionalPrinterColumns": [{"jsonPath": ".status.conditions[?(@.type=='Ready')].status"}]},
        ]);
        assert_eq!(declared(versions, version), expected);
    }

    #[rstest]
    #[case("", false)]
    #[case("apps", false)]
    #[case("networking.k8s.io", false)]
    #[case("gateway.networking.k8s.io", true)]
    #[case("cluster.x-k8s.io", true)]
    fn add_ons_are_told_from_kubernetes(#[case] group: &str, #[case] is_custom: bool) {
        assert_eq!(is_custom_group(group), is_custom);
    }
}
