//! What a scan asks of a registry, and which of the tags is the newest.

use std::time::Duration;

use fleet_crds::{ImagePolicy, ImageScanSpec, duration};
use fleet_gocompat::version::Constraint;

use super::ImageName;

/// Between two scans, and between two commits.
pub const DEFAULT_INTERVAL: Duration = Duration::from_secs(15 * 60);
/// A commit chooses the interval, and must not make the hub flood a registry.
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
/// Keeps sums of times from overflowing.
const LONGEST_INTERVAL: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
const MAX_TAG_LENGTH: usize = 128;

/// The spec of a scan, checked.
#[derive(Clone, Debug)]
pub struct Query {
    pub image: ImageName,
    pub policy: TagPolicy,
    pub interval: Duration,
}

#[derive(Clone, Debug)]
pub enum TagPolicy {
    HighestVersion(Constraint),
    LastInAlphabet,
    FirstInAlphabet,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{field} {fault}")]
pub struct InvalidScan {
    /// With dots, such as `policy.semver.range`.
    pub field: &'static str,
    fault: String,
}

impl InvalidScan {
    fn new(field: &'static str, fault: impl ToString) -> Self {
        Self { field, fault: fault.to_string() }
    }
}

impl Query {
    pub fn of(spec: &ImageScanSpec) -> Result<Self, InvalidScan> {
        let image = spec.image.parse().map_err(|fault| InvalidScan::new("image", fault))?;
        let interval = duration::parse(&spec.interval).map_err(|fault| InvalidScan::new("interval", fault))?;
        let interval = interval.unwrap_or(DEFAULT_INTERVAL).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
        Ok(Self { image, policy: TagPolicy::of(&spec.policy)?, interval })
    }
}

impl TagPolicy {
    fn of(policy: &ImagePolicy) -> Result<Self, InvalidScan> {
        if let (None, Some(alphabetical)) = (&policy.semver, &policy.alphabetical) {
            return match alphabetical.order.to_lowercase().as_str() {
                "" | "desc" => Ok(Self::LastInAlphabet),
                "asc" => Ok(Self::FirstInAlphabet),
                _ => Err(InvalidScan::new("policy.alphabetical.order", "must be asc or desc")),
            };
        }
        let range = policy.semver.as_ref().map(|semver| semver.range.as_str()).filter(|range| !range.is_empty());
        let range = range.unwrap_or("*").parse().map_err(|fault| InvalidScan::new("policy.semver.range", fault))?;
        Ok(Self::HighestVersion(range))
    }

    /// The order of the tags does not matter. Of equal versions, such as `1.2` and `1.2.0`, the first by the alphabet wins.
    pub fn newest<'a>(&self, tags: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
        let mut tags: Vec<_> = tags.into_iter().filter(|tag| is_tag_of_image(tag)).collect();
        tags.sort_unstable();
        match self {
            Self::HighestVersion(range) => range.best(tags),
            Self::LastInAlphabet => tags.last().copied(),
            Self::FirstInAlphabet => tags.first().copied(),
        }
    }
}

/// A registry may answer with any text, and that ends up in a file. Signatures and attestations are kept under tags
/// that are made of their image's digest.
fn is_tag_of_image(tag: &str) -> bool {
    let is_word = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    let is_valid = tag.starts_with(is_word) && tag.chars().all(|letter| is_word(letter) || ".-".contains(letter));
    let digest = tag.strip_prefix("sha256-").and_then(|rest| rest.get(..64));
    let is_attachment = digest.is_some_and(|digest| digest.bytes().all(|digit| digit.is_ascii_hexdigit()));
    is_valid && tag.len() <= MAX_TAG_LENGTH && !is_attachment
}
