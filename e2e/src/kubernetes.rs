//! One namespace of one cluster, as a test reads and changes it.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use fleet_sandbox::programs::{self, HELM, KUBECTL, Program};
use fleet_sandbox::{Behaviour, Cluster, Objects, connect, parse_manifests};
use serde_json::{Value, json};

use crate::waiting::{PATIENCE, poll};
use crate::{Output, block_on, must, program, run, until, until_some};

/// A kind is named as `Deployment`, or as `Widget.example.test` where groups share a name. A write creates the
/// namespace if it is missing, and any call waits for an API server that is down.
#[derive(Clone)]
pub struct Kube {
    pub namespace: String,
    objects: Objects,
    kubeconfig: PathBuf,
}

/// The API server's answer to a request that failed.
#[derive(Debug)]
pub struct Refusal {
    pub code: u16,
    pub message: String,
}

impl Kube {
    pub fn new(cluster: &Cluster, namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), objects: cluster.objects().clone(), kubeconfig: cluster.kubeconfig() }
    }

    /// The same cluster, in another namespace. An empty one lists across all.
    pub fn within(&self, namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), ..self.clone() }
    }

    /// The same namespace, with the rights of one of its service accounts, which is created if it is missing.
    #[track_caller]
    pub fn as_account(&self, name: &str) -> Self {
        if !self.exists("ServiceAccount", name) {
            self.create("ServiceAccount", name, json!({}));
        }
        let path = format!("/api/v1/namespaces/{}/serviceaccounts/{name}/token", self.namespace);
        let mut config: Value = serde_yaml::from_slice(&std::fs::read(&self.kubeconfig).unwrap()).unwrap();
        config["users"][0]["user"]["token"] =
            self.try_request("POST", &path, json!({})).unwrap()["status"]["token"].take();
        config["contexts"][0]["context"]["namespace"] = self.namespace.as_str().into();
        self.with_kubeconfig(config.to_string())
    }

    /// The same namespace, with the address and rights of this kubeconfig's text.
    #[track_caller]
    pub fn with_kubeconfig(&self, text: impl AsRef<[u8]>) -> Self {
        let (_, kubeconfig) = tempfile::NamedTempFile::new_in(self.folder()).unwrap().keep().unwrap();
        std::fs::write(&kubeconfig, text).unwrap();
        let objects = Objects::new(must(block_on(connect(&kubeconfig))));
        Self { namespace: self.namespace.clone(), objects, kubeconfig }
    }

    pub fn client(&self) -> kube::Client {
        self.objects.client().clone()
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.kubeconfig.clone()
    }

    /// `Null` if the object or its kind is missing.
    #[track_caller]
    pub fn get(&self, kind: &str, name: &str) -> Value {
        must(call(|| self.objects.get(kind, &self.namespace, name))).unwrap_or_default()
    }

    #[track_caller]
    pub fn exists(&self, kind: &str, name: &str) -> bool {
        !self.get(kind, name).is_null()
    }

    #[track_caller]
    pub fn list(&self, kind: &str, label_selector: &str) -> Vec<Value> {
        must(call(|| self.objects.list(kind, &self.namespace, label_selector)))
    }

    /// `body` needs no `apiVersion`, `kind` or name.
    #[track_caller]
    pub fn create(&self, kind: &str, name: &str, body: Value) -> Value {
        must(self.write(|| self.objects.create(kind, &self.namespace, name, body.clone())))
    }

    /// Applies manifests server-side, and waits until each CRD among them is served.
    #[track_caller]
    pub fn apply(&self, yaml: impl AsRef<str>) {
        for object in must(parse_manifests(yaml.as_ref())) {
            must(self.write(|| self.objects.apply(&self.namespace, &object)));
            if let (Some(kind), Some(group)) =
                (object["spec"]["names"]["kind"].as_str(), object["spec"]["group"].as_str())
            {
                let kind = format!("{kind}.{group}");
                until(&format!("{kind} is served"), || block_on(self.objects.list(&kind, "", "")).is_ok());
            }
        }
    }

    /// Sends a JSON merge patch.
    #[track_caller]
    pub fn patch(&self, kind: &str, name: &str, patch: Value) -> Value {
        must(call(|| self.objects.patch(kind, &self.namespace, name, &patch)))
    }

    /// Merges `status`, which is given without the key `status`, through the subresource.
    #[track_caller]
    pub fn patch_status(&self, kind: &str, name: &str, status: Value) -> Value {
        let is_wrapped = status["status"].is_object();
        self.patch(kind, &format!("{name}/status"), if is_wrapped { status } else { json!({"status": status}) })
    }

    /// Does not wait for finalizers. A missing object is no error.
    #[track_caller]
    pub fn delete(&self, kind: &str, name: &str) {
        must(call(|| self.objects.delete(kind, &self.namespace, name)));
    }

    /// Any request, such as one that should be refused. `Null` sends no body.
    #[track_caller]
    pub fn try_request(&self, method: &str, path: &str, body: Value) -> Result<Value, Refusal> {
        let body = Some(&body).filter(|body| !body.is_null());
        call(|| self.objects.request(method.parse().unwrap(), path, body))
            .map_err(|error| Refusal { code: Objects::refusal(&error).unwrap_or_default(), message: error.to_string() })
    }

    /// What a ConfigMap holds under `value`; empty if it is missing.
    #[track_caller]
    pub fn value(&self, config_map: &str) -> String {
        self.get("ConfigMap", config_map)["data"]["value"].as_str().unwrap_or_default().to_owned()
    }

    /// Empty if the object is missing.
    #[track_caller]
    pub fn uid(&self, kind: &str, name: &str) -> String {
        self.get(kind, name)["metadata"]["uid"].as_str().unwrap_or_default().to_owned()
    }

    /// The number and status of a Helm release's newest revision, or `(0, "none")`.
    #[track_caller]
    pub fn revision(&self, release: &str) -> (u64, String) {
        let records = self.list("Secret", &format!("owner=helm,name={release}"));
        let revisions = records.iter().filter_map(|record| {
            let labels = &record["metadata"]["labels"];
            Some((labels["version"].as_str()?.parse().ok()?, labels["status"].as_str()?.to_owned()))
        });
        revisions.max().unwrap_or((0, "none".to_owned()))
    }

    /// Waits until pods match, then tells them how to behave. Later pods go by their image again.
    #[track_caller]
    pub fn set_pods(&self, label_selector: &str, behaviour: Behaviour) {
        let pods = until_some(&format!("pods with {label_selector}"), || {
            let mut pods = self.list("Pod", label_selector);
            pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
            Some(pods).filter(|pods| !pods.is_empty())
        });
        let patch = json!({"metadata": {"annotations": {Behaviour::ANNOTATION: behaviour.word()}}});
        for pod in pods {
            let name = pod["metadata"]["name"].as_str().unwrap();
            match call(|| self.objects.patch("Pod", &self.namespace, name, &patch)) {
                Err(error) if Objects::refusal(&error) == Some(404) => {}
                outcome => drop(must(outcome)),
            }
        }
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str]) -> Output {
        self.run_in_namespace(&KUBECTL, arguments)
    }

    #[track_caller]
    pub fn helm(&self, arguments: &[&str]) -> Output {
        self.run_in_namespace(&HELM, arguments)
    }

    /// Runs `fleetctl` with exactly these arguments, and this namespace as its kubeconfig's default.
    #[track_caller]
    pub fn fleetctl(&self, arguments: &[&str]) -> Output {
        run(self.command(program("fleetctl")).args(arguments))
    }

    /// A command with a clean environment, whose kubeconfig points at this namespace.
    #[track_caller]
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut config: Value = serde_yaml::from_slice(&std::fs::read(&self.kubeconfig).unwrap()).unwrap();
        config["contexts"][0]["context"]["namespace"] = self.namespace.as_str().into();
        let (file, kubeconfig) = tempfile::NamedTempFile::new_in(self.folder()).unwrap().keep().unwrap();
        serde_yaml::to_writer(file, &config).unwrap();
        let path = must(programs::search_path(&[HELM, programs::KUSTOMIZE, KUBECTL]));
        let mut command = Command::new(program);
        command.env_clear().env("PATH", path).env("HOME", self.folder()).env("KUBECONFIG", kubeconfig);
        command
    }

    #[track_caller]
    fn run_in_namespace(&self, program: &Program, arguments: &[&str]) -> Output {
        run(self.command(must(programs::find(program))).args(arguments))
    }

    pub(crate) fn objects(&self) -> &Objects {
        &self.objects
    }

    fn folder(&self) -> &std::path::Path {
        self.kubeconfig.parent().unwrap()
    }

    fn write<F: Future<Output = Result<Value>>>(&self, request: impl Fn() -> F) -> Result<Value> {
        match call(&request) {
            Err(error) if Objects::refusal(&error) == Some(404) => {
                // If somebody else was first, all the better.
                let _ = call(|| self.objects.create("Namespace", "", &self.namespace, json!({})));
                call(request)
            }
            outcome => outcome,
        }
    }
}

fn call<T, F: Future<Output = Result<T>>>(request: impl Fn() -> F) -> Result<T> {
    let is_unreachable = |error: &anyhow::Error| {
        matches!(error.downcast_ref(), Some(kube::Error::Service(_) | kube::Error::HyperError(_)))
    };
    let answer =
        poll(PATIENCE, || Some(block_on(request())).filter(|answer| !answer.as_ref().is_err_and(is_unreachable)));
    answer.unwrap_or_else(|| block_on(request()))
}
