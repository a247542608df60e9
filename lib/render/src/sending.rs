//! An object as it goes to the API server.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

/// Left over from `kubectl get -o yaml`; an apply would take them for preconditions or refuse them.
const EXPORTED: [&str; 6] = ["resourceVersion", "uid", "managedFields", "creationTimestamp", "generation", "selfLink"];

pub fn tidy_for_sending(body: &mut Value) {
    if body["kind"] == "Secret" && !body["apiVersion"].as_str().unwrap_or_default().contains('/') {
        fold_string_data(body);
    }
    if let Some(metadata) = body.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|field, _| !EXPORTED.contains(&field.as_str()));
    }
}

/// Whether it stays when it leaves its release.
pub fn is_kept(body: &Value) -> bool {
    let policy = body["metadata"]["annotations"]["helm.sh/resource-policy"].as_str();
    policy.is_some_and(|policy| policy.trim().eq_ignore_ascii_case("keep"))
}

/// The API server never stores `stringData`, so a key that was sent there could not be removed or compared later.
fn fold_string_data(secret: &mut Value) {
    let Some(fields) = secret.as_object_mut() else { return };
    let Some(Value::Object(mut strings)) = fields.remove("stringData") else { return };
    let mut data = fields.get("data").and_then(Value::as_object).cloned().unwrap_or_default();
    strings.retain(|key, value| {
        let plain = if value.is_null() { Some("") } else { value.as_str() };
        data.extend(plain.map(|plain| (key.clone(), BASE64_STANDARD.encode(plain).into())));
        plain.is_none()
    });
    // What is no string is the API server's to refuse.
    let both = [("data", data), ("stringData", strings)].into_iter().filter(|(_, entries)| !entries.is_empty());
    fields.extend(both.map(|(field, entries)| (field.into(), entries.into())));
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn string_data_is_sent_as_data_and_wins() {
        let mut secret = json!({"data": {"a": "b2xk", "b": "Yg=="}, "stringData": {"a": "new", "pin": 1234}});
        fold_string_data(&mut secret);
        assert_eq!(secret, json!({"data": {"a": "bmV3", "b": "Yg=="}, "stringData": {"pin": 1234}}));
    }
}
