//! Which images of a confidential manifest the status may name: those whose every part stands in git in plain text.

use std::collections::{BTreeSet, HashSet};

use fleet_health::images::Workload;
use fleet_render::{PackedObject, Request};

/// The words of a bundle's files and values, as they are before anything is decrypted or read from a Secret.
pub struct PlainWords(HashSet<Box<str>>);

/// No part of an image's name is longer. A tag has at most 128 characters.
const LONGEST_WORD: usize = 128;

impl PlainWords {
    pub fn of(request: &Request) -> Self {
        let values = request.options.helm.as_ref().map(|helm| serde_json::json!(helm.values).to_string());
        let files = request.files.values().filter_map(|bytes| str::from_utf8(bytes).ok());
        let all = files.chain(values.as_deref()).flat_map(words);
        Self(all.filter(|word| word.len() <= LONGEST_WORD).map(Box::from).collect())
    }

    pub fn images_among(&self, objects: &[PackedObject]) -> BTreeSet<String> {
        let workloads = objects.iter().filter_map(|object| Workload::new(&object.value.unpack()));
        workloads.flat_map(|workload| workload.images).filter(|image| self.cover(image)).collect()
    }

    fn cover(&self, image: &str) -> bool {
        // Charts often put a `v` before their `appVersion`.
        words(image).all(|word| self.0.contains(word) || self.0.contains(word.trim_start_matches('v')))
    }
}

/// A colon, a slash and an at sign end a word, as charts join an image from such parts.
fn words(text: &str) -> impl Iterator<Item = &str> {
    let is_separator = |letter: char| !letter.is_alphanumeric() && !matches!(letter, '.' | '-' | '_');
    text.split(is_separator).filter(|word| !word.is_empty())
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("example.test/shop:1.2", true)]
    #[case("example.test/shop:v1.2", true)]
    #[case("example.test/shop:1", false)]
    #[case("secret.test/shop:1.2", false)]
    fn an_image_is_public_if_git_shows_all_its_parts(#[case] image: &str, #[case] expected: bool) {
        let files = [("values.yaml".to_owned(), b"repository: example.test/shop\ntag: '1.2'\n".to_vec())].into();
        assert_eq!(PlainWords::of(&Request { files, ..Request::default() }).cover(image), expected);
    }
}
