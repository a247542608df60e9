//! A GitRepo's credentials, and what to tell its owner when they do not work.

use fleet_crds::Key;
use fleet_crds::condition::reason::{FETCH_FAILED, INVALID_SPEC};
use fleet_git::{Access, Address, Credential, Error, GitHubApp, Remote};
use fleet_http::{Authorization, Tls};
use fleet_remote::ChartCredentials;
use kube::ResourceExt;

use super::Pass;
use crate::sources::secrets::{SecretData, data_of, unusable};
use crate::sources::{Fault, Findings};

const DEFAULT_SECRET: &str = "gitcredential";

impl Pass<'_> {
    /// The repository with the way in, and the name of the Secret that its credential comes from.
    pub(super) async fn remote(&self) -> Result<(Remote, Option<String>), Fault> {
        let (spec, secrets) = (&self.git_repo.spec, &self.sources.secrets);
        let address: Address =
            spec.repo.parse().map_err(|error| Fault::new(INVALID_SPEC, format!("repo is {error}")))?;
        let secret = match spec.client_secret_name.as_str() {
            "" => secrets.get(self.source, &Key::new(&self.source.key.namespace, DEFAULT_SECRET)).await?,
            name => Some(secrets.named(self.source, "clientSecretName", name).await?),
        };
        let (mut name, data) = secret.map(|secret| (Some(secret.name_any()), data_of(&secret))).unwrap_or_default();
        let mut credential =
            name.as_ref().map(|name| credential(&data, &address).map_err(|cause| unusable(name, cause))).transpose()?;
        // The namespace's default serves GitRepos of every protocol, so one that it does not fit goes without.
        if spec.client_secret_name.is_empty() && matches!(credential, Some(Credential::SshKey(_))) != address.is_ssh() {
            (credential, name) = (None, None);
        }
        let known_hosts = text(&data, "known_hosts").unwrap_or_else(|| self.sources.known_hosts());
        let ca_bundle = match spec.ca_bundle.0.as_slice() {
            [] => secrets.default_authorities(self.source).await?,
            own => own.to_vec(),
        };
        let tls = Tls { ca_bundle, insecure: spec.insecure_skip_tls_verify };
        Ok((Remote { address, access: Access { credential, tls, known_hosts } }, name))
    }

    /// What is wrong with them is noted, and does not stop the folders that need none.
    pub(super) async fn chart_credentials(&self, findings: &mut Findings) -> ChartCredentials {
        let mut credentials = ChartCredentials::default();
        credentials.known_hosts = self.sources.known_hosts();
        credentials.tls.insecure = self.git_repo.spec.insecure_skip_tls_verify;
        self.load_chart_credentials(&mut credentials).await.unwrap_or_else(|fault| findings.add(fault));
        credentials
    }

    async fn load_chart_credentials(&self, credentials: &mut ChartCredentials) -> Result<(), Fault> {
        let (spec, secrets) = (&self.git_repo.spec, &self.sources.secrets);
        credentials.tls.ca_bundle = secrets.default_authorities(self.source).await?;
        credentials
            .allow(&spec.helm_repo_url_regex)
            .map_err(|_| Fault::new(INVALID_SPEC, "helmRepoURLRegex is not a regular expression"))?;
        match (spec.helm_secret_name_for_paths.as_str(), spec.helm_secret_name.as_str()) {
            ("", "") => Ok(()),
            ("", name) => {
                let secret = secrets.named(self.source, "helmSecretName", name).await?;
                credentials.set_default(&data_of(&secret)).map_err(|cause| unusable(name, cause))
            }
            (name, _) => {
                let secret = secrets.named(self.source, "helmSecretNameForPaths", name).await?;
                credentials.set_by_folder(&data_of(&secret)).map_err(|cause| unusable(name, cause))
            }
        }
    }
}

/// Goes by the keys rather than the Secret's type, which `kubectl create secret generic` makes easy to forget.
fn credential(data: &SecretData, address: &Address) -> Result<Credential, String> {
    let required = |key| text(data, key).ok_or(format!("it lacks the key {key}"));
    let password = match (text(data, "username"), text(data, "password")) {
        (Some(username), password) => Some(Authorization::basic(&username, &password.unwrap_or_default())),
        (None, token) => token.map(|token| Authorization::basic(&token, "")),
    };
    match (text(data, "ssh-privatekey"), password) {
        (Some(key), password) if address.is_ssh() || password.is_none() => Ok(Credential::SshKey(key)),
        (_, Some(password)) => Ok(Credential::Http(password)),
        _ if data.keys().any(|key| key.starts_with("github_app_")) => Ok(Credential::GitHubApp(GitHubApp {
            app_id: required("github_app_id")?,
            installation_id: (required("github_app_installation_id")?.parse())
                .map_err(|_| "github_app_installation_id is not a number")?,
            private_key: required("github_app_private_key")?,
            api_url: (text(data, "github_app_api_url").map(|url| url.parse()).transpose())
                .map_err(|_| "github_app_api_url is not a URL")?,
        })),
        _ => Err("it needs the keys username and password, or ssh-privatekey, or those of a GitHub App".into()),
    }
}

/// A value that came from a file or from `echo` ends in a line break, which is never meant.
fn text(data: &SecretData, key: &str) -> Option<String> {
    Some(String::from_utf8_lossy(data.get(key)?).trim_end_matches(['\r', '\n']).to_owned())
        .filter(|text| !text.is_empty())
}

/// The cause, and which setting mends it.
pub fn explain(error: &Error, address: &Address, secret_name: Option<&str>) -> Fault {
    use fleet_http::Error::{BadCaBundle, CredentialNeeded, CredentialRefused, Status, TooLarge, TooSlow, Untrusted};
    let remedy = match (error, secret_name) {
        (Error::Transfer(CredentialNeeded { .. }), None) => {
            "set clientSecretName to a Secret with username and password".into()
        }
        (Error::Transfer(CredentialNeeded { .. }), Some(_)) => {
            "a credential follows no redirect to another host, so set repo to the new address".into()
        }
        (Error::Transfer(CredentialRefused { .. }), None) => "check the credential that is written into repo".into(),
        (Error::KeyNeeded, _) => "set clientSecretName to a Secret with ssh-privatekey".into(),
        (Error::KeyOverHttp, _) => "use the repository's SSH address, or a Secret with username and password".into(),
        (Error::Transfer(CredentialRefused { .. }) | Error::KeyRefused { .. } | Error::GitHubApp(_), Some(name)) => {
            format!("check the Secret {name:?}")
        }
        (Error::UnknownHost { .. }, Some(name)) => {
            format!("that is a key of the Secret {name:?}, and ssh-keyscan prints its lines")
        }
        (Error::Transfer(Untrusted { .. }), _) => "put the server's authority into caBundle".into(),
        (Error::Transfer(BadCaBundle), _) => "caBundle takes PEM text, encoded in base64 once".into(),
        (Error::Transfer(Status { status, .. }), _) if status.starts_with("404") => {
            "check repo; hosts also answer so when the credential may not read the repository".into()
        }
        (Error::Transfer(TooLarge { .. }), _) => "the controller's --max-fetch-size sets it".into(),
        (Error::Transfer(TooSlow { .. }), _) => "the controller's --max-fetch-time sets it".into(),
        _ => return Fault::new(FETCH_FAILED, format!("cannot fetch {address}: {error}")),
    };
    Fault::new(FETCH_FAILED, format!("cannot fetch {address}: {error}; {remedy}"))
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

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
