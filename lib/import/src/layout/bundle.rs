//! The files of one bundle.

use fleet_bundle::path;
use fleet_gocompat::kustomization;
use serde_json::{Value, json};

use super::grouping::Group;
use super::{Files, customizations, text};
use crate::json;
use crate::workload::{Content, Overlay, Until, Workload};

/// Gives its entry for a GitRepo's `bundles`.
pub fn write(group: &Group, out: &str, files: &mut Files) -> Value {
    let (base, options_file) = match &group.first().content {
        Content::Folder(folder) => (folder.clone(), path::join(out, &format!("options/{}.yaml", group.name))),
        Content::Named | Content::Overlay(_) => {
            let folder = path::join(out, &format!("bundles/{}", group.name));
            (folder.clone(), path::join(&folder, "fleet.yaml"))
        }
    };
    let mut clusters: Vec<_> = group.members.iter().map(|member| options_of(member, group, &base, files)).collect();
    let mut fleet_yaml = customizations::factor(&mut clusters);
    fleet_yaml["name"] = group.name.as_str().into();
    for (name, until) in &group.depends_on {
        let dependency = match until {
            Until::Ready => json!({"name": name}),
            Until::Applied => json!({"name": name, "acceptedStates": ["Ready", "NotReady", "Modified"]}),
        };
        json::push(&mut fleet_yaml["dependsOn"], dependency);
    }
    for (member, mut own) in group.members.iter().zip(clusters).filter(|(_, own)| !json::is_empty(own)) {
        json::merge(&mut own, &member.target.matcher());
        own["name"] = member.target.word().into();
        json::push(&mut fleet_yaml["targetCustomizations"], own);
    }
    let origin = group.first().origin.replace(char::is_control, " ");
    files.insert(options_file.clone(), format!("# From the {origin}.\n{}", text::yaml(&fleet_yaml)));
    match group.first().content {
        Content::Folder(_) => json!({"base": base, "options": relative(&base, &options_file)}),
        Content::Named | Content::Overlay(_) => json!({"base": base}),
    }
}

/// The files of a bundle that is the same for every cluster.
pub fn single_bundle(folder: &str, mut options: Value, content: &Content) -> Files {
    let mut files = Files::new();
    if let Content::Overlay(overlay) = content {
        write_overlay(overlay, folder, &mut files);
    }
    make_relative(&mut options, folder);
    files.insert(path::join(folder, "fleet.yaml"), text::yaml(&options));
    files
}

/// Also writes the files that they name.
fn options_of(member: &Workload, group: &Group, base: &str, files: &mut Files) -> Value {
    let mut options = member.options.clone();
    if let Content::Overlay(overlay) = &member.content {
        let is_shared = group.members.iter().all(|other| other.content == member.content);
        let dir = if is_shared { String::new() } else { member.target.word() };
        write_overlay(overlay, &path::join(base, &dir), files);
        json::set(&mut options, "/kustomize/dir", dir);
    }
    if member.values_come_last
        && let Some(values) = options["helm"].as_object_mut().and_then(|helm| helm.remove("values"))
    {
        let is_shared = group.members.iter().all(|other| other.options["helm"]["values"] == values);
        let name =
            if is_shared { "overrides.yaml".to_owned() } else { format!("overrides-{}.yaml", member.target.word()) };
        files.insert(path::join(base, &name), fleet_gocompat::yaml::to_string(&values));
        json::push(&mut options["helm"]["valuesFiles"], name.into());
    }
    make_relative(&mut options, base);
    options
}

fn write_overlay(overlay: &Overlay, folder: &str, files: &mut Files) {
    let mut kustomization = json!({"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization"});
    json::merge(&mut kustomization, &overlay.settings);
    let from_here = |written: &str| Some(relative(folder, written.strip_prefix('/')?));
    kustomization::replace_references(&mut kustomization, from_here);
    if let Some(chart_home) = from_here(json::text(&kustomization, "/helmGlobals/chartHome")) {
        kustomization["helmGlobals"]["chartHome"] = chart_home.into();
    }
    let mut resources: Vec<_> = overlay.bases.iter().map(|base| relative(folder, base)).collect();
    resources.extend(overlay.remote_bases.iter().cloned());
    resources.extend(overlay.files.iter().map(|file| relative(folder, file)));
    json::set(&mut kustomization, "/resources", resources);
    let components: Vec<_> = overlay.components.iter().map(|component| relative(folder, component)).collect();
    json::set(&mut kustomization, "/components", components);
    let heading = match &overlay.copy_of {
        Some(original) => format!("# An edited copy of {}.\n", original.replace(char::is_control, " ")),
        None => String::new(),
    };
    files.insert(path::join(folder, "kustomization.yaml"), heading + &text::yaml(&kustomization));
}

fn make_relative(options: &mut Value, folder: &str) {
    for pointer in ["/helm/chart", "/helm/valuesFiles", "/kustomize/dir"] {
        if let Some(paths) = options.pointer_mut(pointer) {
            let Ok(()) = json::map_strings::<std::convert::Infallible>(paths, &mut |written| {
                Ok(written.strip_prefix('/').map_or_else(|| written.to_owned(), |file| relative(folder, file)).into())
            });
        }
    }
}

/// The way from a folder to a path.
fn relative(from: &str, to: &str) -> String {
    let from: Vec<_> = from.split('/').filter(|step| !step.is_empty()).collect();
    let to: Vec<_> = to.split('/').filter(|step| !step.is_empty()).collect();
    let shared = from.iter().zip(&to).take_while(|(one, other)| one == other).count();
    let steps: Vec<_> = std::iter::repeat_n("..", from.len() - shared).chain(to[shared..].iter().copied()).collect();
    path::shown(&steps.join("/")).to_owned()
}
