//! What a commit may ask for.

use fleet_crds::labels;
use fleet_e2e::*;

use super::{Teams, in_blue};
use crate::encryption::{encrypt, new_key};

pub fn copy_a_secret_of_the_hub(Teams { red, .. }: &Teams) {
    red.hub.apply(secret("git-key", "private"));
    red.commit(files! {"fleet.yaml" => "downstreamResources: [{kind: Secret, name: git-key}]"});
    red.until_says(&["git-key", "lacks the label", labels::OFFERED]);
    assert!(!red.one.exists("Secret", "git-key"));

    red.hub.patch("Secret", "git-key", json!({"metadata": {"labels": {labels::OFFERED: "true"}}}));
    until("the offered Secret is copied", || red.one.exists("Secret", "git-key"));
}

pub fn deploy_as_another_account(Teams { red, .. }: &Teams) {
    red.edit(json!({"serviceAccount": "tenant-blue"}));
    red.until_says(&["disallowed serviceAccount tenant-blue"]);

    for account in ["tenant-blue", AGENT] {
        let customization = format!("targetCustomizations: [{{clusterSelector: {{}}, serviceAccount: {account}}}]");
        let options = format!("defaultNamespace: red\n{customization}");
        red.commit(files! {"fleet.yaml" => options, "stray.yaml" => in_blue(account)});
        red.edit(json!({"serviceAccount": null, "targetNamespace": null}));
        red.until_says(&["forbidden", &format!("\"{account}\""), "cattle-fleet-system:tenant-red"]);
    }
}

pub fn override_the_targets(Teams { red, .. }: &Teams) {
    until("it has left the other cluster", || !red.two.exists("ConfigMap", "own"));
    red.commit(files! {"fleet.yaml" => "overrideTargets: [{clusterName: two}]"});
    red.until_says(&["overrideTargets reaches the cluster two", "allowOverrideTargets"]);
    assert!(red.one.exists("ConfigMap", "own") && !red.two.exists("ConfigMap", "own"));

    red.edit(json!({"allowOverrideTargets": true}));
    until("it is allowed", || red.two.exists("ConfigMap", "own"));
}

pub fn decrypt_the_other_teams_file(Teams { red, .. }: &Teams) {
    let (key, recipient) = new_key();
    let keys = red.one.within(SYSTEM_NAMESPACE);
    for name in ["sops-age", "sops-age-tenant-blue"] {
        keys.create("Secret", name, json!({"stringData": {"keys.txt": key}}));
    }
    red.commit(files! {"login.yaml" => encrypt(&recipient, &secret("login", "blue's password"))});
    red.until_says(&[&recipient, "sops-age-tenant-red"]);
    assert!(!red.one.exists("Secret", "login"));

    keys.create("Secret", "sops-age-tenant-red", json!({"stringData": {"keys.txt": key}}));
    until("its own key opens the file", || red.one.exists("Secret", "login"));
}

pub fn push_a_new_master(Teams { red, .. }: &Teams) {
    red.edit(json!({"branch": null}));
    until("the branch is noted", || {
        red.gitrepo()["metadata"]["annotations"][labels::annotation::DEFAULT_BRANCH].is_string()
    });
    red.repo.git(&["checkout", "--detach"]);
    let unreviewed = red.commit(files! {"own.yaml" => config_map("own", "unreviewed")});
    red.repo.git(&["checkout", "main"]);
    red.repo.git(&["branch", "master", &unreviewed]);

    red.commit(files! {"own.yaml" => config_map("own", "reviewed")});
    red.until_ready();
    assert_eq!(red.one.value("own"), "reviewed");
}

/// A bundle that waits for a dependency says beforehand what it will want, and that is not pruned.
pub fn want_the_other_teams_object(Teams { red, world, .. }: &Teams) {
    let other = world.app("blue-extra");
    let in_default = |name| with(config_map(name, "1"), json!({"metadata": {"namespace": "default"}}));
    let files = files! {"a.yaml" => in_default("staying"), "b.yaml" => in_default("leaving")};
    other.deploy(files, unconfined());
    other.until_ready();
    red.commit(files! {
        "fleet.yaml" => "defaultNamespace: red",
        "waiting/fleet.yaml" => "defaultNamespace: red\ndependsOn: [{name: never}]",
        "waiting/a.yaml" => in_default("leaving"),
    });
    red.edit(unconfined());
    red.until_says(&["never"]);

    other.repo.remove(&["b.yaml"]);
    until("it is pruned", || !other.one.within("default").exists("ConfigMap", "leaving"));
}
