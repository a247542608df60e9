//! A GitRepo's credentials, as far as this user may read them on the hub.

use anyhow::{Context, Result, anyhow};
use fleet_crds::{GitRepo, Key};
use fleet_git::{Address, Remote};
use fleet_remote::{ChartCredentials, DEFAULT_GIT_SECRET, GitDefaults, SecretData, git_access};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};

/// Without the Secret, only a chart that needs it fails.
pub async fn for_charts(git_repo: &GitRepo, hub: Option<&Client>) -> Result<ChartCredentials> {
    let spec = &git_repo.spec;
    let mut credentials = ChartCredentials::default();
    credentials.tls.insecure = spec.insecure_skip_tls_verify;
    credentials.allow(&spec.helm_repo_url_regex).context("helmRepoURLRegex is not a regular expression")?;
    let by_folder = !spec.helm_secret_name_for_paths.is_empty();
    let name = if by_folder { &spec.helm_secret_name_for_paths } else { &spec.helm_secret_name };
    let Some(client) = hub.filter(|_| !name.is_empty()) else { return Ok(credentials) };
    if let Some(data) = secret(client, git_repo, name).await {
        let taken = if by_folder { credentials.set_by_folder(&data) } else { credentials.set_default(&data) };
        taken.map_err(|cause| anyhow!("the Secret {name:?} cannot be used: {cause}"))?;
    }
    Ok(credentials)
}

pub async fn for_git(git_repo: &GitRepo, client: &Client, defaults: GitDefaults) -> Result<Remote> {
    let spec = &git_repo.spec;
    let address: Address = spec.repo.parse().map_err(|error| anyhow!("repo is {error}"))?;
    let name = if spec.client_secret_name.is_empty() { DEFAULT_GIT_SECRET } else { &spec.client_secret_name };
    let access = git_access(spec, &address, secret(client, git_repo, name).await.as_ref(), defaults);
    let access = access.map_err(|cause| anyhow!("the Secret {name:?} cannot be used: {cause}"))?;
    Ok(Remote { address, access })
}

async fn secret(client: &Client, git_repo: &GitRepo, name: &str) -> Option<SecretData> {
    let secret = Api::<Secret>::namespaced(client.clone(), &Key::of(git_repo).namespace).get(name).await.ok()?;
    Some(secret.data.into_iter().flatten().map(|(key, value)| (key, value.0)).collect())
}
