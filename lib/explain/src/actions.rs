//! What people have done to a source, bundle or cluster, and whether it is over.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use fleet_crds::condition::reason;
use fleet_crds::{ActionKind, ActionRecord, ActionRequest, Bundle, Decisions, Key};
use jiff::Timestamp;

use crate::words::{listed, parse_key};
use crate::{Kind, Snapshot, Source, Subject, advice};

const CLUSTERS_NAMED: usize = 3;

#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ActionNotice {
    pub subject: Subject,
    pub action: ActionKind,
    pub user: String,
    pub reason: String,
    /// The versions that a promotion or rollback concerned, and where, in words.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub details: String,
    pub time: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    /// How it stands, in a sentence. If it has ended, the time is to follow.
    pub state: String,
    /// It is an approval, and its subject holds another removal now.
    #[serde(skip)]
    pub is_outdated_approval: bool,
    #[serde(skip)]
    id: String,
    /// The first few bundles whose versions it names. If there are none, it concerns the whole subject.
    #[serde(skip)]
    bundles: Vec<String>,
}

impl ActionNotice {
    /// The words before the subject's name, such as `ana paused`.
    pub fn who_did_what(&self) -> String {
        let who = match (self.user.as_str(), self.action) {
            ("", ActionKind::Rollback) => "autoRollback",
            ("", _) => "Somebody",
            (user, _) => user,
        };
        let what = match self.action {
            ActionKind::Promote => "promoted",
            ActionKind::Rollback => "rolled back",
            ActionKind::CancelRollback => "cancelled the rollback of",
            ActionKind::Approve => "approved a removal in",
            ActionKind::Pause => "paused",
            ActionKind::Resume => "resumed",
            ActionKind::ForceUpdate => "forced an update of",
            ActionKind::Unknown => "acted on",
        };
        if self.details.is_empty() { format!("{who} {what}") } else { format!("{who} {what} {} in", self.details) }
    }

    fn concerns(&self, key: &Key, bundle: &Bundle, cluster: Option<&Key>) -> bool {
        if self.bundles.is_empty() {
            return true;
        }
        // A record names only ten versions, but each Bundle notes the actions that stand on it.
        let decisions = Decisions::of(bundle).unwrap_or_default();
        if let Some(rollback) = decisions.rollbacks.iter().find(|rollback| rollback.action == self.id) {
            return cluster.is_none_or(|cluster| rollback.covers(cluster));
        }
        let mut promotions = decisions.promotions.values().flatten();
        self.bundles.iter().any(|name| **name == *key.name) || promotions.any(|promotion| promotion.action == self.id)
    }

    pub fn last_change(&self) -> Option<Timestamp> {
        self.ended_at.or(self.time)
    }
}

impl Snapshot {
    /// The actions on these subjects, the one that last began or ended first.
    pub fn actions_on(&self, subjects: &[Subject]) -> Vec<ActionNotice> {
        let mut notices = Vec::new();
        for subject in subjects {
            let records = self.action_records(subject);
            notices.extend(self.pending_requests(subject, records));
            notices.extend(records.iter().map(|record| self.notice(subject, record)));
        }
        notices.sort_by_key(|notice| Reverse(notice.last_change()));
        notices
    }

    /// The actions that reach a subject, on one cluster or on all, in the order of [`Self::actions_on`].
    pub fn actions_about(&self, subject: &Subject, cluster: Option<&Key>) -> Vec<ActionNotice> {
        let mut notices = self.actions_on(&self.with_governing_subjects(subject, cluster));
        if subject.kind == Kind::Bundle
            && let Some(bundle) = self.bundles.get(&subject.key)
        {
            notices.retain(|notice| notice.concerns(&subject.key, bundle, cluster));
        }
        notices
    }

    /// The subject, and those whose actions reach it: a bundle's source, and the cluster that was asked about.
    fn with_governing_subjects(&self, subject: &Subject, cluster: Option<&Key>) -> Vec<Subject> {
        let mut subjects = vec![subject.clone()];
        if subject.kind == Kind::Bundle {
            subjects.extend(self.source_of(&subject.key));
        }
        if subject.kind != Kind::Cluster {
            subjects.extend(cluster.map(|cluster| Subject::new(Kind::Cluster, cluster)));
        }
        subjects
    }

    fn action_records(&self, subject: &Subject) -> &[ActionRecord] {
        let records = match subject.kind {
            Kind::GitRepo | Kind::HelmOp => self.source(subject).map(|source| &source.status().actions),
            Kind::Bundle => self.bundles.get(&subject.key).map(|bundle| &bundle.status.actions),
            Kind::Cluster => self.clusters.get(&subject.key).map(|cluster| &cluster.status.actions),
        };
        records.map_or(&[], Vec::as_slice)
    }

    /// The requests that the hub has not recorded yet.
    fn pending_requests(&self, subject: &Subject, records: &[ActionRecord]) -> Vec<ActionNotice> {
        let Some(metadata) = self.metadata(subject) else { return Vec::new() };
        let mut notices = Vec::new();
        for (id, request) in ActionRequest::all_in(metadata) {
            if let Ok(request) = request
                && records.iter().all(|record| record.id != id)
            {
                notices.push(ActionNotice {
                    subject: subject.clone(),
                    action: request.action,
                    user: request.user,
                    reason: request.reason,
                    details: request.versions.keys().map(String::as_str).collect::<Vec<_>>().join(", "),
                    time: ActionRequest::time_of(id),
                    ended_at: None,
                    state: "The hub has yet to act on it".into(),
                    is_outdated_approval: false,
                    id: id.to_owned(),
                    bundles: request.versions.into_keys().collect(),
                });
            }
        }
        notices
    }

    fn notice(&self, subject: &Subject, record: &ActionRecord) -> ActionNotice {
        let held = self.source(subject).map_or(&[][..], |source| &source.status().held_removals);
        let holds_another = held.iter().any(|held| !record.ids.contains(&held.id));
        let time = record.time.as_ref().map(|time| time.0);
        let ended_at = record.ended_at.as_ref().map(|time| time.0);
        ActionNotice {
            subject: subject.clone(),
            action: record.action,
            user: record.user.clone(),
            reason: record.reason.clone(),
            // Those of an approval are its IDs.
            details: if record.action == ActionKind::Approve { String::new() } else { record.details.clone() },
            time,
            ended_at: if record.refusal.is_empty() { ended_at } else { ended_at.or(time) },
            state: self.wait_of(subject, record).unwrap_or_else(|| state_of(record)),
            is_outdated_approval: record.action == ActionKind::Approve && holds_another,
            id: record.id.clone(),
            bundles: record.versions.iter().filter_map(|named| Some(named.split_once('@')?.0.to_owned())).collect(),
        }
    }

    /// Says which pause keeps an open action from going on, if one does.
    fn wait_of(&self, subject: &Subject, record: &ActionRecord) -> Option<String> {
        if !record.is_open() {
            return None;
        }
        let (what, clusters) = match record.action {
            ActionKind::Approve => {
                let postponed =
                    self.source(subject).and_then(|source| advice::postponed::of_source(self, subject, source));
                ("That removal", postponed.map(|finding| finding.clusters).unwrap_or_default())
            }
            ActionKind::ForceUpdate => ("The update", self.paused_clusters_behind(subject)),
            _ => return None,
        };
        if self.is_paused(subject) {
            return Some(format!("{what} waits until the pause ends"));
        }
        let noun = match clusters.len() {
            0 => return None,
            1 => "cluster",
            _ => "clusters",
        };
        Some(format!("{what} waits for the paused {noun} {}", listed(&clusters, 0, CLUSTERS_NAMED)))
    }

    fn is_paused(&self, subject: &Subject) -> bool {
        match subject.kind {
            Kind::GitRepo | Kind::HelmOp => self.source(subject).is_some_and(Source::is_paused),
            Kind::Bundle => self.paused_by(&subject.key).is_some(),
            Kind::Cluster => self.clusters.get(&subject.key).is_some_and(|cluster| cluster.spec.paused),
        }
    }

    /// The clusters whose pause keeps a change of this source or bundle from them.
    fn paused_clusters_behind(&self, subject: &Subject) -> Vec<Key> {
        if subject.kind == Kind::Cluster {
            return Vec::new();
        }
        let holds = self.bundles_of(subject).into_iter().flat_map(|(_, bundle)| &bundle.status.holds);
        let names = holds.filter(|hold| hold.reason == reason::CLUSTER_PAUSED).flat_map(|hold| &hold.clusters);
        Vec::from_iter(names.filter_map(|name| parse_key(name)).collect::<BTreeSet<_>>())
    }
}

fn state_of(record: &ActionRecord) -> String {
    if !record.refusal.is_empty() {
        return format!("The hub refused it ({})", record.refusal);
    }
    let state = match (record.action, record.is_open()) {
        (ActionKind::Pause, true) => "What runs keeps running, and changes and removals wait",
        (ActionKind::Pause, false) => "The pause ended",
        (ActionKind::Approve, true) => "That removal is under way",
        (ActionKind::Approve, false) => "That removal ended",
        (ActionKind::ForceUpdate, true) => "The update is under way",
        (ActionKind::ForceUpdate, false) => "The update ended",
        (ActionKind::Rollback, true) => "It is in force",
        (ActionKind::Resume | ActionKind::CancelRollback, false) => "It took effect",
        (_, true) => "It is under way",
        (_, false) => "It ended",
    };
    state.to_owned()
}
