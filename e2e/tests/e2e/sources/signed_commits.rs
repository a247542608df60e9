//! GitRepos that require signed commits and tags. The forms of keys are tested in `fleet-signatures`.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use fleet_e2e::*;
use fleet_sandbox::programs::{self, GPG, SSH_KEYGEN};

use super::{folders, holds, lone_app, put_secret, until_fails};

/// Somebody with a key, for whom git signs.
pub struct Developer {
    pub public_key: String,
    home: PathBuf,
    format: &'static str,
    key: String,
}

impl Developer {
    pub fn with_ssh_key(name: &str) -> Self {
        let home = world().scratch();
        let key = home.join("key").display().to_string();
        let mut keygen = Command::new(programs::find(&SSH_KEYGEN).unwrap());
        run(keygen.args(["-t", "ed25519", "-N", "", "-C", name, "-f", &key])).ok();
        Self { public_key: fs::read_to_string(format!("{key}.pub")).unwrap(), home, format: "ssh", key }
    }

    /// gpg's agent ends when its folder goes.
    fn with_openpgp_key(name: &str) -> Self {
        let home = world().scratch();
        let gpg = |arguments: &[&str]| {
            let mut gpg = Command::new(programs::find(&GPG).unwrap());
            run(gpg.env("GNUPGHOME", &home).args(["--batch", "--passphrase="]).args(arguments)).ok()
        };
        gpg(&["--quick-generate-key", name, "ed25519", "sign"]);
        Self { public_key: gpg(&["--armor", "--export"]), home, format: "openpgp", key: name.into() }
    }

    pub fn commit(&self, app: &App, files: Files) -> String {
        app.repo.write(files);
        app.repo.git(&["add", "--all"]);
        self.git(app, &["commit", "--gpg-sign", "--allow-empty", "--message=Change the files"]);
        app.repo.head()
    }

    fn tag(&self, app: &App, name: &str) {
        self.git(app, &["tag", "--force", "--sign", "--message=Release", name]);
    }

    fn git(&self, app: &App, arguments: &[&str]) {
        let mut git = git();
        git.current_dir(&app.repo.folder).env("GNUPGHOME", &self.home);
        git.env("PATH", programs::search_path(&[GPG, SSH_KEYGEN]).unwrap());
        git.args(["-c", &format!("gpg.format={}", self.format), "-c", &format!("user.signingkey={}", self.key)]);
        run(git.args(arguments)).ok();
    }
}

fn value(text: &str) -> Files {
    files! {"cm.yaml" => config_map("cm", text)}
}

fn signer(app: &App) -> Value {
    app.gitrepo()["status"]["signatures"][0]["signer"].take()
}

#[test]
fn only_what_a_trusted_key_signed_is_deployed() {
    let app = world().app("signed-commits");
    let ana = Developer::with_ssh_key("ana@example.test");
    let bo = Developer::with_openpgp_key("Bo <bo@example.test>");
    let good = ana.commit(&app, value("first"));
    app.create(json!({"verify": {"secretName": "commit-signers"}}));
    until_fails(&app, &[r#""commit-signers" (verify.secretName) does not exist"#]);
    put_secret(&app.hub, "commit-signers", json!({"ana.pub": ana.public_key}));
    app.until_ready();
    assert_eq!(signer(&app), "ana@example.test");
    assert!(app.fleetctl(&["why", &app.name]).ok().contains("is signed by ana@example.test (SHA256:"));

    let unsigned = app.commit(value("unsigned"));
    until_fails(&app, &[&format!("commit {unsigned:.12} is not signed")]);
    assert_eq!(condition(&app.gitrepo(), "Ready")["reason"], "Unverified");
    let why = app.fleetctl(&["why", &app.name]).stdout;
    assert!(why.contains("A required signature is missing") && why.contains("is not signed"), "{why}");

    // The signature of the good commit, on the files of the unsigned one.
    let tree = |commit: &str| app.repo.git(&["rev-parse", &format!("{commit}^{{tree}}")]);
    let altered = app.repo.git(&["cat-file", "commit", &good]).replace(&tree(&good), &tree(&unsigned));
    let file = world().scratch().join("commit");
    fs::write(&file, altered + "\n").unwrap();
    let altered = app.repo.git(&["hash-object", "-w", "-t", "commit", file.to_str().unwrap()]);
    app.repo.git(&["reset", "--hard", &altered]);
    until_fails(&app, &["does not match its signature by ana@example.test"]);

    bo.commit(&app, value("second"));
    until_fails(&app, &["is signed by the unknown key"]);
    assert_eq!((app.gitrepo()["status"]["commit"].take(), app.one.value("cm")), (good.into(), "first".into()));
    put_secret(&app.hub, "commit-signers", json!({"bo.asc": bo.public_key}));
    app.until_ready();
    assert_eq!((signer(&app), app.one.value("cm")), ("Bo <bo@example.test>".into(), "second".into()));

    put_secret(&app.hub, "commit-signers", json!({"bo.asc": ""}));
    until_fails(&app, &["is signed by the unknown key"]);
    assert_eq!(app.one.value("cm"), "second");
}

#[test]
fn a_tag_counts_once_it_is_signed_and_only_under_its_own_name() {
    let app = lone_app("signed-tags");
    let ana = Developer::with_ssh_key("ana");
    put_secret(&app.hub, "signers", json!({"keys": ana.public_key}));
    app.commit(value("first"));
    app.repo.git(&["tag", "v1"]);
    app.create(json!({"revision": "v1", "verify": {}}));
    until_fails(&app, &["verify requires nothing"]);
    app.edit(json!({"verify": {"secretName": "signers"}}));
    until_fails(&app, &[r#"is not signed, nor is the tag "v1""#]);
    ana.tag(&app, "v1");
    app.until_ready();
    assert_eq!(app.gitrepo()["status"]["signatures"][0]["subject"], "tag v1");

    app.repo.git(&["update-ref", "refs/tags/v2", "refs/tags/v1"]);
    app.edit(json!({"revision": "v2"}));
    until_fails(&app, &["tag v2 is signed by ana", r#"under the name "v1""#]);
    ana.commit(&app, value("second"));
    app.repo.git(&["tag", "v3"]);
    app.edit(json!({"revision": "v3", "verify": {"requireSignedTag": true}}));
    until_fails(&app, &["requireSignedTag"]);
    assert!(holds(&app, "app", "first"));
}

#[test]
fn a_policy_binds_at_once_and_the_tenants_keys_do_not_lift_it() {
    let app = lone_app("signed-by-policy");
    let ana = Developer::with_ssh_key("ana");
    let tenant = Developer::with_ssh_key("tenant");
    put_secret(&app.hub, "own", json!({"keys": format!("{}{}", tenant.public_key, ana.public_key)}));
    tenant.commit(&app, folders(&["a", "b"], "first"));
    app.create(json!({"verify": {"secretName": "own"}}));
    app.until_ready();

    app.hub.create("Policy", "signed", json!({"verify": {"gitKeys": [ana.public_key]}}));
    until_fails(&app, &["unknown key", r#"the Policy "signed""#]);
    app.edit(json!({"verify": null}));
    app.commit(folders(&["a"], "second"));
    until_fails(&app, &["is not signed"]);
    assert!(holds(&app, "app-a", "first"));
    let untouched = app.bundle("app-b")["metadata"]["generation"].take();
    ana.commit(&app, Files::default());
    app.until_ready();
    assert!(holds(&app, "app-a", "second"));
    until_eq("the signer", || app.bundle("app-b")["status"]["history"][0]["signatures"]["git"]["signer"].take(), "ana");
    assert_eq!(app.bundle("app-b")["metadata"]["generation"], untouched);
}

#[test]
fn rollbacks_lead_to_what_was_verified_and_to_nothing_else() {
    let app = world().app("signed-rollbacks");
    let ana = Developer::with_ssh_key("ana");
    put_secret(&app.hub, "rollback-signers", json!({"keys": ana.public_key}));
    let unsigned = app.deploy(value("unsigned"), json!({}));
    app.until_retained(&unsigned);
    let first = ana.commit(&app, value("first"));
    app.edit(json!({"verify": {"secretName": "rollback-signers"}}));
    app.until_ready();
    app.until_retained(&first);
    let second = ana.commit(&app, value("second"));
    app.until_retained(&second);
    app.commit(value("unsigned again"));
    until_fails(&app, &["is not signed"]);

    let bundle = format!("bundle/{}", app.name);
    let refused = app.fleetctl(&["rollback", &bundle, "--to", &unsigned[..7]]);
    assert!(refused.stderr.contains("lacks a signature that is now required"), "{}", refused.stderr);
    app.fleetctl(&["rollback", &bundle, "--to", &first[..7]]).ok();
    until_eq("the value", || app.one.value("cm"), "first");
    app.fleetctl(&["rollback", &app.name, "--cancel"]).ok();
    until_eq("the value", || app.one.value("cm"), "second");

    let request =
        |to: &str| json!({"metadata": {"annotations": {"fleet.cattle.io/rollback": format!("{second}..{to}")}}});
    app.hub.patch("GitRepo", &app.name, request(&unsigned));
    until_fails(&app, &["cannot return to commit", &format!("commit {unsigned:.12} is not signed")]);
    assert_eq!(app.one.value("cm"), "second");
    app.repo.set_down(true);
    app.hub.patch("GitRepo", &app.name, request(&first));
    until_eq("the value", || app.one.value("cm"), "first");
}

#[test]
fn a_version_whose_key_is_withdrawn_stays_where_it_is_and_goes_no_further() {
    let workspace = world().workspace("withdrawn-key");
    let app = workspace.app("app");
    let early = workspace.cluster("early", json!({}));
    early.answer(true);
    let ana = Developer::with_ssh_key("ana");
    put_secret(&app.hub, "signers", json!({"keys": ana.public_key}));
    ana.commit(&app, value("first"));
    app.create(json!({"verify": {"secretName": "signers"}}));
    app.until_ready();
    let deployed = early.deployment("app")["spec"].take();

    put_secret(&app.hub, "signers", json!({"revoked_keys": ana.public_key}));
    until_fails(&app, &["is signed by ana", "that key is revoked"]);
    let late = workspace.cluster("late", json!({}));
    late.answer(true);
    until_eq("the hold", || app.bundle("app")["status"]["holds"][0]["reason"].take(), "Unverified");
    assert_eq!(app.bundle("app")["status"]["holds"][0]["clusters"], json!(["withdrawn-key/late"]));
    assert!(late.deployment("app")["spec"]["deploymentID"].is_null());

    put_secret(&app.hub, "signers", json!({"revoked_keys": ""}));
    app.until_ready();
    app.until_counts(2, 2);
    assert_eq!(early.deployment("app")["spec"], deployed);
}
