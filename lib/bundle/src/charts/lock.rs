//! `Chart.lock`: the versions that `helm dependency build` downloads.

use fleet_gocompat::version::{Constraint, Version};

use super::dependencies::Dependency;

/// The entry of a lock for a declared dependency. The error says how the two disagree.
pub(super) fn entry_for<'a>(
    declared: &Dependency,
    index: usize,
    lock: &'a [Dependency],
) -> Result<&'a Dependency, String> {
    // Helm keeps the order, which tells apart two versions of one chart.
    let candidates: Vec<_> =
        lock.get(index).into_iter().chain(lock).filter(|locked| locked.name == declared.name).collect();
    let first = candidates.first().ok_or("is missing")?;
    let fitting = candidates.iter().find(|locked| has_same_source(declared, locked) && is_in_range(declared, locked));
    fitting.copied().ok_or_else(|| {
        if has_same_source(declared, first) {
            format!("has the version {}, which is outside {}", first.version(), declared.version())
        } else {
            "has another repository".into()
        }
    })
}

/// The lock holds the URL of a repository that the chart names by an alias.
fn has_same_source(declared: &Dependency, locked: &Dependency) -> bool {
    !declared.repository().contains("://")
        || declared.repository().trim_end_matches('/') == locked.repository().trim_end_matches('/')
}

fn is_in_range(declared: &Dependency, locked: &Dependency) -> bool {
    let range = declared.version().parse::<Constraint>();
    let is_within =
        range.is_ok_and(|range| locked.version().parse::<Version>().is_ok_and(|version| range.matches(&version)));
    is_within || declared.version().is_empty() || declared.version() == locked.version()
}
