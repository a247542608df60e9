//! What will differ, or be refused, when a Bundle that Fleet or an earlier version read is read again.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result};
use fleet_bundle::policy::Rules;
use fleet_bundle::{Problem, options, path, rollout, targeting};
use fleet_crds::{Bundle, BundleDeployment, BundleSpec, BundleState, GitRepo, Key, labels};
use fleet_git::{Git, Reference};
use fleet_gocompat::{kustomization, text, yaml};
use fleet_sources::{GitDefaults, GitTree, RemoteCharts, Submodules};
use kube::{Client, ResourceExt};

use super::finding::{Check, problem, those_that_apply, warning};
use super::forecast::Forecast;

use crate::repository::preview::may_be_due_to_values;
use crate::repository::{LocalBundle, credentials};

const REFUSED: &str = "What is deployed is left running. `fleetctl lint` in a checkout shows the same.";
const DIFFERS: &str = "`fleetctl render` in a checkout shows what will be deployed.";

/// What is compared of a stored Bundle. Its files would take too much memory.
pub struct BundleContents {
    /// `None` if they are in a Content.
    files: Option<BTreeSet<String>>,
    values_hash: String,
}

impl BundleContents {
    pub fn of(spec: &BundleSpec) -> Self {
        let is_apart = spec.split_content().is_some() || !spec.contents_id.is_empty();
        // A version range may move with any change, and Fleet writes locks of its own.
        let is_compared = |name: &&String| !name.starts_with(".chart/") && !name.ends_with(".lock");
        let names = spec.resources.iter().map(|resource| &resource.name).filter(is_compared);
        Self { files: (!is_apart).then(|| names.cloned().collect()), values_hash: spec.values_hash.clone() }
    }
}

pub fn of_deployment(deployment: &BundleDeployment) -> Vec<Check> {
    let finding = "its latest change has failed. An upgraded agent tries it again, and may succeed";
    let has_failed = deployment.state() == BundleState::ErrApplied && !deployment.spec.paused;
    those_that_apply([(has_failed, warning(finding, "Pause the GitRepo if that change should wait."))])
}

/// What the stored Bundle shows by itself. Its values must have been restored.
pub fn of_stored(bundle: &Bundle, runs_fleet: bool) -> Vec<Check> {
    let spec = &bundle.spec;
    let is_of_git_repo = labels::get(bundle, labels::REPO_NAME).is_some();
    let mut checks = Vec::new();
    if !is_of_git_repo && let Err(fault) = options::validate(spec) {
        checks.push(problem(format!("gets no changes: {fault}"), "What is deployed is left running."));
    }
    // Nothing on another Bundle says which version made it.
    if !is_of_git_repo && !runs_fleet {
        return checks;
    }
    let has_unlimited_partition = spec.rollout_strategy.as_ref().is_some_and(|strategy| {
        let earlier = strategy.partitions.split_last().map(|(_, earlier)| earlier);
        let lacks_limit = earlier.is_none_or(|earlier| earlier.iter().any(|each| each.max_unavailable.is_none()));
        rollout::asks_for_partitions(strategy) && strategy.max_unavailable.is_none() && lacks_limit
    });

    let mut namespace_labels = spec.all_options().flat_map(|options| options.namespace_labels.keys());
    checks.extend(those_that_apply([
        (
            namespace_labels.any(|key| key.starts_with("pod-security.kubernetes.io/")),
            warning(
                "its next deploy sets the pod-security labels of namespaceLabels, which were skipped",
                "Check that its pods meet that level. `privileged`, and a change to the owner's label, are refused.",
            ),
        ),
        (
            spec.all_options()
                .any(|options| options.diff.as_ref().is_some_and(|diff| !diff.compare_patches.is_empty())),
            warning(
                "a deploy no longer resets the fields that diff.comparePatches exempts",
                "To overwrite such a field, change its value in git.",
            ),
        ),
        (
            has_unlimited_partition,
            warning(
                "a partition without maxUnavailable must be healthy before the next gets a change",
                "Set maxUnavailable to let some of its clusters lag.",
            ),
        ),
        (
            runs_fleet && fleet_bundle::encrypted_resources(&spec.resources).next().is_some(),
            warning(
                "it holds a file that SOPS encrypted, so clusters with Fleet's agent get no changes to it",
                "Move them to our agent and give it the key, or list the file in .fleetignore.",
            ),
        ),
    ]));
    checks
}

/// Fetches the commit that is deployed, and reads and renders its folders by today's rules.
pub async fn of_git_repo(
    git_repo: &GitRepo,
    rules: Rules,
    stored: &BTreeMap<String, BundleContents>,
    forecast: &Forecast,
    client: &Client,
    defaults: GitDefaults,
) -> Vec<Check> {
    let reading = match read(git_repo, rules, stored, client, defaults).await {
        Ok(reading) => reading,
        Err(error) => {
            let finding = format!("its repository was not checked: {error:#}");
            return vec![warning(finding, "Run `fleetctl lint` in a checkout of it.")];
        }
    };
    let mut checks: Vec<_> = reading.problems.iter().map(refusal).collect();
    for (local, fresh) in &reading.bundles {
        let name = &local.folder.bundle_name;
        let mut differences = stored.get(name).map(|stored| differences(stored, fresh)).unwrap_or_default();
        differences.extend(decrypted_files(&local.bundle.spec));
        match added_objects(local, forecast).await {
            Ok(added) => differences.extend(added),
            Err(problem) => checks.push(refusal(&problem)),
        }
        let warn = |difference| warning(format!("at the next change of {name}, {difference}"), DIFFERS);
        checks.extend(differences.into_iter().map(warn));
    }
    checks
}

#[derive(Default)]
struct FetchedBundles {
    bundles: Vec<(LocalBundle, BundleContents)>,
    problems: Vec<Problem>,
}

async fn read(
    git_repo: &GitRepo,
    rules: Rules,
    stored: &BTreeMap<String, BundleContents>,
    client: &Client,
    defaults: GitDefaults,
) -> Result<FetchedBundles> {
    let submodules = Submodules::of_git_repo(&git_repo.spec, rules.clone()).map_err(anyhow::Error::msg)?;
    let mut for_charts = credentials::for_charts(git_repo, Some(client)).await?;
    for_charts.rules = rules.clone();
    for_charts.known_hosts.clone_from(&defaults.known_hosts);
    let remote = credentials::for_git(git_repo, client, &rules, defaults).await?;
    let names: BTreeSet<_> = stored.keys().cloned().collect();
    let git_repo = git_repo.clone();
    let work = move || {
        let commit =
            Some(&git_repo.status.commit).filter(|commit| !commit.is_empty()).context("it has no commit yet")?;
        let snapshot = Git::new(Default::default(), false).snapshot(&remote, &Reference::Revision(commit.clone()))?;
        let files = GitTree::open(&snapshot, submodules)?;
        let tree = fleet_bundle::CachedTree::new(&files);
        let charts = RemoteCharts::with_credentials(for_charts);
        let found = fleet_bundle::discover(&tree, &git_repo);
        let mut reading = FetchedBundles { problems: found.problems, ..FetchedBundles::default() };
        for folder in found.folders {
            match fleet_bundle::read(&tree, &charts, &git_repo, commit, &folder) {
                Ok(Some(read)) if names.contains(&folder.bundle_name) => {
                    let fresh = BundleContents::of(&read.bundle.spec);
                    reading.bundles.push((LocalBundle::new(folder, read, PathBuf::new())?, fresh));
                }
                Ok(_) => {}
                Err(problem) => reading.problems.push(problem),
            }
        }
        Ok(reading)
    };
    tokio::task::spawn_blocking(work).await?
}

fn refusal(found: &Problem) -> Check {
    if found.transient {
        warning(format!("a folder was not checked: {found}"), "Run `fleetctl lint` in a checkout.")
    } else {
        problem(format!("will be refused: {found}"), REFUSED)
    }
}

fn differences(stored: &BundleContents, fresh: &BundleContents) -> Vec<String> {
    let mut differences = Vec::new();
    if stored.values_hash != fresh.values_hash {
        differences.push("its Helm values change, since every values file and every document of one is read".into());
    }
    if let Some((before, after)) = stored.files.as_ref().zip(fresh.files.as_ref()) {
        for (verb, files) in [("gains", after.difference(before)), ("loses", before.difference(after))] {
            let files: Vec<_> = files.collect();
            match files[..] {
                [] => {}
                [only] => differences.push(format!("it {verb} the file {only}")),
                [first, ..] => differences.push(format!("it {verb} {} files, such as {first}", files.len())),
            }
        }
    }
    differences
}

/// The encrypted files that a `secretGenerator` packs, which were deployed as they are.
fn decrypted_files(spec: &BundleSpec) -> Vec<String> {
    let encrypted: BTreeSet<_> = fleet_bundle::encrypted_resources(&spec.resources).collect();
    let mut differences = Vec::new();
    for resource in spec.resources.iter().filter(|resource| path::split(&resource.name).1 == "kustomization.yaml") {
        let bytes = resource.bytes().unwrap_or_default();
        let settings = text::decode(&bytes).and_then(|text| yaml::parse(&text)).unwrap_or_default();
        let packed = kustomization::secret_files(&settings)
            .filter_map(|file| path::resolve(path::split(&resource.name).0, file));
        let packed = packed.filter(|file| encrypted.contains(file.as_str()));
        differences.extend(packed.map(|file| format!("{file} is decrypted, for which its clusters need the key")));
    }
    differences
}

/// Renders the bundle once for each set of customizations in use, and gives what a patch no longer drops.
async fn added_objects(local: &LocalBundle, forecast: &Forecast) -> Result<BTreeSet<String>, Problem> {
    let spec = &local.bundle.spec;
    let key = Key::new(&local.bundle.namespace().unwrap_or_default(), &local.folder.bundle_name);
    let mut rendered = BTreeSet::new();
    let mut added = BTreeSet::new();
    for (cluster, staged) in forecast.deployments_of(&key) {
        let Some(selection) = targeting::select(spec, cluster) else { continue };
        if !rendered.insert(selection.clone()) {
            continue;
        }
        let has_all_values = options::merged(spec, &selection).helm.is_none_or(|helm| helm.values_from.is_empty());
        let preview = match local.preview(&selection, cluster).await {
            Ok(preview) => preview,
            Err(problem) if needs_the_cluster(&problem, has_all_values) => continue,
            Err(problem) => return Err(problem),
        };
        let runs = |kind: &str, name: &str| staged.patched_objects.contains(&(kind.to_owned(), name.to_owned()));
        let new = preview
            .objects
            .iter()
            .filter(|object| !staged.patched_objects.is_empty() && !runs(object.kind(), object.name()));
        added.extend(
            new.map(|object| format!("{} {} is deployed, which a patch had dropped", object.kind(), object.name())),
        );
    }
    Ok(added)
}

/// Whether a chart may fail only because it is rendered without `lookup`, `valuesFrom` and the cluster's version.
fn needs_the_cluster(problem: &Problem, has_all_values: bool) -> bool {
    let breaks_schema = has_all_values && problem.message.contains("values don't meet the specifications");
    (may_be_due_to_values(problem) && !breaks_schema) || problem.message.contains("kubeVersion")
}
