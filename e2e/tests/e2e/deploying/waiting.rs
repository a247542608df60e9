//! `timeoutSeconds`, `waitForJobs` and `atomic`.

use fleet_e2e::*;

use super::*;

#[test]
fn a_timeout_names_its_cause_and_is_not_final() {
    let app = world().app("wait-timeout");
    let manifests = deployment("web", "web-huge:1") + &hook(config_map("after", "1"), "post-install");
    app.deploy(files! {"fleet.yaml" => "helm: {timeoutSeconds: 1}", "all.yaml" => manifests}, json!({}));
    app.until_says(&["timed out after 1s", "Insufficient cpu"]);
    assert!(!app.one.exists("ConfigMap", "after"));
    app.one.set_pods("app=web", Behaviour::Healthy);
    app.until_ready();
    assert_eq!((app.one.exists("ConfigMap", "after"), app.one.revision(&app.name)), (true, deployed(1)));
}

#[test]
fn the_wait_includes_jobs_only_on_request_and_a_fix_overtakes_it() {
    let app = world().app("wait-jobs");
    let options = |wait: bool| files! {"fleet.yaml" => format!("helm: {{timeoutSeconds: 600, waitForJobs: {wait}}}")};
    app.deploy(options(true) + files! {"job.yaml" => job("seed", "task-endless:1")}, json!({}));
    app.until_says(&["waiting up to 600s", "seed"]);
    assert_eq!(app.one.revision(&app.name), (1, "pending-install".to_owned()));
    app.commit(options(false));
    until_eq("the wait is over", || app.one.revision(&app.name), deployed(2));
}

#[test]
fn an_atomic_upgrade_is_rolled_back() {
    let app = world().app("wait-atomic");
    let options = |seconds: u32| files! {"fleet.yaml" => format!("helm: {{atomic: true, timeoutSeconds: {seconds}}}")};
    app.deploy(options(600) + files! {"all.yaml" => config_map("a", "1")}, json!({}));
    app.until_ready();
    app.commit(options(1) + files! {"all.yaml" => config_map("a", "2") + &deployment("web", "web-absent:1")});
    app.until_says(&["timed out", "rolled back to revision 1", "next attempt at"]);
    assert_eq!((app.one.value("a"), app.one.exists("Deployment", "web")), ("1".to_owned(), false));
    assert_eq!(app.one.revision(&app.name), deployed(3));

    app.commit(options(600) + files! {"all.yaml" => config_map("a", "1")});
    app.until_ready();
    assert_eq!(app.one.revision(&app.name), deployed(3));
}

#[test]
fn an_atomic_install_is_uninstalled() {
    let app = world().app("wait-install");
    app.deploy(files! {"fleet.yaml" => "helm: {atomic: true, timeoutSeconds: 1}", "web.yaml" => deployment("web", "web-absent:1")}, json!({}));
    app.until_says(&["timed out", "uninstalled"]);
    assert!(!app.one.exists("Deployment", "web"));
    app.commit(files! {"fleet.yaml" => "helm: {atomic: true}", "web.yaml" => deployment("web", "web:2")});
    app.until_ready();
}

#[test]
fn an_atomic_failure_deletes_nothing_that_was_there_before() {
    let app = world().app("wait-adopted");
    let atomic = |seconds: u32| format!("helm: {{atomic: true, timeoutSeconds: {seconds}}}");
    let kept = folder("kept", "keepResources: true", config_map("kept", "1"));
    let pair = folder("from", "", config_map("moves", "1")) + folder("to", &atomic(600), config_map("stays", "1"));
    app.deploy(kept + pair, json!({}));
    app.until_ready();
    let uids = || ["kept", "moves"].map(|name| app.one.uid("ConfigMap", name));
    let before = uids();
    app.repo.remove(&["kept/fleet.yaml", "kept/all.yaml"]);
    until_eq("the release goes", || app.one.revision("wait-adopted-kept").0, 0);

    let with_image = |seconds, image| {
        let workload = |name| config_map(name, "1") + &deployment(name, image);
        folder("kept", &atomic(seconds), workload("kept")) + folder("to", &atomic(seconds), workload("moves"))
    };
    app.commit(with_image(1, "web-absent:1") + folder("from", "", config_map("other", "1")));
    ["wait-adopted-kept", "wait-adopted-to"].iter().for_each(|bundle| until_agent_says(&app, bundle, "timed out"));
    app.commit(with_image(600, "web:1"));
    app.until_ready();
    assert_eq!(uids(), before);
}
