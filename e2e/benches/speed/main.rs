//! What the programs cost, beside a floor and optionally beside Fleet. `docs/performance.md` gives the method.
//!
//! `cargo build --release --workspace && cargo bench -p fleet-e2e -- [NAME...]`
#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

mod crowd;
mod floor;
mod interface;
mod meter;
mod plan;
mod scale;
mod stage;
mod workloads;

use std::path::PathBuf;

use crate::meter::Figures;
use crate::stage::{Product, Stage};

/// A workload that both products can run.
struct Comparison {
    name: &'static str,
    targets: usize,
    run: fn(&Stage) -> Figures,
    floor: Option<fn(&Stage) -> Figures>,
}

const COMPARISONS: [Comparison; 6] = [
    Comparison { name: "latency", targets: 1, run: workloads::latency, floor: None },
    Comparison { name: "push", targets: 1, run: workloads::push, floor: None },
    Comparison { name: "raw_bundles", targets: 1, run: workloads::raw_bundles, floor: Some(floor::bundles) },
    Comparison { name: "helm_bundles", targets: 1, run: workloads::helm_bundles, floor: Some(floor::bundles) },
    Comparison { name: "idle", targets: 1, run: workloads::idle, floor: None },
    Comparison { name: "fan_out", targets: 0, run: workloads::fan_out, floor: Some(floor::fan_out) },
];

/// These take long, and run only when they are named.
const LARGE: [(&str, fn()); 4] = [
    ("scale", scale::fleet),
    ("large_repository", scale::repository),
    ("interface", interface::run),
    ("plan", plan::run),
];

fn main() {
    let names: Vec<String> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let known: Vec<_> = COMPARISONS.iter().map(|each| each.name).chain(LARGE.map(|(name, _)| name)).collect();
    if let Some(unknown) = names.iter().find(|name| !known.contains(&name.as_str())) {
        eprintln!("There is no benchmark {unknown}. Choose from: {}", known.join(", "));
        std::process::exit(2);
    }
    let is_named = |name: &str| names.iter().any(|given| given == name);
    let fleet = std::env::var_os("FLEET_PROGRAMS").map(|folder| Product::Fleet(PathBuf::from(folder)));
    for comparison in COMPARISONS.iter().filter(|each| names.is_empty() || is_named(each.name)) {
        comparison.report(fleet.as_ref());
    }
    LARGE.iter().filter(|(name, _)| is_named(name)).for_each(|(_, run)| run());
}

impl Comparison {
    /// Each measurement has a world of its own.
    fn report(&self, fleet: Option<&Product>) {
        let measure = |product, run: fn(&Stage) -> Figures| run(&Stage::start(product, self.targets));
        let ours = measure(&Product::FleetRs, self.run);
        let floor = self.floor.map(|floor| measure(&Product::None, floor)).unwrap_or_default();
        let theirs = fleet.map(|fleet| measure(fleet, self.run)).unwrap_or_default();
        println!("\n{:28} {:>10} {:>10} {:>10} {:>8}", self.name, "fleet-rs", "floor", "Fleet", "ratio");
        for (name, value) in &ours {
            let find = |figures: &Figures| figures.iter().find(|(other, _)| other == name).map(|(_, value)| *value);
            let ratio = find(&theirs).filter(|_| *value > 0.0).map(|theirs| theirs / value);
            let [ours, floor, theirs, ratio] = [Some(*value), find(&floor), find(&theirs), ratio].map(meter::shown);
            println!("  {name:26} {ours:>10} {floor:>10} {theirs:>10} {ratio:>8}");
        }
    }
}

/// A size that an environment variable may change.
fn size(variable: &str, default: usize) -> usize {
    std::env::var(variable).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{variable} is no number")))
}
