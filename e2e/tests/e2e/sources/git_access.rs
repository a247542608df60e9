//! Private repositories, over TLS and SSH.

use std::fs;

use base64::prelude::*;
use fleet_crds::labels::annotation::HOSTS;
use fleet_e2e::*;
use rstest::rstest;

use super::gate::{Certificate, Gate, openssl};
use super::sshd::{KEY_TYPES, Sshd};
use super::{assert_never_shown, bundles, folders, lone_app, put_secret, until_at_head, until_fails};

#[test]
fn each_fault_of_https_access_is_named_and_mends_without_a_forced_update() {
    let app = lone_app("https-access");
    let gate = Gate::start(Certificate::FromAuthority, &app.repo.url, Some("me:first-password"));
    app.deploy(folders(&["a"], "1"), json!({"repo": gate.url(&app.repo.url)}));
    until_fails(&app, &["not trusted", "caBundle"]);
    app.edit(json!({"caBundle": gate.ca_bundle()}));
    until_fails(&app, &["asks for a credential", "clientSecretName"]);
    app.edit(json!({"clientSecretName": "login"}));
    until_fails(&app, &[r#""login" (clientSecretName) does not exist"#]);
    put_secret(&app.hub, "login", json!({"user": "me"}));
    until_fails(&app, &["needs the keys username and password"]);
    put_secret(&app.hub, "login", json!({"username": "me", "password": "first-password\n"}));
    until_at_head(&app);

    gate.rules.lock().login = Some("me:second-password".into());
    app.commit(folders(&["a"], "2"));
    until_fails(&app, &["refused the credential", r#"check the Secret "login""#]);
    assert_eq!(bundles(&app), ["app-a"]);
    put_secret(&app.hub, "login", json!({"password": "second-password"}));
    until_at_head(&app);

    gate.rules.lock().is_rate_limited = true;
    until_fails(&app, &["rate limit"]);
    gate.rules.lock().is_rate_limited = false;
    until_at_head(&app);
    assert_never_shown(&app, "-password");
}

#[rstest]
#[case::refused_by_git("forced-push", false)]
#[case::refused_with_a_status("forced-push-status", true)]
fn a_forced_push_between_the_listing_and_the_fetch_gives_the_new_commit(#[case] name: &str, #[case] by_status: bool) {
    let app = lone_app(name);
    let repo = &app.repo;
    let gate = Gate::start(Certificate::None, &repo.url, None);
    let url = gate.url(&repo.url);
    repo.commit(folders(&["a"], "1"));
    let git = fleet_git::Git::new(Default::default(), false);
    let remote = fleet_git::Remote { address: url.parse().unwrap(), access: Default::default() };
    let refs = git.list(&remote).unwrap();
    repo.git(&["commit", "--amend", "--message=Another"]);
    gate.rules.lock().refuses_next_request = by_status;
    let snapshot = git.fetch_listed(&remote, &refs, &fleet_git::Reference::Branch("master".into())).unwrap();
    assert_eq!(snapshot.commit().id, repo.head());
}

#[test]
fn neither_a_credential_nor_trust_is_borrowed_from_another_git_repo() {
    let owner = lone_app("repository-owner");
    let stranger = lone_app("repository-stranger");
    let gate = Gate::start(Certificate::SelfSigned, &owner.repo.url, Some("token:"));
    let repo = gate.url(&owner.repo.url);
    put_secret(&owner.hub, "gitcredential", json!({"password": "token"}));
    let commit = owner.deploy(folders(&["a"], "1"), json!({"repo": repo, "caBundle": gate.ca_bundle()}));
    until_fails(&owner, &["gitcredential was not used", "does not list", &gate.address]);
    owner.hub.patch("Secret", "gitcredential", json!({"metadata": {"annotations": {HOSTS: gate.address}}}));
    until_at_head(&owner);

    stranger.create(json!({"repo": repo, "revision": commit}));
    until_fails(&stranger, &["not trusted", "self-signed"]);
    stranger.edit(json!({"caBundle": gate.ca_bundle()}));
    until_fails(&stranger, &["asks for a credential"]);
    assert!(bundles(&stranger).is_empty());
}

#[test]
fn a_credential_in_the_url_works_and_is_never_shown() {
    let app = lone_app("url-credential");
    let gate = Gate::start(Certificate::SelfSigned, &app.repo.url, Some("me:in/url-right"));
    let with = |password: &str| gate.url(&app.repo.url).replace("://", &format!("://me:{password}@"));
    for (password, cause) in [("in%2Furl-wrong", "refused the credential"), ("in/url-unescaped", "not a git address")] {
        app.hub.apply(object(
            "fleet.cattle.io/v1alpha1",
            "GitRepo",
            "app",
            json!({"spec": {"repo": with(password), "insecureSkipTLSVerify": true}}),
        ));
        until_fails(&app, &[cause]);
        assert_never_shown(&app, "url-wrong");
        assert_never_shown(&app, "url-unescaped");
    }
    app.commit(folders(&["a"], "1"));
    app.edit(json!({"repo": with("in%2Furl-right")}));
    until_at_head(&app);
}

#[test]
fn a_github_app_signs_for_a_token_and_renews_one_that_is_revoked() {
    let app = lone_app("github-app");
    let folder = world().scratch();
    let gate = Gate::start(Certificate::FromAuthority, &app.repo.url, Some("x-access-token:first"));
    openssl(&folder, "genrsa -traditional -out key.pem 2048");
    let secret = json!({
        "github_app_id": "42",
        "github_app_installation_id": "7",
        "github_app_private_key": fs::read_to_string(folder.join("key.pem")).unwrap(),
        "github_app_api_url": format!("https://{}/api", gate.address),
    });
    put_secret(&app.hub, "gitcredential", secret);
    app.hub.patch("Secret", "gitcredential", json!({"metadata": {"annotations": {HOSTS: gate.address}}}));
    app.deploy(folders(&["a"], "1"), json!({"repo": gate.url(&app.repo.url), "caBundle": gate.ca_bundle()}));
    until_at_head(&app);

    let [claim] = <[String; 1]>::try_from(gate.rules.lock().app_claims.clone()).unwrap();
    let (message, signature) = claim.rsplit_once('.').unwrap();
    fs::write(folder.join("message"), message).unwrap();
    fs::write(folder.join("signature"), BASE64_URL_SAFE_NO_PAD.decode(signature).unwrap()).unwrap();
    openssl(&folder, "dgst -sha256 -prverify key.pem -signature signature message");
    let payload = BASE64_URL_SAFE_NO_PAD.decode(message.split_once('.').unwrap().1).unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&payload).unwrap()["iss"], "42");

    gate.rules.lock().login = Some("x-access-token:second".into());
    app.commit(folders(&["a"], "2"));
    until_at_head(&app);
}

#[test]
fn ssh_checks_the_host_and_takes_every_type_of_key() {
    let app = lone_app("ssh-access");
    let sshd = Sshd::start();
    app.deploy(folders(&["a"], "0"), json!({"repo": sshd.url(&app.repo)}));
    until_fails(&app, &["needs a private key", "ssh-privatekey"]);
    put_secret(&app.hub, "gitcredential", json!({"ssh-privatekey": sshd.private_key("stranger")}));
    until_fails(&app, &["host key", "is unknown", "SHA256:", "known_hosts"]);
    put_secret(&app.hub, "gitcredential", json!({"known_hosts": sshd.known_hosts("stranger")}));
    until_fails(&app, &["does not match known_hosts"]);
    put_secret(&app.hub, "gitcredential", json!({"known_hosts": sshd.known_hosts("host-ed25519")}));
    until_fails(&app, &["refused the SSH key"]);

    for kind in KEY_TYPES {
        // As pasted from Windows, and without the last line break.
        let key = sshd.private_key(kind).trim().replace('\n', "\r\n");
        let secret = json!({"ssh-privatekey": key, "known_hosts": sshd.known_hosts(&format!("host-{kind}"))});
        put_secret(&app.hub, kind, secret);
        app.edit(json!({"clientSecretName": kind}));
        until_at_head(&app);
    }
    app.commit(folders(&["a"], "1"));
    until_at_head(&app);
    app.edit(json!({"repo": format!("{}-gone", sshd.url(&app.repo))}));
    until_fails(&app, &["does not appear to be a git repository"]);
    assert_never_shown(&app, "PRIVATE KEY");
}
