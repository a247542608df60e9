//! A Bundle's status.

use fleet_crds::condition::{READY, reason, shortened};
use fleet_crds::{Bundle, BundleDisplay, BundleStatus, Condition, Hold, Key, PartitionStatus};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::summary::{self, Naming};
use super::{removals, size};
use crate::ledger::{BundleBook, Ledger, Tally};

const LISTED_HOLDS: usize = 10;
const LISTED_CLUSTERS: usize = 20;
const LISTED_WARNINGS: usize = 20;

/// None while targeting has yet to see this version of the Bundle: the pass that does will ask again.
pub fn status(bundle: &Bundle, ledger: &Ledger, now: Timestamp) -> Option<BundleStatus> {
    let (key, stored, empty) = (Key::of(bundle), &bundle.status, BundleBook::default());
    let targeting = ledger.targeting(&key).filter(|targeting| Some(&targeting.uid) == bundle.metadata.uid.as_ref())?;
    let book = ledger.bundles.get(&key).unwrap_or(&empty);
    let summary = summary::summary(ledger, &book.tally, Naming::Cluster, &stored.summary, now);

    let not_ready = Condition::new(READY, false);
    let ready = match (&targeting.problem, summary::reason(&book.tally)) {
        (Some(problem), _) => not_ready.because(&problem.reason, &problem.message),
        (None, Some(reason)) => not_ready.because(&reason, summary::ready_message(&summary, summary::on_cluster)),
        (None, None) if ledger.is_stale(&key) => return None,
        (None, None) if !targeting.settled => not_ready.because(reason::PROGRESSING, "updating its deployments"),
        (None, None) if book.tally.is_empty() => Condition::new(READY, true).because(reason::NO_TARGETS, ""),
        (None, None) => Condition::new(READY, true),
    };
    let is_applied_by_hand = targeting.source.is_none();
    let ready = match removals::of_applied_bundle(ledger, &key) {
        Some((reason, message)) if is_applied_by_hand && ready.is_true() => {
            Condition::new(READY, false).because(reason, message)
        }
        _ => ready,
    };
    let mut conditions = stored.conditions.clone();
    conditions.set(ready, now);

    let rollout = &targeting.rollout;
    let partition = |(index, (name, limit)): (usize, &(String, usize))| {
        let summary = book.partitions.get(&index).map(|tally: &Tally| tally.summary.clone()).unwrap_or_default();
        let (count, available) = (summary.desired_ready, summary.ready + summary.modified);
        PartitionStatus {
            name: name.clone(),
            count,
            max_unavailable: *limit as i64,
            unavailable: count - available,
            summary,
        }
    };
    let partitions: Vec<_> = rollout.partitions.iter().enumerate().map(partition).collect();
    let counts = &book.tally.summary;
    let mut status = BundleStatus {
        conditions,
        newly_created: if counts.pending > 0 { rollout.newly_created as i64 } else { 0 },
        display: BundleDisplay { ready_clusters: summary::fraction(counts), state: summary::display_state(counts) },
        resources_sha256_sum: targeting.content_digest.clone(),
        holds: holds(ledger, &key, book, &stored.holds, now),
        warnings: warnings(ledger, &key).collect(),
        unavailable: book.tally.unavailable,
        unavailable_partitions: partitions.iter().filter(|each| each.unavailable > each.max_unavailable).count() as i64,
        max_unavailable: rollout.max_unavailable as i64,
        max_unavailable_partitions: rollout.max_unavailable_partitions as i64,
        observed_generation: targeting.generation,
        resource_key: Vec::new(),
        oci_reference: stored.oci_reference.clone(),
        partitions,
        summary,
    };
    size::fit(&mut status, |status, step| {
        match step {
            0 | 1 => summary::trim(&mut status.summary, 1 - step),
            _ => status.partitions.truncate(status.partitions.len() / 2),
        }
        step < 2 || !status.partitions.is_empty()
    });
    Some(status)
}

/// What targeting and the agents warn of.
pub fn warnings<'a>(ledger: &'a Ledger, bundle: &Key) -> impl Iterator<Item = String> + use<'a> {
    let own = ledger.targeting(bundle).into_iter().flat_map(|targeting| &targeting.warnings);
    let reported = ledger.bundles.get(bundle).into_iter().flat_map(|book| book.warnings.keys());
    own.chain(reported).take(LISTED_WARNINGS).map(|warning| shortened(warning.clone(), 512))
}

fn holds(ledger: &Ledger, bundle: &Key, book: &BundleBook, stored: &[Hold], now: Timestamp) -> Vec<Hold> {
    let listed = book.holds.iter().take(LISTED_HOLDS).map(|(hold, clusters)| {
        let blockers =
            if hold.reason == reason::ROLLOUT_HELD { summary::blockers(ledger, bundle) } else { String::new() };
        let earlier = stored.iter().find(|old| old.reason == hold.reason).and_then(|old| old.since.clone());
        Hold {
            reason: hold.reason.into(),
            message: shortened(hold.message.to_string(), 1024) + &blockers,
            count: clusters.len() as i64,
            clusters: clusters.iter().take(LISTED_CLUSTERS).map(Key::to_string).collect(),
            since: Some(earlier.unwrap_or(Time(now))),
        }
    });
    listed.collect()
}
