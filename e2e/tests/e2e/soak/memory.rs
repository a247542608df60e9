//! Whether a process's memory stays flat.

use fleet_e2e::*;

/// Allocators keep some of what was freed, so a little growth proves no leak.
const SLACK_KIB: u64 = 2048;
const SLACK_PERCENT: u64 = 10;

pub struct Gauge {
    name: &'static str,
    process: Process,
    /// In KiB.
    samples: Vec<u64>,
}

impl Gauge {
    pub fn new(name: &'static str, process: Process) -> Self {
        Self { name, process, samples: Vec::new() }
    }

    pub fn check_alive(&self) {
        assert!(self.process.exit_status().is_none(), "{} has ended:\n{}", self.name, self.process.log_tail(5));
    }

    /// Leaves out the program's own pages, which come and go as the machine needs room.
    pub fn sample(&mut self) {
        self.check_alive();
        self.samples.push(self.process.memory_kib("RssAnon").expect("the soak needs Linux"));
    }

    /// Prints the median of each quarter of the samples. The first quarter is for warming up.
    pub fn is_flat(&self) -> bool {
        let count = self.samples.len();
        assert!(count >= 4, "the soak was too short to measure memory");
        let medians = [0, 1, 2, 3].map(|quarter| {
            let mut samples = self.samples[quarter * count / 4..(quarter + 1) * count / 4].to_vec();
            samples.sort_unstable();
            samples[samples.len() / 2]
        });
        let shown = medians.map(|median| format!("{:.1}", median as f64 / 1024.0));
        println!("memory of {}, by quarter: {} MiB", self.name, shown.join(", "));
        medians[3] <= medians[1] + medians[1] * SLACK_PERCENT / 100 + SLACK_KIB
    }
}
