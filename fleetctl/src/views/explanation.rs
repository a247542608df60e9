//! The output of `fleetctl why`.

use fleet_crds::Key;
use fleet_explain::words::{counted, listed, name_from, number};
use fleet_explain::{ActionNotice, Explanation, Finding, Kind, Origin, Verdict};
use jiff::Timestamp;

use super::{age, left_out, removals, tone};
use crate::output::{Tone, clean, paint};

/// What fits on a screen.
const FINDINGS_SHOWN: usize = 6;
const NAMES_SHOWN: usize = 5;
const LINES_SHOWN: usize = 6;
/// Nobody should approve what they have not seen.
const LINES_SHOWN_FOR_APPROVAL: usize = 100;

/// `cluster` is the one that was asked about, if any.
pub fn lines(explanation: &Explanation, cluster: Option<&Key>, wide: bool, now: Timestamp) -> Vec<String> {
    let limit = |shown| if wide { usize::MAX } else { shown };
    let mut lines = vec![verdict(explanation, cluster)];
    if let Some(origin) = &explanation.origin {
        lines.push(field("Source", &format!("{}, {}", origin.address, origin.follows)));
        lines.extend(version_line(origin, now));
        let signatures = origin.signatures.iter().take(limit(LINES_SHOWN));
        lines.extend(signatures.map(|signature| field("Signed", &signature.in_words())));
    }
    if let Some(running) = &explanation.running {
        lines.push(field(running.label(), &version(&running.origin, now)));
    }
    lines.extend(counts(explanation));
    lines.extend(explanation.actions.iter().take(limit(LINES_SHOWN)).map(|action| action_line(action, now)));
    for found in explanation.findings.iter().take(limit(FINDINGS_SHOWN)) {
        lines.push(String::new());
        lines.extend(finding(found, explanation, wide, now));
    }
    let more_causes = explanation.findings.len().saturating_sub(limit(FINDINGS_SHOWN));
    lines.extend(left_out(more_causes, if more_causes == 1 { " cause" } else { " causes" }));

    let exclusions = explanation.exclusions.iter();
    let exclusions =
        exclusions.map(|found| format!("{}: {}", listed(&found.bundles, 0, limit(NAMES_SHOWN)), found.reason));
    lines.extend(section("Not for this cluster", &exclusions.collect::<Vec<_>>(), limit(2 * LINES_SHOWN)));
    if !explanation.removals.is_empty() {
        lines.push(String::new());
        lines.extend(removals(&explanation.removals, limit(LINES_SHOWN), now));
    }
    lines.extend(section("Warnings", &explanation.warnings, limit(LINES_SHOWN)));
    lines
}

fn verdict(explanation: &Explanation, cluster: Option<&Key>) -> String {
    let status = &explanation.status;
    let words = match status.verdict {
        Verdict::Ready => "is Ready",
        Verdict::Unused if cluster.is_some() => "is not deployed",
        Verdict::Unused => "deploys nowhere",
        _ => "is not Ready",
    };
    let cluster = cluster.map(|cluster| name_from(&status.subject.key.namespace, cluster));
    let place = cluster.map(|cluster| format!(" on cluster {}", clean(cluster))).unwrap_or_default();
    let paused = if status.paused && status.verdict != Verdict::Paused { " (paused)" } else { "" };
    format!("{} {}{place}{paused}", paint(Tone::Strong, status.subject.to_string()), paint(tone(status.verdict), words))
}

fn version_line(origin: &Origin, now: Timestamp) -> Option<String> {
    let label = if origin.author.is_empty() { "Version" } else { "Commit" };
    (!origin.version.is_empty()).then(|| field(label, &version(origin, now)))
}

fn version(Origin { short_version, subject, author, time, .. }: &Origin, now: Timestamp) -> String {
    if author.is_empty() {
        return short_version.clone();
    }
    let when = time.map(|time| format!(", {} ago", age(Some(time), now))).unwrap_or_default();
    format!("{short_version} \"{subject}\" by {author}{when}")
}

fn action_line(action: &ActionNotice, now: Timestamp) -> String {
    let reason = if action.reason.is_empty() { String::new() } else { format!(" ({})", action.reason) };
    let when = action.time.map(|time| format!(" {} ago", age(Some(time), now))).unwrap_or_default();
    field("Action", &format!("{} {}{when}{reason}. {}.", action.who_did_what(), action.subject, action.state))
}

fn pod_lines(finding: &Finding) -> Vec<String> {
    let mut lines = Vec::new();
    for pod in &finding.pods {
        lines.push(field("Pod", &format!("{}: {}", pod.name, pod.message)));
        lines.extend(pod.events.iter().map(|event| field("", &format!("  {}: {}", event.reason, event.message))));
    }
    lines
}

fn counts(explanation: &Explanation) -> Option<String> {
    let counts = &explanation.status.counts;
    let others = counts.worst_first().filter(|(verdict, _)| *verdict != Verdict::Ready);
    let others: String = others.map(|(verdict, count)| format!(", {} {}", number(count), verdict.word())).collect();
    let noun = if explanation.status.subject.kind == Kind::Cluster { "bundle" } else { "deployment" };
    (counts.total() > 0).then(|| {
        field("State", &format!("{} of {} Ready{others}", number(counts.ready()), counted(counts.total(), noun)))
    })
}

fn finding(finding: &Finding, explanation: &Explanation, wide: bool, now: Timestamp) -> Vec<String> {
    let limit = |shown| if wide { usize::MAX } else { shown };
    let names = limit(NAMES_SHOWN);
    let evidence = limit(if finding.approval.is_some() { LINES_SHOWN_FOR_APPROVAL } else { LINES_SHOWN });
    let namespace = &explanation.status.subject.key.namespace;
    let mut lines = vec![format!(
        "{} {}",
        paint(tone(finding.verdict), format!("{}:", finding.verdict)),
        paint(Tone::Strong, &finding.title)
    )];
    for (position, line) in finding.evidence.iter().take(evidence).enumerate() {
        lines.push(field(if position == 0 { "Cause" } else { "" }, line));
    }
    lines.extend(left_out(finding.evidence.len().saturating_sub(evidence), " lines").map(|line| field("", "") + &line));
    let example = match &finding.example {
        Some((_, cluster)) if finding.cluster_count() > 1 => Some(name_from(namespace, cluster)),
        _ => None,
    };
    if let Some(example) = &example
        && finding.varies
    {
        lines.push(field("", &format!("(so on {example}; much the same on the others)")));
    }
    if wide {
        lines.extend(pod_lines(finding));
    }
    let mut bundles = finding.bundles.clone();
    if let Some(subject) = &finding.subject
        && subject.kind == Kind::Bundle
    {
        bundles.push(subject.key.clone());
    }
    if !bundles.is_empty() {
        let folder =
            finding.folder.as_ref().filter(|folder| *folder != ".").map(|folder| format!(" (folder {folder})"));
        lines.push(field(
            if bundles.len() == 1 { "Bundle" } else { "Bundles" },
            &(listed(&bundles, 0, names) + &folder.unwrap_or_default()),
        ));
    }
    if let Some(commit) = &finding.commit
        && explanation.origin.as_ref() != Some(commit)
    {
        lines.extend(version_line(commit, now));
    }
    if !finding.clusters.is_empty() {
        let label = if finding.cluster_count() == 1 { "Cluster" } else { "Clusters" };
        let clusters: Vec<_> = finding.clusters.iter().map(|key| Key::new("", &name_from(namespace, key))).collect();
        lines.push(field(label, &listed(&clusters, finding.unnamed_clusters, names)));
    }
    let last_seen = match finding.last_seen {
        Some(time) if finding.verdict != Verdict::Offline => Some(age(Some(time), now)),
        _ => None,
    };
    match (finding.since, last_seen) {
        (Some(_), None) => lines.push(field("Since", &format!("{} ago", age(finding.since, now)))),
        (Some(_), Some(last_seen)) => {
            lines.push(field("Since", &format!("{} ago; agent last seen {last_seen} ago", age(finding.since, now))))
        }
        (None, Some(last_seen)) => lines.push(field("Agent", &format!("last seen {last_seen} ago"))),
        (None, None) => {}
    }
    lines.push(field("Next", &finding.next));
    if let Some(command) = &finding.command {
        let place = match example {
            Some(cluster) if finding.command_is_for_target() => format!("  # on {cluster}"),
            _ => String::new(),
        };
        lines.push(field("", "") + &paint(Tone::Waiting, format!("$ {command}{place}")));
    }
    lines
}

fn section(heading: &str, entries: &[String], shown: usize) -> Vec<String> {
    if entries.is_empty() {
        return Vec::new();
    }
    let lines = entries.iter().take(shown).map(|entry| format!("  {}", clean(entry)));
    let rest = left_out(entries.len().saturating_sub(shown), "");
    [String::new(), paint(Tone::Strong, heading)].into_iter().chain(lines).chain(rest).collect()
}

fn field(label: &str, text: &str) -> String {
    format!("  {} {}", paint(Tone::Muted, format!("{label:8}")), clean(text))
}
