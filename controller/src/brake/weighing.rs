//! Gathers all that is to be removed of one source, and has it judged once the whole change is in sight.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fleet_bundle::brake::{self, Due, Excess, Footprint, Judgement, Limits, Nature, Situation};
use fleet_crds::{BrakeRecord, Bundle, HeldRemoval, Key};
use jiff::Timestamp;

use super::{Braked, Ruling, mark};
use crate::ledger::Ledger;
use crate::sync_report::{SourceKey, SourceKind, SyncReport};

/// One command may relabel many clusters, one after the other. The brake waits this long for the rest.
const QUIET: Duration = Duration::from_secs(2);
/// In a fleet that never comes to rest, it is judged by what is known then. The rest counts as a trickle.
const PATIENCE: Duration = Duration::from_secs(30);

/// What the brake reads of the hub, all of it from memory.
pub trait View {
    fn ledger<T>(&self, read: impl FnOnce(&Ledger) -> T) -> T;
    fn report(&self, source: &SourceKey) -> Option<Arc<SyncReport>>;
    fn bundle(&self, key: &Key) -> Option<Arc<Bundle>>;
}

/// The present, by the clock that is stored and by the one that waits are measured with.
#[derive(Clone, Copy)]
pub struct Moment {
    pub time: Timestamp,
    pub instant: Instant,
}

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
    deployments_by_bundle: BTreeMap<Key, i64>,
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

    pub fn weigh(&mut self, view: &impl View, source: &Braked<'_>, now: Moment) -> (Rulings, Option<Duration>) {
        let survey = view.ledger(|ledger| {
            let report = view.report(source.key);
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
        let cleared: BTreeSet<_> = self.record.cleared.iter().cloned().collect();
        let due: Vec<_> = survey.unwanted.iter().filter(|each| !cleared.contains(&each.mark)).collect();
        let present = survey.deployments - (survey.unwanted.len() - due.len()) as i64;

        let limits = Limits::of(&source.settings);
        let is_harmless = limits.allow_anything(&self.record, present, now.time);
        let wait = match is_harmless && self.record.held_since.is_none() {
            true => Ok(()),
            false => self.until_in_sight(&survey, &due, now.instant),
        };
        if wait.is_ok() {
            self.wait = None;
            let natures = self.natures(view, &survey, &due, is_harmless);
            let as_due = |(each, nature): (&&Unwanted, Nature)| Due {
                mark: each.mark.clone(),
                bundle: each.bundle.name.to_string(),
                nature,
            };
            let situation = Situation {
                due: due.iter().zip(natures).map(as_due).collect(),
                present,
                present_by_bundle: survey.present_by_bundle(&cleared),
                is_complete: survey.is_complete,
                is_calm: survey.is_read && survey.is_current && survey.is_written,
                held_before: std::mem::take(&mut self.held),
                approved: HeldRemoval::approved_on(source.metadata).map(str::to_owned).collect(),
            };
            let judgement = brake::judge(&limits, &self.record, &situation, now.time);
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
        // A commit drops its Bundles all at once, so there is no rest to wait for.
        if survey.is_current && due.iter().all(|each| survey.dropped.contains_key(&each.bundle)) {
            return Ok(());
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

    fn natures(&mut self, view: &impl View, survey: &Survey, due: &[&Unwanted], skip: bool) -> Vec<Nature> {
        let doubted = |each: &Unwanted| survey.in_doubt && survey.dropped.contains_key(&each.bundle);
        let plainly = |each: &Unwanted| if doubted(each) { Nature::Doubtful } else { Nature::Removal };
        if skip || due.is_empty() {
            return due.iter().map(|each| plainly(each)).collect();
        }
        tokio::task::block_in_place(|| self.take_footprints(view, survey));
        let footprint = |bundle: &Key| self.footprints.get(bundle).map(|(_, footprint)| &**footprint);
        let leaving: BTreeSet<_> = due.iter().map(|each| &each.bundle).collect();
        let heirs_of = |bundle: &Key| {
            let own = footprint(bundle)?;
            let others = survey.staying.iter().filter(|other| *other != bundle);
            let others = others.filter_map(|other| Some((other, footprint(other)?)));
            Some((own, others.filter(|(_, other)| own.overlaps(other)).collect::<Vec<_>>()))
        };
        let heirs: BTreeMap<_, _> = leaving.into_iter().map(|bundle| (bundle, heirs_of(bundle))).collect();
        view.ledger(|ledger| {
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

    fn take_footprints(&mut self, view: &impl View, survey: &Survey) {
        let mut known = std::mem::take(&mut self.footprints);
        for key in survey.staying.iter().chain(survey.dropped.keys()) {
            let Some(bundle) = view.bundle(key) else { continue };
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
        survey.deployments_by_bundle.clone_from(&book.bundles);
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

    /// How many deployments each bundle has, without those that are cleared to go.
    fn present_by_bundle(&self, cleared: &BTreeSet<String>) -> BTreeMap<String, i64> {
        let mut present = self.deployments_by_bundle.clone();
        for each in self.unwanted.iter().filter(|each| cleared.contains(&each.mark)) {
            *present.entry(each.bundle.clone()).or_default() -= 1;
        }
        present.into_iter().map(|(bundle, count)| (bundle.name.to_string(), count)).collect()
    }
}

fn hold(judgement: &Judgement, limits: &Limits, survey: &Survey) -> Option<HeldRemoval> {
    let count = Some(judgement.held.len()).filter(|count| *count > 0)?;
    let what = if count == 1 { "1 deployment".into() } else { format!("{count} deployments") };
    let mut message = match &judgement.excess {
        None => format!("{what} would be removed, though a path is missing"),
        Some(Excess { bundle: None, size, .. }) => format!("{what} of {size} would be removed"),
        Some(Excess { bundle: Some(bundle), size, .. }) => {
            format!("{what} would be removed, which takes the bundle {bundle} off too many of its {size} clusters")
        }
    };
    if let Some(Excess { earlier: earlier @ 1.., .. }) = judgement.excess {
        message += &format!(", after {earlier} within {} minutes", limits.window_minutes);
    }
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
