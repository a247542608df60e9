//! The values that `helm.valuesFrom` takes from live objects.

use base64::prelude::*;
use fleet_crds::{BundleDeploymentOptions, KeyReference};
use serde_json::{Value, json};

const DEFAULT_KEY: &str = "values.yaml";

/// One key of a ConfigMap or Secret.
pub struct ValuesKey<'a> {
    pub kind: &'static str,
    pub namespace: &'a str,
    pub name: &'a str,
    pub key: &'a str,
}

/// In the order in which they are merged.
pub fn keys(options: &BundleDeploymentOptions) -> Vec<ValuesKey<'_>> {
    let mut keys = Vec::new();
    for source in options.helm.iter().flat_map(|helm| &helm.values_from) {
        for (kind, reference) in [("ConfigMap", &source.config_map_key_ref), ("Secret", &source.secret_key_ref)] {
            let Some(KeyReference { namespace, name, key }) = reference else { continue };
            let namespace = if namespace.is_empty() { options.release_namespace() } else { namespace };
            let key = if key.is_empty() { DEFAULT_KEY } else { key };
            keys.push(ValuesKey { kind, namespace, name, key });
        }
    }
    keys
}

/// An error goes on from the key's name.
pub fn parse(object: &Value, key: &str) -> Result<Value, String> {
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
        assert_eq!(parse(&object, "v"), expected.map_err(String::from));
    }
}
