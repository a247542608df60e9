//! Random valid manifests, rich in optional fields and in alternatives that exclude each other. None starts a pod.

use fleet_e2e::*;
use rand::prelude::*;

pub const GROUP: &str = "property.example.test";

const KINDS: [&str; 5] = ["Deployment", "DaemonSet", "Service", "ConfigMap", "Widget"];

pub fn widget_definition() -> String {
    let text = json!({"type": "string"});
    let part = json!({"type": "object", "required": ["name"], "properties": {"name": text, "size": text}});
    let parts = json!({"type": "array", "items": part, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]});
    let source = json!({
        "type": "object",
        "properties": {"url": text, "path": text},
        "x-kubernetes-validations": [{"rule": "has(self.url) != has(self.path)"}],
    });
    let tags = json!({"type": "array", "items": text});
    let mode = json!({"type": "string", "default": "plain"});
    let spec = json!({"type": "object", "properties": {"parts": parts, "source": source, "tags": tags, "mode": mode}});
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}});
    let versions = json!([{"name": "v1", "served": true, "storage": true, "schema": schema}]);
    with(definition("Widget", GROUP), json!({"spec": {"versions": versions}}))
}

/// One object of each kind.
pub fn random_set(set: usize, random: &mut StdRng) -> Vec<Value> {
    KINDS.iter().map(|kind| random_object(kind, &format!("set-{set}"), random)).collect()
}

pub fn random_object(kind: &str, name: &str, random: &mut StdRng) -> Value {
    let (api_version, part, content) = match kind {
        "Deployment" => ("apps/v1".to_owned(), "spec", deployment_spec(name, random)),
        "DaemonSet" => ("apps/v1".to_owned(), "spec", daemon_set_spec(name, random)),
        "Service" => ("v1".to_owned(), "spec", service_spec(random)),
        "ConfigMap" => ("v1".to_owned(), "data", strings(random)),
        _ => (format!("{GROUP}/v1"), "spec", widget_spec(random)),
    };
    let metadata = json!({"name": name, "labels": strings(random), "annotations": strings(random)});
    let object = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, part: content});
    // A template leaves a key empty about as often as it leaves it out.
    if random.random() { object } else { without_nulls(object) }
}

fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .into_iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| (key, without_nulls(value)))
            .collect(),
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        other => other,
    }
}

fn one_of(choices: Value, random: &mut StdRng) -> Value {
    choices.as_array().unwrap().choose(random).unwrap().clone()
}

fn some_of(names: &[&'static str], random: &mut StdRng) -> Vec<&'static str> {
    let mut names: Vec<_> = names.iter().copied().filter(|_| random.random_bool(0.6)).collect();
    names.shuffle(random);
    names
}

fn strings(random: &mut StdRng) -> Value {
    let keys = some_of(&["a", "b", "c"], random);
    if keys.is_empty() {
        return Value::Null;
    }
    keys.into_iter().map(|key| (key, one_of(json!(["1", "2"]), random))).collect()
}

fn deployment_spec(name: &str, random: &mut StdRng) -> Value {
    let rolling = json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 2}});
    json!({
        "replicas": 0,
        "minReadySeconds": one_of(json!([null, 5]), random),
        "strategy": one_of(json!([null, {}, {"type": "Recreate"}, rolling]), random),
        "selector": {"matchLabels": {"app": name}},
        "template": pod(name, random),
    })
}

fn daemon_set_spec(name: &str, random: &mut StdRng) -> Value {
    let mut pod = pod(name, random);
    pod["spec"]["nodeSelector"] = json!({"example.test/node": "none"});
    let rolling = json!({"rollingUpdate": {"maxUnavailable": 2}});
    let strategy = one_of(json!([null, {"type": "OnDelete"}, rolling]), random);
    json!({"updateStrategy": strategy, "selector": {"matchLabels": {"app": name}}, "template": pod})
}

fn pod(name: &str, random: &mut StdRng) -> Value {
    let volume = |name: &str, random: &mut StdRng| {
        let sources =
            json!([{"emptyDir": {"medium": "Memory"}}, {"configMap": {"name": "a"}}, {"secret": {"secretName": "a"}}]);
        merged(json!({"name": name}), &one_of(sources, random))
    };
    let volumes = some_of(&["cache", "settings"], random);
    let mut containers = vec![container("main", &volumes, random)];
    if random.random_bool(0.3) {
        containers.push(container("sidecar", &[], random));
    }
    let spec = json!({
        "serviceAccountName": one_of(json!([null, null, "a", "b"]), random),
        "volumes": Vec::from_iter(volumes.iter().map(|name| volume(name, random))),
        "containers": containers,
    });
    json!({"metadata": {"labels": {"app": name}, "annotations": strings(random)}, "spec": spec})
}

fn container(name: &str, volumes: &[&str], random: &mut StdRng) -> Value {
    let mut names = some_of(&["A", "B", "C"], random);
    // Helm 3 and kubectl accept a repeated name.
    if random.random_bool(0.1) {
        names.extend(["TWICE", "TWICE"]);
    }
    let variable = |name: &str, random: &mut StdRng| {
        let from_secret = json!({"valueFrom": {"secretKeyRef": {"name": "a", "key": "a"}}});
        let from_pod = json!({"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}});
        merged(json!({"name": name}), &one_of(json!([{"value": "1"}, {"value": "2"}, from_secret, from_pod]), random))
    };
    let probes = json!([null, {"httpGet": {"port": 80}}, {"tcpSocket": {"port": 80}}, {"exec": {"command": ["true"]}}]);
    json!({
        "name": name,
        "image": one_of(json!(["web:1", "web:2"]), random),
        "args": one_of(json!([null, ["a"], ["a", "b"]]), random),
        "env": Vec::from_iter(names.iter().map(|name| variable(name, random))),
        "livenessProbe": one_of(probes, random),
        "resources": one_of(json!([null, {"requests": {"cpu": 0.5}}, {"limits": {"memory": "1Gi"}}]), random),
        "volumeMounts": Vec::from_iter(volumes.iter().map(|name| json!({"name": name, "mountPath": format!("/{name}")}))),
    })
}

fn service_spec(random: &mut StdRng) -> Value {
    let mut ports = vec![json!({"name": "http", "port": one_of(json!([80, 8080]), random)})];
    if random.random() {
        ports.push(json!({"name": "dns", "port": 53, "protocol": one_of(json!([null, "UDP"]), random)}));
    }
    json!({
        "type": one_of(json!([null, "ClusterIP", "NodePort"]), random),
        "sessionAffinity": one_of(json!([null, "ClientIP", "None"]), random),
        "selector": merged(json!({"app": "web"}), &one_of(json!([{}, {"track": "stable"}]), random)),
        "ports": ports,
    })
}

fn widget_spec(random: &mut StdRng) -> Value {
    let names = some_of(&["a", "b"], random);
    let part = |name: &&str| json!({"name": name, "size": one_of(json!([null, "1", "2"]), random)});
    let parts: Vec<Value> = names.iter().map(part).collect();
    json!({
        "parts": parts,
        "source": one_of(json!([null, {"url": "a"}, {"path": "a"}]), random),
        "tags": one_of(json!([null, ["a"], ["a", "b"]]), random),
        "mode": one_of(json!([null, "fancy"]), random),
    })
}
