//! The errors that callers of this crate see.

use std::time::Duration;

/// Why git could not be read or written, with the remedy where there is one. No variant holds a credential.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error(
        "not a git address: write https://host/path, ssh://user@host/path or user@host:path, with special characters percent-encoded"
    )]
    BadAddress,
    #[error("repositories on the local disk are refused; start the controller with --allow-local-repositories")]
    LocalRefused,
    #[error(transparent)]
    Transfer(#[from] fleet_http::Error),
    #[error("{url} is not a git repository: use the address that `git clone` takes")]
    NotGit { url: String },
    #[error("{url} is served as plain files, by git's dumb protocol; serve it with `git http-backend`, or use SSH")]
    DumbServer { url: String },
    #[error("an SSH address needs a private key")]
    KeyNeeded,
    #[error("an SSH key cannot be used with an HTTP address")]
    KeyOverHttp,
    #[error("{server} refused the SSH key for the user {user:?}, or the key is damaged or has a passphrase")]
    KeyRefused { server: String, user: String },
    #[error("the host key of {server} is unknown (it offers {fingerprint}); add the server to known_hosts")]
    UnknownHost { server: String, fingerprint: String },
    #[error(
        "the host key of {server} does not match known_hosts (it offers {fingerprint}); \
         update known_hosts only if the server's key was really replaced"
    )]
    HostKeyMismatch { server: String, fingerprint: String },
    #[error("{server} says: {message}")]
    Server { server: String, message: String },
    #[error("cannot get a token for the GitHub App: {0}")]
    GitHubApp(String),
    #[error("the repository has no commits yet")]
    Empty,
    #[error("branch {name:?} does not exist; the repository has {branches}")]
    NoBranch { name: String, branches: String },
    #[error("the repository has neither a default branch nor master: set the branch to one of {branches}")]
    NoDefaultBranch { branches: String },
    #[error("revision {name:?} is neither a tag nor a full commit ID{}", if *is_branch { "; it is a branch, so set it as the branch" } else { "" })]
    NoRevision { name: String, is_branch: bool },
    #[error("commit {id} is on no branch or tag of the repository")]
    NoCommit { id: String },
    #[error("{0:?} is not a valid name for a branch")]
    BadBranch(String),
    #[error("the server refused the push ({0})")]
    PushRefused(String),
    #[error("{path} does not exist")]
    NoPath { path: String },
    #[error("{path} is larger than the limit of {} MiB", limit >> 20)]
    FileTooLarge { path: String, limit: u64 },
    #[error("submodule {path}: {cause}")]
    Submodule { path: String, cause: Box<Error> },
    #[error("{0}")]
    SubmoduleRefused(String),
    #[error("submodules are nested more than {0} deep")]
    TooDeep(usize),
    #[error(
        "the git caches would exceed their limit of {} MiB; raise the controller's --max-git-cache-size",
        capacity >> 20
    )]
    CacheFull { capacity: u64 },
    #[error("cannot write the git cache: {0}")]
    Cache(String),
    #[error("{0}")]
    Git(String),
}

impl Error {
    /// How long the server asked to be left alone.
    pub fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Transfer(error) => error.retry_after(),
            _ => None,
        }
    }
}

impl From<git2::Error> for Error {
    fn from(error: git2::Error) -> Self {
        Self::Git(error.message().to_owned())
    }
}
