//! Tells whether SOPS encrypted a file. The hub needs to know too, though only the agent decrypts.

use serde_json::Value;

use crate::yaml::{self, Document};

/// How each encrypted value starts.
pub const VALUE_PREFIX: &str = "ENC[AES256_GCM,data:";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// JSON too, in which SOPS also wraps binary files.
    Yaml,
    Dotenv,
    Ini,
}

/// The format of a text that SOPS encrypted, or `None` for any other.
pub fn format_of(text: &str) -> Option<Format> {
    if !text.contains(VALUE_PREFIX) {
        return None;
    }
    if text.lines().any(|line| line.starts_with("sops_mac=")) {
        return Some(Format::Dotenv);
    }
    if text.lines().any(|line| line.trim_end() == "[sops]") {
        return Some(Format::Ini);
    }
    let documents = yaml::documents(text).ok()?;
    is_encrypted(&documents).then_some(Format::Yaml)
}

/// A `SopsSecret` does not count: it is deployed as it is, for its operator to open.
pub fn is_encrypted(documents: &[Document]) -> bool {
    documents.iter().any(|document| document.value["sops"]["mac"].is_string() && !is_for_operator(&document.value))
}

pub fn is_for_operator(object: &Value) -> bool {
    object["kind"].as_str().is_some_and(|kind| kind.starts_with("Sops"))
}
