//! Gathers all that is to be removed of one source, and has it judged once the whole change is in sight.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fleet_bundle::brake::{self, Due, Excess, Footprint, Judgement, Limits, Nature, Situation};
use fleet_crds::{BrakeRecord, HeldRemoval, Key};
use jiff::Timestamp;

use super::{Braked, Ruling, mark};
use crate::hub::Hub;
use crate::ledger::Ledger;
use crate::status::RollUp;
use crate::sync_report::{SourceKey, SourceKind, SyncReport};

/// One command may relabel many clusters, one after the other. A large source waits this long for the rest.
const QUIET: Duration = Duration::from_secs(2);
/// In a fleet that never comes to rest, it is judged by what is known then. The rest counts as a trickle.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Default)]
pub struct Weighing {
    pub record: BrakeRecord,
    pub hold: Option<HeldRemoval>,
    held: BTreeSet<String>,
    wait: Option<Wait>,
    /// By Bundle, with the UID and generation that each was taken from.
    footprints: BTreeMap<Key, (Version, Arc<Footprint>)>,
}

type Version = (Option<String>, Option<i64>);

/// Removals that are yet to be judged.
#[derive(Clone)]
struct Wait {
    marks: BTreeSet<String>,
    began: Instant,
    changed: Instant,
}

#[derive(Default)]
pub struct Rulings {
    pub by_bundle: BTreeMap<Key, Ruling>,
    /// The UIDs of the dropped Bundles that may be deleted.
    pub bundles: BTreeSet<String>,
}

/// What ledger and report say at one moment.
#[derive(Default)]
struct Survey {
    unwanted: Vec<Unwanted>,
    /// With their UIDs.
    dropped: BTreeMap<Key, String>,
    staying: Vec<Key>,
    in_doubt: bool,
    deployments: i64,
    /// The present spec and commit are read, and each Bundle has been targeted as it now is.
    is_read: bool,
    /// No cluster has changed since.
    is_current: bool,
    is_complete: bool,
    is_written: bool,
}

struct Unwanted {
    bundle: Key,
    cluster: Key,
    mark: String,
}

impl Weighing {
    pub fn resume(record: BrakeRecord, holds: &[HeldRemoval]) -> Self {
        let hold = holds.iter().find(|hold| hold.kind == HeldRemoval::DEPLOYMENTS).cloned();
        Self { record, hold, ..Self::default() }
    }

    pub fn weigh(
        &mut self,
        hub: &Hub,
        roll_up: &RollUp,
        source: &Braked<'_>,
        now: Timestamp,
    ) -> (Rulings, Option<Duration>) {
        let survey = roll_up.ledger(|ledger| {
            let report = hub.sync_reports.get(source.key);
            let is_about_it = |report: &&SyncReport| {
                Some(&report.uid) == source.metadata.uid.as_ref()
                    && Some(report.generation) >= source.metadata.generation
            };
            Survey::of(ledger, source.key, report.as_deref().filter(is_about_it))
        });
        if survey.is_read && survey.is_current {
            // A clearance ends with the removal, or when the deployment is wanted again.
            let unwanted: BTreeSet<_> = survey.unwanted.iter().map(|each| &each.mark).collect();
            self.record.cleared.retain(|mark| unwanted.contains(mark));
        }
        let cleared: BTreeSet<_> = self.record.cleared.iter().collect();
        let due: Vec<_> = survey.unwanted.iter().filter(|each| !cleared.contains(&each.mark)).collect();
        let present = survey.deployments - (survey.unwanted.len() - due.len()) as i64;

        let limits = Limits::of(&source.settings);
        let is_harmless = limits.allow_anything(&self.record, present, now);
        let wait = match is_harmless && self.record.held_since.is_none() {
            true => Ok(()),
            false => self.until_in_sight(&survey, &due, Instant::now()),
        };
        if wait.is_ok() {
            self.wait = None;
            let natures = self.natures(hub, roll_up, &survey, &due, is_harmless);
            let situation = Situation {
                due: due.iter().zip(natures).map(|(each, nature)| Due { mark: each.mark.clone(), nature }).collect(),
                present,
                is_complete: survey.is_complete,
                is_calm: survey.is_read && survey.is_current && survey.is_written,
                held_before: std::mem::take(&mut self.held),
                approved: HeldRemoval::approved_on(source.metadata).map(str::to_owned).collect(),
            };
            let judgement = brake::judge(&limits, &self.record, &situation, now);
            self.hold = hold(&judgement, &limits, &survey);
            (self.record, self.held) = (judgement.record, judgement.held);
        }
        (self.rulings(&survey), wait.err().flatten())
    }

    /// The error says when to look again, unless a change will see to that.
    fn until_in_sight(&mut self, survey: &Survey, due: &[&Unwanted], now: Instant) -> Result<(), Option<Duration>> {
        if !survey.is_read {
            self.wait = None;
            return Err(None);
        }
        if survey.is_current && due.iter().all(|each| self.held.contains(&each.mark)) {
            return Ok(());
        }
        if due.is_empty() {
            return Err(None);
        }
        let marks: BTreeSet<_> = due.iter().map(|each| each.mark.clone()).collect();
        let wait = self.wait.get_or_insert_with(|| Wait { marks: marks.clone(), began: now, changed: now });
        if wait.marks != marks {
            (wait.marks, wait.changed) = (marks, now);
        }
        let at_most = wait.began + PATIENCE;
        let end = if survey.is_current { at_most.min(wait.changed + QUIET) } else { at_most };
        if end <= now { Ok(()) } else { Err(Some(end - now)) }
    }

    fn natures(&mut self, hub: &Hub, roll_up: &RollUp, survey: &Survey, due: &[&Unwanted], skip: bool) -> Vec<Nature> {
        let doubted = |each: &Unwanted| survey.in_doubt && survey.dropped.contains_key(&each.bundle);
        let plainly = |each: &Unwanted| if doubted(each) { Nature::Doubtful } else { Nature::Removal };
        if skip || due.is_empty() {
            return due.iter().map(|each| plainly(each)).collect();
        }
        tokio::task::block_in_place(|| self.take_footprints(hub, survey));
        let footprint = |bundle: &Key| self.footprints.get(bundle).map(|(_, footprint)| &**footprint);
        let leaving: BTreeSet<_> = due.iter().map(|each| &each.bundle).collect();
        let heirs_of = |bundle: &Key| {
            let own = footprint(bundle)?;
            let others = survey.staying.iter().filter(|other| *other != bundle);
            let others = others.filter_map(|other| Some((other, footprint(other)?)));
            Some((own, others.filter(|(_, other)| own.overlaps(other)).collect::<Vec<_>>()))
        };
        let heirs: BTreeMap<_, _> = leaving.into_iter().map(|bundle| (bundle, heirs_of(bundle))).collect();
        roll_up.ledger(|ledger| {
            let is_wanted = |bundle, cluster| {
                let desire = ledger.placement(bundle, cluster).and_then(|placement| placement.desire.as_ref());
                desire.is_some_and(|desire| !desire.is_removal())
            };
            let mut natures = Vec::new();
            for each in due {
                let is_move = heirs.get(&each.bundle).and_then(Option::as_ref).is_some_and(|(own, heirs)| {
                    let there = heirs.iter().filter(|(heir, _)| is_wanted(heir, &each.cluster));
                    !heirs.is_empty() && own.lives_on_in(&there.map(|(_, heir)| *heir).collect::<Vec<_>>())
                });
                natures.push(if is_move && !doubted(each) { Nature::Move } else { plainly(each) });
            }
            natures
        })
    }

    fn take_footprints(&mut self, hub: &Hub, survey: &Survey) {
        let mut known = std::mem::take(&mut self.footprints);
        for key in survey.staying.iter().chain(survey.dropped.keys()) {
            let Some(bundle) = hub.bundles.get(key) else { continue };
            let version = (bundle.metadata.uid.clone(), bundle.metadata.generation);
            let taken = known.remove(key).filter(|(taken_from, _)| *taken_from == version);
            self.footprints.insert(key.clone(), taken.unwrap_or_else(|| (version, Arc::new(Footprint::of(&bundle)))));
        }
    }

    fn rulings(&self, survey: &Survey) -> Rulings {
        let cleared: BTreeSet<_> = self.record.cleared.iter().collect();
        let (mut by_bundle, mut waiting) = (BTreeMap::<Key, Ruling>::new(), BTreeSet::new());
        for Unwanted { bundle, mark, .. } in &survey.unwanted {
            let ruling = by_bundle.entry(bundle.clone()).or_default();
            if cleared.contains(mark) {
                ruling.cleared.insert(mark.clone());
            } else {
                ruling.holds_some |= self.hold.is_some();
                waiting.insert(bundle);
            }
        }
        // In doubt, only an approval lets a Bundle go, and one without deployments has none.
        let may_go = |bundle: &Key| !waiting.contains(bundle) && (!survey.in_doubt || by_bundle.contains_key(bundle));
        let bundles = survey.dropped.iter().filter(|(bundle, _)| may_go(bundle)).map(|(_, uid)| uid.clone()).collect();
        Rulings { by_bundle, bundles }
    }
}

impl Survey {
    fn of(ledger: &Ledger, source: &SourceKey, report: Option<&SyncReport>) -> Self {
        let report = report.filter(|report| !report.in_progress);
        let key = |name: &String| Key::new(&source.key.namespace, name);
        let dropped = report.and_then(|report| report.dropped.as_ref());
        let mut survey = Self {
            dropped: dropped.iter().flat_map(|all| &all.bundles).map(|(name, uid)| (key(name), uid.clone())).collect(),
            in_doubt: dropped.is_some_and(|dropped| dropped.in_doubt),
            is_read: report.is_some(),
            is_current: true,
            is_complete: dropped.is_some() || (report.is_some() && source.kind == SourceKind::HelmOp),
            is_written: true,
            ..Self::default()
        };
        for (name, generation) in report.iter().flat_map(|report| &report.bundles) {
            let bundle = key(name);
            let targeting = ledger.targeting(&bundle).filter(|targeting| targeting.generation >= *generation);
            survey.is_read &= targeting.is_some();
            survey.is_current &= !ledger.is_stale(&bundle);
            survey.is_written &= targeting.is_some_and(|targeting| targeting.settled);
            if !survey.dropped.contains_key(&bundle) {
                survey.is_complete &= targeting.is_some_and(|targeting| targeting.problem.is_none());
                survey.staying.push(bundle);
            }
        }
        let Some(book) = ledger.sources.get(source) else { return survey };
        survey.deployments = book.tally.summary.desired_ready;
        for bundle in book.bundles.keys() {
            let clusters: Vec<_> = match survey.dropped.contains_key(bundle) {
                true => ledger.bundles.get(bundle).into_iter().flat_map(|book| book.placements.keys()).collect(),
                false => ledger.targeting(bundle).into_iter().flat_map(|targeting| &targeting.leaving).collect(),
            };
            survey.unwanted.extend(clusters.into_iter().filter_map(|cluster| {
                let uid = ledger.placement(bundle, cluster).and(ledger.deployment(bundle, cluster))?.uid.as_deref();
                Some(Unwanted { bundle: bundle.clone(), cluster: cluster.clone(), mark: mark(uid) })
            }));
        }
        survey
    }
}

fn hold(judgement: &Judgement, limits: &Limits, survey: &Survey) -> Option<HeldRemoval> {
    let count = Some(judgement.held.len()).filter(|count| *count > 0)?;
    let what = if count == 1 { "1 deployment".into() } else { format!("{count} deployments") };
    let message = match judgement.excess {
        None => format!("{what} would be removed, though a path is missing"),
        Some(Excess { earlier: 0, size }) => format!("{what} of {size} would be removed"),
        Some(Excess { earlier, size }) => {
            format!("{what} of {size} would be removed, after {earlier} within {} minutes", limits.window_minutes)
        }
    };
    let held = survey.unwanted.iter().filter(|each| judgement.held.contains(&each.mark));
    Some(HeldRemoval {
        id: judgement.id.clone(),
        kind: HeldRemoval::DEPLOYMENTS.into(),
        count: count as i64,
        message,
        items: held.take(HeldRemoval::LISTED).map(|each| format!("{} on {}", each.bundle.name, each.cluster)).collect(),
        since: judgement.record.held_since.clone(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unwanted(count: usize) -> Vec<Unwanted> {
        (0..count)
            .map(|number| Unwanted { bundle: Key::default(), cluster: Key::default(), mark: number.to_string() })
            .collect()
    }

    #[test]
    fn a_change_is_judged_once_it_has_stopped_growing_or_patience_ends() {
        let (mut weighing, start) = (Weighing::default(), Instant::now());
        let mut wait = |second, count, is_current| {
            let survey = Survey { is_read: true, is_current, ..Survey::default() };
            let outcome = weighing.until_in_sight(
                &survey,
                &Vec::from_iter(&unwanted(count)),
                start + Duration::from_secs(second),
            );
            outcome.err().map(|wait| wait.unwrap().as_secs())
        };
        assert_eq!(
            [wait(0, 1, true), wait(1, 1, true), wait(1, 2, true), wait(3, 2, true)],
            [Some(2), Some(1), Some(2), None]
        );
        assert_eq!([wait(10, 2, false), wait(30, 3, false)], [Some(20), None]);
    }

    #[test]
    fn nothing_is_judged_while_the_source_is_being_read() {
        let survey = Survey { is_current: true, ..Survey::default() };
        assert_eq!(Weighing::default().until_in_sight(&survey, &[], Instant::now()), Err(None));
    }
}
