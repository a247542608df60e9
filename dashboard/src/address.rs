//! The addresses of pages, and the filters that live in them.

use fleet_crds::Key;
use fleet_explain::{Subject, SubjectStatus, Verdict};
use url::form_urlencoded::{Serializer, byte_serialize};

use crate::offers::Step;

/// The query of a promotion.
#[derive(serde::Deserialize)]
pub struct Destination {
    pub to: String,
}

/// The page that shows the step, to which its form is also sent.
pub fn of_step(step: &Step, subject: &Subject) -> String {
    match step {
        Step::Promote { partition } => {
            format!("/promote{}?to={}", of(subject), byte_serialize(partition.as_bytes()).collect::<String>())
        }
        Step::RollBack => format!("/rollback{}", of(subject)),
    }
}

pub fn of(subject: &Subject) -> String {
    format!("/{}{}", subject.kind.word(), segments(&subject.key))
}

pub fn of_deployment(bundle: &Key, cluster: &Key) -> String {
    format!("/deployment{}{}", segments(bundle), segments(cluster))
}

fn segments(key: &Key) -> String {
    let escaped = |part: &str| byte_serialize(part.as_bytes()).collect::<String>();
    format!("/{}/{}", escaped(&key.namespace), escaped(&key.name))
}

/// The query of any page. Each page uses the parts that it has controls for.
#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(default)]
pub struct Filters {
    /// Words and label selectors, which must all match.
    pub q: String,
    /// A verdict, or `unready`.
    #[serde(deserialize_with = "lower_case")]
    pub state: String,
    /// On the map: words for bundles, the label to group by, and a cluster whose equals are listed one by one.
    pub bundle: String,
    pub group: String,
    pub like: String,
    /// The pages of the main table, of the map's columns and of the table of objects, from 1.
    pub page: usize,
    pub columns: usize,
    pub objects: usize,
}

/// A state is also typed as the pages spell it.
fn lower_case<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    <String as serde::Deserialize>::deserialize(deserializer).map(|text| text.to_lowercase())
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

    pub fn admits_status(&self, status: &SubjectStatus) -> bool {
        self.admits_any(status.verdict, status.paused, status.counts.worst_first().map(|(verdict, _)| verdict))
    }

    /// A state also finds what has it beside a worse one, and Paused finds a pause that holds nothing back yet.
    pub fn admits_any(&self, verdict: Verdict, is_paused: bool, mut of_parts: impl Iterator<Item = Verdict>) -> bool {
        self.admits(verdict)
            || (is_paused && self.state == Verdict::Paused.word())
            || of_parts.any(|part| part != Verdict::Ready && self.admits(part))
    }
}
