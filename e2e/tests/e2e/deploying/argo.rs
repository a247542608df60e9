//! Argo CD's hooks and sync waves.

use fleet_e2e::*;

use super::*;

fn argo(manifest: String, key: &str, value: &str) -> String {
    annotated(manifest, json!({format!("argocd.argoproj.io/{key}"): value}))
}

fn on(events: &str, manifest: String) -> String {
    argo(manifest, "hook", events)
}

fn in_wave(wave: i64, manifest: String) -> String {
    argo(manifest, "sync-wave", &wave.to_string())
}

fn with_generated_name(manifest: String, prefix: &str) -> String {
    with(manifest, json!({"metadata": {"name": null, "generateName": prefix}}))
}

fn job_uids(app: &App, prefix: &str) -> Vec<Value> {
    let mut jobs = app.one.list("Job", "");
    jobs.retain(|job| job["metadata"]["name"].as_str().unwrap().starts_with(prefix));
    jobs.iter().map(|job| job["metadata"]["uid"].clone()).collect()
}

#[test]
fn phases_and_waves_take_their_turns_across_restarts() {
    let world = World::private(1);
    let app = world.app("argo-turns");
    let restart = || {
        world.agent("one").kill();
        world.agent("one").start().unwrap();
    };
    let fleeting = with(job("seed", "task:1"), json!({"spec": {"ttlSecondsAfterFinished": 0}}));
    let all = with_generated_name(on("PreSync", job("schema", "task-endless:1")), "schema-")
        + &argo(on("PreSync", config_map("script", "1")), "hook-delete-policy", "HookSucceeded")
        + &in_wave(-1, fleeting)
        + &deployment("backend", "web-held:1")
        + &in_wave(1, on("Sync", job("page-up", "task-endless:1")))
        + &in_wave(2, deployment("frontend", "web-held:1"))
        + &on("PostSync", config_map("after", "1"))
        + &on("Skip", config_map("never", "1"))
        + &on("SyncFail", config_map("alarm", "1"))
        + &on("PreDelete", config_map("backup", "1"))
        + &on("PostDelete", config_map("farewell", "1"));
    app.deploy(files! {"all.yaml" => all}, json!({}));
    app.until_says(&["waiting for the PreSync hook", "schema-"]);
    assert!(app.one.exists("ConfigMap", "script") && !app.one.exists("Deployment", "backend"));
    let schema = job_uids(&app, "schema-");
    restart();
    app.one.set_pods("app=schema", Behaviour::Healthy);

    app.until_says(&["sync wave 1 waits for wave 0", "backend"]);
    restart();
    assert!(!app.one.exists("Job", "page-up"));
    app.one.set_pods("app=backend", Behaviour::Healthy);
    app.until_says(&["waiting for the Sync hook", "page-up"]);
    assert!(!app.one.exists("Deployment", "frontend"));
    app.one.set_pods("app=page-up", Behaviour::Healthy);
    app.until_says(&["PostSync hooks wait", "frontend"]);
    let exists =
        || ["script", "after", "never", "alarm", "backup", "farewell"].map(|name| app.one.exists("ConfigMap", name));
    assert_eq!(exists(), [true, false, false, false, false, false]);

    app.one.set_pods("app=frontend", Behaviour::Healthy);
    app.until_ready();
    assert_eq!(exists(), [false, true, false, false, false, false]);
    assert_eq!(job_uids(&app, "schema-"), schema);
    assert_eq!(app.one.revision(&app.name), deployed(1));
    app.one.helm(&["status", &app.name]).ok();

    app.delete();
    until_eq("the delete hooks have run", exists, [false, true, false, false, true, true]);
}

#[test]
fn a_newer_commit_supersedes_a_stuck_wave_and_pruning_comes_last() {
    let app = world().app("argo-stuck");
    app.deploy(files! {"all.yaml" => config_map("old", "1")}, json!({}));
    app.until_ready();
    let waves = |image| files! {"all.yaml" => deployment("web", image) + &in_wave(1, config_map("a", "1"))};
    app.commit(waves("web-absent:1"));
    app.until_says(&["sync wave 1 waits for wave 0", "ImagePullBackOff"]);
    assert!(app.one.exists("ConfigMap", "old") && !app.one.exists("ConfigMap", "a"));
    app.commit(waves("web:1"));
    app.until_ready();
    assert!(!app.one.exists("ConfigMap", "old") && app.one.exists("ConfigMap", "a"));
}

#[test]
fn an_invalid_object_of_a_later_wave_stops_the_first() {
    let app = world().app("argo-refused");
    let invalid = with(service("web"), json!({"spec": {"type": "Nonsense"}}));
    let all = deployment("web", "web:1") + &in_wave(1, invalid) + &on("SyncFail", config_map("alarm", "1"));
    app.deploy(files! {"all.yaml" => all}, json!({}));
    app.until_says(&["Nonsense"]);
    assert!(!app.one.exists("Deployment", "web") && !app.one.exists("ConfigMap", "alarm"));
}

#[test]
fn a_failed_hook_stops_the_deploy_and_runs_sync_fail() {
    let app = world().app("argo-failure");
    let migrate = argo(on("PreSync", job("migrate", "task-failing:1")), "hook-delete-policy", "HookFailed");
    let all = migrate + &on("SyncFail", job("alarm", "task-endless:1")) + &config_map("a", "1");
    app.deploy(files! {"all.yaml" => all}, json!({}));
    app.until_says(&["migrate", "failed", "waiting for the SyncFail hook"]);
    app.one.set_pods("app=alarm", Behaviour::Healthy);
    app.until_says(&["PreSync hook", "migrate", "code 1", "next attempt at"]);
    until("the failed hook is deleted", || !app.one.exists("Job", "migrate"));
    assert!(!app.one.exists("ConfigMap", "a"));
}

#[test]
fn generated_hooks_of_a_chart_run_at_each_deploy_and_do_not_pile_up() {
    let app = world().app("argo-generated");
    let hooks = with_generated_name(on("PostSync", job("argo", "task:1")), "run-argo-")
        + &with_generated_name(hook(job("helm", "task:1"), "pre-install,pre-upgrade"), "run-helm-");
    app.deploy(chart("", "", files! {"hooks.yaml" => hooks, "a.yaml" => config_map("a", "1")}), json!({}));
    app.until_ready();
    let first = job_uids(&app, "run-");
    app.commit(files! {"templates/a.yaml" => config_map("a", "2")});
    app.until_ready();
    let second = job_uids(&app, "run-");
    assert_eq!((first.len(), second.len()), (2, 2));
    assert!(second.iter().all(|uid| !first.contains(uid)));
}

#[test]
fn an_object_that_becomes_a_hook_stays_until_it_leaves_git() {
    let app = world().app("argo-former");
    let [key, skipped, work] = [secret("key", "1"), config_map("skipped", "1"), job("work", "task:1")];
    app.deploy(files! {"all.yaml" => key.clone() + &skipped + &work, "a.yaml" => config_map("a", "1")}, json!({}));
    app.until_ready();
    let uids =
        || [("Secret", "key"), ("ConfigMap", "skipped"), ("Job", "work")].map(|(kind, name)| app.one.uid(kind, name));
    let before = uids();

    let fleeting = |manifest| argo(on("PreSync", manifest), "hook-delete-policy", "BeforeHookCreation,HookSucceeded");
    app.commit(files! {"all.yaml" => fleeting(key) + &on("Skip", skipped) + &fleeting(work)});
    app.until_ready();
    assert_eq!(uids(), before);

    app.commit(files! {"a.yaml" => config_map("a", "2")});
    app.until_ready();
    assert_eq!(uids()[..2], before[..2]);
    assert_ne!(uids()[2], before[2], "from now on the Job runs at each deploy");

    app.commit(files! {"all.yaml" => config_map("b", "1")});
    app.until_ready();
    assert!(!app.one.exists("Secret", "key") && !app.one.exists("ConfigMap", "skipped"));
}

#[test]
fn a_namespace_comes_before_the_hooks_and_waves_that_need_it() {
    let app = world().app("argo-parents");
    let namespace = |name| in_wave(5, object("v1", "Namespace", name, json!({})));
    let within = |name: &str| with(config_map("a", "1"), json!({"metadata": {"namespace": name}}));
    let all = namespace("argo-hooked")
        + &namespace("argo-early")
        + &on("PreSync", within("argo-hooked"))
        + &within("argo-early");
    app.deploy(options(&app, "") + files! {"all.yaml" => all}, unconfined());
    app.until_ready();
    assert_eq!(["argo-hooked", "argo-early"].map(|name| app.one.within(name).value("a")), ["1", "1"]);
}

#[test]
fn an_atomic_rollback_runs_the_hooks_and_waves_of_the_revision_that_it_restores() {
    let app = world().app("argo-undone");
    let version = |number: &str, image: &str, last: String| {
        let all = on("PreSync", config_map("before", number))
            + &deployment("web", image)
            + &in_wave(1, on("Sync", config_map("during", number)))
            + &in_wave(2, config_map("late", number))
            + &on("PostSync", config_map("after", number))
            + &last;
        files! {"fleet.yaml" => "helm: {atomic: true}", "all.yaml" => all}
    };
    let values = || ["before", "during", "late", "after"].map(|name| app.one.value(name));
    app.deploy(version("1", "web:1", String::new()), json!({}));
    app.until_ready();

    app.commit(version("2", "web:2", in_wave(1, on("PostSync", job("check", "task-endless:1")))));
    app.until_says(&["waiting for the PostSync hook", "check"]);
    assert_eq!(values(), ["2"; 4]);
    // A paused Deployment cannot return to its old pods, so the rollback has to wait for it.
    app.one.patch("Deployment", "web", json!({"spec": {"paused": true}}));
    app.one.set_pods("app=check", Behaviour::Failing);
    app.until_says(&["sync wave 1 waits for wave 0"]);
    assert_eq!(values(), ["1", "2", "2", "2"]);

    app.one.patch("Deployment", "web", json!({"spec": {"paused": null}}));
    app.until_says(&["rolled back to revision 1", "next attempt at"]);
    assert_eq!((values(), app.one.revision(&app.name)), (["1"; 4].map(String::from), deployed(3)));
}

#[test]
fn a_wave_that_stays_unhealthy_does_not_stop_a_rollback() {
    let app = world().app("argo-overdue");
    let version = |seconds: u32, value: &str| {
        let options = format!("helm: {{atomic: true, timeoutSeconds: {seconds}}}");
        files! {"fleet.yaml" => options, "all.yaml" => deployment("web", "web:1") + &in_wave(1, config_map("late", value))}
    };
    app.deploy(version(600, "1"), json!({}));
    app.until_ready();
    app.one.set_pods("app=web", Behaviour::Unready);
    until("the pod is unready", || !app.is_ready());
    let early = files! {"all.yaml" => config_map("late", "2") + &deployment("web", "web:1")};
    app.commit(version(1, "2") + early);
    app.until_says(&["rolled back to revision 1"]);
    assert_eq!((app.one.value("late"), app.one.revision(&app.name)), ("1".to_owned(), deployed(3)));
}

#[test]
fn replace_removes_the_fields_of_others_from_its_object_alone() {
    let app = world().app("argo-replace");
    let version = |value| {
        files! {"all.yaml" => argo(config_map("whole", value), "sync-options", "Replace=true") + &config_map("part", value)}
    };
    app.deploy(version("1"), json!({}));
    app.until_ready();
    let uid = app.one.uid("ConfigMap", "whole");
    for name in ["whole", "part"] {
        app.one.patch("ConfigMap", name, json!({"data": {"added": "1"}}));
    }
    app.commit(version("2"));
    app.until_ready();
    let data = ["whole", "part"].map(|name| app.one.get("ConfigMap", name)["data"].take());
    assert_eq!(data, [json!({"value": "2"}), json!({"value": "2", "added": "1"})]);
    assert_eq!(app.one.uid("ConfigMap", "whole"), uid);
}

#[test]
fn a_kind_that_an_earlier_wave_brings_may_be_missing_only_on_request() {
    let app = world().app("argo-missing");
    let group = "argo-missing.example.com";
    let widget = in_wave(1, object(&format!("{group}/v1"), "Widget", "late", json!({})));
    let with_operator = |widget: &str| files! {"all.yaml" => deployment("operator", "web-held:1") + widget};
    app.deploy(options(&app, "") + with_operator(&widget), unconfined());
    app.until_says(&["Widget", group]);
    assert!(!app.one.exists("Deployment", "operator"));

    app.commit(with_operator(&argo(widget, "sync-options", "SkipDryRunOnMissingResource=true")));
    app.until_says(&["sync wave 1 waits for wave 0"]);
    kubectl_with(&app, &["create"], &definition("Widget", group)).ok();
    app.one.set_pods("app=operator", Behaviour::Healthy);
    app.until_ready();
    app.one.kubectl(&["get", &format!("widgets.{group}"), "late"]).ok();
}
