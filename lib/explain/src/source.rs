//! A common view of GitRepos and HelmOps.

use fleet_crds::condition::{READY, reason};
use fleet_crds::{GitRepo, HelmOp, Rollback, Signature, SourceStatus};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::words::without_credentials;

#[derive(Clone, Copy, Debug)]
pub enum Source<'a> {
    Git(&'a GitRepo),
    Helm(&'a HelmOp),
}

/// Where a source reads from, and the version that it has reached.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize)]
pub struct Origin {
    /// The URL, without credentials.
    pub address: String,
    /// What is followed there, such as `branch main` or `chart web 1.x`.
    pub follows: String,
    /// The commit or chart version; empty until one is read.
    pub version: String,
    /// The abbreviated commit, or the chart version.
    #[serde(skip)]
    pub short_version: String,
    pub subject: String,
    pub author: String,
    pub time: Option<Timestamp>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub signatures: Vec<Signature>,
}

impl<'a> Source<'a> {
    pub fn metadata(self) -> &'a ObjectMeta {
        match self {
            Self::Git(git_repo) => &git_repo.metadata,
            Self::Helm(helm_op) => &helm_op.metadata,
        }
    }

    pub fn status(self) -> &'a SourceStatus {
        match self {
            Self::Git(git_repo) => &git_repo.status.common,
            Self::Helm(helm_op) => &helm_op.status.common,
        }
    }

    pub fn is_paused(self) -> bool {
        match self {
            Self::Git(git_repo) => git_repo.spec.paused,
            Self::Helm(helm_op) => helm_op.spec.bundle.paused,
        }
    }

    /// The rollback that is in effect, if an earlier commit is deployed in place of the newest.
    pub fn rollback(self) -> Option<&'a Rollback> {
        match self {
            Self::Git(git_repo) => git_repo.status.rollback.as_ref(),
            Self::Helm(_) => None,
        }
    }

    /// Whether the status is about the present spec.
    pub fn is_observed(self) -> bool {
        self.status().observed_generation >= self.metadata().generation.unwrap_or(1)
    }

    /// Whether the hub reports the present spec as Ready. It also does so if no cluster is targeted.
    pub fn is_ready(self) -> bool {
        self.is_observed() && self.status().conditions.is_true(READY)
    }

    pub fn cannot_fetch(self) -> bool {
        let stops_the_fetch = [reason::FETCH_FAILED, reason::DISALLOWED, reason::INVALID_SPEC];
        self.status().problems.iter().any(|problem| {
            let is_refused_as_a_whole = problem.reason == reason::UNVERIFIED && problem.path.is_empty();
            is_refused_as_a_whole || stops_the_fetch.contains(&problem.reason.as_str())
        })
    }

    pub fn origin(self) -> Origin {
        match self {
            Self::Git(git_repo) => git_origin(git_repo),
            Self::Helm(helm_op) => chart_origin(helm_op),
        }
    }
}

fn git_origin(GitRepo { spec, status, .. }: &GitRepo) -> Origin {
    let follows = if !spec.revision.is_empty() {
        format!("revision {}", spec.revision)
    } else if !spec.branch.is_empty() {
        format!("branch {}", spec.branch)
    } else {
        "default branch".to_owned()
    };
    let details = status.commit_details.clone().unwrap_or_default();
    Origin {
        address: without_credentials(&spec.repo),
        follows,
        version: status.commit.clone(),
        short_version: status.commit.chars().take(7).collect(),
        subject: details.subject,
        author: details.author,
        time: details.time.map(|time| time.0),
        signatures: status.common.signatures.clone(),
    }
}

fn chart_origin(HelmOp { spec, status, .. }: &HelmOp) -> Origin {
    let helm = spec.bundle.options.helm.clone().unwrap_or_default();
    // Without `repo`, `chart` is the chart's whole address.
    let address = if helm.repo.is_empty() { &helm.chart } else { &helm.repo };
    let range = if helm.version.is_empty() { "newest version" } else { &helm.version };
    let names_chart = !helm.repo.is_empty() && !helm.chart.is_empty();
    Origin {
        address: without_credentials(address),
        follows: if names_chart { format!("chart {}, {range}", helm.chart) } else { range.to_owned() },
        version: status.version.clone(),
        short_version: status.version.clone(),
        signatures: status.common.signatures.clone(),
        ..Origin::default()
    }
}
