//! From a new tag to a commit. `gitea::image_updates` does the same with a real host and a real registry.

mod commits;
mod registry;
mod scans;

use fleet_e2e::*;

use self::registry::Registry;
use super::lone_app;

/// The ImageScan of the first entry in the app's root folder.
const SCAN: &str = "imagescan-app-0";

/// An app whose repository takes pushes into its working tree.
fn writable_app(workspace: &str) -> App {
    let app = lone_app(workspace);
    app.repo.git(&["config", "http.receivepack", "true"]);
    app.repo.git(&["config", "receive.denyCurrentBranch", "updateInstead"]);
    app
}

fn scanning(registry: &Registry) -> Files {
    let scan = json!({"tagName": "web", "image": registry.image(), "interval": "1s"});
    files! {"fleet.yaml" => json!({"imageScans": [scan]}).to_string()}
}

/// A ConfigMap with one marked value.
pub fn marked(value: &str, marker: &str) -> String {
    let head = "apiVersion: v1\r\nkind:   ConfigMap\r\nmetadata: {name: web}  # stays\r\ndata:\r\n";
    format!("\u{feff}{head}  value: {value} # {{\"$imagescan\": \"{marker}\"}}")
}

/// The part of a GitRepo's spec that lets the hub push.
pub fn committing() -> Value {
    json!({"imageScanInterval": "1s", "imageScanCommit": {"authorName": "Bot", "authorEmail": "bot@example.test"}})
}

#[track_caller]
fn until_file_is(app: &App, branch: &str, expected: &str) {
    let content = || run(git().current_dir(&app.repo.folder).args(["show", &format!("{branch}:web.yaml")])).stdout;
    until_eq("the file in git", content, expected);
}

#[track_caller]
fn until_synced(app: &App) {
    until_eq("ImageSynced", || condition(&app.gitrepo(), "ImageSynced")["status"].take(), "True");
}

#[track_caller]
fn until_scan_says(hub: &Kube, name: &str, words: &str) {
    let says = || condition(&hub.get("ImageScan", name), "Ready")["message"].to_string();
    until(&format!("the ImageScan {name} says {words}"), || says().contains(words));
}

#[track_caller]
fn until_found(hub: &Kube, name: &str, tag: &str) {
    until_eq("the newest tag", || hub.get("ImageScan", name)["status"]["latestTag"].take(), tag);
}
