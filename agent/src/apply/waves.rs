//! Applies a revision's objects one sync wave at a time, each with its `Sync` hooks.
//!
//! Without Argo CD's annotations there is a single wave, and nothing here waits.

use std::collections::BTreeSet;
use std::ops::Range;

use fleet_crds::BundleDeployment;
use fleet_render::argo;

use super::live_objects::LiveObjects;
use super::{conflicts, hooks, monitoring, objects, readiness};
use crate::context::ReconcileContext;
use crate::deployment;
use crate::error::Result;
use crate::release::Release;
use crate::release::manifest::{self, ManifestObject};

#[derive(Debug, PartialEq)]
struct Wave {
    number: i64,
    /// Its part of the revision's objects.
    objects: Range<usize>,
}

/// Carries on from the wave that the revision's progress names. `live` has just been read.
pub async fn apply(
    context: &mut ReconcileContext<'_>,
    deployment: &BundleDeployment,
    release: &mut Release,
    earlier: &[Release],
    objects: &[ManifestObject],
    live: LiveObjects,
) -> Result {
    let hook_waves = hooks::waves(release, argo::SYNC);
    let waves = divide(&manifest::waves(objects), &hook_waves);
    if waves.len() <= 1 && hook_waves.is_empty() {
        let responses = objects::apply(context, deployment, release, earlier, objects, live, 0..objects.len()).await?;
        monitoring::monitor_objects(context, deployment, release, objects, responses).await;
        return Ok(());
    }

    let mut fresh_live = Some(live);
    for (position, wave) in waves.iter().enumerate() {
        if release.progress.healthy_wave >= Some(wave.number) {
            continue;
        }
        let so_far = &objects[..wave.objects.end];
        // Once a wave has had its turn, what was read before is out of date.
        let live = fresh_live.take();
        if release.progress.applied_wave < Some(wave.number) {
            let live = match live {
                Some(live) => live,
                None => conflicts::claim_objects(context, deployment, release, objects).await?,
            };
            let due = wave.objects.clone();
            let responses = objects::apply(context, deployment, release, earlier, objects, live, due).await?;
            release.progress.applied_wave = Some(wave.number);
            monitoring::monitor_objects(context, deployment, release, so_far, responses).await;
        } else if context.cache.monitored_revision != Some(release.revision_name()) {
            monitoring::monitor_objects(context, deployment, release, so_far, Vec::new()).await;
        }

        hooks::run_wave(context, release, wave.number, deployment::timeout(&deployment.spec.options)).await?;
        let Some(next) = waves.get(position + 1) else { break };
        let waiter = format!("sync wave {} waits for wave {}", next.number, wave.number);
        readiness::require_healthy_to_go_on(context, deployment, release, waiter)?;
        release.progress.healthy_wave = Some(wave.number);
        // A Job may expire before the last wave is applied, and is then not missing.
        if let Some(health) = context.agent.monitor.health(context.name) {
            release.progress.completed_jobs = health.completed_jobs().to_vec();
        }
        context.save(release).await?;
    }
    Ok(())
}

/// `of_objects` is the wave of each object, in rising order.
fn divide(of_objects: &[i64], of_hooks: &BTreeSet<i64>) -> Vec<Wave> {
    let numbers: BTreeSet<i64> = of_objects.iter().chain(of_hooks).copied().collect();
    let wave = |number: i64| {
        let start = of_objects.partition_point(|wave| *wave < number);
        let end = of_objects.partition_point(|wave| *wave <= number);
        Wave { number, objects: start..end }
    };
    numbers.into_iter().map(wave).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wave_may_have_only_hooks() {
        let waves = divide(&[-1, 0, 0, 2], &BTreeSet::from([0, 1, 3]));
        let waves: Vec<_> = waves.into_iter().map(|wave| (wave.number, wave.objects)).collect();
        assert_eq!(waves, [(-1, 0..1), (0, 1..3), (1, 3..3), (2, 3..4), (3, 4..4)]);
    }
}
