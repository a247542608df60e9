//! Whether a request can be carried out, what is recorded of it, and when that action has ended.

use std::collections::BTreeMap;
use std::sync::Arc;

use fleet_bundle::rollout::{Stages, promotion};
use fleet_crds::condition::{READY, reason, shortened};
use fleet_crds::{
    ActionKind, ActionRecord, ActionRequest, Bundle, BundleVersion, Conditions, Decisions, HeldRemoval, Key,
};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

const RECORDS: usize = 20;
const NAMED: usize = 10;
const TEXT_BYTES: usize = 300;
/// By then a status shows what an action has set going, so a Ready that still stands is not from before it.
pub const TIME_TO_SHOW: SignedDuration = SignedDuration::from_secs(5);
/// While Ready has one of these reasons, an approved removal may be unfinished.
const WHILE_REMOVING: [&str; 9] = [
    reason::PROGRESSING,
    reason::REMOVING,
    reason::REMOVAL_FAILED,
    reason::REMOVAL_HELD,
    reason::PAUSED,
    reason::CLUSTER_PAUSED,
    reason::OFF_SCHEDULE,
    reason::OFFLINE,
    "WaitApplied",
];

/// By name: those of a source, or the one Bundle that has none.
pub type Bundles = BTreeMap<String, Arc<Bundle>>;

/// What the end of an action is told by, in a GitRepo, HelmOp, Bundle or Cluster.
pub struct SubjectState<'a> {
    pub generation: i64,
    pub observed_generation: i64,
    /// By a person, and not through its source or its `fleet.yaml`.
    pub is_paused: bool,
    pub conditions: &'a Conditions,
    pub held_removals: &'a [HeldRemoval],
    /// The commit that a whole GitRepo has returned to.
    pub returned_to: Option<String>,
}

/// What a subject's deployments have yet to do. Ready gives only one reason, which may be another.
#[derive(Clone, Copy, Default)]
pub struct Unfinished {
    pub deploys: bool,
    pub removals: bool,
    /// The brake or an agent holds a removal back. It may be an approved one, of which they have yet to hear.
    pub held_removals: bool,
    /// The hub has yet to work out what a change or its own restart leads to, so the rest may say too little.
    pub is_unplanned: bool,
}

/// The error says why not. A request is carried out for all its bundles or for none.
pub fn admit(request: &ActionRequest, bundles: &Bundles, now: Timestamp) -> Result<(), String> {
    match request.action {
        ActionKind::Unknown => return Err("this hub does not know that action".into()),
        ActionKind::Promote if request.versions.is_empty() => return Err("it names no version".into()),
        ActionKind::Promote | ActionKind::Rollback | ActionKind::CancelRollback => {}
        _ if request.versions.is_empty() => return Ok(()),
        _ => return Err("only a promotion or a rollback names versions".into()),
    }
    for (name, ids) in &request.versions {
        let bundle = bundles.get(name).ok_or_else(|| {
            format!("it has no Bundle {name}; a request for a Bundle goes to its GitRepo or HelmOp, if it has one")
        })?;
        for id in ids {
            admit_version(request, bundle, id, now).map_err(|cause| format!("version {id} of {name}: {cause}"))?;
        }
    }
    Ok(())
}

fn admit_version(request: &ActionRequest, bundle: &Bundle, id: &str, now: Timestamp) -> Result<(), String> {
    let decisions = Decisions::of(bundle).map_err(|_| "the Bundle's annotation with its decisions is damaged")?;
    if request.action == ActionKind::CancelRollback {
        return Ok(());
    }
    let version = find(bundle, id).ok_or("the Bundle's history has no such version")?;
    if request.action == ActionKind::Rollback {
        if find(bundle, &request.to).is_some_and(|to| to.unverified) {
            return Err(format!("version {} lacks a signature that is now required", request.to));
        }
        let can_return = request.to.is_empty() || find(bundle, &request.to).is_some_and(|to| to.retained);
        return if can_return { Ok(()) } else { Err(format!("the hub does not retain version {}", request.to)) };
    }

    let partition = &request.partition;
    if !Stages::of(&bundle.spec).gates().any(|gate| gate == partition) {
        return Err(format!("no partition named {partition:?} has requireApproval"));
    }
    match promotion::check(bundle, &bundle.status, &decisions, &version, partition) {
        Ok(Some(soak_ends)) if soak_ends > now && !request.forced => Err(format!("its soakTime ends at {soak_ends}")),
        Err(obstacle) if !(request.forced && obstacle.can_be_forced()) => Err(obstacle.to_string()),
        _ => Ok(()),
    }
}

/// The status may be a moment behind the annotation.
fn find(bundle: &Bundle, id: &str) -> Option<BundleVersion> {
    let in_annotation = || bundle.recorded_versions().into_iter().find(|version| version.id == id);
    bundle.version_in_history(id).cloned().or_else(in_annotation)
}

/// The decisions of a Bundle, with a request that names it.
pub fn decide(bundle: &Bundle, id: &str, request: &ActionRequest) -> Result<Decisions, serde_json::Error> {
    let mut decisions = Decisions::of(bundle)?;
    let listed = bundle.recorded_versions();
    for version in request.versions.get(&*Key::of(bundle).name).into_iter().flatten() {
        decisions.apply(id, request, version);
        if request.action == ActionKind::Rollback
            && let Some(rollback) = decisions.rollbacks.first_mut()
        {
            let later = listed.iter().take_while(|later| later.id != *version);
            rollback.later_versions = later.map(|later| later.id.clone()).collect();
        }
    }
    Ok(decisions)
}

pub fn record_of(
    id: &str,
    request: &ActionRequest,
    bundles: &Bundles,
    generation: i64,
    now: Timestamp,
) -> ActionRecord {
    let all = || request.versions.iter().flat_map(|(bundle, ids)| ids.iter().map(move |id| (bundle, id)));
    let first_version = all().next().and_then(|(bundle, id)| find(bundles.get(bundle)?, id));
    let is_of_whole_commit = request.action == ActionKind::Rollback && request.versions.is_empty();
    let ids = if is_of_whole_commit { std::slice::from_ref(&request.to) } else { &request.removals };
    let short = |text: &String| shortened(text.clone(), 80);
    ActionRecord {
        id: id.into(),
        action: request.action,
        user: shortened(request.user.clone(), 200),
        reason: shortened(request.reason.clone(), ActionRequest::REASON_BYTES),
        details: shortened(details(request), TEXT_BYTES),
        versions: all().take(NAMED).map(|(bundle, id)| short(&format!("{bundle}@{id}"))).collect(),
        commit: first_version.map(|version| version.commit).unwrap_or_default(),
        partition: short(&request.partition),
        clusters: request.clusters.iter().take(NAMED).map(short).collect(),
        ids: ids.iter().take(NAMED).map(short).collect(),
        generation,
        time: Some(Time(now)),
        ..ActionRecord::default()
    }
}

pub fn refused(record: ActionRecord, cause: String) -> ActionRecord {
    ActionRecord { refusal: shortened(cause, TEXT_BYTES), ended_at: record.time.clone(), ..record }
}

fn details(request: &ActionRequest) -> String {
    let what = match (request.versions.first_key_value(), request.versions.len()) {
        (Some((bundle, ids)), 1) => format!("version {} of {bundle}", ids.join(", ")),
        (Some((bundle, _)), count) => format!("{bundle} and {} more bundles", count - 1),
        (None, _) if request.to.is_empty() => return request.removals.join(", "),
        (None, _) => return format!("everything to commit {:.12}", request.to),
    };
    let mut words = vec![what];
    if !request.partition.is_empty() {
        words.push(format!("to the partition {}", request.partition));
    }
    if !request.to.is_empty() {
        words.push(format!("to version {}", request.to));
    }
    if !request.clusters.is_empty() {
        words.push(format!("on {}", request.clusters.join(", ")));
    }
    if request.forced {
        words.push("(forced)".into());
    }
    words.join(" ")
}

/// Puts a record first. One that is still open outlasts those that have ended.
pub fn add(records: &mut Vec<ActionRecord>, record: ActionRecord) {
    if record.action == ActionKind::Resume {
        for pause in records.iter_mut().filter(|earlier| earlier.action == ActionKind::Pause && earlier.is_open()) {
            pause.ended_at.clone_from(&record.time);
        }
    }
    if records.len() >= RECORDS {
        // The newest few stay too, since the clients that asked for them may still be waiting for the answer.
        let oldest_ended = records.iter().rposition(|earlier| !earlier.is_open()).filter(|position| *position >= NAMED);
        records.remove(oldest_ended.unwrap_or(records.len() - 1));
    }
    records.insert(0, record);
}

/// Notes the ends that have come, and a pause that somebody set without a request.
pub fn follow(
    records: &mut Vec<ActionRecord>,
    subject: &SubjectState,
    unfinished: Unfinished,
    bundles: &Bundles,
    now: Timestamp,
) {
    for record in records.iter_mut().filter(|record| record.is_open()) {
        if has_ended(record, subject, unfinished, bundles, now) {
            record.ended_at = Some(Time(now));
        }
    }
    if subject.is_paused && !has_open_pause(records) {
        let id = ActionRequest::new_id(now);
        add(records, record_of(&id, &ActionRequest::new(ActionKind::Pause), bundles, subject.generation, now));
    }
}

/// Whether it is open, and ends when [`Unfinished`] says so.
pub fn follows_deployments(record: &ActionRecord) -> bool {
    record.is_open() && matches!(record.action, ActionKind::Approve | ActionKind::ForceUpdate)
}

pub fn has_open_pause(records: &[ActionRecord]) -> bool {
    records.iter().any(|record| record.action == ActionKind::Pause && record.is_open())
}

/// Whether the subject's status can be trusted to show what the action has led to.
pub fn has_had_time_to_show(record: &ActionRecord, now: Timestamp) -> bool {
    record.time.as_ref().is_none_or(|time| now.duration_since(time.0) >= TIME_TO_SHOW)
}

fn has_ended(
    record: &ActionRecord,
    subject: &SubjectState,
    unfinished: Unfinished,
    bundles: &Bundles,
    now: Timestamp,
) -> bool {
    let ready = subject.conditions.get(READY).cloned().unwrap_or_default();
    let has_changed_since = ready.last_update_time.parse().ok() > record.time.as_ref().map(|time| time.0);
    let is_observed =
        subject.observed_generation >= record.generation && (has_changed_since || has_had_time_to_show(record, now));
    match record.action {
        ActionKind::Pause => !subject.is_paused,
        ActionKind::ForceUpdate => {
            let is_passed_on = has_had_time_to_show(record, now) && ready.reason != reason::PROGRESSING;
            let is_done = is_passed_on && !unfinished.deploys && !unfinished.is_unplanned;
            is_observed && (ready.is_true() || ready.reason == reason::AWAITING_PROMOTION || is_done)
        }
        ActionKind::Approve => {
            let is_held = subject.held_removals.iter().any(|hold| record.ids.contains(&hold.id));
            let is_removing = WHILE_REMOVING.contains(&ready.reason.as_str())
                || unfinished.removals
                || unfinished.is_unplanned
                || (unfinished.held_removals && subject.held_removals.is_empty());
            is_observed && !is_held && (ready.is_true() || !is_removing)
        }
        ActionKind::Rollback if record.versions.is_empty() => subject.returned_to.as_ref() != record.ids.first(),
        ActionKind::Rollback => !bundles.values().any(|bundle| keeps_a_version_away(record, bundle)),
        ActionKind::Promote => !bundles.values().any(|bundle| is_rolling_out(record, bundle)),
        ActionKind::Resume | ActionKind::CancelRollback | ActionKind::Unknown => true,
    }
}

/// A rollback stands for as long as its version would be deployed without it, or still runs somewhere.
fn keeps_a_version_away(record: &ActionRecord, bundle: &Bundle) -> bool {
    let decisions = Decisions::of(bundle).unwrap_or_default();
    let mut own = decisions.rollbacks.iter().filter(|rollback| rollback.action == record.id);
    own.any(|rollback| {
        let id = &rollback.version;
        let is_newest = bundle.status.history.first().is_some_and(|newest| newest.id == *id);
        let mut gates = Stages::of(&bundle.spec).gates();
        let is_promoted =
            gates.any(|gate| decisions.promoted_to(gate).is_some_and(|promotion| promotion.version == *id));
        let runs = bundle
            .version_in_history(id)
            .is_some_and(|version| version.partitions.iter().any(|each| each.clusters > 0));
        is_newest || is_promoted || runs
    })
}

/// A promotion ends when its partition is healthy with the version, or when that is rolled back or replaced.
fn is_rolling_out(record: &ActionRecord, bundle: &Bundle) -> bool {
    let decisions = Decisions::of(bundle).unwrap_or_default();
    let Some(promotion) = decisions.promoted_to(&record.partition).filter(|promotion| promotion.action == record.id)
    else {
        return false;
    };
    let there =
        bundle.version_in_history(&promotion.version).and_then(|version| version.in_partition(&record.partition));
    let has_arrived = there.is_some_and(|there| there.healthy_at.is_some() && there.clusters > 0);
    !has_arrived && decisions.rollbacks_of(&promotion.version).next().is_none()
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    fn bundles() -> Bundles {
        let partitions = json!([{"name": "dev", "soakTime": "1h"}, {"name": "prod", "requireApproval": true}]);
        let in_dev = |healthy_at: Option<&str>| json!([{"name": "dev", "clusters": 1, "healthyAt": healthy_at}]);
        let history = json!([
            {"id": "sick", "retained": true, "partitions": in_dev(None)},
            {"id": "soaking", "retained": true, "partitions": in_dev(Some("2026-01-01T11:30:00Z"))},
            {"id": "good", "retained": true, "partitions": in_dev(Some("2026-01-01T10:00:00Z"))},
            {"id": "gone", "partitions": in_dev(Some("2026-01-01T09:00:00Z"))},
        ]);
        let bundle = json!({"spec": {"rolloutStrategy": {"partitions": partitions}}, "status": {"history": history}});
        [("web".into(), serde_json::from_value(bundle).unwrap())].into()
    }

    #[rstest]
    #[case("web", "good", "prod", false, "")]
    #[case("web", "sick", "prod", false, "has not been healthy in the partition dev")]
    #[case("web", "sick", "prod", true, "")]
    #[case("web", "soaking", "prod", false, "soakTime ends at 2026-01-01T12:30")]
    #[case("web", "gone", "prod", true, "no longer retains")]
    #[case("web", "other", "prod", true, "no such version")]
    #[case("web", "good", "dev", true, "requireApproval")]
    #[case("api", "good", "prod", true, "no Bundle api")]
    fn a_promotion_at_noon(
        #[case] bundle: &str,
        #[case] version: &str,
        #[case] partition: &str,
        #[case] forced: bool,
        #[case] refusal: &str,
    ) {
        let request =
            json!({"action": "Promote", "versions": {bundle: [version]}, "partition": partition, "forced": forced});
        let outcome =
            admit(&serde_json::from_value(request).unwrap(), &bundles(), "2026-01-01T12:00:00Z".parse().unwrap());
        assert_eq!(outcome.is_ok(), refusal.is_empty(), "{outcome:?}");
        assert!(outcome.err().unwrap_or_default().contains(refusal));
    }

    #[test]
    fn the_list_is_bounded_and_keeps_a_pause_that_stands() {
        let mut records = vec![ActionRecord { action: ActionKind::Pause, ..ActionRecord::default() }];
        for _ in 0..50 {
            add(&mut records, ActionRecord { ended_at: Some(Time(Timestamp::UNIX_EPOCH)), ..ActionRecord::default() });
        }
        assert_eq!((records.len(), has_open_pause(&records)), (RECORDS, true));
    }
}
