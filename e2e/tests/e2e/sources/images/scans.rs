//! What the hub asks of a registry.

use base64::prelude::*;
use fleet_e2e::*;

use super::registry::Registry;
use super::{until_found, until_scan_says};
use crate::sources::put_secret;

fn create_scan(hub: &Kube, name: &str, spec: Value) {
    hub.create("ImageScan", name, json!({"spec": merged(json!({"interval": "1h"}), &spec)}));
}

#[test]
fn one_listing_of_all_pages_serves_every_scan_of_an_image() {
    let registry = Registry::start(&["1.9.0", "latest", "2.0.0", "1.10.0", "3.0.0-rc1"]);
    let hubs = ["scans-a", "scans-b"].map(|name| world().workspace(name).hub);
    let policies = [
        ("default", json!({}), "2.0.0"),
        ("range", json!({"semver": {"range": "1.x"}}), "1.10.0"),
        ("prerelease", json!({"semver": {"range": ">=0.0.0-0"}}), "3.0.0-rc1"),
        ("alphabet", json!({"alphabetical": {}}), "latest"),
    ];
    for hub in &hubs {
        for (name, policy, _) in &policies {
            create_scan(hub, name, json!({"image": registry.image(), "policy": policy}));
        }
    }
    for hub in &hubs {
        policies.iter().for_each(|(name, _, tag)| until_found(hub, name, tag));
    }
    create_scan(&hubs[0], "none", json!({"image": registry.image(), "policy": {"semver": {"range": "9.x"}}}));
    until_scan_says(&hubs[0], "none", "no tag that the policy allows");
    assert_eq!(registry.listings(), 1);
}

#[test]
fn a_rate_limit_holds_for_every_image_of_the_registry() {
    let registry = Registry::start(&["1.0.0"]);
    registry.state.lock().is_rate_limited = true;
    let hub = world().workspace("scans-limited").hub;
    for name in ["a", "b"] {
        create_scan(&hub, name, json!({"image": format!("{}/{name}", registry.address), "interval": "1s"}));
        until_scan_says(&hub, name, "rate limit");
    }
    create_scan(&hub, "c", json!({"image": format!("{}/c", registry.address), "interval": "1s"}));
    until("it is asked again", || registry.state.lock().refusals.len() > 3);
    registry.state.lock().is_rate_limited = false;
    for name in ["a", "b", "c"] {
        until_found(&hub, name, "1.0.0");
        hub.delete("ImageScan", name);
    }
    assert_eq!(registry.state.lock().early_requests, 0);
}

#[test]
fn a_secret_goes_only_to_the_registry_that_it_lists_and_a_policy_limits_both() {
    let [own, other] = [(); 2].map(|()| Registry::start(&["1.0.0"]));
    for registry in [&own, &other] {
        registry.state.lock().wants_credential = true;
    }
    let hub = world().workspace("scans-secret").hub;
    create_scan(&hub, "own", json!({"image": own.image(), "secretRef": {"name": "pull"}}));
    until_scan_says(&hub, "own", "does not exist");
    let config = json!({"auths": {&own.address: {"username": "me", "password": "pull-password"}}});
    put_secret(&hub, "pull", json!({".dockerconfigjson": config.to_string()}));
    until_found(&hub, "own", "1.0.0");
    assert_eq!(own.state.lock().credentials[0], format!("Basic {}", BASE64_STANDARD.encode("me:pull-password")));

    // What one credential has listed is not shown to a scan without it.
    create_scan(&hub, "anonymous", json!({"image": own.image()}));
    until_scan_says(&hub, "anonymous", "asks for a credential");
    put_secret(&hub, "git", json!({"username": "me", "password": "git-password"}));
    for (secret, words) in [("pull", "has no login for"), ("git", "lacks the key .dockerconfigjson")] {
        create_scan(&hub, secret, json!({"image": other.image(), "secretRef": {"name": secret}}));
        until_scan_says(&hub, secret, words);
    }
    assert_eq!(other.state.lock().credentials, Vec::<String>::new());

    hub.create("Policy", "limits", json!({"gitRepo": {"allowedRepoPatterns": ["https://git.example.test/.*"]}}));
    until_scan_says(&hub, "own", "disallowed image");
    let limits =
        json!({"allowedImagePatterns": [format!("{}/shop/.*", own.address)], "allowedClientSecretNames": ["git"]});
    hub.patch("Policy", "limits", json!({"gitRepo": limits}));
    until_scan_says(&hub, "own", "disallowed secretRef");
    hub.patch("Policy", "limits", json!({"gitRepo": {"allowedClientSecretNames": null}}));
    until("the scan runs", || condition(&hub.get("ImageScan", "own"), "Ready")["status"] == "True");
    hub.delete("ImageScan", "anonymous");
}

#[test]
fn a_new_hub_scans_and_an_upgrade_does_not_begin_to() {
    let hub = world().workspace("scans-chart").hub;
    let chart = format!("{}/../charts/fleet", env!("CARGO_MANIFEST_DIR"));
    let scans = |flags: &[&str]| {
        let template = ["template", "fleet", &chart, "--dry-run=server", "--take-ownership"];
        hub.helm(&[&template, flags].concat()).ok().contains("\"imageScanEnabled\": true")
    };
    assert!(scans(&[]) && !scans(&["--set=imagescan.enabled=false"]));
    hub.create("ConfigMap", "fleet-controller", json!({"data": {"config": "{}"}}));
    assert!(!scans(&[]) && scans(&["--set=imagescan.enabled=true"]));
    hub.patch("ConfigMap", "fleet-controller", json!({"data": {"config": "{\"imageScanEnabled\": true}"}}));
    assert!(scans(&[]));
}
