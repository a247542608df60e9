//! Random repositories, targets and labels. Pure.

use std::collections::BTreeMap;

use fleet_e2e::*;
use rand::prelude::*;

const FOLDERS: [&str; 4] = ["north", "east", "south", "west"];
const OBJECTS: usize = 9;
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
}

/// Its number decides its kind and name, so that it can move between folders and never has two owners.
#[derive(Clone, Debug)]
struct Item {
    folder: &'static str,
    version: u8,
    is_customized: bool,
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
        let other = Folder { form, customized: selector(random), excluded, comment: random.random() };
        let item = Item { folder: name, version: random.random_range(0..3), is_customized: random.random() };
        let folder = self.folders.entry(name).or_insert_with(|| other.clone());
        match random.random_range(0..12) {
            0 => self.items.retain(|_, item| item.folder != name),
            1 => drop(self.items.remove(&number)),
            2 => *folder = other,
            3 => folder.comment = other.comment,
            4..=6 => self.items.entry(number).or_insert(item).version += 1,
            _ => drop(self.items.insert(number, item)),
        }
    }

    pub fn files(&self) -> Files {
        let anchor = files! {"anchor/fleet.yaml" => "{}", "anchor/a.yaml" => config_map("anchor", "1")};
        anchor + self.folders.iter().map(|(name, folder)| self.files_of(name, folder).under(name)).sum()
    }

    fn files_of(&self, name: &str, folder: &Folder) -> Files {
        let items: Vec<_> = self.items.iter().filter(|(_, item)| item.folder == name).collect();
        if items.is_empty() {
            return Files::default();
        }
        let manifests = |flavor: &str| {
            let of = |(number, item): &(&usize, &Item)| {
                manifest(**number, &format!("{}-{}", item.version, if item.is_customized { flavor } else { "plain" }))
            };
            format!("# {}\n{}", folder.comment, items.iter().map(of).collect::<String>())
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
        files + files! {"fleet.yaml" => options.to_string()}
    }
}

fn manifest(number: usize, value: &str) -> String {
    let name = format!("object-{number}");
    match number % 4 {
        0 => secret(&name, value),
        1 => deployment(&name, &format!("web:{value}")),
        2 => with(service(&name), json!({"spec": {"selector": {"version": value}}})),
        _ => config_map(&name, value),
    }
}
