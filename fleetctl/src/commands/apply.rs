//! `fleetctl apply`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use fleet_bundle::content::{self, Split};
use fleet_bundle::values;
use fleet_crds::{Bundle, Content, labels};
use fleet_gocompat::yaml;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, Client, ResourceExt};

use crate::global::Global;
use crate::output::{self, clean};
use crate::repository::{self, RepositoryArgs};
use crate::targets::{Targets, namespace_of_clusters};

/// Holds the name under which Bundles were applied, by which `--prune` finds them again.
const APPLIED_AS: &str = "fleet.cattle.io/applied-as";
const FIELD_MANAGER: &str = "fleetctl";

/// Create Bundles on the hub straight from a working tree
///
/// Nothing is written if any folder cannot be read. Without a target, the Bundles go to the ClusterGroup `default`.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  fleetctl apply apps/shop --name shop --cluster north-1
  fleetctl apply --cluster-selector env=dev --prune
  fleetctl apply -o - > bundles.yaml")]
pub struct Args {
    #[command(flatten)]
    source: RepositoryArgs,

    #[command(flatten)]
    targets: Targets,

    /// Delete the Bundles that were applied under this name before and are not among these; that uninstalls them
    #[arg(long, conflicts_with = "output")]
    prune: bool,

    /// Write the Bundles to a file, or with `-` to stdout, and leave the hub alone
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub async fn run(args: Args, global: &Global) -> Result<()> {
    let repository = args.source.read(args.targets.matchers(), Vec::new()).await?;
    repository::report(&repository.problems, &repository.warnings)?;
    let name = repository.gitrepo.name_any();
    let namespace = global.namespace.clone().or(repository.gitrepo.metadata.namespace).or_else(|| global.scope());
    let mut bundles: Vec<Bundle> = repository.bundles.into_iter().map(|local| local.bundle).collect();
    for bundle in &mut bundles {
        bundle.metadata.namespace.clone_from(&namespace);
        // With this label, a GitRepo of the same name would prune them.
        bundle.labels_mut().remove(labels::REPO_NAME);
        bundle.labels_mut().insert(APPLIED_AS.into(), name.clone());
    }
    if let Some(file) = &args.output {
        return write_manifests(bundles, file);
    }
    let client = global.client().await?;
    let namespace = match namespace {
        Some(namespace) => namespace,
        None => namespace_of_clusters(&client).await?,
    };
    BundleWriter::new(client, &namespace).apply(bundles, &name, args.prune).await
}

fn write_manifests(bundles: Vec<Bundle>, file: &Path) -> Result<()> {
    let mut documents = Vec::new();
    for mut bundle in bundles {
        if content::is_too_large(&bundle) {
            let Split { parts, head } = content::split(&mut bundle);
            documents.extend(parts.iter().chain([&head]).map(serde_json::to_value));
        }
        documents.push(serde_json::to_value(bundle));
    }
    let documents = documents.into_iter().map(|document| Ok(format!("---\n{}", yaml::to_string(&document?))));
    let text = documents.collect::<Result<String>>()?;
    if file.as_os_str() == "-" {
        output::raw(&text);
        return Ok(());
    }
    std::fs::write(file, text).with_context(|| format!("cannot write {}", file.display()))
}

struct BundleWriter {
    bundles: Api<Bundle>,
    contents: Api<Content>,
    secrets: Api<Secret>,
}

impl BundleWriter {
    fn new(client: Client, namespace: &str) -> Self {
        Self {
            bundles: Api::namespaced(client.clone(), namespace),
            contents: Api::all(client.clone()),
            secrets: Api::namespaced(client, namespace),
        }
    }

    async fn apply(&self, bundles: Vec<Bundle>, applied_as: &str, prune: bool) -> Result<()> {
        let stored = self.bundles.list_metadata(&Default::default()).await.context("cannot list bundles")?.items;
        let names: Vec<_> = bundles.iter().map(ResourceExt::name_any).collect();
        let (replaced, others): (Vec<_>, Vec<_>) = stored.iter().partition(|stored| names.contains(&stored.name_any()));
        for stored in &replaced {
            let name = stored.name_any();
            if let Some((kind, owner)) = labels::source_of(*stored) {
                bail!("the Bundle {name} belongs to the {kind} {owner}; choose another --name");
            }
            if stored.metadata.deletion_timestamp.is_some() {
                bail!("the Bundle {name} is being deleted; try again once it is gone");
            }
        }

        for (bundle, name) in bundles.into_iter().zip(&names) {
            let written = self.write(bundle, name).await.with_context(|| format!("cannot write the Bundle {name}"))?;
            let outcome = match replaced.iter().find(|stored| stored.name_any() == *name) {
                None => "created",
                Some(stored) if stored.metadata.generation == written.metadata.generation => "unchanged",
                Some(_) => "configured",
            };
            say!("bundle/{} {outcome}", clean(name));
        }
        for stale in others.into_iter().filter(|stored| labels::get(*stored, APPLIED_AS) == Some(applied_as)) {
            let name = stale.name_any();
            if prune {
                self.bundles
                    .delete(&name, &if_uid_matches(stale.uid()))
                    .await
                    .with_context(|| format!("cannot delete the Bundle {name}"))?;
                say!("bundle/{} pruned", clean(name));
            } else {
                note!("bundle/{} was applied before and is not among these; --prune deletes it", clean(name));
            }
        }
        Ok(())
    }

    /// The Bundle goes first, since it owns its values Secret. The hub waits until the two agree.
    async fn write(&self, mut bundle: Bundle, name: &str) -> Result<Bundle> {
        let data = values::extract(&mut bundle.spec);
        let secret = self.secrets.get_opt(name).await?;
        let is_foreign =
            secret.as_ref().is_some_and(|secret| secret.type_.as_deref() != Some(labels::secret_type::BUNDLE_VALUES));
        if is_foreign && !data.is_empty() {
            bail!("its values need a Secret of that name, but another is in the way");
        }
        let params = PatchParams::apply(FIELD_MANAGER).force();
        let split = content::is_too_large(&bundle).then(|| content::split(&mut bundle));
        if let Some(split) = &split {
            self.write_content(split).await?;
        }
        let mut written = self.bundles.patch(name, &params, &Patch::Apply(&bundle)).await?;
        // An apply leaves the field that Fleet's command line has set.
        if written.spec.artifact().is_some() {
            let patch = Patch::Merge(serde_json::json!({"spec": {"contentsId": null}}));
            written = self.bundles.patch(name, &PatchParams::default(), &patch).await?;
        }
        // Until now nothing referred to the Content, so the hub may have collected some of it.
        if let Some(split) = &split {
            self.write_content(split).await?;
        }
        if !data.is_empty() {
            self.secrets.patch(name, &params, &Patch::Apply(values::secret(&written, data))).await?;
        } else if let Some(stale) = secret
            && !is_foreign
        {
            self.secrets.delete(name, &if_uid_matches(stale.uid())).await?;
        }
        Ok(written)
    }

    async fn write_content(&self, Split { parts, head }: &Split) -> Result<()> {
        let failed = "it is too large for one object, and its files cannot be stored as Contents";
        let name = head.name_any();
        let params = PatchParams::apply(FIELD_MANAGER).force();
        // A hub whose CRD lacks `parts` drops that field, which a dry run shows.
        let dry_run =
            self.contents.patch(&name, &params.clone().dry_run(), &Patch::Apply(head)).await.context(failed)?;
        if dry_run.parts.is_empty() {
            bail!("it is too large for one object, and this hub cannot store it in parts; upgrade it to fleet-rs");
        }
        // Such a Content was stored whole, by a hub whose etcd takes larger objects.
        if !dry_run.content.0.is_empty() {
            return Ok(());
        }
        for part in parts {
            if self.contents.get_metadata_opt(&part.name_any()).await.context(failed)?.is_none() {
                self.contents.create(&PostParams::default(), part).await.context(failed)?;
            }
        }
        self.contents.patch(&name, &params, &Patch::Apply(head)).await.map(drop).context(failed)
    }
}

/// Deletes the object only if it has not been replaced since it was read.
fn if_uid_matches(uid: Option<String>) -> DeleteParams {
    DeleteParams::default().preconditions(Preconditions { uid, resource_version: None })
}
