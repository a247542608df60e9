//! Who did what to a source, bundle or cluster.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use fleet_crds::{ActionKind, ActionRecord, Bundle, Decisions};
use jiff::Timestamp;
use serde::Serialize;

use crate::{Kind, Snapshot, Subject};

#[derive(Debug, Serialize)]
pub struct Action<'a> {
    /// The object whose status has the record.
    pub on: Subject,
    #[serde(flatten)]
    pub record: &'a ActionRecord,
}

/// Newest first. A source's include those on its bundles, a bundle's those of its source that name it, and a cluster's
/// the rollbacks that were limited to it.
pub fn of<'a>(snapshot: &'a Snapshot, subject: &Subject) -> Vec<Action<'a>> {
    let on = |holder: Subject| {
        recorded_on(snapshot, &holder).iter().map(move |record| Action { on: holder.clone(), record })
    };
    let mut actions: Vec<_> = on(subject.clone()).collect();
    match subject.kind {
        Kind::GitRepo | Kind::HelmOp => {
            for (key, _) in snapshot.bundles_of(subject) {
                actions.extend(on(Subject::new(Kind::Bundle, key)));
            }
        }
        Kind::Bundle => {
            if let Some((source, bundle)) = snapshot.source_of(&subject.key).zip(snapshot.bundles.get(&subject.key)) {
                actions.extend(on(source).filter(|action| names(action.record, &subject.key.name, bundle)));
            }
        }
        Kind::Cluster => {
            let cluster = subject.key.to_string();
            let standing = standing_rollbacks_on(snapshot, &cluster);
            let holders = Kind::WITH_VERSIONS.into_iter().flat_map(|kind| snapshot.subjects(kind));
            let names_it = |record: &ActionRecord| record.clusters.contains(&cluster) || standing.contains(&record.id);
            actions.extend(holders.flat_map(on).filter(|action| names_it(action.record)));
        }
    }
    actions.sort_by_key(|action| Reverse((action.record.time.as_ref().map(|time| time.0), &action.record.id)));
    actions
}

/// As the command is typed.
pub fn word(kind: ActionKind) -> &'static str {
    match kind {
        ActionKind::Promote => "promote",
        ActionKind::Rollback => "rollback",
        ActionKind::CancelRollback => "rollback --cancel",
        ActionKind::Approve => "approve",
        ActionKind::Pause => "pause",
        ActionKind::Resume => "resume",
        ActionKind::ForceUpdate => "force-update",
        ActionKind::Unknown => "unknown",
    }
}

/// When an action was taken: by the hub's clock while it has the record, and then by the time in its ID.
pub(super) fn time_of(snapshot: &Snapshot, holder: &Subject, id: &str) -> Option<Timestamp> {
    let record = recorded_on(snapshot, holder).iter().find(|record| record.id == id);
    if let Some(time) = record.and_then(|record| record.time.as_ref()) {
        return Some(time.0);
    }
    Timestamp::from_nanosecond(i128::from_str_radix(id, 16).ok()?).ok()
}

fn recorded_on<'a>(snapshot: &'a Snapshot, subject: &Subject) -> &'a [ActionRecord] {
    let records = match subject.kind {
        Kind::GitRepo | Kind::HelmOp => snapshot.source(subject).map(|source| &source.status().actions),
        Kind::Bundle => snapshot.bundles.get(&subject.key).map(|bundle| &bundle.status.actions),
        Kind::Cluster => snapshot.clusters.get(&subject.key).map(|cluster| &cluster.status.actions),
    };
    records.map_or(&[], Vec::as_slice)
}

/// A record lists only ten versions, so the Bundle's own decisions are asked too.
fn names(record: &ActionRecord, name: &str, bundle: &Bundle) -> bool {
    let decisions = Decisions::of(bundle).unwrap_or_default();
    record.versions.iter().any(|version| version.split_once('@').is_some_and(|(bundle, _)| bundle == name))
        || decisions.promotions.values().flatten().any(|promotion| promotion.action == record.id)
        || decisions.rollbacks.iter().any(|rollback| rollback.action == record.id)
}

/// The IDs of their actions, whose records list only ten clusters.
fn standing_rollbacks_on(snapshot: &Snapshot, cluster: &String) -> BTreeSet<String> {
    let decisions = snapshot.bundles.values().filter_map(|bundle| Decisions::of(bundle).ok());
    let rollbacks = decisions.flat_map(|decisions| decisions.rollbacks);
    rollbacks.filter(|rollback| rollback.clusters.contains(cluster)).map(|rollback| rollback.action).collect()
}
