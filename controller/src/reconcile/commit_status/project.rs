//! Where a repository's host has its API, and what the repository is called there. Pure.

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use fleet_crds::GitProvider;
use fleet_git::Address;
use url::Url;

#[derive(Clone, Debug)]
pub struct Project {
    pub provider: GitProvider,
    /// The API's root.
    pub api: Url,
    /// Whether that is another than the repository's address implies.
    pub has_own_api: bool,
    /// The segments between the API's root and a commit's hash.
    statuses: Vec<String>,
}

impl Project {
    /// `web` comes from `web_address`. `api` overrules the usual place of the API.
    pub fn locate(web: &Url, provider: Option<GitProvider>, api: Option<Url>) -> Result<Self> {
        let host = web.host_str().unwrap_or_default();
        let provider = provider.or_else(|| provider_of(host));
        let provider = provider.with_context(|| format!("set commitStatus.provider to the software of {host}"))?;
        let path = web.path().trim_matches('/');
        let path = path.strip_suffix(".git").unwrap_or(path);
        let segments: Vec<_> = path.split('/').filter(|segment| !segment.is_empty()).collect();
        let [folder @ .., owner, name] = &segments[..] else { bail!("repo names no owner and repository") };

        let usual_api = usual_api(web, provider, folder)?;
        let api = api.unwrap_or_else(|| usual_api.clone());
        let statuses = match provider {
            GitProvider::GitLab => vec!["projects".into(), gitlab_path(&segments, &api), "statuses".into()],
            _ => ["repos", owner, name, "statuses"].map(String::from).into(),
        };
        let has_own_api = api.as_str().trim_end_matches('/') != usual_api.as_str().trim_end_matches('/');
        Ok(Self { provider, api, has_own_api, statuses })
    }

    pub fn status_url(&self, commit: &str) -> Url {
        let mut url = self.api.clone();
        // Every HTTP address has a path.
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(&self.statuses).push(commit);
        }
        url
    }
}

/// The repository's address on the web, without a credential. The port of an SSH server says nothing about that.
pub fn web_address(repo: &str) -> Result<Url> {
    let (origin, path) = match repo.parse().map_err(|error| anyhow!("repo is {error}"))? {
        Address::Http(url) => (url.origin().ascii_serialization(), url.path().to_owned()),
        Address::Ssh { host, path, .. } | Address::Daemon { host, path, .. } => {
            let origin = match host.to_lowercase().as_str() {
                "ssh.github.com" => "https://github.com".into(),
                "altssh.gitlab.com" => "https://gitlab.com".into(),
                host if host.contains(':') => format!("https://[{host}]"),
                host => format!("https://{host}"),
            };
            (origin, path)
        }
        Address::Local(_) => bail!("a repository on the local disk has no host"),
    };
    let mut url = Url::parse(&origin).context("the host of repo has no web address")?;
    url.set_path(&path);
    Ok(url)
}

/// The error does not quote the text, which comes from a Secret.
pub fn parse_api(text: &str) -> Result<Url> {
    let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let url = url.context("its API's address is not an http or https address")?;
    let is_plain =
        url.username().is_empty() && url.password().is_none() && url.query().is_none() && url.fragment().is_none();
    ensure!(is_plain, "its API's address must have no user, query or fragment");
    Ok(url)
}

fn provider_of(host: &str) -> Option<GitProvider> {
    match host {
        "gitlab.com" => Some(GitProvider::GitLab),
        "gitea.com" => Some(GitProvider::Gitea),
        "codeberg.org" => Some(GitProvider::Forgejo),
        _ => is_github_cloud(host).then_some(GitProvider::GitHub),
    }
}

fn is_github_cloud(host: &str) -> bool {
    host == "github.com" || host.ends_with(".ghe.com")
}

/// `folder` is what the repository's path has before its last two segments.
fn usual_api(web: &Url, provider: GitProvider, folder: &[&str]) -> Result<Url> {
    let host = web.host_str().unwrap_or_default();
    let origin = web.origin().ascii_serialization();
    let address = match provider {
        GitProvider::GitHub if is_github_cloud(host) => format!("https://api.{host}"),
        GitProvider::GitHub => format!("{origin}/api/v3"),
        GitProvider::GitLab => format!("{origin}/api/v4"),
        // They have no subgroups, so the folder is where the server is mounted.
        GitProvider::Gitea | GitProvider::Forgejo => [&[origin.as_str()], folder, &["api/v1"]].concat().join("/"),
    };
    Url::parse(&address).context("the host of repo has no API address")
}

/// Only the API's address tells the folder in which GitLab is mounted from a group.
fn gitlab_path(segments: &[&str], api: &Url) -> String {
    let mount = api.path().trim_end_matches('/').trim_end_matches("/api/v4");
    let mount: Vec<_> = mount.split('/').filter(|segment| !segment.is_empty()).collect();
    let inside = segments.strip_prefix(&mount[..]).filter(|inside| inside.len() >= 2);
    inside.unwrap_or(segments).join("/")
}

#[cfg(test)]
mod tests {
    use GitProvider::*;
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("https://me:pw@github.com/o/r.git/", None, "", "https://api.github.com/repos/o/r/statuses/c")]
    #[case("ssh://git@ssh.github.com:443/o/r.git", None, "", "https://api.github.com/repos/o/r/statuses/c")]
    #[case("acme@acme.ghe.com:o/r.git", None, "", "https://api.acme.ghe.com/repos/o/r/statuses/c")]
    #[case("https://git.example:8443/o/r", Some(GitHub), "", "https://git.example:8443/api/v3/repos/o/r/statuses/c")]
    #[case("git@GitLab.com:a/b/r.js.git", None, "", "https://gitlab.com/api/v4/projects/a%2Fb%2Fr.js/statuses/c")]
    #[case(
        "https://h/lab/a/r",
        Some(GitLab),
        "https://h/lab/api/v4/",
        "https://h/lab/api/v4/projects/a%2Fr/statuses/c"
    )]
    #[case("git@h:a/b/r", Some(GitLab), "https://h/lab/api/v4", "https://h/lab/api/v4/projects/a%2Fb%2Fr/statuses/c")]
    #[case("http://h:3000/tea/o/r.git", Some(Gitea), "", "http://h:3000/tea/api/v1/repos/o/r/statuses/c")]
    #[case("ssh://git@[::1]:2222/o/r", Some(Forgejo), "", "https://[::1]/api/v1/repos/o/r/statuses/c")]
    #[case(
        "https://github.com.example/o/r",
        None,
        "",
        "set commitStatus.provider to the software of github.com.example"
    )]
    #[case("https://github.com/r", None, "", "repo names no owner and repository")]
    #[case("/srv/o/r", Some(Gitea), "", "a repository on the local disk has no host")]
    #[case("git@h:o/r", Some(Gitea), "https://h/admin?", "its API's address must have no user, query or fragment")]
    fn where_a_status_goes(
        #[case] repo: &str,
        #[case] provider: Option<GitProvider>,
        #[case] api: &str,
        #[case] expected: &str,
    ) {
        let locate = || {
            let api = (!api.is_empty()).then(|| parse_api(api)).transpose()?;
            Project::locate(&web_address(repo)?, provider, api)
        };
        let found = locate().map_or_else(|error| error.to_string(), |project| project.status_url("c").into());
        assert_eq!(found, expected);
    }
}
