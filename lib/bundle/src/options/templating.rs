//! `${ }` in Helm values. The values are written as YAML, rendered as one template and read again, as on Fleet, so a
//! result takes the type that YAML sees in it.

use std::cell::Cell;

use fleet_crds::{BundleDeploymentOptions, HelmOptions};
use fleet_gocompat::{json, template, yaml};
use serde_json::{Map, Value, json};

use super::Error;
use crate::{limits, targeting::ClusterFacts};

/// A value that starts so stands for the cluster's label of the remaining name.
pub(super) const LABEL_PREFIX: &str = "global.fleet.clusterLabels.";
pub(super) const OPENING: &str = "${";

pub(super) fn context(cluster: &ClusterFacts) -> Value {
    json!({
        "ClusterName": cluster.name,
        "ClusterNamespace": cluster.namespace,
        "ClusterLabels": cluster.template_labels().map(|(key, value)| (key.as_str(), value.as_str())).collect::<Value>(),
        "ClusterAnnotations": cluster.annotations,
        "ClusterValues": cluster.template_values,
    })
}

/// Returns warnings.
pub(super) fn apply(options: &mut BundleDeploymentOptions, cluster: &ClusterFacts) -> Result<Vec<String>, Error> {
    // Fleet adds these empty maps, which count in the ID, only for a cluster with labels.
    let has_labels = cluster.template_labels().next().is_some();
    let Some(helm) = &mut options.helm else {
        options.helm = has_labels.then(HelmOptions::default);
        return Ok(Vec::new());
    };
    let had_values = helm.values.is_some();
    let mut values = helm.values.take().unwrap_or_default();
    let mut templates = Templates { context: context(cluster), ..Templates::default() };
    substitute_labels(&mut values, &templates.context["ClusterLabels"]);
    if !helm.disable_pre_process {
        values = templates.render_values(values)?;
        for (key, source) in &helm.template_values {
            values.insert(key.clone(), templates.render_entry(key, source)?);
        }
    }
    helm.values = (has_labels || had_values || !values.is_empty()).then_some(values);
    Ok(templates.warnings)
}

/// Finds the faults of templates that no cluster can mend: bad syntax and unknown functions.
pub fn check(options: &BundleDeploymentOptions) -> Result<(), Error> {
    let Some(helm) = options.helm.as_ref().filter(|helm| !helm.disable_pre_process) else { return Ok(()) };
    for (key, source) in &helm.template_values {
        template::check(source).map_err(|failure| entry_error(key, failure.message))?;
    }
    let Some(values) = &helm.values else { return Ok(()) };
    template::check(&yaml::to_string(&json!(values))).map_err(|failure| {
        values_error(sources(values).iter().find(|(_, source)| template::check(source).is_err()), failure.message)
    })
}

/// A template among the values, with the keys that lead to it.
type Source = (Vec<String>, String);

fn sources(values: &Map<String, Value>) -> Vec<Source> {
    let mut sources = Vec::new();
    texts_of_map(values, &mut Vec::new(), &mut |path, text| {
        sources.extend(text.contains(OPENING).then(|| (path.to_vec(), text.to_owned())));
    });
    sources
}

/// A line of the YAML that we wrote would mean nothing to the user, so a failure is traced to its value.
fn values_error(culprit: Option<&Source>, message: String) -> Error {
    let path = culprit.map(|(path, _)| path.as_slice()).unwrap_or_default();
    Error { path: [&["helm".to_owned(), "values".to_owned()], path].concat(), message }
}

fn entry_error(key: &str, message: String) -> Error {
    Error { path: ["helm", "templateValues", key].map(str::to_owned).into(), message }
}

fn substitute_labels(values: &mut Map<String, Value>, labels: &Value) {
    for value in values.values_mut() {
        match value {
            Value::String(text) => {
                if let Some(label) = text.strip_prefix(LABEL_PREFIX) {
                    *text = labels[label].as_str().unwrap_or_default().to_owned();
                }
            }
            Value::Object(inner) => substitute_labels(inner, labels),
            Value::Array(items) => {
                items.iter_mut().filter_map(Value::as_object_mut).for_each(|item| substitute_labels(item, labels))
            }
            _ => {}
        }
    }
}

/// Calls `found` with each text among `value`, keys too, and the path to it.
fn texts<'a>(value: &'a Value, path: &mut Vec<String>, found: &mut impl FnMut(&[String], &'a str)) {
    match value {
        Value::String(text) => found(path, text),
        Value::Object(entries) => texts_of_map(entries, path, found),
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                path.push(index.to_string());
                texts(item, path, found);
                path.pop();
            }
        }
        _ => {}
    }
}

pub(super) fn texts_of_map<'a>(
    entries: &'a Map<String, Value>,
    path: &mut Vec<String>,
    found: &mut impl FnMut(&[String], &'a str),
) {
    for (key, value) in entries {
        path.push(key.clone());
        found(path, key);
        texts(value, path, found);
        path.pop();
    }
}

/// All templates of one bundle on one cluster share a budget, or many of them would multiply it.
#[derive(Default)]
struct Templates {
    context: Value,
    spent: template::Spent,
    /// By the runs of single values that explain a result, which must not make it fail.
    spent_on_explaining: Cell<template::Spent>,
    results_weight: usize,
    warnings: Vec<String>,
}

impl Templates {
    fn render_values(&mut self, values: Map<String, Value>) -> Result<Map<String, Value>, Error> {
        let sources = sources(&values);
        if sources.is_empty() {
            return Ok(values);
        }
        let rendered = template::render_after(&yaml::to_string(&Value::Object(values)), &self.context, &mut self.spent)
            .map_err(|failure| {
                let failing: Vec<_> =
                    sources.iter().filter_map(|each| Some((each, self.alone(&each.1).err()?))).collect();
                let culprit = failing.iter().find(|(_, own)| own.message == failure.message).or(failing.first());
                values_error(culprit.map(|(source, _)| *source), failure.message)
            })?;
        let values = yaml::parse(&rendered).map_err(|failure| {
            let breaks_alone = |source: &str| {
                self.alone(&yaml::to_string(&json!({"key": source}))).is_ok_and(|text| yaml::parse(&text).is_err())
            };
            values_error(sources.iter().find(|(_, source)| breaks_alone(source)), not_yaml(&failure))
        })?;
        for (path, source) in &sources {
            let result = path
                .iter()
                .try_fold(&values, |value, key| value.get(key).or_else(|| value.get(key.parse::<usize>().ok()?)));
            if let Some(result @ (Value::Bool(_) | Value::Number(_))) = result
                && let Ok(text) = self.alone(source)
            {
                self.check_spelling(&format!("helm.values.{}", path.join(".")), &text, result);
            }
        }
        match values {
            Value::Object(values) => Ok(values),
            Value::Null => Ok(Map::new()),
            _ => Err(values_error(None, "the result is not a map of keys to values".into())),
        }
    }

    fn render_entry(&mut self, key: &str, source: &str) -> Result<Value, Error> {
        let error = |message| entry_error(key, message);
        let text =
            template::render_after(source, &self.context, &mut self.spent).map_err(|failure| error(failure.message))?;
        let value = yaml::parse(&text).map_err(|failure| error(not_yaml(&failure)))?;
        self.results_weight += yaml::weight(&value);
        if self.results_weight > limits::TEMPLATE_VALUES_BYTES {
            let mib = limits::TEMPLATE_VALUES_BYTES >> 20;
            return Err(error(format!("the results of all entries take more than {mib} MiB of memory")));
        }
        if source.contains(OPENING) && matches!(value, Value::Bool(_) | Value::Number(_)) {
            self.check_spelling(&format!("helm.templateValues.{key}"), &text, &value);
        }
        Ok(value)
    }

    fn alone(&self, source: &str) -> fleet_gocompat::Result<String> {
        let mut spent = self.spent_on_explaining.get();
        let rendered = template::render_after(source, &self.context, &mut spent);
        self.spent_on_explaining.set(spent);
        rendered
    }

    /// YAML reads the label `0042` as the number 34.
    fn check_spelling(&mut self, name: &str, text: &str, result: &Value) {
        let (text, spelling) = (text.trim(), json::to_string(result).unwrap_or_default());
        if text == spelling || yaml::plain_scalar(text) != *result {
            return;
        }
        // Labels are public, where other values may be secret.
        let is_label =
            self.context["ClusterLabels"].as_object().is_some_and(|labels| labels.values().any(|label| label == text));
        let change = if is_label {
            format!("the label value {text} arrives as {spelling}")
        } else {
            "the result changes its spelling".into()
        };
        self.warnings.push(format!("{name}: {change}, since it is read as YAML; add `| quote` to keep it as text"));
    }
}

fn not_yaml(failure: &fleet_gocompat::Error) -> String {
    format!("the result is not valid YAML ({}); add `| quote` to keep it as text", failure.message)
}
