//! A snapshot as text for a terminal. These functions only return lines; commands print them.

pub mod explanation;
pub mod history;
pub mod plan;
pub mod releases;
pub mod statuses;
#[cfg(test)]
mod tests;
pub mod versions;

use std::collections::BTreeSet;
use std::time::Duration;

use fleet_client::{Depth, Live};
use fleet_explain::{Removal, Snapshot, Verdict, words};
use jiff::Timestamp;

use crate::output::{self, Format, Table, Tone, clean, paint};

pub fn tone(verdict: Verdict) -> Tone {
    match verdict {
        Verdict::Ready => Tone::Good,
        Verdict::Progressing | Verdict::Waiting => Tone::Waiting,
        Verdict::Unused | Verdict::Unknown | Verdict::Paused | Verdict::Drifted => Tone::Warning,
        Verdict::Offline | Verdict::Failed => Tone::Bad,
    }
}

pub fn age(then: Option<Timestamp>, now: Timestamp) -> String {
    then.map(|then| words::age(then, now)).unwrap_or_default()
}

/// A table of the first `shown` open removals.
pub fn removals(removals: &[Removal], shown: usize, now: Timestamp) -> Vec<String> {
    let mut table = Table::new(["REMOVING", "FROM CLUSTER", "AGE", "BECAUSE", "WAITING"]);
    for removal in removals.iter().take(shown) {
        let cluster = removal.cluster.key.to_string();
        table.row([&*removal.bundle, &cluster, &age(removal.since, now), &removal.reason, &removal.waiting_for]);
    }
    let mut lines = table.lines();
    lines.extend(left_out(removals.len().saturating_sub(shown), ""));
    let commands: BTreeSet<_> = removals.iter().filter_map(|removal| removal.approve_with.as_ref()).collect();
    lines.extend(commands.into_iter().take(shown).map(|command| format!("To delete what is held: {}", clean(command))));
    lines
}

fn left_out(count: usize, remark: &str) -> Option<String> {
    (count > 0)
        .then(|| paint(Tone::Muted, format!("... and {} more{remark} (-o wide lists them)", words::number(count))))
}

/// Says on stderr what an answer leaves out.
pub fn note_gaps(snapshot: &Snapshot) {
    for unreadable in &snapshot.unreadable {
        note!("{} {}", paint(Tone::Warning, "warning:"), clean(unreadable));
    }
    for kind in ["Bundle", "Cluster"] {
        if snapshot.forbidden_kinds.contains(kind) {
            note!("{} you may not list {kind}s, so they are left out", paint(Tone::Warning, "warning:"));
        }
    }
}

/// A row shows only its worst cause, which may be another.
pub fn note_stopped_controller(snapshot: &Snapshot) {
    if let Some(since) = snapshot.controller_stopped_since() {
        let warning = paint(Tone::Warning, "warning:");
        note!("{warning} the controller stopped at {since:.0}, so this is how things stood then, and nothing is Ready");
    }
}

/// A table for a person is to come quickly, and data is to be exact.
pub fn depth_for(format: Format) -> Depth {
    if matches!(format, Format::Text | Format::Name) { Depth::Quick } else { Depth::Full }
}

/// Calls `show` now and after each change, until nobody reads the output. An outage is announced on stderr.
pub async fn follow(live: &Live, mut show: impl FnMut(&Snapshot) -> anyhow::Result<()>) -> anyhow::Result<()> {
    let mut changes = live.changes();
    let mut was_lost = false;
    while !output::is_closed() {
        match live.lost() {
            Some(lost) if lost.hub_answers => live.read(&mut show)?,
            Some(lost) if !was_lost => note!(
                "{} what is shown may be out of date: {}",
                paint(Tone::Bad, "connection lost:"),
                clean(lost.cause)
            ),
            Some(_) => {}
            None => {
                if was_lost {
                    note!("{}", paint(Tone::Good, "connected again"));
                }
                live.read(&mut show)?;
            }
        }
        was_lost = live.lost().is_some();
        // The ages that are shown grow even if nothing changes.
        let _ = tokio::time::timeout(Duration::from_secs(5), changes.changed()).await;
        // Changes come in bursts.
        tokio::time::sleep(Duration::from_millis(200)).await;
        changes.mark_unchanged();
    }
    Ok(())
}
