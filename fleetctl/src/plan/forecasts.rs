//! What the deletion brake and the rollout would make of a plan, by the hub's own decisions. Pure.

use std::collections::{BTreeMap, BTreeSet};

use fleet_bundle::brake::{self, Due, Excess, Footprint, Limits, Nature, Situation};
use fleet_bundle::rollout;
use fleet_crds::Key;
use fleet_explain::words::counted;
use jiff::Timestamp;

use super::report::{Findings, Remark, Remarks, Rollout, Stage};
use super::shifts::Forecast;
use super::sources::Source;

pub fn brake(source: &Source, forecasts: &[Forecast<'_>]) -> Option<Remark> {
    let limits = Limits::of(source.brake.as_ref()?);
    let own: Vec<_> = forecasts.iter().filter(|forecast| std::ptr::eq(forecast.source, source)).collect();
    let shifts = || own.iter().flat_map(|forecast| forecast.shifts.iter().map(move |shift| (forecast.versions, shift)));
    shifts().find(|(_, shift)| shift.new.is_none())?;

    let staying: Vec<_> = (own.iter())
        .filter_map(|forecast| Some((forecast, Footprint::of(forecast.versions.new.as_ref()?))))
        .map(|(forecast, footprint)| (footprint, BTreeSet::from_iter(forecast.targeted.iter().map(|site| &site.key))))
        .collect();
    let (mut footprints, mut due, mut clusters) = (BTreeMap::new(), Vec::new(), BTreeMap::new());
    for (versions, shift) in shifts().filter(|(_, shift)| shift.new.is_none()) {
        let Some(bundle) = versions.new.as_ref().or(versions.old.as_ref()) else { continue };
        let leaving = footprints.entry(&versions.key).or_insert_with(|| Footprint::of(bundle));
        let heirs =
            staying.iter().filter(|(heir, targeted)| targeted.contains(&shift.site.key) && leaving.overlaps(heir));
        let heirs: Vec<_> = heirs.map(|(heir, _)| heir).collect();
        let nature = if !heirs.is_empty() && leaving.lives_on_in(&heirs) { Nature::Move } else { Nature::Removal };
        let mark = format!("{} {}", versions.key, shift.site.key);
        clusters.insert(mark.clone(), &shift.site.key);
        due.push(Due { mark, bundle: versions.key.name.to_string(), nature });
    }
    let before = source.deployments.unwrap_or_else(|| own.iter().map(|forecast| forecast.targeted_before as i64).sum());
    let present = before + shifts().filter(|(_, shift)| !shift.had_it).count() as i64;
    let mut record = fleet_crds::BrakeRecord { size: before, ..source.record.clone() };
    let mut present_by_bundle = BTreeMap::new();
    for forecast in &own {
        let name = forecast.versions.key.name.to_string();
        let added = forecast.shifts.iter().filter(|shift| !shift.had_it).count();
        record.bundles.entry(name.clone()).or_default().size = forecast.targeted_before as i64;
        present_by_bundle.insert(name, (forecast.targeted_before + added) as i64);
    }
    let situation = Situation { due, present, present_by_bundle, is_complete: true, ..Situation::default() };
    let judgement = brake::judge(&limits, &record, &situation, Timestamp::now());
    let count = counted(judgement.held.len(), "deployment");
    let extent = match judgement.excess? {
        Excess { bundle: None, size, .. } => format!("{count} of {size}"),
        Excess { bundle: Some(bundle), size, .. } => format!("{count}, with too many of the {size} of {bundle},"),
    };
    let clusters: BTreeSet<&Key> = judgement.held.iter().filter_map(|mark| clusters.get(mark).copied()).collect();
    Some(Remark {
        message: format!("{}: the removal of {extent} waits for `fleetctl approve`", source.name),
        clusters: clusters.into_iter().cloned().collect(),
    })
}

/// `None` if no cluster gets a new version of the bundle.
pub fn rollout(forecast: &Forecast<'_>, findings: &mut Findings) -> Option<Rollout> {
    let (bundle, name) = (forecast.versions.new.as_ref()?, forecast.versions.key.name.to_string());
    let receiving = forecast.shifts.iter().filter(|shift| shift.new.is_some());
    let mut due: BTreeSet<_> = receiving.map(|shift| &shift.site.key).collect();
    due.first()?;
    let facts: Vec<_> = forecast.targeted.iter().map(|site| &site.after).collect();
    let layout = rollout::layout(&bundle.spec.rollout_strategy.clone().unwrap_or_default(), &facts);
    let layout = layout.map_err(|fault| findings.problems.add(format!("{name}: {fault}"), [])).ok()?;
    layout.warnings.iter().for_each(|warning| findings.warnings.add(format!("{name}: {warning}"), []));

    let (mut stages, mut waiting) = (Vec::new(), Remarks::default());
    for partition in &layout.partitions {
        let sites = partition.seats.iter().map(|seat| forecast.targeted[*seat]);
        let sites: Vec<_> = sites.filter(|site| due.remove(&site.key)).collect();
        for site in &sites {
            let pause = bundle.spec.paused.then_some("the bundle is paused");
            let stop = (layout.max_unavailable == 0).then_some("maxUnavailable is 0");
            pause.or(site.wait).or(stop).into_iter().for_each(|wait| waiting.add(wait, [&site.key]));
        }
        stages.extend((!sites.is_empty()).then(|| Stage {
            partition: partition.name.clone(),
            at_once: partition.max_unavailable.min(layout.max_unavailable).clamp(1, sites.len()),
            soak_seconds: partition.soak.unwrap_or_default().as_secs(),
            clusters: sites.iter().map(|site| site.key.clone()).collect(),
        }));
    }
    due.into_iter().for_each(|cluster| waiting.add("no partition covers the cluster", [cluster]));
    stages.last_mut().into_iter().for_each(|last| last.soak_seconds = 0);
    Some(Rollout { bundle: name, stages, waiting: waiting.into_list() })
}
