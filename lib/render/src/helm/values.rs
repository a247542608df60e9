//! The values that a chart gets.

use serde_json::{Value, json};

use crate::Error;
use crate::job::Job;

/// The hub's values, then `valuesFrom`.
pub(super) fn merged(job: &Job) -> Result<Value, Error> {
    let mut values = json!({});
    let inline = job.request.options.helm.as_ref().and_then(|helm| helm.values.clone()).map(Value::from);
    for layer in inline.into_iter().chain(job.request.values_from.iter().cloned()).filter(Value::is_object) {
        merge(&mut values, layer);
    }
    Ok(values)
}

/// Mappings merge and the rest replaces. A null stays, for Helm to remove the chart's default.
fn merge(base: &mut Value, layer: Value) {
    match (base, layer) {
        (Value::Object(base), Value::Object(layer)) => {
            layer.into_iter().for_each(|(key, value)| merge(base.entry(key).or_insert(Value::Null), value));
        }
        (base, layer) => *base = layer,
    }
}
