//! The CustomResourceDefinitions, generated from the types.

use std::any::TypeId;

use kube::core::schema::{OptionalEnum, OptionalIntOrString, StructuralSchemaRewriter};
use schemars::generate::SchemaSettings;
use schemars::transform::{AddNullable, RecursiveTransform};
use schemars::{JsonSchema, Schema};
use serde_json::{Value, json};

use crate::*;

type Column = (&'static str, &'static str);

const STATUS: Column = ("Status", r#".status.conditions[?(@.type=="Ready")].message"#);
const DEPLOYMENTS: Column = ("BundleDeployments-Ready", ".status.display.readyBundleDeployments");
const BUNDLES: Column = ("Bundles-Ready", ".status.display.readyBundles");
/// The kinds that `kubectl get fleet` lists.
const IN_CATEGORY: [&str; 3] = ["ClusterGroup", "GitRepo", "HelmOp"];

/// The resources that the controller needs the hub to serve.
pub const PLURALS: &[&str] = &[
    "bundles",
    "bundledeployments",
    "bundlenamespacemappings",
    "bundleremovals",
    "clusters",
    "clustergroups",
    "clusterregistrations",
    "clusterregistrationtokens",
    "contents",
    "gitrepos",
    "gitreporestrictions",
    "helmops",
    "imagescans",
    "policies",
    "schedules",
];

/// Every definition, as `charts/fleet-crd` ships it.
pub fn all() -> Vec<Value> {
    vec![
        define::<Bundle>(&[("BundleDeployments-Ready", ".status.display.readyClusters"), STATUS]),
        define::<BundleDeployment>(&[
            ("Deployed", ".status.display.deployed"),
            ("Monitored", ".status.display.monitored"),
            STATUS,
        ]),
        define::<BundleNamespaceMapping>(&[]),
        define::<BundleRemoval>(&[("Reason", ".spec.reason"), STATUS]),
        define::<Cluster>(&[BUNDLES, ("Last-Seen", ".status.agent.lastSeen"), STATUS]),
        define::<ClusterGroup>(&[("Clusters-Ready", ".status.display.readyClusters"), BUNDLES, STATUS]),
        define::<ClusterRegistration>(&[("Cluster-Name", ".status.clusterName"), ("Labels", ".spec.clusterLabels")]),
        define::<ClusterRegistrationToken>(&[("Secret-Name", ".status.secretName")]),
        define::<Content>(&[]),
        define::<GitRepo>(&[("Repo", ".spec.repo"), ("Commit", ".status.commit"), DEPLOYMENTS, STATUS]),
        define::<GitRepoRestriction>(&[
            ("Default-ServiceAccount", ".defaultServiceAccount"),
            ("Allowed-ServiceAccounts", ".allowedServiceAccounts"),
        ]),
        define::<HelmOp>(&[
            ("Repo", ".spec.helm.repo"),
            ("Chart", ".spec.helm.chart"),
            ("Version", ".status.version"),
            DEPLOYMENTS,
            STATUS,
        ]),
        define::<ImageScan>(&[("Repository", ".spec.image"), ("Latest", ".status.latestTag")]),
        define::<Policy>(&[]),
        define::<Schedule>(&[
            ("Schedule", ".spec.schedule"),
            ("Duration", ".spec.duration"),
            ("Active", ".status.active"),
            ("NextStart", ".status.nextStartTime"),
        ]),
    ]
}

fn define<K: k8s_openapi::Resource<Scope: 'static> + JsonSchema>(columns: &[Column]) -> Value {
    let mut schema = schema::<K>();
    own_whole(K::KIND, &mut schema);
    let mut version = json!({"name": VERSION, "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}});
    if K::KIND != "Policy" {
        version["subresources"] = json!({"status": {}});
    }
    if !columns.is_empty() {
        let column = |(name, path): &Column| json!({"name": name, "type": "string", "jsonPath": path});
        version["additionalPrinterColumns"] = columns.iter().map(column).collect();
    }
    let plural = K::URL_PATH_SEGMENT;
    let mut names = json!({"kind": K::KIND, "listKind": format!("{}List", K::KIND), "plural": plural, "singular": K::KIND.to_lowercase()});
    if IN_CATEGORY.contains(&K::KIND) {
        names["categories"] = json!(["fleet"]);
    }
    let namespaced = TypeId::of::<K::Scope>() == TypeId::of::<k8s_openapi::NamespaceResourceScope>();
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        // Deleting a definition deletes every object of its kind, so `helm uninstall` must not.
        "metadata": {"name": format!("{plural}.{GROUP}"), "annotations": {"helm.sh/resource-policy": "keep"}},
        "spec": {
            "group": GROUP,
            "names": names,
            "scope": if namespaced { "Namespaced" } else { "Cluster" },
            "versions": [version],
        },
    })
}

fn schema<K: JsonSchema>() -> Value {
    let settings = SchemaSettings::openapi3()
        .with(|settings| (settings.inline_subschemas, settings.meta_schema) = (true, None))
        .with_transform(AddNullable::default())
        .with_transform(StructuralSchemaRewriter)
        .with_transform(OptionalEnum)
        .with_transform(OptionalIntOrString)
        .with_transform(RecursiveTransform(tidy));
    let mut schema = settings.into_generator().into_root_schema_for::<K>();
    schema.remove("required");
    let mut schema = schema.to_value();
    for (name, r#type) in [("apiVersion", "string"), ("kind", "string"), ("metadata", "object")] {
        schema["properties"][name] = json!({"type": r#type});
    }
    if let Some(mode) = schema.pointer_mut("/properties/spec/properties/targetCustomizationMode") {
        mode["default"] = json!(TargetCustomizationMode::default());
    }
    schema
}

/// The API server notes who wrote each field, which can double an object's size and the cost of writing it. Where
/// one program writes a whole structure, one note is enough.
fn own_whole(kind: &str, schema: &mut Value) {
    let mark = |field: &mut Value| {
        if field["type"] == "object" {
            field["x-kubernetes-map-type"] = json!("atomic");
        }
    };
    let fields = if kind == "BundleDeployment" { "/properties" } else { "/properties/status/properties" };
    let fields = schema.pointer_mut(fields).and_then(Value::as_object_mut).into_iter().flatten();
    fields.filter(|(name, _)| *name != "metadata").for_each(|(_, field)| mark(field));
}

/// Without `nullable`, the API server accepts a null and drops it. A default would be written into every object.
fn tidy(schema: &mut Schema) {
    for key in ["default", "nullable", "title"] {
        schema.remove(key);
    }
    if let Some(Value::Array(choices)) = schema.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::fs;
    use std::path::Path;

    use super::*;

    #[test]
    fn the_chart_equals_the_types() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../charts/fleet-crd/templates");
        let file = |definition: &Value| {
            let name = format!("{}.yaml", definition["spec"]["names"]["plural"].as_str().unwrap());
            (name, format!("# Generated from crds/src.\n{}", serde_yaml::to_string(definition).unwrap()))
        };
        let generated: BTreeMap<_, _> = all().iter().map(file).collect();
        if std::env::var_os("UPDATE_CHART").is_some() {
            generated.iter().for_each(|(name, text)| fs::write(folder.join(name), text).unwrap());
        }
        let read =
            |entry: fs::DirEntry| (entry.file_name().into_string().unwrap(), fs::read_to_string(entry.path()).unwrap());
        let shipped: BTreeMap<_, _> = fs::read_dir(&folder).unwrap().map(Result::unwrap).map(read).collect();
        assert!(shipped == generated, "the chart is stale: run UPDATE_CHART=1 cargo test -p fleet-crds");
    }

    #[test]
    fn every_kind_is_required_at_start() {
        let plurals: Vec<_> = all().iter().map(|definition| definition["spec"]["names"]["plural"].clone()).collect();
        assert_eq!(plurals, PLURALS);
    }

    #[test]
    fn every_field_of_a_git_repo_is_explained() {
        fn unexplained(schema: &Value, found: &mut Vec<String>) {
            for (name, field) in schema["properties"].as_object().into_iter().flatten() {
                found.extend(field.get("description").is_none().then(|| name.clone()));
                unexplained(field.get("items").unwrap_or(field), found);
            }
        }
        let mut found = Vec::new();
        unexplained(&schema::<GitRepo>(), &mut found);
        assert_eq!(found, ["apiVersion", "kind", "metadata"]);
    }

    #[test]
    fn nulls_read_as_empty_and_empty_is_not_written() {
        let stored =
            json!({"metadata": {"name": "a"}, "spec": {"targets": null, "helm": {"values": null}}, "status": null});
        let bundle: Bundle = serde_json::from_value(stored).unwrap();
        let written =
            json!({"apiVersion": API_VERSION, "kind": "Bundle", "metadata": {"name": "a"}, "spec": {"helm": {}}});
        assert_eq!(serde_json::to_value(bundle).unwrap(), written);
    }
}
