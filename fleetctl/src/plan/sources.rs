//! The Bundles that each GitRepo has, and those that it would make of the tree.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use fleet_bundle::policy::Rules;
use fleet_bundle::{Problem, ReadBundle, Tree, values};
use fleet_crds::labels::annotation::{FORCE_SYNC, PAUSED_BY};
use fleet_crds::{BrakeRecord, Bundle, DeletionBrake, GitRepo, Key, Rollback, labels};
use fleet_sources::{ChartCredentials, RemoteCharts};
use futures::{StreamExt, stream};
use k8s_openapi::ByteString;
use kube::{Client, ResourceExt};

use super::PlanRequest;
use super::inventory::{Inventory, deploys_checkout};
use super::report::Findings;
use crate::repository::credentials;
use crate::repository::revisions::Location;
use crate::{hub, oci_storage};

const PARALLEL_DOWNLOADS: usize = 8;

/// A GitRepo or HelmOp, or the Bundles that have neither.
#[derive(Default)]
pub struct PlannedSource {
    pub name: String,
    /// `None` for Bundles without a source, which have no brake.
    pub brake: Option<DeletionBrake>,
    pub record: BrakeRecord,
    /// How many deployments the hub counts.
    pub deployments: Option<i64>,
    /// Only a relabeling concerns it.
    pub is_only_relabeled: bool,
    pub bundles: Vec<PlannedBundle>,
}

/// One Bundle. If it stays as it is, both sides are the same.
pub struct PlannedBundle {
    pub key: Key,
    pub old: Option<Arc<Bundle>>,
    pub new: Option<Arc<Bundle>>,
    /// A fault keeps the hub from touching it.
    pub is_stuck: bool,
}

#[derive(Default)]
pub struct TreeBundles {
    /// `None` for a folder that cannot be read.
    pub bundles: BTreeMap<String, Option<Arc<Bundle>>>,
    pub problems: Vec<Problem>,
    pub warnings: Vec<Problem>,
}

pub type Bundles = BTreeMap<String, Arc<Bundle>>;

impl PlannedBundle {
    pub fn is_changed(&self) -> bool {
        self.old.as_ref().map(Arc::as_ptr) != self.new.as_ref().map(Arc::as_ptr)
    }
}

pub async fn read(
    git_repo: GitRepo,
    location: &Location,
    request: &PlanRequest,
    hub: Option<&Client>,
    inventory: &Inventory,
    findings: &mut Findings,
) -> Result<PlannedSource> {
    let key = Key::of(&git_repo);
    let status = git_repo.status.common.clone();
    let name = format!("GitRepo {key}");
    let rules = inventory.rules(&key.namespace);
    let spec = rules.admit_git_repo(&git_repo.spec).with_context(|| format!("{name} would be refused"))?;
    if request.base.is_none()
        && let Some(rollback @ Rollback { from, to, .. }) = &git_repo.status.rollback
        && rollback.is_of_whole_commit()
    {
        let warning = format!(
            "{name} is rolled back to {to:.7}; any new commit also deploys what it keeps of the rolled-back {from:.7}"
        );
        findings.warnings.add(warning, []);
    }
    let is_paused = spec.paused;
    let brake = Some(spec.deletion_brake.clone().unwrap_or_default());
    // As in the controller, the pause is laid over what is read.
    let mut git_repo = GitRepo { spec, ..git_repo };
    git_repo.spec.paused = false;
    let mut credentials = credentials::for_charts(&git_repo, hub).await?;
    credentials.rules = rules.clone();
    let read = async |revision: &Option<String>, earlier: &Bundles| {
        let location = location.clone();
        let revision = revision.clone();
        let earlier = earlier.clone();
        let git_repo = git_repo.clone();
        let credentials = credentials.clone();
        let work = move || read_tree(&*location.tree(revision.as_deref())?, &git_repo, credentials, &earlier);
        tokio::task::spawn_blocking(work).await?
    };

    let stored = if request.base.is_none() { hub } else { None };
    let old: Bundles = match stored {
        Some(client) => stored_bundles(client, &key).await?,
        None => {
            let base = read(&request.base, &Bundles::new()).await?;
            let unread = |problem| format!("what cannot be read at the base counts as absent there: {problem}");
            base.problems.iter().for_each(|problem| findings.unknown.add(unread(problem), []));
            base.bundles.into_iter().filter_map(|(name, bundle)| Some((name, bundle?))).collect()
        }
    };
    let revision = match &request.revision {
        None if request.gitrepo_file.is_some() => followed_revision(&git_repo, inventory, location)?,
        given => given.clone(),
    };
    let new = read(&revision, &old).await?;
    new.warnings.iter().for_each(|warning| findings.warnings.add(warning.to_string(), []));
    new.problems.iter().for_each(|problem| findings.problems.add(problem.to_string(), []));

    let bundles = pair(&key.namespace, old, new, &rules, is_paused, findings);
    let deployments = stored.is_some().then_some(status.summary.desired_ready);
    Ok(PlannedSource {
        name,
        brake,
        record: if stored.is_some() { status.deletion_brake } else { BrakeRecord::default() },
        deployments,
        is_only_relabeled: false,
        bundles,
    })
}

/// Both sides of each Bundle, as the hub would write and prune them.
pub fn pair(
    namespace: &str,
    mut old: Bundles,
    new: TreeBundles,
    rules: &Rules,
    is_paused: bool,
    findings: &mut Findings,
) -> Vec<PlannedBundle> {
    let mut bundles = Vec::new();
    let mut is_faulty = !new.problems.is_empty();
    for (name, mut new) in new.bundles {
        let key = Key::new(namespace, &name);
        let old = old.remove(&name);
        if let Some(violation) =
            new.as_ref().and_then(|new| rules.check_git_bundle(&new.spec).and(rules.check_bundle(&new.spec)).err())
        {
            findings.problems.add(format!("{name} would be refused: {violation}"), []);
            new = None;
            is_faulty = true;
        }
        let mut versions = PlannedBundle { key, is_stuck: new.is_none(), new: new.or(old.clone()), old };
        let stays_paused = is_paused || versions.old.as_deref().is_some_and(is_paused_by_hand);
        if stays_paused
            && versions.is_changed()
            && let Some(new) = &mut versions.new
        {
            Arc::make_mut(new).spec.paused = true;
        }
        bundles.push(versions);
    }
    for (name, old) in old {
        if is_faulty {
            findings.held.add(format!("{name} is not removed until the problems are mended"), []);
        }
        bundles.push(PlannedBundle {
            key: Key::of(&*old),
            new: is_faulty.then(|| old.clone()),
            old: Some(old),
            is_stuck: is_faulty,
        });
    }
    bundles
}

pub async fn stored_bundles(client: &Client, git_repo: &Key) -> Result<Bundles> {
    let own = format!("{}={}", labels::REPO_NAME, git_repo.name);
    let listed: Vec<Bundle> = hub::list(client, Some(&git_repo.namespace), &own).await?;
    let with_files = async |mut bundle: Bundle| {
        // If they are needed for a diff, they are asked for again, and the failure shows there.
        oci_storage::inline(client, &mut bundle).await.ok();
        (bundle.name_any(), Arc::new(bundle))
    };
    Ok(stream::iter(listed).map(with_files).buffer_unordered(PARALLEL_DOWNLOADS).collect().await)
}

/// Takes over what the hub leaves as it is when it replaces a Bundle.
pub fn continue_from(bundle: &mut Bundle, earlier: &Bundle) {
    fleet_bundle::keep_stored_encoding(bundle, earlier);
    if let Some(count) = earlier.annotations().get(FORCE_SYNC) {
        bundle.annotations_mut().insert(FORCE_SYNC.into(), count.clone());
    }
}

/// What a GitRepo from a file would deploy in place of the working tree: its revision, or a branch that is new to it.
fn followed_revision(given: &GitRepo, inventory: &Inventory, location: &Location) -> Result<Option<String>> {
    let stored = inventory.git_repos.iter().find(|stored| Key::of(*stored) == Key::of(given));
    if stored.is_some_and(|stored| stored.spec.repo != given.spec.repo && deploys_checkout(stored, location)) {
        let root = location.root.display();
        ensure!(
            deploys_checkout(given, location),
            "the GitRepo's new repo is no remote of {root}; plan in a checkout of that one"
        );
    }
    let revision = given.spec.revision.trim();
    if !revision.is_empty() {
        return Ok(Some(revision.to_owned()));
    }
    let branch = given.spec.branch.trim().trim_start_matches("refs/heads/");
    let follows_it_already = stored.is_none_or(|stored| {
        stored.spec.revision.is_empty() && stored.spec.branch.trim().trim_start_matches("refs/heads/") == branch
    });
    if follows_it_already { Ok(None) } else { location.branch(branch) }
}

/// Like the controller, it reads only the folders that have changed, so a version range resolves anew only there.
fn read_tree(
    tree: &dyn Tree,
    git_repo: &GitRepo,
    credentials: ChartCredentials,
    earlier: &Bundles,
) -> Result<TreeBundles> {
    let tree = &fleet_bundle::CachedTree::new(tree);
    let found = fleet_bundle::discover(tree, git_repo);
    let charts = RemoteCharts::with_credentials(credentials);
    let mut reading = TreeBundles { problems: found.problems, ..TreeBundles::default() };
    for folder in found.folders {
        let earlier = earlier.get(&folder.bundle_name);
        if earlier
            .is_some_and(|earlier| fleet_bundle::warnings_if_unchanged(tree, git_repo, &folder, earlier).is_some())
        {
            reading.bundles.insert(folder.bundle_name, earlier.cloned());
            continue;
        }
        match fleet_bundle::read(tree, &charts, git_repo, "", &folder) {
            Ok(None) => {}
            Ok(Some(ReadBundle { mut bundle, values, warnings, .. })) => {
                values::restore(
                    &mut bundle.spec,
                    &values.into_iter().map(|(key, data)| (key, ByteString(data))).collect(),
                )?;
                bundle.spec.values_hash.clear();
                if let Some(earlier) = earlier {
                    continue_from(&mut bundle, earlier);
                }
                reading.warnings.extend(warnings);
                reading.bundles.insert(folder.bundle_name, Some(bundle.into()));
            }
            Err(problem) => {
                reading.problems.push(problem);
                reading.bundles.insert(folder.bundle_name, None);
            }
        }
    }
    if reading.bundles.is_empty() && reading.problems.is_empty() {
        reading.problems.push(Problem::new("", "no bundle holds anything to deploy"));
    }
    reading.warnings.extend(found.warnings);
    Ok(reading)
}

fn is_paused_by_hand(bundle: &Bundle) -> bool {
    bundle.spec.paused && bundle.uid().is_some() && !bundle.annotations().contains_key(PAUSED_BY)
}
