//! Over random fleets, every page, `fleetctl status` and the metrics agree on the state of every deployment.
//!
//! The map's cells are the reference. `AGREEMENT_SEED` chooses other fleets.

use std::collections::BTreeMap;

use fleet_e2e::*;
use rand::prelude::*;
use regex::Regex;

use super::{as_reader, folder, until_prints};
use crate::metrics::scrape;
use crate::versions::{answering_cluster, stages, until_healthy_in};

/// How long the views may take to agree, once the hub has seen all that was done to the fleet.
const SETTLING_SECONDS: u64 = 30;

/// The verdict of each bundle on each cluster.
type Cells = BTreeMap<(String, String), String>;
type Tally = BTreeMap<String, u64>;

#[test]
fn views_agree_on_a_small_fleet() {
    check(setting("AGREEMENT_SEED", 1), 5);
}

#[test]
fn views_agree_where_a_hold_cannot_name_all_its_clusters() {
    check(setting("AGREEMENT_SEED", 1) + 1000, 24);
}

#[test]
fn views_agree_where_no_summary_names_a_deployment() {
    let workspace = world().workspace("agreement-unnamed");
    let clusters: Vec<_> = (0..12).map(|index| workspace.cluster(&format!("c{index:02}"), json!({}))).collect();
    let folders: Vec<_> = (0..12).map(|index| format!("b{index:02}")).collect();
    let app = workspace.app("shop");
    app.deploy(folders.iter().fold(files! {}, |all, name| all + folder(name, "1")), json!({}));
    let unschedulable = json!({"kind": "Deployment", "name": "web", "cause": {"reason": "Unschedulable"}});
    for (row, cluster) in clusters.iter().enumerate() {
        for (column, name) in folders.iter().enumerate() {
            let status = match (row, column) {
                (10, 10) => report(0),
                (11, 11) => json!({"ready": false, "nonReadyStatus": [unschedulable]}),
                _ => report(3),
            };
            cluster.report(&format!("shop-{name}"), status);
        }
    }
    let dashboard = Dashboard::start(world(), "agreement-unnamed", &workspace.hub, &[]);
    let expected = [("failed", 1), ("progressing", 142), ("waiting", 1)];
    assert_eq!(
        until_views_agree(&workspace.hub, &dashboard),
        expected.map(|(word, count)| (word.into(), count)).into()
    );

    // Who may read only the summaries still learns of the failure.
    let reader = as_reader(&workspace.hub);
    until_prints(&reader, &["get", "bundle/shop-b10"], &["Failed"]);
    until_prints(&reader, &["get", "cluster/c10"], &["Failed"]);
}

#[test]
fn views_agree_where_a_large_hold_covers_only_some_versions() {
    let workspace = world().workspace("agreement-versions");
    let hub = &workspace.hub;
    let _dev = answering_cluster(&workspace, "dev", "dev");
    let prod: Vec<_> = (0..24).map(|index| answering_cluster(&workspace, &format!("c{index:02}"), "prod")).collect();
    let app = workspace.app("shop");
    app.deploy(folder("web", "1"), stages(false));
    app.until_ready();
    let second = app.commit(folder("web", "2"));
    until_healthy_in(&app, "shop-web", &second, "prod");
    app.until_ready();

    let on_clusters: Vec<_> = prod.iter().take(22).map(|cluster| format!("--cluster={}", cluster.name)).collect();
    let mut arguments = vec!["rollback", "bundle/shop-web", "--wait"];
    arguments.extend(on_clusters.iter().map(String::as_str));
    hub.fleetctl(&arguments).ok();
    let dashboard = Dashboard::start(world(), "agreement-versions", hub, &[]);
    let expected = [("ready", 3), ("waiting", 22)];
    assert_eq!(until_views_agree(hub, &dashboard), expected.map(|(word, count)| (word.into(), count)).into());
}

fn check(seed: u64, prod_count: usize) {
    let name = format!("agreement-{seed}");
    let workspace = world().workspace(&name);
    let _apps = random_fleet(&workspace, &mut StdRng::seed_from_u64(seed), prod_count);
    let dashboard = Dashboard::start(world(), &name, &workspace.hub, &[]);
    let verdicts = until_views_agree(&workspace.hub, &dashboard);
    for verdict in ["failed", "offline", "drifted", "waiting"] {
        assert!(verdicts.contains_key(verdict), "no deployment is {verdict}: {verdicts:?}");
    }
}

/// Gives how many deployments have each verdict.
#[track_caller]
pub fn until_views_agree(hub: &Kube, dashboard: &Dashboard) -> Tally {
    let views = Views { dashboard, hub };
    let mut last = Vec::new();
    until_within(SETTLING_SECONDS, &format!("the views of {} agree", hub.namespace), || {
        let found = views.disagreements();
        if found != last {
            eprintln!("--- disagreements\n{}", found.join("\n"));
        }
        last = found;
        last.is_empty()
    });
    tally(views.map().values())
}

/// Every fleet has each kind of trouble. Chance decides where they fall, and how they overlap.
fn random_fleet(workspace: &Workspace, random: &mut StdRng, prod_count: usize) -> [App; 3] {
    let hub = &workspace.hub;
    let stage_of = |index| if index < 2 { "dev" } else { "prod" };
    let cluster = |index| answering_cluster(workspace, &format!("c{index:02}"), stage_of(index));
    let mut clusters: Vec<_> = (0..prod_count + 2).map(cluster).collect();
    let open = workspace.app("open");
    let gated = workspace.app("gated");
    open.deploy(folder("a", "1") + folder("b", "1"), stages(false));
    // An unreadable folder fails every cluster that has it, which would hide all else that is wrong there.
    let torn = workspace.app("torn");
    torn.deploy(folder("c", "1"), json!({"targets": [{"clusterName": "c00"}]}));
    torn.until_ready();
    let first = gated.deploy(folder("d", "1") + folder("e", "1"), stages(true));
    open.until_ready();
    until_healthy_in(&gated, "gated-d", &first, "dev");
    hub.fleetctl(&["promote", "bundle/gated-d", "--to=prod", "--yes", "--wait"]).ok();

    clusters[2..].shuffle(random);
    let paused_count = random.random_range(1..=prod_count / 2);
    for cluster in clusters.iter().rev().take(paused_count) {
        hub.patch("Cluster", &cluster.name, json!({"spec": {"paused": true}}));
    }
    let second = open.commit(folder("a", "2"));
    until_healthy_in(&open, "open-a", &second, "dev");
    hub.fleetctl(&["rollback", "bundle/open-a"]).ok();
    gated.commit(folder("d", "2"));
    if random.random_bool(0.5) {
        hub.fleetctl(&["pause", "bundle/gated-e"]).ok();
    }
    torn.commit(files! {"c/fleet.yaml" => "helm: [\n"});
    until("the folder is unreadable", || torn.gitrepo()["status"]["problems"][0].is_object());

    clusters.shuffle(random);
    for (position, cluster) in clusters.iter().enumerate() {
        cluster.answer(false);
        cluster.report("open-b", report(if position < 4 { position } else { random.random_range(0..5) }));
        for bundle in ["open-a", "gated-d"] {
            if random.random_bool(0.2) {
                cluster.report(bundle, report(random.random_range(0..4)));
            }
        }
    }
    workspace.silent_cluster("unseen", json!({"stage": "prod"}));
    for cluster in clusters.iter().rev().take(random.random_range(1..=2)) {
        hub.patch_status(
            "Cluster",
            &cluster.name,
            json!({"agent": {"lastSeen": "2020-01-01T00:00:00Z", "checkinInterval": "1s"}}),
        );
        until("it is offline", || condition(&hub.get("Cluster", &cluster.name), "Ready")["reason"] == "Offline");
    }
    [open, gated, torn]
}

/// A crash, drift, both, a rollout, or else health.
fn report(kind: usize) -> Value {
    let object = json!({"apiVersion": "apps/v1", "kind": "Deployment", "namespace": "default", "name": "web"});
    let unready = |more: Value| json!({"ready": false, "nonReadyStatus": [merged(object.clone(), &more)]});
    let crash = unready(
        json!({"summary": {"state": "failed", "error": true}, "cause": {"reason": "CrashLoop", "message": "exit 1"}}),
    );
    let drift = json!({"nonModified": false, "modifiedStatus": [merged(object.clone(), &json!({"patch": "{}"}))]});
    match kind {
        0 => crash,
        1 => drift,
        2 => merged(crash, &drift),
        3 => unready(json!({"summary": {"state": "updating", "transitioning": true}})),
        _ => json!({}),
    }
}

struct Views<'a> {
    dashboard: &'a Dashboard,
    hub: &'a Kube,
}

impl Views<'_> {
    fn page(&self, path: &str) -> String {
        self.dashboard.request("GET", path, &[("authorization", &self.dashboard.authorization())]).1
    }

    fn map(&self) -> Cells {
        let pattern = r#"class="mark (\w+)[^"]*" href="/deployment/[^/]+/([^/]+)/[^/]+/([^"]+)""#;
        let cells = found(pattern, &self.page("/map")).into_iter();
        cells.map(|[verdict, bundle, cluster]| ((bundle, cluster), verdict)).collect()
    }

    fn disagreements(&self) -> Vec<String> {
        let namespace = &self.hub.namespace;
        let mut all = Vec::new();
        let mut compare = |what: String, said: String, expected: String| {
            if said != expected {
                all.push(format!("{what}: {said}, not {expected}"));
            }
        };
        let map = self.map();
        let status: Value = serde_json::from_str(&self.hub.fleetctl(&["status", "-o", "json"]).ok()).unwrap();
        let samples = scrape(namespace);
        compare("the overview".into(), format!("{:?}", legend(&self.page("/"))), format!("{:?}", tally(map.values())));

        let kinds =
            [("gitrepo", "gitRepos", "sources"), ("bundle", "bundles", "bundles"), ("cluster", "clusters", "clusters")];
        for (kind, field, list) in kinds {
            let row = r#"(?s)">([^<]+)</a></td><td class="state"><span class="badge (\w+)".*?<span>(\d+/\d+)<"#;
            let rows: Vec<[String; 3]> = found(row, &self.page(&format!("/{list}")));
            for entry in status[field].as_array().unwrap() {
                let name = entry["name"].as_str().unwrap();
                let mut own = map.clone();
                own.retain(|(bundle, cluster), _| match kind {
                    "gitrepo" => bundle.starts_with(name),
                    "bundle" => bundle == name,
                    _ => cluster == name,
                });
                let counts = tally(own.values());
                let page = self.page(&format!("/{kind}/{namespace}/{name}"));
                let verdict = heading(&page);

                let said: Tally = serde_json::from_str(&entry["deployments"].to_string().to_lowercase()).unwrap();
                compare(format!("status of {name}"), format!("{said:?}"), format!("{counts:?}"));
                compare(
                    format!("status of {name}"),
                    entry["verdict"].as_str().unwrap().to_lowercase(),
                    verdict.clone(),
                );
                let listed = rows.iter().find(|[listed, ..]| listed == name).map(|row| row.join(" "));
                let expected = format!("{name} {verdict} {}/{}", counts.get("ready").unwrap_or(&0), own.len());
                compare(format!("/{list}"), listed.unwrap_or_default(), expected);
                if counts.keys().any(|verdict| verdict != "ready") {
                    compare(
                        format!("the counts on the page of {name}"),
                        format!("{:?}", legend(&page)),
                        format!("{counts:?}"),
                    );
                }
                if kind != "gitrepo" {
                    compare(
                        format!("the rows on the page of {name}"),
                        format!("{:?}", deployment_rows(&page)),
                        format!("{own:?}"),
                    );
                }
                if kind != "bundle" {
                    let family = if kind == "cluster" { "fleet_cluster_status" } else { "fleet_source_status" };
                    let sample = samples.iter().find(|sample| sample.name == family && sample.labels["name"] == name);
                    let state = sample.map(|sample| sample.labels["state"].to_lowercase());
                    compare(format!("the gauge of {name}"), state.unwrap_or_default(), verdict);
                }
            }
        }
        for ((bundle, cluster), verdict) in &map {
            let path = format!("/deployment/{namespace}/{bundle}/{namespace}/{cluster}");
            compare(path.clone(), heading(&self.page(&path)), verdict.clone());
        }
        all
    }
}

fn found<const N: usize>(pattern: &str, page: &str) -> Vec<[String; N]> {
    let pattern = Regex::new(pattern).unwrap();
    pattern.captures_iter(page).map(|captures| captures.extract::<N>().1.map(str::to_owned)).collect()
}

fn heading(page: &str) -> String {
    let after = page.split_once(r#"</h1><span class="badge "#).map_or("", |(_, after)| after);
    after.chars().take_while(char::is_ascii_lowercase).collect()
}

/// The first legend of a page.
fn legend(page: &str) -> Tally {
    let list = page.split_once(r#"<ul class="legend">"#).and_then(|(_, rest)| rest.split_once("</ul>"));
    let entries = found(r">([0-9]+) ([a-z]+)<", list.map_or("", |(list, _)| list)).into_iter();
    entries.map(|[count, verdict]| (verdict, count.parse().unwrap())).collect()
}

fn deployment_rows(page: &str) -> Cells {
    let row =
        r#"href="/deployment/[^/]+/([^/]+)/[^/]+/([^"]+)">[^<]*</a></td><td class="state"><span class="badge ([a-z]+)"#;
    found(row, page).into_iter().map(|[bundle, cluster, verdict]| ((bundle, cluster), verdict)).collect()
}

fn tally<'a>(verdicts: impl Iterator<Item = &'a String>) -> Tally {
    let mut tally = Tally::new();
    for verdict in verdicts {
        *tally.entry(verdict.clone()).or_default() += 1;
    }
    tally
}
