//! The JSON Schema of `fleet.yaml`, generated from the types. The reader is driven by it too.

use std::sync::LazyLock;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::FleetYaml;
use super::image_scans::ImageScanYaml;

/// Options that only the controller sets.
const INTERNAL: [&str; 3] = ["overwrites", "allowedTargetNamespaceSelector", "verifiedDigest"];

/// The schema for editors: it flags unknown keys, and leaves out what only the controller sets.
pub fn schema() -> Value {
    let mut schema = for_reading().clone();
    schema["properties"]["imageScans"]["items"] = of_image_scan().clone();
    visit(&mut schema, &|node| {
        if let Some(properties) = node.get_mut("properties").and_then(Value::as_object_mut) {
            properties.retain(|name, _| !INTERNAL.contains(&name.as_str()));
            node["additionalProperties"] = false.into();
        }
    });
    schema["patternProperties"] = json!({"^x-": {"description": "Free for YAML anchors."}});
    // An empty file is valid, and common.
    schema["type"] = json!(["object", "null"]);
    schema
}

/// A schema without references or alternatives, so that one walk can follow it.
pub(super) fn for_reading() -> &'static Value {
    static SCHEMA: LazyLock<Value> = LazyLock::new(generate::<FleetYaml>);
    &SCHEMA
}

/// The same for an entry of `imageScans`.
pub(super) fn of_image_scan() -> &'static Value {
    static SCHEMA: LazyLock<Value> = LazyLock::new(|| {
        let mut schema = generate::<ImageScanYaml>();
        if let Some(keywords) = schema.as_object_mut() {
            keywords.retain(|keyword, _| !["$schema", "title"].contains(&keyword.as_str()));
        }
        schema
    });
    &SCHEMA
}

fn generate<T: JsonSchema>() -> Value {
    let generator = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true).into_generator();
    let mut schema = generator.into_root_schema_for::<T>().to_value();
    visit(&mut schema, &simplify);
    schema
}

fn simplify(node: &mut Value) {
    let Some(keywords) = node.as_object_mut() else { return };
    if let Some(Value::Array(alternatives)) = keywords.remove("oneOf") {
        let names = alternatives
            .iter()
            .flat_map(|each| each["enum"].as_array().cloned().unwrap_or(vec![each["const"].clone()]));
        keywords.insert("enum".into(), names.collect());
        keywords.insert("type".into(), "string".into());
    }
    if keywords.contains_key("x-kubernetes-int-or-string") {
        keywords.insert("type".into(), json!(["integer", "string"]));
    }
    keywords.retain(|keyword, _| {
        !keyword.starts_with("x-kubernetes") && !["default", "format", "nullable"].contains(&keyword.as_str())
    });
}

fn visit(node: &mut Value, change: &dyn Fn(&mut Value)) {
    change(node);
    for (keyword, child) in node.as_object_mut().into_iter().flatten() {
        match (keyword.as_str(), child) {
            ("properties", Value::Object(properties)) => properties.values_mut().for_each(|child| visit(child, change)),
            ("items" | "additionalProperties", child) => visit(child, change),
            _ => {}
        }
    }
}
