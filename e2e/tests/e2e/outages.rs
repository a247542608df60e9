//! API servers that hang, lose connections or are restored, and neighbours that are slow or large.

use std::net::TcpListener;
use std::process::Command;

use fleet_e2e::*;

fn folder(name: &str, fleet_yaml: &str, manifests: String) -> Files {
    files! {"fleet.yaml" => fleet_yaml, "all.yaml" => manifests}.under(name)
}

/// A server that takes connections and never answers, with its address.
fn mute_server() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

#[test]
fn both_programs_notice_a_restore_of_etcd() {
    let world = World::private(1);
    let app = world.app("restored");
    app.deploy(files! {"a.yaml" => config_map("a", "1")}, json!({}));
    app.until_ready();
    let snapshot = world.snapshot_etcd();

    // The first restore leaves the revision behind what the programs have seen. After the second it is ahead.
    for (value, further_writes) in [("2", 0), ("3", 500)] {
        app.commit(files! {"a.yaml" => config_map("a", value)});
        app.until_ready();
        let programs = [world.controller(), world.agent("one")];
        programs.iter().for_each(Process::suspend);
        world.restore_etcd(&snapshot);
        assert_eq!(app.one.value("a"), "1");
        for count in 0..further_writes {
            app.one.patch("Namespace", "default", json!({"metadata": {"labels": {"count": count.to_string()}}}));
        }
        programs.iter().for_each(Process::resume);
        until_eq("the value", || app.one.value("a"), value);
        app.until_ready();
    }
}

#[test]
fn a_controller_outlives_connections_that_are_dropped_without_a_reset() {
    let world = World::private(0);
    world.controller().kill();
    let balancer = Balancer::start(world.sandbox_cluster("hub"));
    let kubeconfig = world.scratch().join("kubeconfig");
    let direct = std::fs::read_to_string(world.hub().kubeconfig()).unwrap();
    std::fs::write(&kubeconfig, direct.replace(world.sandbox_cluster("hub").url(), &balancer.url)).unwrap();
    let mut command = Command::new(program(CONTROLLER));
    command.env_clear().env("KUBECONFIG", kubeconfig).env("TMPDIR", world.scratch());
    let controller = world.spawn("balanced-controller", command);

    let app = world.workspace("forgotten").app("app");
    app.deploy(files! {"a.yaml" => config_map("a", "1")}, json!({}));
    app.until_ready();
    balancer.forget_connections();
    // The commit calls for writes that get no answer, and the edit for a watch.
    app.commit(files! {"a.yaml" => config_map("a", "2")});
    app.edit(json!({"keepResources": true}));
    app.until_ready();
    assert_eq!(controller.exit_status(), None);
}

#[test]
fn a_cluster_whose_api_server_hangs_says_so_and_recovers() {
    let world = World::private_with(1, |settings| settings.leader_election = true);
    let app = world.app("hanging");
    app.deploy(files! {"a.yaml" => config_map("a", "1")}, json!({}));
    app.until_ready();

    world.api_server("one").suspend();
    app.until_says(&["offline", "its API server does not answer"]);
    assert!(!app.is_ready());
    until_some("the agent to give up its Lease", || world.agent("one").exit_status());
    world.api_server("one").resume();
    world.agent("one").start().unwrap();
    app.until_ready();
}

#[test]
fn folders_do_not_wait_for_the_chart_server_of_others() {
    // The downloads outlast the test, so whatever happens here has not waited for them.
    let world = World::private_with(0, |settings| settings.hub_values = json!({"gitClientTimeout": "10m"}));
    let app = world.workspace("mute").app("app");
    app.deploy(folder("old", "", config_map("old", "1")), json!({}));
    app.until_ready();

    let (server, address) = mute_server();
    let charts = [
        ("archive", format!("{{chart: 'http://{address}/web.tgz'}}")),
        ("index", format!("{{repo: 'http://{address}', chart: web}}")),
        ("oci", format!("{{chart: 'oci://{address}/web', version: 1.0.0}}")),
        ("git", format!("{{chart: 'git::http://{address}/web.git'}}")),
    ];
    for (name, helm) in &charts {
        app.repo.write(files! {"fleet.yaml" => format!("helm: {helm}\n")}.under(name));
    }
    app.repo.remove(&["old"]);
    for value in ["1", "2"] {
        let commit = app.commit(folder("z", "", config_map("z", value)));
        until_eq("its commit", || app.bundle("app-z")["metadata"]["labels"]["fleet.cattle.io/commit"].take(), commit);
        app.until_says(&["waiting for the download", &address]);
    }
    assert!(!app.is_ready());
    assert!(!app.bundle("app-old").is_null(), "a Bundle was pruned before all of the commit was read");

    drop(server);
    app.until_says(&["cannot be downloaded"]);
    app.repo.remove(&charts.map(|(name, _)| name));
    until("the Bundle is pruned", || app.bundle("app-old").is_null());
}

#[test]
fn bundles_behind_a_hanging_webhook_leave_workers_for_another_git_repo() {
    let world = World::private(1);
    let (_server, address) = mute_server();
    let webhook = json!({
        "name": "mute.example.test",
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]}],
        "objectSelector": {"matchLabels": {"slow": "true"}},
        "clientConfig": {"url": format!("https://{address}/")},
        "timeoutSeconds": 30,
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    });
    world.target("one").create("ValidatingWebhookConfiguration", "mute", json!({"webhooks": [webhook]}));

    let slow = world.app("slow");
    for index in 0..120 {
        let name = format!("s{index}");
        let manifest = with(config_map(&name, "1"), json!({"metadata": {"labels": {"slow": "true"}}}));
        slow.repo.write(folder(&name, "", manifest));
    }
    slow.deploy(files! {}, json!({}));
    until("all have reached the cluster's queue", || {
        slow.gitrepo()["status"]["summary"]["desiredReady"] == 120
            && !slow.bundle_deployment("one", "slow-s99").is_null()
    });

    let quick = world.app("quick");
    quick.deploy(files! {"a.yaml" => config_map("a", "1")}, json!({}));
    quick.until_ready();
    let begun = slow.one.list("Secret", "owner=helm").len();
    assert!(begun < 120, "the other GitRepo had to wait for all of them");
}

#[test]
fn a_bundle_that_cannot_fit_into_memory_says_so_and_the_others_take_turns() {
    let world = World::private_with(1, |settings| {
        settings.agent_values = json!({"extraEnv": [{"name": "MEMORY_LIMIT_MIB", "value": "128"}]});
    });
    let app = world.app("dense");
    app.one.apply(definition("Table", "dense.example.test"));
    let table = |name: &str, rows: usize| {
        let spec = json!({"spec": {"rows": vec![json!({"a": 1}); rows]}});
        folder(name, "", object("dense.example.test/v1", "Table", name, spec))
    };
    for name in ["a", "b", "c"] {
        app.repo.write(table(name, 12_000));
    }
    app.deploy(table("huge", 40_000), json!({}));
    app.until_counts(3, 4);
    app.until_says(&["dense-huge", "the agent is limited to 128 MiB"]);
}
