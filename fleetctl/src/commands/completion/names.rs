//! Which arguments take the name of something, and the names that there are.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::Result;
use clap::Command;
use clap_complete::{ArgValueCompleter, CompletionCandidate};
use fleet_explain::Kind;
use futures::future::join_all;
use k8s_openapi::api::core::v1::Namespace;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};

use super::line::Line;
use crate::commands::get;
use crate::global::Global;

/// The shell hangs for this long if the hub does not answer.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
enum Takes {
    Context,
    Namespace,
    /// The bare name of an object of this kind.
    Name(&'static str),
    /// `NAME`, `KIND/NAME` or `KIND NAME`.
    Subject(&'static [Kind]),
    /// The same for any kind, except that a bare name never means a Cluster.
    Holder,
    /// `KIND` or `KIND/NAME`, for any of Fleet's kinds.
    AnyKind,
    /// The name that follows such a kind.
    NameOfAnyKind,
}

/// `command` is the subcommand's words, and `argument` the name of the field.
fn takes(command: &str, argument: &str) -> Option<Takes> {
    Some(match (command, argument) {
        (_, "context" | "hub_context" | "cluster_context") => Takes::Context,
        (_, "namespace") => Takes::Namespace,
        ("get", "kind") => Takes::AnyKind,
        ("get", "name") => Takes::NameOfAnyKind,
        ("why" | "history" | "versions", "name") | ("pause" | "resume" | "force-update", "names") => {
            Takes::Subject(&Kind::ALL)
        }
        ("approve", "name") => Takes::Holder,
        ("status", "name") => Takes::Subject(&[Kind::GitRepo, Kind::HelmOp]),
        ("promote" | "rollback" | "wait", "name") => Takes::Subject(&Kind::WITH_VERSIONS),
        ("repo remove", "name") => Takes::Subject(&[Kind::GitRepo]),
        ("plan", "name") => Takes::Name("gitrepo"),
        ("cluster remove", "name") => Takes::Subject(&[Kind::Cluster]),
        ("why" | "wait" | "rollback" | "repo add" | "apply" | "tenant add", "cluster") => Takes::Name("cluster"),
        (_, "cluster_group") => Takes::Name("clustergroup"),
        _ => return None,
    })
}

/// The command, with a completer on each argument that takes a name. The hub is asked only if one of them is reached.
pub fn with_completers(command: Command, line: &Line) -> Command {
    add_completers(command, "", line)
}

fn add_completers(command: Command, path: &str, line: &Line) -> Command {
    let command = command.mut_args(|argument| {
        let id = argument.get_id().to_string();
        let Some(takes) = takes(path, &id) else { return argument };
        let line = line.clone();
        argument.add(ArgValueCompleter::new(move |typed: &OsStr| {
            let typed = typed.to_string_lossy();
            let first_word = line.first_value(if matches!(takes, Takes::NameOfAnyKind) { "kind" } else { &id });
            let request = Request { takes, typed: typed.to_string(), first_word, global: line.global() };
            let names = request.answer_in_time().unwrap_or_default();
            names.into_iter().filter(|name| name.starts_with(&*typed)).map(CompletionCandidate::new).collect()
        }))
    });
    command.mut_subcommands(|subcommand| {
        let path = format!("{path} {}", subcommand.get_name());
        add_completers(subcommand, path.trim_start(), line)
    })
}

struct Request {
    takes: Takes,
    /// The word under the cursor.
    typed: String,
    /// An earlier word that may be a kind.
    first_word: Option<String>,
    global: Global,
}

impl Request {
    /// On a thread of its own, because a kubeconfig's login program blocks, and no timeout of tokio ends that.
    fn answer_in_time(self) -> Result<BTreeSet<String>> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (sender, receiver) = mpsc::channel();
        std::thread::spawn(move || sender.send(runtime.block_on(self.answer())));
        receiver.recv_timeout(PATIENCE)?
    }

    async fn answer(&self) -> Result<BTreeSet<String>> {
        match self.takes {
            Takes::Context => Ok(self.global.contexts()?.into_iter().collect()),
            Takes::Namespace => {
                let namespaces = Api::<Namespace>::all(self.global.client().await?);
                let listed = namespaces.list_metadata(&ListParams::default()).await?;
                Ok(listed.iter().map(ResourceExt::name_any).collect())
            }
            Takes::Name(kind) => self.names(kind, "").await,
            Takes::NameOfAnyKind => self.names(self.first_word.as_deref().unwrap_or_default(), "").await,
            Takes::AnyKind => match self.typed.split_once('/') {
                Some((kind, _)) => self.names(kind, &format!("{kind}/")).await,
                None => Ok(fleet_crds::definitions::PLURALS.iter().map(|&plural| plural.to_owned()).collect()),
            },
            Takes::Subject(kinds) => self.subjects(kinds).await,
            Takes::Holder => self.subjects(&Kind::ALL).await,
        }
    }

    async fn subjects(&self, kinds: &[Kind]) -> Result<BTreeSet<String>> {
        let accepted = |word: &str| Kind::from_word(word).filter(|kind| kinds.contains(kind));
        if let Some((word, _)) = self.typed.split_once('/') {
            let Some(kind) = accepted(word) else { return Ok(BTreeSet::new()) };
            return self.names(kind.word(), &format!("{word}/")).await;
        }
        if let Some(kind) = self.first_word.as_deref().and_then(accepted) {
            return self.names(kind.word(), "").await;
        }
        let client = self.global.client().await?;
        let lists = join_all(kinds.iter().map(|kind| self.list(&client, kind.word()))).await;
        let mut candidates = BTreeSet::new();
        for (kind, names) in kinds.iter().zip(lists) {
            // This user may not be allowed to list every kind.
            let names = names.unwrap_or_default();
            if kinds.len() > 1 && !names.is_empty() {
                candidates.insert(format!("{}/", kind.word()));
            }
            let needs_its_kind = matches!(self.takes, Takes::Holder) && *kind == Kind::Cluster;
            if !needs_its_kind {
                candidates.extend(names);
            }
        }
        Ok(candidates)
    }

    async fn names(&self, kind: &str, prefix: &str) -> Result<BTreeSet<String>> {
        let names = self.list(&self.global.client().await?, kind).await?;
        Ok(names.into_iter().map(|name| format!("{prefix}{name}")).collect())
    }

    async fn list(&self, client: &Client, kind: &str) -> Result<Vec<String>> {
        get::names(client, &self.global, kind).await
    }
}
