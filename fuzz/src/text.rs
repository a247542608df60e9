//! YAML, `${ }` templates and version ranges.

use fleet_gocompat::version::{Constraint, Version};
use fleet_gocompat::{template, text, yaml};
use serde_json::json;

pub fn yaml(input: &[u8]) {
    let Ok(text) = text::decode(input) else { return };
    assert_eq!(yaml::split(&text).iter().map(|part| part.text).collect::<String>(), text);
    for document in yaml::documents(&text).unwrap_or_default() {
        let written = yaml::to_string(&document.value);
        // Go's writer, which ours must equal, leaves a key `<<` unquoted, so that it reads back as a merge.
        if document.value.is_object() && !written.contains("<<") {
            assert_eq!(yaml::parse(&written), Ok(document.value), "written as {written:?}");
        }
    }
    fleet_render::manifest::parse(&text).ok();
}

/// A template; or, without `${`, a range on the first line and versions on the others.
pub fn template(input: &[u8]) {
    let Ok(source) = str::from_utf8(input) else { return };
    if source.contains("${") {
        let values =
            json!({"replicas": 3, "ratio": 0.5, "ports": [80, 443], "db": {"host": "é", "tls": true, "user": null}});
        let context = json!({"ClusterName": "north-1", "ClusterLabels": {"env": "prod"}, "ClusterValues": values});
        template::render(source, &context).ok();
        return;
    }
    let (range, versions) = source.split_once('\n').unwrap_or((source, "1.2.3"));
    let Ok(range) = range.parse::<Constraint>() else { return };
    if let Some(best) = range.best(versions.lines()) {
        assert!(best.parse::<Version>().is_ok_and(|best| range.matches(&best)));
    }
}
