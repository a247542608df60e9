//! What a page shows when the hub, its controller or the dashboard itself is gone.

use std::net::Ipv4Addr;

use fleet_e2e::*;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use super::{as_reader, dev_and_prod, open, until_prints};

#[test]
fn without_a_controller_nothing_is_green_even_for_a_user_of_one_namespace() {
    check_a_stopped_controller(true);
}

#[test]
fn a_stopped_controller_is_noticed_although_it_elected_no_leader() {
    check_a_stopped_controller(false);
}

fn check_a_stopped_controller(elects_a_leader: bool) {
    let world = World::private_with(0, |settings| settings.leader_election = elects_a_leader);
    let workspace = world.workspace("stopped");
    let _clusters = dev_and_prod(&workspace);
    let app = workspace.app("shop");
    app.deploy(files! {"a.yaml" => config_map("a", "1")}, json!({}));
    app.until_ready();
    let reader = as_reader(&workspace.hub);
    let dashboard = Dashboard::start(&world, "stopped", &reader, &[]);
    let browser = Browser::start(&world);
    browser.open(&dashboard.link);
    browser.until_shows("h1", "2 of 2");

    assert!(world.controller().terminate().success());
    app.hub.patch_status("Cluster", "prod", json!({"agent": {"checkinInterval": "1s"}}));
    browser.until_shows(".banner.hub", "no controller has led");
    browser.until_shows("h1", "0 of 2");
    browser.until_shows(".finding.offline", "prod");
    assert_eq!(browser.texts("main .ready, .pulse .live"), [""; 0]);
    until_prints(&reader, &["status"], &["Unknown", "Offline", "The controller is not running"]);
    for arguments in [&["status"][..], &["get", "cluster/prod"], &["wait", "shop", "--timeout=1s"]] {
        let said = reader.fleetctl(arguments).stderr;
        assert!(said.contains("the controller") && said.contains("stopped"), "{arguments:?}: {said}");
    }
    assert_eq!(reader.fleetctl(&["why", "cluster/dev"]).code, 3);
    let versions = app.hub.fleetctl(&["versions"]);
    assert!(
        versions.stderr.contains("the controller stopped") && versions.stdout.contains("2 not ready"),
        "{versions:?}"
    );
    until_prints(&app.hub, &["doctor"], &["no controller has led"]);

    world.controller().start().unwrap();
    until("the page is live again", || browser.text(".pulse").contains("Live"));
    browser.until_shows("h1", "1 of 2");
}

#[test]
fn after_a_restart_the_open_tab_asks_for_the_new_link() {
    let workspace = world().workspace("page-restart");
    let port = Port::reserve().unwrap();
    let listen = format!("--listen=127.0.0.1:{}", port.number());
    let first = Dashboard::start(world(), "page-restart", &workspace.hub, &[&listen]);
    let browser = Browser::start(world());
    browser.open(&first.link);
    browser.until_shows(".pulse", "Live");

    first.process.kill();
    browser.until_shows(".banner.lost", "open the new link");
    let second = Dashboard::start(world(), "page-restart-second", &workspace.hub, &[&listen]);
    browser.until_shows(".banner.refused", "The dashboard was restarted. Open the new link");
    assert_eq!(browser.text(".banner.lost"), "");
    browser.open(&second.link);
    browser.until_shows(".pulse", "Live");
}

#[test]
fn a_lost_connection_is_shown_until_it_is_back() {
    let workspace = world().workspace("page-lost");
    let cluster = workspace.cluster("north", json!({}));
    let app = workspace.app("shop");
    app.deploy(files! {"a.yaml" => config_map("a", "1")}, json!({}));
    cluster.report_ready("shop");
    let (is_up, hub) = through_a_relay(&workspace.hub);
    let (dashboard, browser) = open("page-lost", &hub, "/");
    browser.until_shows("h1", "1 of 1");
    let is_grey = || browser.run("return getComputedStyle(document.querySelector('main')).filter") != "none";
    assert!(!is_grey());

    is_up.send_replace(false);
    browser.until_shows(".banner.hub", "Connection to the hub lost");
    assert!(is_grey());
    cluster.report("shop", json!({"ready": false}));
    is_up.send_replace(true);
    browser.until_shows("h1", "0 of 1");
    until("the colours are back", || !is_grey());

    dashboard.process.kill();
    browser.until_shows(".banner.lost", "Connection lost");
    assert!(is_grey());
}

/// The same hub, over a link that the test can cut.
fn through_a_relay(hub: &Kube) -> (watch::Sender<bool>, Kube) {
    let kubeconfig = std::fs::read_to_string(hub.kubeconfig()).unwrap();
    let config: Value = serde_yaml::from_str(&kubeconfig).unwrap();
    let server = config["clusters"][0]["cluster"]["server"]
        .as_str()
        .unwrap()
        .trim_start_matches("https://")
        .trim_end_matches('/')
        .to_owned();
    let listener = block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).unwrap();
    let relayed = hub.with_kubeconfig(kubeconfig.replace(&server, &listener.local_addr().unwrap().to_string()));
    let (sender, is_up) = watch::channel(true);
    let relay = async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let (mut is_up, mut server) = (is_up.clone(), TcpStream::connect(&server).await.unwrap());
            tokio::spawn(async move {
                tokio::select! {
                    biased;
                    _ = is_up.wait_for(|is_up| !is_up) => {}
                    _ = tokio::io::copy_bidirectional(&mut client, &mut server) => {}
                }
            });
        }
    };
    block_on(async { drop(tokio::spawn(relay)) });
    (sender, relayed)
}
