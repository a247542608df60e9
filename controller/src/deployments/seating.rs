//! A Bundle's targeted clusters, kept from pass to pass, and the writes that are due on them. Pure.
//!
//! A rollout is decided over all seats, which are a few bytes each. Deployments are looked at only on the clusters
//! that have news, or on which that decision has changed, so one new cluster costs the same in any fleet.

use std::collections::BTreeMap;
use std::sync::Arc;

use fleet_bundle::rollout::{self, Layout, Seat, Soaks, Step};
use fleet_bundle::targeting::ClusterFacts;
use fleet_crds::condition::reason;
use fleet_crds::{Bundle, Key};
use jiff::Timestamp;

use super::plan::{Observed, Write};
use super::targets::{Change, Prepared, Target};
use crate::ledger::{Desire, Hold, Rollout};

#[derive(Default)]
pub struct Seating {
    /// Ordered by the clusters' names.
    rows: Vec<Row>,
    /// The limit that held seats back in the last plan.
    limit: String,
    soaks: Soaks,
}

struct Row {
    target: Target,
    /// `None` while the cluster has news.
    seat: Option<Seat>,
    /// Its step and its first partition in the last plan.
    place: Option<(Step, Option<usize>)>,
}

#[derive(Default)]
pub struct Plan {
    /// Only for the clusters that were looked at.
    pub desires: BTreeMap<Key, Desire>,
    pub writes: Vec<Write>,
    pub rollout: Rollout,
    pub warnings: Vec<String>,
    /// Another step is due as soon as these writes are made.
    pub unfinished: bool,
    /// A change in some cluster's health may let the rollout go on.
    pub waits_for_health: bool,
    pub soak_ends: Option<Timestamp>,
}

impl Seating {
    pub fn target(&self, cluster: &Key) -> Option<&Target> {
        self.rows.get(self.position(cluster).ok()?).map(|row| &row.target)
    }

    /// Has the next plan look at the cluster, or takes it out if it is not targeted.
    pub fn set(&mut self, cluster: &Key, target: Option<Target>) {
        match (self.position(cluster), target.map(Row::new)) {
            (Ok(index), Some(row)) => self.rows[index] = row,
            (Err(index), Some(row)) => self.rows.insert(index, row),
            (Ok(index), None) => drop(self.rows.remove(index)),
            (Err(_), None) => {}
        }
    }

    pub fn set_all(&mut self, targets: Vec<Target>) {
        self.rows = targets.into_iter().map(Row::new).collect();
        self.rows.sort_by(|left, right| order(&left.target.member.key).cmp(&order(&right.target.member.key)));
    }

    pub fn facts(&self) -> Vec<&ClusterFacts> {
        self.rows.iter().map(|row| &row.target.member.facts).collect()
    }

    /// Neighbours mostly share one, which then comes once.
    pub fn changes(&self) -> impl Iterator<Item = &Arc<Change>> {
        let mut previous = None;
        let all = self.rows.iter().flat_map(|row| &row.target.outcome);
        all.filter(move |change| previous.replace(Arc::as_ptr(change)) != Some(Arc::as_ptr(change)))
    }

    pub fn plan(
        &mut self,
        bundle: &Bundle,
        prepared: &Prepared,
        layout: &Layout,
        now: Timestamp,
        mut observe: impl FnMut(&Target) -> Observed,
    ) -> Plan {
        let (mut observed, mut seats) = (BTreeMap::new(), Vec::with_capacity(self.rows.len()));
        for (index, Row { target, seat, .. }) in self.rows.iter_mut().enumerate() {
            seats.push(*seat.get_or_insert_with(|| observed.entry(index).or_insert(observe(target)).seat(bundle)));
        }
        let steps = rollout::plan(layout, &seats, &mut self.soaks, now);
        let held = Hold::new(reason::ROLLOUT_HELD, format!("the rollout is held because {}", steps.limit));
        let has_another_limit = std::mem::replace(&mut self.limit, steps.limit.clone()) != steps.limit;
        let mut plan = self.outline(layout, &steps);

        let mut first_partitions = vec![None; seats.len()];
        for (index, partition) in layout.partitions.iter().enumerate().rev() {
            partition.seats.iter().for_each(|seat| first_partitions[*seat] = Some(index));
        }
        let places = steps.steps.into_iter().zip(first_partitions);
        for (index, (row, place @ (step, _))) in self.rows.iter_mut().zip(places).enumerate() {
            let is_held = matches!(step, Step::WaitForOthers | Step::WaitForPartition);
            let has_moved = row.place.replace(place) != Some(place) || (is_held && has_another_limit);
            if !has_moved {
                continue;
            }
            let each = observed.remove(&index).unwrap_or_else(|| observe(&row.target));
            let partitions = layout.partitions.iter().enumerate();
            let partitions = partitions.filter(|(_, partition)| partition.seats.binary_search(&index).is_ok());
            let desire = each.desire(bundle, step, &held, partitions.map(|(position, _)| position).collect());
            plan.desires.insert(row.target.member.key.clone(), desire);
            plan.writes.extend(each.write(bundle, prepared, step));
        }
        plan
    }

    /// All of a plan that is not about one cluster.
    fn outline(&self, layout: &Layout, steps: &rollout::Plan) -> Plan {
        let mut warnings = layout.warnings.clone();
        let uncovered = steps.steps.iter().filter(|step| **step == Step::Uncovered).count();
        if uncovered > 0 {
            warnings.push(format!("no partition covers {uncovered} of the targeted clusters, so they get no changes"));
        }
        Plan {
            rollout: Rollout {
                max_unavailable: layout.max_unavailable,
                max_unavailable_partitions: layout.max_unavailable_partitions,
                partitions: layout.partitions.iter().map(|each| (each.name.clone(), each.max_unavailable)).collect(),
                newly_created: steps.created,
                blockers: steps.blockers.iter().map(|index| self.rows[*index].target.member.key.clone()).collect(),
            },
            unfinished: steps.steps.contains(&Step::Deferred),
            waits_for_health: !steps.limit.is_empty(),
            soak_ends: steps.soak_ends,
            warnings,
            ..Plan::default()
        }
    }

    fn position(&self, cluster: &Key) -> Result<usize, usize> {
        self.rows.binary_search_by_key(&order(cluster), |row| order(&row.target.member.key))
    }
}

impl Row {
    fn new(target: Target) -> Self {
        Self { target, seat: None, place: None }
    }
}

fn order(cluster: &Key) -> (&str, &str) {
    (&cluster.name, &cluster.namespace)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use fleet_bundle::options::Inputs;
    use fleet_crds::BundleDeployment;
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::roster::Member;

    #[derive(Clone, Debug)]
    enum Happening {
        Target { version: u8, paused: bool },
        Leave,
        Report { healthy: bool },
    }

    /// The hub's view of one Bundle, whose writes are made at once.
    #[derive(Default)]
    struct Model {
        targets: BTreeMap<Key, Target>,
        deployments: BTreeMap<Key, BundleDeployment>,
        looks: usize,
    }

    impl Model {
        fn happen(&mut self, cluster: &Key, happening: Happening) {
            match happening {
                Happening::Target { version, paused } => {
                    let member = Member { key: cluster.clone(), hub_namespace_exists: true, paused, ..<_>::default() };
                    let id: Arc<str> = version.to_string().into();
                    let outcome = Ok(Arc::new(Change { deployment_id: id.clone(), ..Change::default() }));
                    self.targets.insert(
                        cluster.clone(),
                        Target {
                            member: member.into(),
                            inputs: Inputs { digest: id.to_string(), former: None }.into(),
                            outcome,
                        },
                    );
                }
                Happening::Leave => drop((self.targets.remove(cluster), self.deployments.remove(cluster))),
                Happening::Report { healthy } => {
                    if let Some(BundleDeployment { spec, status, .. }) = self.deployments.get_mut(cluster) {
                        (status.applied_deployment_id, status.ready) = (spec.deployment_id.clone(), healthy);
                    }
                }
            }
        }

        fn plan(&mut self, seating: &mut Seating, strategy: &serde_json::Value) -> Plan {
            let layout = rollout::layout(&serde_json::from_value(strategy.clone()).unwrap(), &seating.facts()).unwrap();
            seating.plan(&Bundle::default(), &Prepared::default(), &layout, Timestamp::UNIX_EPOCH, |target| {
                self.looks += 1;
                let existing = self.deployments.get(&target.member.key).cloned().map(Arc::new);
                let (target, copies) = (target.clone(), Ok(String::new()));
                Observed { target, existing, values_intact: true, copies, failed: None }
            })
        }

        fn seating(&self) -> Seating {
            let mut seating = Seating::default();
            seating.set_all(self.targets.values().cloned().collect());
            seating
        }
    }

    fn cluster(number: usize) -> Key {
        Key::new("team", &format!("{number:04}"))
    }

    fn written(plan: &Plan) -> BTreeMap<Key, BundleDeployment> {
        plan.writes.iter().map(|write| (write.member.key.clone(), write.wanted.clone())).collect()
    }

    fn happening() -> impl Strategy<Value = Happening> {
        prop_oneof![
            4 => (0..3u8, 0..8).prop_map(|(version, pause)| Happening::Target { version, paused: pause == 0 }),
            1 => Just(Happening::Leave),
            5 => (0..4).prop_map(|health| Happening::Report { healthy: health > 0 }),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn looking_only_at_news_decides_as_looking_at_everything(
            (limit, size, max_new) in (1..4, 0..4, 1..3),
            rounds in prop::collection::vec(prop::collection::vec((0..7usize, happening()), 0..4), 0..30),
        ) {
            let strategy =
                json!({"maxUnavailable": limit, "autoPartitionThreshold": 1, "autoPartitionSize": size, "maxNew": max_new});
            let (mut model, mut seating, mut desires) = (Model::default(), Seating::default(), BTreeMap::new());
            let mut news = BTreeSet::new();
            for happenings in rounds {
                for (number, happening) in happenings {
                    model.happen(&cluster(number), happening);
                    news.insert(cluster(number));
                }
                for cluster in &news {
                    seating.set(cluster, model.targets.get(cluster).cloned());
                    desires.remove(cluster);
                }
                let (brief, full) = (model.plan(&mut seating, &strategy), model.plan(&mut model.seating(), &strategy));
                desires.extend(brief.desires.clone());
                prop_assert_eq!((&desires, &brief.rollout, written(&brief)), (&full.desires, &full.rollout, written(&full)));
                news = written(&brief).into_keys().collect();
                model.deployments.extend(written(&brief));
            }
        }
    }

    #[test]
    fn a_new_cluster_is_the_only_one_looked_at() {
        let (mut model, strategy) = (Model::default(), json!({"maxNew": 1000, "autoPartitionThreshold": 0}));
        let targeted = || Happening::Target { version: 1, paused: false };
        (0..500).for_each(|number| model.happen(&cluster(number), targeted()));
        let first = model.plan(&mut model.seating(), &strategy);
        model.deployments = written(&first);
        let mut seating = model.seating();
        model.plan(&mut seating, &strategy);

        model.happen(&cluster(500), targeted());
        seating.set(&cluster(500), model.targets.get(&cluster(500)).cloned());
        model.looks = 0;
        assert_eq!((model.plan(&mut seating, &strategy).writes.len(), model.looks), (1, 1));
    }
}
