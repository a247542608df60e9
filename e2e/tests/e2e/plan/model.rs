//! Random repositories, targets and labels. Pure.

use std::collections::BTreeMap;

use fleet_e2e::*;
use rand::prelude::*;

const FOLDERS: [&str; 4] = ["north", "east", "south", "west"];
pub const KINDS: [&str; 6] = ["Secret", "Deployment", "Service", "ConfigMap", "ClusterRole", "Widget"];
const OBJECTS: usize = 12;
pub const GROUP: &str = "plan.example.test";
const LABELS: [(&str, [&str; 2]); 2] = [("env", ["dev", "prod"]), ("size", ["small", "large"])];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    Raw,
    Kustomize,
    Chart,
}

#[derive(Clone, Debug)]
struct Folder {
    form: Form,
    /// The clusters with this label get other values, or an overlay.
    customized: Value,
    /// Those with this one do not get the bundle.
    excluded: Option<Value>,
    /// It reaches no object, so it changes the bundle alone.
    comment: u8,
    keeps_resources: bool,
    release: Option<u32>,
    /// The events of its hook; empty for none.
    hook: &'static str,
}

/// Its number decides its kind and name, so that it can move between folders and never has two owners.
#[derive(Clone, Debug)]
struct Item {
    folder: &'static str,
    version: u8,
    is_customized: bool,
    is_kept: bool,
}

#[derive(Debug, Default)]
pub struct Model {
    folders: BTreeMap<&'static str, Folder>,
    items: BTreeMap<usize, Item>,
}

pub fn label(random: &mut StdRng) -> (&'static str, &'static str) {
    let (key, values) = LABELS.choose(random).unwrap();
    (key, values.choose(random).unwrap())
}

fn selector(random: &mut StdRng) -> Value {
    let (key, value) = label(random);
    json!({"matchLabels": {key: value}})
}

/// `one` is always among them, so that there is something to be Ready.
pub fn targets(random: &mut StdRng) -> Value {
    let others = if random.random_bool(0.6) { json!({}) } else { selector(random) };
    json!([{"clusterName": "one"}, {"clusterSelector": others}])
}

impl Model {
    pub fn edit(&mut self, random: &mut StdRng) {
        let (name, number) = (*FOLDERS.choose(random).unwrap(), random.random_range(0..OBJECTS));
        let form = *[Form::Raw, Form::Kustomize, Form::Chart].choose(random).unwrap();
        let excluded = random.random_bool(0.3).then(|| selector(random));
        let hook =
            *["", "pre-install", "post-upgrade", "pre-delete", "post-install,post-delete"].choose(random).unwrap();
        let (customized, keeps_resources) = (selector(random), random.random_bool(0.25));
        let (comment, release) = (random.random(), random.random_bool(0.4).then(|| random.random()));
        let other = Folder { form, customized, excluded, comment, keeps_resources, release, hook };
        let (version, is_kept) = (random.random_range(0..3), random.random_bool(0.15));
        let item = Item { folder: name, version, is_customized: random.random(), is_kept };
        let folder = self.folders.entry(name).or_insert_with(|| other.clone());
        match random.random_range(0..13) {
            0 => self.items.retain(|_, item| item.folder != name),
            1 => drop(self.items.remove(&number)),
            2 => *folder = other,
            3 => folder.comment = other.comment,
            4..=6 => self.items.entry(number).or_insert(item).version += 1,
            7 => self.rename(name, FOLDERS.choose(random).unwrap()),
            _ => drop(self.items.insert(number, item)),
        }
    }

    fn rename(&mut self, from: &str, to: &'static str) {
        let folder = self.folders.remove(from).unwrap();
        self.folders.insert(to, folder);
        self.items.values_mut().filter(|item| item.folder == from).for_each(|item| item.folder = to);
    }

    pub fn files(&self) -> Files {
        let anchor = files! {"anchor/fleet.yaml" => "defaultNamespace: shop", "anchor/a.yaml" => config_map("object-anchor", "1")};
        anchor + self.folders.iter().map(|(name, folder)| self.files_of(name, folder).under(name)).sum()
    }

    fn files_of(&self, name: &str, folder: &Folder) -> Files {
        let items: Vec<_> = self.items.iter().filter(|(_, item)| item.folder == name).collect();
        if items.is_empty() {
            return Files::default();
        }
        let manifests = |flavor: &str| {
            let of = |(number, item): &(&usize, &Item)| {
                let value = format!("{}-{}", item.version, if item.is_customized { flavor } else { "plain" });
                let policy = match (item.is_kept, **number % 3) {
                    (false, _) => json!({}),
                    (true, 0) => json!({"helm.sh/resource-policy": "keep"}),
                    (true, 1) => json!({"argocd.argoproj.io/sync-options": "Prune=false"}),
                    (true, _) => json!({"argocd.argoproj.io/sync-options": "Delete=false"}),
                };
                with(manifest(**number, &value), json!({"metadata": {"annotations": policy}}))
            };
            let metadata = json!({"labels": {"role": "hook"}, "annotations": {"helm.sh/hook": folder.hook}});
            let hook = object("v1", "ConfigMap", &format!("hook-{name}"), json!({"metadata": metadata}));
            let all = items.iter().map(of).chain((!folder.hook.is_empty()).then_some(hook));
            format!("# {}\n{}", folder.comment, all.collect::<String>())
        };
        let (files, mut options, customization) = match folder.form {
            Form::Raw => (
                files! {"all.yaml" => manifests("plain"), "overlays/other/all.yaml" => manifests("other")},
                json!({}),
                json!({"yaml": {"overlays": ["other"]}}),
            ),
            Form::Kustomize => {
                let base = |flavor: &str| {
                    files! {"kustomization.yaml" => "resources: [all.yaml]", "all.yaml" => manifests(flavor)}
                        .under(flavor)
                };
                let chosen = |flavor| json!({"kustomize": {"dir": flavor}});
                (base("plain") + base("other"), chosen("plain"), chosen("other"))
            }
            Form::Chart => (
                chart("", "flavor: plain", files! {"all.yaml" => manifests("{{ .Values.flavor }}")}),
                json!({}),
                json!({"helm": {"values": {"flavor": "${ .ClusterName }-${ get .ClusterLabels `size` }x"}}}),
            ),
        };
        let excluded = folder.excluded.iter().map(|selector| json!({"clusterSelector": selector, "doNotDeploy": true}));
        let customized = merged(customization, &json!({"clusterSelector": folder.customized}));
        options["targetCustomizations"] = excluded.chain([customized]).collect();
        options["defaultNamespace"] = json!("shop");
        options["keepResources"] = json!(folder.keeps_resources);
        if let Some(number) = folder.release {
            options["helm"] = json!({"releaseName": format!("release-{number}")});
        }
        files + files! {"fleet.yaml" => options.to_string()}
    }
}

fn manifest(number: usize, value: &str) -> String {
    let name = format!("object-{number}");
    match KINDS[number % KINDS.len()] {
        "Secret" => secret(&name, value),
        "Deployment" => deployment(&name, &format!("web:{value}")),
        "Service" => with(service(&name), json!({"spec": {"selector": {"version": value}}})),
        "ConfigMap" => config_map(&name, value),
        "ClusterRole" => {
            let metadata = json!({"labels": {"version": value}});
            object("rbac.authorization.k8s.io/v1", "ClusterRole", &name, json!({"metadata": metadata}))
        }
        custom => object(&format!("{GROUP}/v1"), custom, &name, json!({"spec": {"version": value}})),
    }
}
