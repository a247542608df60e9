//! YAML as kubectl and Helm read and write it: version 1.1 scalars, converted to JSON values.

mod comments;
mod estimate;
mod loader;
mod scalar;
mod stream;
#[cfg(test)]
mod tests;
mod writer;

pub use comments::{Comment, Subject, WrittenScalar, comments_containing};
pub use estimate::estimate_weight;
use loader::Rules;
pub use loader::{MAX_DEPTH, merged, weight};
pub(crate) use scalar::integer;
use serde_json::Value;
pub use stream::{Part, split};
pub use writer::to_string;

use crate::Result;

pub const MERGE_KEY: &str = "<<";
pub const BINARY_TAG: &str = "!!binary";

/// One document of a stream that is not empty.
#[derive(Clone, Debug, PartialEq)]
pub struct Document {
    pub value: Value,
    /// The line on which its content begins, counted from 1.
    pub line: usize,
    /// Keys written twice in one mapping. The last one won, as in Go.
    pub repeated: Vec<RepeatedKey>,
    pub outline: Outline,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RepeatedKey {
    /// The JSON pointer of the entry, such as `/helm/values/replicas`.
    pub pointer: String,
    pub key: String,
    pub line: usize,
    pub first_line: usize,
    /// The earlier value is another one, and so is lost.
    pub differs: bool,
}

impl RepeatedKey {
    /// What to say at `line` if the values differ.
    pub fn complaint(&self) -> String {
        format!("{:?} is given another value on line {}; keep one of the two", self.key, self.first_line)
    }
}

/// Where keys and list items stand, in the order of the file. What an alias brings in is not listed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outline {
    pub line: usize,
    /// By key, or by index in a list.
    pub children: Vec<(String, Outline)>,
}

impl Document {
    /// The first key that was given two different values.
    pub fn conflict(&self) -> Option<&RepeatedKey> {
        self.repeated.iter().find(|repeated| repeated.differs)
    }

    /// The line of the key or item at a JSON pointer, or else of its nearest ancestor.
    pub fn line_of(&self, pointer: &str) -> usize {
        let mut outline = &self.outline;
        for step in pointer.split('/').skip(1) {
            let step = step.replace("~1", "/").replace("~0", "~");
            match outline.children.iter().rfind(|(key, _)| *key == step) {
                Some((_, child)) => outline = child,
                None => break,
            }
        }
        outline.line
    }
}

/// The first document that is not empty, or null.
pub fn parse(text: &str) -> Result<Value> {
    Ok(documents(text)?.into_iter().next().map(|document| document.value).unwrap_or_default())
}

/// All documents of a YAML stream or of concatenated JSON, less the empty ones.
pub fn documents(text: &str) -> Result<Vec<Document>> {
    documents_keeping_text(text, &|_, _| false)
}

/// As [`documents`], but `yes`, `no`, `on` and `off` stay strings, as they do for kustomize and SOPS.
pub fn documents_with_strict_booleans(text: &str) -> Result<Vec<Document>> {
    documents_keeping_text(text, &is_boolean_word)
}

/// As [`documents`], but a word without quotes stays a string where `stays_text` says so.
pub fn documents_keeping_text(text: &str, stays_text: StaysText<'_>) -> Result<Vec<Document>> {
    stream::documents(text, Rules { stays_text, resolves: true })
}

/// As [`documents`], but with all that a SOPS digest covers: [`MERGE_KEY`] stays a key, and a binary value is a mapping
/// from [`BINARY_TAG`] to its base64, with no children in the outline.
pub fn unresolved_documents(text: &str) -> Result<Vec<Document>> {
    stream::documents(text, Rules { stays_text: &|_, _| false, resolves: false })
}

/// Is given a word without quotes, and the number, boolean or null that YAML reads it as.
pub type StaysText<'a> = &'a dyn Fn(&str, &Value) -> bool;

/// Whether a boolean is spelt in one of the ways that only YAML 1.1 knows, such as `no`.
pub fn is_boolean_word(word: &str, value: &Value) -> bool {
    value.is_boolean() && word.len() < "true".len()
}

/// What to say of a line for which [`has_false_space`] holds.
pub const FALSE_SPACE: &str = "a no-break space (U+00A0) stands where a space belongs; type this line again";

/// Whether a no-break space, as text copied from a web page has them, indents a line or follows its key or dash.
pub fn has_false_space(line: &str) -> bool {
    let content = line.trim_start_matches([' ', '-']);
    let after_key =
        content.trim_start_matches(|letter: char| letter.is_ascii_alphanumeric() || "-_./".contains(letter));
    content.starts_with('\u{a0}') || after_key.starts_with(":\u{a0}")
}

/// What a word means when it stands in YAML without quotes: `0042` is 34 and `no` is false.
pub fn plain_scalar(word: &str) -> Value {
    scalar::plain(word).unwrap_or_else(|_| word.into())
}
