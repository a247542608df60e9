//! A template's output is read as YAML, which would turn the label `0042` into 34. This keeps such text as it is.

use std::{collections::HashSet, sync::LazyLock};

use fleet_gocompat::{json, yaml};
use regex::Regex;
use serde_json::Value;

/// From this size on, Helm prints a whole number as `1e+06`.
const PRINTED_AS_FLOAT: u64 = 1_000_000;

#[derive(Debug, PartialEq)]
pub(super) enum Reading {
    AsYaml,
    AsText,
    /// The label `no` may be false or Norway, and a chart takes the text "no" for true.
    Ambiguous,
}

#[derive(Default)]
pub(super) struct Spellings {
    /// The strings of the cluster that the templates read.
    of_cluster: HashSet<String>,
    /// The values that stand in the templates without quotes. Their author wrote them as YAML.
    literal: HashSet<String>,
}

impl Spellings {
    pub fn new<'a>(read_from_cluster: &Value, sources: impl Iterator<Item = &'a str>) -> Self {
        let pieces = sources.flat_map(|source| source.split([',', ':', '[', ']', '{', '}', '$', '#', '\n']));
        let words = pieces.map(|piece| piece.trim().trim_start_matches("- ").trim());
        let mut spellings = Self { literal: words.map(str::to_owned).collect(), ..Self::default() };
        super::templating::texts(read_from_cluster, &mut Vec::new(), &mut |_, text| {
            spellings.of_cluster.insert(text.to_owned());
        });
        spellings
    }

    /// `read` is the number, boolean or null that YAML makes of `word`.
    pub fn reading(&self, word: &str, read: &Value) -> Reading {
        /// As Go prints a large or small number, and as nobody writes a label.
        static FLOAT: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(?-u)^-?\d(\.\d+)?e[+-]\d+$").expect("the pattern is valid"));
        let is_of_cluster = self.of_cluster.contains(word);
        let is_literal = self.literal.contains(word);
        let is_text = match read {
            Value::Bool(_) if !is_literal && yaml::is_boolean_word(word, read) && self.may_come_from_cluster(word) => {
                return Reading::Ambiguous;
            }
            Value::Null => is_of_cluster && !is_literal && !word.is_empty(),
            Value::Number(_) if json::to_string(read).is_ok_and(|spelling| spelling == word) => {
                is_of_cluster
                    && read.as_i64().is_none_or(|number| number.unsigned_abs() >= PRINTED_AS_FLOAT)
                    && !read.is_f64()
            }
            Value::Number(_) => is_of_cluster || !(is_literal || FLOAT.is_match(word)),
            _ => false,
        };
        if is_text { Reading::AsText } else { Reading::AsYaml }
    }

    /// A template may split a label, or change its case.
    fn may_come_from_cluster(&self, word: &str) -> bool {
        let mut parts = self.of_cluster.iter().flat_map(|text| text.split(|each: char| !each.is_alphanumeric()));
        parts.any(|part| part.eq_ignore_ascii_case(word))
    }

    /// A string of the cluster that is in the output, but of which YAML took a part for a comment, anchor or tag.
    pub fn cut_short(&self, output: &str, result: &Value) -> Option<&str> {
        let is_at_risk =
            |text: &&String| !text.contains('\n') && (text.contains(" #") || text.starts_with(['#', '&', '!']));
        let is_lost = |text: &&String| {
            let mut survives = false;
            super::templating::texts(result, &mut Vec::new(), &mut |_, kept| survives |= kept.contains(text.as_str()));
            !survives
        };
        let printed = self.of_cluster.iter().filter(is_at_risk).filter(|text| output.contains(text.as_str()));
        printed.filter(is_lost).min().map(String::as_str)
    }
}
