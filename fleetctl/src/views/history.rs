//! The output of `fleetctl history`.

use fleet_crds::{GitRepoStatus, HistoryEntry};
use fleet_explain::{history, words};
use jiff::Timestamp;

use super::{age, tone};
use crate::output::{Cell, Table, Tone, clean, paint};

pub fn lines(status: &GitRepoStatus, is_wide: bool, now: Timestamp) -> Vec<String> {
    if status.history.is_empty() {
        return vec!["No commit has been deployed yet.".into()];
    }
    let headings = ["", "COMMIT", "STARTED", "OUTCOME", "READY AFTER", "RETAINED"];
    let mut table = Table::new(headings.into_iter().chain(is_wide.then_some("AUTHOR")).chain(["SUBJECT"]));
    for entry in &status.history {
        let started = entry.started_at.as_ref().map(|time| time.0);
        let took = started.zip(entry.ready_at.as_ref()).map(|(started, ready)| words::age(started, ready.0));
        let cells: [Cell; 6] = [
            if entry.commit == status.commit { "*" } else { "" }.into(),
            format!("{:.*}", if is_wide { 40 } else { 7 }, entry.commit).into(),
            format!("{} ago", age(started, now)).into(),
            (tone(history::verdict(entry)), &entry.outcome).into(),
            took.unwrap_or_else(|| "-".into()).into(),
            if entry.retained.is_empty() { "no" } else { "yes" }.into(),
        ];
        table.row(
            cells
                .into_iter()
                .chain(is_wide.then(|| entry.author.as_str().into()))
                .chain([entry.subject.as_str().into()]),
        );
    }
    let cause = |entry: &HistoryEntry| {
        format!("{} {}", paint(Tone::Muted, format!("{:.7}:", entry.commit)), clean(&entry.message))
    };
    let causes = status.history.iter().filter(|entry| !entry.message.is_empty()).map(cause);
    let behind = status.rollback.iter().map(|rollback| paint(Tone::Warning, history::behind_git(rollback)));
    let notes: Vec<_> = causes.chain(behind).collect();
    table.lines().into_iter().chain((!notes.is_empty()).then(String::new)).chain(notes).collect()
}
