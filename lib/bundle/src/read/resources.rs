//! The files that a bundle carries: its folder's, those it names elsewhere, and downloaded charts.

use std::collections::BTreeSet;

use fleet_crds::HelmOptions;

use super::Reader;
use crate::{
    ChartRequest, Files, MemoryTree, Problem,
    charts::{self, DependencyResolver, METADATA_FILE},
    collect::Collected,
    fleet_yaml::FleetYaml,
    path,
    repository::{Found, Repository},
};

impl Reader<'_> {
    pub(super) fn resources(&mut self, fleet_yaml: &FleetYaml) -> Result<Files, Problem> {
        let left_out = self.left_out(fleet_yaml)?;
        let own = self.own_files(&left_out)?;
        self.check_options_files(&own)?;
        let skipped = skipped_manifest(&own);
        let Collected { mut files, nested_problems, .. } = own;
        let mut elsewhere = Files::new();
        let complete = !fleet_yaml.options.helm.as_ref().is_some_and(|helm| helm.disable_dependency_update);
        let no_chart = HelmOptions::default();
        let mut done = BTreeSet::new();

        for (at, options) in fleet_yaml.all_options() {
            let helm = match &options.helm {
                Some(helm) => helm,
                // Without Helm options at the top level, the bundle's own folder may still be a chart.
                None if at.is_empty() => &no_chart,
                None => continue,
            };
            let Some(chart) = self.local_chart(&at, helm)? else {
                let folder = helm.download_folder();
                if done.insert(folder.clone()) {
                    let downloaded = self.download(&at, helm, complete)?;
                    files.extend(downloaded.into_iter().map(|(name, bytes)| (path::join(&folder, &name), bytes)));
                }
                continue;
            };
            if !done.insert(chart.clone()) {
                continue;
            }
            if let Some(inside) = path::within(&chart, &self.folder.path) {
                let is_chart = files.contains_key(&path::join(inside, METADATA_FILE));
                match nested_problems.iter().find(|(name, _)| is_chart && path::within(name, inside).is_some()) {
                    Some((_, problem)) => return Err(problem.clone()),
                    None if is_chart && complete => {
                        self.dependency_resolver(self.repository).complete(&mut files, inside, &chart)?
                    }
                    None => {}
                }
            } else {
                self.carry_folder(&chart, &mut elsewhere)?;
                if complete {
                    self.dependency_resolver(self.repository).complete(&mut elsewhere, &chart, &chart)?;
                }
            }
        }
        let downloads = self.carry_kustomize_bases(fleet_yaml, &mut files, &mut elsewhere)?;
        self.carry_downloads(downloads, &mut files)?;
        files.extend(self.as_resources(elsewhere));
        if files.is_empty()
            && let Some(skipped) = skipped
        {
            let message = "this file is hidden or listed in .fleetignore, and the bundle holds no other; to remove the \
                           bundle, delete its folder";
            return Err(Problem::new(path::join(&self.folder.path, &skipped), message));
        }
        Ok(files)
    }

    /// The files that become options.
    fn left_out(&self, fleet_yaml: &FleetYaml) -> Result<BTreeSet<String>, Problem> {
        let mut names = BTreeSet::from(["fleet.yaml".to_owned(), self.folder.options_file.clone()]);
        for (at, options) in fleet_yaml.all_options() {
            for written in options.helm.iter().flat_map(|helm| &helm.values_files) {
                let Some(file) = path::resolve(&self.folder.path, written) else { continue };
                // The clusters that this customization does not match still need the chart's defaults.
                if !at.is_empty() && self.is_chart_default_values(&file)? {
                    continue;
                }
                // Fleet misses a file in a subfolder that is written as `./a/b.yaml`, and the ID depends on that.
                names.insert(written.clone());
                names.extend(
                    path::within(&file, &self.folder.path).filter(|name| !name.contains('/')).map(str::to_owned),
                );
            }
        }
        Ok(names)
    }

    fn own_files(&mut self, left_out: &BTreeSet<String>) -> Result<Collected, Problem> {
        let folder = &self.folder.path;
        let found = self.repository.find(folder)?.filter(|found| found.is_folder);
        let found = found.ok_or_else(|| Problem::new(folder, "this folder does not exist"))?;
        self.collector.folder(self.repository, &found, left_out)
    }

    /// The path that `helm.chart` names in the repository; `None` if the chart is to be downloaded.
    fn local_chart(&self, at: &str, helm: &HelmOptions) -> Result<Option<String>, Problem> {
        if !helm.repo.is_empty() {
            return Ok(None);
        }
        let problem = |message: String| self.key_lines.problem(&format!("{at}/helm/chart"), message);
        let chart = path::resolve(&self.folder.path, &helm.chart);
        match chart {
            Some(chart) if self.repository.find(&chart)?.is_some() => Ok(Some(chart)),
            _ if charts::is_address(&helm.chart) => Ok(None),
            None => Err(problem("helm.chart lies outside the repository".into())),
            Some(chart) => Err(problem(format!(
                "helm.chart is no folder of the repository ({chart} does not exist), and no helm.repo is set{}",
                self.repository.suggestion(&chart)
            ))),
        }
    }

    fn download(&mut self, at: &str, helm: &HelmOptions, complete: bool) -> Result<Files, Problem> {
        let key_lines = self.key_lines;
        let problem_with = |message: String| key_lines.problem(&format!("{at}/helm"), message);
        let folder = path::shown(&self.folder.path);
        let request = ChartRequest { folder, repo: &helm.repo, chart: &helm.chart, version: &helm.version };
        let downloaded = self.charts.files(&request);
        let tree = MemoryTree::new(
            downloaded.map_err(|error| problem_with(format!("the chart cannot be downloaded: {error}")).transient())?,
        );
        let download = Repository::new(&tree);
        let within_chart = |problem: Problem| Problem {
            transient: problem.transient,
            ..problem_with(format!("in the downloaded chart, {problem}"))
        };

        let left_out = &BTreeSet::from(["fleet.yaml".to_owned()]);
        let root = Found { path: String::new(), is_folder: true };
        let mut files =
            self.collector.folder(&download, &root, left_out).and_then(Collected::whole).map_err(within_chart)?;
        let tops = files
            .keys()
            .map(|name| path::split(name))
            .filter(|(top, name)| *name == METADATA_FILE && !top.contains('/'));
        let Some(top) = tops.map(|(top, _)| top.to_owned()).min() else {
            return Err(problem_with(format!("the download holds no {METADATA_FILE} at its top or one folder down")));
        };
        if complete {
            self.dependency_resolver(&download).complete(&mut files, &top, &top).map_err(within_chart)?;
        }
        Ok(files)
    }

    fn dependency_resolver<'b>(&'b mut self, repository: &'b Repository<'b>) -> DependencyResolver<'b> {
        DependencyResolver {
            repository,
            source: self.charts,
            bundle_folder: &self.folder.path,
            collector: &mut self.collector,
        }
    }
}

/// A file that was passed over though it may be a manifest. Ignoring a folder is how a parent gives way to bundles.
fn skipped_manifest(own: &Collected) -> Option<String> {
    if own.ignored.iter().any(|(_, is_folder)| *is_folder) {
        return None;
    }
    let mut names = own.ignored.iter().map(|(name, _)| name).chain(own.hidden.iter().map(|hidden| &hidden.name));
    names.find(|name| path::has_extension(name, &["yaml", "yml", "json"])).cloned()
}
