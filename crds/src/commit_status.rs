//! The parts of a GitRepo that show on the git host how far each commit has come.

api_type! {
    /// How to set a status on each commit at the git host.
    pub struct CommitStatusSettings {
        /// The host's software: `github`, `gitlab`, `gitea` or `forgejo`. It may be left out for github.com, ghe.com,
        /// gitlab.com, gitea.com and codeberg.org.
        pub provider: Option<GitProvider>,
        /// A Secret with a `token`, a `password` or a GitHub App, and perhaps an `api_url`. Defaults to the
        /// repository's credentials.
        pub secret_name: String,
        /// The status is named `PREFIX/NAMESPACE/NAME`. Defaults to `fleet`; give each hub its own.
        #[schemars(regex(pattern = r"^[A-Za-z0-9._-]{0,40}$"))]
        pub prefix: String,
    }
}

/// The host's software.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum GitProvider {
    GitHub,
    GitLab,
    Gitea,
    Forgejo,
}

api_type! {
    /// What the git host is to show for the latest commits, and what it has accepted.
    pub struct CommitStatuses {
        /// A digest of the repository and of the status's name. When it changes, the list starts afresh.
        pub destination: String,
        /// Newest first.
        pub commits: Vec<CommitStatus>,
    }
}

api_type! {
    /// The status of one commit.
    pub struct CommitStatus {
        /// Its full hash.
        pub commit: String,
        /// The branch or tag that it was found under. GitLab files statuses by that.
        pub reference: String,
        /// How far it has come, in words.
        pub description: String,
        /// What the host last accepted.
        pub sent: Option<SentCommitStatus>,
    }
    plain {
        /// Pending, Success, Failure or Canceled.
        #[schemars(with = "String")]
        #[serde(default)]
        pub state: CommitState,
    }
}

api_type! {
    /// A status that the git host has accepted.
    pub struct SentCommitStatus {
        /// Its description. Empty if a later request may have arrived without being answered.
        pub description: String,
        /// How many statuses of this commit the host has accepted.
        pub count: i64,
        /// The GitLab pipeline in which it is pending.
        pub pipeline: Option<i64>,
    }
    plain {
        /// Its state.
        #[schemars(with = "String")]
        #[serde(default)]
        pub state: CommitState,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum CommitState {
    Success,
    Failure,
    /// It was given up before it had succeeded or failed.
    Canceled,
    #[default]
    #[serde(other)]
    Pending,
}

impl CommitStatus {
    /// Whether the host has yet to accept this state and description.
    pub fn is_due(&self) -> bool {
        self.sent.as_ref().is_none_or(|sent| sent.state != self.state || sent.description != self.description)
    }

    pub fn sent_count(&self) -> i64 {
        self.sent.as_ref().map_or(0, |sent| sent.count)
    }
}
