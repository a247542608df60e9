//! How to access a GitRepo's repository, from its spec and its Secret.

use fleet_bundle::policy::Rules;
use fleet_crds::GitRepoSpec;
use fleet_crds::labels::annotation::HOSTS;
use fleet_git::{Access, Address, Credential, GitHubApp};
use fleet_http::{Authorization, Tls};

use crate::credentials::SecretData;

/// Serves the GitRepos of its namespace that name no Secret.
pub const DEFAULT_GIT_SECRET: &str = "gitcredential";

/// What the installation trusts, for a GitRepo that says nothing else.
#[derive(Clone, Default)]
pub struct GitDefaults {
    pub known_hosts: String,
    pub authorities: Vec<u8>,
}

/// Says why the namespace's default Secret must not be used for this repository. Whoever makes a GitRepo chooses the
/// address, and need not be someone who may read that Secret.
pub fn check_default_secret<'a>(
    address: &Address,
    mut hosts: impl Iterator<Item = &'a str>,
    rules: &Rules,
) -> Result<(), String> {
    if rules.check_client_secret(DEFAULT_GIT_SECRET).is_err() {
        return Err("allowedClientSecretNames does not list it".into());
    }
    match address {
        Address::Http(url) if url.scheme() != "https" => Err("it is never sent over plain HTTP".into()),
        Address::Http(url) => {
            let server = fleet_http::server_of(url);
            if hosts.any(|host| host.trim_end_matches(":443").eq_ignore_ascii_case(&server)) {
                return Ok(());
            }
            Err(format!("its annotation {HOSTS} does not list {server}"))
        }
        // An SSH key is only shown to known hosts, and that does not reveal it.
        _ => Ok(()),
    }
}

/// The error says why the Secret cannot be used.
pub fn git_access(
    spec: &GitRepoSpec,
    address: &Address,
    secret: Option<&SecretData>,
    defaults: GitDefaults,
) -> Result<Access, String> {
    let mut credential = secret.map(|data| credential(data, address)).transpose()?;
    // The namespace's default serves GitRepos of every protocol, so one that it does not fit goes without.
    if spec.client_secret_name.is_empty() && matches!(credential, Some(Credential::SshKey(_))) != address.is_ssh() {
        credential = None;
    }
    let known_hosts = secret.and_then(|data| text(data, "known_hosts")).unwrap_or(defaults.known_hosts);
    Ok(Access { credential, tls: git_tls(spec, defaults.authorities), known_hosts })
}

/// Whom a GitRepo trusts to be its git host.
pub fn git_tls(spec: &GitRepoSpec, default_authorities: Vec<u8>) -> Tls {
    let ca_bundle = if spec.ca_bundle.0.is_empty() { default_authorities } else { spec.ca_bundle.0.clone() };
    Tls { ca_bundle, insecure: spec.insecure_skip_tls_verify }
}

/// Goes by the keys rather than the Secret's type, which `kubectl create secret generic` makes easy to forget.
fn credential(data: &SecretData, address: &Address) -> Result<Credential, String> {
    let password = match (text(data, "username"), text(data, "password")) {
        (Some(username), password) => Some(Authorization::basic(&username, &password.unwrap_or_default())),
        (None, token) => token.map(|token| Authorization::basic(&token, "")),
    };
    match (text(data, "ssh-privatekey"), password) {
        (Some(key), password) if address.is_ssh() || password.is_none() => Ok(Credential::SshKey(key)),
        (_, Some(password)) => Ok(Credential::Http(password)),
        _ if data.keys().any(|key| key.starts_with("github_app_")) => github_app(data).map(Credential::GitHubApp),
        _ => Err("it needs the keys username and password, or ssh-privatekey, or those of a GitHub App".into()),
    }
}

pub fn github_app(data: &SecretData) -> Result<GitHubApp, String> {
    let required = |key| text(data, key).ok_or(format!("it lacks the key {key}"));
    let app_id = required("github_app_id")?;
    let installation_id = required("github_app_installation_id")?;
    let installation_id = installation_id.parse().map_err(|_| "github_app_installation_id is not a number")?;
    let private_key = required("github_app_private_key")?;
    let api_url = text(data, "github_app_api_url").map(|url| url.parse()).transpose();
    let api_url = api_url.map_err(|_| "github_app_api_url is not a URL")?;
    Ok(GitHubApp { app_id, installation_id, private_key, api_url })
}

/// A value that came from a file or from `echo` ends in a line break, which is never meant.
fn text(data: &SecretData, key: &str) -> Option<String> {
    Some(String::from_utf8_lossy(data.get(key)?).trim_end_matches(['\r', '\n']).to_owned())
        .filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("https://git.example/a", "", None)]
    #[case("https://GIT.example:443/a", "", None)]
    #[case("git@other.example:a", "", None)]
    #[case("https://git.example:8443/a", "", Some("does not list git.example:8443"))]
    #[case("https://git.example.other.example/a", "", Some("does not list"))]
    #[case("http://git.example/a", "", Some("plain HTTP"))]
    #[case("git@git.example:a", "team", Some("allowedClientSecretNames"))]
    #[case("https://git.example/a", "gitcredential", None)]
    fn the_default_secret(#[case] address: &str, #[case] allowed: &str, #[case] refusal: Option<&str>) {
        let allowed: Vec<_> = allowed.split_whitespace().collect();
        let policy = serde_json::json!({"gitRepo": {"allowedClientSecretNames": allowed}});
        let rules = Rules::new(&[std::sync::Arc::new(serde_json::from_value(policy).unwrap())], &[]);
        let outcome = check_default_secret(&address.parse().unwrap(), ["git.example"].into_iter(), &rules);
        match refusal {
            Some(words) => assert!(outcome.unwrap_err().contains(words)),
            None => outcome.unwrap(),
        }
    }

    #[rstest]
    #[case(&[("username", "me"), ("password", "pw\n")], Ok(Credential::Http(Authorization::basic("me", "pw"))))]
    #[case(&[("username", ""), ("password", "token")], Ok(Credential::Http(Authorization::basic("token", ""))))]
    #[case(&[("ssh-privatekey", "key")], Ok(Credential::SshKey("key".into())))]
    #[case(&[("github_app_id", "1")], Err("it lacks the key github_app_installation_id"))]
    #[case(&[("token", "pw")], Err("it needs the keys username and password, or ssh-privatekey, or those of a GitHub App"))]
    fn credentials(#[case] pairs: &[(&str, &str)], #[case] expected: Result<Credential, &str>) {
        let data = pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        assert!(credential(&data, &"https://example.com/app".parse().unwrap()) == expected.map_err(String::from));
    }
}
