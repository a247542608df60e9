//! What kustomize loads on behalf of a kustomization.

mod charts;
mod remote;

pub use charts::{ChartFault, HelmChart, helm_charts};
pub use remote::{GitBase, is_remote};
use serde_json::Value;

const RESOURCES: [&str; 3] = ["resources", "bases", "components"];
const PLUGINS: [&str; 3] = ["generators", "transformers", "validators"];
const OTHER_FILES: [&str; 2] = ["crds", "configurations"];
const MERGE_PATCHES: [&str; 1] = ["patchesStrategicMerge"];
const WITH_PATH: [&str; 4] = ["patches", "patchesJson6902", "replacements", "openapi"];
const VALUES_FILES: [&str; 2] = ["valuesFile", "additionalValuesFiles"];
const ENV_FILES: [&str; 2] = ["envs", "env"];

/// Every path or URL that a kustomization names, as written. Inline patches and plugin settings are left out.
pub fn references(kustomization: &Value) -> Vec<String> {
    let may_be_inline = strings(kustomization, &MERGE_PATCHES).chain(plugins(kustomization));
    let listed = resources(kustomization).chain(strings(kustomization, &OTHER_FILES));
    let listed = listed.chain(may_be_inline.filter(|entry| !is_inline(entry)));
    let paths = items(kustomization, &WITH_PATH).flat_map(|entry| strings(entry, &["path"]));
    let charts = items(kustomization, &["helmCharts"]);
    let values_files = charts.flat_map(|chart| strings(chart, &VALUES_FILES));
    listed.chain(paths).chain(packed_files(kustomization)).chain(values_files).map(str::to_owned).collect()
}

/// Replaces each of the [`references`] for which `new` gives a text.
pub fn replace_references(kustomization: &mut Value, mut new: impl FnMut(&str) -> Option<String>) {
    for fields in [&RESOURCES[..], &OTHER_FILES, &MERGE_PATCHES, &PLUGINS] {
        replace_strings(kustomization, fields, &mut new);
    }
    for entry in items_mut(kustomization, &WITH_PATH) {
        replace_strings(entry, &["path"], &mut new);
    }
    for chart in items_mut(kustomization, &["helmCharts"]) {
        replace_strings(chart, &VALUES_FILES, &mut new);
    }
    for generator in items_mut(kustomization, &["configMapGenerator", "secretGenerator"]) {
        replace_strings(generator, &ENV_FILES, &mut new);
        replace_strings(generator, &["files"], &mut |entry| match entry.split_once('=') {
            Some((key, path)) => Some(format!("{key}={}", new(path)?)),
            None => new(entry),
        });
    }
}

/// The files of manifests and the other kustomizations that it builds on.
pub fn resources(kustomization: &Value) -> impl Iterator<Item = &str> {
    strings(kustomization, &RESOURCES)
}

/// Replaces an entry of [`resources`].
pub fn replace_resource(kustomization: &mut Value, old: &str, new: &str) {
    for entry in items_mut(kustomization, &RESOURCES).filter(|entry| *entry == old) {
        *entry = new.into();
    }
}

/// The files that generators pack into ConfigMaps and Secrets.
pub fn packed_files(kustomization: &Value) -> impl Iterator<Item = &str> {
    config_map_files(kustomization).chain(secret_files(kustomization))
}

/// Those of [`packed_files`] that go into Secrets.
pub fn secret_files(kustomization: &Value) -> impl Iterator<Item = &str> {
    items(kustomization, &["secretGenerator"]).flat_map(generator_files)
}

/// Those of [`packed_files`] that go into ConfigMaps.
pub fn config_map_files(kustomization: &Value) -> impl Iterator<Item = &str> {
    items(kustomization, &["configMapGenerator"]).flat_map(generator_files)
}

/// The entries that configure built-in plugins: each a file, a folder or inline YAML.
pub fn plugins(kustomization: &Value) -> impl Iterator<Item = &str> {
    strings(kustomization, &PLUGINS)
}

/// Every path or URL that the settings of a built-in plugin name, relative to the kustomization that uses them.
pub fn plugin_references(settings: &Value) -> Vec<String> {
    let own = strings(settings, &["path", "paths", "targetFilePath"]);
    let replacements = items(settings, &["replacements"]).flat_map(|entry| strings(entry, &["path"]));
    let all = own.chain(replacements).chain(generator_files(settings));
    all.filter(|entry| !is_inline(entry)).map(str::to_owned).collect()
}

/// Whether an entry holds YAML itself in place of naming a file.
pub fn is_inline(entry: &str) -> bool {
    let is_url = entry.split_once("://").is_some_and(|(scheme, _)| scheme.chars().all(char::is_alphanumeric));
    !is_url && (entry.contains('\n') || entry.trim_start().starts_with('{'))
}

fn generator_files(generator: &Value) -> impl Iterator<Item = &str> {
    let files = strings(generator, &["files"]).map(|entry| entry.split_once('=').map_or(entry, |(_, path)| path));
    files.chain(strings(generator, &ENV_FILES))
}

fn strings<'a>(parent: &'a Value, fields: &'static [&str]) -> impl Iterator<Item = &'a str> {
    items(parent, fields).filter_map(Value::as_str).filter(|entry| !entry.is_empty())
}

/// The values of the fields, with lists flattened.
fn items<'a>(parent: &'a Value, fields: &'static [&str]) -> impl Iterator<Item = &'a Value> {
    let values = parent.as_object().into_iter().flatten().filter(move |(key, _)| is_named(key, fields));
    values.flat_map(|(_, value)| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice))
}

fn items_mut<'a>(parent: &'a mut Value, fields: &'static [&str]) -> impl Iterator<Item = &'a mut Value> {
    let values = parent.as_object_mut().into_iter().flatten().filter(move |(key, _)| is_named(key, fields));
    values.flat_map(|(_, value)| match value {
        Value::Array(items) => items.as_mut_slice(),
        other => std::slice::from_mut(other),
    })
}

fn replace_strings(parent: &mut Value, fields: &'static [&str], new: &mut impl FnMut(&str) -> Option<String>) {
    for entry in items_mut(parent, fields) {
        let reference = entry.as_str().filter(|text| !text.is_empty() && !is_inline(text));
        if let Some(replacement) = reference.and_then(&mut *new) {
            *entry = replacement.into();
        }
    }
}

/// Go matches field names in any case, and its case folding takes the long s for an s.
fn is_named(key: &str, fields: &[&str]) -> bool {
    let folded = key.to_uppercase().to_lowercase();
    fields.iter().any(|field| field.eq_ignore_ascii_case(&folded))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn every_kind_of_reference_is_found_and_replaced() {
        let mut kustomization = json!({
            "Resources": ["../base"],
            "patchesStrategicMerge": ["merge.yaml", "kind: Service\nmetadata: {name: web}"],
            "transformers": ["labels.yaml"],
            "patches": [{"path": "patch.yaml"}, {"patch": "[]"}],
            "openapi": {"path": "schema.json"},
            "secretGenerator": [{"files": ["key=tls.key", "tls.crt"], "envs": ["a.env"], "literals": ["a=b"]}],
        });
        let expected = "../base merge.yaml labels.yaml schema.json patch.yaml tls.key tls.crt a.env";
        assert_eq!(super::references(&kustomization).join(" "), expected);

        super::replace_references(&mut kustomization, |path| Some(path.to_uppercase()));
        assert_eq!(super::references(&kustomization).join(" "), expected.to_uppercase());
        assert_eq!(kustomization["secretGenerator"][0]["files"][0], "key=TLS.KEY");
        assert_eq!(kustomization["patchesStrategicMerge"][1], "kind: Service\nmetadata: {name: web}");
    }
}
