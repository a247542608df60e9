//! What the programs cost, beside what a bare client needs. `docs/reference/performance.md` gives the method.
//!
//! `cargo bench -p fleet-e2e -- [NAME...]`
#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

mod crowd;
mod floor;
mod growth;
mod interface;
mod meter;
mod plan;
mod scale;
mod stage;
mod workloads;

use crate::meter::Figures;
use crate::stage::Stage;

/// A workload, and its floor if it has one.
struct Comparison {
    name: &'static str,
    targets: usize,
    run: fn(&Stage) -> Figures,
    floor: Option<fn(&Stage) -> Figures>,
}

const COMPARISONS: [Comparison; 7] = [
    Comparison { name: "latency", targets: 1, run: workloads::latency, floor: None },
    Comparison { name: "push", targets: 1, run: workloads::push, floor: None },
    Comparison { name: "raw_bundles", targets: 1, run: workloads::raw_bundles, floor: Some(floor::bundles) },
    Comparison { name: "helm_bundles", targets: 1, run: workloads::helm_bundles, floor: Some(floor::bundles) },
    Comparison {
        name: "kustomize_bundles",
        targets: 1,
        run: workloads::kustomize_bundles,
        floor: Some(floor::bundles),
    },
    Comparison { name: "idle", targets: 1, run: workloads::idle, floor: None },
    Comparison { name: "fan_out", targets: 0, run: workloads::fan_out, floor: Some(floor::fan_out) },
];

/// These take long, and run only when they are named.
const LARGE: [(&str, fn()); 7] = [
    ("pruning", growth::pruning),
    ("large_bundles", growth::large_bundles),
    ("large_chart", growth::large_chart),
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
    for comparison in COMPARISONS.iter().filter(|each| names.is_empty() || is_named(each.name)) {
        comparison.report();
    }
    LARGE.iter().filter(|(name, _)| is_named(name)).for_each(|(_, run)| run());
}

impl Comparison {
    /// Each measurement has a world of its own.
    fn report(&self) {
        let ours = (self.run)(&Stage::start(self.targets));
        let floor = self.floor.map(|floor| floor(&Stage::without_programs(self.targets))).unwrap_or_default();
        println!("\n{:28} {:>10} {:>10}", self.name, "fleet-rs", "floor");
        for (name, value) in &ours {
            let floor = floor.iter().find(|(other, _)| other == name).map(|(_, value)| *value);
            println!("  {name:26} {:>10} {:>10}", meter::shown(Some(*value)), meter::shown(floor));
        }
    }
}

/// A size that an environment variable may change.
fn size(variable: &str, default: usize) -> usize {
    std::env::var(variable).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{variable} is no number")))
}
