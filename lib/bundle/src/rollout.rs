//! Which clusters get a change now, and which wait for what. Pure.

use std::collections::BTreeMap;
use std::time::Duration;

use fleet_crds::{RolloutStrategy, duration};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use k8s_openapi::jiff::Timestamp;

use crate::targeting::{self, ClusterFacts};

const AUTO_PARTITION_THRESHOLD: i64 = 200;
const MAX_NEW: usize = 50;
/// Each step looks at every cluster, so by default their number is bounded too.
const MOST_STEPS: usize = 4;

/// One targeted cluster. Seats are ordered by cluster name.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Seat {
    pub has_deployment: bool,
    /// It has been given the change.
    pub current: bool,
    /// What it was last given is applied and healthy.
    pub available: bool,
    /// What it was last given has failed, or is applied and not healthy.
    pub unhealthy: bool,
    /// A pause, a Schedule or a fault keeps it from getting the change.
    pub frozen: bool,
    pub offline: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Partition {
    pub name: String,
    pub seats: Vec<usize>,
    pub max_unavailable: usize,
    pub soak: Option<Duration>,
    /// All its clusters must be healthy before the next partition starts, however many may update at once.
    pub must_be_healthy: bool,
}

/// Since when each partition has been healthy, by its place in the order.
#[derive(Debug, Default)]
pub struct Soaks(BTreeMap<usize, Timestamp>);

/// A strategy, worked out for a list of clusters.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layout {
    pub partitions: Vec<Partition>,
    pub max_unavailable: usize,
    pub max_unavailable_partitions: usize,
    pub max_new: usize,
    pub skip_offline: bool,
    /// The change is a return to what has been good, so it needs no proof.
    pub is_rollback: bool,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// It has the change, or gets it now.
    Release,
    /// It is told of the change, but is not to apply it: it is frozen, or passed by.
    Stage,
    /// As `Stage`, because too many others are unavailable.
    WaitForOthers,
    /// An earlier partition is not done.
    WaitForPartition,
    /// Enough deployments were created in this step.
    Deferred,
    Uncovered,
}

#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// The limit that holds seats back, and the seats that use it up.
    pub limit: String,
    pub blockers: Vec<usize>,
    pub created: usize,
    /// When the soak ends that holds seats back.
    pub soak_ends: Option<Timestamp>,
}

pub fn layout(strategy: &RolloutStrategy, clusters: &[&ClusterFacts]) -> Result<Layout, String> {
    let percent = |number: u8| IntOrString::String(format!("{number}%"));
    let max_unavailable = strategy.max_unavailable.clone().unwrap_or(percent(100));
    let mut partitions = Vec::new();
    let mut add = |name, seats: Vec<usize>, own: Option<&IntOrString>, own_soak: &str| {
        let has_limit = own.is_some() || strategy.max_unavailable.is_some();
        let max_unavailable = limit("maxUnavailable", own.unwrap_or(&max_unavailable), seats.len())?;
        let soak = duration::parse(if own_soak.is_empty() { &strategy.soak_time } else { own_soak });
        let soak = soak.map_err(|fault| format!("rolloutStrategy: soakTime {fault}"))?;
        let is_unlimited_soak = soak.is_some() && max_unavailable >= seats.len();
        let must_be_healthy = is_unlimited_soak || (asks_for_partitions(strategy) && !has_limit);
        partitions.push(Partition { name, seats, max_unavailable, soak, must_be_healthy });
        Ok::<_, String>(())
    };
    let all: Vec<usize> = (0..clusters.len()).collect();
    let threshold = strategy.auto_partition_threshold.unwrap_or(AUTO_PARTITION_THRESHOLD);
    let size = limit("autoPartitionSize", &strategy.auto_partition_size.clone().unwrap_or(percent(25)), all.len())?;
    if !strategy.partitions.is_empty() {
        for (index, partition) in strategy.partitions.iter().enumerate() {
            let matcher = &partition.matcher;
            matcher.validate().map_err(|fault| format!("rolloutStrategy.partitions[{index}]: {fault}"))?;
            let seats = all.iter().copied().filter(|seat| targeting::matches(matcher, clusters[*seat])).collect();
            let name = if matcher.name.is_empty() { format!("Partition {index}") } else { matcher.name.clone() };
            add(name, seats, partition.max_unavailable.as_ref(), &partition.soak_time)?;
        }
    } else if threshold > 0 && all.len() as i64 >= threshold && size > 0 {
        for (index, seats) in all.chunks(size).enumerate() {
            add(format!("Partition {} - {}", index * size, index * size + seats.len()), seats.to_vec(), None, "")?;
        }
    } else {
        add("All".into(), all, None, "")?;
    }
    let tolerated = strategy.max_unavailable_partitions.clone().unwrap_or(IntOrString::Int(0));
    let usual_max_new = MAX_NEW.max(clusters.len().div_ceil(MOST_STEPS));
    let mut layout = Layout {
        max_unavailable: limit("maxUnavailable", &max_unavailable, clusters.len())?,
        max_unavailable_partitions: limit("maxUnavailablePartitions", &tolerated, partitions.len())?,
        max_new: strategy.max_new.filter(|count| *count > 0).map_or(usual_max_new, |count| count as usize),
        skip_offline: strategy.skip_offline,
        is_rollback: false,
        warnings: Vec::new(),
        partitions,
    };
    layout.warnings = warnings(&layout);
    Ok(layout)
}

/// A large fleet is partitioned unasked. There, one unhealthy cluster must not stop every change.
pub fn asks_for_partitions(strategy: &RolloutStrategy) -> bool {
    !strategy.partitions.is_empty()
        || strategy.auto_partition_size.is_some()
        || strategy.auto_partition_threshold.is_some()
}

impl Partition {
    /// How many of its clusters may lag when the next partition starts.
    pub fn tolerance(&self) -> usize {
        if self.must_be_healthy { 0 } else { self.max_unavailable }
    }
}

impl Soaks {
    /// When the partition's soak ends, if that is still to come.
    fn end(&mut self, position: usize, soak: Option<Duration>, is_healthy: bool, now: Timestamp) -> Option<Timestamp> {
        let Some(soak) = soak.filter(|_| is_healthy) else {
            self.0.remove(&position);
            return None;
        };
        let since = self.0.entry(position).or_insert(now);
        Some(since.checked_add(soak).unwrap_or(Timestamp::MAX)).filter(|end| *end > now)
    }
}

pub fn plan(layout: &Layout, seats: &[Seat], soaks: &mut Soaks, now: Timestamp) -> Plan {
    let passed_by = |seat: &Seat| seat.offline && layout.skip_offline;
    let counts = |seat: &Seat| seat.has_deployment && !passed_by(seat) && (seat.offline || !seat.available);
    let mut seats = seats.to_vec();
    let mut plan = Plan { steps: vec![Step::Uncovered; seats.len()], ..Plan::default() };
    let mut unavailable = seats.iter().filter(|seat| counts(seat)).count();
    let (mut failing, mut stopped) = (Vec::new(), false);
    let needs_mending = |seat: &Seat| seat.unhealthy && !(seat.current || seat.frozen || seat.offline);
    let mut to_be_mended = seats.iter().filter(|seat| needs_mending(seat)).count();
    let mut is_under_way = seats.iter().any(|seat| seat.current && counts(seat));

    for (position, partition) in layout.partitions.iter().enumerate() {
        let mut unavailable_here = partition.seats.iter().filter(|index| counts(&seats[**index])).count();
        let mended_here = partition.seats.iter().filter(|index| !stopped && needs_mending(&seats[**index])).count();
        (to_be_mended, is_under_way) = (to_be_mended - mended_here, is_under_way || mended_here > 0);
        for &index in &partition.seats {
            let (seat, counted) = (seats[index], counts(&seats[index]));
            // Broken clusters of later partitions may fill the limit, and wait for this one. So it goes on singly.
            let excused = if is_under_way { 0 } else { to_be_mended };
            // With a limit of 0 a partition could never start, so it goes one at a time.
            let has_room = unavailable.saturating_sub(excused) < layout.max_unavailable
                && unavailable_here < partition.max_unavailable.max(1);
            let step = match seat {
                Seat { current: true, .. } => Step::Release,
                _ if layout.is_rollback && needs_mending(&seat) => Step::Release,
                _ if stopped && plan.steps[index] != Step::Uncovered => continue,
                _ if stopped => Step::WaitForPartition,
                Seat { has_deployment: false, .. } if plan.created >= layout.max_new => Step::Deferred,
                _ if seat.frozen || (passed_by(&seat) && seat.has_deployment) => Step::Stage,
                _ if counted || has_room || !seat.has_deployment => Step::Release,
                _ => Step::WaitForOthers,
            };
            plan.steps[index] = step;
            match step {
                Step::Release if !seat.current => {
                    if seat.has_deployment {
                        soaks.0.remove(&position);
                    }
                    is_under_way = true;
                    seats[index] = Seat { has_deployment: true, current: true, available: false, ..seat }
                }
                Step::Stage if !seat.has_deployment => seats[index].has_deployment = true,
                Step::WaitForOthers if plan.limit.is_empty() => {
                    let (limit, among) = match unavailable < layout.max_unavailable {
                        true => (
                            format!("partition {:?} has maxUnavailable {}", partition.name, partition.max_unavailable),
                            partition.seats.clone(),
                        ),
                        false => (format!("maxUnavailable is {}", layout.max_unavailable), (0..seats.len()).collect()),
                    };
                    plan.limit = limit;
                    plan.blockers = among.into_iter().filter(|index| counts(&seats[*index])).collect();
                }
                _ => {}
            }
            plan.created += usize::from(seats[index].has_deployment && !seat.has_deployment);
            if counts(&seats[index]) && !counted {
                (unavailable, unavailable_here) = (unavailable + 1, unavailable_here + 1);
            }
        }

        let done = |index: &usize| matches!(seats[*index], Seat { current: true, available: true, offline: false, .. });
        let lagging: Vec<_> =
            partition.seats.iter().copied().filter(|index| !done(index) && !passed_by(&seats[*index])).collect();
        // Silent clusters prove nothing about a change.
        let unproven = partition.seats.iter().any(|index| seats[*index].offline) && !partition.seats.iter().any(done);
        let is_failing = unproven || lagging.len() > partition.tolerance();
        let soak = partition.soak.filter(|_| !layout.is_rollback);
        let soak_ends = soaks.end(position, soak, !is_failing && !partition.seats.is_empty(), now);
        if let Some(end) = soak_ends.filter(|_| !stopped) {
            (stopped, plan.soak_ends) = (true, soak_ends);
            if plan.limit.is_empty() {
                plan.limit = format!("partition {:?} must stay healthy until {end:.0} (soakTime)", partition.name);
            }
        }
        if stopped || !is_failing {
            continue;
        }
        failing.push(partition);
        stopped = unproven || failing.len() > layout.max_unavailable_partitions;
        if stopped && plan.limit.is_empty() {
            plan.limit = match unproven {
                true => format!("partition {:?} has no online cluster that is ready", partition.name),
                false => format!("partition {:?} is not ready", partition.name),
            };
            plan.blockers = if lagging.is_empty() { partition.seats.clone() } else { lagging };
        }
    }
    if !plan.steps.iter().any(|step| matches!(step, Step::WaitForOthers | Step::WaitForPartition)) {
        (plan.limit, plan.blockers, plan.soak_ends) = Default::default();
    }
    plan
}

/// A number is clamped to the count. A percentage rounds down, but to no less than one unless it is zero.
fn limit(field: &str, value: &IntOrString, count: usize) -> Result<usize, String> {
    let invalid = |text| {
        format!("rolloutStrategy: {field} is {text:?}, which is neither a number nor a percentage such as \"10%\"")
    };
    let (number, is_percentage) = match value {
        IntOrString::Int(number) => (f64::from(*number), false),
        IntOrString::String(text) => {
            let number = text.trim_end_matches('%').parse().ok().filter(|number: &f64| number.is_finite());
            (number.ok_or_else(|| invalid(text))?, text.ends_with('%'))
        }
    };
    Ok(match (count, is_percentage) {
        (0, _) => 1,
        (_, true) if number > 0.0 => ((number * count as f64 / 100.0) as usize).clamp(1, count),
        _ => (number as usize).min(count),
    })
}

fn warnings(layout: &Layout) -> Vec<String> {
    let occupied: Vec<_> = layout.partitions.iter().filter(|partition| !partition.seats.is_empty()).collect();
    let Some((_, earlier @ [_, ..])) = occupied.split_last() else {
        let is_in_vain = matches!(&layout.partitions[..], [only] if only.soak.is_some());
        return Vec::from_iter(is_in_vain.then(|| "soakTime has no effect, since there is only one partition".into()));
    };
    let (porous, gates): (Vec<&Partition>, Vec<_>) =
        earlier.iter().partition(|each| each.tolerance() >= each.seats.len());
    let mut warnings = Vec::new();
    if let Some(first) = porous.first() {
        let others = if porous.len() > 1 { format!(" (and {} more)", porous.len() - 1) } else { String::new() };
        warnings.push(format!(
            "partition {:?}{others} can never hold a bad change back, since all its clusters may be unavailable: lower its maxUnavailable",
            first.name
        ));
    }
    if !gates.is_empty() && layout.max_unavailable_partitions >= gates.len() {
        warnings.push(
            "no partition can hold a bad change back, since all may be unavailable: lower maxUnavailablePartitions"
                .into(),
        );
    }
    warnings
}
