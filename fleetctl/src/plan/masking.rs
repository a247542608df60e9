//! Keeps secrets out of a plan, in whatever object a chart has put them. Pure.

use std::collections::BTreeSet;

use aho_corasick::{AhoCorasick, MatchKind};
use base64::prelude::*;
use fleet_render::{Object, spellings_of_secret};
use serde_json::Value;

/// The ends of the Helm keys whose values are secret also when they stand in git.
const SECRET_KEYS: [&str; 8] =
    ["password", "passphrase", "secret", "token", "apikey", "accesskey", "secretkey", "privatekey"];

/// The texts of one rendering, by where they come from.
#[derive(Default)]
pub struct MaskInputs {
    secret: BTreeSet<String>,
    /// Helm values that were read from a Secret of the hub or of a cluster.
    stored: BTreeSet<String>,
    /// Helm values that the checkout has, and so whoever runs the plan.
    written: BTreeSet<String>,
}

impl MaskInputs {
    pub fn of_values(values: &Value, are_stored: bool) -> Self {
        let mut texts = Self::default();
        texts.add_values(values, are_stored);
        texts
    }

    pub fn add_values(&mut self, values: &Value, are_stored: bool) {
        visit_scalars(values, "", &mut |key, text| {
            let key = key.to_lowercase().replace(['_', '-'], "");
            let is_secret = SECRET_KEYS.iter().any(|end| key.ends_with(end)) && !key.starts_with("existing");
            match (is_secret, are_stored) {
                (true, _) => self.secret.insert(text),
                (false, true) => self.stored.insert(text),
                (false, false) => self.written.insert(text),
            };
        });
    }

    /// The images that workloads run are in every deployment's status, so the values that name them stay readable.
    pub fn reveal_images_among(&mut self, objects: &[Object]) {
        for workload in objects.iter().filter(|object| object.kind() != "Secret") {
            visit_scalars(&workload.value["spec"], "", &mut |key, image| {
                if key == "image" {
                    self.stored.retain(|text| !image.contains(text));
                }
            });
        }
    }

    pub fn add_secrets_among(&mut self, objects: &[Object]) {
        objects.iter().for_each(|object| self.add_if_secret(&object.value));
    }

    pub fn add_if_secret(&mut self, object: &Value) {
        if object["kind"] == "Secret" && object["apiVersion"] == "v1" {
            visit_scalars(&object["stringData"], "", &mut |_, text| {
                self.secret.insert(text);
            });
            visit_scalars(&object["data"], "", &mut |_, encoded| {
                let decoded = BASE64_STANDARD.decode(&encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok());
                self.secret.insert(decoded.unwrap_or(encoded));
            });
        }
    }
}

/// Finds the secrets of some renderings in any text.
pub struct Mask(AhoCorasick);

impl Mask {
    pub fn of<'a>(renderings: impl Iterator<Item = &'a MaskInputs> + Clone) -> Self {
        let written: BTreeSet<_> = renderings.clone().flat_map(|texts| &texts.written).collect();
        let stored = renderings.clone().flat_map(|texts| &texts.stored).filter(|text| !written.contains(text));
        let secrets = renderings.flat_map(|texts| &texts.secret).chain(stored);
        let spellings: BTreeSet<_> = secrets.flat_map(|secret| spellings_of_secret(secret)).collect();
        let finder = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(spellings);
        Self(finder.expect("bundles are far too small for the limit of 2^31 states"))
    }

    pub fn message(&self, text: &str) -> String {
        self.replace(text, |_| "(hidden)")
    }

    /// A secret that only one side has is marked with that side, so that its change still shows.
    pub fn bodies(&self, old: &mut Value, new: &mut Value) {
        let in_old = self.found_in(old);
        let in_new = self.found_in(new);
        self.hide(old, &|secret| if in_new.contains(secret) { "(hidden)" } else { "(hidden, old)" });
        self.hide(new, &|secret| if in_old.contains(secret) { "(hidden)" } else { "(hidden, new)" });
    }

    fn found_in(&self, body: &Value) -> BTreeSet<String> {
        let mut found = BTreeSet::new();
        visit_scalars(body, "", &mut |_, text| {
            found.extend(self.0.find_iter(&text).map(|secret| text[secret.range()].to_owned()));
        });
        found
    }

    fn hide(&self, value: &mut Value, label: &dyn Fn(&str) -> &'static str) {
        match value {
            Value::String(text) => *text = self.replace(text, label),
            Value::Number(number) if self.0.is_match(&number.to_string()) => {
                *value = self.replace(&number.to_string(), label).into();
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.hide(item, label)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.hide(field, label)),
            _ => {}
        }
    }

    fn replace(&self, text: &str, label: impl Fn(&str) -> &'static str) -> String {
        let mut shown = String::new();
        self.0.replace_all_with(text, &mut shown, |_, secret, shown| {
            shown.push_str(label(secret));
            true
        });
        shown
    }
}

/// Calls `visit` with the nearest key and the text of each string and number.
fn visit_scalars(value: &Value, key: &str, visit: &mut dyn FnMut(&str, String)) {
    match value {
        Value::String(text) => visit(key, text.clone()),
        Value::Number(number) => visit(key, number.to_string()),
        Value::Array(items) => items.iter().for_each(|item| visit_scalars(item, key, visit)),
        Value::Object(fields) => fields.iter().for_each(|(key, field)| visit_scalars(field, key, visit)),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    #[rstest]
    #[case::only_the_hub_has_it("url=deployed-value", "url=(hidden)")]
    #[case::the_checkout_has_it("shared-value new-value", "shared-value new-value")]
    #[case::encoded("ZGVwbG95ZWQtdmFsdWU=", "(hidden)")]
    #[case::by_its_key("hunter22", "(hidden)")]
    #[case::names_a_secret("tls-secret", "tls-secret")]
    #[case::indented("a:\n  first line\n  second line", "a:\n  (hidden)\n  (hidden)")]
    #[case::as_json(r#"{"a": "say \"x\""}"#, r#"{"a": "(hidden)"}"#)]
    #[case::a_number("pin 12345678", "pin (hidden)")]
    fn what_is_hidden(#[case] text: &str, #[case] expected: &str) {
        let stored = json!(["deployed-value", "shared-value", "first line\nsecond line", "say \"x\"", 12_345_678]);
        let written =
            json!({"a": ["shared-value", "new-value"], "db_password": "hunter22", "existingSecret": "tls-secret"});
        let texts = [MaskInputs::of_values(&stored, true), MaskInputs::of_values(&written, false)];
        assert_eq!(Mask::of(texts.iter()).message(text), expected);
    }

    #[test]
    fn an_image_from_stored_values_is_shown_unless_it_is_also_a_password() {
        let mut texts =
            MaskInputs::of_values(&json!({"tag": "1.29.4", "url": "private", "password": "postgres"}), true);
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": {"containers": [{"image": "postgres:1.29.4"}]}});
        texts.reveal_images_among(&fleet_render::manifest::parse(&pod.to_string()).unwrap());
        assert_eq!(Mask::of([&texts].into_iter()).message("postgres:1.29.4 private"), "(hidden):1.29.4 (hidden)");
    }

    #[test]
    fn a_change_of_a_secret_still_shows() {
        let texts = MaskInputs::of_values(&json!({"token": ["first-one", "second-one", "steady"]}), false);
        let mut old = json!(["first-one", "steady"]);
        let mut new = json!(["second-one", "steady"]);
        Mask::of([&texts].into_iter()).bodies(&mut old, &mut new);
        assert_eq!([old, new], [json!(["(hidden, old)", "(hidden)"]), json!(["(hidden, new)", "(hidden)"])]);
    }
}
