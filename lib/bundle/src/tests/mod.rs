//! The crate is tested as its callers use it: files in, Bundles and options out.

mod charts;
mod discovery;
mod downloads;
mod elsewhere;
mod files;
mod fleet_yaml;
mod images;
mod inputs;
mod options;
mod properties;
mod rollout;
mod targeting;
mod variables;

use std::cell::RefCell;

use fleet_crds::{BundleSpec, GitRepo};
use fleet_gocompat::yaml;
use k8s_openapi::ByteString;
use serde::de::DeserializeOwned;

use crate::{targeting::ClusterAttributes, *};

const MANIFEST: &str = "kind: ConfigMap\nmetadata: {name: a}\n";
const CHART: &str = "name: web\nversion: 1.0.0\n";

fn parse<T: DeserializeOwned>(text: &str) -> T {
    serde_json::from_value(yaml::parse(text).unwrap()).unwrap()
}

fn tree(files: &[(&str, &str)]) -> MemoryTree {
    MemoryTree::new(files.iter().copied())
}

/// The GitRepo `app`, with `spec` in YAML's flow style without the braces.
fn gitrepo(spec: &str) -> GitRepo {
    parse(&format!("metadata: {{name: app, namespace: team}}\nspec: {{repo: url, {spec}}}"))
}

fn cluster(labels: &str) -> ClusterAttributes {
    ClusterAttributes {
        name: "one".into(),
        namespace: "team".into(),
        labels: parse(&format!("{{{labels}}}")),
        ..Default::default()
    }
}

/// Serves any chart but the one named `absent`, and notes what it was asked for.
#[derive(Default)]
struct Shelf {
    requests: RefCell<Vec<String>>,
}

impl Shelf {
    fn note(&self, ChartRequest { folder, repo, chart, version }: &ChartRequest) -> Result<(), ChartError> {
        self.requests.borrow_mut().push(format!("{folder} {repo} {chart} {version}"));
        if *chart == "absent" { Err("404 Not Found".into()) } else { Ok(()) }
    }
}

impl ChartSource for Shelf {
    fn files(&self, request: &ChartRequest) -> Result<Files, ChartError> {
        self.note(request)?;
        Ok([("web/Chart.yaml", CHART), ("web/.helmignore", "")].map(|(name, text)| (name.into(), text.into())).into())
    }

    fn dependency(&self, request: &ChartRequest) -> Result<ChartArchive, ChartError> {
        self.note(request)?;
        Ok(ChartArchive { version: "1.10.2".into(), bytes: vec![0x1f, 0x8b] })
    }

    /// A file, or a repository whose folder `loop` names that file and itself.
    fn base(&self, request: &ChartRequest) -> Result<Files, ChartError> {
        self.note(request)?;
        let Some((_, folder)) = request.chart.split_once(".git//") else {
            return Ok([(String::new(), MANIFEST.into())].into());
        };
        let library = tree(&[
            ("loop/kustomization.yaml", "resources: [../base, 'https://h.test/a.yaml', 'https://h.test/a.git//loop']"),
            ("base/kustomization.yaml", "resources: [a.yaml]"),
            ("base/a.yaml", MANIFEST),
            ("base/unused.yaml", MANIFEST),
            ("escape/kustomization.yaml", "resources: [../../other]"),
        ]);
        Ok(base_files(&library, folder)?)
    }
}

/// Reads the first folder that the GitRepo selects.
fn read_with(tree: &dyn Tree, charts: &Shelf, spec: &str) -> Result<ReadBundle, Problem> {
    let gitrepo = gitrepo(spec);
    let discovery = discover(tree, &gitrepo);
    assert_eq!(discovery.problems, []);
    Ok(read(tree, charts, &gitrepo, "c0ffee", &discovery.folders[0])?.unwrap())
}

fn try_read(files: &[(&str, &str)], spec: &str) -> Result<ReadBundle, Problem> {
    read_with(&tree(files), &Shelf::default(), spec)
}

/// The spec as the hub sees it, with the values back in place.
fn restored(read: ReadBundle) -> BundleSpec {
    let mut spec = read.bundle.spec;
    values::restore(&mut spec, &read.values.into_iter().map(|(key, bytes)| (key, ByteString(bytes))).collect())
        .unwrap();
    spec
}

fn names(read: &ReadBundle) -> String {
    read.bundle.spec.resources.iter().map(|resource| resource.name.as_str()).collect::<Vec<_>>().join(" ")
}

/// Asserts that there is just one finding, and how it starts; or, with `expected` empty, that there is none.
#[track_caller]
fn assert_finding(findings: &[Problem], expected: &str) {
    let found: Vec<_> = findings.iter().map(ToString::to_string).collect();
    let fits = found.len() == usize::from(!expected.is_empty()) && found.iter().all(|each| each.starts_with(expected));
    assert!(fits, "expected {expected:?}, found {found:#?}");
}
