//! Which credential goes to which API. The GitRepo, its Secret and the Policies decide that, and no commit has a say.

use anyhow::{Result, anyhow, bail, ensure};
use fleet_bundle::policy::Rules;
use fleet_crds::labels::annotation::HOSTS;
use fleet_crds::{GitProvider, GitRepo, Key, labels};
use fleet_git::{Address, GitHubApp};
use fleet_http::{Authorization, Tls, server_of};
use fleet_sources::{DEFAULT_GIT_SECRET, SecretData, check_default_secret, data_of, git_tls, github_app};
use k8s_openapi::api::core::v1::Secret;

use super::project::{Project, parse_api, web_address};
use crate::api::secrets::{self, INSTALLATION_AUTHORITIES, INSTALLATION_NAMESPACE, text};
use crate::context::Context;

pub struct Access {
    pub project: Project,
    pub credential: Credential,
    pub tls: Tls,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Credential {
    Token(Authorization),
    App(GitHubApp),
}

pub fn secret_key(git_repo: &GitRepo) -> Key {
    Key::new(&Key::of(git_repo).namespace, named_secret(git_repo).unwrap_or(DEFAULT_GIT_SECRET))
}

fn named_secret(git_repo: &GitRepo) -> Option<&str> {
    let own = git_repo.spec.commit_status.as_ref().map_or("", |settings| &settings.secret_name);
    [own, &git_repo.spec.client_secret_name].into_iter().find(|name| !name.is_empty())
}

pub async fn read(context: &Context, git_repo: &GitRepo) -> Result<Access> {
    let key = secret_key(git_repo);
    let rules = context.rules(&key.namespace);
    check_policies(git_repo, &rules)?;
    let has_secret = named_secret(git_repo).is_some() || context.secrets.get(&key).is_some();
    ensure!(has_secret, "set commitStatus.secretName to a Secret with a token");
    let secret = secrets::read(&context.client, &key).await?;
    let (project, credential) = decide(git_repo, &secret, &rules)?;
    Ok(Access { project, credential, tls: git_tls(&git_repo.spec, default_authorities(context).await?) })
}

async fn default_authorities(context: &Context) -> Result<Vec<u8>> {
    let mut bundles = Vec::new();
    for (name, entry) in INSTALLATION_AUTHORITIES {
        let key = Key::new(INSTALLATION_NAMESPACE, name);
        if context.secrets.get(&key).is_some() {
            bundles.extend(data_of(&secrets::read(&context.client, &key).await?).remove(entry));
        }
    }
    Ok(bundles.join(&b'\n'))
}

/// This comes before the Secret is read, so that no error tells what a forbidden one holds.
fn check_policies(git_repo: &GitRepo, rules: &Rules) -> Result<()> {
    rules.admit_git_repo(&git_repo.spec)?;
    let name = secret_key(git_repo).name;
    ensure!(rules.check_client_secret(&name).is_ok(), "allowedClientSecretNames does not list the Secret {name:?}");
    Ok(())
}

fn decide(git_repo: &GitRepo, secret: &Secret, rules: &Rules) -> Result<(Project, Credential)> {
    let name = secret_key(git_repo).name;
    let unusable = |cause| anyhow!("the Secret {name:?} cannot be used: {cause}");
    let web = web_address(&git_repo.spec.repo)?;
    if named_secret(git_repo).is_none() {
        check_default_secret(&Address::Http(web.clone()), labels::listed(secret, HOSTS), rules)
            .map_err(|cause| unusable(anyhow!(cause)))?;
    }
    let data = data_of(secret);
    let api = text(&data, "api_url").or_else(|| text(&data, "github_app_api_url"));
    let api = api.map(|text| parse_api(&text)).transpose().map_err(unusable)?;
    let provider = git_repo.spec.commit_status.as_ref().and_then(|settings| settings.provider);
    let project = Project::locate(&web, provider, api)?;
    ensure!(
        !project.has_own_api || rules.allows_notification(project.status_url("").as_str()),
        "a Policy limits the addresses of this namespace, and its allowedNotificationPatterns do not match the API at {}",
        server_of(&project.api)
    );
    let credential = credential(&data, &project).map_err(unusable)?;
    Ok((project, credential))
}

fn credential(data: &SecretData, project: &Project) -> Result<Credential> {
    if let Some(token) = text(data, "token") {
        return Ok(Credential::Token(Authorization::bearer(&token)));
    }
    if let Some(password) = text(data, "password") {
        // Only these two take an account's password. They take a token in its place too.
        let takes_passwords = matches!(project.provider, GitProvider::Gitea | GitProvider::Forgejo);
        return Ok(Credential::Token(match text(data, "username") {
            Some(username) if takes_passwords => Authorization::basic(&username, &password),
            _ => Authorization::bearer(&password),
        }));
    }
    if !data.keys().any(|key| key.starts_with("github_app_")) {
        bail!("it needs the key token or password, or those of a GitHub App; commitStatus.secretName may name another");
    }
    ensure!(project.provider == GitProvider::GitHub, "a GitHub App works only with the provider github");
    let app = github_app(data).map_err(anyhow::Error::msg)?;
    Ok(Credential::App(GitHubApp { api_url: Some(project.api.clone()), ..app }))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use base64::prelude::*;
    use rstest::rstest;
    use serde_json::{Value, json};

    use super::*;

    const REPO: &str = "https://git.example/team/app";
    const OTHER_API: &str = "https://other.example/api/v1";

    /// The Secret has a token unless `data` removes it, and its annotation lists git.example.
    #[rstest]
    #[case::the_repositorys_host(REPO, "own", json!({}), json!({"allowedRepoPatterns": [REPO]}), "git.example")]
    #[case::forbidden_repository(REPO, "own", json!({}), json!({"allowedRepoPatterns": ["x"]}), "disallowed repo")]
    #[case::forbidden_secret(REPO, "own", json!({}), json!({"allowedClientSecretNames": ["x"]}), "allowedClientSecretNames")]
    #[case::forbidden_default(REPO, "", json!({}), json!({"allowedClientSecretNames": ["x"]}), "allowedClientSecretNames")]
    #[case::own_api(REPO, "own", json!({"api_url": OTHER_API}), json!({}), "other.example")]
    #[case::forbidden_api(REPO, "own", json!({"api_url": OTHER_API}), json!({"allowedRepoPatterns": [REPO]}), "a Policy limits")]
    #[case::forbidden_api_of_an_app(
        REPO, "own", json!({"github_app_api_url": OTHER_API}), json!({"allowedRepoPatterns": [REPO]}), "a Policy limits"
    )]
    #[case::allowed_api(
        REPO, "own", json!({"api_url": OTHER_API}),
        json!({"allowedRepoPatterns": [REPO], "allowedNotificationPatterns": ["https://other.example/.*"]}), "other.example"
    )]
    #[case::default_at_its_host("git@git.example:team/app", "", json!({}), json!({}), "git.example")]
    #[case::default_elsewhere("git@other.example:team/app", "", json!({}), json!({}), "the Secret \"gitcredential\" cannot")]
    #[case::default_over_http("http://git.example/team/app", "", json!({}), json!({}), "the Secret \"gitcredential\" cannot")]
    #[case::only_a_key(REPO, "own", json!({"token": "", "ssh-privatekey": "k"}), json!({}), "the Secret \"own\" cannot be used: it needs")]
    fn where_a_token_may_go(
        #[case] repo: &str,
        #[case] secret_name: &str,
        #[case] data: Value,
        #[case] policy: Value,
        #[case] expected: &str,
    ) {
        let spec = json!({"repo": repo, "commitStatus": {"provider": "gitea", "secretName": secret_name}});
        let git_repo: GitRepo = serde_json::from_value(json!({"spec": spec})).unwrap();
        let mut secret = json!({"metadata": {"annotations": {HOSTS: "git.example"}}, "data": {"token": "dA=="}});
        for (key, value) in data.as_object().unwrap() {
            secret["data"][key] = BASE64_STANDARD.encode(value.as_str().unwrap()).into();
        }
        let secret = serde_json::from_value(secret).unwrap();
        let rules = Rules::new(&[Arc::new(serde_json::from_value(json!({"gitRepo": policy})).unwrap())], &[]);
        let outcome = check_policies(&git_repo, &rules).and_then(|()| decide(&git_repo, &secret, &rules));
        let found = outcome.map_or_else(|error| error.to_string(), |(project, _)| server_of(&project.api));
        assert!(found.starts_with(expected), "{found}");
    }
}
