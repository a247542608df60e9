//! What a promotion or rollback changes.

use std::collections::BTreeSet;

use fleet_crds::{ActionKind, ActionRequest, Key};
use fleet_explain::releases::{Move, Releases, describe_version};
use fleet_explain::words::{counted, listed};
use fleet_explain::{Snapshot, Subject};

use super::plan::terminal;
use crate::output::{Tone, clean, paint};
use crate::plan::report::Report;

const NAMES_SHOWN: usize = 5;

/// Each version that the request names, and below it the clusters that change.
pub fn request(snapshot: &Snapshot, subject: &Subject, request: &ActionRequest, moves: &[Move]) -> Vec<String> {
    let verb = match request.action {
        ActionKind::Promote => "promote",
        ActionKind::CancelRollback => "deploy again",
        _ => "take back",
    };
    let mut lines = Vec::new();
    for (name, versions) in &request.versions {
        let key = Key::new(&subject.key.namespace, name);
        let describe = |id: &str| {
            let version = snapshot.bundles.get(&key).and_then(|bundle| bundle.version_in_history(id));
            version.map_or_else(|| id.to_owned(), describe_version)
        };
        let named: Vec<_> = versions.iter().map(|id| describe(id)).collect();
        lines.push(format!("{}: {verb} {}", paint(Tone::Strong, name), clean(named.join(" and "))));

        let own: Vec<_> = moves.iter().filter(|each| each.bundle == key).collect();
        for each in &own {
            let mut place = format!("{} of {}", counted(each.count, "cluster"), each.partition);
            if !each.clusters.is_empty() {
                place += &format!(" ({})", listed(&each.clusters, 0, NAMES_SHOWN));
            }
            let change = match &each.from {
                None => format!("gets {} as its first version", each.to),
                Some(from) if versions.contains(from) => format!("from {from} to {}", describe(&each.to)),
                Some(from) => format!("from {} to {}", describe(from), each.to),
            };
            lines.push(format!("  {}", clean(format!("{place}: {change}"))));
        }
        if !request.clusters.is_empty() && !Releases::of(snapshot).knows_clusters() {
            let clusters = clean(request.clusters.join(", "));
            lines.push(format!("  on {clusters}, if it runs there; you may not see what single clusters run"));
        } else if own.is_empty() {
            lines.push("  no cluster changes now".into());
        }
    }
    lines
}

pub fn diff(report: &Report) -> Vec<String> {
    if report.clusters_compared > 0 || !report.problems.is_empty() {
        return terminal::lines(report, false);
    }
    let causes: Vec<_> = report.unknown.iter().map(|it| format!("No diff is shown: {}.", clean(&it.message))).collect();
    if causes.is_empty() { vec!["No object changes.".into()] } else { causes }
}

/// Says on stderr what keeps the moves from happening.
pub fn note_pauses(snapshot: &Snapshot, moves: &[Move]) {
    let paused: BTreeSet<_> = moves.iter().filter_map(|each| snapshot.paused_by(&each.bundle)).collect();
    for subject in paused {
        note!(
            "{}",
            clean(format!("{subject} is paused, so no cluster changes until `{}`.", subject.command("resume")))
        );
    }
}
