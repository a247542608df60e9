//! Time, processor time, memory and requests. It reads `/proc`, so it needs Linux.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use fleet_e2e::*;

/// Each with its unit in its name. Smaller is better.
pub type Figures = Vec<(&'static str, f64)>;

pub const TIME: &str = "time, s";
pub const PEAK_MEMORY: &str = "peak memory, MiB";
pub const WITH_CHILDREN: &str = "with child processes, MiB";
pub const REQUESTS: &str = "requests";

/// Helm runs for several times as long.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(20);
const DEADLINE: Duration = Duration::from_secs(3600);
/// Fixed by Linux's interface, whatever the kernel's own clock.
const TICKS_PER_SECOND: f64 = 100.0;

/// What some processes cost from now on, and what they ask of one API server.
pub struct Meter {
    processes: Vec<Process>,
    audit_log: PathBuf,
    audit_start: u64,
    processor_start: f64,
    started: Instant,
}

impl Meter {
    pub fn start(world: &World, processes: &[Process], cluster: &str) -> Self {
        let audit_log = world.sandbox_cluster(cluster).audit_log();
        let audit_start = fs::metadata(&audit_log).unwrap().len();
        let processor_start = processes.iter().map(processor_seconds).sum();
        Self { processes: processes.to_vec(), audit_log, audit_start, processor_start, started: Instant::now() }
    }

    pub fn seconds(&self) -> f64 {
        self.started.elapsed().as_secs_f64()
    }

    pub fn processor_seconds(&self) -> f64 {
        self.processes.iter().map(processor_seconds).sum::<f64>() - self.processor_start
    }

    /// The verb and resource of each request by a service account, less watches and leader election.
    pub fn requests(&self) -> Vec<(String, String)> {
        let mut log = File::open(&self.audit_log).unwrap();
        log.seek(SeekFrom::Start(self.audit_start)).unwrap();
        let events = BufReader::new(log).lines().filter_map(|line| serde_json::from_str::<Value>(&line.ok()?).ok());
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let requests = events.map(|event| (text(&event["verb"]), text(&event["objectRef"]["resource"])));
        requests.filter(|(verb, resource)| verb != "watch" && resource != "leases").collect()
    }

    pub fn writes(&self) -> f64 {
        self.requests().iter().filter(|(verb, _)| verb != "get" && verb != "list").count() as f64
    }

    pub fn read(&self) -> Figures {
        vec![
            (TIME, self.seconds()),
            ("CPU, s", self.processor_seconds()),
            (PEAK_MEMORY, peak_mib(&self.processes)),
            (REQUESTS, self.requests().len() as f64),
        ]
    }
}

/// With that of the children that it has waited for, such as Helm.
fn processor_seconds(process: &Process) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{}/stat", process.pid())).unwrap();
    let fields = stat.rsplit_once(')').unwrap().1.split_whitespace();
    fields.skip(11).take(4).map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / TICKS_PER_SECOND
}

pub fn peak_mib(processes: &[Process]) -> f64 {
    memory_mib(processes, "VmHWM")
}

pub fn resident_mib(processes: &[Process]) -> f64 {
    memory_mib(processes, "VmRSS")
}

fn memory_mib(processes: &[Process], field: &str) -> f64 {
    processes.iter().map(|process| process.memory_kib(field).unwrap() as f64 / 1024.0).sum()
}

/// The most that some processes and all that they start, such as Helm and kustomize, have resident at one moment.
pub struct PeakWithChildren {
    stop: mpsc::Sender<()>,
    sampler: JoinHandle<u64>,
}

impl PeakWithChildren {
    pub fn follow(processes: &[Process]) -> Self {
        let pids: Vec<_> = processes.iter().map(|process| process.pid().to_string()).collect();
        let (stop, stopped) = mpsc::channel();
        let sampler = std::thread::spawn(move || {
            let mut peak = 0;
            while stopped.recv_timeout(SAMPLE_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                peak = peak.max(pids.iter().map(|pid| resident_kib_with_children(pid)).sum());
            }
            peak
        });
        Self { stop, sampler }
    }

    /// In MiB.
    pub fn stop(self) -> f64 {
        drop(self.stop);
        self.sampler.join().unwrap() as f64 / 1024.0
    }
}

/// A process that has just ended counts as nothing.
fn resident_kib_with_children(pid: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let own = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next()?.parse().ok());
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let children: String =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
    own.unwrap_or(0) + children.split_whitespace().map(resident_kib_with_children).sum::<u64>()
}

/// The seconds from the start of `act` until `is_done`, which is asked at a steady pace.
pub fn timed(act: impl FnOnce(), pace: Duration, mut is_done: impl FnMut() -> bool) -> f64 {
    let started = Instant::now();
    act();
    while !is_done() {
        assert!(started.elapsed() < DEADLINE, "the step did not end");
        std::thread::sleep(pace);
    }
    started.elapsed().as_secs_f64()
}

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// With about three digits.
pub fn shown(value: Option<f64>) -> String {
    match value {
        None => "-".into(),
        Some(value) if value >= 100.0 || value.fract() == 0.0 => format!("{value:.0}"),
        Some(value) if value >= 10.0 => format!("{value:.1}"),
        Some(value) if value >= 1.0 => format!("{value:.2}"),
        Some(value) => format!("{value:.3}"),
    }
}

pub fn print(name: &str, figures: &Figures) {
    let figures: Vec<_> = figures.iter().map(|(name, value)| format!("{name}: {}", shown(Some(*value)))).collect();
    println!("  {name:30} {}", figures.join("   "));
}
