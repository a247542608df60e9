//! The output of `fleetctl versions`.

use std::cmp::Reverse;

use fleet_explain::releases::table::{BundleRow, Group, Reason};
use fleet_explain::words::{counted, listed, number};

use crate::output::{Cell, Table, Tone, paint};

/// The bundles share these rows, though each may have `LEAST_ROWS_PER_BUNDLE`.
const SCREEN_ROWS: usize = 30;
const LEAST_ROWS_PER_BUNDLE: usize = 3;
const NAMES_SHOWN: usize = 2;
const IMAGES_SHOWN: usize = 2;

/// Groups that run the same.
struct Row<'a> {
    first: &'a Group,
    groups: Vec<&'a Group>,
}

pub fn lines(bundles: &[BundleRow], label: Option<&str>, is_wide: bool) -> Vec<String> {
    if bundles.is_empty() {
        return vec!["No bundle is deployed.".into()];
    }
    let has_namespaces = bundles.iter().any(|bundle| bundle.namespace != bundles[0].namespace);
    let place = label.unwrap_or("partition").to_uppercase();
    let mut table = Table::new(["BUNDLE", &place, "CLUSTERS", "VERSION", "COMMIT", "CHART", "IMAGES", "NOTE"]);
    let room = if is_wide { usize::MAX } else { (SCREEN_ROWS / bundles.len()).max(LEAST_ROWS_PER_BUNDLE) };
    let mut left_out = 0;
    for bundle in bundles {
        let name = if has_namespaces { format!("{}/{}", bundle.namespace, bundle.name) } else { bundle.name.clone() };
        let (rows, rest) = most_telling(rows_of(bundle, is_wide), room);
        for row in &rows {
            table.row([Cell::from(name.as_str())].into_iter().chain(cells(row, bundle, is_wide)));
        }
        if !rest.is_empty() {
            left_out += rest.len();
            table.row([name.as_str(), "...", &number(rest.iter().map(Row::count).sum())]);
        } else if rows.is_empty() {
            table.row([name.as_str(), "-", "0"]);
        }
    }
    let mut lines = table.lines();
    if left_out > 0 {
        lines
            .push(paint(Tone::Muted, format!("... stands for {} (-o wide lists them)", counted(left_out, "more row"))));
    }
    lines
}

impl Row<'_> {
    fn count(&self) -> usize {
        self.groups.iter().map(|group| group.count).sum()
    }

    fn unready(&self) -> usize {
        self.groups.iter().map(|group| group.unready).sum()
    }
}

fn rows_of(bundle: &BundleRow, is_wide: bool) -> Vec<Row<'_>> {
    let mut rows = Vec::<Row<'_>>::new();
    for group in &bundle.groups {
        match rows.iter_mut().find(|row| !is_wide && row.first.deployed == group.deployed) {
            Some(row) => row.groups.push(group),
            None => rows.push(Row { first: group, groups: vec![group] }),
        }
    }
    rows
}

/// The rows to show, in their order, and the rest. The largest row of each version comes before any second one.
fn most_telling(rows: Vec<Row<'_>>, room: usize) -> (Vec<Row<'_>>, Vec<Row<'_>>) {
    if rows.len() <= room {
        return (rows, Vec::new());
    }
    let mut ranked: Vec<_> = rows.into_iter().enumerate().collect();
    ranked.sort_by_key(|(_, row)| Reverse(row.count()));
    let mut seen = std::collections::BTreeSet::new();
    let (mut ranked, repeated): (Vec<_>, Vec<_>) =
        ranked.into_iter().partition(|(_, row)| seen.insert(row.first.deployed.version.clone()));
    ranked.extend(repeated);
    let rest = ranked.split_off(room - 1);
    ranked.sort_by_key(|(position, _)| *position);
    (ranked.into_iter().map(|(_, row)| row).collect(), rest.into_iter().map(|(_, row)| row).collect())
}

fn cells(row: &Row<'_>, bundle: &BundleRow, is_wide: bool) -> [Cell; 7] {
    let deployed = &row.first.deployed;
    let names: Vec<_> = row.groups.iter().map(|group| or_dash(&group.name)).collect();
    let clusters = match &row.first.clusters[..] {
        [_, ..] if is_wide => listed(&row.first.clusters, 0, usize::MAX),
        _ => number(row.count()),
    };
    let mut notes = Vec::new();
    if deployed.pending {
        notes.push("not applied yet".to_owned());
    } else if row.unready() > 0 && !deployed.version.is_empty() {
        notes.push(format!("{} not ready", number(row.unready())));
    }
    notes.extend(deployed.behind.map(|reason| match reason {
        Reason::AwaitingPromotion => "awaits promotion".to_owned(),
        Reason::RolledBack => "rolled back".to_owned(),
        Reason::BeingRemoved => "being removed".to_owned(),
    }));
    [
        first_few(&names, NAMES_SHOWN).into(),
        clusters.into(),
        or_dash(&deployed.version).into(),
        format!("{:.*}", if is_wide { 40 } else { 7 }, or_dash(&deployed.commit)).into(),
        or_dash(&deployed.chart).into(),
        or_dash(&images(&deployed.images, bundle, is_wide)).into(),
        (Tone::Warning, notes.join(", ")).into(),
    ]
}

/// Those that tell the bundle's groups apart come first.
fn images(images: &[String], bundle: &BundleRow, is_wide: bool) -> String {
    if is_wide {
        return images.join(", ");
    }
    let mut images: Vec<_> = images.iter().collect();
    images.sort_by_cached_key(|image| bundle.groups.iter().all(|group| group.deployed.images.contains(image)));
    let short: Vec<_> = images.into_iter().map(|image| shortened(image)).collect();
    first_few(&short, IMAGES_SHOWN)
}

/// Without registry and path, and with only the start of a digest.
fn shortened(image: &str) -> &str {
    const DIGEST_START: usize = "@sha256:0123456".len();
    let name = image.rsplit('/').next().unwrap_or(image);
    name.find('@').and_then(|digest| name.get(..digest + DIGEST_START)).unwrap_or(name)
}

fn first_few(words: &[&str], shown: usize) -> String {
    match words.split_at_checked(shown) {
        Some((first, rest)) if !rest.is_empty() => format!("{} +{}", first.join(", "), number(rest.len())),
        _ => words.join(", "),
    }
}

fn or_dash(text: &str) -> &str {
    if text.is_empty() { "-" } else { text }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use fleet_crds::Key;
    use fleet_crds::labels::annotation::VERSION;
    use fleet_explain::Snapshot;
    use fleet_explain::releases::{Releases, table};
    use serde_json::{Value, json};

    fn parse<T: serde::de::DeserializeOwned>(value: Value) -> Arc<T> {
        Arc::new(serde_json::from_value(value).unwrap())
    }

    /// On 1,000 clusters, of which the first is the partition `canary` and has the newer version.
    fn fleet(bundles: usize, image: impl Fn(usize) -> String) -> Snapshot {
        let mut snapshot = Snapshot::default();
        let partitions = json!([{"name": "canary", "clusterName": "0"}, {"name": "rest", "clusterSelector": {}}]);
        for number in 0..1000 {
            let cluster = Key::new("fleet", &number.to_string());
            let metadata = json!({"name": *cluster.name, "labels": {"store": *cluster.name}});
            snapshot.clusters.insert(cluster.clone(), parse(json!({"metadata": metadata})));
            let deployment = parse(json!({
                "metadata": {"annotations": {VERSION: if number == 0 { "new" } else { "old" }}},
                "spec": {"deploymentID": "a"},
                "status": {"appliedDeploymentID": "a", "ready": true, "images": [image(number)]},
            }));
            for bundle in (0..bundles).map(|number| Key::new("fleet", &format!("app-{number}"))) {
                let spec = || parse(json!({"spec": {"rolloutStrategy": {"partitions": partitions}}}));
                snapshot.bundles.entry(bundle.clone()).or_insert_with(spec);
                snapshot.deployments.entry(bundle).or_default().insert(cluster.clone(), Arc::clone(&deployment));
            }
        }
        snapshot
    }

    fn text(snapshot: &Snapshot, label: Option<&str>) -> String {
        let rows = table::rows(&Releases::of(snapshot), None, label).unwrap();
        anstream::adapter::strip_str(&super::lines(&rows, label, false).join("\n")).to_string()
    }

    #[test]
    fn like_clusters_are_one_row_at_20000_deployments() {
        let snapshot = fleet(20, |_| "registry.example/team/web:1".into());
        assert_eq!(text(&snapshot, None).lines().count(), 41);
        let expected = "\
BUNDLE   STORE        CLUSTERS   VERSION   COMMIT   CHART   IMAGES   NOTE
app-0    0            1          new       -        -       web:1
app-0    1, 10 +997   999        old       -        -       web:1
";
        let by_store = text(&snapshot, Some("store"));
        assert!(by_store.starts_with(expected), "{by_store}");
    }

    #[test]
    fn a_thousand_unlike_clusters_fit_a_screen_with_every_version() {
        let snapshot = fleet(5, |number| format!("web:{number}@sha256:{}", "a".repeat(64)));
        for text in [text(&snapshot, None), text(&snapshot, Some("store"))] {
            assert!(text.lines().count() <= 32 && text.lines().all(|line| line.len() <= 100), "{text}");
            assert_eq!((text.matches(" new ").count(), text.matches(" 995\n").count()), (5, 5), "{text}");
        }
    }
}
