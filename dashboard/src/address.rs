//! The addresses of pages, and the filters that live in them.

use fleet_crds::Key;
use fleet_explain::{Snapshot, Subject, Verdict};
use url::form_urlencoded::{Serializer, byte_serialize};

pub fn of(subject: &Subject) -> String {
    format!("/{}{}", subject.kind.word(), segments(&subject.key))
}

pub fn of_deployment(bundle: &Key, cluster: &Key) -> String {
    format!("/deployment{}{}", segments(bundle), segments(cluster))
}

fn segments(key: &Key) -> String {
    [&key.namespace, &key.name]
        .into_iter()
        .flat_map(|part| std::iter::once("/").chain(byte_serialize(part.as_bytes())))
        .collect()
}

/// The query of any page. Each page uses the parts that it has controls for.
#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(default)]
pub struct Filters {
    /// Words that must all occur in a name or label.
    pub q: String,
    /// A verdict, or `unready`.
    pub state: String,
    /// On the map: words for bundles, the label to group by, and a cluster whose equals are listed one by one.
    pub bundle: String,
    pub group: String,
    pub like: String,
    /// The pages of the main table, of the map's columns and of the table of objects, from 1.
    pub page: usize,
    pub columns: usize,
    pub objects: usize,
    /// The action that led here.
    pub done: String,
}

impl Filters {
    pub fn query(&self) -> String {
        let page = |number: usize| if number > 1 { number.to_string() } else { String::new() };
        let texts = [
            ("q", &self.q),
            ("state", &self.state),
            ("bundle", &self.bundle),
            ("group", &self.group),
            ("like", &self.like),
        ];
        let pages = [("page", &page(self.page)), ("columns", &page(self.columns)), ("objects", &page(self.objects))];
        let set = texts.into_iter().chain(pages).filter(|(_, value)| !value.is_empty());
        format!("?{}", Serializer::new(String::new()).extend_pairs(set).finish())
    }

    pub fn admits(&self, verdict: Verdict) -> bool {
        match self.state.as_str() {
            "" => true,
            "unready" => verdict != Verdict::Ready,
            word => verdict.word() == word,
        }
    }
}

/// Whether each word occurs in the subject's name, namespace, labels or repository. `name=value` must be a whole label.
pub fn is_found(snapshot: &Snapshot, subject: &Subject, words: &str) -> bool {
    if words.is_empty() {
        return true;
    }
    let labels = snapshot.labels(subject).map(|(name, value)| format!("{name}={value}"));
    let origin = snapshot
        .source(subject)
        .map(|source| source.origin())
        .into_iter()
        .flat_map(|origin| [origin.address, origin.version]);
    let texts: Vec<_> = labels.chain(origin).chain([subject.key.to_string()]).map(|text| text.to_lowercase()).collect();
    words.to_lowercase().split_whitespace().all(|word| {
        let whole = word.contains('=') && !word.ends_with('=');
        texts.iter().any(|text| if whole { text == word } else { text.contains(word) })
    })
}
