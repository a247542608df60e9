//! Corrects the plan of one cluster by what is live there. It sends only reads and dry runs.

mod contexts;
mod flux_records;
mod prediction;
mod releases;
mod verdict;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use fleet_apply::{ReleaseKey, ownership};
use fleet_crds::{Key, ObjectReference};
use fleet_render::Removal;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

pub use self::contexts::{ClusterContext, assign};
pub use self::flux_records::continue_flux_releases;
use self::releases::StoredRelease;
use super::changes::BundleChanges;
use super::clusters::{Capabilities, PlannedCluster};
use super::live_cluster::LiveCluster;
use super::masking::{Mask, MaskInputs};
use super::objects::{self, Identity, PlacedObject, RenderedChange, Rendering};
use super::report::{Action, Change, Effect, Findings};
use crate::repository::preview::CONCURRENCY;

/// The clusters whose live objects are read.
#[derive(Default)]
pub struct LiveClusters(BTreeMap<Key, Arc<LiveCluster>>);

type Objects<'a> = BTreeMap<Identity, PlacedObject<'a>>;

impl LiveClusters {
    pub fn has(&self, cluster: &Key) -> bool {
        self.0.contains_key(cluster)
    }

    /// Gives each change its live cluster. A chart that takes a release over is rendered as its next revision.
    pub async fn continue_releases(&self, bundles: &mut [BundleChanges<'_>]) -> Result<()> {
        for change in bundles.iter_mut().flat_map(|planned| &mut planned.changes) {
            let key = &change.cluster.key;
            change.live = self.0.get(key).cloned();
            let (Some(cluster), None, Some(new)) = (&change.live, &change.old, &change.new) else { continue };
            let release = StoredRelease::read(cluster, &new.release_key()).await.with_context(|| failure(key))?;
            if let Some(release) = release.filter(|release| release.has_succeeded) {
                change.revision = release.revision;
            }
        }
        Ok(())
    }

    /// `None` if this cluster's live objects are not read.
    pub async fn compare(
        &self,
        planned: &PlannedCluster,
        changes: &mut [RenderedChange],
        findings: &mut Findings,
    ) -> Result<Option<Effect>> {
        let key = &planned.key;
        let Some(cluster) = self.0.get(key) else { return Ok(None) };
        let mut comparison = Comparison { cluster, key, capabilities: &planned.capabilities, findings };
        comparison.run(changes).await.map(Some).with_context(|| failure(key))
    }
}

fn failure(cluster: &Key) -> String {
    format!("cannot compare with the live objects of the cluster {cluster}")
}

struct Comparison<'a> {
    cluster: &'a LiveCluster,
    key: &'a Key,
    capabilities: &'a Capabilities,
    findings: &'a mut Findings,
}

/// A release that gives objects up to a bundle, and goes on existing.
struct FormerRelease<'a> {
    /// Where its records are.
    key: ReleaseKey,
    rendering: Rendering,
    new_owner: &'a RenderedChange,
    /// The agent finds its records, and so removes the fields that only they have.
    is_read_by_agent: bool,
}

impl Comparison<'_> {
    async fn run(&mut self, changes: &mut [RenderedChange]) -> Result<Effect> {
        for change in changes.iter_mut() {
            self.inherit_release(change).await?;
        }
        let changes = &*changes;
        let (mut effect, problems) = objects::compare(changes, self.capabilities);
        for problem in problems {
            self.findings.problems.add(problem, [self.key]);
        }
        let (mut before, after) = objects::before_and_after(changes, self.capabilities);
        let live = read(self.cluster, before.iter().chain(&after)).await?;
        let former_releases = self.former_releases(&after, &live).await?;

        let mut live_texts = MaskInputs::default();
        live.values().for_each(|object| live_texts.add_if_secret(object));
        let renderings = changes.iter().flat_map(|change| change.old.iter().chain(&change.new)).map(Arc::as_ref);
        let renderings = renderings.chain(former_releases.iter().map(|former| &former.rendering));
        let mask = Mask::of(renderings.map(|rendering| &rendering.texts).chain([&live_texts]));

        let mut gone = Vec::new();
        for (identity, old) in before.iter().filter(|(identity, _)| !after.contains_key(*identity)) {
            let Some(change) = take_change(&mut effect, &old.reference) else { continue };
            let removal = if old.bundle_change.new.is_none() { Removal::Uninstall } else { Removal::Prune };
            effect.changes.extend(live.get(identity).map(|live| verdict::of_removal(change, old, live, removal)));
            gone.push(identity.clone());
        }
        let in_bundles: BTreeSet<_> = before.keys().cloned().collect();
        for former in &former_releases {
            let placed = objects::place(former.new_owner, &former.rendering, self.capabilities, &[])?;
            for (identity, old) in placed {
                if after.contains_key(&identity) && former.is_read_by_agent {
                    before.entry(identity).or_insert(old);
                } else if !after.contains_key(&identity) && self.cluster.get(&old.reference).await?.is_some() {
                    let note = format!("it stays, and only the release recorded as {} has it", former.key);
                    effect.changes.push(Change { action: Action::Leave, note, ..old.empty_change() });
                }
            }
        }

        for (identity, new) in &after {
            let planned = take_change(&mut effect, &new.reference);
            let Some(live) = live.get(identity) else {
                effect.changes.push(verdict::of_absent(planned, new, &mask));
                continue;
            };
            if new.is_install_only {
                continue;
            }
            if !in_bundles.contains(identity) {
                self.check_ownership(new, live);
            }
            let autoscalers = prediction::autoscalers(self.cluster, new, live, &after, &gone).await?;
            let previous = before.get(identity).map(|old| &old.body);
            let change = match prediction::dry_run(self.cluster, new, live, previous, &autoscalers).await? {
                Ok(result) => verdict::of_update(new, live, &result, &mask),
                Err(rejection) => {
                    let (change, problem) = verdict::of_rejection(planned, new, &rejection, &mask);
                    problem.into_iter().for_each(|problem| self.findings.problems.add(problem, [self.key]));
                    Some(change)
                }
            };
            effect.changes.extend(change);
        }
        effect.changes.sort();
        effect.changes.dedup();
        Ok(effect)
    }

    /// A release that exists under a new bundle's release name is that bundle's old side.
    async fn inherit_release(&mut self, change: &mut RenderedChange) -> Result<()> {
        let (None, Some(new)) = (&change.old, &change.new) else { return Ok(()) };
        let key = new.version.release_key();
        let Some(release) = StoredRelease::read(self.cluster, &key).await? else { return Ok(()) };
        let bundle = &change.bundle;
        if !release.is_of_a_bundle && !new.version.takes_ownership() {
            let problem = format!("{bundle}: the release {key} exists already; {}", verdict::ADVICE);
            self.findings.problems.add(problem, [self.key]);
        }
        if !release.is_readable {
            let unknown = format!("{bundle}: what the release {key} holds, so no deletion is shown");
            self.findings.unknown.add(unknown, [self.key]);
        }
        change.is_upgrade = release.has_succeeded;
        change.old = Some(release.into_rendering(bundle, &key).into());
        Ok(())
    }

    async fn former_releases<'c>(
        &mut self,
        after: &Objects<'c>,
        live: &BTreeMap<Identity, Value>,
    ) -> Result<Vec<FormerRelease<'c>>> {
        let mut seen = BTreeSet::new();
        let mut found = Vec::new();
        for (new, live) in after.iter().filter_map(|(identity, new)| Some((new, live.get(identity)?))) {
            let Some(owner) = ownership::release_of(live).filter(|_| !new.is_install_only) else { continue };
            let key = ownership::flux_records(live, &owner).unwrap_or_else(|| owner.clone());
            let is_from_a_bundle = !ownership::set_id(live).is_empty();
            if is_from_a_bundle || key == new.version.release_key() || !seen.insert(key.clone()) {
                continue;
            }
            let Some(release) = StoredRelease::read(self.cluster, &key).await? else { continue };
            let bundle = &new.bundle_change.bundle;
            let warning = format!(
                "{bundle}: the release recorded as {key} stays, and uninstalling it would delete the adopted objects"
            );
            self.findings.warnings.add(warning, [self.key]);
            let is_carried_on = owner == new.version.release_key() && new.bundle_change.is_upgrade;
            if is_carried_on {
                continue;
            }
            found.push(FormerRelease {
                rendering: release.into_rendering(bundle, &owner),
                new_owner: new.bundle_change,
                is_read_by_agent: key == owner && new.version.takes_ownership(),
                key,
            });
        }
        Ok(found)
    }

    fn check_ownership(&mut self, new: &PlacedObject<'_>, live: &Value) {
        let subject = format!("{}: {}", new.bundle_change.bundle, new.reference);
        if let Some(refusal) = verdict::refusal(new, live) {
            self.findings.problems.add(format!("{subject} {refusal}; {}", verdict::ADVICE), [self.key]);
        } else if verdict::is_of_another_bundle(new, live) {
            let unknown = format!("{subject}: whether the bundle that applied it lets go; until then it is refused");
            self.findings.unknown.add(unknown, [self.key]);
        }
    }
}

async fn read<'o>(
    cluster: &LiveCluster,
    objects: impl Iterator<Item = (&'o Identity, &'o PlacedObject<'o>)>,
) -> Result<BTreeMap<Identity, Value>> {
    let references: BTreeMap<_, _> = objects.map(|(identity, object)| (identity, &object.reference)).collect();
    let requests: Vec<_> = references.values().map(|reference| cluster.get(reference)).collect();
    let found: Vec<_> = stream::iter(requests).buffered(CONCURRENCY).try_collect().await?;
    Ok(references.into_keys().zip(found).filter_map(|(identity, live)| Some((identity.clone(), live?))).collect())
}

/// Removes what the manifests alone say of an object. A hook of the same name is another matter.
fn take_change(effect: &mut Effect, object: &ObjectReference) -> Option<Change> {
    let position = effect.changes.iter().position(|change| change.object == *object && change.action != Action::Run)?;
    Some(effect.changes.swap_remove(position))
}
