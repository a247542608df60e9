//! Argo CD and Flux edit their settings into a folder's kustomization before they build it.
//!
//! A new kustomization on top of that one follows its later changes, but need not give the same objects: a prefix is
//! then added to the old one, and an image may have been renamed already. Where it differs, an edited copy is written.

use fleet_bundle::path;
use fleet_gocompat::kustomization;
use serde_json::{Value, json};

use crate::probe::Probe;
use crate::report::Effect;
use crate::resource::Resource;
use crate::workload::Overlay;
use crate::{Tool, json};

/// The keys of a kustomization that gather objects, and change none.
const GATHERING: &str = "apiVersion kind metadata resources bases components configMapGenerator secretGenerator \
    generatorOptions helmCharts helmGlobals";
/// In a field of an image for `kustomize edit`, this keeps what the kustomization has.
const KEEP: &str = "*";
const IMAGE_FIELDS: [&str; 3] = ["newName", "newTag", "digest"];

/// Gives what builds as the old tool's edits do. `edits` lie over `folder`, which the field at `pointer` names.
pub fn carry_over(
    edits: Overlay,
    folder: &str,
    tool: Tool,
    probe: &Probe<'_>,
    user: &Resource,
    pointer: &str,
) -> Overlay {
    let on_top = on_top(edits.clone());
    let Some(file) = probe.repository.kustomization_in(folder) else { return on_top };
    let Some(document) = probe.repository.file(&file).and_then(|file| file.documents.first()) else { return on_top };
    let keys = json::entries(&document.value).map(|(key, _)| key.as_str());
    let changes: Vec<_> = keys.filter(|key| !GATHERING.split_whitespace().any(|known| known == *key)).collect();
    let has_edits = !json::is_empty(&edits.settings) || !edits.components.is_empty();
    if changes.is_empty() || !has_edits {
        return on_top;
    }

    let settings = edited(from_root(&document.value, folder), &edits, tool);
    let copy = Overlay { settings, copy_of: Some(file.clone()), ..Overlay::default() };
    let is_same = if probe.needs_downloads(&on_top) {
        changes == ["namespace"] && edits.components.is_empty()
    } else {
        match (probe.overlay(&on_top), probe.overlay(&copy)) {
            (Ok(one), Ok(other)) => one.objects == other.objects,
            (Err(_), Ok(_)) => false,
            (_, Err(error)) => {
                let message =
                    format!("cannot be built with the settings edited into it ({error}); see `fleetctl plan`");
                user.note(Effect::Paused, pointer, &message);
                true
            }
        }
    };
    if is_same {
        return on_top;
    }
    let message =
        format!("has {file}, which is edited for this deploy, so the bundle has a copy; change that from now on");
    user.note(Effect::Differs, pointer, &message);
    copy
}

/// The edits as a kustomization of their own.
pub fn on_top(mut edits: Overlay) -> Overlay {
    let images = edits.settings.get_mut("images").and_then(Value::as_array_mut).into_iter().flatten();
    for image in images.filter_map(Value::as_object_mut) {
        image.retain(|_, field| *field != KEEP);
    }
    edits
}

/// The kustomization of `folder`, with paths that hold anywhere.
fn from_root(written: &Value, folder: &str) -> Value {
    let mut moved = written.clone();
    let absolute = |reference: &str| Some(format!("/{}", path::resolve(folder, reference)?));
    kustomization::replace_references(&mut moved, |reference| {
        if kustomization::is_remote(reference) { None } else { absolute(reference) }
    });
    if !json::is_empty(&written["helmCharts"]) {
        let chart_home = written["helmGlobals"]["chartHome"].as_str().unwrap_or("charts");
        json::merge(&mut moved, &json!({"helmGlobals": {"chartHome": absolute(chart_home)}}));
    }
    moved
}

fn edited(mut kustomization: Value, edits: &Overlay, tool: Tool) -> Value {
    for component in &edits.components {
        json::push(&mut kustomization["components"], format!("/{component}").into());
    }
    for (key, edit) in json::entries(&edits.settings) {
        let field = &mut kustomization[key];
        match key.as_str() {
            "images" => set_by_name(field, edit, |old, new| edited_image(old, new, tool)),
            "replicas" => set_by_name(field, edit, |_, new| new.clone()),
            "patches" | "labels" => json::items(edit).iter().for_each(|item| json::push(field, item.clone())),
            _ => json::merge(field, edit),
        }
    }
    // kustomize applies these after `labels`, so they would win over the edit.
    if let Some(Value::Object(common)) = kustomization.get_mut("commonLabels") {
        common.retain(|key, _| edits.settings["labels"][0]["pairs"].get(key).is_none());
    }
    kustomization
}

/// `combine` gets null for an entry that the list lacks.
fn set_by_name(list: &mut Value, entries: &Value, combine: impl Fn(&Value, &Value) -> Value) {
    for new in json::items(entries) {
        match list.as_array_mut().into_iter().flatten().find(|old| old["name"] == new["name"]) {
            Some(old) => *old = combine(old, new),
            None => json::push(list, combine(&Value::Null, new)),
        }
    }
}

fn edited_image(old: &Value, new: &Value, tool: Tool) -> Value {
    let is_kept = |field: &str| match tool {
        Tool::ArgoCd => new[field] == KEEP,
        Tool::Flux if field == "newName" => json::is_empty(&new[field]),
        Tool::Flux => json::is_empty(&new["newTag"]) && json::is_empty(&new["digest"]),
    };
    let mut image = json!({"name": new["name"]});
    for field in IMAGE_FIELDS {
        let from = if is_kept(field) { old } else { new };
        json::set(&mut image, &format!("/{field}"), from[field].clone());
    }
    image
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case(Tool::ArgoCd, json!({"newTag": "2"}), json!({"name": "web", "newTag": "2"}))]
    #[case(Tool::ArgoCd, json!({"newName": "*", "newTag": "2"}), json!({"name": "web", "newName": "own", "newTag": "2"}))]
    #[case(Tool::Flux, json!({"digest": "sha256:a"}), json!({"name": "web", "newName": "own", "digest": "sha256:a"}))]
    #[case(Tool::Flux, json!({"newName": "other"}), json!({"name": "web", "newName": "other", "newTag": "1"}))]
    fn each_tool_edits_an_image_in_its_own_way(#[case] tool: Tool, #[case] mut edit: Value, #[case] expected: Value) {
        edit["name"] = "web".into();
        assert_eq!(edited_image(&json!({"name": "web", "newName": "own", "newTag": "1"}), &edit, tool), expected);
    }
}
